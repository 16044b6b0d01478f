"""Gathering, and NumPy's advanced indexing."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from partita.importer.builder import Builder, Subscripts, common_shape
from partita.importer.registry import Unsupported, decomposition, rule
from partita.importer.rules.checks import checked
from partita.importer.sizes import Shape, product, replaced
from partita.importer.value import Scalar, Value

aten = torch.ops.aten


def at_least_1d(b: Builder, x: Value) -> Value:
    return b.reshape(x, x.shape or (1,))


def along(index: Value, dim: int) -> Subscripts:
    """Subscripts that take `index` along one dimension, and follow all others."""
    return replaced(range(index.rank), dim, index)


def _subscripts(
    b: Builder, x: Value, indices: Sequence[Value | None], wrap: bool = True
) -> tuple[Subscripts, Shape]:
    """NumPy's advanced indexing, and the shape of what it selects."""
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
        raise Unsupported("with a mask, which selects a number of elements that depends on data")
    block = common_shape(*given.values())
    others = [dim for dim in range(x.rank) if dim not in given]
    # The indexed dimensions keep their place if they are adjacent, and else come first.
    first = min(given) if max(given) - min(given) + 1 == len(given) else 0
    sizes = [x.shape[dim] for dim in others]
    shape = (*sizes[:first], *block, *sizes[first:])

    def subscript(dim: int) -> Value | int:
        if dim not in given:
            place = others.index(dim)
            return place if place < first else place + len(block)
        index, end = given[dim].to(torch.int64), first + len(block)
        if wrap:
            index = b.select(index < 0, index + x.shape[dim], index)
        return b.broadcast(index, shape, range(end - index.rank, end))

    return [subscript(dim) for dim in range(x.rank)], shape


@rule(aten.index.Tensor)
def index(b: Builder, input: Value, indices: Sequence[Value | None]) -> Value:
    return b.gather(input, *_subscripts(b, input, indices))


@rule(aten.index_select.default)
def index_select(b: Builder, input: Value, dim: int, index: Value) -> Value:
    x = at_least_1d(b, input)
    return b.gather(x, *_subscripts(b, x, [*[None] * x.axis(dim), index], wrap=False))


@rule(aten.embedding.default)
def embedding(b: Builder, weight: Value, indices: Value, *_: Any) -> Value:
    return index_select(b, weight, 0, indices)


@rule(aten.gather.default)
def gather(b: Builder, input: Value, dim: int, index: Value, *, sparse_grad: bool = False) -> Value:
    if 0 in index.shape:
        return b.full(b.shape, 0, b.dtype)
    x, index = at_least_1d(b, input), at_least_1d(b, index)
    return b.gather(x, along(index, dim), index.shape)


def _slices(
    b: Builder, x: Value, dim: int, index: Value, source: Value
) -> tuple[Value, Subscripts]:
    """Unlike advanced indexing, this takes a negative index for an error."""
    indices = [*[None] * x.axis(dim), at_least_1d(b, index)]
    subscripts, shape = _subscripts(b, x, indices, wrap=False)
    return b.reshape(source, shape), subscripts


@rule(aten.index_copy.default)
def index_copy(b: Builder, input: Value, dim: int, index: Value, source: Value) -> Value:
    x = at_least_1d(b, input)
    updates, subscripts = _slices(b, x, dim, index, source)
    return b.scatter(updates, x, subscripts, may_repeat=True)


@rule(aten.index_add.default)
def index_add(
    b: Builder, input: Value, dim: int, index: Value, source: Value, *, alpha: Scalar = 1
) -> Value:
    x = at_least_1d(b, input)
    updates, subscripts = _slices(b, x, dim, index, source)
    if alpha != 1:
        updates = updates & alpha if x.dtype == torch.bool else updates.widened() * alpha
    return accumulate_into(b, updates, x, subscripts)


def accumulate_into(b: Builder, updates: Value, into: Value, subscripts: Subscripts) -> Value:
    narrow_integer = into.dtype.itemsize < 4 and not into.dtype.is_floating_point
    wide = into.to(torch.int32) if narrow_integer else into.widened()
    return b.scatter(updates.to(wide.dtype), wide, subscripts, accumulate=True)


def _spread_over_mask(b: Builder, values: Value, mask: Value, first: int, shape: Shape) -> Value:
    """Deals `values` out to where `mask`, which starts at the dimension `first`, is true."""
    rank = len(shape) - mask.rank + 1
    values = b.reshape(values, ((1,) * rank + values.shape)[-rank:])
    count = values.shape[first]
    if count == 0:
        raise Unsupported("with a mask and no values")
    if count == 1:
        sizes = (*values.shape[:first], *[1] * mask.rank, *values.shape[first + 1 :])
        return b.broadcast(b.reshape(values, sizes), shape)
    length = product(mask.shape)
    if length == 0:
        return b.full(shape, 0, values.dtype)
    taken = b.scan("sum", b.reshape(mask, [length]).to(torch.int64), 0)
    fits = b.slice(taken, 0, length - 1, 1).eq(count)
    places = b.binary("max", taken - 1, 0)
    places = b.check(fits, places, "the mask selects another number of elements than are given")
    places = b.binary("min", places, count - 1)
    return b.broadcast(index_select(b, values, first, b.reshape(places, mask.shape)), shape)


@rule(aten.index_put.default)
def index_put(
    b: Builder,
    input: Value,
    indices: Sequence[Value | None],
    values: Value,
    accumulate: bool = False,
) -> Value:
    values = values.to(input.dtype)
    *skipped, mask = indices
    is_masked = mask is not None and mask.dtype == torch.bool and all(i is None for i in skipped)
    if mask is not None and is_masked:
        spread = _spread_over_mask(b, values, mask, len(skipped), input.shape)
        if accumulate:
            spread = input | spread if input.dtype == torch.bool else input + spread
        dims = range(len(skipped), len(skipped) + mask.rank)
        return b.select(b.broadcast(mask, input.shape, dims), spread, input)

    x = at_least_1d(b, input)
    subscripts, shape = _subscripts(b, x, indices)
    updates = b.broadcast(
        b.reshape(values, values.shape[max(values.rank - len(shape), 0) :]), shape
    )
    return (
        accumulate_into(b, updates, x, subscripts)
        if accumulate
        else b.scatter(updates, x, subscripts, may_repeat=True)
    )


@decomposition(aten.masked_scatter.default)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    input, mask = torch.broadcast_tensors(input, mask)
    if source.numel() == 0:
        result: Tensor = checked(input, ~mask, "masked_scatter has too few elements in its source")
        return result
    taken = (mask.flatten().cumsum(0) - 1).clamp_min(0)
    return torch.where(mask, source.flatten()[taken].view(input.shape), input)


@decomposition(aten.masked_scatter_backward.default)
def masked_scatter_backward(grad_output: Tensor, mask: Tensor, sizes: Sequence[int]) -> Tensor:
    gradient, mask = (x.flatten() for x in torch.broadcast_tensors(grad_output, mask))
    # What the mask leaves out goes to a spare element in front.
    spare = gradient.new_zeros(math.prod(sizes) + 1)
    return spare.scatter(0, mask.cumsum(0).where(mask, 0), gradient)[1:].view(sizes)
