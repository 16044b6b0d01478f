"""The memory of a tensor that is split or replicated over devices."""

import ctypes
import functools
import math
import mmap
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Parts(NamedTuple):
    """Equal blocks of a tensor along `dim`, or copies of it if that is None."""

    tensors: Sequence[Tensor]
    dim: int | None
    devices: tuple[int, ...]
    """Logical devices, of which several may be one of PyTorch's."""


def blocks(whole: Tensor, dim: int | None, count: int) -> list[Tensor]:
    """The views that the parts of a tensor hold."""
    if dim is None:
        return [whole] * count
    size = whole.shape[dim] // count
    return [whole.narrow(dim, rank * size, size) for rank in range(count)]


def split(whole: Tensor, dim: int | None, homes: Sequence[torch.device]) -> list[Tensor]:
    """Copies, which keep the order of the dimensions in memory."""
    return [x.to(home, copy=True) for x, home in zip(blocks(whole, dim, len(homes)), homes)]


def whole_strides(parts: Parts) -> list[int]:
    """Strides for the tensor that dense parts make up."""
    first, dim = parts.tensors[0], parts.dim
    strides = list(first.stride())
    if dim is None:
        return strides
    if first.shape[dim] == 1:  # Its stride is arbitrary, so it goes around the later dimensions.
        later = zip(first.shape[dim:], strides[dim:])
        strides[dim] = max((size * stride for size, stride in later if size > 1), default=1)
    block = strides[dim] * first.shape[dim]
    return [x * len(parts.tensors) if d != dim and x >= block else x for d, x in enumerate(strides)]


class _Lease:
    """Keeps the pages of a mirror filled."""


class Shards:
    """Stands for the storage that the whole tensor would have.

    That storage is a number of runs, each made of one block from every part in turn.
    """

    def __init__(self, parts: Parts, strides: Sequence[int]) -> None:
        """The parts are dense, with their dimensions in the order of the whole one's `strides`."""
        self.parts, self._strides = parts, strides
        self.is_weight = False
        self._lease: weakref.ref[_Lease] | None = None

    @functools.cached_property
    def _bytes(self) -> list[Tensor]:
        return [x.as_strided([x.numel()], [1]).view(torch.uint8) for x in self.parts.tensors]

    @functools.cached_property
    def _block_bytes(self) -> int:
        first, dim = self.parts.tensors[0], self.parts.dim
        count = first.numel() if dim is None else self._strides[dim] * first.shape[dim]
        return count * first.itemsize

    @property
    def nbytes(self) -> int:
        tensors = self.parts.tensors
        return tensors[0].nbytes * (1 if self.parts.dim is None else len(tensors))

    def _blocks(self, whole: Tensor) -> Sequence[Tensor]:
        if self.parts.dim is None or not self.nbytes:
            return [whole] * len(self._bytes)
        return whole.view(-1, len(self._bytes), self._block_bytes).unbind(1)

    def gather(self, whole: Tensor) -> Tensor:
        """Fills and returns `whole`, a vector of bytes."""
        sources = self._bytes[: 1 if self.parts.dim is None else None]
        for block, part in zip(self._blocks(whole), sources):
            block.copy_(part.view(block.shape))
        return whole

    def scatter(self, whole: Tensor) -> None:
        for block, part in zip(self._blocks(whole), self._bytes):
            part.view(block.shape).copy_(block)

    def parts_of(self, view: Tensor) -> Parts | None:
        """A view of the whole storage as views of the parts, if it spans them evenly."""
        sizes, strides, offset = list(view.shape), list(view.stride()), view.storage_offset()
        count, dim = len(self._bytes), None
        if not view.numel() or self._block_bytes % view.itemsize:
            return None
        if self.parts.dim is not None:
            block = self._block_bytes // view.itemsize
            run = block * count
            within = [d for d, size in enumerate(sizes) if size > 1 and strides[d] % run]
            dim = max(within, key=strides.__getitem__, default=None)
            if dim is None or sizes[dim] * strides[dim] != run or sizes[dim] % count:
                return None
            reach = sum((sizes[d] - 1) * strides[d] for d in within if d != dim)
            if offset % run + reach >= strides[dim]:
                return None
            strides = [x // count if x % run == 0 else x for x in strides]
            sizes[dim], offset = sizes[dim] // count, offset // run * block + offset % run
        flat = [part.view(view.dtype) for part in self._bytes]
        tensors = [x.as_strided(sizes, strides, x.storage_offset() + offset) for x in flat]
        return Parts(tensors, dim, self.parts.devices)

    @functools.cached_property
    def _pages(self) -> mmap.mmap:
        size = math.ceil(max(self.nbytes, 1) / mmap.PAGESIZE) * mmap.PAGESIZE
        return mmap.mmap(-1, size, mmap.MAP_PRIVATE)

    @property
    def mirror_address(self) -> int:
        """Of room on the host for the whole storage, which takes no memory until it is filled."""
        return ctypes.addressof(ctypes.c_char.from_buffer(self._pages))

    def fill_mirror(self) -> object:
        """The mirror holds the present values for as long as the result lives."""
        if (lease := self._lease and self._lease()) is None:
            self._lease = weakref.ref(lease := _Lease())
            weakref.finalize(lease, self._pages.madvise, mmap.MADV_DONTNEED)
        self.gather(torch.frombuffer(self._pages, dtype=torch.uint8)[: self.nbytes])
        return lease
