"""The formulas of the common univariate distributions."""

import math

import numpy as np
from scipy import special, stats

from reversediff.functions.scipy.formulas import (
    Formula,
    declare,
    declare_symmetric,
    from_family,
    from_log_tail,
    log_of_probability,
)
from reversediff.functions.scipy.special import inverse_boxcox, log_expit
from reversediff.primitives.composite import composite, held, polynomial
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.special.boxcox import log_of_inverse_boxcox
from reversediff.primitives.special.densities import (
    LOG_ROOT_TWO_PI,
    beta_density,
    gamma_density,
    student_log_density,
    with_power,
)
from reversediff.primitives.special.families import BETA, GAMMA, STUDENT
from reversediff.primitives.special.polygamma import polygamma_step

_log_of_inverse_boxcox = log_of_inverse_boxcox(0)
_digamma_step = polygamma_step(0, is_positive=True)


def _normal_log_density(x: Value) -> Value:
    return -0.5 * np.square(x) - LOG_ROOT_TWO_PI


def _normal_mass(a: Value, b: Value) -> tuple[Value, Value]:
    """The mass from `a` to `b` is `exp(first) * -expm1(second)`, even where it would underflow."""
    # The interval is reflected into the left tail, where digits are kept.
    ends = where(held(a) > 0, -b, a), where(held(a) > 0, -a, b)
    # An infinite end stays where it is, whatever its slope.
    low, high = (special.log_ndtr(where(np.isinf(held(x)), held(x), x)) for x in ends)
    return high, where(held(low) == -np.inf, -np.inf, low - high)


def _normal_log_mass(a: Value, b: Value) -> Value:
    high, gap = _normal_mass(a, b)
    return high + _log_of_complement(gap)


def _log_of_complement(logarithm: Value) -> Value:
    """`log(1 - exp(logarithm))`."""
    return log_of_probability(-np.expm1(logarithm), np.exp(logarithm))


def _truncated_tails() -> dict[str, Formula]:
    def share(low: Value, high: Value, a: Value, b: Value) -> Value:
        logarithm, gap = _normal_mass(low, high)
        return -np.expm1(gap) * np.exp(logarithm - _normal_log_mass(a, b))

    def log_share(low: Value, high: Value, other: Value, a: Value, b: Value) -> Value:
        logarithm = _normal_log_mass(low, high) - _normal_log_mass(a, b)
        is_large = held(other) < 0.5
        return where(is_large, np.log1p(-where(is_large, other, 0)), logarithm)

    def quantile(below: Value, above: Value, a: Value, b: Value) -> Value:
        high, gap = _normal_mass(a, b)
        is_mirrored, width = held(a) > 0, -np.expm1(gap)
        below, above = where(is_mirrored, above, below), where(is_mirrored, below, above)
        share = log_of_probability(np.exp(gap) + below * width, above * width)
        return where(is_mirrored, -1, 1) * special.ndtri_exp(high + share)

    return {
        "ppf": lambda q, a, b: quantile(q, 1 - q, a, b),
        "isf": lambda q, a, b: quantile(1 - q, q, a, b),
        "cdf": lambda x, a, b: share(a, x, a, b),
        "sf": lambda x, a, b: share(x, b, a, b),
        "logcdf": lambda x, a, b: log_share(a, x, share(x, b, a, b), a, b),
        "logsf": lambda x, a, b: log_share(x, b, share(a, x, a, b), a, b),
    }


def _log_of_power(logarithm: Value, exponent: Value) -> Value:
    """Their product, which is zero for `0 ** 0` at the edge of a support."""
    return where((held(exponent) == 0) & np.isinf(held(logarithm)), 0, logarithm) * exponent


def _upper_edge(c: Value) -> Value:
    """Where `1 - c * x` falls to zero as `x` rises, if it does."""
    return where(held(c) > 0, 1 / where(held(c) > 0, c, 1), np.inf)


def _extreme_log_density(x: Value, c: Value) -> Value:
    reduced = _log_of_inverse_boxcox(x, -c)
    log_power = _log_of_power(reduced, c - 1)
    return where(np.isinf(held(log_power)), -np.inf, log_power - np.exp(-reduced))


def _extreme_log_sf(x: Value, c: Value) -> Value:
    # Far out the tail is `size`, and the curvature of a logarithm would overflow there.
    power = -_log_of_inverse_boxcox(x, -c)
    size = np.exp(power)
    is_far = (held(power) < -20) & (held(size) > 0)
    return where(is_far, power - size / 2, _log_of_complement(-where(is_far, 1, size)))


def _kappa_log_cdf(x: Value, h: Value, k: Value) -> Value:
    size = np.exp(_log_of_inverse_boxcox(-x, k))
    # Rounding can put a point on the lower edge just beyond it.
    return where(held(h * size) > 1, -np.inf, _log_of_inverse_boxcox(-size, h))


def _kappa_log_density(x: Value, h: Value, k: Value) -> Value:
    first, second = _log_of_inverse_boxcox(-x, k), _kappa_log_cdf(x, h, k)
    return _log_of_power(first, 1 - k) + _log_of_power(second, 1 - h)


def _log_of_i0e(x: Value) -> Value:
    """For `x` from zero up, without the kink that `i0e` has there."""
    is_small = held(x) < 1
    near = where(is_small, x, 0)
    return np.log(where(is_small, special.i0(near), special.i0e(x))) - near


def _von_mises_log_density(x: Value, kappa: Value) -> Value:
    return kappa * special.cosm1(x) - math.log(2 * math.pi) - _log_of_i0e(kappa)


def _von_mises_entropy(kappa: Value) -> Value:
    spread = 1 - special.i1e(kappa) / special.i0e(kappa)
    return kappa * spread + math.log(2 * math.pi) + _log_of_i0e(kappa)


@composite(lambda x, out: -np.tanh(x / 2))
def _logistic_log_density(x: Value) -> Value:
    return -abs(x) - 2 * np.log1p(np.exp(-abs(x)))


def _log_of_one_plus_square(x: Value) -> Value:
    # Beyond this size the square could overflow, and the one beside it is lost anyway.
    is_huge = abs(held(x)) > 1e100
    size = where(is_huge, np.sign(held(x)) * x, 1)
    return where(is_huge, 2 * np.log(size), np.log1p(np.square(x)))


def _odds(x: Value, c: Value) -> Value:
    """Those of the lesser tail of Fisk's distribution, which cannot overflow."""
    return x ** where(held(x) < 1, c, -c)


def _burr_density(x: Value, c: Value, d: Value = 1) -> Value:
    return c * d * x ** (where(held(x) < 1, c * d, -c) - 1) / (1 + _odds(x, c)) ** (d + 1)


def _burr_log_density(x: Value, c: Value, d: Value = 1) -> Value:
    log_power = special.xlogy(where(held(x) < 1, c * d, -c) - 1, x)
    return np.log(c * d) + log_power - (d + 1) * np.log1p(_odds(x, c))


def _gamma_entropy(a: Value) -> Value:
    # For a large shape the terms of the closed form cancel.
    tail = polynomial(1 / a, (0, -1 / 3, -1 / 12, -1 / 90, 1 / 120, 1 / 210, -1 / 252, -1 / 210))
    far = (1 + np.log(a)) / 2 + LOG_ROOT_TWO_PI + tail
    return where(held(a) > 50, far, a + special.gammaln(a) + (1 - a) * special.psi(a))


def _student_entropy(df: Value) -> Value:
    near = (df + 1) / 2 * _digamma_step(df / 2, 0.5) - student_log_density(0)(0.0, df)
    tail = polynomial(1 / df, (0.5, 1, 1 / 4, -1 / 6, -1 / 8, 3 / 10, 1 / 4, -17 / 14, -17 / 16))
    return where(held(df) > 50, LOG_ROOT_TWO_PI + tail, near)


def _student_moments(df: Value) -> tuple[Value, Value]:
    variance = where(held(df) > 2, 1 / (1 - 2 / df), where(held(df) > 1, np.inf, np.nan))
    return where(held(df) > 1, 0.0, np.inf), variance


def _weibull_moments(c: Value) -> tuple[Value, Value]:
    mean = special.gamma(1 + 1 / c)
    return mean, special.gamma(1 + 2 / c) - mean * mean


def _cauchy_quantile(q: Value) -> Value:
    # The angle is measured from the nearest of 0, 1/2 and 1, which keeps its digits.
    origin = np.rint(2 * held(q)) / 2
    tangent = np.tan(np.pi * (q - origin))
    return where(origin == 0.5, tangent, -1 / where(origin == 0.5, 1, tangent))


def _laplace_cdf(x: Value) -> Value:
    half = np.exp(where(held(x) < 0, x, -x)) / 2
    return where(held(x) < 0, half, 1 - half)


def _laplace_quantile(q: Value) -> Value:
    is_low = held(q) < 0.5
    return where(is_low, 1, -1) * np.log(2 * where(is_low, q, 1 - q))


declare_symmetric(
    stats.norm,
    logpdf=_normal_log_density,
    cdf=special.ndtr,
    logcdf=special.log_ndtr,
)
declare(
    stats.t,
    logpdf=student_log_density(0),
    **from_family(STUDENT),
    stats=_student_moments,
    entropy=_student_entropy,
)
declare_symmetric(
    stats.cauchy,
    logpdf=lambda x: -math.log(math.pi) - _log_of_one_plus_square(x),
    cdf=lambda x: np.arctan2(1.0, -x) / np.pi,
    ppf=_cauchy_quantile,
    isf=lambda q: -_cauchy_quantile(q),
)
declare_symmetric(
    stats.laplace,
    logpdf=lambda x: -abs(x) - math.log(2),
    cdf=_laplace_cdf,
    ppf=_laplace_quantile,
    isf=lambda q: -_laplace_quantile(q),
    logcdf=lambda x: where(
        held(x) < 0, x - math.log(2), np.log1p(-np.exp(-where(held(x) < 0, 0, x)) / 2)
    ),
)
declare_symmetric(
    stats.logistic,
    logpdf=_logistic_log_density,
    cdf=special.expit,
    logcdf=log_expit,
)
declare(stats.expon, logpdf=np.negative, **from_log_tail("sf", np.negative))
declare(
    stats.gamma,
    pdf=gamma_density,
    logpdf=lambda x, a: special.xlogy(a - 1, x) - x - special.gammaln(a),
    **from_family(GAMMA),
    entropy=_gamma_entropy,
)
declare(
    stats.beta,
    pdf=beta_density,
    logpdf=lambda x, a, b: (
        special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b)
    ),
    **from_family(BETA),
    ppf=lambda q, a, b: special.betaincinv(a, b, q),
    isf=lambda q, a, b: special.betainccinv(a, b, q),
)
declare(
    stats.lognorm,
    logpdf=lambda x, s: _normal_log_density(np.log(x) / s) - np.log(x) - np.log(s),
    cdf=lambda x, s: special.ndtr(np.log(x) / s),
    sf=lambda x, s: special.ndtr(-np.log(x) / s),
    logcdf=lambda x, s: special.log_ndtr(np.log(x) / s),
    logsf=lambda x, s: special.log_ndtr(-np.log(x) / s),
    stats=lambda s: (np.exp(s * s / 2), np.exp(s * s) * np.expm1(s * s)),
)
declare(
    stats.weibull_min,
    pdf=lambda x, c: c * with_power(x, c - 1, special.xlogy(c - 1, x), -(x**c)),
    logpdf=lambda x, c: np.log(c) + special.xlogy(c - 1, x) - x**c,
    **from_log_tail("sf", lambda x, c: -(x**c)),
    stats=_weibull_moments,
)
declare(stats.burr, pdf=_burr_density, logpdf=_burr_log_density)
declare(
    stats.fisk,
    pdf=_burr_density,
    logpdf=_burr_log_density,
    cdf=lambda x, c: where(held(x) < 1, _odds(x, c), 1) / (1 + _odds(x, c)),
    sf=lambda x, c: where(held(x) < 1, 1, _odds(x, c)) / (1 + _odds(x, c)),
    logcdf=lambda x, c: log_expit(c * np.log(x)),
    logsf=lambda x, c: -c * np.log(where(held(x) < 1, 1, x)) - np.log1p(_odds(x, c)),
    ppf=lambda q, c: (q / (1 - q)) ** (1 / c),
    isf=lambda q, c: ((1 - q) / q) ** (1 / c),
)
declare(
    stats.genpareto,
    **from_log_tail("sf", lambda x, c: -_log_of_inverse_boxcox(x, c))
    | {"sf": lambda x, c: inverse_boxcox(-x, -c)},
    pdf=lambda x, c: inverse_boxcox(-x, -c, less=1),
    logpdf=lambda x, c: _log_of_power(_log_of_inverse_boxcox(x, c), -1 - c),
    get_support=lambda c: (np.float64(0), _upper_edge(-c)),
)
declare(
    stats.genextreme,
    logpdf=_extreme_log_density,
    **from_log_tail("cdf", lambda x, c: -np.exp(-_log_of_inverse_boxcox(x, -c))),
    logsf=_extreme_log_sf,
    ppf=lambda q, c: -special.boxcox(-np.log(q), c),
    isf=lambda q, c: -special.boxcox(-np.log1p(-q), c),
    get_support=lambda c: (-_upper_edge(-c), _upper_edge(c)),
)
declare(
    stats.kappa4,
    logpdf=_kappa_log_density,
    **from_log_tail("cdf", _kappa_log_cdf),
    ppf=lambda q, h, k: -special.boxcox(-special.boxcox(q, h), k),
    isf=lambda q, h, k: -special.boxcox(-special.boxcox1p(-q, h), k),
    get_support=lambda h, k: (
        -where(held(h) > 0, special.boxcox(1 / where(held(h) > 0, h, 1), k), _upper_edge(-k)),
        _upper_edge(k),
    ),
    argcheck=lambda h, k: np.True_,
)
declare(stats.vonmises, logpdf=_von_mises_log_density, entropy=_von_mises_entropy)
declare(
    stats.rice,
    pdf=lambda x, b: x * np.exp(_log_of_i0e(x * b) - np.square(x - b) / 2),
    logpdf=lambda x, b: np.log(x) + _log_of_i0e(x * b) - np.square(x - b) / 2,
)
declare(
    stats.skewnorm,
    logpdf=lambda x, a: (
        math.log(2) + _normal_log_density(x) + special.log_ndtr(a * where(np.isinf(held(x)), 0, x))
    ),
)
declare(
    stats.truncnorm,
    logpdf=lambda x, a, b: _normal_log_density(x) - _normal_log_mass(a, b),
    **_truncated_tails(),
)


def _binomial_mass(k: Value, n: Value, p: Value) -> Value:
    return beta_density(p, k + 1, n - k + 1) / (n + 1)


def _negative_binomial_mass(k: Value, n: Value, p: Value) -> Value:
    return beta_density(p, n + 1, k + 1) * n / ((n + k) * (n + k + 1))


@composite(lambda n, k, out: (lambda: _digamma_step(n, k), lambda: special.psi(n + k)))
def _log_of_rising(n: Value, k: Value) -> Value:
    return special.gammaln(n + k) - special.gammaln(n)


declare(
    stats.poisson,
    pmf=lambda k, mu: gamma_density(mu, k + 1),
    logpmf=lambda k, mu: special.xlogy(k, mu) - special.gammaln(k + 1) - mu,
    **from_family(GAMMA, lambda k, mu: (mu, k + 1), is_reversed=True),
    stats=lambda mu: (mu, mu),
)
declare(
    stats.bernoulli,
    logpmf=lambda k, p: where(k == 0, np.log1p(-p), np.log(p)),
    pmf=lambda k, p: where(k == 0, 1 - p, p),
    cdf=lambda k, p: 1 - p,
    sf=lambda k, p: p,
)
declare(
    stats.binom,
    pmf=_binomial_mass,
    logpmf=lambda k, n, p: (
        _log_of_rising(n - k + 1, k)
        - special.gammaln(k + 1)
        + special.xlogy(k, p)
        + special.xlog1py(n - k, -p)
    ),
    **from_family(BETA, lambda k, n, p: (p, k + 1, n - k), is_reversed=True),
)
declare(
    stats.nbinom,
    pmf=_negative_binomial_mass,
    logpmf=lambda k, n, p: (
        _log_of_rising(n, k) - special.gammaln(k + 1) + special.xlogy(n, p) + special.xlog1py(k, -p)
    ),
    **from_family(BETA, lambda k, n, p: (p, n, k + 1)),
    stats=lambda n, p: (n * (1 - p) / p, n * (1 - p) / (p * p)),
)
