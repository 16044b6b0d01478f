"""Runs AOTAutograd on a Dynamo graph, and lowers the graphs that it gives."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, fx
from torch._C._autograd import CreationMeta, _get_creation_meta
from torch._dynamo.convert_frame import compile_lock
from torch._functorch._aot_autograd import descriptors
from torch._functorch.aot_autograd import aot_module_simplified
from torch._guards import TracingContext, tracing
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.meta_utils import disable_inference_mode_for_fake_prop
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree

from partita import patches
from partita.capture import interior
from partita.capture.context import capturing
from partita.capture.partition import partition
from partita.capture.returned_views import fake_of
from partita.capture.saving import run_aot_autograd, without_anomaly_warnings
from partita.capture.strides import decompositions_in_eager_order
from partita.capture.writes import merge_reshapes, new_values, settle_writes
from partita.errors import Error
from partita.importer.nodes import results_of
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


def _without_gradients(mode: bool) -> Any:
    """Dynamo traces `inference_mode` as `no_grad`, and AOTAutograd cannot trace it at all."""
    context = torch.no_grad() if mode else torch.inference_mode(False)
    context.__enter__()
    return context


@contextlib.contextmanager
def _adapted(graph: fx.GraphModule) -> Iterator[None]:
    for module in graph.modules():
        for node in module.graph.nodes if isinstance(module, fx.GraphModule) else ():
            if node.target is torch.autograd.grad_mode._enter_inference_mode:
                node.target = _without_gradients
    token = capturing.set(True)
    try:
        with patches.applied(patches.When.AOT):
            yield
    finally:
        capturing.reset(token)


def _keep_first_symbols(context: Any, inputs: Sequence[Any]) -> None:
    """Dynamo notes an input again as the base of another, with size symbols that no guard names."""
    tracked = context.fake_mode.shape_env.tracked_fakes or []
    for base in filter(torch.is_tensor, map(_base_of, inputs)):
        noted = context.tensor_to_context.get(base)
        if last := next((x for x in tracked if noted and x.symbolic_context is noted), None):
            first = next(x for x in tracked if x.fake is last.fake)
            context.tensor_to_context[base] = first.symbolic_context


@contextlib.contextmanager
def _tracing_context(inputs: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Outside Dynamo, makes fakes of the inputs as it would, but with fixed sizes."""
    if context := TracingContext.try_get():
        _keep_first_symbols(context, inputs)
        yield inputs
        return
    mode = FakeTensorMode(shape_env=ShapeEnv())
    with compile_lock, tracing(TracingContext(mode)), disable_inference_mode_for_fake_prop():
        is_recording = torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
        with torch.inference_mode(False), torch.set_grad_enabled(is_recording):
            fakes = pytree.tree_map_only(
                Tensor, partial(mode.from_tensor, static_shapes=True), inputs
            )
            yield fakes


def _results_with_gradients(graph: fx.Graph) -> dict[int, Tensor]:
    fakes = enumerate(node.meta.get("example_value") for node in results_of(graph))
    return {place: x for place, x in fakes if isinstance(x, Tensor) and x.requires_grad}


def _has_differentiable_result(graph: fx.Graph) -> bool:
    """Under `no_grad`, a view of a weight only claims to require a gradient."""
    fakes = _results_with_gradients(graph).values()
    return any(torch.is_grad_enabled() or not fake._is_view() for fake in fakes)


def compile_graph(
    graph: fx.GraphModule, inputs: Sequence[Any], lowering: Lowering, in_place: bool
) -> tuple[Compiled, set[int]]:
    """Returns the compiled graph, and the positions of the inputs that it writes to.

    With `in_place`, a graph that needs no gradients ends in `copy_` nodes for those writes. Any
    graph does for writes to a part of an input. For the others it returns the new values, and
    AOTAutograd copies them. The inputs are taken to be apart in memory; see overlap.py.
    """
    trains = _has_differentiable_result(graph.graph)
    mutated: set[int] = set()

    def forward(module: fx.GraphModule, _: Sequence[Any]) -> Compiled:
        mutated.update(_position(node.meta["desc"]) for node in new_values(module.graph))
        updated = settle_writes(module.graph, in_place)
        return _boxed(lowering.forward(module, _plain_positions(module), mutated), updated)

    @torch.compiler.disable
    def backward(module: fx.GraphModule, _: Sequence[Any]) -> Compiled:
        return _boxed(torch.compiler.disable(lowering.backward(module)))

    with _tracing_context(inputs) as examples, _adapted(graph):
        compiled = run_aot_autograd(
            graph,
            examples,
            fw_compiler=forward,
            bw_compiler=backward,
            partition_fn=partition,
            decompositions=decompositions_in_eager_order(),
            keep_inference_input_mutations=in_place and not trains,
            ignore_shape_env=examples is not inputs,
        )
    if mutated:
        compiled = uninterrupted(compiled)
    if trains:
        compiled = _with_views_cut_off(compiled, graph.graph)
        compiled = _with_node_prepared(compiled, graph.graph, sorted(mutated))
    return compiled, mutated


def _refuse_tangents(inputs: Sequence[Any]) -> None:
    """A program would drop them."""
    tensors = (x for x in inputs if isinstance(x, Tensor))
    if any(forward_ad.unpack_dual(x).tangent is not None for x in tensors):
        raise Error(
            "forward-mode derivatives cannot pass through a compiled call; call torch.func.jvp "
            "inside the compiled function instead"
        )


def _with_views_cut_off(compiled: Compiled, graph: fx.Graph) -> Compiled:
    """A detached view, or one taken under `no_grad`, passes no gradient. AOTAutograd's would."""
    trained = _results_with_gradients(graph)
    fakes = enumerate(map(fake_of, results_of(graph)))
    detached = [at for at, x in fakes if _base_of(x) is not None and at not in trained]
    views = {place: x for place, x in trained.items() if x._is_view()}
    places = [at for at, x in views.items() if _get_creation_meta(x) == CreationMeta.NO_GRAD_MODE]

    # A further view of it has a function all the same, which leads nowhere.
    with_function = {at for at in places if not views[at]._version and views[at].grad_fn}

    def call(*inputs: Any) -> Any:
        results = list(compiled(*inputs))
        for place in detached:
            if results[place].requires_grad:
                results[place] = results[place].detach()
        for place in places:
            with torch.no_grad():
                results[place] = torch.ops.aten.alias.default(results[place])
            if place in with_function:
                results[place] = torch.ops.aten.alias.default(results[place])
        return results

    return call if places or detached else compiled


def _with_node_prepared(compiled: Compiled, graph: fx.Graph, written: Sequence[int]) -> Compiled:
    """Adapts the one node that autograd makes of a call."""
    inner = interior.find_interior_results(graph, written)
    watched: list[interior.Watched] | None = None if inner else []

    def call(*inputs: Any) -> Any:
        nonlocal watched
        results = compiled(*inputs)
        if (node := _node_of(inputs, results)) is None:
            return results
        # Autograd would pass zeros for each unused result, such as a language model's logits.
        node.set_materialize_grads(False)
        seen = [*results, *(inputs[at] for at in written)] if inner else results
        if watched is None:
            # Dynamo takes the result of an idle dropout for a new tensor, even if it is an input.
            given = {id(x) for at, x in enumerate(inputs) if at not in written}
            own = {at: x for at, x in inner.items() if id(seen[at]) not in given}
            watched = interior.watched_results(own, node, seen)
        if watched:
            interior.watch(watched, node, seen)
        return results

    return call


def _node_of(inputs: Sequence[Any], results: Sequence[Any]) -> Any:
    for tensor in itertools.chain(results, map(_base_of, results)):
        node = interior.function_of(tensor)
        if type(node).__name__ != "CompiledFunctionBackward":
            continue
        older = inputs if any(tensor is x for x in results) else [*inputs, *map(_base_of, inputs)]
        if not any(interior.function_of(x) is node for x in older):
            return node
    return None


def _base_of(value: Any) -> Any:
    return getattr(value, "_base", None)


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
    context: TracingContext


def differentiate(graph: fx.GraphModule, inputs: Sequence[Any]) -> Differentiated:
    """For a graph with one differentiable result. Nothing is compiled."""
    modules: list[fx.GraphModule] = []

    def split(joint: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        modules.extend([joint, *partition(joint, *args, **kwargs)])
        return modules[1:]

    with _tracing_context(inputs) as examples, _adapted(graph):
        context = TracingContext.get()
        run_aot_autograd(
            graph,
            examples,
            fw_compiler=lambda module, _: _boxed(module),
            partition_fn=split,
            decompositions=decompositions_in_eager_order(),
            ignore_shape_env=examples is not inputs,
        )
    joint, forward, backward = modules
    positions = _plain_positions(forward)
    primals = forward.graph.find_nodes(op="placeholder")
    by_name = {node.name: node for node in forward.graph.nodes}
    taken = backward.graph.find_nodes(op="placeholder")
    saved = {node: by_name[node.name] for node in taken if node.name in by_name}
    if len(positions) != len(primals) or len(taken) != len(saved) + 1:
        raise Error(
            "a step cannot take tensor subclasses, nor change an input that requires a gradient"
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
        context,
    )


class Functionalized(NamedTuple):
    forward: fx.GraphModule
    backward: fx.GraphModule | None
    metadata: Any
    """What AOTAutograd has found out about the inputs and the results."""

    @property
    def results(self) -> list[fx.Node]:
        outputs = zip(_results(self.forward), self.forward.graph.output_node().meta["desc"])
        return [node for node, role in outputs if isinstance(role, descriptors.PlainAOTOutput)]


class _Done(BaseException):
    pass


def functionalize(
    graph: fx.GraphModule, inputs: Sequence[Any], weights: Sequence[int]
) -> Functionalized:
    """The graphs return the new values of written inputs. `weights` are positions among those."""
    found: dict[str, Any] = {}

    def split(joint: fx.GraphModule, examples: Any, num_fwd_outputs: int, **_: Any) -> Any:
        forward, found["backward"] = partition(
            joint, examples, num_fwd_outputs=num_fwd_outputs, static_lifetime_input_indices=weights
        )
        return forward, found["backward"]

    def stop(forward: fx.GraphModule, _: Any) -> Any:
        found.update(forward=forward, metadata=TracingContext.get().fw_metadata)
        raise _Done

    with contextlib.suppress(_Done), _adapted(graph), without_anomaly_warnings():
        # A write to a saved value fails here. It may be through `.data`, which only Dynamo follows.
        aot_module_simplified(
            graph,
            inputs,
            fw_compiler=stop,  # type: ignore[arg-type]
            partition_fn=split,
            decompositions=decompositions_in_eager_order(),
        )
    merge_reshapes(found["forward"].graph)
    return Functionalized(found["forward"], found.get("backward"), found["metadata"])


def _results(module: fx.GraphModule) -> Any:
    return module.graph.output_node().args[0]


def _plain_positions(module: fx.GraphModule) -> dict[fx.Node, int]:
    return {
        node: node.meta["desc"].idx
        for node in module.graph.find_nodes(op="placeholder")
        if isinstance(node.meta.get("desc"), descriptors.PlainAOTInput)
    }


def subclass_parts(module: fx.GraphModule) -> dict[fx.Node, tuple[int, str]]:
    """For each input that is a part of a tensor subclass, that tensor's position and its name."""
    return {
        node: (role.base.idx, role.attr)
        for node in module.graph.find_nodes(op="placeholder")
        if isinstance(role := node.meta.get("desc"), descriptors.SubclassGetAttrAOTInput)
        if isinstance(role.base, descriptors.PlainAOTInput)
    }


def _position(description: Any) -> int:
    """The description may be of a part of a tensor subclass."""
    while not isinstance(description, descriptors.PlainAOTInput):
        description = description.base
    return description.idx


def _boxed(function: Compiled, updated: Mapping[int, int] | None = None) -> Compiled:
    """`updated` has the outputs that are inputs, and the position of each input."""

    def call(arguments: list[Any]) -> Any:
        if forward_ad._current_level >= 0:
            _refuse_tangents(arguments)
        results = function(*arguments)
        if updated:
            results = [
                arguments[updated[at]].detach() if at in updated else result
                for at, result in enumerate(results)
            ]
        arguments.clear()
        return results

    call._boxed_call = True  # type: ignore[attr-defined]
    return call
