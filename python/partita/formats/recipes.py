"""How each of a model's weights is made from a checkpoint's. Recipes are plain data."""

import json
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from partita.errors import Error
from partita.formats import packed
from partita.formats.checkpoint import open_checkpoint
from partita.formats.floats import as_bytes
from partita.formats.packed import Array, Encoding, Packed, Quantized
from partita.formats.tensors import DTYPES, Source, Tensors

_INVERSES = {
    "plus_one": lambda x: x.astype(np.float32) - 1,
    "negative_exp": lambda x: np.log(-x.astype(np.float32)),
}
# The type of the codes, their kind, and the largest of them.
ROUNDINGS = {"int8": ("I8", "signed", 127), "fp8": ("F8_E4M3", "e4m3", 448)}
_MOST_THREADS = 8  # Each holds a second copy of the weight that it rearranges.


def check_rounding(rounding: object) -> None:
    if rounding not in (None, *ROUNDINGS):
        raise Error(f"quantize must be {' or '.join(map(repr, ROUNDINGS))}, not {rounding!r}")


class Recipe(NamedTuple):
    """Its steps are in the order of the fields."""

    sources: Sequence[Sequence[str]]
    """The tensors in each inner list are stacked, if `is_stacked`. The results are joined."""
    is_stacked: bool = False
    axis: int = 0
    """Along which they are joined, and `rows` are taken."""
    rows: Sequence[int] | None = None
    columns: Sequence[int] | None = None
    stored_as: str | None = None
    """A function that the file has applied to the values, and that is undone."""
    is_transposed: bool = False
    shape: Sequence[int] | None = None
    rounding: str | None = None
    """Quantises a weight that is not yet, with a scale for each row."""
    rounds_columns: bool = False
    """Gives each column a scale instead, as the columns are the layer's outputs."""
    keeps_width: bool = False
    """Keeps floats as narrow as they are stored, and widens them as they are used."""


def stored_shape(recipe: Recipe, sources: Mapping[str, Source]) -> tuple[int, ...]:
    """The shape before the transposition."""
    names = [name for group in recipe.sources for name in group]
    first = sources[names[0]]
    for name in names:
        if isinstance(sources[name], Quantized) != isinstance(first, Quantized):
            raise Error(f"only one of {names[0]} and {name} is quantised")
    shapes = []
    for group in recipe.sources:
        if odd := [x for x in group if sources[x].shape != sources[group[0]].shape]:
            raise Error(f"{odd[0]} and {group[0]} have different shapes")
        shapes.append([len(group)] * recipe.is_stacked + list(sources[group[0]].shape))
    shape, axis = shapes[0], recipe.axis
    if len(shapes) == 1 and recipe.rows is None:
        return tuple(shape)
    is_by_rows = axis == len(shape) - 2 or not isinstance(first, Quantized)
    others = {(*x[:axis], *x[axis + 1 :]) for x in shapes}
    if len(others) > 1 or not is_by_rows or any(axis >= len(x) for x in shapes):
        raise Error(f"its parts of the shapes {shapes} cannot be joined or cut along axis {axis}")
    shape[axis] = sum(x[axis] for x in shapes)
    if recipe.rows is not None:
        if max(recipe.rows) >= shape[axis]:
            raise Error(f"{names[0]} has only {shape[axis]} rows")
        shape[axis] = len(recipe.rows)
    return tuple(shape)


def _packed_weight(recipe: Recipe, groups: list[list[Any]]) -> Packed:
    joined = (
        packed.join_rows([x.read() for x in parts]) if len(parts) > 1 else parts[0].read()
        for parts in zip(*groups)
    )
    weight = packed.stack(list(joined)) if recipe.is_stacked else next(joined)
    if recipe.rows is not None:
        weight = packed.take_rows(weight, np.array(recipe.rows))
    if recipe.columns is not None:
        weight = weight._replace(order=np.argsort(recipe.columns).astype(np.int32))
    return weight


def _round_rows(rounding: str, rows: Array) -> Packed:
    dtype, kind, largest = ROUNDINGS[rounding]
    values = rows.astype(np.float32)
    scales = np.abs(values).max(axis=-1, keepdims=True) / np.float32(largest)
    if not np.isfinite(scales).all():
        raise Error("it holds values that are not finite")
    values = np.divide(values, scales, out=np.zeros_like(values), where=scales > 0)
    codes = (np.rint(values) if kind == "signed" else values).clip(-largest, largest)
    return as_bytes(kind, codes.astype(DTYPES[dtype]), scales=scales, group=(1, rows.shape[-1]))


def _rounded(rounding: str, weight: Array) -> Packed:
    rows = weight.reshape(-1, weight.shape[-1])
    rounded = packed.in_pieces(weight.shape, lambda some: _round_rows(rounding, rows[some]))
    return packed.interleave(rounded)


def _plain_weight(recipe: Recipe, groups: list[list[Any]]) -> Array:
    parts = [np.stack(group) if recipe.is_stacked else group[0] for group in groups]
    weight = np.concatenate(parts, recipe.axis) if len(parts) > 1 else parts[0]
    if recipe.rows is not None:
        weight = weight.take(recipe.rows, recipe.axis)
    if recipe.columns is not None:
        weight = weight.take(recipe.columns, -1)
    if recipe.stored_as:
        weight = _INVERSES[recipe.stored_as](weight)
    if recipe.is_transposed:
        weight = weight.swapaxes(-1, -2)
    return weight if recipe.shape is None else weight.reshape(recipe.shape)


class Weight(NamedTuple):
    value: Array | Packed
    is_transposed: bool = False
    """Whether the model sees the transpose of a packed value."""


def _dense(array: Array) -> Array:
    return np.require(array, requirements=["C", "A"])


def follow_one(recipe: Recipe, sources: Mapping[str, Source]) -> Weight:
    groups = [[sources[name] for name in group] for group in recipe.sources]
    if isinstance(groups[0][0], Quantized):
        stored = _packed_weight(recipe, groups).map(lambda _, part: _dense(part))
        return Weight(packed.interleave(stored), recipe.is_transposed)
    weight = _plain_weight(recipe, groups)
    if recipe.rounding is not None:
        weight = weight.swapaxes(-1, -2) if recipe.rounds_columns else weight
        return Weight(_rounded(recipe.rounding, weight), recipe.rounds_columns)
    weight = _dense(weight)
    if recipe.keeps_width:
        return Weight(Packed(Encoding("float", 8 * weight.itemsize), weight.shape[-1], weight))
    return Weight(weight)


class Plan(NamedTuple):
    """How to make all that a model holds."""

    recipes: Mapping[str, Recipe]
    ties: Mapping[str, str]
    """For each tied weight, the one that has a recipe."""
    dtypes: Mapping[str, str]
    """Of each weight that has a recipe, as safetensors names them."""

    @property
    def text(self) -> str:
        return json.dumps(self, separators=(",", ":"))

    def follow(self, tensors: Tensors) -> dict[str, Weight]:
        def make(name: str) -> Weight:
            try:
                weight = follow_one(self.recipes[name], tensors.sources)
            except Error as error:
                first = ", ".join(group[0] for group in self.recipes[name].sources)
                raise Error(f"cannot make {name} from {first}: {error}") from None
            if not isinstance(weight.value, Packed):
                weight = Weight(weight.value.astype(DTYPES[self.dtypes[name]], copy=False))
            tensors.release_pages()
            return weight

        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_THREADS)) as pool:
            weights = dict(zip(self.recipes, pool.map(make, self.recipes)))
        return weights | {name: weights[source] for name, source in self.ties.items()}


def arrays_of(weights: Mapping[str, Weight]) -> dict[str, Array]:
    """By the names that the model has for them."""
    arrays: dict[str, Array] = {}
    for name, (value, _) in weights.items():
        arrays.update(value.parts(name) if isinstance(value, Packed) else {name: value})
    return arrays


def read_weights(path: Path, text: str) -> dict[str, Array]:
    """Follows the plan that has this text."""
    recipes, ties, dtypes = json.loads(text)
    plan = Plan({name: Recipe(*fields) for name, fields in recipes.items()}, ties, dtypes)
    return arrays_of(plan.follow(open_checkpoint(path)))
