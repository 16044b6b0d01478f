"""The values of a random program, with eager's result and how far from it is still right.

One fixed tolerance would either hide bugs or report rounding. So every value also has shadows:
the same computation in float64, with noise of the size of the dtype's rounding added after each
inexact step. Their spread bounds the error of any reasonable order of evaluation.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch.utils.checkpoint import checkpoint

SHADOWS = 3
# A result may be this many times further from eager's than the furthest shadow is.
MARGIN = 4


def _widen(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.double() if tensor.is_floating_point() else tensor


def largest_finite(tensor: torch.Tensor) -> float:
    return float(tensor.detach().nan_to_num(0, 0, 0).abs().max()) if tensor.numel() else 0.0


def _differs(a: torch.Tensor, b: torch.Tensor, tolerance: float) -> torch.Tensor:
    if not a.is_floating_point():
        return a != b
    return ~torch.isclose(a.double(), b.double(), rtol=0, atol=tolerance, equal_nan=True)


@dataclass
class Sample:
    """A value in one call of its program. It is exact if no rounding may change it.

    Only exact values are written to, so the views of a value need no shadows in common.
    """

    eager: torch.Tensor
    shadows: Sequence[torch.Tensor] = ()
    tolerance: float = 0.0
    """Infinite where the value is too uncertain to test anything."""

    def shadow(self, index: int) -> torch.Tensor:
        return self.shadows[index] if self.shadows else _widen(self.eager.detach())

    def mismatch(self, actual: torch.Tensor) -> str | None:
        """Says how `actual` is wrong, if it is."""
        expected, actual = self.eager.detach(), actual.detach()
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            return (
                f"got {actual.dtype}{list(actual.shape)}, "
                f"expected {expected.dtype}{list(expected.shape)}"
            )
        wrong = _differs(actual, expected, self.tolerance)
        if self.tolerance == math.inf or not wrong.any():
            return None
        index = tuple(wrong.nonzero()[0].tolist())
        return (
            f"{int(wrong.sum())} of {wrong.numel()} elements are off by over {self.tolerance:.1e}; "
            f"{list(index)} is {actual[index].item()}, expected {expected[index].item()}"
        )


def _is_exact(eager: torch.Tensor, shadow: torch.Tensor) -> bool:
    if not eager.is_floating_point():
        return True
    is_short = largest_finite(shadow) <= 256 and not largest_finite((shadow * 16).frac())
    return is_short and not _differs(eager, shadow, 0).any()


def rounding_of(tensor: torch.Tensor) -> float:
    """The second term is for cancellation inside an op, which works in float32 or wider."""
    scale, working = largest_finite(tensor), torch.promote_types(tensor.dtype, torch.float32)
    return torch.finfo(tensor.dtype).eps * scale + 16 * torch.finfo(working).eps * max(scale, 1)


def with_noise(tensor: torch.Tensor, size: float, noise: torch.Generator) -> torch.Tensor:
    return tensor + (size * (2 * torch.rand(tensor.shape, generator=noise) - 1)).to(tensor.dtype)


def shares_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.untyped_storage()._cdata == b.untyped_storage()._cdata


class Uncertain(Exception):
    """A step would write or draw what rounding may change."""


def evaluate(step: "Step", operands: Sequence[Sample], noise: torch.Generator) -> Sample:
    function, eagers = step.function, [operand.eager for operand in operands]
    exact_operands = all(operand.tolerance == 0 for operand in operands)
    if step.has_effect and not exact_operands:
        raise Uncertain
    if step.target and not step.draws:
        trial = function(*(tensor.detach().clone() for tensor in eagers))
        if not _is_exact(trial, function(*(x.shadow(0).clone() for x in operands)).double()):
            raise Uncertain
    eager = function(*eagers)
    is_view = any(shares_memory(eager, tensor) for tensor in eagers)
    if step.has_effect or not eager.is_floating_point() or (is_view and exact_operands):
        return Sample(eager, (), 0 if exact_operands else math.inf)
    if any(operand.tolerance == math.inf for operand in operands):
        return Sample(eager, (), math.inf)

    count = 1 if exact_operands else SHADOWS
    shadows = [function(*(x.shadow(i) for x in operands)).double() for i in range(count)]
    if step.algebraic and exact_operands and _is_exact(eager, shadows[0]):
        return Sample(eager)
    scale, rounding = largest_finite(shadows[0]), rounding_of(eager)
    if eager.dtype == torch.float64:  # No shadow is wider, to show how eager's long sums drift.
        terms = max((x.numel() for x in eagers), default=0) / max(eager.numel(), 1)
        rounding += math.sqrt(terms) * torch.finfo(eager.dtype).eps * scale
    if scale > 1e4 or not (exact_operands or eager.isfinite().all()):
        return Sample(eager, (), math.inf)
    shadows = [with_noise(shadows[i % count], rounding, noise) for i in range(SHADOWS)]
    spread = max(rounding, *(largest_finite(shadow - eager) for shadow in shadows))
    same_special_values = not any(_differs(eager, s, 2 * spread).any() for s in shadows)
    if not same_special_values or MARGIN * spread > max(0.15 * scale, 1e-3):
        return Sample(eager, (), math.inf)
    return Sample(eager, shadows, MARGIN * spread)


SCOPE = {"torch": torch, "F": torch.nn.functional, "checkpoint": checkpoint}


@dataclass
class Step:
    """Python over the names of values: an expression, or a statement that writes to `target`."""

    code: str
    algebraic: bool = True
    """Such a step only moves, compares, adds and multiplies, so on short binary fractions it is
    exact in any order."""
    target: str | None = None
    draws: bool = False
    context: str | None = None
    """What a `with` around the step enters."""

    @property
    def has_effect(self) -> bool:
        return self.draws or self.target is not None

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(re.findall(r"\b[xv]\d+\b", self.code)))

    def statement(self, result: str) -> str:
        line = (
            f"{self.code}; {result} = {self.target}" if self.target else f"{result} = {self.code}"
        )
        return f"with {self.context}: {line}" if self.context else line

    @cached_property
    def function(self) -> Callable[..., torch.Tensor]:
        lines = [f"def step({', '.join(self.names)}):", self.statement("result"), "return result"]
        exec("\n ".join(lines), scope := dict(SCOPE))
        return scope["step"]  # type: ignore[return-value]


@dataclass(eq=False)
class Value:
    """Memory of the caller or the model, a view that the caller takes, or a step's result."""

    name: str
    samples: list[Sample]
    """As the generator last saw it in each call; the shapes differ where a size is dynamic."""
    contents: Sequence[torch.Tensor] = ()
    """What memory holds at the start of each call."""
    views: Sequence[Step] = ()
    """How the caller takes a view in each call."""
    step: Step | None = None
    operands: Sequence["Value"] = ()
    is_weight: bool = False
    device: int = 0

    def __str__(self) -> str:
        return self.name

    @property
    def dtype(self) -> torch.dtype:
        return self.samples[0].eager.dtype

    @property
    def shape(self) -> torch.Size:
        return self.samples[0].eager.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point

    @property
    def is_exact(self) -> bool:
        return all(sample.tolerance == 0 for sample in self.samples)

    @property
    def is_finite(self) -> bool:
        return all(sample.eager.data.isfinite().all() for sample in self.samples)

    @property
    def sizes(self) -> list[tuple[int, ...]]:
        """Each dimension's size in each call."""
        return list(zip(*(sample.eager.shape for sample in self.samples)))
