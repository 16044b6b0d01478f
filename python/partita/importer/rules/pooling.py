"""Pooling over the last dimensions, and its gradients."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from partita.importer.builder import Builder
from partita.importer.registry import decomposition, rule
from partita.importer.rules.convolution import per_dimension
from partita.importer.rules.indexing import along, index_select
from partita.importer.rules.reductions import first_match
from partita.importer.rules.scattering import identity_of
from partita.importer.sizes import Shape, Size, floor_div, product, replaced
from partita.importer.value import Scalar, Value

aten = torch.ops.aten


class _Window(NamedTuple):
    taps: Sequence[int]
    strides: Sequence[int]
    padding: Sequence[int]
    dilations: Sequence[int]

    @classmethod
    def of(cls, rank: int, taps: Any, strides: Any, padding: Any, dilations: Any = 1) -> "_Window":
        settings = (taps, strides or taps, padding, dilations)
        return cls(*(per_dimension(setting, rank) for setting in settings))

    @property
    def rank(self) -> int:
        return len(self.taps)

    @property
    def dims(self) -> range:
        """The dimensions that `_windows` adds."""
        return range(-self.rank, 0)


def _windows(b: Builder, x: Value, window: _Window, counts: Shape, background: Scalar) -> Value:
    """A view of shape [..., *counts, *taps]."""
    lead = x.rank - window.rank
    spans = (
        (count - 1) * stride + (taps - 1) * dilation + 1
        for count, taps, stride, _, dilation in zip(counts, *window)
    )
    padded = b.pad(x, background, (*x.shape[:lead], *spans), window.padding)
    indices = [f"d{dim}" for dim in range(x.rank)]
    for axis, (stride, dilation) in enumerate(zip(window.strides, window.dilations)):
        indices[lead + axis] += f" * {stride} + d{x.rank + axis} * {dilation}"
    return b.affine_view(padded, (*x.shape[:lead], *counts, *window.taps), indices)


def _max_pool(
    rank: int,
    b: Builder,
    input: Value,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> tuple[Value, Value | None]:
    window, counts = _Window.of(rank, kernel_size, stride, padding, dilation), b.shape[-rank:]
    windows = _windows(b, input, window, counts, identity_of("max", input.dtype))
    largest = b.reduce("max", windows, window.dims, keepdim=True)
    if not b.uses_result(1):
        return largest, None
    plane = input.shape[-rank:]
    positions = b.reshape(b.iota([product(plane)], 0), plane)
    candidates = _windows(b, positions, window, counts, identity_of("min", torch.int64))
    if not input.dtype.is_floating_point:
        return largest, first_match(b, windows, largest, candidates, window.dims)
    # Of several NaNs it is the last that counts, so their positions go below zero.
    candidates = b.select(windows.ne(windows), ~candidates, candidates)
    chosen = first_match(b, windows, largest, candidates, window.dims)
    return largest, b.select(chosen < 0, ~chosen, chosen)


def _max_pool_backward(
    rank: int, b: Builder, grad_output: Value, input: Value, *args: Any
) -> Value:
    def flat(shape: Shape) -> Shape:
        return (*shape[:-rank], product(shape[-rank:]))

    updates = b.reshape(grad_output.widened(), flat(grad_output.shape))
    positions = b.reshape(args[-1], updates.shape)
    zeros = b.full(flat(input.shape), 0, updates.dtype)
    return b.scatter(updates, zeros, along(positions, -1), accumulate=True)


def _divisors(
    b: Builder,
    window: _Window,
    plane: Shape,
    counts: Shape,
    with_padding: bool,
    override: int | None,
) -> Value:
    divisors = b.full(counts, override or 1, torch.int64)
    for dim, (size, taps, stride, pad, _) in enumerate(() if override else zip(plane, *window)):
        start, margin = b.iota(counts, dim) * stride - pad, pad if with_padding else 0
        divisors *= b.binary("min", start + taps, size + margin) - b.binary("max", start, -margin)
    return divisors


def _avg_pool(
    rank: int,
    b: Builder,
    input: Value,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    window, counts = _Window.of(rank, kernel_size, stride, padding), b.shape[-rank:]
    sums = b.reduce("sum", _windows(b, input.widened(), window, counts, 0), window.dims)
    divisors = _divisors(
        b, window, input.shape[-rank:], counts, count_include_pad, divisor_override
    )
    return sums / divisors.to(sums.dtype)


def _avg_pool_backward(
    rank: int,
    b: Builder,
    grad_output: Value,
    input: Value,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Value:
    window, gradient = _Window.of(rank, kernel_size, stride, padding), grad_output.widened()
    plane, counts = input.shape[-rank:], gradient.shape[-rank:]
    divisors = _divisors(b, window, plane, counts, count_include_pad, divisor_override)
    x = gradient / divisors.to(gradient.dtype)
    for dim, size, taps, step, pad in zip(window.dims, plane, *window[:3]):
        # Each element sums the shares of the last few windows that start at or before it.
        lines, reach = _along_last(b, x, dim), -(-taps // step)
        *rows, _ = lines.shape
        padded = b.pad(lines, 0, (*rows, floor_div(size - 1 + pad, step) + reach), [reach - 1])
        latest = f"(d{len(rows)} + {pad}) floordiv {step}"
        indices = [*(f"d{d}" for d in range(len(rows))), f"{latest} + d{len(rows) + 1}"]
        shares = b.affine_view(padded, (*rows, size, reach), indices)
        if taps % step:
            phase = b.binary("rem", b.iota((size, 1), 0) + pad, step)
            shares = b.select(phase + (reach - 1 - b.iota([reach], 0)) * step < taps, shares, 0)
        x = _along_last(b, b.reduce("sum", shares, [-1]), dim)
    return x


def _along_last(b: Builder, x: Value, dim: int) -> Value:
    """Swaps a dimension with the last one."""
    return b.transpose(x, replaced(replaced(range(x.rank), dim, x.rank - 1), -1, x.axis(dim)))


def _adaptive_bins(b: Builder, count: Size, size: Size) -> tuple[Value, Value]:
    """Where each of `count` bins of `size` elements starts, and how many it holds."""
    bins = b.iota([count], 0)
    start, end = bins * size / count, ((bins + 1) * size + (count - 1)) / count
    return start, end - start


def _sum_bins(b: Builder, lines: Value, count: Size) -> Value:
    *rows, size = lines.shape
    if 0 in (count, size):
        return b.full((*rows, count), 0, lines.dtype)
    if floor_div(size, count) * count == size:
        return b.reduce("sum", b.reshape(lines, (*rows, count, floor_div(size, count))), [-1])
    start, lengths = (b.reshape(x, (count, 1)) for x in _adaptive_bins(b, count, size))
    taps = b.iota([floor_div(size, count) + 2], 0)
    windows = index_select(b, lines, len(rows), b.binary("min", start + taps, size - 1))
    return b.reduce("sum", b.select(taps < lengths, windows, 0), [-1])


@rule(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)
def adaptive_avg_pool(b: Builder, input: Value, output_size: Shape) -> Value:
    x = input.widened()
    for dim in range(-len(output_size), 0):
        _, lengths = _adaptive_bins(b, output_size[dim], x.shape[dim])
        sums = _sum_bins(b, _along_last(b, x, dim), output_size[dim])
        x = _along_last(b, sums / lengths.to(x.dtype), dim)
    return x


def _adaptive_avg_pool_backward(rank: int, b: Builder, grad_output: Value, input: Value) -> Value:
    """The bins that hold an element are those that it would hold, were the sizes swapped."""
    x = grad_output.widened()
    for dim in range(-rank, 0):
        _, lengths = _adaptive_bins(b, x.shape[dim], input.shape[dim])
        shares = _along_last(b, x, dim) / lengths.to(x.dtype)
        x = _along_last(b, _sum_bins(b, shares, input.shape[dim]), dim)
    return x


@decomposition(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def adaptive_max_pool(input: Tensor, output_size: Sequence[int]) -> tuple[Tensor, Tensor]:
    rank = len(output_size)
    # Flat places in the input, indexed by the output's dimensions and then by the window's.
    places = input.new_zeros((), dtype=torch.int64)
    for dim, (old, new) in enumerate(zip(input.shape[-rank:], output_size)):
        outputs = torch.arange(new, device=input.device)[:, None]
        taps = torch.arange(old // max(new, 1) + 2, device=input.device)
        # A short window repeats its last element.
        window = torch.minimum(outputs * old // new + taps, ((outputs + 1) * old - 1) // new)
        shape = [1] * (2 * rank)
        shape[dim], shape[rank + dim] = window.shape
        places = places * old + window.view(shape)
    places = places.flatten(rank)
    windows = input.flatten(-rank)[..., places]
    values = windows.amax(-1, keepdim=True)
    first = places.where(windows == values, torch.iinfo(torch.int64).max).amin(-1)
    last_nan = places.where(windows.isnan(), -1).amax(-1)
    return values.squeeze(-1), first.where(last_nan < 0, last_nan)


def _rule_for_each_rank(name: str, function: Callable[..., Any]) -> None:
    for rank in (2, 3):
        rule(getattr(aten, name.format(rank)).default)(functools.partial(function, rank))


_rule_for_each_rank("max_pool{}d_with_indices", _max_pool)
_rule_for_each_rank("max_pool{}d_with_indices_backward", _max_pool_backward)
_rule_for_each_rank("adaptive_max_pool{}d_backward", _max_pool_backward)
_rule_for_each_rank("avg_pool{}d", _avg_pool)
_rule_for_each_rank("avg_pool{}d_backward", _avg_pool_backward)
_rule_for_each_rank("_adaptive_avg_pool{}d_backward", _adaptive_avg_pool_backward)
