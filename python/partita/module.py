"""`partita.compile`, and the module that it returns."""

import functools
import inspect
import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import torch
from torch import nn

from partita import forking
from partita.adapters import ddp
from partita.backend import Backend
from partita.capture import dynamo, spreading
from partita.errors import Error, restated, warn
from partita.generation.twins import GeneratingTwins, Steps
from partita.options import Options
from partita.recording.calls import Calls, not_recorded
from partita.recording.replay import Replays
from partita.report import Report
from partita.twins import Twins, real


class _Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self._function = function

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


def as_module(model: Callable[..., Any]) -> nn.Module:
    if isinstance(model, CompiledModule):
        return model._model
    if isinstance(model, nn.Module):
        return model
    if not callable(model):
        raise Error(f"expected a module or a function, not {type(model).__name__}")
    return _Function(model)


def as_given(module: Callable[..., Any]) -> Callable[..., Any]:
    """Undoes `as_module`, whose wrapper would pass for the owner of a function's modules."""
    return module._function if isinstance(module, _Function) else module


def own_weights(model: nn.Module) -> nn.Module | None:
    """None for a function, whose modules are only found while it is traced."""
    return None if isinstance(model, _Function) else model


# Hooks around a call are the wrapper's own, and run outside the compiled graph.
_CALL_HOOKS = tuple(name for name in vars(nn.Module()) if "ward_" in name)
_PASSED_ON = (
    *("__len__", "__iter__", "__reversed__", "__contains__", "__bool__"),
    *("__getitem__", "__setitem__", "__delitem__", "__add__", "__mul__", "__iadd__", "__imul__"),
    # These look for the tables in the instance itself.
    *("register_buffer", "register_parameter"),
)
# Hooks for all modules run around the model's own call, and so not again around the wrapper's.
_call_with_own_hooks = types.FunctionType(
    nn.Module._call_impl.__code__,
    {
        name: {} if name.startswith("_global_") else value
        for name, value in nn.Module._call_impl.__globals__.items()
    },
)


class CompiledModule(nn.Module):
    """Stands for the model: shares its state, and passes for an instance of its class."""

    _model: nn.Module
    _backend: Backend
    _calls: dict[Callable[..., Any], Callable[..., Any]]
    _steps: Steps

    _call_impl = _call_with_own_hooks

    def __new__(cls, model: nn.Module, options: Options) -> "CompiledModule":
        inner: Any = ddp.unwrapped(model)
        # PEFT passes on arguments that only its base model names.
        is_peft = hasattr(type(inner), "get_base_model")
        kind: type = type(inner.get_base_model() if is_peft else inner)
        own: type = type(model)
        return super().__new__(_class_like(own, kind))

    def __init__(self, model: nn.Module, options: Options) -> None:
        super().__init__()
        for name in vars(self).keys() - _CALL_HOOKS:
            del vars(self)[name]
        backend = Backend(options, own_weights(model), whole_calls=True)
        vars(self).update(_model=model, _backend=backend, _calls={}, _steps={})
        weakref.finalize(self, backend.history.release_programs).atexit = False
        backend.place_weights()

    def __getattr__(self, name: str) -> Any:
        if "_model" not in vars(self):
            raise AttributeError(name)
        value = getattr(self._model, name)
        is_method = isinstance(value, types.MethodType) and value.__self__ is self._model
        if isinstance(value, functools.partial) and getattr(value, "__self__", None) is self._model:
            return getattr(Twins(self._compiled_call).of(self._model), name)  # A `partialmethod`.
        return self._method(value.__func__) if is_method else value

    def _method(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A method of the model, in which a call of its own forward pass is compiled."""

        @functools.wraps(function)
        def method(_: Any, /, *args: Any, **kwargs: Any) -> Any:
            twin = Twins(self._compiled_call).of(self._model)
            result = function(twin, *args, **kwargs)
            return self if real(result) is self._model else result

        return types.MethodType(method, self)

    def __setattr__(self, name: str, value: Any) -> None:
        # For mixed precision, accelerate wraps `forward` in one that calls ours.
        if name in ("forward", "_original_forward", *_CALL_HOOKS):
            vars(self)[name] = value
        else:
            setattr(self._model, name, value)

    def __delattr__(self, name: str) -> None:
        if name in vars(self):
            del vars(self)[name]
        else:
            delattr(self._model, name)

    def __dir__(self) -> list[str]:
        return sorted({*dir(self._model), "report"})

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Trainer and diffusers' pipelines choose how to save and load a model by its class."""
        return type(self) if isinstance(self._model, _Function) else type(self._model)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy shares no compiled program; it compiles again."""
        hooks = {name: vars(self)[name] for name in _CALL_HOOKS}
        return CompiledModule, (self._model, self._backend.options), hooks

    def __setstate__(self, hooks: dict[str, Any]) -> None:
        vars(self).update(hooks)

    def train(self, mode: bool = True) -> Self:
        self._model.train(mode)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._model.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._model.load_state_dict(*args, **kwargs)

    def _compiled_call(self, module: Callable[..., Any]) -> Callable[..., Any]:
        if module not in self._calls:
            self._calls[module] = compile_call(module, self._backend)
        return self._calls[module]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._compiled_call(self._model)(*args, **kwargs)

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the model's own `generate`, with every forward pass compiled."""
        if not hasattr(self._model, "generate"):
            raise Error(f"{type(self._model).__name__} has no generate method")
        backend = self._backend
        recorded_call = functools.partial(compile_call, backend=backend, is_step=True)
        twins = GeneratingTwins(
            self._compiled_call, recorded_call, self._steps, backend.traced_device
        )
        runs = backend.history.run_count
        try:
            result = twins.for_attribute(self._model).generate(*args, **kwargs)
        finally:
            twins.release()
        if backend.history.run_count == runs:
            problem = (
                f"{type(self._model).__name__}.generate ran wholly in PyTorch, as it called "
                "neither the model nor a module that is an attribute of it"
            )
            if backend.options.strict:
                raise Error(f"{backend.demand}, but {problem}")
            warn(problem)
        return result

    def report(self) -> Report:
        return self._backend.history.report()


@functools.cache
def _class_like(model_class: type[nn.Module], callee: type[nn.Module]) -> type[CompiledModule]:
    """Has the methods that `__getattr__` is never asked for, and the signature of `callee`."""

    def forward(self: CompiledModule, *args: Any, **kwargs: Any) -> Any:
        return self._compiled_call(self._model)(*args, **kwargs)

    def passing_on(name: str) -> Callable[..., Any]:
        def method(self: CompiledModule, /, *args: Any, **kwargs: Any) -> Any:
            result = getattr(self._model, name)(*args, **kwargs)
            return self if result is self._model else result

        return method

    # transformers' Trainer chooses a batch's columns by the signature.
    if inspect.isfunction(original := inspect.getattr_static(callee, "forward")):
        vars(forward)["__signature__"] = inspect.signature(original)
    overridden = (
        name
        for name, member in vars(nn.Module).items()
        if inspect.isfunction(member)
        and inspect.getattr_static(model_class, name) is not member
        and not (name.startswith("__") or "call_impl" in name or name in vars(CompiledModule))
    )
    special = (name for name in _PASSED_ON if hasattr(model_class, name))
    members: dict[str, Any] = {name: passing_on(name) for name in (*overridden, *special)}
    members |= {"forward": forward, "__module__": model_class.__module__}
    return type(f"Compiled{callee.__name__}", (CompiledModule,), members)


def compile_call(
    module: Callable[..., Any], backend: Backend, is_step: bool = False
) -> Callable[..., Any]:
    """A step of `generate` has a better way than Dynamo, and writes only to spare rows."""
    function = as_given(ddp.unwrapped(module))
    entry = dynamo.fresh_entry(function)

    @functools.cache
    def for_dynamo() -> Callable[..., Any]:
        return torch.compile(entry, backend=backend, fullgraph=backend.options.strict)

    def by_dynamo(*args: Any, **kwargs: Any) -> Any:
        breaks = dynamo.count_breaks()
        try:
            result = for_dynamo()(*args, **kwargs)
        except dynamo.TracingError as error:
            if dynamo.saw_the_model_raise(error):
                function(*args, **kwargs)  # Dynamo has only a description of the exception.
            raise dynamo.as_error(error, backend.demand) from error
        for description in () if backend.options.strict else dynamo.breaks_since(breaks):
            backend.on_graph_break(description)
        return result

    fallback = not_recorded if is_step else by_dynamo
    compiled: Callable[..., Any] = Calls(function, Replays(backend, is_step), fallback)
    device = backend.traced_device
    if device and device.type == "cuda" and not backend.options.strict:
        compiled = spreading.with_arguments_on(device, compiled)
    if backend.replica:
        compiled = functools.partial(backend.replica.forward, compiled)

    def call(*args: Any, **kwargs: Any) -> Any:
        backend.history.begin_call()
        try:
            forking.enter_call()
            return compiled(*args, **kwargs)
        except Exception as error:
            if ours := restated(error):
                raise ours from error
            raise
        finally:
            forking.leave_call()

    weakref.finalize(call, dynamo.forget, entry.__code__, entry.__globals__, backend).atexit = False
    return call


def compile(
    model: Callable[..., Any],
    device_map: Any = None,
    target: str | None = None,
    devices: int | Sequence[int] | None = None,
    max_memory: Mapping[int | str, float | str] | None = None,
    tensor_parallel: int = 1,
    microbatches: int = 1,
    freeze: bool = False,
    strict: bool = False,
    remarks: str | None = None,
) -> CompiledModule:
    """Compiles a module or a function, on its first call, for one or more devices.

    Args:
        device_map: A map or a strategy, as for accelerate. None takes the map that the model was
            loaded with.
        target: "cuda", "host" or "sim". None is cuda if there is a GPU, else host.
        devices: A count, or the physical device of each logical one.
        max_memory: The most that each device may hold, as in `{0: "10GiB"}`.
        tensor_parallel: The number of devices over which to split each layer.
        microbatches: The number of parts in which a batch passes through the devices.
        freeze: For inference. Repacks weights into a second copy, and again whenever one changes.
        strict: Demands one graph, all of it compiled. Otherwise PyTorch runs what Partita
            cannot, with a warning.
        remarks: Warns of the optimisations that were declined, and why, in the categories that
            this regular expression matches: "fusion|sharding|kernel".
    """
    options = Options(
        device_map=device_map,
        target=target,
        devices=devices,
        max_memory=max_memory,
        tensor_parallel=tensor_parallel,
        microbatches=microbatches,
        freeze=freeze,
        strict=strict,
        remarks=remarks,
    )
    return CompiledModule(as_module(model), options)
