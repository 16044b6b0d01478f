"""Checks each peer's result, then times the peers in turns so that they share the noise."""

import contextlib
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensorMode

from benchmarks import machine, memory
from benchmarks.figures import Measurement
from benchmarks.floor import Floor, OperationCount, count_bytes
from benchmarks.peers import PEERS, Runner, Setting
from benchmarks.workloads import Unavailable, Workload
from partita.native.owners import Parameters

# Relative error in the 2-norm, against eager PyTorch in float32 on the CPU.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
# A sample is the mean of as many calls as fill this long.
SAMPLE_SECONDS = 0.1
# Long enough for the previous peer's idle threads to stop spinning.
PAUSE_SECONDS = 0.03
# Unless told how many, as many rounds as fit in this long, within these limits.
TIMING_SECONDS, FEWEST_ROUNDS, MOST_ROUNDS = 60, 5, 15


def time_calls(call: Callable[[], object], setting: Setting, repeats: int = 1) -> float:
    def now() -> float:
        if setting.target == "cuda":
            for device in range(torch.cuda.device_count()):
                torch.cuda.synchronize(device)
        return time.perf_counter()

    start = now()
    for _ in range(repeats):
        call()
    return (now() - start) / repeats


def _steady_result(workload: Workload, runner: Runner) -> Tensor:
    """Follows a first call. The losses of two more steps show whether the updates were right."""
    calls = 2 if workload.task == "train" else 1
    return torch.stack([runner.call().to("cpu", torch.float32, copy=True) for _ in range(calls)])


def _reference(workload: Workload) -> tuple[Tensor, int]:
    """The steady result, and the operations of a call."""
    runner = PEERS["eager-dense"](workload, Setting("host", torch.float32))
    assert runner is not None
    with OperationCount() as operations:
        runner.call()
    return _steady_result(workload, runner), operations.total


def _warm_up(peer: str, setting: Setting) -> None:
    """Keeps imports and a compiler's one-off probes out of the figures.

    It also frees what the last peer's tracing left behind, which would pass for memory saved.
    """
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
    with torch.no_grad():
        if runner := PEERS[peer](Workload(model, (torch.ones(2, 8),), None), setting):
            runner.call()


def _check(
    peer: str, workload: Workload, setting: Setting, expected: Tensor
) -> tuple[Runner, Measurement] | None:
    if (family := peer.partition("-")[0]) in PEERS and setting.target != "sim":
        _warm_up(family, setting)
    FakeTensorMode.cache_clear()  # Another peer's tracing would speed this one's up.
    before = memory.settle(setting.target)
    if (runner := PEERS[peer](workload, setting)) is None:
        return None
    first_call = time_calls(runner.call, setting)
    memory.settle(setting.target)
    actual = _steady_result(workload, runner)
    peak = memory.peak(setting.target) - before

    if actual.shape != expected.shape:
        shapes = [list(result.shape[1:]) for result in (actual, expected)]
        return runner, Measurement(failure=f"shape {shapes[0]}, not {shapes[1]}")
    error = float((actual - expected).norm() / expected.norm())
    tolerance = 0 if workload.task == "generate" else TOLERANCES[runner.dtype or setting.dtype]
    if not error <= tolerance:
        return runner, Measurement(failure=f"relative error {error:.1e} is over {tolerance:.0e}")
    result = Measurement(relative_error=error, activation_bytes=runner.activation_bytes())
    if setting.target != "sim":
        result.first_call_seconds, result.peak_bytes = first_call, max(peak, 0)
    return runner, result


def _interleave(samplers: Sequence[Callable[[], float]], rounds: int | None) -> list[list[float]]:
    """A sample of each in each round. Each round starts with another."""
    samples: list[list[float]] = [[] for _ in samplers]
    deadline = time.monotonic() + TIMING_SECONDS
    for round in range(rounds or MOST_ROUNDS):
        if rounds is None and round >= FEWEST_ROUNDS and time.monotonic() > deadline:
            break
        for turn in range(len(samplers)):
            index = (round + turn) % len(samplers)
            time.sleep(PAUSE_SECONDS)
            samples[index].append(samplers[index]())
    return samples


def _sampler(call: Callable[[], object], setting: Setting) -> Callable[[], float]:
    repeats = math.ceil(SAMPLE_SECONDS / time_calls(call, setting))
    if repeats > 10:  # One short call, with cold caches, says little.
        repeats = math.ceil(SAMPLE_SECONDS / time_calls(call, setting, repeats))
    return lambda: 1e3 * time_calls(call, setting, repeats)


def _probes(setting: Setting) -> list[Callable[[], float]]:
    try:
        probes = machine.probes(setting)
    except Unavailable as reason:
        print(f"  no floor: {reason}", file=sys.stderr)
        return []
    return [probes.operations, *probes.reads]


@contextlib.contextmanager
def one_thread_each() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    Parameters.threads_per_device = 1
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        Parameters.threads_per_device = 0


def _check_all(
    workload: Workload, peers: Sequence[str], setting: Setting, expected: Tensor
) -> tuple[dict[str, Measurement], dict[str, Runner]]:
    results, runners = {}, {}
    for peer in peers:
        try:
            if checked := _check(peer, workload, setting, expected):
                runner, results[peer] = checked
                if not results[peer].failure:
                    runners[peer] = runner
        except Unavailable as reason:
            results[peer] = Measurement(skipped=str(reason))
        except Exception as error:  # One peer's failure must not cost the others' figures.
            results[peer] = Measurement(failure=f"{type(error).__name__}: {error}")
    return results, runners


def measure(
    workload: Workload, peers: Sequence[str], setting: Setting, rounds: int | None
) -> tuple[dict[str, Measurement], Floor | None]:
    """Measures the peers that apply. On the simulator it only checks their results."""
    torch.compiler.reset()
    threads = one_thread_each() if workload.one_thread else contextlib.nullcontext()
    with torch.set_grad_enabled(workload.task == "train"), threads:
        expected, operations = _reference(workload)
        results, runners = _check_all(workload, peers, setting, expected)
        if setting.target == "sim" or not runners:
            return results, None
        probes = _probes(setting) if workload.has_floor else []
        samplers = [_sampler(runner.call, setting) for runner in runners.values()]
        contention_so_far = machine.watch_contention()
        samples = _interleave([*samplers, *probes], rounds)
        contention = contention_so_far()

    for peer, milliseconds in zip(runners, samples):
        low, median, high = statistics.quantiles(milliseconds, method="inclusive")
        result = results[peer]
        result.median_ms, result.quartiles_ms = median, (low, high)
        result.rounds, result.contention = len(milliseconds), contention
    floor = None
    if probes:
        peak, *reads = map(statistics.median, samples[len(runners) :])
        floor = Floor(
            operations, count_bytes(workload, expected[0], setting.dtype), peak, max(reads)
        )
    eager_ms = results["eager"].median_ms if "eager" in results else None
    for result in results.values():
        if result.median_ms:
            result.speedup_over_eager = eager_ms and eager_ms / result.median_ms
            result.share_of_floor = floor.ms / result.median_ms if floor else None
    return results, floor
