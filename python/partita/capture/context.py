"""Tells code in other libraries whether it runs within one of Partita's captures."""

import contextlib
import gc
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch._dynamo.eval_frame import skip_code

from partita.capture import dynamo
from partita.progress import showing_progress

recording = ContextVar("recording", default=False)
"""Set while the recorder runs the model's Python, on tensors that stand in for the real ones."""

capturing = ContextVar("capturing", default=False)
"""Set during all of such a capture, and whenever Partita runs AOTAutograd."""

checkpoint_handler: ContextVar[Callable[..., Any] | None] = ContextVar(
    "checkpoint_handler", default=None
)
"""If set, it takes the calls of `torch.utils.checkpoint.checkpoint`, with their arguments."""


@contextlib.contextmanager
def capturing_model() -> Iterator[None]:
    """A collection would run finalisers in the midst of a recording, and takes long."""
    collects, token = gc.isenabled(), capturing.set(True)
    gc.disable()
    try:
        with showing_progress("capturing the model"):
            yield
    finally:
        capturing.reset(token)
        if collects:
            gc.enable()


class RecordAgain(BaseException):
    """Asks the recorder to undo what it has recorded, to call `action`, and to start again.

    It is no `Exception`, so that the model's code lets it pass.
    """

    def __init__(self, action: Callable[[], object]) -> None:
        super().__init__()
        self.action = action


def own_backend(wrapper: Any) -> Any:
    """The back end within what torch.compile made of it, if it is one of Partita's."""
    backend = getattr(wrapper, "compiler_fn", None)
    return backend if str(getattr(backend, "__module__", "")).startswith("partita.") else None


@torch.compiler.assume_constant_result
def is_tracing_for_partita() -> bool:
    return capturing.get() or own_backend(dynamo.current_wrapper()) is not None


def device_for_fakes() -> torch.device | None:
    """The one device on which tracing is to see every tensor, if there is one."""
    device = dynamo.fake_device.get()
    if device is None and (backend := own_backend(dynamo.current_wrapper())):
        device = backend.device_for_trace()
    return device


def takes_traced_form() -> bool:
    """For a function that models call: whether to run the form of it that Partita can capture."""
    if torch.compiler.is_dynamo_compiling():
        return bool(is_tracing_for_partita())
    return recording.get()


# Traced as a frame of its own, it would answer for a caller that Dynamo has left to Python.
skip_code(takes_traced_form.__code__)
