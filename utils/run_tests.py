"""Runs the lit, GoogleTest and Python tests, and closes with one count for all.

They run in two lanes of about equal length. The second has the Python tests of the `cuda` target,
with PyTorch's devices on the simulator, and those of the kernels, the simulator, the engine,
quantised formats and exporting.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

from utils import BUILD, ON_SIM, ROOT
from utils.junit import Outcome

_PYTEST = [sys.executable, "-m", "pytest", "-q"]
_SECOND_LANE = (
    "kernels",
    "serving",
    "test_*engine*",
    "test_export*",
    "test_formats*",
    "test_gguf*",
)
_SIMULATED_PYTORCH = "test/simulator/test_pytorch.py"


def _run_lit(outcome: Outcome, report: Path) -> None:
    options = f"{os.environ.get('LIT_OPTS', '')} --xunit-xml-output {shlex.quote(str(report))}"
    status = subprocess.call(
        ["cmake", "--build", BUILD, "--target", "check-partita"],
        env=os.environ | {"LIT_OPTS": options},
    )
    outcome.add_run("check-partita", status, report)


def _run_pytest(
    outcome: Outcome, report: Path, selection: Sequence[str], log: IO[str] | None = None
) -> None:
    command = [*_PYTEST, f"--junitxml={report}", f"--ignore={_SIMULATED_PYTORCH}", *selection]
    if os.environ.get("PARTITA_TEST_GPU") != "cuda":
        command += ["-m", "not gpus"]
    outcome.add_run("pytest", subprocess.call(command, cwd=ROOT, stdout=log, stderr=log), report)


def _run_on_sim(outcome: Outcome, report: Path, log: IO[str]) -> None:
    options = [f"--junitxml={report}", "--junit-prefix=on-sim", "-p", "no:cacheprovider"]
    command = [str(ON_SIM), *_PYTEST, *options, "--cuda-sample", "test/python", _SIMULATED_PYTORCH]
    env = os.environ | {"PARTITA_TEST_GPU": "cuda", "PARTITA_TEST_TARGETS": "cuda"}
    status = subprocess.call(command, cwd=ROOT, env=env, stdout=log, stderr=log)
    outcome.add_run("pytest on-sim", status, report)


def main() -> int:
    argparse.ArgumentParser(prog="./dev test", description=__doc__).parse_args()
    # Threads that spin would take the cores from the other run.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    outcome = Outcome()
    with (
        tempfile.TemporaryDirectory() as name,
        tempfile.TemporaryFile("w+", errors="replace") as log,
    ):
        folder, second = Path(name), Outcome()
        moved = sorted(str(x) for name in _SECOND_LANE for x in (ROOT / "test/python").glob(name))
        selection = [*moved, "test/simulator", "-p", "no:cacheprovider"]
        lane = ThreadPoolExecutor(1)
        runs = [
            lane.submit(_run_on_sim, second, folder / "on-sim.xml", log),
            lane.submit(_run_pytest, second, folder / "kernels.xml", selection, log),
        ]
        try:
            _run_lit(outcome, folder / "lit.xml")
            rest = ["test/python", *(f"--ignore={path}" for path in moved)]
            _run_pytest(outcome, folder / "pytest.xml", rest)
            for run in runs:
                run.result()
        finally:
            lane.shutdown(cancel_futures=True)
        log.seek(0)
        print(f"\nThe cuda target under ./dev on-sim, then the second lane:\n{log.read()}")
        outcome.extend(second)

    for name in outcome.failed:
        print(f"FAILED {name}")
    print(outcome)
    return int(bool(outcome.failed))


if __name__ == "__main__":
    sys.exit(main())
