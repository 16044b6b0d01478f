"""One forward pass of a decoder, over a cache that has room for more tokens than it holds.

The position is data, and sizes change only with the room, so a GPU replays one graph for a token.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer
from transformers.masking_utils import create_masks_for_generate

Rows = tuple[Tensor, Tensor]
"""The keys and the values of a layer."""


class _Layer(DynamicLayer):
    def __init__(self, window: int | None) -> None:
        super().__init__()
        self.sliding_window, self.is_sliding = window, window is not None
        self.added: list[int] = []

    def get_max_length(self) -> int:
        return -1 if self.sliding_window is None else self.sliding_window


class _EmptyLayer(_Layer):
    """Keeps the prompt's rows as they are. Cutting them to a window would need a second graph."""

    def update(self, keys: Tensor, values: Tensor, *_args: Any, **_kwargs: Any) -> Rows:
        self.keys, self.values, self.is_initialized = keys, values, True
        self.added.append(keys.shape[-2])
        return keys, values


class _RoomyLayer(_Layer):
    is_compileable = True

    def __init__(self, window: int | None, rows: Rows, position: Tensor, end: int) -> None:
        """The rows are for the positions before `end`."""
        super().__init__(window)
        self.keys, self.values, self.is_initialized = *rows, True
        self._position, self._room = position, rows[0].shape[-2]
        self._first = 0 if window is None else end - self._room

    def update(self, keys: Tensor, values: Tensor, *_args: Any, **_kwargs: Any) -> Rows:
        assert self.keys is not None
        assert self.values is not None
        places = torch.arange(keys.shape[-2], device=keys.device) + self._position.to(keys.device)
        places = places if self.sliding_window is None else places - self._first
        self.added.append(keys.shape[-2])
        return self.keys.index_copy_(2, places, keys), self.values.index_copy_(2, places, values)

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self._room, self._first

    def get_seq_length(self) -> Any:
        return self._position + sum(self.added) if self.added else self._position


class UnusualCache(Exception):
    """The model does not give each layer of its cache one row for each token."""


class Step:
    def __init__(self, function: Callable[..., Any], model: Any) -> None:
        self._function, self._model = function, model

    def __call__(
        self,
        windows: Sequence[str],
        full: Sequence[Rows],
        sliding: Sequence[Rows],
        position: Tensor | None,
        /,
        **kwargs: Any,
    ) -> tuple[Any, Sequence[Rows]]:
        """Without a `position` the cache is empty, and its rows are returned.

        `windows` has each layer's as text, which no recording takes for a size that may vary.
        """
        sizes = [int(window) if window else None for window in windows]
        cache, tokens = DynamicCache(), kwargs["position_ids"]
        cache.layer_class_to_replicate = None
        if position is None:
            layers: list[_Layer] = list(map(_EmptyLayer, sizes))
        else:
            end, rows = kwargs["attention_mask"].shape[-1], (iter(sliding), iter(full))
            layers = [_RoomyLayer(size, next(rows[size is None]), position, end) for size in sizes]
        cache.layers = layers
        if position is not None:
            kwargs["attention_mask"] = self._masks(cache, kwargs)
        outputs = self._function(**kwargs, past_key_values=cache)
        is_usual = all(layer.added == [tokens.shape[-1]] for layer in layers)
        if not is_usual or outputs.get("past_key_values") is not cache:
            raise UnusualCache
        outputs["past_key_values"] = None
        return outputs, [(x.keys, x.values) for x in layers] if position is None else ()

    def _masks(self, cache: DynamicCache, kwargs: dict[str, Any]) -> Any:
        """As `generate` makes them for a static cache, which is what models are tested with."""
        model, mask = self._model, kwargs["attention_mask"]
        create = getattr(model, "create_masks_for_generate", create_masks_for_generate)
        shape = (mask.shape[0], kwargs["position_ids"].shape[-1], 0)
        others = ("position_ids", "block_sequence_ids", "token_type_ids", "mm_token_type_ids")
        return create(
            config=model.config,
            inputs_embeds=torch.empty(shape, dtype=model.dtype, device=mask.device),
            attention_mask=mask,
            past_key_values=cache,
            is_first_iteration=False,
            **{name: kwargs.get(name) for name in others},
        )
