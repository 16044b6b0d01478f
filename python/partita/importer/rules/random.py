"""Random numbers.

PyTorch's generator draws them before the program starts, and the program takes them as inputs.
That way they follow `torch.manual_seed` exactly as in eager PyTorch.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from partita.errors import Error
from partita.importer.builder import Builder, HostInput
from partita.importer.layout import Layout, as_pairs
from partita.importer.registry import complex_rule, decomposition, rule
from partita.importer.rules.checks import checked, probabilities
from partita.importer.rules.complex import from_pairs
from partita.importer.sizes import Shape
from partita.importer.value import Value, wide_dtype, widened

aten = torch.ops.aten

_DESCRIPTION = "random numbers"


def _drawn(
    b: Builder, layout: Layout, function: Callable[..., Tensor], /, *args: Any, **kwargs: Any
) -> Any:
    def draw(*args: Any, **kwargs: Any) -> Tensor:
        return as_pairs(function(*args, **kwargs))

    value = b.argument(HostInput(_DESCRIPTION, draw, args, kwargs), layout.as_real())
    return from_pairs(b, value) if layout.dtype.is_complex else value


def _random_rule(*operators: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda function: rule(*operators)(complex_rule(*operators)(function))


@_random_rule(
    aten.rand.default,
    aten.randn.default,
    aten.randint.default,
    aten.randint.low,
    aten.randperm.default,
    aten.normal.float_float,
)
def draw(b: Builder, *args: Any, **kwargs: Any) -> Any:
    assert callable(b.node.target)
    options = {**kwargs, "dtype": b.fake.dtype, "device": b.fake.device}
    return _drawn(b, Layout.of(b.fake), b.node.target, *args, **options)


def _draw_like(
    b: Builder,
    like: Tensor,
    dtype: torch.dtype,
    function: Callable[..., Tensor],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Passes `function` an empty tensor in place of `like`.

    Which element gets which number depends on the order of the dimensions in memory, and on
    whether there are gaps between the elements, but not on their size.
    """
    layout, own_dtype, device = Layout.of(like), like.dtype, like.device
    if has_gaps := not layout.is_dense:
        with like.fake_mode:  # type: ignore[attr-defined]
            layout = Layout.of(torch.empty_like(like))

    def draw_like(shape: Shape, strides: Shape, *args: Any, **kwargs: Any) -> Tensor:
        strides = tuple(stride * (1 + has_gaps) for stride in strides)
        empty = torch.empty_strided(shape, strides, dtype=own_dtype, device=device)
        return function(empty, *args, **kwargs)

    result = Layout(layout.shape, dtype, layout.order)
    return _drawn(b, result, draw_like, layout.shape, layout.strides, *args, **kwargs)


def _first_argument(b: Builder) -> Tensor:
    fake: Tensor = b.node.all_input_nodes[0].meta["val"]
    return fake


@_random_rule(
    aten.rand_like.default,
    aten.randn_like.default,
    aten.randint_like.default,
    aten.randint_like.low_dtype,
)
def draw_like(b: Builder, input: Value, *args: Any, **kwargs: Any) -> Any:
    assert callable(b.node.target)
    return _draw_like(b, _first_argument(b), b.fake.dtype, b.node.target, *args, **kwargs)


# Tracing turns each method that fills a tensor in place into one of these operators.
_FILLING = {
    aten.bernoulli: Tensor.bernoulli_,
    aten.cauchy: Tensor.cauchy_,
    aten.exponential: Tensor.exponential_,
    aten.geometric: Tensor.geometric_,
    aten.log_normal: Tensor.log_normal_,
    aten.normal_functional: Tensor.normal_,
    aten.random: Tensor.random_,
    aten.uniform: Tensor.uniform_,
}


@_random_rule(aten.bernoulli.p, *(_FILLING.keys() - {aten.bernoulli}))
def fill(b: Builder, input: Value, *args: Any, **kwargs: Any) -> Any:
    assert isinstance(b.node.target, OpOverload)
    method: Any = _FILLING[b.node.target.overloadpacket]
    return _draw_like(b, _first_argument(b), b.fake.dtype, method, *args, **kwargs)


def _dropout_mask(like: Tensor, p: float) -> Tensor:
    if like.is_cuda:  # The fused kernel uses its numbers in another way than `bernoulli_` does.
        return torch.native_dropout(like, p, True)[1]
    return torch.empty_like(like, dtype=torch.bool).bernoulli_(1 - p)


@rule(aten.native_dropout.default)
def dropout(b: Builder, input: Value, p: float, train: bool | None) -> tuple[Value, Value]:
    if train is False:
        return input, b.full(input.shape, True, torch.bool)
    kept = _draw_like(b, _first_argument(b), torch.bool, _dropout_mask, p)
    x = input.widened()
    return x * kept.to(x.dtype) * (0 if p == 1 else 1 / (1 - p)), kept


@decomposition(aten.bernoulli.Tensor)
def bernoulli(input: Tensor, p: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
    like = torch.empty_like(input, dtype=wide_dtype(p.dtype))
    draws: Tensor = aten.uniform.default(like, generator=generator)
    return (draws < probabilities(p, "a probability of bernoulli")).to(input.dtype)


@decomposition(aten.bernoulli.default)
def bernoulli_of(p: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
    return bernoulli(p.new_empty(p.shape), p, generator=generator)


@decomposition(aten.normal.Tensor_Tensor, aten.normal.Tensor_float, aten.normal.float_Tensor)
def normal(
    mean: Tensor | float, std: Tensor | float = 1, *, generator: torch.Generator | None = None
) -> Any:
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    like = tensors[0].new_empty(torch.broadcast_shapes(*(x.shape for x in tensors)))
    if not isinstance(std, Tensor):
        return aten.normal_functional(like, 0, std, generator=generator) + mean
    std = checked(std, std >= 0, "a standard deviation of normal is negative")
    return (aten.normal_functional(like, generator=generator) * std).to(like.dtype) + mean


@decomposition(aten.multinomial.default)
def multinomial(
    weights: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Draws the same numbers as PyTorch's kernels for the CPU, and uses them as those do."""
    if num_samples < 1:
        raise Error(f"multinomial cannot draw {num_samples} samples")
    is_valid = ((weights >= 0) & weights.isfinite()).all() & (weights > 0).any(-1).all()
    aten._assert_async.msg(is_valid, "probabilities must be finite, not negative and not all zero")
    if num_samples == 1 or not replacement:
        scores = weights / aten.exponential.default(torch.empty_like(weights), generator=generator)
        return scores.argmax(-1, True) if num_samples == 1 else scores.topk(num_samples).indices
    totals = widened(weights).cumsum(-1)
    like = totals.new_empty((*weights.shape[:-1], num_samples), dtype=torch.float64)
    draws = aten.uniform.default(like, generator=generator)
    return torch.searchsorted((totals / totals[..., -1:]).double(), draws)
