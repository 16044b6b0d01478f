"""Stable sorting and top-k. NaN sorts above everything."""

import torch

from partita.importer.builder import Builder
from partita.importer.registry import rule
from partita.importer.sizes import Size, replaced
from partita.importer.value import Value

aten = torch.ops.aten


def _values_and_indices(b: Builder, text: str, x: Value, dim: int, count: Size) -> list[Value]:
    return b.several(text, [x], replaced(x.shape, dim, count), [x.dtype, torch.int64])


@rule(aten.sort.default, aten.sort.stable)
def sort(
    b: Builder, input: Value, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> list[Value]:
    x = b.reshape(input, input.shape or (1,))
    text = f"sort {'descending ' if descending else ''}{x} dim {x.axis(dim)}"
    return _values_and_indices(b, text, x, x.axis(dim), x.shape[dim])


@rule(aten.topk.default)
def topk(
    b: Builder, input: Value, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Value]:
    if input.rank == 0:
        return [input, b.full((), 0, torch.int64)]
    text = f"top_k {'' if largest else 'smallest '}{input} dim {input.axis(dim)}"
    return _values_and_indices(b, f"{text} count [{b.symbols.text(k)}]", input, input.axis(dim), k)
