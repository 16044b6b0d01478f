"""Matrix products and convolutions."""

import copy

import pytest
import torch
from cases import FLOATS, Cases, check_sizes, exact_result, sample
from comparison import assert_matches, compile_strictly
from torch import nn
from torch.nn import functional

# m, n, k: every remainder of a tile's height, ragged panels, few rows, few columns.
SHAPES = [(1, 83, 70), (4, 37, 19), (7, 16, 1), (9, 100, 33), (35, 71, 64), (40, 2, 45)]
# Several blocks of rows, of columns and of the sum. Too slow to simulate.
LARGE_SHAPES = [(302, 531, 801), (2, 4200, 37), (3, 45, 5003)]


def operands(m, n, k, dtype):
    return sample(m, k, dtype=dtype), sample(k, n, dtype=dtype, scale=max(k, 1) ** -0.5)


def layout_cases(shapes, dtype):
    cases = Cases()
    for shape in shapes:
        x, w = operands(*shape, dtype)
        cases.add(torch.matmul, x, w)
        cases.add(functional.linear, x, w.T.contiguous(), sample(shape[1], dtype=dtype))
    cases.add(lambda x, w: x.T @ w, x.T.contiguous(), w)
    return cases


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_odd_shapes_in_each_layout(target, dtype):
    layout_cases(SHAPES, dtype).check(target)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_several_blocks(dtype):
    layout_cases(LARGE_SHAPES[::-1], dtype).check("host")


def test_even_depths_in_bfloat16():
    """Some CPUs take two steps of such a sum at once."""
    shapes = [(5, 3, 2), (9, 100, 34), (35, 71, 64), (50, 67, 1602), (11, 130, 94)]
    cases = layout_cases(shapes, torch.bfloat16)
    x, w = operands(19, 21, 76, torch.bfloat16)
    cases.add(lambda x, w: x[:, 1:-1].relu() @ w[2:], x, w)
    cases.add(lambda x, w: x[:, ::2] @ w[1::2], x, w)
    cases.add(lambda x, w: (x @ w).T.contiguous(), x, w)
    image, weight = sample(2, 6, 9, 11, dtype=x.dtype), sample(20, 6, 3, 3, dtype=x.dtype)
    cases.add(lambda x, w: functional.conv2d(x, w, padding=1), image, weight / 8)
    cases.check("host")


def dot_product_cases():
    """Few rows by a deep weight in place: each height of a tile, ragged ends, several blocks."""
    cases = Cases()
    shapes = [(1, 37, 256), (2, 5, 258), (7, 531, 301), (14, 18, 2500), (32, 21, 320)]
    for shape, dtype in [*zip(shapes, [torch.bfloat16] * 5), *zip(shapes[2:], FLOATS)]:
        x, w = operands(*shape, dtype)
        cases.add(functional.linear, x, w.T.contiguous(), sample(shape[1], dtype=dtype))
    return cases


def test_dot_products():
    dot_product_cases().check("host")


@pytest.mark.usefixtures("avx2_cpu")
def test_dot_products_on_avx2():
    dot_product_cases().check("host")


@pytest.mark.usefixtures("baseline_cpu")
def test_on_the_baseline_cpu():
    layout_cases(SHAPES, torch.float32).check("host")


@pytest.mark.usefixtures("avx2_cpu")
def test_on_avx2():
    layout_cases(SHAPES + LARGE_SHAPES, torch.float32).check("host")


def test_batches_views_and_epilogues(target):
    cases = Cases()
    x, w = sample(3, 2, 19, 24), sample(3, 2, 24, 21, scale=0.2)
    cases.add(torch.matmul, x, w)
    cases.add(lambda x, w: x @ w[0, 0], x, w)
    cases.add(lambda x, w: (x @ w).transpose(2, 3).contiguous(), x, w)
    cases.add(lambda x, w: x[..., ::2] @ w[:, :, 1::2], x, w)
    cases.add(lambda x, w, y: functional.gelu(x.relu() @ w) + y, x, w, sample(19, 21))
    for shape in [(5, 7, 0), (1, 7, 0), (0, 7, 3), (5, 0, 3)]:
        cases.add(lambda x, w: x @ w + 1, *operands(*shape, torch.float32))
    for dtype in (torch.int32, torch.int64):
        cases.add(torch.matmul, *operands(9, 21, 13, dtype))
        cases.add(functional.linear, sample(2, 13, dtype=dtype), sample(21, 13, dtype=dtype))
    cases.check(target)


def test_nan_stays_in_its_row_and_column(target):
    cases = Cases()
    for m in (3, 11):
        x, w = operands(m, 19, 13, torch.float32)
        x[-1, -1], w[-1, -1] = torch.nan, torch.inf
        cases.add(torch.matmul, x, w)
        cases.add(functional.linear, x, w.T.contiguous())
    cases.check(target)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_frozen_weights(target, dtype):
    layer = (
        nn.Linear(802 + dtype.itemsize // 4 if target == "host" else 70, 91)
        .to(dtype)
        .requires_grad_(False)
    )
    weights = copy.deepcopy((layer.weight, layer.bias))
    compiled = compile_strictly(layer, target, freeze=True)
    for rows in (1, 50, 3):
        x = sample(rows, layer.in_features, dtype=dtype)
        assert_matches(compiled(x), exact_result(functional.linear, (x, *weights)))


def test_symbolic_sizes(target):
    def make_arguments(shape):
        x, w = operands(*shape, torch.float32)
        return x, w, w.T.contiguous()

    shapes = [(9, 20, 30), (2, 33, 5), (4, 17, 64), (5, 3, 2), (300, 18, 7), (6, 20, 800)]
    check_sizes(lambda x, w, v: (x @ w, x @ v.T), target, make_arguments, shapes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_convolutions(target, dtype):
    cases, x = Cases(), sample(2, 6, 17, 19, dtype=dtype)
    for filter_shape, options in [
        ((20, 6, 3, 3), {"padding": 1}),
        ((9, 6, 1, 1), {}),
        ((8, 6, 5, 3), {"stride": 2, "padding": (2, 0), "dilation": (1, 2)}),
        ((10, 6, 8, 8), {"stride": 8}),
        ((6, 1, 3, 3), {"groups": 6, "padding": 1}),
        ((12, 1, 5, 2), {"groups": 6, "stride": 2, "padding": (2, 0), "dilation": (1, 3)}),
        ((6, 1, 2, 2), {"groups": 6}),
        ((7, 6, 3, 5), {"stride": 2, "padding": (1, 8)}),
    ]:
        weight, bias = (
            sample(*filter_shape, dtype=dtype, scale=0.1),
            sample(filter_shape[0], dtype=dtype),
        )
        cases.add(
            lambda *args, options=options: functional.conv2d(*args, **options), x, weight, bias
        )
    cases.check(target)
