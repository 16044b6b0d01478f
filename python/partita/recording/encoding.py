"""The arguments of operators as trees of plain data, which can be hashed, compared and stored."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import torch

from partita.recording.refusals import Declined

Tree: TypeAlias = Any
"""None, an int, a string, or a tag followed by trees. JSON turns its tuples into lists."""

_NAMED = (torch.dtype, torch.layout, torch.memory_format)
_BY_NAME = {str(x): x for x in vars(torch).values() if type(x) in _NAMED}
_NUMBER_TYPES = (bool, int, float, complex)  # As dtypes.
_BY_NAME |= {str(kind): kind for kind in _NUMBER_TYPES}

_BUILDERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "list": lambda *items: list(items),
    "shape": lambda *items: torch.Size(items),
    "dict": lambda *items: dict(zip(items[::2], items[1::2])),
    "struct": lambda name, *items: getattr(torch.return_types, name)(items),
    "slice": slice,
    "bool": bool,
    "float": float.fromhex,
    "complex": complex,
    "ellipsis": lambda: Ellipsis,
    "device": torch.device,
    "named": _BY_NAME.__getitem__,
}
_SEQUENCES: dict[type, str] = {tuple: "tuple", list: "list", torch.Size: "shape"}


def encode(value: Any, leaf: Callable[[Any], Tree]) -> Tree:
    """`leaf` takes what is not plain data, such as tensors."""
    kind = type(value)
    if value is None or kind is int or kind is str:
        return value
    if tag := _SEQUENCES.get(kind):
        return tag, *[encode(item, leaf) for item in value]
    if kind is bool:
        return "bool", int(value)
    if kind is float:  # As text, since 1.0 equals 1, 0.0 equals -0.0, and NaN equals nothing.
        return "float", value.hex()
    if kind in _NAMED or (kind is type and value in _NUMBER_TYPES):
        return "named", str(value)
    if isinstance(value, dict):
        return "dict", *[encode(item, leaf) for pair in value.items() for item in pair]
    if kind is slice:
        return "slice", *[encode(item, leaf) for item in (value.start, value.stop, value.step)]
    if kind is torch.device:
        return "device", str(value)
    if value is Ellipsis:
        return ("ellipsis",)
    if kind is complex:
        return "complex", encode(value.real, leaf), encode(value.imag, leaf)
    if kind.__module__ == "torch.return_types":
        return "struct", kind.__name__, *[encode(item, leaf) for item in value]
    if kind.__module__ == "torch.fx.immutable_collections":
        return encode(list(value), leaf)
    return leaf(value)


def decode(tree: Tree, leaves: Mapping[str, Callable[[Tree], Any]]) -> Any:
    """`leaves` has a function for each tag that `encode`'s leaves were given."""
    if not isinstance(tree, tuple | list):
        return tree
    if leaf := leaves.get(tree[0]):
        return leaf(tree[1])
    return _BUILDERS[tree[0]](*[decode(item, leaves) for item in tree[1:]])


def tagged(tree: Tree, tag: str) -> Iterator[Tree]:
    """What follows each occurrence of a tag."""
    if isinstance(tree, tuple | list):
        if tree[0] == tag:
            yield tree[1]
        else:
            for item in tree[1:]:
                yield from tagged(item, tag)


def as_tuples(data: Any) -> Any:
    """Makes a tree from JSON hashable again."""
    return tuple(map(as_tuples, data)) if isinstance(data, list | tuple) else data


def refuse(value: Any) -> Tree:
    raise Declined(f"an operator takes or gives a {type(value).__name__}")
