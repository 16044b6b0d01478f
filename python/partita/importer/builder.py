"""Writes the ops of the `partita` dialect."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx
from torch._subclasses.fake_tensor import unset_fake_temporarily

from partita.errors import Error
from partita.importer.layout import Layout, as_pairs
from partita.importer.sizes import Shape, Size, SymbolTable, replaced, shape_of, simplest
from partita.importer.syntax import (
    bracketed,
    dense_attribute,
    element_type,
    number_attribute,
    quoted,
    symbol,
)
from partita.importer.value import Operand, Scalar, Value

# One index for each dimension of a tensor: data, or a number that names a dimension to follow.
Subscripts = Sequence[Value | int]


@dataclass(frozen=True)
class HostInput:
    """An argument that Python makes before each call, from symbolic `args`."""

    description: str
    function: Callable[..., torch.Tensor]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


class Builder:
    node: fx.Node
    """The node being imported."""

    def __init__(self, symbols: SymbolTable, look_up: Callable[[fx.Node], Any]) -> None:
        self.symbols, self.look_up = symbols, look_up
        self.known = symbols.known
        self.lines: list[str] = []
        self.arguments: list[tuple[Value, Layout, fx.Node | HostInput]] = []
        self.location = ""
        self.scatters: dict[Value, tuple[Value, Value, Subscripts, bool, bool]] = {}
        """The arguments that each result of `scatter` came from."""
        self._stored: dict[Value, Value] = {}

    # What PyTorch infers for the node's first result.

    @property
    def fake(self) -> torch.Tensor:
        results = self.node.meta["val"]
        first: torch.Tensor = results if isinstance(results, torch.Tensor) else results[0]
        return first

    @property
    def shape(self) -> Shape:
        return shape_of(self.fake)

    @property
    def dtype(self) -> torch.dtype:
        """Of a complex result, that of its parts."""
        return self.fake.dtype.to_real()

    def uses_result(self, index: int) -> bool:
        users = self.node.users
        return any(user.target is not operator.getitem or user.args[1] == index for user in users)

    # Text.

    def _value(self, name: str, shape: Iterable[Size], dtype: torch.dtype) -> Value:
        sizes = tuple(map(simplest, shape))
        dimensions = "".join(f"{size}x" if isinstance(size, int) else "?x" for size in sizes)
        dynamic = ", ".join(self.symbols.text(size) for size in sizes if not isinstance(size, int))
        encoding = f", #partita.sizes<{dynamic}>" if dynamic else ""
        return Value(
            self, name, f"tensor<{dimensions}{element_type(dtype)}{encoding}>", sizes, dtype
        )

    def _emit(self, text: str, shape: Iterable[Size], dtype: torch.dtype, end: str = "") -> Value:
        """`text` is the op up to its result type, and `end` what follows that."""
        result = self._value(f"%{len(self.lines)}", shape, dtype)
        self.lines.append(f"{result} = partita.{text} {result.type}{end}{self.location}")
        return result

    def uniform(self, text: str, like: Value) -> Value:
        """An op that is written `text : type`."""
        return self._emit(f"{text} :", like.shape, like.dtype)

    def functional(
        self, text: str, operands: Sequence[Value], shape: Iterable[Size], dtype: torch.dtype
    ) -> Value:
        """An op that is written `text : (operand types) -> type`."""
        return self._emit(f"{text} : ({', '.join(x.type for x in operands)}) ->", shape, dtype)

    def several(
        self, text: str, operands: Sequence[Value], shape: Shape, dtypes: Sequence[torch.dtype]
    ) -> list[Value]:
        """An op that is written `text : (operand types) -> (types)`, for results of one shape."""
        name = f"%{len(self.lines)}"
        results = [self._value(f"{name}#{at}", shape, dtype) for at, dtype in enumerate(dtypes)]
        inputs, outputs = (", ".join(x.type for x in values) for values in (operands, results))
        op = f"partita.{text} : ({inputs}) -> ({outputs})"
        self.lines.append(f"{name}:{len(results)} = {op}{self.location}")
        return results

    def _sizes(self, sizes: Iterable[Size]) -> str:
        return bracketed(map(self.symbols.text, sizes))

    # Sources.

    def argument(self, source: fx.Node | HostInput, layout: Layout) -> Value:
        stored = self._value(f"%arg{len(self.arguments)}", layout.stored_shape, layout.dtype)
        self.arguments.append((stored, layout, source))
        return self._as_seen(stored, layout)

    def weight(self, name: str, layout: Layout, attributes: str) -> Value:
        text = f"weight {quoted(name)}{attributes} :"
        stored = self._emit(text, layout.stored_shape, layout.dtype)
        return self._as_seen(stored, layout)

    def read(self, name: str, layout: Layout) -> Value:
        stored = self._emit(f"read {symbol(name)} :", layout.stored_shape, layout.dtype)
        return self._as_seen(stored, layout)

    def _as_seen(self, stored: Value, layout: Layout) -> Value:
        value = self.transpose(stored, layout.inverse_order)
        self._stored[value] = stored
        return value

    def update(self, target: Value, value: Value, layout: Layout) -> None:
        """`target` is what `argument`, `weight` or `read` returned."""
        value = self.transpose(self.broadcast(value.to(target.dtype), target.shape), layout.order)
        target = self._stored[target]
        types = f"{target.type}, {value.type}"
        self.lines.append(f"partita.update {target} with {value} : {types}{self.location}")

    def constant(self, tensor: torch.Tensor) -> Value:
        with unset_fake_temporarily():
            tensor = as_pairs(tensor)
            if tensor.numel() <= 1:
                return self.full(tensor.shape, tensor.item() if tensor.numel() else 0, tensor.dtype)
            return self._emit(f"constant {dense_attribute(tensor)} :", tensor.shape, tensor.dtype)

    def full(self, shape: Sequence[Size], value: Scalar, dtype: torch.dtype) -> Value:
        if not isinstance(value := simplest(value), sympy.Basic):
            return self._emit(f"full({number_attribute(value, dtype)}) :", shape, dtype)
        if getattr(value, "is_integer", False):
            return self._emit(f"size {self._sizes([value])} :", shape, torch.int64).to(dtype)
        options = {"dtype": dtype, "device": "cpu"}
        source = HostInput(f"the number {value}", torch.scalar_tensor, (value,), options)
        return self.broadcast(self.argument(source, Layout.row_major((), dtype)), shape)

    def iota(self, shape: Sequence[Size], dim: int) -> Value:
        return self._emit(f"iota dim {dim % len(shape)} :", shape, torch.int64)

    # Elementwise ops, which broadcast as PyTorch's do.

    def _aligned(self, *operands: Operand, dtype: torch.dtype | None = None) -> list[Value]:
        tensors = [x for x in operands if isinstance(x, Value)]
        shape = common_shape(*tensors)
        dtype = dtype or tensors[0].dtype
        return [
            self.broadcast(x, shape) if isinstance(x, Value) else self.full(shape, x, dtype)
            for x in operands
        ]

    def unary(self, name: str, x: Value) -> Value:
        return self.uniform(f"{name} {x}", x)

    def binary(self, name: str, lhs: Operand, rhs: Operand) -> Value:
        lhs, rhs = self._aligned(lhs, rhs)
        return self.uniform(f"{name} {lhs}, {rhs}", lhs)

    def compare(self, name: str, lhs: Operand, rhs: Operand) -> Value:
        lhs, rhs = self._aligned(lhs, rhs)
        if lhs.dtype.is_floating_point and lhs.dtype.itemsize == 1:
            lhs, rhs = lhs.to(torch.float32), rhs.to(torch.float32)
        return self.functional(f"compare {name} {lhs}, {rhs}", [lhs, rhs], lhs.shape, torch.bool)

    def select(self, condition: Value, on_true: Operand, on_false: Operand) -> Value:
        """One of the two choices must be a tensor."""
        dtype = next(x.dtype for x in (on_true, on_false) if isinstance(x, Value))
        operands = self._aligned(condition, on_true, on_false, dtype=dtype)
        text = f"select {', '.join(map(str, operands))}"
        return self.functional(text, operands, operands[0].shape, dtype)

    def check(self, condition: Value, x: Value, problem: str) -> Value:
        """Gives `x`, and fails the call if it needs an element whose condition is false."""
        operands = self._aligned(condition, x)
        text = f"assert {operands[0]}, {operands[1]}, {quoted(problem)}"
        return self.functional(text, operands, operands[1].shape, x.dtype)

    def cast(self, x: Value, dtype: torch.dtype) -> Value:
        return x if x.dtype == dtype else self._emit(f"cast {x} : {x.type} to", x.shape, dtype)

    def bitcast(self, x: Value, dtype: torch.dtype) -> Value:
        return x if x.dtype == dtype else self._emit(f"bitcast {x} : {x.type} to", x.shape, dtype)

    # Shapes.

    def reshape(self, x: Value, shape: Iterable[Size]) -> Value:
        if (sizes := tuple(map(simplest, shape))) == x.shape:
            return x
        return self._emit(f"reshape {x} : {x.type} to", sizes, x.dtype)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if list(order) == list(range(x.rank)):
            return x
        shape = (x.shape[dim] for dim in order)
        return self._emit(f"transpose {x} {bracketed(order)} : {x.type} to", shape, x.dtype)

    def broadcast(
        self, x: Value, shape: Sequence[Size], dims: Iterable[int] | None = None
    ) -> Value:
        """`dims` says where the dimensions of `x` go; by default they are the last ones."""
        dims = list(range(len(shape) - x.rank, len(shape)) if dims is None else dims)
        for size, dim in zip(x.shape, dims):
            if (
                isinstance(size, int)
                and isinstance(shape[dim], int)
                and size not in (1, shape[dim])
            ):
                raise Error(f"the shape {list(x.shape)} does not broadcast to {list(shape)}")
        # Sizes that are equal by PyTorch's guards may still be spelled differently.
        x = self.reshape(x, (1 if size == 1 else shape[dim] for size, dim in zip(x.shape, dims)))
        if x.shape == tuple(shape):
            return x
        return self._emit(f"broadcast {x} dims {bracketed(dims)} : {x.type} to", shape, x.dtype)

    def slice(self, x: Value, dim: int, start: Size, length: Size, step: int = 1) -> Value:
        if (start, length, step) == (0, x.shape[dim], 1):
            return x
        shape = replaced(x.shape, dim, length)
        if length == 0:
            return self.full(shape, 0, x.dtype)
        starts = self._sizes(replaced([0] * x.rank, dim, start))
        steps = bracketed(replaced([1] * x.rank, dim, step))
        return self._emit(f"slice {x} from {starts} step {steps} : {x.type} to", shape, x.dtype)

    def concat(self, parts: Sequence[Value], dim: int) -> Value:
        first = parts[0]
        if len(parts) == 1:
            return first
        parts = [self.reshape(x, replaced(first.shape, dim, x.shape[dim])) for x in parts]
        shape = replaced(first.shape, dim, sum(x.shape[dim] for x in parts))
        text = f"concat {', '.join(map(str, parts))} dim {dim}"
        return self.functional(text, parts, shape, first.dtype)

    def pad(
        self,
        x: Value,
        background: Scalar,
        shape: Sequence[Size],
        starts: Sequence[Size],
        steps: Sequence[int] = (),
    ) -> Value:
        """Puts index i at start + i * step. `starts` and `steps` give the last dimensions."""
        if tuple(shape) == x.shape and not any(starts) and all(step == 1 for step in steps):
            return x
        starts = [0] * (x.rank - len(starts)) + list(starts)
        steps = [1] * (x.rank - len(steps)) + list(steps)
        fill = self.full((), background, x.dtype)
        text = f"pad {x} with {fill} at {self._sizes(starts)} step {bracketed(steps)}"
        return self.functional(text, [x, fill], shape, x.dtype)

    def affine_view(self, x: Value, shape: Sequence[Size], indices: Sequence[str]) -> Value:
        """Reads `x` at affine expressions of the result's indices d0, d1 and so on."""
        loops = ", ".join(f"d{dim}" for dim in range(len(shape)))
        text = f"structured {x} maps [affine_map<({loops}) -> ({', '.join(indices)})>]"
        element = element_type(x.dtype).removeprefix("u")  # Scalars are signless.
        body = f" {{ ^bb0(%element: {element}): partita.yield %element : {element} }}"
        return self._emit(f"{text} : ({x.type}) ->", shape, x.dtype, body)

    # Indices that are data.

    def _subscripts(self, subscripts: Subscripts, shape: Sequence[Size]) -> tuple[str, list[Value]]:
        entries = [
            self.broadcast(s, shape) if isinstance(s, Value) else f"dim {s}" for s in subscripts
        ]
        return bracketed(entries), [entry for entry in entries if isinstance(entry, Value)]

    def gather(self, source: Value, subscripts: Subscripts, shape: Sequence[Size]) -> Value:
        text, indices = self._subscripts(subscripts, shape)
        return self.functional(f"gather {source}{text}", [source, *indices], shape, source.dtype)

    def scatter(
        self,
        updates: Value,
        into: Value,
        subscripts: Subscripts,
        accumulate: bool = False,
        may_repeat: bool = False,
    ) -> Value:
        """With `may_repeat`, different values may be written to one place."""
        text, indices = self._subscripts(subscripts, updates.shape)
        text = f"scatter {'accumulate ' if accumulate else ''}{updates} into {into}{text}"
        order_matters = into.dtype.is_floating_point if accumulate else may_repeat
        if order_matters and torch.are_deterministic_algorithms_enabled():
            text += " {partita.ordered}"
        result = self.functional(text, [updates, into, *indices], into.shape, into.dtype)
        self.scatters[result] = (updates, into, subscripts, accumulate, may_repeat)
        return result

    # Reductions.

    def all_reduce(self, x: Value) -> Value:
        """The sum over processes."""
        result = self._value(f"%{len(self.lines)}", x.shape, x.dtype)
        self.lines.append(f"{result} = place.all_reduce {x} : {x.type} to {x.type}{self.location}")
        return result

    def reduce(self, combiner: str, x: Value, dims: Iterable[int], keepdim: bool = False) -> Value:
        if not (dims := sorted({x.axis(dim) for dim in dims if x.rank})):
            return x
        shape = (size for dim, size in enumerate(x.shape) if dim not in dims)
        text = f"reduce {combiner} {x} dims {bracketed(dims)} : {x.type} to"
        result = self._emit(text, shape, x.dtype)
        kept = (1 if dim in dims else size for dim, size in enumerate(x.shape))
        return self.reshape(result, kept) if keepdim else result

    def scan(self, combiner: str, x: Value, dim: int) -> Value:
        return self.uniform(f"scan {combiner} {x} dim {x.axis(dim)}", x) if x.rank else x


def common_shape(*values: Value) -> Shape:
    """The shape to which all broadcast."""
    rank = max(value.rank for value in values)
    padded = [(1,) * (rank - value.rank) + value.shape for value in values]
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in zip(*padded))
