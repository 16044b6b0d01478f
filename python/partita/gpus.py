"""Asks what GPUs there are: of PyTorch if it shares them, and otherwise of the driver."""

import functools
import sys
from typing import Protocol

from partita.errors import Error
from partita.native.gpus import Gpu, list_gpus


def current_gpu() -> int:
    """Asking PyTorch before it has started CUDA would start it."""
    torch = sys.modules.get("torch")
    return int(torch.cuda.current_device()) if torch and torch.cuda.is_initialized() else 0


class Gpus(Protocol):
    asked: str
    """Who finds the GPUs, for a message."""

    def count(self) -> int: ...

    def capability(self, gpu: int) -> tuple[int, int]: ...

    def available_bytes(self, gpu: int) -> int: ...


class PyTorchGpus:
    asked = "PyTorch"

    def count(self) -> int:
        import torch

        return torch.cuda.device_count() if torch.cuda.is_available() else 0

    def capability(self, gpu: int) -> tuple[int, int]:
        import torch

        return torch.cuda.get_device_capability(gpu)

    def available_bytes(self, gpu: int) -> int:
        import torch

        cached = torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)
        return torch.cuda.mem_get_info(gpu)[0] + cached


class DriverGpus:
    asked = "Partita"

    @functools.cached_property
    def _gpus(self) -> list[Gpu]:
        try:
            return list_gpus("cuda")
        except Error:
            return []

    def count(self) -> int:
        return len(self._gpus)

    def capability(self, gpu: int) -> tuple[int, int]:
        return self._gpus[gpu].capability

    def available_bytes(self, gpu: int) -> int:
        """All of it, so that each start makes the same plan, and finds it in the cache."""
        return self._gpus[gpu].memory_bytes
