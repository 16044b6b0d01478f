"""Packed weights."""

from collections.abc import Sequence

import numpy as np
import torch

from partita.formats.packed import OF_GROUPS, Packed
from partita.importer.builder import Builder
from partita.importer.registry import Unsupported, rule
from partita.importer.syntax import bracketed
from partita.importer.value import Value


def _attribute(weight: Packed, dtype: torch.dtype) -> str:
    encoding = weight.encoding
    keywords = {
        f"bias = {encoding.bias}": encoding.bias != 0,
        f"factor = {float(np.float32(encoding.factor)):.9e}": encoding.factor != 1,
        "high_first": encoding.high_first,
        "divides": encoding.divides,
        "rounds_inputs": encoding.rounds_inputs and dtype.itemsize < 4,
    }
    given = (keyword for keyword, applies in keywords.items() if applies)
    return f"<{', '.join([f'{encoding.kind} {encoding.bits}', *given])}>"


def _decoded(b: Builder, weight: Packed, dtype: torch.dtype) -> Value:
    if weight.encoding.kind == "float":
        return b.cast(weight.codes, dtype)
    operands = {
        role: _decoded(b, part, torch.float32) if isinstance(part, Packed) else part
        for role in ("high", "table", *OF_GROUPS)
        if (part := getattr(weight, role)) is not None
    }
    listed = "".join(f" {role} {part}" for role, part in operands.items())
    text = f"{weight.codes}{listed} as {_attribute(weight, dtype)} group {bracketed(weight.group)}"
    return b.functional(f"decode {text}", [weight.codes, *operands.values()], weight.shape, dtype)


@rule("partita.decode.default")
def decode(b: Builder, parts: Sequence[Value], layout: str, dtype: torch.dtype) -> Value:
    if not all(isinstance(size, int) for part in parts for size in part.shape):
        raise Unsupported("on a weight whose sizes vary")
    return _decoded(b, Packed.from_layout(layout, parts), dtype)
