"""Finds where in a checkpoint's files the weights of a loaded model come from.

transformers renames, converts, stacks and joins tensors as it loads them. Looking for their values
needs no knowledge of that, and what it finds is right by construction.
"""

import bisect
import json
import math
import os
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from partita.engine.capture.borrowing import as_array, dtype_name
from partita.engine.stored import DTYPE_NAMES, DTYPES, Array, Piece, Stored

# Pieces are looked up by this many of their first elements.
_PREFIX = 8
_CHUNK = 1 << 22


class _Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    path: str


def _mappings_of(files: Iterable[Path]) -> list[_Mapping]:
    """Where this process has mapped those files, in order."""
    names = {os.fsencode(path.resolve()): str(path) for path in files}
    lines = (line.split(maxsplit=5) for line in Path("/proc/self/maps").read_bytes().splitlines())
    mappings = []
    for addresses, _, offset, *_, path in lines:
        if path in names:
            start, end = (int(x, 16) for x in addresses.split(b"-"))
            mappings.append(_Mapping(start, end, int(offset, 16), names[path]))
    return mappings


def _piece_at(tensor: Tensor, mappings: list[_Mapping]) -> Piece | None:
    address = tensor.data_ptr()
    at = bisect.bisect(mappings, address, key=lambda mapping: mapping.start) - 1
    if at < 0 or address >= mappings[at].end or not tensor.is_contiguous():
        return None
    start, _, offset, path = mappings[at]
    return Piece(path, offset + address - start, dtype_name(tensor), tensor.numel())


def _pieces_in(path: Path) -> Iterator[Piece]:
    if path.suffix == ".safetensors":
        with path.open("rb") as file:
            size = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(size))
        for entry in header.values():
            if entry.get("dtype") in DTYPES:
                offset = 8 + size + entry["data_offsets"][0]
                yield Piece(str(path), offset, entry["dtype"], math.prod(entry["shape"]))
    elif zipfile.is_zipfile(path):  # PyTorch cannot map its older format.
        tensors = torch.load(path, "cpu", weights_only=True, mmap=True).values()
        mappings = _mappings_of([path])
        for tensor in tensors:
            is_known = str(getattr(tensor, "dtype", "")).removeprefix("torch.") in DTYPE_NAMES
            if is_known and (piece := _piece_at(tensor, mappings)):
                yield piece


class Locator:
    def __init__(self, files: list[Path]) -> None:
        self._mappings = _mappings_of(files)
        self._pieces = [piece for path in files for piece in _pieces_in(path) if piece.size]
        self._bytes = {str(path): np.memmap(path, mode="r") for path in files}
        self._by_prefix: dict[str, dict[bytes, list[Piece]]] = {}

    def locate(self, weight: Tensor) -> Stored | None:
        """`weight` is contiguous, and on the host."""
        dtype, values = dtype_name(weight), as_array(weight).reshape(-1)
        # Only a write, which PyTorch counts, makes a private mapping differ from its file.
        if not weight._version and (piece := _piece_at(weight, self._mappings)):
            return Stored(dtype, tuple(weight.shape), [piece])
        pieces: list[Piece] = []
        while len(values):
            found = (x for x in self._candidates(dtype, values) if self._begins(values, x))
            if (piece := next(found, None)) is None:
                return None
            pieces.append(piece._replace(size=min(piece.size, len(values))))
            values = values[piece.size :]
        return Stored(dtype, tuple(weight.shape), pieces) if pieces else None

    def _elements(self, piece: Piece) -> Array:
        return np.ndarray(piece.size, DTYPES[piece.dtype], self._bytes[piece.path], piece.offset)

    def _candidates(self, dtype: str, values: Array) -> list[Piece]:
        if dtype not in self._by_prefix:
            self._by_prefix[dtype] = defaultdict(list)
            for piece in sorted(self._pieces, key=lambda x: (x.dtype != dtype, -x.size)):
                prefix = _converted(self._elements(piece)[:_PREFIX], dtype)
                self._by_prefix[dtype][prefix].append(piece)
        return self._by_prefix[dtype][values[:_PREFIX].tobytes()]

    def _begins(self, values: Array, piece: Piece) -> bool:
        size, dtype = min(piece.size, len(values)), DTYPE_NAMES[values.dtype.name]
        own, other = values[:size], self._elements(piece)[:size]
        chunks = (slice(start, start + _CHUNK) for start in range(0, size, _CHUNK))
        return all(own[chunk].tobytes() == _converted(other[chunk], dtype) for chunk in chunks)


def _converted(values: Array, dtype: str) -> bytes:
    with np.errstate(all="ignore"):
        return values.astype(DTYPES[dtype], copy=False).tobytes()
