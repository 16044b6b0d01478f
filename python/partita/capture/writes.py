"""Rewrites a forward graph that changes its inputs, so that it aliases and costs as eager does.

In a functional graph, a write makes a new value of the whole input, and views follow that value.
"""

from typing import Any

import torch
from torch import fx
from torch._functorch._aot_autograd import descriptors
from torch._functorch._aot_autograd.schemas import OutputType
from torch._guards import TracingContext

from partita.importer.layout import Layout
from partita.importer.nodes import is_complex, viewed_root
from partita.importer.sizes import shape_of
from partita.importer.writes import Write, partial_writes

aten = torch.ops.aten

_SAVED = "SavedForBackwards"
_UNDONE = {aten.slice_scatter.default, aten.select_scatter.default, aten.permute.default}


def _outputs(graph: fx.Graph) -> list[tuple[Any, Any]]:
    """Each output, and what it is for."""
    output: Any = graph.output_node()
    return list(zip(output.args[0], output.meta.get("desc", ())))


def _replace_output(graph: fx.Graph, place: int, node: fx.Node | None) -> None:
    output: Any = graph.output_node()
    output.args = (tuple(node if at == place else x for at, x in enumerate(output.args[0])),)


def _returned_writes(graph: fx.Graph) -> dict[int, tuple[fx.Node, fx.Node]]:
    """By its place among the outputs, each input that AOTAutograd updates, and the new value."""
    inputs = {node.meta.get("desc"): node for node in graph.find_nodes(op="placeholder")}
    writes = {}
    for place, (value, role) in enumerate(_outputs(graph)):
        # The graph of a tensor subclass takes and gives its parts.
        parts: list[str] = []
        while isinstance(role, descriptors.SubclassGetAttrAOTOutput):
            parts.insert(0, role.attr)
            role = role.base
        if isinstance(role, descriptors.InputMutationAOTOutput):
            target = role.mutated_input
            for part in parts:
                target = descriptors.SubclassGetAttrAOTInput(target, part)
            if target in inputs:
                writes[place] = (inputs[target], value)
    return writes


def new_values(graph: fx.Graph) -> dict[fx.Node, fx.Node]:
    """What each input that the graph writes holds in the end."""
    copies: Any = graph.find_nodes(op="call_function", target=aten.copy_.default)
    return dict([*_returned_writes(graph).values(), *(node.args[:2] for node in copies)])


def _copy_saved_inputs(graph: fx.Graph, written: dict[fx.Node, fx.Node]) -> None:
    """The backward pass may recompute from an input, and has to find its old value."""
    for place, (node, role) in enumerate(_outputs(graph)):
        if type(role).__name__.startswith(_SAVED) and viewed_root(node) in written:
            first = next(x for x in graph.nodes if x.op != "placeholder")
            with graph.inserting_before(first if node.op == "placeholder" else node.next):
                copy = graph.call_function(aten.clone.default, (node,))
            copy.meta["val"] = node.meta["val"]
            _replace_output(graph, place, copy)


def _view_inputs_again(graph: fx.Graph, written: dict[fx.Node, fx.Node]) -> None:
    """Takes a result that is a view of a written input from that input, not from its new value.

    No program then writes it out, and it tells AOTAutograd the right strides and offset.
    """
    inputs = {value: node for node, value in written.items()}
    results = TracingContext.get().fw_metadata.output_info  # type: ignore[union-attr]

    def on_input(node: fx.Node) -> fx.Node | None:
        if node in inputs or viewed_root(node) is node:
            return inputs.get(node)
        viewed = node.all_input_nodes[0]
        base = on_input(viewed)
        return base and graph.node_copy(node, lambda x: base if x is viewed else x)

    for place, (node, role) in enumerate(_outputs(graph)):
        if not isinstance(role, descriptors.PlainAOTOutput):
            continue
        if results[role.idx].output_type in (OutputType.alias_of_input, OutputType.is_input):
            with graph.inserting_before(graph.output_node()):
                _replace_output(graph, place, on_input(node) or node)


def writes_to_views(target: fx.Node, value: fx.Node) -> list[Write]:
    """Like `partial_writes`, if each is to a view that slices and transposes give."""
    writes = partial_writes(target, value)
    return writes if all(x.steps and {y.target for y in x.steps} <= _UNDONE for x in writes) else []


def _write_parts_in_place(graph: fx.Graph, in_place: bool) -> dict[int, int]:
    """AOTAutograd would copy all of the new value. Given the input itself, it does nothing."""
    inputs, returned = graph.find_nodes(op="placeholder"), {}
    for place, (target, value) in _returned_writes(graph).items():
        if (partial_writes if in_place else writes_to_views)(target, value):
            with graph.inserting_before(graph.output_node()):
                copy = graph.call_function(aten.copy_.default, (target, value))
            copy.meta["val"] = target.meta["val"]
            _replace_output(graph, place, None)
            returned[place] = inputs.index(target)
    return returned


def merge_reshapes(graph: fx.Graph) -> None:
    """After a write to what `reshape` has copied, each view of it starts from a node of its own."""
    firsts: dict[Any, fx.Node] = {}
    for node in graph.find_nodes(op="call_function", target=aten._unsafe_view.default):
        if (first := firsts.setdefault((node.args[0], shape_of(node.meta["val"])), node)) != node:
            node.replace_all_uses_with(first)
            graph.erase_node(node)


def _written_view(graph: fx.Graph, target: fx.Node, write: Write) -> fx.Node:
    """The view of an input that `write.part` is the new value of."""
    for step in reversed(write.steps):
        op: Any
        operands: list[Any] = list(step.args)
        if step.target is aten.slice_scatter.default:
            op, arguments = aten.slice.Tensor, operands[2:]
        elif step.target is aten.select_scatter.default:
            op, arguments = aten.select.int, operands[2:]
        else:
            order = [dim % len(operands[1]) for dim in operands[1]]
            op, arguments = aten.permute.default, [list(map(order.index, range(len(order))))]
        target = graph.call_function(op, (target, *arguments))
        fakes: Any = fx.map_arg(target.args, lambda node: node.meta["val"])
        with fakes[0].fake_mode:
            target.meta["val"] = op(*fakes)
    return target


def copy_back_only_parts(graph: fx.Graph, in_place: bool) -> None:
    """Programs write only `in_place`, and to dense, real inputs. PyTorch copies into the others."""
    copies: Any = graph.find_nodes(op="call_function", target=aten.copy_.default)
    for copy in copies:
        target, value = copy.args[:2]
        is_plain = Layout.of(target.meta["val"]).is_dense and not is_complex(target)
        if (in_place and is_plain) or not (writes := writes_to_views(target, value)):
            continue
        with graph.inserting_before(copy):
            for write in reversed(writes):
                view = _written_view(graph, target, write)
                graph.call_function(aten.copy_.default, (view, write.part)).meta = dict(view.meta)
        graph.erase_node(copy)
        graph.eliminate_dead_code(fx.Node.is_impure)


def settle_writes(graph: fx.Graph, in_place: bool) -> dict[int, int]:
    """Returns the outputs that it has left empty, and for each the input to give, detached."""
    merge_reshapes(graph)
    if not (written := new_values(graph)):
        return {}
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        copy.replace_all_uses_with(copy.args[1])
        graph.output_node().prepend(copy)
    _copy_saved_inputs(graph, written)
    _view_inputs_again(graph, written)
    returned = _write_parts_in_place(graph, in_place)
    copy_back_only_parts(graph, in_place)
    return returned
