"""Every use of Dynamo's private names."""

import builtins
import contextlib
import contextvars
import dataclasses
import functools
import inspect
import itertools
import os
import re
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import torch
from torch import fx, nn
from torch._dynamo import config, exc, mark_static, symbolic_convert
from torch._dynamo.comptime import ComptimeContext, comptime
from torch._dynamo.convert_frame import CatchErrorsWrapper, compile_lock
from torch._dynamo.eval_frame import OptimizedModule, cached_backends, skip_code
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.output_graph import OutputGraph
from torch._dynamo.source import AttrSource
from torch._dynamo.utils import counters, get_metrics_context, graph_break_reasons
from torch._dynamo.variables import ConstantVariable, TensorVariable, builder
from torch._dynamo.variables.higher_order_ops import CheckpointHigherOrderVariable
from torch._dynamo.variables.misc import LoggingLoggerVariable
from torch._functorch._aot_autograd import runtime_wrappers
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.meta_utils import MetaTensorDescriber
from torch.fx.experimental.symbolic_shapes import guard_bool
from torch.utils.checkpoint import checkpoint

from partita.errors import Error
from partita.sharded.tensor import Sharded

__all__ = ["ComptimeContext", "compile_lock", "comptime", "mark_static"]

# A fork waits for another thread's compilation. Else the child would have the lock, and all that
# tracing patches, with no thread to undo them.
os.register_at_fork(
    before=compile_lock.acquire,
    after_in_parent=compile_lock.release,
    after_in_child=compile_lock.release,
)

TracingError = exc.TorchDynamoException
SKIPPED_REQUIRES_GRAD = "partita_skipped_requires_grad"

# Each size that may be 0, 1 or larger triples the graphs that a model needs.
_LIMITS = dict.fromkeys(("recompile_limit", "accumulated_recompile_limit"), 2**31 - 1)

# With this shortcut, PyTorch 2.11 misses a change to a weight's `requires_grad`.
_GUARDS = (
    {"skip_tensor_guards_with_matching_dict_tags": False} if torch.__version__ < "2.13" else {}
)

_frame_numbers = itertools.count()
_fake_device: contextvars.ContextVar[torch.device | None] = contextvars.ContextVar(
    "fake_device", default=None
)

# It has the second name in PyTorch 2.11.
_mark_dimensions = getattr(runtime_wrappers, "mark_dynamo_propagated_dynamic_indices", None) or (
    runtime_wrappers.maybe_mark_dynamic_helper  # type: ignore[attr-defined]
)

# Each changes Dynamo's settings in this thread, and returns the function that restores them.
_lift_limits = config._make_closure_patcher(**_LIMITS)
check_every_weight: Callable[[], object] = config._make_closure_patcher(**_GUARDS)
_configure_for_call: Callable[[], Callable[[], None]] = config._make_closure_patcher(
    **_LIMITS, **_GUARDS, skip_nnmodule_hook_guards=False, capture_dynamic_output_shape_ops=True
)
in_whole_call = contextvars.ContextVar("in_whole_call", default=False)
"""Set during a call of `partita.compile`, whose frames are traced under settings of its own."""


def adapt_settings() -> None:
    """Changes the settings only once a frame misses Dynamo's cache, as that takes microseconds."""
    original = CatchErrorsWrapper.__call__

    @functools.wraps(original)
    def convert_frame(*args: Any, **kwargs: Any) -> Any:
        if not in_whole_call.get():
            return original(*args, **kwargs)
        restore_settings = _configure_for_call()
        try:
            return original(*args, **kwargs)
        finally:
            restore_settings()

    CatchErrorsWrapper.__call__ = convert_frame  # type: ignore[method-assign]


def lift_default_recompile_limits() -> None:
    """Lifts the limits for good, unless the user has chosen them."""
    if config.recompile_limit == config._config["recompile_limit"].default:  # type: ignore[attr-defined]
        _lift_limits()


def register_unless_installed(name: str, backend: Callable[..., Any]) -> None:
    """An installed package is found by its entry point, and may not register twice."""
    if name not in torch.compiler.list_backends(exclude_tags=()):
        torch._dynamo.register_backend(backend, name)


def _translator() -> Any:
    return getattr(symbolic_convert.tls, "current_tx", None)


def current_wrapper() -> Any:
    """What torch.compile made of its back end and options, if Dynamo is tracing for it now."""
    translator = _translator()
    if translator is None or translator.output is None:
        return None
    function = translator.output.compiler_fn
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
    token = _fake_device.set(device)
    try:
        yield
    finally:
        _fake_device.reset(token)


def adapt_fake_devices(device_for_current_trace: Callable[[], torch.device | None]) -> None:
    """Lets a model whose weights Partita has spread over GPUs be traced as if on one.

    Such a model has no `.to` between its parts, and makes tensors of its own on the CPU, so
    PyTorch would refuse to mix them. Guards still see the real devices.
    """
    describe, dispatch = MetaTensorDescriber.describe_tensor, FakeTensorMode.dispatch
    is_inside_op = contextvars.ContextVar("is_inside_op", default=False)

    @functools.wraps(dispatch)
    def make_on_one_device(
        mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # An op's result must follow from its arguments, by which every trace finds it in a cache.
        if is_inside_op.get():
            return dispatch(mode, op, types, args, kwargs or {})
        named = kwargs.get("device") if kwargs else None
        is_real = named is not None and torch.device(named).type != "meta"
        if is_real and (device := _fake_device.get() or device_for_current_trace()):
            kwargs = {k: v for k, v in kwargs.items() if k != "pin_memory"} | {"device": device}
        token = is_inside_op.set(True)
        try:
            return dispatch(mode, op, types, args, kwargs or {})
        finally:
            is_inside_op.reset(token)

    @functools.wraps(describe)
    def describe_on_one_device(*args: Any, **kwargs: Any) -> Any:
        description = describe(*args, **kwargs)
        device = _fake_device.get() or device_for_current_trace()
        is_host_scalar = description.ndim == 0 and description.device.type == "cpu"
        if device is None or is_host_scalar:
            return description
        return dataclasses.replace(description, device=device)

    MetaTensorDescriber.describe_tensor = describe_on_one_device  # type: ignore[method-assign]
    FakeTensorMode.dispatch = make_on_one_device  # type: ignore[method-assign, assignment]


def adapt_sharded_tensors(is_tracing_for_partita: Callable[[], bool]) -> None:
    """Traces a sharded tensor as the whole one. Other back ends would read memory that it lacks."""
    names: dict[str, Any] = vars(builder)
    wrap, subclass_of = builder.VariableBuilder._wrap, names["infer_subclass_type"]

    @functools.wraps(wrap)
    def wrap_as_whole(variables: Any, value: Any) -> Any:
        if isinstance(value, Sharded) and is_tracing_for_partita():
            return variables.wrap_tensor(value)
        return wrap(variables, value)

    builder.VariableBuilder._wrap = wrap_as_whole  # type: ignore[method-assign, assignment]
    names["infer_subclass_type"] = lambda x: None if type(x) is Sharded else subclass_of(x)


def adapt_weights(is_tracing_for_partita: Callable[[], bool]) -> None:
    """Keeps weights as inputs of the graph, where they are named and placed.

    Settings meant for Inductor, and a guarded `mark_static_address`, would make them constants.
    """
    names: dict[str, Any] = vars(builder)
    is_freezing, address_type = names["is_parameter_freezing"], names["get_static_address_type"]
    original = builder.VariableBuilder.wrap_tensor

    def unguarded_address_type(tensor: torch.Tensor) -> Any:
        kind = address_type(tensor)
        return "unguarded" if kind and is_tracing_for_partita() else kind

    @functools.wraps(original)
    def wrap_tensor(*args: Any, **kwargs: Any) -> Any:
        if not is_tracing_for_partita():
            return original(*args, **kwargs)
        with config.patch(prepare_freezing=False, install_free_tensors=False):
            return original(*args, **kwargs)

    names["is_parameter_freezing"] = lambda: is_freezing() and not is_tracing_for_partita()
    names["get_static_address_type"] = unguarded_address_type
    builder.VariableBuilder.wrap_tensor = wrap_tensor  # type: ignore[method-assign]


def adapt_loggers(is_tracing_for_partita: Callable[[], bool]) -> None:
    """Logs while tracing what transformers logs only once, where Dynamo would break the graph."""
    original = LoggingLoggerVariable.call_method

    @functools.wraps(original)
    def call_method(logger: Any, translator: Any, name: str, args: Any, kwargs: Any) -> Any:
        is_once = name in ("warning_once", "info_once") and is_tracing_for_partita()
        if not is_once or kwargs or not all(x.is_python_constant() for x in args):
            return original(logger, translator, name, args, kwargs)
        getattr(logger.value, name)(*(x.as_python_constant() for x in args))
        return ConstantVariable.create(None)

    LoggingLoggerVariable.call_method = call_method  # type: ignore[method-assign, assignment]


def adapt_input_gradients(is_tracing_for_partita: Callable[[], bool]) -> None:
    """Skips a hook, and marks its tensor; see input_gradients.py."""
    original = TensorVariable.call_method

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

    TensorVariable.call_method = call_method  # type: ignore[method-assign, assignment]


def adapt_checkpoints(is_tracing_for_partita: Callable[[], bool]) -> None:
    """Lets checkpointed code have side effects in Python, which then happen once and not twice.

    transformers records outputs that way, and the `kernels` package sets a context variable.
    """
    original = CheckpointHigherOrderVariable.__init__

    @functools.wraps(original)
    def initialise(variable: Any, *args: Any, **kwargs: Any) -> None:
        original(variable, *args, **kwargs)
        variable.allow_side_effects |= is_tracing_for_partita()

    CheckpointHigherOrderVariable.__init__ = initialise  # type: ignore[method-assign, assignment]


def divert_checkpoints(current_handler: Callable[[], Callable[..., Any] | None]) -> None:
    """`checkpoint` is a wrapper that calls this attribute of the function within it."""
    inner = checkpoint.__wrapped__  # type: ignore[attr-defined]
    original = torch._dynamo.disable(inner, wrapping=False)

    def divert(*args: Any, **kwargs: Any) -> Any:
        return (current_handler() or original)(*args, **kwargs)

    skip_code(divert.__code__)
    vars(inner)["__dynamo_disable"] = divert


def adapt_scalar_writes(is_tracing_for_partita: Callable[[], bool]) -> None:
    """Keeps a write to a 0-d float64 tensor, which Dynamo would prune as an unused Python float."""
    original = OutputGraph.remove_tensorify_specialized_graphargs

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

    OutputGraph.remove_tensorify_specialized_graphargs = remove_unused_floats  # type: ignore[method-assign, assignment]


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


def as_error(error: Exception, demand: str) -> Error:
    """Restates a failure to trace, whose text has the user's code. `demand` forbids breaks."""
    if isinstance(inner := getattr(error, "inner_exception", None), Error):
        return inner
    if isinstance(error, exc.Unsupported | exc.UserError):
        stack = getattr(error, "real_stack", None)
        summary = _describe_break(str(error), stack)
        return Error(f"{demand}, but there is a graph break at {summary}\n\n{error}")
    return Error(f"cannot capture the model: {error}")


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
