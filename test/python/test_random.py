"""On the CPU, a seed gives eager's random numbers."""

import pytest
import torch
import torch.nn.functional as F
from comparison import assert_matches, compile_strictly, results_and_gradients

LAYOUTS = {
    "row_major": lambda x: x,
    "permuted": lambda x: x.permute(2, 0, 1),
    "gaps": lambda x: x[:, 1:, ::2],
    "permuted_with_gaps": lambda x: x.permute(1, 2, 0)[1:],
}


def draws(x, view):
    def filled(method, *args):
        target = x.clone()
        getattr(view(target), method)(*args)
        return target

    v = view(x)
    return {
        "uniform_": filled("uniform_", -1, 2),
        "normal_": filled("normal_", 1, 2),
        "exponential_": filled("exponential_"),
        "cauchy_": filled("cauchy_"),
        "log_normal_": filled("log_normal_"),
        "geometric_": filled("geometric_", 0.3),
        "bernoulli_": filled("bernoulli_", 0.4),
        "bernoulli_ of a tensor": filled("bernoulli_", v),
        "bernoulli": torch.bernoulli(v),
        "bernoulli of a number": torch.bernoulli(v, 0.4),
        "rand_like": torch.rand_like(v),
        "randn_like": torch.randn_like(v, dtype=torch.float64),
        "randint_like": torch.randint_like(v, 7),
        "normal": torch.normal(v, v),
        "normal of means": torch.normal(v, 2.0),
        "normal of deviations": torch.normal(0.0, v),
        "dropout": F.dropout(v, 0.5),
        "dropout in place": F.dropout(view(x.clone()), 0.5, inplace=True),
        "dropout of all": (F.dropout(v, 1.0), torch.native_dropout(v, 1.0, True)),
        "dropout1d": F.dropout1d(v, 0.5),
        "multinomial": torch.multinomial(v[0], 2),
        "multinomial with replacement": torch.multinomial(v[0], 9, True),
        "complex": torch.randn(20, dtype=torch.complex64),
        "last": torch.rand(3),
    }


@pytest.mark.parametrize(
    "layout, dtype",
    [
        *((name, torch.float32) for name in LAYOUTS),
        ("gaps", torch.bfloat16),
        ("permuted", torch.float64),
    ],
    ids=str,
)
def test_every_draw_is_eagers(layout, dtype):
    x = torch.rand(4, 6, 8).to(dtype)
    torch.manual_seed(1)
    expected = draws(x, LAYOUTS[layout])
    torch.manual_seed(1)
    actual = compile_strictly(draws, "host")(x, LAYOUTS[layout])
    torch.testing.assert_close(actual, expected)


def test_equal_draws_stay_distinct_in_training():
    def function(x):
        noise = [torch.empty_like(x).exponential_() for _ in range(2)]
        noise += [torch.randn_like(x) for _ in range(2)] + [
            torch.randint_like(x, 9) for _ in range(2)
        ]
        return [x * n for n in noise], F.gumbel_softmax(x), F.gumbel_softmax(x)

    x = torch.randn(3, 5)
    torch.manual_seed(1)
    expected = results_and_gradients(function, [x])
    torch.manual_seed(1)
    assert_matches(results_and_gradients(compile_strictly(function, "host"), [x]), expected)
