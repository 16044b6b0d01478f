"""Attention, with and without masks."""

import pytest
import torch
from cases import FLOATS, Cases, check_sizes, sample
from comparison import assert_matches, compile_strictly
from torch.nn.functional import scaled_dot_product_attention as attention


def inputs(queries, keys, size, dtype=torch.float32, heads=2, key_heads=2):
    shapes = [(heads, queries), (key_heads, keys), (key_heads, keys)]
    return [sample(1, *shape, size, dtype=dtype) for shape in shapes]


def causal(*args):
    return attention(*args, is_causal=True)


def ragged_cases(dtype):
    cases = Cases()
    cases.add(attention, *inputs(21, 37, 64, dtype))
    cases.add(attention, *inputs(1, 300, 32, dtype))
    cases.add(causal, *inputs(50, 50, 20, dtype))
    return cases


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_ragged_lengths(target, dtype):
    ragged_cases(dtype).check(target)


@pytest.mark.usefixtures("baseline_cpu")
def test_on_the_baseline_cpu():
    ragged_cases(torch.float32).check("host")


def test_several_blocks(target):
    dtype = torch.float32 if target == "host" else torch.float16
    cases = Cases()
    query, key, value = inputs(250, 530, 16, dtype, heads=1, key_heads=1)
    # Later keys score higher, so each block rescales those before it.
    cases.add(attention, query, key * torch.linspace(0.1, 3, 530, dtype=dtype)[:, None], value)
    cases.add(causal, query, key, value)
    cases.add(causal, key, query, query)
    cases.check(target)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_masks_and_shared_heads(target, dtype):
    cases, args = Cases(), inputs(19, 270, 16, dtype)
    visible = sample(19, 270, dtype=torch.bool)
    visible[0], visible[1, :260] = False, False
    cases.add(attention, *args, visible)
    cases.add(attention, *args, sample(2, 1, 270, dtype=dtype))
    cases.add(lambda *args: attention(*args, enable_gqa=True), *inputs(3, 21, 16, dtype, heads=6))
    cases.add(attention, *args[:2], sample(1, 2, 270, 24, dtype=dtype))
    cases.add(
        lambda x: attention(*x.view(2, 23, 3, 2, 16).permute(2, 0, 3, 1, 4)).transpose(1, 2) + 1,
        sample(2, 23, 96, dtype=dtype),
    )
    cases.check(target)


def band(first, last):
    """Query `i` sees the keys from `i + first` to `i + last`."""

    def masked(query, key, value):
        offsets = torch.arange(key.size(2)) - torch.arange(query.size(2))[:, None]
        return attention(query, key, value, (offsets >= first) & (offsets <= last))

    return masked


def test_hidden_blocks_are_skipped(target):
    """A NaN reaches only the queries whose block of keys is computed."""
    dtype = torch.float32 if target == "host" else torch.float16
    query, key, value = inputs(250, 800, 16, dtype, heads=1, key_heads=1)
    keys = torch.arange(800)
    padding = ((keys >= 300) & (keys < 500))[None]
    staircase = padding & (keys < 250 + torch.arange(250)[:, None])
    additive = torch.zeros(1, 800, dtype=dtype).masked_fill(~padding, -torch.inf)
    masks = [padding, staircase, additive]

    def function(query, key, value, masks):
        masked = [attention(query, key, value, mask) for mask in masks]
        return *masked, attention(query[:, :, :1], key, value, masks[0])

    spoilt = value.clone()
    spoilt[:, :, :256] = spoilt[:, :, 512:] = torch.nan
    with torch.no_grad():
        actual = compile_strictly(function, target)(query, key, spoilt, masks)
    assert_matches(actual, function(query, key, value, masks))


def test_windows(target):
    dtype = torch.float32 if target == "host" else torch.float16
    cases, args = Cases(), inputs(300, 420, 16, dtype, heads=1, key_heads=1)
    for first, last in (-40, 0), (113, 120), (-1000, -150):
        cases.add(band(first, last), *args)
    cases.add(band(200, 410), *inputs(3, 420, 16, dtype))
    cases.check(target)


def test_symbolic_lengths(target):
    def function(query, key, value):
        return causal(query, key, value), attention(query[:, :, :1], key, value)

    sizes = [(9, 12), (2, 3), (70, 290), (64, 64)]
    check_sizes(function, target, lambda size: inputs(*size, 16), sizes)
