"""Operators that PyTorch chooses only for CUDA tensors."""

import copy

import pytest
import torch
import torch.nn.functional as F
from comparison import assert_matches, results_and_gradients
from torch import nn

import partita


class Sampling(nn.Module):
    def forward(self, x, theta):
        return F.grid_sample(x, F.affine_grid(theta, x.shape, True), align_corners=True)


def bags(n):
    return [torch.randint(6, (n, 3))]


LAYERS = {
    "lstm": (lambda: nn.LSTMCell(4, 3), lambda n: [torch.randn(n, 4)]),
    "gru": (lambda: nn.GRUCell(4, 3), lambda n: [torch.randn(n, 4), torch.randn(n, 3)]),
    "gru_without_bias": (lambda: nn.GRUCell(4, 3, False), lambda n: [torch.randn(n, 4)]),
    "weight_norm": (
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 3)),
        lambda n: [torch.randn(n, 4)],
    ),
    "mean_bag": (lambda: nn.EmbeddingBag(6, 4, padding_idx=1), bags),
    "max_bag": (lambda: nn.EmbeddingBag(6, 4, mode="max"), bags),
    "sampling": (Sampling, lambda n: [torch.randn(n, 2, 4, 3), torch.randn(n, 2, 3)]),
    "rms_norm": (lambda: nn.RMSNorm(4), lambda n: [torch.randn(n, 4)]),
    "batch_norm": (lambda: nn.BatchNorm2d(2), lambda n: [torch.randn(n, 2, 3, 3)]),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layer_trains_with_any_batch(name):
    make_layer, make_inputs = LAYERS[name]
    reference = make_layer()
    compiled = partita.compile(copy.deepcopy(reference).cuda(), strict=True)
    for batch in (2, 5):
        inputs = make_inputs(batch)
        actual = results_and_gradients(compiled, [x.cuda() for x in inputs])
        assert_matches(actual, results_and_gradients(reference, inputs))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_dropout_has_the_masks_of_the_fused_kernel(dtype):
    def function(x):
        return F.dropout(x, 0.3) != 0, F.dropout(x.T, 0.5) != 0, torch.rand_like(x)

    x = torch.ones(6, 8, dtype=dtype, device="cuda")
    torch.manual_seed(1)
    expected = [result.cpu() for result in function(x)]
    torch.manual_seed(1)
    assert_matches(list(partita.compile(function, strict=True)(x)), expected)
