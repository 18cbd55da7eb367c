"""Solving with a sparse matrix whose pattern is fixed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from reversediff.primitives.core import BOOL, FLOAT, Array, Primitive, Spec, Value
from reversediff.primitives.elementwise import scale
from reversediff.primitives.movement import sparse_product


class SparseSystem:
    """Where the entries of a square matrix lie, and how to solve with it.

    The order of the columns that SuperLU chooses depends on the pattern alone, so it is kept. So
    are the latest factors, for the sweep and for further right-hand sides.

    Args:
        options: Those of `splu`.
    """

    def __init__(self, rows: Array, columns: Array, size: int, **options: Any) -> None:
        self.rows, self.columns, self.size, self._options = rows, columns, size, options
        self._ordered: tuple[Array, Any] | None = None
        self._latest: tuple[Array, Any, Array | None] | None = None

    def __repr__(self) -> str:
        return f"{self.size} by {self.size} with {self.rows.size} entries"

    def matrix(self, entries: Array, columns: Array | None = None) -> Any:
        places = self.rows, self.columns if columns is None else columns
        return sparse.csc_array((entries, places), shape=(self.size, self.size))

    def factors(self, entries: Array) -> tuple[Any, Array | None]:
        """SuperLU's, and where each column was moved beforehand. Singular, it is a RuntimeError."""
        if (latest := self._latest) is not None and np.array_equal(latest[0], entries):
            return latest[1:]
        entries, moves = np.array(entries, FLOAT), None
        if self._ordered is None:
            factors = linalg.splu(self.matrix(entries), **self._options)
            order = np.array(factors.perm_c)
            self._ordered = order, self.matrix(np.arange(entries.size), order[self.columns])
        else:
            moves, numbered = self._ordered
            parts = entries[numbered.data], numbered.indices, numbered.indptr
            matrix = sparse.csc_array(parts, shape=numbered.shape)
            factors = linalg.splu(matrix, **self._options | {"permc_spec": "NATURAL"})
        self._latest = entries, factors, moves
        return factors, moves

    def solve(self, entries: Array, b: Array, transposed: bool) -> Array:
        try:
            factors, moves = self.factors(entries)
        except RuntimeError:
            return np.full(b.shape, np.nan)
        if moves is not None and transposed:
            b, unmoved = np.empty(b.shape), b
            b[moves] = unmoved
        x: Array = factors.solve(np.asarray(b, FLOAT), "T" if transposed else "N")
        return x if moves is None or transposed else x[moves]

    def times(self, entries: Value, x: Value, transposed: bool) -> Value:
        rows, columns = (self.columns, self.rows) if transposed else (self.rows, self.columns)
        return sparse_product(rows, columns, entries, x, self.size)


# Takes the entries and a vector or a matrix. It gives NaN if the system is singular.
sparse_solve = Primitive(
    "sparse_solve",
    lambda entries, b, *, system, transposed: system.solve(entries, b, transposed),
    lambda entries, b, **_: Spec(b.shape, FLOAT),
    builtin=False,
)


@sparse_solve.define_vjp
def _solve_vjp(
    adjoint: Value,
    out: Value,
    operands: Sequence[Value],
    wanted: Sequence[bool],
    *,
    system: SparseSystem,
    transposed: bool,
) -> tuple[Value, Value]:
    pulled = sparse_solve(operands[0], adjoint, system=system, transposed=not transposed)
    if not wanted[0]:
        return None, pulled
    left, right = (out, pulled) if transposed else (pulled, out)
    terms = scale(left[system.rows], right[system.columns])
    return -(np.sum(terms, axis=1) if terms.ndim == 2 else terms), pulled


@sparse_solve.define_jvp
def _solve_jvp(
    tangents: Sequence[Value],
    out: Value,
    operands: Sequence[Value],
    *,
    system: SparseSystem,
    transposed: bool,
) -> Value:
    of_entries, change = tangents
    if of_entries is not None:
        moved = system.times(of_entries, out, transposed)
        change = -moved if change is None else change - moved
    return sparse_solve(operands[0], change, system=system, transposed=transposed)


def _factorise(entries: Value, *, system: SparseSystem) -> Value:
    system.factors(entries)
    return np.True_


# Raises as `splu` does, if the matrix is singular.
factorise = Primitive(
    "factorise",
    _factorise,
    lambda entries, **_: Spec((), BOOL),
    raises=(RuntimeError,),
    builtin=False,
)
