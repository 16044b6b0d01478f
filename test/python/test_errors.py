"""What Partita refuses, and what it leaves to PyTorch."""

import re
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch
import transformers
from comparison import assert_matches, compile_strictly, options_for, tool
from models import mlp
from torch import nn

import partita
from partita.backend import backend
from partita.native.compiler import compile_mlir

_foreign_calls = []


@torch.library.custom_op("third_party::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    _foreign_calls.append(x)
    return x * 2


twice.register_fake(torch.empty_like)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        hidden = self.first(x)
        spectrum = torch.linalg.svdvals(twice(hidden))
        return self.second(hidden) * spectrum[0]


class Broken(Mixed):
    def forward(self, x):
        hidden = self.first(x)
        torch._dynamo.graph_break()
        return self.second(hidden)


_MAP = {"first": 0, "second": 1}
_HERE = r"test_errors\.py:\d+"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "tpu"}, "target must be host, cuda or sim, not 'tpu'"),
        ({"device_map": {"0": 0}}, "no device for 1.0.weight, 1.0.bias"),
        ({"device_map": {"": -1}}, 'device_map puts "" on -1, which is not a device'),
        ({"device_map": {0: 0}}, "keys must be module names"),
        ({"device_map": "automatic"}, "must be a dict, a device or 'auto'"),
        ({"device_map": {"": "disk"}}, "leaves no device"),
        ({"device_map": {"0": 0, "1": 2}, "devices": 2}, "puts '1' on device 2"),
        ({"devices": []}, "devices must be a count or a list"),
        ({"max_memory": {0: "1TB"}}, 'max_memory has "1TB", which is not a size'),
        ({"max_memory": {"gpu": 1}}, 'max_memory has the key "gpu"'),
        ({"microbatches": 0}, "microbatches must be a number from 1 to 1024"),
        ({"tensor_parallel": True}, "tensor_parallel must be a number"),
        ({"remarks": "("}, "remarks must be a regular expression"),
        ({"freeze": "yes"}, "freeze must be True or False"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(partita.Error, match=re.escape(message)):
        partita.compile(mlp(2), **options)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu():
    with pytest.raises(partita.Error, match="no GPU"):
        partita.compile(mlp(1), target="cuda")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"taget": "host"}, "unknown option 'taget'"), ({"device_map": {"0": 0}}, "no device for 1")],
)
def test_the_back_end_raises_our_error(options, message):
    with pytest.raises(partita.Error, match=message):
        torch.compile(mlp(2), backend=backend, options=options)(torch.randn(2, 8))


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("x", [torch.ones(2, 7), torch.ones(2, 8).double()], ids=["shape", "dtype"])
def test_an_input_that_does_not_fit(x, strict, one_target):
    with pytest.raises(partita.Error):
        partita.compile(mlp(1), strict=strict, **options_for(one_target))(x)


def test_max_memory_is_a_limit(target):
    with pytest.raises(partita.Error, match="bytes"):
        compile_strictly(mlp(2), target, max_memory={0: 100})(torch.randn(2, 8))


def test_weights_without_values(one_target):
    with torch.device("meta"):
        model, x = mlp(1), torch.ones(2, 8)
    with pytest.raises(partita.Error, match="meta device"):
        compile_strictly(model, one_target)(x)


@torch.no_grad()
def test_unsupported_operators_run_in_pytorch_with_one_warning_each(target):
    model, batches = Mixed(), [torch.randn(rows, 4) for rows in (3, 5, 6)]
    expected = list(map(model, batches))
    compiled = partita.compile(model, _MAP, **options_for(target))
    with pytest.warns(UserWarning, match="runs in PyTorch") as caught:
        assert_matches(list(map(compiled, batches)), expected)
    messages = [str(warning.message) for warning in caught if "partita" in str(warning.message)]
    assert len(messages) == 2
    assert re.search(f"third_party.twice at .*{_HERE}", messages[0])
    assert all(device.kernels for device in compiled.report().devices)


@torch.no_grad()
def test_shapes_that_depend_on_data(one_target):
    def function(x):
        return x[x > 0].exp().sum() + x.argmax().item()

    compiled = torch.compile(
        function, backend=backend, fullgraph=True, options={"target": one_target}
    )
    with pytest.warns(UserWarning, match="runs in PyTorch"):
        for x in (torch.randn(9), -torch.ones(9)):
            assert_matches(compiled(x), function(x))


@torch.no_grad()
def test_strict_lists_every_unsupported_operator(one_target):
    with pytest.raises(partita.Error, match=f"twice at .*{_HERE}\n.*svd.* at .*{_HERE}"):
        compile_strictly(Mixed(), one_target)(torch.randn(3, 4))


def test_strict_names_a_graph_break(one_target):
    with pytest.raises(partita.Error, match=f"graph break at .*{_HERE}"):
        compile_strictly(Broken(), one_target)(torch.randn(3, 4))


def test_a_warning_of_transformers_is_no_graph_break(one_target, monkeypatch):
    logger, logged = transformers.logging.get_logger(__name__), []
    monkeypatch.setattr(logger, "warning", logged.append)

    def function(x):
        logger.warning_once(f"the rank is {x.dim()}")
        return x + 1

    compiled = compile_strictly(function, one_target)
    for size in (2, 3, 4):
        assert_matches(compiled(torch.zeros(size)), torch.ones(size))
    assert logged == ["the rank is 1"]


@torch.no_grad()
def test_the_map_holds_across_a_graph_break(one_target):
    model, x = Broken(), torch.randn(3, 4)
    expected = model(x)
    compiled = partita.compile(model, _MAP, **options_for(one_target))
    with pytest.warns(UserWarning, match=f"Python runs between compiled graphs at .*{_HERE}"):
        assert_matches(compiled(x), expected)
    report = compiled.report()
    assert (report.compilations, report.placement["second.weight"]) == (2, (1,))
    assert all(device.kernels for device in report.devices)


@torch.no_grad()
def test_explain_runs_nothing():
    _foreign_calls.clear()
    explanation = partita.explain(partita.compile(Mixed(), _MAP, "host"), torch.randn(3, 4))
    assert not _foreign_calls
    assert (explanation.graphs, len(explanation.unsupported)) == (1, 2)
    assert re.search(f"third_party.twice at .*{_HERE}(.|\n)*device 1: second", str(explanation))


def test_explain_sees_past_a_graph_break_in_a_model_without_values():
    with torch.device("meta"):
        model = Broken()
    explanation = partita.explain(model, torch.randn(3, 4))
    assert explanation.graphs == 2
    assert [bool(re.search(_HERE, line)) for line in explanation.breaks] == [True]


_seen = []


def test_explain_leaves_a_functions_state_alone():
    model, state = mlp(1), {}

    def remember(x):
        _seen.append(x)

    def function(x):
        state["last"] = model(x)
        remember(x)
        return state["last"]

    explanation = partita.explain(function, torch.randn(3, 8))
    assert (explanation.graphs, list(explanation.placement)) == (1, ["0.0.weight", "0.0.bias"])
    assert (state, _seen) == ({}, [])


def test_a_failed_compilation_can_be_repeated(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    text = """place.device_map ["other" = 0]
    func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %w = partita.weight "w" : tensor<2xf32>
      return %w : tensor<2xf32>
    }"""
    with pytest.raises(partita.Error) as caught:
        compile_mlir(text, {"target": "host", "freeze": "true"})
    cause, *_, advice = str(caught.value).splitlines()
    name, path, *arguments = shlex.split(advice.partition(": ")[2])
    assert Path(path).read_text() == text
    repeated = subprocess.run([tool(name), path, *arguments], capture_output=True, text=True)
    assert repeated.returncode == 1
    assert cause.rpartition("error: ")[2] in repeated.stderr
