"""Repeats in Python what a recorded call returned, and what it changed."""

import enum
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from partita.recording.arguments import blank_like, is_copyable, stores_of, tuple_like
from partita.recording.classes import ATOMS
from partita.recording.reach import Reach
from partita.recording.recorder import Recorder
from partita.recording.refusals import Declined
from partita.recording.sizes import StandIn
from partita.recording.symbols import Symbols
from partita.recording.watch import ABSENT, Change, Watch, assign, is_same, items_of

_UNCHANGING = (type, enum.Enum, types.BuiltinFunctionType)


@dataclass(slots=True)
class Scene:
    """The real things of one call."""

    inputs: Sequence[Tensor]
    results: Sequence[Tensor]
    objects: Sequence[Any]
    sizes: Sequence[int]
    made: dict[int, Any] = field(default_factory=dict)


Builder = Callable[[Scene], Any]


def snapshot(objects: Sequence[Any]) -> list[list[Any]]:
    return [[_contents(store) for store in stores_of(value)] for value in objects]


def _contents(store: Any) -> Any:
    return list.copy(store) if isinstance(store, list) else items_of(store)


class Outcome:
    def __init__(
        self, recorder: Recorder, symbols: Symbols, reach: Reach, objects: Sequence[Any]
    ) -> None:
        """`objects` are the copies of the arguments' objects that the call was given."""
        self._context: Any = recorder, symbols, reach
        self._objects = {id(value): at for at, value in enumerate(objects)}
        self._stores = {
            id(store): (at, index)
            for at, value in enumerate(objects)
            for index, store in enumerate(stores_of(value))
        }
        self._made: dict[int, Builder | None] = {}
        self._inputs: dict[int, int] = {}
        self.results: dict[int, int] = {}
        """The place among the results of each value that a program has to compute."""
        self._changed_objects: set[int] = set()
        self._changes_model = False
        self._effects: list[Callable[[Scene], None]] = []
        self._returned: Builder = lambda _: None

    def describe(
        self, returned: Any, objects: Sequence[Any], before: list[list[Any]], changes: list[Change]
    ) -> None:
        self._returned = self._builder(returned)
        for at, (value, olds) in enumerate(zip(objects, before)):
            for index, (store, old) in enumerate(zip(stores_of(value), olds)):
                self._describe_store(at, index, old, _contents(store))
        for table, key, _, new in changes:
            self._effects.append(_assigning(_constant(table), [(key, self._builder(new))]))
        self._context, self._changes_model = None, bool(changes)
        self._made.clear()

    def changes_shared(self, objects: Sequence[Any], watch: Watch) -> bool:
        """Whether the call changes an argument that the model also holds, or the other way round.

        The recording had a copy of that argument, which knew nothing of the original.
        """
        suspects = objects if self._changes_model else [objects[at] for at in self._changed_objects]
        return watch.holds_any(suspects)

    def repeat(self, scene: Scene) -> Any:
        returned = self._returned(scene)
        for effect in self._effects:
            effect(scene)
        return returned

    def _describe_store(self, at: int, index: int, old: Any, new: Any) -> None:
        def store(scene: Scene) -> Any:
            return stores_of(scene.objects[at])[index]

        if isinstance(old, list):
            if len(old) == len(new) and all(map(is_same, old, new)):
                return
            items = list(map(self._builder, new))
            self._effects.append(
                lambda scene: list.__setitem__(store(scene), slice(None), [x(scene) for x in items])
            )
        else:
            pairs = ((key, old.get(key, ABSENT), new.get(key, ABSENT)) for key in old | new)
            changed = [(key, self._builder(b)) for key, a, b in pairs if not is_same(a, b)]
            if not changed:
                return
            self._effects.append(_assigning(store, changed))
        self._changed_objects.add(at)

    def _builder(self, value: Any) -> Builder:
        recorder, symbols, reach = self._context
        kind = type(value)
        if kind in ATOMS or value is ABSENT:
            return _constant(value)
        if isinstance(value, StandIn):
            evaluate, convert = symbols.function(value.node._expr), value.node.pytype
            return lambda scene: convert(evaluate(*scene.sizes))
        if isinstance(value, Tensor):
            return self._tensor(value, recorder)
        if (at := self._objects.get(id(value))) is not None:
            return lambda scene: scene.objects[at]
        if id(value) in reach.seen or isinstance(value, _UNCHANGING):
            return _constant(value)
        if not is_copyable(kind) or id(value) in self._stores:
            raise Declined(f"the call leaves a new {kind.__name__} behind")
        if isinstance(value, tuple):
            items = list(map(self._builder, value))
            return lambda scene: tuple_like(kind, [item(scene) for item in items])
        if id(value) not in self._made:
            self._made[id(value)] = None
            self._made[id(value)] = self._object(value, len(self._made))
        if (builder := self._made[id(value)]) is None:
            raise Declined(f"the call makes a {kind.__name__} that refers to itself")
        return builder

    def _tensor(self, tensor: Tensor, recorder: Recorder) -> Builder:
        value = recorder.value_of(tensor)
        if value.requires_grad is None:
            if vars(tensor):
                raise Declined("the call gives a tensor attributes")
            place = self.results.setdefault(value.number, len(self.results))
            return lambda scene: scene.results[place]
        if len(self._inputs) != len(inputs := recorder.tape.inputs):
            self._inputs = {x.value: at for at, x in enumerate(inputs)}
        position = self._inputs[value.number]
        return lambda scene: scene.inputs[position]

    def _object(self, value: Any, number: int) -> Builder:
        kind, parts = type(value), []
        for contents in map(_contents, stores_of(value)):
            is_list = isinstance(contents, list)
            keys = None if is_list else list(map(self._builder, contents))
            parts.append(
                (keys, list(map(self._builder, contents if is_list else contents.values())))
            )

        def build(scene: Scene) -> Any:
            if number not in scene.made:
                scene.made[number] = new = blank_like(kind)
                for store, (keys, items) in zip(stores_of(new), parts):
                    if keys is None:
                        list.extend(store, [item(scene) for item in items])
                    for key, item in zip(keys or (), items):
                        assign(store, key(scene), item(scene))
            return scene.made[number]

        return build


def _constant(value: Any) -> Builder:
    return lambda _: value


def _assigning(store: Builder, items: Sequence[tuple[Any, Builder]]) -> Callable[[Scene], None]:
    def effect(scene: Scene) -> None:
        table = store(scene)
        for key, item in items:
            assign(table, key, item(scene))

    return effect
