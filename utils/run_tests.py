"""Runs the lit, GoogleTest and Python tests, and closes with one count for all.

Beside those, the Python tests of the `cuda` target run with PyTorch's devices on the simulator.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from utils import BUILD, ON_SIM, ROOT
from utils.junit import Outcome

_PYTEST = [sys.executable, "-m", "pytest", "-q"]
_SIMULATED_PYTORCH = "test/simulator/test_pytorch.py"


def _run_lit(outcome: Outcome, report: Path) -> None:
    options = f"{os.environ.get('LIT_OPTS', '')} --xunit-xml-output {shlex.quote(str(report))}"
    status = subprocess.call(
        ["cmake", "--build", BUILD, "--target", "check-partita"],
        env=os.environ | {"LIT_OPTS": options},
    )
    outcome.add_run("check-partita", status, report)


def _run_pytest(outcome: Outcome, report: Path) -> None:
    options = [f"--junitxml={report}", f"--ignore={_SIMULATED_PYTORCH}"]
    if os.environ.get("PARTITA_TEST_GPU") != "cuda":
        options += ["-m", "not gpus"]
    outcome.add_run("pytest", subprocess.call([*_PYTEST, *options], cwd=ROOT), report)


def _start_on_sim(report: Path, log: Path) -> subprocess.Popen[bytes]:
    options = [f"--junitxml={report}", "--junit-prefix=on-sim", "-p", "no:cacheprovider"]
    command = [str(ON_SIM), *_PYTEST, *options, "--cuda-sample", "test/python", _SIMULATED_PYTORCH]
    env = os.environ | {"PARTITA_TEST_GPU": "cuda", "PARTITA_TEST_TARGETS": "cuda"}
    with log.open("w") as output:
        return subprocess.Popen(command, cwd=ROOT, env=env, stdout=output, stderr=output)


def main() -> int:
    argparse.ArgumentParser(prog="./dev test", description=__doc__).parse_args()
    # Threads that spin would take the cores from the other run.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    outcome = Outcome()
    with tempfile.TemporaryDirectory() as folder:
        report, log = Path(folder, "on-sim.xml"), Path(folder, "on-sim.log")
        with _start_on_sim(report, log) as on_sim:
            try:
                _run_lit(outcome, Path(folder, "lit.xml"))
                _run_pytest(outcome, Path(folder, "pytest.xml"))
                print("\nThe cuda target, under ./dev on-sim:", flush=True)
                outcome.add_run("pytest on-sim", on_sim.wait(), report)
            finally:
                on_sim.terminate()
        print(log.read_text(errors="replace"))

    for name in outcome.failed:
        print(f"FAILED {name}")
    print(outcome)
    return int(bool(outcome.failed))


if __name__ == "__main__":
    sys.exit(main())
