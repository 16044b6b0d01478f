"""Operators that PyTorch chooses only for CUDA tensors."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey

from partita.importer.registry import decomposition
from partita.importer.value import widened

aten = torch.ops.aten

# cuDNN samples bilinearly, with zeros outside the image and the corners aligned.
_CUDNN_SAMPLING = (0, 0, True)


def _gates(products: Tensor, bias: Tensor | None) -> Tensor:
    return widened(products) if bias is None else widened(products) + bias


def _rounded(like: Tensor, *results: Tensor | None) -> tuple[Any, ...]:
    return tuple(None if x is None else x.to(like.dtype).contiguous() for x in results)


@decomposition(aten._thnn_fused_lstm_cell.default)
def lstm_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    cx: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    i, f, g, o = (_gates(input_gates, input_bias) + _gates(hidden_gates, hidden_bias)).chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    cy = f * cx + i * g
    return _rounded(cx, o * cy.tanh(), cy, torch.cat([i, f, g, o], 1))


@decomposition(aten._thnn_fused_lstm_cell_backward_impl.default)
def lstm_cell_backward(
    grad_hy: Tensor | None,
    grad_cy: Tensor | None,
    cx: Tensor,
    cy: Tensor,
    workspace: Tensor,
    has_bias: bool,
) -> tuple[Tensor | None, ...]:
    if grad_hy is None and grad_cy is None:
        return None, None, None
    i, f, g, o = widened(workspace).chunk(4, 1)
    squashed = widened(cy).tanh()
    of_h, of_c = (torch.zeros_like(o) if x is None else widened(x) for x in (grad_hy, grad_cy))
    of_c = of_c + aten.tanh_backward(of_h * o, squashed)
    parts = [
        aten.sigmoid_backward(of_c * g, i),
        aten.sigmoid_backward(of_c * cx, f),
        aten.tanh_backward(of_c * i, g),
        aten.sigmoid_backward(of_h * squashed, o),
    ]
    of_gates = torch.cat(parts, 1)
    return _rounded(cx, of_gates, of_c * f, of_gates.sum(0) if has_bias else None)


@decomposition(aten._thnn_fused_gru_cell.default)
def gru_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    hx: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    input_r, input_z, input_n = _gates(input_gates, input_bias).chunk(3, 1)
    hidden_r, hidden_z, hidden_n = _gates(hidden_gates, hidden_bias).chunk(3, 1)
    r, z = (input_r + hidden_r).sigmoid(), (input_z + hidden_z).sigmoid()
    n = (input_n + r * hidden_n).tanh()
    return _rounded(hx, n + z * (hx - n), torch.cat([r, z, n, widened(hx), hidden_n], 1))


@decomposition(aten._thnn_fused_gru_cell_backward.default)
def gru_cell_backward(
    grad_hy: Tensor, workspace: Tensor, has_bias: bool
) -> tuple[Tensor | None, ...]:
    r, z, n, hx, hidden_n = widened(workspace).chunk(5, 1)
    of_n = aten.tanh_backward(grad_hy * (1 - z), n)
    of_r = aten.sigmoid_backward(of_n * hidden_n, r)
    of_z = aten.sigmoid_backward(grad_hy * (hx - n), z)
    of_gates = [torch.cat([of_r, of_z, last], 1) for last in (of_n, of_n * r)]
    of_biases = [x.sum(0) if has_bias else None for x in of_gates]
    return _rounded(workspace, *of_gates, grad_hy * z, *of_biases)


@decomposition(aten.cudnn_grid_sampler.default)
def grid_sampler(input: Tensor, grid: Tensor) -> Tensor:
    result: Tensor = aten.grid_sampler_2d(input, grid, *_CUDNN_SAMPLING)
    return result


@decomposition(aten.cudnn_grid_sampler_backward.default)
def grid_sampler_backward(input: Tensor, grid: Tensor, grad_output: Tensor) -> Any:
    return aten.grid_sampler_2d_backward(grad_output, input, grid, *_CUDNN_SAMPLING, [True, True])


@decomposition(aten._fused_dropout.default)
def fused_dropout(input: Tensor, p: float, generator: None = None) -> tuple[Tensor, Tensor]:
    result, mask = torch.native_dropout(input, 1 - p, True)
    return result, mask.to(torch.uint8)


@decomposition(aten._masked_scale.default)
def masked_scale(input: Tensor, mask: Tensor, scale: float) -> Tensor:
    return (widened(input) * mask * scale).to(input.dtype)


WITHOUT_FAKE_KERNEL: dict[torch._ops.OpOverload, Callable[..., Any]] = {
    operator: function
    for operator, function in (
        (aten._thnn_fused_gru_cell.default, gru_cell),
        (aten._thnn_fused_gru_cell_backward.default, gru_cell_backward),
        (aten.cudnn_grid_sampler.default, grid_sampler),
        (aten.cudnn_grid_sampler_backward.default, grid_sampler_backward),
    )
    if not operator.has_kernel_for_dispatch_key(DispatchKey.Meta)
}
"""The decompositions from which tracing must infer these operators' shapes."""
