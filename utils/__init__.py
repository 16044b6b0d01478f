"""The parts of ./dev."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
# Runs a command as `./dev on-sim` does, but builds nothing.
ON_SIM = ROOT / "utils" / "on_sim" / "run"


def project_files(paths: Sequence[Path]) -> list[Path]:
    """The files under these paths that git does not ignore."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--"]
    names = subprocess.check_output([*command, *paths], cwd=ROOT, text=True).split("\0")
    return sorted({ROOT / name for name in names if (ROOT / name).is_file()})
