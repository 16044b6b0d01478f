"""Refuses the writes that eager PyTorch does, as their result would depend on a loop's order.

Those are to a tensor that repeats its elements, or that partly overlaps an operand. Only some
operators check, so a doubtful write is tried in eager PyTorch, on tensors of two elements.
"""

import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import Tensor
from torch._C import _storage_address  # type: ignore[attr-defined]
from torch._ops import OpOverload
from torch.fx.experimental.symbolic_shapes import guard_or_false, sym_and, sym_eq
from torch.utils import _pytree as pytree

from partita.errors import Error
from partita.importer.layout import Layout
from partita.importer.preconditions import outside_tracing
from partita.importer.sizes import hint

Offset = Callable[[Tensor], Any]


def _is_expanded(tensor: Tensor) -> bool:
    pairs = zip(map(hint, tensor.shape), map(hint, tensor.stride()))
    return any(stride == 0 and size not in (None, 1) for size, stride in pairs)


def _overlap_partly(target: Tensor, other: Tensor, offset_of: Offset) -> bool:
    """Like eager PyTorch, this does not look into tensors with gaps."""
    if other is target or _storage_address(other) != _storage_address(target):
        return False
    if not all(hint(x.numel()) and Layout.of(x).is_dense for x in (target, other)):
        return False
    first, second = ([offset_of(x), offset_of(x) + x.numel() * x.itemsize] for x in (target, other))
    if not guard_or_false(sym_and(first[0] < second[1], second[0] < first[1])):
        return False
    return not guard_or_false(sym_eq([*first, *target.stride()], [*second, *other.stride()]))


def _eager_refusal(
    op: OpOverload, arguments: Mapping[str, Any], target: str, others: Collection[str]
) -> str | None:
    """With no `others` to overlap it, the target repeats its element."""
    with outside_tracing():
        small = {
            name: torch.ones(2, dtype=x.dtype, device="cpu") if isinstance(x, Tensor) else x
            for name, x in pytree.tree_map_only(torch.SymInt, hint, dict(arguments)).items()
        }
        memory = small[target].new_ones(3)
        small[target] = memory[:2] if others else memory[0].expand(2)
        try:
            with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
                op(**small | dict.fromkeys(others, memory[1:]))
        except (RuntimeError, IndexError) as error:
            return str(error) if "single memory location" in str(error) else None
    return None


def refuse_ambiguous_write(
    op: OpOverload, arguments: Mapping[str, Any], written: Collection[str], offset_of: Offset
) -> None:
    """`offset_of` gives a tensor's place in its storage, in bytes."""
    tensors = {name: x for name, x in arguments.items() if isinstance(x, Tensor)}
    for name in (name for name in written if name in tensors and hint(tensors[name].numel())):
        target = tensors[name]
        others = [key for key, x in tensors.items() if _overlap_partly(target, x, offset_of)]
        if (others or _is_expanded(target)) and (
            why := _eager_refusal(op, arguments, name, others)
        ):
            raise Error(f"{op.overloadpacket}: {why}")
