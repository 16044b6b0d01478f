"""Calls one compiled program on PyTorch's tensors."""

import ctypes
from collections.abc import Iterable, Sequence
from ctypes import c_int64, c_void_p
from typing import Any

import torch
from torch import Tensor

from partita.execution.frozen import fingerprint
from partita.execution.history import History, Run
from partita.execution.mapped import is_mapped
from partita.execution.operands import Operand, address
from partita.execution.residence import Residence, shard_in_place
from partita.forking import new_lock
from partita.importer.function import Function
from partita.importer.layout import Layout
from partita.importer.sizes import evaluator
from partita.native import runtime
from partita.native.process_group import ProcessGroup
from partita.options import Options
from partita.sharded.tensor import Sharded, leases_on_parameters, shares_memory, stored_tensors

_Slots = list[runtime.Tensor]


def _slots(
    infos: Sequence[runtime.TensorInfo], operands: Iterable[Operand]
) -> tuple[Any, list[_Slots]]:
    """A C array for the entries, and its elements for each operand."""
    array = (runtime.Tensor * len(infos))()
    groups = []
    for operand in operands:
        groups.append([array[entry.index] for entry in operand.entries])
        for slot, entry in zip(groups[-1], operand.entries):
            slot.dtype, slot.rank = entry.dtype, len(operand.layout.shape)
            slot.shape = (c_int64 * slot.rank)()
    return array, groups


def _set_shapes(
    groups: Sequence[_Slots], operands: Sequence[Operand], shapes: Sequence[Sequence[Any]]
) -> None:
    for slots, operand, shape in zip(groups, operands, shapes):
        for dimension, size in enumerate(operand.part_shape(tuple(shape))):
            for slot in slots:
                slot.shape[dimension] = size


class _Frame:
    """The C arguments of a call. Calls reuse frames, and write only what has changed."""

    def __init__(self, program: runtime.Program, owner: "TensorProgram") -> None:
        self.symbols = (c_int64 * len(program.symbols))()
        self.streams = (c_void_p * program.device_count)()
        call = self.call = runtime.Call(ctypes.sizeof(runtime.Call), symbols=self.symbols)
        weights = list(owner.weights.values())
        call.inputs, self.inputs = _slots(program.inputs, owner.inputs)
        call.outputs, self.outputs = _slots(program.outputs, owner.outputs)
        call.weights, self.weights = _slots(program.weights, weights)
        call.inputCount, call.outputCount = len(program.inputs), len(program.outputs)
        call.weightCount = len(program.weights)
        _set_shapes(self.weights, weights, [weight.layout.stored_shape for weight in weights])

        self.sizes: tuple[int, ...] | None = None
        self.output_geometry: Sequence[tuple[Sequence[int], Sequence[int]]] = ()
        self.weight_identities: object = None
        self.frozen_copies: object = None


class _Copy:
    """The parts that were made of a tensor that a program cannot use where it is."""

    def __init__(
        self, operand: Operand, tensor: Tensor, parts: Sequence[Tensor], size: int
    ) -> None:
        self.operand, self.tensor, self.parts, self.size = operand, tensor, parts, size

    def describe(self) -> str:
        operand, tensor = self.operand, self.tensor
        if operand.is_at_home(tensor):
            reason = "it is not dense and aligned"
        elif isinstance(tensor, Sharded):
            reason = "it is split in another way than this program needs"
        elif operand.is_whole:
            reason = f"it is on {tensor.device}, not on {operand.torch_devices[0]}"
        else:
            reason = "a view, an autograd graph or DDP keeps it from being split"
        return f"{operand.what} was copied, as {reason}"


class TensorProgram:
    """Takes the values of the function's free symbols, its inputs, and its weights."""

    def __init__(
        self,
        program: runtime.Program,
        function: Function,
        options: Options,
        residence: Residence,
        history: History,
        group: ProcessGroup | None = None,
        is_frozen: bool = False,
    ) -> None:
        self._program, self._options, self._residence = program, options, residence
        self._history, self._group, self._is_frozen = history, group, is_frozen
        self._loaded: Run | None = None
        self._lock = new_lock()
        self._frames: list[_Frame] = []

        def operands(
            what: str, infos: Sequence[runtime.TensorInfo], layouts: Sequence[Layout]
        ) -> list[Operand]:
            entries: list[list[runtime.TensorInfo]] = [[] for _ in layouts]
            for info in infos:
                entries[info.position].append(info)
            return [Operand(what, *pair, options) for pair in zip(entries, layouts)]

        self.inputs = operands("an input", program.inputs, function.inputs)
        self.outputs = operands("a result", program.outputs, function.outputs)
        named: dict[str, list[runtime.TensorInfo]] = {}
        for info in sorted(program.weights, key=lambda info: (info.split_index, info.device)):
            named.setdefault(info.name, []).append(info)
        self.weights = {
            name: Operand(f"the weight {name}", entries, function.weights[name], options)
            for name, entries in named.items()
        }
        places = {name: place for place, name in enumerate(function.weights)}
        self._weight_places = [places[name] for name in self.weights]
        self._written_places = [places[n] for n, x in self.weights.items() if x.is_written]
        self.output_devices = [output.torch_devices[0] for output in self.outputs]
        gpus = program.used_devices if options.target == "cuda" else ()
        self._gpus = [(logical, options.physical(logical)) for logical in gpus]
        self._evaluate_sizes = evaluator(
            function.free_symbols,
            [
                [function.symbols[name] for name in program.symbols],
                [layout.stored_shape for layout in function.inputs],
                [layout.stored_shape for layout in function.outputs],
                [(layout.shape, layout.strides) for layout in function.outputs],
            ],
        )

    def _load(self) -> Run:
        with self._lock:
            if self._loaded is None:
                arguments = self._program, self._residence.parameters, self._group
                try:
                    executable = runtime.Executable(*arguments)
                except runtime.OutOfMemory:  # Kernels load into memory that PyTorch may be caching.
                    torch.cuda.empty_cache()
                    executable = runtime.Executable(*arguments)
                self._loaded = Run(executable, self._options.tensor_parallel)
            return self._loaded

    def _bind_sizes(self, frame: _Frame, sizes: tuple[int, ...]) -> None:
        frame.sizes = None
        symbols, inputs, outputs, frame.output_geometry = self._evaluate_sizes(*sizes)
        frame.symbols[:] = symbols
        _set_shapes(frame.inputs, self.inputs, inputs)
        _set_shapes(frame.outputs, self.outputs, outputs)
        frame.sizes = sizes

    def _identify(self, weights: Sequence[Tensor]) -> object:
        """Differs whenever the weights have to be bound again."""
        for place in self._written_places:
            # This tells a program that has repacked them that they change.
            for part in stored_tensors(weights[place]):
                part.data_ptr()
        if self._is_frozen or self._options.tensor_parallel > 1:
            weights = [part for weight in weights for part in stored_tensors(weight)]
        return list(map(address, weights)), self._is_frozen and fingerprint(weights)

    def _bind_weights(self, frame: _Frame, weights: Sequence[Tensor]) -> list[_Copy]:
        frame.weight_identities = frame.frozen_copies = None
        named = {name: weights[place] for name, place in zip(self.weights, self._weight_places)}
        for name, weight in named.items():
            self._residence.settle_between_calls(name, weight)
        if self._is_frozen:
            resident = {n: x for n, x in named.items() if not self.weights[n].home.is_offloaded}
            self._residence.frozen.watch(resident, self._residence.parameters)
        copies = []
        for operand, weight, slots in zip(self.weights.values(), named.values(), frame.weights):
            parts, copied = operand.bind(weight)
            may_drop = operand.home.is_offloaded and not copied and is_mapped(weight)
            for slot, part in zip(slots, parts):
                slot.data = part.data_ptr() if operand.is_written else address(part)
                slot.memory = runtime.MAPPED_FILE if may_drop else runtime.DEVICE_MEMORY
            if copied:
                copies.append(_Copy(operand, weight, parts, copied))
        # A copy goes stale, so it is made again in each call, unless the weights are frozen.
        is_lasting = self._is_frozen and not any(x.operand.home.is_offloaded for x in copies)
        if (not copies or is_lasting) and not any(x.operand.is_written for x in copies):
            frame.weight_identities = self._identify(weights)
            frame.frozen_copies = [copy.parts for copy in copies]
        return copies

    def _bind_inputs(self, frame: _Frame, inputs: Sequence[Tensor]) -> list[_Copy]:
        copies = []
        for operand, tensor, slots in zip(self.inputs, inputs, frame.inputs):
            if operand.takes_as_it_is(tensor):
                slots[0].data = tensor.data_ptr()
                continue
            is_state = operand.is_written and not operand.is_whole
            if is_state and not operand.is_at_home(tensor) and not shares_memory(tensor):
                shard_in_place(tensor, operand)
            # Dynamo traces a number from Python's `random` in one dtype, and passes it in another.
            if not operand.layout.shape:
                tensor = tensor.to(operand.layout.dtype)
            parts, copied = operand.bind(tensor)
            for slot, part in zip(slots, parts):
                slot.data = part.data_ptr()
            if copied:
                copies.append(_Copy(operand, tensor, parts, copied))
        return copies

    def run(
        self, sizes: tuple[int, ...], inputs: Sequence[Tensor], weights: Sequence[Tensor]
    ) -> list[Tensor]:
        loaded = self._loaded or self._load()
        try:
            frame = self._frames.pop()
        except IndexError:
            frame = _Frame(self._program, self)

        leases_on_parameters.clear()
        if sizes != frame.sizes:
            self._bind_sizes(frame, sizes)
        is_bound = self._identify(weights) == frame.weight_identities
        weight_copies = [] if is_bound else self._bind_weights(frame, weights)
        input_copies = self._bind_inputs(frame, inputs)
        outputs = []
        for operand, slots, geometry in zip(self.outputs, frame.outputs, frame.output_geometry):
            output, addresses = operand.allocate(*geometry)
            outputs.append(output)
            for slot, start in zip(slots, addresses):
                slot.data = start

        # The program follows the work on these streams, and they wait for it. That also makes it
        # safe for PyTorch's allocator to reuse an operand's memory as soon as we return.
        if self._gpus:
            for logical, gpu in self._gpus:
                frame.streams[logical] = torch.cuda.current_stream(gpu).cuda_stream
            frame.call.streams = frame.streams

        try:
            loaded.executable.run(frame.call)
        finally:
            self._frames.append(frame)
        if weight_copies or input_copies:
            loaded = self._account_for(loaded, weight_copies, input_copies)
        self._history.add_run(loaded)
        return outputs

    def _account_for(self, run: Run, weights: Sequence[_Copy], inputs: Sequence[_Copy]) -> Run:
        """Passes on what the program wrote into copies, and notes the copies that cost."""
        written = [copy for copy in inputs if copy.operand.is_written]
        for copy in (*weights, *written):
            if copy.operand.is_written:
                copy.operand.write_back(copy.tensor, copy.parts)
        return run._replace(
            copied_bytes=sum(copy.size for copy in weights),
            fallbacks=[copy.describe() for copy in (*weights, *written)],
        )
