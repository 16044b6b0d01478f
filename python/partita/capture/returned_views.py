"""Corrects the differentiable views that AOTAutograd returns otherwise than eager PyTorch does."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor, fx
from torch._C._autograd import CreationMeta, _get_creation_meta

from partita.capture.interior import function_of
from partita.capture.strides import has_repeats
from partita.errors import Error
from partita.importer.nodes import place_of, results_of

Call = Callable[..., Any]


def fake_of(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, fx.Node) else None


def is_differentiable_view(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad and value._is_view()


def has_base(value: Any, base: Tensor) -> bool:
    return value is base or (is_differentiable_view(value) and value._base is base)


def is_as_strided(node: fx.Node) -> bool:
    name = str(getattr(node.target, "__name__", node.target))
    return node.op.startswith("call") and name.partition(".")[0] == "as_strided"


def _operands_of_as_strided(module: fx.GraphModule) -> Iterator[fx.Node]:
    """Within a checkpoint too, where an operand that comes from outside is named as it is there."""
    for node in module.graph.nodes:
        if is_as_strided(node):
            yield node.all_input_nodes[0]
        body = getattr(module, node.target, None) if node.op == "get_attr" else None
        if isinstance(body, fx.GraphModule):
            for operand in _operands_of_as_strided(body):
                if operand.op != "placeholder":
                    yield operand
                else:
                    yield from (x for user in node.users for x in user.all_input_nodes)


def _strided_operands(view: Any, operands: Sequence[fx.Node]) -> list[fx.Node]:
    """Those that autograd passes between a view and its base, which after a write are none."""
    by_function = {function_of(fake_of(x)): x for x in operands if fake_of(x)._base is view._base}
    found, function = list[fx.Node](), function_of(view)
    while function not in (None, view._base.grad_fn) and function.next_functions:
        if (function := function.next_functions[0][0]) is not None and function in by_function:
            found.insert(0, by_function[function])
    return found


def _view_like(operand: Tensor, view: Tensor) -> Tensor:
    return operand.as_strided(view.shape, view.stride(), view.storage_offset())


def keep_returned_views(module: fx.GraphModule) -> Callable[[Call], Call]:
    """Adds results to a Dynamo graph, and gives the wrapper that takes them off again."""
    graph, results = module.graph, results_of(module.graph)
    views = {at: fake_of(x) for at, x in enumerate(results) if is_differentiable_view(fake_of(x))}
    candidates = _operands_of_as_strided(module) if views else ()
    operands = [node for node in candidates if is_differentiable_view(fake_of(node))]
    count, chains = len(results), {}
    for place, view in views.items():
        # `as_strided` gives no gradient to elements outside its operand, but AOTAutograd would take
        # the result straight from the base.
        if found := _strided_operands(view, operands):
            if inner := next((x for x in found if x.graph is not graph), None):
                raise Error(
                    f"{place_of(inner)}: cannot differentiate an `as_strided` of a view that a "
                    "checkpoint has taken; take it outside the checkpoint"
                )
            chains[place] = [*range(len(results), len(results) + len(found)), place]
            results += found
        # Its gradient would get its strides, and so lose terms. Beside two other views of the base,
        # it is taken from that base instead.
        if has_repeats(view):
            relatives = (x for x in graph.nodes if has_base(fake_of(x), view._base))
            results += [x for x in relatives if not has_repeats(fake_of(x))][:1] * 2
        # Chunks of a written input would lie in its new value, unless it is returned beside them.
        if _get_creation_meta(view) == CreationMeta.MULTI_OUTPUT_NODE and view._version:
            inputs = graph.find_nodes(op="placeholder")
            results += [x for x in inputs if has_base(fake_of(x), view._base)]
    if len(results) == count:
        return lambda compiled: compiled
    graph.output_node().args = (tuple(results),)
    module.recompile()

    def call(compiled: Call, *inputs: Any) -> list[Any]:
        values = list(compiled(*inputs))
        for place, chain in chains.items():
            values[place] = functools.reduce(_view_like, [values[at] for at in chain])
        return values[:count]

    return lambda compiled: functools.partial(call, compiled)
