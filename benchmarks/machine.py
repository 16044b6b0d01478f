"""Measures a machine's peak arithmetic and read bandwidth, with none of Partita's code."""

import contextlib
import ctypes
import functools
import mmap
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_float, c_size_t, c_void_p
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch

from benchmarks.peers import Setting
from benchmarks.workloads import Unavailable
from partita.options import Options

_LINE_BYTES = 64
_BUFFER_BYTES = 1 << 30
_STEPS = 20_000_000
# Streams read side by side, and lines prefetched. Which is fastest depends on the CPU.
_WAYS_TO_READ = ((1, 0), (2, 16), (4, 0), (4, 16), (8, 0), (8, 8))
_THREADS = torch.get_num_threads()
_AVX2 = "x86-64-v3"
_chip = "native"


class Probes(NamedTuple):
    """Each function measures once, and gives a rate per second."""

    operations: Callable[[], float]
    reads: list[Callable[[], float]]


@contextlib.contextmanager
def limited_to_avx2() -> Iterator[None]:
    """Compiles Partita's kernels and the probes as for a CPU without AVX-512."""
    original = Options.for_compiler
    for_avx2 = mock.patch.object(Options, "for_compiler", lambda x: original(x) | {"chip": _AVX2})
    with for_avx2, mock.patch(f"{__name__}._chip", _AVX2):
        yield


def describe(target: str) -> str:
    if target == "cuda":
        return ", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))
    if target == "sim":
        return "the simulator"
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    instructions = "AVX2 only" if _chip == _AVX2 else torch.backends.cpu.get_cpu_capability()
    return f"{model[1] if model else 'CPU'}, {instructions}, {_THREADS} threads"


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _busy_seconds() -> float:
    """Of the cores that this process may use, what a hypervisor has stolen included."""
    ours = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    rows = (line.split() for line in Path("/proc/stat").read_text().splitlines())
    ticks = sum(int(row[at]) for row in rows if row[0] in ours for at in (1, 2, 3, 8))
    return ticks / os.sysconf("SC_CLK_TCK")


def watch_contention() -> Callable[[], float]:
    """The result tells which share of the cores other processes have taken since."""

    def others() -> float:
        return _busy_seconds() - time.process_time()

    start, before = time.monotonic(), others()
    cores = len(os.sched_getaffinity(0))
    return lambda: max(others() - before, 0) / (cores * (time.monotonic() - start))


def _build_probes(chip: str) -> ctypes.CDLL:
    compiler, source = os.environ.get("CC", "cc"), Path(__file__).with_name("probes.c")
    flags = ["-O3", f"-march={chip}", "-ffp-contract=fast", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        try:
            subprocess.run([compiler, *flags, source, "-o", f"{folder}/probes.so"], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise Unavailable(f"{compiler} could not build {source.name}") from error
        library = ctypes.CDLL(f"{folder}/probes.so")
    library.operationsInStep.restype = c_size_t
    library.multiplyAdd.argtypes = [c_size_t, c_float, c_float]
    library.readLines.argtypes = [c_void_p, c_size_t, c_size_t, c_size_t]
    return library


@functools.cache
def _host_probes(chip: str) -> Probes:
    library, pool = _build_probes(chip), ThreadPoolExecutor(_THREADS)
    memory = mmap.mmap(-1, _BUFFER_BYTES, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    buffer = np.frombuffer(memory, np.uint32)
    buffer[:] = 1
    # A multiple of every count of streams, at which the streams do not share cache sets.
    lines = (_BUFFER_BYTES // _LINE_BYTES // _THREADS - 1024) // 8 * 8 - 8 * 37

    def rate(work: Callable[[int], object], amount_for_each_thread: int) -> float:
        start = time.perf_counter()
        list(pool.map(work, range(_THREADS)))
        return _THREADS * amount_for_each_thread / (time.perf_counter() - start)

    def compute(_: int) -> None:
        library.multiplyAdd(_STEPS, 0.5, 1.0)

    def read(streams: int, ahead: int, thread: int) -> None:
        library.readLines(buffer.ctypes.data + thread * lines * _LINE_BYTES, lines, streams, ahead)

    return Probes(
        functools.partial(rate, compute, _STEPS * library.operationsInStep()),
        [
            functools.partial(rate, functools.partial(read, *way), lines * _LINE_BYTES)
            for way in _WAYS_TO_READ
        ],
    )


def _gpu_probes(dtype: torch.dtype) -> Probes:
    """Of one GPU: cuBLAS on a large product, and PyTorch's sum of a large tensor."""
    side, repeats = 8192, 10
    matrix = torch.randn(side, side, dtype=dtype, device="cuda")
    buffer = torch.ones(_BUFFER_BYTES // 4, device="cuda")

    def rate(work: Callable[[], object], amount: int) -> float:
        work()
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        torch.cuda.synchronize()
        return repeats * amount / (time.perf_counter() - start)

    return Probes(
        functools.partial(rate, lambda: matrix @ matrix.T, 2 * side**3),
        [functools.partial(rate, buffer.sum, buffer.nbytes)],
    )


def probes(setting: Setting) -> Probes:
    return _gpu_probes(setting.dtype) if setting.target == "cuda" else _host_probes(_chip)
