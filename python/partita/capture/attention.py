"""Keeps scaled_dot_product_attention whole, where PyTorch would pick a kernel for the device."""

from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey

_SDPA = torch.ops.aten.scaled_dot_product_attention.default


def _pytorch_attention(*args: Any, **kwargs: Any) -> Tensor:
    result: Tensor = _SDPA._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
    return result


@torch.library.custom_op("partita::attention", mutates_args=())
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float | None,
) -> Tensor:
    """Takes [batch, heads, length, width] tensors. Groups of query heads may share a key head."""
    grouped = bool(query.shape[1] != key.shape[1])
    return _pytorch_attention(query, key, value, mask, 0.0, causal, scale=scale, enable_gqa=grouped)


# Code that follows may view the result in a way that only PyTorch's own strides allow.
attention.register_fake(attention._init_fn)


@torch.library.custom_op("partita::attention_backward", mutates_args=())
def attention_backward(
    gradient: Tensor,
    output: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float | None,
    with_mask: bool,
) -> list[Tensor]:
    """The gradients of the query, the key, the value and, `with_mask`, the mask.

    This runs only inside an operator that is left to PyTorch, such as `torch.cond`.
    """

    def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = mask) -> Tensor:
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            return attention._init_fn(query, key, value, bias, causal, scale)

    operands: list[Any] = [query, key, value, mask][: 4 if with_mask else 3]
    gradients = torch.func.vjp(attend, *operands)[1](gradient)
    return [torch.empty_like(x).copy_(own) for x, own in zip(operands, gradients)]


@attention_backward.register_fake
def _like_operands(gradient: Tensor, output: Tensor, *operands: Any) -> list[Tensor]:
    return [torch.empty_like(x) for x in operands[: 4 if operands[-1] else 3]]


def _save_operands(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.causal, ctx.scale = inputs
    ctx.save_for_backward(output, *tensors)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    with_mask = ctx.needs_input_grad[3]
    gradients = attention_backward(gradient, *ctx.saved_tensors, ctx.causal, ctx.scale, with_mask)
    return *gradients, *[None] * (6 - len(gradients))


attention.register_autograd(_backward, setup_context=_save_operands)


def decompose_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Gives our op where it applies, and otherwise products and a softmax."""
    fits = (
        dropout_p == 0
        and query.dim() == key.dim() == value.dim() == 4
        and query.shape[0] == key.shape[0] == value.shape[0]
        and key.shape[1] == value.shape[1]
        and (enable_gqa or query.shape[1] == key.shape[1])
    )
    if fits:
        # Each layer's values would otherwise keep a size symbol, and so kernels, of their own.
        torch._check(key.shape[2] == value.shape[2], lambda: "keys and values differ in length")
        result: Tensor = attention(query, key, value, attn_mask, is_causal, scale)
        return result
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return _pytorch_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
