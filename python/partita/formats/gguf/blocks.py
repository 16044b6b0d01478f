"""ggml's blocks, each taken apart into its codes and its scales."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from partita.errors import Error
from partita.formats import bits
from partita.formats.gguf.header import Entry
from partita.formats.packed import Array, Encoding, Packed, Quantized, in_pieces
from partita.formats.tensors import DTYPES, FLOATS, Source, Tensors

_IQ4 = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.int8)
_DOUBLED_E2M1 = np.outer([1, -1], [0, 1, 2, 3, 4, 6, 8, 12]).astype(np.int8).ravel()


def _spread(data: Array, width: int, run: int) -> Array:
    """Each `run` bytes hold that many values in their lowest bits, the next above those, ..."""
    runs = data.reshape(len(data), -1, 1, run)
    shifts = np.arange(0, 8, width, dtype=np.uint8)[:, None]
    return (runs >> shifts & (1 << width) - 1).reshape(len(data), -1)


def _codes(values: Array, width: int, bias: int = 0, **parts: Any) -> Packed:
    """`values` has a byte for each. The size of a group follows from the number of scales."""
    kind = "table" if "table" in parts else "signed" if values.dtype == np.int8 else "unsigned"
    values = values.reshape(len(values), -1).view(np.uint8)
    group = 1, values.shape[1] // parts["scales"].shape[1]
    planes = bits.planes(values, width)
    return Packed(Encoding(kind, width, bias), values.shape[1], group=group, **planes, **parts)


def _five_bits(b: Array) -> Array:
    return _spread(b["low"], 4, 16) | _spread(b["high"], 1, 1) << 4


def _with_minima(b: Array, steps: Array, minima: Array, width: int) -> dict[str, Any]:
    scales, offsets = _codes(steps, width, scales=b["d"]), _codes(minima, width, scales=-b["m"])
    return {"scales": scales, "offsets": offsets}


def _six_bit_pairs(b: Array) -> dict[str, Any]:
    """Four scales, four minima, and the low halves of four more of each, whose rest is on top."""
    steps, minima, halves = np.split(b["scales"], 3, axis=-1)
    steps = np.concatenate([steps & 63, halves & 15 | steps >> 6 << 4], axis=-1)
    minima = np.concatenate([minima & 63, halves >> 4 | minima >> 6 << 4], axis=-1)
    return _with_minima(b, steps, minima, 8)


def _split_scales(b: Array, low_run: int, high_run: int) -> Packed:
    values = _spread(b["scales_low"], 4, low_run) | _spread(b["scales_high"], 2, high_run) << 4
    return _codes(values.view(np.int8) - 32, 8, scales=b["d"])


def _q2_k(b: Array) -> Packed:
    scales = _with_minima(b, b["scales"] & 15, b["scales"] >> 4, 4)
    return _codes(_spread(b["low"], 2, 32), 2, **scales)


def _q3_k(b: Array) -> Packed:
    values = _spread(b["low"], 2, 32) | _spread(b["high"], 1, 32) << 2
    return _codes(values, 3, 4, scales=_split_scales(b, 8, 4))


def _q5_k(b: Array) -> Packed:
    values = _spread(b["low"], 4, 32) | _spread(b["high"], 1, 32) << 4
    return _codes(values, 5, **_six_bit_pairs(b))


def _q6_k(b: Array) -> Packed:
    values = _spread(b["low"], 4, 64) | _spread(b["high"], 2, 32) << 4
    return _codes(values, 6, 32, scales=_codes(b["scales"].view(np.int8), 8, scales=b["d"]))


def _mxfp4(b: Array) -> Packed:
    halved = Packed(Encoding("e8m0", 8, factor=0.5), b.shape[1], b["exponent"][..., 0])
    return _codes(_spread(b["low"], 4, 16), 4, table=_DOUBLED_E2M1.copy(), scales=halved)


def _iq4(b: Array, scales: Any) -> Packed:
    return _codes(_spread(b["low"], 4, 16), 4, table=_IQ4.copy(), scales=scales)


class _Block(NamedTuple):
    elements: int
    fields: str
    """In their order. A name alone is a float16, and "low:16" is 16 bytes."""
    take_apart: Callable[[Array], Packed]
    """Takes the blocks of some rows."""

    @property
    def dtype(self) -> np.dtype[Any]:
        fields = (field.partition(":")[::2] for field in self.fields.split())
        return np.dtype([(name, f"({size},)u1" if size else "f2") for name, size in fields])


_BLOCKS = {
    "Q4_0": _Block(32, "d low:16", lambda b: _codes(_spread(b["low"], 4, 16), 4, 8, scales=b["d"])),
    "Q4_1": _Block(
        32,
        "d m low:16",
        lambda b: _codes(_spread(b["low"], 4, 16), 4, scales=b["d"], offsets=b["m"]),
    ),
    "Q5_0": _Block(32, "d high:4 low:16", lambda b: _codes(_five_bits(b), 5, 16, scales=b["d"])),
    "Q5_1": _Block(
        32, "d m high:4 low:16", lambda b: _codes(_five_bits(b), 5, scales=b["d"], offsets=b["m"])
    ),
    "Q8_0": _Block(32, "d low:32", lambda b: _codes(b["low"].view(np.int8), 8, scales=b["d"])),
    "Q2_K": _Block(256, "scales:16 low:64 d m", _q2_k),
    "Q3_K": _Block(256, "high:32 low:64 scales_low:8 scales_high:4 d", _q3_k),
    "Q4_K": _Block(
        256,
        "d m scales:12 low:128",
        lambda b: _codes(_spread(b["low"], 4, 32), 4, **_six_bit_pairs(b)),
    ),
    "Q5_K": _Block(256, "d m scales:12 high:32 low:128", _q5_k),
    "Q6_K": _Block(256, "low:128 high:64 scales:16 d", _q6_k),
    "IQ4_NL": _Block(32, "d low:16", lambda b: _iq4(b, b["d"])),
    "IQ4_XS": _Block(
        256, "d scales_high:2 scales_low:4 low:128", lambda b: _iq4(b, _split_scales(b, 1, 1))
    ),
    "MXFP4": _Block(32, "exponent:1 low:16", _mxfp4),
}


def _rearranged(blocks: Array, block: _Block, shape: tuple[int, ...]) -> Packed:
    packed = in_pieces(shape, lambda rows: block.take_apart(blocks[rows]))
    return packed._replace(encoding=packed.encoding._replace(rounds_inputs=True))


def source_of(tensors: Tensors, name: str, entry: Entry) -> Source:
    path, kind, shape, offset = entry
    if kind in FLOATS:
        return tensors.mapped(path, offset, shape, DTYPES[kind])
    if (block := _BLOCKS.get(kind)) is None:
        known = ", ".join([*FLOATS, *_BLOCKS])
        raise Error(f"{name} is of the type {kind}, which is not supported, only {known}")
    if len(shape) < 2 or 0 in shape:
        raise Error(f"{name} is of the type {kind}, but its shape {shape} is no matrix's")
    counts = math.prod(shape[:-1]), shape[-1] // block.elements
    blocks = tensors.mapped(path, offset, counts, block.dtype)
    return Quantized(tuple(shape), functools.partial(_rearranged, blocks, block, tuple(shape)))
