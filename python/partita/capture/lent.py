"""Finds inputs that overlap although their storages differ, as those from NumPy or DLPack may."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, UntypedStorage, nn
from torch._C import _data_address, _storage_address  # type: ignore[attr-defined]

from partita.capture.strides import span
from partita.errors import Error


def any_is_lent(tensors: Iterable[Tensor]) -> bool:
    """PyTorch cannot resize memory that it has borrowed."""
    return not all(map(UntypedStorage.resizable, map(Tensor.untyped_storage, tensors)))


def _overlapping_runs(inputs: Sequence[Any]) -> Iterator[tuple[int, int, list[int]]]:
    """Addresses from a start to an end, and the inputs whose storages cover them."""
    storages = sorted(
        (_data_address(x), _data_address(x) + x.untyped_storage().nbytes(), at)
        for at, x in enumerate(inputs)
        if type(x) in (Tensor, nn.Parameter) and x.numel() and not x.is_meta
    )
    start, end, members = 0, 0, list[int]()
    for own_start, own_end, at in storages:
        if own_start >= end:
            yield start, end, members
            start, members = own_start, []
        end = max(end, own_end)
        members.append(at)
    yield start, end, members


def in_common_storages(inputs: Sequence[Any], written: Collection[int]) -> tuple[Any, ...]:
    """Replaces the inputs whose storages overlap a written one's by views of one storage."""
    result = list(inputs)
    for start, end, members in _overlapping_runs(inputs):
        tensors = [inputs[at] for at in members]
        if len(set(map(_storage_address, tensors))) < 2 or set(members).isdisjoint(written):
            continue
        offsets = [_data_address(x) - start + span(x)[0] for x in tensors]
        if any(x.requires_grad or offset % x.itemsize for x, offset in zip(tensors, offsets)):
            raise Error(
                "a written input shares memory with another through NumPy or DLPack, and one of "
                "them requires a gradient or is misaligned; pass a clone of one"
            )
        device = tensors[0].device
        storage = torch._C._construct_storage_from_data_pointer(start, device, end - start)
        vars(storage)["partita_owners"] = tensors  # A result may be a view of it.
        for at, x, offset in zip(members, tensors, offsets):
            result[at] = x.new_empty(0).set_(storage, offset // x.itemsize, x.shape, x.stride())
    return tuple(result)
