"""Scatters along one dimension. The dialect's can only set and add, and the rest build on it."""

import math

import torch

from partita.importer.builder import Builder
from partita.importer.registry import rule
from partita.importer.rules.indexing import accumulate_into, along, at_least_1d
from partita.importer.rules.keys import DIGIT_BITS, RADIX, ordered_keys
from partita.importer.rules.sorting import sort
from partita.importer.sizes import Shape, replaced
from partita.importer.value import Operand, Value

aten = torch.ops.aten

# Up to this many updates in a line, searching them in one kernel beats a contest's many kernels.
_SEARCH_LIMIT = 256


def _scattered(b: Builder, src: Operand, index: Value) -> Value:
    """The part of `src` that `index` covers."""
    if not isinstance(src, Value):
        return b.full(index.shape, src, b.dtype)
    updates = at_least_1d(b, src)
    for dim, size in enumerate(index.shape):
        updates = b.slice(updates, dim, 0, size)
    return updates


@rule(aten.scatter.src, aten.scatter.value)
def scatter(b: Builder, input: Value, dim: int, index: Value, src: Operand) -> Value:
    if 0 in index.shape:
        return input
    x, index = at_least_1d(b, input), at_least_1d(b, index)
    return b.scatter(
        _scattered(b, src, index), x, along(index, dim), may_repeat=isinstance(src, Value)
    )


@rule(aten.scatter_add.default)
def scatter_add(b: Builder, input: Value, dim: int, index: Value, src: Operand) -> Value:
    return scatter_reduce(b, input, dim, index, src, "sum")


@rule(aten.scatter.reduce, aten.scatter.value_reduce)
def scatter_combining(
    b: Builder, input: Value, dim: int, index: Value, src: Operand, *, reduce: str
) -> Value:
    return scatter_reduce(b, input, dim, index, src, "sum" if reduce == "add" else "prod")


def identity_of(combiner: str, dtype: torch.dtype) -> float:
    if combiner in ("sum", "prod"):
        return int(combiner == "prod")
    if dtype == torch.bool:
        return combiner == "min"
    if dtype.is_floating_point:
        return math.inf if combiner == "min" else -math.inf
    return torch.iinfo(dtype).max if combiner == "min" else torch.iinfo(dtype).min


def _combine_by_search(
    b: Builder, combiner: str, updates: Value, index: Value, dim: int, shape: Shape
) -> Value:
    """Each place scans all the updates of its line."""
    identity = identity_of(combiner, updates.dtype)
    grid = (*replaced(index.shape, dim, shape[dim]), index.shape[dim])
    order = [*(d for d in range(index.rank) if d != dim), dim]
    places = [*order[:-1], index.rank]
    targets, values = (b.broadcast(b.transpose(x, order), grid, places) for x in (index, updates))
    hits = b.select(targets.to(torch.int64).eq(b.iota(grid, dim)), values, identity)
    return b.pad(b.reduce(combiner, hits, [-1]), identity, shape, [])


def _extreme_by_digits(
    b: Builder, combiner: str, updates: Value, index: Value, dim: int, shape: Shape
) -> Value:
    """The updates of a place compete digit by digit, and those that fall behind drop out."""
    if combiner == "max":
        keys = ordered_keys(b, updates)
    else:  # NaN wins either way.
        keys = ordered_keys(b, -updates if updates.dtype.is_floating_point else ~updates)
    bits, places = 8 * keys.dtype.itemsize, along(index, dim)
    keys, leads = keys ^ torch.iinfo(keys.dtype).min, b.full(index.shape, True, torch.bool)
    for _ in range(0, bits, DIGIT_BITS):
        digits = (b.binary("shr", keys, bits - DIGIT_BITS) & (RADIX - 1)).to(torch.int32)
        bids = b.select(leads, digits + 1, 0)
        offers = b.scatter(bids, b.full((*shape, RADIX + 1), 0, bids.dtype), [*places, bids])
        leads = bids.eq(b.gather(b.reduce("max", offers, [-1]), places, index.shape))
        keys = b.binary("shl", keys, DIGIT_BITS)
    # The winners go to a column of their own.
    table = b.full((*shape, 2), identity_of(combiner, updates.dtype), updates.dtype)
    table = b.scatter(updates, table, [*places, leads.to(torch.int32)])
    return b.reshape(b.slice(table, len(shape), 1, 1), shape)


def _product_by_sorting(
    b: Builder, combiner: str, updates: Value, index: Value, dim: int, shape: Shape
) -> Value:
    """Sorted by place, the updates are multiplied along runs, in spans that double."""
    swap = replaced(replaced(range(index.rank), dim, index.rank - 1), -1, dim)
    places, factors = (b.transpose(x, swap) for x in (index.to(torch.int64), updates.widened()))
    length, (places, order) = places.shape[-1], sort(b, places)
    factors = b.gather(factors, along(order, -1), order.shape)
    for bit in range((length - 1).bit_length() if isinstance(length, int) else 31):
        is_in_run = b.pad(places, -1, places.shape, [1 << bit]).eq(places)
        factors *= b.select(is_in_run, b.pad(factors, 1, places.shape, [1 << bit]), 1)
    # The last of each run goes to a column of its own.
    is_last = b.pad(places, -1, places.shape, [-1]).ne(places).to(torch.int32)
    places, factors, is_last = (b.transpose(x, swap) for x in (places, factors, is_last))
    table = b.full((*shape, 2), 1, factors.dtype)
    table = b.scatter(factors, table, [*along(places, dim), is_last])
    return b.reshape(b.slice(table, len(shape), 1, 1), shape).to(updates.dtype)


@rule(aten.scatter_reduce.two)
def scatter_reduce(
    b: Builder,
    input: Value,
    dim: int,
    index: Value,
    src: Operand,
    reduce: str,
    *,
    include_self: bool = True,
) -> Value:
    if 0 in index.shape:
        return input
    x, index = at_least_1d(b, input), at_least_1d(b, index)
    dim, updates = x.axis(dim), _scattered(b, src, index)
    if reduce == "sum" and include_self:
        return accumulate_into(b, updates, x, along(index, dim))

    ones, zeros = b.full(index.shape, 1, torch.int64), b.full(x.shape, 0, torch.int64)
    counts = accumulate_into(b, ones, zeros, along(index, dim))
    combiner = {"mean": "sum", "amax": "max", "amin": "min"}.get(reduce, reduce)
    if combiner == "prod" and x.dtype == torch.bool:
        combiner = "min"
    start = x if include_self else b.full(x.shape, identity_of(combiner, x.dtype), x.dtype)
    if combiner == "sum":
        result = accumulate_into(b, updates, start, along(index, dim))
    else:
        combine = _product_by_sorting if combiner == "prod" else _extreme_by_digits
        if b.known(index.shape[dim] <= _SEARCH_LIMIT):
            combine = _combine_by_search
        found = combine(b, combiner, updates, index, dim, x.shape)
        result = b.binary("mul" if combiner == "prod" else combiner, start, found)
    if reduce == "mean":
        divisor = b.binary("max", counts + int(include_self), 1).to(result.dtype)
        quotient = result / divisor
        is_float = result.dtype.is_floating_point
        result = quotient if is_float else quotient - (quotient * divisor > result).to(result.dtype)
    return b.select(counts > 0, result.to(x.dtype), x)
