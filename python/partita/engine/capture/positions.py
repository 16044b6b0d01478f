"""Makes whatever counts the tokens of a sequence read their positions instead."""

from typing import Any

import torch
from torch import fx

from partita.engine.capture.masks import Patterns
from partita.engine.capture.row import (
    COPIES,
    RESHAPES,
    Editor,
    Row,
    arguments_of,
    dtype,
    shape,
    size,
)

aten = torch.ops.aten

_REARRANGING = (*COPIES, *RESHAPES, aten.expand.default, aten.repeat.default, aten.slice.Tensor)


def use_positions(row: Row, patterns: Patterns) -> None:
    """The model was traced on one sequence, in which a token's index is its position."""
    for node in row.calls(aten.arange.start_step, aten.cumsum.default):
        if row.tokens in shape(node):
            with row.before(node) as edit:
                if replacement := _from_positions(row, patterns, edit, node):
                    node.replace_all_uses_with(edit.cast(replacement, dtype(node)))


def _from_positions(row: Row, patterns: Patterns, edit: Editor, node: fx.Node) -> fx.Node | None:
    arguments = arguments_of(node)
    if node.target is aten.arange.start_step:
        start, step = size(arguments["start"]), arguments["step"]
        if not (isinstance(start, int) and isinstance(step, int)):
            return None
        steps = row.positions if step == 1 else edit(aten.mul.Tensor, row.positions, step)
        return edit(aten.add.Tensor, steps, start) if start else steps
    source, dim = arguments["self"], arguments["dim"] % len(shape(node))
    if shape(node)[dim] != row.tokens or patterns.number(source) != 1:
        return None
    counts = edit(aten.add.Tensor, row.positions, 1)
    inner = [1] * len(shape(node)[dim + 1 :])
    return edit(aten.mul.Tensor, source, edit.reshape(counts, -1, *inner))


def table_limit(row: Row, counter: fx.Node) -> int | None:
    """How many values of the ids or the positions every table that they index has a row for."""
    limits = []
    for node in row.calls(aten.embedding.default, aten.index_select.default, aten.gather.default):
        arguments = arguments_of(node)
        table, index = node.all_input_nodes[0], arguments.get("indices") or arguments["index"]
        limits.append(_limit(shape(table)[arguments.get("dim", 0)], index, counter))
    for node in row.calls(aten.index.Tensor):
        table, indices = arguments_of(node).values()
        limits += (_limit(n, index, counter) for n, index in zip(shape(table), indices) if index)
    return min((limit for limit in limits if isinstance(limit, int)), default=None)


def _limit(entries: Any, index: Any, counter: fx.Node) -> Any:
    while index is not counter:
        if index.target is aten.add.Tensor and isinstance(index.args[1], int):
            entries -= index.args[1]
        elif index.target not in _REARRANGING:
            return None
        index = index.args[0]
    return entries
