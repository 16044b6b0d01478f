"""A tensor that is its shards, and behaves as the whole one does.

Programs read and write the shards in place. PyTorch's own operators run on each shard where that
gives the same result, and otherwise on a whole copy that lasts for the one operator.
"""

import copy
import functools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from partita.errors import Error
from partita.sharded.shards import Parts, Shards, blocks, whole_strides

aten = torch.ops.aten

_OWN_ATTRIBUTES = ("_shards", "_parts", "_plain_class", "_lease", "_is_param")
# With those that PyTorch tags as pointwise, they treat each element alone.
_ELEMENTWISE = {aten.copy_, aten.zero_, aten.fill_, aten._to_copy, aten.clone}
_LIKE = {aten.empty_like, aten.zeros_like, aten.ones_like, aten.full_like}


class Sharded(Tensor):
    """Its sizes, strides and offset describe a view of the storage that `_shards` stands for."""

    _shards: Shards
    _parts: Parts | None
    _plain_class: type[Tensor] = Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def of(parts: Parts, strides: Sequence[int] | None = None) -> "Sharded":
        first, strides = parts.tensors[0], whole_strides(parts) if strides is None else strides
        sizes = list(first.shape)
        if parts.dim is not None:
            sizes[parts.dim] *= len(parts.tensors)
        tensor: Sharded = Tensor._make_wrapper_subclass(
            Sharded, sizes, strides, 0, dtype=first.dtype, device=first.device
        )
        tensor._shards, tensor._parts = Shards(parts, strides), parts
        return tensor

    @property
    def parts(self) -> Parts | None:
        """None for a view that does not span the shards evenly, such as one row."""
        if "_parts" not in vars(self):
            self._parts = self._shards.parts_of(self)
        return self._parts

    def _view_like(self, like: Tensor) -> "Sharded":
        with torch.inference_mode(self.is_inference()):
            view: Sharded = Tensor._make_wrapper_subclass(
                Sharded,
                like.shape,
                like.stride(),
                like.storage_offset(),
                dtype=like.dtype,
                device=self.device,
            )
        # Sharing the storage, which holds nothing, lets PyTorch see that the two alias.
        torch._functionalize_unsafe_set(view, self)
        view._shards = self._shards
        return view

    def _within(self, storage: Tensor) -> Tensor:
        """This view of a vector of bytes that is laid out as the whole storage."""
        flat = storage[: len(storage) - len(storage) % self.itemsize].view(self.dtype)
        return flat.as_strided(self.shape, self.stride(), self.storage_offset())

    def _gather(self, device: torch.device) -> Tensor:
        shards = self._shards
        return shards.gather(torch.empty(shards.nbytes, dtype=torch.uint8, device=device))

    def whole(self, device: torch.device | None = None) -> Tensor:
        """An ordinary copy, outside autograd."""
        return self._within(self._gather(device or self.device))

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.inplace_view in op.tags:
            raise Error(f"{op} cannot change the shape of a tensor that is split over devices")
        if op.is_view and isinstance(first := args[0], Sharded):
            storage = torch.empty(first._shards.nbytes, dtype=torch.uint8, device="meta")
            views = op(first._within(storage), *args[1:], **kwargs)
            return pytree.tree_map_only(Tensor, first._view_like, views)
        if op is aten.index_select.default and (result := _select_in_parts(*args)) is not None:
            return result
        if _is_elementwise(op) and (result := _run_on_parts(op, args, kwargs)) is not None:
            return result
        return _run_on_wholes(op, args, kwargs)

    # What follows reaches a tensor's memory without an operator.

    @property
    def data(self) -> Tensor:
        return self._view_like(self)

    @data.setter
    def data(self, value: Tensor) -> None:
        replace_contents(self, value)

    def data_ptr(self) -> int:
        """Tells tied tensors from others. On the CPU it leads to a copy, for savers to read."""
        if self.is_cpu:
            self._lease = self._shards.fill_mirror()
        return self._shards.mirror_address + int(self.storage_offset()) * self.itemsize

    def untyped_storage(self) -> torch.UntypedStorage:
        storage = super().untyped_storage()
        address = self._shards.mirror_address
        vars(storage)["data_ptr"] = lambda: address
        return storage

    def _plain(self, device: torch.device | None = None) -> Tensor:
        plain = Tensor._make_subclass(self._plain_class, self.whole(device), self.requires_grad)
        vars(plain).update({k: v for k, v in vars(self).items() if k not in _OWN_ATTRIBUTES})
        return plain

    def numpy(self, *, force: bool = False) -> Any:
        array = self._plain().numpy(force=force)
        array.flags.writeable = False  # A write would be lost.
        return array

    def tolist(self) -> Any:
        return self.whole().tolist()

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(self._plain())

    def __format__(self, spec: str) -> str:
        return format(self._plain(), spec)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Saved whole, from the host's memory, so that the file opens without Partita."""
        return self._plain(torch.device("cpu")).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if self.is_cpu or self.parts is None:
            return copy.deepcopy(self._plain(), memo)
        # No one GPU need have room for a whole model.
        result = Tensor._make_subclass(self._plain_class, torch.empty(0), False)
        kept = {k: v for k, v in vars(self).items() if k not in _OWN_ATTRIBUTES}
        vars(result).update(copy.deepcopy(kept, memo))
        copies = [part.clone() for part in self.parts.tensors]
        replace_contents(result, Sharded.of(self.parts._replace(tensors=copies)))
        return result.requires_grad_(self.requires_grad)


def stored_tensors(tensor: Tensor) -> Sequence[Tensor]:
    """The ordinary tensors that hold its memory."""
    return tensor._shards.parts.tensors if isinstance(tensor, Sharded) else [tensor]


# Operators.


def _is_elementwise(op: Any) -> bool:
    is_pointwise = torch.Tag.pointwise in op.tags and len(op._schema.returns) == 1
    return is_pointwise or op.overloadpacket in _ELEMENTWISE or op.overloadpacket in _LIKE


def _written(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[Any]:
    for place, argument in enumerate(op._schema.arguments):
        if argument.alias_info and argument.alias_info.is_write:
            value = args[place] if place < len(args) else kwargs.get(argument.name)
            yield from pytree.tree_leaves(value)


def _select_in_parts(source: Tensor, dim: int, index: Tensor) -> Tensor | None:
    """This is how beam search reorders a cache."""
    parts = source.parts if isinstance(source, Sharded) else None
    if parts is None or parts.dim == dim % max(source.dim(), 1) or source._shards.is_weight:  # type: ignore[attr-defined]
        return None
    chosen = [part.index_select(dim, index.to(part.device)) for part in parts.tensors]
    return Sharded.of(parts._replace(tensors=chosen))


def _run_on_parts(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor | None:
    """Runs an elementwise operator on each part, if all operands can follow the first."""
    first = args[0]
    if not isinstance(first, Sharded) or (parts := first.parts) is None or "out" in kwargs:
        return None
    is_in_place = op._schema.is_mutable
    # A copy of a weight is for the user to keep, and a move is to one device.
    leaves = op is aten.clone.default and first._shards.is_weight
    if leaves or kwargs.get("device") not in (None, first.device):
        return None

    def follows(x: Any) -> bool:
        if not isinstance(x, Tensor):
            return True
        if not isinstance(x, Sharded):
            return is_in_place or x.dim() == 0
        return x.shape == first.shape and x.parts is not None and x.parts[1:] == parts[1:]

    def part_of(x: Any, rank: int) -> Any:
        if isinstance(x, Sharded):
            assert x.parts is not None
            return x.parts.tensors[rank]
        if not isinstance(x, Tensor) or (x.dim() == 0 and x.is_cpu):
            return x
        if parts.dim is not None and x.dim():
            x = blocks(x.expand(first.shape), parts.dim, len(parts.tensors))[rank]
        return x.to(parts.tensors[rank].device)

    if not all(map(follows, (*args, *kwargs.values()))):
        return None
    options = {key: value for key, value in kwargs.items() if key != "device"}
    results = [
        op(*(part_of(x, rank) for x in args), **{k: part_of(x, rank) for k, x in options.items()})
        for rank in range(len(parts.tensors))
    ]
    return first if is_in_place else Sharded.of(parts._replace(tensors=results))


def _run_on_wholes(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    storages: dict[Shards, Tensor] = {}
    originals: dict[int, Tensor] = {}
    destination = kwargs.get("device") if op is aten._to_copy.default else None

    def whole(x: Sharded) -> Tensor:
        if x._shards not in storages:
            is_real = destination is not None and destination.type != "meta"
            storages[x._shards] = x._gather(destination if is_real else x.device)  # type: ignore[arg-type]
        originals[id(view := x._within(storages[x._shards]))] = x
        return view

    whole_args, whole_kwargs = pytree.tree_map_only(Sharded, whole, (args, kwargs))
    results = op(*whole_args, **whole_kwargs)
    written = [x for x in _written(op, args, kwargs) if isinstance(x, Sharded)]
    for shards in {x._shards for x in written}:
        shards.scatter(storages[shards])
    return pytree.tree_map_only(Tensor, lambda x: originals.get(id(x), x), results)


# Changing what a tensor is, under the same Python object.


def _is_held(tensor: Any) -> bool:
    return bool(tensor._use_count() > 1)


def is_sole_owner(tensor: Tensor) -> bool:
    """Whether no view, autograd graph or reducer holds the tensor behind its Python object."""
    return not _is_held(tensor) and not tensor._is_view() and tensor.is_leaf


def shares_memory(tensor: Tensor) -> bool:
    storage = tensor.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata) > 2  # The tensor and `storage` make two.


@functools.cache
def _sharded_class(plain: Any) -> type[Sharded]:
    """A subclass, such as that of a 4-bit weight, keeps its methods."""
    if plain in (Tensor, nn.Parameter):
        return Sharded

    def construct(_: type, *args: Any, **kwargs: Any) -> Any:
        return plain(*args, **kwargs)

    members = {"__new__": construct, "__torch_function__": vars(plain).get("__torch_function__")}
    return type(plain.__name__, (Sharded, plain), {k: v for k, v in members.items() if v})


def replace_contents(tensor: Tensor, value: Tensor) -> None:
    """`tensor.data = value`, where either may be sharded. Optimisers and modules see the change."""
    if not isinstance(tensor, Sharded) and not isinstance(value, Sharded):
        tensor.data = value
        return
    if isinstance(tensor, Sharded) and isinstance(value, Sharded) and _is_same_view(tensor, value):
        return
    plain = tensor._plain_class if isinstance(tensor, Sharded) else type(tensor)
    gradient, is_held = tensor.grad if tensor.is_leaf else None, _is_held(tensor)
    hooks = tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    other = value.data
    if tensor.requires_grad:
        other.requires_grad_()
    own = {key: vars(tensor).pop(key) for key in _OWN_ATTRIBUTES if key in vars(tensor)}
    torch._C._swap_tensor_impl(tensor, other)
    if isinstance(value, Sharded):
        vars(tensor).update(_shards=value._shards, _plain_class=plain)
        vars(tensor).update({"_is_param": True} if issubclass(plain, nn.Parameter) else {})
    other.__class__ = Sharded if "_shards" in own else Tensor
    tensor.__class__ = _sharded_class(plain) if isinstance(value, Sharded) else plain
    other.__dict__ = own

    if tensor.requires_grad:
        for name, table in zip(("_backward_hooks", "_post_accumulate_grad_hooks"), hooks):
            if table is not None:
                setattr(tensor, name, table)
        other.grad = None
        if is_held:
            other._backward_hooks, other._post_accumulate_grad_hooks = OrderedDict(), OrderedDict()
            other.register_post_accumulate_grad_hook(_passing_gradient_to(tensor))
    if gradient is not None and _can_be_gradient(gradient, tensor):
        tensor.grad = gradient
    elif gradient is not None and gradient.shape == tensor.shape:
        replace_contents(gradient, gradient.to(tensor.device, tensor.dtype))
        tensor.grad = gradient


def _is_same_view(a: Sharded, b: Sharded) -> bool:
    geometries = {(x._shards, x.shape, x.stride(), x.storage_offset(), x.dtype) for x in (a, b)}
    return len(geometries) == 1


def _can_be_gradient(gradient: Tensor, tensor: Tensor) -> bool:
    return len({(x.shape, x.dtype, x.device) for x in (gradient, tensor)}) == 1


def _passing_gradient_to(tensor: Tensor) -> Callable[[Tensor], None]:
    """A graph that was recorded before the change still ends at the former contents."""

    def pass_on(former: Tensor) -> None:
        gradient, former.grad = former.grad, None
        assert gradient is not None
        tensor.backward(gradient.to(tensor.device, tensor.dtype))

    return pass_on
