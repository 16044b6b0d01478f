"""Runs AOTAutograd on a Dynamo graph, and lowers the graphs that it gives."""

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol
from unittest import mock

import torch
from torch import fx
from torch._functorch._aot_autograd import descriptors
from torch._functorch._aot_autograd import graph_compile as aot_stages
from torch._functorch.aot_autograd import aot_module_simplified
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.utils.checkpoint import CheckpointPolicy

from partita.capture.attention import attention_kept_whole
from partita.capture.causality import mark_causal_attention
from partita.capture.composites import one_hot_checked
from partita.capture.eager_kernels import like_eager_kernels
from partita.capture.experts import experts_differentiable
from partita.errors import Error
from partita.importer.decompositions import decomposition_table
from partita.importer.nodes import viewed_root
from partita.native.interrupts import uninterrupted

Compiled = Callable[..., Any]


class Lowering(Protocol):
    """Turns the functional graphs of one Dynamo graph into callables."""

    def forward(
        self, graph: fx.GraphModule, positions: dict[fx.Node, int], mutated: set[int]
    ) -> Compiled:
        """`positions` and `mutated` refer to the inputs of the Dynamo graph."""

    def backward(self, graph: fx.GraphModule) -> Compiled:
        """The result takes None for the gradient of a result that the loss does not use."""


def _no_places(*_: Any) -> list[int]:
    return []


@contextlib.contextmanager
def _adapted() -> Iterator[None]:
    # No program writes to a saved activation, so none is donated, and `retain_graph` is safe.
    # The setting `donated_buffer` would not do, as each backward pass reads it again.
    no_donations = mock.patch.object(aot_stages, "collect_bw_donated_buffer_idxs", _no_places)
    with (
        attention_kept_whole(),
        one_hot_checked(),
        experts_differentiable(),
        like_eager_kernels(),
        no_donations,
    ):
        yield


def compile_graph(
    graph: fx.GraphModule, inputs: Sequence[Any], lowering: Lowering, in_place: bool
) -> tuple[Compiled, set[int]]:
    """Returns the compiled graph, and the positions of the inputs that it writes to.

    With `in_place`, a graph that needs no gradients ends in `copy_` nodes for those writes.
    Otherwise it returns the new values, and AOTAutograd copies them.
    """
    trains = torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs)
    mutated: set[int] = set()

    def forward(module: fx.GraphModule, _: Sequence[Any]) -> Compiled:
        for output in module.graph.output_node().meta.get("desc", ()):
            if isinstance(output, descriptors.InputMutationAOTOutput):
                mutated.add(_position(output.mutated_input))
        for node in module.graph.find_nodes(
            op="call_function", target=torch.ops.aten.copy_.default
        ):
            mutated.add(_position(node.all_input_nodes[0].meta["desc"]))
        mark_causal_attention(module.graph)
        return _boxed(lowering.forward(module, _plain_positions(module), mutated))

    @torch.compiler.disable
    def backward(module: fx.GraphModule, _: Sequence[Any]) -> Compiled:
        return _boxed(torch.compiler.disable(lowering.backward(module)))

    with _adapted():
        compiled = aot_module_simplified(
            graph,
            inputs,
            fw_compiler=forward,  # type: ignore[arg-type]
            bw_compiler=backward,
            partition_fn=_partition,
            decompositions=decomposition_table(),
            keep_inference_input_mutations=in_place and not trains,
        )
    if mutated:
        compiled = uninterrupted(compiled)
    return _passing_no_zeros(compiled) if trains else compiled, mutated


def _passing_no_zeros(compiled: Compiled) -> Compiled:
    """Autograd would pass zeros for each unused result, such as a language model's logits."""

    def call(*inputs: Any) -> Any:
        results = compiled(*inputs)
        for result in results:
            node: Any = getattr(result, "grad_fn", None)
            is_compiled = type(node).__name__ == "CompiledFunctionBackward"
            if is_compiled and not any(getattr(x, "grad_fn", None) is node for x in inputs):
                node.set_materialize_grads(False)
                break
        return results

    return call


class Differentiated(NamedTuple):
    """The functional graphs of a loss. Positions refer to the inputs of the Dynamo graph."""

    joint: fx.GraphModule
    """Holds the constants of both graphs."""
    forward: fx.GraphModule
    backward: fx.GraphModule
    positions: dict[fx.Node, int]
    results: tuple[Any, ...]
    mutations: dict[int, fx.Node]
    saved: dict[fx.Node, fx.Node]
    """The forward node behind each input of the backward graph, but for the loss's gradient."""
    gradients: dict[int, fx.Node]


def differentiate(graph: fx.GraphModule, inputs: Sequence[Any]) -> Differentiated:
    """For a graph with one differentiable result. Nothing is compiled."""
    modules: list[fx.GraphModule] = []

    def partition(joint: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        modules.extend([joint, *_partition(joint, *args, **kwargs)])
        return modules[1:]

    with _adapted():
        aot_module_simplified(
            graph,
            inputs,
            fw_compiler=lambda module, _: _boxed(module),
            partition_fn=partition,
            decompositions=decomposition_table(),
        )
    joint, forward, backward = modules
    positions = _plain_positions(forward)
    primals = forward.graph.find_nodes(op="placeholder")
    by_name = {node.name: node for node in forward.graph.nodes}
    taken = backward.graph.find_nodes(op="placeholder")
    saved = {node: by_name[node.name] for node in taken if node.name in by_name}
    if len(positions) != len(primals) or len(taken) != len(saved) + 1:
        raise Error(
            "a step cannot take tensor subclasses or overlapping inputs that it changes, "
            "nor change an input that requires a gradient"
        )
    outputs = list(zip(_results(forward), forward.graph.output_node().meta["desc"]))
    return Differentiated(
        joint,
        forward,
        backward,
        positions,
        tuple(x for x, role in outputs if isinstance(role, descriptors.PlainAOTOutput)),
        {
            _position(role.mutated_input): x
            for x, role in outputs
            if isinstance(role, descriptors.InputMutationAOTOutput)
        },
        saved,
        {positions[x]: g for x, g in zip(primals, _results(backward)) if g is not None},
    )


def _results(module: fx.GraphModule) -> Any:
    return module.graph.output_node().args[0]


def _plain_positions(module: fx.GraphModule) -> dict[fx.Node, int]:
    return {
        node: node.meta["desc"].idx
        for node in module.graph.find_nodes(op="placeholder")
        if isinstance(node.meta.get("desc"), descriptors.PlainAOTInput)
    }


def _position(description: Any) -> int:
    """Overlapping inputs are merged into one base, which is described by one of them."""
    while not isinstance(description, descriptors.PlainAOTInput):
        description = getattr(description, "base_of", None) or description.base
    return description.idx


def _fetch_offloaded_weights_again(joint: fx.Graph) -> None:
    """Saved for the backward pass, their copies would all be on the GPU at once."""
    fetched: set[fx.Node] = set()
    for node in joint.find_nodes(op="call_function", target=torch.ops.aten._to_copy.default):
        root = viewed_root(node.all_input_nodes[0])
        is_upload = root.meta["val"].is_cpu and node.meta["val"].is_cuda
        if root.op == "placeholder" and is_upload and not root.meta["val"].requires_grad:
            fetched.add(node)
    for node in joint.nodes:
        only_converts = (
            node.target is torch.ops.aten._to_copy.default or viewed_root(node) is not node
        )
        if node in fetched or (only_converts and node.all_input_nodes[0] in fetched):
            fetched.add(node)
            node.meta.update(recompute=CheckpointPolicy.MUST_RECOMPUTE)
            node.meta.setdefault("ac_graph_id", 0)


def _partition(joint: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
    mark_causal_attention(joint.graph)
    _fetch_offloaded_weights_again(joint.graph)
    # Saving a draw is simpler than replaying the generator under activation checkpointing.
    for node in joint.graph.nodes:
        producer = node.args[0] if node.target is operator.getitem else node
        if torch.Tag.nondeterministic_seeded not in getattr(producer.target, "tags", ()):
            continue
        node.meta.pop("recompute", None)
        if isinstance(node.meta["val"], torch.Tensor):
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return min_cut_rematerialization_partition(joint, *args, **kwargs)


def _boxed(function: Compiled) -> Compiled:
    def call(arguments: list[Any]) -> Any:
        results = function(*arguments)
        arguments.clear()
        return results

    call._boxed_call = True  # type: ignore[attr-defined]
    return call
