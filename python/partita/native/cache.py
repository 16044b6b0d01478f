"""Keeps captures, plans and compiled programs on disk, for other processes to use."""

import contextlib
import hashlib
import os
import re
import tempfile
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from partita.errors import Error

Kind = Literal["capture", "engine", "header", "plan", "program"]

# A file holds a digest of its name and of all that follows, a line with the kind and the
# description, and the contents.
_DIGEST_BYTES = hashlib.sha256().digest_size
_DESCRIPTION_LENGTH = 200
_DRAFT = "partita-draft-"
_OUR_NAMES = re.compile(rf"[0-9a-f]{{64}}|{_DRAFT}\w+")


class Entry(NamedTuple):
    kind: str
    """A `Kind`, or "unusable" for a file that is damaged, unfinished or of another release."""
    description: str
    size: int
    last_use: float


class DiskCache:
    """A folder of entries. One that cannot be read or written only costs a compilation."""

    def __init__(self) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self.folder = Path(home, "partita")
        limit = os.environ.get("PARTITA_CACHE_MIB") or "1024"
        if not limit.isdecimal():
            raise Error(f"PARTITA_CACHE_MIB must be a whole number, not {limit!r}")
        self.limit = int(limit) << 20

    def _path(self, key: bytes) -> Path:
        return self.folder / hashlib.sha256(key).hexdigest()

    def load(self, key: bytes) -> bytes | None:
        path = self._path(key)
        if not self.limit or (found := _read(path)) is None:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return found.contents

    def store(self, key: bytes, contents: bytes, kind: Kind, description: str) -> None:
        """`description` tells a user what the entry is for."""
        if len(contents) >= self.limit:
            return
        shown = "".join(c if c.isprintable() else " " for c in description[:_DESCRIPTION_LENGTH])
        path, body = self._path(key), f"{kind} {shown}\n".encode() + contents
        with contextlib.suppress(OSError):
            # Entries are native code, which no other user may replace.
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(prefix=_DRAFT, dir=self.folder, delete=False) as draft:
                draft.write(_digest(path, body) + body)
            os.replace(draft.name, path)
            self._trim()

    def entries(self) -> list[Entry]:
        """The most recently used comes first. This counts as no use."""
        entries = []
        for path, status in self._files():
            kind, description = found[:2] if (found := _read(path)) else ("unusable", "")
            entries.append(Entry(kind, description, status.st_size, status.st_mtime))
        return entries

    def clear(self) -> list[int]:
        """Returns the size of each entry that it has removed."""
        files = self._files()
        for path, _ in files:
            path.unlink(missing_ok=True)
        return [status.st_size for _, status in files]

    def _files(self) -> list[tuple[Path, os.stat_result]]:
        """The entries and the drafts, newest first, and nothing else that is in the folder."""
        files = []
        for path in self.folder.iterdir() if self.folder.is_dir() else ():
            with contextlib.suppress(FileNotFoundError):
                if _OUR_NAMES.fullmatch(path.name) and path.is_file():
                    files.append((path, path.stat()))
        return sorted(files, key=lambda file: -file[1].st_mtime_ns)

    def _trim(self) -> None:
        """Removes the files unused for longest, among them the drafts of killed writers."""
        kept = 0
        for path, status in self._files():
            kept += status.st_size
            if kept > self.limit:
                path.unlink(missing_ok=True)


class _File(NamedTuple):
    kind: str
    description: str
    contents: bytes


def _read(path: Path) -> _File | None:
    try:
        with path.open("rb") as file:
            digest, body = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    label, _, contents = body.partition(b"\n")
    kind, _, description = label.decode(errors="replace").partition(" ")
    is_sound = digest == _digest(path, body) and kind in get_args(Kind)
    return _File(kind, description, contents) if is_sound else None


def _digest(path: Path, body: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + body).digest()
