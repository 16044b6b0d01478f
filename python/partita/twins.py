"""Runs a model's own methods, such as `generate`, over compiled calls."""

import functools
from collections.abc import Callable
from typing import Any

from torch import nn

CompiledCall = Callable[[Callable[..., Any]], Callable[..., Any]]


class Twins:
    """Makes twins of modules. Each shares all of its module's state, but calling it is compiled.

    The modules themselves are untouched, and other threads may call them meanwhile.
    """

    def __init__(self, compiled_call: CompiledCall) -> None:
        self._compiled_call = compiled_call

    def of(self, module: nn.Module) -> Any:
        kind: type = type(module)
        twin: Any = object.__new__(_twin_class(kind))
        for name, value in (("__dict__", vars(module)), ("_real", module), ("_twins", self)):
            object.__setattr__(twin, name, value)
        return twin

    def for_attribute(self, module: nn.Module) -> Any:
        return module

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return self._compiled_call(function)(*args, **kwargs)


def real(value: Any) -> Any:
    """The module that a twin stands for, or anything else as it is."""
    return value._real if isinstance(value, nn.Module) and hasattr(type(value), "_twins") else value


@functools.cache
def _twin_class(original: Any) -> type:
    def look_up(twin: Any, name: str) -> Any:
        value = original.__getattr__(twin, name)
        return twin._twins.for_attribute(value) if isinstance(value, nn.Module) else value

    def forward(twin: Any) -> Callable[..., Any]:
        module = twin._real
        # Without hooks the two are the same, and share their graphs.
        has_hooks = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
        call = functools.partial(twin._twins.call, module.forward if has_hooks else module)
        return functools.update_wrapper(call, module.forward, updated=())

    members = {
        "__slots__": ("_real", "_twins"),
        "__module__": original.__module__,
        "__class__": property(lambda _: original),
        "__new__": lambda _, *args, **kwargs: original(*args, **kwargs),
        "__getattr__": look_up,
        "__setattr__": lambda twin, name, value: setattr(twin._real, name, real(value)),
        "__reduce_ex__": lambda twin, protocol: twin._real.__reduce_ex__(protocol),
        "__call__": lambda twin, *args, **kwargs: twin._twins.call(twin._real, *args, **kwargs),
        "forward": property(forward),
        # With a static cache on a GPU, transformers would otherwise turn to Inductor.
        "get_compiled_call": lambda twin, *_: twin.__call__,
    }
    return type(original.__name__, (original,), members)
