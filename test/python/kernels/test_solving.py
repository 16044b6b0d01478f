"""Triangular solves."""

import pytest
import torch
from cases import Cases, check_sizes, sample
from comparison import check_gradients
from torch.linalg import solve_triangular


def matrices(*batch, size, dtype=torch.float32):
    """Either triangle is well conditioned, with its own diagonal or with ones."""
    return sample(*batch, size, size, dtype=dtype, scale=1 / max(size, 1)) + 2 * torch.eye(size)


def test_forms(target):
    cases = Cases()

    def add(matrix, rhs, **form):
        cases.add(lambda a, b: solve_triangular(a, b, **form), matrix, rhs)

    add(matrices(2, 3, size=17), sample(2, 3, 17, 32), upper=False, unitriangular=True)
    add(matrices(3, size=9, dtype=torch.float64), sample(2, 1, 9, 11).double(), upper=True)
    add(matrices(size=6), sample(2, 5, 6), upper=True, left=False)
    add(matrices(size=40), sample(40, 1), upper=False)
    add(matrices(size=1), sample(1, 3), upper=False)
    add(matrices(size=0), sample(0, 3), upper=True)
    cases.check(target)


def test_the_other_triangle_is_not_read(target):
    matrix = matrices(size=7).where(torch.ones(7, 7).tril(-1).bool(), torch.nan)
    cases = Cases()
    cases.add(
        lambda a, b: solve_triangular(a, b, upper=False, unitriangular=True), matrix, sample(7, 3)
    )
    cases.check(target)


def test_sizes_that_vary(target):
    def make_arguments(sizes):
        return [matrices(2, size=sizes[0]), sample(2, *sizes)]

    def function(a, b):
        return solve_triangular(a, b, upper=True)

    check_sizes(function, target, make_arguments, [(5, 3), (2, 40), (33, 8)])


@pytest.mark.exhaustive
def test_gradients(target):
    def function(a, b):
        return solve_triangular(a, b, upper=False), solve_triangular(
            a, b.mT, upper=True, left=False
        )

    check_gradients(function, target, [matrices(2, size=6), sample(2, 6, 4)])
