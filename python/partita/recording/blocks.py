"""Cuts a tape into blocks, so that those which repeat are traced only once.

Blocks are compared by what they did, not by their modules: two that differ in an attribute, a hook
or a branch on their index have recorded different steps.
"""

import collections
import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from partita.recording.encoding import Tree
from partita.recording.symbols import Symbols, TensorType
from partita.recording.tape import Operation, Tape

# Tracing a block has a fixed cost, of about this many steps.
_LEAST_SAVING = 16


class Block(NamedTuple):
    steps: range
    inputs: Sequence[int]
    """The values that it reads from outside, in order."""
    outputs: Sequence[int]
    """Those that it makes for later blocks and for the caller."""
    shape: Hashable
    """The steps and the outputs, with values numbered from the block's first input."""


def repeated_spans(tape: Tape) -> list[range]:
    """The outermost calls of modules that are worth tracing apart."""
    operations = [step.operation for step in tape.steps]
    spans = sorted(set(filter(None, tape.spans)), key=lambda span: (span.start, -span.stop))
    contents = [tuple(operations[span.start : span.stop]) for span in spans]
    counts = collections.Counter(contents)
    chosen: list[range] = []
    for span, content in zip(spans, contents):
        is_inside = chosen and span.start < chosen[-1].stop
        if not is_inside and (counts[content] - 1) * len(span) >= _LEAST_SAVING:
            chosen.append(span)
    # What is left of a kind of span may be too little, as most lie within larger ones.
    counts = collections.Counter(tuple(operations[x.start : x.stop]) for x in chosen)
    return [
        span
        for span in chosen
        if (counts[tuple(operations[span.start : span.stop])] - 1) * len(span) >= _LEAST_SAVING
    ]


def cut(tape: Tape, spans: Sequence[range]) -> list[Block]:
    """A block for each span, and one for each run of steps between them."""
    edges = sorted({0, len(tape.steps), *(x.start for x in spans), *(x.stop for x in spans)})
    last_use = {value: at for at, step in enumerate(tape.steps) for value in step.inputs}
    last_use |= dict.fromkeys(tape.results, len(tape.steps))
    return [_block(tape, steps, last_use) for steps in map(range, edges, edges[1:])]


def _block(tape: Tape, steps: range, last_use: dict[int, int]) -> Block:
    numbers: dict[int, int] = {}
    inputs: list[int] = []
    made: list[int] = []
    shape, checkpoints = [], {0: 0}
    for step in tape.steps[steps.start : steps.stop]:
        for values, found in ((step.inputs, inputs), (step.outputs, made)):
            for value in values:
                if value not in numbers:
                    numbers[value] = len(numbers)
                    found.append(value)
        checkpoint = checkpoints.setdefault(step.checkpoint, len(checkpoints))
        wiring = tuple([numbers[value] for value in (*step.inputs, *step.outputs)])
        shape.append((step.operation, wiring, checkpoint))
    outputs = [value for value in made if last_use.get(value, 0) >= steps.stop]
    return Block(steps, inputs, outputs, (*shape, *[numbers[value] for value in outputs]))


def unify_symbols(tape: Tape, symbols: Symbols) -> None:
    """Spells sizes alike that turned out to be equal part of the way through the recording."""
    if not symbols.env.replacements:
        return

    def respell(tree: Tree) -> Any:
        if not isinstance(tree, tuple):
            return tree
        if tree[0] == "size":
            expression = symbols.env.replace(symbols.expression(tree[1][1]))
            return symbols.encode_expression(expression, tree[1][0])
        return tuple(map(respell, tree))

    distinct: dict[Hashable, Operation] = {}
    renewed = {}
    for old in dict.fromkeys(step.operation for step in tape.steps):
        new = dataclasses.replace(old, arguments=respell(old.arguments))
        renewed[old] = distinct.setdefault((new.function, new.arguments, new.mode), new)
    tape.steps = [step._replace(operation=renewed[step.operation]) for step in tape.steps]
    tape.inputs = [x._replace(type=TensorType(*map(respell, x.type))) for x in tape.inputs]
