"""Decides when programs read repacked copies of weights, and does without them when it must."""

import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, fx

from partita.execution.frozen import Unwatchable, find_unwatchable
from partita.execution.history import History
from partita.execution.program import TensorProgram
from partita.importer.sizes import hint
from partita.native.runtime import OutOfMemory
from partita.options import Options

aten = torch.ops.aten

# Fewer rows are bound by bandwidth, and smaller weights are read from the caches either way.
_LEAST_ROWS, _LEAST_BYTES = 16, 32 << 20
_SHARE_OF_MEMORY = 1 / 4


def would_gain(graph: fx.Graph) -> bool:
    def of(*operators: object) -> list[fx.Node]:
        return [x for op in operators for x in graph.find_nodes(op="call_function", target=op)]  # type: ignore[arg-type]

    rows = (hint(x.meta["val"].shape[0]) or 0 for x in of(aten.mm.default, aten.addmm.default))
    return bool(of(aten.convolution.default)) or max(rows, default=0) >= _LEAST_ROWS


def _available_bytes() -> int:
    """What the machine, and this process's control group, can still give."""
    found = re.search(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text())
    available, group = int(found[1]) << 10 if found else 0, Path("/sys/fs/cgroup")
    try:
        limit, used = (int((group / f"memory.{x}").read_text()) for x in ("max", "current"))
    except (OSError, ValueError):  # There is no limit.
        return available
    return min(available, limit - used)


class Repacking:
    """For the programs of one model."""

    def __init__(self, options: Options, history: History) -> None:
        self._options, self._history = options, history
        is_whole = options.tensor_parallel == 1 and options.strategy is None
        self.is_default = options.target == "host" and is_whole and not options.freeze
        self._programs: weakref.WeakSet[RepackedProgram] = weakref.WeakSet()

    def has_room_for(self, weights: Mapping[str, Tensor]) -> bool:
        """Whether to repack these without having been asked to."""
        size, limits = sum(x.nbytes for x in weights.values()), self._options.max_memory.values()
        # Whoever quantises a model is short of memory.
        is_quantized = any(x.dtype in (torch.uint8, torch.int8) for x in weights.values())
        if not self.is_default or is_quantized or size < _LEAST_BYTES:
            return False
        has_room = size <= _SHARE_OF_MEMORY * min([_available_bytes(), *limits])
        return has_room and find_unwatchable(weights) is None

    def program(self, build: Callable[[bool], TensorProgram], repacks: bool) -> "RepackedProgram":
        self._programs.add(program := RepackedProgram(self, build, repacks))
        return program

    def give_up(self, reason: Exception) -> bool:
        """Frees the copies. Returns whether there were any to free."""
        if self._options.freeze and isinstance(reason, OutOfMemory):
            return False
        repacked = [program for program in self._programs if program.repacks]
        self.is_default = False
        for program in repacked:
            program.stop_repacking()
        if repacked and self._options.freeze:
            self._history.left_to_pytorch[f"weights are not repacked, as {reason}"] = None
        return bool(repacked)


class RepackedProgram:
    """Stands for a TensorProgram that may repack, or that may need the memory of those that do."""

    def __init__(
        self, owner: Repacking, build: Callable[[bool], TensorProgram], repacks: bool
    ) -> None:
        self._owner, self._build, self.repacks = owner, build, repacks
        self._program: TensorProgram | None = build(repacks)
        self.output_devices = self._program.output_devices

    def stop_repacking(self) -> None:
        self._program, self.repacks = None, False

    def _current(self) -> TensorProgram:
        if (program := self._program) is None:
            program = self._program = self._build(False)
        return program

    def run(
        self, sizes: tuple[int, ...], inputs: Sequence[Tensor], weights: Sequence[Tensor]
    ) -> list[Tensor]:
        try:
            return self._current().run(sizes, inputs, weights)
        except (Unwatchable, OutOfMemory) as reason:  # Nothing has been launched.
            if not self._owner.give_up(reason) and isinstance(reason, OutOfMemory):
                raise
        return self._current().run(sizes, inputs, weights)
