"""transformers' short convolutions and scans, as the operators to which a step gives slots.

transformers marks the functions that a kernel may replace, and gives them the same name and
meaning in every model. `REPLACEMENTS` has ours, by those names.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from partita.engine.capture import hooks
from partita.recording.refusals import Declined


@torch.library.custom_op("partita::sequence_convolution", mutates_args=())
def sequence_convolution(input: Tensor, filter: Tensor) -> Tensor:
    """A causal convolution of [tokens, channels] with [channels, taps]."""
    taps = filter.shape[1]
    windows = F.pad(input.float(), (0, 0, taps - 1, 0)).unfold(0, taps, 1)
    return (windows * filter.float()).sum(-1).to(input.dtype).contiguous()


@sequence_convolution.register_fake
def _(input: Tensor, filter: Tensor) -> Tensor:
    return input.new_empty(input.shape)


@torch.library.custom_op("partita::sequence_recurrence", mutates_args=())
def sequence_recurrence(
    query: Tensor, key: Tensor, value: Tensor, decay: Tensor, rate: Tensor | None
) -> Tensor:
    """Linear attention over [tokens, heads, ...], with the delta rule if there is a rate."""
    state = query.new_zeros(*query.shape[1:], value.shape[2])
    output = value.new_empty(value.shape)
    for token, update in enumerate(value):
        state *= decay[token].exp()[:, :, None]
        if rate is not None:
            update = rate[token, :, None] * (update - (key[token, :, None] @ state)[:, 0])
        state += key[token, :, :, None] * update[:, None]
        output[token] = (query[token, :, None] @ state)[:, 0]
    return output


@sequence_recurrence.register_fake
def _(query: Tensor, key: Tensor, value: Tensor, decay: Tensor, rate: Tensor | None) -> Tensor:
    return value.new_empty(value.shape)


def _row(batch: Tensor) -> Tensor:
    if batch.shape[0] != 1:
        raise Declined("a recurrent layer cuts a sequence into a batch")
    return batch[0]


def _require_no_state(initial_state: Tensor | None, returns_state: bool) -> None:
    if initial_state is not None or returns_state:
        raise Declined("a recurrent layer passes its state around even without a cache")


def _convolve(
    hidden_states: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    **_: Any,
) -> Tensor:
    from transformers.activations import ACT2FN

    input = _row(hidden_states).t().to(weight.dtype)
    output = input * weight.t() if weight.shape[1] == 1 else sequence_convolution(input, weight)
    if bias is not None:
        output = output + bias
    if activation is not None:
        output = ACT2FN[activation](output)
    return output.to(hidden_states.dtype).t()[None]


def _delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    chunk_size: int = 64,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **_: Any,
) -> tuple[Tensor, None]:
    """`g` has a decay for each head, or for each of its channels."""
    _require_no_state(initial_state, output_final_state)
    dtype = query.dtype
    query, key, value, g, beta = (_row(x).float() for x in (query, key, value, g, beta))
    if use_qk_l2norm_in_kernel:
        query, key = (x * torch.rsqrt((x * x).sum(-1, keepdim=True) + 1e-6) for x in (query, key))
    decay = g if g.ndim == key.ndim else g[..., None].expand_as(key)
    output = sequence_recurrence(query * query.shape[-1] ** -0.5, key, value, decay, beta)
    return output.to(dtype)[None], None


def _scan_by_heads(
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, float("inf")),
    return_final_states: bool = False,
    **_: Any,
) -> Tensor:
    """Mamba2, whose heads each have one decay, and share B and C in groups."""
    _require_no_state(initial_states, return_final_states)
    input, dt = _row(hidden_states).float(), _row(dt)
    if dt_bias is not None:
        dt = dt + dt_bias.to(dt.dtype)
    dt = (F.softplus(dt) if dt_softplus else dt).clamp(*dt_limit).float()
    query, key = (
        _row(x).float()[:, :, None].expand(-1, -1, input.shape[1] // x.shape[2], -1).flatten(1, 2)
        for x in (C, B)
    )
    decay = (dt * A.float())[..., None].expand_as(key)
    output: Tensor = sequence_recurrence(query, key, input * dt[..., None], decay, None)
    return (output if D is None else output + input * D[:, None])[None]


def _scan_by_channels(
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
    **_: Any,
) -> Tensor:
    """Mamba, whose tokens come last. Each channel is a head with a single value."""
    _require_no_state(None, return_last_state)
    input, dt = _row(hidden_states).t(), _row(dt).t()
    if delta_bias is not None:
        dt = dt + delta_bias.to(dt.dtype)
    dt = (F.softplus(dt) if delta_softplus else dt).float()[..., None]
    decay = dt * A.float()
    query, key = (_row(x).t().float()[:, None].expand_as(decay) for x in (C, B))
    output: Tensor = sequence_recurrence(query, key, dt * input[..., None], decay, None)
    output = output[..., 0].to(input.dtype)
    if D is not None:
        output = output + input * D
    if z is not None:
        output = output * F.silu(_row(z).t())
    return output.t()[None]


REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "causal_conv1d_fn": _convolve,
    "torch_chunk_gated_delta_rule": _delta_rule,
    "chunk_kimi_delta_attention": _delta_rule,
    "mamba2_chunk_scan": _scan_by_heads,
    "mamba_selective_scan": _scan_by_channels,
}


def adapt(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    home = getattr(original, "__globals__", {}).get("__name__", "transformers")
    if home.partition(".")[0] != "transformers":
        return original  # What a user's own function does is found in the graph.

    def function(*args: Any, **kwargs: Any) -> Any:
        return (original if hooks.current.get() is None else REPLACEMENTS[name])(*args, **kwargs)

    return function
