"""The commands that measure one kind of workload at sizes of the caller's choice."""

import argparse
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from benchmarks import four_bit, generation, training
from benchmarks.__main__ import DTYPES, main
from benchmarks.figures import Figures
from benchmarks.workloads import LLAMA_135M, LLAMA_NARROW

_MODELS = {"llama-135m": LLAMA_135M, "narrow": LLAMA_NARROW | {"num_hidden_layers": 4}}
# The names of the peers in the JSON of `python -m benchmarks.four_bit`.
_FOUR_BIT_NAMES = {
    "eager-dense": "eager",
    "partita-dense": "partita",
    "eager": "bitsandbytes",
    "partita": "partita-nf4",
    "partita-bf16": "partita-nf4-bf16",
}


def _size(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _parser(module: str, description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=f"python -m benchmarks.{module}",
        description=description,
        epilog="Other options, such as --target and --rounds, are those of ./dev bench.",
    )


def training_command(command_line: Sequence[str] | None = None) -> int:
    parser = _parser("training", training.__doc__)
    for flag, default in (("--layers", 8), ("--batch", 4), ("--length", 256)):
        parser.add_argument(flag, type=_size, default=default, help=f"default: {default}")
    sizes, others = parser.parse_known_args(command_line)
    return main(
        ["training-step", "--peers=eager,partita,partita-loop", *others],
        {"training-step": partial(training.training_step, **vars(sizes))},
    )


def generation_command(command_line: Sequence[str] | None = None) -> int:
    parser = _parser("generation", generation.__doc__)
    parser.add_argument("model", nargs="?", choices=_MODELS, default="llama-135m")
    parser.add_argument("--cache", choices=["dynamic", "static"], default="dynamic")
    arguments, others = parser.parse_known_args(command_line)
    name = f"generate-{arguments.cache}"
    build = partial(generation.generation, cache=arguments.cache, sizes=_MODELS[arguments.model])
    return main([name, *others], {name: build})


def four_bit_command(command_line: Sequence[str] | None = None) -> int:
    parser = _parser("four_bit", four_bit.__doc__)
    add, has_gpu = parser.add_argument, torch.cuda.is_available()
    add("--target", choices=["cuda", "host", "sim"], default="cuda" if has_gpu else "host")
    add("--dtype", choices=DTYPES, help="default: float32 on the host, else bfloat16")
    add("--rows", type=_size, nargs="+", default=[1, 4, 16], help="default: 1 4 16")
    add("--layers", type=_size, help="default: 12 on the host, else 48")
    add("--width", type=_size, default=4096)
    add("--nested", action="store_true", help="quantise the scales too")
    add("--json", type=Path, metavar="FILE", help="also write the figures to this file")
    arguments, others = parser.parse_known_args(command_line)
    layers = arguments.layers or (12 if arguments.target == "host" else 48)
    stack = partial(four_bit.nf4_stack, width=arguments.width, nested=arguments.nested)
    builders = {f"four-bit-{n}": partial(stack, rows=n, layers=layers) for n in arguments.rows}
    for flag in ("target", "dtype", "json"):
        others += [f"--{flag}={value}"] if (value := getattr(arguments, flag)) else []
    status = main([*builders, *others], builders)

    if arguments.json and (figures := Figures.load(arguments.json)).workloads:
        bits = four_bit.bits_per_weight(stack(figures.small, rows=1, layers=1).model)
        medians = {
            name.removeprefix("four-bit-"): {
                _FOUR_BIT_NAMES[peer]: x.median_ms for peer, x in results.items() if x.median_ms
            }
            for name, results in figures.workloads.items()
        }
        stored = json.loads(arguments.json.read_text()) | {"bits": bits, "median_ms": medians}
        arguments.json.write_text(json.dumps(stored, indent=2) + "\n")
    return status
