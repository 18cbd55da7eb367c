"""Exact derivatives, as differences of an mpmath function over very short steps."""

import itertools
import math
from dataclasses import dataclass, field
from functools import cache

import mpmath as mp


class Held(tuple):
    """The points of an argument that has no derivative, such as a count or an order."""


@dataclass(eq=False)
class Row:
    """A function, the same in mpmath, and the points to try for each argument.

    Outside its domain `exact` raises, or gives something that is not a finite real number.
    """

    function: object
    exact: object
    axes: tuple
    keep: object = None
    name: str = field(default="")

    @property
    def moving(self):
        return [i for i, axis in enumerate(self.axes) if not isinstance(axis, Held)]

    @property
    def entries(self):
        """The first and second derivatives, each as the positions of its arguments."""
        pairs = itertools.combinations_with_replacement(self.moving, 2)
        return [*((i,) for i in self.moving), *pairs]

    def points(self):
        grid = itertools.product(*(map(float, axis) for axis in self.axes))
        return [point for point in grid if self.keep is None or self.keep(*point)]


class Outside(ValueError):
    """A point is not in a function's domain."""


def require(condition):
    if not condition:
        raise Outside


def _real(row, point):
    try:
        result = mp.mpmathify(row.exact(*point))
    except (ValueError, ZeroDivisionError, OverflowError, mp.libmp.NoConvergence):
        raise Outside from None
    require(mp.isfinite(result) and not mp.im(result))
    return mp.re(result)


@cache
def differences(row, point, shortness=22, digits=90):
    """The value, and for each entry a difference quotient and its rounding error. None if outside.

    The steps are `10 ** -shortness` of each argument. They go up, or down at the top of a domain.
    """
    with mp.workdps(digits):
        steps = {i: mp.mpf(abs(point[i]) or 1) / mp.mpf(10) ** shortness for i in row.moving}

        def at(*positions):
            moved = [mp.mpf(x) + positions.count(i) * steps.get(i, 0) for i, x in enumerate(point)]
            return _real(row, moved)

        try:
            value, beside = at(), {}
            for i in row.moving:
                try:
                    beside[i] = at(i)
                except Outside:
                    steps[i] *= -1
                    beside[i] = at(i)
            found = {}
            for entry in row.entries:
                i, j = entry[0], entry[-1]
                change = (
                    at(i, j) - beside[i] - beside[j] + value if entry[1:] else beside[i] - value
                )
                size = mp.fprod(steps[k] for k in entry)
                found[entry] = change / size, abs(value / size) / mp.mpf(10) ** digits
        except Outside:
            return None
        return value, found


def settled(row, point, entry):
    """A derivative, from two lengths of step. NaN if they show that it is infinite or absent."""
    least = min(abs(point[i]) or 1 for i in row.moving)
    digits = 230 if least > 1e-20 else 430
    results = [differences(row, point, shortness, digits) for shortness in (22, 44)]
    if None in results:
        return math.nan
    (long, _), (short, noise) = (found[entry] for _, found in results)
    if abs(short) <= 1e12 * noise or abs(short) < 1e-2 * abs(long):
        return 0.0
    return float(short) if abs(short - long) < 1e-11 * abs(short) else math.nan


def condition_number(row, point, entry):
    """The largest relative change in a derivative, over the relative change in one argument.

    A small whole number is taken to be exact, unless the derivative is in that argument.
    """
    centre, worst, nudge = settled(row, point, entry), 0.0, 2.0**-40
    for i, x in enumerate(point):
        if i in row.moving and (i in entry or x % 1 or abs(x) > 10):
            for sign in (-1, 1):
                moved = (*point[:i], x * (1 + sign * nudge), *point[i + 1 :])
                if not math.isnan(other := settled(row, moved, entry)):
                    worst = max(worst, abs(other / centre - 1) / nudge)
                    break
    return worst
