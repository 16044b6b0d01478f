"""Compiles the functions of one model into programs that share its devices and weights."""

import functools
import json
from collections.abc import Mapping

from partita.adapters.ddp import Replica
from partita.device_map import DeviceMap, look_up
from partita.execution.history import History
from partita.execution.planning import PlannedMap, PlannedProgram, Planner, devices_of
from partita.execution.program import TensorProgram
from partita.execution.repacking import RepackedProgram, Repacking
from partita.execution.residence import Residence
from partita.importer.function import Function
from partita.native.compiler import compile_mlir
from partita.native.runtime import Program
from partita.options import Options


class Compiler:
    def __init__(self, options: Options, history: History, replica: Replica | None = None) -> None:
        self.options, self._history, self.replica = options, history, replica
        self.residence = Residence(options)
        self.trained: dict[str, int] = {}
        """The trained weights, and how many tensors like each a plan must leave room for."""
        self.changing: set[str] = set()
        """Under `freeze`, the weights that a graph writes. Later programs take them as inputs."""
        self._repacking = Repacking(options, history)
        self._settings = options.for_compiler()
        if replica:
            self._settings["bucket-bytes"] = str(replica.bucket_bytes)
        self._planner = Planner(options, self._settings, self.trained, self.residence, history)

    def compile(
        self,
        function: Function,
        canonical_names: Mapping[str, str],
        is_backward: bool,
        gains_by_repacking: bool,
    ) -> RepackedProgram | PlannedProgram:
        repacks = self.options.freeze
        if gains_by_repacking and not repacks:
            is_resident = not any(
                self.is_offloaded(x, function.device_map) for x in function.weights
            )
            weights = self.residence.tensors(function.weights)
            repacks = is_resident and not self.trained and self._repacking.has_room_for(weights)

        def build(planned: PlannedMap | None) -> RepackedProgram:
            make = functools.partial(self._build, function, canonical_names, is_backward, planned)
            return self._repacking.program(make, repacks)

        return self._planner.add(function, build) if self.options.strategy else build(None)

    def _build(
        self,
        function: Function,
        canonical_names: Mapping[str, str],
        is_backward: bool,
        planned: PlannedMap | None,
        repacks: bool,
    ) -> TensorProgram:
        options = self.options
        settings = self._settings | options.chip_for(
            devices_of(planned) if planned else function.device_map
        )
        if repacks != options.freeze:
            settings["freeze"] = json.dumps(repacks)
        if planned:
            settings["device-map"] = json.dumps(planned)
            settings["max-memory"] = json.dumps(self._planner.limits)
        program = Program(compile_mlir(function.text, settings))
        self._history.add_program(program, canonical_names)
        group = self.replica.group if self.replica else None
        built = TensorProgram(
            program, function, options, self.residence, self._history, group, repacks
        )
        # A backward pass reads views of the weights, which say nothing of where those rest.
        for name, operand in () if is_backward else built.weights.items():
            self.residence.add(name, operand)
        return built

    def is_offloaded(self, name: str, device_map: DeviceMap) -> bool:
        if name in self._planner.device_map:
            return not isinstance(self._planner.device_map[name], int)
        # As in accelerate, a map without a GPU runs on the CPU, where "cpu" is then no offload.
        has_gpu = any(isinstance(device, int) for device in device_map.values())
        return look_up(device_map, name) in (("cpu", "disk") if has_gpu else ("disk",))
