"""Finds each of a model's weights in a GGUF file, and undoes what llama.cpp's converter did."""

import re
from collections.abc import Mapping
from typing import Any

import gguf
import numpy as np
import torch

from partita.errors import Error
from partita.formats.gguf.header import Header
from partita.formats.packed import Array
from partita.formats.recipes import Recipe
from partita.formats.tensors import Source

# The names that the `gguf` package does not find, or finds wrongly.
_RENAMED = {
    "mlp.experts.gate_up_proj": "ffn_gate_up_exps.weight",
    "mlp.experts.gate_up_proj_bias": "ffn_gate_up_exps.bias",
    "mlp.experts.down_proj_bias": "ffn_down_exps.bias",
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "router.scale": "ffn_gate_inp.scale",
    "router.per_expert_scale": "ffn_down_exps.scale",
}
# Tensors that a file may hold either apart or joined along their rows.
_JOINED = {
    "ffn_gate_up_exps": ("ffn_gate_exps", "ffn_up_exps"),
    "attn_qkv": ("attn_q", "attn_k", "attn_v"),
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
}
_PAIRS_NEIGHBOURS = ("llama", "granite", "smollm3")
_ADDS_ONE_TO_NORMS = ("gemma", "gemma2", "gemma3", "qwen35", "qwen35moe")
_LAYER = re.compile(r"model\.layers\.(\d+)\.(.*)")


def _stored_name(names: gguf.TensorNameMap, name: str) -> str:
    if (found := _LAYER.fullmatch(name)) and found[2] in _RENAMED:
        return f"blk.{found[1]}.{_RENAMED[found[2]]}"
    if stored := names.get_name(name):
        return f"{stored}.weight"
    return names.get_name(name, (".weight", ".bias")) or name


def _swapped(*sizes: int) -> Array:
    """Where each index goes when the last two dimensions but one of a shape swap places."""
    return np.argsort(np.arange(np.prod(sizes)).reshape(sizes).swapaxes(-3, -2).ravel())


def _find(
    stored: str, shapes: Mapping[str, torch.Size], sources: Mapping[str, Source]
) -> Recipe | None:
    """`shapes` has those of the model's weights, by the names that a file has for them."""
    if stored in sources:
        return Recipe([[stored]])
    for whole, parts in _JOINED.items():
        own = next((f".{x}." for x in (whole, *parts) if f".{x}." in stored), None)
        joined, *keys = (stored.replace(own or stored, f".{x}.") for x in (whole, *parts))
        if stored == joined and all(key in sources for key in keys):
            axis = len(shapes[stored]) - 1 - stored.endswith(".weight")
            return Recipe([[key] for key in keys], axis=axis)
        if joined in sources and all(key in shapes for key in keys):
            start = sum(shapes[key][0] for key in keys[: keys.index(stored)])
            return Recipe([[joined]], rows=list(range(start, start + shapes[stored][0])))
    return None


def _reordered(recipe: Recipe, places: Array) -> Recipe:
    return recipe._replace(rows=np.take(recipe.rows or range(len(places)), places).tolist())


def _with_value_heads_grouped(name: str, recipe: Recipe, config: Any, shape: torch.Size) -> Recipe:
    """The file has the first value head of each key head, then the second of each, and so on."""
    keys, values = config.linear_num_key_heads, config.linear_num_value_heads
    part = name.partition(".linear_attn.")[2].removesuffix(".weight")
    recipe = recipe._replace(
        shape=tuple(shape) if part == "conv1d" else None,
        stored_as="negative_exp" if part == "A_log" else None,
    )
    if part == "norm" or keys == values:
        return recipe
    is_by_head = part in ("A_log", "dt_bias", "in_proj_a", "in_proj_b")
    size = 1 if is_by_head else config.linear_value_head_dim
    places = _swapped(keys, values // keys, size)
    if part == "out_proj":
        return recipe._replace(columns=places.tolist())
    start = shape[0] - len(places)  # Queries and keys come first.
    return _reordered(recipe, np.concatenate([np.arange(start), start + places]))


def _undone(architecture: str, name: str, recipe: Recipe, config: Any, shape: torch.Size) -> Recipe:
    if architecture in _PAIRS_NEIGHBOURS and re.search(r"\.[qk]_proj\.", name):
        heads = shape[0] // config.head_dim
        return _reordered(recipe, _swapped(heads, 2, config.head_dim // 2, 1))
    if ".linear_attn." in name:
        return _with_value_heads_grouped(name, recipe, config, shape)
    if architecture in _ADDS_ONE_TO_NORMS and name.endswith("norm.weight"):
        return recipe._replace(stored_as="plus_one")
    if name.endswith("shared_expert_gate.weight"):
        return recipe._replace(shape=tuple(shape))
    if architecture == "gpt-oss" and ".experts." in name:
        if len(recipe.sources) > 1:  # The model has a gate's row, then an up's.
            recipe = _reordered(recipe, _swapped(shape[-1] // 2, 2, 1))
        return recipe._replace(is_transposed=len(shape) == 3)
    return recipe


def _scale_frequencies(model: Any, factors: Source) -> None:
    """Llama 3's RoPE is stored as a divisor for each frequency, and not as its settings."""
    rope = model.model.rotary_emb
    if not isinstance(factors, np.ndarray) or factors.shape != rope.inv_freq.shape:
        raise Error(f"rope_freqs.weight must hold {len(rope.inv_freq)} floats")
    for frequencies in {rope.inv_freq, rope.original_inv_freq}:
        frequencies /= torch.tensor(factors.astype(np.float32))


def _is_needless(key: str, config: Any) -> bool:
    """Layers past the last predict further tokens, and one that shares a cache makes no keys."""
    if not (found := re.match(r"blk\.(\d+)\.(\w+)", key)):
        return key.startswith("rope_")
    shares = int(found[1]) >= config.num_hidden_layers - getattr(config, "num_kv_shared_layers", 0)
    is_of_cache = found[2] in ("attn_k", "attn_k_norm", "attn_v")
    return int(found[1]) >= config.num_hidden_layers or (shares and is_of_cache)


def match_file(model: Any, header: Header, sources: Mapping[str, Source]) -> dict[str, Recipe]:
    """Also completes the model's RoPE."""
    architecture, config = header.architecture, model.config
    number = next(x for x, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names, recipes = gguf.get_tensor_name_map(number, config.num_hidden_layers), {}
    state = model.state_dict()
    stored_names = {name: _stored_name(names, name) for name in state}
    shapes = {stored: state[name].shape for name, stored in stored_names.items()}
    for name, stored in stored_names.items():
        if recipe := _find(stored, shapes, sources):
            recipes[name] = _undone(architecture, name, recipe, config, state[name].shape)
        elif name not in model.all_tied_weights_keys:
            raise Error(f"{stored} is missing")
    used = {key for recipe in recipes.values() for group in recipe.sources for key in group}
    if unused := [key for key in sources if key not in used and not _is_needless(key, config)]:
        raise Error(f"{unused[0]} has no place in a {type(model).__name__}")
    if "rope_freqs.weight" in sources and architecture != "gemma4":
        _scale_frequencies(model, sources["rope_freqs.weight"])
    return recipes
