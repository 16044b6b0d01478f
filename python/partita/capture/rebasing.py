"""Follows eager autograd through a write to memory that `as_strided` has reached past its operand.

Until the write, elements outside the operand get no gradient. Then eager PyTorch takes the view
straight from its base, but tracing would go through the operand again.
"""

import operator
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils import _pytree as pytree

from partita.capture.returned_views import fake_of, has_base, is_as_strided, is_differentiable_view
from partita.errors import Error
from partita.importer.nodes import place_of
from partita.importer.preconditions import outside_tracing
from partita.importer.sizes import hint


def _leaves(view: Tensor, operand: Tensor) -> bool:
    """Whether a view has an element that its operand lacks."""
    places: Any = [
        ([*map(hint, x.shape)], [*map(hint, x.stride())], hint(x.storage_offset()))
        for x in (view, operand)
    ]
    size = hint(view.untyped_storage().nbytes())
    if None in pytree.tree_leaves((places, size)):  # They depend on data.
        return True
    with outside_tracing():
        is_outside = torch.ones(size // view.itemsize, dtype=torch.bool, device="cpu")
        is_outside.as_strided(*places[1]).fill_(False)
        return bool(is_outside.as_strided(*places[0]).any())


def _writes_to(node: fx.Node, base: Tensor) -> bool:
    name = str(getattr(node.target, "__name__", node.target)).partition(".")[0]
    is_augmented = name.startswith("i") and getattr(operator, name, None) is node.target
    is_write = is_augmented or name == "setitem" or (name.endswith("_") and name[-2:] != "__")
    return is_write and any(has_base(fake_of(x), base) for x in node.all_input_nodes[:1])


def _from_base(view: Any) -> Any:
    return view._base.as_strided(view.shape, view.stride(), view.storage_offset())


def rebase_strided_views(module: fx.GraphModule) -> None:
    graph = module.graph
    for node in list(filter(is_as_strided, graph.nodes)):
        view, operand = fake_of(node), fake_of(node.all_input_nodes[0])
        if not (is_differentiable_view(view) and is_differentiable_view(operand)):
            continue
        aliases, is_read, later = {node}, False, node.next
        while later.op != "output" and not _writes_to(later, view._base):
            if not aliases.isdisjoint(later.all_input_nodes):
                aliases.update([later] * has_base(fake_of(later), view._base))
                is_read |= later not in aliases and getattr(fake_of(later), "requires_grad", False)
            later = later.next
        is_used_late = any(user >= later for alias in aliases for user in alias.users)
        if later.op == "output" or not is_used_late or not _leaves(view, operand):
            continue
        if is_read:
            raise Error(
                f"{place_of(node)}: cannot differentiate an `as_strided` that reaches outside its "
                "operand and is used both before and after a write; take it from the whole tensor"
            )
        with graph.inserting_after(node):
            rebased = graph.call_function(_from_base, (node,))
        node.replace_all_uses_with(rebased, lambda user: user.target is not _from_base)
        rebased.meta = dict(node.meta)
        module.recompile()
