"""Convolution, its transpose, and their gradients."""

import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import torch

from partita.importer.builder import Builder
from partita.importer.registry import Unsupported, rule
from partita.importer.rules.products import require_one_dtype
from partita.importer.rules.shapes import flip
from partita.importer.sizes import Shape, floor_div, product
from partita.importer.syntax import bracketed
from partita.importer.value import Value, wide_dtype

aten = torch.ops.aten


def per_dimension(values: int | Sequence[int], rank: int) -> list[int]:
    """One value may stand for all spatial dimensions."""
    values = list(values) if isinstance(values, Sequence) else [values]
    if not all(isinstance(value, int) for value in values):
        raise Unsupported("with a window that varies")
    return values * rank if len(values) == 1 else values


class _Window(NamedTuple):
    strides: Sequence[int]
    padding: Sequence[int]
    dilations: Sequence[int]
    groups: int

    @classmethod
    def of(cls, weight: Value, groups: int, *settings: Sequence[int]) -> "_Window":
        strides, padding, dilations = (per_dimension(s, weight.rank - 2) for s in settings)
        return cls(strides, padding, dilations, per_dimension(groups, 1)[0])


def _convolve(b: Builder, x: Value, weight: Value, window: _Window) -> Value:
    strides, padding, dilations, groups = window
    # Symbolic channels are spelled as multiples of the groups.
    weight = b.reshape(weight, (floor_div(weight.shape[0], groups) * groups, *weight.shape[1:]))
    x = b.reshape(x, (x.shape[0], weight.shape[1] * groups, *x.shape[2:]))
    spatial = (
        floor_div(size + 2 * pad - dilation * (taps - 1) - 1, stride) + 1
        for size, taps, stride, pad, dilation in zip(x.shape[2:], weight.shape[2:], *window[:3])
    )
    text = (
        f"convolution {x}, {weight} strides {bracketed(strides)} padding {bracketed(padding)} "
        f"dilations {bracketed(dilations)} groups {groups}"
    )
    shape = (x.shape[0], weight.shape[0], *spatial)
    return b.functional(text, [x, weight], shape, wide_dtype(x.dtype))


def _swap_within_groups(b: Builder, x: Value, groups: int) -> Value:
    """[groups * m, n, ...] becomes [groups * n, m, ...]."""
    first, second, *spatial = x.shape
    split = b.reshape(x, (groups, floor_div(first, groups), second, *spatial))
    swapped = b.transpose(split, [0, 2, 1, *range(3, split.rank)])
    return b.reshape(swapped, (groups * second, floor_div(first, groups), *spatial))


def _add_overlapping(b: Builder, patches: Value, window: _Window, size: Shape) -> Value:
    """Lays patches of the shape [batch, features, *taps, *pixels] out, a stride apart."""
    rank, strides = len(size), window.strides
    lead, taps = patches.shape[:2], patches.shape[2:-rank]
    # A tap is some whole strides and a phase. Outputs of one phase sum over the whole strides.
    reach = [floor_div((n - 1) * d, s) + 1 for n, d, s in zip(taps, window.dilations, strides)]
    counts = [floor_div(n + pad + s - 1, s) for n, pad, s in zip(size, window.padding, strides)]
    margins = [length - 1 for length in reach]
    pixels = list(map(operator.add, counts, margins))
    shape = (*lead, *map(operator.mul, reach, strides), *pixels)
    patches = b.pad(patches, 0, shape, [0] * rank + margins, [*window.dilations, *[1] * rank])
    phase, count, step = ([f"d{2 + part * rank + dim}" for dim in range(rank)] for part in range(3))
    indices = [
        *(f"{step[dim]} * {strides[dim]} + {phase[dim]}" for dim in range(rank)),
        *(f"{count[dim]} + {margins[dim]} - {step[dim]}" for dim in range(rank)),
    ]
    terms = b.affine_view(patches, (*lead, *strides, *counts, *reach), ["d0", "d1", *indices])
    order = itertools.chain(*((2 + rank + dim, 2 + dim) for dim in range(rank)))
    sums = b.transpose(b.reduce("sum", terms, range(-rank, 0)), [0, 1, *order])
    sums = b.reshape(sums, (*lead, *map(operator.mul, counts, strides)))
    return b.pad(sums, 0, (*lead, *size), [-pad for pad in window.padding])


def _convolve_by_patches(
    b: Builder, x: Value, weight: Value, window: _Window, size: Shape
) -> Value:
    """A transposed convolution that multiplies no inserted zeros: each pixel makes a patch."""
    ones, filters = [1] * len(size), _swap_within_groups(b, weight, window.groups)
    features, channels, *taps = filters.shape
    filters = b.transpose(filters, [0, *range(2, x.rank), 1])
    filters = b.reshape(filters, (features * product(taps), channels, *ones))
    patches = _convolve(b, x, filters, _Window(ones, [0] * len(size), ones, window.groups))
    patches = b.reshape(patches, (x.shape[0], features, *taps, *x.shape[2:]))
    return _add_overlapping(b, patches, window, size)


def _convolve_transposed(
    b: Builder, x: Value, weight: Value, window: _Window, size: Shape
) -> Value:
    """Spreads the input out by the strides, and convolves that with the mirrored filter."""
    if product(window.strides) > 1 and all(isinstance(n, int) for n in weight.shape[2:]):
        return _convolve_by_patches(b, x, weight, window, size)
    spatial = range(2, x.rank)
    reach = [dilation * (taps - 1) for taps, dilation in zip(weight.shape[2:], window.dilations)]
    shape = (*x.shape[:2], *(length + extra for length, extra in zip(size, reach)))
    starts = [extra - pad for extra, pad in zip(reach, window.padding)]
    spread = b.pad(x, 0, shape, starts, window.strides)
    mirrored = flip(b, _swap_within_groups(b, weight, window.groups), spatial)
    plain = window._replace(strides=[1] * len(spatial), padding=[0] * len(spatial))
    return _convolve(b, spread, mirrored, plain)


def _filter_gradient(b: Builder, x: Value, gradient: Value, window: _Window, taps: Shape) -> Value:
    """Convolves the input with the gradient, with the batch in the role of the channels."""
    swap = [1, 0, *range(2, x.rank)]
    batch, channels, *spatial = x.shape
    split = b.reshape(x, (batch, window.groups, floor_div(channels, window.groups), *spatial))
    moved = b.transpose(split, [2, 1, 0, *range(3, split.rank)])
    images = b.reshape(moved, (split.shape[2], window.groups * batch, *spatial))
    crossed = window._replace(strides=window.dilations, dilations=window.strides)
    result = b.transpose(_convolve(b, images, b.transpose(gradient, swap), crossed), swap)
    for dim, length in enumerate(taps, start=2):
        result = b.slice(result, dim, 0, length)
    return result


@rule(aten.convolution.default)
def convolution(
    b: Builder,
    input: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Value:
    require_one_dtype("a convolution", input, weight, bias)
    # Without input channels, PyTorch's result has no channels either.
    if 0 in b.shape:
        return b.full(b.shape, 0, b.dtype)
    window = _Window.of(weight, groups, stride, padding, dilation)
    if transposed:
        result = _convolve_transposed(b, input, weight, window, b.shape[2:])
    else:
        result = _convolve(b, input, weight, window)
    return result if bias is None else result + b.broadcast(bias.widened(), result.shape, [1])


@rule(aten.convolution_backward.default)
def convolution_backward(
    b: Builder,
    grad_output: Value,
    input: Value,
    weight: Value,
    bias_sizes: Shape | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    output_mask: Sequence[bool],
) -> list[Value | None]:
    window = _Window.of(weight, groups, stride, padding, dilation)
    if 0 in grad_output.shape:
        shapes = input.shape, weight.shape, bias_sizes or ()
        return [b.full(x, 0, input.dtype) if used else None for x, used in zip(shapes, output_mask)]
    gradients: list[Value | None] = [None] * 3
    if output_mask[0] and transposed:
        gradients[0] = _convolve(b, grad_output, weight, window)
    elif output_mask[0]:
        gradients[0] = _convolve_transposed(b, grad_output, weight, window, input.shape[2:])
    if output_mask[1]:
        images, filters = (grad_output, input) if transposed else (input, grad_output)
        gradients[1] = _filter_gradient(b, images, filters, window, weight.shape[2:])
    if output_mask[2]:
        gradients[2] = b.reduce("sum", grad_output, [0, *range(2, input.rank)])
    return gradients
