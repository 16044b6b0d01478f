"""CUDA kernels that the CPU lacks, or has with other types. Like them, these sum in float32."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor

aten = torch.ops.aten

KERNELS: dict[str, Callable[..., Any]] = {}


def _kernel(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        KERNELS.update(dict.fromkeys(names, function))
        return function

    return register


def _wide(value: Any) -> Any:
    is_narrow = isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16)
    return value.float() if is_narrow else value


def _like(results: Any, *operands: Tensor | None) -> tuple:
    """Gives each result the type of its operand."""
    return tuple(
        result if result is None or operand is None else result.to(operand.dtype)
        for result, operand in zip(results, operands)
    )


def _add_softmax(name: str) -> None:
    forward, backward = getattr(aten, name), getattr(aten, f"{name}_backward_data")
    KERNELS[name] = lambda x, dim, widens: forward(x.float() if widens else x, dim, False)
    KERNELS[f"{name}_backward_data"] = lambda gradient, output, dim, dtype: backward(
        gradient, output, dim, gradient.dtype
    ).to(dtype)


def _add_product(name: str, operands: int) -> None:
    def product(*args: Any, **kwargs: Any) -> Tensor:
        return getattr(aten, name)(*map(_wide, args[:operands]), **kwargs).to(args[operands])

    KERNELS[f"{name}.dtype"] = product


_add_softmax("_softmax")
_add_softmax("_log_softmax")
for _name, _operands in {"mm": 2, "bmm": 2, "addmm": 3, "baddbmm": 3}.items():
    _add_product(_name, _operands)


@_kernel("native_dropout")
def _dropout(x: Tensor, p: float, train: bool | None, *, generator: Generator) -> tuple:
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    mask = torch.empty_like(x, dtype=torch.float32).uniform_(generator=generator) >= p
    return (_wide(x) * mask * (1 / (1 - p) if p < 1 else 0)).to(x.dtype), mask


@_kernel("native_layer_norm")
def _layer_norm(x: Tensor, *rest: Any) -> tuple:
    return _like(aten.native_layer_norm(*map(_wide, (x, *rest))), x, None, None)


@_kernel("native_layer_norm_backward")
def _layer_norm_backward(*args: Any) -> tuple:
    _, x, *_, weight, bias, _ = args
    return _like(aten.native_layer_norm_backward(*map(_wide, args)), x, weight, bias)


@_kernel("_fused_rms_norm")
def _rms_norm(x: Tensor, shape: list[int], weight: Tensor | None, epsilon: float | None) -> tuple:
    wide = _wide(x)
    epsilon = torch.finfo(wide.dtype).eps if epsilon is None else epsilon
    factor = (wide.square().mean(list(range(-len(shape), 0)), keepdim=True) + epsilon).rsqrt()
    return (wide * factor * (1 if weight is None else weight)).to(x.dtype).contiguous(), factor


@_kernel("_fused_rms_norm_backward")
def _rms_norm_backward(
    gradient: Tensor,
    x: Tensor,
    shape: list[int],
    factor: Tensor,
    weight: Tensor | None,
    wanted: list[bool],
) -> tuple:
    normal, scaled = x * factor, _wide(gradient) * (1 if weight is None else weight)
    along = (scaled * normal).mean(list(range(-len(shape), 0)), keepdim=True)
    of_weight = (gradient * normal).sum_to_size(shape) if wanted[1] else None
    return _like([(scaled - normal * along) * factor if wanted[0] else None, of_weight], x, weight)


@_kernel("cudnn_batch_norm")
def _batch_norm(*args: Any) -> tuple:
    return *aten.native_batch_norm(*args), torch.empty(0, dtype=torch.uint8)


@_kernel("cudnn_batch_norm_backward")
def _batch_norm_backward(x: Tensor, gradient: Tensor, *rest: Any) -> tuple:
    *saved, epsilon, _ = rest
    return aten.native_batch_norm_backward(gradient, x, *saved, True, epsilon, [True] * 3)


# cuDNN samples bilinearly, with zeros outside and the corners aligned.


@_kernel("cudnn_grid_sampler")
def _grid_sample(x: Tensor, grid: Tensor) -> Tensor:
    return aten.grid_sampler_2d(_wide(x), _wide(grid), 0, 0, True).to(x.dtype)


@_kernel("cudnn_grid_sampler_backward")
def _grid_sample_backward(x: Tensor, grid: Tensor, gradient: Tensor) -> tuple:
    operands = map(_wide, (gradient, x, grid))
    return _like(aten.grid_sampler_2d_backward(*operands, 0, 0, True, [True, True]), x, grid)


@_kernel("_use_cudnn_ctc_loss", "_use_cudnn_ctc_loss.Tensor")
@_kernel("_use_miopen_ctc_loss", "_use_miopen_ctc_loss.Tensor")
def _use_library(*_: Any) -> bool:
    return False


@_kernel("_cudnn_rnn_flatten_weight")
def _flatten_weights(weights: list[Tensor], *_: Any) -> Tensor:
    """Recurrent layers run cell by cell here, so their weights stay where they are."""
    return weights[0].new_empty(0)


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return _wide(gates) if bias is None else _wide(gates) + bias


@_kernel("_thnn_fused_lstm_cell")
def _lstm_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple:
    sums = _biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)
    gates = sums.sigmoid()
    admit, forget, candidate, emit = gates.chunk(4, 1)
    candidate.copy_(sums.chunk(4, 1)[2].tanh())
    new_cell = forget * cell + admit * candidate
    return _like([emit * new_cell.tanh(), new_cell, gates], cell, cell, cell)


@_kernel("_thnn_fused_lstm_cell_backward_impl")
def _lstm_cell_backward(
    of_hidden: Tensor | None,
    of_cell: Tensor | None,
    cell: Tensor,
    new_cell: Tensor,
    gates: Tensor,
    has_bias: bool,
) -> tuple:
    admit, forget, candidate, emit = _wide(gates).chunk(4, 1)
    squashed = _wide(new_cell).tanh()
    incoming = 0 if of_hidden is None else of_hidden
    total = incoming * emit * (1 - squashed**2) + (0 if of_cell is None else of_cell)
    parts = [
        total * candidate * admit * (1 - admit),
        total * cell * forget * (1 - forget),
        total * admit * (1 - candidate**2),
        incoming * squashed * emit * (1 - emit),
    ]
    of_gates = torch.cat(parts, 1)
    return _like([of_gates, total * forget, of_gates.sum(0) if has_bias else None], *[cell] * 3)


@_kernel("_thnn_fused_gru_cell")
def _gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple:
    outer = _biased(from_input, input_bias).chunk(3, 1)
    inner = _biased(from_hidden, hidden_bias).chunk(3, 1)
    reset, keep = (outer[0] + inner[0]).sigmoid(), (outer[1] + inner[1]).sigmoid()
    candidate = (outer[2] + reset * inner[2]).tanh()
    saved = torch.cat([reset, keep, candidate, hidden, inner[2]], 1)
    return _like([candidate + keep * (hidden - candidate), saved], hidden, hidden)


@_kernel("_thnn_fused_gru_cell_backward")
def _gru_cell_backward(gradient: Tensor, saved: Tensor, has_bias: bool) -> tuple:
    reset, keep, candidate, hidden, inner = _wide(saved).chunk(5, 1)
    of_candidate = gradient * (1 - keep) * (1 - candidate**2)
    of_reset = of_candidate * inner * reset * (1 - reset)
    of_keep = gradient * (hidden - candidate) * keep * (1 - keep)
    of_outer = torch.cat([of_reset, of_keep, of_candidate], 1)
    of_inner = torch.cat([of_reset, of_keep, of_candidate * reset], 1)
    of_biases = [gates.sum(0) if has_bias else None for gates in (of_outer, of_inner)]
    return _like([of_outer, of_inner, gradient * keep, *of_biases], *[saved] * 5)
