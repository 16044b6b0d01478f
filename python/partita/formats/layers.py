"""Gives any module a packed weight in the place of a parameter.

The parts are buffers, such as `weight_codes`, and `weight` is a property that decodes them. So the
module's own code runs unchanged, and the compiler sees what is done with the values.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from partita.capture.context import takes_traced_form
from partita.capture.decoding import decode
from partita.errors import Error
from partita.formats.packed import Packed

_READ_ONLY = "a packed weight cannot be changed or trained; keep a LoRA beside it, unmerged"


class _Storage(NamedTuple):
    parts: tuple[str, ...]
    layout: str
    shape: tuple[int, ...]
    is_transposed: bool
    has_order: bool


class _Undecoded(Tensor):
    """What eager code gets. Libraries often want only a dtype, and a write must not be lost."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    _decode: Callable[[], Tensor]

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if func._schema.is_mutable and isinstance(args[0], cls):
            raise Error(_READ_ONLY)
        args, kwargs = pytree.tree_map_only(cls, lambda x: x._decode(), (args, kwargs or {}))
        return func(*args, **kwargs)

    def _refuse(self, _: Any) -> NoReturn:
        raise Error(_READ_ONLY)

    data = property(lambda self: self, _refuse)


def _as_stored(module: Any, name: str) -> Tensor:
    storage, marker = module._packed[name], getattr(module, f"{name}_dtype")
    if marker.requires_grad and torch.is_grad_enabled():
        raise Error(_READ_ONLY)
    parts = [getattr(module, part) for part in storage.parts]
    values: Tensor = decode(parts, storage.layout, marker.dtype)
    return values


def _decoded(module: Any, name: str) -> Tensor:
    storage, values = module._packed[name], _as_stored(module, name)
    if storage.has_order:
        places = getattr(module, f"{name}_order").argsort(-1)
        values = values.gather(-1, places.unsqueeze(-2).expand(values.shape))
    return values.mT if storage.is_transposed else values


def _weight(name: str, module: Any) -> Tensor:
    if torch.compiler.is_compiling() or takes_traced_form():
        return _decoded(module, name)
    storage, marker = module._packed[name], getattr(module, f"{name}_dtype")
    *stack, rows, columns = storage.shape
    shape = (*stack, columns, rows) if storage.is_transposed else storage.shape
    device = getattr(module, storage.parts[0]).device
    weight = Tensor._make_wrapper_subclass(_Undecoded, shape, dtype=marker.dtype, device=device)
    weight._decode = functools.partial(_decoded, module, name)
    return weight


def _reordering_forward(self: Any, input: Tensor) -> Tensor:
    """To reorder the input costs far less than to reorder the weight."""
    reordered = input.index_select(-1, self.weight_order)
    return F.linear(reordered, _as_stored(self, "weight"), self.bias)


def _new_module(base: Any, names: tuple[str, ...], reorders: bool) -> nn.Module:
    return object.__new__(_packed_class(base, names, reorders))


@functools.cache
def _packed_class(base: type[nn.Module], names: tuple[str, ...], reorders: bool) -> type[nn.Module]:
    def apply(self: Any, convert: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """`to` would round the scales."""
        parts = {id(getattr(self, x)) for storage in self._packed.values() for x in storage.parts}

        def move(x: Tensor) -> Tensor:
            converted = convert(x)
            return x.to(converted.device) if id(x) in parts else converted

        return base._apply(self, move, recurse)

    def reduce(self: nn.Module, protocol: Any) -> tuple[Any, ...]:
        return _new_module, (base, names, reorders), self.__getstate__()

    def getter(name: str) -> property:
        return property(lambda self: _weight(name, self))

    members: dict[str, Any] = {name: getter(name) for name in names}
    members |= {"_apply": apply, "__reduce_ex__": reduce, "_unpacked_class": base}
    members |= {"forward": _reordering_forward} if reorders else {}
    return type(base.__name__, (base,), members)


def pack(module: Any, name: str, weight: Packed, is_transposed: bool) -> None:
    """Replaces a parameter. The weight then has its dtype, and follows `module.to`."""
    marker = torch.zeros(1, dtype=getattr(module, name).dtype, device="cpu")
    delattr(module, name)
    module.register_parameter(f"{name}_dtype", nn.Parameter(marker, requires_grad=False))
    for key, part in weight.parts(name):
        module.register_buffer(key, part)
    stored = weight._replace(order=None)
    keys = tuple(key for key, _ in stored.parts(name))
    has_order = weight.order is not None
    storage = _Storage(keys, stored.layout, tuple(weight.shape), is_transposed, has_order)
    module._packed = getattr(module, "_packed", {}) | {name: storage}
    base: Any = getattr(module, "_unpacked_class", type(module))
    reorders = has_order and base.forward is nn.Linear.forward
    module.__class__ = _packed_class(base, tuple(module._packed), reorders)
