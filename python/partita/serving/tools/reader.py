"""Separates a reply into text and tool calls while it arrives."""

import contextlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from partita.serving.text import overlap
from partita.serving.tools.arguments import Arguments, arguments_reader
from partita.serving.tools.syntax import Keywords, Syntax, Tagged, loose_pattern


@dataclass
class CallPart:
    """More of a call's arguments. Its first part has its name."""

    index: int
    name: str | None
    arguments: str


class CallReader:
    """Whatever only resembles a call, such as one of an unknown function, stays text."""

    def __init__(
        self,
        syntax: Syntax,
        schemas: Mapping[str, dict[str, Any]],
        is_forced: bool = False,
        is_single: bool = False,
    ) -> None:
        """`schemas` has each function's parameters. A forced reply holds nothing but calls."""
        self._syntax, self._schemas = syntax, schemas
        self._is_forced, self._is_single = is_forced, is_single
        self._marker, self._head = syntax.marker, _head_pattern(syntax, schemas)
        self._held, self._text = "", ""
        self._parts: list[CallPart] = []
        self._arguments: Arguments | None = None
        self._is_past_marker = self._is_plain = False
        self._count = 0

    @property
    def has_whole_calls(self) -> bool:
        return self._count > 0 and self._arguments is None

    @property
    def wants_no_more(self) -> bool:
        return self._is_single and self.has_whole_calls

    def add(self, text: str) -> tuple[str, list[CallPart]]:
        if self._is_plain:
            return text, []
        self._held += text
        if not self._is_past_marker:
            self._seek_marker()
        while self._is_past_marker and not self.wants_no_more:
            if not (self._read_arguments() if self._arguments else self._read_head()):
                break
        return self._take()

    def finish(self) -> tuple[str, list[CallPart]]:
        if not self._is_past_marker:
            self._text += "" if self._is_forced else self._held
        elif self._arguments is None and not self.wants_no_more:
            self._settle(self._held)
        self._held = ""
        return self._take()

    def _take(self) -> tuple[str, list[CallPart]]:
        taken, self._text, self._parts = (self._text, self._parts), "", []
        return taken

    def _seek_marker(self) -> None:
        if self._marker:
            start = self._held.find(self._marker)
            self._is_past_marker = start >= 0
            if start < 0:
                start = len(self._held) - overlap(self._held, self._marker)
            # The space before a call belongs to it.
            self._text = self._held[:start].rstrip()
            self._held = self._held[len(self._text) :]
        elif first := self._held.lstrip()[:1]:
            self._is_past_marker = first == self._syntax.before[0]
            if not self._is_past_marker:
                self._text, self._held, self._is_plain = self._held, "", True

    def _read_head(self) -> bool:
        if self._marker or self._count:
            head = self._head.search(self._held)
        else:
            head = self._head.match(self._held, len(self._held) - len(self._held.lstrip()))
        if not head:
            return False
        self._settle(self._held[: head.start()].rstrip())
        if self.wants_no_more:
            return False
        self._held = self._held[head.end() :]
        self._arguments = arguments_reader(self._syntax.notation, self._schemas[head["name"]])
        self._start_call(head["name"], "")
        return True

    def _start_call(self, name: str, arguments: str) -> None:
        self._parts.append(CallPart(self._count, name, arguments))
        self._count += 1

    def _read_arguments(self) -> bool:
        assert self._arguments
        more, self._held = self._arguments.read(self._held)
        if more:
            self._parts.append(CallPart(self._count - 1, None, more))
        if self._arguments.is_done:
            self._arguments = None
        return self._arguments is None

    def _settle(self, text: str) -> None:
        """Decides on text that no call's head begins."""
        if self._is_forced:
            return
        if self._count:
            text = self._without_closing(text)
        while not self.wants_no_more and (found := self._reordered_call(text)):
            name, arguments, rest = found
            self._start_call(name, json.dumps(arguments, ensure_ascii=False))
            text = self._without_closing("}" + rest)
        self._text += text

    def _without_closing(self, text: str) -> str:
        after, between = self._syntax.after, self._syntax.between or ""
        squeezed = "".join(text.split())
        is_cut_short = any("".join(x.split()).startswith(squeezed) for x in (after, between))
        if is_cut_short or not squeezed.strip("}],;"):
            return ""
        rest = re.sub(rf"^\s*{loose_pattern(after)}", "", text)
        return rest if rest.strip() else ""

    def _reordered_call(self, text: str) -> tuple[str, Any, str] | None:
        """Models also write a call's JSON with other members, or with its name last."""
        start = text.find("{")
        if start < 0 or text[:start].replace(self._marker, "", 1).strip("[},; \n"):
            return None
        with contextlib.suppress(ValueError, RecursionError):
            call, end = json.JSONDecoder().raw_decode(text, start)
            name, arguments = call.get("name"), call.get("arguments", call.get("parameters", {}))
            if isinstance(name, str) and name in self._schemas and isinstance(arguments, dict):
                return name, arguments, text[end:]
        return None


def _head_pattern(syntax: Syntax, schemas: Mapping[str, Any]) -> re.Pattern[str]:
    """Matches all that leads up to a call's arguments."""
    leads = "|".join(loose_pattern(lead) for lead in (syntax.between, syntax.before) if lead)
    names = "|".join(map(re.escape, schemas))
    if isinstance(syntax.notation, Tagged):
        rest = rf"\s*{loose_pattern(syntax.after_name)}"
    elif isinstance(syntax.notation, Keywords):
        rest = r"(?=\()"
    else:
        # Models vary what follows the name, as with "arguments" and "parameters".
        rest = r'[^{}]{0,100}(?<!")(?=\{)'
    return re.compile(rf"(?:{leads})\s*(?P<name>{names})(?=[^\w.-]){rest}")
