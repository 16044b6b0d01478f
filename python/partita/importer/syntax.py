"""MLIR's spelling of types, numbers and strings."""

import functools
import math
from collections.abc import Iterable

import torch

from partita.importer.registry import Unsupported

_ELEMENT_TYPES = {
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.bool: "i1",
    torch.int8: "i8",
    torch.uint8: "ui8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float8_e4m3fn: "f8E4M3FN",
    torch.float8_e5m2: "f8E5M2",
}
# MLIR writes infinity and NaN as their bits.
_INFINITY_AND_NAN = {
    torch.float8_e4m3fn: (0x7E, 0x7F),  # It saturates.
    torch.float8_e5m2: (0x7C, 0x7F),
    torch.float16: (0x7C00, 0x7E00),
    torch.bfloat16: (0x7F80, 0x7FC0),
    torch.float32: (0x7F80 << 16, 0x7FC0 << 16),
    torch.float64: (0x7FF0 << 48, 0x7FF8 << 48),
}


def element_type(dtype: torch.dtype) -> str:
    if dtype not in _ELEMENT_TYPES:
        raise Unsupported(f"on {dtype}")
    return _ELEMENT_TYPES[dtype]


@functools.lru_cache(maxsize=4096)
def quoted(text: str) -> str:
    def escape(byte: int) -> str:
        return chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\' else f"\\{byte:02X}"

    return f'"{"".join(map(escape, text.encode(errors="surrogateescape")))}"'


def symbol(name: str) -> str:
    return f"@{name if name.isascii() and name.isidentifier() else quoted(name)}"


def bracketed(items: Iterable[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


def float_literal(value: float, dtype: torch.dtype = torch.float64) -> str:
    infinity, nan = _INFINITY_AND_NAN[dtype]
    if math.isnan(value):
        return f"0x{nan:X}"
    if math.isinf(value):
        return f"0x{infinity | (value < 0) << (8 * dtype.itemsize - 1):X}"
    mantissa, marker, exponent = repr(float(value)).partition("e")
    return f"{mantissa}{'' if '.' in mantissa else '.0'}{marker}{exponent}"


def number_attribute(value: float, dtype: torch.dtype) -> str:
    """Converts as a cast does, so an integer wraps around."""
    if isinstance(value, complex):
        raise Unsupported("on a complex number")
    name = element_type(dtype)
    if dtype == torch.bool:
        return "true" if value else "false"
    if dtype.is_floating_point:
        return f"{float_literal(value, dtype)} : {name}"
    if not math.isfinite(value):
        raise Unsupported(f"with {value} as an integer")
    limits = torch.iinfo(dtype)
    return f"{(int(value) - limits.min) % (1 << limits.bits) + limits.min} : {name}"


def dense_attribute(tensor: torch.Tensor) -> str:
    elements = tensor.detach().cpu().contiguous().view(-1)
    if tensor.dtype == torch.bool:
        return f"dense<{str(tensor.tolist()).lower()}>"
    return f'dense<"0x{elements.view(torch.uint8).numpy().tobytes().hex().upper()}">'
