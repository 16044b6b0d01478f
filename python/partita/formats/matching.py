"""Finds each of a model's weights among the tensors of a folder, by transformers' own tables."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from transformers import core_model_loading as conversions
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.pytorch_utils import Conv1D

from partita.errors import Error
from partita.formats.packed import Quantized
from partita.formats.recipes import Recipe, stored_shape
from partita.formats.tensors import Source

# These say how another runtime rounds activations and caches, or are computed again.
_UNUSED = re.compile(
    r"((input|output|activation)(_global)?|[qkv]|kv|prob)_(scale|scale_ub|zero_point)|inv_freq"
)


def _cuts(size: int, count: int) -> Iterator[list[int]]:
    step = -(-size // count)
    return (list(range(start, min(start + step, size))) for start in range(0, size, step))


def _converted(
    name: str,
    converter: Any,
    keys: Mapping[str, list[str]],
    sources: Mapping[str, Source],
    wanted: Sequence[int],
) -> dict[str, Recipe]:
    """`keys` has the tensors that match each of the converter's patterns."""
    groups = [keys[pattern] for pattern in converter.source_patterns if pattern in keys]
    recipe, rank = Recipe(groups), len(wanted)
    for step in converter.operations:
        match type(step):
            case conversions.MergeModulelist if step.dim == 0:
                recipe = recipe._replace(is_stacked=True)
            case conversions.Concatenate:
                each = groups if recipe.is_stacked else [[key] for x in groups for key in x]
                recipe = recipe._replace(sources=each, axis=step.dim % rank)
            case conversions.Transpose if {step.dim0 % rank, step.dim1 % rank} == {
                rank - 2,
                rank - 1,
            }:
                fits = step.check_dims and stored_shape(recipe, sources) == tuple(wanted)
                recipe = recipe._replace(is_transposed=not fits)
            case conversions.Chunk if len(converter.operations) == 1:
                targets, axis = converter.target_patterns, step.dim % rank
                cuts = _cuts(stored_shape(recipe, sources)[axis], len(targets))
                return {
                    name.replace(targets[0], target): recipe._replace(axis=axis, rows=rows)
                    for target, rows in zip(targets, cuts)
                }
            case other:
                raise Error(f"{name} needs transformers' {other.__name__}, which is not supported")
    return {name: recipe}


def _check_unused(model: Any, key: str, name: str, source: Source) -> None:
    """A whole module may be left out, but a layer's own tensor may change what it computes."""
    owner, _, attribute = name.rpartition(".")
    try:
        is_of_layer = not any(model.get_submodule(owner).children())
    except AttributeError:
        return
    ignored = model._keys_to_ignore_on_load_unexpected or ()
    if not is_of_layer or _UNUSED.fullmatch(attribute) or any(re.search(x, name) for x in ignored):
        return
    # GPTQ gives every layer a bias.
    if attribute != "bias" or not isinstance(source, np.ndarray) or source.any():
        raise Error(f"{key} has no place in a {type(model).__name__}")


def _is_stored_transposed(model: Any, name: str, source: Source) -> bool:
    """Quantisers turn a Conv1D into an ordinary layer."""
    is_conv = isinstance(model.get_submodule(name.rpartition(".")[0]), Conv1D)
    return isinstance(source, Quantized) and (source.is_transposed or is_conv)


def match_folder(model: Any, sources: Mapping[str, Source]) -> dict[str, Recipe]:
    state, transforms = model.state_dict(), get_model_conversion_mapping(model)
    renamings = [x for x in transforms if isinstance(x, conversions.WeightRenaming)]
    converters = [x for x in transforms if isinstance(x, conversions.WeightConverter)]
    by_pattern = {pattern: x for x in converters for pattern in x.source_patterns}
    prefix = model.base_model_prefix

    recipes = {}
    gathered: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for key in sorted(sources, key=conversions.dot_natural_key):
        name, pattern = conversions.rename_source_key(key, renamings, converters, prefix, state)
        if name not in state and key in state:
            name, pattern = key, None
        if name not in state:
            _check_unused(model, key, name, sources[key])
        elif pattern is None:
            is_transposed = _is_stored_transposed(model, name, sources[key])
            recipes[name] = Recipe([[key]], is_transposed=is_transposed)
        else:
            gathered[name][pattern].append(key)
    for name, keys in gathered.items():
        converter = by_pattern[next(iter(keys))]
        recipes |= _converted(name, converter, keys, sources, state[name].shape)
    return recipes
