"""Makes a program from a seed."""

import contextlib

import torch

from utils.fuzz import effects, operations
from utils.fuzz.builder import FAMILIES, Builder, Unsuitable
from utils.fuzz.oracle import expected
from utils.fuzz.program import Mode, Program
from utils.fuzz.values import Step, Uncertain

__all__ = ["MODES", "SEEDS_TO_A_MODE", "effects", "generate", "operations"]

# Programs that are compiled together must share a mode.
SEEDS_TO_A_MODE = 10
MODES = [
    Mode(),
    Mode(views=True),
    Mode(trains=True),
    Mode(views=True, overlaps=True),
    Mode(calls=2),
    Mode(views=True, draws=True, trains=True),
    Mode(freeze=True),
    Mode(views=True, calls=2),
    Mode(autocast=True, trains=True),
    Mode(views=True, draws=True, inference=True),
    Mode(views=True, trains=True),
    Mode(draws=True, autocast=True),
    Mode(views=True, overlaps=True, trains=True),
    Mode(draws=True, trains=True, budget=0.0),
    Mode(views=True, overlaps=True, calls=2, inference=True),
    Mode(views=True, draws=True, trains=True, calls=2, budget=0.5),
]


def _in_context(b: Builder, step: Step) -> Step:
    mode = b.mode
    if mode.autocast and b.chance(0.3):
        step.context = "torch.autocast('cpu', enabled=False)"
    elif mode.trains and not step.target and b.chance(0.06):
        names = ", ".join(step.names)
        step.code = f"checkpoint(lambda {names}: {step.code}, {names}, use_reentrant=False)"
    elif (mode.trains or mode.views) and b.chance(0.06):
        step.context = b.one_of("torch.no_grad() torch.inference_mode() torch.autocast('cpu')")
    return step


def _propose(seed: int, attempt: int, mode: Mode) -> Program:
    b = Builder(seed + (attempt << 32), mode)
    families = {
        f: count for f, (count, need) in FAMILIES.items() if not need or getattr(mode, need)
    }
    length, devices, device = b.random.randint(2, 7), b.random.choice([1, 2, 2, 2, 3, 4]), 0
    while len(b.results) < length:
        [propose] = b.random.choices(list(families), list(families.values()))
        if b.chance(0.3):
            device = b.random.randrange(devices)
        with contextlib.suppress(Unsuitable):
            b.apply(_in_context(b, propose(b)), device)
    used = {operand for result in b.results for operand in result.operands}
    with_effects = [x for x in b.results if x.step and x.step.has_effect]
    outputs = [
        value
        for value in b.results
        if b.chance(
            0.1 + 0.2 * mode.views if value in used else 0.5 if value in with_effects else 1
        )
    ]
    return Program(seed, mode, outputs, with_effects)


def generate(seed: int) -> Program:
    mode = MODES[seed // SEEDS_TO_A_MODE % len(MODES)]
    for attempt in range(100):
        # For autograd, a later write may spoil an earlier view, or what a step has saved.
        with contextlib.suppress(RuntimeError, Uncertain), torch.random.fork_rng([]):
            torch.manual_seed(seed)
            with mode.entered():
                program = _propose(seed, attempt, mode)
            for call in range(mode.calls):
                expected([program], call, with_tolerances=False)
            return program
    raise RuntimeError(f"eager PyTorch rejects every program of the seed {seed}")
