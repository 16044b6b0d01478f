"""Times the engine beside llama.cpp and transformers' continuous batching, in turns."""

import argparse
import os
import random
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy
import torch
import transformers

import partita
from benchmarks import machine
from benchmarks.llama_cpp import LlamaCpp, write_gguf
from benchmarks.machine import seconds_of
from benchmarks.tables import markdown_table, spread
from benchmarks.workloads import Unavailable
from utils import BUILD

DEPTH, PROMPT, REQUESTS, SHORT_PROMPT = 2048, 512, 16, 16
LLAMA_1B = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}


Work = dict[str, Callable[[], float]]
"""What gives a sample, for each peer."""


def _prompts(count: int, length: int, vocabulary: int) -> list[list[int]]:
    """New each time, so that no prefix is reused."""
    return [random.choices(range(vocabulary), k=length) for _ in range(count)]


def _generate(engine: partita.Engine, requests: int, prompt: int, tokens: int) -> float:
    """Tokens a second, from when each request has its first."""
    prompts = _prompts(requests, prompt, engine.vocabulary)
    streams = [engine.stream(ids, tokens + 1, stop_tokens=[]) for ids in prompts]
    for stream in streams:
        next(stream)
    before = engine.metrics().generated_tokens
    seconds = seconds_of(lambda: [list(stream) for stream in streams])
    return (engine.metrics().generated_tokens - before) / seconds


def _read_prompt(engine: partita.Engine) -> float:
    prompts = _prompts(1, PROMPT, engine.vocabulary)
    return PROMPT / seconds_of(lambda: engine.generate(prompts, 1))


def _batch_continuously(model: Any, tokens: int) -> float:
    def seconds(count: int) -> float:
        settings = transformers.GenerationConfig(max_new_tokens=count, eos_token_id=-1)
        cache = transformers.ContinuousBatchingConfig(num_blocks=64, max_batch_tokens=PROMPT)
        prompts = _prompts(REQUESTS, SHORT_PROMPT, model.config.vocab_size)
        return seconds_of(lambda: model.generate_batch(prompts, settings, cache))

    return REQUESTS * tokens / (seconds(tokens + 1) - seconds(1))


def _milliseconds_to_run(command: Sequence[str]) -> float:
    return 1e3 * seconds_of(lambda: subprocess.run(command, check=True, capture_output=True))


def _peak_megabytes(command: Sequence[str]) -> float:
    """A child's `ru_maxrss` would start from this process's size."""
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        while child.poll() is None:
            status = Path(f"/proc/{child.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
            time.sleep(0.01)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    return peak * 1024 / 1e6


def _list_work(
    engine: partita.Engine, peer: LlamaCpp, tokens: int, folder: Path
) -> dict[str, Work]:
    engine.save(folder / "engine")
    numpy.save(folder / "prompt.npy", [100])

    def run(count: int) -> list[str]:
        flags = f"--generate={count}", f"--input={folder}/prompt.npy", f"--output={folder}/new.npy"
        return [f"{BUILD}/bin/partita-run", f"{folder}/engine", "--target=host", *flags]

    def pair(ours: Callable[[], float], theirs: Callable[[], float]) -> Work:
        return {"partita": ours, "llama.cpp": theirs}

    return {
        "one": pair(lambda: _generate(engine, 1, 1, tokens), lambda: peer.generate(tokens)),
        "deep": pair(
            lambda: _generate(engine, 1, DEPTH, tokens), lambda: peer.generate(tokens, DEPTH)
        ),
        "many": pair(
            lambda: _generate(engine, REQUESTS, SHORT_PROMPT, tokens),
            lambda: peer.generate_at_once(REQUESTS, SHORT_PROMPT, tokens),
        ),
        "prompt": pair(lambda: _read_prompt(engine), lambda: peer.read_prompt(PROMPT)),
        "start": pair(
            lambda: _milliseconds_to_run(run(1)),
            lambda: _milliseconds_to_run(peer.fresh_command(1)),
        ),
        "size": pair(
            lambda: _peak_megabytes(run(16)),
            lambda: _peak_megabytes(peer.fresh_command(16)),
        ),
    }


_TITLES = {
    "one": "One request, tokens/s",
    "deep": f"One request at a depth of {DEPTH:,}",
    "many": f"{REQUESTS} requests at once",
    "prompt": f"A prompt of {PROMPT}",
    "start": "From a new process to one token, ms",
    "size": "Peak resident size, MB",
}


def _measure(name: str, work: Work, rounds: int) -> list[str]:
    samples: dict[str, list[float]] = {peer: [] for peer in work}
    for _ in range(rounds):
        for peer, sampler in work.items():
            samples[peer].append(sampler())
    ratio = statistics.median(x / y for x, y in zip(samples["partita"], samples["llama.cpp"]))
    cells = [spread(samples[peer]) for peer in ("partita", "llama.cpp")]
    last = spread(samples["transformers"]) if "transformers" in samples else ""
    return [_TITLES[name], *cells, f"{ratio:.2f}", last]


def _load_model(name: str, folder: Path) -> tuple[Any, str | Path]:
    """The model, and where the engine finds it."""
    if name != "llama-1b":
        return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16), name
    config = transformers.AutoConfig.for_model("llama", **LLAMA_1B)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder / name)
    return model, folder / name


def _run(options: argparse.Namespace, folder: Path) -> str:
    if options.model.endswith(".gguf"):
        model, source, gguf = None, options.model, Path(options.model)
    else:
        model, source = _load_model(options.model, folder)
        write_gguf(model, gguf := folder / "model.gguf")
    peer = LlamaCpp(options.llama_cpp, gguf, len(os.sched_getaffinity(0)))
    with partita.Engine(source, dtype=model and model.dtype, target="host") as engine:
        work = _list_work(engine, peer, options.tokens, folder)
        if options.transformers:
            work["many"]["transformers"] = lambda: _batch_continuously(model, 16)
        _read_prompt(engine)
        os.sync()
        rows = [_measure(name, work[name], options.rounds) for name in options.work or _TITLES]
    return markdown_table(["Work", "partita", "llama.cpp", "Ratio", "transformers"], rows)


def main(command_line: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="./dev bench engine", description=__doc__)
    add = parser.add_argument
    add("llama_cpp", type=Path, help="the folder of llama.cpp's programs, built for this CPU")
    add(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a Llama's name, folder or GGUF file, or llama-1b, which is random (%(default)s)",
    )
    add("--work", nargs="+", choices=_TITLES, help="default: all")
    add("--tokens", type=int, default=64, help="of each reply (default: %(default)s)")
    add("--rounds", type=int, default=5, help="default: %(default)s")
    add("--transformers", action="store_true", help="also time its continuous batching")
    options = parser.parse_args(command_line)
    if min(options.tokens, options.rounds) < 1:
        parser.error("--tokens and --rounds must be positive")
    if options.transformers and options.model.endswith(".gguf"):
        parser.error("transformers would expand a GGUF file")
    transformers.logging.disable_progress_bar()
    print(f"{options.model}, on {machine.describe('host')}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        try:
            print(f"\n{_run(options, Path(folder))}")
        except Unavailable as reason:
            parser.error(str(reason))
    return 0
