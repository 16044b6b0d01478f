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


class Patch:
    def __init__(
        self,
        when: When,
        reason: str,
        *changes: Change,
        library: str = "torch",
        only_with: str | None = None,
        before: str | None = None,
    ) -> None:
        """
        Args:
            reason: What would go wrong without it.
            library: A module that something else must have imported.
            only_with: What it must also find, where only some of the library's releases have it.
            before: The first release of PyTorch that does not need it.
        """
        self.when, self.reason, self.changes, self.library = when, reason, changes, library
        self._only_with = only_with
        self.is_needed = before is None or release(torch.__version__) < release(before)

    @property
    def applies(self) -> bool:
        if not self.is_needed or sys.modules.get(self.library) is None:
            return False
        try:
            return self._only_with is None or find(self._only_with) is not None
        except Missing:
            return False
