"""LU factors and banded solves, each of one matrix. Importing this loads SciPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from reversediff.primitives.core import INDEX, Primitive, Spec, Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.linalg.basic import matmul, solve_triangular
from reversediff.primitives.movement import gather
from reversediff.primitives.reductions import argsort


def _row_order(pivots: Value) -> Value:
    order = list(range(len(pivots)))
    for row, other in enumerate(pivots):
        order[row], order[other] = order[other], order[row]
    return np.array(order, INDEX)


# The order in which LAPACK's sequence of swaps leaves the rows.
row_order = Primitive("row_order", _row_order, lambda pivots: Spec(pivots.shape, INDEX))


def take_rows(a: Value, order: Value) -> Value:
    return gather(a, order[:, None] * a.shape[1] + np.arange(a.shape[1]))


def with_unit_diagonal(a: Value) -> Value:
    return where(np.eye(a.shape[-1], dtype=bool), 1, a)


# Both factors of a square matrix, packed into one, and the pivots.
lu = Primitive(
    "lu",
    lambda a: scipy.linalg.lu_factor(a, check_finite=False),
    lambda a: [a, Spec(a.shape[:1], np.dtype(np.int32))],
)


@lu.define_vjp
def _lu_vjp(adjoints: Sequence[Value], out: Value, *_: Any) -> tuple[Value]:
    adjoint, (factors, pivots) = adjoints[0], out
    below = np.tri(factors.shape[0], k=-1, dtype=bool)
    lower, upper = with_unit_diagonal(where(below, factors, 0)), where(below, 0, factors)
    inner = where(below, matmul(lower.mT, adjoint), matmul(adjoint, upper.mT))
    half = solve_triangular(lower.mT, inner, lower=False)
    pulled = solve_triangular(upper, half.mT, lower=False).mT
    return (take_rows(pulled, argsort(row_order(pivots), axis=0)),)


def _solve_banded(bands: Value, b: Value, *, below: int) -> Value:
    return scipy.linalg.solve_banded((below, len(bands) - below - 1), bands, b, check_finite=False)


# The matrix is stored as its diagonals, the last `below` of which lie under the main one.
solve_banded = Primitive(
    "solve_banded", _solve_banded, lambda bands, b, *, below: b, raises=(LinAlgError,)
)


@solve_banded.define_vjp
def _solve_banded_vjp(
    adjoint: Value, out: Value, operands: Sequence[Value], wanted: Sequence[bool], *, below: int
) -> tuple[Value, Value]:
    bands = operands[0]
    (count, size), width = bands.shape, out.shape[1]
    above = count - below - 1
    # The row of the matrix that each stored entry lies in. The corners lie in none.
    rows = np.arange(count)[:, None] - above + np.arange(size)
    stored, rows = (rows >= 0) & (rows < size), rows % size
    columns = (2 * np.arange(size) - rows) % size
    transposed = gather(bands, (np.arange(count)[:, None] * size + columns)[::-1])
    pulled = solve_banded(transposed, adjoint, below=above)
    if not wanted[0]:
        return None, pulled
    by_bands = np.sum(gather(pulled, rows[..., None] * width + np.arange(width)) * out, axis=-1)
    return where(stored, -by_bands, 0), pulled
