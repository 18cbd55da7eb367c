"""Integrating a derivative through SciPy, piece by piece between the jumps in it."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
from scipy import integrate

from reversediff.primitives.core import Array
from reversediff.solvers.core import Failure, Values
from reversediff.solvers.jumps import Crossing, Integrand, crossings, narrowed

MOST_PANELS = 400

# Fewer points than QUADPACK puts in any panel.
_PANEL = 14

# QUADPACK takes one element at a time, but can extrapolate to a singular end.
_MOST_APART = 64

# Beside the largest of the integrals, one this small may be nothing but rounding.
_NOISE = 1e-13

# Beside the largest value of an integrand, a change that may be a jump.
_LEAST_JUMP = 1e-5

_HIDDEN_JUMP = (
    "Its integrand jumps, or has a kink, at about {:.6g}, and no condition in it says how that\n"
    "place moves. Split the integral there, with that place as a limit."
)


class _Samples(dict[float, Array]):
    def __init__(self, function: Callable[[float], Array]) -> None:
        self._function = function

    def __missing__(self, x: float) -> Array:
        return self.setdefault(x, self._function(x))

    def magnitudes(self) -> Array:
        """The integral of each element's, roughly and from below."""
        points = sorted(self)
        sizes = np.nan_to_num(np.abs([self[x] for x in points]), posinf=0)
        total: Array = np.diff(points) @ np.minimum(sizes[1:], sizes[:-1])
        return total

    def jumps(self, count: int) -> Iterator[Crossing]:
        """Wherever one of the first elements is seen to jump."""
        points = np.array(sorted(self))
        values = np.nan_to_num([self[x][:count] for x in points], posinf=0, neginf=0)
        rises = abs(np.diff(values, axis=0))
        slopes = rises / np.diff(points)[:, None]
        is_steep = slopes[1:-1] > 4 * np.maximum(slopes[2:], slopes[:-2])
        is_steep &= rises[1:-1] > _LEAST_JUMP * np.max(abs(values), axis=0)
        for place, k in np.argwhere(is_steep):
            first, second = values[place + 1 : place + 3, k]
            before, after = narrowed(
                lambda x: abs(self[x][k] - first) > abs(self[x][k] - second),  # noqa: B023
                *points[place + 1 : place + 3],
            )
            # A steep slope would have shrunk by now, and a pole would have grown.
            if 0.5 < abs((self[after][k] - self[before][k]) / (second - first)) < 2:
                yield before, after


def integrated_closely(
    integrand: Integrand,
    captured: Values,
    edges: Array,
    relative: float,
    undifferentiated: int,
    natively: bool,
) -> Array:
    """The integrand starts with the `undifferentiated` elements that it is a derivative of."""
    (lower, upper), size = sorted(edges[[0, -1]].tolist()), integrand.function.spec.size
    if lower == upper:
        return np.zeros(size)
    samples = _Samples(integrand.function.bound(captured, natively))
    cuts = sorted({lower, upper, *(x for x in edges.tolist() if lower < x < upper)})
    for piece in pairwise(cuts):
        integrate.quad(lambda x: samples[x][0], *piece, (), True, 0, relative)
    magnitudes, total = samples.magnitudes(), np.zeros(size)
    gaps = [(x, x) for x in cuts[1:-1]]
    # A derivative may be all in an edge that the value has been found to have, so the panels are
    # about those of the value.
    marks = sorted(samples)[_PANEL:-_PANEL:_PANEL]
    if integrand.pattern and integrand.jump:
        # QUADPACK's outermost points lie some way inside.
        points = sorted(samples)
        ends = (end + 1e-7 * (x - end) for end, x in ((lower, points[0]), (upper, points[-1])))
        points = sorted([*points, *filter(np.isfinite, ends)])
        found = crossings(integrand.pattern.bound(captured, natively), points)
        total = sum((integrand.jump.bound(captured)(*pair) for pair in found), total)
        gaps = sorted(gaps + found)
    for (_, start), (end, _) in pairwise([(lower, lower), *gaps, (upper, upper)]):
        inner = [x for x in marks if start < x < end]
        # QUADPACK takes no break points on an infinite range.
        stops = {start, end, *inner[: math.isinf(start)], *inner[::-1][: math.isinf(end)]}
        for a, b in pairwise(sorted(stops) if start < end else ()):
            total += _piece(samples, a, b, [x for x in inner if a < x < b], relative, magnitudes)
    for pair in samples.jumps(undifferentiated):
        known = filter(None, (integrand.pattern, integrand.timetable))
        if all(len(set(map(x.bound(captured, natively), pair))) == 1 for x in known):
            raise Failure(_HIDDEN_JUMP.format(pair[0]))
    return total if edges[0] < edges[-1] else -total


def _piece(
    samples: _Samples, a: float, b: float, points: list[float], relative: float, magnitudes: Array
) -> Array:
    options = {"points": points or None, "epsrel": relative, "full_output": True}
    noise = _NOISE * magnitudes.max()
    if len(magnitudes) > _MOST_APART:
        units = np.maximum(magnitudes, noise / relative) + np.finfo(float).tiny
        total, _, report = integrate.quad_vec(
            lambda x: samples[x] / units, a, b, relative, norm="max", **options
        )
        if not report.success or not np.isfinite(total).all():
            raise Failure(report.message)
        return np.asarray(total * units)
    total = np.empty(len(magnitudes))
    for k, magnitude in enumerate(magnitudes):
        options |= {"epsabs": relative * magnitude, "limit": MOST_PANELS + len(points)}
        total[k], error, _, *trouble = integrate.quad(
            lambda x, k: samples[x][k], a, b, k, **options
        )
        is_rounding = bool(trouble) and "roundoff" in trouble[0].lower()
        allowed = max(noise, is_rounding * 1e3 * relative * max(magnitude, abs(total[k])))
        if not np.isfinite(total[k]) or (trouble and not error <= allowed):
            raise Failure(" ".join(trouble[0].split()) if trouble else "It is not finite.")
    return total
