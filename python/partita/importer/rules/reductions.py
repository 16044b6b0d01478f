"""Reductions and running totals."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from partita.importer.builder import Builder
from partita.importer.registry import rule
from partita.importer.sizes import Size, product
from partita.importer.value import Scalar, Value, wide_dtype

aten, prims = torch.ops.aten, torch.ops.prims

Dims = int | Sequence[int] | None


def reduced_dims(x: Value, dim: Dims) -> list[int]:
    """No dimensions at all means every one."""
    dims = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return [x.axis(d) for d in dims if x.rank]


def _count(x: Value, dims: Sequence[int]) -> Size:
    return product(x.shape[dim] for dim in dims)


def _reduction(combiner: str) -> Callable[..., Value]:
    def reduce(b: Builder, input: Value, dim: Dims = None, *_: Any, **__: Any) -> Value:
        logical = {"sum": "max", "prod": "min"} if b.dtype == torch.bool else {}
        x = input.to(b.dtype)
        x = x.widened() if combiner == "prod" else x
        return b.reduce(logical.get(combiner, combiner), x, reduced_dims(input, dim))

    return reduce


rule(aten.sum.dim_IntList, prims.sum.default)(_reduction("sum"))
rule(aten.prod.default, aten.prod.dim_int)(_reduction("prod"))
rule(aten.amax.default, aten.max.default)(_reduction("max"))
rule(aten.amin.default, aten.min.default)(_reduction("min"))


@rule(aten.any.default, aten.any.dim, aten.any.dims)
def any_(b: Builder, input: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return b.reduce("max", input.to(torch.bool), [] if dim == [] else reduced_dims(input, dim))


def _mean(b: Builder, x: Value, dims: Sequence[int]) -> Value:
    return b.reduce("sum", x, dims, keepdim=True) / _count(x, dims)


@rule(aten.mean.default, aten.mean.dim)
def mean(b: Builder, input: Value, dim: Dims = None, *_: Any, **__: Any) -> Value:
    return _mean(b, input.to(wide_dtype(b.dtype)), reduced_dims(input, dim))


def _first(b: Builder, x: Value, dims: Sequence[int]) -> Value:
    return b.pad(x, 0, [1 if dim in dims else size for dim, size in enumerate(x.shape)], [])


def _degrees(b: Builder, x: Value, dims: Sequence[int], correction: Scalar) -> Value:
    return b.binary("max", b.full((), _count(x, dims), x.dtype) - correction, 0)


def moments(b: Builder, x: Value, dims: Sequence[int], correction: Scalar) -> tuple[Value, Value]:
    """The variance and the mean."""
    # Measured from one of the elements, the mean of equal ones is exact.
    pivot = _first(b, b.select(b.unary("abs", x) < math.inf, x, 0), dims)
    centre = pivot + _mean(b, x - pivot, dims)
    deviation = x - centre
    squares = b.reduce("sum", deviation * deviation, dims, keepdim=True)
    return squares / _degrees(b, x, dims, correction), centre


def _variance_in_one_pass(b: Builder, x: Value, dims: Sequence[int], correction: Scalar) -> Value:
    """For elements with digits to spare.

    No element lies further from the mean than the root of the sum of squares. Measured from one of
    them, the difference below therefore loses at most a factor of their count.
    """
    offset = x - _first(b, x, dims)
    total = b.reduce("sum", offset, dims, keepdim=True)
    squares = b.reduce("sum", offset * offset, dims, keepdim=True)
    return (squares - total * total / _count(x, dims)) / _degrees(b, x, dims, correction)


@rule(aten.var_mean.correction)
def var_mean(
    b: Builder,
    input: Value,
    dim: Dims = None,
    *,
    correction: Scalar | None = None,
    keepdim: bool = False,
) -> tuple[Value, Value]:
    """As on the CPU, f32 and bf16 are summed in f64, where no square overflows or vanishes.

    The batch and group norms that decompose into this stay in f32, as their kernels' results do.
    """
    is_for_norm = "_norm" in str(b.node.meta.get("original_aten"))
    x = input if is_for_norm or input.dtype == torch.float16 else input.to(torch.float64)
    dims, correction = reduced_dims(x, dim), 1 if correction is None else correction
    if x.dtype == input.dtype:
        return moments(b, x.widened(), dims, correction)
    return _variance_in_one_pass(b, x, dims, correction), _mean(b, x, dims)


@rule(aten.var.correction)
def var(b: Builder, *args: Any, **kwargs: Any) -> Value:
    return var_mean(b, *args, **kwargs)[0]


@rule(aten.std_mean.correction)
def std_mean(b: Builder, *args: Any, **kwargs: Any) -> tuple[Value, Value]:
    variance, centre = var_mean(b, *args, **kwargs)
    return b.unary("sqrt", variance), centre


@rule(aten.std.correction)
def std(b: Builder, *args: Any, **kwargs: Any) -> Value:
    return std_mean(b, *args, **kwargs)[0]


def first_match(
    b: Builder, x: Value, extreme: Value, positions: Value, dims: Sequence[int]
) -> Value:
    """The least position at which `x` has its extreme, which is NaN if any element is."""
    matches = x.eq(extreme) | x.ne(x) if x.dtype.is_floating_point else x.eq(extreme)
    return b.reduce("min", b.select(matches, positions, torch.iinfo(torch.int64).max), dims)


def _extreme(combiner: str) -> Callable[..., tuple[Value, Value]]:
    def extreme(b: Builder, input: Value, dim: int | None = None, keepdim: bool = False) -> Any:
        x = b.reshape(input, [product(input.shape)]) if dim is None or not input.rank else input
        dims = [x.axis(dim or 0)]
        value = b.reduce(combiner, x, dims, keepdim=True)
        return value, first_match(b, x, value, b.iota(x.shape, dims[0]), dims)

    return extreme


rule(aten.max.dim)(_extreme("max"))
rule(aten.min.dim)(_extreme("min"))
rule(aten.argmax.default)(lambda *args, **kwargs: _extreme("max")(*args, **kwargs)[1])
rule(aten.argmin.default)(lambda *args, **kwargs: _extreme("min")(*args, **kwargs)[1])


def _scan(combiner: str) -> Callable[..., Value]:
    def scan(b: Builder, input: Value, dim: int, *, dtype: torch.dtype | None = None) -> Value:
        x = input.to(b.dtype)
        return b.scan(combiner, x.to(torch.int64) if x.dtype == torch.bool else x.widened(), dim)

    return scan


rule(aten.cumsum.default)(_scan("sum"))
rule(aten.cumprod.default)(_scan("prod"))
