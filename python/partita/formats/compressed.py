"""compressed-tensors. A layer's tensors say whether it is quantised, and its group says how."""

import functools
import re
from typing import Any

import numpy as np

from partita.errors import Error
from partita.formats import bits, floats
from partita.formats.packed import Array, Packed, Quantized
from partita.formats.tensors import FLOATS, Tensors, one_of, size_in

_Scheme = dict[str, Any]
_FORMATS = (
    *("pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "mixed-precision"),
    *("nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized", "dense"),
)


def _group_of(scheme: _Scheme) -> floats.Group:
    strategies = "tensor", "channel", "group", "tensor_group", "block"
    match one_of("compressed-tensors strategy", scheme.get("strategy"), strategies):
        case "tensor":
            return floats.BY_TENSOR
        case "channel":
            return floats.BY_CHANNEL
        case "block":
            return floats.block_of(scheme.get("block_structure"))
    return 1, size_in(scheme, "group_size")


def _take_zeros(tensors: Tensors, name: str, shape: tuple[int, ...], width: int) -> Array:
    """Signed. They are packed down the rows, except by older releases."""
    zeros = tensors.take(name, ["I8", "I32"])
    if zeros.dtype == np.int8:
        return floats.fit_groups(name, zeros, shape, [(1, 1)])[0]
    packed_shape = (*shape[:-2], -(-shape[-2] * width // 32), shape[-1])
    words = floats.fit_groups(name, zeros, packed_shape, [(1, 1)])[0].swapaxes(-1, -2)
    unsigned = bits.unpack(words, width, shape[-2]).swapaxes(-1, -2)
    return np.ascontiguousarray(unsigned - np.uint8(1 << width - 1)).view(np.int8)


def _take_order(tensors: Tensors, name: str, columns: int, size: int) -> Array | None:
    groups = tensors.take_if_any(f"{name}_g_idx", ["I32", "I64"], [columns])
    is_unset = groups is not None and (groups == -1).all()
    return None if is_unset else bits.sorting_order(f"{name}_g_idx", groups, size)


def _take_packed_integers(tensors: Tensors, name: str, scheme: _Scheme) -> Quantized:
    width = one_of("number of bits", scheme.get("num_bits"), range(1, 9))
    shape = tuple(tensors.take(f"{name}_shape", ["I64", "I32"], [2], [3]).tolist())
    words = tensors.take(f"{name}_packed", ["I32"], (*shape[:-1], -(-shape[-1] * width // 32)))
    stored = tensors.take(f"{name}_scale", FLOATS)
    scales, group = floats.fit_groups(f"{name}_scale", stored, shape, [_group_of(scheme)])
    order, zeros = _take_order(tensors, name, shape[-1], group[1]), None
    if not scheme.get("symmetric", True):
        signed = _take_zeros(tensors, f"{name}_zero_point", scales.shape, width)
        zeros = signed.view(np.uint8) + np.uint8(1 << width - 1)

    def read() -> Packed:
        packed = bits.from_words(words, width, shape[-1], order)
        encoding = packed.encoding._replace(bias=1 << width - 1 if zeros is None else 0)
        return packed._replace(encoding=encoding, zeros=zeros, scales=scales, group=group)

    return Quantized(shape, read)


def _take_bytes(tensors: Tensors, name: str, scheme: _Scheme) -> Packed:
    packed = floats.take_bytes(tensors, name, f"{name}_scale", [_group_of(scheme)])
    if not scheme.get("symmetric", True):
        zeros = _take_zeros(tensors, f"{name}_zero_point", packed.scales.shape, 8)
        packed = packed._replace(zeros=zeros)
    if (order := _take_order(tensors, name, packed.columns, packed.group[1])) is None:
        return packed
    return packed._replace(codes=packed.codes.take(order, axis=-1), order=order)


def _take_weight(tensors: Tensors, name: str, scheme: _Scheme) -> Quantized:
    kind = one_of("compressed-tensors type", scheme.get("type"), ("int", "float"))
    if f"{name}_packed" not in tensors:
        return Quantized.as_stored(_take_bytes(tensors, name, scheme))
    if kind == "int":
        return _take_packed_integers(tensors, name, scheme)
    one_of("number of bits of a packed float", scheme.get("num_bits"), [4])
    names = [f"{name}_{part}" for part in ("packed", "scale", "global_scale")]
    if one_of("group size of 4-bit floats", scheme.get("group_size"), (16, 32)) == 16:
        return Quantized.as_stored(floats.take_nvfp4(tensors, names, divides=True))
    codes = tensors.take(names[0], ["U8"], (None, None), (None, None, None))
    return Quantized.as_stored(floats.take_mxfp4(tensors, codes, names[1]))


@functools.cache
def _pattern(target: str) -> re.Pattern[str]:
    try:
        return re.compile(target.removeprefix("re:"))
    except re.error as error:
        raise Error(f"the target {target!r} is no regular expression: {error}") from error


def _schemes_for(layer: str, schemes: dict[str, _Scheme]) -> list[_Scheme]:
    """Names come before patterns. A checkpoint tells neither classes nor later renamings."""
    if layer in schemes:
        return [schemes[layer]]
    patterns = (x for x in schemes if x.startswith("re:") and _pattern(x).match(layer))
    if (first := min(patterns, default=None)) is not None:
        return [schemes[first]]
    return list({id(scheme): scheme for scheme in schemes.values()}.values())


def _check_settings(settings: dict[str, Any]) -> None:
    for part in (settings, *(settings.get("config_groups") or {}).values()):
        one_of("compressed-tensors format", part.get("format") or "dense", _FORMATS)
    sparsity = settings.get("sparsity_config") or {}
    one_of("sparse format", sparsity.get("format", "dense"), ["dense"])
    for group in ((settings.get("transform_config") or {}).get("config_groups") or {}).values():
        for use in group.get("apply", ()):
            one_of("place of a transform", use.get("location"), ("weight_input", "weight_output"))


def _take_with_any(tensors: Tensors, name: str, schemes: list[_Scheme]) -> Quantized:
    """Schemes that fit the same tensors also decode them alike."""
    suffixes = "", "_packed", "_shape", "_scale", "_global_scale", "_zero_point", "_g_idx"
    own = {name + x: tensors.sources.pop(name + x) for x in suffixes if name + x in tensors}
    errors = []
    for scheme in schemes:
        trial = Tensors()
        trial.sources = dict(own)
        try:
            weight = _take_weight(trial, name, scheme)
            zeros = trial.take_if_any(f"{name}_zero_point", ["I8", "F8_E4M3", *FLOATS])
            if zeros is not None and zeros.any():
                raise Error(f"{name}_zero_point is not zero, but its scheme is symmetric")
            if trial.sources:
                raise Error(f"{min(trial.sources)} is no part of the scheme of {name}")
            return weight
        except Error as error:
            errors.append(error)
    raise errors[0] if errors else Error(f"{name} is quantised, but no group targets its layer")


def read_compressed(settings: dict[str, Any], tensors: Tensors) -> None:
    _check_settings(settings)
    schemes = {
        target: group["weights"]
        for group in (settings.get("config_groups") or {}).values()
        for target in group.get("targets", ())
        if group.get("weights")
    }
    for name in [*tensors.stems("_packed"), *tensors.matrices(floats.BYTE_KINDS)]:
        candidates = _schemes_for(name.removesuffix(".weight"), schemes)
        tensors.sources[name] = _take_with_any(tensors, name, candidates)
