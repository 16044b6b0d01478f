"""Ops and kernels with several results."""

import math
import random

import pytest
import torch
from cases import Cases, check_sizes, eager_result, sample
from comparison import assert_matches, check_function
from running import run_text
from torch.nn import functional as F


def add_with_rms_norm(x, residual, gain):
    total = x + residual
    return total, F.rms_norm(total, gain.shape, gain, 1e-5)


def add_with_layer_norm(x, residual, gain):
    total = x + residual
    return F.layer_norm(total.flatten(0, 1), gain.shape, gain, gain), total


def test_add_with_norm(target):
    cases = Cases(eager_result)
    for shape, dtype in [((2, 5, 37), torch.float32), ((1, 3, 1100), torch.bfloat16)]:
        arguments = [sample(*own, dtype=dtype) for own in (shape, shape, shape[-1:])]
        cases.add(add_with_rms_norm, *arguments)
        cases.add(add_with_layer_norm, *arguments)
    cases.check(target)
    check_sizes(
        add_with_rms_norm, target, lambda n: (sample(n, 24), sample(n, 24), sample(24)), [3, 70]
    )


def test_an_optimiser_updates_in_place(target):
    def step(weight, mean, square, gradient):
        before = mean.sum()
        mean.mul_(0.9).add_(gradient, alpha=0.1)
        square.mul_(0.99).addcmul_(gradient, gradient, value=0.01)
        weight.sub_(0.1 * mean / (square.sqrt() + 1e-3))
        return before, mean

    state = [sample(9, 131), sample(9, 131), sample(9, 131).abs()]
    expected = [x.clone() for x in state]
    compiled = check_function(step, target)
    for _ in range(2):
        gradient = sample(9, 131)
        assert_matches(compiled(*state, gradient), step(*expected, gradient))
        assert_matches(state, expected)


def random_updates(seed):
    """Elementwise ops and views over four tensors, with any values returned or written back."""
    choose = random.Random(seed)
    functions = [
        torch.add,
        torch.sub,
        torch.maximum,
        lambda x, y: x * y.tanh(),
        lambda x, y: x.T + y,
        lambda x, y: (x.flatten() - y.flatten()).view_as(x),
        lambda x, y: x - y.mean(1, keepdim=True),
    ]
    steps = [
        (choose.choice(functions), choose.randrange(count), count - 1) for count in range(4, 12)
    ]
    written, returned = choose.sample(range(4, 12), 3), choose.sample(range(4, 12), 2)

    def run(*state):
        values = [x.clone() for x in state]
        for function, lhs, rhs in steps:
            values.append(function(values[lhs], values[rhs]).contiguous())
        for tensor, index in zip(state, written):
            tensor.copy_(values[index])
        return [values[index] for index in returned]

    return run


def test_random_results_and_updates(target):
    programs = [random_updates(seed) for seed in range(8)]

    def run_all(states):
        return [program(*state) for program, state in zip(programs, states)]

    states = [[sample(6, 6) for _ in range(4)] for _ in programs]
    expected = [[x.clone() for x in state] for state in states]
    assert_matches(check_function(run_all, target)(states), run_all(expected))
    assert_matches(states, expected)


ATTENTION = """
!q = tensor<2x4x19x16xf32>
!k = tensor<2x2x70x16xf32>
!mask = tensor<2x4x19x70xi1>
!row = tensor<2x4x19x1xf32>
!given = tensor<2x4x19x16xf32 PLACEMENT>
func.func @main(%whole: !q, %k: !k, %v: !k, %mask: !mask) -> (!q, !row, !q) {
  %q = place.transfer %whole : !q to !given
  %o, %l = partita.attention %q, %k, %v mask %mask scale 0.25
      : (!given, !k, !k, !mask) -> (!q, !row)
  %negated = partita.neg %o : !q
  %wide = partita.broadcast %l dims [0, 1, 2, 3] : !row to !q
  %both = partita.add %negated, %wide : !q
  return %negated, %l, %both : !q, !row, !q
}
"""


@pytest.mark.parametrize(
    ("placement", "flags"),
    [
        ("<gpu 0>", []),
        ("<gpu 1>", ["--microbatches=2"]),
        ("<[gpu 0, gpu 1], split = 1>", []),
    ],
)
def test_attention_with_its_logsumexp(target, tmp_path, placement, flags):
    query, key, value = sample(2, 4, 19, 16), sample(2, 2, 70, 16), sample(2, 2, 70, 16)
    mask = sample(2, 4, 19, 70, dtype=torch.bool)
    mask[1, 2, 3] = False
    scores = (query @ key.repeat_interleave(2, 1).mT * 0.25).masked_fill(~mask, -math.inf)
    output = scores.softmax(-1).nan_to_num() @ value.repeat_interleave(2, 1)
    logsumexp = scores.logsumexp(-1, keepdim=True).nan_to_num(neginf=0)

    text = ATTENTION.replace(" PLACEMENT", f", #place.on{placement}")
    results = run_text(text, tmp_path, target, [query, key, value, mask], *flags)
    assert_matches(results, [-output, logsumexp, logsumexp - output])
