"""Backward passes, each compiled for the gradients that arrive and the ones that must leave."""

import copy
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._guards import TracingContext, tracing

from partita.adapters.ddp import Replica
from partita.capture.aot import Compiled
from partita.capture.dynamo import compile_lock
from partita.training.nodes import Sequencer, add_input, add_node, average

aten = torch.ops.aten


class Primal(NamedTuple):
    """An input of the forward graph. The backward graph has a result for each."""

    weight_name: str | None
    fake: Any


def is_tangent(node: fx.Node) -> bool:
    return node.op == "placeholder" and str(node.target).startswith("tangents")


def drop_tangents(graph: fx.Graph, absent: Collection[fx.Node]) -> None:
    """Removes inputs of a backward graph, and what eager autograd would not run without them."""
    dead = set(absent)
    live = {node for node in graph.nodes if is_tangent(node)} - dead
    for node in list(graph.nodes):
        inputs = [x for x in node.all_input_nodes if x in dead]
        if node.op == "output":
            node.args = fx.map_arg(node.args, lambda result: None if result in dead else result)
        elif not any(x in live for x in node.all_input_nodes):
            if inputs and not isinstance(node.meta.get("val"), torch.SymInt | int):
                dead.add(node)
            elif inputs:  # A size, which is evaluated from its expression.
                node.args = ()
        elif (term := _sole_term(node, dead)) is not None:
            node.replace_all_uses_with(term)
            dead.add(node)
        else:
            live.add(node)
            with graph.inserting_before(node):
                for input in inputs:
                    zeros = add_node(graph, aten.full.default, [], 0, like=input.meta["val"])
                    node.replace_input_with(input, zeros)
    for node in reversed(list(graph.nodes)):
        if node in dead:
            graph.erase_node(node)
    graph.eliminate_dead_code()


def _sole_term(node: fx.Node, dead: Collection[fx.Node]) -> fx.Node | None:
    """The other term of a sum of two gradients, of which one is dead."""
    if node.target is not aten.add.Tensor or node.kwargs:
        return None
    terms = [x for x in node.all_input_nodes if x not in dead]
    if len(node.all_input_nodes) != 2 or len(terms) != 1:
        return None
    term, total = terms[0].meta["val"], node.meta["val"]
    is_alike = term.dtype == total.dtype and str(term.shape) == str(total.shape)
    return terms[0] if is_alike else None


class Backward:
    """Takes the inputs of a backward graph, with None for the gradient of an unused result."""

    def __init__(
        self,
        module: fx.GraphModule,
        primals: Sequence[Primal],
        lower: Callable[[fx.GraphModule], Compiled],
        replica: Replica | None,
    ) -> None:
        self._module, self._primals, self._lower, self._replica = module, primals, lower, replica
        self._context = TracingContext.try_get()
        inputs = module.graph.find_nodes(op="placeholder")
        self._tangents = [place for place, node in enumerate(inputs) if is_tangent(node)]
        self._results = {primal.weight_name: place for place, primal in enumerate(primals)}
        self._variants: dict[Hashable, Compiled] = {}

    def __call__(self, *args: Any) -> Sequence[Tensor | None]:
        absent = frozenset(place for place in self._tangents if args[place] is None)
        present = [arg for place, arg in enumerate(args) if place not in absent]
        earlier = self._replica.begin_backward(self._results) if self._replica else {}
        averaged = tuple((name, gradient is not None) for name, gradient in earlier.items())
        if (absent, averaged) not in self._variants:
            with compile_lock, tracing(self._context):
                if (absent, averaged) not in self._variants:
                    self._variants[absent, averaged] = self._compile(absent, averaged)
        accumulated = [gradient for gradient in earlier.values() if gradient is not None]
        gradients: Sequence[Tensor | None] = self._variants[absent, averaged](
            *present, *accumulated
        )
        if self._replica:
            self._replica.end_backward({name: gradients[self._results[name]] for name in earlier})
        return gradients

    def _compile(self, absent: Collection[int], averaged: Sequence[tuple[str, bool]]) -> Compiled:
        graph = copy.deepcopy(self._module.graph)
        inputs = graph.find_nodes(op="placeholder")
        drop_tangents(graph, [inputs[place] for place in absent])
        if averaged:
            self._add_averages(graph, averaged)
        return self._lower(fx.GraphModule(self._module, graph))

    def _add_averages(self, graph: fx.Graph, averaged: Sequence[tuple[str, bool]]) -> None:
        assert self._replica is not None
        fakes = {name: self._primals[self._results[name]].fake for name, _ in averaged}
        earlier = {name: add_input(graph, fakes[name]) for name, has_one in averaged if has_one}
        results: list[fx.Node | None] = list(graph.output_node().args[0])  # type: ignore[arg-type]
        sequencer = Sequencer(graph)
        for name, fake in fakes.items():
            if (gradient := results[self._results[name]]) is None:
                continue
            with sequencer.after([gradient]):
                operands = (gradient, earlier.get(name), self._replica.size)
                results[self._results[name]] = add_node(
                    graph, average, *operands, like=fake, near=name
                )
        graph.output_node().args = (tuple(results),)
