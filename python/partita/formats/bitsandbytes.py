"""bitsandbytes' checkpoints, of 4 and of 8 bits."""

import json
import math
from typing import Any

import numpy as np

from partita.errors import Error
from partita.formats import bits
from partita.formats.packed import Array, Encoding, Packed, Quantized
from partita.formats.tensors import FLOATS, Tensors, one_of, size_in

FOUR_BITS = Encoding("table", 4, high_first=True)
EIGHT_BITS = Encoding("signed", 8, factor=1 / 127)
_STATES = (".quant_state.bitsandbytes__nf4", ".quant_state.bitsandbytes__fp4")


def _take_state(tensors: Tensors, name: str) -> dict[str, Any]:
    key = next((name + x for x in _STATES if name + x in tensors), f"{name}.quant_state")
    try:
        state = json.loads(tensors.take(key, ["U8"]).tobytes())
        is_shape = all(type(size) is int and size > 0 for size in state["shape"])
        if not is_shape or len(state["shape"]) not in (2, 3):
            raise ValueError(f"its shape is {state['shape']}")
        state["nested_offset"] = float(state["nested_offset"]) if "nested_dtype" in state else 0
    except (ValueError, KeyError, TypeError) as error:
        raise Error(f"cannot read {key}: {error}") from error
    return dict(state)


def _take_scales(tensors: Tensors, name: str, state: dict[str, Any], count: int) -> Array:
    """Nested scales are in blocks that cross rows, so they are decoded here."""
    if "nested_dtype" not in state:
        return tensors.take(f"{name}.absmax", FLOATS, [count])
    size = size_in(state, "nested_blocksize")
    codes = tensors.take(f"{name}.absmax", ["U8"], [count])
    table = tensors.take(f"{name}.nested_quant_map", ["F32"], [256])
    scales = tensors.take(f"{name}.nested_absmax", ["F32"], [-(-count // size)])
    return table[codes] * scales[np.arange(count) // size] + np.float32(state["nested_offset"])


def _take_four_bits(tensors: Tensors, name: str) -> Quantized:
    state = _take_state(tensors, name)
    shape, block = tuple(state["shape"]), size_in(state, "blocksize")
    count, columns = math.prod(shape), shape[-1]
    data = tensors.take(name, ["U8", "I8", *FLOATS]).reshape(-1).view(np.uint8)
    if len(data) != (count + 1) // 2:
        raise Error(f"{name} has {len(data)} bytes, but {list(shape)} takes {(count + 1) // 2}")
    table = tensors.take(f"{name}.quant_map", ["F32"], [16])
    scales = _take_scales(tensors, name, state, -(-count // block))

    def read() -> Packed:
        codes: Array = data
        size, by_rows = math.gcd(columns, block), scales
        if size < block:  # Blocks cross rows, so each is cut into equal parts that do not.
            by_rows = scales[np.arange(0, count, size) // block]
        if columns % 2:
            values = bits.unpack(data << 4 | data >> 4, 4, count).reshape(shape)
            swapped = bits.pack(values, 4)
            codes = swapped << 4 | swapped >> 4
        codes, by_rows = (x.reshape(*shape[:-1], -1) for x in (codes, by_rows))
        return Packed(FOUR_BITS, columns, codes, table=table, scales=by_rows, group=(1, size))

    return Quantized(shape, read)


def _take_eight_bits(tensors: Tensors, name: str) -> Quantized:
    layer, codes = name.removesuffix(".weight"), tensors.take(name, ["I8"], (None, None))
    if (layout := tensors.take_if_any(f"{layer}.weight_format", ["U8"], [])) is not None:
        one_of(f"weight_format of {layer}", int(layout), [0])
    scales, columns = tensors.take(f"{layer}.SCB", FLOATS, codes.shape[:1]), codes.shape[1]
    packed = Packed(EIGHT_BITS, columns, codes.view(np.uint8), scales=scales[:, None])
    return Quantized.as_stored(packed._replace(group=(1, columns)))


def read_bitsandbytes(settings: dict[str, Any], tensors: Tensors) -> None:
    for name in tensors.stems(".absmax", *_STATES):
        tensors.sources[name] = _take_four_bits(tensors, name)
    for name in tensors.matrices(["I8"]):
        tensors.sources[name] = _take_eight_bits(tensors, name)
