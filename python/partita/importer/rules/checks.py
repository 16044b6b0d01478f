"""Checks of tensors' values that eager kernels make, and PyTorch's decompositions leave out."""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from partita.errors import Error
from partita.importer.builder import Builder
from partita.importer.registry import decomposition, pytorchs, rule
from partita.importer.value import Value, widened

aten = torch.ops.aten

_NO_REDUCTION, _MEAN = 0, 1


@torch.library.custom_op("partita::checked", mutates_args=())
def checked(x: Tensor, condition: Tensor, problem: str) -> Tensor:
    """`Builder.check`, for decompositions."""
    if not condition.all():
        raise Error(problem)
    return x.clone()


checked.register_fake(lambda x, condition, problem: torch.empty_like(x))


@rule("partita.checked.default")
def check(b: Builder, x: Value, condition: Value, problem: str) -> Value:
    return b.check(condition, x, problem)


@decomposition(aten._assert_async.default)
def assert_async(condition: Tensor) -> None:
    """Without a message, tracing would take it for dead code."""
    aten._assert_async.msg(condition, "an assertion failed")


def within(x: Tensor, least: float, most: float, what: str) -> Tensor:
    result: Tensor = checked(x, (x >= least) & (x <= most), f"{what} is out of range")
    return result


def probabilities(x: Tensor, what: str) -> Tensor:
    result: Tensor = checked(x, (x >= 0) & (x <= 1), f"{what} is not between 0 and 1")
    return result


@decomposition(aten.binary_cross_entropy.default)
def binary_cross_entropy(input: Tensor, target: Tensor, *rest: Any) -> Any:
    input = probabilities(input, "an input of binary_cross_entropy")
    target = probabilities(target, "a target of binary_cross_entropy")
    return pytorchs(aten.binary_cross_entropy.default)(input, target, *rest)


@decomposition(aten.multilabel_margin_loss_forward.default)
def multilabel_margin_loss(input: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """PyTorch's decomposition also counts the labels after the first -1, as class 0."""
    if input.shape != target.shape and (input.dim() > 1 or input.numel() != target.numel()):
        raise Error(f"the labels {list(target.shape)} do not fit the scores {list(input.shape)}")
    if input.dim() > 2 or (input.dim() and input.shape[-1] == 0):
        raise Error(f"scores must be a row or rows of classes, not {list(input.shape)}")
    x, labels = torch.atleast_2d(widened(input), target)
    classes = x.shape[1]
    labels = within(labels, -1, classes - 1, "a target of multilabel_margin_loss")
    counts = (labels < 0).cumsum(1) == 0
    labels = labels.clamp(min=0)
    is_target = torch.zeros_like(labels).scatter_add(1, labels, counts.long()) > 0
    margins = 1 - x.gather(1, labels)[:, :, None] + x[:, None]
    margins = margins.where((margins > 0) & counts[:, :, None] & ~is_target[:, None], 0)
    losses = margins.sum((1, 2)) / classes
    if reduction != _NO_REDUCTION or input.dim() < 2:
        losses = losses.mean() if reduction == _MEAN else losses.sum()
    return losses.to(input.dtype), is_target.to(input.dtype).view(target.shape)


def _require_to_fit(value: Tensor, dtype: torch.dtype) -> Tensor:
    """Eager PyTorch reads a fill value out of its tensor, and converts it as a Python number."""
    if dtype == torch.bool or dtype.is_complex or torch.promote_types(value.dtype, dtype) == dtype:
        return value
    if dtype.is_floating_point:
        wide = value.double()
        fits = (wide.abs() <= torch.finfo(dtype).max) | ~wide.isfinite()
    else:
        limits, wide = torch.iinfo(dtype), value.double()
        wraps = not dtype.is_signed and not value.is_floating_point()
        fits = (wide >= (-limits.max if wraps else limits.min)) & (wide <= limits.max)
    result: Tensor = checked(
        value, fits, f"a value cannot be converted to {dtype} without overflow"
    )
    return result


@decomposition(aten.masked_fill.Tensor)
def masked_fill(input: Tensor, mask: Tensor, value: Tensor) -> Any:
    return pytorchs(aten.masked_fill.Tensor)(input, mask, _require_to_fit(value, input.dtype))


@decomposition(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def index_fill(input: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Tensor:
    if isinstance(value, Tensor):
        value = _require_to_fit(value, input.dtype).to(input.device, input.dtype)
    else:
        value = input.new_full((), value)
    x = input if input.dim() else input.unsqueeze(0)
    filled: Tensor = aten.index_put(x, [*[None] * (dim % x.dim()), index.flatten()], value)
    return filled if input.dim() else filled.squeeze(0)


def _max_unpool(operator: OpOverload, input: Tensor, indices: Tensor, size: Any, *rest: Any) -> Any:
    indices = within(indices, 0, math.prod(size) - 1, "an index of max_unpool")
    return pytorchs(operator)(input, indices, size, *rest)


for _operator in (aten.max_unpool2d.default, aten.max_unpool3d.default):
    decomposition(_operator)(functools.partial(_max_unpool, _operator))
