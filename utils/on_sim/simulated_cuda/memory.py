"""The simulator's device memory is host memory, so a CUDA tensor can be seen as a CPU tensor."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_CPU = torch.device("cpu")
# Of a tensor with more gaps, an even sample is declared: its hull would give false races.
_MOST_RANGES = 4096


class Aliases:
    """CPU tensors over the bytes of CUDA tensors, which they do not keep alive."""

    def __init__(self) -> None:
        # Shared as the originals' are, because ATen looks for overlaps only within a storage.
        self._storages: dict[int, Any] = {}

    def of(self, tensor: Tensor) -> Tensor:
        if not tensor.numel():  # As an `out` argument it must be able to grow.
            return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)
        storage = tensor.untyped_storage()
        address = storage.data_ptr()
        if address not in self._storages:
            self._storages[address] = torch._C._construct_storage_from_data_pointer(
                address, _CPU, storage.nbytes()
            )
        alias = torch.empty(0, dtype=tensor.dtype)
        alias.set_(self._storages[address], tensor.storage_offset(), tensor.shape, tensor.stride())
        torch._C._set_conj(alias, tensor.is_conj())
        torch._C._set_neg(alias, tensor.is_neg())
        return alias


def runs(tensor: Tensor) -> tuple[int, list[tuple[int, int]]]:
    """The length of a tensor's unbroken runs, and the strides and counts at which they repeat."""
    length = 1
    repeats: list[tuple[int, int]] = []
    for stride, size in sorted(zip(tensor.stride(), tensor.shape)):
        if stride <= length and not repeats:
            length += stride * (size - 1)
        elif size > 1:
            repeats.append((stride, size))
    return length, repeats


def bounds(tensors: Iterable[Tensor]) -> list[int]:
    """The first address and the one after the last, for each range that the tensors cover."""
    result = []
    for tensor in tensors:
        if not tensor.numel():
            continue
        base, width = tensor.data_ptr(), tensor.element_size()
        length, repeats = runs(tensor)
        count = math.prod(size for _, size in repeats)
        for number in range(0, count, math.ceil(count / _MOST_RANGES)):
            start, rest = base, number
            for stride, size in repeats:
                rest, index = divmod(rest, size)
                start += index * stride * width
            result += [start, start + length * width]
    return result
