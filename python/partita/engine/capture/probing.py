"""Tries a model's own function for attention, whose place `partita.sequence_attention` takes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from partita.engine.capture.row import Refusal

_TOKENS = 5
# Scores this large show a soft cap.
_SPREAD = 3


class Replaced(NamedTuple):
    function: Callable[..., Any]
    """Takes the query, the key, the value and the mask."""
    sizes: list[tuple[int, int]]
    """The heads and the width of the first three."""
    scale: float
    sinks: Tensor | None
    soft_cap: float | None


def check_replacement(call: Replaced) -> None:
    """It may read anything of its module, which its arguments do not show."""
    generator = torch.Generator().manual_seed(0)
    device = "cpu" if call.sinks is None else call.sinks.device
    shapes = ((1, heads, _TOKENS, width) for heads, width in call.sizes)
    query, key, value = (
        torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu").to(device)
        for shape in shapes
    )
    query *= _SPREAD / (call.scale * query.shape[-1] ** 0.5)
    mask = query.new_full((1, 1, _TOKENS, _TOKENS), -torch.inf).triu(1)
    given, *_ = call.function(query, key, value, mask)

    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = query @ key.mT * call.scale
    if call.soft_cap:
        scores = (scores / call.soft_cap).tanh() * call.soft_cap
    scores = scores + mask
    total = scores.logsumexp(-1, keepdim=True)
    if call.sinks is not None:
        total = total.logaddexp(call.sinks.float().reshape(-1, 1, 1))
    expected = ((scores - total).exp() @ value).transpose(1, 2)
    if given.shape != expected.shape or not torch.allclose(given.float(), expected, atol=1e-2):
        raise Refusal("its function for attention computes more than a softmax of scaled products")
