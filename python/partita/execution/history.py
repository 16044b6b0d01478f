"""Remembers what a compiled model has done, for its report."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from partita.errors import Error
from partita.native.runtime import Executable, Program, Statistic
from partita.report import DeviceReport, Report


class Run(NamedTuple):
    executable: Executable
    mesh_size: int
    copied_bytes: int = 0
    """Of weights that Python had to copy for the call."""
    fallbacks: Sequence[str] = ()

    def collectives(self, devices: range) -> int:
        """Every device of a mesh takes part in each of its collectives."""
        counts = (self.executable.statistic(device, Statistic.COLLECTIVES) for device in devices)
        buckets = (self.executable.statistic(device, Statistic.PROCESS_SUMS) for device in devices)
        return sum(counts) // self.mesh_size + sum(buckets)


class History:
    def __init__(self) -> None:
        self.compilations = self.run_count = 0
        self.placement: dict[str, tuple[int, ...]] = {}
        self.left_to_pytorch: dict[str, None] = {}
        """The graph breaks and unsupported operators so far, in order."""
        self._device_count = 0
        self._final: Report | None = None
        self._runs: list[Run] = []

    def add_program(self, program: Program, canonical_names: Mapping[str, str]) -> None:
        self._device_count = max(self._device_count, program.device_count)
        users: dict[str, set[int]] = {}
        for weight in program.weights:
            users.setdefault(weight.name, set()).update(weight.users)
        for name, canonical in canonical_names.items():
            devices = {*self.placement.get(name, ()), *users.get(canonical, ())}
            self.placement[name] = tuple(sorted(devices))

    def forget_placement(self, names: Iterable[str]) -> None:
        """For weights that a new plan moves. The programs that ran with them are dropped."""
        self.placement |= dict.fromkeys(self.placement.keys() & set(names), ())
        self._runs = []

    def begin_call(self) -> None:
        self._runs = []

    def add_run(self, run: Run) -> None:
        global _latest
        _latest = self
        self.run_count += 1
        if self._final is None:  # A backward pass may outlive its model.
            self._runs.append(run)

    def _figures(self, device: int, statistic: Statistic) -> list[int]:
        return [run.executable.statistic(device, statistic) for run in self._runs]

    def _total(self, statistic: Statistic) -> int:
        return sum(sum(self._figures(device, statistic)) for device in range(self._device_count))

    def _device_report(self, device: int) -> DeviceReport:
        return DeviceReport(
            kernels=sum(self._figures(device, Statistic.KERNELS)),
            weight_bytes=self._runs[0].executable.parameters.bytes_on(device) if self._runs else 0,
            peak_bytes=max(self._figures(device, Statistic.PEAK_BYTES), default=0),
        )

    def traces(self) -> list[str]:
        """A timeline in Perfetto's JSON for each program of the last call."""
        return [run.executable.trace() for run in self._runs]

    def release_programs(self) -> None:
        """Lets the last report outlive the model without holding its memory."""
        self._final, self._runs = self.report(), []

    def report(self) -> Report:
        if self._final is not None:
            return self._final
        devices, runs = range(self._device_count), self._runs
        fallbacks = [x for run in runs for x in (*run.fallbacks, *run.executable.fallbacks())]
        return Report(
            compilations=self.compilations,
            placement=dict(self.placement),
            devices=[self._device_report(device) for device in devices],
            transfers=self._total(Statistic.TRANSFERS),
            transferred_bytes=self._total(Statistic.TRANSFER_BYTES),
            collectives=sum(run.collectives(devices) for run in runs),
            streamed_bytes=self._total(Statistic.STREAMED_BYTES)
            + sum(x.copied_bytes for x in runs),
            fallbacks=list(self.left_to_pytorch | dict.fromkeys(fallbacks)),
            drawings=[run.executable.drawing() for run in runs],
        )


_latest: History | None = None


def last_report() -> Report:
    """The report of the compiled model or function that ran last."""
    if _latest is None:
        raise Error("no compiled program has run yet")
    return _latest.report()
