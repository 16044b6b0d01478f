"""Keeps captured graphs, in memory and on disk, under the tapes that they were traced from.

Every process records the model's Python afresh. So whatever a graph depends on in code, globals,
attributes and hooks is in its key, by way of what it made the model do.
"""

import contextlib
import functools
import hashlib
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import torch
from torch._functorch import config as aot_config

from partita.native.cache import DiskCache
from partita.recording.graphs import Graph
from partita.recording.symbols import Symbol
from partita.recording.tape import Tape

# Graphs of one tape differ in what they assume of its sizes.
_MOST_VARIANTS = 8


@functools.cache
def _versions() -> list[object]:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    package = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
    return [package, torch.__version__, torch.version.git_version, os.stat(torch.__file__).st_mtime]


def _settings() -> list[object]:
    """What operators, decompositions and the choice of what to save may depend on."""
    backends, plain = torch.backends, bool | int | float | str
    return [
        getattr(sys.modules.get("transformers"), "__version__", None),
        str(torch.get_default_dtype()),
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
        torch.utils.deterministic.fill_uninitialized_memory,  # type: ignore[attr-defined]
        backends.mkldnn.enabled,
        backends.cudnn.enabled,
        backends.opt_einsum.enabled and str(backends.opt_einsum.strategy),
        backends.cuda.fp16_bf16_reduction_math_sdp_allowed(),
        backends.cpu.get_cpu_capability(),
        {k: v for k, v in aot_config.get_config_copy().items() if isinstance(v, plain)},
    ]


def key_of(tape: Tape, symbols: Sequence[Symbol], device: torch.device | None) -> bytes:
    numbers = {x: at for at, x in enumerate(dict.fromkeys(step.operation for step in tape.steps))}
    described = [
        [_versions(), _settings(), str(device), [symbol.least for symbol in symbols]],
        [(x.name, x.arguments, str(x.mode)) for x in numbers],
        [(numbers[x.operation], x.inputs, x.outputs, x.checkpoint) for x in tape.steps],
        [tape.inputs, tape.results],
    ]
    return hashlib.sha256(json.dumps(described).encode()).digest()


class KeptGraphs:
    def __init__(self) -> None:
        self._graphs: dict[bytes, list[Graph]] = {}

    def find(self, key: bytes, tape: Tape) -> Sequence[Graph]:
        if key not in self._graphs:
            self._graphs[key] = []
            entry = DiskCache().load(b"capture" + key) if tape.is_portable else None
            with contextlib.suppress(ValueError, TypeError):
                self._graphs[key] = list(map(Graph.from_json, json.loads(entry or "[]")))
        return self._graphs[key]

    def add(self, key: bytes, tape: Tape, graph: Graph, description: str) -> None:
        self._graphs[key].append(graph)
        if tape.is_portable:
            text = json.dumps(self._graphs[key][-_MOST_VARIANTS:], separators=(",", ":"))
            DiskCache().store(b"capture" + key, text.encode(), "capture", description)
