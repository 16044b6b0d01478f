"""Makes transformers' sliding-window caches fit a program that serves every position."""

import functools
import sys
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


def _first_position(layer: Any) -> Tensor:
    position: Tensor = (layer.cumulative_length - layer.max_cache_len).clamp_min(0)
    return position


def _mask_sizes(layer: Any, query_length: int) -> tuple[int, Tensor]:
    return layer.max_cache_len + query_length, _first_position(layer)


def _update(layer: Any, keys: Tensor, values: Tensor, *_args: Any, **_kwargs: Any) -> Any:
    """Returns the window and room for the new rows. The causal mask hides what is not filled."""
    if not layer.is_initialized:
        layer.lazy_initialization(keys, values)
    first, count = _first_position(layer), keys.shape[-2]
    places = torch.arange(count, device=keys.device) + layer.cumulative_length - first
    layer.cumulative_length.add_(count)
    kept = torch.arange(layer.max_cache_len, device=keys.device) + _first_position(layer) - first

    def extend(window: Tensor, rows: Tensor) -> Tensor:
        extended = torch.cat([window, torch.zeros_like(rows)], -2).index_copy(-2, places, rows)
        window.copy_(extended.index_select(-2, kept))
        return extended

    return extend(layer.keys, keys), extend(layer.values, values)


def count_in_tensors(objects: Iterable[Any]) -> None:
    """A sliding layer counts its tokens in Python, and branches on the count."""
    caches = sys.modules.get("transformers.cache_utils")
    for layer in objects:
        is_sliding = isinstance(layer, getattr(caches, "StaticSlidingWindowLayer", ()))
        if is_sliding and hasattr(layer, "cumulative_length_int"):
            vars(layer).update(
                cumulative_length=torch.tensor(layer.cumulative_length_int),
                update=functools.partial(_update, layer),
                get_mask_sizes=functools.partial(_mask_sizes, layer),
                get_seq_length=functools.partial(getattr, layer, "cumulative_length"),
            )
