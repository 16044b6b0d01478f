"""`partita.compile_step`: forward, backward and the optimiser's update as one program."""

import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch._guards import tracing
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from partita.adapters import ddp
from partita.backend import Backend
from partita.capture import aot, dynamo
from partita.capture.interior import Interior
from partita.capture.naming import ModelNames
from partita.capture.overlap import dispatch_on_overlap
from partita.capture.symbolic import fix_settings
from partita.errors import Error
from partita.execution.lowering import GraphLowering
from partita.module import CompiledModule, as_module, compile_call
from partita.native import interrupts
from partita.options import Options
from partita.recording.linking import Linked
from partita.recording.refusals import Declined
from partita.report import Report
from partita.training.aliases import apart_from_updates
from partita.training.optimizers import Group, State, StepCounts, method_of
from partita.training.whole_graph import Update, WholeGraph


@torch.compiler.allow_in_graph
def _mark_loss(loss: Tensor) -> Tensor:
    return loss.clone()


def _own_loss(model: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    output = model(*args, **kwargs)
    return output.get("loss") if isinstance(output, dict) else getattr(output, "loss", output)


def _keep_only_loss_differentiable(graph: fx.Graph) -> None:
    """Dynamo also returns whatever the model has stored on the way."""
    output = graph.output_node()
    for node in output.all_input_nodes:
        needs_gradient = getattr(node.meta.get("example_value"), "requires_grad", False)
        if needs_gradient and node.target is not _mark_loss:
            with graph.inserting_before(output):
                output.replace_input_with(node, graph.call_method("detach", (node,)))


class _StepBackend(Backend):
    demand = "a step must be compiled whole"
    differentiated = (0,)

    def __init__(
        self, options: Options, model: nn.Module, optimizer: Optimizer, max_grad_norm: float | None
    ) -> None:
        super().__init__(options, model, whole_calls=True)
        self.optimizer, self.method = optimizer, method_of(optimizer)
        self.max_grad_norm, self.counts = max_grad_norm, StepCounts(self.method)

    def compile_graph(
        self,
        graph: fx.GraphModule,
        inputs: Sequence[Any],
        names: ModelNames,
        lowering_for: Callable[[Sequence[Any]], GraphLowering],
    ) -> aot.Compiled:
        losses = graph.graph.find_nodes(op="call_function", target=_mark_loss)
        loss = losses[0].meta["example_value"] if losses else None
        if loss is None or loss.numel() != 1:
            found = "no tensor" if loss is None else f"a tensor of shape {list(loss.shape)}"
            raise Error(
                f"a step needs a loss of one element, but gets {found}; "
                "pass the model its labels, or give `loss_fn`"
            )
        if not loss.requires_grad:
            raise Error("the loss depends on no parameter that requires a gradient")
        _keep_only_loss_differentiable(graph.graph)
        graph.recompile()

        def compile_for(graph: fx.GraphModule, values: Sequence[Any]) -> tuple[_Step, set[int]]:
            with dynamo.fakes_on(self.device_for_trace()):
                pair = aot.differentiate(graph, values)
            if any(position >= len(inputs) for position in pair.gradients):
                raise Error(
                    "a step cannot train a weight that overlaps a tensor which the model writes, "
                    "or that `as_strided` reads past; give the weight memory of its own"
                )
            fix_settings(pair.forward.graph)
            self.history.compilations += 1
            step = _Step(self, pair, names, lowering_for)
            # The weights then rest at home when Dynamo makes its guards.
            step.prepare(dynamo.real_inputs(graph.graph, values))
            return step, set(pair.mutations)

        return dispatch_on_overlap(graph, inputs, compile_for)

    def compile_linked(
        self,
        linked: Linked,
        inputs: Sequence[Any],
        names: ModelNames,
        lowering_for: Callable[[Sequence[Any]], GraphLowering],
        inner: dict[int, Interior],
    ) -> tuple[aot.Compiled, Callable[[ModelNames, Sequence[Any]], None]]:
        pair = linked.graphs
        if not linked.differentiable or pair.results[0].meta["val"].numel() != 1:
            raise Declined("there is no loss to differentiate")
        fix_settings(pair.forward.graph)
        step = _Step(self, pair, names, lowering_for)
        step.prepare(inputs)
        return step, step.settle


class _Prepared(NamedTuple):
    program: aot.Compiled
    values: list[Any]
    """The inputs of the Dynamo graph, each update's state, and each cohort's numbers."""
    written: list[int]
    states: list[tuple[Tensor, Group, State]]


class _Step:
    """Runs one Dynamo graph. It compiles again if the optimiser's structure changes."""

    def __init__(
        self,
        backend: _StepBackend,
        pair: aot.Differentiated,
        names: ModelNames,
        lowering_for: Callable[[Sequence[Any]], GraphLowering],
    ) -> None:
        self._backend, self._pair, self._names = backend, pair, names
        self._lowering_for, self._context = lowering_for, pair.context
        self._device = backend.device_for_trace()
        self._used = [at for node, at in pair.positions.items() if node.users]
        self._programs: dict[Hashable, tuple[aot.Compiled, list[int]]] = {}
        self._first_states: dict[int, State] = {}
        """What has been made for parameters that have yet to take a step."""

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        self._refuse_hooks(inputs)
        program, values, written, states = self.prepare(inputs)
        used = (*self._used, *range(len(inputs), len(values)))
        values = apart_from_updates(values, written, used, self._names.weight)
        interrupts.hold()  # Until the CompiledStep returns.
        with torch.no_grad():
            results: Sequence[Any] = program(
                *(values[at] for at in self._pair.positions.values()), *values[len(inputs) :]
            )
        torch.autograd.graph.increment_version([values[position] for position in written])
        self._backend.counts.advance(states)
        self._first_states = {}
        for parameter, _, state in states:
            if state:
                self._backend.optimizer.state[parameter].update(state)
        return results

    def settle(self, names: ModelNames, inputs: Sequence[Any]) -> None:
        """For a call whose parameters may be other objects than the first call's."""
        if any(names.weight(x) != self._names.weight(x) for x in inputs):
            self._names.adopt_weights(names)
            self._programs = {}
            self.prepare(inputs)

    def _refuse_hooks(self, inputs: Sequence[Any]) -> None:
        for tensor in (inputs[position] for position in self._pair.gradients):
            hooks = (tensor._backward_hooks or {}).values()
            if tensor._post_accumulate_grad_hooks or not all(map(ddp.is_replicas_hook, hooks)):
                name = self._names.weight(tensor) or "an input"
                raise Error(
                    f"a compiled step cannot run the gradient hooks of {name}; remove them, or "
                    "use partita.compile in your own loop"
                )

    def prepare(self, inputs: Sequence[Any]) -> _Prepared:
        """Gathers what a step needs, and changes nothing in the optimiser."""
        optimizer, method = self._backend.optimizer, self._backend.method
        positions = {id(inputs[position]): position for position in self._pair.gradients}
        updates: list[Update] = []
        states: list[tuple[Tensor, Group, State]] = []
        cohorts: dict[tuple[int, int], tuple[int, Group]] = {}
        values = list(inputs)
        for group, parameter in ((g, p) for g in optimizer.param_groups for p in g["params"]):
            if (position := positions.get(id(parameter))) is None:
                continue
            known = optimizer.state.get(parameter, {})
            key = (id(group), self._backend.counts.taken(known))
            cohort, _ = cohorts.setdefault(key, (len(cohorts), group))
            keys = method.state_keys(group)
            updates.append(Update(position, keys, cohort, method.flag(group)))
            state = method.prepare(parameter, group, known or self._first_states.get(position, {}))
            if not known:
                self._first_states[position] = state
            states.append((parameter, group, state))
            values += (state[key] for key in keys)
        if not updates:
            raise Error("the loss depends on none of the optimiser's parameters")
        dtype = torch.float64 if any(x[0].dtype == torch.float64 for x in states) else torch.float32
        for (_, steps), (_, group) in cohorts.items():
            values.append(self._on_device(method.numbers(group, steps), dtype))

        if (structure := tuple(updates)) not in self._programs:
            with tracing(self._context), dynamo.fakes_on(self._device):
                self._programs[structure] = self._compile(updates, values, len(inputs))
        program, written = self._programs[structure]
        return _Prepared(program, values, written, states)

    def _on_device(self, numbers: list[float], dtype: torch.dtype) -> Tensor:
        """A copy from ordinary memory would wait for the step before."""
        tensor = torch.tensor(numbers, dtype=dtype, device="cpu")
        if self._backend.options.target != "cuda":
            return tensor
        gpu = next(x.device for g in self._backend.optimizer.param_groups for x in g["params"])
        return tensor.pin_memory().to(gpu, non_blocking=True)

    def _compile(
        self, updates: Sequence[Update], values: Sequence[Any], input_count: int
    ) -> tuple[aot.Compiled, list[int]]:
        """Returns the program, and the positions among `values` of the tensors that it changes."""
        backend, pair = self._backend, self._pair
        names = [self._names.weight(value) for value in values[:input_count]]
        added = iter(values[input_count:])
        for update in updates:
            for key, tensor in zip(update.state_keys, added):
                if name := names[update.position]:
                    self._names.add_weight(f"{name}.{key}", tensor)

        processes = {}
        if replica := backend.replica:
            positions = {names[update.position]: update.position for update in updates}
            processes = {positions[n]: replica.size for n in replica.parameters if n in positions}
        whole = WholeGraph(pair, names)
        fakes = [self._context.fake_mode.from_tensor(x, static_shapes=True) for x in added]  # type: ignore[union-attr]
        whole.add_updates(backend.method, updates, fakes, processes, backend.max_grad_norm)
        whole.finish()

        places = [*pair.positions.values(), *range(input_count, len(values))]
        positions_of = dict(zip(whole.graph.find_nodes(op="placeholder"), places))
        written = [positions_of[target] for target in whole.writes]
        lowering = self._lowering_for(values)
        lowering.expect_updates([names[update.position] for update in updates])
        program = lowering.forward(
            fx.GraphModule(pair.joint, whole.graph), positions_of, set(written)
        )
        lowering.move_weights(values)
        return program, written


class CompiledStep:
    """Takes the arguments of the model, trains it on them, and returns the loss."""

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer,
        loss_fn: Callable[..., Tensor],
        max_grad_norm: float | None,
        options: Options,
    ) -> None:
        self._model, self._optimizer = model, optimizer
        self._backend = backend = _StepBackend(options, model, optimizer, max_grad_norm)
        inner = ddp.unwrapped(model)

        def compute_loss(*args: Any, **kwargs: Any) -> Any:
            loss = loss_fn(inner, *args, **kwargs)
            return _mark_loss(loss) if isinstance(loss, Tensor) else loss

        self._call = compile_call(compute_loss, backend)
        weakref.finalize(self, backend.history.release_programs).atexit = False
        backend.place_weights()

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        try:
            return self._step(args, kwargs)
        finally:
            interrupts.release()

    def _step(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        optimizer, model = self._optimizer, self._model
        if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
            raise Error("a compiled step cannot run the optimiser's step hooks")
        if isinstance(model, DistributedDataParallel):
            unsynced = None if model.require_backward_grad_sync else "no_sync"
            if setting := unsynced or ddp.needs_reducer(model):
                raise Error(f"a compiled step cannot be used with DDP's {setting}")
        with torch.enable_grad():
            loss = self._call(*args, **kwargs)
        if self._backend.replica:
            self._backend.replica.stand_down()
        if not isinstance(loss, Tensor):
            raise Error(f"a step needs a loss, but gets {type(loss).__name__}")
        # A learning-rate scheduler checks this.
        optimizer._opt_called = True  # type: ignore[attr-defined]
        return loss

    def report(self) -> Report:
        return self._backend.history.report()


def compile_step(
    model: nn.Module,
    optimizer: Optimizer,
    loss_fn: Callable[..., Tensor] = _own_loss,
    *,
    max_grad_norm: float | None = None,
    **options: Any,
) -> CompiledStep:
    """Compiles the forward pass, the backward pass and the optimiser's update together.

    Args:
        optimizer: An AdamW, Adam or SGD, whose state and hyperparameters each step uses.
        loss_fn: Takes the model and a step's arguments. By default, the loss is the model's
            result, or that result's `loss`.
        max_grad_norm: Clips the gradients, as `clip_grad_norm_` does.
        options: The keywords of `partita.compile`, by default those of a compiled `model`. A step
            is always strict.
    """
    if not isinstance(model, nn.Module):
        raise Error(f"expected a module, not {type(model).__name__}")
    if not callable(loss_fn):
        raise Error(f"loss_fn must be a function, not {loss_fn!r}; pass options by keyword")
    is_norm = isinstance(max_grad_norm, int | float) and 0 < max_grad_norm < math.inf
    if max_grad_norm is not None and not is_norm:
        raise Error(f"max_grad_norm must be a positive number, not {max_grad_norm!r}")
    inherited = model._backend.options.keywords if isinstance(model, CompiledModule) else {}
    parsed = Options.from_keywords(inherited | {"strict": True} | options)
    if parsed.freeze or not parsed.strict:
        raise Error("a step is one graph that changes the weights; leave out freeze and strict")
    return CompiledStep(as_module(model), optimizer, loss_fn, max_grad_norm, parsed)
