"""What eager PyTorch makes of a call: results, memory, gradients and the generator's state."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from utils.fuzz.program import Program
from utils.fuzz.values import (
    MARGIN,
    SHADOWS,
    Sample,
    Value,
    evaluate,
    largest_finite,
    rounding_of,
    shares_memory,
    with_noise,
)


class Memory:
    """Fresh tensors for one call: what the caller and the model own, and the caller's views."""

    def __init__(
        self,
        programs: Sequence[Program],
        call: int,
        weights: Mapping[Value, Tensor] | None = None,
        device: str = "cpu",
    ) -> None:
        self.leaves: dict[Value, Tensor] = {}
        """What receives each gradient."""
        self.tensors: dict[Value, Tensor] = {}
        for value in (value for program in programs for value in program.values):
            if value.views:
                self.tensors[value] = value.views[call].function(self.tensors[value.operands[0]])
            elif value.contents:
                contents = value.contents[call]
                leaf = (
                    contents.detach().to(device, copy=True).requires_grad_(contents.requires_grad)
                )
                self.leaves[value] = leaf = (weights or {}).get(value, leaf)
                self.tensors[value] = leaf if value.is_weight else leaf.clone()
        # A write may make a weight require a gradient, which is then no leaf.
        self._trained = {value: x for value, x in self.leaves.items() if x.requires_grad}

    def gradients(self, results: Sequence[Tensor]) -> dict[Value, Tensor | None]:
        """Of a weighted sum of the results, and of what the caller's memory now holds."""
        trained = self._trained
        written = (self.tensors[value] for value in self.leaves if not value.is_weight)
        roots = [x for x in (*results, *(x for x in written if x._version)) if x.requires_grad]
        if not (trained and roots):
            return dict.fromkeys(trained)
        weights = [((torch.arange(x.numel()) * 5 % 7 - 3) / 2).view(x.shape).to(x) for x in roots]
        found = torch.autograd.grad(roots, list(trained.values()), weights, allow_unused=True)
        return dict(zip(trained, found))


@dataclass
class Expected:
    samples: dict[Value, Sample]
    gradients: dict[Value, Sample | None]
    generator: Tensor


def _outputs(programs: Sequence[Program]) -> list[Value]:
    return [output for program in programs for output in program.outputs]


def _noisy_gradients(
    programs: Sequence[Program], call: int, samples: Mapping[Value, Sample], noise: torch.Generator
) -> dict[Value, Tensor | None]:
    """Runs again with noise of the size of rounding on inexact results, and on every gradient."""

    def disturb(gradient: Tensor | None) -> Tensor | None:
        return gradient if gradient is None else with_noise(gradient, rounding_of(gradient), noise)

    torch.manual_seed(call)
    memory = Memory(programs, call)
    values = dict(memory.tensors)
    with programs[0].mode.entered():
        for value in (step for program in programs for step in program.steps):
            assert value.step is not None
            operands = [values[operand] for operand in value.operands]
            values[value] = result = value.step.function(*operands)
            is_fresh = not any(shares_memory(result, operand) for operand in operands)
            if samples[value].shadows and is_fresh and not result.is_inference():
                result.data.copy_(with_noise(result.data, rounding_of(result), noise))
            if result.grad_fn:
                result.register_hook(disturb)
    found = memory.gradients([values[output] for output in _outputs(programs)])
    return {value: disturb(gradient) for value, gradient in found.items()}


def expected(programs: Sequence[Program], call: int, with_tolerances: bool = True) -> Expected:
    """The generator is seeded with the number of the call."""
    torch.manual_seed(call)
    noise, memory = torch.Generator().manual_seed(0), Memory(programs, call)
    samples = {value: Sample(tensor) for value, tensor in memory.tensors.items()}
    with programs[0].mode.entered():
        for value in (step for program in programs for step in program.steps):
            assert value.step is not None
            samples[value] = evaluate(value.step, [samples[x] for x in value.operands], noise)
    found = memory.gradients([samples[output].eager for output in _outputs(programs)])
    result = Expected(samples, dict.fromkeys(found), torch.get_rng_state())

    count = SHADOWS if with_tolerances and found else 0
    shadows = [_noisy_gradients(programs, call, samples, noise) for _ in range(count)]
    for value, gradient in found.items():
        if gradient is not None:
            spreads = (largest_finite(shadow[value] - gradient) for shadow in shadows)  # type: ignore[operator]
            tolerance = MARGIN * max(rounding_of(gradient), *spreads, 0)
            is_finite = gradient.isfinite().all()
            result.gradients[value] = Sample(gradient, (), tolerance if is_finite else math.inf)
    return result
