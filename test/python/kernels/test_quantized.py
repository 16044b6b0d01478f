"""Products with 4-bit weights, against an independent decoder."""

import random

import pytest
import torch
from cases import Cases, sample
from comparison import assert_matches, compile_strictly
from four_bit import Weight

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16


class Products:
    """Collects products, and checks them all in one graph."""

    def __init__(self):
        self.cases, self.expected = Cases(), []

    def add(self, weight, rows, dtype=F32, backward=False, bias=False):
        matrix = weight.decode().to(dtype).double()
        matrix = matrix if backward else matrix.T
        x = sample(rows, len(matrix), dtype=dtype)
        shift = sample(matrix.shape[1], dtype=dtype) if bias else None
        self.cases.add(weight.product(backward), x, shift, *weight.tensors)
        self.expected.append((x.double() @ matrix + (shift if bias else 0)).to(dtype))

    def check(self, target):
        assert_matches(self.cases.run(target), self.expected)


def check_decoding(target, dtypes):
    """Rows of the identity pick out the weight's elements, through each kind of kernel."""
    cases, expected = Cases(), []
    for weight in (Weight.random(24, 128), Weight.random(20, 64, 32, 16), Weight.random(5, 37)):
        for dtype in dtypes:
            matrix = weight.decode().to(dtype)
            picks = torch.eye(weight.shape[1], dtype=dtype)
            # On the host, few rows of 16 bits are multiplied by a rounded table.
            few = [slice(35, 36), slice(2, 5)] if dtype == F32 or target != "host" else []
            for rows in (slice(None), *few):
                cases.add(weight.product(), picks[rows].clone(), None, *weight.tensors)
                expected.append(matrix.T[rows])
            picks = torch.eye(weight.shape[0], dtype=dtype)
            cases.add(weight.product(backward=True), picks, None, *weight.tensors)
            expected.append(matrix)
    torch.testing.assert_close([x.cpu() for x in cases.run(target)], expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [F32, BF16, pytest.param(F16, marks=pytest.mark.exhaustive)])
def test_decoding_is_exact(target, dtype):
    check_decoding(target, [dtype])


@pytest.mark.usefixtures("baseline_cpu")
def test_decoding_without_permutes():
    check_decoding("host", [F32])


def test_long_rows(target):
    """Several warps share the depth, and take several steps, of which the last is short."""
    products = Products()
    weight = Weight.random(35, 4256, block=32, nested_block=256)
    for rows, dtype in [(1, F32), (3, F32), (1, F16), (3, BF16), (19, F16), (70, BF16)]:
        products.add(weight, rows, dtype, bias=True)
    products.check(target)


def check_outliers(target):
    """Large inputs meet weights of zero, and must leave the others their digits."""
    weight, products = Weight.random(24, 256), Products()
    codes, _, codebook = weight.tensors[:3]
    zero = int(codebook.abs().argmin())
    codebook[zero] = 0
    codes.view(24, 128)[:, [1, 100, 101]] = 0x11 * zero
    for rows, dtype in [(1, F16), (3, F16), (1, BF16)]:
        x = sample(rows, 256, dtype=dtype)
        x[-1, [3, 200, 202]] = torch.tensor([3000, -60000, 900], dtype=dtype)
        products.cases.add(weight.product(), x, None, *weight.tensors)
        products.expected.append((x.double() @ weight.decode().to(dtype).double().T).to(dtype))
    products.check(target)


def test_outliers(target):
    check_outliers(target)


@pytest.mark.usefixtures("avx2_cpu")
def test_outliers_with_avx2():
    check_outliers("host")


@pytest.mark.parametrize("dtype", [F16, BF16])
def test_one_row_of_extreme_values(target, dtype):
    """Sums in fixed point neither overflow nor lose a run of zeros, a tiny run or a NaN."""
    weight, cases = Weight.random(16, 128), Cases()
    weight.tensors[0].fill_(0x11 * int(weight.tensors[2].abs().argmax()))
    tiny, has_nan = torch.finfo(dtype).tiny ** 0.75, sample(1, 128)
    has_nan[0, 70] = torch.nan
    rows = [torch.full((1, 128), value).to(dtype) for value in (100, -100, 0, tiny)]
    for x in (rows := [*rows, has_nan.to(dtype)]):
        cases.add(weight.product(), x, None, *weight.tensors)
    expected = [(x.double() @ weight.decode().double().T).to(dtype) for x in rows]
    options = {"rtol": torch.finfo(dtype).eps, "atol": 0, "equal_nan": True}
    torch.testing.assert_close([x.cpu() for x in cases.run(target)], expected, **options)


def test_blocks_that_cross_rows(target):
    products = Products()
    products.add(Weight.random(7, 96, block=128), 1)
    products.add(Weight.random(33, 160, block=4096), 9, F16)
    products.add(Weight.random(9, 50, nested_block=4), 2, torch.float64)
    products.add(Weight.random(40, 72), 1, backward=True)
    products.add(Weight.random(70, 192, nested_block=8), 45, BF16, backward=True)
    products.add(Weight.random(1, 1), 1)
    products.add(Weight.random(21, 1088, nested_block=4), 7)
    products.check(target)


@pytest.mark.parametrize("dtype", [F32, BF16])
def test_symbolic_rows(target, dtype):
    weight = Weight.random(256, 256)
    compiled = compile_strictly(weight.product(), target)
    for rows in (2, 4, 5, 32, 33):
        x = sample(rows, 256, dtype=dtype)
        torch._dynamo.mark_dynamic(x, 0)
        expected = x.double() @ weight.decode().to(dtype).double().T
        assert_matches(compiled(x, None, *weight.tensors), expected.to(dtype))
    assert compiled.report().compilations == 1


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(1, 20))]
)
def test_random_products(target, seed):
    choose, products = random.Random(seed).choice, Products()
    torch.manual_seed(seed)
    for _ in range(8):
        columns = choose([1, 2, 32, 64]) * choose([1, 3, 5, 9, 17])
        shape = (choose([1, 3, 16, 17, 64, 130]), columns)
        weight = Weight.random(*shape, choose([32, 64, 128, 1024]), choose([None, 2, 256]))
        options = {"backward": choose([False, False, True]), "bias": choose([False, True])}
        products.add(weight, choose([1, 1, 2, 4, 7, 16, 33]), choose([F32, F16, BF16]), **options)
    products.check(target)
