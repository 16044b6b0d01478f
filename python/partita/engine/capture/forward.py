"""Turns a decoder of transformers into a module with `@forward`."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, fx
from torch._guards import TracingContext, tracing

from partita.adapters import accelerate
from partita.capture.context import capturing_model
from partita.capture.dynamo import compile_lock
from partita.capture.naming import ModelNames
from partita.device_map import main_device
from partita.engine.capture.attention import settle_attention
from partita.engine.capture.limits import context_of
from partita.engine.capture.masks import Patterns
from partita.engine.capture.positions import table_limit, use_positions
from partita.engine.capture.row import Refusal, Row, shape
from partita.engine.capture.separation import check_separation
from partita.engine.capture.tracing import base_model, trace_row
from partita.engine.decoder import Decoder
from partita.errors import CannotCompile
from partita.execution.plan import list_unsupported, plan_graph
from partita.exporting.importing import needs_python
from partita.exporting.state import LARGEST_EMBEDDED
from partita.importer.function import Function, FunctionImporter, module_text
from partita.importer.nodes import source_line
from partita.importer.sizes import Declaration
from partita.options import Options
from partita.weights import check_against_model, named_weights, unsaved_names

aten = torch.ops.aten

_MOST_TOKENS = 2**31 - 1


def capture_model(
    model: Any, options: Options, ran: set[str] | None = None
) -> tuple[Decoder, dict[str, Tensor]]:
    """Also returns the weights that the module declares. `ran` gets the files of its code."""
    if options.device_map is not None:
        check_against_model(options.device_map, model)
    try:
        if model.config.is_encoder_decoder:
            raise Refusal("it is an encoder-decoder, and the engine has no cross-attention")
        with (
            compile_lock,
            capturing_model(),
            torch.inference_mode(False),
            torch.no_grad(),
            torch._C._DisableAutocast(),
        ):
            return _capture(model, options, set() if ran is None else ran)
    except Refusal as refusal:
        name = type(base_model(model)).__name__
        raise CannotCompile(f"cannot serve {name}: {refusal}") from refusal.__cause__


def _capture(model: Any, options: Options, ran: set[str]) -> tuple[Decoder, dict[str, Tensor]]:
    names = ModelNames([model], options)
    if not (names.device_map or options.strategy):
        names.device_map = options.default_map()
    with accelerate.hooks_suspended(model):
        row, symbols, conditions = trace_row(model)
        known = named_weights(model)
    ran.update(line[0] for line in map(source_line, row.graph.nodes) if line)
    with tracing(TracingContext(symbols.mode)), symbols.tracing():
        patterns = Patterns(row)
        settle_attention(row, patterns)
        row.graph.eliminate_dead_code()
        use_positions(row, patterns)
        _keep_readable_tokens(row)
        row.graph.eliminate_dead_code()
        check_separation(row)
        context = context_of(model, row, conditions)
        weights = _name_weights(row, names, known, unsaved_names(model))
        function = _import(row, weights, names)
    declared = {
        name: function.weights[name].as_declared(row.held[node])
        for name, node in function.weight_sources.items()
    }
    aliases = {name: own for name, own in names.canonical.items() if name != own}
    text = module_text({"forward": function}, names.device_map)
    return Decoder(text, context, names.device_map, aliases, _stop_tokens(model)), declared


def _stop_tokens(model: Any) -> list[int]:
    settings = getattr(model, "generation_config", None) or model.config.get_text_config()
    stops = getattr(settings, "eos_token_id", None)
    return [] if stops is None else torch.as_tensor(stops).flatten().tolist()


def _keep_readable_tokens(row: Row) -> None:
    """A step checks no index, so it must not choose a token that has no embedding."""
    logits, limit = row.logits, table_limit(row, row.ids)
    if shape(logits)[0] != shape(row.rows)[0]:
        raise Refusal.at(logits, "its logits are not those of the tokens that were asked for")
    if limit is not None and limit < shape(logits)[1]:
        with row.before(output := row.graph.output_node()) as edit:
            output.args = ((edit(aten.slice.Tensor, logits, 1, 0, limit),),)


def _name_weights(
    row: Row, names: ModelNames, known: Mapping[str, Tensor], unsaved: set[str]
) -> dict[fx.Node, str]:
    """What no checkpoint holds becomes a constant, if it is small."""
    own = {id(tensor): name for name, tensor in known.items()}
    weights: dict[fx.Node, str] = {}
    for node, tensor in row.held.items():
        name = own.get(id(tensor))
        if not node.users or node.op == "get_attr":
            continue
        is_saved = name is not None and name not in unsaved
        if is_saved or tensor.is_meta or tensor.nbytes > LARGEST_EMBEDDED:
            weights[node] = names.canonical[name] if name else f"constant.{len(weights)}"
            if name is None and names.device_map:
                names.device_map[weights[node]] = main_device(names.device_map)
        else:
            vars(row.module)[node.name] = tensor
            node.op, node.target = "get_attr", node.name
    return weights


def _import(row: Row, weights: Mapping[fx.Node, str], names: ModelNames) -> Function:
    part = FunctionImporter(row.module, weights, names)
    counts = {row.tokens: "tokens", shape(row.rows)[0]: "rows"}
    symbols = {symbol: Declaration(name, 1, _MOST_TOKENS) for symbol, name in counts.items()}
    part.fix_signature([row.ids, row.positions, row.rows], symbols)
    plan = plan_graph(row.graph, lambda: part)
    if plan.unsupported:
        raise Refusal(list_unsupported(plan.unsupported))
    function = part.finish([row.logits])
    if problem := needs_python(function, plan):
        raise Refusal(f"it has {problem}")
    return function
