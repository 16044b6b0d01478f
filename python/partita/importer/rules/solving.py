"""Triangular systems of equations."""

import torch

from partita.importer.builder import Builder
from partita.importer.registry import Unsupported, rule
from partita.importer.rules.products import require_one_dtype
from partita.importer.value import Value

aten = torch.ops.aten


def _transposed(b: Builder, x: Value) -> Value:
    return b.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _in_batch(b: Builder, x: Value) -> Value:
    return b.broadcast(x, (*b.shape[:-2], *x.shape[-2:]))


def _solve(b: Builder, matrix: Value, rhs: Value, upper: bool, unit: bool) -> Value:
    require_one_dtype("a triangular solve", matrix, rhs)
    if rhs.dtype not in (torch.float32, torch.float64):
        raise Unsupported(f"on {rhs.dtype}")
    rhs = _in_batch(b, rhs)
    matrix = b.broadcast(matrix, (*rhs.shape[:-1], rhs.shape[-2]))
    flags = ("upper " if upper else "") + ("unit " if unit else "")
    text = f"triangular_solve {flags}{matrix}, {rhs}"
    return b.functional(text, [matrix, rhs], rhs.shape, rhs.dtype)


@rule(aten.linalg_solve_triangular.default)
def solve_triangular(
    b: Builder,
    input: Value,
    rhs: Value,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
) -> Value:
    if left:
        return _solve(b, input, rhs, upper, unitriangular)
    return _transposed(
        b, _solve(b, _transposed(b, input), _transposed(b, rhs), not upper, unitriangular)
    )


@rule(aten.triangular_solve.default)
def triangular_solve(
    b: Builder,
    input: Value,
    matrix: Value,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> tuple[Value, Value]:
    own = _transposed(b, matrix) if transpose else matrix
    return _solve(b, own, input, upper != transpose, unitriangular), _in_batch(b, matrix)
