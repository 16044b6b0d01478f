"""Replaces transformers' grouped product, whose gradient loops over the experts in Python."""

from typing import Any

import torch
from torch import Tensor


@torch.library.custom_op("partita::grouped_mm", mutates_args=())
def grouped_mm(input: Tensor, mat2: Tensor, offs: Tensor) -> Tensor:
    """`torch._grouped_mm` of a matrix, for any dtype and strides."""
    result, ends = _empty_result(input, mat2, offs).zero_(), offs.tolist()
    for group, run in enumerate(map(slice, [0, *ends], ends)):
        if mat2.dim() == 3:
            result[run] = input[run] @ mat2[group]
        else:
            result[group] = input[:, run] @ mat2[run]
    return result


def _empty_result(input: Tensor, mat2: Tensor, offs: Tensor) -> Tensor:
    groups = () if mat2.dim() == 3 else offs.shape
    return input.new_empty((*groups, input.shape[0], mat2.shape[-1]))


def _save_operands(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    input, matrices, offs = ctx.saved_tensors
    # A gradient that is laid out unlike its weight would be copied.
    if matrices.is_contiguous():
        of_matrices = grouped_mm(input.mT, gradient, offs)
    else:
        of_matrices = grouped_mm(gradient.mT, input, offs).mT
    return grouped_mm(gradient, matrices.mT, offs), of_matrices, None


grouped_mm.register_fake(_empty_result)
grouped_mm.register_autograd(_backward, setup_context=_save_operands)
