"""A request in progress, for callers that want more than its tokens."""

import itertools
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from partita import forking
from partita.engine.settings import read_mask
from partita.native import engine as native


class Token(NamedTuple):
    id: int
    logprob: float | None
    alternatives: list[tuple[int, float]]
    """The likeliest tokens and their log-probabilities, in falling order."""


class Request:
    """Dropping it cancels it."""

    def __init__(
        self, handle: native.Request, logprobs: int | None, at_end: Callable[[], None]
    ) -> None:
        """`at_end` keeps the engine alive until then."""
        self._handle, self._logprobs = handle, logprobs
        self._at_end: Callable[[], None] | None = at_end
        self.finish_reason: str | None = None
        """"stop", "length" or "cancelled", from the `read` that finds the end."""
        self.reused_tokens = 0

    def read(self, wait: bool = True) -> list[Token]:
        """Returns the new tokens. If it waits, there are none only at the end."""
        if wait:
            self._handle.wait(1)
        reading = self._handle.read(with_probabilities=self._logprobs is not None)
        self.reused_tokens = reading.reused_tokens
        if reading.finish and (at_end := self._at_end):
            self._at_end = None
            at_end()
            self.finish_reason = reading.finish.name.lower()
        if self._logprobs is None:
            return [Token(token, None, []) for token in reading.tokens]
        return list(map(self._with_probabilities, reading.tokens, reading.log_probabilities))

    def _with_probabilities(self, token: int, row: native.LogProbabilities) -> Token:
        pairs = zip(row.likeliest[: self._logprobs], row.alternatives)
        return Token(token, row.chosen, [pair for pair in pairs if pair[0] >= 0])

    def allow(self, mask: Any) -> None:
        """Gives a request with a mask the one for its next token."""
        words = read_mask(mask)
        self._handle.allow(*words.buffer_info())

    def cancel(self) -> None:
        self._handle.cancel()


class Messenger:
    """Calls the requests' `on_event` on a thread of its own, so that no step waits for Python."""

    def __init__(self, engine: native.Engine) -> None:
        self._engine, self._tags = engine, itertools.count(1)
        self._callbacks: dict[int, Callable[[], None]] = {}
        self._requests: weakref.WeakValueDictionary[int, native.Request]
        self._lock, self._is_started = forking.new_lock(), False
