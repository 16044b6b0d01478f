"""Convolutions and recurrences over runs of tokens, whose state rests in slots."""

import random

import pytest
import torch
from running import run_calls, run_text

from partita.engine.capture.recurrences import sequence_convolution, sequence_recurrence

SLOTS = 5
RUNS = "tensor<?x5xi32, #partita.sizes<runs>>"
ELEMENTS = {torch.float32: "f32", torch.bfloat16: "bf16", torch.int32: "i32"}


def tensor(*shape, element="f32"):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def by_token(*shape, element="f32"):
    return tensor("?", *shape, element=f"{element}, #partita.sizes<tokens>")


def module(op, operands, output, slots):
    """@step applies `op`, and @fill sets the slots."""
    arguments = ", ".join(f"%{name}: {kind}" for name, kind in operands.items())
    types = ", ".join([*operands.values(), slots])
    return f"""
    partita.global @slots : {slots}
    func.func @step({arguments}) -> {output} attributes {{partita.scratch_state,
        partita.symbols = #partita.symbols<tokens in [1, 64], runs in [1, 64]>}} {{
      %old = partita.read @slots : {slots}
      %new, %output = partita.{op} slots %old : ({types}) -> ({slots}, {output})
      partita.update %old with %new : {slots}, {slots}
      return %output : {output}
    }}
    func.func @fill(%value: tensor<{slots.split("x")[-1]}) -> tensor<{slots.split("x")[-1]} {{
      %old = partita.read @slots : {slots}
      %new = partita.broadcast %value dims [] : tensor<{slots.split("x")[-1]} to {slots}
      partita.update %old with %new : {slots}, {slots}
      return %value : tensor<{slots.split("x")[-1]}
    }}"""


def plan_steps(count):
    """Runs that start, go on in place, move, fork and are dropped, with padding after them."""
    rng, filled = random.Random(0), set()
    for _ in range(count):
        free, runs, start = rng.sample(range(SLOTS), SLOTS), [], 0
        for _ in range(rng.randint(1, 2)):
            own, other = free.pop(), free.pop()
            source = own if own in filled else -1
            length, target = rng.choice([1, 1, 2, 3, 7]), rng.choice([own, own, own, other, -1])
            runs.append([start, length, 0, source, target])
            start += length
        filled |= {run[-1] for run in runs}
        yield runs + [[0, 0, 0, -1, -1]] * rng.randint(0, 2), start + rng.choice([0, 0, 3])


def check_steps(text, folder, target, make_tokens, arrange, reference, *flags, **tolerance):
    """Each run must give what the reference does on all the tokens that its slot has seen."""
    steps = [(runs, make_tokens(count)) for runs, count in plan_steps(12)]
    calls = [("step", arrange(x, torch.tensor(runs, dtype=torch.int32))) for runs, x in steps]
    poison = torch.tensor(torch.nan, dtype=steps[0][1][0].dtype)
    (folder / "model.mlir").write_text(text)
    results = run_calls(folder, target, [("fill", [poison]), *calls], *flags)[1:]
    seen = {}
    for (runs, tokens), (output,) in zip(steps, results, strict=True):
        assert output.isfinite().all()
        for start, length, _, source, destination in (run for run in runs if run[1]):
            own = [x[start : start + length] for x in tokens]
            if source >= 0:
                own = [torch.cat(pair) for pair in zip(seen[source], own, strict=True)]
            seen[destination] = own
            expected = reference(*own)[-length:]
            torch.testing.assert_close(output[start : start + length], expected, **tolerance)


def check_recurrence(folder, target, heads, depth, width, has_rate, *flags):
    keys, values = by_token(heads, depth), by_token(heads, width)
    operands = {"q": keys, "k": keys, "v": values, "g": keys}
    operands |= {"rate": by_token(heads)} if has_rate else {}
    op = f"slot_recurrence %q, %k, %v decay %g {'rate %rate' * has_rate} runs %runs"
    text = module(op, operands | {"runs": RUNS}, values, tensor(SLOTS, heads, width, depth))

    def make_tokens(count):
        query, key = torch.randn(2, count, heads, depth) / depth**0.5
        value, decay = torch.randn(count, heads, width), -torch.rand(count, heads, depth) / 2
        return [query, key, value, decay, *[torch.rand(count, heads)] * has_rate]

    def reference(query, key, value, decay, rate=None):
        return sequence_recurrence(query, key, value, decay, rate)

    check_steps(text, folder, target, make_tokens, lambda x, runs: [*x, runs], reference, *flags)


@pytest.mark.parametrize(
    ("heads", "depth", "width", "has_rate"),
    [(2, 32, 32, True), (3, 21, 6, True), (12, 16, 1, False), (1, 1, 1, True)],
)
def test_recurrence(target, tmp_path, heads, depth, width, has_rate):
    check_recurrence(tmp_path, target, heads, depth, width, has_rate)


@pytest.mark.exhaustive
@pytest.mark.parametrize("has_rate", [False, True])
@pytest.mark.parametrize(
    ("heads", "depth", "width"),
    [(1, 128, 128), (2, 600, 3), (1, 130, 1), (64, 5, 1), (5, 1, 40), (3, 2, 7), (1, 96, 192)],
)
def test_recurrence_of_other_shapes(target, tmp_path, heads, depth, width, has_rate):
    check_recurrence(tmp_path, target, heads, depth, width, has_rate)


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="needs AVX-512")
@pytest.mark.parametrize("chip", ["x86-64", "x86-64-v3"])
def test_recurrence_with_narrower_vectors(tmp_path, chip):
    check_recurrence(tmp_path, "host", 2, 18, 24, True, f"--chip={chip}")


@pytest.mark.parametrize(
    ("channels", "taps", "dtype"), [(40, 4, torch.bfloat16), (5, 2, torch.float32)]
)
def test_convolution(target, tmp_path, channels, taps, dtype):
    element, filter = ELEMENTS[dtype], torch.randn(channels, taps).to(dtype)
    rows = by_token(channels, element=element)
    operands = {"x": rows, "w": tensor(channels, taps, element=element), "runs": RUNS}
    operands["owners"] = by_token(element="i32")
    slots = tensor(SLOTS, taps - 1, channels, element=element)

    def arrange(tokens, runs):
        owners = torch.zeros(len(tokens[0]), dtype=torch.int32)
        for number, (start, length, *_) in enumerate(runs):
            owners[start : start + length] = number
        return [*tokens, filter, runs, owners]

    check_steps(
        module("slot_convolution %x, %w runs %runs owners %owners", operands, rows, slots),
        tmp_path,
        target,
        lambda count: [torch.randn(count, channels).to(dtype)],
        arrange,
        lambda x: sequence_convolution(x, filter),
    )


def test_standing_alone_the_tokens_are_one_sequence(target, tmp_path):
    rows, heads, filter = by_token(8), by_token(2, 4), tensor(8, 3)
    text = f"""
    func.func @main(%x: {rows}, %w: {filter}, %k: {heads}, %g: {heads}) -> ({rows}, {heads})
        attributes {{partita.symbols = #partita.symbols<tokens in [1, 64]>}} {{
      %y = partita.sequence_convolution %x, %w : ({rows}, {filter}) -> {rows}
      %o = partita.sequence_recurrence %k, %k, %g decay %g : ({", ".join([heads] * 4)}) -> {heads}
      return %y, %o : {rows}, {heads}
    }}"""
    x, w, k, g = torch.randn(9, 8), torch.randn(8, 3), torch.randn(9, 2, 4), -torch.rand(9, 2, 4)
    expected = [sequence_convolution(x, w), sequence_recurrence(k, k, g, g, None)]
    torch.testing.assert_close(run_text(text, tmp_path, target, [x, w, k, g]), expected)
