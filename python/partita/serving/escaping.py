"""Keeps a message's text from becoming control tokens, with which it could forge a turn.

A typed control token gets a `BREAK` inside it before the template sees it. The tokenizer drops that
once it has found the template's own tokens, and so spells the typed one as any other text.
"""

import itertools
import re
from collections.abc import Iterable
from typing import Any

from partita.serving.tokenizer import BREAK


def _any_start(words: list[str]) -> str:
    """Matches where one of the sorted words starts. As a trie, since there may be thousands."""
    if not words[0]:
        return ""
    if len(words) == 1:
        return re.escape(words[0])
    groups = itertools.groupby(words, lambda word: word[0])
    branches = [re.escape(first) + _any_start([x[1:] for x in own]) for first, own in groups]
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"


class Escaper:
    def __init__(self, tokens: Iterable[str]) -> None:
        words = sorted(tokens)
        self._pattern = re.compile(f"(?={_any_start(words)})(.)" if words else "(?!)(.)", re.DOTALL)

    def escape(self, value: Any) -> Any:
        """Takes anything that JSON can hold."""
        if isinstance(value, str):
            return self._pattern.sub(rf"\1{BREAK}", value.replace(BREAK, ""))
        if isinstance(value, dict):
            return {self.escape(key): self.escape(x) for key, x in value.items()}
        return [self.escape(x) for x in value] if isinstance(value, list) else value
