"""Generates from a decoder, for many requests at once."""

import contextlib
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self, Unpack

from partita.engine import saving
from partita.engine.loading import Loaded, load
from partita.engine.options import read_count
from partita.engine.reporting import CallCounts, Counts, EngineReport, make_report, read_counts
from partita.engine.request import Messenger, Request, Token
from partita.engine.settings import Settings, Template, read_integer, read_prompts
from partita.errors import BadRequest, Error, warn
from partita.native.engine import ALTERNATIVES, UNLIMITED, Finish, Metrics

__all__ = ["Engine", "EngineReport", "Metrics", "Request", "Settings", "Token"]

_CLOSED = "the engine is closed"


def _stop(loaded: Loaded) -> None:
    loaded.engine.stop()


class Engine:
    """Generates from a decoder. Any number of threads may use it at once.

    `source` is a transformers model, a hub name, a checkpoint's folder, a GGUF file or a saved
    engine. `draft` is "ngram", or such a source for a smaller model with the same tokenizer.
    The other options are in docs/engine.md.
    """

    def __init__(
        self,
        source: Any,
        dtype: Any = None,
        cache_tokens: int | None = None,
        *,
        draft: Any = None,
        max_running: int | None = None,
        max_queue: int | None = None,
        kept_tokens: int | None = None,
        **options: Any,
    ) -> None:
        limits = {"max_running": max_running, "max_queue": max_queue, "kept_tokens": kept_tokens}
        options |= {"dtype": dtype, "cache_tokens": cache_tokens}
        loaded = load(
            source,
            draft,
            {key: value for key, value in options.items() if value is not None},
            {key: read_count(key, value) for key, value in limits.items() if value is not None},
        )
        # Steps must end before the weights that they borrow are freed, at exit too.
        self._stop = weakref.finalize(self, _stop, loaded)
        self._parts: tuple[Loaded, Messenger] | None = loaded, Messenger(loaded.engine)
        counts = read_counts(loaded.engine)
        self._last_call = CallCounts(counts, counts, 0)
        self._final_report: EngineReport | None = None

        image = loaded.images[0]
        self.name = image.name
        self.vocabulary = loaded.engine.vocabulary
        self.context = loaded.engine.context
        """The most tokens of one request, its prompt included."""
        if cache_tokens is None and self.context < (options.get("context") or 0):
            warn(
                f"the cache holds only {self.context} tokens, so no request can reach the context "
                f"of {options['context']}; pass a larger cache_tokens, or --cache-tokens"
            )
        self.stop_tokens = tuple(x for x in image.stop_tokens if 0 <= x < self.vocabulary)
        """The model's own, which end a request that names none."""
        self.text_folder = image.text_folder
        """Holds the tokenizer and the chat template, if the model has them."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("an engine cannot be copied or pickled; `save` it, and open that folder")

    def _open_parts(self) -> tuple[Loaded, Messenger]:
        if (parts := self._parts) is None:
            raise Error(_CLOSED)
        return parts

    def _ready(self) -> Loaded:
        loaded, _ = self._open_parts()
        loaded.check_weights()
        return loaded

    def generate(
        self,
        prompts: Iterable[Any],
        max_new_tokens: int | None = None,
        **settings: Unpack[Settings],
    ) -> list[list[int]]:
        """Takes lists of token ids, and returns the new ids of each, with any stop token."""
        engine, template = (
            self._ready().engine,
            Template(max_new_tokens, settings, self.stop_tokens),
        )
        options = [template.for_prompt(prompt) for prompt in read_prompts(prompts)]
        before, requests = read_counts(engine), []
        try:
            requests = engine.submit(options)
            readings = []
            for request in requests:
                request.wait(UNLIMITED)
                readings.append(request.read())
        except BaseException:
            # The traceback may keep them alive for long.
            for request in requests:
                request.cancel()
            raise
        if any(reading.finish == Finish.CANCELLED for reading in readings):
            raise Error(_CLOSED)
        reused_tokens = sum(reading.reused_tokens for reading in readings)
        self._last_call = CallCounts(before, read_counts(engine), reused_tokens)
        return [reading.tokens for reading in readings]

    def stream(
        self, prompt: Any, max_new_tokens: int | None = None, **settings: Unpack[Settings]
    ) -> Iterator[int]:
        """Starts a request, and gives its new ids as they come. Dropping the iterator ends it."""
        before = read_counts(self._open_parts()[0].engine)
        return self._follow(self.submit(prompt, max_new_tokens, **settings), before)

    def _follow(self, request: Request, before: Counts) -> Iterator[int]:
        try:
            while tokens := request.read():
                yield from (token.id for token in tokens)
        finally:
            request.cancel()
            if parts := self._parts:
                after = read_counts(parts[0].engine)
                self._last_call = CallCounts(before, after, request.reused_tokens)
        if request.finish_reason == "cancelled":
            raise Error(_CLOSED)

    def submit(
        self,
        prompt: Any,
        max_new_tokens: int | None = None,
        *,
        logprobs: int | None = None,
        mask: Any = None,
        on_event: Callable[[], None] | None = None,
        event_tokens: int = 1,
        **settings: Unpack[Settings],
    ) -> Request:
        """Starts a request, and never waits.

        With `logprobs`, each token has its log-probability and that many alternatives. With a
        `mask` of the tokens that may come first, the request waits for `allow` after each token.
        Another thread calls `on_event` once for each `read`: when `event_tokens` are unread, when
        the request waits for a mask, or at its end.
        """
        engine, template = (
            self._ready().engine,
            Template(max_new_tokens, settings, self.stop_tokens),
        )
        if logprobs is not None and not 0 <= read_integer(logprobs, "logprobs") <= ALTERNATIVES:
            raise BadRequest(f"logprobs is {logprobs}, but must be from 0 to {ALTERNATIVES}")
        if on_event is not None and not callable(on_event):
            raise BadRequest(f"on_event must be a function, not {on_event!r}")
        if mask is not None:
            template.set_mask(mask)
        options = template.for_prompt(prompt)
        options.reportsLogProbabilities = logprobs is not None
        options.tokensPerNews = read_count("event_tokens", event_tokens)

        def start(tag: int) -> Request:
            options.tag = tag
            return Request(self, engine.submit([options])[0], logprobs, on_event)

        return self._open_parts()[1].follow(start) if on_event else start(0)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the programs, the weights, the tokenizer and the chat template."""
        if not isinstance(folder, str | os.PathLike) or not folder:
            raise Error(f"save needs the name of a folder, not {folder!r}")
        saving.save(self._ready(), Path(folder).expanduser())

    def report(self) -> EngineReport:
        """Tells of the steps that ran during the last `generate` or `stream`."""
        if self._final_report:
            return self._final_report
        return make_report(self._open_parts()[0], self._last_call)

    def metrics(self) -> Metrics:
        return self._open_parts()[0].engine.metrics()

    def close(self) -> None:
        """Cancels all requests, waits for the step in progress, and frees the model."""
        self._stop()
        with contextlib.suppress(Error):  # Another thread has closed it.
            self._final_report = self.report()
        self._parts = None
