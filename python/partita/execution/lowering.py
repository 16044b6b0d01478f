"""Lowers the forward and backward graphs that come from one Dynamo graph."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from partita.capture.aot import Compiled, subclass_parts
from partita.capture.caches import find_caches
from partita.capture.naming import ModelNames
from partita.capture.symbolic import fix_settings
from partita.errors import Error
from partita.execution.assembly import Assembler
from partita.execution.compilation import Compiler
from partita.execution.plan import UnsupportedOp, plan_graph
from partita.execution.planning import PlannedProgram
from partita.execution.repacking import RepackedProgram, would_gain
from partita.importer.function import Function, FunctionImporter, Split
from partita.importer.layout import Layout
from partita.importer.nodes import results_of, viewed_root
from partita.sharded.tensor import Sharded
from partita.training.backward import Backward, Primal

# The optimiser is not known here, so a plan leaves room for the two moments of Adam.
_GRADIENT_AND_STATE = 3


class GraphLowering:
    def __init__(
        self,
        inputs: Sequence[Any],
        batch_position: int | None,
        names: ModelNames,
        compiler: Compiler,
        on_unsupported: Callable[[list[UnsupportedOp]], None],
    ) -> None:
        """`batch_position` says which input to cut into microbatches, if any."""
        self._names, self._compiler, self._options = names, compiler, compiler.options
        self._residence, self._on_unsupported = compiler.residence, on_unsupported
        self._spread = self._residence.moves_weights
        self._batch_position = batch_position
        self._weight_names = [names.weight(value) for value in inputs]
        self._sharded = {
            position: value.parts.dim
            for position, value in enumerate(inputs)
            if isinstance(value, Sharded) and value.parts
        }
        self._residence.know(names.tensors)
        # The weights that the backward graph receives, by the names of their nodes.
        self._saved_weights: dict[str, str] = {}
        self._gradient_positions: list[int | None] = []
        self._primals: list[Primal] = []
        self._writes_weights = False
        self.writes_scratch = False
        """Whether nothing reads what the graph has written, if it then fails."""
        needs_gradient = (getattr(value, "requires_grad", False) for value in inputs)
        self._trained = [
            name
            for name, needs_one in zip(self._weight_names, needs_gradient)
            if name and needs_one and torch.is_grad_enabled()
        ]
        self._input_devices: list[torch.device | None] = []

    def forward(
        self, graph: fx.GraphModule, positions: dict[fx.Node, int], mutated: set[int]
    ) -> Compiled:
        self._writes_weights = any(self._weight_names[at] for at in mutated)
        if self._options.freeze:
            # A cache or a counter in a buffer is no frozen weight, for this graph or any other.
            self._compiler.changing.update(filter(None, (self._weight_names[at] for at in mutated)))
        weights = {
            node: name
            for node, position in positions.items()
            if (name := self._weight_names[position])
            and Layout.of(node.meta["val"]).is_static
            and name not in self._compiler.changing
        }
        for node, (position, part) in subclass_parts(graph).items():
            name = self._names.canonical.get(f"{self._weight_names[position]}.{part}")
            if name and position not in mutated and Layout.of(node.meta["val"]).is_static:
                weights[node] = name
        for node in graph.graph.output_node().all_input_nodes:
            root = viewed_root(node)
            if root in weights and _is_whole(node.meta["val"], root.meta["val"]):
                self._saved_weights[node.name] = weights[root]
        self._gradient_positions = [positions.get(node) for node in _inputs(graph)]
        self._primals = [
            Primal(None if at is None else self._weight_names[at], node.meta.get("val"))
            for node, at in zip(_inputs(graph), self._gradient_positions)
        ]
        batch = next((node for node, at in positions.items() if at == self._batch_position), None)
        splits = self._splits_of_state(graph.graph, positions)
        if self._options.target == "host" and self._options.tensor_parallel > 1:
            # These devices share their memory, so each reads an input, such as a mask, in place.
            read = (x for x, at in positions.items() if at not in mutated and x is not batch)
            splits = dict.fromkeys(read) | splits
        compiler = self._compiler
        # A model in eval mode may only have been called without `no_grad`.
        is_optional = (
            self._options.strategy and not self._names.is_training and not compiler.trained
        )
        for name in self._trained:
            compiler.trained.setdefault(name, _GRADIENT_AND_STATE)
        try:
            return self._lower(graph, weights, splits, batch)
        except Error:
            if not (is_optional and self._trained):
                raise
        compiler.trained.clear()
        return self._lower(graph, weights, splits, batch)

    def _splits_of_state(
        self, graph: fx.Graph, positions: Mapping[fx.Node, int]
    ) -> dict[fx.Node, Split]:
        """Under tensor parallelism, a cache enters and leaves in parts, as it is used."""
        if self._options.tensor_parallel == 1 or self._options.microbatches > 1:
            return {}
        is_differentiated = self._trained or (self._compiler.trained and torch.is_grad_enabled())
        splits: dict[fx.Node, Split] = {}
        if not is_differentiated:
            splits |= dict.fromkeys(find_caches(graph), "auto")
        return splits | {x: self._sharded[at] for x, at in positions.items() if at in self._sharded}

    def _splits_of_gradients(self, graph: fx.Graph) -> dict[fx.Node, Split]:
        """A gradient is split and laid out as its weight is."""
        splits: dict[fx.Node, Split] = {}
        for primal, gradient in zip(self._primals, results_of(graph)):
            split = self._residence.split_of(primal.weight_name or "")
            if gradient is not None and split is not None:
                gradient.meta["val"], splits[gradient] = primal.fake, split
        return splits

    def backward(self, graph: fx.GraphModule) -> Compiled:
        return Backward(graph, self._primals, self._lower_backward, self._compiler.replica)

    def expect_updates(self, updated: Sequence[str | None]) -> None:
        """For a graph that holds the gradients and the state of these weights itself."""
        self._trained = []
        self._compiler.trained |= dict.fromkeys(filter(None, updated), 0)
        self._refuse_offloaded(() if self._options.strategy else updated)

    def _refuse_offloaded(self, trained: Iterable[str | None]) -> None:
        names = self._names
        refused = [n for n in trained if n and self._compiler.is_offloaded(n, names.device_map)]
        refused += (n for n in self._weight_names if n and n in names.trainable_offloaded)
        if refused:
            rest = f" and {len(refused) - 3} more" if len(refused) > 3 else ""
            raise Error(
                f"an offloaded weight cannot be trained: {', '.join(refused[:3])}{rest}; "
                "give it a device, or set its requires_grad to False"
            )

    def _lower_backward(self, graph: fx.GraphModule) -> Compiled:
        gradients = zip(self._primals, results_of(graph.graph))
        trained = [p.weight_name for p, x in gradients if p.weight_name and x is not None]
        if trained and self._options.freeze:
            raise Error(
                f"freeze=True is for inference, but {trained[0]} is being trained; "
                "leave out freeze, or set the weights' requires_grad to False"
            )
        self._refuse_offloaded(trained)
        saved = self._saved_weights
        weights = {node: saved[node.name] for node in _inputs(graph) if node.name in saved}
        splits = self._splits_of_gradients(graph.graph)
        compiled = self._lower(graph, weights, splits, is_backward=True)
        if not self._spread:
            return compiled

        def deliver_gradients(*args: Any) -> list[Any]:
            return [
                gradient if gradient is None or at is None else gradient.to(self._input_devices[at])
                for gradient, at in zip(compiled(*args), self._gradient_positions)
            ]

        return deliver_gradients

    def move_weights(self, inputs: Sequence[Any]) -> None:
        """Brings each weight to the home that the compiler chose."""
        # The backward pass is compiled later, and may read a weight on more devices.
        for saved in self._saved_weights.values():
            self._residence.replicate(saved)
        for name, value in zip(self._weight_names, inputs):
            if name:
                self._residence.settle_before_guards(name, value)
        self._input_devices = [getattr(value, "device", None) for value in inputs]

    def copies_weights(self, inputs: Sequence[Any]) -> bool:
        """Whether a weight that Partita may not move lies elsewhere than at its home."""
        homes = (self._residence.homes.get(name or "") for name in self._weight_names)
        return not self._spread and any(
            x
            and not x.home.is_offloaded
            and not value.is_meta
            and value.device != x.torch_devices[0]
            for x, value in zip(homes, inputs)
        )

    def _lower(
        self,
        graph: fx.GraphModule,
        weights: dict[fx.Node, str],
        splits: Mapping[fx.Node, Split],
        batch: fx.Node | None = None,
        is_backward: bool = False,
    ) -> Compiled:
        def new_part() -> FunctionImporter:
            part = FunctionImporter(graph, weights, self._names)
            part.keep_split(splits, self._residence.held_splits())
            if self.writes_scratch:
                part.treat_state_as_scratch()
            if self._options.microbatches > 1:
                part.cut_into_microbatches(batch)
            return part

        def load(function: Function) -> RepackedProgram | PlannedProgram:
            return self._compiler.compile(function, self._names.canonical, is_backward, gains)

        gains = not (is_backward or self._writes_weights) and would_gain(graph.graph)
        fix_settings(graph.graph)
        plan = plan_graph(graph.graph, new_part)
        if plan.unsupported:
            self._on_unsupported(plan.unsupported)
        return Assembler(graph, load, self._spread).assemble(plan)


def _inputs(graph: fx.GraphModule) -> list[fx.Node]:
    return list(graph.graph.find_nodes(op="placeholder"))


def _is_whole(view: Tensor, weight: Tensor) -> bool:
    """Whether a view, such as a transpose, is stored exactly as the weight is."""
    layouts = Layout.of(view), Layout.of(weight)
    stored = {(layout.stored_shape, layout.dtype) for layout in layouts}
    return len(stored) == 1 and all(layout.is_dense for layout in layouts)
