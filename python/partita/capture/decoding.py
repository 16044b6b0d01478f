"""A packed weight's values, as one op that the compiler fuses into whatever reads them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from partita.formats.bits import HIGH_BITS
from partita.formats.packed import INTERLEAVED_ROWS, Packed

_FLOATS = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2, "e8m0": torch.float8_e8m0fnu}


def _unpack(rows: Tensor, bits: int, count: int, high_first: bool = False) -> Tensor:
    shifts = range(0, 8, bits)[:: -1 if high_first else 1]
    fields = [rows >> shift & (1 << bits) - 1 for shift in shifts]
    return torch.stack(fields, dim=-1).flatten(-2)[..., :count]


def _by_rows(part: Tensor) -> Tensor:
    """Undoes `packed.interleave`."""
    return part.unflatten(-1, (INTERLEAVED_ROWS, -1)).transpose(-3, -2).flatten(-2).flatten(-3, -2)


def _entries(weight: Packed) -> Tensor:
    kind, bits = weight.encoding.kind, weight.encoding.bits
    codes = _by_rows(weight.codes) if weight.is_interleaved else weight.codes
    if kind in _FLOATS:
        return torch.Tensor.float(codes.view(_FLOATS[kind]))
    low = bits - HIGH_BITS.get(bits, 0)
    codes = _unpack(codes, low, weight.columns, weight.encoding.high_first)
    if weight.high is not None:
        high = _by_rows(weight.high) if weight.is_interleaved else weight.high
        words = _unpack(high, bits - low, weight.columns)
        words = words.unflatten(-1, (-1, 4, low // (bits - low), 8 // low))
        codes = codes | words.transpose(-3, -2).flatten(-4) << low
    if kind == "table":
        return torch.Tensor.float(weight.table)[codes.int()]
    if kind == "signed":
        codes = (codes << 8 - bits).view(torch.int8) >> 8 - bits
    return codes.float() - weight.encoding.bias


def _values(weight: Packed | Tensor) -> Tensor:
    if isinstance(weight, Tensor):
        return weight.float()
    if weight.encoding.kind == "float":
        return _values(weight.codes)
    values = _entries(weight)

    def spread(part: Any) -> Tensor:
        part = _by_rows(part) if len(part.shape) > values.dim() else part
        rows = _values(part).repeat_interleave(weight.group[0], -2)[..., : values.shape[-2], :]
        return rows.repeat_interleave(weight.group[1], -1)[..., : weight.columns]

    if weight.zeros is not None:
        values = values - spread(weight.zeros)
    if weight.scales is not None:
        scales = spread(weight.scales)
        values = values / scales if weight.encoding.divides else values * scales
    if weight.encoding.factor != 1:
        values = values * weight.encoding.factor
    return values if weight.offsets is None else values + spread(weight.offsets)


@torch.library.custom_op("partita::decode", mutates_args=())
def decode(parts: Sequence[Tensor], layout: str, dtype: torch.dtype) -> Tensor:
    """`layout` is a `Packed.layout`, which says what the parts are. Columns stay as stored."""
    values = _values(Packed.from_layout(layout, parts))
    return values.to(dtype, copy=values is parts[0]).contiguous()


@decode.register_fake
def _allocate_result(parts: Sequence[Tensor], layout: str, dtype: torch.dtype) -> Tensor:
    return parts[0].new_empty(Packed.from_layout(layout, parts).shape, dtype=dtype)


OPERATOR = torch.ops.partita.decode.default
