"""Finite differences, for the entries of a derivative that a solver cannot use as they are."""

from collections.abc import Callable, Iterator
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from reversediff.primitives.core import Array

# Gives a flat array of floats.
VectorFunction: TypeAlias = Callable[[Array], Array]

# The lower and the upper bounds, each a number or an array.
Box: TypeAlias = tuple[Any, Any]


# How much steeper than its difference an exact slope must be before it misleads a solver.
_TOO_STEEP = 10


def _stored(matrix: Any) -> Array:
    entries: Array = matrix if type(matrix) is np.ndarray else matrix.data
    return entries


def is_finite(matrix: Any) -> bool:
    return bool(np.isfinite(_stored(matrix)).all())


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
        slopes = np.zeros(self.value.shape)
        for step in filter(None, (self.steps[index], self._other_steps[index])):
            moved = self._x.copy()
            moved[index] += step
            with np.errstate(all="ignore"):
                slopes = (self._f(moved) - self.value) / (moved[index] - self._x[index])
            if is_finite(slopes):
                break
        return slopes

    def make_finite(self, matrix: Any) -> None:
        """Replace each infinite or NaN entry of a Jacobian, as for `sqrt` at 0, by a difference."""
        entries = _stored(matrix)
        for places, slopes in self._slopes_at(matrix, ~np.isfinite(entries)):
            entries.flat[places] = slopes

    def flatten_spikes(self, matrix: Any) -> None:
        """Do the same for each entry that holds only far closer to `x` than the step.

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

    def _slopes_at(self, matrix: Any, chosen: Array) -> Iterator[tuple[Array, Array]]:
        """Column by column, the flat positions of the chosen entries and their differences."""
        places = np.flatnonzero(chosen)
        if type(matrix) is np.ndarray:
            rows, columns = np.divmod(places, matrix.shape[1])
        else:
            rows = np.searchsorted(matrix.indptr, places, "right") - 1
            columns = matrix.indices[places]
        for index in np.unique(columns):
            yield places[columns == index], self.column(index)[rows[columns == index]]
