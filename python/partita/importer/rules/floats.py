"""Functions that look at the sign, the exponent or the neighbours of a float."""

import math

import torch
from torch import Tensor

from partita.importer.registry import decomposition
from partita.importer.rules.keys import INTEGER_OF_WIDTH
from partita.importer.value import widened

aten = torch.ops.aten


def _bits(x: Tensor) -> Tensor:
    return x.view(INTEGER_OF_WIDTH[x.dtype.itemsize])


def _promoted(x: Tensor, y: Tensor) -> list[Tensor]:
    dtype = torch.result_type(x, y)
    return [x.to(dtype), y.to(dtype)]


def _as_float(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.to(torch.get_default_dtype())


@decomposition(aten.signbit.default)
def signbit(x: Tensor) -> Tensor:
    return (_bits(x) if x.is_floating_point() else x) < 0


@decomposition(aten.copysign.Tensor, aten.copysign.Scalar)
def copysign(x: Tensor, sign: Tensor | float) -> Tensor:
    size = _as_float(x.to(torch.result_type(x, sign))).abs()
    if isinstance(sign, Tensor):
        return torch.where(signbit(sign), -size, size)
    return size * math.copysign(1, sign)


@decomposition(aten.round.decimals)
def round_to_decimals(x: Tensor, *, decimals: int) -> Tensor:
    wide, scale = widened(x), 10.0 ** abs(decimals)
    rounded = (wide / scale).round() * scale if decimals < 0 else (wide * scale).round() / scale
    return rounded.to(x.dtype)


@decomposition(aten.angle.default)
def angle(x: Tensor) -> Tensor:
    if x.is_complex():
        return NotImplemented
    x = _as_float(x)
    return torch.where(x.isnan(), x, (x < 0).to(x.dtype) * math.pi)


@decomposition(aten.fmax.default)
def fmax(x: Tensor, y: Tensor) -> Tensor:
    return torch.where((x >= y) | y.isnan(), x, y)


@decomposition(aten.fmin.default)
def fmin(x: Tensor, y: Tensor) -> Tensor:
    return torch.where((x <= y) | y.isnan(), x, y)


@decomposition(aten.hypot.default)
def hypot(x: Tensor, y: Tensor) -> Tensor:
    x, y = _promoted(x, y)
    a, b = widened(x).abs(), widened(y).abs()
    # The squares themselves could overflow or vanish.
    larger, smaller = torch.maximum(a, b), torch.minimum(a, b)
    length = larger * (1 + (smaller / larger).square()).sqrt()
    return (
        length.masked_fill(larger == 0, 0).masked_fill(a.isinf() | b.isinf(), math.inf).to(x.dtype)
    )


@decomposition(aten.nextafter.default)
def nextafter(x: Tensor, toward: Tensor) -> Tensor:
    x, toward = _promoted(x, toward)
    bits = _bits(x)
    stepped = torch.where((toward > x) == (x > 0), bits + 1, bits - 1)
    smallest = (_bits(toward) & torch.iinfo(bits.dtype).min) | 1
    result = torch.where(x == 0, smallest, stepped).view(x.dtype)
    return torch.where(x == toward, toward, result).masked_fill(
        x.isnan() | toward.isnan(), math.nan
    )


@decomposition(aten.frexp.Tensor)
def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    # In float64, scaled up where it is tiny, no value is subnormal.
    wide = x.double()
    is_tiny = wide.abs() < 2.0**-1000
    bits = _bits(torch.where(is_tiny, wide * 2.0**64, wide))
    exponent = ((bits >> 52) & 0x7FF) - 1022 - 64 * is_tiny
    mantissa = ((bits & ~(0x7FF << 52)) | (1022 << 52)).view(torch.float64)
    is_ordinary = x.isfinite() & (x != 0)
    return mantissa.to(x.dtype).where(is_ordinary, x), exponent.where(is_ordinary, 0).int()
