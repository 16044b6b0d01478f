"""Reports on a call, from the runtime's counts before and after it."""

from dataclasses import dataclass
from typing import NamedTuple

from partita.engine.loading import Loaded
from partita.native import engine as native
from partita.native.runtime import Statistic
from partita.report import DeviceReport, Report

_COUNTED = (
    Statistic.KERNELS,
    Statistic.TRANSFERS,
    Statistic.TRANSFER_BYTES,
    Statistic.COLLECTIVES,
    Statistic.STREAMED_BYTES,
)
Counts = dict[Statistic, list[int]]
"""For each device."""


@dataclass(frozen=True, repr=False)
class EngineReport(Report):
    reused_tokens: int
    """Tokens of the last call's prompts that were found in the cache."""

    def __repr__(self) -> str:
        return f"{super().__repr__()}\nreused tokens: {self.reused_tokens}"


class CallCounts(NamedTuple):
    before: Counts
    after: Counts
    reused_tokens: int

    def of(self, statistic: Statistic) -> list[int]:
        return [b - a for a, b in zip(self.before[statistic], self.after[statistic], strict=True)]


def read_counts(engine: native.Engine) -> Counts:
    devices = range(engine.device_count)
    return {kind: [engine.statistic(device, kind) for device in devices] for kind in _COUNTED}


def make_report(loaded: Loaded, call: CallCounts) -> EngineReport:
    engine, program = loaded.engine, loaded.models[0].program
    users: dict[str, set[int]] = {}
    for weight in program.weights:
        if not weight.is_global:
            users.setdefault(weight.name, set()).update(weight.users)
    for alias, name in loaded.images[0].aliases.items():
        users[alias] = users.get(name, set())
    sizes = Statistic.WEIGHT_BYTES, Statistic.PEAK_BYTES
    executables = engine.executables()
    return EngineReport(
        compilations=sum(image.compilations for image in loaded.images),
        placement={name: tuple(sorted(devices)) for name, devices in users.items()},
        devices=[
            DeviceReport(kernels, *(engine.statistic(device, size) for size in sizes))
            for device, kernels in enumerate(call.of(Statistic.KERNELS))
        ],
        transfers=sum(call.of(Statistic.TRANSFERS)),
        transferred_bytes=sum(call.of(Statistic.TRANSFER_BYTES)),
        collectives=sum(call.of(Statistic.COLLECTIVES)) // engine.mesh_size,
        streamed_bytes=sum(call.of(Statistic.STREAMED_BYTES)),
        fallbacks=list(dict.fromkeys(line for x in executables for line in x.fallbacks())),
        drawings=[executable.drawing() for executable in executables],
        reused_tokens=call.reused_tokens,
    )
