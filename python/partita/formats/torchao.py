"""torchao's tensors, which its checkpoints describe in the metadata of their files."""

import json
from typing import Any

import numpy as np

from partita.errors import Error
from partita.formats import bits, floats
from partita.formats.packed import Encoding, Packed, Quantized
from partita.formats.tensors import FLOATS, Tensors, one_of


def _group_of(name: str, attributes: dict[str, Any]) -> floats.Group:
    *stack, rows, columns = attributes["block_size"]
    if any(size != 1 for size in stack):
        raise Error(f"the matrices of {name} share their scales")
    return floats.block_of([rows, columns])


def _take_bytes(tensors: Tensors, stem: str, attributes: dict[str, Any]) -> Packed:
    group = _group_of(f"{stem}qdata", attributes)
    packed = floats.take_bytes(tensors, f"{stem}qdata", f"{stem}scale", [group])
    zeros = tensors.take_if_any(name := f"{stem}zero_point", ["I8"])
    if zeros is None or not zeros.any():
        return packed
    return packed._replace(zeros=floats.fit_groups(name, zeros, packed.shape, [group])[0])


def _take_eight_bits(tensors: Tensors, stem: str, attributes: dict[str, Any]) -> Quantized:
    return Quantized.as_stored(_take_bytes(tensors, stem, attributes))


def _take_unpacked(tensors: Tensors, stem: str, attributes: dict[str, Any]) -> Quantized:
    """Each code takes a byte in the file, however few bits it has."""
    wide = _take_bytes(tensors, stem, attributes)
    rows = wide.codes.reshape(-1, wide.columns)

    def read() -> Packed:
        signed = rows.view(np.int8)
        width = max(int(signed.max()), ~int(signed.min()), 1).bit_length() + 1
        if width > 4:
            return wide
        packed = bits.from_values(wide.shape, 4, lambda some: rows[some] + np.uint8(8))
        return wide._replace(encoding=Encoding("unsigned", 4, 8), codes=packed.codes)

    return Quantized(wide.shape, read)


def _take_four_bits(tensors: Tensors, stem: str, attributes: dict[str, Any]) -> Quantized:
    """Its codes are signed, its zero points are offsets, and groups go down the rows of both."""
    codes = tensors.take(f"{stem}qdata", ["I8", "U8"], (None, None), (None, None, None))
    *stack, rows, columns = shape = (*codes.shape[:-1], 2 * codes.shape[-1])
    size = one_of(f"group of {stem}qdata", _group_of(stem, attributes)[1], range(1, columns + 1))
    by_groups = (*stack, -(-columns // size), rows)
    stored = [tensors.take(stem + x, FLOATS, by_groups) for x in ("scale", "zero_point")]

    def read() -> Packed:
        scales, offsets = (x.swapaxes(-1, -2).copy() for x in stored)
        encoding, unsigned = Encoding("unsigned", 4, 8), codes.view(np.uint8) ^ 0x88
        return Packed(encoding, columns, unsigned, scales=scales, offsets=offsets, group=(1, size))

    return Quantized(shape, read)


_TAKERS = {
    "Float8Tensor": _take_eight_bits,
    "Int8Tensor": _take_eight_bits,
    "IntxUnpackedToInt8Tensor": _take_unpacked,
    "Int4Tensor": _take_four_bits,
}


def take_tensor(tensors: Tensors, stem: str, kind: str, attributes: dict[str, Any]) -> Quantized:
    """The name of each of its parts starts with `stem`."""
    take = _TAKERS[one_of("torchao tensor", kind, _TAKERS)]
    if f"{stem}act_pre_scale" in tensors:
        raise Error(f"{stem}act_pre_scale scales a layer's inputs, which is not supported")
    for unused in ("act_quant_scale", "act_quant_zero_point"):
        tensors.sources.pop(stem + unused, None)
    return take(tensors, stem, attributes)


def read_torchao(settings: dict[str, Any], tensors: Tensors) -> None:
    if "tensor_names" not in tensors.metadata:
        raise Error("its files lack torchao's metadata")
    for name, text in tensors.metadata.items():
        layer, _, attribute = name.rpartition(".")
        if not layer:
            continue
        try:
            if (found := json.loads(text))["_type"] == "Tensor":
                continue
            stem = f"{layer}._{attribute}_"
            if missing := [x for x in found["_tensor_data_names"] if stem + x not in tensors]:
                raise Error(f"{stem}{missing[0]} is missing")
            tensors.sources[name] = take_tensor(tensors, stem, found["_type"], found["_data"])
        except (ValueError, KeyError) as error:
            raise Error(f"torchao's metadata of {name} is malformed") from error
