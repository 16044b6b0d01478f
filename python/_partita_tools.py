"""Starts the commands of an installed package. It is outside `partita`, which imports PyTorch."""

import importlib.util
import os
import signal
import sys
from pathlib import Path


def command() -> None:
    """Runs `partita`, with a package whose `__init__` has not run."""
    spec = importlib.util.find_spec("partita")
    assert spec is not None
    sys.modules["partita"] = importlib.util.module_from_spec(spec)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    importlib.import_module("partita.command").main()


def main() -> None:
    here, name = Path(__file__).resolve().parent, Path(sys.argv[0]).name
    # An installed package carries its tools; a checkout builds them.
    for path in (here / "partita" / "bin" / name, here.parent / "build" / "bin" / name):
        if path.exists():
            os.execv(path, [name, *sys.argv[1:]])
    sys.exit(f"{name} has not been built; run ./dev build")
