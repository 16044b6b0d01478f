"""The shapes of OpenAI's responses. A whole one is made of the same updates as its stream."""

import abc
import itertools
import secrets
import string
import time
from collections.abc import Iterable, Sequence
from typing import ClassVar

from partita.serving.generation import Score, Update
from partita.serving.template import Json
from partita.serving.tools.reader import CallPart
from partita.serving.tools.syntax import CALL_ID


def _merge(parts: Iterable[CallPart]) -> list[CallPart]:
    """One part for each call."""
    calls = []
    for index, group in itertools.groupby(parts, lambda part: part.index):
        own = list(group)
        calls.append(CallPart(index, own[0].name, "".join(part.arguments for part in own)))
    return calls


def _join(updates: Sequence[Update]) -> Update:
    calls = _merge(part for update in updates for part in update.calls)
    text = "".join(update.text for update in updates)
    scores = [score for update in updates for score in update.scores]
    return Update(updates[0].index, text, calls, scores, updates[-1].finish_reason)


def _spell(piece: bytes) -> str:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)


class Shape(abc.ABC):
    _ID_PREFIX: ClassVar[str]
    _WHOLE: ClassVar[str]
    _CHUNK: ClassVar[str]

    def __init__(self, model: str, has_logprobs: bool) -> None:
        id = f"{self._ID_PREFIX}-{secrets.token_hex(12)}"
        self._head = {"id": id, "created": int(time.time()), "model": model}
        self._has_logprobs = has_logprobs

    def whole(self, replies: Sequence[Sequence[Update]], usage: Json) -> Json:
        choices = [self._choice(_join(updates), is_chunk=False) for updates in replies]
        return {**self._head, "object": self._WHOLE, "choices": choices, "usage": usage}

    def chunk(self, update: Update) -> Json:
        return self._chunk([self._choice(update, is_chunk=True)])

    def usage_chunk(self, usage: Json) -> Json:
        return self._chunk([]) | {"usage": usage}

    def opening_chunks(self, replies: int) -> list[Json]:
        return []

    def _chunk(self, choices: list[Json]) -> Json:
        return {**self._head, "object": self._CHUNK, "choices": choices}

    def _choice(self, update: Update, is_chunk: bool) -> Json:
        return {
            "index": update.index,
            **self._content(update, is_chunk),
            "logprobs": self._logprobs(update.scores) if self._has_logprobs else None,
            "finish_reason": update.finish_reason,
        }

    @abc.abstractmethod
    def _content(self, update: Update, is_chunk: bool) -> Json: ...

    @abc.abstractmethod
    def _logprobs(self, scores: Sequence[Score]) -> Json: ...


class CompletionShape(Shape):
    _ID_PREFIX, _WHOLE, _CHUNK = "cmpl", "text_completion", "text_completion"

    def _content(self, update: Update, is_chunk: bool) -> Json:
        return {"text": update.text}

    def _logprobs(self, scores: Sequence[Score]) -> Json:
        likeliest = [[*x.alternatives, (x.piece, x.logprob)] for x in scores]
        return {
            "tokens": [_spell(x.piece) for x in scores],
            "token_logprobs": [x.logprob for x in scores],
            "top_logprobs": [{_spell(piece): value for piece, value in x} for x in likeliest],
            "text_offset": [x.offset for x in scores],
        }


class ChatShape(Shape):
    _ID_PREFIX, _WHOLE, _CHUNK = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def opening_chunks(self, replies: int) -> list[Json]:
        opening = {"delta": {"role": "assistant", "content": ""}, "finish_reason": None}
        return [self._chunk([{"index": i, "logprobs": None, **opening}]) for i in range(replies)]

    def _content(self, update: Update, is_chunk: bool) -> Json:
        if is_chunk:
            delta: Json = {"content": update.text} if update.text else {}
            if update.calls:
                delta["tool_calls"] = [{"index": x.index, **_call(x)} for x in _merge(update.calls)]
            return {"delta": delta}
        message: Json = {"role": "assistant", "content": update.text, "refusal": None}
        if update.calls:
            message |= {"content": update.text or None, "tool_calls": [*map(_call, update.calls)]}
        return {"message": message}

    def _logprobs(self, scores: Sequence[Score]) -> Json:
        def entry(piece: bytes, logprob: float) -> Json:
            return {"token": _spell(piece), "logprob": logprob, "bytes": list(piece)}

        content = [
            entry(x.piece, x.logprob) | {"top_logprobs": [entry(*y) for y in x.alternatives]}
            for x in scores
        ]
        return {"content": content, "refusal": None}


def _call(part: CallPart) -> Json:
    if part.name is None:
        return {"function": {"arguments": part.arguments}}
    id = "".join(secrets.choice(string.ascii_letters + string.digits) for _ in CALL_ID)
    function = {"name": part.name, "arguments": part.arguments}
    return {"id": id, "type": "function", "function": function}
