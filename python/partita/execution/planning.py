"""Keeps one planned device map for all the functions of a model."""

import itertools
import json
import weakref
from collections.abc import Callable, Mapping, Sequence

from torch import Tensor

from partita.capture.dynamo import compile_lock
from partita.execution.history import History
from partita.execution.repacking import RepackedProgram
from partita.execution.residence import Residence
from partita.importer.function import Function, module_text
from partita.importer.sizes import evaluator
from partita.native.compiler import DoesNotFit, plan_mlir
from partita.native.runtime import OutOfMemory
from partita.options import Options

PlannedMap = dict[str, int | str]
"""A device, or "offload:N" for what rests on the host and is used on device N."""
Build = Callable[[PlannedMap], RepackedProgram]


def devices_of(planned: PlannedMap) -> dict[str, int]:
    return {name: int(str(home).rpartition(":")[2]) for name, home in planned.items()}


class Planner:
    """Hands the compiler's planner all of the functions, as one module."""

    def __init__(
        self,
        options: Options,
        settings: dict[str, str],
        trained: Mapping[str, int],
        residence: Residence,
        history: History,
    ) -> None:
        self._options, self._settings, self._trained = options, settings, trained
        self._residence, self._history = residence, history
        self.device_map: PlannedMap = {}
        self._programs: weakref.WeakValueDictionary[int, PlannedProgram]
        self._programs, self._numbers = weakref.WeakValueDictionary(), itertools.count()
        self._planned_for_training: set[str] = set()
        self.limits: Mapping[int, int] | None = None

    def add(self, function: Function, build: Build) -> "PlannedProgram":
        program = PlannedProgram(self, function, build)
        with compile_lock:
            self._programs[number := next(self._numbers)] = program
            is_covered = self.device_map and function.weights.keys() <= self.device_map.keys()
            try:
                if not is_covered or self._trained.keys() - self._planned_for_training:
                    self.plan(may_stay=True)
                program.output_devices = program.current().output_devices
            except BaseException:
                del self._programs[number]
                raise
        return program

    def plan(self, may_stay: bool) -> None:
        """With `may_stay`, the weights keep their homes if what is new fits beside them."""
        weights = {name for program in self._programs.values() for name in program.function.weights}
        homes = {name: home for name, home in self.device_map.items() if name in weights}
        placed = {n: x for n, x in homes.items() if isinstance(x, int) or n not in self._trained}
        # Autograd has recorded the GPU of each weight that a pending backward pass will reach.
        is_fixed = self._options.target == "cuda" and self._planned_for_training
        try:
            planned = self._plan_around(placed if may_stay or is_fixed else {})
        except DoesNotFit:
            if is_fixed or not (may_stay and placed):
                raise
            planned = self._plan_around({})

        self.device_map, self._planned_for_training = planned, set(self._trained)
        moved = {name for name, home in homes.items() if planned[name] != home}
        if moved:
            self._history.forget_placement(moved)
            for program in self._programs.values():
                program.drop()
            self._residence.evict(moved)

    def _plan_around(self, placed: PlannedMap) -> PlannedMap:
        options, programs = self._options, dict(self._programs)
        if self.limits is None:
            self.limits = options.max_memory or options.free_memory(self._residence.bytes_on)
        settings = self._settings | options.for_planner(self.limits)
        settings["sizes"] = json.dumps({f"f{n}": program.sizes for n, program in programs.items()})
        settings["trained"] = json.dumps(self._trained)
        settings["placed"] = json.dumps(placed)
        text = module_text({f"f{n}": program.function for n, program in programs.items()}, {})
        return plan_mlir(text, settings)


class PlannedProgram:
    """Stands for a program that is compiled again when the map changes."""

    def __init__(self, planner: Planner, function: Function, build: Build) -> None:
        self._planner, self.function, self._build = planner, function, build
        self.sizes = function.traced_sizes
        """The call that the map has to leave room for."""
        self.output_devices: Sequence[object] = ()
        self._program: RepackedProgram | None = None

    def drop(self) -> None:
        self._program = None

    def current(self) -> RepackedProgram:
        with compile_lock:
            if self._program is None:
                self._program = self._build(self._planner.device_map)
            return self._program

    def run(
        self, sizes: tuple[int, ...], inputs: Sequence[Tensor], weights: Sequence[Tensor]
    ) -> list[Tensor]:
        try:
            return (self._program or self.current()).run(sizes, inputs, weights)
        except OutOfMemory:  # Nothing has been launched.
            pass
        function, planned_sizes = self.function, self.sizes
        values = evaluator(function.free_symbols, list(function.symbols.values()))(*sizes)
        with compile_lock:
            self.sizes = dict(zip(function.symbols, values))
            try:
                self._planner.plan(may_stay=False)
            except BaseException:
                self.sizes = planned_sizes
                raise
            return self.current().run(sizes, inputs, weights)
