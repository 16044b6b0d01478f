"""Joins the graphs of blocks into one forward and one backward graph."""

import base64
import functools
import operator
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch._guards import TracingContext
from torch.fx._lazy_graph_module import _LazyGraphModule

from partita.capture.aot import Differentiated
from partita.importer.layout import Layout
from partita.importer.nodes import viewed_root
from partita.recording import graphs
from partita.recording.encoding import Tree, decode
from partita.recording.graphs import BlockGraph, Graph, Node, Use
from partita.recording.refusals import Declined
from partita.recording.symbols import Symbols
from partita.recording.tape import Tape
from partita.training.backward import drop_tangents

aten = torch.ops.aten


class Linked(NamedTuple):
    graphs: Differentiated
    """Positions count the symbols, and then the inputs of the tape."""
    differentiable: Sequence[int]
    """The place among the results of each tangent, in order."""


class _Operand(NamedTuple):
    """In a template of arguments, a node of the block or else a size."""

    number: int | None
    size: Tree = None


class _Template(NamedTuple):
    target: Any
    name: str
    args: Any
    kwargs: Any
    meta: dict[str, Any]


def size(*_: Any) -> None:
    """The target of a node for a size, which is only ever evaluated from its expression."""


def link(
    graph: Graph, tape: Tape, symbols: Symbols, differentiated: Collection[int] | None = None
) -> Linked:
    """Only the results at the places `differentiated` get gradients; by default, all that can."""
    return _Linker(graph, tape, symbols).link(differentiated)


class _Side:
    """One of the two graphs. It takes the symbols first."""

    def __init__(self, symbols: Symbols) -> None:
        self.graph, self._symbols = fx.Graph(), symbols
        self._sizes: dict[Tree, Any] = {}
        self.symbols = []
        for at in range(len(symbols.terms)):
            tree = ("int", ("symbol", at))
            self.symbols.append(self.placeholder(f"size{at}", symbols.leaves["size"](tree)))

    def placeholder(self, name: str, value: Any) -> fx.Node:
        last = getattr(self, "_last_placeholder", None)
        with self.graph.inserting_after(last) if last else self.graph.inserting_before():
            self._last_placeholder = node = self.graph.create_node("placeholder", name, name=name)
        node.meta["val"] = value
        return node

    def size(self, tree: Tree) -> Any:
        if tree not in self._sizes:
            value = self._sizes[tree] = self._symbols.leaves["size"](tree)
            if not isinstance(value, int | float):
                self._sizes[tree] = self.add(size, (), value)
        return self._sizes[tree]

    def add(self, target: Any, args: tuple[Any, ...], value: Any) -> fx.Node:
        node = self.graph.call_function(target, args)
        node.meta["val"] = value
        return node


class _Linker:
    def __init__(self, graph: Graph, tape: Tape, symbols: Symbols) -> None:
        self._graph, self._tape, self._symbols = graph, tape, symbols
        self._fake = functools.cache(symbols.fake)
        self._root = nn.Module()
        self._forward, self._backward = _Side(symbols), _Side(symbols)
        self._templates = [list(map(self._template, block.nodes)) for block in graph.blocks]
        self._saved: dict[fx.Node, fx.Node] = {}
        self._place = functools.cache(self._describe_place)

    def _template(self, node: Node) -> _Template:
        types = {"type": lambda at: self._fake(self._graph.types[at])}
        meta = {"val": decode(node.result, self._symbols.leaves | types)}
        if node.origin:
            meta["original_aten"] = node.origin
        if node.target == graphs.TANGENT:
            return _Template(node.target, "", node.arguments, {}, meta)
        if node.target == graphs.CONSTANT:
            name = f"constant{len(self._root._buffers)}"
            self._root.register_buffer(name, _constant(node.arguments, meta["val"]))
            return _Template(node.target, name, (), {}, meta)
        operands = {"node": _Operand, "size": functools.partial(_Operand, None)}
        args, kwargs = decode(node.arguments, operands)  # type: ignore[arg-type]
        if node.target == graphs.GETITEM:
            return _Template(operator.getitem, node.target, args, kwargs, meta)
        namespace, name, overload = node.target.split(".")
        target = getattr(getattr(getattr(torch.ops, namespace), name), overload)
        return _Template(target, name, args, kwargs, meta)

    def _describe_place(self, modules: tuple[int, ...], line: tuple[str, int]) -> dict[str, Any]:
        stack = {str(module): ("", "") for module in modules}
        return {"nn_module_stack": stack, "stack_trace": f'File "{line[0]}", line {line[1]}'}

    def _stamp(self, side: _Side, use: Use, index: int, node_of: Any) -> fx.Node:
        def fill(value: Any) -> Any:
            if type(value) is _Operand:
                return side.size(value.size) if value.number is None else node_of(value.number)
            return type(value)(map(fill, value)) if type(value) in (tuple, list) else value

        target, name, args, kwargs, meta = self._templates[use.block][index]
        if target == graphs.CONSTANT:
            node = side.graph.create_node("get_attr", name)
        else:
            kwargs = {key: fill(value) for key, value in kwargs.items()}
            unique = f"{name}_{'fb'[side is self._backward]}{len(side.graph.nodes)}"
            node = side.graph.create_node("call_function", target, fill(args), kwargs, unique)
        node.meta.update(meta)
        if (at := self._graph.blocks[use.block].nodes[index].step) is not None:
            step = self._tape.steps[use.first_step + at]
            node.meta.update(self._place(step.modules, step.line))
        return node

    def link(self, differentiated: Collection[int] | None) -> Linked:
        forward, tape = self._forward, self._tape
        inputs = {
            x.value: forward.placeholder(f"input{at}", self._fake(x.type))
            for at, x in enumerate(tape.inputs)
        }
        values, needs_gradient = dict(inputs), set()
        written: dict[int, fx.Node] = {}
        viewed: set[int] = set()
        stamped = []
        for use in self._graph.uses:
            block, nodes = self._graph.blocks[use.block], [values[value] for value in use.inputs]
            for index in range(block.forward_count):
                nodes.append(self._stamp(forward, use, index, nodes.__getitem__))
            for at, number in block.writes:
                values[use.inputs[at]] = written[use.inputs[at]] = nodes[number]
            for value, output in zip(use.outputs, block.outputs):
                values[value] = nodes[output.node]
                needs_gradient.update([value] * output.requires_grad)
                viewed.update(() if output.base is None else [use.inputs[output.base]])
            stamped.append(nodes)

        results = tuple(values[value] for value in tape.results)
        places = [
            place
            for place, value in enumerate(tape.results)
            if value in needs_gradient and (differentiated is None or place in differentiated)
        ]
        self._check_writes(inputs, written, viewed, bool(places))
        self._check_results(inputs, results, places)
        forward.graph.output((*results, *written.values()))
        gradients = self._link_backward(stamped, places, results) if places else {}

        positions = {x: at for at, x in enumerate([*forward.symbols, *inputs.values()])}
        of_inputs = [gradients.get(value) for value in inputs]
        self._backward.graph.output((*[None] * len(forward.symbols), *of_inputs))
        drop_tangents(self._backward.graph, self._absent if places else ())
        saved = dict(zip(self._backward.symbols, forward.symbols))
        for node, placeholder in self._saved.items():
            if placeholder.users:
                saved[placeholder] = node
            else:
                self._backward.graph.erase_node(placeholder)
        kept: Any = self._backward.graph.output_node().args[0]
        pair = Differentiated(
            self._root,  # type: ignore[arg-type]
            _LazyGraphModule(self._root, forward.graph),
            _LazyGraphModule(self._root, self._backward.graph),
            positions,
            results,
            {positions[inputs[value]]: node for value, node in written.items()},
            saved,
            {at: node for at, node in enumerate(kept) if node is not None},
            TracingContext(self._symbols.mode),
        )
        return Linked(pair, places)

    def _check_writes(
        self, inputs: dict[int, fx.Node], written: Collection[int], viewed: set[int], trains: bool
    ) -> None:
        """Each block was traced as if its inputs were apart, and its outputs had no other use."""
        for value in written:
            if value not in inputs or value in viewed:
                raise Declined("a write reaches a value that is seen from outside its block")
            if not Layout.of(inputs[value].meta["val"]).is_dense:
                raise Declined("an input with gaps is written to")
        if trains and any(x.requires_grad and x.value in written for x in self._tape.inputs):
            raise Declined("an input that needs a gradient is written to")

    def _check_results(
        self, inputs: dict[int, fx.Node], results: Sequence[fx.Node], places: Sequence[int]
    ) -> None:
        roots = list(map(viewed_root, results))
        trained = {inputs[x.value] for x in self._tape.inputs if x.requires_grad}
        if len(set(results)) < len(results) or any(x.op != "call_function" for x in results):
            raise Declined("a result is another result, or an input")
        if not trained.isdisjoint(roots):
            raise Declined("a result is a view of an input that needs a gradient")
        if any(roots.count(roots[at]) > 1 or roots[at].op == "placeholder" for at in places):
            raise Declined("a result that needs a gradient shares its memory")

    def _link_backward(
        self, stamped: Sequence[list[fx.Node]], places: Sequence[int], results: Sequence[fx.Node]
    ) -> dict[int, fx.Node]:
        side, tape = self._backward, self._tape
        self._absent: list[fx.Node] = []
        tangents = {}
        for place in places:
            like = results[place].meta["val"]
            with like.fake_mode:
                dense = torch.empty_like(like)
            tangents[tape.results[place]] = side.placeholder(f"tangents_{place}", dense)
        gradients = dict(tangents)
        for use, nodes in zip(reversed(self._graph.uses), reversed(stamped)):
            block = self._graph.blocks[use.block]
            if not any(value in gradients for value in use.outputs):
                continue
            for at, gradient in self._stamp_backward(use, block, nodes, gradients):
                if (earlier := gradients.get(use.inputs[at])) is not None:
                    with (like := earlier.meta["val"]).fake_mode:
                        total = torch.empty_like(like)
                    gradient = side.add(aten.add.Tensor, (earlier, gradient), total)
                gradients[use.inputs[at]] = gradient
        return gradients

    def _stamp_backward(
        self, use: Use, block: BlockGraph, forward: list[fx.Node], gradients: dict[int, fx.Node]
    ) -> list[tuple[int, fx.Node]]:
        own: list[fx.Node] = []

        def node_of(number: int) -> fx.Node:
            if number >= len(forward):
                return own[number - len(forward)]
            if (node := forward[number]) not in self._saved:
                self._saved[node] = self._backward.placeholder(node.name, node.meta["val"])
            return self._saved[node]

        for index in range(block.forward_count, len(block.nodes)):
            template = self._templates[use.block][index]
            if template.target == graphs.TANGENT:
                own.append(self._tangent(gradients.get(use.outputs[template.args]), template))
            else:
                own.append(self._stamp(self._backward, use, index, node_of))
        return [(at, node_of(number)) for at, number in block.gradients]

    def _tangent(self, gradient: fx.Node | None, template: _Template) -> fx.Node:
        side, like = self._backward, template.meta["val"]
        if gradient is None:
            self._absent.append(side.placeholder(f"tangents_absent{len(self._absent)}", like))
            return self._absent[-1]
        have, want = Layout.of(gradient.meta["val"]), Layout.of(like)
        # The block's views of it assume these strides.
        is_alike = have.is_dense and have.order == want.order
        return gradient if is_alike else side.add(aten.clone.default, (gradient,), like)


def _constant(text: str, like: Tensor) -> Tensor:
    if not (contents := bytearray(base64.b64decode(text))):
        return torch.empty(like.shape, dtype=like.dtype, device="cpu")
    return torch.frombuffer(contents, dtype=like.dtype).view(like.shape).clone()
