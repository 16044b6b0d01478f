"""Runs Partita's execution tests and benchmarks on this machine's GPUs, and writes a report."""

import argparse
import dataclasses
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.catalogue import WORKLOADS
from utils import BUILD, ON_SIM, ROOT
from utils.junit import Outcome

PART_SECONDS = 8 * 60
TESTS = ROOT / "test"
PYTEST_RAN_NOTHING = 5
LIT = [sys.executable, "-c", "from lit.main import main; main()"]
# The runtime falls back quietly from these, unless they are strict.
SETTINGS = {"graphs": "PARTITA_CUDA_GRAPHS", "cublaslt": "PARTITA_CUBLASLT"}
STRICT_TESTS = ["models", "training_step", "parallelism"]
COMPARED_WORKLOADS = ["vit-base-batch-8", "llama-prefill", "llama-decode"]


def library_path() -> str:
    """Lets tools and tests that do not import torch find its cuBLASLt."""
    wheels = Path(torch.__file__).parents[1].glob("nvidia/*/lib/libcublasLt.so.*")
    folders = [os.environ.get("LD_LIBRARY_PATH"), *(str(path.parent) for path in wheels)]
    return os.pathsep.join(filter(None, folders))


@dataclasses.dataclass
class Run:
    """One part as it runs, and then its entry in the report."""

    target: str
    log: Path
    outcome: Outcome = dataclasses.field(default_factory=Outcome)
    figures: Any = None
    settings: dict[str, str] = dataclasses.field(default_factory=dict)

    def call(self, command: Sequence[str | Path], results: Path) -> int:
        """Runs a command that writes `results`, and ends it and its children when time is up."""
        results.unlink(missing_ok=True)
        targets = {"PARTITA_TEST_GPU": self.target, "PARTITA_TEST_TARGETS": self.target}
        env = os.environ | targets | self.settings | {"LD_LIBRARY_PATH": library_path()}
        with self.log.open("w") as log:
            process = subprocess.Popen(
                command, cwd=ROOT, env=env, stdout=log, stderr=log, process_group=0
            )
            try:
                return process.wait(PART_SECONDS)
            except subprocess.TimeoutExpired:
                self.outcome.failed.append(f"not finished after {PART_SECONDS} s")
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        return process.wait()


def run_lit(run: Run, under: Sequence[str] = ()) -> None:
    """Runs those lit tests that execute on the GPU."""
    sources = [path for path in TESTS.rglob("*") if path.suffix in (".mlir", ".test")]
    tests = [BUILD / path.relative_to(ROOT) for path in sources if b"%gpu" in path.read_bytes()]
    report = run.log.with_suffix(".xml")
    status = run.call([*under, *LIT, "-v", "--xunit-xml-output", report, *tests], report)
    run.outcome.add_run(under[0] if under else "lit", status, report)


def run_sanitized(tool: str, run: Run) -> None:
    if run.target == "sim":
        run.outcome.skipped.append("compute-sanitizer needs a GPU; the simulator checks by itself")
    elif not shutil.which("compute-sanitizer"):
        run.outcome.failed.append("compute-sanitizer is not on PATH")
    else:
        # Tests provoke errors of the driver API on purpose.
        options = ["--target-processes=all", "--report-api-errors=no", "--error-exitcode=1"]
        run_lit(run, ["compute-sanitizer", f"--tool={tool}", *options])


def run_pytest(path: Path, run: Run, *options: str, under: Sequence[str | Path] = ()) -> None:
    report = run.log.with_suffix(".xml")
    command = [*under, sys.executable, "-m", "pytest", f"--junitxml={report}", *options, path]
    status = run.call(command, report)
    # A file's tests may all be slow sweeps, or need a package that this machine lacks.
    if status == PYTEST_RAN_NOTHING:
        run.outcome.skipped.append(f"{path.name} has no test that runs here")
    else:
        run.outcome.add_run("pytest", status, report)


def run_on_sim(path: Path, run: Run, *options: str) -> None:
    run.target = "cuda"
    run_pytest(path, run, *options, under=[ON_SIM])


def run_with_cuda_tensors(path: Path, run: Run) -> None:
    (run_on_sim if run.target == "sim" else run_pytest)(path, run, "-m", "gpus")


def run_without_cuda_tensors(path: Path, run: Run) -> None:
    run_pytest(path, run, "-m", "not gpus")


def run_workload(name: str, run: Run) -> None:
    report = run.log.with_suffix(".json")
    options = [f"--target={run.target}", *["--small"] * (run.target == "sim"), f"--json={report}"]
    status = run.call([sys.executable, "-m", "benchmarks", name, *options], report)
    if report.exists():
        run.figures = json.loads(report.read_text())
    if status:
        run.outcome.failed.append(name)
    elif reason := run.figures["skipped"].get(name):
        run.outcome.skipped.append(f"{name}: {reason}")
    else:
        run.outcome.passed.append(name)


def run_with(settings: dict[str, str], part: Callable[[Run], None], run: Run) -> None:
    run.settings = settings
    part(run)


def all_parts() -> dict[str, Callable[[Run], None]]:
    parts: dict[str, Callable[[Run], None]] = {"tools": run_lit}
    parts["foreign"] = partial(run_pytest, TESTS / "simulator")
    parts["on-sim"] = partial(run_on_sim, TESTS / "simulator" / "test_pytorch.py")
    for path in sorted((TESTS / "python").rglob("test_*.py")):
        folder, name = path.parent.name, path.stem.removeprefix("test_")
        if folder != "cuda":
            parts[f"{folder}-{name}"] = partial(run_without_cuda_tensors, path)
        if folder == "cuda" or "mark.gpus" in path.read_text():
            parts[f"cuda-{name.removeprefix('cuda_')}"] = partial(run_with_cuda_tensors, path)
    strict = dict.fromkeys(SETTINGS.values(), "strict")
    for name in STRICT_TESTS:
        parts[f"strict-{name}"] = partial(run_with, strict, parts[f"python-{name}"])
    for tool in ("memcheck", "racecheck"):
        parts[f"sanitizer-{tool}"] = partial(run_sanitized, tool)
    for workload in WORKLOADS:
        parts[f"bench-{workload}"] = partial(run_workload, workload)
    for feature, variable in SETTINGS.items():
        for workload in COMPARED_WORKLOADS:
            bench = parts[f"bench-{workload}"]
            parts[f"without-{feature}-{workload}"] = partial(run_with, {variable: "off"}, bench)
    return parts


def describe_machine(target: str) -> dict[str, Any]:
    gpus = range(torch.cuda.device_count() if target == "cuda" else 0)
    return {
        "target": target,
        "gpus": [torch.cuda.get_device_name(gpu) for gpu in gpus],
        "python": platform.python_version(),
        "torch": str(torch.__version__),
    }


def main() -> int:
    parts = all_parts()
    parser = argparse.ArgumentParser(prog="./check", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help="names, or their first words (default: all)")
    add("--target", choices=["cuda", "sim"], default="cuda")
    add("--output", type=Path, default=Path("results"), help="for report.json and the logs")
    add("--list", action="store_true", help="print the parts' names")
    arguments = parser.parse_args()

    chosen: list[str] = []
    for word in arguments.parts or parts:
        matches = [word] if word in parts else [n for n in parts if n.startswith(f"{word}-")]
        chosen += matches or parser.error(f"there is no part {word}; --list names them")
    if arguments.list:
        print(*chosen, sep="\n")
        return 0
    if arguments.target == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU or no driver; --target=sim runs without one")

    output = arguments.output.resolve()
    output.mkdir(parents=True, exist_ok=True)
    path, machine = output / "report.json", describe_machine(arguments.target)
    # Parts run at different times on one machine add up to one report.
    report = json.loads(path.read_text()) if path.exists() else {}
    if report.get("machine") != machine:
        report = {"machine": machine, "parts": {}}

    total = Outcome()
    for name in chosen:
        run, start = Run(arguments.target, output / f"{name}.log"), time.monotonic()
        parts[name](run)
        seconds = round(time.monotonic() - start)
        print(f"{name} ({seconds} s): {run.outcome}", flush=True)
        for test in run.outcome.failed:
            print(f"  FAILED {test}; see {run.log}")
        total.extend(run.outcome)
        entry = {"seconds": seconds, **dataclasses.asdict(run.outcome), "figures": run.figures}
        report["parts"][name] = entry
        path.write_text(json.dumps(report, indent=2) + "\n")
    print(f"Wrote {path}\n{total}")
    return int(bool(total.failed))


if __name__ == "__main__":
    sys.exit(main())
