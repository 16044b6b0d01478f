"""A captured graph as plain data: what is kept on disk, and what every program is made from."""

from collections.abc import Sequence
from typing import NamedTuple

from partita.recording.encoding import Tree, as_tuples
from partita.recording.symbols import TensorType

TANGENT = "tangent"
"""The target of a node that is the gradient at an output, whose place is its only argument."""
GETITEM = "getitem"
CONSTANT = "constant"
"""Its argument is its bytes, in base 64."""


class Node(NamedTuple):
    target: str
    arguments: Tree
    """A "node" in it counts the block's inputs, and then its nodes."""
    result: Tree
    """A "type" in it is a place among the graph's types."""
    step: int | None
    """Of the block, from which it comes."""
    origin: str | None
    """The operator of which it is a part."""


class Output(NamedTuple):
    node: int
    type: int
    requires_grad: bool
    base: int | None
    """The input that it is a view of."""


class BlockGraph(NamedTuple):
    """The functional operators of a block's forward pass, and then of its backward pass."""

    nodes: Sequence[Node]
    forward_count: int
    outputs: Sequence[Output]
    writes: Sequence[tuple[int, int]]
    """Each input that changes, and the node of its new value."""
    gradients: Sequence[tuple[int, int]]
    """Each input that has one, and its node."""


class Use(NamedTuple):
    block: int
    first_step: int
    inputs: Sequence[int]
    """Values of the tape, as are the outputs."""
    outputs: Sequence[int]


class Graph(NamedTuple):
    types: Sequence[TensorType]
    blocks: Sequence[BlockGraph]
    uses: Sequence[Use]
    conditions: Sequence[Tree]
    """What tracing has assumed of the symbols."""

    @classmethod
    def from_json(cls, data: Tree) -> "Graph":
        types, blocks, uses, conditions = as_tuples(data)
        return cls(
            [TensorType(*kind) for kind in types],
            [
                BlockGraph([Node(*x) for x in nodes], count, [Output(*x) for x in outputs], *rest)
                for nodes, count, outputs, *rest in blocks
            ],
            [Use(*use) for use in uses],
            conditions,
        )
