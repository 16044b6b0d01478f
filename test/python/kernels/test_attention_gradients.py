"""Attention's backward kernels against PyTorch's in float64."""

import pytest
import torch
import torch.nn.functional as F
from comparison import assert_close_in_norm, compile_strictly

_TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}


def _check(target, queries, keys, width=16, value_width=16, heads=(2, 2), **settings):
    dtype, mask, causal = (settings.get(name) for name in ("dtype", "mask", "causal"))
    dtype = dtype or torch.float32

    def attend(query, key, value, mask):
        return F.scaled_dot_product_attention(
            query, key, value, mask, is_causal=bool(causal), enable_gqa=True
        )

    def gradients(call, dtype):
        inputs = [x.to(dtype).requires_grad_() for x in operands]
        result = call(*inputs, mask)
        return torch.autograd.grad(result, inputs, incoming.to(result))

    compiled = settings.get("compiled") or compile_strictly(attend, target)
    shapes = [(heads[0], queries, width), (heads[1], keys, width), (heads[1], keys, value_width)]
    operands = [torch.randn(1, *shape).to(dtype) for shape in shapes]
    incoming = torch.randn(1, heads[0], queries, value_width).to(dtype)
    for actual, expected in zip(gradients(compiled, dtype), gradients(attend, torch.float64)):
        assert_close_in_norm(actual.double(), expected, _TOLERANCES[dtype])
    return compiled


def test_causal_with_shared_heads(target):
    _check(target, 150, 150, 24, 8, heads=(2, 1), causal=True)


def test_masked_in_half_precision(target):
    mask = torch.rand(1, 1, 37, 70) < 0.6
    mask[..., 5, :] = False
    _check(target, 37, 70, mask=mask, dtype=torch.bfloat16)


def test_a_sliding_window(target):
    mask = (torch.arange(200) - torch.arange(140)[:, None]).abs() < 9
    _check(target, 140, 200, mask=mask, heads=(1, 1))


@pytest.mark.exhaustive
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("dtype", _TOLERANCES, ids=str)
def test_sizes_that_vary(dtype, causal, target):
    compiled = None
    for queries, keys in [(5, 7), (33, 20), (64, 64), (100, 290), (290, 100), (2, 2), (530, 530)]:
        compiled = _check(target, queries, keys, dtype=dtype, causal=causal, compiled=compiled)


@pytest.mark.exhaustive
@pytest.mark.parametrize("width", [1, 40, 64, 128, 256])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_head_sizes(dtype, width, target):
    _check(target, 70, 90, width, width, dtype=dtype, causal=True)
