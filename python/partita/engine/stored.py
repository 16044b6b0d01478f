"""Weights as pieces of a checkpoint's files, which are read without PyTorch."""

import functools
import math
import mmap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from partita.engine.image import Weight
from partita.errors import Error
from partita.formats.packed import Array, new_array
from partita.formats.tensors import DTYPES

DTYPE_NAMES = {dtype.name: name for name, dtype in DTYPES.items()}
"""By the names that NumPy and PyTorch have in common."""


class Piece(NamedTuple):
    path: str
    offset: int
    dtype: str
    size: int
    """In elements."""


class Stored(NamedTuple):
    """The elements of its pieces in turn, converted to its type."""

    dtype: str
    shape: Sequence[int]
    pieces: Sequence[Piece]


def as_weight(array: Array, is_mapped: bool = False) -> Weight:
    return Weight(DTYPE_NAMES[array.dtype.name], array.shape, array.ctypes.data, array, is_mapped)


def _map(path: str) -> mmap.mmap:
    try:
        with open(path, "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {path}: {error}") from error


def read_stored(weights: Mapping[str, Stored]) -> dict[str, Weight]:
    """Maps each weight that a file has as it is used, and puts the others together."""
    mapping_of = functools.cache(_map)

    def elements(piece: Piece) -> Array:
        return np.ndarray(piece.size, DTYPES[piece.dtype], mapping_of(piece.path), piece.offset)

    def read(dtype: str, shape: Sequence[int], listed: Sequence[Any]) -> Weight:
        first, *others = pieces = [Piece(*fields) for fields in listed]
        if not others and first.dtype == dtype and first.offset % DTYPES[dtype].itemsize == 0:
            return as_weight(elements(first).reshape(shape), is_mapped=True)
        whole, start = new_array([math.prod(shape)], DTYPES[dtype]), 0
        for piece in pieces:
            whole[start : start + piece.size] = (part := elements(piece))
            start, skew = start + piece.size, piece.offset % mmap.PAGESIZE
            pages = piece.offset - skew, part.nbytes + skew
            mapping_of(piece.path).madvise(mmap.MADV_DONTNEED, *pages)
        return as_weight(whole.reshape(shape))

    return {name: read(*stored) for name, stored in weights.items()}
