"""Keeps a KeyboardInterrupt from falling between the changes that one call makes.

While Ctrl-C is held it still cancels a program that has changed nothing yet.
"""

import threading
from collections.abc import Callable
from typing import Any

from partita.native.runtime import library


def hold() -> None:
    """Call this within a `try` whose `finally` releases."""
    if threading.get_ident() == threading.main_thread().ident:
        library().partitaInterruptsHold()


def release() -> None:
    library().partitaInterruptsRelease()


def uninterrupted(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        try:
            hold()
            return function(*args)
        finally:
            release()

    return call
