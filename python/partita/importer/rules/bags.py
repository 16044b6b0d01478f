"""Operators that collect elements by index, in terms of the general scatter."""

import torch
import torch.nn.functional as F
from torch import Tensor

from partita.importer.registry import decomposition
from partita.importer.rules.checks import checked
from partita.importer.value import widened

aten = torch.ops.aten

_SUM, _MEAN, _MAX = range(3)


@decomposition(aten.index_reduce.default)
def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    x, source = torch.atleast_1d(input), torch.atleast_1d(source)
    spread = index.long().flatten().expand(source.movedim(dim, -1).shape).movedim(-1, dim)
    return x.scatter_reduce(dim, spread, source, reduce, include_self=include_self).view(
        input.shape
    )


@decomposition(aten.put.default)
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    flat = input.flatten().index_put([index.flatten()], source.flatten(), accumulate)
    return flat.view(input.shape)


@decomposition(aten.nonzero_static.default)
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    if input.ndim == 0 or input.numel() == 0:
        return input.new_full((size, input.ndim), fill_value, dtype=torch.int64)
    counts = (input.flatten() != 0).cumsum(0)
    places = torch.searchsorted(counts, torch.arange(size, device=input.device), right=True)
    rest, columns = places, []
    for length in reversed(input.shape):
        columns.append(rest % length)
        rest = rest // length
    return torch.stack(columns[::-1], 1).where(places[:, None] < input.numel(), fill_value)


@decomposition(aten.embedding_renorm.default)
def embedding_renorm(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    rows = weight[indices.flatten()]
    norms = torch.linalg.vector_norm(rows, norm_type, dim=1, keepdim=True)
    scaled = torch.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    return weight.index_put([indices.flatten()], scaled)


def _bag_of_each(indices: Tensor, offsets: Tensor, bags: int, padding_idx: int) -> Tensor:
    """Padding, and whatever follows the last offset, goes to a spare bag."""
    count, offsets = indices.shape[0], offsets.long()
    is_valid = (offsets >= offsets.roll(1)) & (offsets <= count)
    is_valid = is_valid.where(
        torch.arange(offsets.shape[0], device=offsets.device) > 0, offsets == 0
    )
    offsets = checked(offsets, is_valid, "the offsets of bags must ascend from 0 within the input")
    starts = offsets.new_zeros(count + 1).index_add(0, offsets, torch.ones_like(offsets))
    return (starts[:count].cumsum(0) - 1).masked_fill(indices == padding_idx, bags)


def _count_each(index: Tensor, length: int) -> Tensor:
    return index.new_zeros(length).index_add(0, index, torch.ones_like(index))


@decomposition(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The other results are for the gradients below: each index's bag, each bag's size, and the
    row that has each maximum, or -1."""
    (count,), bags = indices.shape, offsets.shape[0] - include_last_offset
    owners = _bag_of_each(indices, offsets, bags, padding_idx) if bags else indices.long() * 0
    sizes = _count_each(owners, bags + 1)[:bags]
    rows = widened(weight.index_select(0, indices))
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[:, None]
    empty = rows.new_zeros((bags + 1, weight.shape[1]))
    if mode != _MAX or count == 0:
        sums = empty.index_add(0, owners, rows)[:bags]
        result = sums / sizes.clamp(min=1)[:, None] if mode == _MEAN else sums
        winners = indices.new_full(result.shape if mode == _MAX else (0,), -1)
        return result.to(weight.dtype), owners, sizes, winners
    spread = owners[:, None].expand(rows.shape)
    largest = empty.scatter_reduce(0, spread, rows, "amax", include_self=False)
    places = torch.arange(count, device=indices.device)[:, None].where(
        rows == largest[owners], count
    )
    first = places.new_full(empty.shape, count).scatter_reduce(0, spread, places, "amin")[:bags]
    winners = indices[first.clamp(max=count - 1)].where(first < count, -1)
    return largest[:bags].to(weight.dtype), owners, sizes, winners


def _of_each_index(of_bags: Tensor, owners: Tensor) -> Tensor:
    return F.pad(of_bags, (0, 0, 0, 1)).index_select(0, owners)


@decomposition(aten._embedding_bag_backward.default)
def embedding_bag_backward(
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    owners: Tensor,
    sizes: Tensor,
    winners: Tensor,
    num_weights: int,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    padding_idx: int = -1,
) -> Tensor:
    wide = widened(grad)
    zeros = wide.new_zeros((num_weights, grad.shape[1]))
    if mode == _MAX:
        shares = wide.where(winners >= 0, 0)
        return zeros.scatter_add(0, winners.clamp(min=0).long(), shares).to(grad.dtype)
    shares = _of_each_index(wide / sizes.clamp(min=1)[:, None] if mode == _MEAN else wide, owners)
    if per_sample_weights is not None:
        shares = shares * per_sample_weights[:, None]
    if scale_grad_by_freq:
        shares = shares / _count_each(indices, num_weights)[indices, None]
    if sparse:
        result: Tensor = aten.embedding_backward(
            shares.to(grad.dtype), indices, num_weights, padding_idx, False, True
        )
        return result
    return zeros.index_add(0, indices, shares).to(grad.dtype)


@decomposition(aten._embedding_bag_per_sample_weights_backward.default)
def sample_weights_backward(
    grad: Tensor, weight: Tensor, indices: Tensor, offsets: Tensor, owners: Tensor, *_: int
) -> Tensor:
    products = _of_each_index(widened(grad), owners) * weight.index_select(0, indices)
    return products.sum(1).to(grad.dtype)
