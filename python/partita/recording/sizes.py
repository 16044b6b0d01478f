"""What the model's Python gets in the place of a size that varies.

It passes for an int. A comparison gives a plain bool, and is noted as a condition of the recording.
"""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import sympy
import torch

from partita.recording.encoding import Tree, decode, encode
from partita.recording.refusals import NeedsValues
from partita.recording.symbols import Symbols

_COMPARISONS = {
    "eq": sympy.Eq,
    "ne": sympy.Ne,
    "lt": sympy.Lt,
    "le": sympy.Le,
    "gt": sympy.Gt,
    "ge": sympy.Ge,
}
_BINARY = ("add", "sub", "mul", "floordiv", "truediv", "mod", "pow", "lshift", "rshift")
_UNARY: dict[str, Callable[[Any], Any]] = {
    "neg": operator.neg,
    "pos": operator.pos,
    "abs": abs,
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
}
_CONVERSIONS = ("index", "int", "float", "complex", "hash", "str", "repr", "format", "round")


class Sizes:
    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self.conditions: dict[Any, None] = {}
        self.needed: set[int] = set()
        """The symbols whose values Python has asked for."""
        self.leaves: dict[str, Callable[[Tree], Any]] = {"size": self._stand_in}
        self._stand_ins: dict[Tree, Any] = {}
        self._results: dict[Any, Any] = {}

    def _stand_in(self, tagged: Tree) -> Any:
        if tagged not in self._stand_ins:
            scalar = self.symbols.leaves["size"](tagged)
            if isinstance(scalar, torch.SymBool):
                scalar = self._decide(scalar.node.expr)
            elif isinstance(scalar, torch.SymInt | torch.SymFloat):
                scalar = (Size if isinstance(scalar, torch.SymInt) else Real)(scalar.node)
                vars(scalar).update(tree=("size", tagged), sizes=self)
            self._stand_ins[tagged] = scalar
        return self._stand_ins[tagged]

    def _decide(self, condition: Any) -> bool:
        holds = bool(self.symbols.evaluate(condition) if condition.free_symbols else condition)
        if condition.free_symbols:
            self.conditions[condition if holds else sympy.Not(condition)] = None
        return holds

    def apply(self, function: Any, *operands: Any) -> Any:
        """Remembers results, as each layer of a model repeats the same slow algebra."""
        if not all(isinstance(operand, int | float) for operand in operands):
            return NotImplemented
        observer = sys.getprofile()
        sys.setprofile(None)
        try:
            trees = [encode(operand, _tree_of) for operand in operands]
            if (key := (function, *trees)) not in self._results:
                self._results[key] = self._compute(function, trees)
            return self._results[key]
        finally:
            sys.setprofile(observer)

    def _compute(self, function: Any, trees: list[Tree]) -> Any:
        scalars = [decode(tree, self.symbols.leaves) for tree in trees]
        if function in _COMPARISONS.values():
            sides = (x.node.expr if hasattr(x, "node") else x + 0 for x in scalars)
            return self._decide(function(*sides))
        return decode(encode(function(*scalars), self.symbols.encode_scalar), self.leaves)

    def need_value(self, size: Any) -> NoReturn:
        self.needed |= self.symbols.numbers_in([size.node._expr])
        raise NeedsValues(self.needed)


def _tree_of(number: Any) -> Tree:
    if isinstance(number, StandIn):
        return number.tree
    return encode(int(number) if isinstance(number, int) else float(number), _tree_of)


class StandIn:
    """PyTorch's argument parser takes it for a symbol, and `isinstance` also for a number."""

    node: Any
    tree: Tree
    sizes: Sizes

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __deepcopy__(self, _: Any) -> "StandIn":
        return self


def _define_operators() -> None:
    def define(name: str, method: Callable[..., Any]) -> None:
        setattr(StandIn, f"__{name}__", method)

    def in_order(function: Any) -> Callable[..., Any]:
        return lambda self, *others: self.sizes.apply(function, self, *others)

    def reflected(function: Any) -> Callable[..., Any]:
        return lambda self, other: self.sizes.apply(function, other, self)

    for name, function in (_COMPARISONS | _UNARY).items():
        define(name, in_order(function))
    for name in _BINARY:
        define(name, in_order(getattr(operator, name)))
        define(f"r{name}", reflected(getattr(operator, name)))
    for name in (*_CONVERSIONS, "and", "or", "xor", "rand", "ror", "rxor"):
        define(name, lambda self, *_: self.sizes.need_value(self))


_define_operators()


class Size(StandIn, torch.SymInt):
    __class__ = property(lambda _: int)


class Real(StandIn, torch.SymFloat):
    __class__ = property(lambda _: float)
