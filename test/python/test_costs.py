"""Rules whose time and memory must grow as their operands do.

At these sizes a quadratic method would run out of memory, or take minutes.
"""

import torch
import torch.nn.functional as F
from comparison import check_function, check_gradients


def test_adaptive_pooling_of_a_long_line():
    x = torch.randn(1, 2, 300_000)
    compiled = check_gradients(lambda x: F.adaptive_avg_pool1d(x, 100_001), "host", [x])
    assert compiled.report().devices[0].peak_bytes < 20 * x.nbytes


def test_average_pooling_with_long_windows():
    check_gradients(lambda x: F.avg_pool1d(x, 500_000), "host", [torch.randn(1, 1, 1_000_000)])


def test_pooling_gradients_for_any_size(target):
    def function(x):
        adaptive = [F.adaptive_avg_pool2d(x, size) for size in [(3, 4), (9, 2)]]
        return *adaptive, F.avg_pool2d(x, (3, 2), (2, 3), 1, ceil_mode=True), F.avg_pool2d(x, 4, 2)

    check_gradients(function, target, [torch.randn(1, 2, 6, 7)], [torch.randn(1, 2, 8, 5)])


def test_transposed_convolution_with_a_long_stride():
    x, weight = torch.randn(1, 2, 10), torch.randn(2, 2, 100_000)
    check_function(lambda x, w: F.conv_transpose1d(x, w, stride=100_000), "host", [x, weight])


def test_strided_convolutions_train(target):
    def function(x, w):
        wider = F.conv_transpose2d(x, w, None, (2, 4), (1, 2), (1, 0), groups=2)
        return wider, F.conv2d(x, w, None, (3, 2), (2, 0), groups=2)

    w = torch.randn(4, 2, 3, 2)
    check_gradients(function, target, [torch.randn(2, 4, 5, 6), w], [torch.randn(2, 4, 7, 4), w])


def test_products_of_many_scattered_updates():
    count = 300_000
    index, factors = torch.randint(count, (count, 1)), torch.rand(count, 1) + 0.5
    check_function(lambda x, i: x.scatter_reduce(0, i, x, "prod"), "host", [factors, index])


def test_gradient_of_a_long_running_product():
    x = 1 + torch.randn(3, 20_000, dtype=torch.float64) / 1000
    x[1, 7], x[2, [0, 9]] = 0, 0
    check_gradients(lambda x: x.cumprod(1), "host", [x])
