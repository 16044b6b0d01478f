"""What can be told of an object from its class alone."""

import collections
import functools
import types
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import torch

ATOMS = frozenset(
    {type(None), bool, int, float, complex, str, bytes, type(...), range}
    | {torch.dtype, torch.device, torch.layout, torch.memory_format}
)
"""Their instances never change, and hold nothing that does."""
CONTAINERS = (dict, list, set, collections.deque, tuple, frozenset)

_NATIVE_BASES = {object, *CONTAINERS, collections.OrderedDict, collections.defaultdict}
_NATIVE_BASES |= {types.SimpleNamespace, torch.Size, str, int, float}
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8

_Answer = TypeVar("_Answer")


def for_each_class(question: Callable[[type], _Answer]) -> Callable[[type], _Answer]:
    """Remembers answers without keeping a class alive, whose methods may close over weights."""
    answers: weakref.WeakKeyDictionary[type, _Answer] = weakref.WeakKeyDictionary()

    @functools.wraps(question)
    def answer(kind: type) -> _Answer:
        try:
            return answers[kind]
        except KeyError:
            return answers.setdefault(kind, question(kind))

    return answer


def is_mutable_class(kind: type) -> bool:
    return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


@for_each_class
def is_python_class(kind: type) -> bool:
    """Whether instances keep all of their state where Python can see it."""

    def is_native(base: type) -> bool:
        has_own_new = isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        return has_own_new or not is_mutable_class(base)

    return all(base in _NATIVE_BASES or not is_native(base) for base in kind.__mro__)


@for_each_class
def slots_of(kind: type) -> list[Any]:
    members = (member for base in kind.__mro__ for member in vars(base).values())
    slots = (member for member in members if type(member) is types.MemberDescriptorType)
    return [slot for slot in slots if slot.__name__ not in ("__dict__", "__weakref__")]
