"""Tells someone at a terminal that a long step is still running."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

_QUIET_SECONDS = 2


@contextlib.contextmanager
def showing_progress(activity: str) -> Iterator[None]:
    if sys.stderr is None or not sys.stderr.isatty():
        yield
        return
    start, done = time.monotonic(), threading.Event()

    def show() -> None:
        if done.wait(_QUIET_SECONDS):
            return
        while not done.is_set():
            seconds = time.monotonic() - start
            print(f"\rpartita: {activity}, {seconds:.0f} s", end="", file=sys.stderr, flush=True)
            done.wait(1)
        print("\r\033[K", end="", file=sys.stderr, flush=True)

    thread = threading.Thread(target=show, daemon=True)
    with contextlib.suppress(RuntimeError):  # Memory may be too short for a thread.
        thread.start()
    try:
        yield
    finally:
        done.set()
        if thread.is_alive():
            thread.join()
