"""A slice of `./dev conformance`."""

import pytest
import torch

pytest.importorskip("expecttest", reason="PyTorch's operator database needs it")

from partita.importer.rules import RULES
from utils.conformance import coverage_table
from utils.conformance_checks import KINDS, Result, Settings, Verdict, check

ENTRIES = [
    *("addbmm", "cdist", "copysign", "index_reduce.amax", "median", "nonzero_static", "put"),
    *("nn.functional.adaptive_max_pool2d", "nn.functional.bilinear", "nn.functional.embedding"),
    *("nn.functional.pdist", "rand_like", "round.decimals_3", "searchsorted"),
]


@pytest.mark.parametrize("name", ENTRIES)
def test_entry_is_right(one_target, name):
    result = check(name, Settings(one_target))["values"]
    assert result.verdict is Verdict.RIGHT, result.reason


@pytest.mark.parametrize(
    ("name", "dtype", "dynamic"),
    [
        ("nn.functional.conv1d", torch.float32, True),
        ("index_add", torch.bfloat16, False),
        ("scatter_reduce.mean", torch.int64, False),
    ],
    ids=str,
)
def test_entry_is_right_in_other_settings(target, name, dtype, dynamic):
    result = check(name, Settings(target, dtype, dynamic))["values"]
    assert result.verdict is Verdict.RIGHT, result.reason


@pytest.mark.parametrize(
    "name", ["amax", "nn.functional.multilabel_margin_loss", "nn.functional.max_pool1d"]
)
def test_entry_is_right_in_every_kind_of_check(one_target, name):
    results = check(name, Settings(one_target), KINDS)
    assert results == dict.fromkeys(KINDS, Result(Verdict.RIGHT))


def test_a_wrong_rule_is_noticed(one_target, monkeypatch):
    """A plain sigmoid is right for ordinary values only."""

    def sigmoid(b, x):
        return b.unary("exp", x) / (1 + b.unary("exp", x))

    monkeypatch.setitem(RULES, "aten.sigmoid.default", sigmoid)
    results = check("sigmoid", Settings(one_target), ["values", "extremes"])
    assert [result.verdict for result in results.values()] == [Verdict.RIGHT, Verdict.WRONG]


def test_unsupported_entry_is_refused_by_name(one_target):
    result = check("linalg.qr", Settings(one_target))["values"]
    assert result.verdict is Verdict.REFUSED
    assert "aten.linalg_qr" in result.reason
    table = coverage_table({"linalg.qr": result, "abs": Result(Verdict.RIGHT)}, "command")
    assert "1 right, 1 refused, 0 wrong" in table
    assert "| `aten.linalg_qr` | `linalg.qr` |" in table
