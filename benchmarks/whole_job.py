"""A user's whole job: a new process loads a pretrained model and generates one reply."""

import argparse
import functools
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
import transformers

import partita
from benchmarks import machine
from benchmarks.compile_time import in_new_process
from benchmarks.machine import seconds_of
from benchmarks.tables import markdown_table, spread

PROMPT = "Write a short story about a lighthouse keeper who finds a violin."


def _load(name: str, tokens: int, compiles: bool) -> Callable[[], object]:
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    inputs = transformers.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")
    runner = partita.compile(model, target="host") if compiles else model
    lengths = {"max_new_tokens": tokens, "min_new_tokens": tokens}
    return functools.partial(runner.generate, **inputs, **lengths, do_sample=False)


def first_reply(name: str, tokens: int, compiles: bool) -> tuple[float, float]:
    """The seconds from loading to the last token, and those of `generate` alone."""
    start = time.perf_counter()
    generating = seconds_of(_load(name, tokens, compiles))
    return time.perf_counter() - start, generating


def _first_replies(options: argparse.Namespace) -> str:
    samples: dict[str, list[tuple[float, float]]] = defaultdict(list)
    runs = {"eager": False, "partita, empty cache": True, "partita, second process": True}
    for _ in range(options.rounds):
        with tempfile.TemporaryDirectory() as cache:
            for label, compiles in runs.items():
                job = functools.partial(first_reply, options.model, options.tokens, compiles)
                samples[label].append(in_new_process(cache, job))
    eager = statistics.median(generating for _, generating in samples["eager"])
    rows = []
    for label, pairs in samples.items():
        whole, generating = zip(*pairs)
        ratio = statistics.median(generating) / eager
        rows.append([label, spread(whole), spread(generating), f"{ratio:.2f}"])
    header = ["First reply, s", "With loading", "`generate`", "Over eager's"]
    return markdown_table(header, rows)


def main(command_line: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="./dev bench whole-job", description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    add("--tokens", type=int, default=128, help="default: %(default)s")
    add("--rounds", type=int, default=3, help="default: %(default)s")
    options = parser.parse_args(command_line)
    if min(options.tokens, options.rounds) < 1:
        parser.error("--tokens and --rounds must be positive")
    print(f"{options.model} in bfloat16, on {machine.describe('host')}; torch {torch.__version__}")
    print(f"\n{_first_replies(options)}")
    return 0
