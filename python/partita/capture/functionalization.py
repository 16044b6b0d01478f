"""Corrects how PyTorch turns `as_strided`, and writes, into operators without side effects."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _functionalization, _storage_address  # type: ignore[attr-defined]
from torch._ops import OpOverload
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

from partita.capture.strides import extent, is_row_major, tensors_in
from partita.errors import Error
from partita.importer.layout import Layout
from partita.importer.sizes import hint

aten = torch.ops.aten

_dispatch = FunctionalTensorMode.__torch_dispatch__


class WriteNeedsMemory(Error):
    """A write can only be traced from the memory that its target lies in; see overlap.py."""


class _Functionalizer:
    """Each method gives an operator's result, or None to leave the operator to PyTorch."""

    def __init__(self, mode: FunctionalTensorMode, roots: dict[int, Tensor]) -> None:
        self._mode, self._roots = mode, roots

    def _run(self, op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
        return _dispatch(self._mode, op, (FunctionalTensor,), args, kwargs)

    def _memory(self, tensor: Tensor, size: Any, stride: Any, offset: Any = None) -> Tensor | None:
        """A vector that holds a view, and starts where it does: by default, where `tensor` does."""
        root = self._roots.get(_storage_address(tensor), tensor)
        layout = Layout.of(root)
        if not layout.is_dense or not all(map(hint, size)):
            return None
        if offset is None:
            first = _current_offset(tensor) - _current_offset(root)
        else:
            first = offset * tensor.itemsize - root.storage_offset() * root.itemsize
        last = first + extent(size, stride) * tensor.itemsize
        if not (
            guard_or_false(first >= 0) and guard_or_false(last <= root.numel() * root.itemsize)
        ):
            return None
        flat: Tensor = self._run(aten.view.default, self._permuted(root, layout.order), [-1])
        if root.dtype == tensor.dtype:
            start = first // root.itemsize
            is_whole = statically_known_true(start == 0)
            return flat if is_whole else self._run(aten.slice.Tensor, flat, 0, start)
        if root.itemsize > tensor.itemsize or root.is_complex() or tensor.is_complex():
            return None
        flat = self._run(aten.slice.Tensor, flat, 0, first // root.itemsize, last // root.itemsize)
        return self._run(aten.view.dtype, flat, tensor.dtype)

    def _permuted(self, tensor: Tensor, order: Sequence[int]) -> Any:
        is_ordered = list(order) == sorted(order)
        return tensor if is_ordered else self._run(aten.permute.default, tensor, order)

    def as_strided(self, tensor: Tensor, size: Any, stride: Any, storage_offset: Any = None) -> Any:
        """Names no place in a storage: the value that a write makes lies in another."""
        memory = self._memory(tensor, size, stride, storage_offset)
        return None if memory is None else self._run(aten.as_strided.default, memory, size, stride)

    def _positions(self, view: Tensor) -> Any:
        positions = self._run(aten.full.default, [], 0, dtype=torch.int64, device=view.device)
        for size, stride in zip(view.shape, view.stride()):
            steps = self._run(aten.arange.start_step, 0, size, device=view.device)
            outer = self._run(aten.unsqueeze.default, positions, -1)
            positions = self._run(aten.add.Tensor, outer, self._run(aten.mul.Tensor, steps, stride))
        return positions

    def write(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        """Writes to a fresh tensor and then copies that, where PyTorch's own way goes wrong.

        It gives the target the memory order of a result, and cannot undo a view that repeats.
        """
        written = [x for x in op._schema.arguments if x.alias_info and x.alias_info.is_write]
        if len(written) != 1 or [x.alias_info is not None for x in op._schema.returns] != [True]:
            return None
        keyword = written[0].name if written[0].kwarg_only else None
        target = kwargs[keyword] if keyword else args[0]
        if not (isinstance(target, FunctionalTensor) and target.layout == torch.strided):
            return None
        if not hint(target.numel()):
            return None
        memory, views = None, _views_behind(target)
        if any(name.startswith(("as_strided", "expand", "unfold")) for name in views):
            memory = self._memory(target, target.shape, target.stride())
        is_summed = memory is None and any(name.startswith(("expand", "unfold")) for name in views)
        if is_summed or _has_repeats(self._roots.get(_storage_address(target), target)):
            raise WriteNeedsMemory(
                "cannot write to an input whose elements repeat, nor through `expand` or `unfold` "
                "to one with gaps"
            )
        is_draw = torch.Tag.nondeterministic_seeded in op.tags
        keeps_order = op is aten.copy_.default or all(map(is_row_major, tensors_in((args, target))))
        if memory is None and keeps_order:
            return None

        # The numbers that a tensor draws depend on its gaps too.
        fresh = self._run(
            *((aten.copy.default, target) if is_draw else (aten.clone.default,)), target
        )
        if keyword:
            self._run(op, *args, **kwargs | {keyword: fresh})
        else:
            self._run(op, fresh, *args[1:], **kwargs)
        if memory is None:
            self._run(aten.copy_.default, target, fresh)
        elif target.dim():
            self._run(aten.index_put_.default, memory, [self._positions(target)], fresh)
        else:
            self._run(aten.copy_.default, self._run(aten.select.int, memory, 0, 0), fresh)
        return target


def _current_offset(tensor: Any) -> Any:
    """In bytes. A write moves a tensor and its views to a new storage, unseen by the wrappers."""
    torch._sync(tensor)
    return torch._from_functional_tensor(tensor.elem).storage_offset() * tensor.itemsize


def _views_behind(view: FunctionalTensor) -> list[str]:
    return [type(step).__name__ for step in _functionalization.get_view_meta_sequence(view.elem)]


def _has_repeats(tensor: Tensor) -> bool:
    reach = 1
    dimensions = zip(map(hint, tensor.stride()), map(hint, tensor.shape))
    for stride, size in sorted(pair for pair in dimensions if None not in pair and pair[1] > 1):
        if stride < reach:
            return True
        reach += stride * (size - 1)
    return False


def adapt(_: object) -> Any:
    """Makes the `__torch_dispatch__` of the mode, for one run of AOTAutograd."""
    # The tensor that owns each storage, which is the first to be viewed.
    roots: dict[int, Tensor] = {}

    def dispatch(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, kwargs = None, kwargs or {}
        is_write = op._schema.is_mutable and torch.Tag.inplace_view not in op.tags
        if (op.is_view or is_write) and op.namespace == "aten":
            operands = list(tensors_in((args, [*kwargs.values()])))
            if operands and all(type(x) is FunctionalTensor for x in operands):
                if is_write:
                    result = _Functionalizer(mode, roots).write(op, args, kwargs)
                elif op is aten.as_strided.default:
                    result = _Functionalizer(mode, roots).as_strided(*args, **kwargs)
                if op.is_view:
                    roots.setdefault(_storage_address(operands[0]), operands[0])
        return _dispatch(mode, op, types, args, kwargs) if result is None else result

    return dispatch
