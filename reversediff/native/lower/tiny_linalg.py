"""Factorisations of matrices of expressions, with no branches.

Those that can fail also return the condition under which NumPy might have raised. It rounds in
another order, so a pivot that is all but cancelled here may be exactly zero there.
"""

import operator
from functools import reduce
from typing import TypeAlias

from reversediff.native.ir.expressions import Expr
from reversediff.native.maths import elementary

Matrix: TypeAlias = list[list[Expr]]
Column: TypeAlias = list[Expr]

# A pivot this small beside what was subtracted from it may be nothing but rounding errors.
CANCELLED = 2.0**-40


def _eliminated(rows: Matrix) -> tuple[Matrix, list[Expr]]:
    """Gaussian elimination with partial pivoting, and whether each possible swap was made."""
    rows, swaps = [list(row) for row in rows], []
    for k in range(len(rows)):
        for i in range(k + 1, len(rows)):
            swap = abs(rows[i][k]) > abs(rows[k][k])
            pairs = list(zip(rows[k], rows[i], strict=True))
            rows[k] = [swap.select(lower, upper) for upper, lower in pairs]
            rows[i] = [swap.select(upper, lower) for upper, lower in pairs]
            swaps.append(swap)
        pivot = rows[k][k]
        for i in range(k + 1, len(rows)):
            # Under a zero pivot the column is zero already. Dividing makes equal rows cancel.
            factor = rows[i][k] / pivot.eq(0).select(1, pivot)
            rows[i] = [x - factor * y for x, y in zip(rows[i], rows[k], strict=True)]
    return rows, swaps


def _has_zero_pivot(rows: Matrix) -> Expr:
    return reduce(operator.or_, (row[k].eq(0) for k, row in enumerate(rows)))


def _has_cancelled_pivot(rows: Matrix) -> Expr:
    """What is subtracted from a pivot is no larger than the entries above it."""
    above = [[abs(row[k]) for row in rows[:k]] for k in range(len(rows))]
    sizes = (reduce(operator.add, column, rows[0][0].like(0)) for column in above)
    return reduce(operator.or_, (is_cancelled(rows[k][k], size) for k, size in enumerate(sizes)))


def is_cancelled(pivot: Expr, size: Expr) -> Expr:
    return (abs(pivot) < size * CANCELLED) | pivot.eq(0)


def may_be_singular(a: Matrix) -> Expr:
    return _has_cancelled_pivot(_eliminated(a)[0])


def substituted(a: Matrix, b: Column, *, lower: bool, is_unit: bool = False) -> Column:
    """The solution for one triangle of `a`, whose diagonal counts as ones if `is_unit`."""
    found: dict[int, Expr] = {}
    for i in list(range(len(a)))[:: 1 if lower else -1]:
        rest = reduce(operator.sub, (a[i][k] * known for k, known in found.items()), b[i])
        found[i] = rest if is_unit else rest * (rest.like(1) / a[i][i])
    return [found[i] for i in range(len(a))]


def solve_triangular(a: Matrix, b: Column, *, lower: bool) -> tuple[Column, Expr]:
    return substituted(a, b, lower=lower), _has_zero_pivot(a)


def solve(a: Matrix, b: Column) -> tuple[Column, Expr]:
    rows, _ = _eliminated([[*row, entry] for row, entry in zip(a, b, strict=True)])
    return solve_triangular(rows, [row[-1] for row in rows], lower=False)


def cholesky(a: Matrix) -> tuple[Matrix, Expr]:
    factor = [[a[0][0].like(0)] * len(a) for _ in a]
    failures = []
    for j in range(len(a)):
        column = [
            reduce(operator.sub, (factor[i][k] * factor[j][k] for k in range(j)), a[i][j])
            for i in range(j, len(a))
        ]
        failures.append(~(column[0] > a[j][j] * CANCELLED) | ~(column[0] > 0))
        factor[j][j] = column[0].apply("sqrt")
        for i, entry in enumerate(column[1:], j + 1):
            factor[i][j] = entry / factor[j][j]
    return factor, reduce(operator.or_, failures)


def log_abs(x: Expr) -> Expr:
    return elementary("log", abs(x))


def slogdet(a: Matrix) -> tuple[Expr, Expr]:
    rows, swaps = _eliminated(a)
    pivots = [row[k] for k, row in enumerate(rows)]
    is_negative = reduce(operator.xor, [*swaps, *(pivot < 0 for pivot in pivots)])
    sign = _has_zero_pivot(rows).select(0, is_negative.select(a[0][0].like(-1), 1))
    return sign, reduce(operator.add, map(log_abs, pivots))
