"""Finds all that a call's Python can read or change, and puts it on a watch.

Objects and containers are followed whole. Of a Python module or a class, which lead to everything,
only the names that the running code mentions are followed.
"""

import collections
import contextlib
import contextvars
import dis
import enum
import functools
import gc
import importlib.util
import logging
import pathlib
import re
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from partita.recording.classes import ATOMS, CONTAINERS, is_mutable_class, is_python_class, slots_of
from partita.recording.refusals import Declined
from partita.recording.watch import Watch

# Nothing that a call reads from these can change.
_INERT = (
    *(enum.Enum, re.Pattern, pathlib.PurePath, logging.Logger, types.CodeType, types.GenericAlias),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.UnionType),
    *(type(threading.Lock()), type(threading.RLock()), type(NotImplemented), torch.finfo),
    *(torch._ops.OperatorBase, torch._ops.OpOverloadPacket, torch.library.CustomOpDef),
)
_INERT_PACKAGES = ("typing", "typing_extensions", "_abc", "inspect", "operator", "packaging")
_INERT_NAMES = {"ufunc", "_ArrayFunctionDispatcher", "_tuplegetter", "object", "Field"}
_INERT_NAMES |= {"instancemethod"}
# What calling a module does not read: the tables that describe hooks, or serve checkpoints.
_UNREAD = frozenset(
    name
    for name in vars(nn.Module())
    if "state_dict" in name or name.endswith(("_with_kwargs", "_always_called", "_buffers_set"))
)
_CELL_CONTENTS = vars(types.CellType)["cell_contents"]
_MOST_OBJECTS = 1_000_000
_MemoizedFunction = type(functools.cache(len))


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> tuple[frozenset[str], list[str], list[tuple[str, int]]]:
    """All the names that it may use as attributes, its globals, and its imports with levels."""
    variables, imports, constants = [], [], [0, 0]
    for instruction in dis.get_instructions(code):
        if instruction.opname.endswith(("_GLOBAL", "LOAD_NAME")):
            variables.append(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            imports.append((instruction.argval, constants[-2]))
        constants.append(instruction.argval)
    texts = (x for x in code.co_consts if isinstance(x, str) and x.isidentifier())
    return frozenset((*code.co_names, *texts)), variables, imports


def _is_library(module: types.ModuleType) -> bool:
    root = str(vars(module).get("__name__")).partition(".")[0]
    is_installed = "-packages" in str(vars(module).get("__file__"))
    return is_installed or root == "torch" or root in sys.stdlib_module_names


class Reach:
    def __init__(self, watch: Watch, is_complete: bool = True) -> None:
        """Unless it is to be complete, it passes over what it cannot watch."""
        self._watch, self.is_complete = watch, is_complete
        # Every import would count as a change.
        self.seen: dict[int, Any] = {id(sys.modules): sys.modules}
        self.places: dict[int, list[tuple[Any, Any]]] = {}
        """For the id of each tensor, the containers and keys that hold it."""
        self.owners: dict[int, nn.Module] = {}
        """For the id of a tensor, the outermost module on the way to it."""
        self.memoized: list[tuple[Any, int]] = []
        """The functions with a cache, and how often each has missed it so far."""
        self._owner: nn.Module | None = None
        self._mentioned: set[str] = set()
        self._unmentioned: dict[str, list[tuple[Any, Any]]] = {}
        self._running: dict[int, types.CodeType] = {}
        self._idle: dict[int, list[types.FunctionType]] = {}

    def add_code(self, code: types.CodeType, scope: dict[str, Any] | None) -> None:
        """Call this before the code runs. Without a `scope`, its globals are taken as constant."""
        self._running[id(code)] = code
        names, variables, imports = _names_in(code)
        fresh = names - self._mentioned
        self._mentioned |= fresh
        for function in self._idle.pop(id(code), ()):
            self._add_running(function)
        for name in fresh:
            for container, value in self._unmentioned.pop(name, ()):
                self._add_item(container, name, value)
        if scope is not None:
            self._add_names(scope, variables, names, set())
            self._add_imports(scope, imports, names)

    def add_imports(self, frame: types.FrameType) -> None:
        names, _, imports = _names_in(frame.f_code)
        self._add_imports(frame.f_globals, imports, names)

    def _add_imports(
        self, scope: dict[str, Any], imports: Iterable[tuple[str, int]], names: frozenset[str]
    ) -> None:
        for name, level in imports:
            with contextlib.suppress(ImportError):
                name = importlib.util.resolve_name("." * level + name, scope.get("__package__"))
            for part in {name, name.partition(".")[0]} & sys.modules.keys():
                self._add_module(sys.modules[part], names, set())

    def add_setting(self, getter: Callable[[], Any]) -> None:
        """A native function that may report a setting of the process."""
        with contextlib.suppress(TypeError):  # It takes arguments.
            if type(getter()) in ATOMS:
                self._watch.add_probe(getter)

    def _add_names(
        self, scope: dict[str, Any], wanted: Iterable[str], names: frozenset[str], open: set[int]
    ) -> None:
        for name, value in self._watch.add_names(scope, wanted):
            if isinstance(value, types.ModuleType):
                self._add_module(value, names, open)
            else:
                self._add_item(scope, name, value)

    def _add_module(self, module: Any, names: frozenset[str], open: set[int]) -> None:
        if not isinstance(module, types.ModuleType) or not _is_library(module):
            self.add(module)
        elif id(module) not in open:
            open.add(id(module))
            self.seen[id(module)] = module
            self._add_names(vars(module), names & vars(module).keys(), names, open)

    def _add_item(self, container: Any, key: Any, value: Any) -> None:
        if isinstance(value, Tensor):
            places = self.places.setdefault(id(value), [])
            if not any(known is container and name == key for known, name in places):
                places.append((container, key))
            if self._owner is not None:
                self.owners.setdefault(id(value), self._owner)
        self.add(value)

    def add(self, value: Any) -> None:
        if type(value) in ATOMS or id(value) in self.seen:
            return
        self.seen[id(value)] = value
        if len(self.seen) > _MOST_OBJECTS:
            raise Declined("the call can reach too many objects")
        is_outermost = self._owner is None and isinstance(value, nn.Module)
        if is_outermost:
            self._owner = value
        try:
            self._add_new(value)
        except RecursionError:
            raise Declined("the call can reach objects that are nested too deeply") from None
        finally:
            if is_outermost:
                self._owner = None

    def _add_new(self, value: Any) -> None:
        kind = type(value)
        if kind in CONTAINERS or kind is collections.OrderedDict:
            self._add_contents(value)
        elif isinstance(value, Tensor):
            self._add_tensor(value)
        elif kind is types.FunctionType:
            self._add_function(value)
        elif isinstance(value, type):
            self._add_class(value)
        elif isinstance(value, types.ModuleType):
            if not _is_library(value):
                self._add_namespace(vars(value))
        elif (parts := self._parts_of(value)) is not None:
            for key, part in enumerate(parts := tuple(parts)):
                self._add_item(parts, key, part)
        elif not self._is_inert(value):
            self._add_object(value)

    def _is_inert(self, value: Any) -> bool:
        kind = type(value)
        package = str(kind.__module__).partition(".")[0]
        if package == "numpy" and any(base.__name__ == "generic" for base in kind.__mro__):
            return True
        is_native = not is_python_class(kind)
        return (
            issubclass(kind, _INERT)
            or package in _INERT_PACKAGES
            or (kind.__name__ in _INERT_NAMES and package in ("numpy", *sys.stdlib_module_names))
            # The observer sees each call of their methods.
            or (is_native and package in ("torch", "pybind11_builtins"))
        )

    def _parts_of(self, value: Any) -> Iterable[Any] | None:
        """What an unchanging wrapper holds."""
        if isinstance(value, types.MethodType):
            return value.__self__, value.__func__
        if isinstance(value, types.BuiltinFunctionType | types.MethodWrapperType):
            return [value.__self__] if isinstance(value.__self__, CONTAINERS) else []
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords, vars(value)
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return value.fget, value.fset, value.fdel
        if isinstance(value, types.MappingProxyType | slice):
            return gc.get_referents(value)
        if isinstance(value, weakref.ref):
            return [value()]
        if isinstance(value, _MemoizedFunction):
            self.memoized.append((value, value.cache_info().misses))
            return [value.__wrapped__]
        if isinstance(value, contextvars.ContextVar):
            self._watch.add_probe(getter := functools.partial(value.get, None))
            return [getter()]
        return None

    def _add_contents(self, container: Any, unread: frozenset[str] = frozenset()) -> None:
        if isinstance(container, dict):
            for key, value in self._watch.add_dict(container):
                if type(key) not in ATOMS:
                    self.add(key)
                if type(value) not in ATOMS and key not in unread:
                    self._add_item(container, key, value)
            return
        if not isinstance(container, tuple | frozenset):
            self._watch.add_sequence(container)
        base: Any = next(kind for kind in CONTAINERS if isinstance(container, kind))
        for key, value in enumerate(list(base.__iter__(container))):
            if type(value) not in ATOMS:
                self._add_item(container, key, value)

    def _add_object(self, value: Any) -> None:
        kind = type(value)
        if not is_python_class(kind) or kind.__module__ == "partita.backend":
            if not self.is_complete:
                return
            raise Declined(f"the call can reach a {kind.__module__}.{kind.__qualname__}")
        self._watch.add_type(value)
        self.add(kind)
        if isinstance(value, CONTAINERS):
            self._add_contents(value)
        with contextlib.suppress(AttributeError):
            attributes = object.__getattribute__(value, "__dict__")
            if id(attributes) not in self.seen:
                self.seen[id(attributes)] = attributes
                self._watch.add_attributes(value, attributes)
                is_module = isinstance(value, nn.Module)
                self._add_contents(attributes, _UNREAD if is_module else frozenset())
        if slots := slots_of(kind):
            for held in self._watch.add_slots(value, slots):
                self._add_item((held,), 0, held)

    def _add_tensor(self, tensor: Tensor) -> None:
        for key, value in self._watch.add_tensor(tensor):
            self._add_item(vars(tensor), key, value)

    def _add_function(self, function: types.FunctionType) -> None:
        if id(function.__code__) in self._running:
            self._add_running(function)
        else:
            self._idle.setdefault(id(function.__code__), []).append(function)
        # Not watched until it runs, as a class has hundreds that never do.
        for name, value in vars(function).items():
            self._add_when_mentioned(vars(function), name, value)

    def _add_running(self, function: types.FunctionType) -> None:
        self._watch.add_function(function)
        self._add_namespace(vars(function))
        self.add(function.__defaults__)
        self.add(function.__kwdefaults__)
        names = _names_in(function.__code__)[0]
        for cell in function.__closure__ or ():
            if id(cell) not in self.seen:
                self.seen[id(cell)] = cell
                for value in self._watch.add_slots(cell, [_CELL_CONTENTS]):
                    if isinstance(value, types.ModuleType):
                        self._add_module(value, names, set())
                    else:
                        self._add_item((value,), 0, value)

    def _add_class(self, kind: type) -> None:
        for base in (*kind.__mro__[1:], type(kind)):
            self.add(base)
        if is_mutable_class(kind):
            (attributes,) = gc.get_referents(vars(kind))
            self._watch.classes[id(attributes)] = kind
            self._add_namespace(attributes)

    def _add_namespace(self, scope: dict[str, Any]) -> None:
        for name, value in self._watch.add_dict(scope):
            is_method = isinstance(
                value, types.FunctionType | staticmethod | classmethod | property
            )
            is_data = isinstance(value, (*CONTAINERS, Tensor)) and not str(name).startswith("_")
            if is_method or is_data:
                self._add_item(scope, name, value)
            else:
                self._add_when_mentioned(scope, name, value)

    def _add_when_mentioned(self, scope: dict[str, Any], name: str, value: Any) -> None:
        if name in self._mentioned:
            if name not in ("__builtins__", "__spec__", "__loader__"):
                self._watch.add_names(scope, [name])
                self._add_item(scope, name, value)
        else:
            self._unmentioned.setdefault(name, []).append((scope, value))
