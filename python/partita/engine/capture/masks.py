"""Works out what the masks and the constants in a graph hold, without making them."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn

from partita.engine.capture.ops import VISIBILITY
from partita.engine.capture.row import COPIES, RESHAPES, Refusal, Row, arguments_of, shape, size
from partita.importer.nodes import is_scalar

aten = torch.ops.aten

_FILLS = {
    aten.full.default: "fill_value",
    aten.full_like.default: "fill_value",
    aten.scalar_tensor.default: "s",
}
_KEEPING_ORDER = (*RESHAPES, aten.expand.default, aten.slice.Tensor, aten.lift_fresh_copy.default)
_MOVING = (aten.permute.default, aten.repeat.default, aten.select.int)


class Sight(NamedTuple):
    """Which tokens one sees, of itself and those before it."""

    window: int | None
    chunk: int | None


class Pattern(NamedTuple):
    """A tensor with one value where a query sees a key, and another elsewhere."""

    sight: Sight | None
    """None if the two are the same."""
    values: Tensor


class Patterns:
    def __init__(self, row: Row) -> None:
        self._row = row
        self.of = functools.cache(self._pattern)

    def number(self, operand: Any) -> float | None:
        """The value of a number, or of all the elements of a constant."""
        if not isinstance(operand, fx.Node):
            return float(operand)
        pattern = self.of(operand)
        return float(pattern.values[0]) if pattern and pattern.sight is None else None

    def value(self, node: fx.Node) -> Tensor | None:
        """Computes a tensor that depends on no input and no parameter."""
        if (held := self._row.held.get(node)) is not None:
            return held.cpu() if _is_real(held) else None
        if node.op != "call_function" or is_scalar(node):
            return None
        values = {operand: self.value(operand) for operand in node.all_input_nodes}
        if any(value is None for value in values.values()):
            return None
        target: Any = node.target
        args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
        return target(*args, **kwargs)

    def _pattern(self, node: fx.Node) -> Pattern | None:
        target: Any = node.target
        if (held := self._row.held.get(node)) is not None:
            is_fixed = held.numel() == 1 and not isinstance(held, nn.Parameter) and _is_real(held)
            return Pattern(None, held.cpu().reshape(1).expand(2)) if is_fixed else None
        if node.op != "call_function" or is_scalar(node):
            return None
        if target is VISIBILITY:
            arguments = arguments_of(node)
            if arguments["problem"]:
                raise Refusal.at(node, arguments["problem"])
            sight = Sight(arguments["window"], arguments["chunk"])
            return Pattern(sight, torch.tensor([True, False]))
        if target in _FILLS:
            if isinstance(fill := arguments_of(node)[_FILLS[target]], fx.Node):
                return None
            return Pattern(None, torch.full([2], fill, dtype=node.meta["val"].dtype))
        if target in (*_KEEPING_ORDER, *_MOVING):
            return self._moved(node)
        if target is aten.index_select.default and shape(node)[-2:] == (self._row.tokens,) * 2:
            return self._corner_of_table(node)
        if target in COPIES or torch.Tag.pointwise in getattr(target, "tags", ()):
            return self._computed(node)
        return None

    def _moved(self, node: fx.Node) -> Pattern | None:
        is_square = shape(node)[-2:] == (self._row.tokens,) * 2
        if (pattern := self.of(node.all_input_nodes[0])) is None:
            return None
        is_kept = pattern.sight is None or (is_square and node.target in _KEEPING_ORDER)
        return pattern if is_kept else None

    def _computed(self, node: fx.Node) -> Pattern | None:
        patterns = {}
        for operand in node.all_input_nodes:
            if (pattern := self.of(operand)) is None:
                return None
            patterns[operand] = pattern
        sights = {pattern.sight for pattern in patterns.values()} - {None}
        if len(sights) > 1:
            return None
        target: Any = node.target
        args, kwargs = fx.map_arg((node.args, node.kwargs), lambda x: patterns[x].values)
        values = target(*args, **kwargs).to(node.meta["val"].dtype)
        return Pattern(next(iter(sights), None), values)

    def _corner_of_table(self, node: fx.Node) -> Pattern | None:
        """Older models keep the mask of their longest sequence."""
        while node.target is aten.index_select.default:
            node, index = node.all_input_nodes
            if counted_from(index) != 0:
                return None
        table = self._row.held.get(node)
        if table is None or not _is_real(table) or table.numel() != table.shape[-1] ** 2:
            return None
        table = table.cpu().view(table.shape[-2:])
        window = int(table[-1].count_nonzero())
        if not torch.equal(table, torch.ones_like(table).tril().triu(1 - window)):
            return None
        sight = Sight(window if window < len(table) else None, None)
        return Pattern(sight, torch.tensor([1, 0], dtype=table.dtype))


def counted_from(node: fx.Node) -> Any:
    """The start of an `arange` with a step of 1, or else None."""
    is_range = node.target is aten.arange.start_step and arguments_of(node)["step"] == 1
    return size(arguments_of(node)["start"]) if is_range else None


def _is_real(tensor: Tensor) -> bool:
    return type(tensor) is Tensor and not tensor.is_meta
