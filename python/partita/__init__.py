"""Compiles a PyTorch model and a device map into one program for several GPUs."""

from partita.errors import Error
from partita.execution.history import last_report
from partita.explanation import explain
from partita.exporting import Call, export
from partita.module import compile
from partita.training.step import compile_step

__all__ = ["Call", "Error", "compile", "compile_step", "explain", "export", "last_report"]
