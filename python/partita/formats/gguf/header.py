"""The metadata and the table of tensors of a GGUF file, or of the files that it is split into."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from partita.errors import Error
from partita.native.cache import DiskCache

_SPLIT = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")


class Entry(NamedTuple):
    path: Path
    type: str
    """As ggml names it: "Q4_K"."""
    shape: list[int]
    """The outermost dimension first."""
    offset: int


@dataclass(frozen=True)
class Header:
    path: Path
    metadata: dict[str, Any]
    tensors: dict[str, Entry]

    def __getitem__(self, key: str) -> Any:
        if key not in self.metadata:
            raise Error(f"{self.path} lacks the key {key}")
        return self.metadata[key]

    @property
    def architecture(self) -> str:
        return str(self["general.architecture"])

    @property
    def settings(self) -> dict[str, Any]:
        """The architecture's own keys, without its name."""
        prefix = f"{self.architecture}."
        return {k.removeprefix(prefix): v for k, v in self.metadata.items() if k.startswith(prefix)}


def splits_of(path: Path) -> list[Path]:
    if not (found := _SPLIT.fullmatch(path.name)) or not int(found[2]):
        return [path]
    stem, count = found.groups()
    return [path.with_name(f"{stem}-{at + 1:05}-of-{count}.gguf") for at in range(int(count))]


def _parsed(path: Path) -> dict[str, Any]:
    """A large vocabulary takes seconds to parse."""
    try:
        status = path.stat()
        identity = path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns
        key, cache = f"gguf {identity}".encode(), DiskCache()
        if (text := cache.load(key)) is None:
            from partita.formats.gguf.reader import parse

            cache.store(key, text := json.dumps(parse(path)).encode(), "header", str(path))
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error
    return dict(json.loads(text))


def read_header(path: Path) -> Header:
    """`path` may be any of the splits."""
    files = {split: _parsed(split) for split in splits_of(path)}
    metadata = next(iter(files.values()))["metadata"]
    tensors = {
        name: Entry(split, *entry)
        for split, parsed in files.items()
        for name, entry in parsed["tensors"].items()
    }
    if (count := metadata.get("split.tensors.count", len(tensors))) != len(tensors):
        raise Error(
            f"{path} is a split of a model with {count} tensors, of which {len(tensors)} were "
            "found; the splits must keep their names, as in model-00001-of-00002.gguf"
        )
    return Header(path, metadata, tensors)
