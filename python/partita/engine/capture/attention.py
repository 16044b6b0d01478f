"""Turns masks into windows and chunks, and finds attention that a model has written out."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from partita.engine.capture.masks import Patterns, Sight, counted_from
from partita.engine.capture.ops import ATTENTION
from partita.engine.capture.row import (
    COPIES,
    RESHAPES,
    Editor,
    Refusal,
    Row,
    arguments_of,
    dtype,
    shape,
)

aten = torch.ops.aten

_TRANSPARENT = (*COPIES, *RESHAPES, aten.expand.default, aten.slice.Tensor)
# Scores that are lowered this much have no weight in a softmax.
_HIDDEN = -1e4
# They still have none after a factor as small as this.
_LEAST_FACTOR = 1e-2
# Biases join the keys as further columns, as many as keep tensor cores' tiles whole.
_BIAS_COLUMNS = 16
# Keeps those within the range of f16.
_BIAS_UNIT = 256


@dataclass(frozen=True)
class _Scores:
    """`soft_cap * tanh(scale * query @ key / soft_cap)` plus the biases, within the sights."""

    factors: tuple[fx.Node, fx.Node] | None = None
    """[heads, tokens, width] and [heads, width, tokens]."""
    scale: float = 1.0
    soft_cap: float | None = None
    sights: tuple[Sight, ...] = ()
    biases: tuple[tuple[fx.Node, float], ...] = ()
    """Each with its factor. They are the same for all queries, as ALiBi's are."""

    def times(self, factor: float) -> "_Scores":
        biases = tuple((bias, own * factor) for bias, own in self.biases)
        soft_cap = self.soft_cap and self.soft_cap * factor
        return _Scores(self.factors, self.scale * factor, soft_cap, self.sights, biases)

    def plus(self, term: "_Scores") -> "_Scores":
        sights, biases = self.sights + term.sights, self.biases + term.biases
        return dataclasses.replace(term if term.factors else self, sights=sights, biases=biases)


class _Parser:
    def __init__(self, row: Row, patterns: Patterns) -> None:
        self._row, self._patterns, self._tokens = row, patterns, row.tokens

    def is_square(self, node: fx.Node) -> bool:
        return shape(node)[-2:] == (self._tokens,) * 2

    def mask(self, node: fx.Node) -> _Scores:
        if dtype(node) != torch.bool:
            return self.scores(node)
        pattern = self._patterns.of(node)
        if pattern is None or not pattern.values[0] or (pattern.sight and pattern.values[1]):
            raise Refusal.at(node, "its mask is no causal one, window or chunk")
        return _Scores(sights=(pattern.sight,) if pattern.sight else ())

    def scores(self, node: fx.Node) -> _Scores:
        if (scores := self._parse(node)) is None:
            raise Refusal.at(node, f"its attention's scores come from {node.target}")
        return scores

    def _parse(self, node: fx.Node) -> _Scores | None:
        if pattern := self._patterns.of(node):
            seen, unseen = pattern.values.tolist()
            if seen or (pattern.sight and unseen > _HIDDEN):
                return None
            return _Scores(sights=(pattern.sight,) if pattern.sight else ())
        if shape(node)[-2:] == (1, self._tokens):
            self._count_from_start(node)
            return _Scores(biases=((node, 1.0),))
        if node.op != "call_function" or not self.is_square(node):
            return None
        if node.target in _TRANSPARENT and dtype(node).is_floating_point:
            return self.scores(node.all_input_nodes[0])
        target: Any = node.target
        parse = getattr(self, f"_{getattr(target, '_opname', '')}", None)
        return parse(*arguments_of(node).values()) if parse else None

    def _count_from_start(self, bias: fx.Node) -> None:
        """A bias may come from the end of a table that rises evenly. Its start gives the same."""
        while bias.target in _TRANSPARENT and len(bias.users) == 1:
            bias = bias.all_input_nodes[0]
        if bias.target is not aten.index_select.default or len(bias.users) > 1:
            return
        table, dim, index = arguments_of(bias).values()
        if isinstance(counted_from(index), int | None):
            return
        if (values := self._patterns.value(table)) is not None:
            rises = values.double().diff(dim=dim)
            if torch.allclose(rises, rises.mean(dim, keepdim=True), rtol=1e-2):
                bias.replace_input_with(index, self._row.positions)

    # Each of these takes the arguments of the operator that it is named after.

    def _bmm(self, query: fx.Node, key: fx.Node) -> _Scores:
        return _Scores((query, key))

    def _baddbmm(self, bias: Any, query: Any, key: Any, beta: float, alpha: float) -> _Scores:
        product = self._bmm(query, key).times(alpha)
        return product.plus(self.scores(bias).times(beta)) if beta else product

    def _add(self, first: Any, second: Any, alpha: float) -> _Scores | None:
        if alpha != 1 or not isinstance(second, fx.Node):
            return None
        left, right = self.scores(first), self.scores(second)
        return None if left.factors and right.factors else left.plus(right)

    def _mul(self, first: Any, second: Any) -> _Scores | None:
        if self._patterns.number(second) is None:
            first, second = second, first
        return self._scaled(first, self._patterns.number(second))

    def _div(self, first: Any, second: Any, rounding: str | None = None) -> _Scores | None:
        divisor = self._patterns.number(second)
        return self._scaled(first, 1 / divisor) if divisor and not rounding else None

    def _scaled(self, node: fx.Node, factor: float | None) -> _Scores | None:
        if factor is None or factor <= 0:
            return None
        scores = self.scores(node)
        return None if scores.sights and factor < _LEAST_FACTOR else scores.times(factor)

    def _maximum(self, node: fx.Node, floor: fx.Node) -> _Scores | None:
        return self.scores(node) if (self._patterns.number(floor) or 0) <= _HIDDEN else None

    def _tanh(self, node: fx.Node) -> _Scores | None:
        scores = self.scores(node)
        is_bare = scores.factors and scores == _Scores(scores.factors, scores.scale)
        return dataclasses.replace(scores, soft_cap=1.0) if is_bare else None

    def _where(self, condition: fx.Node, if_true: fx.Node, if_false: fx.Node) -> _Scores | None:
        if (pattern := self._patterns.of(condition)) is None:
            return None
        seen, unseen = (if_true if value else if_false for value in pattern.values)
        if pattern.sight is None or seen is unseen:
            return self.scores(seen)
        is_hidden = (self._patterns.number(unseen) or 0) <= _HIDDEN
        return self.scores(seen).plus(_Scores(sights=(pattern.sight,))) if is_hidden else None


def settle_attention(row: Row, patterns: Patterns) -> None:
    """Afterwards each attention is one operator, without a mask."""
    parser = _Parser(row, patterns)
    for node in row.calls(ATTENTION):
        query, key, value, mask, sinks, scale, soft_cap, *_ = arguments_of(node).values()
        if shape(query)[0] != row.tokens or shape(key)[0] != row.tokens:
            raise Refusal.at(node, "it attends to something other than its own tokens")
        scores = _Scores() if mask is None else parser.mask(mask)
        if scores.factors:
            raise Refusal.at(node, "its attention has a bias for each pair of tokens")
        scores = dataclasses.replace(scores, scale=scale, soft_cap=soft_cap)
        with row.before(node) as edit:
            node.args = _arguments(edit, node, (query, key, value), sinks, scores)

    for softmax in row.calls(aten._softmax.default):
        logits, dim, _ = arguments_of(softmax).values()
        if parser.is_square(softmax) and dim in (-1, len(shape(softmax)) - 1):
            _replace_written_out(row, softmax, parser.scores(logits))


def _replace_written_out(row: Row, softmax: fx.Node, scores: _Scores) -> None:
    weights, last = softmax, softmax
    while len(weights.users) == 1 and (last := next(iter(weights.users))).target in _TRANSPARENT:
        if shape(last)[-2:] != shape(softmax)[-2:] or not dtype(last).is_floating_point:
            break
        weights = last
    is_product = last.target is aten.bmm.default and last.args[0] is weights
    if not (is_product and scores.factors and shape(scores.factors[0])[0] == shape(last)[0]):
        raise Refusal.at(softmax, "it takes a softmax over tokens that is no plain attention")
    with row.before(last) as edit:
        query, key, value = (*scores.factors, last.all_input_nodes[1])
        orders = ((query, [1, 0, 2]), (key, [2, 0, 1]), (value, [1, 0, 2]))
        operands = [edit(aten.permute.default, x, order) for x, order in orders]
        common = torch.promote_types(dtype(query), dtype(value))
        operands = [edit.cast(x, common) for x in operands]
        attended = edit(ATTENTION, *_arguments(edit, softmax, operands, None, scores))
        result = edit.cast(edit(aten.permute.default, attended, [1, 0, 2]), dtype(last))
    last.replace_all_uses_with(result)


def _arguments(
    edit: Editor, origin: fx.Node, operands: Any, sinks: fx.Node | None, scores: _Scores
) -> tuple[Any, ...]:
    query, key, value = operands
    chunks = {sight.chunk for sight in scores.sights} - {None}
    if not scores.sights:
        raise Refusal.at(origin, "its tokens also see later ones")
    if len(chunks) > 1 or (scores.biases and scores.soft_cap):
        raise Refusal.at(origin, "its attention has two sizes of chunk, or a bias and a soft cap")
    if scores.biases:
        query, key = _with_biases(edit, origin, query, key, scores)
    window = min((sight.window for sight in scores.sights if sight.window), default=None)
    settings = scores.scale, scores.soft_cap, window, next(iter(chunks), None)
    return query, key, value, None, sinks, *settings


def _with_biases(
    edit: Editor, origin: fx.Node, query: fx.Node, key: fx.Node, scores: _Scores
) -> tuple[fx.Node, fx.Node]:
    """Three columns of 16 bits hold all of an f32 between them."""
    first = edit(aten.slice.Tensor, key, 2, 0, 1)
    rest = edit(aten.full_like.default, first, 0, dtype=torch.float32)
    for bias, factor in scores.biases:
        heads = math.prod(shape(bias)[:-1])
        if heads not in (1, shape(key)[1]):
            raise Refusal.at(origin, "heads that share their keys have different biases")
        by_token = edit(aten.permute.default, edit.reshape(bias, heads, 1, -1), [2, 0, 1])
        term = edit.cast(by_token, torch.float32)
        rest = edit(aten.add.Tensor, rest, term, alpha=factor / scores.scale / _BIAS_UNIT)
    columns = []
    for _ in range(3):
        columns.append(edit.cast(rest, dtype(key)))
        rest = edit(aten.sub.Tensor, rest, edit.cast(columns[-1], torch.float32))
    key = edit(aten.cat.default, [key, *columns], 2)
    return (
        edit(aten.constant_pad_nd.default, query, [0, _BIAS_COLUMNS], _BIAS_UNIT),
        edit(aten.constant_pad_nd.default, key, [0, _BIAS_COLUMNS - len(columns)], 0),
    )
