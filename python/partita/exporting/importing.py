"""Imports the traces of a model as one module."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sympy
from torch import Tensor, fx, nn

from partita.adapters import accelerate, bitsandbytes
from partita.capture.naming import ModelNames
from partita.errors import Error
from partita.execution.plan import Plan, list_unsupported, plan_graph
from partita.exporting.call import BoundCall, Call
from partita.exporting.sequence import trace_calls
from partita.exporting.state import LARGEST_EMBEDDED, State
from partita.exporting.tracing import Trace
from partita.importer.builder import HostInput
from partita.importer.function import Function, FunctionImporter, module_text
from partita.importer.names import with_named_sizes, with_named_values
from partita.importer.nodes import place_of
from partita.importer.sizes import Declaration
from partita.options import Options
from partita.weights import named_weights, unsaved_names


@dataclass(frozen=True)
class Module:
    text: str
    checkpoint: Mapping[str, Tensor]
    """The weights, and the first values of the globals that the text leaves out."""


def import_calls(model: nn.Module, calls: Mapping[str, Call], options: Options) -> Module:
    """Needs only the shapes of the weights."""
    names = ModelNames([model], options)
    with accelerate.hooks_suspended(model), bitsandbytes.layers_exportable(model):
        bound = {name: BoundCall(model, call) for name, call in calls.items()}
        traces = trace_calls(model, bound)
        weights = named_weights(model)
    state = State(model, traces.values())
    for call in bound.values():
        for argument, _ in call.objects:
            state.check_argument(argument)

    # A checkpoint has no buffer that is not persistent, so the program keeps the small ones.
    unsaved = unsaved_names(model)
    weight_names = {
        id(weight): names.canonical[name]
        for name, weight in weights.items()
        if name not in unsaved or weight.is_meta or weight.nbytes > LARGEST_EMBEDDED
    }
    functions = {name: _import(trace, state, weight_names, names) for name, trace in traces.items()}
    declarations, first_values = state.declare(weights.keys() - unsaved)
    stored = {
        name: layout.as_declared(weights[name])
        for function in functions.values()
        for name, layout in function.weights.items()
    }
    text = with_named_sizes(module_text(functions, names.device_map, declarations))
    return Module(text, {**stored, **first_values})


def _import(
    trace: Trace, state: State, weight_names: Mapping[int, str], names: ModelNames
) -> Function:
    module, held, writes = trace.module, dict(trace.held), state.writes[trace]
    graph, inputs, results = module.graph, list(trace.inputs), trace.results
    constants = trace.constants
    updates = {node: value for node, value in trace.mutations.items() if node in inputs}
    with graph.inserting_before(next(iter(graph.nodes))):
        for name in writes.keys() - held.keys():
            held[name] = graph.placeholder("created")
            held[name].meta["val"] = writes[name].meta["val"]
    updates |= {held[name]: value for name, value in writes.items()}
    graph.output_node().args = ((*results, *updates.values()),)
    graph.eliminate_dead_code()

    weights = {}
    for name, node in held.items():
        if name in state.globals:
            weights[node] = name
        elif weight := weight_names.get(id(trace.tensors[name])):
            weights[node] = weight
        else:
            constants[node] = trace.tensors[name]
    for node, constant in constants.items():
        if weight := weight_names.get(id(constant)):
            weights[node] = weight
        else:
            vars(module)[node.name] = constant
            node.op, node.target = "get_attr", node.name

    part = FunctionImporter(module, weights, names)
    part.fix_signature(inputs, _declared_symbols(trace, inputs), state.globals)
    plan = plan_graph(graph, lambda: part, updates)
    if plan.unsupported:
        raise Error(f"cannot export the model: {list_unsupported(plan.unsupported)}")
    for target, value in updates.items():
        part.write(target, value)
    function = part.finish(results)
    if problem := needs_python(function, plan):
        raise Error(f"cannot export {problem}")
    return with_named_values(function, trace.inputs.values())


def _declared_symbols(trace: Trace, inputs: Sequence[fx.Node]) -> dict[sympy.Symbol, Declaration]:
    """Gives each symbol the name and the range of the user's `Dim`."""
    if not trace.ranges:
        return {}
    shape_env = inputs[0].meta["val"].fake_mode.shape_env
    declared = {}
    for symbol, bounds in trace.ranges.items():
        sources = (source.name for source in shape_env.var_to_sources.get(symbol, ()))
        given = (shape_env.source_name_to_debug_name.get(source, "") for source in sources)
        name = next((name for name in given if name.isascii() and name.isidentifier()), str(symbol))
        # Decompositions may have narrowed it. That every size is at least 2 is only assumed.
        narrowed = Declaration.of(name, shape_env.bound_sympy(symbol))
        lower = narrowed.lower if narrowed.lower > 2 else Declaration.of(name, bounds).lower
        declared[symbol] = narrowed._replace(lower=lower)
    return declared


def needs_python(function: Function, plan: Plan) -> str | None:
    """Describes what keeps a function from running by itself, if anything does."""
    for source in function.input_sources:
        if isinstance(source, HostInput):
            return f"{source.description}, which only Python can supply"
    for size in function.symbols.values():
        if not isinstance(size, sympy.Symbol):
            return f"the size {size}, which only Python can evaluate"
    for step in plan.steps:
        if isinstance(step, fx.Node) and step.op != "placeholder":
            return f"{step.target} at {place_of(step)}, which Python must run"
    return None
