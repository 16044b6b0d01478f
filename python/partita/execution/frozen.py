"""Notices changes to frozen weights, from which the runtime has derived other forms.

A version counter misses a write through `.data`. A storage that is marked copy-on-write misses
none, as PyTorch clears the mark before anything may write. With no copy alive, that costs nothing.
"""

import contextlib
import functools
import itertools
from collections.abc import Hashable, Mapping, Sequence

import torch
from torch import Tensor
from torch._C import _is_cow_tensor  # type: ignore[attr-defined]

from partita.execution.mapped import checkpoint_ranges, release_file_pages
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


class Unwatchable(Exception):
    """Repacked forms cannot be kept up to date, or not at a fair cost."""


def find_unwatchable(weights: Mapping[str, Tensor]) -> str | None:
    """One to whose memory NumPy, another library or another process may write."""
    checkpoints = functools.cache(checkpoint_ranges)

    def can_watch(weight: Tensor) -> bool:
        if isinstance(weight, Sharded):
            return True
        if shares_memory(weight):  # The other tensor may have been lent through DLPack.
            return False
        if weight.untyped_storage().resizable():
            return not (weight.is_cpu and weight.is_shared())
        return any(weight.data_ptr() in addresses for addresses in checkpoints())

    return next((name for name, weight in weights.items() if not can_watch(weight)), None)


def _stamp(weight: Tensor) -> Hashable:
    """Marks a weight, and returns what differs once it has changed."""
    # A mapped checkpoint takes no mark.
    if not isinstance(weight, Sharded) and not weight.untyped_storage().resizable():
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
    def __init__(self, most_changes: float) -> None:
        self._stamps: dict[str, Hashable] = {}
        self._changes_left = most_changes

    def watch(self, weights: Mapping[str, Tensor], parameters: Parameters) -> None:
        """Has the runtime forget what it derived from those that have changed."""
        if name := find_unwatchable(weights):
            raise Unwatchable(f"{name} may share its memory with something outside PyTorch")
        stamps = {name: _stamp(weight) for name, weight in weights.items()}
        changed = [name for name, x in stamps.items() if self._stamps.setdefault(name, x) != x]
        self._stamps |= stamps
        for name in changed:
            parameters.invalidate(name)
        self._changes_left -= bool(changed)
        if self._changes_left < 0:
            raise Unwatchable("the weights keep changing")


def fingerprint(stored: Sequence[Tensor]) -> Hashable:
    """Stays the same for as long as `watch` would find nothing to do, and is much quicker."""
    marks = tuple(map(_is_cow_tensor, stored))
    if all(marks):
        return _latest_mark
    versions = (x._version for x, mark in zip(stored, marks) if not (mark or x.is_inference()))
    return _latest_mark, marks, *versions
