"""Remembers Python objects as they were: to undo a recording, and to tell if it still holds.

A steady call reads a version for each dictionary, and runs no Python for any of them.
"""

import collections
import contextlib
import gc
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch._C._dynamo.guards import dict_version

from partita.recording.refusals import Declined
from partita.sharded.tensor import OWN_ATTRIBUTES

ABSENT: Any = type("Absent", (), {"__repr__": lambda _: "nothing"})()

# The prefixes of what Partita and Dynamo note on tensors, and no model reads.
_NOTES = ("_partita", "_dynamo", "_has_dynamo")
_VALUES = (bool, int, str, bytes, type(None))


class Change(NamedTuple):
    table: dict[Any, Any]
    key: Any
    old: Any
    new: Any


class _SomeTensor:
    """Stands for a tensor, which a watch must not keep alive. Another may take its place."""

    def __init__(self, tensor: Tensor) -> None:
        self.attributes = vars(tensor)


def is_same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    return bool(a.hex() == b.hex() if type(a) is float else type(a) in _VALUES and a == b)


def _base_of(table: dict[Any, Any]) -> Any:
    return collections.OrderedDict if isinstance(table, collections.OrderedDict) else dict


def assign(table: dict[Any, Any], key: Any, value: Any) -> None:
    """Bypasses the methods of a subclass, whose effects have been recorded too."""
    if value is ABSENT:
        if dict.__contains__(table, key):
            _base_of(table).__delitem__(table, key)
    else:
        _base_of(table).__setitem__(table, key, value)


def items_of(table: dict[Any, Any]) -> dict[Any, Any]:
    return table.copy() if type(table) is dict else dict(_base_of(table).items(table))


def _without_notes(attributes: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in attributes.items()
        if name not in OWN_ATTRIBUTES and not name.startswith(_NOTES)
    }


class _Table:
    """A dictionary, or some of its keys."""

    __slots__ = ("contents", "is_of_tensor", "is_whole", "target", "version")

    def __init__(self, target: dict[Any, Any]) -> None:
        self.target, self.version = target, dict_version(target)
        self.contents: dict[Any, Any] = {}
        self.is_whole = self.is_of_tensor = False

    @property
    def was_empty(self) -> bool:
        is_plain = type(self.target) in (dict, collections.OrderedDict) and not self.is_of_tensor
        return is_plain and self.is_whole and not self.contents

    def current(self) -> dict[Any, Any]:
        if self.is_of_tensor:
            return _without_notes(self.target)
        if self.is_whole:
            return items_of(self.target)
        return {key: self.target.get(key, ABSENT) for key in self.contents}

    def changes(self) -> Iterable[Change]:
        now, then = self.current(), self.contents
        for key in {**then, **now}:
            if not is_same(old := then.get(key, ABSENT), new := now.get(key, ABSENT)):
                yield Change(self.target, key, old, new)


class Watch:
    def __init__(self) -> None:
        self.classes: dict[int, type] = {}
        """By the id of its dictionary."""
        self._tables: dict[int, _Table] = {}
        self._holders: list[Any] = []
        self._held: list[Any] = []
        self._undo: list[Callable[[], None]] = []
        self._objects: list[Any] = []
        self._types: list[type] = []
        self._owners: list[Any] = []
        self._attributes: list[dict[str, Any]] = []
        self._probes: list[Callable[[], Any]] = []
        self._answers: list[Any] = []
        self._targets: list[dict[Any, Any]] = []
        self._versions: list[int] = []

    # Each of these returns what is newly watched.

    def _table(self, target: dict[Any, Any]) -> _Table:
        if (table := self._tables.get(id(target))) is None:
            table = self._tables[id(target)] = _Table(target)
        return table

    def add_dict(self, target: dict[Any, Any]) -> Iterable[tuple[Any, Any]]:
        table = self._table(target)
        table.is_whole = True
        contents = table.current() | table.contents
        table.contents = {key: value for key, value in contents.items() if value is not ABSENT}
        return list(table.contents.items())

    def add_names(self, scope: dict[str, Any], names: Iterable[str]) -> Iterable[tuple[str, Any]]:
        table = self._table(scope)
        if not table.is_whole:
            table.contents = {name: scope.get(name, ABSENT) for name in names} | table.contents
        found = ((name, table.contents.get(name, ABSENT)) for name in names)
        return [pair for pair in found if pair[1] is not ABSENT]

    def add_tensor(self, tensor: Tensor) -> Iterable[tuple[str, Any]]:
        self._table(vars(tensor)).is_of_tensor = True
        return self.add_dict(vars(tensor))

    def _add_holder(self, holder: Any) -> None:
        # The tuple keeps the items of one holder apart from those of the next.
        self._holders += (pair := (holder, (ABSENT,)))
        self._held += gc.get_referents(*pair)

    def add_sequence(self, sequence: Any) -> None:
        self._add_holder(sequence)
        base: Any = next(x for x in (list, set, collections.deque) if isinstance(sequence, x))
        items, fill = list(base.__iter__(sequence)), set.update if base is set else base.extend

        def undo() -> None:
            now = list(base.__iter__(sequence))
            if len(now) != len(items) or not all(map(operator.is_, now, items)):
                base.clear(sequence)
                fill(sequence, items)

        self._undo.append(undo)

    def add_slots(self, holder: Any, slots: Sequence[Any]) -> list[Any]:
        def read(slot: Any) -> Any:
            with contextlib.suppress(AttributeError, ValueError):
                return slot.__get__(holder)
            return ABSENT

        def undo() -> None:
            for slot, value in zip(slots, values):
                if read(slot) is not value:
                    slot.__delete__(holder) if value is ABSENT else slot.__set__(holder, value)

        values = list(map(read, slots))
        self._add_holder(holder)
        self._undo.append(undo)
        return [value for value in values if value is not ABSENT]

    def add_function(self, function: Any) -> None:
        # Both are made on first use, which would look like a change.
        vars(function), function.__annotations__
        self._add_holder(function)

    def add_type(self, value: Any) -> None:
        self._objects.append(value)
        self._types.append(type(value))

    def add_attributes(self, value: Any, attributes: dict[str, Any]) -> None:
        """Notices if the object is given another `__dict__`."""
        self._owners.append(value)
        self._attributes.append(attributes)

    def add_probe(self, probe: Callable[[], Any]) -> None:
        self._probes.append(probe)
        self._answers.append(probe())

    # After the recording.

    def undo(self) -> list[Change]:
        """Puts everything back. Raises Declined if more than dictionaries has changed."""
        tables = [x for x in self._tables.values() if dict_version(x.target) != x.version]
        changes = [change for table in tables for change in table.changes()]
        for table, key, old, _ in changes:
            if (owner := self.classes.get(id(table))) is None:
                assign(table, key, old)
            elif old is ABSENT:
                type.__delattr__(owner, key)
            else:
                type.__setattr__(owner, key, old)
        problem = self._other_change()
        if problem:
            for undo in self._undo:
                undo()
        if problem or any(id(change.table) in self.classes for change in changes):
            raise Declined(f"the call changes {problem or 'a class'}")
        return changes

    def seal(self) -> None:
        """Readies it for `difference`."""
        self._undo.clear()
        for table in self._tables.values():
            for key, value in table.contents.items():
                if isinstance(value, Tensor):
                    table.contents[key] = _SomeTensor(value)
        self._ids = {*self._tables, *map(id, self._objects), *map(id, self._holders)}
        # Most are tables of hooks, and it is quicker to ask if they are still empty.
        self._empty = [table.target for table in self._tables.values() if table.was_empty]
        skipped = set(map(id, self._empty))
        self._ordered = [x for at, x in self._tables.items() if at not in skipped]
        self._places = {id(table.target): at for at, table in enumerate(self._ordered)}
        self._targets = [table.target for table in self._ordered]
        self._versions = [table.version for table in self._ordered]
        self._tables = {}

    def holds_any(self, objects: Iterable[Any]) -> bool:
        return not self._ids.isdisjoint(map(id, objects))

    # In each call.

    def _other_change(self) -> str | None:
        held = gc.get_referents(*self._holders)
        is_identical = len(held) == len(self._held) and all(map(operator.is_, held, self._held))
        if not is_identical and not (
            len(held) == len(self._held) and all(map(is_same, held, self._held))
        ):
            return "a list, a set or a function's variable"
        if list(map(type, self._objects)) != self._types:
            return "the class of an object"
        if not all(map(operator.is_, map(vars, self._owners), self._attributes)):
            return "the attributes of an object"
        answers = list(map(operator.call, self._probes))
        return None if all(map(is_same, answers, self._answers)) else "a setting"

    def difference(self) -> Change | str | None:
        """Something that is not as it was."""
        if any(self._empty):
            table = next(filter(None, self._empty), {})
            return Change(table, "a hook or an attribute", ABSENT, None)
        versions = list(map(dict_version, self._targets))
        if versions != self._versions:
            differs = map(operator.ne, versions, self._versions)
            for at in [at for at, has_changed in enumerate(differs) if has_changed]:
                if change := self._compare(self._ordered[at]):
                    return change
                self._versions[at] = dict_version(self._targets[at])
        return self._other_change()

    def _compare(self, table: _Table) -> Change | str | None:
        for change in table.changes():
            old, new = change.old, change.new
            if not (isinstance(old, _SomeTensor) and isinstance(new, Tensor)):
                return change
            if vars(new) is old.attributes:
                continue
            at = self._places.get(id(old.attributes))
            if _without_notes(vars(new)) or (at is not None and self._ordered[at].contents):
                return change
            if at is not None:
                self._places[id(vars(new))] = self._places.pop(id(old.attributes))
                self._targets[at] = self._ordered[at].target = vars(new)
                self._versions[at] = dict_version(vars(new))
            old.attributes = vars(new)
        is_reordered = table.is_whole and list(table.current()) != list(table.contents)
        return "the order of a dictionary" if is_reordered else None
