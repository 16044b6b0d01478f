"""Calls the programs of a linked graph, as one node of autograd if it has a backward pass."""

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from partita.capture import interior
from partita.capture.aot import Compiled
from partita.capture.writes import copy_back_only_parts, writes_to_views
from partita.errors import Error
from partita.execution.lowering import GraphLowering
from partita.importer.layout import Layout
from partita.importer.nodes import is_scalar, viewed_root
from partita.native.interrupts import uninterrupted
from partita.recording.linking import Linked
from partita.recording.tape import Tape
from partita.training.backward import is_tangent

aten = torch.ops.aten


def interior_results(
    tape: Tape, dependencies: Mapping[int, Sequence[int]], places: Sequence[int]
) -> dict[int, interior.Interior]:
    """The results from which others are computed."""
    later: dict[int, list[int]] = {}
    wanted = {tape.results[place]: place for place in places}
    for value, place in wanted.items() if len(wanted) > 1 else ():
        seen, pending = set(), list(dependencies.get(value, ()))
        while pending:
            if (source := pending.pop()) not in seen:
                seen.add(source)
                pending += dependencies.get(source, ())
        for source in seen.intersection(wanted) - {value}:
            later.setdefault(source, []).append(place)
    lines = {value: step.line for step in reversed(tape.steps) for value in step.outputs}
    return {
        wanted[value]: interior.Interior("{}:{}".format(*lines[value]), found)
        for value, found in later.items()
    }


def compile_linked(
    linked: Linked, lowering: GraphLowering, in_place: bool, inner: Mapping[int, interior.Interior]
) -> Compiled:
    """The result takes the values of the symbols and the inputs. Those are apart in memory."""
    pair, count = linked.graphs, len(linked.graphs.results)
    graph, inputs = pair.forward.graph, {at: node for node, at in pair.positions.items()}
    written = {inputs[at]: value for at, value in pair.mutations.items()}
    returned = {x: y for x, y in written.items() if not (in_place or writes_to_views(x, y))}
    taken = pair.backward.graph.find_nodes(op="placeholder")
    saved = [pair.saved[x] for x in taken if not is_tangent(x) and not is_scalar(x)]
    with graph.inserting_before(graph.output_node()):
        # The backward pass has to find a written input's old value.
        saved = [
            _add(graph, aten.clone.default, x) if viewed_root(x) in written else x for x in saved
        ]
        for target, value in written.items():
            if target not in returned:
                _add(graph, aten.copy_.default, target, value)
    graph.output_node().args = ((*pair.results, *saved, *returned.values()),)
    copy_back_only_parts(graph, in_place)
    forward = lowering.forward(pair.forward, pair.positions, set(pair.mutations))
    if written:
        positions = [pair.positions[target] for target in returned | written]
        forward = _writing(forward, positions, count + len(saved))
    if not linked.differentiable:
        return _without_autograd(forward)

    passes = _Passes(forward, torch.compiler.disable(lowering.backward(pair.backward)), linked)
    watched: list[interior.Watched] | None = None if inner else []

    def call(*inputs: Any) -> Sequence[Tensor]:
        nonlocal watched
        # The model may itself turn gradients on.
        with torch.enable_grad(), _without_autocast():
            results: Sequence[Tensor] = CompiledGraph.apply(passes, *inputs)
        node = results[linked.differentiable[0]].grad_fn
        if watched is None and node is not None:
            watched = interior.watched_results(inner, node, results)
        if watched and node is not None:
            interior.watch(watched, node, results)
        return results

    return call


def _add(graph: fx.Graph, target: Any, first: fx.Node, *others: fx.Node) -> fx.Node:
    node = graph.call_function(target, (first, *others))
    node.meta["val"] = first.meta["val"]
    return node


def _writing(forward: Compiled, positions: Sequence[int], count: int) -> Compiled:
    """Past `count`, the outputs are the new values that no program has put in place."""

    def call(*inputs: Any) -> Sequence[Tensor]:
        outputs: Sequence[Tensor] = forward(*inputs)
        written = [inputs[at] for at in positions]
        for target, value in zip(written, outputs[count:]):
            target.copy_(value)
        torch.autograd.graph.increment_version(written)
        return outputs[:count]

    return uninterrupted(call)


def _without_autocast() -> contextlib.AbstractContextManager[Any]:
    """For the operators that are left to PyTorch, whose casts are already in the graph."""
    return torch._C._DisableAutocast() if torch._C._is_any_autocast_enabled() else _NOTHING


_NOTHING = contextlib.nullcontext()


def _without_autograd(forward: Compiled) -> Compiled:
    def call(*inputs: Any) -> Any:
        if not (torch.is_grad_enabled() or torch._C._is_any_autocast_enabled()):
            return forward(*inputs)
        with torch.no_grad(), _without_autocast():
            return forward(*inputs)

    return call


class _Passes:
    def __init__(self, forward: Compiled, backward: Compiled, linked: Linked) -> None:
        pair = linked.graphs
        self.forward, self.backward, self.count = forward, backward, len(pair.results)
        self.differentiable = linked.differentiable
        self.is_constant = [place not in linked.differentiable for place in range(self.count)]
        taken = pair.backward.graph.find_nodes(op="placeholder")
        self.symbol_count = sum(map(is_scalar, taken))
        self.layouts = [Layout.of(node.meta["val"]) for node in taken if is_tangent(node)]


class CompiledGraph(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, passes: _Passes, *inputs: Any) -> tuple[Tensor, ...]:
        # Autograd forbids writes to a view that is made in here, and a saved one makes a cycle.
        outputs = [x.detach() if x._is_view() else x for x in passes.forward(*inputs)]
        results = outputs[: passes.count]
        ctx.passes, ctx.symbols = passes, inputs[: passes.symbol_count]
        ctx.save_for_backward(*outputs[passes.count :])
        ctx.mark_non_differentiable(*itertools.compress(results, passes.is_constant))
        # Autograd would pass zeros for each unused result, such as a language model's logits.
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> Any:
        passes, saved = ctx.passes, ctx.saved_tensors
        tangents = [
            None if (tangent := incoming[place]) is None else _laid_out(tangent, layout)
            for place, layout in zip(passes.differentiable, passes.layouts)
        ]

        def run() -> tuple[Tensor | None, ...]:
            with _without_autocast():
                return None, *passes.backward(*ctx.symbols, *tangents, *saved)

        if not torch.is_grad_enabled():
            return run()
        return _Once.apply(run, torch.empty(0, requires_grad=True))


def _laid_out(tangent: Tensor, layout: Layout) -> Tensor:
    if layout.is_row_major:
        return tangent.contiguous()
    return tangent.permute(layout.order).contiguous().permute(layout.inverse_order)


class _Once(torch.autograd.Function):
    """Gives gradients that refuse to be differentiated, where they would pass for constants."""

    @staticmethod
    def forward(ctx: Any, run: Callable[[], Any], anchor: Tensor) -> Any:
        return run()

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        raise Error("a compiled graph does not support double backward")
