"""Readers that translate a call's arguments into JSON while they arrive.

Each is given all the text that it has not yet taken. It returns more JSON and the text that is
left, and sets `is_done` at the end of the arguments.
"""

import ast
import contextlib
import json
import re
from typing import Any, Protocol

import pydantic_core

from partita.serving.tools.syntax import Keywords, Notation, Quoted, Tagged, loose_pattern


class Arguments(Protocol):
    is_done: bool

    def read(self, text: str) -> tuple[str, str]: ...


def _to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


class _JsonArguments:
    _SIGNIFICANT = re.compile(r'\\.?|["{}]', re.DOTALL)

    def __init__(self) -> None:
        self.is_done = self._is_in_string = False
        self._depth = 0

    def read(self, text: str) -> tuple[str, str]:
        for found in self._SIGNIFICANT.finditer(text):
            if found[0] == "\\":
                return text[:-1], "\\"
            if found[0] == '"':
                self._is_in_string = not self._is_in_string
            elif found[0] in "{}" and not self._is_in_string:
                self._depth += 1 if found[0] == "{" else -1
                if not self._depth:
                    self.is_done = True
                    return text[: found.end()], text[found.end() :]
        return text, ""


class _QuotedArguments:
    _WORD = re.compile(r"\s*([^{}\[\],:]*)([{}\[\],:])")

    def __init__(self, notation: Quoted) -> None:
        self.is_done, self._quote, self._depth = False, notation.quote, 0

    def read(self, text: str) -> tuple[str, str]:
        translated = ""
        while not self.is_done:
            if (start := text.lstrip()).startswith(self._quote):
                string, quote, rest = start.removeprefix(self._quote).partition(self._quote)
                if not quote:
                    break
                translated, text = translated + _to_json(string), rest
            elif found := self._WORD.match(text):
                word, sign = found[1].rstrip(), found[2]
                translated += (_to_json(word) if word and sign == ":" else word) + sign
                self._depth += (sign == "{") - (sign == "}")
                self.is_done, text = not self._depth, text[found.end() :]
            else:
                break
        return translated, text


class _KeywordArguments:
    _STRING = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
    _WHOLE = re.compile(rf"""\((?:[^"')]|{_STRING})*+\)""", re.DOTALL)
    _WORD = re.compile(rf"{_STRING}|\b(?:true|false|null)\b(?!\s*=)", re.DOTALL)

    def __init__(self) -> None:
        self.is_done = False

    def read(self, text: str) -> tuple[str, str]:
        if not (whole := self._WHOLE.match(text)):
            return "", text
        self.is_done = True
        try:
            call = ast.parse("f" + self._WORD.sub(self._as_python, whole[0]), mode="eval").body
            if isinstance(call, ast.Call) and not call.args:
                arguments = {x.arg: ast.literal_eval(x.value) for x in call.keywords}
                return _to_json(arguments), text[whole.end() :]
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            pass
        # As with JSON that a model gets wrong, the client sees what it wrote.
        return whole[0], text[whole.end() :]

    @staticmethod
    def _as_python(word: re.Match[str]) -> str:
        """Templates mix in JSON's constants, and leave line ends in strings."""
        constants = {"true": "True", "false": "False", "null": "None"}
        return constants.get(word[0]) or word[0].replace("\n", "\\n")


class _TaggedArguments:
    # Templates print values with Python's `str`.
    _CONSTANTS = (("True", True), ("False", False), ("None", None))

    def __init__(self, notation: Tagged, schema: dict[str, Any]) -> None:
        self.is_done, self._notation, self._is_first = False, notation, True
        self._properties = schema.get("properties")
        before_key, before_value = map(loose_pattern, (notation.before_key, notation.before_value))
        self._head = re.compile(rf"\s*{before_key}(.+?){before_value}")

    def read(self, text: str) -> tuple[str, str]:
        translated, notation = "", self._notation
        while head := self._head.match(text):
            value, end, rest = text[head.end() :].partition(notation.after_value.strip())
            if not end:
                return translated, text
            value = value.removeprefix(notation.before_value[len(notation.before_value.rstrip()) :])
            value = value.removesuffix(notation.after_value[: notation.after_value.index(end)])
            key = head[1].strip()
            translated += "{" if self._is_first else ", "
            translated += f"{_to_json(key)}: {_to_json(self._value(key, value))}"
            self._is_first, text = False, rest
        start, before_key = text.lstrip(), notation.before_key.strip()
        if not before_key.startswith(start[: len(before_key)]):
            self.is_done = True
            translated += "{}" if self._is_first else "}"
        return translated, text

    def _value(self, key: str, text: str) -> Any:
        """Only the schema tells `42` from `"42"`."""
        types = _types_of(self._properties.get(key) if isinstance(self._properties, dict) else None)
        is_null = "null" in types and text in ("null", "None")
        if "string" in types and not is_null:
            return text
        with contextlib.suppress(ValueError):
            return pydantic_core.from_json(text, allow_inf_nan=False)
        return dict(self._CONSTANTS).get(text.strip(), text)


def _types_of(schema: Any) -> list[Any]:
    if not isinstance(schema, dict):
        return []
    types = schema.get("type", [])
    options = schema.get("anyOf", schema.get("oneOf"))
    nested = [x for option in options for x in _types_of(option)] if type(options) is list else []
    return (types if isinstance(types, list) else [types]) + nested


def arguments_reader(notation: Notation | None, schema: dict[str, Any]) -> Arguments:
    if isinstance(notation, Tagged):
        return _TaggedArguments(notation, schema)
    if isinstance(notation, Keywords):
        return _KeywordArguments()
    return _QuotedArguments(notation) if notation else _JsonArguments()
