"""Learns a model's syntax of calls from how its template renders made-up ones."""

import contextlib
import itertools
import json
import re
from collections.abc import Sequence
from typing import Any

from partita.serving.template import ChatTemplate, Json, TemplateError
from partita.serving.tools.reader import CallReader
from partita.serving.tools.syntax import CALL_ID, Keywords, Notation, Quoted, Syntax, Tagged

_NAMES = ("probe_first", "probe_second")
_WORDS = "probe_words"
_STRINGS = {"key_a": "value_a", "key_b": "value_b"}
_MIXED = {"key_a": "7 }), ", "key_c": 42, "key_d": [1, 2], "key_e": True}
_TYPES = {"a": "string", "b": "string", "c": "integer", "d": "array", "e": "boolean"}
_SCHEMA = {
    "type": "object",
    "properties": {f"key_{x}": {"type": kind, "description": x} for x, kind in _TYPES.items()},
    "required": [],
}
_TOOLS = [
    {"type": "function", "function": {"name": name, "description": "x", "parameters": _SCHEMA}}
    for name in _NAMES
]
_QUESTION = {"role": "user", "content": "question"}


def derive_syntax(template: ChatTemplate, ends: Sequence[str]) -> Syntax | None:
    """None unless the template shows the model its tools, and has calls that can be read back.

    `ends` are the texts of the tokens that end a reply.
    """
    with contextlib.suppress(TemplateError):
        if _NAMES[0] not in template.render([_QUESTION], _TOOLS):
            return None
    # Some templates refuse a second call, or leave it out.
    for count in (2, 1):
        with contextlib.suppress(TemplateError):
            syntax = _dissect(_render_calls(template, ends, _STRINGS, count), count)
            if syntax and _reads_back(syntax, _render_calls(template, ends, _MIXED, count), count):
                return syntax
    return None


def _shared_start(first: str, second: str) -> str:
    """Their common prefix, less a tag that it would cut."""
    shared = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second))
    return re.sub(r"(<[^<>\n]*|\[[A-Z_]*)\Z", "", "".join(x for x, _ in shared))


def _render_calls(template: ChatTemplate, ends: Sequence[str], arguments: Json, count: int) -> str:
    """What a reply of calls has in the place of another reply's words."""

    def render(**reply: Any) -> str:
        messages = [_QUESTION, {"role": "assistant", **reply}]
        return template.render(messages, _TOOLS, add_generation_prompt=False)

    calls = [
        {"id": CALL_ID, "type": "function", "function": {"name": name, "arguments": arguments}}
        for name in _NAMES[:count]
    ]
    opening, _, closing = render(content=_WORDS).partition(_WORDS)
    text = render(content="", tool_calls=calls)
    text = text.removeprefix(_shared_start(opening, text)).removesuffix(closing)
    for end in ends:
        text = text.partition(end)[0]
    return text.strip()


def _dissect(text: str, count: int) -> Syntax | None:
    landmarks = [x for name in _NAMES[:count] for x in (name, *sum(_STRINGS.items(), ()))]
    found = re.fullmatch("(.*?)" + "".join(f"{x}(.*?)" for x in landmarks), text, re.DOTALL)
    if not found or not found[1]:
        return None
    before, to_key, to_value, to_next_key, _, to_next_call = found.groups()[:6]
    after = found.groups()[-1]

    notation: Notation | None
    if to_key.rstrip().endswith('"') and "{" in to_key:
        notation, opening = None, to_key[to_key.rindex("{") :]
        closing = after[: after.find("}") + 1]
    elif to_key == "(" and to_value.startswith("="):
        notation, opening, closing = Keywords(), "(", after[: after.find(")") + 1]
    elif to_key.endswith("{") and (quote := to_value.removeprefix(":").strip()):
        notation, opening, closing = Quoted(quote), "{", quote + "}"
    else:
        closing = _shared_start(to_next_key, after)
        opening = to_next_key.removeprefix(closing).lstrip()
        notation = Tagged(opening, to_value, closing)
        if not (opening and closing.strip()):
            return None
    between = to_next_call.removeprefix(closing) if count > 1 else None
    after_name = to_key.removesuffix(opening)
    return Syntax(before, after_name, between, after.removeprefix(closing), notation)


def _reads_back(syntax: Syntax, text: str, count: int) -> bool:
    reader = CallReader(syntax, dict.fromkeys(_NAMES, _SCHEMA))
    (words, parts), (more_words, more_parts) = reader.add(text), reader.finish()
    parts += more_parts
    if words or more_words or tuple(x.name for x in parts if x.name) != _NAMES[:count]:
        return False
    arguments = ["".join(x.arguments for x in parts if x.index == i) for i in range(count)]
    try:
        return all(json.loads(x) == _MIXED for x in arguments)
    except ValueError:
        return False
