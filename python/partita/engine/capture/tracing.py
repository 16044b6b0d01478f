"""Records a decoder on one sequence of any length, and leaves it as it was."""

import contextlib
import inspect
import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException

import partita
from partita import patches
from partita.capture import context, dynamo
from partita.engine.capture import hooks
from partita.engine.capture.probing import check_replacement
from partita.engine.capture.row import Refusal, Row
from partita.errors import Error
from partita.recording.arguments import Arguments
from partita.recording.keeping import KeptGraphs
from partita.recording.linking import Linked, link
from partita.recording.record import Snapshot, record_once
from partita.recording.refusals import Declined, NeedsValues
from partita.recording.symbols import Symbols
from partita.recording.tracing import find_or_trace
from partita.recording.variation import Variation, expect_to_vary

_CPU = torch.device("cpu")
_LIBRARIES = tuple(os.path.dirname(x) + os.sep for x in (torch.__file__, partita.__file__))
# The sizes of the example, which no size of a model is likely to be.
_TOKENS, _ROWS = 7, 3
_DATA_DEPENDENT = (DataDependentOutputException, DynamicOutputShapeException)
_ASSERTIONS = ("_assert_async", "_assert_scalar", "_assert_tensor_metadata")


def base_model(model: Any) -> Any:
    """The model of transformers, which PEFT may have wrapped."""
    return model.get_base_model() if hasattr(type(model), "get_base_model") else model


def _logits_of(model: nn.Module, active: hooks.Hooks) -> Callable[[Tensor, Tensor], Tensor]:
    """Passes what `generate` does, but for the cache."""
    accepted = set(inspect.signature(base_model(model).forward).parameters)

    def logits(ids: Tensor, rows: Tensor) -> Tensor:
        active.positions = torch.arange(ids.shape[0], device=_CPU)[None]
        optional = {"position_ids": active.positions, "logits_to_keep": rows}
        keywords = {name: value for name, value in optional.items() if name in accepted}
        with active:
            outputs = model(input_ids=ids[None], use_cache=False, return_dict=True, **keywords)
        result: Tensor | None = getattr(outputs, "logits", None)
        if result is None or result.dim() != 3 or result.shape[0] != 1:
            raise Declined("it gives no logits for the next token")
        result = result if "logits_to_keep" in keywords else result[:, rows]
        return result.reshape(result.shape[1:])

    return logits


@contextlib.contextmanager
def _adapted(model: nn.Module, active: hooks.Hooks) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for module in model.modules():
            if module.training:
                module.training = False
                undo.callback(setattr, module, "training", True)
        undo.enter_context(patches.applied(patches.When.ENGINE))
        undo.callback(hooks.current.reset, hooks.current.set(active))
        undo.enter_context(dynamo.fakes_on(_CPU))
        yield


def _record(model: nn.Module, active: hooks.Hooks) -> Snapshot:
    examples = tuple(torch.zeros(size, dtype=torch.int64, device=_CPU) for size in (_TOKENS, _ROWS))
    for example in examples:
        expect_to_vary(example, [0])
    arguments = Arguments(examples, {})
    while True:
        try:
            with _adapted(model, active):
                variation = Variation(arguments, (), ())
                snapshot = record_once(_logits_of(model, active), arguments, variation, _CPU)
                while not active.replaced.empty():
                    check_replacement(active.replaced.get())
                return snapshot
        except context.RecordAgain as again:
            again.action()
        except (Declined, NeedsValues, Exception) as failure:
            raise _explained(failure) from failure


def _explained(failure: BaseException) -> Exception:
    if isinstance(failure, Error | Refusal):
        return failure
    reason = str(failure).partition("\n")[0]
    if isinstance(failure, NeedsValues):
        reason = "its Python depends on the number of tokens"
    elif isinstance(failure.__cause__, _DATA_DEPENDENT) or "got FakeTensor" in reason:
        reason = "its Python depends on a tensor's values"
    elif not isinstance(failure, Declined):
        reason = f"it raises {type(failure).__name__}: {reason}"
    frames = traceback.extract_tb(failure.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    return Refusal(f"{reason}, at {own[-1].filename}:{own[-1].lineno}" if own else reason)


def trace_row(model: nn.Module) -> tuple[Row, Symbols, Sequence[sympy.Basic]]:
    """Also returns the symbols, and the conditions on them under which the graph holds."""
    active = hooks.Hooks()
    tape, recorded, conditions, held = _record(model, active)
    symbols = Symbols(recorded.declared)

    def linked(graph: Any) -> Linked:
        return link(graph, tape, symbols)

    try:
        graph, found = find_or_trace(KeptGraphs(), tape, recorded, _CPU, linked)
        pair = (found or linked(graph)).graphs
    except (Declined, NeedsValues) as failure:
        raise _explained(failure) from failure
    if pair.mutations:
        raise Refusal.at(next(iter(pair.mutations.values())), "it keeps state of its own")

    module = pair.forward
    for node in module.graph.nodes:
        if getattr(node.target, "_opname", "") in _ASSERTIONS:
            module.graph.erase_node(node)
    module.graph.eliminate_dead_code()
    ids, rows, *inputs = module.graph.find_nodes(op="placeholder")[len(symbols.terms) :]
    with module.graph.inserting_after(ids):
        positions = module.graph.placeholder("positions")
    positions.meta["val"] = ids.meta["val"]
    tensors = dict(zip(inputs, held, strict=True))
    tensors |= {x: getattr(module, x.target) for x in module.graph.find_nodes(op="get_attr")}
    row = Row(module, ids, positions, rows, tensors, str(id(active.routing)))
    assumed = (*map(recorded.tree, conditions), *graph.conditions)
    return row, symbols, list(map(symbols.expression, assumed))
