"""Checks a model's recipes against it, and settles its ties, dtypes and what is rounded."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from partita.errors import Error
from partita.formats.packed import Quantized
from partita.formats.recipes import Plan, Recipe, stored_shape
from partita.formats.tensors import DTYPE_NAMES, DTYPES, FLOATS, Source


def dtype_name(dtype: torch.dtype) -> str:
    """As safetensors spells it."""
    return next(name for name, x in DTYPES.items() if f"torch.{x.name}" == str(dtype))


def owner_of(model: nn.Module, name: str) -> tuple[Any, str]:
    path, _, attribute = name.rpartition(".")
    return model.get_submodule(path), attribute


def _is_multiplied(model: nn.Module, name: str) -> bool:
    module, attribute = owner_of(model, name)
    if isinstance(module, nn.Linear | Conv1D):
        return attribute == "weight"
    return hasattr(module, "is_transposed") and getattr(module, attribute).dim() == 3


def with_rounding(model: Any, name: str, recipe: Recipe, rounding: str) -> Recipe:
    """Embeddings, the head and routers are the most sensitive, and stay as they are."""
    module, _ = owner_of(model, name)
    parent, _ = owner_of(model, name.rpartition(".")[0])
    is_router = hasattr(parent, "experts") and module is not parent.experts
    if not _is_multiplied(model, name) or is_router or module is model.get_output_embeddings():
        return recipe
    by_columns = isinstance(module, Conv1D) or getattr(module, "is_transposed", False)
    return recipe._replace(rounding=rounding, rounds_columns=by_columns)


def _check(name: str, recipe: Recipe, sources: Mapping[str, Source], wanted: torch.Tensor) -> None:
    keys = [key for group in recipe.sources for key in group]
    shape = list(stored_shape(recipe, sources))
    if recipe.is_transposed:
        shape[-2:] = reversed(shape[-2:])
    if recipe.shape is not None and np.prod(shape) == np.prod(recipe.shape):
        shape = shape if isinstance(sources[keys[0]], Quantized) else list(recipe.shape)
    if shape != list(wanted.shape):
        origin = keys[0] + f" and {len(keys) - 1} more" * (len(keys) > 1)
        raise Error(f"{name} must have the shape {list(wanted.shape)}, but {origin} gives {shape}")
    for key in keys if wanted.is_floating_point() else ():
        dtype = DTYPE_NAMES[x.dtype] if isinstance(x := sources[key], np.ndarray) else "F32"
        if dtype not in (*FLOATS, "F64"):
            raise Error(f"{key} is of the type {dtype}, but nothing says how it is quantised")


def _ties(model: Any, recipes: dict[str, Recipe], sources: Mapping[str, Source]) -> dict[str, str]:
    """As in transformers, either of two may be stored, and two that differ are not tied."""
    ties = {}
    for target, source in model.all_tied_weights_keys.items():
        if source not in recipes and target in recipes:
            recipes[source] = recipes.pop(target)
        if target in recipes:
            pair: list[Any] = [sources[recipes[x].sources[0][0]] for x in (target, source)]
            if any(isinstance(x, Quantized) for x in pair) or not np.array_equal(*pair):
                continue
            del recipes[target]
        if source in recipes:
            ties[target] = source
    return ties


def _dtypes(model: Any) -> dict[str, torch.dtype]:
    kept = model._get_dtype_plan(model.config.dtype)
    return {
        name: next((kept[x] for x in kept if re.search(x.replace("*", ".*"), name)), weight.dtype)
        for name, weight in model.state_dict().items()
    }


def make_plan(
    model: Any,
    recipes: dict[str, Recipe],
    sources: Mapping[str, Source],
    rounding: str | None,
) -> Plan:
    state, dtypes = model.state_dict(), _dtypes(model)
    for name, recipe in recipes.items():
        _check(name, recipe, sources, state[name])
    ties = _ties(model, recipes, sources)
    if missing := [name for name in state if name not in recipes and name not in ties]:
        raise Error(
            f"{missing[0]} is missing" + f", and {len(missing) - 1} more" * (len(missing) > 1)
        )

    is_quantized = any(isinstance(source, Quantized) for source in sources.values())
    if rounding and is_quantized:
        raise Error(f"it is quantised already; leave out quantize={rounding!r}")
    for name, recipe in recipes.items() if rounding or is_quantized else ():
        source = sources[recipe.sources[0][0]]
        is_matrix = _is_multiplied(model, name) or isinstance(
            owner_of(model, name)[0], nn.Embedding
        )
        is_narrow = isinstance(source, np.ndarray) and source.itemsize < dtypes[name].itemsize
        recipe = recipe._replace(keeps_width=is_matrix and is_narrow)
        recipes[name] = with_rounding(model, name, recipe, rounding) if rounding else recipe
    return Plan(recipes, ties, {name: dtype_name(dtypes[name]) for name in recipes})
