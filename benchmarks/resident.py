"""Measures how much a process grows, in units of a Llama's weights, from loading it to a result."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

import partita
from benchmarks import memory

_LAYERS = 12
_OFFLOADED = {"model.layers": "disk", "model.embed_tokens": "cpu", "model.rotary_emb": "cpu"}
_OFFLOADED |= {"model.norm": "cpu", "lm_head": "cpu"}
# How each case loads the model, and what it then calls.
_CASES: dict[str, tuple[dict[str, Any], Callable[[Any], Any]]] = {
    "eager": ({}, lambda model: model),
    "partita": ({}, lambda model: partita.compile(model, target="host")),
    "tensor-parallel": ({}, lambda x: partita.compile(x, target="host", tensor_parallel=2)),
    "eager-offloaded": ({"device_map": _OFFLOADED}, lambda model: model),
    "offloaded": ({"device_map": _OFFLOADED}, lambda x: partita.compile(x, target="host")),
}


def _llama(width: int, layers: int) -> Any:
    config = transformers.LlamaConfig(
        hidden_size=width,
        intermediate_size=width * 11 // 4,
        num_hidden_layers=layers,
        num_attention_heads=16,
        vocab_size=2048,
    )
    return transformers.LlamaForCausalLM(config).eval()


@torch.no_grad()
def _measure(case: str, folder: str) -> None:
    options, prepare = _CASES[case]
    prompt = torch.arange(32)[None]
    # The libraries' own code and tables are no part of what a model costs.
    prepare(_llama(64, 1))(prompt)
    before = memory.settle("host")
    model = transformers.LlamaForCausalLM.from_pretrained(folder, offload_folder=folder, **options)
    call = prepare(model)
    for _ in range(2):
        logits = call(prompt).logits
    growth = memory.peak("host") - before
    torch.testing.assert_close(logits, torch.load(Path(folder, "logits")), rtol=1e-3, atol=1e-4)
    weights = Path(folder, "model.safetensors").stat().st_size
    print(f"{case:16} {growth >> 20:5} MiB, {growth / weights:.2f} of {weights >> 20} MiB")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev resident", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(_CASES)}")
    parser.add_argument("--folder", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - _CASES.keys():
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    transformers.logging.disable_progress_bar()
    if arguments.folder:
        return _measure(arguments.cases[0], arguments.folder)
    with tempfile.TemporaryDirectory() as folder:
        model = _llama(1024, _LAYERS)
        model.save_pretrained(folder)
        torch.save(model(torch.arange(32)[None]).logits, Path(folder, "logits"))
        for case in arguments.cases or _CASES:
            command = [sys.executable, "-m", "benchmarks.resident", case, f"--folder={folder}"]
            subprocess.run(command, check=True)
    return None


if __name__ == "__main__":
    main()
