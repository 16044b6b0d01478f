"""Runs a sample of the tests under the oldest and the newest PyTorch that Partita supports."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from partita.patches.versions import NEWEST, OLDEST

ROOT = Path(__file__).resolve().parents[1]
# Each patch with and without, and one test of each way into the compiler.
SAMPLE = [
    "test_patches.py",
    "test_recording.py",
    "test_generation.py",
    "test_autograd.py::test_a_step_makes_every_draw",
    "test_export.py::test_a_language_model_takes_any_batch_and_length",
]


def installed(version: str) -> Path:
    """A folder with that PyTorch and what it depends on. All else comes from `.venv`."""
    folder = ROOT / "build-torch" / version / "site-packages"
    if not (stamp := folder / "partita-installed").exists():
        print(f"Installing PyTorch {version} into {folder}", flush=True)
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--upgrade"]
        options = ["--no-warn-conflicts", "--target", str(folder), f"torch=={version}.*"]
        if subprocess.call([*pip, *options]):
            sys.exit(f"PyTorch {version} could not be installed")
        stamp.touch()
    return folder


def passes(version: str, arguments: list[str]) -> bool:
    path = os.pathsep.join([str(installed(version)), os.environ.get("PYTHONPATH", "")])
    environment = {"PARTITA_TEST_TARGETS": "host", **os.environ, "PYTHONPATH": path}
    chosen = arguments or [f"{ROOT}/test/python/{test}" for test in SAMPLE]
    print(f"PyTorch {version}", flush=True)
    return not subprocess.call([sys.executable, "-m", "pytest", "-q", *chosen], env=environment)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="./dev torch-ends",
        description=__doc__,
        epilog="Any other arguments go to pytest, in place of the sample.",
        allow_abbrev=False,
    )
    parser.add_argument("--torch", metavar="X.Y", help=f"one release, not {OLDEST} and {NEWEST}")
    options, arguments = parser.parse_known_args()
    versions = [options.torch] if options.torch else [OLDEST, NEWEST]
    if failed := [version for version in versions if not passes(version, arguments)]:
        sys.exit(f"Tests failed under PyTorch {' and '.join(failed)}")


if __name__ == "__main__":
    main()
