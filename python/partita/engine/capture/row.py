"""The graph of a decoder over one row of tokens, and the means to edit it."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import Tensor, fx
from torch._dispatch.python import enable_python_dispatcher
from torch.utils._sympy.functions import FloorDiv

from partita.importer.nodes import place_of
from partita.importer.sizes import Shape, expression, shape_of

aten, prims = torch.ops.aten, torch.ops.prims

COPIES = (aten.alias.default, aten.clone.default, aten._to_copy.default)
RESHAPES = (
    *(aten.view.default, aten._unsafe_view.default, aten.unsqueeze.default, aten.squeeze.dims),
    *(prims.squeeze.default, prims.split_dim.default, prims.collapse_view.default),
)


class Refusal(Exception):
    """Says why a model cannot be served, as a clause."""

    @classmethod
    def at(cls, node: fx.Node, reason: str) -> "Refusal":
        return cls(f"{reason}, at {place_of(node)}")


def shape(node: fx.Node) -> Shape:
    return tuple(x if isinstance(x, int) else _exact(x) for x in shape_of(node.meta["val"]))


@functools.lru_cache(maxsize=256)
def _exact(size: sympy.Expr) -> sympy.Expr:
    """A view with -1 leaves a size such as `tokens ** 2 // tokens`."""

    def divide(dividend: sympy.Expr, divisor: sympy.Expr) -> sympy.Expr:
        is_exact = sympy.denom(quotient := dividend / divisor) == 1
        return quotient if is_exact else FloorDiv(dividend, divisor)

    return size.replace(FloorDiv, divide)


def dtype(node: fx.Node) -> torch.dtype:
    fake: Tensor = node.meta["val"]
    return fake.dtype


def size(argument: Any) -> Any:
    """A number or an expression, for an argument that may be the node of a size."""
    return expression(argument.meta["val"]) if isinstance(argument, fx.Node) else argument


def arguments_of(node: fx.Node) -> dict[str, Any]:
    """By name, with the defaults."""
    target: Any = node.target
    defaults = {argument.name: argument.default_value for argument in target._schema.arguments}
    return defaults | dict(zip(defaults, node.args)) | dict(node.kwargs)


@dataclass
class Row:
    module: fx.GraphModule
    ids: fx.Node
    positions: fx.Node
    rows: fx.Node
    held: Mapping[fx.Node, Tensor]
    """The inputs that the model holds, and the graph's constants."""
    routing: str
    """In the module stack of the nodes that sort tokens by expert."""

    @property
    def graph(self) -> fx.Graph:
        return self.module.graph

    @property
    def tokens(self) -> sympy.Symbol:
        return shape(self.ids)[0]

    @property
    def logits(self) -> fx.Node:
        return self.graph.output_node().all_input_nodes[0]

    def is_routing(self, node: fx.Node) -> bool:
        return self.routing in node.meta.get("nn_module_stack", ())

    def calls(self, *targets: Any) -> list[fx.Node]:
        found = (x for t in targets for x in self.graph.find_nodes(op="call_function", target=t))
        return [node for node in found if not self.is_routing(node)]

    @contextlib.contextmanager
    def before(self, node: fx.Node) -> Iterator["Editor"]:
        with self.graph.inserting_before(node):
            yield Editor(node, self.ids.meta["val"].fake_mode)


class Editor:
    """Adds nodes that come from the same line and module as a given one."""

    def __init__(self, origin: fx.Node, mode: Any) -> None:
        self._origin, self._mode = origin, mode

    def __call__(self, target: Any, *args: Any, **kwargs: Any) -> fx.Node:
        node = self._origin.graph.call_function(target, args, kwargs)
        for key in self._origin.meta.keys() & {"nn_module_stack", "stack_trace"}:
            node.meta[key] = self._origin.meta[key]
        with self._mode, enable_python_dispatcher():
            node.meta["val"] = target(*fx.map_arg(args, lambda x: x.meta["val"]), **kwargs)
        return node

    def cast(self, x: fx.Node, wanted: torch.dtype) -> fx.Node:
        return x if dtype(x) == wanted else self(aten._to_copy.default, x, dtype=wanted)

    def reshape(self, x: fx.Node, *sizes: int) -> fx.Node:
        dense = self(aten.clone.default, x, memory_format=torch.contiguous_format)
        return self(aten.view.default, dense, list(sizes))
