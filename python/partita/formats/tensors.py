"""The tensors of mapped files, and the checks that a format makes as it takes them."""

import json
import math
import mmap
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors

from partita.errors import Error
from partita.formats.packed import Array, Quantized

Source = Array | Quantized

DTYPES = {
    name: np.dtype(kind)
    for name, kind in {
        **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
        **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
        **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
        "BOOL": "bool",
        "BF16": ml_dtypes.bfloat16,
        "F8_E4M3": ml_dtypes.float8_e4m3fn,
        "F8_E5M2": ml_dtypes.float8_e5m2,
        "F8_E8M0": ml_dtypes.float8_e8m0fnu,
    }.items()
}
"""By their names in safetensors."""
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
FLOATS = ("F32", "F16", "BF16")


def read_json(path: Path) -> dict[str, Any]:
    try:
        contents = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {path}: {error}") from error
    if not isinstance(contents, dict):
        raise Error(f"{path} does not hold a JSON object")
    return contents


def safetensors_in(folder: Path) -> list[Path]:
    if (index := folder / "model.safetensors.index.json").exists():
        if not isinstance(shards := read_json(index).get("weight_map"), dict):
            raise Error(f"{index} has no weight_map")
        return [folder / name for name in sorted(set(map(str, shards.values())))]
    # AutoGPTQ names its file after its settings.
    found = [*folder.glob("model.safetensors")] or sorted(folder.glob("*.safetensors"))
    if len(found) != 1:
        raise Error(f"{folder} has neither model.safetensors nor model.safetensors.index.json")
    return found


class Tensors:
    """A format takes the tensors of each quantised weight, and puts the weight in their place."""

    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}
        self.metadata: dict[str, str] = {}
        self._mappings: dict[Path, mmap.mmap] = {}

    def mapped(self, path: Path, offset: int, shape: Sequence[int], dtype: Any) -> Array:
        if path not in self._mappings:
            with path.open("rb") as file:
                self._mappings[path] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        return np.ndarray(shape, dtype, self._mappings[path], offset)

    def release_pages(self) -> None:
        """What has been rearranged need not stay resident. Nothing may have been written yet."""
        for mapping in self._mappings.values():
            mapping.madvise(mmap.MADV_DONTNEED)

    def add_safetensors(self, path: Path) -> None:
        """The library checks that the tensors fill the file to its end, but cannot map them."""
        try:
            with safetensors.safe_open(path, "numpy") as file:
                slices = [(name, file.get_slice(name)) for name in file.offset_keys()]
                types = [(name, x.get_dtype(), x.get_shape()) for name, x in slices]
                self.metadata |= file.metadata() or {}
        except (OSError, safetensors.SafetensorError) as error:
            raise Error(f"cannot read {path}: {error}") from error
        offset = path.stat().st_size
        for name, dtype, shape in reversed(types):
            if dtype not in DTYPES:
                raise Error(f"{name} in {path} has the type {dtype}, which Partita cannot read")
            offset -= math.prod(shape) * DTYPES[dtype].itemsize
            self.sources[name] = self.mapped(path, offset, shape, DTYPES[dtype])

    def __contains__(self, name: str) -> bool:
        return name in self.sources

    def stems(self, *suffixes: str) -> list[str]:
        """What comes before any of these, in the names that end with one."""
        found = (x.removesuffix(end) for x in self.sources for end in suffixes if x.endswith(end))
        return sorted(set(found))

    def matrices(self, dtypes: Collection[str]) -> list[str]:
        """The names of the matrices and stacks of these types, other than scales and zeros."""
        return [
            name
            for name, source in self.sources.items()
            if isinstance(source, np.ndarray) and source.ndim >= 2
            if DTYPE_NAMES[source.dtype] in dtypes
            if not any(word in name.rpartition(".")[2] for word in ("scale", "zero"))
        ]

    def take(self, name: str, dtypes: Collection[str], *shapes: Sequence[int | None]) -> Array:
        """It must have one of the shapes, if any is given. None stands for any size but 0."""
        tensor = self.sources.pop(name, None)
        if not isinstance(tensor, np.ndarray):
            raise Error(f"{name} is missing")
        if (dtype := DTYPE_NAMES[tensor.dtype]) not in dtypes:
            raise Error(f"{name} is of the type {dtype}, but must be {' or '.join(dtypes)}")
        if shapes and not any(_fits(tensor.shape, shape) for shape in shapes):
            raise wrong_shape(name, tensor, shapes)
        return tensor

    def take_if_any(self, name: str, dtypes: Collection[str], *shapes: Any) -> Array | None:
        return self.take(name, dtypes, *shapes) if name in self else None


def is_mapped(array: Array) -> bool:
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(owner, mmap.mmap)


def _fits(shape: Sequence[int], wanted: Sequence[int | None]) -> bool:
    sizes = (size > 0 if want is None else size == want for size, want in zip(shape, wanted))
    return len(shape) == len(wanted) and all(sizes)


def wrong_shape(name: str, tensor: Array, shapes: Iterable[Sequence[int | None]]) -> Error:
    wanted = " or ".join(dict.fromkeys(str(list(x)).replace("None", "any") for x in shapes))
    return Error(f"{name} has the shape {list(tensor.shape)}, but must have {wanted}")


def size_in(settings: dict[str, Any], key: str, default: int | None = None) -> int:
    if type(size := settings.get(key, default)) is not int or size < 1:
        raise Error(f"the quantisation's {key} is {size!r}, which is no size")
    return size


def one_of(what: str, value: object, known: Collection[Any]) -> Any:
    if value not in list(known):
        raise Error(f"the {what} {value!r} is not supported, only {', '.join(map(str, known))}")
    return value
