"""Operators where a plain formula, or PyTorch's decomposition, is worse than eager's kernel."""

import math

import pytest
import torch
import torch.nn.functional as F
from comparison import check_function, check_gradients, compile_strictly
from torch import nn

CONSTANT_ROWS = torch.tensor([[100.7], [1234.567], [30000.3]]).repeat(1, 1000)


def test_norms_of_constant_rows(target):
    def function(x):
        groups = x.view(3, 10, 100)
        by_channel = F.batch_norm(x.T, None, None, training=True), F.instance_norm(groups)
        return (
            F.layer_norm(x, [1000]),
            F.group_norm(groups, 2, x[0, :10], x[1, :10]) - x[1, 0],
            *by_channel,
            x.var(1),
            x.double().std(1),
        )

    for result in compile_strictly(function, target)(CONSTANT_ROWS):
        assert not result.any()


def test_layer_norm_trains_on_constant_rows_and_outliers(target):
    x = torch.cat([CONSTANT_ROWS, torch.randn(2, 1000)])
    x[-1, 0] = 1e4
    (weight := torch.randn(1000)).requires_grad_()
    result = compile_strictly(lambda x, w: F.layer_norm(x, [1000], w), target)(x, weight)
    exact = F.layer_norm(x.double(), [1000])
    torch.testing.assert_close(result.cpu(), (exact * weight).float(), rtol=1e-4, atol=1e-4)
    result.sum().backward()
    torch.testing.assert_close(weight.grad, exact.sum(0).float(), rtol=1e-4, atol=1e-4)


def test_deviations_of_bfloat16_at_any_scale(one_target):
    x = (torch.randn(2, 60) * torch.tensor([[1e25], [1e-25]])).bfloat16()
    actual = compile_strictly(lambda x: x.std(1), one_target)(x)
    torch.testing.assert_close(actual.cpu(), x.std(1), rtol=1e-2, atol=0)


def test_complex_products_have_gradients(one_target):
    def function(x, w):
        z = (x * 1j + 1) @ torch.view_as_complex(w)
        z[0] = z.mean()
        return z.abs()

    check_gradients(function, one_target, [torch.randn(3, 4), torch.randn(4, 5, 2)])


def test_deviations_at_any_scale(target):
    def function(x):
        return x.std(1), x.var(1), *torch.std_mean(x, 1), torch.var_mean(x, 1, correction=0)[0]

    x = torch.randn(4, 600) * torch.tensor([[1e20], [1e18], [1e-25], [1e-2]])
    x[3] += 1e4
    for actual, expected in zip(compile_strictly(function, target)(x), function(x)):
        torch.testing.assert_close(actual.cpu(), expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    "mode, antialias",
    [
        *((mode, False) for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")),
        *((mode, True) for mode in ("bilinear", "bicubic")),
    ],
)
def test_resizing_by_fractional_factors(mode, antialias, one_target):
    """The sides keep their size, double, or neither. A wide image goes to another of eager's
    kernels."""

    def function(x, wide):
        cases = (x, (1.2, 1.1)), (x, (2.2, 0.7)), (wide, (1.2, 1.5))
        return [F.interpolate(y, None, factors, mode, antialias=antialias) for y, factors in cases]

    check_gradients(function, one_target, [torch.randn(1, 2, 4, 6), torch.randn(1, 2, 4, 101)])


def test_sampling_far_beyond_a_border(one_target):
    def function(x, grid):
        return F.grid_sample(x, grid, "bicubic", "border", align_corners=False)

    grid = torch.tensor([[[[1e20, 0], [-1e20, 0.3], [1e10, 3e9]]]])
    check_function(function, one_target, [torch.randn(1, 1, 3, 3), grid])


def test_an_infinite_pixel_reaches_only_its_patch_of_a_transposed_convolution(one_target):
    def function(x, w):
        return [F.conv_transpose1d(x, w, stride=stride, dilation=2) for stride in (1, 3)]

    x = torch.randn(1, 2, 9).index_fill(2, torch.tensor([4]), math.inf)
    check_function(function, one_target, [x, torch.rand(2, 2, 2)])


def test_resizing_bytes(one_target):
    def function(x):
        options = ("bilinear", False), ("bicubic", False), ("bicubic", True)
        return [F.interpolate(x, (7, 4), mode=mode, antialias=smooth) for mode, smooth in options]

    check_function(function, one_target, [torch.randint(256, (1, 3, 4, 9), dtype=torch.uint8)])


def test_resizing_keeps_sides_at_some_sizes_only(one_target):
    calls = [[torch.randn(1, 2, side, 3)] for side in (3, 4, 9)]
    compiled = check_function(lambda x: F.interpolate(x, None, (1.2, 2.0)), one_target, *calls)
    assert compiled.report().compilations == 2


def test_resizing_lines_and_volumes(target):
    def function(line, volume):
        return (
            *(F.interpolate(line, scale_factor=1.2, mode=mode) for mode in ("nearest", "linear")),
            F.interpolate(volume, scale_factor=(1.2, 2.3, 0.5)),
            F.interpolate(volume, (3, 5, 4), mode="trilinear", align_corners=True),
        )

    check_gradients(function, target, [torch.randn(1, 2, 4), torch.randn(1, 2, 4, 3, 4)])


def test_resizing_beside_an_infinity(one_target):
    x = torch.tensor([[[1, math.inf, 2, 3e38, -3e38]]])
    check_function(lambda x: F.interpolate(x, 10, mode="linear"), one_target, [x])


def test_zeros_that_are_only_implied_meet_no_nan(one_target):
    def function(x, weight, grid):
        sampled = F.grid_sample(x, grid, align_corners=False)
        return (
            sampled,
            F.conv_transpose2d(x, weight, stride=2),
            *F.max_pool2d(x, 2, return_indices=True),
        )

    x = torch.randn(1, 1, 4, 4)
    x[0, 0, 0, :2] = math.nan
    check_function(function, one_target, [x, torch.randn(1, 2, 3, 3), torch.randn(1, 5, 5, 2)])


def test_multilabel_margin_loss_ends_at_the_first_negative_label(one_target):
    labels = torch.tensor([[2, -1, 1, 0], [3, 1, 0, -1]])
    check_gradients(F.multilabel_margin_loss, one_target, [torch.randn(2, 4), labels])


def test_convolution_without_channels_trains(one_target):
    args = [torch.ones(2, 0, 8), torch.ones(4, 0, 4), torch.ones(4)]
    check_gradients(lambda *args: F.conv1d(*args, 3, 2, 1, 2), one_target, args)


def test_weight_norm_trains(one_target):
    norm = nn.utils.parametrizations.weight_norm
    model = nn.Sequential(norm(nn.Conv1d(2, 3, 2)), norm(nn.Linear(3, 4), dim=1))
    check_gradients(model, one_target, [torch.randn(2, 2, 4)])


def test_scaled_updates_in_place(one_target):
    def function(x, y, rate):
        x.addcmul_(y, y, value=0.1).addcdiv_(y, y.exp(), value=-2).add_(y, alpha=rate)
        x.addcmul_(y, y, value=rate).lerp_(y, 0.25)
        copies = torch._foreach_mul([x, y], [2.0, 3.0])
        torch._foreach_addcmul_(copies, [y, y], [y, x], value=0.5)
        torch._foreach_addcdiv_(copies, [y, y], torch._foreach_exp([y, x]), [0.5, 2])
        torch._foreach_lerp_(copies, [y, x], 0.1)
        return x, copies, torch._foreach_norm(copies)

    check_function(function, one_target, [torch.randn(5), torch.randn(5), torch.tensor(0.5)])


def test_a_scaled_product_of_halves_does_not_overflow(one_target):
    x = torch.tensor([300.0, -0.5]).half()
    check_function(lambda x, y: x.addcmul_(y, y, value=1e-3), one_target, [x, x.clone()])


def test_complex_scalars_have_gradients(one_target):
    def function(x):
        z = torch.exp(1j * x)
        return z.imag, (z * (2 - 1j) + 0.5j).abs(), ((1 + 2j) / z - x / 3j).real, (2j - z).angle()

    check_gradients(function, one_target, [torch.randn(3)])


def test_distances_train(one_target):
    def function(x, y):
        return [(torch.cdist(x, y, p), F.pdist(x, p)) for p in (0.5, 1, 2, math.inf)]

    x = torch.randn(4, 3)
    check_gradients(function, one_target, [x, torch.cat([x[:1], torch.randn(2, 3)])])


def test_replicated_borders_train(one_target):
    def function(x):
        return F.pad(x, (2, 1, 0, 3), "replicate"), F.pad(x[0], (-1, 2), "replicate")

    check_gradients(function, one_target, [torch.randn(1, 2, 3, 4)])


def test_bags_train(one_target):
    def function(table, indices, offsets, weights):
        return (
            F.embedding_bag(indices, table, offsets, mode="sum", per_sample_weights=weights),
            F.embedding_bag(indices, table, offsets, mode="mean", padding_idx=2),
            F.embedding_bag(indices, table.round(), offsets, mode="max") + table.sum(),
            F.embedding_bag(indices, table, offsets, mode="max", include_last_offset=True),
        )

    indices, offsets = torch.tensor([1, 2, 2, 0, 4, 1]), torch.tensor([0, 2, 2, 6])
    check_gradients(function, one_target, [torch.randn(5, 3), indices, offsets, torch.randn(6)])


def test_index_fill_on_strided_clones(one_target):
    def function(x, index):
        views = x.permute(2, 0, 1), x[:, 1:].mT, x[..., :1].transpose(0, 1)
        return [view.clone().index_fill_(1, index, 7) for view in views]

    check_function(function, one_target, [torch.randn(3, 4, 5), torch.tensor([0, -1])])


@pytest.mark.parametrize("dtype", [torch.float64, torch.int64], ids=str)
def test_padding_that_starts_a_register(dtype):
    """With AVX2, half of the last vector in a row then loads nothing."""

    def function(*images):
        return [F.pad(x, (1, 1, 1, 1)) for x in images]

    images = [torch.randint(1, 99, (6, 5, width)).to(dtype) for width in (3, 11, 19)]
    check_function(function, "host", images)
