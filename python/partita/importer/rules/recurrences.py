"""The short convolution and the linear recurrence of an engine's capture."""

from partita.importer.builder import Builder
from partita.importer.registry import rule
from partita.importer.value import Value


@rule("partita.sequence_convolution.default")
def sequence_convolution(b: Builder, input: Value, filter: Value) -> Value:
    text = f"sequence_convolution {input}, {filter}"
    return b.functional(text, [input, filter], input.shape, input.dtype)


@rule("partita.sequence_recurrence.default")
def sequence_recurrence(
    b: Builder, query: Value, key: Value, value: Value, decay: Value, rate: Value | None
) -> Value:
    operands = [query, key, value, decay]
    text = f"sequence_recurrence {query}, {key}, {value} decay {decay}"
    if rate is not None:
        operands.append(rate)
        text += f" rate {rate}"
    return b.functional(text, operands, value.shape, value.dtype)
