"""An entry point of an exported model, and its arguments as `torch.export` takes them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from torch import nn
from torch.utils import _pytree as pytree

from partita.errors import Error
from partita.exporting.objects import is_object, variables_of
from partita.module import as_given


@dataclass(frozen=True)
class Call:
    """An example of a call, from which `partita.export` makes a function.

    Args:
        method: What is called: the name of a method of the model, or any callable that uses the
            model. None is the model itself.
        dynamic_shapes: As for `torch.export.export`. Arguments that it leaves out are static.
    """

    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] | None = None
    _: KW_ONLY
    method: str | Callable[..., Any] | None = None
    dynamic_shapes: Any = None


class BoundCall:
    """Parts the arguments into inputs, which tracing replaces, and objects, which hold state."""

    def __init__(self, model: nn.Module, call: Call) -> None:
        if not isinstance(call.args, tuple | list):
            kind = type(call.args).__name__
            raise Error(f"args must be a tuple of the call's arguments, not {kind}")
        method: Any = model if call.method is None else call.method
        if isinstance(method, str):
            method = getattr(model, method, None)
        if not callable(method):
            raise Error(f"{call.method!r} is not a method of {type(model).__name__}")
        self._method, kwargs = method, dict(call.kwargs or {})
        signature = inspect.signature(method.forward if isinstance(method, nn.Module) else method)
        try:
            declared = signature.bind(*call.args, **kwargs).arguments
        except TypeError as error:
            raise Error(f"cannot export the model: {error}") from None
        self._positional = signature.bind_partial(*call.args)
        self._arguments = {**self._positional.arguments, **kwargs}

        self.inputs = pytree.tree_map_only(is_object, lambda _: None, self._arguments)
        """By name, in the order of the call."""
        self.objects = [
            (".".join(str(key).strip("[].'") for key in path), leaf)
            for path, leaf in pytree.tree_leaves_with_path(self._arguments)
            if is_object(leaf)
        ]
        self.variables = variables_of(as_given(method))

        shapes = call.dynamic_shapes
        if hasattr(shapes, "dynamic_shapes"):
            hidden = pytree.tree_map_only(is_object, lambda _: None, (tuple(call.args), kwargs))
            shapes = shapes.dynamic_shapes(method, *hidden)
        self.dynamic_shapes = self._for_inputs(shapes, list(declared)) if shapes else None

    def _for_inputs(self, shapes: Any, declared: Sequence[str]) -> dict[str, Any]:
        if isinstance(shapes, tuple | list) and len(shapes) <= len(declared):
            shapes = dict(zip(declared, shapes))
        if not isinstance(shapes, Mapping):
            raise Error(f"dynamic_shapes must be a dict or a tuple that matches {declared}")
        given = dict(shapes)
        # This is the name of `**kwargs`.
        for name in set(declared) - set(self.inputs):
            given |= given.pop(name, None) or {}
        if unknown := given.keys() - self.inputs.keys():
            raise Error(f"dynamic_shapes names {min(unknown)!r}, but the call has {[*self.inputs]}")
        return {
            name: pytree.tree_map(lambda _: None, value) if given.get(name) is None else given[name]
            for name, value in self.inputs.items()
        }

    def __call__(self, inputs: Mapping[str, Any]) -> Any:
        named = pytree.tree_map(
            lambda own, traced: own if is_object(own) else traced, self._arguments, inputs
        )
        positional: Any = {name: named.pop(name) for name in self._positional.arguments}
        args = inspect.BoundArguments(self._positional.signature, positional).args
        return self._method(*args, **named)
