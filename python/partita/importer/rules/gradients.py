"""The gradients that PyTorch's decompositions lack, or would compute in too much memory."""

import torch
from torch import Tensor

from partita.importer.builder import Builder
from partita.importer.registry import decomposition, rule
from partita.importer.rules.layers import Attention
from partita.importer.value import Scalar, Value, wide_dtype, widened

aten = torch.ops.aten

_NO_REDUCTION, _MEAN = 0, 1


@rule("partita.attention_backward.default")
def attention_backward(
    b: Builder,
    gradient: Value,
    output: Value,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    causal: bool,
    scale: Scalar | None,
    with_mask: bool,
) -> list[Value]:
    own = Attention.of(b, query, key, value, mask, causal, scale)
    batch, heads, queries, _ = query.shape
    wide, masks = wide_dtype(query.dtype), [own.mask] if own.mask is not None else []
    gradient = b.reshape(gradient, own.shape)

    text = f"attention_logsumexp {own.query}, {own.key} {own.settings}"
    logsumexp = b.functional(text, [own.query, own.key, *masks], (batch, heads, queries, 1), wide)
    expected = b.reduce("sum", gradient.widened() * output.widened(), [3], keepdim=True)
    operands = [own.query, own.key, own.value, gradient, logsumexp, expected, *masks]

    def gradient_of(name: str, like: Value) -> Value:
        text = (
            f"attention_gradient {name} of {own.query}, {own.key}, {own.value} {own.settings} "
            f"from {gradient}, {logsumexp}, {expected}"
        )
        return b.functional(text, operands, (batch, heads, *like.shape[2:]), wide)

    def shared(name: str, like: Value) -> Value:
        parts, key_heads = gradient_of(name, like), like.shape[1]
        if key_heads == heads:
            return parts
        groups = b.reshape(parts, (batch, key_heads, heads // key_heads, *like.shape[2:]))
        return b.reduce("sum", groups, [2])

    of_query = gradient_of("query", own.query)
    results = [
        of_query if own.query_factor is None else of_query * own.query_factor,
        shared("key", own.key),
        shared("value", own.value),
    ]
    if with_mask:
        assert mask is not None
        assert own.mask is not None
        padded = (1,) * (4 - mask.rank) + mask.shape
        repeated = [dim for dim, size in enumerate(padded) if size == 1]
        results.append(b.reduce("sum", gradient_of("mask", own.mask), repeated))
    return results


@decomposition(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def nll_loss_backward(
    grad_output: Tensor,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: Tensor,
) -> Tensor:
    """Compares each class with the label, where PyTorch would scatter into a tensor of zeros."""
    dim = min(1, input.dim() - 1)
    target = target.unsqueeze(dim) if input.dim() > 1 else target
    if reduction == _MEAN:
        grad_output = grad_output / total_weight
    elif reduction == _NO_REDUCTION and input.dim() > 1:
        grad_output = grad_output.unsqueeze(dim)
    along_classes = (-1,) + (1,) * (input.dim() - dim - 1)
    if weight is not None:
        grad_output = grad_output * weight.view(along_classes)
    classes = torch.arange(input.shape[dim], device=input.device).view(along_classes)
    return torch.where((classes == target) & (target != ignore_index), -grad_output, 0)


@decomposition(aten._weight_norm_interface.default)
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    norms = _sum_to_gains(widened(v).square(), g, dim).sqrt()
    return (v * (g / norms)).to(v.dtype), norms


def _sum_to_gains(x: Tensor, g: Tensor, dim: int) -> Tensor:
    others = [other for other in range(x.dim()) if other != dim % x.dim()]
    return (x.sum(others) if others else x).reshape(g.shape)


@decomposition(aten._weight_norm_interface_backward.default)
def weight_norm_backward(
    grad_w: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    of_g = _sum_to_gains(widened(grad_w) * v, g, dim) / norms
    of_v = (grad_w - v * (of_g / norms)) * (g / norms)
    return of_v.to(v.dtype), of_g.to(g.dtype)


@decomposition(aten._softmax_backward_data.default)
def softmax_backward(grad_output: Tensor, output: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    """Subtracts before it multiplies, as the kernel does."""
    gradient, output = widened(grad_output), widened(output)
    result = output * (gradient - (gradient * output).sum(dim, keepdim=True))
    return result.to(dtype).contiguous()


@decomposition(
    aten.replication_pad1d_backward.default,
    aten.replication_pad2d_backward.default,
    aten.replication_pad3d_backward.default,
)
def replication_pad_backward(grad_output: Tensor, input: Tensor, padding: list[int]) -> Tensor:
    x = widened(grad_output)
    for place, before in enumerate(padding[::2], start=1):
        shape = list(x.shape)
        shape[-place] = size = input.shape[-place]
        sources = (torch.arange(x.shape[-place], device=x.device) - before).clamp(0, size - 1)
        x = x.new_zeros(shape).index_add(-place, sources, x)
    return x.to(grad_output.dtype)
