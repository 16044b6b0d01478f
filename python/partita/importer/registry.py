"""The rules that import ATen operators, and the decompositions that reduce others to those."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch._decomp import decomposition_table
from torch._ops import OpOverload, OpOverloadPacket

_F = TypeVar("_F", bound=Callable[..., Any])
Operator = OpOverload | OpOverloadPacket | str

# Keyed by name, so that a rule can wait for an operator of a package that is not imported.
RULES: dict[str, Callable[..., Any]] = {}
COMPLEX_RULES: dict[str, Callable[..., Any]] = {}
DECOMPOSITIONS: dict[OpOverload, Callable[..., Any]] = {}


class Unsupported(Exception):
    """Raised by a rule that cannot import these arguments. The message says why."""


def overloads(operator: OpOverload | OpOverloadPacket) -> list[OpOverload]:
    """An overload itself, or all of an operator's overloads that write to no argument."""
    if isinstance(operator, OpOverload):
        return [operator]
    candidates = (getattr(operator, name) for name in operator.overloads())
    return [overload for overload in candidates if not overload._schema.is_mutable]


def rule(*operators: Operator, table: dict[str, Callable[..., Any]] = RULES) -> Callable[[_F], _F]:
    """Registers a function that takes a Builder, then the arguments of the operator's schema.

    Tensors arrive as Values, and symbolic scalars as sympy expressions. The result must have the
    shape that PyTorch infers, and is cast to PyTorch's dtype. None stands for a result that the
    rule does not compute, and that must then be unused.
    """

    def register(function: _F) -> _F:
        for operator in operators:
            for overload in [operator] if isinstance(operator, str) else overloads(operator):
                table[str(overload)] = function
        return function

    return register


def complex_rule(*operators: Operator) -> Callable[[_F], _F]:
    """Registers the rule for when an operand or a result is complex."""
    return rule(*operators, table=COMPLEX_RULES)


def decomposition(*operators: OpOverload | OpOverloadPacket) -> Callable[[_F], _F]:
    """Registers a function of tensors that is traced in place of the operator."""

    def register(function: _F) -> _F:
        for operator in operators:
            DECOMPOSITIONS.update(dict.fromkeys(overloads(operator), function))
        return function

    return register


def pytorchs(operator: OpOverload) -> Callable[..., Any]:
    """PyTorch's own decomposition, for one of ours to build on."""
    return decomposition_table[operator]


def has_rule(operator: object) -> bool:
    return str(operator) in RULES
