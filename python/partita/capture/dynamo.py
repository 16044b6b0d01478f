"""What Partita reads from Dynamo and asks of it, by private names. patches/ changes it."""

import builtins
import contextlib
import contextvars
import dataclasses
import functools
import inspect
import itertools
import re
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import torch
from torch import fx, nn
from torch._dynamo import config, exc, mark_static, symbolic_convert
from torch._dynamo.comptime import ComptimeContext, comptime
from torch._dynamo.convert_frame import compile_lock
from torch._dynamo.eval_frame import OptimizedModule, cached_backends
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource
from torch._dynamo.utils import counters, get_metrics_context, graph_break_reasons
from torch._functorch._aot_autograd import runtime_wrappers
from torch._subclasses.fake_tensor import DataDependentOutputException
from torch.fx.experimental.symbolic_shapes import (
    GuardOnDataDependentSymNode,
    PendingUnbackedSymbolNotFound,
    guard_bool,
)

from partita.errors import CannotCompile, Error

__all__ = ["ComptimeContext", "compile_lock", "comptime", "mark_static"]

TracingError = exc.TorchDynamoException
SKIPPED_REQUIRES_GRAD = "partita_skipped_requires_grad"

_frame_numbers = itertools.count()
fake_device: contextvars.ContextVar[torch.device | None] = contextvars.ContextVar(
    "fake_device", default=None
)

# It has the second name in PyTorch 2.11.
_mark_dimensions = getattr(runtime_wrappers, "mark_dynamo_propagated_dynamic_indices", None) or (
    runtime_wrappers.maybe_mark_dynamic_helper  # type: ignore[attr-defined]
)


def _translator() -> Any:
    return getattr(symbolic_convert.tls, "current_tx", None)


def current_wrapper() -> Any:
    """What torch.compile made of its back end and options, if Dynamo is tracing for it now."""
    translator = _translator()
    if translator is None or translator.output is None:
        return None
    return wrapper_behind(translator.output.compiler_fn)


def wrapper_behind(function: Any) -> Any:
    """The same, from the function that Dynamo calls with each graph."""
    # DDP's splitter stands in for the back end.
    function = getattr(getattr(function, "__self__", None), "backend_compile_fn", function)
    return getattr(function, "__wrapped__", None)


def ddp_subgraph_number() -> int | None:
    """Which of the subgraphs that DDP has cut a graph into is being compiled, if any."""
    context = torch._guards.TracingContext.try_get()
    splitter = context and context.ddp_optimizer_ctx
    return splitter.curr_bucket + 1 if splitter else None


def count_aot_compilation() -> None:
    """DDP's splitter reads this count to learn that a subgraph went through AOTAutograd."""
    counters["aot_autograd"]["total"] += 1


def real_inputs(graph: fx.Graph, inputs: Sequence[Any]) -> Sequence[Any]:
    """DDP hands over fake tensors, in which no weight can be recognised."""
    if ddp_subgraph_number() is None:
        return inputs
    examples = {argument.source: argument for argument in _translator().output.graphargs}
    sources = (getattr(node, "_dynamo_source", None) for node in graph.find_nodes(op="placeholder"))
    return [
        examples[source].example if source in examples and isinstance(fake, torch.Tensor) else fake
        for source, fake in zip(sources, inputs)
    ]


def traced_local(context: ComptimeContext, name: str) -> Any:
    """The real object behind a local variable of the function being traced."""
    variable: Any = context.get_local(name)._i_will_not_complain_if_bc_breaks_VariableTracker()
    return variable.realize().value


def trace_again() -> NoReturn:
    """Starts the frame afresh, after a change to something that tracing may already have read."""
    _translator().speculation_log.clear()
    raise exc.RestartAnalysis(restart_reason="the model has changed")


def trace_again_from_backend() -> NoReturn:
    """The same, with the one such exception that Dynamo lets a back end raise."""
    _translator().speculation_log.clear()
    raise exc.TensorifyScalarRestartAnalysis(restart_reason="tracing needs another device")


def began_in_cpu_autocast() -> bool:
    """Whether the frame that is being traced was called under the CPU's autocast alone."""
    translator = _translator()
    if translator is None or translator.output is None:
        return False
    state = translator.output.tracing_context.global_context.global_state
    return bool(state["autocast_cpu_enabled"][1] and not state["autocast_enabled"][1])


def _may_be_differentiated(graph: fx.Graph) -> bool:
    return torch.is_grad_enabled() or any(
        node.target is torch._C._set_grad_enabled and node.args[0] for node in graph.nodes
    )


def guard_on_hooks(graph: fx.Graph) -> None:
    """By default, Dynamo assumes that a module without hooks never gets one.

    A decoder has thousands of empty tables of hooks, so calls check only those that matter.
    """
    translator = _translator()
    if translator is None:
        return
    guards = translator.output.guards
    empty = {
        guard.originating_source: guard
        for guard in guards
        if guard.create_fn is GuardBuilder.EMPTY_NN_MODULE_HOOKS_DICT
    }
    tables = {(source.base, source.member) for source in empty}
    needs_backward = _may_be_differentiated(graph)
    for source, guard in empty.items():
        guards.inner.discard(guard)
        # Such a table only describes the hooks of another.
        described = source.member.removesuffix("_with_kwargs")
        is_implied = described != source.member and (source.base, described) in tables
        if not is_implied and (needs_backward or not source.member.startswith("_backward")):
            install_guard(source.make_guard(GuardBuilder.SEQUENCE_LENGTH))
    for name in ("_global_forward_pre_hooks", "_global_forward_hooks") if empty else ():
        table = AttrSource(translator.import_source(nn.Module.__module__), name)
        install_guard(table.make_guard(GuardBuilder.SEQUENCE_LENGTH))


def fresh_entry(function: Callable[..., Any]) -> Callable[..., Any]:
    """Calls `function` from a new code object.

    Dynamo files its graphs, and the sizes that it has seen vary, under the code object. With one
    of their own, models do not affect one another.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    code = call.__code__.replace(co_name=f"call_{next(_frame_numbers)}")
    scope = {"__name__": __name__, "__builtins__": vars(builtins)}
    return types.FunctionType(code, scope, closure=call.__closure__)


def forget(code: types.CodeType, scope: dict[str, Any], backend: object) -> None:
    """Frees the graphs filed under a code object, which the garbage collector cannot see."""
    torch._C._dynamo.eval_frame.reset_code(code)
    # Dynamo deletes these names itself, but only after a collection.
    scope.update(dict.fromkeys(name for name in scope if name.startswith("__compiled_fn")))
    for key, wrapper in list(cached_backends.items()):
        if getattr(wrapper, "compiler_fn", None) is backend:
            cached_backends.pop(key, None)


def compiled_module_on_stack() -> nn.Module | None:
    """The module given to torch.compile, which a back end is never told."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code is nn.Module._wrapped_call_impl.__code__:
            module = frame.f_locals["self"]
            if isinstance(module, OptimizedModule):
                return module._orig_mod
            if module._compiled_call_impl is not None:
                return module
        frame = frame.f_back
    return None


@dataclasses.dataclass(frozen=True)
class Owner:
    """An outermost module through which traced code reached an input of its graph."""

    module: nn.Module
    source: Any

    def keep_graph_private(self) -> None:
        """Stops Dynamo from reusing the graph for another module of the same class."""
        install_guard(self.source.make_guard(GuardBuilder.ID_MATCH))


def find_owners(graph: fx.Graph) -> list[Owner | None]:
    """For each input of the graph, its owner if it has one."""
    inputs, translator = graph.find_nodes(op="placeholder"), _translator()
    if translator is None:
        return [None] * len(inputs)
    scope = {"G": translator.f_globals, "L": translator.f_locals}

    @functools.cache
    def owner_of(source: Any) -> Owner | None:
        if source is None:
            return None
        if owner := owner_of(getattr(source, "base", None)):
            return owner
        try:
            value = source.get_value(scope, {}, {})
        except (NameError, LookupError, AttributeError):  # It needs the helpers of a guard.
            return None
        return Owner(value, source) if isinstance(value, nn.Module) else None

    return [owner_of(getattr(node, "_dynamo_source", None)) for node in inputs]


@contextlib.contextmanager
def fakes_on(device: torch.device | None) -> Iterator[None]:
    """Makes tracing see every tensor on `device`."""
    token = fake_device.set(device)
    try:
        yield
    finally:
        fake_device.reset(token)


@contextlib.contextmanager
def marked_as_compiling() -> Iterator[None]:
    """Makes `torch.compiler.is_compiling` true. Newer releases keep that for each thread."""
    if not hasattr(torch.compiler, "_is_compiling_flag"):
        with torch.compiler._compile_session_context():
            yield
        return
    before, torch.compiler._is_compiling_flag = torch.compiler._is_compiling_flag, True
    try:
        yield
    finally:
        torch.compiler._is_compiling_flag = before


def expect_size_to_vary(tensor: torch.Tensor, dim: int) -> None:
    """Makes the size a symbol from the first graph on, and adds no guard."""
    _mark_dimensions(tensor, {dim})


def repeated_recompilation() -> str | None:
    """The place and the cause, once a frame has more graphs than Dynamo itself would allow."""
    compile_id, translator = torch._guards.CompileContext.current_compile_id(), _translator()
    limit = config._config["recompile_limit"].default  # type: ignore[attr-defined]
    if translator is None or compile_id is None or (compile_id.frame_compile_id or 0) < limit:
        return None
    reason = get_metrics_context()._metrics.get("recompile_reason") or "an unknown cause"
    return re.sub(r"^\d+/\d+: ", "", " ".join(str(reason).split()))


def count_breaks() -> int:
    return len(graph_break_reasons)


def breaks_since(count: int) -> list[str]:
    """A line for each place where Dynamo has since ended a graph early, even an empty one."""
    return [_describe_break(r.reason, r.user_stack) for r in graph_break_reasons[count:]]


def graph_break_after(graph: fx.GraphModule) -> str | None:
    ending = getattr(graph, "compile_subgraph_reason", None)
    if ending is None or not ending.graph_break or ddp_subgraph_number() is not None:
        return None
    return _describe_break(ending.reason, ending.user_stack)


def _describe_break(reason: str, stack: Any) -> str:
    place = f"{stack[-1].filename}:{stack[-1].lineno}: " if stack else ""
    return place + reason.strip().splitlines()[0]


def saw_the_model_raise(error: Exception) -> bool:
    return isinstance(error.__cause__ or error.__context__, exc.ObservedException)


_SIZE_FROM_DATA = (
    GuardOnDataDependentSymNode,
    PendingUnbackedSymbolNotFound,
    DataDependentOutputException,
)


def as_error(error: Exception, demand: str) -> Error:
    """Restates a failure to trace, whose text has the user's code. `demand` forbids breaks."""
    if isinstance(inner := getattr(error, "inner_exception", None), Error):
        return inner
    if isinstance(error, exc.Unsupported | exc.UserError):
        stack = getattr(error, "real_stack", None)
        summary = _describe_break(str(error), stack)
        return CannotCompile(f"{demand}, but there is a graph break at {summary}\n\n{error}")
    kind = CannotCompile if isinstance(inner or error.__context__, _SIZE_FROM_DATA) else Error
    return kind(f"cannot capture the model: {error}")


def share_sizes(graph: fx.Graph, position: int) -> None:
    """Guards that the symbolic sizes which equal one of this input's stay equal to it.

    A loss tells Dynamo only that logits and labels have equal products of sizes, which does not
    say which labels belong to a part of the batch.
    """
    fakes = [node.meta.get("example_value") for node in graph.find_nodes(op="placeholder")]
    shapes = [fake.shape if isinstance(fake, torch.Tensor) else () for fake in fakes]
    shared = shapes[position]
    for shape in shapes:
        for dim, size in enumerate(shape):
            if not isinstance(size, torch.SymInt) or size.node.hint is None:
                continue
            for other in (*shared[dim : dim + 1], *shared):
                if isinstance(other, torch.SymInt) and other.node.hint == size.node.hint:
                    guard_bool(size == other)
                    break
