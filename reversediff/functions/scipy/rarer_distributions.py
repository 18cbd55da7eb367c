"""Formulas for distributions whose own are out of reach.

Most need only a density, since that implies their tails and quantiles.
"""

import math

import numpy as np
from scipy import special, stats

from reversediff.functions.arguments import known
from reversediff.functions.scipy.formulas import Formula, declare
from reversediff.functions.scipy.implied import Piece
from reversediff.functions.scipy.special import logsumexp, moving_with
from reversediff.primitives.composite import held, polynomial
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import stop_gradient, where
from reversediff.primitives.registry import unsupported
from reversediff.primitives.special.densities import LOG_ROOT_TWO_PI, STIRLING_SERIES


def _log_bessel_series(v: Value, w: Value) -> Value:
    """The logarithm of `sum(w**k / (k! * gamma(v + k + 1)))`, which is smooth at `w = 0`."""
    is_near = held(w) < 1 + held(v)
    near, series = where(is_near, w, 0), 1
    for k in range(19, 0, -1):
        series = 1 + series * near / (k * (v + k))
    root = np.sqrt(where(is_near, 1 + v * v, w))
    scaled = special.ive(v, 2 * root)
    if np.any(held(scaled) < 1e-290):
        raise unsupported("A noncentral distribution", "its Bessel function underflows")
    far = np.log(scaled) + 2 * root - v * np.log(root)
    return where(is_near, np.log(series) - special.gammaln(v + 1), far)


def _noncentral_chi_square(x: Value, df: Value, nc: Value) -> Value:
    v = df / 2 - 1
    rest = _log_bessel_series(v, where(np.isinf(held(x)), 0, x) * nc / 4) - (x + nc) / 2
    is_nothing = np.isinf(held(x)) | ((held(x) == 0) & (held(nc) != 0) & (held(df) < 2))
    return where(is_nothing, -np.inf, special.xlogy(v, x / 2) + rest - math.log(2))


def _skellam(k: Value, first: Value, second: Value) -> Value:
    power = special.xlogy(abs(k), where(k < 0, second, first))
    return power + _log_bessel_series(abs(k), first * second) - first - second


_GRID = np.arange(-80, 48) / 16


def _noncentral_student(x: Value, df: Value, nc: Value) -> Value:
    """A normal density, averaged over the logarithm of its scale, on nodes about the peak."""
    t, n, mu = map(stop_gradient, (x, df, nc))
    root = np.sqrt(np.square(t * mu) + 4 * (n + t * t) * (n + 1))
    peak = where(t * mu > 0, (t * mu + root) / (2 * (n + t * t)), 2 * (n + 1) / (root - t * mu))
    width = 1 / np.sqrt((n + t * t) * peak * peak + n + 1)
    half = df / 2
    constant = math.log(2) + half * np.log(half) - special.gammaln(half) - LOG_ROOT_TWO_PI
    x, df, nc, centre, spread = (np.expand_dims(a, -1) for a in (x, df, nc, np.log(peak), width))
    y = centre + spread * np.sinh(_GRID)
    size = np.exp(y)
    terms = (df + 1) * y - (df * size * size + np.square(x * size - nc)) / 2
    result = constant + np.log(width) + logsumexp(terms + np.log(np.cosh(_GRID) / 16), axis=-1)
    return where(np.isinf(t), -np.inf, result)


def _log_bessel_k(v: Value, x: Value) -> Value:
    return np.log(special.kve(v, x)) - x


def _hyperbolic(x: Value, p: Value, a: Value, b: Value) -> Value:
    square, length = (a - b) * (a + b), np.hypot(1, x)
    constant = p / 2 * np.log(square) - _log_bessel_k(p, np.sqrt(square)) - LOG_ROOT_TWO_PI
    return constant + (p - 0.5) * np.log(length / a) + _log_bessel_k(p - 0.5, a * length) + b * x


def _inverse_gaussian(x: Value, p: Value, b: Value) -> Value:
    result = (p - 1) * np.log(x) - b * (x + 1 / x) / 2 - math.log(2) - _log_bessel_k(p, b)
    return where(held(x) == 0, -np.inf, result)


def _pearson(x: Value, skew: Value) -> Value:
    """A gamma density of shape `4 / skew**2`, in a form that is smooth through no skew."""
    y, inverse = skew * x / 2, skew * skew / 4
    is_small, is_mild = abs(held(y)) < 0.1, held(inverse) < 1 / 30
    small, large = where(is_small, y, 0), where(is_small | (held(y) <= -1), 1, y)
    series = polynomial(-small, [-1 / k for k in range(2, 20)])
    fall = x * x * where(is_small, series, (np.log1p(large) - large) / (large * large))
    shape = 1 / where(is_mild, 1, inverse)
    beyond_stirling = where(
        is_mild,
        inverse * polynomial(inverse * inverse, STIRLING_SERIES),
        special.gammaln(shape) - (shape - 0.5) * np.log(shape) + shape - LOG_ROOT_TWO_PI,
    )
    result = fall - np.log1p(where(is_small, y, large)) - beyond_stirling - LOG_ROOT_TWO_PI
    # SciPy gives the normal's value for a slight skew.
    value = where(abs(held(skew)) < 1.6e-5, -x * x / 2 - LOG_ROOT_TWO_PI, result)
    # On the edge of the support, it is the gamma density's at zero.
    is_edge = held(y) == -1
    a, distance = 1 / where(is_edge, inverse, 1), where(is_edge, 1 + y, 1)
    edge = special.xlogy(a - 1, a * distance) - a * distance - special.gammaln(a) + np.log(a) / 2
    inside = where(is_edge, edge, moving_with(value, result))
    return where((held(y) < -1) | np.isinf(held(x)), -np.inf, inside)


def _pearson_piece(x: Value, skew: Value) -> Piece:
    is_bounded = abs(held(skew)) > 0.05  # A further end holds no mass near it.
    end = -2 / where(is_bounded, skew, 1)
    low = where(is_bounded & (held(skew) > 0), end, -np.inf)
    return Piece(low, where(is_bounded & (held(skew) < 0), end, np.inf))


def _von_mises_piece(x: Value, kappa: Value) -> Piece:
    turns = np.rint(held(x) / math.tau)
    return Piece(math.tau * turns - math.pi, math.tau * turns + math.pi, turns)


def _on_trapezoid(
    x: Value, c: Value, d: Value, rising: Value, flat: Value, falling: Value
) -> Value:
    return where(x < c, rising, where(x > d, falling, flat)) / (1 + d - c)


def _trapezoid_density(x: Value, c: Value, d: Value) -> Value:
    left, right = (where(held(width) > 0, width, 1) for width in (c, 1 - d))
    return 2 * _on_trapezoid(x, c, d, x / left, 1.0, (1 - x) / right)


def _trapezoid_cdf(x: Value, c: Value, d: Value) -> Value:
    left, right = (where(held(width) > 0, width, 1) for width in (c, 1 - d))
    return _on_trapezoid(x, c, d, x * x / left, 2 * x - c, 1 + d - c - np.square(1 - x) / right)


def _declare_trapezoid(distribution: object, corners: Formula) -> None:
    def density(x: Value, *shapes: Value) -> Value:
        return _trapezoid_density(x, *corners(*shapes))

    declare(
        distribution,
        pdf=density,
        logpdf=lambda *values: np.log(density(*values)),
        cdf=lambda x, *shapes: _trapezoid_cdf(x, *corners(*shapes)),
        sf=lambda x, *shapes: _trapezoid_cdf(1 - x, *(1 - c for c in corners(*shapes)[::-1])),
    )


def _half_logistic(x: Value, c: Value) -> Value:
    power = special.xlog1py(1 / c - 1, -c * x)
    return math.log(2) + power - 2 * np.log1p((1 - c * x) ** (1 / c))


def _double_pareto(x: Value, u: Value, s: Value, a: Value, b: Value) -> Value:
    z = (np.log(x) - u) / s
    upper = a * s * (a * s / 2 - z) + special.log_ndtr(z - a * s)
    lower = b * s * (b * s / 2 + z) + special.log_ndtr(-z - b * s)
    result = np.log(a * b / (a + b)) - np.log(x) + np.logaddexp(upper, lower)
    return where((held(x) == 0) | np.isinf(held(x)), -np.inf, result)


def _zeta(s: Value) -> Value:
    """Riemann's function above 1, by Euler and Maclaurin's summation from the 12th term."""
    tail = 12 / (s - 1) + 0.5
    rising = s / 12
    for k, number in enumerate(special.bernoulli(16)[2::2], 1):
        tail = tail + number / math.factorial(2 * k) * rising
        rising = rising * (s + 2 * k - 1) * (s + 2 * k) / 144
    return np.sum(np.arange(1.0, 12) ** -np.expand_dims(s, -1), axis=-1) + tail * 12.0**-s


def _zipfian(k: Value, a: Value, n: Value) -> Value:
    ranks = np.arange(1.0, max(known(np.max(held(n))), 1) + 1)
    terms = where(ranks <= np.expand_dims(held(n), -1), ranks ** -np.expand_dims(a, -1), 0)
    return -a * np.log(k) - np.log(np.sum(terms, axis=-1))


def _discrete_laplace_cdf(k: Value, a: Value) -> Value:
    lesser = np.exp(-a * where(k < 0, -1 - k, k)) * special.expit(-a)
    return where(k < 0, lesser, 1 - lesser)


declare(
    stats.ncx2,
    logpdf=_noncentral_chi_square,
    # SciPy's density is zero at zero, even where its logarithm is finite.
    pdf=lambda x, df, nc: where(
        (held(x) == 0) & (held(nc) != 0) & (held(df) == 2),
        0,
        np.exp(_noncentral_chi_square(x, df, nc)),
    ),
)
declare(stats.nct, logpdf=_noncentral_student)
declare(stats.genhyperbolic, logpdf=_hyperbolic)
declare(stats.geninvgauss, logpdf=_inverse_gaussian)
declare(stats.genhalflogistic, logpdf=_half_logistic)
declare(stats.pearson3, logpdf=_pearson)
declare(
    stats.truncpareto,
    logpdf=lambda x, b, c: -(b + 1) * np.log(x) - np.log(special.boxcox(c, -b)),
    cdf=lambda x, b, c: special.boxcox(x, -b) / special.boxcox(c, -b),
    sf=lambda x, b, c: special.boxcox(c / x, b) / special.boxcox(c, b),
)
_declare_trapezoid(stats.trapezoid, lambda c, d: (c, d))
_declare_trapezoid(stats.triang, lambda c: (c, c))
if hasattr(stats, "dpareto_lognorm"):
    declare(stats.dpareto_lognorm, logpdf=_double_pareto)

declare(stats.skellam, logpmf=_skellam)
declare(stats.zipf, logpmf=lambda k, a: -a * np.log(k) - np.log(_zeta(a)))
declare(stats.zipfian, logpmf=_zipfian, argcheck=lambda a, n: (a >= 0) & (n > 0) & (n % 1 == 0))
declare(
    stats.dlaplace,
    logpmf=lambda k, a: np.log(np.tanh(a / 2)) - a * abs(k),
    cdf=_discrete_laplace_cdf,
    sf=lambda k, a: _discrete_laplace_cdf(-1 - k, a),
)

# Where SciPy's support is not the stretch over which a density adds up to one.
PIECES: dict[type, Formula] = {
    type(stats.pearson3): _pearson_piece,
    type(stats.vonmises): _von_mises_piece,
}
