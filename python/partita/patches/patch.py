"""An entry of the table."""

import enum
import sys

import torch

from partita.patches.changes import Change, Missing, find
from partita.patches.versions import release


class When(enum.Enum):
    """When a patch is in force."""

    IMPORTED = enum.auto()
    """From `import partita` on."""
    INSTALLED = enum.auto()
    """From the first compilation on. Such a patch must leave other back ends alone."""
    DYNAMO = enum.auto()
    """While Dynamo converts a frame for one of Partita's back ends."""
    WHOLE_CALL = enum.auto()
    """The same, but not for `torch.compile(backend="partita")`."""
    AOT = enum.auto()
    """While Partita runs AOTAutograd."""
    EXPORT = enum.auto()
    """While Partita runs `torch.export`."""
    ENGINE = enum.auto()
    """While Partita records a decoder for an engine."""


class Patch:
    def __init__(
        self,
        when: When,
        reason: str,
        *changes: Change,
        library: str = "torch",
        only_with: str | None = None,
        since: str | None = None,
        before: str | None = None,
    ) -> None:
        """
        Args:
            reason: What would go wrong without it.
            library: A module that something else must have imported.
            only_with: What it must also find, where only some of the library's releases have it.
            since, before: The first release of PyTorch that may need it, and that does not.
        """
        self.when, self.reason, self.changes, self.library = when, reason, changes, library
        self._only_with = only_with
        current = release(torch.__version__)
        is_early = since is not None and current < release(since)
        self.is_needed = not is_early and (before is None or current < release(before))

    @property
    def applies(self) -> bool:
        if not self.is_needed or sys.modules.get(self.library) is None:
            return False
        try:
            return self._only_with is None or find(self._only_with) is not None
        except Missing:
            return False
