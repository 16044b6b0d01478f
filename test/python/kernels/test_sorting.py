"""Sorting and top-k, which must give the very order of a stable sort."""

import math
import random
from unittest import mock

import pytest
import torch
from cases import FLOATS, INTEGERS, Cases, sample
from comparison import assert_matches, compile_strictly


def with_ties(*shape, dtype=torch.float32):
    x = sample(*shape, dtype=dtype)
    if dtype.is_floating_point:
        special = [math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, 1.0]
    elif dtype != torch.bool:
        special = [torch.iinfo(dtype).min, torch.iinfo(dtype).max]
    else:
        return x
    chosen = torch.tensor(special, dtype=dtype)[torch.randint(len(special), shape)]
    return torch.where(torch.rand(shape) < 0.2, chosen, x)


def sort(x, dim=-1, descending=False):
    return tuple(x.sort(dim=dim, descending=descending, stable=True))


def top(x, count, dim=-1, largest=True):
    return tuple(x.topk(count, dim, largest))


def stable_result(function, args):
    """Eager's top-k breaks ties in any way, so a stable sort stands in for it."""

    def stable_top(x, count, dim, largest):
        return [part.narrow(dim, 0, count) for part in sort(x, dim, largest)]

    with mock.patch.object(torch.Tensor, "topk", stable_top):
        return function(*args)


def check_calls(function, target, calls):
    """The last dimension of each argument is a symbol."""
    compiled = compile_strictly(function, target)
    for x in calls[0]:
        torch._dynamo.mark_dynamic(x, x.dim() - 1)
    for args in calls:
        assert_matches(compiled(*args), stable_result(function, args))


def test_every_dtype(target):
    cases = Cases(stable_result)
    for dtype in [*FLOATS, *INTEGERS, torch.bool]:
        cases.add(lambda x: sort(x, descending=True), with_ties(2, 131, dtype=dtype))
    for dtype in (torch.bfloat16, torch.float64, torch.int64):
        cases.add(lambda x: top(x, 3, largest=False), with_ties(2, 131, dtype=dtype))
    cases.check(target)


def test_dimensions_and_edges(target):
    cases = Cases(stable_result)
    cases.add(lambda x: (sort(x, 0), top(x, 2, 1), top(x, 3), top(x, 0)), with_ties(5, 9, 3))
    cases.add(sort, with_ties(2, 0))
    cases.add(sort, sample())
    cases.check(target)


def test_rows_that_a_bound_cannot_thin(target):
    ramp = torch.arange(1100.0)
    rows = [ramp, -ramp, ramp * 0, ramp * math.nan, ramp % 16, ramp.where(ramp > 1096, -math.inf)]
    cases = Cases(stable_result)
    cases.add(lambda x: top(x, 7), torch.stack(rows))
    cases.check(target)


def test_lengths_that_vary(target):
    calls = [[with_ties(1, length)] for length in (9, 2, 128, 129, 2100)]
    check_calls(lambda x: (sort(x), top(x, 2)), target, calls)


@pytest.mark.exhaustive
def test_counts_that_vary(target):
    sizes = [(40, 3), (3000, 50), (300, 300), (40000, 5)]
    calls = [[with_ties(2, length), torch.empty(count)] for length, count in sizes]
    check_calls(lambda x, like: top(x, like.shape[0]), target, calls)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(4))
def test_random_shapes(seed, target):
    rng, cases = random.Random(seed), Cases(stable_result)
    for _ in range(6):
        length = int(2 ** rng.uniform(0, 13))
        count, largest = rng.randint(1, length) // rng.choice([1, 9, 99]), rng.random() < 0.5
        x = with_ties(length, rng.randint(1, 3), dtype=rng.choice([*FLOATS, *INTEGERS]))
        cases.add(lambda x, count=count, largest=largest: top(x, count, 0, largest), x)
    cases.check(target)


@pytest.mark.exhaustive
def test_a_vocabulary(target):
    cases = Cases(stable_result)
    cases.add(lambda x: (sort(x), top(x, 50)), with_ties(1, 49152))
    cases.check(target)
