"""Makes a write to part of an input cost as much as that part.

A functional graph rebuilds each view between the part and the input, up to the whole input. Here
the part's indices are carried through those views instead, into one scatter that can run in place.
"""

import functools
import math
import operator
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.utils import _pytree as pytree

from partita.importer.builder import Builder, Subscripts
from partita.importer.layout import Layout
from partita.importer.nodes import is_scalar, viewed_root
from partita.importer.rules.shapes import slice_start, wrapped
from partita.importer.sizes import Shape, expression, hint, shape_of
from partita.importer.value import Value

aten = torch.ops.aten

_RESHAPES = (aten.alias.default, aten.view.default, aten.unsqueeze.default, aten.squeeze.dims)
_EMBEDDINGS = (aten.slice_scatter.default, aten.select_scatter.default)
_SCATTERS = (
    aten.as_strided_scatter.default,
    aten.diagonal_scatter.default,
    aten.index_add.default,
    aten.index_copy.default,
    aten.index_put.default,
    aten.scatter.src,
    aten.scatter.value,
    aten.scatter_add.default,
)


class Write(NamedTuple):
    old: fx.Node
    """The value before the write."""
    steps: tuple[fx.Node, ...]
    """From the inside out, the nodes that each put a view back, or undo a change of shape."""
    part: fx.Node
    is_scatter: bool
    """Whether `part` is a scatter into the innermost view, and not all of that view's new value."""


def _operand(node: fx.Node, place: int = 0) -> Any:
    return node.args[place]


def _shape(node: fx.Node) -> Shape:
    return shape_of(node.meta["val"])


def _is_alike(node: fx.Node, other: fx.Node) -> bool:
    return (_shape(node), node.meta["val"].dtype) == (_shape(other), other.meta["val"].dtype)


def _source(node: fx.Node) -> fx.Node:
    """Looks through the nodes that give an operand's elements as they are."""
    while node.target in (aten.alias.default, aten.clone.default, aten.copy.default):
        inner = _operand(node, int(node.target is aten.copy.default))
        if not isinstance(inner, fx.Node) or not _is_alike(node, inner):
            break
        node = inner
    return node


def _geometry(fake: Tensor) -> tuple[Any, ...]:
    strides = (expression(y) for x, y in zip(shape_of(fake), fake.stride()) if x != 1)
    return shape_of(fake), fake.dtype, expression(fake.storage_offset()), *strides


def _is_put_back_by(view: fx.Node, embedding: fx.Node) -> bool:
    fakes: Any = fx.map_arg(embedding.args, lambda node: node.meta["val"])
    base, _, *place = fakes
    take = aten.slice.Tensor if embedding.target is aten.slice_scatter.default else aten.select.int
    with base.fake_mode:
        is_in_place = _geometry(take(base, *place)) == _geometry(view.meta["val"])
    return is_in_place and viewed_root(view) is viewed_root(_operand(embedding))


def _before_reshapes(node: fx.Node) -> Iterator[fx.Node]:
    yield node
    while node.target in _RESHAPES:
        yield (node := _operand(node))


def _parse(node: fx.Node) -> Write | None:
    node = _source(node)
    if node.target in _SCATTERS:
        old = _operand(node)
        return Write(_operand(old) if old.target is aten.clone.default else old, (), node, True)
    if node.target in _EMBEDDINGS and not node.kwargs:
        inner = _parse(part := _operand(node, 1))
        if inner is None or not _is_put_back_by(inner.old, node):
            return Write(_operand(node), (node,), part, False)
        return inner._replace(old=_operand(node), steps=(*inner.steps, node))

    old = None
    if node.target in _RESHAPES and (inner := _parse([*_before_reshapes(node)][-1])):
        old = next((x for x in _before_reshapes(inner.old) if _is_alike(node, x)), None)
    elif node.target is aten.permute.default and (inner := _parse(_operand(node))):
        view, rank = inner.old, len(_shape(node))
        while view.target is aten.alias.default:
            view = _operand(view)
        if view.target is node.target:
            order = [_operand(view, 1)[dim] % rank for dim in _operand(node, 1)]
            old = _operand(view) if order == sorted(order) else None
    return None if old is None else inner._replace(old=old, steps=(*inner.steps, node))  # type: ignore[union-attr]


def partial_writes(target: fx.Node, value: fx.Node) -> list[Write]:
    """The writes that make a new value of an input, or none if any replaces all of it."""
    writes = []
    while _source(value) is not target:
        if (write := _parse(value)) is None:
            return []
        writes.append(write)
        value = write.old
    return writes


# Indices. For each dimension of a view: which elements, or which dimension of the part it follows.


class _Indices:
    def __init__(self, b: Builder, part: Shape, subscripts: Subscripts, view: Shape) -> None:
        self._b, self._part, self._view = b, part, view
        self.subscripts = list(subscripts)

    def values(self, subscript: Value | int) -> Value:
        if isinstance(subscript, Value):
            return subscript.to(torch.int64)
        return self._b.iota(self._part, subscript)

    def in_range(self) -> Value | None:
        """An index that is out of a view's range may yet be within the input's."""
        pairs = zip(self.subscripts, self._view)
        given = [(self.values(x), size) for x, size in pairs if isinstance(x, Value)]
        conditions = [(x >= 0) & (x < size) for x, size in given]
        return functools.reduce(operator.and_, conditions) if conditions else None

    def carry_through(self, step: fx.Node) -> None:
        b, subscripts, shape = self._b, self.subscripts, _shape(step)
        arguments: Any = fx.map_arg(step.args[1:], b.look_up)
        if step.target is aten.select_scatter.default:
            dim = arguments[1] % len(shape)
            subscripts.insert(dim, b.full((), wrapped(b, arguments[2], shape[dim]), torch.int64))
        elif step.target is aten.slice_scatter.default:
            dim, start, _, stride = arguments[1:] + (0, None, None, 1)[len(arguments) - 1 :]
            if ((first := slice_start(b, start, shape[dim])), stride) != (0, 1):
                subscripts[dim] = self.values(subscripts[dim]) * stride + first
        elif step.target is aten.permute.default:
            self.subscripts = [subscripts[dim] for dim in arguments[0]]
        else:
            self.subscripts = self._reshaped(shape)
        self._view = shape

    def _reshaped(self, shape: Shape) -> list[Value | int]:
        """Only the dimensions that are split or joined lose what they follow."""
        old = [(x, size) for x, size in zip(self.subscripts, self._view) if size != 1]
        sizes = [size for size in shape if size != 1]
        leading: list[Value | int] = []
        trailing: list[Value | int] = []
        for kept, end in ((leading, 0), (trailing, -1)):
            while old and sizes and old[end][1] == sizes[end]:
                kept.append(old.pop(end)[0])
                sizes.pop(end)
        flat = zero = self._b.full((), 0, torch.int64)
        for subscript, size in old:
            flat = flat * size + self.values(subscript)
        for size in reversed(sizes[1:]):
            trailing.append(self._b.binary("rem", flat, size))
            flat = flat / size
        longer = iter([*leading, *[flat][: len(sizes)], *reversed(trailing)])
        return [zero if size == 1 else next(longer) for size in shape]


def _scatter(write: Write, values: Mapping[fx.Node, Any], layout: Layout) -> Value | None:
    nodes = (*write.steps, write.part) if write.is_scatter else write.steps
    if not all(isinstance(values.get(node), Value) for node in nodes):
        return None
    b, steps = values[nodes[0]].builder, write.steps
    if write.is_scatter:
        updates, into, subscripts, *flags = b.scatters.get(values[write.part], (None,) * 3)
        if into is not b.look_up(_operand(write.part)):
            return None
    else:
        into = updates = b.look_up(write.part).to(layout.dtype)
        subscripts, flags = range(updates.rank), []
    if 0 in updates.shape or not layout.shape:
        return None

    indices = _Indices(b, updates.shape, subscripts, into.shape)
    keeps_ranges = all(
        x.target in (aten.select_scatter.default, aten.permute.default) for x in steps
    )
    is_valid = None if keeps_ranges else indices.in_range()
    for step in steps:
        indices.carry_through(step)
    stored = [indices.subscripts[dim] for dim in layout.order]
    first = next((at for at, x in enumerate(stored) if isinstance(x, Value)), 0)
    stored[first] = index = indices.values(stored[first])
    if is_valid is not None:
        stored[first] = b.check(is_valid, b.select(is_valid, index, -1), "an index is out of range")
    old = b.transpose(b.look_up(write.old), layout.order)
    result: Value = b.transpose(b.scatter(updates, old, stored, *flags), layout.inverse_order)
    return result


# Reads.


def _count(node: fx.Node) -> float:
    fake = node.meta.get("val")
    return (hint(fake.numel()) or math.inf) if isinstance(fake, Tensor) else math.inf


def _reads_elements(user: fx.Node, node: fx.Node) -> bool:
    if user.target is aten.copy.default:
        return _operand(user, 1) is node
    return not is_scalar(user) and not str(user.target).split(".default")[0].endswith("_like")


def _is_cheap(node: fx.Node) -> bool:
    copies = node.target in (aten.clone.default, aten.copy.default, aten._to_copy.default)
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    return copies or is_pointwise or viewed_root(node) is not node


def _early_reads(write: Write, order: Mapping[fx.Node, int]) -> Iterator[fx.Node]:
    """What to compute from the old value before it changes.

    Fused into the write or into a later kernel, any of it would make the compiler keep a copy.
    """
    own = {*write.steps, *[write.part][: write.is_scatter]}
    end, whole = max(map(order.__getitem__, own)), _count(write.old)
    pending = [_source(write.old)]
    seen = set(pending)
    while pending:
        node = pending.pop()
        users = [x for x in node.users if _reads_elements(x, node)]
        is_needed_late = any(
            node in pytree.tree_leaves(x.args[1:]) if x in own else order[x] > end for x in users
        )
        if _count(node) < whole and (is_needed_late or not _is_cheap(node)):
            yield node
        else:
            earlier = [x for x in users if x not in own and x not in seen and order[x] < end]
            pending += earlier
            seen.update(earlier)


class WritesInPlace:
    def __init__(self, graph: fx.Graph, updates: Mapping[fx.Node, fx.Node]) -> None:
        self._writes: dict[fx.Node, tuple[Write, Layout]] = {}
        self._early: set[fx.Node] = set()
        order = {node: place for place, node in enumerate(graph.nodes)}
        for target, value in updates.items():
            layout = Layout.of(target.meta["val"])
            for write in partial_writes(target, value) if layout.is_dense else ():
                self._writes[write.steps[-1] if write.steps else write.part] = (write, layout)
                self._early.update(_early_reads(write, order))

    def refine(self, node: fx.Node, values: MutableMapping[fx.Node, Any]) -> None:
        """Replaces the value of a node that has just been imported. The first one is then dead."""
        if not isinstance(value := values[node], Value):
            return
        if node in self._writes:
            write, layout = self._writes[node]
            if (scatter := _scatter(write, values, layout)) is not None:
                values[node] = value.builder.reshape(scatter, value.shape)
        elif node in self._early:
            values[node] = value.builder.uniform(f"materialize {value}", value)
