"""Softmax, normalisation and attention."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from partita.importer.builder import Builder
from partita.importer.registry import Unsupported, decomposition, pytorchs, rule
from partita.importer.rules.products import require_one_dtype
from partita.importer.rules.reductions import moments
from partita.importer.sizes import Shape, product
from partita.importer.syntax import float_literal
from partita.importer.value import Operand, Scalar, Value, widened

aten = torch.ops.aten


@rule(aten._softmax.default)
def softmax(b: Builder, input: Value, dim: int, half_to_float: bool) -> Value:
    x = b.reshape(input.to(b.dtype), input.shape or (1,))
    return b.uniform(f"softmax {x} dim {x.axis(dim)}", x)


@rule(aten.native_layer_norm.default)
def layer_norm(
    b: Builder,
    input: Value,
    normalized_shape: Shape,
    weight: Value | None,
    bias: Value | None,
    eps: Scalar,
) -> tuple[Value, Value | None, Value | None]:
    if not isinstance(eps, int | float):
        raise Unsupported("with an epsilon that varies")
    row = (product(normalized_shape),)
    x = b.reshape(input, input.shape[: -len(normalized_shape)] + row)
    scale = b.full(row, 1, x.dtype) if weight is None else b.reshape(weight, row)
    shift = b.full(row, 0, x.dtype) if bias is None else b.reshape(bias, row)
    text = f"layer_norm {x}, {scale}, {shift} eps {float_literal(eps)}"
    result = b.functional(text, [x, scale, shift], x.shape, x.dtype)
    if not (b.uses_result(1) or b.uses_result(2)):
        return result, None, None
    variance, mean = moments(b, x.widened(), [x.rank - 1], correction=0)
    return result, mean, b.unary("rsqrt", variance + eps)


@rule(aten._native_batch_norm_legit_no_training.default)
def batch_norm(
    b: Builder,
    input: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: Scalar,
    eps: Scalar,
) -> tuple[Value, Value, Value]:
    """PyTorch's decomposition would do, but it is slow to trace."""
    x = input.widened()

    def by_channel(vector: Value) -> Value:
        return b.reshape(vector.to(x.dtype), (product(vector.shape),) + (1,) * (x.rank - 2))

    reciprocal = 1 / b.unary("sqrt", variance.to(x.dtype) + eps)
    result = (x - by_channel(mean)) * by_channel(reciprocal)
    if weight is not None:
        result *= by_channel(weight)
    if bias is not None:
        result += by_channel(bias)
    if b.fake.is_cpu:  # Only on a GPU does PyTorch return the statistics.
        mean = reciprocal = b.full((0,), 0, x.dtype)
    return result, mean, reciprocal


@decomposition(aten.native_group_norm.default)
def group_norm(input: Tensor, weight: Tensor | None, bias: Tensor | None, *settings: Any) -> Any:
    """PyTorch's folds the mean into the bias, which a large mean then rounds away."""
    plain = pytorchs(aten.native_group_norm.default)
    _, mean, reciprocal = plain(widened(input), None, None, *settings)
    batch, channels, _, groups, _ = settings

    def spread(by_group: Tensor) -> Tensor:
        by_group = by_group[:, :, None].expand(batch, groups, channels // groups)
        return by_group.reshape(batch, channels, *(1,) * (input.dim() - 2))

    # The variance has the same deviations, but computing them again is cheaper than storing them.
    result = (widened(input) - spread(mean)) * spread(reciprocal)
    by_channel = (-1,) + (1,) * (input.dim() - 2)
    result = result if weight is None else result * weight.view(by_channel)
    result = result if bias is None else result + bias.view(by_channel)
    return result.to(input.dtype), mean.to(input.dtype), reciprocal.to(input.dtype)


class Attention(NamedTuple):
    """The operands and the settings of an attention, as the dialect takes them."""

    query: Value
    key: Value
    value: Value
    mask: Value | None
    settings: str
    query_factor: Operand | None
    """A scale that varies, which has been multiplied into the query."""

    @classmethod
    def of(
        cls,
        b: Builder,
        query: Value,
        key: Value,
        value: Value,
        mask: Value | None,
        causal: bool,
        scale: Scalar | None,
    ) -> "Attention":
        require_one_dtype("attention", query, key, value)
        batch, heads, queries, width = query.shape
        _, key_heads, keys, _ = key.shape
        factor: Operand | None = None
        if scale is None and isinstance(width, int):
            scale = max(width, 1) ** -0.5
        if not isinstance(scale, int | float):
            wide = query.widened()
            factor = b.unary("rsqrt", b.full((), width, wide.dtype)) if scale is None else scale
            query, scale = (wide * factor).to(query.dtype), 1

        key = b.reshape(key, (batch, key_heads, keys, width))
        value = b.reshape(value, (batch, key_heads, keys, value.shape[3]))
        settings = f"scale {float_literal(scale)}{' causal' if causal else ''}"
        if mask is not None:
            mask = b.broadcast(mask, (batch, heads, queries, keys))
            settings = f"mask {mask} {settings}"
        return cls(query, key, value, mask, settings, factor)

    @property
    def shape(self) -> Shape:
        return (*self.query.shape[:3], self.value.shape[3])


@rule("partita.attention.default")
def attention(b: Builder, *arguments: Any) -> Value:
    own = Attention.of(b, *arguments)
    operands = [x for x in (own.query, own.key, own.value, own.mask) if x is not None]
    text = f"attention {own.query}, {own.key}, {own.value} {own.settings}"
    return b.functional(text, operands, own.shape, own.query.dtype)
