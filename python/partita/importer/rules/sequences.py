"""Attention over the packed row of an engine."""

import torch

from partita.importer.builder import Builder
from partita.importer.registry import rule
from partita.importer.rules.products import require_one_dtype
from partita.importer.syntax import float_literal
from partita.importer.value import Value


@rule("partita.sequence_attention.default")
def sequence_attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: None,
    sinks: Value | None,
    scale: float,
    soft_cap: float | None,
    window: int | None,
    chunk: int | None,
) -> Value:
    require_one_dtype("attention", query, key, value)
    operands, text = [query, key, value], f"sequence_attention {query}, {key}, {value}"
    if sinks is not None:
        operands.append(b.reshape(sinks.to(torch.float32), query.shape[1:2]))
        text += f" sinks {operands[-1]}"
    attributes = [f"{k} = {v} : i64" for k, v in {"window": window, "chunk": chunk}.items() if v]
    attributes += [f"soft_cap = {float_literal(soft_cap)} : f64"] if soft_cap else []
    text += f" scale {float_literal(scale)}" + f" {{{', '.join(attributes)}}}" * bool(attributes)
    return b.functional(text, operands, b.shape, b.dtype)
