"""Takes a call's arguments apart into their structure, their tensors and their numbers."""

import collections
import enum
import functools
import types
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor, nn

from partita.adapters.bitsandbytes import is_packed_weight
from partita.recording.classes import ATOMS, for_each_class, is_python_class, slots_of
from partita.recording.refusals import Declined
from partita.recording.watch import assign, items_of
from partita.sharded.tensor import Sharded

_BY_IDENTITY = (nn.Module, type, enum.Enum, types.FunctionType, types.ModuleType, functools.partial)
_UNCOPIED = (set, frozenset, collections.deque, collections.defaultdict, str, int, float)
_DEEPEST = 64


def is_ordinary(tensor: Tensor) -> bool:
    """Whether a tensor's operators are PyTorch's own."""
    plain = tensor._plain_class if isinstance(tensor, Sharded) else type(tensor)
    return plain in (Tensor, nn.Parameter) or is_packed_weight(tensor)


@for_each_class
def is_copyable(kind: type) -> bool:
    """Whether an object is wholly made of its attributes, and of its items if it has any."""
    if issubclass(kind, tuple):
        return kind.__dictoffset__ == 0
    is_special = issubclass(kind, _BY_IDENTITY + _UNCOPIED) or hasattr(kind, "__del__")
    has_slots = kind is not types.SimpleNamespace and slots_of(kind)
    is_bare = not kind.__dictoffset__ and not issubclass(kind, dict | list)
    return is_python_class(kind) and not (is_special or has_slots or is_bare)


def stores_of(value: Any) -> list[Any]:
    """The lists and dictionaries in which a copyable object, other than a tuple, keeps things."""
    own = [value] if isinstance(value, dict | list) else []
    return [*own, object.__getattribute__(value, "__dict__")] if type(value).__dictoffset__ else own


def blank_like(kind: Any) -> Any:
    bases = (collections.OrderedDict, dict, list, types.SimpleNamespace, object)
    return next(base for base in bases if issubclass(kind, base)).__new__(kind)


def tuple_like(kind: Any, items: list[Any]) -> Any:
    return tuple.__new__(kind, items) if hasattr(kind, "_fields") else kind(items)


class Arguments:
    """Calls with equal `structure` have their tensors, numbers and stores in the same places."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.root = args, kwargs
        self.tensors: list[Tensor] = []
        self.numbers: list[int] = []
        """The ints, and the sizes and then the strides of each tensor."""
        self.floats: list[str] = []
        self.objects: list[Any] = []
        """The copyable ones."""
        self.others: list[Any] = []
        """What has to be the same object in each call."""
        self._structure: list[Any] = []
        self._seen: dict[int, int] = {}
        self._visit_all(args, 0)
        self._structure += (len(args), *kwargs)
        self._visit_all(kwargs.values(), 0)
        self.structure = tuple(self._structure)

    def _visit_all(self, values: Any, depth: int) -> None:
        structure, numbers, seen = self._structure, self.numbers, self._seen
        for value in values:
            kind = type(value)
            if kind is tuple and depth < _DEEPEST:
                structure += (tuple, len(value))
                self._visit_all(value, depth + 1)
            elif kind is int:
                numbers.append(value)
                structure.append(int)
            elif kind is float:
                self.floats.append(value.hex())
                structure.append(float)
            elif kind in ATOMS:
                structure += (kind, value)
            elif id(value) in seen:
                structure += (Arguments, seen[id(value)])
            elif isinstance(value, Tensor):
                seen[id(value)] = len(seen)
                if value.layout is not torch.strided or value.is_nested:
                    raise Declined("an argument is sparse or nested")
                self.tensors.append(value)
                numbers += (shape := value.shape)
                numbers += value.stride()
                structure += (kind, value.dtype, value.device, value.requires_grad, len(shape))
                if value.is_neg() or value.is_conj():
                    raise Declined("an argument is a conjugated or negated view")
            else:
                self._visit_object(value, depth + 1)

    def _visit_object(self, value: Any, depth: int) -> None:
        kind, structure = type(value), self._structure
        if depth > _DEEPEST:
            raise Declined("the arguments are nested too deeply")
        if not is_copyable(kind):
            self.others.append(value)
            is_method = kind is types.MethodType
            structure += (id(value.__self__), value.__func__) if is_method else (kind, id(value))
        elif isinstance(value, tuple):
            structure += (kind, len(value))
            self._visit_all(value, depth)
        else:
            self._seen[id(value)] = len(self._seen)
            self.objects.append(value)
            structure.append(kind)
            for store in stores_of(value):
                if isinstance(store, list):
                    structure.append(len(store))
                    self._visit_all(list.__iter__(store), depth)
                else:
                    contents = store if type(store) is dict else items_of(store)
                    structure += (len(contents), *contents)
                    self._visit_all(contents.values(), depth)

    def copy(self, replace: Callable[[Any, Hashable], Any]) -> tuple[Any, Any, list[Any]]:
        """The arguments, keywords and `objects` of a copy.

        `replace` gets each int and tensor in order, with its role: the path to it, but for the
        positions in outer sequences. The keys of all layers of a cache have one role.
        """
        copies: dict[int, Any] = {}
        objects: list[Any] = []

        def visit(value: Any, path: tuple[Any, ...]) -> Any:
            kind = type(value)
            if id(value) in copies:
                return copies[id(value)]
            if kind is int or isinstance(value, Tensor):
                outer = (None if type(step) is int else step for step in path[1:-1])
                new = replace(value, (path[0], *outer, path[-1]))
                return new if kind is int else copies.setdefault(id(value), new)
            if kind in ATOMS or not is_copyable(kind):
                return value
            if isinstance(value, tuple):
                return tuple_like(kind, [visit(x, (*path, at)) for at, x in enumerate(value)])
            objects.append(copies.setdefault(id(value), blank_like(kind)))
            for old, new in zip(stores_of(value), stores_of(objects[-1])):
                if isinstance(old, list):
                    items = enumerate(list.__iter__(old))
                    list.extend(new, [visit(x, (*path, at)) for at, x in items])
                    continue
                for key, item in items_of(old).items():
                    if type(key) not in (str, int):
                        raise Declined(f"an argument has a {type(key).__name__} as a key")
                    assign(new, key, visit(item, (*path, key)))
            return copies[id(value)]

        args, kwargs = self.root
        new_args = [visit(value, (at,)) for at, value in enumerate(args)]
        return new_args, {name: visit(value, (name,)) for name, value in kwargs.items()}, objects
