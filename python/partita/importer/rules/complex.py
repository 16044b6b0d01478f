"""Complex numbers, as rotary embeddings use them. The dialect sees only their two parts."""

import functools
from typing import Any

import torch
from torch import Tensor

from partita.importer.builder import Builder
from partita.importer.registry import RULES, Operator, Unsupported, complex_rule, decomposition
from partita.importer.rules.arithmetic import as_value, promoted
from partita.importer.rules.products import matmul, require_one_dtype
from partita.importer.value import Complex, Value

aten, prims = torch.ops.aten, torch.ops.prims


@complex_rule(aten.view_as_complex.default)
def from_pairs(b: Builder, input: Value) -> Complex:
    last = input.rank - 1
    return Complex(*(b.reshape(b.slice(input, last, at, 1), input.shape[:-1]) for at in (0, 1)))


@complex_rule(aten.view_as_real.default)
def to_pairs(b: Builder, input: Complex) -> Value:
    parts = [b.reshape(part, (*part.shape, 1)) for part in (input.real, input.imag)]
    return b.concat(parts, input.real.rank)


def _parts(b: Builder, x: Any) -> tuple[Any, Any]:
    if isinstance(x, Complex | complex):
        return x.real, x.imag
    if isinstance(x, list):
        reals, imaginaries = zip(*(_parts(b, item) for item in x))
        return list(reals), list(imaginaries)
    return x, b.full(x.shape, 0, x.dtype) if isinstance(x, Value) else 0


def _on_each_part(operator: Operator, *operands: int) -> None:
    """For an operator that is linear in the arguments at these positions."""

    def on_each_part(b: Builder, *args: Any, **kwargs: Any) -> Any:
        if not b.fake.is_complex():
            raise Unsupported("from complex numbers to real ones")
        if any(isinstance(x, complex) for x in kwargs.values()):
            raise Unsupported("with a complex factor")
        pairs = (_parts(b, x) if at in operands else (x, x) for at, x in enumerate(args))
        real, imag = (RULES[str(operator)](b, *parts, **kwargs) for parts in zip(*pairs))
        return list(map(Complex, real, imag)) if isinstance(real, list) else Complex(real, imag)

    complex_rule(operator)(on_each_part)


_LINEAR_IN_THE_FIRST = (
    *(aten.view.default, aten._unsafe_view.default, aten.unsqueeze.default, aten.squeeze.dims),
    *(aten.permute.default, aten.expand.default, aten.repeat.default, aten.flip.default),
    *(aten.slice.Tensor, aten.select.int, aten.split_with_sizes.default, aten.cat.default),
    *(aten.index.Tensor, aten.index_select.default, aten.gather.default),
    *(aten.alias.default, aten.clone.default, aten.lift_fresh_copy.default, aten.neg.default),
    *(aten.sum.dim_IntList, aten.mean.dim, aten.cumsum.default, aten.scalar_tensor.default),
    aten.mean.default,
)
for _operator in _LINEAR_IN_THE_FIRST:
    _on_each_part(_operator, 0)
for _operator in (
    aten.add.Tensor,
    aten.add.Scalar,
    aten.sub.Tensor,
    aten.sub.Scalar,
    aten.copy.default,
    aten.select_scatter.default,
    aten.slice_scatter.default,
):
    _on_each_part(_operator, 0, 1)
_on_each_part(aten.empty.memory_format)
_on_each_part(aten.empty_strided.default)
_on_each_part(aten.empty_like.default)
_on_each_part(aten.full.default, 1)
_on_each_part(aten.full_like.default, 1)
_on_each_part(aten.constant_pad_nd.default, 0, 2)
_on_each_part(aten.index_put.default, 0, 2)
_on_each_part(aten.where.self, 1, 2)


@complex_rule(aten._assert_tensor_metadata.default)
def checked_while_tracing(b: Builder, *_: Any, **__: Any) -> None:
    pass


@complex_rule(aten._to_copy.default, prims.convert_element_type.default)
def convert(b: Builder, input: Value | Complex, *_: Any, **__: Any) -> Value | Complex:
    real, imag = _parts(b, input)
    if b.fake.is_complex():
        return Complex(real, imag)
    return real.ne(0) | imag.ne(0) if b.dtype == torch.bool else real


@complex_rule(aten.complex.default)
def from_parts(b: Builder, real: Value, imag: Value) -> Complex:
    require_one_dtype("a complex number", real, imag)
    return Complex(b.broadcast(real, b.shape), b.broadcast(imag, b.shape))


@complex_rule(aten.polar.default)
def polar(b: Builder, abs: Value, angle: Value) -> Complex:
    return Complex(abs * b.unary("cos", angle), abs * b.unary("sin", angle))


@complex_rule(aten.exp.default)
def exp(b: Builder, input: Complex) -> Complex:
    result = polar(b, b.unary("exp", input.real), input.imag)
    return Complex(result.real, b.select(input.imag.eq(0), input.imag, result.imag))


@decomposition(aten._conj.default)
def conjugate_number(input: Tensor | complex) -> Tensor:
    """The gradient of a product with a Python number takes this view of it."""
    if isinstance(input, Tensor):
        return NotImplemented
    return torch.scalar_tensor(input.conjugate(), dtype=torch.complex128, device="cpu")


@complex_rule(aten._conj.default, aten._conj_physical.default)
def conjugate(b: Builder, input: Complex) -> Complex:
    return Complex(input.real, -input.imag)


@complex_rule(aten.angle.default)
def angle(b: Builder, input: Complex) -> Value:
    return b.binary("atan2", input.imag, input.real)


@complex_rule(aten.abs.default)
def magnitude(b: Builder, input: Complex) -> Value:
    x, y = (b.unary("abs", part) for part in promoted(b, input.real, input.imag))
    larger, smaller = b.binary("max", x, y), b.binary("min", x, y)
    # The squares themselves could overflow or vanish.
    ratio = b.select(smaller.eq(0), 0, smaller / larger)
    length = larger * b.unary("sqrt", ratio * ratio + 1)
    return b.select(x.eq(torch.inf) | y.eq(torch.inf), torch.inf, length)


@complex_rule(aten.mul.Tensor, aten.mul.Scalar)
def multiply(b: Builder, input: Any, other: Any) -> Complex:
    x, y, u, v = promoted(b, *_parts(b, input), *_parts(b, other))
    return Complex(x * u - y * v, x * v + y * u)


@complex_rule(aten.mm.default, aten.bmm.default)
def matrix_product(b: Builder, input: Complex, mat2: Complex) -> Complex:
    times = functools.partial(matmul, b, dtype=b.dtype)
    (x, y), (u, v) = _parts(b, input), _parts(b, mat2)
    return Complex(times(x, u) - times(y, v), times(x, v) + times(y, u))


@complex_rule(aten.reciprocal.default)
def reciprocal(b: Builder, input: Complex) -> Complex:
    return divide(b, 1, input)


@complex_rule(aten.eq.Tensor, aten.eq.Scalar)
def equal(b: Builder, input: Any, other: Any) -> Value:
    (x, y), (u, v) = _parts(b, input), _parts(b, other)
    dtype = functools.reduce(torch.promote_types, (z.dtype for z in (x, u) if isinstance(z, Value)))
    x, y, u, v = (as_value(b, part, dtype) for part in (x, y, u, v))
    return x.eq(u) & y.eq(v)


@complex_rule(aten.ne.Tensor, aten.ne.Scalar)
def unequal(b: Builder, input: Any, other: Any) -> Value:
    return ~equal(b, input, other)


@complex_rule(aten.log.default)
def log(b: Builder, input: Complex) -> Complex:
    return Complex(b.unary("log", magnitude(b, input)), angle(b, input))


@complex_rule(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar)
def power(b: Builder, input: Any, exponent: Any) -> Complex:
    base = Complex(*promoted(b, *_parts(b, input)))
    if not isinstance(exponent, Value | Complex) and exponent in (1, 2, 3):
        return functools.reduce(functools.partial(multiply, b), [base] * int(exponent.real))
    if not isinstance(exponent, Value | Complex) and exponent == 0:
        return Complex(b.full(b.shape, 1, b.dtype), b.full(b.shape, 0, b.dtype))
    return exp(b, multiply(b, log(b, base), exponent))


@complex_rule(aten.div.Tensor, aten.div.Scalar)
def divide(b: Builder, input: Any, other: Any) -> Complex:
    x, y, u, v = promoted(b, *_parts(b, input), *_parts(b, other))
    larger = b.binary("max", b.unary("abs", u), b.unary("abs", v))
    is_zero, u, v = larger.eq(0), u / larger, v / larger
    divisor = (u * u + v * v) * larger
    real, imag = b.select(is_zero, x, x * u + y * v), b.select(is_zero, y, y * u - x * v)
    divisor = b.select(is_zero, 0, divisor)
    return Complex(real / divisor, imag / divisor)
