"""Tells someone at a terminal that a long step is still running."""

import contextlib
import math
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import TextIO

_QUIET_SECONDS = 2
_REDRAW_SECONDS = 0.25
# A step that begins this soon after another is part of the same wait, as after a graph break.
_PAUSE_SECONDS = 1
_ERASE_REST = "\033[K"


class _Line:
    """The terminal's one line of progress, which a thread draws until `close`."""

    def __init__(self, terminal: TextIO, activity: str, start: float) -> None:
        self.activities = [activity]
        """The latest comes first."""
        self._terminal, self.start, self._done = terminal, start, threading.Event()
        self._thread = threading.Thread(target=self._draw, daemon=True)
        with contextlib.suppress(RuntimeError):  # Memory may be too short for a thread.
            self._thread.start()

    def close(self) -> None:
        self._done.set()
        if self._thread.is_alive():
            self._thread.join()

    def _draw(self) -> None:
        if self._done.wait(self.start + _QUIET_SECONDS - time.monotonic()):
            return
        shown = ""
        with contextlib.suppress(OSError, ValueError):  # The terminal may be closed.
            while True:
                text = f"partita: {self.activities[0]}, {time.monotonic() - self.start:.0f} s"
                if text != shown:
                    self._write(shown := text)
                if self._done.wait(_REDRAW_SECONDS):
                    break
            self._write("")

    def _write(self, text: str) -> None:
        # A line that wraps cannot be drawn over.
        with contextlib.suppress(OSError):
            text = text[: (os.get_terminal_size(self._terminal.fileno()).columns or 80) - 1]
        # The cursor is left at the start, so that a warning is written over the line.
        print(f"\r{text}{_ERASE_REST}\r", end="", file=self._terminal, flush=True)


_lock = threading.Lock()
_line: _Line | None = None
_last = (-math.inf, -math.inf)
"""When the last line's clock started, and when it stopped."""


def _forget_line() -> None:
    """A forked child lacks the thread that draws it."""
    global _line, _lock
    _line, _lock = None, threading.Lock()


os.register_at_fork(after_in_child=_forget_line)


@contextlib.contextmanager
def showing_progress(activity: str) -> Iterator[None]:
    """Calls that overlap, in any thread, share one clock, and the latest activity is shown."""
    global _line, _last
    if sys.stderr is None or not sys.stderr.isatty():
        yield
        return
    with _lock:
        if _line is None:
            now = time.monotonic()
            _line = _Line(
                sys.stderr, activity, _last[0] if now - _last[1] < _PAUSE_SECONDS else now
            )
        else:
            _line.activities.insert(0, activity)
        line = _line
    try:
        yield
    finally:
        with _lock:
            if len(line.activities) > 1:
                line.activities.remove(activity)
            else:
                _line, _last = None, (line.start, time.monotonic())
                line.close()
