"""Measures Partita beside its peers, after checking every result against eager PyTorch."""

import argparse
import contextlib
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from unittest import mock

import torch

from benchmarks import catalogue, chart, engine, machine, tables, whole_job
from benchmarks.figures import Figures
from benchmarks.measure import TOLERANCES, measure
from benchmarks.peers import PEERS, Setting
from benchmarks.workloads import Builder, Unavailable

DTYPES = {str(dtype).removeprefix("torch."): dtype for dtype in TOLERANCES}
_NAMES = (
    f"all; a group, of {', '.join(catalogue.GROUPS)}; a workload, of "
    f"{', '.join(catalogue.WORKLOADS)}; or a product, as linear-MxKxN or matmul-MxKxN"
)


def _peer_list(text: str) -> list[str]:
    if unknown := [peer for peer in text.split(",") if peer not in PEERS]:
        raise argparse.ArgumentTypeError(f"no peer {unknown[0]!r}; choose from {', '.join(PEERS)}")
    return text.split(",")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog="./dev bench whole-job and ./dev bench engine have options of their own.",
    )
    add = parser.add_argument
    add("workloads", nargs="*", help=f"{_NAMES} (default: suite)")
    add("--target", choices=["cuda", "host", "sim"], help="default: cuda if there is a GPU")
    add("--dtype", choices=DTYPES, help="default: float32 on the host, else bfloat16")
    add("--peers", type=_peer_list, metavar="A,B", help=f"only these, of {', '.join(PEERS)}")
    add("--inductor", action="store_true", help="add Inductor to those of --peers")
    add("--rounds", type=int, help="samples of each peer (default: 5 to 15, as fit in a minute)")
    add("--small", action="store_true", help="shrink the models, to try the suite out")
    add("--avx2", action="store_true", help="limit Partita and the floor to AVX2, and time no peer")
    add("--json", type=Path, metavar="FILE", help="write the figures to this file")
    add("--chart", type=Path, metavar="FILE", help="draw them, as SVG")
    add(
        "--load",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="start from the figures in this file, and measure only the workloads that are named",
    )
    return parser


def _complete(arguments: argparse.Namespace, builders: Mapping[str, Builder]) -> None:
    """Checks the arguments, and fills in the defaults that depend on others."""
    named = arguments.workloads or ([] if arguments.load else ["suite"])
    names = (name for word in named for name in catalogue.expand(word))
    arguments.workloads = {name: builders.get(name) or catalogue.builder(name) for name in names}
    if unknown := [name for name, build in arguments.workloads.items() if build is None]:
        raise ValueError(f"unknown workload {unknown[0]}; choose {_NAMES}")
    if arguments.rounds is not None and arguments.rounds < 2:
        raise ValueError("quartiles need at least 2 rounds")
    for path in filter(None, (arguments.json, arguments.chart)):
        if not path.parent.is_dir():
            raise ValueError(f"there is no folder {path.parent}")
        if path.is_dir():
            raise ValueError(f"{path} is a folder")
    if arguments.target == "cuda" and not torch.cuda.is_available():
        raise ValueError("--target=cuda needs a GPU, and PyTorch finds none")
    if arguments.target == "sim" and arguments.chart:
        raise ValueError("the simulator gives no times, so there is no chart")
    arguments.target = arguments.target or ("cuda" if torch.cuda.is_available() else "host")
    arguments.dtype = arguments.dtype or ("float32" if arguments.target == "host" else "bfloat16")
    if arguments.avx2 and (arguments.target != "host" or arguments.peers or arguments.inductor):
        raise ValueError("--avx2 measures Partita alone, on the host")
    if arguments.avx2:
        arguments.peers = ["partita"]
    if arguments.peers and arguments.inductor and "inductor" not in arguments.peers:
        arguments.peers.append("inductor")


def _initial_figures(arguments: argparse.Namespace) -> Figures:
    parts = [Figures.load(path) for path in arguments.load]
    if arguments.workloads:
        hardware, version = machine.describe(arguments.target), str(torch.__version__)
        parts.append(Figures(arguments.target, arguments.dtype, hardware, version, arguments.small))
    for later in parts[1:]:
        parts[0].merge(later)
    return parts[0]


def _run(name: str, arguments: argparse.Namespace, figures: Figures) -> None:
    print(f"\n{name}", flush=True)
    torch.manual_seed(0)
    try:
        workload = arguments.workloads[name](arguments.small)
        offered = [*workload.peers, *["inductor-autotuned"] * ("inductor" in workload.peers)]
        peers = [peer for peer in offered if peer in (arguments.peers or workload.peers)]
        if not peers:
            raise Unavailable(f"its peers are {', '.join(workload.peers)}")
    except Unavailable as reason:
        print(f"  skipped: {reason}")
        figures.skipped[name] = str(reason)
        return
    setting = Setting(arguments.target, workload.dtype or DTYPES[arguments.dtype])
    results, floor = measure(workload, peers, setting, arguments.rounds)
    print(tables.for_terminal(results, floor), flush=True)
    figures.record(name, results, floor)


def _run_all(
    parser: argparse.ArgumentParser, arguments: argparse.Namespace, builders: Mapping[str, Builder]
) -> int:
    try:
        _complete(arguments, builders)
        figures = _initial_figures(arguments)
    except ValueError as error:
        parser.error(str(error))
    print(figures.conditions)
    with tempfile.TemporaryDirectory() as empty:
        cold = {"PARTITA_CACHE_MIB": "0", "TORCHINDUCTOR_CACHE_DIR": empty}
        with mock.patch.dict(os.environ, cold):
            for name in arguments.workloads:
                if arguments.json:  # A run that is cut short keeps what it has measured.
                    figures.save(arguments.json)
                _run(name, arguments, figures)
    if arguments.json:
        figures.save(arguments.json)
    if figures.target != "sim" and figures.workloads:
        print(f"\n{tables.markdown(figures)}")
    if arguments.chart:
        try:
            arguments.chart.write_text(chart.draw(figures))
        except ValueError as error:
            parser.error(str(error))
    results = (result for peers in figures.workloads.values() for result in peers.values())
    return int(any(result.failure for result in results))


def main(
    command_line: Sequence[str] | None = None, builders: Mapping[str, Builder] | None = None
) -> int:
    """`builders` add to the workloads of the catalogue, or replace them."""
    parser = _parser()
    arguments = parser.parse_intermixed_args(command_line)
    with machine.limited_to_avx2() if arguments.avx2 else contextlib.nullcontext():
        return _run_all(parser, arguments, builders or {})


if __name__ == "__main__":
    commands = {"engine": engine.main, "whole-job": whole_job.main}
    command = commands.get("".join(sys.argv[1:2]))
    sys.exit(command(sys.argv[2:]) if command else main())
