"""Finite differences, for the entries of a derivative that a solver cannot use as they are."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.linalg import norm

from reversediff.derivatives.matrices.colouring import colour_columns
from reversediff.derivatives.matrices.sparsity import Pattern
from reversediff.primitives.core import Array

# Gives a flat array of floats.
VectorFunction: TypeAlias = Callable[[Array], Array]

# The lower and the upper bounds, each a number or an array.
Box: TypeAlias = tuple[Any, Any]


# How much steeper than its difference an exact slope must be before it misleads a solver.
_TOO_STEEP = 10

# The least change over one step that is not noise.
_NOISE = 1e-11


def _stored(matrix: Any) -> Array:
    entries: Array = matrix if type(matrix) is np.ndarray else matrix.data
    return entries


def is_finite(matrix: Any) -> bool:
    entries = _stored(matrix)
    return math.isfinite(np.vdot(entries, entries)) or bool(np.isfinite(entries).all())


def unequal_shares(size: int) -> Array:
    """Shares of a step for each variable, which do not cancel in a term such as `x[0] - x[1]`."""
    return 1 - np.arange(size) * 0.309 % 0.5


class Differences:
    """One-sided differences of `f` at `x`, with SciPy's step, that never leave the box.

    Args:
        scale: The size below which a variable's step shrinks no further.
    """

    def __init__(self, f: VectorFunction, x: Array, box: Box, scale: Any = 1.0) -> None:
        self._f, self._x = f, np.array(x, float)
        self.value = f(self._x)
        self.noise = _NOISE * (1 + abs(self.value))
        precision = max(np.finfo(np.result_type(v, 0.0)).eps for v in (x, self.value))
        step = np.sqrt(precision) * np.maximum(scale, np.abs(self._x))
        up, down = np.clip(box[1] - self._x, 0, step), np.clip(box[0] - self._x, -step, 0)
        # The side with more room comes first. The other serves where `f` is not finite there.
        self.steps, self._other_steps = np.where(up >= -down, [up, down], [down, up])

    def change(self, shares: Any) -> Array:
        """How `f` changes when all the variables take these shares of their steps at once."""
        with np.errstate(all="ignore"):
            change: Array = self._f(self._x + shares * self.steps) - self.value
        return change

    def column(self, index: SupportsIndex) -> Array:
        """The slopes in one variable. They are zero if its bounds fix it."""
        rows = np.arange(self.value.size)
        return self._slopes(rows, np.full_like(rows, index))

    def make_finite(self, matrix: Any) -> None:
        """Replace each infinite or NaN entry of a Jacobian, as for `sqrt` at 0, by a difference."""
        self._replace(matrix, ~np.isfinite(_stored(matrix)))

    def replace_columns(self, matrix: Any, chosen: Array) -> None:
        is_dense = type(matrix) is np.ndarray
        self._replace(matrix, np.tile(chosen, len(matrix)) if is_dense else chosen[matrix.indices])

    def flatten_spikes(self, matrix: Any) -> None:
        """Replace each entry that holds only far closer to `x` than the step.

        The slope of `sqrt` at 1e-30 is 5e14. Newton's method then hardly moves that variable, and
        takes that for convergence. One difference in all variables finds the rows to look into.
        """
        shares = unequal_shares(self._x.size)
        predicted = matrix @ (shares * self.steps)
        is_steep = ~(abs(predicted) <= _TOO_STEEP * abs(self.change(shares)))
        entries = _stored(matrix)
        rows = is_steep[:, None] if entries is matrix else is_steep.repeat(np.diff(matrix.indptr))
        for places, slopes in self._slopes_at(matrix, rows & (entries != 0)):
            # A difference of zero was lost in rounding.
            is_spike = (slopes != 0) & (_TOO_STEEP * abs(slopes) < abs(entries.flat[places]))
            entries.flat[places[is_spike]] = slopes[is_spike]

    def excess(self, matrix: Any, side: int) -> Array | None:
        """By how much the change over one step exceeds what a Jacobian predicts, if by a slope.

        That happens at a kink, and on stairs much finer than the step, as rounding and bisection
        make. Curvature, noise and a jump are told from a slope by trying shorter steps.

        Args:
            side: 1 or -1. Variables that have no room on both sides stay where they are.
        """
        shares = side * unequal_shares(self._x.size) * (self.steps == -self._other_steps)
        # Nothing says that `f` is defined around `x`.
        with np.errstate(all="ignore"), suppress(Exception):
            found = self.change(shares)
            excess = found - matrix @ (shares * self.steps)
            if (rows := abs(excess) > self.noise + 0.01 * abs(found)).any():
                allowed = 0.1 * min(norm(excess[rows]), norm(found[rows]))
                bends = (self.change(part * shares) - part * found for part in (0.7, 0.4))
                if all(norm(bend[rows]) < allowed for bend in bends):
                    return np.where(rows, excess, 0)
        return None

    def show_a_hidden_slope(self, matrix: Any) -> bool:
        """Whether both sides agree on a slope that a Jacobian lacks, as those of a kink do not."""
        if (ahead := self.excess(matrix, 1)) is None or (behind := self.excess(matrix, -1)) is None:
            return False
        return bool(norm(ahead + behind) < 0.2 * norm(ahead))

    def _replace(self, matrix: Any, chosen: Array) -> None:
        for places, slopes in self._slopes_at(matrix, chosen):
            _stored(matrix).flat[places] = slopes

    def _slopes_at(self, matrix: Any, chosen: Array) -> Iterator[tuple[Array, Array]]:
        """The flat positions of the chosen entries and their differences, a step's worth at a time.

        Columns of a sparse matrix that share no row take their step together.
        """
        if not (places := np.flatnonzero(chosen)).size:
            return
        if type(matrix) is np.ndarray:
            rows, columns = np.divmod(places, matrix.shape[1])
            groups = columns
        else:
            every_row = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
            pattern = Pattern(every_row, matrix.indices, matrix.shape)
            rows, columns, _ = pattern.select(places)
            groups = colour_columns(pattern.select(np.isin(pattern.columns, columns)))[columns]
        for group in np.unique(groups):
            members = groups == group
            yield places[members], self._slopes(rows[members], columns[members])

    def _slopes(self, rows: Array, columns: Array) -> Array:
        """Some entries of the Jacobian, none of whose rows depends on two of their columns."""
        slopes, pending = np.zeros(rows.size), np.arange(rows.size)
        for steps in self.steps, self._other_steps:
            if (pending := pending[steps[columns[pending]] != 0]).size:
                moved, those = self._x.copy(), columns[pending]
                moved[those] += steps[those]
                with np.errstate(all="ignore"):
                    change = self._f(moved) - self.value
                    slopes[pending] = change[rows[pending]] / (moved - self._x)[those]
                pending = pending[~np.isfinite(slopes[pending])]
        return slopes
