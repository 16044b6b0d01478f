"""Follows the Python of a call that is being recorded.

It has the watch note what each function can reach before that function runs, and stops the call
before any native function whose effect or result a replay would miss.
"""

import contextlib
import dis
import importlib
import logging
import os
import sys
import sysconfig
from collections.abc import Callable, Iterator
from enum import Enum, auto
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    CodeType,
    FrameType,
    MethodDescriptorType,
    ModuleType,
)
from typing import Any

import torch
from torch import nn

from partita.recording.reach import Reach
from partita.recording.recorder import Recorder
from partita.recording.refusals import Declined

_TORCH = os.path.dirname(torch.__file__) + os.sep
_PARTITA = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = (sysconfig.get_path("stdlib") + os.sep, "<frozen ")
# These only pass calls on.
_PLUMBING = (
    _PARTITA,
    *(_TORCH + name for name in ("_ops.py", "_library", "_compile.py", "_dynamo/comptime.py")),
    *(_TORCH + name for name in ("overrides.py", "_classes.py", "utils/_config_module.py")),
    *(_TORCH + name for name in ("compiler/__init__.py", "_functorch/utils.py")),
)
# Their transforms and marks need Dynamo.
_TRANSFORMS: tuple[str, ...] = (
    "_dynamo",
    "_functorch",
    "distributed/algorithms",
    "autograd/profiler.py",
)
_TRANSFORMS += ("autograd/forward_ad.py", "autograd/graph.py")
_FOR_DYNAMO = (*(_TORCH + name for name in _TRANSFORMS), logging.__file__)
_NATIVE_METHODS = (BuiltinFunctionType, ClassMethodDescriptorType, MethodDescriptorType)
_IMPORT = importlib._bootstrap._find_and_load.__code__  # type: ignore[attr-defined]

_PURE_MODULES = {"builtins", "math", "cmath", "_operator", "itertools", "_functools", "_abc"}
_PURE_MODULES |= {"_collections", "collections", "_bisect", "_heapq", "re", "_sre", "_weakref"}
_PURE_MODULES |= {"_contextvars", "_thread", "_typing", "typing", "_string", "unicodedata"}
_IMPURE = {"print", "open", "input", "breakpoint", "exec", "eval", "globals", "id"}
_IMPURE |= {"start_new_thread", "start_joinable_thread", "get_ident", "get_native_id"}
_PURE_NAMES = {"_getframe", "exc_info", "intern", "fspath", "getrecursionlimit"}
_TORCH_READS: tuple[str, ...] = (
    "is_",
    "_is_",
    "get_",
    "_get_",
    "_has_",
    "are_",
    "_are_",
    "_len_",
    "_cuda_get",
)
_TORCH_READS += ("_cuda_is", "_cuda_has", "has_", "_remove_cached", "_accelerator_get")
_TORCH_MODES: tuple[str, ...] = (
    "set_autocast_",
    "autocast_",
    "clear_autocast_cache",
    "_set_grad_enabled",
)
_TORCH_MODES += ("_log_api_usage_once",)
_CHECKPOINT_OPTIONS = {"use_reentrant", "preserve_rng_state", "determinism_check", "debug"}
_CHECKPOINT_OPTIONS |= {"early_stop", "respect_saved_tensors_hooks"}


class _Role(Enum):
    WATCHED = auto()
    MODULE_CALL = auto()
    PLUMBING = auto()
    UNRECORDED = auto()
    """It runs for real: an import, a message, Dynamo's bookkeeping."""


def _compares_with_int(code: CodeType) -> bool:
    """As in `type(n) is int`. A size that varies passes for an int only with `isinstance`."""
    if not {"type", "int"} <= set(code.co_names):
        return False
    skipped = ("LOAD_GLOBAL", "BUILD_TUPLE", "BUILD_LIST", "BUILD_SET")
    follows_int = False
    for instruction in dis.get_instructions(code):
        if follows_int and instruction.opname in ("IS_OP", "COMPARE_OP", "CONTAINS_OP"):
            return True
        follows_int = instruction.opname in skipped and (follows_int or instruction.argval == "int")
    return False


class Observer:
    def __init__(self, recorder: Recorder, reach: Reach, has_symbols: bool) -> None:
        self._recorder, self._reach, self._has_symbols = recorder, reach, has_symbols
        self._roles: dict[tuple[int, int], tuple[_Role, CodeType]] = {}
        self._allowed: set[Any] = set()
        self._open: list[tuple[FrameType | None, int, tuple[int, ...]]] = []
        self._unrecorded: FrameType | None = None

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        previous = sys.getprofile()
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            is_whole = sys.getprofile() == self._on_event
            sys.setprofile(previous if callable(previous) else None)
            if hasattr(previous, "enable"):  # cProfile's hook is native.
                previous.enable()  # type: ignore[union-attr]
            if not is_whole:
                self._recorder.fail(Declined("something else took over the profiler's hook"))

    def checkpoint(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Takes the place of `torch.utils.checkpoint.checkpoint`."""
        recorder = self._recorder
        if "context_fn" in kwargs:
            raise recorder.fail(Declined("a checkpoint has a policy"))
        kwargs = {name: x for name, x in kwargs.items() if name not in _CHECKPOINT_OPTIONS}
        outer = recorder.checkpoint
        recorder.checkpoint = outer or len(recorder.tape.steps) + 1
        try:
            return function(*args, **kwargs)
        finally:
            recorder.checkpoint = outer

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._unrecorded is not None:
            if event == "return" and frame is self._unrecorded:
                self._unrecorded, self._recorder.is_paused = None, False
                if frame.f_code is _IMPORT and frame.f_back is not None:
                    self._guarded(self._reach.add_imports, frame.f_back)
        elif event == "return":
            if self._open and self._open[-1][0] is frame:
                _, start, self._recorder.modules = self._open.pop()
                self._recorder.tape.spans.append(range(start, len(self._recorder.tape.steps)))
        elif event == "call":
            key: Any = (id(frame.f_code), id(frame.f_globals))
            if (known := self._roles.get(key)) is None:
                known = self._roles[key] = self._guarded(self._meet, frame), frame.f_code
            if known[0] is _Role.MODULE_CALL:
                self._enter_module(frame)
            elif known[0] is _Role.UNRECORDED:
                self._unrecorded, self._recorder.is_paused = frame, True
        elif event == "c_call" and not frame.f_code.co_filename.startswith(_PLUMBING):
            owner = argument.__self__
            key = (
                owner if isinstance(owner, ModuleType | type) else type(owner),
                argument.__name__,
            )
            if owner is None or key not in self._allowed:
                self._guarded(self._check_native, argument, key, frame.f_code.co_filename)

    def _guarded(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            with torch._C.DisableTorchFunction():
                return function(*args)
        except Declined as failure:
            raise self._recorder.fail(failure) from None

    def _enter_module(self, frame: FrameType) -> None:
        recorder, module = self._recorder, frame.f_locals.get(frame.f_code.co_varnames[0])
        if isinstance(module, nn.Module) and recorder.modules[-1:] != (id(module),):
            self._open.append((frame, len(recorder.tape.steps), recorder.modules))
            recorder.modules += (id(module),)

    def _meet(self, frame: FrameType) -> _Role:
        code = frame.f_code
        path, package = code.co_filename, str(frame.f_globals.get("__name__"))
        is_message = code.co_name in ("warning_once", "info_once") and package.endswith("logging")
        is_bookkeeping = package == "torch._dynamo.mutation_guard" or (
            package == "torch._dynamo.utils" and code.co_qualname.startswith("ExactWeakKey")
        )
        is_message |= path == logging.__file__ and not self._reach.is_complete
        if code is _IMPORT or is_message or is_bookkeeping:
            return _Role.UNRECORDED
        if path.startswith(_PLUMBING):
            if path.startswith(_PARTITA) and not package.startswith(__package__):
                self._reach.add_code(code, None)
            return _Role.PLUMBING
        if path.startswith(_FOR_DYNAMO):
            raise Declined(f"the call uses {package}.{code.co_name}")
        if package == "os":
            self._reach.add(os.environ._data)  # type: ignore[attr-defined]
        is_standard = path.startswith(_STANDARD) and "-packages" not in path
        if self._has_symbols and not path.startswith(_TORCH) and _compares_with_int(code):
            raise Declined(f"{code.co_name} may ask for the exact type of a size")
        self._reach.add_code(code, None if is_standard else frame.f_globals)
        is_module_call = code.co_name in ("forward", "_call_impl") and code.co_argcount
        return _Role.MODULE_CALL if is_module_call else _Role.WATCHED

    def _check_native(self, function: Any, key: tuple[Any, str], caller: str) -> None:
        owner, name = key
        if function is id and (caller.startswith((*_STANDARD, _TORCH)) or "-packages" in caller):
            return  # Libraries use it to find what they have already visited.
        if isinstance(owner, type) and function.__self__ is not None:
            bases = (*owner.__mro__, *type(owner).__mro__)
            members = (vars(base).get(name) for base in bases)
            native = next((x for x in members if isinstance(x, _NATIVE_METHODS)), None)
            owner = getattr(native, "__objclass__", owner)
        module = function.__module__ or (
            owner.__name__ if isinstance(owner, ModuleType) else owner.__module__
        )
        if name == "apply" and module.startswith("torch"):
            # Only its forward pass would be recorded.
            if torch.is_grad_enabled():
                raise Declined("the call applies an autograd.Function")
            return
        if module.partition(".")[0] == "torch":
            is_allowed = self._is_allowed_in_torch(function, owner, name, caller)
        else:
            is_allowed = name in _PURE_NAMES or (module in _PURE_MODULES and name not in _IMPURE)
            is_allowed |= not self._reach.is_complete
        if not is_allowed:
            raise Declined(f"the call uses {module}.{name}")
        if module == "torch._C" and type(function.__self__).__name__ == "PyCapsule":
            return  # All that pybind11 defines has the same type of owner.
        self._allowed.add(key)

    def _is_allowed_in_torch(self, function: Any, owner: Any, name: str, caller: str) -> bool:
        if getattr(torch._C._VariableFunctions, name, None) == function:
            return name not in ("from_numpy", "frombuffer", "from_file", "asarray")
        if owner is torch._C.TensorBase:
            return not name.startswith(("_make", "_use_count", "_swap", "_clear"))
        if owner in (torch._C._nn, torch._C._linalg, torch._C._fft, torch._C._special, torch.Size):  # type: ignore[attr-defined]
            return name != "numel" or not self._has_symbols
        if name.startswith(_TORCH_READS):
            if not name.startswith(
                ("is_grad", "is_autocast", "is_inference", "_len_", "_is_torch")
            ):
                self._reach.add_setting(function)
            return True
        return name.startswith(_TORCH_MODES) or caller == _TORCH + "autograd/grad_mode.py"
