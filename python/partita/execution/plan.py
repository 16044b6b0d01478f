"""Cuts a functional graph into the parts that Partita compiles and the rest."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from partita.importer.function import FunctionImporter
from partita.importer.layout import Layout
from partita.importer.nodes import is_scalar, place_of, viewed_root
from partita.importer.registry import Unsupported
from partita.importer.writes import WritesInPlace

aten = torch.ops.aten

# They compute nothing, and are checked once the graph has run, or before it writes to an input.
ASSERTIONS = (aten._assert_async.msg, aten._assert_async.default, aten._assert_scalar.default)


@dataclass(frozen=True)
class UnsupportedOp:
    name: str
    place: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name} at {self.place}" + (f" ({self.reason})" if self.reason else "")


def list_unsupported(operators: list[UnsupportedOp]) -> str:
    return "these operators are not supported:" + "".join(f"\n  {op}" for op in operators)


@dataclass
class Plan:
    """A step is a part to compile, or a node for PyTorch to run."""

    steps: list[FunctionImporter | fx.Node] = field(default_factory=list)
    unsupported: list[UnsupportedOp] = field(default_factory=list)


def plan_graph(
    graph: fx.Graph,
    new_part: Callable[[], FunctionImporter],
    updates: Mapping[fx.Node, fx.Node] | None = None,
) -> Plan:
    """`updates` has the new value of each written input, unless `copy_` nodes give them."""
    copies: Any = graph.find_nodes(op="call_function", target=aten.copy_.default)
    writes = WritesInPlace(graph, updates or dict(node.args[:2] for node in copies))
    # A program takes a dense copy of a tensor with gaps, so it gets only the parts that it reads.
    in_parts = (viewed_root(x.args[0]) for x in copies if x.args[0].op != "placeholder")
    with_gaps = {node for node in in_parts if not Layout.of(node.meta["val"]).is_dense}
    plan, part = Plan(), new_part()
    has_writes = bool(graph.find_nodes(op="call_function", target=aten.copy_.default))
    epilogue = []
    in_pytorch: set[fx.Node] = set()

    def leave_to_pytorch(node: fx.Node) -> None:
        plan.steps.append(node)
        in_pytorch.add(node)

    for node in graph.nodes:
        if node.op == "placeholder":
            leave_to_pytorch(node)
        elif node.op != "call_function" or (is_scalar(node) and not _reads_tensor(node)):
            continue
        elif node.target in ASSERTIONS:
            if not has_writes:
                epilogue.append(node)
            elif part.require(node):
                epilogue.append(node)  # As its user, this keeps the checked condition alive.
            else:
                plan.steps.append(node)
        elif node.target is aten.copy_.default:
            if node.all_input_nodes[0].op != "placeholder" or not part.update(node):
                epilogue.append(node)
        elif (_only_unpacks(node) or viewed_root(node) in with_gaps) and node.args[0] in in_pytorch:
            leave_to_pytorch(node)
        else:
            try:
                part.add(node)
                writes.refine(node, part.nodes)
            except Unsupported as refusal:
                plan.unsupported.append(UnsupportedOp(_name(node), place_of(node), str(refusal)))
                plan.steps.append(part)
                part = new_part()
                leave_to_pytorch(node)
    plan.steps += [part, *epilogue]
    plan.unsupported = list(dict.fromkeys(plan.unsupported))
    return plan


def _reads_tensor(node: fx.Node) -> bool:
    """Other scalars follow from sizes, and are evaluated from their expressions."""
    if node.target is aten._local_scalar_dense.default:
        return True
    return bool(node.meta.get("unbacked_bindings")) or node.target is operator.getitem


def _only_unpacks(node: fx.Node) -> bool:
    if node.target is aten._local_scalar_dense.default:
        # This is how Dynamo passes a Python float.
        return isinstance(source := node.args[0], fx.Node) and source.op == "placeholder"
    return node.target is operator.getitem


def _name(node: fx.Node) -> str:
    # An operator that writes to its arguments comes wrapped, as the first argument of another.
    for candidate in (node.target, *node.args[:1]):
        if isinstance(candidate, torch._ops.OpOverload):
            return str(candidate).removesuffix(".default")
    return str(getattr(node.target, "__name__", node.target))


def choose_outputs(part: FunctionImporter, is_used: Callable[[fx.Node], bool]) -> list[fx.Node]:
    """The values that a part must write out, given which of its nodes are used outside it.

    Views of an input, and views that share a base, must alias as they do in eager PyTorch. They
    are left out, to be taken again from their base.
    """
    by_root: dict[fx.Node, list[fx.Node]] = {}
    for node in filter(is_used, part.nodes):
        by_root.setdefault(viewed_root(node), []).append(node)
    return [
        views[0] if len(views) == 1 and isinstance(views[0].meta["val"], torch.Tensor) else root
        for root, views in by_root.items()
        if root in part.nodes
    ]
