"""Takes the place of transformers' attention, masks and experts while a decoder is recorded."""

import functools
import inspect
import queue
import re
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from partita.engine.capture.ops import sequence_attention, visibility
from partita.engine.capture.probing import Replaced
from partita.engine.capture.tables import look_up_slices
from partita.recording.refusals import Declined

_TWO_WAY = "its tokens also see later ones"
_WRITE = re.compile(r".*[^_]_|__(setitem|iadd|isub|imul|itruediv|ior|iand)__")


class Routing(nn.Module):
    """Sorts tokens by expert and back. It is a module so that its nodes can be told apart."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        experts = sys.modules["transformers.integrations.moe"]
        return experts.grouped_mm_experts_forward(*args, **kwargs)


class Hooks(TorchFunctionMode):
    """In force for one recording, of one sequence from its start."""

    def __init__(self) -> None:
        super().__init__()
        self.routing = Routing()
        self.replaced = queue.SimpleQueue[Replaced]()
        """The recorder would undo what is added to a list."""
        self.positions: Tensor | None = None
        self._by_token: dict[int, tuple[Tensor, Tensor]] = {}
        self._copies: dict[int, Tensor] = {}
        """What the model takes for views."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args = tuple(x.item() if isinstance(x, np.generic) else x for x in args)
        if func is F.scaled_dot_product_attention and args and args[0].dim() == 4:
            return self._scaled_dot_product(*args, **kwargs or {})
        if func in (torch.max, Tensor.max) and list(map(id, args)) == [id(self.positions)]:
            # RoPE that branches on it then leaves a condition on the length.
            return args[0].shape[-1] - 1
        if func is Tensor.__getitem__ and (copy := look_up_slices(*args)) is not None:
            return self._copies.setdefault(id(copy), copy)
        if args and id(args[0]) in self._copies and _WRITE.fullmatch(func.__name__):
            raise Declined("it writes to a slice of a table")
        return func(*args, **kwargs or {})

    def _scaled_dot_product(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        if dropout_p:
            raise Declined("its attention drops weights at random")
        mask = _causal(query) if is_causal else attn_mask
        return self.attend(query, key, value, mask, scale).transpose(1, 2)

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None,
        scale: float | None,
        sinks: Tensor | None = None,
        soft_cap: float | None = None,
    ) -> Tensor:
        """Takes [1, heads, tokens, width] tensors, and gives [1, tokens, heads, width]."""
        if any(x.shape[0] != 1 for x in (query, key, value)):
            raise Declined("its attention cuts a sequence into a batch")
        operands = map(self._tokens_first, (query, key, value))
        scale = query.shape[-1] ** -0.5 if scale is None else scale
        result: Tensor = sequence_attention(*operands, mask, sinks, scale, soft_cap, None, None)
        return result[None]

    def _tokens_first(self, x: Tensor) -> Tensor:
        """Layers that share keys must have the very same operand, to share pages."""
        if id(x) not in self._by_token:
            self._by_token[id(x)] = x, x.view(x.shape[1:]).transpose(0, 1)
        return self._by_token[id(x)][1]


current: ContextVar[Hooks | None] = ContextVar("hooks", default=None)


def _causal(query: Tensor) -> Tensor:
    mask: Tensor = visibility(query.shape[2], None, None, "")
    return mask


def _is_transformers(function: Callable[..., Any]) -> bool:
    """What any other function does is found in the graph."""
    return str(getattr(function, "__module__", "")).startswith("transformers.")


# Attention.


def _attention(
    hooks: Hooks,
    implementation: str,
    configured: Callable[..., Any],
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **keywords: Any,
) -> tuple[Tensor, None]:
    """Heeds those keywords that the `configured` function does."""
    is_eager, is_sdpa = implementation in ("eager", None), implementation == "sdpa"
    heeded = inspect.unwrap(configured).__code__
    named = heeded.co_varnames[: heeded.co_argcount + heeded.co_kwonlyargcount]
    for name, operand in keywords.items():
        may_matter = name in named or not (is_eager or is_sdpa)
        if isinstance(operand, Tensor) and may_matter and name not in ("s_aux", "position_ids"):
            raise Declined(f"its attention takes the tensor `{name}`")
    # `generate` gives a prompt no mask under sdpa, and a bias then turns its causality off.
    is_biased = attention_mask is not None and attention_mask.shape[1] != 1
    if is_sdpa and is_biased:
        raise Declined("its attention has a bias, which needs attn_implementation='eager'")
    if (is_causal := keywords.get("is_causal")) is None:
        is_causal = getattr(module, "is_causal", True)
    if attention_mask is None and is_causal and not is_eager:
        attention_mask = _causal(query)
    sinks = None if is_sdpa else keywords.get("s_aux")
    soft_cap = keywords.get("softcap") if "softcap" in named else None
    if (scale := keywords.get("scaling")) is None:
        scale = query.shape[-1] ** -0.5
    # Computed sinks have no values yet.
    if is_eager and (sinks is None or isinstance(sinks, nn.Parameter)):
        plain = {k: x for k, x in keywords.items() if x is sinks or not isinstance(x, Tensor)}
        sizes = [(x.shape[1], x.shape[3]) for x in (query, key, value)]
        function = functools.partial(configured, module, **plain)
        hooks.replaced.put(Replaced(function, sizes, scale, sinks, soft_cap))
    return hooks.attend(query, key, value, attention_mask, scale, sinks, soft_cap), None


def adapt_attention(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def get_interface(registry: Any, attn_implementation: str, default: Any) -> Any:
        configured = original(registry, attn_implementation, default)
        if (hooks := current.get()) is None or not _is_transformers(configured):
            return configured
        return functools.partial(_attention, hooks, attn_implementation, configured)

    return get_interface


# Masks.


def _conjuncts(function: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """For each part of a mask function, the name of what made it, and that call's arguments."""
    maker = function.__qualname__.partition(".")[0] if _is_transformers(function) else ""
    cells = zip(function.__code__.co_freevars, function.__closure__ or ()) if maker else ()
    arguments = {name: cell.cell_contents for name, cell in cells}
    if maker == "and_masks" or (maker == "or_masks" and _adds_blocks(*arguments["mask_functions"])):
        for part in arguments["mask_functions"]:
            yield from _conjuncts(part)
    # Only a call without a cache looks for several sequences in a row.
    elif maker != "packed_sequence_mask_function":
        yield maker, arguments


def _adds_blocks(_: Any, *others: Any) -> bool:
    """An image's tokens see one another. `_mask` leaves it to the graph to show that none do."""
    return [maker for other in others for maker, _ in _conjuncts(other)] == ["blockwise_overlay"]


def _mask(
    is_additive: bool,
    *,
    q_length: int,
    kv_length: int,
    mask_function: Callable[..., Any],
    attention_mask: Tensor | None = None,
    dtype: torch.dtype = torch.float32,
    **_: Any,
) -> Tensor:
    parts = list(_conjuncts(mask_function))
    makers = dict(parts)
    is_causal = makers.pop("causal_mask_function", None) is not None
    window = makers.pop("sliding_window_overlay", {}).get("sliding_window")
    chunk = makers.pop("chunked_overlay", {}).get("chunk_size")
    blocks = makers.pop("blockwise_overlay", {}).get("block_sequence_ids")
    problem = ""
    if makers or not is_causal or len(dict(parts)) < len(parts) or q_length != kv_length:
        is_two_way = any("bidirectional" in maker for maker in makers)
        problem = _TWO_WAY if is_two_way else "its mask is no causal one, window or chunk"
    visible: Tensor = visibility(q_length, window, chunk, problem)
    if blocks is not None:
        visible = visible | (blocks[:, None, None, :] >= 0)
    if attention_mask is not None:
        visible = visible & attention_mask[:, None, None, :]
    if not is_additive:
        return visible
    return torch.where(visible, torch.zeros((), dtype=dtype), torch.finfo(dtype).min)


def adapt_masks(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def get_item(registry: Any, key: str) -> Any:
        configured = original(registry, key)
        if current.get() is None or not _is_transformers(configured):
            return configured
        return functools.partial(_mask, key == "eager")

    return get_item


# Experts.


def adapt_experts(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def get_interface(registry: Any, experts_implementation: str, default: Any) -> Any:
        configured = original(registry, experts_implementation, default)
        hooks = current.get()
        is_known = configured is default or _is_transformers(configured)
        return hooks.routing if hooks is not None and is_known else configured

    return get_interface
