"""Workloads in which data chooses the work: experts, top-k and sorting."""

from collections.abc import Callable

import torch
import transformers
from torch import nn
from transformers.models.mixtral.modeling_mixtral import MixtralSparseMoeBlock

from benchmarks.workloads import Builder, Workload

_PEERS = ("eager", "inductor", "partita")


class _Apply(nn.Module):
    def __init__(self, function: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return self.function(input)


def _experts(small: bool, tokens: int) -> Workload:
    """Mixtral's block of eight experts, two to a token, at a quarter of its width."""
    hidden, inner = (32, 64) if small else (1024, 3584)
    config = transformers.MixtralConfig(
        hidden_size=hidden, intermediate_size=inner, experts_implementation="grouped_mm"
    )
    block = MixtralSparseMoeBlock(config)
    for weight in block.parameters():
        nn.init.normal_(weight, std=hidden**-0.5)
    return Workload(block, (torch.randn(1, tokens, hidden),), None, _PEERS, has_floor=False)


def _on_logits(
    small: bool,
    function: Callable[[torch.Tensor], torch.Tensor],
    rows: int = 4,
    length: int = 50257,
) -> Workload:
    logits = torch.randn((min(rows, 4), min(length, 2000)) if small else (rows, length))
    return Workload(_Apply(function), (logits,), None, _PEERS, has_floor=False)


WORKLOADS: dict[str, Builder] = {
    "experts-prefill": lambda small: _experts(small, 16 if small else 256),
    "experts-decode": lambda small: _experts(small, 1),
    "top-50": lambda small: _on_logits(small, lambda x: x.topk(50).values),
    "sort": lambda small: _on_logits(small, lambda x: x.sort().values),
    "top-50-one-row": lambda small: _on_logits(small, lambda x: x.topk(50).values, 1, 49152),
    "sort-one-row": lambda small: _on_logits(small, lambda x: x.sort().values, 1, 49152),
    "top-8-short-rows": lambda small: _on_logits(small, lambda x: x.topk(8).values, 2048, 128),
    "sort-short-rows": lambda small: _on_logits(small, lambda x: x.sort().values, 2048, 128),
}
