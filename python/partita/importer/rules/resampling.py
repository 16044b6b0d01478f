"""Resizing, which reads the pixels that PyTorch's kernels for the CPU read.

PyTorch's decompositions differ from those where a fractional factor leaves a side at its size or
doubles it. The kernels differ among themselves there too, even between the two passes.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverloadPacket
from torch._prims_common import suggest_memory_format

from partita.importer.registry import decomposition
from partita.importer.value import wide_dtype, widened

aten = torch.ops.aten

# Up to this sum of the result's sides, the CPU takes any image to its kernel for channels last.
_SMALL_IMAGE = 128
# For bytes, weights are integers of 16 bits with at most this many after the point.
_MOST_FRACTION_BITS = 22


class _Taps(NamedTuple):
    """What each output reads along one side. Both have the shape [outputs, taps]."""

    places: Tensor
    weights: Tensor | None = None


@dataclass(frozen=True)
class _Side:
    old: int
    new: int
    factor: float | None
    align_corners: bool
    dtype: torch.dtype
    """That of the coordinates."""
    device: torch.device
    by_pixel: Tensor
    """Whether the kernel is one that finds each pixel's source alone: for gradients, and for
    channels last. The other kernel has tables, and no special cases."""

    def number(self, value: float, dtype: torch.dtype = torch.int64) -> Tensor:
        """Comparing sizes as tensors adds no guard."""
        return torch.full((), value, dtype=dtype, device=self.device)

    def outputs(self) -> Tensor:
        return torch.arange(self.new, device=self.device)[:, None]

    def step(self, dtype: torch.dtype) -> Tensor:
        old, new = self.number(self.old, dtype), self.number(self.new, dtype)
        if self.align_corners:
            return ((old - 1) / (new - 1)).where(new > 1, 0)
        return self.number(1 / self.factor, dtype) if self.factor else old / new

    def sources(self) -> Tensor:
        """The coordinates of the outputs in the input, rounded once."""
        half = 0 if self.align_corners else 0.5
        step = self.step(self.dtype).double()
        return (step * (self.outputs().double() + half) - half).to(self.dtype)

    def keeps_size(self) -> Tensor:
        return self.number(self.old) == self.new


def _nearest(side: _Side) -> _Taps:
    outputs = side.outputs()
    places = (outputs.to(side.dtype) * side.step(side.dtype)).float().long()
    alone = (outputs.float() * side.step(torch.float32)).long()
    if side.factor and side.factor != int(side.factor):
        alone = (outputs >> 1).where(side.number(2 * side.old) == side.new, alone)
        alone = outputs.where(side.keeps_size(), alone)
    return _Taps(alone.where(side.by_pixel, places).clamp(max=side.old - 1))


def _nearest_exact(side: _Side) -> _Taps:
    places = (side.sources().clamp(min=0) + 0.5).float().long()
    alone = ((side.outputs().float() + 0.5) * side.step(torch.float32)).long()
    return _Taps(alone.where(side.by_pixel, places).clamp(max=side.old - 1))


def _split(side: _Side, sources: Tensor) -> tuple[Tensor, Tensor]:
    """The pixel at or before each coordinate, and the distance from it."""
    before = sources.float().floor().long().clamp(max=side.old - 1)
    return before, (sources - before).clamp(0, 1)


def _linear(side: _Side) -> _Taps:
    before, distance = _split(side, side.sources().clamp(min=0))
    taps = torch.arange(2, device=side.device)
    places = side.outputs().where(side.keeps_size(), (before + taps).clamp(max=side.old - 1))
    distance = distance.masked_fill(side.keeps_size(), 0)
    return _Taps(places, distance.where(taps == 1, 1 - distance))


def _triangle(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


def _keys_cubic(distance: Tensor, a: float = -0.5) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return near.where(distance < 1, far.where(distance < 2, 0))


def _cubic(side: _Side) -> _Taps:
    before, distance = _split(side, side.sources())
    taps = torch.arange(-1, 3, device=side.device)
    return _Taps(
        (before + taps).clamp(0, side.old - 1), _keys_cubic((distance - taps).abs(), -0.75)
    )


def _antialiased(kernel: Callable[[Tensor], Tensor], radius: int, side: _Side) -> _Taps:
    # The window's length must be known, so these sizes cannot stay dynamic.
    old, new = int(side.old), int(side.new)
    step = 1 / float(side.factor) if side.factor else old / new
    if side.align_corners:
        step = (old - 1) / (new - 1) if new > 1 else 0
    stretch = max(step, 1)
    centres = (side.outputs().to(side.dtype) + 0.5) * step
    taps = torch.arange(2 * math.ceil(radius * stretch) + 1, device=side.device)
    first = (centres - radius * stretch + 0.5).long().clamp(min=0)
    end = (centres + radius * stretch + 0.5).long().clamp(max=old)
    places = first + taps
    weights = kernel((places + 0.5 - centres).abs() / stretch).where(places < end, 0)
    return _Taps(places.clamp(max=old - 1), weights / weights.sum(1, keepdim=True))


def _windows(x: Tensor, dim: int, places: Tensor) -> Tensor:
    """Has the outputs and the taps of `dim` as its last two dimensions."""
    return x.movedim(dim, -1)[..., places]


def _weigh_floats(x: Tensor, dim: int, places: Tensor, weights: Tensor) -> Tensor:
    return (_windows(x, dim, places) * weights).where(weights != 0, 0).sum(-1).movedim(-1, dim)


def _weigh_bytes(x: Tensor, dim: int, places: Tensor, weights: Tensor) -> Tensor:
    """In fixed point, with the finest unit that the largest weight allows."""
    bits = torch.arange(1, _MOST_FRACTION_BITS + 1, device=x.device)
    precision = (weights.amax() * (1 << bits) + 0.5 < 1 << 15).sum()
    scaled = weights * (1 << precision)
    sums = (_windows(x, dim, places).long() * (scaled + 0.5 * scaled.sign()).long()).sum(-1)
    return ((sums + (1 << precision - 1)) >> precision).clamp(0, 255).byte().movedim(-1, dim)


def _merged(places: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Gives the first of the taps that read one pixel the weights of them all."""
    is_same = places[:, :, None] == places[:, None]
    taps = torch.arange(places.shape[1], device=places.device)
    is_repeat = (is_same & (taps[:, None] > taps)).any(-1)
    return places, (weights[:, None] * is_same).sum(-1).masked_fill(is_repeat, 0)


def _tabulated(taps: _Taps) -> _Taps:
    """Cheap arithmetic on indices would be repeated for each pixel. A reduction is done once."""
    return taps._replace(places=taps.places[..., None].expand(-1, -1, 2).amax(-1))


def _weigh_corners(x: Tensor, sides: Sequence[_Taps], corner: Sequence[Tensor] = ()) -> Tensor:
    """A sum over the taps of all sides at once, which makes one kernel."""
    if not sides:
        pixels: Tensor = aten.index(x, [None, None, *corner])
        return pixels
    (places, weights), *rest = sides
    shape = (-1, *[1] * len(rest))
    terms = [_weigh_corners(x, rest, [*corner, tap.view(shape)]) for tap in places.unbind(1)]
    if weights is not None:
        terms = [term * weight.view(shape) for term, weight in zip(terms, weights.unbind(1))]
    return functools.reduce(torch.add, terms)


@dataclass(frozen=True)
class Resizing:
    """The methods take the arguments of the operator's default overload."""

    taps: Callable[[_Side], _Taps]
    is_antialiased: bool = False

    @property
    def is_nearest(self) -> bool:
        return self.taps in (_nearest, _nearest_exact)

    def _sides(
        self, x: Tensor, old: Sequence[int], new: Sequence[int], options: Sequence[Any], alone: Any
    ) -> list[_Side]:
        align_corners, *factors = (False, *options) if self.is_nearest else options
        factors += [None] * (len(new) - len(factors))
        dtype = wide_dtype(x.dtype) if x.is_floating_point() else torch.float32
        if x.dtype == torch.uint8 and not self.is_nearest:
            dtype = torch.float64
        by_pixel = torch.as_tensor(alone, device=x.device)
        return [
            _Side(*sizes, align_corners, dtype, x.device, by_pixel)
            for sizes in zip(old, new, factors)
        ]

    def forward(self, x: Tensor, size: Sequence[int], *options: Any) -> Tensor:
        layout = suggest_memory_format(x)
        total, channels = (x.new_full((), n, dtype=torch.int64) for n in (sum(size), x.shape[1]))
        is_interleaved = (channels > 3) & (layout != torch.contiguous_format)
        by_pixel = is_interleaved | ((total <= _SMALL_IMAGE) & (len(size) == 2))
        sides = self._sides(x, x.shape[2:], size, options, by_pixel)
        if self.is_nearest:
            result = _weigh_corners(x, [_tabulated(self.taps(side)) for side in sides])
        elif self.is_antialiased or x.dtype == torch.uint8:
            result = self._side_by_side(widened(x), sides)
        else:
            result = _weigh_corners(widened(x), [_tabulated(self.taps(side)) for side in sides])
        return result.to(x.dtype).contiguous(memory_format=layout)

    def _side_by_side(self, x: Tensor, sides: Sequence[_Side]) -> Tensor:
        for dim, side in reversed(list(enumerate(sides, 2))):
            if side.old == side.new:
                continue
            places, weights = self.taps(side)
            assert weights is not None
            if not self.is_antialiased:
                places, weights = _merged(places, weights)
            x = (_weigh_floats if x.is_floating_point() else _weigh_bytes)(x, dim, places, weights)
        return x

    def backward(self, gradient: Tensor, shape: Sequence[int], *options: Any) -> Tensor:
        everywhere = gradient.new_ones((), dtype=torch.bool)
        sides = self._sides(gradient, shape[2:], gradient.shape[2:], options, everywhere)
        x = widened(gradient)
        for dim, side in enumerate(sides, 2):
            places, weights = self.taps(side)
            if self.taps is _cubic:
                is_copied = functools.reduce(torch.logical_and, map(_Side.keeps_size, sides))
                assert weights is not None
                places = side.outputs().where(is_copied, places)
                weights = weights.masked_fill(is_copied, 0.25)
            shares = x.movedim(dim, -1)[..., None]
            shares = shares if weights is None else (shares * weights).where(weights != 0, 0)
            zeros = x.new_zeros((*shares.shape[:-2], side.old))
            x = zeros.index_add(-1, places.flatten(), shares.flatten(-2)).movedim(-1, dim)
        return x.to(gradient.dtype)


RESIZINGS: dict[OpOverloadPacket, Resizing] = {
    **{getattr(aten, f"upsample_nearest{n}d"): Resizing(_nearest) for n in (1, 2, 3)},
    **{getattr(aten, f"_upsample_nearest_exact{n}d"): Resizing(_nearest_exact) for n in (1, 2, 3)},
    aten.upsample_linear1d: Resizing(_linear),
    aten.upsample_bilinear2d: Resizing(_linear),
    aten.upsample_trilinear3d: Resizing(_linear),
    aten.upsample_bicubic2d: Resizing(_cubic),
    aten._upsample_bilinear2d_aa: Resizing(functools.partial(_antialiased, _triangle, 1), True),
    aten._upsample_bicubic2d_aa: Resizing(functools.partial(_antialiased, _keys_cubic, 2), True),
}
for _operator, _resizing in RESIZINGS.items():
    decomposition(_operator.default)(_resizing.forward)
