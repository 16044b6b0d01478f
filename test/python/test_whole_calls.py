"""A call or a step is whole or undone, whatever fails, interrupts or forks."""

import contextlib
import copy
import os
import signal
import threading

import pytest
import torch
import torch.nn.functional as F
import transformers
from comparison import assert_close_in_norm, assert_matches, compile_strictly
from models import VOCABULARY, build, tokens
from torch import nn

import partita
from partita.native import interrupts
from partita.training.optimizers import StepCounts


def assert_unchanged(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def routed(cache, count, x, at, divisor):
    """Each row that it writes decides, with `x`, an index that it then uses."""
    count += 1
    for layer in range(2):
        cache.index_copy_(0, at + layer, x @ cache[:4])
        x = x @ cache[4:8] + cache[cache[at + layer].sum(-1).long()]
    return x.long() // divisor


@pytest.mark.parametrize("fault", ["position", "second position", "computed", "divisor"])
@torch.no_grad()
def test_a_failed_check_leaves_written_inputs(fault, target):
    def arguments(fault=None):
        cache, x = torch.full((4096, 4), 0.25), torch.ones(2, 4)
        at = {"position": [9, 4096], "second position": [9, 4095]}.get(fault, [9, 20])
        x[1] *= 1e4 if fault == "computed" else 1
        return cache, torch.zeros(()), x, torch.tensor(at), torch.tensor(int(fault != "divisor"))

    compiled = partita.compile(routed, target=target, strict=True)
    for _ in range(3):  # Later calls replay graphs.
        given = on_target(arguments(fault), target)
        before = copy.deepcopy(given)
        with pytest.raises(partita.Error, match=r"out of range|by zero"):
            compiled(*given)
        assert_unchanged(given, before)

        given, expected = on_target(arguments(), target), arguments()
        assert_matches(compiled(*given).cpu(), routed(*expected))
        assert_matches([x.cpu() for x in given], list(expected))
    assert compiled.report().devices[0].peak_bytes < 1.5 * given[0].nbytes


def on_target(tensors, target):
    return [x.cuda() if target == "cuda" else x for x in tensors]


@torch.no_grad()
def test_a_failed_assertion_leaves_written_inputs(target):
    def spend(balance, price):
        balance -= price
        torch._assert_async((balance >= 0).all(), "overdrawn")

    balance, price = on_target([torch.tensor([3.0, 1.0]), torch.ones(2)], target)
    compiled = partita.compile(spend, target=target, strict=True)
    compiled(balance, price)
    with pytest.raises(partita.Error, match="overdrawn"):
        compiled(balance, price)
    assert balance.tolist() == [2, 0]


@torch.no_grad()
def test_routed_experts_write_a_static_cache_in_place(one_target):
    model = build("mixtral")[0]
    reference, compiled = copy.deepcopy(model), compile_strictly(model, one_target)
    caches = [transformers.StaticCache(model.config, 4096) for _ in range(2)]
    for token in tokens(3, 1, 1):
        expected = reference(token, past_key_values=caches[0]).logits
        (token,) = on_target([token], one_target)
        assert_close_in_norm(compiled(token, past_key_values=caches[1]).logits.cpu(), expected)
    stored = [x for layer in caches[1].layers for x in (layer.keys, layer.values)]
    before = copy.deepcopy(stored)
    with pytest.raises(partita.Error, match="out of range"):
        compiled(token + VOCABULARY, past_key_values=caches[1])
    assert_unchanged(stored, before)
    device = compiled.report().devices[0]
    assert device.peak_bytes - device.weight_bytes < 1.9 * sum(x.nbytes for x in stored)


def make_step(target, **options):
    model = nn.Sequential(nn.Embedding(10, 8), nn.BatchNorm1d(8), nn.Linear(8, 8), nn.Linear(8, 6))
    optimizer = torch.optim.AdamW(model.parameters())

    def loss(model, ids, labels):
        return F.cross_entropy(model(ids), labels)

    step = partita.compile_step(model, optimizer, loss, target=target, **options)
    return step, lambda: copy.deepcopy([model.state_dict(), optimizer.state_dict()["state"]])


@pytest.mark.parametrize("device_map", [{"": 0}, {"": 0, "3": 1}], ids=["one", "two"])
def test_a_bad_token_or_label_leaves_a_step_undone(device_map, target):
    step, snapshot = make_step(target, device_map=device_map)
    good, bad = on_target([torch.tensor([1, 2, 3]), torch.tensor([1, 99, 3])], target)
    for _ in range(3):
        before = snapshot()
        for batch in (good, bad), (bad, good):
            with pytest.raises(partita.Error, match="out of range"):
                step(*batch)
            assert_unchanged(snapshot(), before)
        step(good, good)
        assert not torch.equal(snapshot()[0]["2.weight"], before[0]["2.weight"])


@contextlib.contextmanager
def handling_ctrl_c(handler=signal.default_int_handler):
    inherited = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, inherited)


@pytest.mark.parametrize(
    ("where", "steps"), [((interrupts, "hold"), 0), ((StepCounts, "taken"), 1)]
)
def test_ctrl_c_leaves_a_step_whole_or_undone(where, steps, monkeypatch):
    step, snapshot = make_step("host")
    batch = torch.tensor([1, 2, 3])
    step(batch, batch)
    before, original = snapshot(), getattr(*where)

    def interrupting(*args):
        result = original(*args)
        if not steps or not torch.equal(snapshot()[0]["2.weight"], before[0]["2.weight"]):
            signal.raise_signal(signal.SIGINT)
        return result

    monkeypatch.setattr(*where, interrupting)
    with handling_ctrl_c(), pytest.raises(KeyboardInterrupt):
        step(batch, batch)
    weights, states = snapshot()
    assert {int(state["step"]) for state in states.values()} == {1 + steps}
    assert {torch.equal(weights[name], x) for name, x in before[0].items()} == {not steps}


def test_a_handler_that_is_set_during_a_call_stays():
    calls = []
    with handling_ctrl_c(signal.default_int_handler):
        interrupts.uninterrupted(signal.signal)(signal.SIGINT, signal.SIG_IGN)
        signal.raise_signal(signal.SIGINT)
    with handling_ctrl_c(lambda *_: calls.append("handled")):
        interrupts.uninterrupted(lambda: calls.append(signal.raise_signal(signal.SIGINT)))()
    assert calls == [None, "handled"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@torch.no_grad()
def test_a_child_calls_whatever_other_threads_were_doing():
    model, x = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32)), torch.randn(4, 32)
    compiled = partita.compile(model, target="host", tensor_parallel=2, freeze=True)
    expected, stop = compiled(x).tolist(), threading.Event()
    parameters = compiled._backend._compiler.residence.parameters

    @torch.no_grad()
    def pack_again_and_again():
        while not stop.is_set():
            parameters.invalidate("0.weight")
            compiled(x)

    (thread := threading.Thread(target=pack_again_and_again)).start()
    try:
        for _ in range(10):
            if (child := os.fork()) == 0:
                try:
                    signal.signal(signal.SIGALRM, signal.SIG_DFL)
                    signal.alarm(60)
                    os._exit(compiled(x).tolist() != expected)
                finally:
                    os._exit(2)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        thread.join()
