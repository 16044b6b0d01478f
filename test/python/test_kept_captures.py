"""Captures on disk: another process finds them, and never a stale one."""

import json
import os
import subprocess
import sys

import pytest
import torch
from comparison import assert_matches, compile_strictly, results_and_gradients
from models import labelled, mlp

from partita.capture import aot

MODEL = """
import torch

SCALE = 2.0

def activate(x):
    return x.tanh()

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.shift = torch.nn.Linear(4, 4), 1

    def forward(self, x):
        return activate(self.mix(x)) * SCALE + self.shift + torch.ones(4) / 3

def make():
    model = Model()
    return model
"""
EDITS = {
    "nothing": ("", ""),
    "a comment": ("import torch", "# A line that moves all others.\nimport torch"),
    "code": ("x.tanh()", "x.sin()"),
    "a global": ("SCALE = 2.0", "SCALE = 2.5"),
    "an attribute": ("4), 1", "4), 2"),
    "a hook": ("Model()\n", "Model()\n    model.mix.register_forward_hook(lambda m, x, y: -y)\n"),
    "a setting": ("Model()\n", "Model()\n    torch.set_default_dtype(torch.float64)\n"),
    "a version": ("Model()\n", "Model()\n    torch.version.git_version = 'another'\n"),
}
_OTHER_FAMILIES = ["vit", "resnet", "bert", "gpt2", "gemma2", "t5", "mixtral"]
RUN = """
import json, runpy, sys, torch, partita
from partita.capture import aot
from partita.recording import keeping

traces, original, version = [], aot.functionalize, torch.version.git_version
aot.functionalize = lambda *args: traces.append(0) or original(*args)
counts = []
for path in sys.argv[2:]:
    traces.clear()
    keeping._versions.cache_clear()
    x, model = torch.randn(3, 4), runpy.run_path(path)["make"]()
    result = partita.compile(model, target=sys.argv[1], strict=True)(x)
    torch.testing.assert_close(result.cpu(), model.cpu()(x), rtol=1e-5, atol=1e-5)
    counts.append(len(traces))
    torch.set_default_dtype(torch.float32)
    torch.version.git_version = version
print(json.dumps(counts))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PARTITA_CACHE_MIB", "64")
    return tmp_path / "partita"


@pytest.fixture
def traces(monkeypatch):
    found, original = [], aot.functionalize
    monkeypatch.setattr(aot, "functionalize", lambda *x: found.append(0) or original(*x))
    return found


def test_an_edit_between_two_processes_captures_again(folder, one_target):
    def run(edits):
        paths = [folder.parent / f"model{at}.py" for at in range(len(edits))]
        for path, (old, new) in zip(paths, edits):
            assert old in MODEL
            path.write_text(MODEL.replace(old, new, 1))
        command = [sys.executable, "-c", RUN, one_target, *paths]
        return json.loads(subprocess.check_output(command, env=os.environ).splitlines()[-1])

    assert run([EDITS["nothing"]]) == [1]
    traced = dict(zip(EDITS, run(EDITS.values())))
    assert traced == {name: int(name not in ("nothing", "a comment")) for name in EDITS}


def test_a_kept_capture_trains_at_other_sizes(folder, traces, target):
    model = mlp(12)
    for process, lengths in enumerate([(3, 4), (3, 9, 5)]):
        compiled = compile_strictly(model, target)
        traces.clear()
        for length in lengths:
            x = torch.randn(length, 8)
            actual = results_and_gradients(compiled, [x])
            assert_matches(actual, results_and_gradients(model.cpu(), [x]))
        assert bool(traces) == (process == 0)


@pytest.mark.parametrize(
    "family", ["llama", *(pytest.param(x, marks=pytest.mark.exhaustive) for x in _OTHER_FAMILIES)]
)
def test_a_model_gives_the_same_bits_from_a_kept_capture(family, folder, traces, one_target):
    model, inputs = labelled(family)

    def train():
        traces.clear()
        torch.manual_seed(0)
        loss = compile_strictly(model, one_target)(**inputs).loss
        return loss, *torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)

    fresh = train()
    assert traces
    assert all(map(torch.equal, train(), fresh))
    assert not traces


def test_functions_that_pytorch_names_alike_do_not_share_a_capture(folder, one_target):
    x = torch.randn(1, 4, 4, 4)
    for name in ("max_pool2d", "max_pool3d", "adaptive_max_pool2d"):
        pool = getattr(torch.nn.functional, name)
        assert_matches(compile_strictly(lambda x, pool=pool: pool(x, 2), one_target)(x), pool(x, 2))


def test_a_capture_is_data_and_is_rebuilt_if_damaged(folder, traces, one_target):
    model, x = mlp(1), torch.randn(3, 8)
    compile_strictly(model, one_target)(x)
    (entry,) = (path for path in folder.iterdir() if b"aten.tanh" in path.read_bytes())
    contents = entry.read_bytes()
    assert json.loads(contents[contents.index(b"[[[") :])
    entry.write_bytes(contents.replace(b"aten.tanh", b"aten.sinh"))
    assert_matches(compile_strictly(model, one_target)(x), model.cpu()(x))
    assert len(traces) == 2
    assert entry.read_bytes() == contents
