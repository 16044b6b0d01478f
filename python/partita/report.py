"""What a compiled model did in its last call."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class DeviceReport:
    kernels: int
    """Kernels launched in the last call."""
    weight_bytes: int
    """What all of the model's programs keep on the device, each weight once."""
    peak_bytes: int
    """Weights, inputs, outputs and intermediate values."""


@dataclass(frozen=True, repr=False)
class Report:
    compilations: int
    """Graphs captured and compiled so far. A forward and its backward count once."""
    placement: Mapping[str, tuple[int, ...]]
    """The logical devices that use each parameter and buffer."""
    devices: Sequence[DeviceReport]
    transfers: int
    """Copies between devices in the last call."""
    transferred_bytes: int
    collectives: int
    streamed_bytes: int
    """Weights copied to a device during the last call."""
    fallbacks: Sequence[str]
    """Whatever ran another way than planned, and why."""
    drawings: Sequence[str]
    """For each program of the last call, an SVG picture of its stages, transfers and memory."""

    def __repr__(self) -> str:
        rows = [("device", "kernels", "weights", "peak memory")]
        rows += [
            (str(index), str(device.kernels), _size(device.weight_bytes), _size(device.peak_bytes))
            for index, device in enumerate(self.devices)
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)) for row in rows]
        totals = (
            f"compilations: {self.compilations}, transfers: {self.transfers}, "
            f"collectives: {self.collectives}"
        )
        totals += f", streamed: {_size(self.streamed_bytes)}" * bool(self.streamed_bytes)
        fallbacks = [f"fallback: {fallback}" for fallback in self.fallbacks]
        return "\n".join([*lines, totals, *describe_placement(self.placement), *fallbacks])


def _size(count: int) -> str:
    for exponent, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >> exponent:
            return f"{count / (1 << exponent):.1f} {unit}"
    return f"{count} B"


def _prefixes(name: str) -> Iterable[str]:
    parts = name.split(".")
    return (".".join(parts[:length]) for length in range(len(parts) + 1))


def describe_placement(placement: Mapping[str, tuple[int, ...]]) -> list[str]:
    """One line for each set of devices, with the largest modules that lie wholly on it."""
    used = {name: devices for name, devices in placement.items() if devices}
    found_under: dict[str, set[tuple[int, ...]]] = {}
    for name, devices in used.items():
        for prefix in _prefixes(name):
            found_under.setdefault(prefix, set()).add(devices)

    modules: dict[tuple[int, ...], dict[str, None]] = {}
    for name, devices in used.items():
        largest = next(prefix for prefix in _prefixes(name) if len(found_under[prefix]) == 1)
        modules.setdefault(devices, {})[largest or "the whole model"] = None
    return [
        f"device {' and '.join(map(str, devices))}: {', '.join(names)}"
        for devices, names in sorted(modules.items())
    ]
