"""Joins compiled programs, and whatever is left to PyTorch, into one callable."""

import operator
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch import Tensor, fx
from torch.utils import _pytree as pytree

from partita.errors import Error
from partita.execution.plan import ASSERTIONS, Plan, choose_outputs
from partita.execution.planning import PlannedProgram
from partita.execution.repacking import RepackedProgram
from partita.importer.builder import HostInput
from partita.importer.function import Function, FunctionImporter
from partita.importer.layout import as_pairs
from partita.importer.nodes import is_complex, is_scalar, place_of
from partita.importer.sizes import evaluator, expression


class Assembler:
    """Builds an FX graph that takes and gives what the planned one does.

    With `spread`, results stay on the devices that made them, though tracing saw them on one.
    """

    def __init__(
        self,
        source: fx.GraphModule,
        load: Callable[[Function], RepackedProgram | PlannedProgram],
        spread: bool,
    ) -> None:
        self._source, self._load, self._spread = source, load, spread
        self._graph = fx.Graph()
        self._values: dict[fx.Node, fx.Node] = {}
        # For each symbol, a function that adds the node which reads its value.
        self._readers: dict[sympy.Symbol, Callable[[], fx.Node]] = {}

    def assemble(self, plan: Plan) -> Callable[..., Any]:
        for step in plan.steps:
            if isinstance(step, FunctionImporter):
                self._add_part(step)
            else:
                self._add_node(step)
        self._graph.output(fx.map_arg(self._source.graph.output_node().args[0], self._value))
        return fx.GraphModule(self._source, self._graph).forward

    def _call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> fx.Node:
        return self._graph.call_function(function, args, kwargs)

    def _value(self, node: fx.Node) -> Any:
        if node not in self._values:
            if is_scalar(node):
                self._values[node] = self._evaluate(expression(node.meta["val"]))
            else:  # A constant, or a view that no program wrote out.
                self._values[node] = self._graph.node_copy(node, self._value)
        return self._values[node]

    def _evaluate(self, value: Any) -> Any:
        if not isinstance(value, sympy.Basic):
            return value
        if isinstance(value, sympy.Symbol):
            return self._readers[value]()
        symbols = sorted(value.free_symbols, key=str)
        return self._call(evaluator(symbols, value), *map(self._evaluate, symbols))

    def _add_node(self, node: fx.Node) -> None:
        if node.target in ASSERTIONS:
            condition, *message = fx.map_arg(node.args, self._value)
            self._call(
                _check,
                condition,
                f"{place_of(node)}: {''.join(map(str, message)) or 'check failed'}",
            )
            return
        # A write has to reach the tensor itself, wherever that is, and not a copy.
        is_write = node.target is torch.ops.aten.copy_.default
        copy = self._graph.node_copy(node, self._value if is_write else self._operand)
        self._values[node] = copy
        self._bind_symbols(node.meta.get("val"), copy)

    def _operand(self, node: fx.Node) -> Any:
        fake, value = node.meta.get("val"), self._value(node)
        if self._spread and isinstance(fake, Tensor):
            return self._graph.call_method("to", (value, fake.device))
        return value

    def _bind_symbols(self, fake: Any, node: fx.Node) -> None:
        def bind(size: Any, reader: Callable[[], fx.Node]) -> None:
            if isinstance(symbol := expression(size), sympy.Symbol):
                self._readers.setdefault(symbol, reader)

        def ask(method: str, *args: int) -> Callable[[], fx.Node]:
            return lambda: self._graph.call_method(method, (node, *args))

        if not isinstance(fake, Tensor):
            bind(fake, lambda: node)
        elif fake.layout == torch.strided:
            for dimension in range(fake.dim()):
                bind(fake.shape[dimension], ask("size", dimension))
                bind(fake.stride(dimension), ask("stride", dimension))
            bind(fake.storage_offset(), ask("storage_offset"))

    def _add_part(self, part: FunctionImporter) -> None:
        def is_used(node: fx.Node) -> bool:
            return any(user not in part.nodes and _reads_values(user) for user in node.users)

        outputs = choose_outputs(part, is_used)
        function = part.finish(outputs)
        if not outputs and not part.has_updates:
            # Draws advance the generator all the same.
            for source in function.input_sources:
                if isinstance(source, HostInput):
                    self._input(source)
            return
        program = self._load(function)
        results = self._call(
            program.run,
            tuple(map(self._evaluate, function.free_symbols)),
            tuple(map(self._input, function.input_sources)),
            tuple(self._input(function.weight_sources[name]) for name in function.weights),
        )
        for index, node in enumerate(outputs):
            result, wanted = self._call(operator.getitem, results, index), node.meta["val"].device
            if not self._spread and program.output_devices[index] != wanted:
                result = self._graph.call_method("to", (result, wanted))
            if is_complex(node):
                result = self._call(torch.view_as_complex, result)
            self._values[node] = result

    def _input(self, source: fx.Node | HostInput) -> Any:
        if isinstance(source, fx.Node):
            value = self._value(source)
            return self._call(as_pairs, value) if is_complex(source) else value
        args, kwargs = pytree.tree_map(self._evaluate, (source.args, source.kwargs))
        return self._call(source.function, *args, **kwargs)


def _reads_values(user: fx.Node) -> bool:
    """False for the likes of `sym_size`, which are evaluated without their operand."""
    return not is_scalar(user) or getattr(user.target, "__name__", "").split(".")[0] not in (
        "sym_size",
        "sym_stride",
        "sym_numel",
        "sym_storage_offset",
    )


def _check(condition: Tensor | bool, message: str) -> None:
    if not condition:
        raise Error(message)
