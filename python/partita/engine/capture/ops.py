"""The operators that stand for attention and its mask while a decoder is captured."""

import torch
from torch import Tensor


@torch.library.custom_op("partita::visibility", mutates_args=())
def visibility(tokens: int, window: int | None, chunk: int | None, problem: str) -> Tensor:
    """A causal mask of [1, 1, tokens, tokens]. With a `problem`, it stands for some other mask."""
    raise NotImplementedError("only an engine's capture has this operator")


@visibility.register_fake
def _mask(tokens: int, window: int | None, chunk: int | None, problem: str) -> Tensor:
    return torch.empty(1, 1, tokens, tokens, dtype=torch.bool, device="cpu")


@torch.library.custom_op("partita::sequence_attention", mutates_args=())
def sequence_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    sinks: Tensor | None,
    scale: float,
    soft_cap: float | None,
    window: int | None,
    chunk: int | None,
) -> Tensor:
    """Takes [tokens, heads, width] tensors. The window and the chunk come to replace the mask."""
    raise NotImplementedError("only an engine's capture has this operator")


@sequence_attention.register_fake
def _attended(query: Tensor, key: Tensor, value: Tensor, *_: object) -> Tensor:
    return query.new_empty(*query.shape[:2], value.shape[2])


VISIBILITY = torch.ops.partita.visibility.default
ATTENTION = torch.ops.partita.sequence_attention.default
