"""Keeps a step's other inputs apart from the weights and the state that it updates in place.

Eager PyTorch updates nothing before the backward pass has ended. A step starts sooner.
"""

import functools
import itertools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import _storage_address  # type: ignore[attr-defined]

from partita.capture.strides import span
from partita.errors import Error


class _Bytes(NamedTuple):
    """A tensor as a view of bytes."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    storage_offset: int

    @classmethod
    def of(cls, tensor: Tensor, origin: int) -> "_Bytes":
        strides = (stride * tensor.itemsize for stride in tensor.stride())
        return cls((*tensor.shape, tensor.itemsize), (*strides, 1), span(tensor)[0] - origin)


@functools.lru_cache(maxsize=4096)
def _share_a_byte(first: _Bytes, second: _Bytes, length: int) -> bool:
    """Two blocks of a matrix's columns lie within each other's span, but share none."""
    marks = torch.zeros(length, dtype=torch.bool, device="cpu")
    marks.as_strided(*first).fill_(True)
    return bool(marks.as_strided(*second).any())


def _overlapping_pairs(tensors: dict[int, Tensor]) -> list[tuple[int, int]]:
    """The tensors lie in one storage."""
    pairs, spans = [], sorted((*span(tensor), at) for at, tensor in tensors.items())
    for place, (start, end, at) in enumerate(spans):
        for other_start, other_end, other in itertools.islice(spans, place + 1, None):
            if other_start >= end:
                break
            views = _Bytes.of(tensors[at], start), _Bytes.of(tensors[other], start)
            if _share_a_byte(*views, max(end, other_end) - start):
                pairs.append((at, other))
    return pairs


def apart_from_updates(
    values: list[Any],
    written: Collection[int],
    used: Collection[int],
    name_of: Callable[[Tensor], str | None],
) -> list[Any]:
    """Replaces by a copy each of the `used` tensors that overlaps a written one."""
    tensors = {at: values[at] for at in (*used, *written) if isinstance(values[at], Tensor)}
    storages = list(map(_storage_address, tensors.values()))
    if len(set(storages)) == len(storages):
        return values
    by_storage: dict[int, dict[int, Tensor]] = {}
    for storage, (at, tensor) in zip(storages, tensors.items()):
        by_storage.setdefault(storage, {})[at] = tensor
    result, changed = list(values), set(written)
    for shared in (x for x in by_storage.values() if len(x) > 1 and changed & x.keys()):
        for pair in _overlapping_pairs(shared):
            if changed.issuperset(pair):
                first, second = (name_of(values[at]) or "an input" for at in pair)
                raise Error(
                    f"a step would change both {first} and {second}, which share memory; tie "
                    "weights by assigning the Parameter itself, or give each memory of its own"
                )
            for at in set(pair) - changed if changed.intersection(pair) else ():
                result[at] = values[at].detach().clone()
    return result
