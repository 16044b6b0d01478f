"""What a recording leaves: the calls of PyTorch's functions, in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from partita.recording.encoding import Tree
from partita.recording.symbols import TensorType

AUTOCAST_DEVICES = ("cpu", "cuda")


class Mode(NamedTuple):
    """The state of the thread that an operator's result depends on."""

    has_gradients: bool
    autocast: tuple[torch.dtype | None, ...]
    """For each of AUTOCAST_DEVICES."""

    @classmethod
    def current(cls) -> "Mode":
        has_gradients = torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
        if not torch._C._is_any_autocast_enabled():
            return _WITHOUT_AUTOCAST[has_gradients]
        dtypes = (
            torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
            for device in AUTOCAST_DEVICES
        )
        return cls(has_gradients, tuple(dtypes))


_WITHOUT_AUTOCAST = [Mode(flag, (None,) * len(AUTOCAST_DEVICES)) for flag in (False, True)]


@dataclass(frozen=True, eq=False)
class Operation:
    """A function with all of its arguments but the tensors. Equal ones are one object."""

    function: Callable[..., Any]
    name: str
    """Stands for the function in any process."""
    arguments: Tree
    """The positional ones and the keywords. Tensors are numbered as they first appear."""
    mode: Mode


class Step(NamedTuple):
    operation: Operation
    inputs: tuple[int, ...]
    """Numbers of values."""
    outputs: tuple[int, ...]
    """For the tensors in the result. One that is also an input keeps its number."""
    modules: tuple[int, ...]
    """The ids of the modules whose calls it is in, from the outermost."""
    line: tuple[str, int]
    checkpoint: int
    """Tells the calls of checkpointed functions apart. It is 0 outside them."""


class Input(NamedTuple):
    value: int
    type: TensorType
    requires_grad: bool
    is_weight: bool


@dataclass
class Tape:
    inputs: list[Input] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    spans: list[range] = field(default_factory=list)
    """The steps of each call of a module."""
    results: Sequence[int] = ()
    is_portable: bool = True
    """False if it calls an operator whose definition no library's version vouches for."""
