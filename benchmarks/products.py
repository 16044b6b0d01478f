"""Single products in float32, named by their rows, depth and columns."""

import re
from functools import partial

import torch
from torch import Tensor, nn

from benchmarks.workloads import Builder, Workload

NAMES = (
    "matmul-2048x2048x2048",
    "linear-2048x2048x2048",
    "matmul-1023x1025x1027",
    "linear-1023x1025x1027",
    "linear-197x768x3072",
    "linear-197x769x3071",
    "linear-1x4096x16384",
    "linear-4x4096x16384",
    "linear-16x4096x16384",
    "linear-64x4096x16384",
)


class _Matmul(nn.Module):
    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        return left @ right


def _product(kind: str, sizes: list[int], small: bool) -> Workload:
    rows, depth, columns = (min(size, 64 + size % 8) if small else size for size in sizes)
    left, peers = torch.randn(rows, depth), ("eager", "inductor", "onnxruntime", "partita")
    if kind == "matmul":
        inputs = (left, torch.randn(depth, columns))
        return Workload(_Matmul(), inputs, None, peers, dtype=torch.float32)
    layer = nn.Linear(depth, columns, bias=False)
    return Workload(layer, (left,), None, (*peers, "partita-frozen"), dtype=torch.float32)


def named(name: str) -> Builder | None:
    """A `linear` product reads a weight, which a peer may repack; a `matmul` reads two inputs."""
    match = re.fullmatch(r"(linear|matmul)-([1-9]\d*)x([1-9]\d*)x([1-9]\d*)", name)
    return partial(_product, match[1], list(map(int, match.groups()[1:]))) if match else None
