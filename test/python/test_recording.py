"""Capturing a call by recording its Python: repeated blocks, and what a steady call notices."""

import contextvars
import copy
import functools
import gc
import os
import random
import sys
import types
import weakref

import numpy as np
import pytest
import torch
from comparison import assert_matches, check_gradients, compile_strictly, results_and_gradients
from models import build
from torch import nn
from torch.utils.checkpoint import checkpoint

import partita
from partita.backend import Backend
from partita.capture import aot
from partita.recording import calls


@pytest.fixture
def traced(monkeypatch):
    """The graphs that AOTAutograd has traced for recordings."""
    graphs, original = [], aot.functionalize
    monkeypatch.setattr(aot, "functionalize", lambda *x: graphs.append(x[0]) or original(*x))
    return graphs


@pytest.fixture
def without_dynamo(monkeypatch):
    monkeypatch.setattr(Backend, "__call__", lambda *_: pytest.fail("Dynamo captured the call"))


class Block(nn.Module):
    def __init__(self, index=0):
        super().__init__()
        self.mix, self.norm = nn.Linear(6, 6), nn.LayerNorm(6)
        self.index, self.scale, self.odd_one = index, 0.5, None

    def forward(self, x):
        y = self.mix(self.norm(x).to(self.mix.weight.dtype)).to(x.dtype)
        y = y.cos() if self.index == self.odd_one else y.tanh()
        return x + (y * self.scale).sigmoid() - y.mean(-1, keepdim=True)


def stack(count=6):
    return nn.Sequential(*map(Block, range(count)))


@pytest.mark.usefixtures("without_dynamo")
def test_a_repeated_block_is_traced_once_and_keeps_its_weights_and_device(target, traced):
    model, x = stack(), torch.randn(3, 6)
    expected = results_and_gradients(copy.deepcopy(model), [x])
    compiled = compile_strictly(model, target, {str(at): at // 3 for at in range(6)})
    assert_matches(results_and_gradients(compiled, [x]), expected)
    assert len(traced) == 1
    placement = compiled.report().placement
    assert [placement[f"{at}.mix.weight"] for at in range(6)] == [(0,)] * 3 + [(1,)] * 3


_DIFFERENCES = {
    "attribute": lambda model: setattr(model[2], "scale", 3.0),
    "hook": lambda model: model[2].mix.register_forward_hook(lambda _, __, y: y * 2),
    "dtype": lambda model: model[2].mix.double(),
    "index": lambda model: [setattr(block, "odd_one", 2) for block in model],
    "frozen": lambda model: model[2].mix.bias.requires_grad_(False),
    "tied": lambda model: setattr(model[2].mix, "bias", model[2].norm.bias),
}


@pytest.mark.usefixtures("without_dynamo")
@pytest.mark.parametrize("name", _DIFFERENCES)
def test_blocks_that_differ_are_not_merged(name, one_target, traced):
    model, x = stack(), torch.randn(3, 6, requires_grad=True)
    _DIFFERENCES[name](model)
    reference = copy.deepcopy(model)
    results = compile_strictly(model, one_target)(x), reference(x)
    for result in results:
        result.sum().backward()
    assert_matches(results[0], results[1])
    for ours, theirs in zip(model.parameters(), reference.parameters()):
        assert_matches(*(w.grad if w.grad is None else w.grad.float() for w in (ours, theirs)))
    assert len(traced) == 2


class _Writing(Block):
    def forward(self, x):
        return super().forward(x.mul_(2)) + x


class _Viewing(Block):
    def forward(self, x):
        return super().forward(x).t().t()


class _Checkpointed(Block):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


@pytest.mark.usefixtures("without_dynamo")
@pytest.mark.parametrize("kind", [_Writing, _Viewing, _Checkpointed])
def test_blocks_may_write_to_and_view_what_passes_between_them(kind, one_target):
    model = nn.Sequential(nn.Linear(6, 6), *map(kind, range(4)), nn.Softsign())
    check_gradients(model, one_target, [torch.randn(3, 6)])


@pytest.mark.usefixtures("without_dynamo")
def test_tracing_does_not_grow_with_depth(one_target, traced):
    model, inputs = build("llama")
    model.config.num_hidden_layers = 7
    with torch.no_grad():
        compile_strictly(model, one_target)(**inputs)
        shallow = len(traced)
        deep = type(model)(model.config).eval()
        assert_matches(compile_strictly(deep, one_target)(**inputs).logits, deep(**inputs).logits)
    assert len(traced) == 2 * shallow


SCALE, TABLE = 2.0, {"scales": [1.0]}
SETTINGS = types.ModuleType("settings")
SETTINGS.scale = 1.0
VARIABLE = contextvars.ContextVar("scale", default=1.0)


def _helper(x, scale=1.0):
    return x * scale


class _Reader(nn.Module):
    shared = 1.0

    def __init__(self):
        super().__init__()
        self.inner, self.options = nn.Linear(2, 2), types.SimpleNamespace(deep={"a": (1.0,)})
        self.scale_0, self.table = 1.0, torch.ones(2)

    def forward(self, x):
        y = _helper(self.inner(x)) * SCALE * TABLE["scales"][0] * SETTINGS.scale * self.shared
        y = y * self.options.deep["a"][0] * getattr(self, f"scale_{x.dim() - 1}") * self.table
        y = y * VARIABLE.get() * float(os.environ.get("SCALE_FOR_TEST", "1"))
        return y * getattr(self.inner.weight, "scale", 1) + torch.relu(x)


_CHANGES = {
    "global": lambda m, p: p.setitem(globals(), "SCALE", 3.0),
    "list": lambda m, p: TABLE["scales"].insert(0, TABLE["scales"][0] + 1),
    "module's variable": lambda m, p: p.setattr(SETTINGS, "scale", 3.0),
    "class": lambda m, p: p.setattr(_Reader, "shared", 3.0),
    "shadowing": lambda m, p: setattr(m, "shared", 3.0),
    "nested": lambda m, p: m.options.deep.update(a=(3.0,)),
    "computed name": lambda m, p: setattr(m, "scale_0", 3),
    "tensor": lambda m, p: setattr(m, "table", torch.full((2,), 3.0)),
    "tensor's shape": lambda m, p: setattr(m.table, "data", torch.full((1,), 3.0)),
    "tensor's attribute": lambda m, p: setattr(m.inner.weight, "scale", 3),
    "submodule": lambda m, p: setattr(m, "inner", nn.Linear(2, 2, bias=False)),
    "hook": lambda m, p: m.inner.register_forward_pre_hook(lambda _, x: x[0] * 3),
    "method": lambda m, p: p.setattr(nn.Linear, "forward", lambda self, x: x * 3),
    "defaults": lambda m, p: p.setattr(_helper, "__defaults__", (3.0,)),
    "code": lambda m, p: p.setattr(_helper, "__code__", (lambda x, scale=1: -x).__code__),
    "library": lambda m, p: p.setattr(torch, "relu", torch.cos),
    "environment": lambda m, p: p.setenv("SCALE_FOR_TEST", "3"),
    "context": lambda m, p: VARIABLE.set(3.0),
}


@pytest.mark.parametrize("name", _CHANGES)
def test_a_steady_call_sees_a_change(name, one_target, monkeypatch, traced):
    def run():
        model, x = _Reader(), torch.randn(2)
        compiled = partita.compile(model, target=one_target)
        before = compiled(x)
        assert_matches((before, compiled(x)), (model(x), model(x)))
        assert len(traced) == 1
        _CHANGES[name](model, monkeypatch)
        assert not torch.allclose(model(x), before.cpu())
        assert_matches(compiled(x), model(x))

    with torch.no_grad():
        contextvars.copy_context().run(run)


@pytest.mark.usefixtures("without_dynamo")
def test_a_steady_call_runs_no_python_for_each_layer(one_target):
    def python_calls(layers):
        compiled, x, events = compile_strictly(stack(layers), one_target), torch.randn(3, 6), []
        with torch.no_grad():
            compiled(x), compiled(x)
            sys.setprofile(lambda _, event, __: events.append(event))
            compiled(x)
            sys.setprofile(None)
        return events.count("call")

    assert python_calls(12) == python_calls(3)


@pytest.mark.usefixtures("without_dynamo")
def test_a_change_that_the_call_ignores_compiles_nothing(one_target):
    compiled, x = compile_strictly(model := stack(1), one_target), torch.randn(3, 6)
    for note in ("first", "second"):
        model.note = note
        assert_matches(compiled(x), model(x))
    assert compiled.report().compilations == 1


def _effects():
    """Each function is made twice, and the two must behave alike over several calls."""

    def counting():
        state = types.SimpleNamespace(calls=0)
        return lambda x: x * (setattr(state, "calls", state.calls + 1) or state.calls)

    def appending():
        seen = []
        return lambda x: (seen.append(x + 1), len(seen), seen[0])

    def drawing():
        return lambda x: x * random.random()

    def from_numpy():
        array = np.zeros(1)
        return lambda x: x + float(np.add(array, 1, out=array)[0])

    def iterating():
        numbers = iter(range(9))
        return lambda x: x + next(numbers)

    def memoizing():
        ramp = functools.cache(lambda n: torch.arange(n) * 2)
        return lambda x: x + ramp(x.shape[0])

    def lazily():
        state = {}
        return lambda x: x - state.setdefault("first", x + 0)

    def by_type():
        return lambda x: x + isinstance(x.shape[0], int) + 2 * (type(x.shape[0]) is int)

    return list(locals().values())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("make", _effects(), ids=lambda make: make.__name__)
def test_effects_in_python_happen_once_for_each_call(make, one_target):
    reference, compiled = make(), partita.compile(make(), target=one_target)
    for length in (2, 2, 2) if make.__name__ == "lazily" else (2, 2, 3, 4):
        x = torch.randn(length)
        random.seed(length + float(x[0]))
        actual = compiled(x)
        random.seed(length + float(x[0]))
        assert_matches(actual, reference(x))


def test_a_message_is_printed_once(one_target, capsys):
    with pytest.warns(UserWarning, match="Python runs between"):
        partita.compile(lambda x: (x + 1, print("once")), target=one_target)(torch.ones(2))
    assert capsys.readouterr().out == "once\n"


@pytest.mark.usefixtures("without_dynamo")
def test_what_a_call_does_to_its_arguments_is_repeated(one_target):
    def function(x, state, log):
        state.total, state.count = state.total + x, state.count + x.shape[0]
        del log["old"]
        log["new"] = [state, (x.shape, state.count)]
        return {"log": log, "x": x}

    compiled = compile_strictly(function, one_target)
    ours, theirs = (types.SimpleNamespace(total=torch.zeros(()), count=2) for _ in range(2))
    for _ in range(5):
        x, log = torch.randn(3), {"old": 1}
        result = compiled(x, ours, log)
        expected = function(x, theirs, {"old": 1})["log"]
        assert result["log"] is log
        assert log.keys() == {"new"}
        assert log["new"][0] is ours
        assert log["new"][1] == expected["new"][1]
        assert type(ours.count) is int
        assert_matches(vars(ours), vars(theirs))


def test_an_argument_that_the_model_also_holds_is_one_object(one_target):
    held = {"value": torch.ones(2)}

    def function(state):
        state["value"] = state["value"] + 1
        return held["value"] * 2

    compiled = compile_strictly(function, one_target)
    assert compiled({"value": torch.ones(2)}).tolist() == [2, 2]
    assert compiled(held).tolist() == [4, 4]


class _Refusal(ValueError):
    pass


@pytest.mark.parametrize("kind", [_Refusal, RuntimeError, ValueError])
def test_the_models_own_exception_comes_back_as_itself(kind, one_target):
    def function(x):
        if x.shape[0] > 3:
            raise kind(f"{x.shape[0]} is too many")
        return x + 1

    compiled = compile_strictly(function, one_target)
    for length in (4, 2, 3, 5, 2):
        if length > 3:
            with pytest.raises(kind, match=f"^{length} is too many") as raised:
                compiled(torch.ones(length))
            assert raised.type is kind
        else:
            assert compiled(torch.ones(length)).tolist() == [2] * length


@pytest.mark.usefixtures("without_dynamo")
def test_a_recording_keeps_no_replaced_weight_alive(one_target):
    compiled = compile_strictly(model := stack(2), one_target)
    with torch.no_grad():
        compiled(torch.randn(3, 6))
    former = weakref.ref(model[0].mix.weight)
    model[0].mix.weight = nn.Parameter(torch.zeros(6, 6))
    gc.collect()
    assert former() is None


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(
    "options",
    [{"tensor_parallel": 2}, {"freeze": True}, {"device_map": {"0": 0, "1": 0, "2": 1}}],
    ids=lambda options: next(iter(options)),
)
def test_placing_the_weights_needs_no_second_recording(
    monkeypatch, without_dynamo, options, trains
):
    recordings, original = [], calls.record
    monkeypatch.setattr(calls, "record", lambda *x: recordings.append(x) or original(*x))
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 64))
    x = torch.randn(32, 64)
    with torch.set_grad_enabled(trains):
        expected, compiled = model(x), compile_strictly(model, "host", **options)
        compiled(x)
        recordings.clear()
        for _ in range(2):
            assert_matches(compiled(x), expected)
    assert not recordings
