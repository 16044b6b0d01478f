"""Views, and other operators that only rearrange elements."""

import itertools
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.utils._sympy.functions import Max, Min, PythonMod

from partita.importer.builder import Builder
from partita.importer.registry import Unsupported, rule
from partita.importer.sizes import Shape, Size, replaced
from partita.importer.value import Scalar, Value

aten, prims = torch.ops.aten, torch.ops.prims


@rule(
    aten.view.default,
    aten._unsafe_view.default,
    aten.unsqueeze.default,
    aten.squeeze.dims,
    prims.squeeze.default,
    prims.split_dim.default,
    prims.collapse_view.default,
)
def reshape(b: Builder, input: Value, *_: Any) -> Value:
    return b.reshape(input, b.shape)


@rule(aten.permute.default)
def permute(b: Builder, input: Value, dims: Sequence[int]) -> Value:
    return b.transpose(input, [input.axis(dim) for dim in dims])


@rule(aten.expand.default)
def expand(b: Builder, input: Value, size: Shape, *, implicit: bool = False) -> Value:
    return b.broadcast(input, b.shape)


@rule(prims.broadcast_in_dim.default)
def broadcast_in_dim(b: Builder, input: Value, shape: Shape, dims: Sequence[int]) -> Value:
    return b.broadcast(input, b.shape, dims)


@rule(aten.repeat.default)
def repeat(b: Builder, input: Value, repeats: Shape) -> Value:
    sizes = (1,) * (len(repeats) - input.rank) + input.shape
    interleaved = list(itertools.chain(*zip(repeats, sizes)))
    return b.broadcast(b.reshape(input, sizes), interleaved, range(1, len(interleaved), 2))


@rule(aten.flip.default, prims.rev.default)
def flip(b: Builder, input: Value, dims: Sequence[int]) -> Value:
    for dim in map(input.axis, dims if input.rank else ()):
        input = b.slice(input, dim, input.shape[dim] - 1, input.shape[dim], -1)
    return input


def wrapped(b: Builder, index: Size, size: Size) -> Size:
    if b.known(index >= 0):
        return index
    return index + size if b.known(index < 0) else PythonMod(index, size)


def slice_start(b: Builder, start: Size | None, size: Size) -> Size:
    """Clamps as Python does."""
    if start is None:
        return 0
    from_end = start + size if b.known(start + size >= 0) else Max(start + size, 0)
    from_start = start if b.known(start <= size) else Min(start, size)
    if b.known(start >= 0):
        return from_start
    if b.known(start < 0):
        return from_end
    is_negative = Min(Max(-start, 0), 1)
    return sympy.expand(is_negative * from_end + (1 - is_negative) * from_start)


def _static(step: Size) -> int:
    if not isinstance(step, int):
        raise Unsupported("with a step that varies")
    return step


@rule(aten.slice.Tensor)
def slice_(
    b: Builder,
    input: Value,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> Value:
    first = slice_start(b, start, input.shape[dim])
    return b.slice(input, input.axis(dim), first, b.shape[dim], _static(step))


@rule(aten.select.int)
def select(b: Builder, input: Value, dim: int, index: Size) -> Value:
    return b.slice(input, input.axis(dim), wrapped(b, index, input.shape[dim]), 1)


@rule(aten.split_with_sizes.default)
def split(b: Builder, input: Value, split_sizes: Shape, dim: int = 0) -> list[Value]:
    starts = itertools.accumulate(split_sizes, initial=0)
    return [
        b.slice(input, input.axis(dim), start, size) for start, size in zip(starts, split_sizes)
    ]


@rule(aten.cat.default)
def cat(b: Builder, tensors: Sequence[Value], dim: int = 0) -> Value:
    # An empty vector may stand beside tensors of any rank.
    parts = [x.to(b.dtype) for x in tensors if x.rank == len(b.shape) and x.shape[dim] != 0]
    return b.concat(parts, parts[0].axis(dim)) if parts else b.full(b.shape, 0, b.dtype)


@rule(aten.constant_pad_nd.default)
def constant_pad(b: Builder, input: Value, pad: Shape, value: Scalar = 0) -> Value:
    return b.pad(input, value, b.shape, pad[::2][::-1])


@rule(aten.slice_scatter.default)
def slice_scatter(
    b: Builder,
    input: Value,
    src: Value,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> Value:
    dim = input.axis(dim)
    starts = replaced([0] * input.rank, dim, slice_start(b, start, input.shape[dim]))
    steps = replaced([1] * input.rank, dim, _static(step))
    shape = replaced(input.shape, dim, src.shape[dim])
    covered = b.pad(b.full(shape, True, torch.bool), False, input.shape, starts, steps)
    spread = b.pad(b.broadcast(src.to(input.dtype), shape), 0, input.shape, starts, steps)
    return b.select(covered, spread, input)


@rule(aten.select_scatter.default)
def select_scatter(b: Builder, input: Value, src: Value, dim: int, index: Size) -> Value:
    dim = input.axis(dim)
    is_chosen = b.iota([input.shape[dim]], 0).eq(wrapped(b, index, input.shape[dim]))
    others = [other for other in range(input.rank) if other != dim]
    spread = b.broadcast(src.to(input.dtype), input.shape, others[len(others) - src.rank :])
    return b.select(b.broadcast(is_chosen, input.shape, [dim]), spread, input)


@rule(aten.unfold.default)
def unfold(b: Builder, input: Value, dimension: int, size: int, step: int) -> Value:
    if input.rank == 0:
        return b.broadcast(input, b.shape)
    indices = [f"d{dim}" for dim in range(input.rank)]
    indices[dimension] += f" * {_static(step)} + d{input.rank}"
    return b.affine_view(input, b.shape, indices)


@rule(aten.diagonal.default)
def diagonal(b: Builder, input: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    last = f"d{input.rank - 2}"
    along = {
        input.axis(dim1): f"{last} + {max(-_static(offset), 0)}",
        input.axis(dim2): f"{last} + {max(offset, 0)}",
    }
    others = (f"d{dim}" for dim in itertools.count())
    return b.affine_view(input, b.shape, [along.get(d) or next(others) for d in range(input.rank)])


@rule(aten.diagonal_scatter.default)
def diagonal_scatter(
    b: Builder, input: Value, src: Value, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Value:
    position = b.iota(src.shape, -1)
    along = {
        input.axis(dim1): position + max(-_static(offset), 0),
        input.axis(dim2): position + max(offset, 0),
    }
    others = itertools.count()
    subscripts = [along[dim] if dim in along else next(others) for dim in range(input.rank)]
    return b.scatter(src.to(input.dtype), input, subscripts)
