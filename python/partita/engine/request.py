"""A request in progress, for callers that want more than its tokens."""

import itertools
import threading
import traceback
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
        self,
        engine: object,
        handle: native.Request,
        logprobs: int | None,
        on_event: Callable[[], None] | None,
    ) -> None:
        """It keeps `engine` alive until its end."""
        self._engine, self._handle, self._logprobs = engine, handle, logprobs
        self.on_event = on_event
        self.finish_reason: str | None = None
        """"stop", "length" or "cancelled", from the `read` that finds the end."""
        self.reused_tokens = 0

    def read(self, wait: bool = True) -> list[Token]:
        """Returns the new tokens. If it waits, there are none only at the end."""
        if wait:
            self._handle.wait(1)
        reading = self._handle.read(with_probabilities=self._logprobs is not None)
        self.reused_tokens = reading.reused_tokens
        if reading.finish:
            self.finish_reason, self._engine = reading.finish.name.lower(), None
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
        self._requests = weakref.WeakValueDictionary[int, Request]()
        self._lock, self._is_started = forking.new_lock(), False

    def follow(self, submit: Callable[[int], Request]) -> Request:
        """Gives `submit` the tag for its request."""
        # News of the request must wait until it is listed.
        with self._lock:
            tag = next(self._tags)
            self._requests[tag] = request = submit(tag)
            if not self._is_started:
                threading.Thread(target=self._run, name="partita-events", daemon=True).start()
                self._is_started = True
        return request

    def _run(self) -> None:
        while tags := self._engine.wait_for_news():
            for tag in tags:
                self._tell(tag)

    def _tell(self, tag: int) -> None:
        with self._lock:
            request = self._requests.get(tag)
        try:
            if request and request.on_event:
                request.on_event()
        except Exception:
            traceback.print_exc()
