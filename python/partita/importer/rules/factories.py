"""Operators that make, copy or convert a tensor. Devices are the compiler's to choose."""

import math
from typing import Any

import sympy
import torch
from torch.utils import deterministic

from partita.importer.builder import Builder
from partita.importer.registry import rule
from partita.importer.rules.keys import INTEGER_OF_WIDTH
from partita.importer.sizes import Shape
from partita.importer.value import Scalar, Value

aten, prims = torch.ops.aten, torch.ops.prims


def _filled(b: Builder, value: Scalar) -> Value:
    """An integer that varies is checked in each call, if the dtype is narrow enough to matter."""
    result = b.full(b.shape, value, b.dtype)
    is_narrow = b.dtype in (torch.int8, torch.uint8, torch.int16, torch.float16)
    if not (is_narrow and isinstance(value, sympy.Expr) and value.is_integer):
        return result
    limits = (torch.finfo if b.dtype.is_floating_point else torch.iinfo)(b.dtype)
    least, most = int(limits.min or -limits.max), int(limits.max)
    if b.known(value >= least) and b.known(value <= most):
        return result
    wide = b.full((), value, torch.int64)
    problem = f"a value cannot be converted to {b.dtype} without overflow"
    return b.check((wide >= least) & (wide <= most), result, problem)


@rule(aten.full.default, aten.full_like.default)
def full(b: Builder, size_or_like: Shape | Value, fill_value: Scalar, **_: Any) -> Value:
    return _filled(b, fill_value)


@rule(aten.scalar_tensor.default)
def scalar_tensor(b: Builder, s: Scalar, **_: Any) -> Value:
    return _filled(b, s)


@rule(
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.empty_permuted.default,
    aten.empty_like.default,
)
def empty(b: Builder, *_: Any, **__: Any) -> Value:
    """Under deterministic algorithms, PyTorch fills it with what will be noticed."""
    fills = deterministic.fill_uninitialized_memory  # type: ignore[attr-defined]
    if fills and torch.are_deterministic_algorithms_enabled():
        return b.full(b.shape, _conspicuous(b.dtype), b.dtype)
    return zeros(b)


def _conspicuous(dtype: torch.dtype) -> float:
    if dtype.is_floating_point:
        return math.nan
    return True if dtype == torch.bool else torch.iinfo(dtype).max


@rule(aten._efficientzerotensor.default)
def zeros(b: Builder, *_: Any, **__: Any) -> Value:
    return b.full(b.shape, 0, b.dtype)


def _is_integer(value: Scalar) -> bool:
    return bool(value.is_integer) if isinstance(value, sympy.Expr) else isinstance(value, int)


@rule(aten.arange.start_step)
def arange(b: Builder, start: Scalar, end: Scalar, step: Scalar = 1, **_: Any) -> Value:
    result = b.iota(b.shape, 0)
    if b.dtype.is_floating_point and not (_is_integer(start) and _is_integer(step)):
        result = result.to(torch.float64)
    result = result if step == 1 else result * step
    return result if start == 0 else result + start


@rule(prims.iota.default)
def iota(b: Builder, length: Scalar, *, start: Scalar, step: Scalar, **_: Any) -> Value:
    return arange(b, start, 0, step)


@rule(
    aten._to_copy.default,
    aten.alias.default,
    aten.clone.default,
    aten.lift_fresh_copy.default,
    prims.convert_element_type.default,
    prims.copy_strided.default,
    prims.device_put.default,
)
def convert(b: Builder, input: Value, *_: Any, **__: Any) -> Value:
    return input.to(b.dtype)


@rule(aten.copy.default)
def copy(b: Builder, input: Value, src: Value, non_blocking: bool = False) -> Value:
    extra = max(src.rank - input.rank, 0)
    return b.broadcast(b.reshape(src, src.shape[extra:]), input.shape)


@rule(aten.view.dtype)
def view_dtype(b: Builder, input: Value, dtype: torch.dtype) -> Value:
    def same_width(x: Value, dtype: torch.dtype) -> Value:
        return x.to(dtype) if torch.bool in (dtype, x.dtype) else b.bitcast(x, dtype)

    old, new = input.dtype.itemsize, dtype.itemsize
    if old == new:
        return same_width(input, dtype)
    # The pieces of an element lie along a new dimension, the least significant first.
    integers = {1: torch.int8, **INTEGER_OF_WIDTH}
    bits, wide, width = same_width(input, integers[old]), integers[max(old, new)], 8 * min(old, new)
    shifts = (b.iota([max(old, new) // min(old, new)], 0) * width).to(wide)
    if old > new:
        result = b.binary("shr", b.reshape(bits, (*input.shape, 1)), shifts)
    else:
        pieces = b.reshape(bits, (*b.shape, *shifts.shape)).to(wide) & ((1 << width) - 1)
        result = b.reduce("sum", b.binary("shl", pieces, shifts), [-1])
    return same_width(result.to(integers[new]), dtype)


@rule(
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
)
def checked_while_tracing(b: Builder, *_: Any, **__: Any) -> None:
    pass
