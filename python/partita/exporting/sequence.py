"""Traces a model's functions in turn, so that each graph holds for every later call."""

import collections
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from partita.errors import Error, warn
from partita.exporting.caches import count_in_tensors
from partita.exporting.call import BoundCall
from partita.exporting.objects import Objects
from partita.exporting.tracing import Trace, zeros_for
from partita.importer.sizes import hint


def trace_calls(model: nn.Module, calls: Mapping[str, BoundCall]) -> dict[str, Trace]:
    """Each function sees the Python values that those before it leave, as eager calls would."""
    roots = [root for call in calls.values() for root in call.objects]
    objects = Objects(model, roots + [("", call.variables) for call in calls.values()])
    # A function that still allocates after this does so in every call.
    has_allocated: set[str] = set()
    with objects.restored() as original:
        count_in_tensors(original.objects.values())
        while True:
            traces: dict[str, Trace] = {}
            with objects.restored():
                for name, call in calls.items():
                    trace = traces[name] = Trace(model, call, objects)
                    allocations = {} if name in has_allocated else _find_allocations(trace)
                    if (shared := _find_shared(trace)) or allocations:
                        break
                    if changed := _carry_over(trace, objects):
                        _check_repeat(name, trace, Trace(model, call, objects), changed)
                else:
                    return traces
            if shared:
                _separate(shared, objects)
            else:
                _allocate(allocations, trace, objects)
                has_allocated.add(name)


def growth_error(name: str) -> Error:
    return Error(
        f"cannot export a model whose state changes its shape or type, as {name} does; make it at "
        "its full size and write into it by position, as transformers' StaticCache does"
    )


def _find_shared(trace: Trace) -> set[str]:
    """Places that start with one tensor, and part ways when it is replaced in one of them."""
    leaves = {n: x for n, x in trace.before.leaves.items() if isinstance(x, Tensor)}
    counts = collections.Counter(map(id, leaves.values()))
    return {name for name in trace.assigned if name in leaves and counts[id(leaves[name])] > 1}


def _separate(names: set[str], objects: Objects) -> None:
    objects.replace(lambda name, leaf: leaf.detach().clone() if name in names else leaf)


def _find_allocations(trace: Trace) -> dict[str, Tensor]:
    """The tensors that the call makes from constants, keeps and writes into: a lazy cache."""
    written = (name for name in trace.renewed if trace.after.leaves[name]._version)
    return {name: x for name in written if (x := trace.value_at_creation(name)) is not None}


def _allocate(allocations: Mapping[str, Tensor], trace: Trace, objects: Objects) -> None:
    """Leaves the owners of the allocations initialised, but as if nothing had been written."""
    trace.after.restore({trace.before.owner(name) for name in allocations})

    def unwritten(name: str, leaf: Any) -> Any:
        before = trace.before.leaves.get(name)
        if leaf is not trace.after.leaves.get(name) or isinstance(leaf, bool):
            return leaf
        if isinstance(leaf, Tensor) and (name in allocations or name in trace.created):
            return allocations[name] if name in allocations else trace.value_at_creation(name)
        return hint(leaf) if before is None else before

    objects.replace(unwritten)


def _changed_numbers(trace: Trace) -> list[str]:
    def differs(old: Any, new: Any) -> bool:
        return old is not new and (not isinstance(new, int | float) or old != new)

    return [
        name
        for name, old in trace.before.leaves.items()
        if isinstance(old, int | float) and differs(old, trace.after.leaves.get(name, old))
    ]


def _carry_over(trace: Trace, objects: Objects) -> list[str]:
    """Keeps the numbers and flags that the call changed, and the places that it filled."""
    owner = trace.before.owner
    filled = [name for name in trace.created if trace.depends_on_inputs(name)]
    # A table that is made on demand is not state: each function makes its own.
    with_tables = {owner(name) for name in trace.renewed if not trace.depends_on_inputs(name)}
    changed = filled + [name for name in _changed_numbers(trace) if owner(name) not in with_tables]
    trace.after.restore(set(map(owner, changed)))

    def real(name: str, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return hint(leaf if name in changed else trace.before.leaves.get(name, leaf))
        if id(leaf) != id(trace.after.leaves.get(name)):
            return leaf
        return zeros_for(leaf) if name in trace.created else trace.before.leaves[name]

    objects.replace(real)
    return changed


def _check_repeat(function: str, first: Trace, second: Trace, changed: list[str]) -> None:
    """A function is traced once, so a call must not change what Python does in the next."""
    if first.operations == second.operations:
        return
    for name in (name for name in first.created if name in second.reads):
        if second.renewed:
            raise growth_error(name)
        if name in second.writes:
            raise Error(
                f"cannot export {name}, which the first call creates and later ones update; "
                "give it its first value before exporting"
            )
    counters = [name for name in changed if type(first.before.leaves.get(name)) in (int, float)]
    if counters and first.writes.keys() & first.reads:
        raise Error(
            f"cannot export {counters[0]}, a Python number that each call changes; "
            "keep it in a tensor"
        )
    warn(
        f"@{function} always runs as its first call does, though that call sets "
        f"{(counters or changed)[0]}, which sends later calls another way in Python"
    )
