"""Makes the changes to PyTorch and other libraries that table.py lists."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterable, Iterator

import torch

from partita.capture.dynamo import compile_lock
from partita.errors import Error, warn
from partita.patches.changes import Missing
from partita.patches.patch import Patch, When
from partita.patches.table import TABLE
from partita.patches.versions import NEWEST, OLDEST, release

__all__ = ["TABLE", "When", "applied", "install", "register_name", "uninstall"]

_installed: set[str] = set()
"""The patches that have been probed, and made if they are to last."""
_lasting = contextlib.ExitStack()
_registrations = contextlib.ExitStack()


def register_name() -> None:
    """All that `import partita` does. What is missing here, `install` will report."""
    for patch in TABLE.values():
        if patch.when is When.IMPORTED and patch.applies and not _missing_for(patch):
            _registrations.enter_context(_made([patch]))


def install() -> None:
    """Makes the lasting changes, all or none. A later call adds those for new libraries."""
    if not _pending():
        return
    with compile_lock:
        _on_first_use()
        pending = _pending()
        lines = [line for patch in pending.values() for line in _missing_for(patch)]
        if lines:
            raise Error(
                f"Partita cannot work with PyTorch {torch.__version__} and the libraries beside "
                f"it; it is tested with PyTorch {OLDEST} to {NEWEST}. These are missing:\n"
                + "\n".join(f"  {line}" for line in dict.fromkeys(lines))
            )
        _lasting.enter_context(_made(x for x in pending.values() if x.when is When.INSTALLED))
        _installed.update(pending)


def uninstall() -> None:
    """Undoes `install`, so that a test can leave a patch out."""
    with compile_lock:
        _lasting.close()
        _installed.clear()


@contextlib.contextmanager
def applied(when: When) -> Iterator[None]:
    """Makes temporary changes. They reach every thread, so no other may compile meanwhile."""
    install()
    with compile_lock, _made(x for x in TABLE.values() if x.when is when and x.applies):
        yield


def _pending() -> dict[str, Patch]:
    return {name: x for name, x in TABLE.items() if name not in _installed and x.applies}


def _missing_for(patch: Patch) -> list[str]:
    lines = []
    for change in patch.changes:
        try:
            change.probe()
        except Missing as missing:
            lines.append(f"{missing}{_version_of(patch.library)}. Without it: {patch.reason}")
    return lines


def _version_of(library: str) -> str:
    package = library.partition(".")[0]
    version = getattr(sys.modules.get(package), "__version__", None)
    return f" ({package} {version})" if version and package != "torch" else ""


@contextlib.contextmanager
def _made(patches: Iterable[Patch]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for patch in patches:
            for change in patch.changes:
                undo.enter_context(change.made())
        yield


@functools.cache
def _on_first_use() -> None:
    # A fork waits for another thread's compilation. Else the child would have the lock, and the
    # temporary changes, with no thread to undo them.
    os.register_at_fork(
        before=compile_lock.acquire,
        after_in_parent=compile_lock.release,
        after_in_child=compile_lock.release,
    )
    if not release(OLDEST) <= release(torch.__version__) <= release(NEWEST):
        warn(f"this is PyTorch {torch.__version__}, but only {OLDEST} to {NEWEST} are tested")
