"""Runs `partita serve` in a process of its own."""

import contextlib
import re
import subprocess
import sys
import threading
from collections.abc import Iterator

COMMAND = [sys.executable, "-c", "import partita.command; partita.command.main()"]


@contextlib.contextmanager
def serving(source: str, *flags: str) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """Gives the process and its URL, on a free port of the loopback address, once it is ready."""
    command = [*COMMAND, "serve", source, "--port=0", *flags]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    try:
        assert process.stderr
        for line in process.stderr:
            sys.stderr.write(line)
            if ready := re.search(r"serving .* at (http://\S+)/v1", line):
                break
        else:
            raise RuntimeError(f"the server ended with status {process.wait()}")
        threading.Thread(target=sys.stderr.writelines, args=[process.stderr], daemon=True).start()
        yield process, ready[1]
    finally:
        process.kill()
        process.wait()
