"""Views that name places in a tensor's memory."""

from typing import Any

import torch
from torch import fx

from partita.importer.builder import Builder
from partita.importer.layout import Layout
from partita.importer.nodes import viewed_root
from partita.importer.registry import RULES, Unsupported, complex_rule, rule
from partita.importer.sizes import Shape, Size, expression, product, shape_of
from partita.importer.value import Complex, Value

aten = torch.ops.aten


def _positions(b: Builder, size: Shape, stride: Shape, start: Size) -> Value:
    positions = b.full(size, start, torch.int64)
    for dim, step in enumerate(stride):
        positions += b.iota(size, dim) * step
    return positions


def _strides(node: fx.Node) -> Shape:
    return tuple(map(expression, node.meta["val"].stride()))


def _offset(node: fx.Node) -> Size:
    return expression(node.meta["val"].storage_offset())


def _extent(size: Shape, stride: Shape) -> Size:
    return 1 + sum((length - 1) * step for length, step in zip(size, stride))


def _owner(b: Builder, size: Shape, stride: Shape, storage_offset: Size | None) -> fx.Node:
    """The operand if the view lies within it, and else the tensor that owns its memory."""
    node = b.node.all_input_nodes[0]
    layout = Layout.of(node.meta["val"])
    is_within = storage_offset is None and b.known(_extent(size, stride) <= product(layout.shape))
    if layout.is_dense and is_within:
        return node
    while viewed_root(node) is not node and node.target is not aten.view.dtype:
        node = node.all_input_nodes[0]
    return node


def _memory(b: Builder, owner: fx.Node, part: str) -> Value:
    """A vector that starts with the tensor's first element, or with that `part` of it."""
    layout = Layout.of(owner.meta["val"])
    if layout.dtype != b.fake.dtype or (owner.op == "placeholder" and not layout.is_dense):
        raise Unsupported("on part of a larger storage")
    value = getattr(b.look_up(owner), part) if part else b.look_up(owner)
    if layout.is_dense:
        return b.reshape(b.transpose(value, layout.order), [product(layout.shape)])
    gaps = b.full([_extent(layout.shape, _strides(owner))], 0, value.dtype)
    return b.scatter(value, gaps, [_positions(b, layout.shape, _strides(owner), 0)])


def _start(b: Builder, owner: fx.Node, storage_offset: Size | None) -> Size:
    operand = b.node.all_input_nodes[0]
    return (_offset(operand) if storage_offset is None else storage_offset) - _offset(owner)


@rule(aten.as_strided.default)
def as_strided(
    b: Builder,
    input: Value,
    size: Shape,
    stride: Shape,
    storage_offset: Size | None = None,
    *,
    part: str = "",
) -> Value:
    if 0 in size:
        return b.full(size, 0, b.dtype)
    owner = _owner(b, size, stride, storage_offset)
    memory, start = _memory(b, owner, part), _start(b, owner, storage_offset)
    layout = Layout.of(b.fake)
    is_run = layout.is_dense and layout.is_static and all(isinstance(x, int) for x in stride)
    if is_run and b.known(start >= 0) and b.known(start + product(size) <= memory.shape[0]):
        stored = b.reshape(b.slice(memory, 0, start, product(size)), layout.stored_shape)
        return b.transpose(stored, layout.inverse_order)
    return b.gather(memory, [_positions(b, size, stride, start)], size)


@rule(aten.as_strided_scatter.default)
def as_strided_scatter(
    b: Builder,
    input: Value,
    src: Value,
    size: Shape,
    stride: Shape,
    storage_offset: Size | None = None,
    *,
    part: str = "",
) -> Value:
    if 0 in size:
        return input
    operand, owner = b.node.all_input_nodes[0], _owner(b, size, stride, storage_offset)
    positions = _positions(b, size, stride, _start(b, owner, storage_offset))
    memory = b.scatter(b.broadcast(src.to(input.dtype), size), _memory(b, owner, part), [positions])
    layout = Layout.of(operand.meta["val"])
    if owner is operand and layout.is_dense:
        return b.transpose(b.reshape(memory, layout.stored_shape), layout.inverse_order)
    shape = shape_of(operand.meta["val"])
    places = _positions(b, shape, _strides(operand), _start(b, owner, None))
    return b.gather(memory, [places], shape)


@complex_rule(aten.as_strided.default, aten.as_strided_scatter.default)
def on_each_part(b: Builder, *args: Any) -> Complex:
    def of(part: str) -> Any:
        own = (getattr(x, part) if isinstance(x, Complex) else x for x in args)
        return RULES[str(b.node.target)](b, *own, part=part)

    return Complex(of("real"), of("imag"))
