"""Finds, swaps and puts back what a model and its arguments hold, however deep."""

import collections
import contextlib
import functools
import sys
import types
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

_SEQUENCES = (list, collections.deque)


class _Attributes(MutableMapping[str, Any]):
    """Variables that no dictionary of their own holds: slots, and what a function refers to."""

    def __init__(self, places: Mapping[str, tuple[object, str]]) -> None:
        self._places = places

    def __getitem__(self, name: str) -> Any:
        return getattr(*self._places[name])

    def __setitem__(self, name: str, value: Any) -> None:
        object.__setattr__(*self._places[name], value)

    def __delitem__(self, name: str) -> None:
        object.__delattr__(*self._places[name])

    def __iter__(self) -> Iterator[str]:
        for name in self._places:
            # A slot or a cell may be empty.
            with contextlib.suppress(AttributeError, ValueError):
                self[name]
                yield name

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _Scope:
    def __init__(self, variables: dict[str, Any]) -> None:
        self.__dict__ = variables


def variables_of(function: Any) -> Any:
    """What a callable brings along besides its arguments."""
    if isinstance(function, functools.partial):
        return {"": variables_of(function.func), "args": function.args} | function.keywords
    if isinstance(function, types.MethodType):
        return function.__self__
    if not isinstance(function, types.FunctionType):
        return function
    code, scope = function.__code__, _Scope(function.__globals__)
    cells = zip(code.co_freevars, function.__closure__ or ())
    places: dict[str, tuple[object, str]] = {name: (cell, "cell_contents") for name, cell in cells}
    return _Attributes({name: (scope, name) for name in code.co_names} | places)


def is_object(value: object) -> bool:
    """Whether a value may keep state in its attributes."""
    if isinstance(value, nn.Module | types.SimpleNamespace):
        return True
    package = type(value).__module__.partition(".")[0]
    is_plumbing = package in sys.stdlib_module_names or package in ("torch", "numpy", "partita")
    has_attributes = hasattr(value, "__dict__") or hasattr(value, "__slots__")
    return has_attributes and not is_plumbing and not isinstance(value, Tensor | type)


def _is_leaf(value: object) -> bool:
    if isinstance(value, Tensor):
        is_plain = value.layout == torch.strided and not (value.is_quantized or value.is_nested)
        return is_plain and not isinstance(value, nn.Parameter)
    return isinstance(value, int | float | torch.SymInt | torch.SymFloat | torch.device)


def _attributes_of(value: Any) -> list[MutableMapping[str, Any]]:
    members = (item for kind in type(value).__mro__ for item in vars(kind).items())
    slots = {n: (value, n) for n, member in members if type(member) is types.MemberDescriptorType}
    return [getattr(value, "__dict__", {}), _Attributes(slots)]


def _join(prefix: str, key: object) -> str:
    return f"{prefix}.{key}".strip(".")


def _copy(container: Any) -> Any:
    return dict(enumerate(container) if isinstance(container, _SEQUENCES) else container.items())


@dataclass
class Snapshot:
    """A name is a path of attributes and keys, such as `cache.layers.0.keys`."""

    leaves: dict[str, Any] = field(default_factory=dict)
    """The tensors, other than parameters, and the numbers."""
    objects: dict[str, Any] = field(default_factory=dict)
    containers: list[tuple[str, Any, dict[Any, Any]]] = field(default_factory=list)
    """Each with the name of its object, and a copy of its contents."""

    def owner(self, name: str) -> str:
        """The innermost object that holds, or would hold, a leaf."""
        while (name := name.rpartition(".")[0]) and name not in self.objects:
            pass
        return name

    def restore(self, owners: Collection[str] | None = None) -> None:
        for owner, container, contents in self.containers:
            if owners is not None and owner not in owners:
                continue
            if isinstance(container, _SEQUENCES):
                container.clear()
                container.extend(contents.values())
                continue
            for key in container.keys() - contents.keys():
                del container[key]
            for key, value in contents.items():
                if key not in container or container[key] is not value:
                    container[key] = value


class Objects:
    """All that can be reached from a model, and from further roots by their names."""

    def __init__(self, model: nn.Module, roots: list[tuple[str, Any]]) -> None:
        self._roots = [*model.named_modules(), *roots]

    def snapshot(self) -> Snapshot:
        return self.replace(lambda _name, leaf: leaf)

    @contextlib.contextmanager
    def restored(self) -> Iterator[Snapshot]:
        snapshot = self.snapshot()
        try:
            yield snapshot
        finally:
            snapshot.restore()

    def replace(self, change: Callable[[str, Any], Any]) -> Snapshot:
        """Puts `change(name, leaf)` in the place of each leaf. Returns how things were."""
        found, seen = Snapshot(), set()
        waiting: collections.deque[tuple[str, Any]] = collections.deque()

        def unused(name: str) -> str:
            while name in found.leaves or name in found.objects:
                name += "_"
            return name

        def enter(name: str, container: Any, owner: str) -> None:
            found.containers.append((owner, container, contents := _copy(container)))
            for key, value in contents.items():
                # torch.export swaps the parameters itself.
                if key != "_parameters":
                    inner = name if key == "_buffers" else _join(name, key)
                    if (new := visit(inner, value, owner)) is not value:
                        container[key] = new

        def visit(name: str, value: Any, owner: str) -> Any:
            if _is_leaf(value):
                found.leaves[name := unused(name)] = value
                return change(name, value)
            if isinstance(value, tuple):
                items = [visit(_join(name, at), item, owner) for at, item in enumerate(value)]
                if all(new is old for new, old in zip(items, value)):
                    return value
                return getattr(value, "_make", type(value))(items)
            if id(value) not in seen:
                seen.add(id(value))
                if isinstance(value, (dict, _Attributes, *_SEQUENCES)):
                    enter(name, value, owner)
                elif is_object(value):
                    found.objects[name := unused(name)] = value
                    waiting.append((name, value))
            return value

        for name, root in self._roots:
            visit(name, root, "")
        while waiting:
            name, value = waiting.popleft()
            for attributes in _attributes_of(value):
                enter(name, attributes, name)
        return found
