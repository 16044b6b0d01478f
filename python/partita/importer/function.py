"""Imports a run of nodes as one MLIR function."""

import operator
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import sympy
import torch
from torch import Tensor, fx
from torch._guards import detect_fake_mode
from torch.utils import _pytree as pytree

from partita.device_map import DeviceMap, look_up
from partita.errors import Error
from partita.importer.builder import Builder, HostInput
from partita.importer.layout import Layout
from partita.importer.nodes import is_complex, is_scalar, place_of, source_line, viewed_root
from partita.importer.registry import COMPLEX_RULES, Unsupported
from partita.importer.rules import RULES
from partita.importer.rules.complex import from_pairs, to_pairs
from partita.importer.rules.quantized import packed_layout
from partita.importer.sizes import Declaration, SymbolTable, expression, shape_of
from partita.importer.syntax import element_type, quoted, symbol
from partita.importer.value import Complex, Value

Split = int | Literal["auto"] | None
"""The dimension along which the caller holds a tensor in parts; None is a copy on each device."""


@dataclass(frozen=True)
class Function:
    definition: str
    """What follows the function's name. Its ops end in aliases that number `locations`."""
    locations: Sequence[str]
    device_map: DeviceMap
    symbols: Mapping[str, sympy.Expr]
    """The value of each size symbol, in terms of `free_symbols`."""
    free_symbols: Sequence[sympy.Symbol]
    traced_sizes: Mapping[str, int]
    """The value of each size symbol in the call that was traced, unless it depends on data."""
    inputs: Sequence[Layout]
    input_sources: Sequence[fx.Node | HostInput]
    weights: Mapping[str, Layout]
    weight_sources: Mapping[str, fx.Node]
    outputs: Sequence[Layout]

    @property
    def text(self) -> str:
        """A module with this function alone, as `@main`."""
        return module_text({"main": self}, self.device_map)


def module_text(
    functions: Mapping[str, Function], device_map: DeviceMap, declarations: Sequence[str] = ()
) -> str:
    """Joins functions, by name, into one module. `declarations` are its globals."""
    lines = []
    if device_map:
        entries = (
            f"  {quoted(key)} = {device if isinstance(device, int) else quoted(device)}"
            for key, device in device_map.items()
        )
        lines += ["place.device_map [", ",\n".join(entries), "]"]
    lines += declarations

    numbers: dict[str, int] = {}
    for name, function in functions.items():
        pieces = re.split(r"(?<= loc\(#loc)(\d+)(?=\)\n)", function.definition)
        locations = (function.locations[int(own)] for own in pieces[1::2])
        pieces[1::2] = [str(numbers.setdefault(location, len(numbers))) for location in locations]
        lines.append(f"func.func {symbol(name)}{''.join(pieces)}")
    lines += (f"#loc{number} = loc({location})" for location, number in numbers.items())
    return "\n".join([*lines, ""])


class Model(Protocol):
    """What the user or the model says about placement."""

    device_map: DeviceMap
    splits: dict[str, int]
    """The dimension along which to cut a weight for tensor parallelism."""

    def module(self, node: fx.Node) -> str | None: ...


class FunctionImporter:
    """What the added nodes read from other nodes becomes arguments, weights and constants."""

    def __init__(
        self, owner: fx.GraphModule, weight_names: Mapping[fx.Node, str], model: Model
    ) -> None:
        self._owner, self._weight_names, self._model = owner, weight_names, model
        fake_mode = detect_fake_mode([node.meta.get("val") for node in owner.graph.nodes][:1])
        self._symbols = SymbolTable(fake_mode.shape_env if fake_mode else None)
        self._builder = Builder(self._symbols, self._look_up)
        self._is_row_major = False
        self.nodes: dict[fx.Node, Any] = {}
        self.has_updates = False
        self._operands: dict[fx.Node, Value] = {}
        self._weights: dict[str, fx.Node] = {}
        self._locations: dict[str, str] = {}
        self._globals: Collection[str] = ()
        self._splits: Mapping[fx.Node, Split] = {}
        self._held: Mapping[str, int] = {}
        self._attributes: list[str] = []

    def fix_signature(
        self,
        inputs: Sequence[fx.Node],
        symbols: Mapping[sympy.Symbol, Declaration],
        global_names: Collection[str] = (),
    ) -> None:
        """Takes exactly these inputs, used or not, and makes every tensor row-major.

        The weights in `global_names` are read from the module's globals.
        """
        self._globals = global_names
        self._symbols.preset.update(symbols)
        self._is_row_major = True
        for node in inputs:
            self._look_up(node)

    def keep_split(self, splits: Mapping[fx.Node, Split], held: Mapping[str, int]) -> None:
        """These inputs and results stay in parts. `held` is how earlier programs cut weights."""
        self._splits, self._held = splits, held

    def treat_state_as_scratch(self) -> None:
        """A call that fails may then leave its writes half made."""
        self._attributes.append("partita.scratch_state")

    def cut_into_microbatches(self, node: fx.Node | None) -> None:
        """Makes the batch, if there is one, the first argument, with its rows outermost."""
        if node is None:
            self._attributes.append("partita.no_batch")
            return
        layout = Layout.row_major(shape_of(node.meta["val"]), node.meta["val"].dtype).as_real()
        self._operands[node] = self._builder.argument(node, layout)

    def require(self, assertion: fx.Node) -> bool:
        """Makes the program itself fail an assertion, if it computes the condition."""
        source, *message = assertion.args
        if not isinstance(source, fx.Node) or viewed_root(source) not in self.nodes:
            return False
        value = self._result(source)
        self._builder.location = self._locate(assertion)
        problem = "".join(map(str, message)) or "check failed"
        self.nodes[source] = self._builder.check(value.to(torch.bool), value, problem)
        return True

    def update(self, node: fx.Node) -> bool:
        """Imports a `copy_` into an input of the graph, if the program can write there itself."""
        target, source = node.all_input_nodes[0], node.all_input_nodes[-1]
        layout = Layout.of(target.meta["val"])
        is_offloaded = target in self._weight_names and not isinstance(
            look_up(self._model.device_map, self._weight_names[target]) or 0, int
        )
        is_writable = layout.is_dense and not is_offloaded and not is_complex(target)
        if not isinstance(self.nodes.get(source), Value) or node.users or not is_writable:
            return False
        self._builder.location = self._locate(source)
        self._builder.update(self._look_up(target), self.nodes[source], layout)
        self.nodes[node] = None
        self.has_updates = True
        return True

    def write(self, target: fx.Node, source: fx.Node) -> None:
        """Leaves a value in an input or a global of a fixed signature, when the call ends."""
        self._builder.location = self._locate(source)
        self._look_up(target)
        layout = self._operand_layout(target)
        self._builder.update(self._operands[target], self._result(source), layout)

    def add(self, node: fx.Node) -> None:
        """Raises Unsupported if no rule can import the node."""
        if node.target is operator.getitem:
            results, index = self.nodes[node.all_input_nodes[0]], node.args[1]
            self.nodes[node] = results[index]
            return
        has_complex = any(map(is_complex, [node, *node.all_input_nodes]))
        if (rule := (COMPLEX_RULES if has_complex else RULES).get(str(node.target))) is None:
            raise Unsupported("on complex numbers" if has_complex else "")
        # The rule of `bincount` checks a size that later code has fixed.
        if node.meta.get("unbacked_bindings") and node.target != torch.ops.aten.bincount.default:
            raise Unsupported("its result's size depends on data")
        for fake in pytree.tree_leaves(node.meta.get("val")):
            _check_tensor(fake)

        self._builder.node = node
        self._builder.location = self._locate(node)
        args, kwargs = fx.map_arg((node.args, node.kwargs), self._look_up)
        try:
            results = rule(self._builder, *args, **kwargs)
        except Error as error:
            raise Error(f"{place_of(node)}: {error}") from None
        self.nodes[node] = self._conform(results, node.meta.get("val"))

    def _conform(self, result: Any, fake: Any) -> Any:
        if isinstance(result, Value):
            return self._builder.reshape(result.to(fake.dtype.to_real()), shape_of(fake))
        if isinstance(result, Complex):
            return Complex(self._conform(result.real, fake), self._conform(result.imag, fake))
        if result is None:
            return None
        results = [self._conform(*pair) for pair in zip(result, fake, strict=True)]
        if any(item is None and self._is_needed(index) for index, item in enumerate(results)):
            raise Unsupported("with all of its results used")
        return results

    def _is_needed(self, index: int) -> bool:
        builder = self._builder
        return builder.node.meta["val"][index] is not None and builder.uses_result(index)

    def _look_up(self, node: fx.Node) -> Any:
        if node in self.nodes:
            return self.nodes[node]
        if is_scalar(node):
            return expression(node.meta["val"])
        if node not in self._operands:
            self._operands[node] = self._import_operand(node)
        operand = self._operands[node]
        return from_pairs(self._builder, operand) if is_complex(node) else operand

    def _layout_of(self, fake: Tensor) -> Layout:
        if self._is_row_major:
            return Layout.row_major(shape_of(fake), fake.dtype).as_real()
        return Layout.of(fake).as_real()

    def _result(self, node: fx.Node) -> Value:
        result = self._look_up(node)
        return to_pairs(self._builder, result) if isinstance(result, Complex) else result

    def _import_operand(self, node: fx.Node) -> Value:
        if node.op == "get_attr":
            constant = operator.attrgetter(str(node.target))(self._owner)
            _check_tensor(constant)
            return self._builder.constant(constant)
        fake: Any = node.meta.get("val")
        _check_tensor(fake)
        if node not in self._weight_names:
            return self._builder.argument(node, self._operand_layout(node))
        if (name := self._weight_names[node]) in self._globals:
            return self._builder.read(name, self._operand_layout(node))
        self._weights.setdefault(name, node)
        layout, attributes = self._operand_layout(node), ""
        if name in self._held:
            # A model's own plan stands in for the compiler's pairing, in every program.
            is_planned = name in self._model.splits and self._held[name] >= 0
            attributes = f" {{place.split = {self._held[name]}{', place.held' * (not is_planned)}}}"
        elif name in self._model.splits:
            attributes = _split_attribute(self._model.splits[name], layout)
        return self._builder.weight(name, layout, attributes)

    def _boundary_type(self, value: Value, layout: Layout, source: object) -> str:
        is_split = isinstance(source, fx.Node) and source in self._splits and not is_complex(source)
        return value.type + (_split_attribute(self._splits[source], layout) if is_split else "")  # type: ignore[index]

    def _operand_layout(self, node: fx.Node) -> Layout:
        return packed_layout(node) or self._layout_of(node.meta["val"])

    def _locate(self, node: fx.Node) -> str:
        """The user's line, under the name of the module that ran it."""
        line, module = source_line(node), self._model.module(node)
        location = f"{quoted(line[0])}:{line[1]}:0" if line else "unknown"
        if module:
            location = f"{quoted(module)}({location})"
        return f" loc({self._locations.setdefault(location, f'#loc{len(self._locations)}')})"

    def finish(self, outputs: Sequence[fx.Node]) -> Function:
        builder = self._builder
        layouts = [self._layout_of(node.meta["val"]) for node in outputs]
        results = [
            builder.transpose(self._result(node), layout.order)
            for node, layout in zip(outputs, layouts)
        ]
        used = self._symbols.used
        return Function(
            definition=self._definition(
                results, list(map(self._boundary_type, results, layouts, outputs))
            ),
            locations=list(self._locations),
            device_map=dict(self._model.device_map),
            symbols={declaration.name: size for size, declaration in used.items()},
            free_symbols=sorted({s for size in used for s in size.free_symbols}, key=str),
            traced_sizes=self._symbols.traced_values(),
            inputs=[layout for _, layout, _ in builder.arguments],
            input_sources=[source for _, _, source in builder.arguments],
            weights={name: self._operand_layout(n) for name, n in self._weights.items()},
            weight_sources=self._weights,
            outputs=layouts,
        )

    def _definition(self, results: Sequence[Value], result_types: Sequence[str]) -> str:
        arguments = (f"{x[0]}: {self._boundary_type(*x)}" for x in self._builder.arguments)
        types = ", ".join(result.type for result in results)
        lines = [f"({', '.join(arguments)}) -> ({', '.join(result_types)})"]
        attributes = list(self._attributes)
        if self._symbols.used:
            symbols = ", ".join(map(str, self._symbols.used.values()))
            attributes.append(f"partita.symbols = #partita.symbols<{symbols}>")
        if attributes:
            lines.append(f"    attributes {{{', '.join(attributes)}}}")
        lines[-1] += " {"
        lines += (f"  {line}" for line in self._builder.lines)
        lines.append(
            f"  return {', '.join(map(str, results))} : {types}" if results else "  return"
        )
        return "\n".join([*lines, "}"])


def _split_attribute(split: Split, layout: Layout) -> str:
    if split == "auto":
        return ' {place.split = "auto"}'
    return f" {{place.split = {-1 if split is None else layout.inverse_order[split]}}}"


def _check_tensor(tensor: Any) -> None:
    if tensor is None:
        return
    if not isinstance(tensor, Tensor):
        raise Unsupported(f"on a {type(tensor).__name__}")
    if tensor.layout != torch.strided:
        raise Unsupported(f"on a tensor with the layout {tensor.layout}")
    element_type(tensor.dtype.to_real())
