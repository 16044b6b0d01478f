"""Has transformers' default cache grow in place, a bucket of positions at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from partita.generation.step import Rows
from partita.recording.classes import for_each_class
from partita.recording.variation import expect_to_vary
from partita.sharded.tensor import Sharded

_LEAST_ROOM = 64
_LATE = ("keys", "values", "cumulative_length")


def can_grow_in_place(model: Any, kwargs: dict[str, Any]) -> bool:
    """Whether a call from `generate` would give the same for a static cache."""
    cache: Any = kwargs.get("past_key_values")
    config = getattr(model, "config", None)
    mask, positions = kwargs.get("attention_mask"), kwargs.get("position_ids")
    return (
        type(cache) is DynamicCache
        and not cache.offloading
        and bool(cache.layers)
        and all(type(x) in (DynamicLayer, DynamicSlidingWindowLayer) for x in cache.layers)
        and not any(getattr(layer, "record_past", False) for layer in cache.layers)
        and getattr(model, "_can_compile_fullgraph", False)
        and getattr(config, "_attn_implementation", None) in ("sdpa", "eager")
        and not (kwargs.get("output_attentions") or getattr(config, "output_attentions", False))
        and isinstance(mask, Tensor)
        and mask.dim() == 2
        and isinstance(positions, Tensor)
        and not torch.is_grad_enabled()
    )


@for_each_class
def _lagging(kind: type) -> type:
    """A layer whose rows are only cut from the buckets when something asks for them."""

    def look_up(layer: Any, name: str) -> Any:
        if name not in _LATE:
            raise AttributeError(name)
        vars(layer)["_catch_up"]()
        return getattr(layer, name)

    def assign(layer: Any, name: str, value: Any) -> None:
        vars(layer)["_catch_up"]()
        setattr(layer, name, value)

    def reduce(layer: Any, protocol: Any) -> Any:
        vars(layer)["_catch_up"]()
        return layer.__reduce_ex__(protocol)

    members = {"__getattr__": look_up, "__setattr__": assign, "__reduce_ex__": reduce}
    return type(kind.__name__, (kind,), members)


def _with_room(rows: Tensor, room: int) -> Tensor:
    def extended(part: Tensor) -> Tensor:
        whole = part.new_empty((*part.shape[:2], part.shape[2] + room, part.shape[3]))
        whole[:, :, : part.shape[2]] = part
        whole[:, :, part.shape[2] :].zero_()  # A hidden row still meets a weight of 0.
        return whole

    result: Tensor
    if isinstance(rows, Sharded) and rows.parts and rows.parts.dim != 2:
        result = Sharded.of(rows.parts._replace(tensors=list(map(extended, rows.parts.tensors))))
    else:
        result = extended(rows.whole() if isinstance(rows, Sharded) else rows)
    expect_to_vary(result, (0, 2))
    return result


class Buckets:
    """Outside a run of steps, the cache is an ordinary one, whose tensors are views."""

    def __init__(self, cache: DynamicCache, step: Callable[..., Any]) -> None:
        self.cache, self._step = cache, step
        self._layers: list[Any] = list(cache.layers)
        self._windows = tuple(str(getattr(x, "sliding_window", "")) for x in self._layers)
        self._rows: Sequence[Rows] = ()
        self._by_kind: tuple[Sequence[Rows], ...] = ((), ())
        self._views: Sequence[Rows] | None = ()
        """What the layers were last given. None while they lag behind."""
        self._length = self._end = 0

    def call(self, kwargs: dict[str, Any]) -> Any:
        """None if the cache is unfit after all."""
        mask, count = kwargs["attention_mask"], kwargs["position_ids"].shape[-1]
        is_ready = self._views is None or self._is_as_left()
        if not is_ready or self._length + count > self._end:
            self.catch_up()
            if {layer.get_seq_length() for layer in self._layers} != {mask.shape[1] - count}:
                return None
            self._length, self._rows = mask.shape[1] - count, ()
            if self._length:
                self._make_room(count)
        if mask.shape[1] != self._length + count:
            return None

        kwargs = {name: value for name, value in kwargs.items() if name != "past_key_values"}
        if self._length:
            kwargs["attention_mask"] = mask = F.pad(mask, (0, self._end - mask.shape[1]))
            expect_to_vary(mask, (0, 1))
            position = torch.full((), self._length, dtype=torch.int64, device=mask.device)
            outputs, _ = self._step(self._windows, *self._by_kind, position, **kwargs)
        else:
            outputs, self._rows = self._step(self._windows, (), (), None, **kwargs)
            self._end = count
        self._length += count
        self._lag()
        outputs["past_key_values"] = self.cache
        return outputs

    def _is_as_left(self) -> bool:
        views = self._views or ()
        pairs = zip(self._layers, views)
        return bool(views) and all(x.keys is k and x.values is v for x, (k, v) in pairs)

    def _make_room(self, count: int) -> None:
        # A quarter more each time, so that a token's share of the copying stays the same.
        room = count + max(_LEAST_ROOM, max(layer.keys.shape[2] for layer in self._layers) // 4)
        rows: list[Rows] = []
        # If memory runs out, `catch_up` restores just the layers that have new rows.
        self._rows, self._end, self._views, self._by_kind = rows, self._length + room, None, ()
        for layer in self._layers:
            rows.append((_with_room(layer.keys, room), _with_room(layer.values, room)))
            # This frees the former rows. No view may exist while a program first splits the new.
            self._leave(layer)
        self._by_kind = tuple(
            tuple(x for x, window in zip(rows, self._windows) if bool(window) == is_sliding)
            for is_sliding in (False, True)
        )

    def _leave(self, layer: Any) -> None:
        for name in _LATE:
            vars(layer).pop(name, None)
        vars(layer).update(_catch_up=self.catch_up, is_initialized=True)
        layer.__class__ = _lagging(type(layer))

    def _lag(self) -> None:
        if self._views is not None:
            self._views = None
            for layer in self._layers:
                self._leave(layer)

    def catch_up(self) -> None:
        if self._views is not None:
            return
        views = []
        for layer, window, rows in zip(self._layers, self._windows, self._rows):
            stop = rows[0].shape[2] - (self._end - self._length)
            start = max(stop - int(window) + 1, 0) if window else 0
            keys, values = (x[:, :, start:stop] for x in rows)
            object.__setattr__(layer, "__class__", type(layer).__base__)
            del layer._catch_up
            vars(layer).update(keys=keys, values=values, dtype=keys.dtype, device=keys.device)
            if window:
                layer.cumulative_length = self._length
            views.append((keys, values))
        self._views = views
