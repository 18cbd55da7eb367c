"""`scipy.interpolate`, `scipy.signal` and `scipy.ndimage`."""

import numpy as np
from scipy import interpolate, ndimage, signal

from tests.cases import Case, positive, real, uniform, unit
from tests.cases.linalg import joined

KNOTS = np.array([0.0, 0.5, 1.5, 2.0, 3.0])
GRID = np.cos(np.arange(20.0)).reshape(5, 4)
CURVE = interpolate.CubicSpline(KNOTS, GRID[:, 0])
TABLE = interpolate.RegularGridInterpolator((KNOTS, KNOTS[:4]), GRID)
WAVE = np.sin(np.arange(40.0) ** 2)


def by_knots(build):
    return Case(
        lambda widths, y, x: build(np.cumsum(widths), y)(x), positive(5), real(5), uniform(2, 3, 2)
    )


def periodic(x, y):
    return interpolate.CubicSpline(x[:4], np.append(y[:3], y[0]), bc_type="periodic")


def crossings(p):
    rising = np.exp(p[0] * KNOTS) - 1.2
    first = interpolate.UnivariateSpline(KNOTS, rising, s=0).roots()[:1]
    return joined(first, interpolate.CubicSpline(KNOTS, KNOTS**3).solve(p[1], extrapolate=False))


def filtered(b, a, x, state):
    return joined(*signal.lfilter(b, np.append(2, a), x, 0, state))


CASES = {
    "periodic cubic spline": by_knots(periodic),
    "monotone cubic": by_knots(interpolate.PchipInterpolator),
    "quadratic interp1d": by_knots(
        lambda x, y: interpolate.interp1d(x, y, 2, fill_value="extrapolate")
    ),
    "built before": Case(
        lambda p: joined(CURVE(p), CURVE.integrate(*p), TABLE(p)), uniform(0, 2, 2)
    ),
    "crossings": Case(crossings, unit(2)),
    "lfilter": Case(filtered, real(2), unit(2), real(5, 2), real(2, 1)),
    "long feedback": Case(
        lambda p: signal.lfilter(p, np.append(9, p[0] * WAVE[:18]), WAVE)[-3:], real(2)
    ),
    "filters in a loop": Case(
        lambda a: sum(signal.lfilter([1], [1, pole], WAVE[:6]) ** 2 for pole in a), unit(12)
    ),
    "wide convolution": Case(
        lambda a, p: signal.convolve(a * WAVE[:30].reshape(5, 6), np.sin(p * GRID), "same"),
        real(6),
        real(),
    ),
    "gaussian filter": Case(
        lambda x, sigma: ndimage.gaussian_filter(x, sigma, radius=2), real(2, 3), positive()
    ),
    "map_coordinates": Case(
        lambda x, at: ndimage.map_coordinates(x, at, order=2), real(3, 3), uniform(0, 2, 2, 2)
    ),
}
