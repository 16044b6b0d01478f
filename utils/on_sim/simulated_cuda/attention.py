"""CUDA's fused attention kernels. Their results have the layouts that callers expect."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Generator, Tensor


@dataclass
class _Attention:
    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    dropout: float
    # Which diagonal a causal mask keeps last.
    diagonal: int | None
    scale: float | None
    seed: Tensor

    def forward(self) -> tuple[Tensor, Tensor]:
        """The output, with the heads inside the positions, and each row's log-sum-exp."""
        scores = self._scores()
        output = (_softmax(scores) * self._kept(scores)) @ self._wide(self.value)
        output = output.to(self.query.dtype).transpose(1, 2).contiguous().transpose(1, 2)
        return output, scores.logsumexp(-1)

    def backward(self, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For the query, the key, the value and the bias."""
        scores, gradient = self._scores(), gradient.float()
        weights, kept = _softmax(scores), self._kept(scores)
        of_weights = (gradient @ self._wide(self.value).mT) * kept
        of_scores = weights * (of_weights - (of_weights * weights).sum(-1, keepdim=True))
        return (
            _narrow(of_scores @ self._wide(self.key) * self._factor(), self.query),
            _narrow(of_scores.mT @ self.query.float() * self._factor(), self.key),
            _narrow((weights * kept).mT @ gradient, self.value),
            of_scores.to(self.query.dtype),
        )

    def _factor(self) -> float:
        return self.query.shape[-1] ** -0.5 if self.scale is None else self.scale

    def _wide(self, shared: Tensor) -> Tensor:
        return shared.float().repeat_interleave(self.query.shape[1] // shared.shape[1], 1)

    def _scores(self) -> Tensor:
        scores = self.query.float() @ self._wide(self.key).mT * self._factor()
        if self.bias is not None:
            scores += self.bias
        if self.diagonal is not None:
            later = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(self.diagonal + 1)
            scores.masked_fill_(later, -math.inf)
        return scores

    def _kept(self, scores: Tensor) -> Tensor | float:
        if not self.dropout:
            return 1.0
        generator = Generator().manual_seed(int(self.seed.flatten()[0]))
        return (torch.rand(scores.shape, generator=generator) >= self.dropout) / (1 - self.dropout)


def _softmax(scores: Tensor) -> Tensor:
    return torch.ops.aten._safe_softmax(scores, -1)


def _narrow(gradient: Tensor, operand: Tensor) -> Tensor:
    """Sums over the heads that share one of the operand's."""
    return torch.empty_like(operand).copy_(gradient.unflatten(1, (operand.shape[1], -1)).sum(2))


def _draw(generator: Generator | None, *shape: int) -> Tensor:
    return torch.full(shape, generator.initial_seed() >> 1 if generator else 0)


def _flash(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    is_causal: bool = False,
    _debug: bool = False,
    *,
    scale: float | None = None,
    generator: Generator | None = None,
) -> tuple:
    rows, columns, seed = query.shape[2], key.shape[2], _draw(generator, 2)
    diagonal = columns - rows if is_causal else None
    output, sums = _Attention(query, key, value, None, dropout, diagonal, scale, seed).forward()
    state = seed.to(torch.uint64), _draw(None).to(torch.uint64)
    output = torch.empty_like(query).copy_(output)
    return output, sums, None, None, rows, columns, *state, query.new_empty(0)


def _flash_backward(
    gradient: Tensor, query: Tensor, key: Tensor, value: Tensor, *rest: Any, scale: Any = None
) -> tuple:
    *_, rows, columns, dropout, is_causal, seed, _ = rest
    diagonal = columns - rows if is_causal else None
    return _Attention(query, key, value, None, dropout, diagonal, scale, seed).backward(gradient)[
        :3
    ]


def _efficient(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    wants_sums: bool,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    generator: Generator | None = None,
) -> tuple:
    seed, diagonal = _draw(generator), 0 if is_causal else None
    output, sums = _Attention(query, key, value, bias, dropout, diagonal, scale, seed).forward()
    sums = torch.nn.functional.pad(sums, (0, -sums.shape[-1] % 32), value=math.inf)
    return output, sums if wants_sums else sums[..., :0], seed, _draw(None)


def _efficient_backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    _output: Tensor,
    _sums: Tensor,
    seed: Tensor,
    _offset: Tensor,
    dropout: float,
    wanted: list[bool],
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple:
    attention = _Attention(query, key, value, bias, dropout, 0 if is_causal else None, scale, seed)
    *gradients, of_bias = attention.backward(gradient)
    return *gradients, of_bias if wanted[3] else None


def _cudnn(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    wants_sums: bool,
    dropout: float = 0.0,
    is_causal: bool = False,
    _debug: bool = False,
    *,
    scale: float | None = None,
    generator: Generator | None = None,
) -> tuple:
    seed, diagonal = _draw(generator), 0 if is_causal else None
    output, sums = _Attention(query, key, value, bias, dropout, diagonal, scale, seed).forward()
    if output.shape == query.shape:
        output = torch.empty_like(query).copy_(output)
    saved = sums.unsqueeze(-1) if wants_sums else None
    return output, saved, None, None, query.shape[2], key.shape[2], seed, _draw(None), None


def _cudnn_backward(
    gradient: Tensor, query: Tensor, key: Tensor, value: Tensor, *rest: Any, scale: Any = None
) -> tuple:
    _, _, seed, _, bias, *_, dropout, is_causal = rest
    attention = _Attention(query, key, value, bias, dropout, 0 if is_causal else None, scale, seed)
    return attention.backward(gradient)[:3]


KERNELS: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_flash_attention": _flash,
    "_scaled_dot_product_flash_attention_backward": _flash_backward,
    "_scaled_dot_product_efficient_attention": _efficient,
    "_scaled_dot_product_efficient_attention_backward": _efficient_backward,
    "_scaled_dot_product_cudnn_attention": _cudnn,
    "_scaled_dot_product_cudnn_attention_backward": _cudnn_backward,
}
