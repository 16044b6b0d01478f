"""Traces one call, with every tensor that the model holds as an input of the graph."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import sympy
import torch
from torch import Tensor, fx, nn
from torch._guards import TracingContext, detect_fake_mode, tracing
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export.graph_signature import InputKind
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from partita import patches
from partita.capture import aot, dynamo
from partita.capture.writes import new_values
from partita.errors import Error
from partita.exporting.call import BoundCall
from partita.exporting.objects import Objects, Snapshot
from partita.importer.nodes import is_scalar, results_of
from partita.importer.sizes import hint, shape_of
from partita.weights import named_weights

_CPU = torch.device("cpu")


class _Root(nn.Module):
    """Has the model as a child, so that torch.export finds its parameters and modules."""

    def __init__(self, model: nn.Module, body: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self._body = model, body

    def forward(self, inputs: Any, state: Any) -> Any:
        return self._body(inputs, state)


class _PythonReads(TorchFunctionMode):
    """Lets Python read the elements of plain attributes, whose stand-ins have none."""

    _READS = ("item", "numpy", "__bool__", "__float__", "__index__", "__int__")

    def __init__(self, stand_ins: dict[str, Tensor], tensors: dict[str, Tensor]) -> None:
        super().__init__()
        self.names: set[str] = set()
        self._tensors, self._stand_ins = tensors, {id(x): name for name, x in stand_ins.items()}
        for name, stand_in in stand_ins.items():
            # A fake tensor has its own `tolist`, which no mode sees.
            vars(stand_in)["tolist"] = functools.partial(self._read, name, Tensor.tolist)

    def _read(self, name: str, method: Callable[[Tensor], Any]) -> Any:
        self.names.add(name)
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            return method(self._tensors[name])

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__name__", "") in self._READS and id(args[0]) in self._stand_ins:
            return self._read(self._stand_ins[id(args[0])], func)
        return func(*args, **kwargs or {})


def _within_model(path: str) -> str:
    return path.partition(".")[2]


class Trace:
    """Leaves the objects as it found them, and records what the call did to them."""

    after: Snapshot
    read_by_python: set[str]
    assigned: list[str]
    """The places that the call gave another tensor, new places among them."""

    def __init__(self, model: nn.Module, call: BoundCall, objects: Objects) -> None:
        self._call, self._objects = call, objects
        self._weights = named_weights(model)
        self._parameters = {
            name: x for name, x in self._weights.items() if isinstance(x, nn.Parameter)
        }
        self.before = objects.snapshot()
        self.tensors: dict[str, Tensor] = {}
        """The parameters and all other tensors, each once, under its first name."""
        self._first_names: dict[int, str] = {}
        for name, leaf in (self._parameters | self.before.leaves).items():
            if isinstance(leaf, Tensor) and self._first_names.setdefault(id(leaf), name) == name:
                self.tensors[name] = leaf

        self._state = [name for name in self.tensors if name not in self._parameters]
        state = {name: torch.empty_like(self.tensors[name], device=_CPU) for name in self._state}
        shapes = call.dynamic_shapes and (call.dynamic_shapes, dict.fromkeys(state))
        self._raw = _guarded(
            torch.export.export,
            _Root(model, self._run),
            (call.inputs, state),
            dynamic_shapes=shapes,
        )
        self._raw_values = self._assigned_in(results_of(self._raw.graph))

    def _run(self, inputs: Any, state: dict[str, Tensor]) -> list[Tensor]:
        def stand_in(name: str, leaf: Any) -> Any:
            # torch.export has put its own fakes in the place of the buffers.
            if isinstance(tensor := self.before.leaves.get(name), Tensor):
                return state[self._first_names[id(tensor)]]
            return _CPU if isinstance(leaf, torch.device) else leaf

        attributes = {name: x for name, x in state.items() if name not in self._weights}
        reads = _PythonReads(attributes, self.tensors)
        found = self._objects.replace(stand_in)
        try:
            with reads:
                results = pytree.tree_leaves(self._call(inputs))
            self.after = self._objects.snapshot()
        finally:
            found.restore()
        self.read_by_python = reads.names
        self.assigned = [
            name
            for name, leaf in self.after.leaves.items()
            if isinstance(leaf, Tensor) and leaf is not stand_in(name, None)
        ]
        assigned = [self.after.leaves[name] for name in self.assigned]
        return [result for result in results if isinstance(result, Tensor)] + assigned

    def _assigned_in(self, results: list[fx.Node]) -> dict[str, fx.Node]:
        return dict(zip(self.assigned, results[len(results) - len(self.assigned) :]))

    def _user_inputs(
        self, placeholders: Iterable[tuple[Any, fx.Node]]
    ) -> tuple[list[fx.Node], dict[str, fx.Node]]:
        """The call's own inputs, and those that stand for the model's tensors."""
        nodes = [node for spec, node in placeholders if spec.kind == InputKind.USER_INPUT]
        count = len(nodes) - len(self._state)
        inputs = [node for node in nodes[:count] if isinstance(node.meta.get("val"), Tensor)]
        return inputs, dict(zip(self._state, nodes[count:]))

    @property
    def operations(self) -> list[str]:
        return [node.format_node() or "" for node in self._raw.graph.nodes if node.op[:4] == "call"]

    @functools.cached_property
    def created(self) -> list[str]:
        """The assigned places that held no tensor."""
        return [n for n in self.assigned if not isinstance(self.before.leaves.get(n), Tensor)]

    @functools.cached_property
    def renewed(self) -> list[str]:
        """The assigned places that held no tensor of the same shape."""
        before, after = self.before.leaves, self.after.leaves
        return [
            n for n in self.assigned if n in self.created or shape_of(after[n]) != before[n].shape
        ]

    def depends_on_inputs(self, name: str) -> bool:
        """Whether the elements of the call's inputs reach an assigned tensor."""
        return not _ancestors(self._raw_values[name]).isdisjoint(
            self._user_inputs(_placeholders(self._raw))[0]
        )

    def value_at_creation(self, name: str) -> Tensor | None:
        """Of an assigned tensor, before any write in place; None unless it is a constant."""
        node = self._raw_values[name]
        while _writes_in_place(node):
            node = node.all_input_nodes[0]
        constants = {n: self._raw.constants.get(s.target) for s, n in _placeholders(self._raw)}
        if any(constants.get(source, node) is None for source in _ancestors(node)):
            return None

        @functools.cache
        def evaluate(node: fx.Node) -> Any:
            if is_scalar(node):
                return hint(node.meta["val"])
            if node in constants:
                return constants[node]
            if _reads_only_shapes(node):
                args, kwargs = fx.map_arg((node.args, node.kwargs), zeros_like)
            else:
                args, kwargs = fx.map_arg((node.args, node.kwargs), evaluate)
            target: Any = node.target
            return target(*args, **kwargs)

        def zeros_like(node: fx.Node) -> Any:
            return evaluate(node) if is_scalar(node) else zeros_for(node.meta["val"])

        is_empty = "empty" in str(node.target)
        value: Tensor = zeros_like(node) if is_empty else evaluate(node).clone()
        return value

    # The graph without writes, which is made only for the traces that are kept.

    @functools.cached_property
    def _functional(self) -> aot.Functionalized:
        """By the same way as a graph of `compile` or `compile_step`."""
        fakes = [node.meta["val"] for _, node in _placeholders(self._raw)]
        with tracing(TracingContext(detect_fake_mode(fakes) or FakeTensorMode())):
            functional: aot.Functionalized = _guarded(
                aot.functionalize, self._raw.graph_module, fakes, ()
            )
        for node in functional.forward.graph.nodes:
            stack = node.meta.get("nn_module_stack") or {}
            node.meta["nn_module_stack"] = {k: (_within_model(p), t) for k, (p, t) in stack.items()}
        return functional

    @property
    def module(self) -> fx.GraphModule:
        return self._functional.forward

    @functools.cached_property
    def _operands(self) -> list[tuple[Any, fx.Node]]:
        """What each placeholder stands for."""
        nodes = self.module.graph.find_nodes(op="placeholder")
        if len(nodes) != len(self._raw.graph_signature.input_specs):
            raise Error("cannot export a tensor subclass, or an operator with side effects")
        return list(zip(self._raw.graph_signature.input_specs, nodes))

    @functools.cached_property
    def inputs(self) -> dict[fx.Node, str]:
        """With the path of each among the arguments."""
        names = {node: spec.arg.name.removeprefix("inputs_") for spec, node in self._operands}
        return {node: names[node] for node in self._user_inputs(self._operands)[0]}

    @property
    def ranges(self) -> Mapping[sympy.Symbol, Any]:
        return self._raw.range_constraints

    @functools.cached_property
    def held(self) -> dict[str, fx.Node]:
        """The placeholders of `tensors`."""
        return self._user_inputs(self._operands)[1] | {
            self._first_names[id(self._parameters[_within_model(spec.target)])]: node
            for spec, node in self._operands
            if node.users and _within_model(spec.target or "") in self._parameters
        }

    @property
    def constants(self) -> dict[fx.Node, Tensor]:
        """The placeholders of tensors that the call came upon in other ways."""
        found = ((node, self._raw.constants.get(spec.target)) for spec, node in self._operands)
        return {node: value for node, value in found if isinstance(value, Tensor)}

    @functools.cached_property
    def _returned(self) -> list[fx.Node]:
        return self._functional.results

    @property
    def results(self) -> list[fx.Node]:
        return self._returned[: len(self._returned) - len(self.assigned)]

    @functools.cached_property
    def mutations(self) -> dict[fx.Node, fx.Node]:
        """What the call leaves in each placeholder that it writes to in place."""
        return new_values(self.module.graph)

    @functools.cached_property
    def writes(self) -> dict[str, fx.Node]:
        """What the call leaves under each name, in place or by assignment."""
        in_place = {n: self.mutations[x] for n, x in self.held.items() if x in self.mutations}
        return in_place | self._assigned_in(self._returned)

    @functools.cached_property
    def reads(self) -> set[str]:
        return {name for name, node in self.held.items() if node.users}


def _placeholders(program: torch.export.ExportedProgram) -> Iterator[tuple[Any, fx.Node]]:
    return zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"))


def zeros_for(fake: Tensor) -> Tensor:
    # A size that depends on data has no hint.
    return torch.zeros([hint(size) or 0 for size in fake.shape], dtype=fake.dtype, device=_CPU)


def _guarded(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    patches.install()
    try:
        with torch.no_grad(), dynamo.fakes_on(_CPU), patches.applied(patches.When.EXPORT):
            return function(*args, **kwargs)
    except Exception as error:
        raise Error(f"cannot export the model: {error}") from error


def _writes_in_place(node: fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    alias = schema.arguments[0].alias_info if schema and schema.arguments else None
    return bool(alias and alias.is_write)


def _reads_only_shapes(node: fx.Node) -> bool:
    name = getattr(node.target, "_opname", "")
    return name.startswith("new_") or name.endswith("_like")


def _ancestors(last: fx.Node) -> set[fx.Node]:
    """The nodes on whose elements a node depends, itself included."""
    found, waiting = {last}, [last]
    while waiting:
        if not _reads_only_shapes(node := waiting.pop()):
            sources = {source for source in node.all_input_nodes if not is_scalar(source)}
            waiting += sources - found
            found |= sources
    return found
