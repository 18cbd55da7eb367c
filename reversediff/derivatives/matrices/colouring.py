"""Colouring: which columns of a sparse matrix can share one direction of differentiation.

Both colourings are greedy. A set of colours is the bits of one Python int, so each visits a
non-zero only twice and needs no compiler.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from reversediff.derivatives.matrices.index_sets import Ints
from reversediff.derivatives.matrices.sparsity import Pattern

# A reverse sweep costs more than a forward one, since it must store and reload.
REVERSE_COST = 2


def _columns(pattern: Pattern) -> Iterator[tuple[int, list[int]]]:
    """Each column that has entries, with their rows.

    Unusually full columns come first. The rest keep their order, which suits a grid.
    """
    counts = np.bincount(pattern.columns, minlength=pattern.shape[1])
    rows = pattern.rows[np.argsort(pattern.columns, kind="stable")].tolist()
    bounds = [0, *itertools.accumulate(counts.tolist())]
    used = np.flatnonzero(counts)
    is_full = counts[used] * used.size > 2 * len(rows)
    for column in used[np.argsort(-counts[used] * is_full, kind="stable")].tolist():
        yield column, rows[bounds[column] : bounds[column + 1]]


def _numbered(bits: list[int]) -> Ints:
    return np.fromiter(map(int.bit_length, bits), np.int64, len(bits)) - 1


def colour_columns(pattern: Pattern) -> Ints:
    """A distance-2 colouring: no row has two entries of one colour.

    Empty columns get -1.

        x x . . .
        . x x . .    One sweep seeds columns 0, 2 and 4 together, and another 1 and 3.
        . . x x .    Each row of a sweep's result is then a single entry of the matrix.
        . . . x x
        0 1 0 1 0
    """
    in_row, colours = [0] * pattern.shape[0], [0] * pattern.shape[1]
    for column, rows in _columns(pattern):
        taken = 0
        for row in rows:
            taken |= in_row[row]
        colours[column] = lowest_free = ~taken & (taken + 1)
        for row in rows:
            in_row[row] |= lowest_free
    return _numbered(colours)


def colour_symmetric(pattern: Pattern) -> Ints:
    """A star colouring in which two columns of one colour meet only in rows of a lower one.

    So entry (i, j) stands alone in the row of whichever of the two has the higher colour.

        x x x x x
        x x . . .    The full row would force five colours on `colour_columns`. Here the sweep
        x . x . .    of colour 0 gives the first column, and by symmetry the first row. That of
        x . . x .    colour 1 gives the rest of the diagonal, and a sum in row 0 that is not read.
        x . . . x
        0 1 1 1 1
    """
    in_row, colours = [0] * pattern.shape[0], [0] * pattern.shape[1]
    for column, rows in _columns(pattern):
        taken = in_row[column]
        for row in rows:
            # The mask is the colours below the row's own, or all of them if it has none yet.
            taken |= in_row[row] & (colours[row] - 1)
        colours[column] = lowest_free = ~taken & (taken + 1)
        for row in rows:
            in_row[row] |= lowest_free
    return _numbered(colours)


def forward_entries(pattern: Pattern) -> Any:
    """Which entries to find in forward mode, leaving the others to reverse mode.

    A row needs as many forward sweeps as it has entries, so a few dense rows are better taken
    in reverse. Likewise a few dense columns are taken forward, and the rest in reverse.
    """
    forward_cost, in_dense_row = _set_apart(pattern.rows, 1, REVERSE_COST)
    reverse_cost, in_dense_column = _set_apart(pattern.columns, REVERSE_COST, 1)
    return ~in_dense_row if forward_cost <= reverse_cost else in_dense_column


def _set_apart(lines: Ints, colour_cost: int, line_cost: int) -> tuple[int, Any]:
    """The least cost when the fullest lines get a sweep each, and the entries in those lines."""
    counts = np.bincount(lines)
    fullest_left = np.append(np.sort(counts)[::-1], 0)
    costs = line_cost * np.arange(fullest_left.size) + colour_cost * fullest_left
    return int(costs.min()), counts[lines] > fullest_left[costs.argmin()]
