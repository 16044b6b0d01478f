"""Decides which sizes and ints of a call are symbols, and tells the calls that a recording fits."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

import sympy
from torch import Tensor

from partita.recording.arguments import Arguments, is_ordinary
from partita.recording.encoding import Tree, encode, refuse
from partita.recording.refusals import Declined
from partita.recording.symbols import Symbol, Symbols, TensorType, check_is_plain

_VARYING = "_partita_varying"


def expect_to_vary(tensor: Tensor, dims: Iterable[int]) -> None:
    """One capture then serves every size of these dimensions, 1 included."""
    vars(tensor)[_VARYING] = tuple(dims)


def expected_to_vary(tensor: Tensor) -> Collection[int]:
    dims: Collection[int] = vars(tensor).get(_VARYING, ())
    return dims


def _marked(tensor: Tensor, *kinds: str) -> set[int]:
    """By `torch._dynamo.mark_dynamic` and its relatives."""
    return {dim for kind in kinds for dim in vars(tensor).get(f"_dynamo_{kind}_indices") or ()}


class Variation:
    """The arguments' numbers, each as a constant or in terms of symbols."""

    def __init__(
        self, arguments: Arguments, varied: Collection[int], fixed: Collection[int]
    ) -> None:
        """`varied` and `fixed` are positions among the numbers."""
        self._varied, self._fixed = varied, fixed
        self._declared: list[Symbol] = []
        self._by_role: dict[Hashable, int] = {}
        self.sources: list[list[int]] = []
        """For each symbol, the positions of the numbers that it stands for."""
        self._factors: list[tuple[int, tuple[int, ...]]] = []
        """Each number as a constant times symbols."""
        arguments.copy(self._note)

    def _add(self, value: int, role: Hashable, least: int | None, is_marked: bool = False) -> None:
        position = len(self._factors)
        varies = (is_marked or position in self._varied) and position not in self._fixed
        if not varies or (least is not None and value < least):
            self._factors.append((value, ()))
            return
        number = self._by_role.setdefault((role, value, least), len(self._declared))
        if number == len(self._declared):
            self._declared.append(Symbol(least, value))
            self.sources.append([])
        self.sources[number].append(position)
        self._factors.append((1, (number,)))

    def _note(self, value: Any, role: Hashable) -> Any:
        if not isinstance(value, Tensor):
            self._add(value, role, 0 if value >= 0 else None)
            return value
        check_is_plain(value)
        if not is_ordinary(value) or _marked(value, "unbacked"):
            raise Declined(f"an argument is a {type(value).__name__}")
        shape, strides, start = value.shape, value.stride(), len(self._factors)
        dynamic, static = _marked(value, "dynamic", "weak_dynamic"), _marked(value, "static")
        for dim, size in enumerate(shape):
            if dim in expected_to_vary(value):
                self._add(size, (role, dim), 1, True)
            else:
                self._add(size, (role, dim), size + 1 if dim in static else 2, dim in dynamic)

        # A stride is, if possible, the extent of the dimension that lies just inside it.
        is_row_major = all(x == math.prod(shape[at + 1 :]) for at, x in enumerate(strides))
        order = sorted(range(len(shape)), key=lambda d: (0 if is_row_major else strides[d], -d))
        extents: dict[int, tuple[int, tuple[int, ...]]] = {1: (1, ())}
        found = {}
        for dim in order:
            if (factors := extents.get(strides[dim])) is not None:
                found[dim], own = factors, self._factors[start + dim]
                extents[strides[dim] * shape[dim]] = (factors[0] * own[0], factors[1] + own[1])
        for dim, stride in enumerate(strides):
            if dim in found:
                self._factors.append(found[dim])
            else:
                self._add(stride, (role, -1 - dim), 2)
        return value

    @property
    def declared(self) -> Sequence[Symbol]:
        return self._declared

    def expressions(self, symbols: Symbols) -> list[Any]:
        products = {
            factors: sympy.Mul(factors[0], *(symbols.terms[at] for at in factors[1]))
            for factors in set(self._factors)
        }
        return [products[factors] for factors in self._factors]

    def stand_ins(
        self,
        arguments: Arguments,
        symbols: Symbols,
        for_size: Callable[[Tree], Any],
        for_tensor: Callable[[Tensor, TensorType], Tensor],
    ) -> tuple[Any, Any, list[Any]]:
        """As `Arguments.copy`."""
        trees = (
            int(x) if x.is_Integer else ("size", ("int", symbols.tree(x)))
            for x in self.expressions(symbols)
        )

        def replace(value: Any, _: Hashable) -> Any:
            if not isinstance(value, Tensor):
                return tree if isinstance(tree := next(trees), int) else for_size(tree[1])
            shape, strides = (("tuple", *[next(trees) for _ in value.shape]) for _ in range(2))
            kind = TensorType(
                shape, strides, *(encode(x, refuse) for x in (value.dtype, value.device))
            )
            return for_tensor(value, kind)

        return arguments.copy(replace)

    def matcher(
        self, symbols: Symbols, conditions: Sequence[Any]
    ) -> Callable[[list[int]], Sequence[int] | None]:
        """From a call's numbers it gives the values of the symbols, if the recording fits."""
        bounds = [(at, x.least) for at, x in enumerate(self._declared) if x.least is not None]
        firsts, holds = [sources[0] for sources in self.sources], symbols.function(conditions)
        expressions = self.expressions(symbols)
        distinct: Mapping[Any, int] = {x: at for at, x in enumerate(dict.fromkeys(expressions))}
        evaluate, places = symbols.function(list(distinct)), [distinct[x] for x in expressions]
        if not firsts:
            constants = list(map(int, expressions))
            return lambda numbers: () if numbers == constants else None

        def match(numbers: list[int]) -> Sequence[int] | None:
            values = [numbers[at] for at in firsts]
            if any(values[at] < least for at, least in bounds):
                return None
            if list(map(evaluate(*values).__getitem__, places)) != numbers:
                return None
            try:
                return values if all(holds(*values)) else None
            except ArithmeticError:  # An earlier condition would have ruled the values out.
                return None

        return match
