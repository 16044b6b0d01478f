"""What replaces parts of Dynamo. Each function takes the original, and returns its replacement."""

import contextlib
import functools
import importlib.metadata
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo import exc, variables
from torch._dynamo.eval_frame import skip_code
from torch.utils.checkpoint import checkpoint

from partita import patches
from partita.capture.context import checkpoint_handler, is_tracing_for_partita, own_backend
from partita.capture.dynamo import SKIPPED_REQUIRES_GRAD, wrapper_behind
from partita.patches.patch import When
from partita.progress import showing_progress
from partita.sharded.tensor import Sharded

Function = Callable[..., Any]


def entry_point() -> importlib.metadata.EntryPoint:
    """The same as an installed package declares. Dynamo loads it when the name is first used."""
    return importlib.metadata.EntryPoint(
        "partita", "partita.backend:backend", "torch_dynamo_backends"
    )


def with_our_settings(original: Function) -> Function:
    """Only a frame that misses Dynamo's cache comes here, so a steady call pays nothing."""

    @functools.wraps(original)
    def convert_frame(converter: Any, *args: Any, **kwargs: Any) -> Any:
        backend = own_backend(wrapper_behind(getattr(converter, "_torchdynamo_orig_backend", None)))
        with contextlib.ExitStack() as stack:
            if backend is not None:
                stack.enter_context(showing_progress("capturing the model"))
                stack.enter_context(patches.applied(When.DYNAMO))
                if not getattr(backend, "is_named", False):
                    stack.enter_context(patches.applied(When.WHOLE_CALL))
            return original(converter, *args, **kwargs)

    return convert_frame


def shards_as_whole(original: Function) -> Function:
    """Other back ends would read memory that a sharded tensor lacks."""

    @functools.wraps(original)
    def wrap(builder: Any, value: Any) -> Any:
        if isinstance(value, Sharded) and is_tracing_for_partita():
            return builder.wrap_tensor(value)
        return original(builder, value)

    return wrap


def shards_as_no_subclass(original: Function) -> Function:
    return lambda value: None if type(value) is Sharded else original(value)


def addresses_unguarded(original: Function) -> Function:
    def address_type(tensor: Any) -> Any:
        kind = original(tensor)
        return "unguarded" if kind and is_tracing_for_partita() else kind

    return address_type


def _call_region(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def regions_inlined(original: Function) -> Function:
    """Each call of a region is then traced under its own module's name, which places it."""

    @functools.wraps(original)
    def build_variable(*args: Any, **kwargs: Any) -> Any:
        if is_tracing_for_partita():
            return variables.UserFunctionVariable(_call_region)  # type: ignore[arg-type]
        return original(*args, **kwargs)

    return build_variable


def logging_once(original: Function) -> Function:
    """Logs while tracing. The setting `ignore_logging_functions` would lose the message."""

    @functools.wraps(original)
    def call_method(logger: Any, translator: Any, name: str, args: Any, kwargs: Any) -> Any:
        is_once = name in ("warning_once", "info_once") and is_tracing_for_partita()
        if not is_once or kwargs or not all(x.is_python_constant() for x in args):
            return original(logger, translator, name, args, kwargs)
        getattr(logger.value, name)(*(x.as_python_constant() for x in args))
        return variables.ConstantVariable.create(None)

    return call_method


def skipping_input_gradients(original: Function) -> Function:
    """Skips a hook, and marks its tensor; see capture/input_gradients.py."""

    @functools.wraps(original)
    def call_method(tensor: Any, translator: Any, name: str, args: Any, kwargs: Any) -> Any:
        is_hook = name == "requires_grad_" and (
            translator.output.current_tx.f_code.co_name.startswith("make_inputs_require_grad")
        )
        # An input of the graph is also seen outside it.
        if not is_hook or tensor.source or not is_tracing_for_partita():
            return original(tensor, translator, name, args, kwargs)
        tensor.as_proxy().node.meta[SKIPPED_REQUIRES_GRAD] = torch.is_grad_enabled()
        return tensor

    return call_method


def keeping_scalar_writes(original: Function) -> Function:
    @functools.wraps(original)
    def remove_unused_floats(output: Any) -> None:
        writes = {
            node: value
            for node in (output.graph.nodes if is_tracing_for_partita() else ())
            if (value := node.meta.get("example_value")) is not None
            and any(x.meta.get("example_value") is value for x in node.all_input_nodes)
        }
        for node in writes:
            del node.meta["example_value"]
        original(output)
        for node, value in writes.items():
            node.meta["example_value"] = value

    return remove_unused_floats


def tracing_no_generator(original: Function) -> Any:
    return staticmethod(lambda generator: not is_tracing_for_partita() and original(generator))


def demanding_a_seed(original: Function) -> Function:
    @functools.wraps(original)
    def call_function(variable: Any, translator: Any, args: Any, kwargs: Any) -> Any:
        is_seeded = (
            args and args[0].is_python_constant() and args[0].as_python_constant() is not None
        )
        if not is_seeded and is_tracing_for_partita():
            exc.unimplemented(
                gb_type="random.Random without a constant seed",
                context="",
                explanation="Every call of the graph would draw the same numbers.",
                hints=[],
            )
        return original(variable, translator, args, kwargs)

    return call_function


def diverted_checkpoint() -> Function:
    """`checkpoint` is a wrapper that calls an attribute of the function within it: this."""
    original = torch._dynamo.disable(vars(checkpoint)["__wrapped__"], wrapping=False)

    def divert(*args: Any, **kwargs: Any) -> Any:
        return (checkpoint_handler.get() or original)(*args, **kwargs)

    skip_code(divert.__code__)
    return divert
