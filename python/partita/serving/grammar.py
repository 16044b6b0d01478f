"""Confines a reply to a JSON schema or to tool calls, with llguidance."""

import functools
import json
import re
import threading
from collections.abc import Iterable, Mapping

from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from partita.serving.errors import ApiError
from partita.serving.template import Json
from partita.serving.tokenizer import Tokenizer
from partita.serving.tools.syntax import Syntax

# With free spacing, a weak model may write nothing but space.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_ANY_TEXT = "/(?s:.*)/"


class Constraint:
    """Follows one reply. Its methods may take long, and let other threads run."""

    def __init__(self, matcher: LLMatcher, mask_bytes: int, param: str) -> None:
        self._matcher, self._mask_bytes, self._param = matcher, mask_bytes, param

    def copy(self) -> "Constraint":
        return Constraint(self._matcher.deep_copy(), self._mask_bytes, self._param)

    def next_mask(self, taken: int | None = None) -> bytes:
        if taken is not None:
            self._matcher.consume_token(taken)
        mask = self._matcher.compute_bitmask()
        if self._matcher.is_error():
            reason = self._matcher.get_error().partition("\n")[0][:500]
            raise ApiError(f"the schema in {self._param} cannot be enforced: {reason}", self._param)
        # llguidance counts one token more, which may take a word of its own.
        return mask[: self._mask_bytes]


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _json(schema: Json) -> str:
    return f"%json {json.dumps(schema | {'x-guidance': _SPACING}, ensure_ascii=False)}"


class Grammars:
    def __init__(self, tokenizer: Tokenizer, vocabulary: int, ends: Iterable[int]) -> None:
        self._tokenizer, self._size, self._ends = tokenizer, vocabulary, sorted(ends)
        self._lock = threading.Lock()
        self._indexed: LLTokenizer | None = None

    def for_json(self, schema: Json) -> Constraint:
        return self._compile([f"start: {_json(schema)}"], "response_format")

    def for_calls(self, syntax: Syntax, schemas: Mapping[str, Json], is_single: bool) -> Constraint:
        rules = [f"start: {self._literal(syntax.before)} calls"]
        return self._compile(rules + self._call_rules(syntax, schemas, is_single), "tools")

    def for_calls_or_answer(
        self, syntax: Syntax, schemas: Mapping[str, Json], is_single: bool, answer: Json | None
    ) -> Constraint:
        """The answer follows its schema if it has one. Otherwise it is text, up to any calls."""
        opening = self._literal(syntax.before)
        if answer is not None:
            rules = [f"start: {opening} calls | answer", f"answer: {_json(answer)}"]
        elif not syntax.marker:
            text = rf"/\s*[^\s\{syntax.before[0]}](?s:.*)/"
            rules = [f"start: {opening} calls | TEXT?", f"TEXT: {text}"]
        else:
            rules = self._text_rules(syntax)
        param = "tools" if answer is None else "tools or response_format"
        return self._compile(rules + self._call_rules(syntax, schemas, is_single), param)

    def _text_rules(self, syntax: Syntax) -> list[str]:
        marker, rest = syntax.marker, syntax.before.removeprefix(syntax.marker)
        atoms = self._atoms
        # Such as `<think>`, which no pattern of text matches.
        visible = [
            id for x, id in atoms.items() if id not in self._tokenizer.special and x != marker
        ]
        lead = f"(TEXT? <[{','.join(map(str, visible))}]>)*" if visible else ""
        marked = f"{_ANY_TEXT} {_string(marker)}"
        if marker in atoms:
            return [
                f"start: {lead} TEXT? ({self._literal(syntax.before)} calls)?",
                f"TEXT: {_ANY_TEXT} & ~({marked} {_ANY_TEXT})",
            ]
        return [
            f"start: {lead} (TEXT? | marked {self._literal(rest)} calls)",
            f"marked[lazy]: {marked}",
            f"TEXT: {_ANY_TEXT}",
        ]

    def _call_rules(
        self, syntax: Syntax, schemas: Mapping[str, Json], is_single: bool
    ) -> list[str]:
        more = "" if is_single or not syntax.between else f"({self._literal(syntax.between)} call)*"
        heads = [self._literal(name + syntax.after_name) for name in schemas]
        return [
            f"calls: call {more} {self._literal(syntax.after)}",
            "call: " + " | ".join(f"{head} arguments_{i}" for i, head in enumerate(heads)),
            *(f"arguments_{i}: {_json(schema)}" for i, schema in enumerate(schemas.values())),
        ]

    @functools.cached_property
    def _atoms(self) -> dict[str, int]:
        """The tokens that a grammar must name by their id."""
        index = self._index()
        added = self._tokenizer.added.items()
        return {text: id for text, id in added if id < self._size and index.is_special_token(id)}

    def _literal(self, text: str) -> str:
        atoms = {atom: id for atom, id in self._atoms.items() if atom in text}
        longest_first = "|".join(map(re.escape, sorted(atoms, key=len, reverse=True)))
        parts = re.split(f"({longest_first})", text) if atoms else [text]
        return " ".join(f"<[{atoms[x]}]>" if x in atoms else _string(x) for x in parts if x)

    def _index(self) -> LLTokenizer:
        """Takes a while, so it waits for the first request that needs it."""
        if not self._ends:
            raise ApiError("the model has no token that ends a reply, so no grammar can end one")
        with self._lock:
            if self._indexed is None:
                try:
                    self._indexed = LLTokenizer(self._tokenizer.to_json(), self._size, self._ends)
                except ValueError as error:
                    raise ApiError(f"the model's tokenizer takes no grammar: {error}") from None
            return self._indexed

    def _compile(self, rules: list[str], param: str) -> Constraint:
        limits = LLParserLimits(verbose_errors=False)
        grammar = LLMatcher.grammar_from_lark("\n".join(rules))
        matcher = LLMatcher(self._index(), grammar, log_level=0, limits=limits)
        return Constraint(matcher, 4 * -(-self._size // 32), param)
