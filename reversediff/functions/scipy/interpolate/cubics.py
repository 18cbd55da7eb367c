"""The piecewise cubics. Each is a way to choose the slopes at the knots."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import interpolate

from reversediff.functions.arguments import as_doubles
from reversediff.functions.scipy.checks import require
from reversediff.functions.scipy.interpolate.bsplines import NAMED_ENDS
from reversediff.functions.scipy.interpolate.objects import linear_in
from reversediff.functions.scipy.interpolate.pieces import Pieces, as_extrapolation
from reversediff.functions.scipy.tables import solve_rows, spread
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.registry import implements

# Akima's weights count as zero below this fraction of the largest.
_NEGLIGIBLE = 1e-9


class _Samples(NamedTuple):
    """The values have the interpolated axis first, and the widths broadcast against them."""

    x: Value
    y: Value
    axis: int
    widths: Value
    secants: Value

    def with_slopes(self, kind: type, slopes: Value, extrapolate: Any) -> Pieces:
        left, right = slopes[:-1], slopes[1:]
        bend = (left + right - 2 * self.secants) / self.widths
        terms = bend / self.widths, (self.secants - left) / self.widths - bend, left, self.y[:-1]
        return Pieces(kind, np.stack(terms), self.x, extrapolate, self.axis)


def _samples(x: Any, y: Any, axis: int) -> _Samples:
    x, y = as_doubles(x).copy(), as_doubles(y)
    y = np.moveaxis(y, axis := normalize_axis_index(axis, y.ndim), 0)
    require(x.shape == y.shape[:1], f"x has shape {x.shape}, but y has {len(y)} values")
    require(len(x) >= 2, "x must contain at least 2 elements")
    require(np.isfinite(x).all() & np.isfinite(y).all(), "x and y must contain only finite values")
    require((widths := np.diff(x)) > 0, "x must be a strictly increasing sequence")
    widths = spread(widths, y.ndim - 1)
    return _Samples(x, y, axis, widths, np.diff(y, axis=0) / widths)


@linear_in(interpolate.CubicHermiteSpline, "y", "dydx")
def hermite(x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> Pieces:
    samples, slopes = _samples(x, y, axis), np.moveaxis(as_doubles(dydx), axis, 0)
    require(slopes.shape == samples.y.shape, "the shapes of y and dydx must be identical")
    require(np.isfinite(slopes), "dydx must contain only finite values")
    kind = interpolate.CubicHermiteSpline
    return samples.with_slopes(kind, slopes, as_extrapolation(extrapolate))


def _smooth_rows(widths: Value, secants: Value) -> tuple[Value, Value]:
    """The equations for a continuous second derivative between each two intervals."""
    before, after = widths[:-1], widths[1:]
    entries = np.stack([x.reshape(-1) for x in (after, 2 * (before + after), before)], axis=1)
    return entries, 3 * (after * secants[:-1] + before * secants[1:])


def _end_row(samples: _Samples, end: Any, sign: int, is_free: bool) -> tuple[list[Value], Value]:
    """The weights of the slopes from one end inwards, and their sum. `sign` is -1 for the last."""
    widths, secants = samples.widths.reshape(-1)[::sign], samples.secants[::sign]
    if isinstance(end, str) and end == "not-a-knot":
        if len(widths) == 1:
            return [1.0, 0.0, 0.0], secants[0]
        if len(widths) == 2 and is_free:
            return [1.0, 1.0, 0.0], 2 * secants[0]  # Three points make one parabola.
        near, far, both = widths[0], widths[1], widths[0] + widths[1]
        total = (near + 2 * both) * far * secants[0] + near * near * secants[1]
        return [far, both, 0.0], total / both
    if isinstance(end, str):
        require(end in NAMED_ENDS, f"bc_type={end!r} is not allowed here")
        end = NAMED_ENDS[end], np.zeros(secants.shape[1:])
    require(
        len(end) == 2 and end[0] in (1, 2), "an end is given as (order, value), of order 1 or 2"
    )
    value = as_doubles(end[1])
    require(value.shape == secants.shape[1:], f"a derivative must have shape {secants.shape[1:]}")
    if end[0] == 1:
        return [1.0, 0.0, 0.0], value
    return [2.0, 1.0, 0.0], 3 * secants[0] - sign * widths[0] / 2 * value


def _periodic_slopes(samples: _Samples) -> Value:
    _, y, _, widths, secants = samples
    is_closed = abs(y[0] - y[-1]) <= 1e-15 * (1 + abs(y[-1]))
    require(is_closed, "the first and last values must be identical when bc_type='periodic'")
    entries, totals = _smooth_rows(*(np.concatenate([x[-1:], x]) for x in (widths, secants)))
    columns = (np.arange(len(widths))[:, None] + [-1, 0, 1]) % len(widths)
    slopes = solve_rows(entries, columns, totals, is_cyclic=True)
    return np.concatenate([slopes, slopes[:1]])


@linear_in(interpolate.CubicSpline, "y")
def cubic_spline(
    x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Pieces:
    samples, kind = _samples(x, y, axis), interpolate.CubicSpline
    if isinstance(bc_type, str) and bc_type == "periodic":
        slopes = _periodic_slopes(samples)
        return samples.with_slopes(kind, slopes, as_extrapolation(extrapolate, "periodic"))
    ends = (bc_type, bc_type) if isinstance(bc_type, str) else tuple(bc_type)
    require(len(ends) == 2, "bc_type must give one condition for each end")
    is_free = all(isinstance(end, str) and end == "not-a-knot" for end in ends)
    first, at_first = _end_row(samples, ends[0], 1, is_free)
    last, at_last = _end_row(samples, ends[1], -1, is_free)
    count = len(samples.x)
    entries = [as_doubles([[first[2], *first[:2]]]), as_doubles([[last[1], last[0], last[2]]])]
    totals = [np.expand_dims(at_first, 0), np.expand_dims(at_last, 0)]
    if count > 2:
        for parts, inner in zip((entries, totals), _smooth_rows(*samples[3:]), strict=True):
            parts.insert(1, inner)
    columns = np.clip(np.arange(count)[:, None] + [-1, 0, 1], 0, count - 1)
    slopes = solve_rows(np.concatenate(entries), columns, np.concatenate(totals))
    return samples.with_slopes(kind, slopes, as_extrapolation(extrapolate))


def _monotone_end(widths: Value, secants: Value) -> Value:
    """A parabola's slope at the start, held to what keeps the first piece monotone."""
    near, far, first, second = widths[:1], widths[1:2], secants[:1], secants[1:2]
    slope = ((2 * near + far) * first - near * second) / (near + far)
    is_steep = (np.sign(first) != np.sign(second)) & (abs(slope) > 3 * abs(first))
    return where(np.sign(slope) != np.sign(first), 0, where(is_steep, 3 * first, slope))


@implements(interpolate.PchipInterpolator)
def pchip(x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> Pieces:
    *_, widths, secants = samples = _samples(x, y, axis)
    parts = [secants, secants]
    if len(widths) > 1:
        is_monotone = np.sign(secants[:-1]) * np.sign(secants[1:]) > 0
        before, after = (where(is_monotone, side, 1) for side in (secants[:-1], secants[1:]))
        early, late = 2 * widths[1:] + widths[:-1], widths[1:] + 2 * widths[:-1]
        inner = where(is_monotone, (early + late) / (early / before + late / after), 0)
        parts = [_monotone_end(widths, secants), inner, _monotone_end(widths[::-1], secants[::-1])]
    kind = interpolate.PchipInterpolator
    return samples.with_slopes(kind, np.concatenate(parts), as_extrapolation(extrapolate))


@implements(interpolate.pchip_interpolate)
def pchip_interpolate(xi: Any, yi: Any, x: Any, der: Any = 0, axis: int = 0) -> Value:
    curve = pchip(xi, yi, axis)
    return [curve.derivative(nu)(x) for nu in der] if np.ndim(der) else curve.derivative(der)(x)


@implements(interpolate.Akima1DInterpolator)
def akima(
    x: Any, y: Any, axis: int = 0, *, method: str = "akima", extrapolate: Any = None
) -> Pieces:
    if method not in ("akima", "makima"):
        raise NotImplementedError(f"method={method!r} is unsupported")
    samples = _samples(x, y, axis)
    secants = samples.secants
    slopes = np.concatenate([secants, secants])
    if len(secants) > 1:
        for _ in range(2):
            ends = 2 * secants[:1] - secants[1:2], 2 * secants[-1:] - secants[-2:-1]
            secants = np.concatenate([ends[0], secants, ends[1]])
        changes = abs(secants[1:] - secants[:-1])
        if method == "makima":
            changes = changes + abs(secants[1:] + secants[:-1]) / 2
        total = changes[2:] + changes[:-2]
        is_bent = total > _NEGLIGIBLE * np.max(total)
        share = changes[:-2] / where(is_bent, total, 1)
        weighted = secants[1:-2] + share * (secants[2:-1] - secants[1:-2])
        slopes = where(is_bent, weighted, (secants[3:] + secants[:-3]) / 2)
    kind = interpolate.Akima1DInterpolator
    return samples.with_slopes(kind, slopes, as_extrapolation(extrapolate, False))
