"""What replaces parts of fake tensors. Each function takes the original, and returns its
replacement.
"""

import contextvars
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch

from partita.capture.context import device_for_fakes, is_tracing_for_partita
from partita.importer.rules.cuda import WITHOUT_FAKE_KERNEL

Function = Callable[..., Any]

_is_inside_op = contextvars.ContextVar("is_inside_op", default=False)


def made_on_one_device(original: Function) -> Function:
    @functools.wraps(original)
    def dispatch(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # An op's result must follow from its arguments, by which every trace finds it in a cache.
        if _is_inside_op.get():
            return original(mode, op, types, args, kwargs or {})
        named = kwargs.get("device") if kwargs else None
        is_real = named is not None and torch.device(named).type != "meta"
        if is_real and (device := device_for_fakes()):
            kwargs = {k: v for k, v in kwargs.items() if k != "pin_memory"} | {"device": device}
        token = _is_inside_op.set(True)
        try:
            return original(mode, op, types, args, kwargs or {})
        finally:
            _is_inside_op.reset(token)

    return dispatch


def described_on_one_device(original: Function) -> Function:
    """Guards still see the real devices."""

    @functools.wraps(original)
    def describe(*args: Any, **kwargs: Any) -> Any:
        description = original(*args, **kwargs)
        device = device_for_fakes()
        if device is None or (description.ndim == 0 and description.device.type == "cpu"):
            return description
        return dataclasses.replace(description, device=device)

    return describe


def with_missing_kernels(original: Function) -> Function:
    """`torch.library.register_fake` would give them to other back ends too."""

    @functools.wraps(original)
    def dispatch(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op in WITHOUT_FAKE_KERNEL and is_tracing_for_partita():
            with mode:
                return WITHOUT_FAKE_KERNEL[op](*args, **kwargs or {})
        return original(mode, op, types, args, kwargs or {})

    return dispatch


def allowing_trained_bases(original: Function) -> Function:
    """Dynamo makes an input's fake at its first use, by when a write may have trained its base."""

    @functools.wraps(original)
    def check(assert_eq: Any, real: Any, fake: Any, **options: Any) -> None:
        is_trained_since = fake._is_view() and fake.requires_grad and not real.requires_grad
        if not (is_trained_since and is_tracing_for_partita()):
            original(assert_eq, real, fake, **options)

    return check
