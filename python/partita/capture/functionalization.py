"""Corrects how PyTorch turns `as_strided`, and writes, into operators without side effects."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _functionalization, _storage_address  # type: ignore[attr-defined]
from torch._ops import OpOverload
from torch._prims_common import make_contiguous_strides_for
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true
from torch.utils import _pytree as pytree

from partita.capture.ambiguous_writes import refuse_ambiguous_write
from partita.capture.strides import extent, has_repeats, is_row_major, tensors_in
from partita.errors import Error
from partita.importer.layout import Layout
from partita.importer.sizes import hint

aten = torch.ops.aten

_dispatch = FunctionalTensorMode.__torch_dispatch__


class WriteNeedsMemory(Error):
    """A write can only be traced from the memory that its target lies in; see overlap.py."""


class _Functionalizer:
    """Each public method gives an operator's result, or NotImplemented to leave it to PyTorch."""

    def __init__(self, mode: FunctionalTensorMode, roots: dict[int, Tensor]) -> None:
        self._mode, self._roots = mode, roots

    def _run(self, op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
        return _dispatch(self._mode, op, (FunctionalTensor,), args, kwargs)

    def _root(self, tensor: Tensor) -> Tensor:
        return self._roots.get(_storage_address(tensor), tensor)

    def _memory(self, tensor: Tensor, size: Any, stride: Any, offset: Any = None) -> Tensor | None:
        """A vector that holds a view, and starts where it does: by default, where `tensor` does."""
        root = self._root(tensor)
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
        if memory is None:
            return NotImplemented
        return self._run(aten.as_strided.default, memory, size, stride)

    def _positions(self, view: Tensor) -> Any:
        positions = self._run(aten.full.default, [], 0, dtype=torch.int64, device=view.device)
        for size, stride in zip(view.shape, view.stride()):
            steps = self._run(aten.arange.start_step, 0, size, device=view.device)
            outer = self._run(aten.unsqueeze.default, positions, -1)
            positions = self._run(aten.add.Tensor, outer, self._run(aten.mul.Tensor, steps, stride))
        return positions

    def reshape_alias(self, tensor: Tensor, size: Any, stride: Any) -> Any:
        """Tracing would take it for `view`, whatever its strides."""
        if is_row_major(tensor) and tuple(stride) == make_contiguous_strides_for(size):
            return NotImplemented
        return self.as_strided(tensor, size, stride)

    def write(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        """Writes to fresh tensors and then copies those, where PyTorch's own way goes wrong.

        It gives a target the memory order of a result, and cannot undo a view that repeats.
        """
        arguments = dict(zip((x.name for x in op._schema.arguments), args)) | kwargs
        names = [x.name for x in op._schema.arguments if x.alias_info and x.alias_info.is_write]
        written = {name: arguments[name] for name in names if name in arguments}
        # PyTorch may resize an empty target, and checks the indices into one.
        targets = [x for x in tensors_in(written.values()) if hint(x.numel()) or self._is_odd(x)]
        if op._schema.name.startswith("aten::_foreach") and _are_entangled(args):
            return self._write_in_turn(op, args, kwargs)
        refuse_ambiguous_write(op, arguments, names, _current_offset)
        memories = [self._memory_to_write(target) for target in targets]
        only_writes = all(x.alias_info for x in op._schema.returns)
        deciding = tensors_in((args if only_writes else (), targets))
        keeps_order = op is aten.copy_.default or all(map(is_row_major, deciding))
        if not targets or (keeps_order and not any(map(self._is_odd, targets))):
            return NotImplemented

        # The numbers that a tensor draws depend on its gaps too.
        is_draw = torch.Tag.nondeterministic_seeded in op.tags
        fresh = [
            self._run(aten.copy.default, x, x) if is_draw else self._run(aten.clone.default, x)
            for x in targets
        ]
        arguments |= _swapped(written, targets, fresh)
        positional = [arguments.pop(x.name) for x in op._schema.arguments[: len(args)]]
        results = self._run(op, *positional, **arguments)
        for target, memory, value in zip(targets, memories, fresh):
            self._copy_back(target, memory, value)
        return _swapped(results, fresh, targets)

    def _write_in_turn(self, op: OpOverload, args: Any, kwargs: Any) -> None:
        """Each part of a `_foreach` operator sees what the earlier ones have written."""
        for at in range(len(args[0])):
            own = [x[at : at + 1] if isinstance(x, list | tuple) else x for x in args]
            if op._schema.arguments[len(args) - 1].name == "scalars" and torch.is_tensor(own[-1]):
                own[-1] = self._run(aten.slice.Tensor, own[-1], 0, at, at + 1)
            if self.write(op, own, kwargs) is NotImplemented:
                self._run(op, *own, **kwargs)

    def _is_odd(self, target: Tensor) -> bool:
        """Whether PyTorch could not carry a write back to the target's base."""
        return _is_strided(target) or has_repeats(self._root(target))

    def _memory_to_write(self, target: Tensor) -> Tensor | None:
        if not hint(target.numel()):
            return None
        is_strided = _is_strided(target)
        memory = self._memory(target, target.shape, target.stride()) if is_strided else None
        is_summed = memory is None and _is_behind(target, "expand", "unfold")
        if is_summed or has_repeats(self._root(target)):
            raise WriteNeedsMemory(
                "cannot write to an input whose elements repeat, nor through `expand` or `unfold` "
                "to one with gaps"
            )
        return memory

    def _copy_back(self, target: Tensor, memory: Tensor | None, value: Tensor) -> None:
        if hint(target.numel()) == 0:  # It changes only the version of the tensor that it lies in.
            if (root := self._root(target)).dim() and not has_repeats(root):
                nothing = self._run(aten.slice.Tensor, root, 0, 0, 0)
                self._run(aten.copy_.default, nothing, self._run(aten.clone.default, nothing))
        elif memory is None:
            self._run(aten.copy_.default, target, value)
        elif target.dim():
            self._run(aten.index_put_.default, memory, [self._positions(target)], value)
        else:
            self._run(aten.copy_.default, self._run(aten.select.int, memory, 0, 0), value)


def _swapped(tree: Any, old: Sequence[Tensor], new: Sequence[Tensor]) -> Any:
    replacements = dict(zip(map(id, old), new))
    return pytree.tree_map_only(Tensor, lambda x: replacements.get(id(x), x), tree)


def _are_entangled(args: Sequence[Any]) -> bool:
    """Whether one part of a `_foreach` operator may use what another writes."""
    writers = {_storage_address(x): at for at, x in enumerate(args[0])}
    return len(args[0]) > 1 and any(
        writers.get(_storage_address(x), at) != at
        for operand in args
        for at, x in (enumerate(operand) if isinstance(operand, list | tuple) else [(-1, operand)])
        if isinstance(x, Tensor)
    )


def _current_offset(tensor: Any) -> Any:
    """In bytes. A write moves a tensor and its views to a new storage, unseen by the wrappers."""
    torch._sync(tensor)
    return torch._from_functional_tensor(tensor.elem).storage_offset() * tensor.itemsize


def _is_behind(view: Any, *operators: str) -> bool:
    steps = _functionalization.get_view_meta_sequence(view.elem)
    return any(type(step).__name__.startswith(operators) for step in steps)


def _is_strided(view: Any) -> bool:
    """Whether only its strides tell which elements of its base it has."""
    return _is_behind(view, "as_strided", "expand", "unfold")


def adapt(_: object) -> Any:
    """Makes the `__torch_dispatch__` of the mode, for one run of AOTAutograd."""
    # The tensor that owns each storage, which is the first to be viewed.
    roots: dict[int, Tensor] = {}

    def dispatch(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, kwargs = NotImplemented, kwargs or {}
        is_write = op._schema.is_mutable and torch.Tag.inplace_view not in op.tags
        if (op.is_view or is_write) and op.namespace == "aten":
            operands = list(tensors_in((args, [*kwargs.values()])))
            if operands and all(type(x) is FunctionalTensor for x in operands):
                if is_write:
                    result = _Functionalizer(mode, roots).write(op, args, kwargs)
                elif op is aten.as_strided.default:
                    result = _Functionalizer(mode, roots).as_strided(*args, **kwargs)
                elif op is aten._reshape_alias.default:
                    result = _Functionalizer(mode, roots).reshape_alias(*args, **kwargs)
                if op.is_view:
                    roots.setdefault(_storage_address(operands[0]), operands[0])
        return _dispatch(mode, op, types, args, kwargs) if result is NotImplemented else result

    return dispatch
