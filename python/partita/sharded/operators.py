"""PyTorch's operators on sharded tensors.

Each runs on the parts where that gives the same result, and otherwise on whole copies that last
for the one operator.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils import _pytree as pytree

from partita.errors import Error
from partita.sharded.shards import Shards, blocks
from partita.sharded.tensor import Sharded

aten = torch.ops.aten

# With those that PyTorch tags as pointwise, they treat each element alone.
_ELEMENTWISE = {aten.copy_, aten.zero_, aten.fill_, aten._to_copy, aten.clone}
_ELEMENTWISE |= {aten.empty_like, aten.zeros_like, aten.ones_like, aten.full_like}
# They take lists, and treat each place in them alone. All but the reductions are elementwise.
_OVER_LISTS = re.compile(r"aten::(_foreach_|_amp_foreach_|_fused_(adamw?|adagrad|sgd)_$)")
_REDUCTIONS = re.compile(r"_foreach_(norm|max|powsum|mm)$|_amp_")


def run(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if torch.Tag.inplace_view in op.tags:
        raise Error(f"{op} cannot change the shape of a tensor that is split over devices")
    if op.is_view and isinstance(first := args[0], Sharded):
        storage = torch.empty(first._shards.nbytes, dtype=torch.uint8, device="meta")
        views = op(first.within(storage), *args[1:], **kwargs)
        return pytree.tree_map_only(Tensor, first.view_like, views)
    if op is aten.index_select.default and (result := _select_in_parts(*args)) is not None:
        return result
    if _OVER_LISTS.match(op._schema.name) and not any(getattr(x, "ndim", 0) for x in args):
        return _run_for_each(op, args, kwargs)
    is_pointwise = torch.Tag.pointwise in op.tags and len(op._schema.returns) == 1
    if (is_pointwise or op.overloadpacket in _ELEMENTWISE) and _can_run_on_parts(op, args, kwargs):
        return _run_on_parts(op, args, kwargs)
    return _run_on_wholes(op, args, kwargs)


def _written(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[Tensor]:
    """The schemas of collectives and of batch norms do not own up to their writes."""
    for place, argument in enumerate(op._schema.arguments):
        is_marked = argument.alias_info and argument.alias_info.is_write
        if is_marked or op.namespace == "c10d" or argument.name.startswith("running_"):
            value = args[place] if place < len(args) else kwargs.get(argument.name)
            yield from (x for x in pytree.tree_leaves(value) if isinstance(x, Tensor))


def _select_in_parts(source: Tensor, dim: int, index: Tensor) -> Tensor | None:
    """This is how beam search reorders a cache."""
    if not isinstance(source, Sharded) or source._shards.is_weight:
        return None
    if (parts := source.parts) is None or parts.dim == dim % max(source.dim(), 1):
        return None
    chosen = [part.index_select(dim, index.to(part.device)) for part in parts.tensors]
    return Sharded.of(parts._replace(tensors=chosen))


def _run_for_each(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor] | None:
    """Gathered together, an optimiser's tensors would not fit on one device."""
    results: list[Tensor] = []
    for place in range(len(args[0])):
        own = [x[place : place + 1] if isinstance(x, list) else x for x in args]
        if not _REDUCTIONS.search(op._schema.name) and _can_run_on_parts(op, own, kwargs):
            results.append(_run_on_parts(op, own, kwargs))
        else:
            results += _run_on_wholes(op, own, kwargs) or ()
    return results if op._schema.returns else None


def _can_run_on_parts(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether all operands of an elementwise operator can be cut as the first is."""
    first, *others = pytree.tree_leaves((args, kwargs))
    if not isinstance(first, Sharded) or (parts := first.parts) is None or "out" in kwargs:
        return False
    # A copy of a weight is for the user to keep, and a move is to one device.
    is_kept = op is aten.clone.default and first._shards.is_weight
    if is_kept or kwargs.get("device") not in (None, first.device):
        return False

    def follows(x: Tensor) -> bool:
        if not isinstance(x, Sharded):
            return op._schema.is_mutable or x.dim() == 0
        return x.shape == first.shape and x.parts is not None and x.parts[1:] == parts[1:]

    writes_parts = all(isinstance(x, Sharded) for x in _written(op, args, kwargs))
    return writes_parts and all(follows(x) for x in others if isinstance(x, Tensor))


def _run_on_parts(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
    first = pytree.tree_leaves(args)[0]
    parts, options = first.parts, {key: x for key, x in kwargs.items() if key != "device"}

    def run_on(rank: int) -> Any:
        def part_of(x: Any) -> Any:
            if isinstance(x, Sharded) and x.parts is not None:
                return x.parts.tensors[rank]
            if x.dim() == 0 and x.is_cpu:
                return x
            if x.dim() and parts.dim is not None:
                x = blocks(x.expand(first.shape), parts.dim, len(parts.tensors))[rank].contiguous()
            return x.to(parts.tensors[rank].device)

        own_args, own_options = pytree.tree_map_only(Tensor, part_of, (args, options))
        return op(*own_args, **own_options)

    results = pytree.tree_leaves([run_on(rank) for rank in range(len(parts.tensors))])
    return first if op._schema.is_mutable else Sharded.of(parts._replace(tensors=results))


def _run_on_wholes(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    storages: dict[Shards, Tensor] = {}
    originals: dict[int, Tensor] = {}
    destination = kwargs.get("device") if op is aten._to_copy.default else None

    def whole(x: Sharded) -> Tensor:
        if x._shards not in storages:
            is_moved = destination is not None and destination.type != "meta"
            storages[x._shards] = x.whole_storage(
                destination if destination and is_moved else x.device
            )
        originals[id(view := x.within(storages[x._shards]))] = x
        return view

    whole_args, whole_kwargs = pytree.tree_map_only(Sharded, whole, (args, kwargs))
    results = op(*whole_args, **whole_kwargs)
    for result in pytree.tree_leaves(results) if op.namespace == "c10d" else ():
        if isinstance(result, torch.ScriptObject):
            dist.Work.unbox(result).wait()
    for shards in {x._shards for x in _written(op, args, kwargs) if isinstance(x, Sharded)}:
        shards.scatter(storages[shards])
    return pytree.tree_map_only(Tensor, lambda x: originals.get(id(x), x), results)
