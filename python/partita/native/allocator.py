"""Lends PyTorch's allocator to the runtime."""

from collections.abc import Callable

import torch
from torch import Tensor

from partita.native.owners import Allocate, Allocator, Deallocate


def pytorch_allocator(torch_device: Callable[[int], torch.device]) -> Allocator:
    """Takes memory from PyTorch's cache, or during a capture from that graph's pool."""
    blocks: dict[int, Tensor] = {}

    def allocate(_: int | None, device: int, size: int) -> int | None:
        try:
            block = torch.empty(max(size, 1), dtype=torch.uint8, device=torch_device(device))
        except torch.OutOfMemoryError:
            return None
        blocks[block.data_ptr()] = block
        return block.data_ptr()

    def deallocate(_: int | None, _device: int, address: int) -> None:
        del blocks[address]

    return Allocator(None, Allocate(allocate), Deallocate(deallocate))
