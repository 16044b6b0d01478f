"""Finds the inputs and results of a functional graph that are attention's keys and values."""

import torch
from torch import Tensor, fx

from partita.importer.nodes import viewed_root

aten = torch.ops.aten

# The operands that are keys or values. Attention that is written out has them right of a product.
_READERS = {"partita.attention.default": slice(1, 3), "aten.bmm.default": slice(1, 2)}
# What a cache is extended, updated or repeated with.
_CARRIERS = {
    aten.cat,
    aten.clone,
    aten._to_copy,
    aten._unsafe_view,
    aten.copy,
    aten.index,
    aten.index_copy,
    aten.index_put,
    aten.index_select,
    aten.roll,
    aten.scatter,
    aten.select_scatter,
    aten.slice_scatter,
    aten.where,
}


def _carries(node: fx.Node) -> bool:
    is_carrier = getattr(node.target, "overloadpacket", None) in _CARRIERS
    return is_carrier or viewed_root(node) is not node or _is_scaling(node)


def _is_scaling(node: fx.Node) -> bool:
    is_product = getattr(node.target, "overloadpacket", None) in (aten.mul, aten.div)
    return is_product and len(node.all_input_nodes) == 1


def _has_heads(node: fx.Node) -> bool:
    fake = node.meta.get("val")
    return isinstance(fake, Tensor) and fake.is_floating_point() and fake.dim() >= 3


def find_caches(graph: fx.Graph) -> set[fx.Node]:
    """The nodes that hold keys or values, whole or in part, and nothing computed from them."""
    found: set[fx.Node] = set()
    for node in reversed(graph.nodes):
        if operands := _READERS.get(str(node.target)):
            found.update(x for x in node.args[operands] if isinstance(x, fx.Node))
        elif node in found and _carries(node):
            found.update(filter(_has_heads, node.all_input_nodes))
    # A cache may also keep only a window of them, or a copy.
    for node in graph.nodes:
        sources = list(filter(_has_heads, node.all_input_nodes))
        if _has_heads(node) and _carries(node) and any(x in found for x in sources):
            found.add(node)
            found.update(x for x in sources if x.op == "placeholder")
    return found
