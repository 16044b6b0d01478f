"""Lets Dynamo trace the parts of transformers that it cannot, and reads a model's `tp_plan`."""

import functools
import re
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from partita.capture.context import RecordAgain, takes_traced_form
from partita.capture.dynamo import ComptimeContext, comptime, trace_again, traced_local

_CAPTURING = "transformers.utils.output_capturing"


def _install_traced_hooks(context: ComptimeContext) -> None:
    model = traced_local(context, "model")
    if not getattr(model, "_output_capturing_hooks_installed", False):
        sys.modules[_CAPTURING].maybe_install_capturing_hooks.__wrapped__(model)
        trace_again()


def adapt_capturing(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def install(model: nn.Module) -> None:
        if takes_traced_form():
            comptime(_install_traced_hooks)
            if not getattr(model, "_output_capturing_hooks_installed", False):
                raise RecordAgain(functools.partial(original, model))
        original(model)

    return install


def adapt_text_config(original: Callable[..., Any]) -> Callable[..., Any]:
    decoder_configs: dict[int, Any] = {}

    def copy_outside_trace(context: ComptimeContext) -> None:
        config = traced_local(context, "config")
        current = original(config, decoder=True)
        if decoder_configs.get(id(config)) != current:
            decoder_configs[id(config)] = current
            weakref.finalize(config, decoder_configs.pop, id(config), None)
            trace_again()

    @functools.wraps(original)
    def get_text_config(config: Any, decoder: Any = None, encoder: Any = None) -> Any:
        is_copied = decoder and not encoder and config.is_encoder_decoder
        if is_copied and torch.compiler.is_dynamo_compiling() and takes_traced_form():
            comptime(copy_outside_trace)
            return decoder_configs[id(config)]
        return original(config, decoder, encoder)

    return get_text_config


def planned_splits(model: nn.Module) -> dict[str, int]:
    """The dimension along which the model's own plan for tensor parallelism cuts each weight."""
    plan = getattr(model, "tp_plan", None) or {}
    splits: dict[str, int] = {}
    for name, module in model.named_modules():
        style = str(plan.get(re.sub(r"(?<=\.)\d+(?=\.|$)", "*", name), plan.get(name)))
        weight = f"{name}.weight_codes" if "weight_codes" in module._buffers else f"{name}.weight"
        if isinstance(module, nn.Linear) and style.startswith("colwise"):
            splits |= {weight: 0, f"{name}.bias": 0}
        elif isinstance(module, nn.Linear) and style.startswith("rowwise"):
            splits[weight] = 1
    return splits
