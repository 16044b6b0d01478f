"""The keywords of `partita.Engine` that say what is loaded and how it is compiled."""

import json
import operator
import os
import sys
from collections.abc import Mapping
from typing import Any

from partita.device_map import DeviceMap
from partita.errors import Error
from partita.gpus import DriverGpus
from partita.options import Options

_DTYPES = ("float32", "bfloat16", "float16")
_ALIASES = {"float": "float32", "half": "float16", "fp32": "float32", "f32": "float32"}
_ALIASES |= {"bf16": "bfloat16", "fp16": "float16", "f16": "float16"}
PLACEMENT = ("device_map", "target", "devices", "max_memory", "tensor_parallel", "remarks")


class EngineOptions(Options):
    """Needs no PyTorch."""

    def __init__(self, **placement: Any) -> None:
        self.gpus = DriverGpus()
        super().__init__(**placement, freeze=True)

    def for_steps(self, device_map: DeviceMap, steps: Mapping[str, Any]) -> dict[str, str]:
        """The compiler's options, for a module that has this device map."""
        settings, limits = self.for_compiler(), self.max_memory
        if self.strategy:
            limits = limits or self.free_memory(lambda _: 0)
            settings |= self.for_planner(limits)
            gpus = {self.physical(device) for device, limit in limits.items() if limit}
        else:
            settings |= self.chip_for(device_map)
            gpus = self.gpus_of(device_map)
        if self.target == "cuda":
            steps = {**steps, "memory_bytes": sum(map(self.gpus.available_bytes, gpus))}
        elif self.target == "host":
            memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
            steps = {**steps, "memory_bytes": memory}
        return settings | {"steps": json.dumps(steps)}


def read_dtype(dtype: object) -> str | None:
    """The name that PyTorch has for it, or None for the model's own."""
    name = str(dtype).removeprefix("torch.")
    if dtype is None or name == "auto":
        return None
    if (name := _ALIASES.get(name, name)) not in _DTYPES:
        raise Error(f"dtype must be float32, bfloat16, float16 or auto, not {dtype!r}")
    return name


def read_count(keyword: str, count: Any) -> int:
    is_whole = hasattr(count, "__index__") and not isinstance(count, bool)
    if not is_whole or not 1 <= count <= 1 << 30:
        raise Error(f"{keyword} must be a whole number from 1 to {1 << 30}, not {count!r}")
    return operator.index(count)


def is_model(source: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module)
