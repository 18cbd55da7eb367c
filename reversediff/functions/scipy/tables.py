"""Reading tables at computed places, and solving for the tables that splines need.

The places are data, so one recording serves every point.
"""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from reversediff.primitives.core import Array, Value
from reversediff.primitives.linalg.elimination import solve_banded
from reversediff.primitives.movement import gather, scatter_add


class Stencil(NamedTuple):
    """Which rows along one axis count at each point, and how much. All have the points' shape."""

    rows: Sequence[Value]
    weights: Sequence[Value]


def spread(x: Value, ndim: int) -> Value:
    """`x` with so many more axes at its end."""
    return x.reshape(x.shape + (1,) * ndim) if ndim and x.shape else x


def rows_at(table: Value, rows: Value, axes: int = 1) -> Value:
    """`table[rows]`, with the first `axes` flattened. The rows must be in range."""
    if not (rest := table.shape[axes:]):
        return gather(table, rows)
    size = math.prod(rest)
    return gather(table, spread(rows * size, len(rest)) + np.arange(size).reshape(rest))


def segment_of(knots: Value, x: Value, side: Any = "right") -> Value:
    """Which interval of the sorted knots holds `x`. The first and the last have no outer end."""
    if len(knots) <= 2:
        return np.zeros(x.shape, np.int64)[()]
    return np.searchsorted(knots[1:-1], x, side)


def blended(table: Value, stencils: Sequence[Stencil]) -> Value:
    """The weighted sum of a table's entries, with a stencil for each of its first axes."""
    extra = table.ndim - len(stencils)

    def total(axis: int, start: Value) -> Value:
        if axis == len(stencils):
            return rows_at(table, start, axis)
        starts = [start * table.shape[axis] + row if axis else row for row in stencils[axis].rows]
        pairs = zip(starts, stencils[axis].weights, strict=True)
        return reduce(operator.add, (total(axis + 1, at) * spread(w, extra) for at, w in pairs))

    return total(0, None)


def solve_rows(entries: Value, columns: Array, b: Value, *, is_cyclic: bool = False) -> Value:
    """Solve along the first axis of `b`, with a matrix that has `entries[i]` at `columns[i]`.

    Entries in one place add up. A band that wraps around the corners becomes an ordinary one,
    twice as wide, when the unknowns are taken from both ends in turn: 0, n - 1, 1, n - 2, ...
    """
    if not b.size:
        return b
    size = len(b)
    ranks = np.arange(size)
    if is_cyclic:
        ranks = np.minimum(2 * ranks, 2 * (size - ranks) - 1)
        b = rows_at(b, np.argsort(ranks))
    offsets = ranks[:, None] - ranks[columns]
    below, above = max(int(offsets.max()), 0), max(-int(offsets.min()), 0)
    places = (offsets + above) * size + ranks[columns]
    bands = scatter_add(np.zeros((below + above + 1, size)), places, entries)
    solution = solve_banded(bands, b.reshape(size, -1), below=below).reshape(b.shape)
    return rows_at(solution, ranks) if is_cyclic else solution
