"""Operators that tracing would take apart or differentiate unlike eager's kernels."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._C import DispatchKey
from torch._decomp.decompositions import upsample_compute_output_size
from torch._ops import OpOverload
from torch.fx.experimental.symbolic_shapes import guard_or_false

from partita.importer.rules.resampling import Resizing

aten = torch.ops.aten


class Resize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, resizing: Resizing, x: Tensor, size: Any, *options: Any) -> Tensor:
        ctx.resizing, ctx.shape, ctx.options = resizing, x.shape, options
        return resizing.forward(x, size, *options)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        of_input = ctx.resizing.backward(gradients[0], ctx.shape, *ctx.options)
        return None, of_input, None, *[None] * len(ctx.options)


def resize_by_lists(operator: OpOverload, x: Tensor, size: Any, *options: Any) -> Any:
    *corners, factors = options
    size = upsample_compute_output_size(x.shape, size, factors)
    return operator(x, size, *corners, *(factors or ()))


def cumprod_backward(gradient: Tensor, x: Tensor, dim: int, output: Tensor) -> Tensor:
    """Traced, PyTorch's formula has a product over the whole row for each element."""
    if x.dim() == 0:
        return gradient

    def sums_from_each(terms: Tensor) -> Tensor:
        return terms.flip(dim).cumsum(dim).flip(dim)

    zeros_so_far = (x == 0).cumsum(dim)
    is_first_zero = (x == 0) & (zeros_so_far == 1)
    without_it = x.masked_fill(is_first_zero, 1).cumprod(dim)
    at_zero = sums_from_each(gradient * without_it.conj()).where(is_first_zero, 0)
    return (sums_from_each(gradient * output.conj()) / x.conj()).where(zeros_so_far == 0, at_zero)


def affine_grid_backward(gradient: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """PyTorch's needs fixed sizes."""
    rank = len(size) - 2
    identity = torch.eye(rank, rank + 1, dtype=gradient.dtype, device=gradient.device)
    points = aten.affine_grid_generator(identity[None], [1, *size[1:]], align_corners)
    return gradient.flatten(1, -2).mT @ F.pad(points.flatten(0, -2), (0, 1), value=1)


def bernoulli(like: Tensor, p: float, **options: Any) -> Tensor:
    """It draws in row-major order, but would be traced as `bernoulli_` is, which need not."""
    return like.new_empty(like.shape).bernoulli_(p, **options)


def dropout(x: Tensor, p: float, train: bool) -> Any:
    """What drops nothing is its operand, and not a copy. What drops everything draws nothing."""
    if not train or p == 0 or guard_or_false(x.numel() == 0):
        return x
    return x * 0 if p == 1 else aten.native_dropout(x, p, train)[0]


def one_hot(classes: Tensor, num_classes: int = -1) -> Tensor:
    """A scatter checks the classes in passing."""
    if num_classes == -1:
        composite = DispatchKey.CompositeImplicitAutograd
        result: Tensor = aten.one_hot.default._op_dk(composite, classes, num_classes)
        return result
    zeros = classes.new_zeros((*classes.shape, num_classes))
    return zeros.scatter(-1, classes.unsqueeze(-1), 1)
