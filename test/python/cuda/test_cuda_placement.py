"""Models that were written for one device, or for the CPU, on a machine with GPUs."""

import copy
import subprocess
import sys

import pytest
import torch
from comparison import assert_close_in_norm, assert_matches
from models import build, mlp
from torch import nn

import partita


def _pair(model, *args, **options):
    return copy.deepcopy(model), partita.compile(model, *args, **options)


_ON_THE_LAST_GPU = """
import ctypes, torch, partita
gpu = torch.cuda.device_count() - 1
torch.cuda.set_device(gpu)
x = torch.ones(2, 4)
for place, options in [(False, {}), (False, {"device_map": "cuda"}), (True, {"devices": [gpu]})]:
    model = torch.nn.Linear(4, 4, device="cuda" if place else "cpu")
    assert partita.compile(model, strict=True, **options)(x.cuda()).device.index == gpu
    assert model.weight.device.index == gpu
for other in range(gpu):
    flags, active = ctypes.c_uint(), ctypes.c_int()
    state = ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxGetState
    assert state(other, ctypes.byref(flags), ctypes.byref(active)) == 0 and not active.value, other
"""


@pytest.mark.gpus(2)
def test_only_the_current_gpu_is_opened():
    subprocess.run([sys.executable, "-c", _ON_THE_LAST_GPU], check=True)


class _Counting(nn.Linear):
    def __init__(self, after):
        super().__init__(4, 4)
        self.register_buffer("total", torch.zeros(4, 4))
        self.after = after

    def forward(self, x):
        self.total.add_(super().forward(x))
        return self.after(self.total)


@torch.no_grad()
@pytest.mark.gpus(2)
@pytest.mark.filterwarnings("ignore:partita.*runs in PyTorch")
@pytest.mark.parametrize(("home", "after"), [("cpu", torch.tanh), (1, torch.linalg.svdvals)])
def test_a_write_reaches_a_buffer_wherever_it_rests(home, after):
    model = nn.Sequential(_Counting(torch.tanh), _Counting(after))
    reference, compiled = _pair(model, {"0": 0, "1": home})
    for x in torch.randn(3, 4, 4):
        assert_matches(compiled(x), reference(x))
    assert_matches(model[1].total, reference[1].total)
    assert len(compiled.report().fallbacks) == (home == 1)


@torch.no_grad()
@pytest.mark.parametrize("strict", [True, False])
def test_a_write_reaches_an_input_on_the_cpu(strict):
    x = torch.full((6,), -1.0)
    partita.compile(nn.Sequential(nn.ReLU(inplace=True), nn.Linear(3, 1)), strict=strict)(x[::2])
    assert x.tolist() == [0, -1] * 3


class _ForTheCpu(nn.Linear):
    def forward(self, x):
        rows = torch.zeros(len(x) + 1, 8)
        rows[1:] = super().forward(x) + torch.arange(8) * torch.tensor([2.0] * 8)
        return rows, rows.cpu() + torch.ones(8), super().forward(rows.to("cpu"))


def test_tensors_that_a_model_makes_follow_its_weights():
    model, x = _ForTheCpu(8, 8), torch.randn(2, 8, requires_grad=True)
    reference, compiled = _pair(model, strict=True)
    ours, theirs = compiled(x), reference(x)
    assert [result.is_cpu for result in ours] == [False, True, False]
    assert_matches(ours, theirs)
    gradients = (torch.autograd.grad(results[1].sum(), x) for results in (ours, theirs))
    assert_matches(*gradients)


@torch.no_grad()
@pytest.mark.filterwarnings("ignore:partita. Python runs")
def test_code_that_dynamo_leaves_alone_gets_its_input_on_the_gpu():
    reference, compiled = _pair(nn.GRU(4, 4))
    x = torch.randn(3, 2, 4)
    assert_matches(compiled(x), reference(x))


class _Packing(nn.GRU):
    def forward(self, batch, log):
        lengths = torch.full([2], 3, device="cpu")
        torch._dynamo.graph_break()
        log.append(batch.pop("name"))
        x = torch.compiler.disable(torch.masked_fill)(batch["x"], batch["mask"], 0)
        return super().forward(nn.utils.rnn.pack_padded_sequence(x, lengths))[1]


@torch.no_grad()
@pytest.mark.filterwarnings("ignore:partita. Python runs")
def test_arguments_move_together_and_lengths_stay():
    (reference, compiled), x = _pair(_Packing(4, 4)), torch.randn(3, 2, 4)
    batch, log = {"x": x, "mask": x > 1, "name": "first"}, []
    expected = reference(dict(batch), [])
    assert_matches(compiled(batch, log), expected)
    assert (list(batch), log, batch["x"] is x) == (["x", "mask"], ["first"], True)


def test_a_model_that_partita_has_moved_still_takes_inputs_from_anywhere():
    (reference, compiled), x = _pair(model := mlp(1)), torch.randn(2, 8)
    compiled(x)
    assert_matches(partita.compile(model, strict=True)(x), reference(x))


class _Narrow(nn.Linear):
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(x)


@torch.no_grad()
@pytest.mark.parametrize(("kind", "is_outside"), [(nn.Linear, True), (_Narrow, False)])
def test_the_cpus_autocast_is_honoured(kind, is_outside):
    (reference, compiled), x = _pair(kind(8, 8), strict=True), torch.randn(2, 8)
    with torch.autocast("cpu", torch.bfloat16, enabled=is_outside):
        assert_close_in_norm(compiled(x), reference(x))


@torch.no_grad()
@pytest.mark.gpus(2)
def test_only_the_gpus_in_use_decide_the_chip(monkeypatch):
    real = torch.cuda.get_device_capability
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda x: real(1) if x else (7, 5))
    x = torch.ones(2, 8)
    for device_map in (None, "auto"):
        reference, compiled = _pair(model := mlp(2), device_map, strict=True)
        assert_matches(compiled(x), reference(x))
        assert all(weight.device.index for weight in model.parameters())
    with pytest.raises(partita.Error, match=r"GPU 0 has compute capability 7\.5.*target='host'"):
        partita.compile(model := mlp(1), {"": 0})
    assert model[0][0].weight.is_cpu
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    assert partita.compile(model)(x).is_cpu


@torch.no_grad()
@pytest.mark.parametrize("cache", [None, "static"])
def test_a_planned_model_generates_with_two_graphs(cache):
    reference, compiled = _pair(build("llama")[0], "auto", devices=[0, 0], strict=True)
    for length in (5, 3):
        prompt = torch.randint(3, 50, (1, length))
        options = {"max_length": 8, "min_length": 8, "cache_implementation": cache}
        assert_matches(compiled.generate(prompt, **options), reference.generate(prompt, **options))
    assert compiled.report().compilations == 2


@pytest.mark.parametrize("fused", [False, True])
def test_a_step_compiles_once_and_waits_for_nothing(fused, host_waits):
    reference, x = mlp(3), torch.randn(2, 8)
    model, on_gpu = copy.deepcopy(reference), x.cuda()
    ours, theirs = (torch.optim.AdamW(m.parameters(), fused=fused) for m in (model, reference))
    step = partita.compile_step(model, ours, lambda m, x: m(x).sum(), device_map="auto")
    for _ in range(4):
        before = host_waits()
        step(on_gpu)
        waits = host_waits() - before
        theirs.zero_grad(), reference(x).sum().backward(), theirs.step()
    assert (waits, step.report().compilations) == (0, 1)
    assert_matches(ours.state_dict()["state"], theirs.state_dict()["state"])
