"""Programs that once failed to compile, such as those that `./dev fuzz` finds."""

import torch
from comparison import check_function, compile_strictly
from torch.nn import functional as F


def test_a_convolution_without_input_channels(one_target):
    weight = torch.ones(3, 0, 1)
    calls = [(torch.ones(batch, 0, length), weight) for batch, length in ((2, 5), (3, 4))]
    check_function(lambda x, w: F.conv1d(x, w), one_target, *calls)


def test_a_long_chain_of_transposes_and_reshapes(target):
    def shuffle(x):
        for _ in range(16):
            x = x.T.reshape(6, 35)
        return x

    check_function(shuffle, target, (torch.randn(6, 35),))


def test_a_concatenation_of_hundreds_of_tensors(target):
    parts = [torch.randn(2) for _ in range(300)]
    check_function(torch.cat, target, (parts,))


def test_strided_views_of_unsigned_bytes(target):
    def views(x):
        return x.diagonal(1).long(), x.unfold(1, 3, 2).float(), x.as_strided((3, 3), (1, 2)) > 127

    check_function(views, target, (torch.arange(200, 230, dtype=torch.uint8).reshape(5, 6),))


def test_transposed_indices_set_the_order_of_the_result(one_target):
    x, at = torch.ones(3, 4, 5, dtype=torch.int8), torch.ones(2, 6, dtype=torch.int64).t()
    result = compile_strictly(lambda x, at: x[:, :, at], one_target)(x, at)
    assert result.stride() == x[:, :, at].stride()


def test_index_fill_of_a_transposed_tensor(one_target):
    x, at = torch.arange(24).view(2, 3, 4).mT, torch.tensor([2, 0])
    check_function(lambda x, at: x.index_fill_(2, at, 3), one_target, (x, at))


def test_a_draw_in_place_keeps_the_order_of_its_target(one_target):
    def function(x):
        return (x * 2).bernoulli_()

    results, x = [], torch.ones(5, 7).t()
    for call in (compile_strictly(function, one_target), function):
        torch.manual_seed(1)
        results.append(call(x))
    assert torch.equal(*results) and results[0].stride() == results[1].stride()


def test_views_of_a_reshaped_copy_alias_after_a_write(one_target):
    def function(x):
        y = x.reshape(5, -1)
        y[0] = 1
        return y, y[None]

    y, view = compile_strictly(function, one_target)(torch.zeros(3, 5, 2).transpose(0, 1))
    assert y.data_ptr() == view.data_ptr()


def test_a_write_to_repeats_beside_a_view_past_another_input(one_target):
    def function(repeated, part):
        repeated.fill_(3)
        return part.as_strided((3,), (2,)) + 1

    row, memory = torch.zeros(4), torch.arange(9.0)
    result = compile_strictly(function, one_target)(row.expand(2, 4), memory[1:3])
    assert (result.tolist(), row.tolist()) == ([2, 4, 6], [3] * 4)


def test_a_filter_with_gaps_loses_its_format_when_packed(one_target):
    image, weight = torch.randn(2, 1, 10, 6), torch.randn(6).as_strided((3, 1, 1, 1), (2, 1, 2, 1))
    result = compile_strictly(lambda x, w: F.conv2d(x, w), one_target)(image, weight)
    assert result.stride() == F.conv2d(image, weight).stride() == (180, 60, 6, 1)


def test_views_of_an_empty_base_share_its_history(one_target):
    def function(written, other, weight):
        written += weight
        return other * 2

    base, weight = torch.zeros(0), torch.zeros(0, requires_grad=True)
    assert compile_strictly(function, one_target)(base.view(-1), base[0:], weight).requires_grad
