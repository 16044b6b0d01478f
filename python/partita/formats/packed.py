"""A quantised weight, as the operands and attributes of `partita.decode`.

Each element is `(entry(code) - zero) * scale * factor + offset`, where a group of elements shares
the zero, the scale and the offset. Those may be quantised in turn.
"""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from partita.errors import Error

Array = np.ndarray[Any, Any]

_ALIGNMENT = 64
_PIECE_ELEMENTS = 1 << 20
INTERLEAVED_ROWS = 16
OF_GROUPS = ("zeros", "scales", "offsets")
_OF_ROWS = ("codes", "high")
_OF_MATRICES = ("table", "order")
_ROLES = (*_OF_ROWS, *_OF_MATRICES, *OF_GROUPS)


class Encoding(NamedTuple):
    kind: str
    """"unsigned", "signed", "table", "e4m3", "e5m2" or "e8m0". A "float" is only widened."""
    bits: int
    bias: int = 0
    high_first: bool = False
    divides: bool = False
    factor: float = 1.0
    rounds_inputs: bool = False


class Packed(NamedTuple):
    """A matrix, or a stack of them. Its parts are arrays, or whatever `map` has made of those."""

    encoding: Encoding
    columns: int
    codes: Any
    """The bytes of each row."""
    high: Any = None
    """The upper bits, of codes that have 3, 5 or 6."""
    table: Any = None
    zeros: Any = None
    scales: Any = None
    offsets: Any = None
    group: tuple[int, int] = (1, 1)
    order: Any = None
    """For each stored column, which of the weight's it is. None if they are in order."""
    is_interleaved: bool = False
    """Whether the codes have one more dimension. The other parts' ranks then tell for each."""

    @property
    def shape(self) -> tuple[int, ...]:
        if self.is_interleaved:
            return (*self.codes.shape[:-3], self.codes.shape[-3] * INTERLEAVED_ROWS, self.columns)
        return (*self.codes.shape[:-1], self.columns)

    def parts(self, prefix: str = "") -> Iterator[tuple[str, Any]]:
        """Each after its path, such as "_scales_codes"."""
        for role in _ROLES:
            if isinstance(part := getattr(self, role), Packed):
                yield from part.parts(f"{prefix}_{role}")
            elif part is not None:
                yield f"{prefix}_{role}", part

    def map(self, function: Callable[[str, Any], Any], prefix: str = "") -> "Packed":
        """Replaces each part by a function of its path and itself."""
        changes: dict[str, Any] = {}
        for role in _ROLES:
            if isinstance(part := getattr(self, role), Packed):
                changes[role] = part.map(function, f"{prefix}_{role}")
            elif part is not None:
                changes[role] = function(f"{prefix}_{role}", part)
        return self._replace(**changes)

    @property
    def layout(self) -> str:
        """All but the parts, which it numbers in the order of `parts`."""
        numbers = {path: number for number, (path, _) in enumerate(self.parts())}
        return json.dumps(self.map(lambda path, _: numbers[path]), separators=(",", ":"))

    @classmethod
    def from_layout(cls, layout: str, parts: Sequence[Any]) -> "Packed":
        def build(fields: list[Any]) -> Packed:
            listed = cls(*fields)
            inner: dict[str, Any] = {
                x: build(y) for x in OF_GROUPS if isinstance(y := getattr(listed, x), list)
            }
            rows, columns = listed.group
            return listed._replace(encoding=Encoding(*fields[0]), group=(rows, columns), **inner)

        return build(json.loads(layout)).map(lambda _, number: parts[number])


class Quantized(NamedTuple):
    """A weight in a checkpoint, whose tensors have been checked but not read."""

    shape: tuple[int, ...]
    read: Callable[[], Packed]
    is_transposed: bool = False
    """Whether the model sees each matrix transposed."""

    @classmethod
    def as_stored(cls, packed: Packed, is_transposed: bool = False) -> "Quantized":
        return cls(packed.shape, lambda: packed, is_transposed)


def new_array(shape: Sequence[int], dtype: Any) -> Array:
    """It starts on a cache line, as the kernels' loads then do."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def _is_shared(path: str) -> bool:
    return path.endswith(_OF_MATRICES)


def in_pieces(shape: Sequence[int], make: Callable[[slice], Packed]) -> Packed:
    """Builds a weight a few rows at a time. `make` counts through the rows of all its matrices."""
    count, step = math.prod(shape[:-1]), max(1, _PIECE_ELEMENTS // max(1, shape[-1]))
    whole = make(slice(0, 1)).map(
        lambda path, x: x if _is_shared(path) else new_array((*shape[:-1], x.shape[-1]), x.dtype)
    )
    for start in range(0, count, step):
        rows = slice(start, min(start + step, count))
        for (path, target), (_, piece) in zip(whole.parts(), make(rows).parts()):
            if not _is_shared(path):
                target.reshape(count, -1)[rows] = piece
    return whole


def take_rows(weight: Any, rows: Array) -> Any:
    """Of each matrix of an array or a `Packed`. In the result, no group spans rows."""
    if not isinstance(weight, Packed):
        result = new_array((*weight.shape[:-2], len(rows), weight.shape[-1]), weight.dtype)
        return np.take(weight, rows, axis=-2, out=result, mode="clip")
    wanted = dict.fromkeys(_OF_ROWS, rows) | dict.fromkeys(OF_GROUPS, rows // weight.group[0])
    taken = {
        role: take_rows(part, at)
        for role, at in wanted.items()
        if (part := getattr(weight, role)) is not None
    }
    return weight._replace(group=(1, weight.group[1]), **taken)


def _ends_with_whole_groups(weight: Any) -> bool:
    if not isinstance(weight, Packed):
        return True
    inner = (_ends_with_whole_groups(getattr(weight, role)) for role in OF_GROUPS)
    return weight.shape[-2] % weight.group[0] == 0 and all(inner)


def _scheme(weight: Packed) -> Packed:
    """What is equal for weights that can be parts of one."""
    return weight.map(lambda path, x: x.tobytes() if path.endswith("table") else x.dtype)


def _combine(weights: Sequence[Packed], combine: Callable[[str, list[Array]], Array]) -> Packed:
    if len({_scheme(weight) for weight in weights}) > 1:
        raise Error("they are quantised in different ways")
    parts = [dict(weight.parts()) for weight in weights]
    return weights[0].map(lambda path, _: combine(path, [x[path] for x in parts]))


def join_rows(weights: Sequence[Packed]) -> Packed:
    def concatenate(path: str, arrays: list[Array]) -> Array:
        first = arrays[0]
        if not _is_shared(path):
            shape = *first.shape[:-2], sum(x.shape[-2] for x in arrays), first.shape[-1]
            return np.concatenate(arrays, axis=-2, out=new_array(shape, first.dtype))
        if not all(np.array_equal(x, first) for x in arrays):
            raise Error("their columns are in different orders")
        return first

    if len({*map(_scheme, weights)}) > 1 or not all(map(_ends_with_whole_groups, weights)):
        weights = [take_rows(x, np.arange(x.shape[-2])) for x in weights]
    return _combine(weights, concatenate)


def stack(matrices: Sequence[Packed]) -> Packed:
    def stack_arrays(path: str, arrays: list[Array]) -> Array:
        if path.endswith("table"):
            return arrays[0]
        return np.stack(arrays, out=new_array((len(arrays), *arrays[0].shape), arrays[0].dtype))

    if any(x.order is not None for x in matrices):
        in_order = np.arange(matrices[0].columns, dtype=np.int32)
        matrices = [x._replace(order=in_order) if x.order is None else x for x in matrices]
    return _combine(matrices, stack_arrays)


def _interleaved(part: Any, rows: int, unit: int) -> Any:
    if isinstance(part, Packed):
        inner = {x: _interleaved(getattr(part, x), rows, 1) for x in OF_GROUPS}
        inner |= {x: _interleaved(getattr(part, x), rows, unit) for x in _OF_ROWS}
        return part._replace(is_interleaved=inner["codes"] is not part.codes, **inner)
    if part is None or part.shape[-2] != rows:
        return part
    units = np.ascontiguousarray(part).view(f"u{unit * part.itemsize}")
    blocks = units.reshape(*part.shape[:-2], -1, INTERLEAVED_ROWS, units.shape[-1]).swapaxes(-1, -2)
    result = new_array(blocks.shape, blocks.dtype)
    result[...] = blocks
    return result.view(part.dtype)


def interleave(weight: Packed) -> Packed:
    """Lets each 16 rows take turns, by 4 bytes of codes or by one scale, as vectors want them.

    A weight that lies in its file stays there. So does one that two devices could then not share.
    """
    owner = weight.codes if weight.codes.base is None else weight.codes.base
    is_copy = isinstance(owner, np.ndarray) and owner.flags.owndata
    rows, size = weight.codes.shape[-2:]
    if not is_copy or rows % (2 * INTERLEAVED_ROWS) or size % 4 or weight.group[0] != 1:
        return weight
    result: Packed = _interleaved(weight, rows, 4)
    return result
