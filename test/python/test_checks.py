"""Where eager PyTorch raises over a value, so does Partita, and only there."""

import math
import warnings

import pytest
import torch
import torch.nn.functional as F
from comparison import check_function, compile_strictly
from torch import tensor

import partita

HALF, BYTES = torch.ones(3).half(), torch.ones(3, dtype=torch.int8)
NOTHING, P = torch.ones(0, 3), tensor([0.3, 0.5])
SCORES, TABLE = torch.zeros(2, 3), torch.ones(4, 2)


def assign(x, value):
    x[x > 0] = value
    return x


REFUSED = {
    "max": (torch.max, NOTHING),
    "min of integers": (torch.min, NOTHING.long()),
    "argmax": (torch.argmax, NOTHING),
    "argmin along": (lambda x: x.argmin(0), NOTHING),
    "max along": (lambda x: x.max(0), NOTHING),
    "amax": (torch.amax, NOTHING),
    "aminmax": (torch.aminmax, NOTHING),
    "median along": (lambda x: x.median(0), NOTHING),
    "mode": (lambda x: x.mode(0), NOTHING),
    "greatest norm": (lambda x: x.norm(math.inf), NOTHING),
    "label of 2": (F.binary_cross_entropy, P, tensor([2.0, 0.0])),
    "probability of NaN": (F.binary_cross_entropy, tensor([math.nan, 0.5]), P),
    "negative class": (F.nll_loss, SCORES, tensor([0, -1])),
    "smoothed class": (
        lambda x, y: F.cross_entropy(x, y, label_smoothing=1.0),
        SCORES,
        tensor([0, 3]),
    ),
    "margin class": (F.multi_margin_loss, SCORES, tensor([0, -1])),
    "multilabel class": (F.multilabel_margin_loss, SCORES, tensor([[0, -1, 3], [1, -1, 0]])),
    "one_hot": (lambda y: F.one_hot(y, 3), tensor([-1])),
    "bag offsets": (F.embedding_bag, tensor([0, 1, 2]), TABLE, tensor([1, 2])),
    "assertion": (lambda x: (torch._assert_async(x.max() > 1), x + 1)[1], P),
    "bernoulli": (torch.bernoulli, P * 3),
    "normal": (torch.normal, P, -P),
    "quantile": (torch.quantile, P, tensor([1.5])),
    "histc": (torch.histc, tensor([0, math.inf])),
    "sorter": (
        lambda x, s: torch.searchsorted(x, x[:1], sorter=s),
        torch.arange(8.0),
        tensor([*range(7), 9]),
    ),
    "unpool": (lambda x, i: F.max_unpool1d(x, i, 2), torch.ones(1, 1, 2), tensor([[[0, -1]]])),
    "masked_scatter": (lambda x, s: x.masked_scatter(x > 0, s), P, torch.ones(0)),
    "masked_fill": (lambda x: x.masked_fill(x > 0, -1e9), HALF),
    "masked_fill of a tensor": (lambda x, v: x.masked_fill(x > 0, v), HALF, tensor(-1e9)),
    "assignment": (lambda x: assign(x.clone(), 300), BYTES),
    "fill_": (lambda x: x.clone().fill_(300), BYTES),
    "full": (lambda x: x + torch.full((3,), 1e39), HALF),
    "full_like": (lambda x: torch.full_like(x, math.inf), BYTES),
    "where": (lambda x: torch.where(x > 0, x, 300), BYTES),
    "index_fill": (lambda x, i: x.index_fill(0, i, 1e9), HALF, tensor([0])),
    "scatter": (lambda x, i: x.scatter(0, i, 300), BYTES, tensor([0])),
    "pad": (lambda x: F.pad(x, (1, 1), value=1e9), HALF),
    "clamp": (lambda x: x.clamp(max=300), BYTES),
    "alpha": (lambda x: x.add(x, alpha=300), BYTES),
    "negative power": (lambda x: x**-1, BYTES),
    "index_select of no columns": (lambda x, i: x.index_select(0, i), NOTHING.T, tensor([3])),
    "index_select of no rows": (lambda x, i: x.index_select(0, i), NOTHING, tensor([0])),
    "index of no rows": (lambda x, i: x[i], NOTHING, tensor([0])),
    "gather of no rows": (lambda x, i: x.gather(0, i), NOTHING, tensor([[0]])),
    "scatter to no rows": (lambda x, i: x.scatter(0, i, 1), NOTHING, tensor([[0]])),
    "index_put to no rows": (lambda x, i: x.index_put([i], tensor(1.0)), NOTHING, tensor([0])),
    "index_fill of no rows": (lambda x, i: x.index_fill(0, i, 1), NOTHING, tensor([0])),
    "embedding of no width": (F.embedding, tensor([3]), NOTHING.T),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_eager_refuses(name):
    function, *args = REFUSED[name]
    with pytest.raises((RuntimeError, IndexError)):
        function(*args)
    with pytest.raises(partita.Error, match="test_checks") as caught:
        compile_strictly(lambda *args: function(*args), "host")(*args)
    assert "strict=True" not in str(caught.value)


def test_a_fill_value_that_varies_is_checked_in_each_call():
    compiled = check_function(lambda x, n: x.masked_fill(x > 0, n), "host", [BYTES, 2], [BYTES, -3])
    with pytest.raises(partita.Error, match="overflow"):
        compiled(BYTES, 300)


def test_the_maximum_of_what_a_mask_selects_needs_an_element():
    compiled = partita.compile(lambda x: x[x > 0.4].max(), target="host")
    with warnings.catch_warnings(action="ignore"):
        assert compiled(P) == 0.5
    with pytest.raises(partita.Error, match="numel"):
        compiled(-P)


def test_what_eager_allows(one_target):
    def function(half, small, nothing):
        wrapped = small.to(torch.uint8).masked_fill(small > 0, -1), small + 300, small == 257
        infinite = half * 1e9, half.masked_fill(half > 0, -math.inf), half > 1e9
        return wrapped, infinite, nothing.amax(1), nothing.sum(), nothing.norm(), nothing.median()

    check_function(function, one_target, [HALF, BYTES, NOTHING])
