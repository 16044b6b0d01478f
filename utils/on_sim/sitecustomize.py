"""Replaces PyTorch's CUDA kernels as soon as a process imports it. Python runs this at start-up."""

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# The packages that have CUDA kernels.
_PACKAGES = ("torch", "bitsandbytes")


class _Watcher:
    def find_spec(self, name: str, *args: Any) -> ModuleSpec | None:
        if name not in _PACKAGES:
            return None
        # Other finders may pass the question on too, and so back to this one.
        finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, *args) for finder in finders)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_adapt(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    from simulated_cuda import registration

                    getattr(registration, f"adapt_{name}")()

            spec.loader.exec_module = execute_and_adapt  # type: ignore[method-assign]
        return spec


def _run_hidden_namesake() -> None:
    """Runs the installation's own sitecustomize, if it has one."""
    others = [path for path in sys.path if not os.path.isdir(os.path.join(path, "simulated_cuda"))]
    spec = PathFinder.find_spec(__name__, others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, _Watcher())
_run_hidden_namesake()
