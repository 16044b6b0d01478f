"""A random program: as text, as a module with a device map, and its simpler relatives."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from utils.fuzz.values import SCOPE, Sample, Value


@dataclass(frozen=True)
class Mode:
    """What a program may contain, and how it is called."""

    views: bool = False
    """Views of every kind, and writes to them."""
    overlaps: bool = False
    draws: bool = False
    trains: bool = False
    autocast: bool = False
    inference: bool = False
    freeze: bool = False
    calls: int = 1
    """With two, sizes and offsets differ between them."""
    budget: float = 1.0
    """PyTorch's `activation_memory_budget`."""

    def __str__(self) -> str:
        own, usual = vars(self), vars(Mode())
        return ", ".join(f"{key}={own[key]}" for key in own if own[key] != usual[key]) or "plain"

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """The context of a forward pass."""
        with (
            torch.inference_mode() if self.inference else torch.set_grad_enabled(self.trains),
            torch.autocast("cpu", enabled=self.autocast, cache_enabled=False),
        ):
            yield


def first_sample(contents: torch.Tensor, is_weight: bool) -> Sample:
    """Fresh memory. An input is no leaf, so that it may be written even if it has a gradient."""
    tensor = contents.clone()
    return Sample(tensor.detach().requires_grad_(contents.requires_grad) if is_weight else tensor)


@dataclass
class Program:
    seed: int
    mode: Mode
    outputs: list[Value]
    effects: list[Value]
    """The steps that write or draw, and so count even if nothing uses them."""

    @property
    def values(self) -> list[Value]:
        """Everything that the outputs and the effects depend on, in the order of its making."""
        found, pending = set(), self.outputs + self.effects
        while pending:
            if (value := pending.pop()) not in found:
                found.add(value)
                pending += value.operands
        return sorted(found, key=lambda value: int(value.name[1:]))

    @property
    def steps(self) -> list[Value]:
        return [value for value in self.values if value.step]

    @property
    def inputs(self) -> list[Value]:
        used = {operand for step in self.steps for operand in step.operands}
        return [x for x in self.values if x in used and not x.step and not x.is_weight]

    def __str__(self) -> str:
        lines = [f"# seed {self.seed}: {self.mode}"]
        for value in self.values:
            sizes = ", ".join("|".join(map(str, dict.fromkeys(size))) for size in value.sizes)
            kind = f"{str(value.dtype).removeprefix('torch.')}[{sizes}]"
            if value.step:
                lines.append(f"{value.step.statement(value.name)}  # {kind} on {value.device}")
            elif value.views:
                views = " | ".join(dict.fromkeys(view.code for view in value.views))
                lines.append(f"{value}: {kind}  # passed as {views}")
            else:
                first, role = value.contents[0], "weight" if value.is_weight else "memory"
                role += ", trained" * first.requires_grad
                role += "" if first.is_contiguous() else f", strides {first.stride()}"
                lines.append(f"{value}: {kind}  # {role}")
        return "\n".join([*lines, f"return {', '.join(map(str, self.outputs))}"])

    def simplifications(self) -> Iterator["Program"]:
        """Programs with fewer outputs or effects, or with one step's result as an input."""
        steps = self.steps
        for step in steps:
            if len(self.outputs) > 1 or (
                self.outputs and step in steps[: steps.index(self.outputs[0])]
            ):
                yield dataclasses.replace(self, outputs=[step])
        for effect in self.effects:
            fewer = dataclasses.replace(self, effects=[x for x in self.effects if x is not effect])
            if fewer.steps and effect not in fewer.steps:
                yield fewer
        for step in reversed(steps):
            if step not in self.outputs and any(step in x.operands for x in steps):
                yield self._with_input(step)

    def _with_input(self, step: Value) -> "Program":
        eagers = [sample.eager for sample in step.samples]
        contents = [x.detach().clone().requires_grad_(x.requires_grad) for x in eagers]
        copies = {step: Value(step.name, step.samples, contents)}
        for value in self.values:
            operands = [copies[operand] for operand in value.operands]
            copies.setdefault(value, dataclasses.replace(value, operands=operands))
        effects = [copies[effect] for effect in self.effects if effect is not step]
        return Program(self.seed, self.mode, [copies[x] for x in self.outputs], effects)


def _module(parameters: str, lines: Sequence[str], results: str) -> nn.Module:
    source = [f"def forward(self, {parameters}):", *lines, f"return [{results}]"]
    exec("\n ".join(source), scope := dict(SCOPE))
    module: nn.Module = type("Generated", (nn.Module,), {"forward": scope["forward"]})()
    return module


def as_module(
    programs: Sequence[Program], weights: Mapping[Value, torch.Tensor]
) -> tuple[nn.Module, dict[str, int]]:
    """Programs side by side, so that they share the cost of a compilation, and a device map.

    Each run of steps on one device is a submodule. A weight that two of them use is tied.
    """
    stages: dict[str, nn.Module] = {}
    lines, device_map = [], {}
    own = {value: f"p{p.seed}_{value}" for p in programs for value in p.values}
    for program in programs:
        for device, run in itertools.groupby(program.steps, lambda step: step.device):
            steps, name = list(run), f"stage{len(stages)}"
            read = dict.fromkeys(x for step in steps for x in step.operands if x not in steps)
            passed = [x for x in read if not x.is_weight]
            body = [f"{x} = self.{x}" for x in read if x.is_weight]
            body += (value.step.statement(value.name) for value in steps if value.step)
            stages[name] = _module(", ".join(map(str, passed)), body, ", ".join(map(str, steps)))
            for weight in read.keys() - passed:
                setattr(stages[name], weight.name, weights[weight])
            device_map[name] = device
            results, operands = (", ".join(map(own.__getitem__, x)) for x in (steps, passed))
            lines.append(f"[{results}] = self.{name}({operands})")
    inputs = ", ".join(own[x] for program in programs for x in program.inputs)
    model = _module(inputs, lines, ", ".join(own[x] for p in programs for x in p.outputs))
    for name, stage in stages.items():
        model.add_module(name, stage)
    return model, device_map
