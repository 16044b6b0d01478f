"""`partita.export`."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from partita.errors import Error
from partita.exporting.call import Call
from partita.exporting.folder import check_replaceable, write_folder
from partita.exporting.importing import Module, import_calls
from partita.module import CompiledModule, as_module
from partita.options import Options
from partita.weights import check_against_model

__all__ = ["Call", "export", "import_model"]


def export(
    model: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    path: str | os.PathLike[str],
    device_map: Any = None,
    dynamic_shapes: Any = None,
    functions: Mapping[str, Call] | None = None,
) -> None:
    """Writes model.mlir and model.safetensors into the folder `path`.

    A function takes its call's tensors in order, and returns the result's tensors in order. What
    the model writes to, in itself or in an object such as a cache, becomes a global.

    Args:
        args, kwargs, dynamic_shapes: The example call of `@main`, as for `torch.export.export`.
        functions: In place of those, an example call for each of several functions, by name.
    """
    if functions is None:
        functions = {"main": Call(args, kwargs, dynamic_shapes=dynamic_shapes)}
    elif args or kwargs or dynamic_shapes:
        raise Error("with `functions`, each partita.Call has its own arguments and dynamic shapes")
    entries = functions.items() if isinstance(functions, Mapping) else ()
    if not entries or not all(k and isinstance(k, str) and isinstance(v, Call) for k, v in entries):
        raise Error("functions must be a dict from names to partita.Call")
    if device_map is None and isinstance(model, CompiledModule):
        device_map = model._backend.options.device_map
    options = Options(device_map=device_map, target="host")
    if options.strategy is not None:
        raise Error(f"export needs an explicit device map; the tools plan {options.strategy!r}")
    module = as_module(model)
    if options.device_map is not None:
        check_against_model(options.device_map, module)
    check_replaceable(Path(path))
    imported = import_calls(module, functions, options)
    write_folder(Path(path), imported.text, imported.checkpoint)


def import_model(model: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Module:
    """Imports one call as `@main`, and writes nothing."""
    return import_calls(model, {"main": Call(args, kwargs)}, Options(target="host"))
