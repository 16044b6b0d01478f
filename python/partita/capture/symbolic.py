"""Keeps sizes symbolic where PyTorch would needlessly fix them, and fixes those that must be."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import FakeTensor

from partita.capture.context import is_tracing_for_partita
from partita.importer.sizes import hint

aten = torch.ops.aten

# The arguments that PyTorch lets vary, but that are attributes in the dialect.
_WINDOW = ("stride", "padding", "dilation", "groups")
_SETTINGS = {
    aten.convolution.default: _WINDOW,
    aten.convolution_backward.default: _WINDOW,
    aten.slice.Tensor: ("step",),
    aten.slice_scatter.default: ("step",),
}


def fix_settings(graph: fx.Graph) -> None:
    """Guards the graph on each such argument, so that another value compiles another graph."""

    def fixed(node: fx.Node) -> Any:
        return node if hint(node.meta["val"]) is None else int(node.meta["val"])

    for operator, names in _SETTINGS.items():
        for node in graph.find_nodes(op="call_function", target=operator):
            node.args = tuple(
                fx.map_arg(value, fixed) if argument.name in names else value
                for argument, value in zip(operator._schema.arguments, node.args)
            )


def _dimensions_taken(entry: Any) -> int:
    if entry is None or entry is Ellipsis or isinstance(entry, bool):
        return 0
    is_mask = isinstance(entry, Tensor) and entry.dtype in (torch.bool, torch.uint8)
    return entry.dim() if is_mask else 1


def _select_symbolic(tensor: Tensor, index: tuple[Any, ...]) -> tuple[Tensor, tuple[Any, ...]]:
    """Applies the symbolic integers, and returns what is left of the index."""
    skipped = tensor.dim() - sum(map(_dimensions_taken, index))
    dim, rest = 0, []
    for entry in index:
        if isinstance(entry, torch.SymInt):
            tensor = tensor.select(dim, entry)
        else:
            rest.append(entry)
            dim += skipped if entry is Ellipsis else _dimensions_taken(entry)
    return tensor, tuple(rest)


def indexing_symbolically(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(tensor: Tensor, index: Any, *value: Any) -> Any:
        entries = index if type(index) is tuple else (index,)
        if any(isinstance(e, torch.SymInt) for e in entries) and is_tracing_for_partita():
            tensor, index = _select_symbolic(tensor, entries)
        return original(tensor, index, *value)

    return method


def selecting_without_guards(select: Callable[..., Any]) -> Callable[..., Any]:
    def select_unguarded(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        shape_env = input.fake_mode.shape_env if isinstance(input, FakeTensor) else None
        if shape_env is None or not is_tracing_for_partita():
            return select(input, *args, **kwargs)
        with shape_env.suppress_guards():
            return select(input, *args, **kwargs)

    return select_unguarded


def with_fewer_minima(original: Callable[..., Any]) -> Any:
    def candidates(values: Iterable[Any], **options: Any) -> Any:
        terms = set(values)
        kept = [a for a in terms if not any((a - b).is_positive for b in terms)]
        return original(kept, **options)

    return staticmethod(candidates)
