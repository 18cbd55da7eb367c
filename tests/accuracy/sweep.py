"""Holding a row's derivatives to the oracle's, wherever it is fair to."""

import math
import random
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

import reversediff as rd
from tests.accuracy import distributions, functions
from tests.accuracy.oracle import condition_number, differences, settled
from tests.support import EXECUTORS

ROWS = functions.ROWS | distributions.ROWS

TOLERANCE = 1e-9
# NumPy's or SciPy's own value is accurate if its relative error is no more than this.
ACCURATE = 1e-11
# A derivative is well conditioned if `condition_number` is no more than this.
WELL_CONDITIONED = 1e4
# An error is negligible below this fraction of the largest other derivative, or of the value, when
# each argument is measured in units of itself.
NEGLIGIBLE = 1e-13
SMALLEST, LARGEST = 1e-290, 1e290


class Miss(NamedTuple):
    """A derivative that is not within the tolerance.

    One that `is_negligible` is a tiny difference of the terms that the chain rule adds up.
    """

    point: tuple
    entry: tuple
    got: float
    want: float
    is_negligible: bool = False

    @property
    def error(self):
        error = abs(self.got - self.want) / (abs(self.want) or 1)
        return math.inf if math.isnan(error) else error

    @property
    def kind(self):
        if self.is_negligible:
            return "negligible"
        if not math.isfinite(self.got):
            return "not finite" if self.entry else "refused"
        return "within 1e-6" if self.error <= 1e-6 else "beyond 1e-6"


def usable_points(row, most):
    """A seeded sample of the row's points, at which the plain function is accurate."""
    points = row.points()
    random.Random(row.name).shuffle(points)
    usable = []
    for point in points:
        if len(usable) == most:
            break
        plain = row.function(*np.array(point)[:, None])[0]
        if np.isfinite(plain) and (exact := differences(row, point)):
            usable += [point] * bool(abs(plain - exact[0]) <= ACCURATE * abs(exact[0]))
    return usable


def _separated(row, points):
    """The function of the moving arguments alone, and those arguments, at all points at once."""
    columns = np.array(points).T.copy()

    def function(moving):
        given = dict(zip(row.moving, moving, strict=True))
        return row.function(*(given.get(i, column) for i, column in enumerate(columns)))

    return function, [columns[i] for i in row.moving]


@lru_cache(maxsize=200)
def _tape(row, points, executor):
    function, x = _separated(row, points)
    return executor(rd.HessianTape(lambda x: np.sum(function(x)), x))


def _elsewhere(row, point):
    """Where to record for `point`: its moving arguments go to the middles of their axes."""
    middles = {i: float(row.axes[i][len(row.axes[i]) // 2]) for i in row.moving}
    return tuple(middles.get(i, x) for i, x in enumerate(point))


def replayed(row, points, executor):
    """The value and each entry at every point, by forward over reverse mode on a tape."""
    function, x = _separated(row, points)
    tape = _tape(row, tuple(_elsewhere(row, point) for point in points), executor)
    found = {(): rd.vjp(function, x)[0]}
    found |= {(i,): slopes for i, slopes in zip(row.moving, tape.gradient(x), strict=True)}
    for j in row.moving:
        products = tape.hvp(x, [np.full(len(points), float(i == j)) for i in row.moving])
        found |= {(i, j): product for i, product in zip(row.moving, products, strict=True)}
    return found


def nested(row, points):
    """The same by one-call gradients, and gradients of those."""
    function, x = _separated(row, points)
    gradient, found = rd.grad(lambda x: np.sum(function(x))), {}
    for k, j in enumerate(row.moving):
        found[j,] = gradient(x)[k]
        slopes = rd.gradient(lambda x, k=k: np.sum(gradient(x)[k]), x)
        found |= {(i, j): slope for i, slope in zip(row.moving, slopes, strict=True)}
    return found


WAYS = {name: partial(replayed, executor=x) for name, x in EXECUTORS.items()} | {"nested": nested}


def _is_on_an_edge(row, point):
    ends = {(i, end(row.axes[i])) for i in row.moving if row.axes[i][1:] for end in (min, max)}
    return any(point[i] == 0 or (abs(point[i]) == 1 and (i, point[i]) in ends) for i in row.moving)


def misses_at(row, points, way):
    """The misses of one way of differentiating. It may refuse a point that has no derivative.

    The points go in one array, except those on an edge. A limit there takes many evaluations.
    """
    edges = [point for point in points if _is_on_an_edge(row, point)]
    groups = [[point for point in points if point not in edges], *([point] for point in edges)]
    return [miss for group in groups for miss in _misses_together(row, group, way)]


def _misses_together(row, points, way):
    if not points:
        return []
    try:
        return list(_misses(row, points, way(row, points)))
    except rd.ReverseDiffError:
        if len(points) > 1:
            return [miss for point in points for miss in _misses_together(row, [point], way)]
    wanted = [settled(row, points[0], entry) for entry in row.entries]
    return [Miss(points[0], (), math.nan, wanted[0])] if np.isfinite(wanted).all() else []


def _misses(row, points, found):
    """Those of the numbers `found` that should be accurate and are not."""
    for entry, numbers in found.items():
        for point, got in zip(points, map(float, numbers), strict=True):
            if (want := _shortfall(row, point, tuple(sorted(entry)), got)) is not None:
                is_negligible = bool(entry) and _is_negligible(row, point, entry, got - want)
                if want or not is_negligible:
                    yield Miss(point, entry, got, want, is_negligible)


def _is_negligible(row, point, entry, error):
    def unit(entry):
        return math.prod(abs(point[i]) or 1 for i in entry)

    sizes = [abs(settled(row, point, other)) * unit(other) for other in row.entries]
    largest = np.nanmax([float(abs(differences(row, point)[0])), *sizes])
    return bool(abs(error) * unit(entry) <= NEGLIGIBLE * largest)


def _shortfall(row, point, entry, got):
    """What `got` should have been, or None if it will do."""
    value, quotients = differences(row, point)
    want, noise = quotients[entry] if entry else (value, 0)
    if abs(got - want) <= TOLERANCE * abs(want) and noise <= 1e-12 * abs(want):
        return None
    if not entry:
        return float(want) if abs(want) > SMALLEST else None
    want = settled(row, point, entry)
    if not abs(want) < LARGEST or abs(got - want) <= TOLERANCE * abs(want) + SMALLEST:
        return None
    if abs(want) <= SMALLEST:
        return 0.0
    return want if condition_number(row, point, entry) <= WELL_CONDITIONED else None
