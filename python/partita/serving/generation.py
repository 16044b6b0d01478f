"""Runs a job on the engine, and follows its replies on the event loop."""

import asyncio
import collections
import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable
from concurrent.futures import Executor
from typing import TYPE_CHECKING

from partita.serving.errors import ApiError
from partita.serving.jobs import Job
from partita.serving.text import TextStream
from partita.serving.tokenizer import Tokenizer
from partita.serving.tools.reader import CallPart

if TYPE_CHECKING:
    from partita.engine import Engine, Request, Token

# JSON has no infinity, and OpenAI gives this instead.
_IMPOSSIBLE = -9999.0
# Each wake takes a core from the kernels, and finds Python's caches cold.
_TOKENS_FOR_EACH_WAKE = 256


@dataclasses.dataclass
class Score:
    piece: bytes
    logprob: float
    alternatives: list[tuple[bytes, float]]
    offset: int
    """Of the token in the reply's text."""


@dataclasses.dataclass
class Update:
    """What one reply has gained."""

    index: int
    text: str = ""
    calls: list[CallPart] = dataclasses.field(default_factory=list)
    scores: list[Score] = dataclasses.field(default_factory=list)
    finish_reason: str | None = None


class Waker:
    """Passes calls from other threads to the event loop, which wakes once for a whole step."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._calls: collections.deque[Callable[[], None]] = collections.deque()
        self._is_due = False

    def call(self, function: Callable[[], None]) -> None:
        self._calls.append(function)
        if not self._is_due:
            self._is_due = True
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._run)

    def _run(self) -> None:
        self._is_due = False
        while self._calls:
            self._calls.popleft()()


@dataclasses.dataclass(frozen=True)
class Backend:
    engine: "Engine"
    tokenizer: Tokenizer
    waker: Waker
    mask_threads: Executor


def _finite(logprob: float) -> float:
    return logprob if math.isfinite(logprob) else _IMPOSSIBLE


class _Reply:
    def __init__(self, backend: Backend, job: Job, index: int, wake: Callable[[], None]) -> None:
        self._backend, self._job, self._index, self._wake = backend, job, index, wake
        self._text = TextStream(backend.tokenizer, job.stops, job.hidden, job.continues)
        self._calls = job.new_call_reader() if job.new_call_reader else None
        self._constraint = job.constraint.copy() if job.constraint else None
        self._failure: Exception | None = None
        prompt = job.prompts[index // job.copies]
        self._echo = prompt.echo
        # They wait for their text, so as not to give a stop string away.
        self._scores: collections.deque[Score] = collections.deque()
        self.token_count, self.is_finished = 0, False
        self.request: Request = backend.engine.submit(
            prompt.ids,
            logprobs=job.logprobs,
            mask=job.first_mask,
            on_event=wake,
            event_tokens=1 if job.needs_each_token else _TOKENS_FOR_EACH_WAKE,
            **job.keywords(index),
        )

    def advance(self) -> Update:
        if self._failure:
            raise self._failure
        update = Update(self._index, self._echo)
        self._echo = ""
        tokens = self.request.read(wait=False)
        reason = self.request.finish_reason
        for token in tokens:
            if not self._take(token, update):
                reason = "stop"
                break
        if reason == "cancelled":
            raise ApiError("the engine has stopped", status=503)
        if reason:
            self._finish(reason, update)
        elif tokens and self._constraint:
            self._backend.mask_threads.submit(self._allow_next, tokens[-1].id)
        while self._scores and self._scores[0].offset < self._text.given:
            update.scores.append(self._scores.popleft())
        if reason and not self._text.has_stopped:
            update.scores += self._scores
        return update

    def _take(self, token: "Token", update: Update) -> bool:
        """Returns whether the reply goes on."""
        self.token_count += 1
        if token.id in self._job.stop_tokens:
            return False
        if token.logprob is not None:
            piece = functools.partial(
                self._backend.tokenizer.piece, is_first=self._text.is_at_start
            )
            others = [(piece(id), _finite(logprob)) for id, logprob in token.alternatives]
            self._scores.append(
                Score(piece(token.id), _finite(token.logprob), others, self._text.length)
            )
        self._add(self._text.add(token.id), update)
        return not (self._text.has_stopped or (self._calls and self._calls.wants_no_more))

    def _add(self, text: str, update: Update) -> None:
        if self._calls:
            text, parts = self._calls.add(text)
            update.calls += parts
        update.text += text

    def _finish(self, reason: str, update: Update) -> None:
        self.is_finished = True
        self.request.cancel()
        self._add(self._text.finish(), update)
        if self._calls:
            text, parts = self._calls.finish()
            update.text += text
            update.calls += parts
            if reason == "stop" and self._calls.has_whole_calls:
                reason = "tool_calls"
        update.finish_reason = reason

    def _allow_next(self, taken: int) -> None:
        assert self._constraint
        try:
            self.request.allow(self._constraint.next_mask(taken))
        except Exception as error:
            self._failure = error
            self._wake()


class Generation:
    """Iterates over the updates of all replies. Leaving its context cancels the unfinished."""

    def __init__(self, backend: Backend, job: Job) -> None:
        self._backend, self._job = backend, job
        self._ready: asyncio.Queue[int] = asyncio.Queue()
        self._replies: list[_Reply] = []
        self._unfinished = len(job.prompts) * job.copies

    def __enter__(self) -> "Generation":
        try:
            for index in range(self._unfinished):
                announce = functools.partial(self._ready.put_nowait, index)
                wake = functools.partial(self._backend.waker.call, announce)
                self._replies.append(_Reply(self._backend, self._job, index, wake))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for reply in self._replies:
            reply.request.cancel()

    def __aiter__(self) -> "Generation":
        return self

    async def __anext__(self) -> Update:
        while self._unfinished:
            reply = self._replies[await self._ready.get()]
            if reply.is_finished:
                continue
            update = reply.advance()
            self._unfinished -= reply.is_finished
            if update.text or update.calls or update.scores or update.finish_reason:
                return update
        raise StopAsyncIteration

    def usage(self) -> dict[str, object]:
        """A prompt counts once, however many replies it has."""
        prompt = sum(len(x.ids) for x in self._job.prompts)
        completion = sum(x.token_count for x in self._replies)
        cached = sum(x.request.reused_tokens for x in self._replies[:: self._job.copies])
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
