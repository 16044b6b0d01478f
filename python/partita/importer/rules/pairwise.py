"""Distances between rows, and the products that reduce to a matmul."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from partita.importer.registry import decomposition

aten = torch.ops.aten


@decomposition(aten._cdist_forward.default)
def cdist(x: Tensor, y: Tensor, p: float, compute_mode: int | None) -> Tensor:
    if x.shape[-1] == 0:
        return (x @ y.mT).abs()
    return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, dim=-1)


def _pulls(gradient: Tensor, differences: Tensor, p: float, distances: Tensor) -> Tensor:
    """The gradients of differences, from those of their norms along the last dimension."""
    size, distances = differences.abs(), distances[..., None]
    if p == 0:
        return torch.zeros_like(differences)
    slopes = size == distances if p == math.inf else (size / distances).pow(p - 1)
    return (gradient[..., None] * differences.sign() * slopes).where(size != 0, 0)


@decomposition(aten._cdist_backward.default)
def cdist_backward(gradient: Tensor, x: Tensor, y: Tensor, p: float, distances: Tensor) -> Tensor:
    return _pulls(gradient, x.unsqueeze(-2) - y.unsqueeze(-3), p, distances).sum(-2)


def _pairs_of_rows(x: Tensor) -> tuple[Tensor, ...]:
    count = x.shape[0]
    above_diagonal = x.new_ones((count, count), dtype=torch.bool).triu(1)
    return above_diagonal.nonzero_static(size=count * (count - 1) // 2).unbind(1)


@decomposition(aten._pdist_forward.default)
def pdist(x: Tensor, p: float = 2) -> Tensor:
    first, second = _pairs_of_rows(x)
    return cdist(x[first, None], x[second, None], p, None).flatten()


@decomposition(aten._pdist_backward.default)
def pdist_backward(gradient: Tensor, x: Tensor, p: float, distances: Tensor) -> Tensor:
    first, second = _pairs_of_rows(x)
    pulls = _pulls(gradient, x[first] - x[second], p, distances)
    return torch.zeros_like(x).index_add(0, first, pulls).index_add(0, second, -pulls)


@decomposition(aten.addbmm.default)
def addbmm(input: Tensor, lhs: Tensor, rhs: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return torch.addmm(
        input, lhs.transpose(0, 1).flatten(1), rhs.flatten(0, 1), beta=beta, alpha=alpha
    )


@decomposition(aten._trilinear.default)
def trilinear(
    first: Tensor,
    second: Tensor,
    third: Tensor,
    first_lacks: Sequence[int],
    second_lacks: Sequence[int],
    third_lacks: Sequence[int],
    summed: Sequence[int],
    unroll_dim: int = 1,
) -> Tensor:
    rank = first.ndim + len(first_lacks)

    def all_but(dims: Sequence[int]) -> list[int]:
        return sorted(set(range(rank)) - {dim % rank for dim in dims})

    return torch.einsum(
        *(first, all_but(first_lacks), second, all_but(second_lacks)),
        *(third, all_but(third_lacks), all_but(summed)),
    )
