"""Finds how many tokens a request may reach before the graph stops standing for the model."""

from collections.abc import Sequence
from typing import Any

import sympy
from torch import nn

from partita.engine.capture.ops import ATTENTION
from partita.engine.capture.positions import table_limit
from partita.engine.capture.row import Refusal, Row, arguments_of
from partita.engine.capture.tracing import base_model
from partita.importer.sizes import evaluator, hint

# For a model that states none, as those with ALiBi or without attention do.
_DEFAULT_CONTEXT = 1 << 17


def context_of(model: nn.Module, row: Row, conditions: Sequence[sympy.Basic]) -> int:
    config = base_model(model).config.get_text_config(decoder=True)
    stated = getattr(config, "max_position_embeddings", None)
    context = stated if isinstance(stated, int) and stated > 0 else _DEFAULT_CONTEXT
    limits = [context, table_limit(row, row.positions), *_unmasked_windows(config, row)]
    context = min(limit for limit in limits if limit is not None)
    return min([context, *(_reach(row, condition, context) for condition in conditions)])


def _unmasked_windows(config: Any, row: Row) -> set[int]:
    """The cache of `generate` may forget tokens that the mask lets a prompt see."""
    from transformers import DynamicCache

    attentions = [arguments_of(node) for node in row.calls(ATTENTION)]
    masked = {attention[name] for attention in attentions for name in ("window", "chunk")}
    has_window = getattr(config, "sliding_window", None) and attentions
    layers = DynamicCache(config=config).layers if has_window else ()
    return {layer.sliding_window for layer in layers if getattr(layer, "is_sliding", 0)} - masked


def _reach(row: Row, condition: sympy.Basic, context: int) -> int:
    """The first length that breaks a condition. A request's last token is never read."""
    if not condition.free_symbols or row.tokens not in condition.free_symbols:
        return context
    example = hint(row.ids.meta["val"].shape[0])
    if condition.free_symbols == {row.tokens}:
        # Models have their shortcuts for one token, which give the same results.
        holds = evaluator([row.tokens], condition)
        first = next((n for n in range(2, context) if not holds(n)), context)
        if first == context or (first > example and not holds(context)):
            return first
    shown = condition.xreplace({row.tokens: sympy.Symbol("tokens")})
    raise Refusal(f"its Python branches on the number of tokens, by asking whether {shown}")
