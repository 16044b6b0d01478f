"""The keywords of `partita.compile`, checked against the compiler's schema of options."""

import inspect
import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from partita.device_map import Device, DeviceMap, parse_device_map, parse_strategy
from partita.errors import Error
from partita.gpus import Gpus, PyTorchGpus, current_gpu
from partita.native.compiler import choose_chip, read_option

if TYPE_CHECKING:
    import torch


class Options:
    gpus: Gpus = PyTorchGpus()

    def __init__(
        self,
        *,
        device_map: Any = None,
        target: str | None = None,
        devices: int | Sequence[int] | None = None,
        max_memory: Mapping[int | str, float | str] | None = None,
        tensor_parallel: int = 1,
        microbatches: int = 1,
        freeze: bool = False,
        strict: bool = False,
        remarks: str | None = None,
    ) -> None:
        self.keywords = {key: value for key, value in locals().items() if key != "self"}
        self.strategy = parse_strategy(device_map)
        self.device_map: DeviceMap | None = None
        if device_map is not None and self.strategy is None:
            self.device_map = parse_device_map(device_map)

        if target is not None:
            target = read_option("target", str(target))
        if target == "cuda" and not self.gpus.count():
            raise Error(
                f"target is 'cuda', but {self.gpus.asked} finds no GPU or no driver; "
                "use host or sim"
            )
        self.target = target or self._default_target()

        self.devices = None if devices is None else _parse_devices(devices)
        self.max_memory = {} if max_memory is None else _parse_max_memory(max_memory)
        self.tensor_parallel = _parse_count("tensor_parallel", tensor_parallel)
        self.microbatches = _parse_count("microbatches", microbatches)
        self.freeze = _parse_flag("freeze", freeze)
        self.strict = _parse_flag("strict", strict)
        self.remarks = None if remarks is None else read_option("remarks", str(remarks))
        self.check_devices_exist(self.device_map or {})

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        known = inspect.signature(cls).parameters
        for key in keywords:
            if key not in known:
                raise Error(f"unknown option {key!r}; the options are {', '.join(known)}")
        return cls(**keywords)

    def _default_target(self) -> str:
        # As in accelerate, a map without a GPU means running on the CPU.
        wants_gpu = not self.device_map or any(isinstance(v, int) for v in self.device_map.values())
        return "cuda" if wants_gpu and self.usable_gpus() else "host"

    @property
    def places_weights(self) -> bool:
        """Whether these options, rather than the model as loaded, say where weights go."""
        return self.device_map is not None or self.strategy is not None or self.tensor_parallel > 1

    def check_devices_exist(self, device_map: DeviceMap) -> None:
        for key, device in device_map.items():
            if isinstance(device, int):
                last = (device + 1) * self.tensor_parallel - 1
                self._check_device(last, f"the device map puts {key!r} on device {last}")
        last = self.tensor_parallel - 1
        self._check_device(last, f"tensor_parallel={self.tensor_parallel} needs device {last}")

    def _check_device(self, device: int, need: str) -> None:
        if self.devices is not None and device >= len(self.devices):
            raise Error(f"{need}, but `devices` gives only {len(self.devices)}")
        if self.target == "cuda" and self.physical(device) >= self.gpus.count():
            raise Error(
                f"{need}, but there is no GPU {self.physical(device)}; "
                "`devices=[0, 0]` runs two logical devices on one GPU"
            )

    def check_gpus_are_usable(self, device_map: Mapping[str, Device]) -> None:
        for gpu in self.gpus_of(device_map) if self.target == "cuda" else ():
            if not choose_chip([capability := self.gpus.capability(gpu)]):
                raise Error(
                    f"GPU {gpu} has compute capability {capability[0]}.{capability[1]}, but "
                    "Partita needs 8.0; choose others with `devices`, or pass target='host'"
                )

    def gpus_of(self, device_map: Mapping[str, Device]) -> set[int]:
        stages = {stage for stage in device_map.values() if isinstance(stage, int)} or {0}
        width = self.tensor_parallel
        return {self.physical(stage * width + rank) for stage in stages for rank in range(width)}

    def default_map(self) -> DeviceMap:
        """Where a model goes that nothing places: on the current GPU, if Partita can use it."""
        if self.target != "cuda" or self.devices is not None or self.tensor_parallel > 1:
            return {}
        usable = self.usable_gpus()
        gpu = current_gpu() if current_gpu() in usable or not usable else usable[0]
        return {"": gpu} if gpu else {}

    def logical(self, gpu: int) -> int:
        """The device that stands for the GPU on which a tensor was found."""
        is_listed = self.target == "cuda" and self.devices is not None and gpu in self.devices
        return self.devices.index(gpu) if self.devices and is_listed else gpu

    def physical(self, device: int) -> int:
        return device if self.devices is None else self.devices[device]

    def torch_device(self, device: int) -> "torch.device":
        """Where PyTorch keeps the tensors of a logical device; a negative one is host memory."""
        import torch

        if self.target != "cuda" or device < 0:
            return torch.device("cpu")
        return torch.device("cuda", self.physical(device))

    def for_compiler(self) -> dict[str, str]:
        options = {"target": self.target}
        if self.freeze:
            options["freeze"] = "true"
        if self.freeze and self.max_memory:
            options["max-memory"] = json.dumps(self.max_memory)
        if self.tensor_parallel > 1:
            options["tensor-parallel"] = str(self.tensor_parallel)
        if self.microbatches > 1:
            options["microbatches"] = str(self.microbatches)
        if self.remarks:
            options["remarks"] = self.remarks
        return options

    def chip_for(self, device_map: Mapping[str, Device]) -> dict[str, str]:
        """The option for the newest chip whose code runs on all the GPUs in use."""
        if self.target == "sim" and os.environ.get("PARTITA_SIM_CHIP") == "sm_90":
            return {"chip": "sm_90a"}
        if self.target != "cuda":
            return {}
        self.check_gpus_are_usable(device_map)
        gpus = self.gpus_of(device_map)
        return {"chip": choose_chip(map(self.gpus.capability, gpus))}

    def for_planner(self, limits: Mapping[int, int]) -> dict[str, str]:
        """The further options that have the compiler plan a map."""
        assert self.strategy is not None
        options = {"device-map": self.strategy, "max-memory": json.dumps(limits)}
        if self.devices is not None or not limits:
            options["devices"] = str(self._device_count())
        stages = {str(d): d // self.tensor_parallel for d, limit in limits.items() if limit}
        return options | self.chip_for(stages)

    def _device_count(self) -> int:
        if self.devices is not None:
            return len(self.devices)
        if self.target == "cuda":
            return self.gpus.count()
        simulated = int(os.environ.get("PARTITA_SIM_DEVICES", "2"))
        return simulated if self.target == "sim" else self.tensor_parallel

    def free_memory(self, held_by_model: Callable[[int], int]) -> dict[int, int]:
        """Nine tenths of what each GPU can give the model, as in accelerate."""
        limits, usable = {}, self.usable_gpus() if self.target == "cuda" else ()
        for device in range(self._device_count() if self.target == "cuda" else 0):
            limits[device] = 0
            if (gpu := self.physical(device)) in usable:
                room = self.gpus.available_bytes(gpu) + held_by_model(device)
                sharers = 1 if self.devices is None else self.devices.count(gpu)
                limits[device] = room * 9 // 10 // sharers
        return limits

    def usable_gpus(self) -> list[int]:
        return [gpu for gpu in range(self.gpus.count()) if choose_chip([self.gpus.capability(gpu)])]


def _is_index(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= 0


def _parse_count(name: str, value: int) -> int:
    return int(read_option(name, repr(value)))


def _parse_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise Error(f"{name} must be True or False, not {value!r}")
    return value


def _parse_devices(devices: int | Sequence[int]) -> tuple[int, ...]:
    if isinstance(devices, int):
        return tuple(range(_parse_count("devices", devices)))
    if not isinstance(devices, Sequence) or not devices or not all(map(_is_index, devices)):
        raise Error(f"devices must be a count or a list of GPU indices, not {devices!r}")
    return tuple(devices)


def _parse_max_memory(max_memory: Mapping[int | str, float | str]) -> dict[int, int]:
    if not isinstance(max_memory, Mapping):
        raise Error(f"max_memory must map devices to sizes, not be {max_memory!r}")
    text = json.dumps({str(device): str(size) for device, size in max_memory.items()})
    limits = json.loads(read_option("max_memory", text))
    return dict(sorted((int(device), size) for device, size in limits.items()))
