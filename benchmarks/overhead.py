"""Models so small that a call costs only its Python, its guards and its launches."""

from dataclasses import replace

import torch
from torch import nn

from benchmarks.workloads import LLAMA_NARROW, Builder, Workload, llama_decode

_PEERS = (
    "eager",
    "inductor",
    "inductor-unfrozen",
    "partita",
    "partita-frozen",
    "partita-backend",
)


class _Perceptron(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(16, 16), nn.Linear(16, 16)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(input).relu())


def tiny(small: bool) -> Workload:
    return Workload(_Perceptron(), (torch.randn(4, 16),), None, _PEERS, has_floor=False)


def narrow_decode(small: bool) -> Workload:
    """30 layers, with 273 weights and 90 tensors of cache."""
    return replace(llama_decode(small, LLAMA_NARROW), peers=_PEERS, has_floor=False)


WORKLOADS: dict[str, Builder] = {"tiny": tiny, "narrow-decode": narrow_decode}
