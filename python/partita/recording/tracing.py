"""Runs AOTAutograd once on each distinct block of a tape."""

import base64
import contextlib
import json
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, fx
from torch._functorch._aot_autograd import descriptors
from torch._functorch._aot_autograd.schemas import OutputType
from torch._guards import TracingContext, tracing
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils.checkpoint import CheckpointPolicy

from partita.capture import aot
from partita.importer.nodes import is_scalar
from partita.importer.sizes import hint
from partita.recording import graphs
from partita.recording.blocks import Block, cut, repeated_spans, unify_symbols
from partita.recording.encoding import Tree, decode, encode, tagged
from partita.recording.graphs import BlockGraph, Graph, Node, Output, Use
from partita.recording.keeping import KeptGraphs, key_of
from partita.recording.refusals import Declined
from partita.recording.symbols import Symbols, TensorType
from partita.recording.tape import AUTOCAST_DEVICES, Input, Mode, Operation, Tape

_Linked = TypeVar("_Linked")
_OWN_MEMORY = (OutputType.non_alias, OutputType.unsafe_view_alias)
_OF_INPUT = (OutputType.alias_of_input, OutputType.is_input)


class _DifferentiableViews(Declined):
    """AOTAutograd leaves these outputs out of the backward pass, to take them from their bases."""

    def __init__(self, places: Collection[int]) -> None:
        super().__init__("a result that needs a gradient is a view")
        self.places = places


def find_or_trace(
    kept: KeptGraphs,
    tape: Tape,
    recorded: Symbols,
    device: torch.device | None,
    link: Callable[[Graph], _Linked],
) -> tuple[Graph, _Linked | None]:
    """A new graph comes with what `link` makes of it, which shows that its blocks fit together."""
    unify_symbols(tape, recorded)
    key = key_of(tape, recorded.declared, device)
    for graph in kept.find(key, tape):
        if recorded.satisfy(graph.conditions):
            return graph, None
    spans = repeated_spans(tape)
    while True:
        symbols = Symbols(recorded.declared)
        try:
            with tracing(TracingContext(symbols.mode)), symbols.tracing():
                graph = trace(tape, cut(tape, spans), symbols)
            # A kept graph then differs in nothing from a fresh one.
            graph = Graph.from_json(json.loads(json.dumps(graph)))
            linked = link(graph)
        except Declined:
            if not spans:
                raise
            spans = []  # Its blocks write to one another's values.
        else:
            description = f"{len(tape.steps)} operators in {len(graph.blocks)} distinct blocks"
            kept.add(key, tape, graph, description)
            return graph, linked


def trace(tape: Tape, blocks: Sequence[Block], symbols: Symbols) -> Graph:
    values = {x.value: x._replace(value=0) for x in tape.inputs}
    tracer = _Tracer(tape, symbols)
    numbers: dict[Any, int] = {}
    traced: list[BlockGraph] = []
    copied: dict[int, Collection[int]] = {}
    uses = []
    for block in blocks:
        inputs = tuple([values[value] for value in block.inputs])
        number = numbers.setdefault((block.shape, inputs), len(traced))
        if number == len(traced):
            graph, copied[number] = tracer.trace(block, inputs)
            traced.append(graph)
        if any(block.outputs[place] in tape.results for place in copied[number]):
            raise Declined("a result that needs a gradient is a view")
        for value, output in zip(block.outputs, traced[number].outputs, strict=True):
            values[value] = Input(
                0, tracer.types[output.type]._replace(offset=0), output.requires_grad, False
            )
        uses.append(Use(number, block.steps.start, block.inputs, block.outputs))
    return Graph(tracer.types, traced, uses, [symbols.tree(x) for x in symbols.assumptions()])


@contextlib.contextmanager
def _in_mode(mode: Mode) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if mode.has_gradients != torch.is_grad_enabled():
            stack.enter_context(torch.set_grad_enabled(mode.has_gradients))
        for device, dtype in zip(AUTOCAST_DEVICES, mode.autocast):
            if dtype is not None:
                stack.enter_context(torch.autocast(device, dtype, cache_enabled=False))
        yield


def _replaying(operation: Operation, sizes: Sequence[Tree]) -> Callable[..., Any]:
    """Takes the tensors and then the `sizes`, and gives the tensors of the result."""

    def step(*operands: Any) -> list[Tensor]:
        scalars = dict(zip(sizes, operands[len(operands) - len(sizes) :]))
        leaves = {"tensor": operands.__getitem__, "size": scalars.__getitem__}
        args, kwargs = decode(operation.arguments, leaves)
        with _in_mode(operation.mode):
            result = operation.function(*args, **kwargs)
        tensors: list[Tensor] = []
        encode(result, tensors.append)
        return tensors

    return step


class _Tracer:
    def __init__(self, tape: Tape, symbols: Symbols) -> None:
        self._tape, self._symbols = tape, symbols
        self.types: list[TensorType] = []
        self._type_numbers: dict[TensorType, int] = {}

    def trace(self, block: Block, inputs: Sequence[Input]) -> tuple[BlockGraph, Collection[int]]:
        """Also returns the outputs that are copies in the place of views."""
        try:
            return self._trace(block, inputs, ()), ()
        except _DifferentiableViews as views:
            # Between blocks, which write to none of them, a copy serves as well and costs nothing.
            return self._trace(block, inputs, views.places), views.places

    def _module(self, block: Block, copied: Collection[int]) -> tuple[fx.GraphModule, list[Tree]]:
        """Takes the block's inputs, and then the sizes that are returned with it."""
        graph, steps = fx.Graph(), self._tape.steps[block.steps.start : block.steps.stop]
        nodes = {value: graph.placeholder(f"input{at}") for at, value in enumerate(block.inputs)}
        used = [list(dict.fromkeys(tagged(x.operation.arguments, "size"))) for x in steps]
        symbols = [("int", ("symbol", at)) for at in range(len(self._symbols.terms))]
        trees = dict.fromkeys([*symbols, *(size for sizes in used for size in sizes)])
        scalars = {tree: graph.placeholder(f"size{at}") for at, tree in enumerate(trees)}
        checkpoints: dict[int, int] = {}
        for at, (step, sizes) in enumerate(zip(steps, used)):
            operands = (*(nodes[value] for value in step.inputs), *(scalars[x] for x in sizes))
            node = graph.call_function(_replaying(step.operation, sizes), operands)
            node.meta.update(nn_module_stack={str(at): ("", "")}, stack_trace=str(at))
            if step.checkpoint:
                node.meta["recompute"] = CheckpointPolicy.PREFER_RECOMPUTE
                node.meta["ac_graph_id"] = checkpoints.setdefault(step.checkpoint, len(checkpoints))
            for index, value in enumerate(step.outputs):
                if value not in nodes:
                    nodes[value] = graph.call_function(operator.getitem, (node, index))
        outputs = [nodes[value] for value in block.outputs]
        for place in copied:
            outputs[place] = graph.call_method("clone", (outputs[place],))
        graph.output(tuple(outputs))
        return fx.GraphModule({}, graph), list(scalars)

    def _trace(self, block: Block, inputs: Sequence[Input], copied: Collection[int]) -> BlockGraph:
        module, sizes = self._module(block, copied)
        steps, symbols = self._tape.steps[block.steps.start : block.steps.stop], self._symbols
        has_gradients = any(step.operation.mode.has_gradients for step in steps)
        fakes = [
            symbols.fake(x.type).requires_grad_(x.requires_grad and has_gradients) for x in inputs
        ]
        weights = [at for at, x in enumerate(inputs) if x.is_weight]
        with torch.set_grad_enabled(has_gradients):
            try:
                traced = aot.functionalize(
                    module, [*fakes, *map(symbols.leaves["size"], sizes)], weights
                )
            except Exception as error:
                raise Declined(f"AOTAutograd fails: {error}") from error

        for write in traced.metadata.input_info:
            changes_more = write.mutates_metadata or write.mutates_storage_metadata
            if changes_more or (write.mutates_data and write.requires_grad):
                raise Declined("the call changes an input's layout, or one that needs a gradient")
        results = traced.metadata.output_info
        views = [x.requires_grad and x.output_type not in _OWN_MEMORY for x in results]
        if any(views):
            raise _DifferentiableViews([place for place, is_view in enumerate(views) if is_view])
        return _Encoder(self, traced, len(inputs)).encode()

    def encode_value(self, value: Any) -> Tree:
        if not isinstance(value, Tensor):
            return self._symbols.encode_scalar(value)
        offset = encode(value.storage_offset(), self._symbols.encode_scalar)
        kind = self._symbols.type_of(value)._replace(
            offset=offset if 0 not in map(hint, value.shape) else 0
        )
        if self._type_numbers.setdefault(kind, len(self.types)) == len(self.types):
            self.types.append(kind)
        return "type", self._type_numbers[kind]


class _Encoder:
    """Turns AOTAutograd's graphs into data. Sizes stand where they are used, not in nodes."""

    def __init__(self, tracer: _Tracer, traced: aot.Functionalized, input_count: int) -> None:
        self._value, self._traced, self._input_count = tracer.encode_value, traced, input_count
        self._nodes: list[Node] = []
        self._numbers: dict[fx.Node, int] = {}

    def encode(self) -> BlockGraph:
        forward, backward, metadata = self._traced
        inputs = forward.graph.find_nodes(op="placeholder")
        if not all(isinstance(x.meta["desc"], descriptors.PlainAOTInput) for x in inputs):
            raise Declined("an operator has effects besides its results")
        self._numbers = dict(zip(inputs, range(self._input_count)))
        self._add_nodes(forward)
        outputs, writes = [], []
        end: Any = forward.graph.output_node()
        for node, role in zip(end.args[0], end.meta["desc"]):
            if isinstance(role, descriptors.InputMutationAOTOutput):
                writes.append((role.mutated_input.idx, self._numbers[node]))  # type: ignore[attr-defined]
            elif isinstance(role, descriptors.PlainAOTOutput):
                info = metadata.output_info[role.idx]
                base = info.base_idx if info.output_type in _OF_INPUT else None
                kind = self._value(node.meta["val"])[1]
                outputs.append(Output(self._numbers[node], kind, bool(info.requires_grad), base))
        count, gradients = len(self._nodes), []
        if backward is not None:
            saved = {node.name: number for node, number in self._numbers.items()}
            for node in backward.graph.find_nodes(op="placeholder"):
                if isinstance(role := node.meta.get("desc"), descriptors.TangentAOTInput):
                    self._add(node, graphs.TANGENT, role.output.idx)  # type: ignore[attr-defined]
                elif not is_scalar(node):
                    self._numbers[node] = saved[node.name]
            self._add_nodes(backward)
            results: Any = backward.graph.output_node().args[0]
            gradients = [(at, self._numbers[x]) for at, x in enumerate(results) if x is not None]
        return BlockGraph(self._nodes, count, outputs, writes, gradients)

    def _add_nodes(self, module: fx.GraphModule) -> None:
        for node in module.graph.nodes:
            if node.meta.get("unbacked_bindings"):
                raise Declined("a size depends on data")
            if node.op == "get_attr":
                self._add_constant(node, operator.attrgetter(str(node.target))(module))
            elif node.op == "call_function" and not is_scalar(node):
                arguments = encode((node.args, node.kwargs), self._operand)
                self._add(node, _name_of(node.target), arguments)

    def _operand(self, value: Any) -> Tree:
        if not isinstance(value, fx.Node):
            return self._value(value)
        if is_scalar(value):
            return encode(value.meta["val"], self._value)
        return "node", self._numbers[value]

    def _add_constant(self, node: fx.Node, constant: Any) -> None:
        if type(constant) is not Tensor or constant.is_meta or not constant.is_contiguous():
            raise Declined(f"the graph holds a {type(constant).__name__}")
        with unset_fake_temporarily():
            contents = constant.cpu().flatten().view(torch.uint8).numpy().tobytes()
        node.meta.setdefault("val", constant)
        self._add(node, graphs.CONSTANT, base64.b64encode(contents).decode())

    def _add(self, node: fx.Node, target: str, arguments: Tree) -> None:
        self._numbers[node] = self._input_count + len(self._nodes)
        stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
        origin = node.meta.get("original_aten")
        result = encode(node.meta.get("val"), self._value)
        step = int(next(iter(stack))) if stack else None
        self._nodes.append(Node(target, arguments, result, step, origin and str(origin)))


def _name_of(target: Any) -> str:
    if target is operator.getitem:
        return graphs.GETITEM
    # Where `as_strided` reads depends on more than a tensor's type.
    if not isinstance(target, OpOverload) or "as_strided" in target.name():
        raise Declined(f"the graph has {target}")
    return str(target)
