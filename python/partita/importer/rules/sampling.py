"""`grid_sample` and its gradients, with PyTorch's choices at the borders."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from partita.importer.registry import decomposition
from partita.importer.value import wide_dtype, widened

aten = torch.ops.aten

_BILINEAR, _NEAREST = 0, 1
_ZEROS, _REFLECTION = 0, 2


class _Taps(NamedTuple):
    """What each sample reads along one axis. The last dimension counts the taps."""

    places: Tensor
    weights: Tensor
    slopes: Tensor
    """The derivatives of the weights by the grid's coordinate."""
    inside: Tensor
    """The others read the first pixel, which must not count even if it is infinite."""


def _padded(x: Tensor, size: Tensor, padding: int, align_corners: bool) -> tuple[Tensor, Tensor]:
    """Moves coordinates into the image, and gives the derivative of that."""
    slope = torch.ones_like(x)
    if padding == _ZEROS:
        return x, slope
    if padding == _REFLECTION:
        low, span = (0, (size - 1).clamp(min=1)) if align_corners else (-0.5, size)
        distance = (x - low).abs()
        is_flipped, rest = (distance / span).floor() % 2 == 1, distance.fmod(span)
        slope = slope.where((x < low) == is_flipped, -1)
        x = (span - rest).where(is_flipped, rest) + low
    return x.clamp(min=0).minimum(size - 1), slope.where((x > 0) & (x < size - 1), 0)


def _cubic(offset: Tensor) -> tuple[Tensor, Tensor]:
    """The bicubic kernel and its derivative."""
    x = offset.abs()
    weights = ((1.25 * x - 2.25) * x * x + 1).where(x <= 1, ((-0.75 * x + 3.75) * x - 6) * x + 3)
    slopes = ((3.75 * x - 4.5) * x).where(x <= 1, (-2.25 * x + 7.5) * x - 6)
    return weights, slopes * offset.sign()


def _taps(grid: Tensor, length: int, mode: int, padding: int, align_corners: bool) -> _Taps:
    size = grid.new_full((), length)
    scale = (size - 1) / 2 if align_corners else size / 2
    x = (grid + 1) * scale - (0 if align_corners else 0.5)
    if mode == _NEAREST:
        places = _padded(x, size, padding, align_corners)[0].round()
        weights, slopes = torch.ones_like(x), torch.zeros_like(x)
    elif mode == _BILINEAR:
        x, slope = _padded(x, size, padding, align_corners)
        steps = torch.arange(2, device=x.device)
        places = x.floor() + steps
        weights, slopes = 1 - (x - places).abs(), (2 * steps - 1) * slope
    else:
        # Far from the image, the four places round to one.
        steps = torch.arange(-1, 3, device=x.device)
        weights, slopes = _cubic(x - x.floor() - steps)
        places = _padded(x.floor() + steps, size, padding, align_corners)[0]
    inside = (places >= 0) & (places < size)
    places, weights, slopes = (part.where(inside, 0) for part in (places, weights, slopes * scale))
    return _Taps(places, weights, slopes, inside)


@decomposition(aten.grid_sampler_2d.default)
def grid_sampler_2d(input: Tensor, grid: Tensor, *settings: Any) -> Tensor:
    images, points = widened(input), widened(grid)[:, None]
    rows, columns = (
        list(map(_Taps._make, zip(*(x.unbind(-1) for x in _taps(coordinates, length, *settings)))))
        for coordinates, length in zip((points[..., 1:], points[..., :1]), input.shape[2:])
    )
    batch, channels = (torch.arange(size, device=input.device) for size in input.shape[:2])
    planes = batch.view(-1, 1, 1, 1), channels.view(-1, 1, 1)

    def term(row: _Taps, column: _Taps) -> Tensor:
        pixels = images[(*planes, row.places.long(), column.places.long())]
        return pixels.where(row.inside & column.inside, 0) * (row.weights * column.weights)

    terms = itertools.starmap(term, itertools.product(rows, columns))
    return functools.reduce(torch.add, terms).to(input.dtype)


@decomposition(aten.grid_sampler_2d_backward.default)
def grid_sampler_2d_backward(
    grad_output: Tensor,
    input: Tensor,
    grid: Tensor,
    interpolation_mode: int,
    padding_mode: int,
    align_corners: bool,
    output_mask: Sequence[bool],
) -> tuple[Tensor | None, Tensor]:
    wide, settings = wide_dtype(input.dtype), (interpolation_mode, padding_mode, align_corners)
    images, (height, width) = input.to(wide).flatten(2), input.shape[2:]
    # Dimensions: image, channel, sample, tap of a row, tap of a column.
    points = grid.to(wide).flatten(1, 2)[:, None]
    gradient = grad_output.to(wide).flatten(2)[..., None, None]
    rows = _Taps(*(x.unsqueeze(-1) for x in _taps(points[..., 1:], height, *settings)))
    columns = _Taps(*(x.unsqueeze(-2) for x in _taps(points[..., :1], width, *settings)))
    inside = rows.inside & columns.inside
    shares = (gradient * rows.weights * columns.weights).where(inside, 0)
    places = (rows.places.long() * width + columns.places.long()).expand(shares.shape).flatten(2)

    pulls = gradient * images.gather(2, places).view(shares.shape).where(inside, 0)
    slopes = (rows.weights * columns.slopes, rows.slopes * columns.weights)
    of_grid = torch.stack([(pulls * slope).sum((1, 3, 4)) for slope in slopes], -1)
    of_input = torch.zeros_like(images).scatter_add(2, places, shares.flatten(2))
    return (
        of_input.reshape(input.shape).to(input.dtype) if output_mask[0] else None,
        of_grid.view(grid.shape).to(grid.dtype),
    )
