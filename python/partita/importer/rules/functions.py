"""Elementwise functions of one tensor."""

import math
from collections.abc import Callable

import torch

from partita.importer.builder import Builder
from partita.importer.registry import Unsupported, rule
from partita.importer.value import Value, wide_dtype

aten = torch.ops.aten

_FUNCTIONS = (
    *("neg", "abs", "exp", "expm1", "log", "log2", "log1p", "sqrt", "rsqrt", "erf", "erfc"),
    *("sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
_ROUNDINGS = ("floor", "ceil", "trunc", "round")


def _function(name: str) -> Callable[..., Value]:
    def function(b: Builder, input: Value) -> Value:
        if name in _ROUNDINGS and not b.dtype.is_floating_point:
            return input
        return b.unary(name, input.to(b.dtype))

    return function


for _name in _FUNCTIONS + _ROUNDINGS:
    rule(getattr(aten, _name).default)(_function(_name))


def _wide(b: Builder, input: Value) -> Value:
    return input.to(wide_dtype(b.dtype))


rule(aten._neg_view.default)(_function("neg"))


@rule(aten.reciprocal.default)
def reciprocal(b: Builder, input: Value) -> Value:
    return 1 / input.to(b.dtype)


@rule(aten.log10.default)
def log10(b: Builder, input: Value) -> Value:
    return b.unary("log", _wide(b, input)) * math.log10(math.e)


@rule(aten.exp2.default)
def exp2(b: Builder, input: Value) -> Value:
    return b.binary("pow", 2, _wide(b, input))


@rule(aten.sigmoid.default)
def sigmoid(b: Builder, input: Value) -> Value:
    return 1 / (1 + b.unary("exp", -_wide(b, input)))


@rule(aten.relu.default)
def relu(b: Builder, input: Value) -> Value:
    return b.binary("max", input, 0)


@rule(aten.gelu.default)
def gelu(b: Builder, input: Value, *, approximate: str = "none") -> Value:
    if not input.dtype.is_floating_point:
        raise Unsupported(f"on {input.dtype}")
    return b.uniform(f"gelu {'tanh ' if approximate == 'tanh' else ''}{input}", input)


@rule(aten.sign.default)
def sign(b: Builder, input: Value) -> Value:
    if input.dtype == torch.bool:
        return input
    return (input > 0).to(input.dtype) - (input < 0).to(input.dtype)


@rule(aten.isnan.default)
def isnan(b: Builder, input: Value) -> Value:
    return input.ne(input)


@rule(aten.isinf.default)
def isinf(b: Builder, input: Value) -> Value:
    if not input.dtype.is_floating_point:
        return b.full(input.shape, False, torch.bool)
    return b.unary("abs", input).eq(math.inf)
