"""Keeps a forked child from inheriting a lock without the thread that would release it."""

import os
import threading
import time
import weakref
from typing import Any

_locks: weakref.WeakSet[Any] = weakref.WeakSet()
# The threads that are in a call, once for each, and those that are forking.
_callers: list[int] = []
_forkers: list[int] = []
_PAUSE = 2e-4
# A call that takes longer is past its guards, and may be waiting for the thread that forks.
_PATIENCE = 1.0


def new_lock() -> threading.Lock:
    """A child finds it open."""
    _locks.add(lock := threading.Lock())
    return lock


def enter_call() -> None:
    """Makes forks wait. Dynamo checks guards under a native lock, which nothing can reopen."""
    me = threading.get_ident()
    _callers.append(me)
    while _forkers and me not in _forkers and _callers.count(me) == 1:
        _callers.remove(me)
        time.sleep(_PAUSE)
        _callers.append(me)


def leave_call() -> None:
    # Ctrl-C may have cut `enter_call` short.
    if (me := threading.get_ident()) in _callers:
        _callers.remove(me)


def _before_fork() -> None:
    _forkers.append(me := threading.get_ident())
    deadline = time.monotonic() + _PATIENCE
    while set(_callers) - {me} and time.monotonic() < deadline:
        time.sleep(_PAUSE)


def _after_fork_in_child() -> None:
    _forkers.clear()
    _callers[:] = [caller for caller in _callers if caller == threading.get_ident()]
    for lock in _locks:
        lock._at_fork_reinit()


os.register_at_fork(
    before=_before_fork,
    after_in_parent=lambda: _forkers.remove(threading.get_ident()),
    after_in_child=_after_fork_in_child,
)
