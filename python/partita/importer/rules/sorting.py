"""Stable sorting and top-k, in time linear in a long row. NaN sorts above everything."""

import operator
from typing import Any

import torch
from torch import fx

from partita.importer.builder import Builder
from partita.importer.nodes import viewed_root
from partita.importer.registry import rule
from partita.importer.rules.indexing import along
from partita.importer.rules.keys import DIGIT_BITS, RADIX, ordered_keys
from partita.importer.sizes import Size
from partita.importer.value import Value

aten = torch.ops.aten

# Up to this length, comparing all pairs in one kernel beats the radix sort's many kernels.
_ALL_PAIRS_LIMIT = 1024


def _place(b: Builder, x: Value, positions: Value) -> Value:
    return b.scatter(x, b.full(x.shape, 0, x.dtype), along(positions, -1))


def _take(b: Builder, x: Value, positions: Value) -> Value:
    return b.gather(x, along(positions, -1), positions.shape)


def _order_by_all_pairs(b: Builder, keys: Value) -> Value:
    *rows, length = keys.shape
    grid = (*rows, length, length)
    own, other = b.reshape(keys, (*rows, length, 1)), b.reshape(keys, (*rows, 1, length))
    precedes = (other < own) | (other.eq(own) & (b.iota(grid, -1) < b.iota(grid, -2)))
    ranks = b.reduce("sum", precedes.to(torch.int32), [-1])
    return _place(b, b.iota(keys.shape, -1), ranks)


def _order_by_radix(b: Builder, keys: Value, bits: int) -> Value:
    """The keys may differ only in their lowest `bits`."""
    *rows, length = keys.shape
    columns, grid = b.iota(keys.shape, -1), (*rows, RADIX, length)
    keys, order = keys ^ torch.iinfo(keys.dtype).min, columns
    for _ in range(0, bits, DIGIT_BITS):
        digits = keys & (RADIX - 1)
        # With all the zeros counted first, then the ones, an element's count is its new place.
        hits = b.reshape(digits, (*rows, 1, length)).eq(b.iota(grid, -2).to(keys.dtype))
        counts = b.scan("sum", b.reshape(hits.to(torch.int32), (*rows, RADIX * length)), -1)
        positions = _take(b, counts, digits.to(torch.int64) * length + columns) - 1
        # Shifting the keys makes the rounds alike, so that they share their kernels.
        keys = _place(b, b.binary("shr", keys, DIGIT_BITS), positions)
        order = _place(b, order, positions)
    return order


def _least_by_chunks(b: Builder, keys: Value, count: int, width: int, bits: int) -> Value:
    """The `count` least keys lie in the `count` chunks whose minima are least."""
    *rows, length = keys.shape
    chunks = -(-length // width)
    keys = b.pad(keys, torch.iinfo(keys.dtype).max, (*rows, chunks * width), [])
    minima = b.reduce("min", b.reshape(keys, (*rows, chunks, width)), [-1])
    chosen = _least(b, minima, count, bits)
    # In their first order, the candidates keep ties stable, and the padding last.
    chosen = _take(b, chosen, _least(b, chosen, count, chunks.bit_length()))
    places = b.reshape(chosen, (*rows, count, 1)) * width + b.iota([width], 0)
    places = b.reshape(places, (*rows, count * width))
    return _take(b, places, _least(b, _take(b, keys, places), count, bits))


def _least(b: Builder, keys: Value, count: Size, bits: int) -> Value:
    """Where the `count` least keys of each row are, in order."""
    length = keys.shape[-1]
    if isinstance(length, int) and isinstance(count, int) and length > max(16 * count, 256):
        # Near the square root, which leaves as many chunks as candidates.
        width = 1 << (length // count).bit_length() // 2
        return _least_by_chunks(b, keys, count, width, 8 * keys.dtype.itemsize)
    is_short = b.known(length <= _ALL_PAIRS_LIMIT)
    order = _order_by_all_pairs(b, keys) if is_short else _order_by_radix(b, keys, bits)
    return b.slice(order, keys.rank - 1, 0, count)


def ascending_order(b: Builder, keys: Value, bits: int) -> Value:
    """Sorts rows of integers that differ only in their lowest `bits`, and gives their order."""
    return _least(b, keys, keys.shape[-1], bits)


def _bits_of_indices(node: fx.Node) -> int | None:
    """The width of a top-k's indices. A mixture of experts sorts those, in a round or two."""
    root = viewed_root(node)
    if root.target is not operator.getitem or root.args[1] != 1:
        return None
    producer = root.all_input_nodes[0]
    if producer.target is not aten.topk.default or node.meta["val"].dtype != torch.int64:
        return None
    shape = producer.all_input_nodes[0].meta["val"].shape or (1,)
    dim: Any = producer.args[2] if len(producer.args) > 2 else -1
    length = shape[dim]
    return (length - 1).bit_length() if isinstance(length, int) else None


def _sorted(b: Builder, x: Value, dim: int, descending: bool, count: Size) -> tuple[Value, Value]:
    """The first `count` elements in order, and their indices."""
    if x.rank == 0 or count == 0:
        return b.full(b.shape, 0, x.dtype) if x.rank else x, b.full(b.shape, 0, torch.int64)
    swap = list(range(x.rank))
    swap[dim], swap[-1] = swap[-1], swap[dim]
    lines = b.transpose(x, swap)
    keys = ordered_keys(b, lines)
    bits = _bits_of_indices(b.node.all_input_nodes[0]) or 8 * keys.dtype.itemsize
    order = _least(b, ~keys if descending else keys, count, bits)
    return b.transpose(_take(b, lines, order), swap), b.transpose(order, swap)


@rule(aten.sort.default, aten.sort.stable)
def sort(
    b: Builder, input: Value, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> tuple[Value, Value]:
    return _sorted(b, input, dim, descending, input.shape[dim] if input.rank else 1)


@rule(aten.topk.default)
def topk(
    b: Builder, input: Value, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Value, Value]:
    return _sorted(b, input, dim, largest, k)
