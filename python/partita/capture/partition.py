"""Splits a joint graph into a forward and a backward graph, and decides what the first saves."""

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._functorch import partitioners
from torch._ops import OpOverloadPacket
from torch.utils.checkpoint import CheckpointPolicy

from partita.capture import decoding
from partita.capture.writes import new_values
from partita.importer.nodes import is_draw, viewed_root

aten = torch.ops.aten

# Under autocast a weight is cast, and columns that are stored out of order are gathered.
_CONVERSIONS = (aten._to_copy.default, aten.gather.default)


def partition(
    joint: fx.GraphModule,
    inputs: Any,
    *,
    num_fwd_outputs: int,
    static_lifetime_input_indices: Sequence[int] | None = None,
) -> tuple[fx.GraphModule, fx.GraphModule]:
    graph = joint.graph
    _compute_masks_again(graph)
    _fetch_offloaded_weights_again(graph)
    _decode_weights_again(graph)
    _keep_explicit_copies(graph)
    _pin_draws(graph)
    written, primals = new_values(graph), graph.find_nodes(op="placeholder")
    free_to_save = [at for at in static_lifetime_input_indices or () if primals[at] not in written]
    return partitioners.min_cut_rematerialization_partition(
        joint, inputs, num_fwd_outputs=num_fwd_outputs, static_lifetime_input_indices=free_to_save
    )


def saving_draws(choose: Callable[..., Any]) -> Callable[..., Any]:
    def choose_saved(graph: fx.Graph, roles: Any, *args: Any, **options: Any) -> list[fx.Node]:
        saved = choose(graph, roles, *args, **options)
        return [*saved, *_draws_needed(roles.required_bw_nodes, saved)]

    return choose_saved


class AllDraws(list[Any]):
    """A list of operators that also claims to hold every other one that draws."""

    def __contains__(self, target: Any) -> bool:
        names = target.overloads() if isinstance(target, OpOverloadPacket) else ()
        tags = (tag for name in names for tag in getattr(target, name).tags)
        return super().__contains__(target) or torch.Tag.nondeterministic_seeded in tags


def _is_index_arithmetic(node: fx.Node) -> bool:
    fakes = [x.meta.get("val") for x in (node, *node.all_input_nodes)]
    if any(isinstance(fake, Tensor) and fake.is_floating_point() for fake in fakes):
        return False
    return (
        torch.Tag.pointwise in getattr(node.target, "tags", ())
        or getattr(node.target, "is_view", False)
        or getattr(node.target, "overloadpacket", None) in (aten.arange, aten.full)
    )


def _compute_masks_again(joint: fx.Graph) -> None:
    """The compiler can tell what a mask hides from its formula, but not from a saved tensor."""
    backward = torch.ops.partita.attention_backward.default
    pending = [node.args[5] for node in joint.find_nodes(op="call_function", target=backward)]
    while pending:
        node = pending.pop()
        if (
            isinstance(node, fx.Node)
            and "recompute" not in node.meta
            and _is_index_arithmetic(node)
        ):
            # What a checkpointed region takes from an earlier one would be saved.
            node.meta.update(recompute=CheckpointPolicy.MUST_RECOMPUTE, ac_graph_id=sys.maxsize)
            pending += node.all_input_nodes


def _fetch_offloaded_weights_again(joint: fx.Graph) -> None:
    """Saved for the backward pass, their copies would all be on the GPU at once."""
    fetched: set[fx.Node] = set()
    for node in joint.find_nodes(op="call_function", target=aten._to_copy.default):
        root = viewed_root(node.all_input_nodes[0])
        is_upload = root.meta["val"].is_cpu and node.meta["val"].is_cuda
        if root.op == "placeholder" and is_upload and not root.meta["val"].requires_grad:
            fetched.add(node)
    for node in joint.nodes:
        only_converts = node.target is aten._to_copy.default or viewed_root(node) is not node
        if node in fetched or (only_converts and node.all_input_nodes[0] in fetched):
            fetched.add(node)
            node.meta.update(recompute=CheckpointPolicy.MUST_RECOMPUTE)
            node.meta.setdefault("ac_graph_id", 0)


def _decode_weights_again(joint: fx.Graph) -> None:
    """Saved for the backward pass, packed weights would be held in full."""
    decoded = set(joint.find_nodes(op="call_function", target=decoding.OPERATOR))
    for node in joint.nodes if decoded else ():
        only_converts = node.target in _CONVERSIONS or viewed_root(node) is not node
        if node in decoded or (only_converts and node.all_input_nodes[0] in decoded):
            decoded.add(node)
            node.meta.update(recompute=CheckpointPolicy.MUST_RECOMPUTE, ac_graph_id=sys.maxsize)


def _keep_explicit_copies(joint: fx.Graph) -> None:
    """A model clones an input so that other code may change it before the backward pass."""
    for node in joint.find_nodes(op="call_function", target=aten.clone.default):
        is_explicit = str(node.meta.get("original_aten")) == str(node.target) and not node.kwargs
        is_of_input = viewed_root(node.all_input_nodes[0]).op == "placeholder"
        if is_explicit and is_of_input and node.meta.get("recompute") is None:
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def _pin_draws(joint: fx.Graph) -> None:
    """Each draw happens once, in its own pass. To save it is simpler than to replay it."""
    for draw in filter(is_draw, joint.nodes):
        if draw.meta.get("partitioner_tag") in ("is_backward", "must_be_in_backward"):
            draw.meta["partitioner_tag"] = "must_be_in_backward"
            continue
        draw.meta["partitioner_tag"] = "must_be_in_forward"
        for node in (draw, *(x for x in draw.users if x.target is operator.getitem)):
            node.meta.pop("recompute", None)
            if isinstance(node.meta["val"], Tensor):
                node.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def _draws_needed(backward: Sequence[fx.Node], saved: Sequence[fx.Node]) -> list[fx.Node]:
    """Under an activation memory budget, PyTorch would make these again."""
    needed, seen = [], set(saved)
    pending = [node for node in backward if node.op != "output"]
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        producer = node.all_input_nodes[0] if node.target is operator.getitem else node
        if is_draw(producer) and producer.meta["partitioner_tag"] == "must_be_in_forward":
            needed.append(node)
        else:
            pending += node.all_input_nodes
    return needed
