"""GPTQ and AWQ, which store a matrix with a column for each output."""

from typing import Any

import numpy as np

from partita.errors import Error
from partita.formats import bits
from partita.formats.packed import Array, Packed, Quantized
from partita.formats.tensors import FLOATS, Tensors, one_of, size_in

_MATRIX = None, None
_AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]
"""Where in a word each of 8 outputs is."""


def _has_overrides(settings: dict[str, Any]) -> bool:
    """Whether layers have widths and groups of their own. Their shapes then tell which."""
    return bool(settings.get("dynamic") or settings.get("extra_config"))


def _take_scales(
    settings: dict[str, Any], tensors: Tensors, layer: str, shape: tuple[int, int]
) -> tuple[Array, int]:
    """A row for each output, and the size of a group."""
    rows, columns = shape
    sizes = [columns if settings.get("group_size") == -1 else size_in(settings, "group_size")]
    if _has_overrides(settings):
        sizes += [columns, *(1 << power for power in range(4, 11) if columns % (1 << power) == 0)]
    counts = [-(-columns // size) for size in sizes]
    scales = tensors.take(f"{layer}.scales", FLOATS, *((count, rows) for count in counts))
    return scales.T, min(columns, sizes[counts.index(len(scales))])


def _with_groups(packed: Packed, zeros: Array, scales: Array, size: int, shared: bool) -> Packed:
    """A symmetric layer has the same zero in each group, which then need not be stored."""
    packed = packed._replace(scales=scales.copy(), group=(1, size))
    if shared and (zeros == zeros[0, 0]).all():
        return packed._replace(encoding=packed.encoding._replace(bias=int(zeros[0, 0])))
    return packed._replace(zeros=zeros.copy())


def _gptq_zeros(words: Array, width: int, count: int, is_version_1: bool) -> Array:
    """Version 1 stores one less. GPTQModel subtracts from whole words, so a zero of 0 borrows."""
    if not is_version_1:
        return bits.unpack(words, width, count)
    if 32 % width:
        return bits.unpack(words, width, count) + 1 & (1 << width) - 1
    ones = np.uint32(sum(1 << shift for shift in range(0, 32, width)))
    return bits.unpack(words.view(np.uint32) + ones, width, count)


def _take_gptq(
    settings: dict[str, Any], tensors: Tensors, layer: str, is_version_1: bool
) -> Quantized:
    words, width = tensors.take(f"{layer}.qweight", ["I32"], _MATRIX), settings.get("bits")
    zeros, rows = tensors.sources.get(f"{layer}.qzeros"), words.shape[1]
    if _has_overrides(settings) and zeros is not None and zeros.shape:
        width = zeros.shape[-1] * 32 // rows
    width = one_of(f"number of bits of {layer}", width, range(2, 9))
    shape = rows, (columns := len(words) * 32 // width)
    scales, size = _take_scales(settings, tensors, layer, shape)
    zeros = tensors.take(f"{layer}.qzeros", ["I32"], (scales.shape[1], -(-rows * width // 32)))
    groups = tensors.take_if_any(f"{layer}.g_idx", ["I32", "I64"], [columns])
    if groups is None and settings.get("desc_act") and not settings.get("static_groups"):
        tensors.take(f"{layer}.g_idx", ["I32"])
    order = bits.sorting_order(f"{layer}.g_idx", groups, size)

    def read() -> Packed:
        packed = bits.from_words(words.T, width, columns, order)
        values = _gptq_zeros(zeros, width, rows, is_version_1).T
        # Runtimes that skip a symmetric layer's zeros never notice that its version is wrong.
        mistaken = (1 << width - 1) + (1 if is_version_1 else -1)
        if settings.get("sym") and (values == mistaken).all():
            raise Error(f"{layer}.qzeros is of the other GPTQ version than checkpoint_format says")
        return _with_groups(packed, values, scales, size, bool(settings.get("sym")))

    return Quantized(shape, read)


def _unpack_awq(words: Array) -> Array:
    """A row for each output."""
    nibbles = bits.unpack(words, 4, 8 * words.shape[1]).reshape(len(words), -1, 8)
    return nibbles[..., _AWQ_NIBBLES].reshape(len(words), -1).T


def _take_awq(settings: dict[str, Any], tensors: Tensors, layer: str) -> Quantized:
    words = tensors.take(f"{layer}.qweight", ["I32"], _MATRIX)
    shape = 8 * words.shape[1], len(words)
    scales, size = _take_scales(settings, tensors, layer, shape)
    zeros = tensors.take(f"{layer}.qzeros", ["I32"], (scales.shape[1], words.shape[1]))

    def values(rows: slice) -> Array:
        outputs = _unpack_awq(words[:, rows.start // 8 : -(-rows.stop // 8)])
        return outputs[rows.start % 8 :][: rows.stop - rows.start]

    def read() -> Packed:
        packed = bits.from_values(shape, 4, values)
        return _with_groups(packed, _unpack_awq(zeros), scales, size, bool(settings.get("sym")))

    return Quantized(shape, read)


def read_gptq(settings: dict[str, Any], tensors: Tensors) -> None:
    layout = settings.get("checkpoint_format") or settings.get("format") or "gptq"
    layout = "marlin" if settings.get("is_marlin_format") else layout
    is_version_1 = one_of("GPTQ format", layout, ("gptq", "gptq_v2")) == "gptq"
    for layer in tensors.stems(".qweight", ".qzeros"):
        tensors.sources[f"{layer}.weight"] = _take_gptq(settings, tensors, layer, is_version_1)


def read_awq(settings: dict[str, Any], tensors: Tensors) -> None:
    layout = settings.get("version") or settings.get("format") or "gemm"
    one_of("AWQ version", str(layout).lower(), ["gemm"])
    one_of("number of bits of AWQ", settings.get("bits", 4), [4])
    for layer in tensors.stems(".qweight", ".qzeros"):
        tensors.sources[f"{layer}.weight"] = _take_awq(settings, tensors, layer)


def read_auto_round(settings: dict[str, Any], tensors: Tensors) -> None:
    """Its own format is one of the others under another name."""
    layouts = {
        "auto_round": "gptq_v2",
        "auto_round:gptqmodel": "gptq_v2",
        "auto_round:auto_gptq": "gptq",
        "auto_round:auto_awq": "gemm",
    }
    layout = layouts[one_of("AutoRound packing", settings.get("packing_format"), layouts)]
    read = read_awq if layout == "gemm" else read_gptq
    read(settings | {"checkpoint_format": layout, "version": layout}, tensors)
