"""How PyTorch's tensors become the entries of a program's signature, and the other way round."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from partita.errors import Error
from partita.importer.layout import Layout
from partita.importer.sizes import Shape, replaced
from partita.native.runtime import OFFLOADED, TensorInfo
from partita.options import Options
from partita.sharded.shards import Parts, blocks, split
from partita.sharded.tensor import Sharded

_GPU_ALIGNMENT = 16


def _address_in_storage(tensor: Tensor) -> int:
    start: int = torch._C._data_address(tensor)  # type: ignore[attr-defined]
    return start + int(tensor.storage_offset()) * tensor.itemsize


# For reading: `data_ptr` counts as a write to memory that is marked copy-on-write.
address: Callable[[Tensor], int] = getattr(Tensor, "const_data_ptr", _address_in_storage)


class Home(NamedTuple):
    """Where a program wants a tensor: on one device, or in parts on several."""

    devices: tuple[int, ...]
    """Logical devices, or OFFLOADED."""
    split: int | None
    """The dimension, in the order of storage, along which the parts are cut."""

    @property
    def is_offloaded(self) -> bool:
        return OFFLOADED in self.devices


class Operand:
    """An input, a weight or a result, with an entry in the signature for each of its parts."""

    def __init__(
        self, what: str, entries: Sequence[TensorInfo], layout: Layout, options: Options
    ) -> None:
        self.what, self.entries, self.layout = what, entries, layout
        self.is_written = any(entry.mutated for entry in entries)
        self.home = Home(tuple(entry.device for entry in entries), entries[0].split)
        self.torch_devices = [options.torch_device(entry.device) for entry in entries]
        self._order = None if layout.is_row_major else layout.order
        self._dim = None if self.home.split is None else layout.order[self.home.split]
        self._is_plain = len(entries) == 1 and self._order is None and bool(layout.shape)
        is_on_gpu = options.target != "host" and not self.home.is_offloaded
        self._alignment = _GPU_ALIGNMENT if is_on_gpu else layout.dtype.itemsize

        # Where devices share the host's memory, parts can lie within an ordinary tensor.
        is_shared = options.target == "host" or set(self.home.devices) == {OFFLOADED}
        if self.home.split is None:
            self.is_whole = len(entries) == 1 or (is_shared and not self.is_written)
        else:
            self.is_whole = is_shared and set(layout.stored_shape[: self.home.split]) <= {1}

    def part_shape(self, stored_shape: Shape) -> Shape:
        if (dim := self.home.split) is None:
            return stored_shape
        return replaced(stored_shape, dim, stored_shape[dim] // len(self.entries))

    def _parts_in_place(self, tensor: Sharded) -> Sequence[Tensor] | None:
        parts = self.layout.as_declared(tensor).parts  # type: ignore[attr-defined]
        if parts is None or parts.dim != self._dim:
            return None
        tensors: Sequence[Tensor] = parts.tensors
        if parts.devices == self.home.devices:
            return tensors
        copies = dict(zip(parts.devices, tensors))
        if parts.dim is None and not self.is_written and copies.keys() >= set(self.home.devices):
            return [copies[device] for device in self.home.devices]
        return None

    def is_aligned(self, tensor: Tensor) -> bool:
        return address(tensor) % self._alignment == 0

    def is_at_home(self, tensor: Tensor) -> bool:
        if isinstance(tensor, Sharded):
            return self._parts_in_place(tensor) is not None
        return self.is_whole and tensor.device == self.torch_devices[0]

    def takes_as_it_is(self, tensor: Tensor) -> bool:
        """A quick test for the usual case, in which `bind` would have nothing to do."""
        return (
            self._is_plain
            and type(tensor) is Tensor
            and tensor.is_contiguous()
            and tensor.device == self.torch_devices[0]
            and not tensor.is_neg()
            and tensor.data_ptr() % self._alignment == 0
        )

    def brought_home(self, tensor: Tensor) -> Tensor:
        """A copy of a dense tensor that `is_at_home`, with its shape and strides."""
        if isinstance(tensor := tensor.detach(), Sharded):
            tensor = tensor.whole(self.torch_devices[0])
        if self.is_whole:
            return tensor.to(self.torch_devices[0])
        declared = self.layout.as_declared(tensor)
        parts = Parts(split(declared, self._dim, self.torch_devices), self._dim, self.home.devices)
        sharded = Sharded.of(parts, declared.stride())
        return Layout.row_major(tuple(tensor.shape), tensor.dtype).as_declared(sharded)

    def bind(self, tensor: Tensor) -> tuple[Sequence[Tensor], int]:
        """The tensor of each entry, and the bytes that had to be copied for them."""
        if len(self.entries) == 1 and not isinstance(tensor, Sharded):
            part = self._readable(tensor, self.torch_devices[0])
            is_copy = part is not tensor and address(part) != address(tensor)
            return (part,), part.nbytes * is_copy
        sources = self._parts_in_place(tensor) if isinstance(tensor, Sharded) else None
        copied = 0
        if sources is None:
            if isinstance(tensor, Sharded):
                tensor, copied = tensor.whole(), tensor.nbytes
            sources = blocks(self.layout.as_declared(tensor), self._dim, len(self.entries))
            if not self.is_whole and self._dim is None:
                sources = split(sources[0], None, self.torch_devices)
                copied = sum(source.nbytes for source in sources)
        parts = list(map(self._readable, sources, self.torch_devices))
        moved = sum(x.nbytes for x, y in zip(parts, sources) if address(x) != address(y))
        return parts, max(copied, moved)

    def _readable(self, tensor: Tensor, device: torch.device) -> Tensor:
        if tensor.device != device:
            if tensor.is_meta:
                raise Error(f"{self.what} is on the meta device, so it has no values")
            # A subclass's own `to`, as for 4-bit weights, may move the model's state as well.
            tensor = Tensor.to(tensor, device)
        if tensor.is_neg():
            tensor = tensor.resolve_neg()
        tensor = (tensor if self._order is None else tensor.permute(self._order)).contiguous()
        return tensor if self.is_aligned(tensor) else tensor.clone()

    def write_back(self, tensor: Tensor, parts: Sequence[Tensor]) -> None:
        """Passes on what the program wrote into the copies that `bind` made."""
        if self.home.split is not None:
            parts = [torch.cat([part.to(parts[0].device) for part in parts], self.home.split)]
        tensor.permute(self.layout.order).copy_(parts[0])

    def allocate(self, shape: Sequence[int], strides: Sequence[int]) -> tuple[Tensor, list[int]]:
        """A result, and the address of each of its entries."""
        dtype, count = self.layout.dtype, len(self.entries)
        if count == 1 or (self.is_whole and self._dim is not None):
            whole = torch.empty_strided(shape, strides, dtype=dtype, device=self.torch_devices[0])
            start, size = whole.data_ptr(), math.prod(shape) * dtype.itemsize // count
            return whole, [start + rank * size for rank in range(count)]
        sizes = list(shape)
        if self._dim is not None:
            sizes[self._dim] //= count
        tensors = [
            torch.empty_permuted(sizes, self.layout.order, dtype=dtype, device=device)
            for device in self.torch_devices
        ]
        parts = Parts(tensors, self._dim, self.home.devices)
        return Sharded.of(parts, strides), [tensor.data_ptr() for tensor in tensors]
