"""The back end of `torch.compile`."""

import functools
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, fx, nn
from torch.nn.parallel import DistributedDataParallel

from partita import patches
from partita.adapters import accelerate, bitsandbytes, ddp
from partita.capture import dynamo, input_gradients, spreading
from partita.capture.aot import Compiled, compile_graph
from partita.capture.interior import Interior
from partita.capture.naming import ModelNames
from partita.capture.overlap import dispatch_on_overlap
from partita.device_map import look_up, main_device
from partita.errors import CannotCompile, Error, warn
from partita.execution.compilation import Compiler
from partita.execution.history import History
from partita.execution.lowering import GraphLowering
from partita.execution.plan import UnsupportedOp, list_unsupported
from partita.execution.residence import move_weight
from partita.options import Options
from partita.recording.linking import Linked
from partita.recording.running import compile_linked
from partita.weights import check_against_model, named_weights

# Marks a model, and its copies, whose weights are on GPUs only because Partita moved them.
_PLACED = "_partita_placed"


class Backend:
    """Compiles the graphs of one `partita.compile` or `torch.compile`."""

    demand = "strict=True"
    """How an error words the reason that everything must be one compiled graph."""
    differentiated: Collection[int] | None = None
    """The results of a recording that get gradients, if not all that can."""

    def __init__(
        self, options: Options, model: nn.Module | None = None, whole_calls: bool = False
    ) -> None:
        """With `whole_calls`, the caller tells the history where each call of the model begins."""
        patches.install()
        self.__name__ = "partita"
        self.options, self.history = options, History()
        self.replica = ddp.Replica(model) if isinstance(model, DistributedDataParallel) else None
        self._compiler = Compiler(options, self.history, self.replica)
        # Dynamo keeps a back end for as long as any code that it has compiled.
        self._model = (lambda: None) if model is None else weakref.ref(model)
        self._whole_calls = whole_calls
        self._warned: set[str] = set()
        self._reported_recompiling = False
        self.traced_device: torch.device | None = None
        """If set, tracing sees every tensor on this device."""
        self._uses_cpu_autocast = False

        self._default_map = options.default_map()
        self._checked = model is not None
        if model is not None:
            self._check_model(model)
        if options.target == "cuda" and (options.places_weights or _awaits_placement(model)):
            device_map = options.device_map or self._default_map
            if options.strategy is None:
                options.check_gpus_are_usable(device_map)
            first = main_device(device_map) * options.tensor_parallel
            weights = () if model is None or options.places_weights else model.parameters()
            gpus = (weight.device for weight in weights if weight.is_cuda)
            self.traced_device = next(gpus, options.torch_device(first))
            self._compiler.residence.moves_weights = True
            if model is not None:
                vars(model)[_PLACED] = True

    def _check_model(self, model: nn.Module) -> None:
        options = self.options
        if options.device_map is not None:
            options.device_map = ddp.qualified(options.device_map, model)
            check_against_model(options.device_map, model)
        if options.target == "cuda" and options.places_weights and accelerate.is_dispatched(model):
            raise Error(
                "accelerate has already placed this model; leave out device_map and "
                "tensor_parallel, or load the model without a map"
            )

    def place_weights(self) -> None:
        """Moves the weights whose homes are known before anything is compiled."""
        options, model = self.options, self._model()
        if self.traced_device is None or model is None or options.tensor_parallel > 1:
            return
        if options.strategy is None:
            names = ModelNames([model], options)
            device_map = names.device_map or self._default_map
            for name, weight in named_weights(model).items():
                home = look_up(device_map, names.canonical[name]) or 0
                move_weight(weight, options.torch_device(home if isinstance(home, int) else -1))

    def __call__(self, graph: fx.GraphModule, inputs: Sequence[Any]) -> Compiled:
        try:
            compiled = self._compile(graph, inputs)
        except Error as error:
            return _raising(error)
        dynamo.count_aot_compilation()
        if self._whole_calls or dynamo.ddp_subgraph_number():
            return compiled

        def call(*args: Any) -> Any:
            self.history.begin_call()
            return compiled(*args)

        return call

    def _compile(self, graph: fx.GraphModule, inputs: Sequence[Any]) -> Compiled:
        self._follow_cpu_autocast(graph.graph)
        if graph_break := dynamo.graph_break_after(graph):
            self.on_graph_break(graph_break)
        if not self._reported_recompiling and (cause := dynamo.repeated_recompilation()):
            self._reported_recompiling = True
            warn(f"the same code is compiled again and again, now as this no longer holds: {cause}")
        dynamo.guard_on_hooks(graph.graph)
        owners = dynamo.find_owners(graph.graph)
        real = dynamo.real_inputs(graph.graph, inputs)
        names = self._find_names({o.module: o for o in owners if o}.values(), real)
        batch = _batch_position(inputs, owners) if self.options.microbatches > 1 else None
        if batch is not None:
            dynamo.share_sizes(graph.graph, batch)

        lowering_for = functools.partial(self.lowering_for, names, batch)
        restored = input_gradients.results_to_restore(graph.graph)
        moves = self._compiler.residence.moves_weights
        for_the_cpu = spreading.results_for_the_cpu(graph.graph) if moves else set()
        compiled = self.compile_graph(graph, inputs, names, lowering_for)
        compiled = spreading.delivering_to_the_cpu(compiled, for_the_cpu)
        return input_gradients.restoring(compiled, restored)

    def device_for_trace(self) -> torch.device | None:
        """The CPU's autocast acts only on what tracing sees on the CPU."""
        if self.traced_device and (self._uses_cpu_autocast or dynamo.began_in_cpu_autocast()):
            return torch.device("cpu")
        return self.traced_device

    def _follow_cpu_autocast(self, graph: fx.Graph) -> None:
        device = self.device_for_trace()
        if device and device.type == "cuda" and spreading.enters_cpu_autocast(graph):
            self._uses_cpu_autocast = True
            dynamo.trace_again_from_backend()

    def compile_graph(
        self,
        graph: fx.GraphModule,
        inputs: Sequence[Any],
        names: ModelNames,
        lowering_for: Callable[[Sequence[Any]], GraphLowering],
    ) -> Compiled:
        in_place, device = self.options.microbatches == 1, self.device_for_trace()

        def compile_for(graph: fx.GraphModule, values: Sequence[Any]) -> tuple[Compiled, set[int]]:
            real = dynamo.real_inputs(graph.graph, values)
            lowering = lowering_for(real)
            with dynamo.fakes_on(device):
                result = compile_graph(graph, values, lowering, in_place)
            self._move_weights(lowering, real)
            self.count_graph()
            return result

        return dispatch_on_overlap(graph, inputs, compile_for)

    def prepare_recording(self) -> None:
        """Does what the adapters do in the midst of Dynamo's tracing."""
        patches.install()
        if (model := self._model()) is not None:
            accelerate.offloaded_weights(model)
            bitsandbytes.renew_hooked_forwards(model)

    def lowering_for(
        self, names: ModelNames, batch: int | None, inputs: Sequence[Any]
    ) -> GraphLowering:
        return GraphLowering(inputs, batch, names, self._compiler, self._on_unsupported)

    def compile_linked(
        self,
        linked: Linked,
        inputs: Sequence[Any],
        names: ModelNames,
        lowering_for: Callable[[Sequence[Any]], GraphLowering],
        inner: dict[int, Interior],
    ) -> tuple[Compiled, Callable[[ModelNames, Sequence[Any]], None]]:
        """Also returns what brings the weights among such inputs to their homes."""
        lowering = lowering_for(inputs)

        def settle(names: ModelNames, inputs: Sequence[Any]) -> None:
            self._compiler.residence.know(names.tensors)
            self._move_weights(lowering, inputs)

        return compile_linked(linked, lowering, self.options.microbatches == 1, inner), settle

    def count_graph(self) -> None:
        self.history.compilations += 1

    def names_of(
        self, owners: Iterable[nn.Module], inputs: Sequence[Any], model: nn.Module | None = None
    ) -> ModelNames:
        """`owners` are the modules through which a graph has reached its inputs."""
        model = self._model() if model is None else model
        models = [] if model is None else [model]
        inside = {id(module) for root in models for module in root.modules()}
        models += [owner for owner in owners if id(owner) not in inside]
        if models and not self._checked:
            self._check_model(models[0])
            self._checked = True

        names = ModelNames(models, self.options)
        gpus = [x.device.index for x in inputs if isinstance(x, Tensor) and x.is_cuda]
        if gpus and not names.device_map and self.traced_device is None:
            names.device_map[""] = self.options.logical(gpus[0])
        elif not names.device_map and self.options.strategy is None:
            names.device_map |= self._default_map
        self.options.check_devices_exist(names.device_map)
        return names

    def _find_names(self, owners: Collection[dynamo.Owner], inputs: Sequence[Any]) -> ModelNames:
        model = self._model()
        if model is None and not self._whole_calls:
            model = dynamo.compiled_module_on_stack()
        names = self.names_of((owner.module for owner in owners), inputs, model)
        # After a graph break, like layers would share a graph, and with it one placement.
        options, is_spread = self.options, len(set(names.device_map.values())) > 1
        is_spread |= options.tensor_parallel > 1
        if is_spread or options.strategy or options.freeze or options.max_memory:
            for owner in owners:
                if owner.module is not model:
                    owner.keep_graph_private()
        return names

    def _move_weights(self, lowering: GraphLowering, inputs: Sequence[Any]) -> None:
        lowering.move_weights(inputs)
        if lowering.copies_weights(inputs):
            self._warn_once(
                "the model's weights are not on the GPU that uses them, so every call copies "
                "them; move the model there, or give a device_map"
            )

    def on_graph_break(self, description: str) -> None:
        if self.options.strict:
            raise CannotCompile(f"{self.demand}, but there is a graph break at {description}")
        self._note_fallback(f"Python runs between compiled graphs at {description}")

    def _on_unsupported(self, operators: list[UnsupportedOp]) -> None:
        if self.options.strict:
            raise CannotCompile(f"{self.demand}, but {list_unsupported(operators)}")
        for operator in operators:
            self._note_fallback(f"{operator} is not supported, and runs in PyTorch")

    def _note_fallback(self, message: str) -> None:
        self.history.left_to_pytorch[message] = None
        self._warn_once(message)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message)


def _awaits_placement(model: nn.Module | None) -> bool:
    """Whether neither accelerate nor the model's own code has put it on GPUs."""
    if model is None or accelerate.is_dispatched(model):
        return False
    return _PLACED in vars(model) or not any(weight.is_cuda for weight in model.parameters())


def _batch_position(inputs: Sequence[Any], owners: Sequence[dynamo.Owner | None]) -> int:
    """The first tensor with a dimension that the graph reads from the call, not from a module."""
    for position, (value, owner) in enumerate(zip(inputs, owners)):
        if isinstance(value, Tensor) and value.dim() and owner is None:
            return position
    raise Error("microbatches needs an input with a batch dimension")


def _raising(error: Error) -> Compiled:
    """Dynamo would wrap an error that a back end raises in one of its own."""
    kind, message = type(error), str(error)

    def fail(*_: Any) -> NoReturn:
        raise kind(message)

    return fail


def _state_of(wrapper: Any) -> Backend:
    """The one Backend of a `torch.compile(backend="partita")`."""
    if not hasattr(wrapper, "partita_backend"):
        options = Options.from_keywords(wrapper.kwargs.get("options", {}))
        wrapper.partita_backend = Backend(options)
    state: Backend = wrapper.partita_backend
    return state


class _NamedBackend:
    """What `backend="partita"` names."""

    __name__ = "partita"
    is_named = True

    def __call__(
        self,
        graph: fx.GraphModule,
        inputs: Sequence[Any],
        *,
        options: Mapping[str, Any] | None = None,
        mode: str | None = None,
    ) -> Compiled:
        """`options` holds the keywords of `partita.compile`."""
        try:
            if mode is not None:
                raise Error(f"mode={mode!r} is Inductor's; Partita takes `options`")
            wrapper = dynamo.current_wrapper()
            if getattr(wrapper, "compiler_fn", None) is self:
                return _state_of(wrapper)(graph, inputs)
            return Backend(Options.from_keywords(options or {}))(graph, inputs)
        except Error as error:
            return _raising(error)

    def device_for_trace(self) -> torch.device | None:
        try:
            return _state_of(dynamo.current_wrapper()).device_for_trace()
        except Error:  # Bad options, which `__call__` reports.
            return None

    def __reduce__(self) -> str:
        return "backend"


_NAMED = _NamedBackend()


def __getattr__(name: str) -> _NamedBackend:
    """torch.compile fetches `backend` before it traces anything, which needs the patches."""
    if name != "backend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    patches.install()
    return _NAMED


patches.register_name()
