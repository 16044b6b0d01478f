"""Compares Partita with eager PyTorch on random programs, shapes, dtypes and device maps."""

import argparse
import collections
import gc
import itertools
import os
import sys
import time
from collections.abc import Sequence

import torch

from utils.fuzz.check import findings
from utils.fuzz.generator import MODES, SEEDS_TO_A_MODE, generate
from utils.workers import isolated_map

# Unless a target is named, `sim` gets one round of all the modes in this many.
ROUNDS_TO_ONE_ON_SIM = 4


def check_seeds(job: tuple[Sequence[int], str, bool]) -> tuple[list[str], float]:
    """The reports, and the processor time."""
    seeds, target, reduce = job
    torch.set_num_threads(1)
    # The collector would walk all of PyTorch's objects many times for each program.
    if not gc.get_freeze_count():
        gc.freeze()
        gc.set_threshold(200_000)
    start = sum(os.times()[:4])
    reports = findings([generate(seed) for seed in seeds], target, reduce)
    return reports, sum(os.times()[:4]) - start


def _usual_target(seed: int) -> str:
    rounds = seed // (SEEDS_TO_A_MODE * len(MODES))
    return "sim" if rounds % ROUNDS_TO_ONE_ON_SIM == 1 else "host"


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0, help="of the first program (default: 0)")
    add("--count", type=int, default=2000, help="how many programs (default: 2000)")
    add(
        "--target",
        action="append",
        choices=["cuda", "host", "sim"],
        help="runs every program; by default, a quarter run on sim and the rest on host",
    )
    add("--together", type=int, default=SEEDS_TO_A_MODE, help="the most programs to a compilation")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="default: every core")
    add("--no-reduce", action="store_true", help="report failing programs whole")
    arguments = parser.parse_args()
    if min(arguments.count, arguments.together, arguments.jobs) < 1:
        parser.error("--count, --together and --jobs must be positive")

    def group_of(seed: int) -> tuple[int, int]:
        return seed // SEEDS_TO_A_MODE, seed % SEEDS_TO_A_MODE // arguments.together

    seeds = range(arguments.seed, arguments.seed + arguments.count)
    jobs = [
        (group, target, not arguments.no_reduce)
        for group in (list(run) for _, run in itertools.groupby(seeds, group_of))
        for target in arguments.target or [_usual_target(group[0])]
    ]
    counts: dict[str, int] = collections.Counter()
    seconds: dict[str, float] = collections.defaultdict(float)
    found, shown = 0, time.monotonic()
    for job, outcome in isolated_map(check_seeds, jobs, arguments.jobs):
        group, target, _ = job
        reports, taken = outcome or ([f"# seeds {group}\n{target}: the process crashed or hung"], 0)
        for report in reports:
            print(f"{report}\n", flush=True)
        found += len(reports)
        counts[target] += len(group)
        seconds[target] += taken
        if job is jobs[-1] or time.monotonic() > shown + 60:
            runs = ", ".join(
                f"{n} on {name} in {seconds[name]:.0f} s" for name, n in counts.items()
            )
            print(f"{found} findings up to seed {group[-1]}: {runs}", flush=True)
            shown = time.monotonic()
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
