"""How a model spells its tool calls."""

import dataclasses
import re

# Stands for a call's id in a syntax. Mistral's templates demand nine letters or digits.
CALL_ID = "call00000"
TAG = re.compile(r"<[^<>\n]+>|\[[A-Z_]+\]")


@dataclasses.dataclass(frozen=True)
class Tagged:
    """Arguments as in `<parameter=city>Oslo</parameter>`. Strings have no quotes."""

    before_key: str
    before_value: str
    after_value: str


@dataclasses.dataclass(frozen=True)
class Quoted:
    """Arguments as in `{city:<q>Oslo<q>}`: JSON, but for its quotes and bare keys."""

    quote: str


@dataclasses.dataclass(frozen=True)
class Keywords:
    """Arguments as in Python: `(city="Oslo")`."""


Notation = Tagged | Quoted | Keywords


@dataclasses.dataclass(frozen=True)
class Syntax:
    """Calls are `before NAME after_name ARGUMENTS (between NAME after_name ARGUMENTS)* after`."""

    before: str
    after_name: str
    between: str | None
    """None if a reply holds at most one call."""
    after: str
    notation: Notation | None = None
    """None is JSON."""

    @property
    def marker(self) -> str:
        """What tells a call from text. It is empty if calls are bare JSON, and so a whole reply."""
        if tag := TAG.match(self.before):
            return tag[0]
        return "" if self.before[0] in "{[" else self.before

    def spells(self, token: str) -> bool:
        notation = dataclasses.astuple(self.notation) if self.notation else ()
        parts = (self.before, self.after_name, self.between or "", self.after, *notation)
        return any(token in part for part in parts)


# What a model is asked to use if its template has no syntax that can be read.
HERMES = Syntax(
    before='<tool_call>\n{"name": "',
    after_name='", "arguments": ',
    between='}\n</tool_call>\n<tool_call>\n{"name": "',
    after="}\n</tool_call>",
)


def loose_pattern(text: str) -> str:
    """Matches a part of a syntax with any spacing, and any id or number for a call."""
    words = re.findall(r"\w+|\S", text)
    return r"\s*".join(r"[\w-]+" if x == CALL_ID or x.isdigit() else re.escape(x) for x in words)
