"""All that an engine is started from, in a form that needs no PyTorch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Weight:
    """A contiguous tensor in host memory, which the engine borrows and never writes."""

    dtype: str
    """As safetensors spells it: "BF16"."""
    shape: Sequence[int]
    address: int
    owner: object
    """Keeps the memory alive."""
    is_mapped: bool = False
    """Whether it lies unchanged in a mapped file, so that its pages may be dropped."""


@dataclass(frozen=True, kw_only=True)
class Image:
    program: bytes
    """The contents of a .ptta that was compiled with the option `steps`."""
    target: str
    name: str
    checkpoints: Sequence[Path] = ()
    """Safetensors files, indices or folders, which the runtime maps."""
    weights: Mapping[str, Weight] = field(default_factory=dict)
    """These come ahead of the checkpoints' weights of the same names."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """The program's name for each other name of a tied weight."""
    stop_tokens: Sequence[int] = ()
    text_folder: Path | None = None
    """Holds the tokenizer and the chat template."""
    text_owner: object = None
    """Keeps a temporary `text_folder` alive."""
    check_weights: Callable[[], None] = lambda: None
    """Raises an Error if borrowed weights have been written to."""
    compilations: int = 0
    """The programs that were captured and compiled to make it."""
    devices: Sequence[int] = ()
    """The GPU of each logical device. Without any, device i is GPU i."""
    memory_limits: Mapping[int, int] = field(default_factory=dict)
    """The bytes that a logical device may hold."""
