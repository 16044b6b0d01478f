"""Keeps writes to inputs right when the inputs share memory differently from call to call.

AOTAutograd builds the overlap that it saw into the graph, and Dynamo does not guard it.
"""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from torch import Tensor
from torch._C import _storage_address  # type: ignore[attr-defined]

from partita.capture.aot import Compiled
from partita.forking import new_lock


def _sharing(inputs: Sequence[Any], mutated: set[int]) -> Hashable:
    """Where each input lies that shares a storage with a written one."""
    storages = {i: _storage_address(x) for i, x in enumerate(inputs) if isinstance(x, Tensor)}
    written = {storages[position]: position for position in sorted(mutated)}
    shared = [position for position, storage in storages.items() if storage in written]
    if len(shared) == len(written):
        return ()
    return tuple(
        (i, written[storages[i]], inputs[i].storage_offset(), inputs[i].untyped_storage().nbytes())
        for i in shared
    )


def _sizes(inputs: Sequence[Any]) -> Hashable:
    return tuple((x.shape, x.stride()) if isinstance(x, Tensor) else x for x in inputs)


def dispatch_on_overlap(
    first_inputs: Sequence[Any],
    first: Compiled,
    mutated: set[int],
    specialise: Callable[[Sequence[Any]], Compiled],
) -> Compiled:
    """Runs the graph of the first inputs where it is right, and else one for the very inputs."""
    disjoint = None if _sharing(first_inputs, mutated) else first
    is_tensor = [isinstance(x, Tensor) for x in first_inputs]
    tensor_count = sum(is_tensor)
    variants: dict[Hashable, Compiled] = {}
    lock = new_lock()

    def call(*inputs: Any) -> Any:
        # A decoder has hundreds of inputs, which this shortcut visits without a loop in Python.
        storages = set(map(_storage_address, itertools.compress(inputs, is_tensor)))
        sharing = () if len(storages) == tensor_count else _sharing(inputs, mutated)
        if disjoint is not None and not sharing:
            return disjoint(*inputs)
        key = (sharing, _sizes(inputs))
        with lock:
            if key not in variants:
                variants[key] = specialise(inputs)
        return variants[key](*inputs)

    return call
