"""Compiles a PyTorch model and a device map into one program for several GPUs."""

import importlib
import sys
from typing import TYPE_CHECKING

from partita.errors import Error

if TYPE_CHECKING:
    from partita.engine import Engine
    from partita.execution.history import last_report
    from partita.explanation import explain
    from partita.exporting import Call, export
    from partita.formats import from_pretrained
    from partita.module import compile
    from partita.training.step import compile_step

__all__ = [
    "Call",
    "Engine",
    "Error",
    "compile",
    "compile_step",
    "explain",
    "export",
    "from_pretrained",
    "last_report",
]

# PyTorch takes seconds to import, and a saved engine does without it.
_HOMES = {
    "Call": "partita.exporting",
    "Engine": "partita.engine",
    "compile": "partita.module",
    "compile_step": "partita.training.step",
    "explain": "partita.explanation",
    "export": "partita.exporting",
    "from_pretrained": "partita.formats",
    "last_report": "partita.execution.history",
}


def _load(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})


if not TYPE_CHECKING:  # Or a checker would accept any name.
    __getattr__ = _load

# This also gives the back end's name to accelerate, and to PyTorch if Partita is not installed.
if sys.modules.get("torch"):
    for _name in _HOMES:
        _load(_name)
