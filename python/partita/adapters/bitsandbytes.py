"""Traces bitsandbytes' Linear4bit as one op, and names and checks its quantisation state.

A layer behaves as before, except while it is traced for Partita. Nothing here imports bitsandbytes.
"""

import contextlib
import functools
import math
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from partita.capture.context import takes_traced_form
from partita.capture.dynamo import ComptimeContext, comptime, mark_static, traced_local
from partita.capture.quantized import quantized_linear
from partita.errors import Error, warn


def _layers(model: nn.Module) -> Iterator[tuple[str, Any]]:
    """Each 4-bit layer, after the name of its weight."""
    if package := sys.modules.get("bitsandbytes"):
        for name, module in model.named_modules(remove_duplicate=False):
            if isinstance(module, package.nn.Linear4bit):
                yield f"{name}.weight".lstrip("."), module


def is_packed_weight(tensor: Tensor) -> bool:
    package = sys.modules.get("bitsandbytes")
    return package is not None and isinstance(tensor, package.nn.Params4bit)


def _state_of(layer: Any) -> Any:
    """A weight that has been replaced, as FSDP does, leaves its state with the layer."""
    state = getattr(layer.weight, "quant_state", None)
    return layer.quant_state if state is None else state


def _is_repacked(state: Any) -> bool:
    """With AVX512-BF16, an eager call in eval mode changes the layout for a kernel of its own."""
    # The scales are then a matrix. Guarding only on that spares calls the state's `__getattr__`.
    return state.absmax.dim() == 2 and bool(getattr(state, "packing_format_for_cpu", False))


def _tensors_of(state: Any) -> dict[str, Any]:
    """By the names that they have in a checkpoint, in the order of `quantized_linear`."""
    tensors = {"absmax": state.absmax, "quant_map": state.code}
    if state.nested:
        tensors["nested_absmax"] = None if state.state2 is None else state.state2.absmax
        tensors["nested_quant_map"] = None if state.state2 is None else state.state2.code
        tensors["nested_offset"] = state.offset
    return tensors


def quantization_state(model: nn.Module) -> dict[str, Tensor]:
    """The tensors that belong to 4-bit weights, and are neither parameters nor buffers."""
    return {
        f"{name}.{key}": tensor
        for name, layer in _layers(model)
        if (state := _state_of(layer)) is not None
        for key, tensor in _tensors_of(state).items()
        if isinstance(tensor, Tensor)
    }


# Checks.


def _count_blocks(name: str, elements: int, size: Any) -> int:
    if not isinstance(size, int) or size < 1:
        raise Error(f"{name} has the block size {size!r}")
    return -(-elements // size)


def _check_layer(name: str, layer: Any, state: Any) -> None:
    if state is None:
        raise Error(
            f"{name} has no quantisation state; move the layer to a device to quantise it, or load "
            "it with its scales"
        )
    shape = [layer.out_features, layer.in_features]
    if list(state.shape or ()) != shape:
        raise Error(
            f"{name} is {shape}, but its quantisation state is for {list(state.shape or ())}"
        )
    size, stored = (math.prod(shape) + 1) // 2, layer.weight.numel() * layer.weight.element_size()
    if stored != size:
        raise Error(f"{name} has {stored} bytes, but {shape} in 4 bits takes {size}")

    tensors = _tensors_of(state)
    for key, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise Error(f"{name}.{key} is missing")
    blocks = _count_blocks(name, math.prod(shape), state.blocksize)
    counts = {"absmax": blocks, "quant_map": 16, "nested_quant_map": 256, "nested_offset": 1}
    if state.nested:
        counts["nested_absmax"] = _count_blocks(f"{name}.absmax", blocks, state.state2.blocksize)
    for key, tensor in tensors.items():
        if tensor.numel() != counts[key]:
            raise Error(
                f"{name}.{key} has {tensor.numel()} elements, but a weight of {shape} in blocks of "
                f"{state.blocksize} needs {counts[key]}"
            )
        holds_codes = key == "absmax" and state.nested
        if not (tensor.dtype == torch.uint8 if holds_codes else tensor.is_floating_point()):
            wanted = "torch.uint8" if holds_codes else "floating point"
            raise Error(f"{name}.{key} is {tensor.dtype}, but must be {wanted}")


def check_quantization(model: nn.Module) -> None:
    repacked = []
    for name, layer in _layers(model):
        _check_layer(name, layer, state := _state_of(layer))
        repacked += [name] * _is_repacked(state)
    if repacked:
        warn(
            f"an eager call has repacked {repacked[0]} for bitsandbytes' CPU kernel, and every "
            "call must now undo that; compile a model that has not run in eval mode"
        )


# Tracing.


def _undo_repacking(weight: Tensor, state: Any) -> list[Tensor]:
    """Repacked, 32 bytes hold two columns of 32 rows, the first 16 in their low halves."""
    rows, columns = state.shape
    even, odd = weight.view(rows // 32, columns // 2, 16, 2).unbind(-1)
    codes = torch.cat([even << 4 | odd & 0x0F, even & 0xF0 | odd >> 4], dim=-1)
    return [codes.transpose(1, 2).reshape(rows, -1), state.absmax.T.float(), state.code]


def _forward(layer: Any, state: Any, x: Tensor) -> Tensor:
    """Unlike the layer's own, this changes neither its compute dtype nor its bias."""
    follows_input = not layer.compute_type_is_set and x.dtype != torch.float16
    dtype = x.dtype if follows_input else layer.compute_dtype or x.dtype
    bias = None if layer.bias is None else layer.bias.to(dtype)
    weight, blocks = [layer.weight, *_tensors_of(state).values()], [state.blocksize]
    if _is_repacked(state):
        weight = _undo_repacking(layer.weight, state)
    elif state.nested:
        blocks.append(state.state2.blocksize)
    shape = [layer.out_features, layer.in_features]
    result: Tensor = quantized_linear(
        x.to(dtype), weight, bias, shape, blocks, state.dtype or dtype, False
    )
    return result.to(x.dtype)


def _fix_sizes(context: ComptimeContext) -> None:
    for tensor in quantization_state(traced_local(context, "layer")).values():
        mark_static(tensor)


def _traced_forward(layer: Any, x: Tensor) -> Tensor:
    comptime(_fix_sizes)
    state = _state_of(layer)
    if state is None or any(tensor is None for tensor in _tensors_of(state).values()):
        # Tracing goes on to the back end, which knows the layer's name, and refuses it.
        return x.new_zeros(*x.shape[:-1], layer.out_features)
    return _forward(layer, state, x)


def renew_hooked_forwards(model: nn.Module) -> None:
    """A hook that accelerate added before Partita's first compilation keeps the old method."""
    for _, layer in _layers(model):
        kept = getattr(vars(layer).get("_old_forward"), "__func__", None)
        if kept and kept is getattr(type(layer).forward, "__wrapped__", None):
            layer._old_forward = types.MethodType(type(layer).forward, layer)


def renew_traced_forward(context: ComptimeContext) -> None:
    renew_hooked_forwards(traced_local(context, "module"))


def adapt_forward(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def forward(self: Any, x: Tensor) -> Any:
        if takes_traced_form():
            return _traced_forward(self, x)
        return original(self, x)

    return forward


@contextlib.contextmanager
def layers_exportable(model: nn.Module) -> Iterator[None]:
    """torch.export replaces each weight by a fake that has lost its state."""
    with contextlib.ExitStack() as undo:
        for _, layer in _layers(model):
            if "forward" in vars(layer):
                undo.callback(setattr, layer, "forward", layer.forward)
            else:
                undo.callback(delattr, layer, "forward")
            layer.forward = functools.partial(_forward, layer, _state_of(layer))
        yield
