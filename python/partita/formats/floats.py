"""Weights of 8-bit and 4-bit floats: FP8, gpt-oss's MXFP4, and ModelOpt's NVFP4 and FP8."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from partita.errors import Error
from partita.formats.packed import Array, Encoding, Packed, Quantized
from partita.formats.tensors import DTYPE_NAMES, FLOATS, Tensors, one_of, wrong_shape

Group = tuple[int | None, int | None]
"""The rows and columns that share a scale. None stands for all of them."""
BY_TENSOR: Group = None, None
BY_CHANNEL: Group = 1, None

BYTE_KINDS = {"F8_E4M3": "e4m3", "F8_E5M2": "e5m2", "I8": "signed"}
_FP8 = ("F8_E4M3", "F8_E5M2")
_EXPONENTS = ("U8", "F8_E8M0")
_E2M1 = np.outer([1.0, -1.0], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).astype(np.float32).ravel()
_MATRIX, _STACK = (None, None), (None, None, None)
_MODELOPT_GROUPS: dict[str, list[Group]] = {
    "NVFP4": [],
    "W4A16_NVFP4": [],
    "FP8": [BY_TENSOR],
    "FP8_PER_CHANNEL_PER_TOKEN": [BY_CHANNEL],
    "FP8_PB_WO": [(128, 128)],
    "FP8_BLOCK_SCALES": [(128, 128)],
    "MXFP8": [(1, 32)],
}


def block_of(sizes: Any) -> Group:
    is_pair = isinstance(sizes, list) and len(sizes) == 2
    if not is_pair or not all(type(size) is int and size > 0 for size in sizes):
        raise Error(f"the quantisation's block size is {sizes!r}, but must be two sizes")
    return sizes[0], sizes[1]


def fit_groups(
    name: str, tensor: Array, shape: Sequence[int], groups: Sequence[Group]
) -> tuple[Array, tuple[int, int]]:
    """Gives a tensor of scales a dimension for each of the weight's, and finds their group."""
    *stack, rows, columns = shape
    options = [(min(x[0] or rows, rows), min(x[1] or columns, columns)) for x in groups]
    shapes = [(*stack, -(-rows // group[0]), -(-columns // group[1])) for group in options]
    # Squeezed, the scales of a square matrix's columns would pass for those of its rows.
    is_by_columns = rows > 1 and tensor.shape == (*stack, 1, columns)
    for group, wanted in zip(options, shapes):
        if is_by_columns and wanted[-2:] == (rows, 1):
            continue
        if tensor.squeeze().shape == tuple(size for size in wanted if size != 1):
            return tensor.reshape(wanted), group
    raise wrong_shape(name, tensor, shapes)


def as_bytes(kind: str, array: Array, **options: Any) -> Packed:
    return Packed(Encoding(kind, 8), array.shape[-1], array.view(np.uint8), **options)


def take_bytes(tensors: Tensors, name: str, scale_name: str, groups: Sequence[Group]) -> Packed:
    """A weight with a byte for each element."""
    codes = tensors.take(name, BYTE_KINDS, _MATRIX, _STACK)
    stored = tensors.take(scale_name, FLOATS + _EXPONENTS)
    scales, group = fit_groups(scale_name, stored, codes.shape, groups)
    values = scales if scales.itemsize > 1 else as_bytes("e8m0", scales)
    return as_bytes(BYTE_KINDS[DTYPE_NAMES[codes.dtype]], codes, scales=values, group=group)


def _fp4(codes: Array, scales: Packed, size: int) -> Packed:
    encoding, columns = Encoding("table", 4), 2 * codes.shape[-1]
    return Packed(encoding, columns, codes, table=_E2M1.copy(), scales=scales, group=(1, size))


def _scales_shape(codes: Array, size: int) -> tuple[int, ...]:
    return (*codes.shape[:-1], -(-2 * codes.shape[-1] // size))


def take_mxfp4(tensors: Tensors, codes: Array, scale_name: str) -> Packed:
    exponents = tensors.take(scale_name, _EXPONENTS, _scales_shape(codes, 32))
    return _fp4(codes, as_bytes("e8m0", exponents), 32)


def take_nvfp4(tensors: Tensors, names: Sequence[str], divides: bool) -> Packed:
    """`names` are of the codes, their scales, and the one scale of those."""
    codes = tensors.take(names[0], ["U8"], _MATRIX, _STACK)
    local = tensors.take(names[1], ["F8_E4M3"], _scales_shape(codes, 16))
    overall, group = fit_groups(names[2], tensors.take(names[2], FLOATS), local.shape, [BY_TENSOR])
    scales = as_bytes("e4m3", local, scales=overall, group=group)
    return _fp4(codes, scales._replace(encoding=Encoding("e4m3", 8, divides=divides)), 16)


def _read_fp8_weights(tensors: Tensors, groups: Sequence[Group], usual_suffix: str) -> None:
    for name in tensors.matrices(_FP8):
        # Despite its name, a weight is multiplied by `weight_scale_inv`.
        names = f"{name}_scale_inv", f"{name}_scale", f"{name.removesuffix('.weight')}.scale"
        scale_name = next((x for x in names if x in tensors), name + usual_suffix)
        tensors.sources[name] = Quantized.as_stored(take_bytes(tensors, name, scale_name, groups))


def read_fp8(settings: dict[str, Any], tensors: Tensors) -> None:
    if (sizes := settings.get("weight_block_size")) is None:
        _read_fp8_weights(tensors, [BY_TENSOR, BY_CHANNEL], "_scale")
    else:
        _read_fp8_weights(tensors, [block_of(sizes)], "_scale_inv")


def read_mxfp4(settings: dict[str, Any], tensors: Tensors) -> None:
    for name in tensors.stems("_blocks", "_scales"):
        blocks = tensors.take(f"{name}_blocks", ["U8"], (*_STACK, 16))
        packed = take_mxfp4(tensors, blocks.reshape(*blocks.shape[:2], -1), f"{name}_scales")
        tensors.sources[name] = Quantized.as_stored(packed, is_transposed=True)


def read_modelopt(settings: dict[str, Any], tensors: Tensors) -> None:
    algorithms = [settings.get("quant_algo")]
    if algorithms == ["MIXED_PRECISION"]:
        layers = (settings.get("quantized_layers") or {}).values()
        algorithms = [x.get("quant_algo") if isinstance(x, dict) else x for x in layers]
    known = {one_of("ModelOpt algorithm", x, _MODELOPT_GROUPS) for x in algorithms if x}
    for name in tensors.matrices(["U8"]):
        packed = take_nvfp4(tensors, [name, f"{name}_scale", f"{name}_scale_2"], divides=False)
        tensors.sources[name] = Quantized.as_stored(packed)
    groups = [group for algorithm in sorted(known) for group in _MODELOPT_GROUPS[algorithm]]
    _read_fp8_weights(tensors, groups or [BY_TENSOR], "_scale")
