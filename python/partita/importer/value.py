"""The tensors that rules compute with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias, Union

import sympy
import torch

from partita.importer.sizes import Shape

if TYPE_CHECKING:
    from partita.importer.builder import Builder

Scalar: TypeAlias = float | sympy.Basic
Operand = Union["Value", Scalar]
_Method = Callable[["Value", Operand], "Value"]


def _binary(name: str) -> _Method:
    return lambda self, other: self.builder.binary(name, self, other)


def _reflected(name: str) -> _Method:
    return lambda self, other: self.builder.binary(name, other, self)


def _comparison(name: str) -> _Method:
    return lambda self, other: self.builder.compare(name, self, other)


@dataclass(frozen=True, eq=False)
class Value:
    """An SSA value. Operators broadcast, and a scalar takes the tensor's dtype; nothing promotes.

    As in the dialect, `/` on integers rounds toward zero.
    """

    builder: "Builder"
    name: str
    type: str
    shape: Shape
    dtype: torch.dtype

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("div"), _reflected("div")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lt__, __le__, eq = _comparison("lt"), _comparison("le"), _comparison("eq")
    __gt__, __ge__, ne = _comparison("gt"), _comparison("ge"), _comparison("ne")

    def __neg__(self) -> "Value":
        return self.builder.unary("neg", self)

    def __invert__(self) -> "Value":
        return self.builder.unary("not", self)

    def __bool__(self) -> bool:
        raise TypeError("a Value's elements are not known while importing")

    def __str__(self) -> str:
        return self.name

    @property
    def rank(self) -> int:
        return len(self.shape)

    def axis(self, dim: int) -> int:
        """Resolves a negative dimension."""
        return dim % max(self.rank, 1)

    def to(self, dtype: torch.dtype) -> "Value":
        return self.builder.cast(self, dtype)

    def widened(self) -> "Value":
        """PyTorch computes with 16-bit floats in f32, and rounds once at the end."""
        return self.to(wide_dtype(self.dtype))


@dataclass(frozen=True)
class Complex:
    """A complex tensor. Only the rules in `COMPLEX_RULES` get or give one."""

    real: Value
    imag: Value


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def widened(x: torch.Tensor) -> torch.Tensor:
    """`Value.widened`, for decompositions."""
    return x.to(wide_dtype(x.dtype))
