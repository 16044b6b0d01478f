"""Special functions, from their series and integrals.

All work in float64, where plain formulas are accurate enough and no fitted coefficients are needed.
"""

import functools
import math
from collections.abc import Callable, Iterable

import sympy
import torch
from torch import Tensor

from partita.importer.registry import decomposition

aten = torch.ops.aten

# Asymptotic series with these Bernoulli numbers converge to float64 from _SHIFT upwards.
_BERNOULLI = {n: float(sympy.bernoulli(n)) for n in range(2, 16, 2)}
_SHIFT = 10
# Bessel functions are integrals at this many angles, or asymptotic series above _LARGE.
_NODES = 32
_LARGE = 25


def _in_float64(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Widens the operands, and rounds the result to the dtype that PyTorch gives it."""

    @functools.wraps(function)
    def widened(*operands: Tensor | float) -> Tensor:
        dtype = torch.result_type(operands[0], operands[-1])
        like = next(operand for operand in operands if isinstance(operand, Tensor))
        wide = [
            x.double() if isinstance(x, Tensor) else like.new_full((), x, dtype=torch.float64)
            for x in operands
        ]
        return function(*wide).to(dtype if dtype.is_floating_point else torch.get_default_dtype())

    return widened


def _polynomial(x: Tensor, coefficients: Iterable[float]) -> Tensor:
    """The constant term comes first."""
    result = torch.zeros_like(x)
    for coefficient in reversed(list(coefficients)):
        result = result * x + coefficient
    return result


def _is_pole(x: Tensor) -> Tensor:
    return (x <= 0) & (x == x.floor())


def _reduced_angle(x: Tensor) -> Tensor:
    """pi * x, less a multiple of pi, without the error of multiplying first."""
    return math.pi * (x - x.round())


@decomposition(aten.lgamma.default)
@_in_float64
def lgamma(x: Tensor) -> Tensor:
    z = torch.where(x < 0, 1 - x, x)
    skipped = functools.reduce(torch.mul, (z + k for k in range(_SHIFT)))
    skipped, z = torch.where(z < _SHIFT, skipped, 1), torch.where(z < _SHIFT, z + _SHIFT, z)
    series = _polynomial(1 / (z * z), (b / (n * (n - 1)) for n, b in _BERNOULLI.items())) / z
    stirling = (z - 0.5) * z.log() - z + math.log(2 * math.pi) / 2 + series - skipped.log()
    reflected = (math.pi / _reduced_angle(x).sin().abs()).log() - stirling
    result = torch.where(x < 0, reflected, stirling).masked_fill((x == 1) | (x == 2), 0)
    return result.masked_fill(x.isinf(), math.inf)


@decomposition(aten.digamma.default)
@_in_float64
def digamma(x: Tensor) -> Tensor:
    z = torch.where(x < 0, 1 - x, x)
    skipped = sum(1 / (z + k) for k in range(1, _SHIFT)) + 1 / z
    z = z + _SHIFT
    series = _polynomial(1 / (z * z), (b / n for n, b in _BERNOULLI.items())) / (z * z)
    result = z.log() - 0.5 / z - series - skipped
    reflected = result - math.pi / _reduced_angle(x).tan()
    return torch.where(x < 0, reflected.masked_fill(_is_pole(x), math.nan), result)


def _euler_maclaurin(s: Tensor, q: Tensor) -> Tensor:
    """The sum of (q + k)^-s over all natural k, for positive q."""
    z = q + _SHIFT
    tail, term = z / (s - 1) + 0.5, s / z
    for n, bernoulli in _BERNOULLI.items():
        tail = tail + bernoulli / math.factorial(n) * term
        term = term * (s + n - 1) * (s + n) / (z * z)
    head = (q[..., None] + torch.arange(_SHIFT, device=q.device)).pow(-s[..., None]).sum(-1)
    # For a large s the power vanishes, and the series overflows.
    return head + (tail * z.pow(-s)).masked_fill(z.pow(-s) == 0, 0)


@decomposition(aten.special_zeta)
@_in_float64
def zeta(s: Tensor, q: Tensor) -> Tensor:
    s, q = torch.broadcast_tensors(s, q)
    # The terms with negative q + k are, but for their sign, the difference of two such sums.
    starts = torch.stack([torch.where(q > 0, q, q - q.floor()), q.ceil() - q, 1 - q])
    positive, mirrored, beyond = _euler_maclaurin(s, starts)
    negative = (1 - 2 * (s % 2)) * (mirrored - beyond)
    result = torch.where(q > 0, positive, positive + negative.masked_fill(s % 1 != 0, math.nan))
    result = result.masked_fill(_is_pole(q), math.inf).masked_fill(q == math.inf, 0)
    return result.masked_fill(s < 1, math.nan).masked_fill(s == 1, math.inf)


@decomposition(aten.polygamma.default)
def polygamma(n: int, x: Tensor) -> Tensor:
    if n == 0:
        return digamma(x)
    factor = (-1) ** (n + 1) * float(math.factorial(n))
    return _in_float64(lambda x: factor * zeta(n + 1, x))(x)


def _inverse_error_function(erf: Tensor, erfc: Tensor) -> Tensor:
    """Takes both forms of a non-negative result's image, as each is precise at one end."""
    # Winitzki's estimate is within 1%, and each of Halley's steps triples the right digits.
    log = torch.where(erf < 0.5, (-erf * erf).log1p(), (erfc * (2 - erfc)).log())
    middle = 2 / (math.pi * 0.147) + log / 2
    y = ((middle * middle - log / 0.147).sqrt() - middle).clamp(min=0).sqrt()
    for _ in range(3):
        excess = torch.where(erf < 0.5, y.erf() - erf, erfc - y.erfc())
        y = y - excess / (2 / math.sqrt(math.pi) * (-y * y).exp() + y * excess)
    return y.masked_fill(erfc == 0, math.inf)


@decomposition(aten.erfinv.default)
@_in_float64
def erfinv(x: Tensor) -> Tensor:
    return x.sign() * _inverse_error_function(x.abs(), 1 - x.abs())


@decomposition(aten.special_ndtri.default)
@_in_float64
def ndtri(p: Tensor) -> Tensor:
    x = 2 * p - 1
    return math.sqrt(2) * x.sign() * _inverse_error_function(x.abs(), 2 * torch.minimum(p, 1 - p))


@decomposition(aten.special_erfcx.default)
@_in_float64
def erfcx(x: Tensor) -> Tensor:
    odd_products = (math.prod(range(1, 2 * k, 2)) for k in range(8))
    series = _polynomial(-0.5 / (x * x), odd_products) / (x * math.sqrt(math.pi))
    return torch.where(x > _LARGE, series, (x * x).exp() * x.erfc())


def _hankel_coefficients(order: int) -> list[float]:
    factors = [(4 * order**2 - (2 * k - 1) ** 2) / (8 * k) for k in range(1, 14)]
    return [math.prod(factors[:count]) for count in range(len(factors) + 1)]


def _poisson_integral(order: int, x: Tensor, integrand: Callable[[Tensor], Tensor]) -> Tensor:
    """For orders 0 and 1. The midpoint rule converges geometrically on a periodic function."""
    angles = (torch.arange(_NODES, dtype=x.dtype, device=x.device) + 0.5) * (math.pi / _NODES)
    values = integrand(x[..., None] * angles.cos())
    return x * (values * angles.sin().square()).mean(-1) if order else values.mean(-1)


def _scaled_bessel_i(order: int, x: Tensor) -> Tensor:
    size = x.abs()
    near = _poisson_integral(order, size, lambda projected: (projected - size[..., None]).exp())
    far = _polynomial(-1 / size, _hankel_coefficients(order)) * (2 * math.pi * size).rsqrt()
    result = torch.where(size > _LARGE, far, near)
    return result * x.sign() if order else result


def _bessel_i(order: int, x: Tensor) -> Tensor:
    return _scaled_bessel_i(order, x) * x.abs().exp()


def _bessel_j(order: int, x: Tensor) -> Tensor:
    size, coefficients = x.abs(), _hankel_coefficients(order)
    even, odd = (_polynomial(-1 / (x * x), coefficients[start::2]) for start in (0, 1))
    phase = size - (2 * order + 1) * math.pi / 4
    far = (even * phase.cos() - odd / size * phase.sin()) * (math.pi / 2 * size).rsqrt()
    result = torch.where(size > _LARGE, far, _poisson_integral(order, size, torch.cos))
    return result * x.sign() if order else result


for _operator, _function, _order in [
    (aten.i0, _bessel_i, 0),
    (aten.special_i1, _bessel_i, 1),
    (aten.special_modified_bessel_i0, _bessel_i, 0),
    (aten.special_modified_bessel_i1, _bessel_i, 1),
    (aten.special_i0e, _scaled_bessel_i, 0),
    (aten.special_i1e, _scaled_bessel_i, 1),
    (aten.special_bessel_j0, _bessel_j, 0),
    (aten.special_bessel_j1, _bessel_j, 1),
]:
    decomposition(_operator.default)(_in_float64(functools.partial(_function, _order)))


@decomposition(aten.special_spherical_bessel_j0.default)
@_in_float64
def spherical_bessel_j0(x: Tensor) -> Tensor:
    return (x.sin() / x).masked_fill(x == 0, 1).masked_fill(x.isinf(), 0)
