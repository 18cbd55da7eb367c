"""Solves, determinants and Cholesky factors, as a loop over the pivots.

A loop's shapes are fixed, so each step updates the whole matrix, and masks keep what is finished.
Each function gives what its primitive does, or fails a guard where NumPy might have raised.
"""

from typing import NamedTuple

import numpy as np

from reversediff.graph.loops import scan
from reversediff.native.lower.tiny_linalg import CANCELLED
from reversediff.portable.substitutes.slices import (
    at,
    diagonal,
    outer,
    place_of_largest,
    reordered,
    with_rows,
)
from reversediff.primitives.composite import nonzero
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.guards import guard
from reversediff.primitives.movement import gather

_Values = list[Value]


class Factors(NamedTuple):
    """Of `a[order]`: both triangles in one matrix, without the lower one's unit diagonal."""

    triangles: Value
    order: Value
    is_odd: Value

    @staticmethod
    def of(a: Value) -> "Factors":
        index = np.arange(a.shape[-1])

        def step(carried: _Values, rows: _Values) -> tuple[_Values, _Values]:
            (a, order, is_odd), (k,) = carried, rows
            best = place_of_largest(where(index >= k, abs(at(a, k, -1)), a.dtype.type(-1)))
            swap = where(index == k, best, where(index == best, k, index))
            a = with_rows(a, swap)
            top = at(a, k, -2)
            factors = at(a, k, -1) / nonzero(at(top, k, -1))[..., None]
            below = where(index == k, factors[..., None], a - outer(factors, top))
            a = where((index[:, None] > k) & (index >= k), below, a)
            return [a, reordered(order, swap), is_odd ^ (best[..., 0] != k)], []

        first = [a, np.broadcast_to(index, a.shape[:-1]), np.zeros(a.shape[:-2], bool)]
        return Factors(*scan(step, first, [index], len(index))[0])

    @property
    def is_singular(self) -> Value:
        return np.any(diagonal(self.triangles) == 0, -1)

    def require_regular(self) -> Value:
        above = where(np.tri(self.order.shape[-1], k=-1, dtype=bool).T, abs(self.triangles), 0)
        pivots = abs(diagonal(self.triangles))
        return guard((pivots < np.sum(above, -2) * CANCELLED) | (pivots == 0), expected=False)

    def solve(self, b: Value) -> Value:
        guard(self.is_singular, expected=False)
        return self._solution(b)

    def solve_or_nan(self, b: Value) -> Value:
        return where(self.is_singular[..., None, None], np.nan, self._solution(b))

    def _solution(self, b: Value) -> Value:
        pivots = diagonal(self.triangles)
        ones = np.ones(pivots.shape, pivots.dtype)
        halfway = _substituted(self.triangles, ones, with_rows(b, self.order), lower=True)
        return _substituted(self.triangles, pivots, halfway, lower=False)

    def sign(self) -> Value:
        signs = np.prod(np.sign(diagonal(self.triangles)), -1)
        return where(self.is_odd & (signs != 0), -signs, signs)

    def log_abs_det(self) -> Value:
        return np.sum(np.log(abs(diagonal(self.triangles))), -1)

    def det(self) -> Value:
        return self.sign() * np.exp(self.log_abs_det())

    def cofactors(self, direction: Value = None) -> Value:
        """From one factorisation, the errors of the determinant and of the inverse cancel."""
        size, limits = self.det()[..., None, None], np.finfo(self.triangles.dtype)
        inverse = self._solution(np.eye(self.order.shape[-1], dtype=limits.dtype)).mT
        found = size * inverse
        if direction is not None:
            # These two terms cancel in proportion to the condition number.
            largest = [np.max(abs(x), (-2, -1)) for x in (self.triangles, inverse)]
            guard(largest[0] * largest[1] < limits.eps ** (-1 / 3), expected=True)
            growth = np.sum(inverse * direction, (-2, -1), keepdims=True)
            found = growth * found - found @ direction.mT @ inverse
        guard(np.isfinite(found) & (abs(size) >= limits.tiny), expected=True)
        return found


def _substituted(a: Value, pivots: Value, b: Value, *, lower: bool) -> Value:
    """The other triangle of `a` reaches only the rows of `b` that are finished with."""

    def step(carried: _Values, rows: _Values) -> tuple[_Values, _Values]:
        (rest,), (k, column, pivot) = carried, rows
        found = at(rest, k, -2) / pivot[..., None]
        return [rest - outer(column, found)], [found]

    size, stack = a.shape[-1], np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    sequences = np.arange(size), np.moveaxis(a, -1, 0), np.moveaxis(pivots, -1, 0)
    first = np.broadcast_to(b, (*stack, *b.shape[-2:]))
    return np.moveaxis(scan(step, [first], sequences, size, reverse=not lower)[1][0], 0, -2)


def solve_triangular(a: Value, b: Value, *, lower: bool) -> Value:
    guard(diagonal(a) == 0, expected=False)
    return _substituted(a, diagonal(a), b, lower=lower)


def cholesky(a: Value) -> Value:
    index = np.arange(a.shape[-1])

    def step(carried: _Values, rows: _Values) -> tuple[_Values, _Values]:
        (rest,), (k,) = carried, rows
        column = at(rest, k, -1)
        root = np.sqrt(at(column, k, -1))[..., None]
        column = where(index > k, column / root, where(index == k, root, 0))
        return [rest - outer(column, column)], [column]

    factor = np.moveaxis(scan(step, [a], [index], len(index))[1][0], 0, -1)
    pivots = np.square(diagonal(factor))
    guard((pivots > diagonal(a) * CANCELLED) & (pivots > 0), expected=True)
    return factor


def solve_banded(bands: Value, b: Value, *, below: int) -> Value:
    """Elimination in a window that slides down the diagonal, taking in a row at each step.

    It starts with rows of the identity, as if for further unknowns before the first.
    """
    # An empty window would need cases of its own.
    bands = np.concatenate([bands, np.zeros((int(not below), bands.shape[1]), b.dtype)])
    (count, size), width, below = bands.shape, b.shape[1], below or 1
    places, index = np.arange(count), np.arange(below + 1)
    columns = np.arange(size)[:, None] - below + places
    entries = gather(bands, places[::-1] * size + columns % size)
    entries = np.concatenate([where((columns >= 0) & (columns < size), entries, 0), b], 1)

    def eliminate(carried: _Values, rows: _Values) -> tuple[_Values, _Values]:
        part = np.concatenate([carried[0], rows[0][None]])
        best = place_of_largest(abs(part[:, 0]))
        part = with_rows(part, where(index == 0, best, where(index == best, 0, index)))
        rest = part[1:] - outer(part[1:, 0] / part[0, 0], part[0])
        entering = np.zeros((below, 1), b.dtype)
        return [np.concatenate([rest[:, 1:count], entering, rest[:, count:]], 1)], [part[0]]

    def substitute(carried: _Values, rows: _Values) -> tuple[_Values, _Values]:
        (later,), (row,) = carried, rows
        found = (row[count:] - np.sum(row[1:count, None] * later, 0)) / row[0]
        return [np.concatenate([found[None], later])[:-1]], [found]

    start = np.eye(below, count + width, dtype=b.dtype)
    fed = np.concatenate([entries, np.zeros_like(start)])
    upper = scan(eliminate, [start], [fed], size + below)[1][0][below:]
    guard(upper[:, 0] == 0, expected=False)
    unknown = np.zeros((count - 1, width), b.dtype)
    return scan(substitute, [unknown], [upper], size, reverse=True)[1][0]
