"""Replaces PyTorch's CUDA kernels as soon as a process imports it. Python runs this at start-up."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


class _TorchFinder:
    def find_spec(self, name: str, *args: Any) -> ModuleSpec | None:
        if name != "torch":
            return None
        finders = (finder for finder in sys.meta_path if not isinstance(finder, _TorchFinder))
        spec = next(filter(None, (finder.find_spec(name, *args) for finder in finders)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_install(module: ModuleType) -> None:
                execute(module)
                from simulated_cuda.registration import install

                install()

            spec.loader.exec_module = execute_and_install  # type: ignore[method-assign]
        return spec


def _run_hidden_namesake() -> None:
    """Runs the installation's own sitecustomize, if it has one."""
    others = [path for path in sys.path if not os.path.isdir(os.path.join(path, "simulated_cuda"))]
    spec = PathFinder.find_spec(__name__, others)
    if spec and spec.loader:
        from importlib.util import module_from_spec

        spec.loader.exec_module(module_from_spec(spec))


sys.meta_path.insert(0, _TorchFinder())
_run_hidden_namesake()
