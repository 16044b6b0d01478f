"""Packs small integers into the bytes of their rows, the first into the lowest bits."""

from collections.abc import Callable
from typing import Any

import numpy as np

from partita.errors import Error
from partita.formats.packed import Array, Encoding, Packed, in_pieces

# The bits that go into a second plane, so that no code straddles a byte.
HIGH_BITS = {3: 1, 5: 1, 6: 2}


def unpack(rows: Array, bits: int, count: int) -> Array:
    data = np.ascontiguousarray(rows).view(np.uint8)
    if 8 % bits == 0:
        fields = [data >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
        return np.stack(fields, axis=-1).reshape(*data.shape[:-1], -1)[..., :count]
    stream = np.unpackbits(data, axis=-1, count=count * bits, bitorder="little")
    return np.packbits(stream.reshape(*data.shape[:-1], count, bits), -1, "little")[..., 0]


def pack(values: Array, bits: int) -> Array:
    """For 1, 2, 4 or 8 bits."""
    if bits == 1:
        return np.packbits(values, axis=-1, bitorder="little")
    step = 8 // bits
    data = values[..., ::step].copy()
    for at in range(1, step):
        field = values[..., at::step]
        data[..., : field.shape[-1]] |= field * np.uint8(1 << at * bits)
    return data


def planes(values: Array, bits: int) -> dict[str, Any]:
    """The fields `codes` and `high` of a `Packed`."""
    if not (high := HIGH_BITS.get(bits)):
        return {"codes": pack(values, bits)}
    low = bits - high
    # Each of a word's 4 bytes has the upper bits for that byte in the next few words of codes.
    words = (values >> low).reshape(len(values), -1, low // high, 4, 8 // low).swapaxes(2, 3)
    upper = pack(words.reshape(len(values), -1), high)
    return {"codes": pack(values & (1 << low) - 1, low), "high": upper}


def from_values(shape: tuple[int, ...], bits: int, values: Callable[[slice], Array]) -> Packed:
    """Unsigned codes, without scales. `values` gives a byte for each code of some rows."""
    if bits in (1, 7) or (bits in HIGH_BITS and shape[-1] % 32):  # The op has no such width.
        bits = 1 << bits.bit_length()
    encoding = Encoding("unsigned", bits)
    return in_pieces(shape, lambda rows: Packed(encoding, shape[-1], **planes(values(rows), bits)))


def from_words(words: Array, bits: int, columns: int, order: Array | None) -> Packed:
    """Unsigned codes, from rows of tightly packed bits. They stay where they are if they can."""
    size, encoding = -(-columns * bits // 8), Encoding("unsigned", bits)
    shape, flat = (*words.shape[:-1], columns), words.reshape(-1, words.shape[-1])
    if order is not None or bits not in (2, 4, 8):
        taken = slice(None) if order is None else order
        packed = from_values(shape, bits, lambda rows: unpack(flat[rows], bits, columns)[:, taken])
        return packed._replace(order=order)
    if words.flags.c_contiguous and words.shape[-1] * words.itemsize == size:
        return Packed(encoding, columns, words.view(np.uint8))
    return in_pieces(
        shape, lambda rows: Packed(encoding, columns, flat[rows].copy().view(np.uint8)[:, :size])
    )


def sorting_order(name: str, groups: Array | None, size: int) -> Array | None:
    """The order that brings each group's columns together, given the group of each column."""
    if groups is None:
        return None
    order, places = np.argsort(groups, kind="stable"), np.arange(len(groups))
    if not np.array_equal(groups[order], places // size):
        raise Error(f"{name} does not put the columns into groups of {size}")
    return None if np.array_equal(order, places) else order.astype(np.int32)
