"""Gives traced tensors the memory order that eager PyTorch gives them.

`as_strided` reads that order, `view` and `reshape` depend on it, random numbers fill it, and
results keep it. Tracing loses it in some fake kernels, and in decompositions.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from partita.capture.context import is_tracing_for_partita
from partita.importer.decompositions import decomposition_table
from partita.importer.layout import Layout
from partita.importer.sizes import hint

aten = torch.ops.aten


def extent(sizes: Sequence[Any], strides: Sequence[Any]) -> Any:
    """How many elements of its storage a tensor that is not empty spans."""
    return 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides))


def span(tensor: Tensor) -> tuple[int, int]:
    """From the first byte of a tensor to its end, within its storage."""
    start = int(tensor.storage_offset()) * tensor.itemsize
    length = extent(tensor.shape, tensor.stride()) if tensor.numel() else 0
    return start, start + length * tensor.itemsize


def has_repeats(tensor: Tensor) -> bool:
    reach = 1
    dimensions = zip(map(hint, tensor.stride()), map(hint, tensor.shape))
    for stride, size in sorted(pair for pair in dimensions if None not in pair and pair[1] > 1):
        if stride < reach:
            return True
        reach += stride * (size - 1)
    return False


def tensors_in(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from tensors_in(value)
        elif isinstance(value, Tensor) and value.layout == torch.strided:
            yield value


def is_row_major(tensor: Tensor) -> bool:
    """Gaps and repeats count against it. Unlike `is_contiguous`, this adds no guard."""
    expected = 1
    for size, stride in zip(reversed(tensor.shape), reversed(tensor.stride())):
        if (size := hint(size)) is None or size == 0:
            return True
        if size != 1 and hint(stride) != expected:
            return False
        expected *= size
    return True


def _in_order_of(like: Any, value: Any) -> Any:
    if not (isinstance(like, Tensor) and like.layout == torch.strided):
        return value
    wanted = Layout.of(like)
    if not isinstance(value, Tensor) or not wanted.is_dense or like.dim() != value.dim():
        return value
    if is_row_major(_without_tracing(value.permute, wanted.order)):
        return value
    stored = aten.permute.default(value, wanted.order)
    stored = aten.clone.default(stored, memory_format=torch.contiguous_format)
    return aten.permute.default(stored, wanted.inverse_order)


def _without_tracing(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with disable_proxy_modes_tracing():
        return function(*args, **kwargs)


# Fake kernels. From the result and the arguments, each function makes a tensor in eager's order.


def _elementwise(result: Tensor, args: Sequence[Any]) -> Tensor:
    first, *others = (x.expand(result.shape) for x in tensors_in(args) if x.dim())
    return functools.reduce(torch.ne, others, first)


def _like_operand(result: Tensor, args: Sequence[Any]) -> Tensor:
    operand: Tensor = args[0]
    return operand if operand.dim() == result.dim() else result


def _row_major(result: Tensor, args: Sequence[Any]) -> Tensor:
    return result.new_empty(result.shape)


def _same_format(result: Tensor, args: Sequence[Any]) -> Tensor:
    return torch.empty_like(result, memory_format=suggest_memory_format(args[0]))


def _at_hints(tensor: Tensor) -> Tensor:
    """One that lies alike, and can be asked about that without a guard."""
    sizes, strides = ([hint(x) or 0 for x in both] for both in (tensor.shape, tensor.stride()))
    return tensor.new_empty_strided(sizes, strides)


def _rolled(result: Tensor, args: Sequence[Any]) -> Tensor:
    """For each dimension it joins two parts, which keeps a format only if both have it."""
    operand, shifts, dims = args[0], args[1], args[2] if len(args) > 2 else ()
    sizes, strides = list(map(hint, operand.shape)), list(map(hint, operand.stride()))
    if not dims or not all(sizes) or None in (*strides, *map(hint, shifts)):
        return _row_major(result, args)
    like = _at_hints(operand)
    for shift, dim in zip(map(hint, shifts), dims):
        start = -shift % sizes[dim]
        first, second = map(suggest_memory_format, like.split([start, sizes[dim] - start], dim))
        common = first if first == second else torch.contiguous_format
        like = torch.empty_like(like, memory_format=common)
    return torch.empty_like(result, memory_format=common)


def _convolved(result: Tensor, args: Sequence[Any]) -> Tensor:
    """It packs both operands in a format, and asks again. Sizes of 1 may now hide that format."""
    first = suggest_memory_format(_at_hints(result))
    packed = (_at_hints(x).contiguous(memory_format=first) for x in args[:2])
    return result if first in map(suggest_memory_format, packed) else _row_major(result, args)


def _indexed(result: Tensor, args: Sequence[Any]) -> Tensor:
    """Elementwise on the indices, and on the operand with the indexed dimensions standing still."""
    source, indices = args
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
        return result
    strides = [stride for dim, stride in enumerate(source.stride()) if dim not in given]
    first = min(given) if max(given) - min(given) + 1 == len(given) else 0
    last = (..., *[None] * (len(strides) - first))
    strides[first:first] = [0] * (result.dim() - len(strides))
    # In another dtype than the indices, it would be converted, and lose these strides.
    still = source.new_empty_strided(result.shape, strides, dtype=torch.int64)
    return _elementwise(result, [still, *(index[last] for index in given.values())])


def _table(*rows: tuple[Any, ...]) -> dict[OpOverload, Callable[[Tensor, Any], Tensor]]:
    return {op: order for order, *operators in rows for op in operators}


_EAGER_ORDERS = _table(
    (_elementwise, aten.copysign.Tensor, aten.div.Tensor_mode, aten.floor_divide.default),
    (_elementwise, aten.logical_and.default, aten.logical_or.default, aten.logical_xor.default),
    (_elementwise, aten.heaviside.default, aten.xlogy.Tensor),
    (_indexed, aten.index.Tensor),
    (_like_operand, aten.binary_cross_entropy.default),
    (_like_operand, aten.index_fill.int_Scalar, aten.index_fill.int_Tensor),
    (_row_major, aten.isin.Tensor_Tensor, aten.nll_loss2d_forward.default, aten.pow.Scalar),
)
_EAGER_ORDERS_ON_CPU = _EAGER_ORDERS | _table(
    (_convolved, aten.convolution.default),
    (_rolled, aten.roll.default),
    (_like_operand, aten._scaled_dot_product_flash_attention_for_cpu.default),
    (_row_major, aten.log_sigmoid_forward.default, aten.poisson.default),
    (_same_format, aten.native_batch_norm.default, aten._native_batch_norm_legit.default),
    (_same_format, aten._native_batch_norm_legit.no_stats),
    (_same_format, aten._native_batch_norm_legit_functional.default),
    (_same_format, aten._native_batch_norm_legit_no_training.default),
    (_same_format, aten.channel_shuffle.default, aten.max_unpool2d.default),
    (_same_format, aten.reflection_pad3d.default, aten.replication_pad3d.default),
)


def _empty_like(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """The fake kernel loses the strides of dimensions of size 1, by which a convolution goes."""
    if Layout.of(tensor).is_dense and 1 in map(hint, tensor.shape):
        return tensor.new_empty_strided(tensor.shape, tensor.stride(), dtype=dtype)
    return torch.empty_like(tensor, dtype=dtype)


def in_eager_order(original: Callable[..., Any]) -> Callable[..., Any]:
    """Corrects the fake kernels whose first result lies otherwise than the real kernel's."""

    @functools.wraps(original)
    def dispatch(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = original(mode, op, types, args, kwargs or {})
        if op not in _EAGER_ORDERS_ON_CPU or all(map(is_row_major, tensors_in(args))):
            return results
        first = results[0] if isinstance(results, tuple) else results
        if not (isinstance(first, Tensor) and (first.is_cpu or op in _EAGER_ORDERS)):
            return results
        if not is_tracing_for_partita():
            return results
        with mode:
            first = _empty_like(_EAGER_ORDERS_ON_CPU[op](first, args), first.dtype)
        return (first, *results[1:]) if isinstance(results, tuple) else first

    return dispatch


# Decompositions.


@functools.cache
def decompositions_in_eager_order() -> dict[OpOverload, Callable[..., Any]]:
    def keeping_order(op: OpOverload, decomposition: Callable[..., Any]) -> Callable[..., Any]:
        def decompose(*args: Any, **kwargs: Any) -> Any:
            results = decomposition(*args, **kwargs)
            if results is NotImplemented or all(map(is_row_major, tensors_in((args, results)))):
                return results
            whole = _without_tracing(op, *args, **kwargs)
            if isinstance(results, list | tuple):
                ordered = map(_in_order_of, whole, results)
                return list(ordered) if isinstance(results, list) else tuple(ordered)
            return _in_order_of(whole, results)

        is_exempt = op.is_view or op._schema.is_mutable or torch.Tag.dynamic_output_shape in op.tags
        return decomposition if is_exempt else decompose

    return {op: keeping_order(op, function) for op, function in decomposition_table().items()}
