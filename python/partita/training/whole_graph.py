"""Joins a forward graph, its backward graph and an optimiser's updates into one."""

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from partita.capture.aot import Differentiated
from partita.importer.nodes import viewed_root
from partita.training import optimizers
from partita.training.backward import is_tangent
from partita.training.nodes import Sequencer, add_input, add_node, average, materialize

aten = torch.ops.aten


class Update(NamedTuple):
    """What is compiled in of one parameter's update."""

    position: int
    """Among the inputs of the Dynamo graph."""
    state_keys: tuple[str, ...]
    cohort: int
    """Which of the tensors of numbers it uses."""
    flag: bool


class WholeGraph:
    """Takes the forward graph's inputs, each update's state, and each cohort's numbers.

    It returns the forward graph's results. `writes` has the new value of each input that changes.
    """

    def __init__(self, pair: Differentiated, names: Sequence[str | None]) -> None:
        """`names` has the name of each input of the Dynamo graph that is a weight."""
        self.graph, self._names = fx.Graph(), names
        self._values: dict[fx.Node, fx.Node] = {}
        self._copy_forward(pair)
        self.inputs = {at: self._values[node] for node, at in pair.positions.items()}
        self.writes = {self.inputs[at]: self._values[x] for at, x in pair.mutations.items()}
        self._gradients = self._copy_backward(pair)
        self.graph.output(fx.map_arg(pair.results, self._values.__getitem__))

    def _copy_forward(self, pair: Differentiated) -> None:
        roots = {viewed_root(node) for node in pair.saved.values()}
        for node in pair.forward.graph.nodes:
            if node.op == "output":
                continue
            self._values[node] = self.graph.node_copy(node, self._values.__getitem__)
            if node in roots and node.op == "call_function":
                self._values[node] = self._materialize(self._values[node])

    def _materialize(self, node: fx.Node) -> fx.Node:
        if not isinstance(node.meta.get("val"), Tensor):
            return node
        kept = self.graph.call_function(materialize, (node,))
        kept.meta = dict(node.meta)
        return kept

    def _copy_backward(self, pair: Differentiated) -> dict[int, fx.Node]:
        @functools.cache
        def recall(node: fx.Node) -> fx.Node:
            """A saved value behind a barrier, so that nothing is shared with the forward pass."""
            if viewed_root(node) is not node:
                base = node.all_input_nodes[0]
                return self.graph.node_copy(
                    node, lambda x: recall(x) if x is base else self._values[x]
                )
            value, fake = self._values[node], node.meta.get("val")
            is_weight = node in pair.positions and self._names[pair.positions[node]]
            if is_weight or not (isinstance(fake, Tensor) and fake.is_floating_point()):
                return value
            return self._materialize(value)

        own: dict[fx.Node, fx.Node] = {}

        def value_of(node: fx.Node) -> fx.Node:
            return own[node] if node in own else recall(pair.saved[node])

        for node in pair.backward.graph.nodes:
            if is_tangent(node):
                own[node] = add_node(self.graph, aten.full.default, [], 1, like=node.meta["val"])
            elif node.op not in ("placeholder", "output"):
                own[node] = self.graph.node_copy(node, value_of)
        return {position: value_of(node) for position, node in pair.gradients.items()}

    def add_updates(
        self,
        method: optimizers.Method,
        updates: Sequence[Update],
        numbers: Sequence[Any],
        processes: dict[int, int],
        max_grad_norm: float | None,
    ) -> None:
        """`numbers` has a fake tensor for each cohort.

        `processes` has the positions to average, in order, and over how many.
        """
        graph = self.graph
        states = [
            [add_input(graph, self.inputs[update.position].meta["val"]) for _ in update.state_keys]
            for update in updates
        ]
        tables = [add_input(graph, fake) for fake in numbers]
        gradients = {update.position: self._gradients[update.position] for update in updates}
        sequencer = Sequencer(graph)
        for position, count in processes.items():
            with sequencer.after([gradients[position]]):
                gradients[position] = self._add(position, average, gradients[position], None, count)
        # A gradient that is fused into its update would keep that from running in place.
        for position in gradients.keys() - processes.keys():
            with sequencer.after([gradients[position]], in_order=False):
                gradients[position] = self._add(position, materialize, gradients[position])
        if max_grad_norm is not None:
            with graph.inserting_before(graph.output_node()):
                self._clip(gradients, max_grad_norm, tables[0].meta["val"])

        # An update follows its gradient closely, which frees that, unless it would have to wait.
        sequencer, waits = Sequencer(graph), [graph.output_node().prev] if processes else []
        for update, state in zip(updates, states):
            weight, gradient = self.inputs[update.position], gradients[update.position]
            with sequencer.after([gradient, *_readers(weight), *waits], in_order=False):
                operands = (weight, gradient, state, tables[update.cohort], update.flag)
                results = self._add(update.position, method.rule, *operands)
                results.meta["val"] = [weight.meta["val"]] * (1 + len(state))
                for index, target in enumerate([weight, *state]):
                    self.writes[target] = self._add(
                        update.position, operator.getitem, results, index
                    )

    def _add(self, position: int, target: Any, *args: Any) -> fx.Node:
        """A node whose result is like a parameter, and on its device."""
        like = self.inputs[position].meta["val"]
        return add_node(self.graph, target, *args, like=like, near=self._names[position])

    def _clip(self, gradients: dict[int, fx.Node], limit: float, like: Tensor) -> None:
        scalar, total = like.new_empty(()), None
        for position in sorted(gradients):
            total = self._add(position, optimizers.add_squares, gradients[position], total)
            total.meta["val"] = scalar
        factor = add_node(self.graph, optimizers.clipping_factor, total, limit, like=scalar)
        for position, gradient in gradients.items():
            gradients[position] = self._add(position, optimizers.scale, gradient, factor)

    def finish(self) -> None:
        """Ends the graph with the writes."""
        with self.graph.inserting_before(self.graph.output_node()):
            for target, value in self.writes.items():
                add_node(self.graph, aten.copy_.default, target, value, like=target.meta["val"])
        # By default, a draw that nothing uses would go too.
        self.graph.eliminate_dead_code(fx.Node.is_impure)


def _readers(node: fx.Node) -> Iterator[fx.Node]:
    """The nodes that use an input, through any views."""
    for user in node.users:
        if user.op != "output":
            yield user
            if viewed_root(user) is not user:
                yield from _readers(user)
