"""Starts the native tools of an installed package."""

import os
import sys
from pathlib import Path


def main() -> None:
    here, name = Path(__file__).resolve().parent, Path(sys.argv[0]).name
    # An installed package carries its tools; a checkout builds them.
    for path in (here / "partita" / "bin" / name, here.parent / "build" / "bin" / name):
        if path.exists():
            os.execv(path, [name, *sys.argv[1:]])
    sys.exit(f"{name} has not been built; run ./dev build")
