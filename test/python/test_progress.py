"""A long first call shows its progress on a terminal."""

import contextlib
import math
import os
import re
import select
import sys
import termios
import time

import pytest
import torch
from torch._dynamo.comptime import comptime

import partita
from partita import progress
from partita.native import compiler
from partita.progress import showing_progress

ERASED = "\r\033[K\r"


class Screen:
    def __init__(self, descriptor):
        self._descriptor, self.text = descriptor, ""

    def read(self, seconds=0):
        while select.select([self._descriptor], [], [], seconds)[0]:
            self.text += os.read(self._descriptor, 4096).decode()
            seconds = 0
        return self.text

    def wait_for(self, pattern):
        deadline = time.monotonic() + 60
        while not re.search(pattern, self.read(0.01)):
            assert time.monotonic() < deadline, self.text


@contextlib.contextmanager
def on_a_terminal(quiet_seconds=0, columns=80):
    """pytest would replace `sys.stderr` after a fixture."""
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    with open(ours, "rb"), open(theirs, "w") as terminal, pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        patch.setattr(progress, "_QUIET_SECONDS", quiet_seconds)
        patch.setattr(progress, "_REDRAW_SECONDS", 0.01)
        patch.setattr(progress, "_last", (-math.inf, -math.inf))
        yield Screen(ours)


def test_a_short_step_shows_nothing():
    with on_a_terminal(quiet_seconds=60) as screen:
        with showing_progress("waiting"):
            pass
        assert not screen.read(0.05)


def test_nothing_is_shown_off_a_terminal(capfd, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    with showing_progress("waiting"):
        time.sleep(0.05)
    assert capfd.readouterr() == ("", "")


def test_nested_steps_share_a_line_and_a_clock():
    with on_a_terminal() as screen:
        with pytest.raises(KeyError), showing_progress("outer"):
            screen.wait_for(r"outer, [1-9]")
            with showing_progress("inner"):
                screen.wait_for("inner")
            screen.wait_for("inner.*outer")
            raise KeyError
        screen.wait_for(re.escape(ERASED) + "$")
    assert "inner, 0" not in screen.text
    assert (screen.text.count(ERASED), screen.text.count("\n")) == (1, 0)


def test_a_step_that_follows_at_once_continues_the_clock(monkeypatch):
    monkeypatch.setattr(progress, "_PAUSE_SECONDS", 60)
    with on_a_terminal() as screen:
        with showing_progress("first"):
            screen.wait_for(r"first, [1-9]")
        with showing_progress("second"):
            screen.wait_for("second")
    assert "second, 0" not in screen.text


def test_the_line_fits_the_terminal():
    with on_a_terminal(columns=20) as screen, showing_progress("a" * 30):
        screen.wait_for("partita: a{10}\033")


@pytest.mark.parametrize("as_back_end", [False, True])
def test_a_first_call_shows_capture_and_compilation(as_back_end, monkeypatch):
    def wait(*_):
        screen.wait_for("partita: (capturing|recording)")

    def function(x):
        comptime(wait, wait)
        return x + 1

    def compile_slowly(*args):
        screen.wait_for("partita: compiling for host")
        return original(*args)

    original = compiler._compile
    monkeypatch.setattr(compiler, "_compile", compile_slowly)
    if as_back_end:
        compiled = torch.compile(function, backend="partita", options={"target": "host"})
    else:
        compiled = partita.compile(function, target="host")
    with on_a_terminal() as screen:
        assert compiled(torch.zeros(1)).item() == 1
        screen.wait_for(re.escape(ERASED) + "$")
        shown = screen.text
        compiled(torch.zeros(1))
        assert screen.read(0.05) == shown
