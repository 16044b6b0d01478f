"""Splits the first call of a Llama into its phases, with a cold and with a warm cache on disk."""

import argparse
import collections
import contextlib
import functools
import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest import mock

import torch

from benchmarks import machine
from benchmarks.peers import PEERS, Setting
from benchmarks.tables import markdown_table
from benchmarks.workloads import LLAMA_135M, LLAMA_NARROW, llama_prefill
from partita.execution import compilation, history
from partita.execution.lowering import GraphLowering
from partita.native.runtime import Executable, Program

# What each phase consists of. The rest of a first call is the capture.
_PHASES = (
    ("import", GraphLowering, "_lower"),
    ("compile", compilation, "compile_mlir"),
    ("load", Program, "__init__"),
    ("load", Executable, "__init__"),
    ("run", Executable, "run"),
)
_COLUMNS = {
    **dict.fromkeys(("capture", "import", "compile", "load", "run", "total"), "{:.2f}"),
    "cores compiling": "{:.1f}",
    "launches": "{}",
    "kernels": "{}",
}


def _cpu_time() -> float:
    """Of this process and of its children, such as ptxas."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


class _Stopwatch:
    """Charges each moment to the innermost phase."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self._clock, self._phase, self._since = clock, "capture", clock()

    def switch(self, phase: str) -> str:
        now = self._clock()
        self.seconds[self._phase] += now - self._since
        previous, self._phase, self._since = self._phase, phase, now
        return previous

    @contextlib.contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        previous = self.switch(phase)
        try:
            yield
        finally:
            self.switch(previous)


def _time_phases(call: Callable[[], object], clock: Callable[[], float]) -> dict[str, float]:
    stopwatch = _Stopwatch(clock)
    with contextlib.ExitStack() as patches:
        for phase, owner, name in _PHASES:
            timed = stopwatch.timing(phase)(getattr(owner, name))
            patches.enter_context(mock.patch.object(owner, name, timed))
        call()
    stopwatch.switch("")
    return dict(stopwatch.seconds)


def _launches() -> list[str]:
    """The kernel of each launch in the last call."""
    traces = history._latest.traces() if history._latest else []
    events = (event for trace in traces for event in json.loads(trace)["traceEvents"])
    return [event["args"]["step"] for event in events if event.get("cat") == "kernel"]


@torch.no_grad()
def first_call(
    peer: str, target: str, layers: int, small: bool = False, cpu_time: bool = False
) -> dict[str, float]:
    """Returns those of the columns that apply."""
    sizes = (LLAMA_NARROW if small else LLAMA_135M) | {"num_hidden_layers": layers}
    has_device = target == "host" or torch.cuda.is_available()
    dtype = torch.float32 if target == "host" else torch.bfloat16
    setting = Setting(target if has_device else "sim", dtype)
    runner = PEERS[peer](llama_prefill(False, sizes), setting)
    assert runner is not None

    cpu: dict[str, float] = {}
    # The simulator's code is the GPU's, but its times are not.
    with mock.patch.object(Executable, "run", Executable.run if has_device else lambda *_: None):
        wall = _time_phases(
            lambda: cpu.update(_time_phases(runner.call, _cpu_time)), time.perf_counter
        )
    figures = dict(cpu if cpu_time else wall)
    if not has_device:
        del figures["load"], figures["run"]
    total = sum(figures.values())
    if peer != "partita":
        return {"total": total}
    if not cpu_time:
        figures["cores compiling"] = cpu["compile"] / wall["compile"]
    launches = _launches()
    return figures | {"total": total, "launches": len(launches), "kernels": len(set(launches))}


def in_new_process(cache: str, function: Callable[[], Any]) -> Any:
    caches = {"XDG_CACHE_HOME": cache, "TORCHINDUCTOR_CACHE_DIR": cache, "PARTITA_CACHE_MIB": ""}
    context = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, caches), ProcessPoolExecutor(1, context) as process:
        return process.submit(function).result()


def _rows(peer: str, layers: int, options: argparse.Namespace) -> Iterator[list[str]]:
    run = functools.partial(
        first_call, peer, options.target, layers, options.small, options.cpu_time
    )
    with tempfile.TemporaryDirectory() as cache:
        for state in ("cold", "warm"):
            figures = in_new_process(cache, run)
            print(f"{peer}, {layers} layers, {state}: {figures['total']:.1f} s", flush=True)
            cells = (_COLUMNS[x].format(figures[x]) if x in figures else "" for x in _COLUMNS)
            yield [peer, str(layers), state, *cells]


def main(command_line: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="./dev compile-time", description=__doc__)
    add, has_gpu = parser.add_argument, torch.cuda.is_available()
    add("--layers", type=int, nargs="+", default=[8, 80], metavar="N", help="default: 8 80")
    add(
        "--target",
        choices=["cuda", "host"],
        default="cuda" if has_gpu else "host",
        help="default: cuda if there is a GPU; without one, cuda compiles but does not run",
    )
    add(
        "--inductor",
        type=int,
        nargs="*",
        metavar="N",
        help="add Inductor, which is slow to compile, at these depths (default: at all)",
    )
    add("--cpu-time", action="store_true", help="count CPU time, for a machine that is busy")
    add("--small", action="store_true", help="make the layers narrow")
    options = parser.parse_args(command_line)
    inductors = [] if options.inductor is None else options.inductor or options.layers
    if min(options.layers + inductors) < 1:
        parser.error("a model needs at least one layer")
    if inductors and options.target == "cuda" and not has_gpu:
        parser.error("Inductor cannot compile for cuda without a GPU")

    print(f"for {options.target}, on {machine.describe('host')}; torch {torch.__version__}")
    runs = [("partita", n) for n in options.layers] + [("inductor", n) for n in inductors]
    rows = [row for peer, layers in runs for row in _rows(peer, layers, options)]
    unit = "CPU seconds" if options.cpu_time else "Seconds"
    print(f"\n{markdown_table([unit, 'Layers', 'Cache', *map(str.capitalize, _COLUMNS)], rows)}")


if __name__ == "__main__":
    main()
