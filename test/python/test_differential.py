"""A slice of `./dev fuzz`, and checks that its comparison can tell right from wrong."""

import pytest
import torch

from utils.fuzz import check
from utils.fuzz.generator import MODES, SEEDS_TO_A_MODE, generate
from utils.fuzz.oracle import expected


def _programs(mode, count):
    return [generate(MODES.index(mode) * SEEDS_TO_A_MODE + offset) for offset in range(count)]


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_random_programs_match_eager(mode, targets):
    target = targets[MODES.index(mode) % len(targets)]
    reports = check.findings(_programs(mode, 4), target)
    assert not reports, "\n\n".join(reports)


def test_a_seed_gives_one_program():
    first, second = generate(57), generate(57)
    assert str(first) == str(second) != str(generate(58))
    for a, b in zip(first.values, second.values, strict=True):
        assert a.samples[0].mismatch(b.samples[0].eager) is None


def test_one_wrong_element_is_a_finding():
    samples = []
    for program in map(generate, range(0, 160, 2)):
        wanted = expected([program], 0)
        samples += (wanted.samples[output] for output in program.outputs)
        samples += (x for x in wanted.gradients.values() if x and x.eager.dtype.itemsize > 2)
    missed = 0
    for sample in samples:
        assert sample.mismatch(sample.eager) is None
        if sample.eager.dtype != torch.bool and sample.eager.numel():
            wrong = sample.eager.detach().nan_to_num(0, 0, 0).flatten()
            wrong[-1] += 1 + wrong.abs().max() // 4
            missed += sample.mismatch(wrong.view(sample.eager.shape)) is None
    # Noise may move a gradient across a kink.
    assert missed <= len(samples) // 50


_FAULTS = {
    "the generator": lambda results: (results, torch.rand(1))[0],
    "bytes after": lambda results: [x.clone() for x in results],
    "the gradient": lambda results: [
        (x.register_hook(torch.neg) if x.grad_fn else None, x)[1] for x in results
    ],
}


@pytest.mark.parametrize("fault", _FAULTS)
def test_wrong_aliases_gradients_and_draws_are_findings(fault, monkeypatch):
    programs = _programs(next(mode for mode in MODES if mode.views and mode.trains), 10)
    monkeypatch.setattr(check.partita, "compile", lambda model, **_: model)
    assert check.failure(programs, "host") is None
    spoilt = lambda model, **_: lambda *inputs: _FAULTS[fault](model(*inputs))  # noqa: E731
    monkeypatch.setattr(check.partita, "compile", spoilt)
    assert any(fault in (check.failure([program], "host") or "") for program in programs)
