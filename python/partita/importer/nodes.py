"""Facts about the nodes of a functional graph."""

import functools
import operator
import os
import re

import torch
from torch import fx
from torch.utils import _pytree as pytree

_SCALARS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_PYTORCH = os.path.dirname(torch.__file__) + os.sep
_PARTITA = os.path.dirname(os.path.dirname(__file__)) + os.sep


def is_scalar(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), _SCALARS)


def is_complex(node: fx.Node) -> bool:
    return any(
        isinstance(fake, torch.Tensor) and fake.is_complex()
        for fake in pytree.tree_leaves(node.meta.get("val"))
    )


def is_draw(node: fx.Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def results_of(graph: fx.Graph) -> list[fx.Node]:
    return pytree.tree_leaves(graph.output_node().args)


def _is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.all_input_nodes[0])
    return getattr(node.target, "is_view", False)


def viewed_root(node: fx.Node) -> fx.Node:
    """The node that owns the memory of a chain of views."""
    while _is_view(node):
        node = node.all_input_nodes[0]
    return node


def source_line(node: fx.Node) -> tuple[str, int] | None:
    """The innermost line of the user's code, or failing that of PyTorch's, that made a node."""
    return _innermost_line(node.meta.get("stack_trace") or "")


@functools.lru_cache(maxsize=4096)
def _innermost_line(trace: str) -> tuple[str, int] | None:
    frames = _FRAME.findall(trace)
    for library in (_PARTITA, _PYTORCH):
        frames = [frame for frame in frames if not frame[0].startswith(library)] or frames
    return (frames[-1][0], int(frames[-1][1])) if frames else None


def place_of(node: fx.Node) -> str:
    line = source_line(node)
    return "an unknown line" if line is None else f"{line[0]}:{line[1]}"
