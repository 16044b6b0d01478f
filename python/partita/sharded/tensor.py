"""A tensor that is its shards, and behaves as the whole one does."""

import copy
import functools
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from partita.sharded.shards import Parts, Shards, whole_strides

OWN_ATTRIBUTES = ("_shards", "_parts", "_plain_class", "_lease", "_is_param")
leases_on_parameters: list[object] = []
"""What `data_ptr` has copied of parameters, which the next compiled call lets go."""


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

    def view_like(self, like: Tensor) -> "Sharded":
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

    def within(self, storage: Tensor) -> Tensor:
        """This view of a vector of bytes that is laid out as the whole storage."""
        flat = storage[: len(storage) - len(storage) % self.itemsize].view(self.dtype)
        return flat.as_strided(self.shape, self.stride(), self.storage_offset())

    def whole_storage(self, device: torch.device) -> Tensor:
        shards = self._shards
        return shards.gather(torch.empty(shards.nbytes, dtype=torch.uint8, device=device))

    def whole(self, device: torch.device | None = None) -> Tensor:
        """An ordinary copy, outside autograd."""
        return self.within(self.whole_storage(device or self.device))

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        from partita.sharded.operators import run  # It makes tensors of this class.

        return run(op, args, kwargs or {})

    # What follows reaches a tensor's memory without an operator.

    @property
    def data(self) -> Tensor:
        return self.view_like(self)

    @data.setter
    def data(self, value: Tensor) -> None:
        replace_contents(self, value)

    def data_ptr(self) -> int:
        """Leads to a copy on the host, which savers read. It also tells tied tensors apart."""
        lease = self._shards.fill_mirror()
        if isinstance(self, nn.Parameter):
            leases_on_parameters.append(lease)
        else:
            self._lease = lease
        return self._shards.mirror_address + int(self.storage_offset()) * self.itemsize

    def untyped_storage(self) -> torch.UntypedStorage:
        storage = super().untyped_storage()
        address = self._shards.mirror_address
        vars(storage)["data_ptr"] = lambda: address
        return storage

    def _plain(self, device: torch.device | None = None) -> Tensor:
        plain = Tensor._make_subclass(self._plain_class, self.whole(device), self.requires_grad)
        vars(plain).update({k: v for k, v in vars(self).items() if k not in OWN_ATTRIBUTES})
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
        kept = {k: v for k, v in vars(self).items() if k not in OWN_ATTRIBUTES}
        vars(result).update(copy.deepcopy(kept, memo))
        copies = [part.clone() for part in self.parts.tensors]
        replace_contents(result, Sharded.of(self.parts._replace(tensors=copies)))
        return result.requires_grad_(self.requires_grad)


def stored_tensors(tensor: Tensor) -> Sequence[Tensor]:
    """The ordinary tensors that hold its memory."""
    return tensor._shards.parts.tensors if isinstance(tensor, Sharded) else [tensor]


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
    own = {key: vars(tensor).pop(key) for key in OWN_ATTRIBUTES if key in vars(tensor)}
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
