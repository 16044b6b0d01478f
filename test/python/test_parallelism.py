"""Planned maps, microbatches and tensor parallelism."""

import copy
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import torch
from comparison import assert_close_in_norm, assert_matches, check_function, compile_strictly
from models import build, mlp
from torch import nn

import partita


@pytest.fixture(autouse=True)
def _inference():
    with torch.no_grad():
        yield


def _batches(*rows, width=8):
    return [(torch.randn(count, width),) for count in rows]


@pytest.mark.parametrize("strategy", ["auto", "balanced", "balanced_low_0", "sequential"])
def test_a_plan_keeps_to_the_limits(strategy, one_target):
    model = mlp(8, width=64)
    limit = sum(weight.nbytes for weight in model.parameters()) // 2
    options = {
        "device_map": strategy,
        "max_memory": dict.fromkeys(range(3), limit),
        "devices": None,
    }
    report = check_function(model, one_target, *_batches(2, 3, 4, width=64), **options).report()
    assert all(device.peak_bytes <= limit for device in report.devices)
    assert all(len(devices) == 1 for devices in report.placement.values())


def test_a_model_larger_than_its_devices(target):
    model = mlp(12, width=64)
    limit = sum(weight.nbytes for weight in model.parameters()) // 3
    options = {"device_map": "auto", "max_memory": {0: limit, 1: limit}}
    compiled = check_function(model, target, *_batches(2, 5, width=64), **options)
    assert all(0 < device.peak_bytes <= limit for device in compiled.report().devices[:2])


class _TwoGraphs(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.first, self.second = mlp(layers, 64), mlp(layers, 64)

    def forward(self, x):
        x = self.first(x)
        torch._dynamo.graph_break()
        return self.second(x)


@pytest.mark.filterwarnings("ignore:partita. Python runs")
@pytest.mark.parametrize(("layers", "share"), [(4, 0.6), (4, 0.9), (1, 0.65)])
def test_a_limit_bounds_all_graphs_together(layers, share, one_target):
    model, x = _TwoGraphs(layers), torch.randn(2, 64)
    limit, expected = share * sum(weight.nbytes for weight in model.parameters()), model(x)
    with pytest.raises(partita.Error, match="over its limit"):
        partita.compile(model, target=one_target, max_memory={0: limit})(x)
    compiled = partita.compile(model, "auto", one_target, max_memory={0: limit})
    for _ in range(3):
        assert_matches(compiled(x), expected)
    assert compiled.report().devices[0].peak_bytes <= limit


def test_a_larger_call_is_planned_again():
    model = mlp(4, 64)
    limit = 1.2 * sum(weight.nbytes for weight in model.parameters())
    options = {"device_map": "auto", "max_memory": {0: limit, "cpu": "1GiB"}}
    compiled = check_function(model, "host", *_batches(2, 3, 24, width=64), **options)
    assert compiled.report().devices[0].peak_bytes <= limit
    with pytest.raises(partita.Error, match="does not fit"):
        compiled(torch.randn(512, 64))


def test_a_model_that_cannot_fit_is_refused(one_target):
    with pytest.raises(partita.Error):
        compile_strictly(mlp(2, 64), one_target, "auto", max_memory={0: "1KiB"})(torch.ones(2, 64))


@pytest.mark.parametrize("stages", [2, 4])
def test_microbatches(stages, target):
    device_map = {str(layer): layer * stages // 4 for layer in range(4)}
    calls = [(torch.randn(8, 8).t(),), *_batches(12, 8)]
    compiled = check_function(mlp(4), target, *calls, device_map=device_map, microbatches=4)
    assert compiled.report().transfers == 4 * (stages - 1)


def test_microbatches_refuse_rows_that_depend_on_each_other(one_target):
    with pytest.raises(partita.Error, match=r"test_parallelism\.py"):
        compile_strictly(lambda x: x - x.mean(0), one_target, microbatches=2)(torch.ones(4, 3))


@pytest.mark.parametrize(("stages", "width"), [(1, 2), (1, 8), (2, 2)])
def test_tensor_parallelism_sees_the_current_weights(stages, width, target):
    model, x = mlp(4, width=32), torch.randn(3, 32)
    device_map = {str(layer): layer * stages // 4 for layer in range(4)}
    reference = copy.deepcopy(model)
    compiled = compile_strictly(model, target, device_map, tensor_parallel=width)
    for _ in range(2):
        for module in (model, reference):
            module[1][0].weight.data.mul_(2)
        assert_matches(compiled(x), reference(x))
    report = compiled.report()
    assert report.collectives >= 2
    assert report.placement["3.0.weight"] == tuple(range((stages - 1) * width, stages * width))


def test_tensor_parallelism_follows_the_models_plan(one_target):
    model, inputs = build("llama")
    expected = model(**inputs).logits
    compiled = compile_strictly(model, one_target, tensor_parallel=2)
    with pytest.warns(UserWarning, match="lm_head"):  # Its 99 rows do not divide.
        assert_close_in_norm(compiled(**inputs).logits, expected)
    held = sum(w.nbytes // (2 if "_proj." in name else 1) for name, w in model.named_parameters())
    held += model.model.rotary_emb.inv_freq.nbytes
    # Only the first device needs what follows the last all-reduce.
    last = model.model.norm.weight.nbytes + model.lm_head.weight.nbytes
    assert [device.weight_bytes for device in compiled.report().devices] == [held, held - last]


def test_without_peer_access():
    """The simulator reads its settings once, so these tests run again in a process of their own."""
    chosen = "sim and (test_microbatches or current_weights)"
    settings = {"PARTITA_SIM_PEER": "off", "PARTITA_TEST_TARGETS": "sim"}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", chosen]
    subprocess.run(command, env=os.environ | settings, check=True)


def test_the_report_is_a_table_and_a_picture(one_target):
    report = check_function(mlp(2), one_target, *_batches(2), device_map={"0": 0, "1": 1}).report()
    header, first, _, totals, *placement = str(report).splitlines()
    assert header.split() == ["device", "kernels", "weights", "peak", "memory"]
    assert first.split()[:4] == ["0", str(report.devices[0].kernels), "288", "B"]
    assert totals == "compilations: 1, transfers: 1, collectives: 0"
    assert placement == ["device 0: 0", "device 1: 1"]
    assert ElementTree.fromstring(report.drawings[0]).tag.endswith("svg")
