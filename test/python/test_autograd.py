"""Gradients under autocast and at returned values, and the generator's state in both passes."""

import copy

import pytest
import torch
from comparison import assert_close_in_norm, assert_matches, compile_strictly, options_for
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import partita


class _WideHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(8, 8).requires_grad_(False), nn.Linear(8, 4)

    def forward(self, x):
        hidden = self.body(x)
        with torch.autocast(x.device.type, enabled=False):
            return self.head(hidden.float()).sin().sum()


@pytest.mark.parametrize("as_step", [False, True])
def test_a_float32_island_has_float32_gradients(as_step, one_target):
    reference, x = _WideHead(), torch.randn(64, 8)
    model = copy.deepcopy(reference)
    optimizer = torch.optim.SGD(model.head.parameters(), 1)
    with torch.autocast("cpu"):
        expected = reference(x)
        if as_step:
            partita.compile_step(model, optimizer, **options_for(one_target))(x)
        else:
            loss = compile_strictly(model, one_target)(x)
    expected.backward()
    if not as_step:
        loss.backward()
        optimizer.step()
    assert_close_in_norm(
        reference.head.weight - model.head.weight.cpu(), reference.head.weight.grad
    )


def _hidden_and_loss(x):
    hidden = (x * 2).tanh()
    return hidden, hidden.square().sum(), hidden[0], x.cos()


def _retain(hidden, loss):
    hidden.retain_grad()
    loss.backward()
    return hidden.grad


def _hook(hidden, loss):
    seen = []
    hidden.register_hook(lambda gradient: seen.append(gradient.clone()))
    loss.backward()
    return seen


_OBSERVERS = {
    "retain_grad": _retain,
    "register_hook": _hook,
    "torch.autograd.grad": lambda hidden, loss: torch.autograd.grad(loss, hidden),
    "backward with `inputs`": lambda hidden, loss: loss.backward(inputs=[hidden]) or hidden.grad,
}


@pytest.mark.parametrize("how", _OBSERVERS)
def test_the_gradient_at_a_result_is_right_or_refused(how, one_target):
    observe, x = _OBSERVERS[how], torch.randn(3, 4, requires_grad=True)
    compiled = compile_strictly(_hidden_and_loss, one_target)
    for share in (0, 1):
        hidden, loss, *_ = compiled(x)
        with pytest.raises(partita.Error, match=rf"{how}.*test_autograd\.py:\d+"):
            observe(hidden, loss + hidden.sum() if share else loss)
    assert x.grad is None

    # A view of the result, and a result beside it, hide nothing.
    def without_the_loss(function):
        hidden, _, row, other = function(x)
        return observe(hidden, (hidden.sin() + row * other).sum())

    assert_matches(without_the_loss(compiled), without_the_loss(_hidden_and_loss))


def test_a_hook_counts_after_its_result_has_gone_until_it_is_removed(one_target):
    compiled = compile_strictly(_hidden_and_loss, one_target)
    hidden, loss = compiled(x := torch.randn(3, 4, requires_grad=True))[:2]
    handle = hidden.register_hook(lambda gradient: None)
    del hidden
    with pytest.raises(partita.Error, match="register_hook"):
        loss.backward()
    handle.remove()
    loss.backward()
    assert_matches(x.grad, torch.autograd.grad(_hidden_and_loss(x)[1], x)[0])


@pytest.mark.filterwarnings("ignore:partita. Python runs between")
def test_a_graph_break_shows_the_gradient(one_target):
    def function(x):
        hidden = (x * 2).tanh()
        torch._dynamo.graph_break()
        return hidden, hidden.square().sum()

    x = torch.randn(3, 4, requires_grad=True)
    compiled = partita.compile(function, **options_for(one_target))
    assert_matches(_retain(*compiled(x)), _retain(*function(x)))


def test_a_view_taken_without_gradients_passes_none(one_target):
    def function(x):
        with torch.no_grad():
            row = x[0]
        return row, x * 2

    x = torch.ones(3, 4, requires_grad=True)
    row, doubled = compile_strictly(function, one_target)(x)
    (row + doubled).sum().backward()
    assert_matches(x.grad, torch.full_like(x, 2))


def _draws(x):
    F.dropout(x)
    shape = torch.rand(len(x), 6).shape
    twins = [x.detach().clone().uniform_() for _ in range(2)]
    kept = checkpoint(lambda y: (torch.randn(3), F.dropout(y * 2))[1], x, use_reentrant=False)
    result = F.dropout(kept * twins[0] + twins[1], 0.25) * torch.rand(shape) * 3
    torch.randperm(5)
    return result.square().sum()


def _with_next_draw(run):
    torch.manual_seed(1)
    return run(), torch.rand(3)


@pytest.mark.parametrize("budget", [None, 1.0, 0.3, 0.0])
def test_every_draw_happens_once_and_in_order(budget, one_target):
    x = torch.randn(8, 6, requires_grad=budget is not None)

    def run(function):
        with torch._functorch.config.patch(activation_memory_budget=budget or 0.0):
            loss = function(x)
        return loss, torch.autograd.grad(loss, x) if x.requires_grad else ()

    compiled = compile_strictly(_draws, one_target)
    assert_matches(_with_next_draw(lambda: run(compiled)), _with_next_draw(lambda: run(_draws)))


def test_a_step_makes_every_draw(one_target):
    reference, x = nn.Linear(6, 6), torch.randn(8, 6)
    model = copy.deepcopy(reference)
    optimizer = torch.optim.SGD(model.parameters(), 1)
    step = partita.compile_step(
        model, optimizer, lambda m, x: _draws(m(x)), **options_for(one_target)
    )
    expected = _with_next_draw(lambda: _draws(reference(x)))
    assert_matches(_with_next_draw(lambda: step(x)), expected)
    expected[0].backward()
    assert_close_in_norm(reference.weight - model.weight.cpu(), reference.weight.grad)


def test_a_graph_that_only_draws(one_target):
    def function(x):
        torch.rand_like(x)
        return x[0]

    compiled, x = compile_strictly(function, one_target), torch.ones(2, 3)
    assert_matches(_with_next_draw(lambda: compiled(x)), _with_next_draw(lambda: function(x)))


def test_a_forward_mode_tangent_is_refused_and_not_dropped():
    compiled, x = compile_strictly(lambda x: x.sin(), "host"), torch.randn(3)
    compiled(x)
    with forward_ad.dual_level():
        assert_matches(compiled(x), x.sin())
        with pytest.raises(partita.Error, match="forward-mode"):
            compiled(forward_ad.make_dual(x, x))


def test_the_gradient_at_a_written_input_is_refused_and_not_lost():
    def function(rows, x):
        rows[0] = x * 2
        return rows.softmax(0)

    compiled, x = compile_strictly(function, "host"), torch.randn(3, requires_grad=True)
    expected = torch.autograd.grad(function(torch.ones(2, 3), x)[0].sum(), x)
    result = compiled(rows := torch.ones(2, 3), x)
    assert_matches(torch.autograd.grad(result[0].sum(), x, retain_graph=True), expected)
    rows.retain_grad()
    with pytest.raises(partita.Error, match="retain_grad"):
        result[0].sum().backward()


def test_an_input_that_an_idle_dropout_returns_has_its_gradient():
    def function(x):
        hidden = torch.nn.functional.dropout(x, training=False)
        return hidden, hidden.sin()

    x = torch.randn(3, requires_grad=True)
    _, result = compile_strictly(function, "host")(x)
    assert_matches(torch.autograd.grad(result.sum(), x)[0], x.cos())
