"""Gives imported IR names for people to read. They change nothing that the compiler sees."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable

from partita.importer.function import Function

# Each pattern steps over strings, in which `quoted` leaves no quotation mark.
_VALUE = re.compile(r'"[^"]*"|%\w+')
_SIZES = re.compile(r'"[^"]*"|#partita\.sizes<([^<>]*)>')
_DEFINITION = re.compile(
    r"^  (?P<value>%\d+)(?::\d+)? = \w+\.(?:(?:weight |read @)(?P<own>\S+)|(?P<op>\w+))"
    r".*?(?: loc\(#loc(?P<location>\d+)\))?$",
    re.MULTILINE,
)
_MODULE = re.compile(r'"([^"]*)"\(')


class _Namespace:
    def __init__(self, *reserved: str) -> None:
        self._taken = set(reserved)
        self._repeats = Counter[str]()

    def claim(self, wish: str) -> str:
        """`wish` as an identifier, with a number if that is taken."""
        name = stem = re.sub(r"^(?=[\d.]|$)|[^\w.]+", "_", wish, flags=re.ASCII)
        while name in self._taken:
            self._repeats[stem] += 1
            name = f"{stem}_{self._repeats[stem]}"
        self._taken.add(name)
        return name


def with_named_values(function: Function, arguments: Iterable[str]) -> Function:
    """Names a weight after itself, and another result after its module, or else its op."""
    wishes = {f"%arg{index}": name for index, name in enumerate(arguments)}
    modules = [match[1] if (match := _MODULE.match(text)) else "" for text in function.locations]
    for op in _DEFINITION.finditer(function.definition):
        module = op["location"] and modules[int(op["location"])]
        wishes[op["value"]] = op["own"].strip('"') if op["own"] else module or op["op"]

    # The arguments of regions have names already.
    values = {match for match in _VALUE.findall(function.definition) if match[0] == "%"}
    namespace = _Namespace(*(value[1:] for value in values - wishes.keys()))
    names = {value: f"%{namespace.claim(wish)}" for value, wish in wishes.items()}
    definition = _VALUE.sub(lambda match: names.get(match[0], match[0]), function.definition)
    return dataclasses.replace(function, definition=definition)


def with_named_sizes(module: str) -> str:
    """Gives each list of sizes an alias, as `#batch_length` for `#partita.sizes<batch, length>`."""
    namespace = _Namespace(*re.findall(r"^#(\w+) =", module, re.MULTILINE))
    aliases: dict[str, str] = {}

    def shorten(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        if match[0] not in aliases:
            wish = match[1].replace(" * ", "_x_").replace(" + ", "_plus_").replace(" - ", "_minus_")
            wish = "_".join(re.findall(r"\w+", wish))
            aliases[match[0]] = f"#{namespace.claim(wish if len(wish) <= 32 else 'sizes')}"
        return aliases[match[0]]

    body = _SIZES.sub(shorten, module)
    return "".join(f"{alias} = {sizes}\n" for sizes, alias in aliases.items()) + body
