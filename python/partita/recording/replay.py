"""Makes a recording callable: finds or traces its graph, and has that compiled."""

import functools
import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import sympy
import torch
from torch import Tensor, nn
from torch._C import _storage_address  # type: ignore[attr-defined]
from torch._guards import TracingContext, tracing

from partita.capture import interior
from partita.capture.aot import Compiled
from partita.capture.lent import any_is_lent, in_common_storages
from partita.capture.naming import ModelNames
from partita.execution.lowering import GraphLowering
from partita.options import Options
from partita.recording.arguments import Arguments
from partita.recording.encoding import Tree, tagged
from partita.recording.graphs import Graph
from partita.recording.keeping import KeptGraphs
from partita.recording.linking import Linked, link
from partita.recording.outcome import Scene
from partita.recording.record import Recording
from partita.recording.refusals import Declined
from partita.recording.running import interior_results
from partita.recording.symbols import Symbol, Symbols
from partita.recording.tape import Tape
from partita.recording.tracing import find_or_trace
from partita.recording.variation import Variation, expect_to_vary
from partita.recording.watch import Change
from partita.sharded.tensor import Sharded


class Backend(Protocol):
    options: Options
    traced_device: torch.device | None
    differentiated: Collection[int] | None

    def prepare_recording(self) -> None: ...

    def names_of(self, owners: Iterable[nn.Module], inputs: Sequence[Any]) -> ModelNames: ...

    def lowering_for(
        self, names: ModelNames, batch: int | None, inputs: Sequence[Any]
    ) -> GraphLowering: ...

    def compile_linked(
        self,
        linked: Linked,
        inputs: Sequence[Any],
        names: ModelNames,
        lowering_for: Callable[[Sequence[Any]], GraphLowering],
        inner: dict[int, interior.Interior],
    ) -> tuple[Compiled, Callable[[ModelNames, Sequence[Any]], None]]: ...

    def count_graph(self) -> None: ...


class Overlap(Exception):
    """An input that the call writes to shares its memory with another."""


class _Writes:
    def __init__(self, is_written: Sequence[bool], is_weight: Sequence[bool]) -> None:
        self._is_written = is_written if any(is_written) else ()
        self._is_read = [not x for x in is_written]
        self._may_be_lent = [not x for x in is_weight]

    def overlap(self, inputs: Sequence[Tensor]) -> bool:
        if not self._is_written:
            return False
        if any_is_lent(itertools.compress(inputs, self._may_be_lent)):
            positions = list(itertools.compress(itertools.count(), self._is_written))
            inputs = in_common_storages(inputs, positions)
        written = list(map(_storage_address, itertools.compress(inputs, self._is_written)))
        others = map(_storage_address, itertools.compress(inputs, self._is_read))
        return len(distinct := set(written)) < len(written) or not distinct.isdisjoint(others)


class _Program(NamedTuple):
    run: Compiled
    settle: Callable[[ModelNames, Sequence[Any]], None]
    """Brings the weights to where it reads them."""
    conditions: Sequence[Tree]
    writes: _Writes
    varying: Sequence[tuple[int, Sequence[int]]]
    """Results, and their dimensions that follow from sizes which are expected to vary."""


class Replay:
    def __init__(
        self,
        recording: Recording,
        program: _Program,
        match: Callable[[list[int]], Sequence[int] | None],
        arguments: Arguments,
        is_new_graph: bool,
    ) -> None:
        self._watch = recording.watch
        self._held, self._outcome = recording.held, recording.outcome
        self._program, self._match = program, match
        self.floats, self.is_new_graph = arguments.floats, is_new_graph
        self._others = arguments.others  # No other object can then have one of their ids.

    def difference(self) -> Change | str | None:
        """What has changed, other than in the arguments."""
        if change := self._watch.difference():
            return change
        return None if self._held.fit(self._held.fetch()) else "the type of one of its tensors"

    def bind(self, arguments: Arguments) -> Callable[[], Any] | None:
        """The call itself, if this recording fits it."""
        if arguments.floats != self.floats or (sizes := self._match(arguments.numbers)) is None:
            return None
        if self._watch.difference():
            return None
        if not self._held.fit(held := self._held.fetch()):
            return None
        inputs = arguments.tensors + held
        if self._program.writes.overlap(inputs):
            raise Overlap
        if self._outcome.changes_shared(arguments.objects, self._watch):
            raise Overlap
        return functools.partial(self._run, sizes, inputs, arguments.objects)

    def _run(self, sizes: Sequence[int], inputs: Sequence[Tensor], objects: Sequence[Any]) -> Any:
        results = self._program.run(*sizes, *inputs)
        for place, dims in self._program.varying:
            expect_to_vary(results[place], dims)
        return self._outcome.repeat(Scene(inputs, results, objects, sizes))


class Replays:
    """Makes those of one model, which share graphs and programs where their tapes are equal."""

    def __init__(self, backend: Backend, arguments_are_scratch: bool = False) -> None:
        """The flag says that the caller ignores what a failed call writes to its arguments."""
        self._backend, self._kept = backend, KeptGraphs()
        self._arguments_are_scratch = arguments_are_scratch
        self._programs: dict[Hashable, list[_Program]] = {}

    @property
    def device(self) -> torch.device | None:
        return self._backend.traced_device

    def prepare(self) -> None:
        self._backend.prepare_recording()

    def make(self, recording: Recording, variation: Variation, arguments: Arguments) -> Replay:
        tape, symbols = recording.tape, recording.symbols
        inputs = [*symbols.values, *arguments.tensors, *recording.held.fetch()]
        names = self._backend.names_of(recording.held.owners.values(), inputs)
        linking = functools.partial(self._link, tape=tape, recorded=symbols)
        with torch.inference_mode(False), torch._C._DisableAutocast():
            graph, linked = find_or_trace(self._kept, tape, symbols, self.device, linking)
            programs = self._programs.setdefault((id(graph), _placement(tape, names, inputs)), [])
            is_new_graph = not programs and bool(tape.steps)
            program = next((x for x in programs if symbols.satisfy(x.conditions)), None)
            if program is None:
                program = self._compile(graph, linked, recording, names, inputs)
                programs.append(program)
                if is_new_graph:
                    self._backend.count_graph()
            program.settle(names, inputs)
        recording.watch.seal()
        recording.held.seal()
        assumed = map(symbols.expression, (*graph.conditions, *program.conditions))
        match = variation.matcher(symbols, [*recording.conditions, *assumed])
        return Replay(recording, program, match, arguments, is_new_graph)

    def _link(self, graph: Graph, tape: Tape, recorded: Symbols) -> tuple[Linked, Symbols]:
        """For the sizes at hand. One row has better kernels, so a size of 1 becomes a number."""
        declared = [Symbol(2, x.value) if x.least == 1 else x for x in recorded.declared]
        symbols = Symbols(declared, fixed=recorded.ones)
        for condition in graph.conditions:
            symbols.assume(symbols.expression(condition))
        if self._backend.options.microbatches > 1:
            _share_sizes(tape, symbols)
        return link(graph, tape, symbols, self._backend.differentiated), symbols

    def _compile(
        self,
        graph: Graph,
        known: tuple[Linked, Symbols] | None,
        recording: Recording,
        names: ModelNames,
        inputs: Sequence[Any],
    ) -> _Program:
        backend, tape, recorded = self._backend, recording.tape, recording.symbols
        linked, symbols = known or self._link(graph, tape, recorded)
        pair, first = linked.graphs, len(symbols.values)
        is_written = [first + at in pair.mutations for at in range(len(tape.inputs))]
        writes = _Writes(is_written, [x.is_weight for x in tape.inputs])
        if writes.overlap(inputs[first:]):
            raise Declined("a written input shares its memory")
        floats = [at for at, x in enumerate(pair.results) if x.meta["val"].is_floating_point()]
        is_hooked = recording.skipped_requires_grad and backend.differentiated is None
        if is_hooked and not set(floats) <= set(linked.differentiable):
            raise Declined("a hook makes the results require gradients")
        batch = first + _batch(tape) if backend.options.microbatches > 1 and tape.steps else None
        varying = _varying_results(graph, tape, recorded)
        inner = interior_results(tape, recording.dependencies, linked.differentiable)
        first_held = len(inputs) - len(recording.held.fetch())
        is_scratch = (
            self._arguments_are_scratch and 0 <= max(pair.mutations, default=-1) < first_held
        )

        def lowering_for(values: Sequence[Any]) -> GraphLowering:
            lowering = backend.lowering_for(names, batch, values)
            lowering.writes_scratch = is_scratch
            return lowering

        with tracing(TracingContext(symbols.mode)), torch.set_grad_enabled(bool(pair.gradients)):
            run, settle = backend.compile_linked(linked, inputs, names, lowering_for, inner)

        conditions = [symbols.tree(x) for x in symbols.assumptions()]
        for at, term in enumerate(recorded.terms):
            if recorded.declared[at].least == 1:
                relation = sympy.Eq if at in recorded.ones else sympy.Gt
                conditions.append(recorded.tree(relation(term, 1, evaluate=False)))
        return _Program(run, settle, conditions, writes, varying)


def _placement(tape: Tape, names: ModelNames, inputs: Sequence[Any]) -> Hashable:
    """What a program depends on besides its graph."""
    weights = tuple(map(names.weight, inputs))
    tensors = [x for x, name in zip(inputs, weights) if isinstance(x, Tensor) and name is None]
    splits = tuple(x.parts and x.parts.dim if isinstance(x, Sharded) else () for x in tensors)
    devices = tuple(x.device for x in tensors if x.requires_grad)
    calls = dict.fromkeys(step.modules for step in tape.steps)
    modules = tuple(names.innermost(map(str, reversed(stack))) for stack in calls)
    return weights, splits, devices, modules, tuple(names.device_map.items())


def _batch(tape: Tape) -> int:
    """The first argument with a dimension that the call reads."""
    arguments = {x.value: at for at, x in enumerate(tape.inputs) if not x.is_weight}
    for value in (value for step in tape.steps for value in step.inputs):
        if value in arguments and len(tape.inputs[arguments[value]].type.shape) > 1:
            return arguments[value]
    raise Declined("there is no batch to cut")


def _share_sizes(tape: Tape, symbols: Symbols) -> None:
    """A loss tells only that logits and labels have equal products of sizes, which does not say
    which labels belong to a part of the batch."""

    def sizes(position: int) -> list[Any]:
        trees = tape.inputs[position].type.shape[1:]
        return [x if isinstance(x, int) else symbols.leaves["size"](x[1]) for x in trees]

    shared = sizes(_batch(tape)) if tape.steps else []
    for position in range(len(tape.inputs)):
        for dim, size in enumerate(sizes(position)):
            for other in (*shared[dim : dim + 1], *shared) if not isinstance(size, int) else ():
                if not isinstance(other, int) and other.node.hint == size.node.hint:
                    symbols.assume(sympy.Eq(size.node.expr, other.node.expr))
                    break


def _varying_results(graph: Graph, tape: Tape, symbols: Symbols) -> list[tuple[int, Sequence[int]]]:
    """So that a cache, which is made from such sizes, has symbols from the first step on."""
    if not any(symbol.least == 1 for symbol in symbols.declared):
        return []
    types = {
        value: graph.types[output.type]
        for use in graph.uses
        for value, output in zip(use.outputs, graph.blocks[use.block].outputs)
    }
    shapes = (types[value].shape[1:] for value in tape.results)
    dims = (
        [dim for dim, size in enumerate(shape) if any(tagged(size, "size"))] for shape in shapes
    )
    return [(place, found) for place, found in enumerate(dims) if found]
