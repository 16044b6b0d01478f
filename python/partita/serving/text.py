"""Turns tokens into text as they come. No text that has been given out is ever taken back."""

import codecs
from collections.abc import Sequence, Set

from partita.serving.tokenizer import Tokenizer

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


def overlap(text: str, sought: str) -> int:
    """The length of the longest end of `text` that more text could complete to `sought`."""
    start = text.find(sought[0], max(len(text) - len(sought) + 1, 0))
    while start >= 0 and not sought.startswith(text[start:]):
        start = text.find(sought[0], start + 1)
    return len(text) - start if start >= 0 else 0


class TextStream:
    """Holds back the start of a character, and whatever may turn out to start a stop string."""

    def __init__(
        self, tokenizer: Tokenizer, stops: Sequence[str], hidden: Set[int], continues: bool
    ) -> None:
        """Tokens in `hidden` add no text. A text that `continues` keeps its first space."""
        self._tokenizer, self._stops, self._hidden = tokenizer, stops, hidden
        self._decoder = _Utf8Decoder(errors="replace")
        self._held = ""
        self.is_at_start = not continues
        self.has_stopped = False
        self.given = 0
        """How many characters have been returned."""

    @property
    def length(self) -> int:
        """Where the next token's text begins."""
        return self.given + len(self._held)

    def add(self, token: int) -> str:
        if token in self._hidden:
            return ""
        piece = self._tokenizer.piece(token, self.is_at_start)
        self.is_at_start = False
        return self._release(self._decoder.decode(piece), is_last=False)

    def finish(self) -> str:
        if self.has_stopped:
            return ""
        return self._release(self._decoder.decode(b"", final=True), is_last=True)

    def _release(self, text: str, is_last: bool) -> str:
        if self._stops:
            text, self._held = self._held + text, ""
            if starts := [start for stop in self._stops if (start := text.find(stop)) >= 0]:
                text, self.has_stopped = text[: min(starts)], True
            elif not is_last and (held := max(overlap(text, stop) for stop in self._stops)):
                text, self._held = text[:-held], text[-held:]
        self.given += len(text)
        return text
