"""The random choices that a program is made from, and the values made so far."""

import math
import random
import warnings
from collections.abc import Callable, Sequence

import torch

from utils.fuzz.program import Mode, first_sample
from utils.fuzz.values import Sample, Step, Uncertain, Value, evaluate

FLOATS = [torch.float32] * 4 + [torch.float16, torch.bfloat16] * 2 + [torch.float64]
INTEGERS = [
    torch.int64,
    torch.int64,
    torch.int32,
    torch.int32,
    torch.int16,
    torch.int8,
    torch.uint8,
]
# Around the widths of vectors, warps and tiles, where kernels change their path.
SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 96, 129, 257]
MOST_ELEMENTS = 20_000

# A size that is the same in every call of the program, or one for each call.
Size = int | tuple[int, ...]


class Unsuitable(Exception):
    """The choices so far do not lead to a valid step."""


Family = Callable[["Builder"], Step]
# How often each is chosen, and what it needs of a program's mode.
FAMILIES: dict[Family, tuple[int, str | None]] = {}


def family(frequency: int, needs: str | None = None) -> Callable[[Family], Family]:
    def register(function: Family) -> Family:
        FAMILIES[function] = (frequency, needs)
        return function

    return register


class Builder:
    def __init__(self, seed: int, mode: Mode) -> None:
        self.random = random.Random(seed)
        self.noise = torch.Generator().manual_seed(seed)
        self.mode, self.calls = mode, mode.calls
        self.values: dict[str, Value] = {}
        self.results: list[Value] = []
        self.usual_dtype = self.random.choice(FLOATS + [torch.float32] * 20 * mode.autocast)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def one_of(self, words: str) -> str:
        return self.random.choice(words.split())

    def size(self, most: int = 300) -> int:
        return self.random.choice([size for size in SIZES if size <= most])

    def varying_size(self, most: int = 300) -> Size:
        """Dynamo specialises on 0 and 1, so sizes that vary are larger."""
        if self.calls > 1 and self.chance(0.5):
            return tuple(max(2, self.size(most)) for _ in range(self.calls))
        return self.size(most)

    def shape(self, rank: int) -> list[Size]:
        shape: list[Size] = []
        room = MOST_ELEMENTS // 4
        for _ in range(rank):
            size = 0 if self.chance(0.01) else self.varying_size(max(room, 2))
            room //= max(size) if isinstance(size, tuple) else max(size, 1)
            shape.insert(self.random.randint(0, len(shape)), size)
        return shape

    def dim(self, value: Value) -> int:
        if not value.rank:
            raise Unsuitable
        return self.random.randrange(-value.rank, value.rank)

    def dims(self, value: Value) -> list[int]:
        count = self.random.randint(min(1, value.rank), value.rank)
        return sorted(self.random.sample(range(value.rank), count))

    def leaf(
        self,
        shape: Sequence[Size],
        dtype: torch.dtype,
        between: tuple[int, int] | None = None,
        special: bool = False,
    ) -> Value:
        """A new input or weight. Floats are multiples of 1/4, so that their sums are exact."""
        shapes = [[s if isinstance(s, int) else s[i] for s in shape] for i in range(self.calls)]
        if max(map(math.prod, shapes)) > MOST_ELEMENTS:
            raise Unsuitable
        is_weight = shapes.count(shapes[0]) == self.calls and self.chance(0.3)
        view, shapes = ("", shapes) if is_weight else self._odd_layout(shapes)
        low, high = between or {torch.bool: (0, 2), torch.uint8: (0, 17)}.get(dtype, (-8, 9))

        def draw(shape: list[int]) -> torch.Tensor:
            tensor = torch.randint(low, high, shape, generator=self.noise).to(dtype)
            if dtype.is_floating_point:
                tensor /= 4
                for number in [math.nan, math.inf, -math.inf] if special else []:
                    tensor[torch.rand(shape, generator=self.noise) < 0.02] = number
            return tensor.requires_grad_(is_trained)

        is_trained = self.mode.trains and dtype.is_floating_point and self.chance(0.7)
        contents = [draw(shapes[0])] * self.calls if is_weight else list(map(draw, shapes))
        samples = [first_sample(tensor, is_weight) for tensor in contents]
        memory = self._keep(Value(f"x{len(self.values)}", samples, contents, is_weight=is_weight))
        return self.passed_view(memory, [view] * self.calls) if view else memory

    def _odd_layout(self, shapes: list[list[int]]) -> tuple[str, list[list[int]]]:
        """A view with the given shapes, and the shapes of the memory that it is a view of."""
        rank = len(shapes[0])
        if not rank or not self.chance(0.4 if self.mode.views else 0.12):
            return "", shapes
        order = self.random.choice(
            [sorted(range(rank), key=lambda dim: dim == 1), self.random.sample(range(rank), rank)]
        )
        stored, index, expanded = [[shape[d] for d in order] for shape in shapes], [], [-1] * rank
        for place, dim in enumerate(order):
            form = self.one_of(": : : : : : : 1: :-1 ::2 0:1")
            if form == "0:1" and len({shape[dim] for shape in shapes}) > 1:
                form = ":"
            index.append(form)
            expanded[dim] = shapes[0][dim] if form == "0:1" else -1
            for sizes in stored:
                size = sizes[place]
                sizes[place] = {":": size, "::2": 2 * size, "0:1": 1}.get(form, size + 1)
        view = f"[{', '.join(index)}].permute({list(map(order.index, range(rank)))})"
        return view + (f".expand({expanded})" if "0:1" in index else ""), stored

    def passed_view(self, memory: Value, views: Sequence[str]) -> Value:
        """An input that the caller takes from its memory, by one expression for each call."""
        steps = [Step(f"{memory}{view}") for view in views]
        samples = [self._evaluate(step, [memory], call) for call, step in enumerate(steps)]
        return self._keep(Value(f"x{len(self.values)}", samples, views=steps, operands=[memory]))

    def pick(self, suits: Callable[[Value], bool] = lambda value: True) -> Value:
        """Mostly the latest result, so that long chains form for fusion to work on."""
        candidates = [value for value in self.results if suits(value)]
        if candidates and self.chance(0.95):
            return candidates[-1] if self.chance(0.7) else self.random.choice(candidates)
        if self.results and self.chance(0.7):
            raise Unsuitable
        dtype = self.random.choice([self.usual_dtype] * 28 + [*INTEGERS, torch.bool])
        rank = self.random.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 5])
        value = self.leaf(
            self.shape(rank), dtype, special=self.chance(0.08 * (not self.mode.trains))
        )
        if not suits(value):
            raise Unsuitable
        return value

    def partner(self, value: Value, dtype: torch.dtype | None = None) -> Value:
        """A value that broadcasts with `value`; unless `dtype` is given, maybe with promotion."""
        peers = [
            other
            for other in self.values.values()
            if other.sizes == value.sizes and other is not value and dtype in (None, other.dtype)
        ]
        if peers and self.chance(0.5):
            return self.random.choice(peers)
        shape: list[Size] = [1 if self.chance(0.2) else size for size in value.sizes]
        if self.chance(0.3):
            shape = shape[self.random.randint(0, len(shape)) :]
        if dtype is None and self.chance(0.15):
            dtype = self.random.choice(FLOATS + INTEGERS)
        return self.leaf(shape, dtype or value.dtype)

    def _evaluate(self, step: Step, operands: Sequence[Value], call: int) -> Sample:
        try:
            with warnings.catch_warnings(action="error", category=UserWarning):
                sample = evaluate(step, [x.samples[call] for x in operands], self.noise)
        except (RuntimeError, IndexError, TypeError, UserWarning, ValueError, Uncertain) as error:
            raise Unsuitable from error
        if sample.tolerance == math.inf or sample.eager.numel() > 2 * MOST_ELEMENTS:
            raise Unsuitable
        return sample

    def apply(self, step: Step, device: int) -> None:
        """Adds the step if eager PyTorch accepts it and its result is certain enough."""
        operands = [self.values[name] for name in step.names]
        samples = [self._evaluate(step, operands, call) for call in range(self.calls)]
        result = Value(f"v{len(self.values)}", samples, step=step, operands=operands, device=device)
        self.results.append(self._keep(result))

    def _keep(self, value: Value) -> Value:
        self.values[value.name] = value
        return value
