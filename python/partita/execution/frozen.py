"""Notices changes to frozen weights, from which the runtime has derived other forms.

A version counter misses a write through `.data`. A storage that is marked copy-on-write misses
none, as PyTorch clears the mark before anything may write. With no copy alive, that costs nothing.
"""

import contextlib
import itertools
from collections.abc import Hashable, Mapping, Sequence

import torch
from torch import Tensor
from torch._C import _is_cow_tensor  # type: ignore[attr-defined]

from partita.execution.mapped import release_file_pages
from partita.native.owners import Parameters
from partita.sharded.tensor import Sharded, shares_memory, stored_tensors

_numbers = itertools.count(1)
_latest_mark = 0


def _mark(tensor: Tensor) -> None:
    global _latest_mark
    # It fails for memory that is not from PyTorch's allocator.
    with contextlib.suppress(RuntimeError):
        torch._lazy_clone(tensor.detach())
        # The number lets each of several compiled models notice the same change.
        vars(tensor.untyped_storage())["partita_mark"] = _latest_mark = next(_numbers)


def _is_marked(tensor: Tensor) -> bool:
    return _is_cow_tensor(tensor) and "partita_mark" in vars(tensor.untyped_storage())


def _stamp(weight: Tensor) -> Hashable:
    """Marks a weight, and returns what differs once it has changed."""
    is_foreign = not isinstance(weight, Sharded) and not weight.untyped_storage().resizable()
    if is_foreign and not shares_memory(weight):  # A mapped checkpoint takes no mark.
        with torch.inference_mode(weight.is_inference()):
            former = weight.data
            weight.data = former.clone()
        release_file_pages(former)
    for tensor in stored_tensors(weight):
        if not _is_marked(tensor):
            _mark(tensor)
    marks = (vars(x.untyped_storage()).get("partita_mark") for x in stored_tensors(weight))
    return *marks, None if weight.is_inference() else weight._version


class FrozenWeights:
    def __init__(self) -> None:
        self._stamps: dict[str, Hashable] = {}

    def watch(self, weights: Mapping[str, Tensor], parameters: Parameters) -> None:
        """Has the runtime forget what it derived from those that have changed."""
        for name, weight in weights.items():
            stamp = _stamp(weight)
            if self._stamps.setdefault(name, stamp) != stamp:
                self._stamps[name] = stamp
                parameters.invalidate(name)


def fingerprint(stored: Sequence[Tensor]) -> Hashable:
    """Stays the same for as long as `watch` would find nothing to do, and is much quicker."""
    marks = tuple(map(_is_cow_tensor, stored))
    if all(marks):
        return _latest_mark
    versions = (x._version for x, mark in zip(stored, marks) if not (mark or x.is_inference()))
    return _latest_mark, marks, *versions
