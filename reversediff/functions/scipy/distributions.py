"""The formulas of the univariate distributions, with no shift or scale, inside their support.

Each takes the point and then the shape parameters, in SciPy's order. The exception is
`stats`, which maps the shapes alone to the mean and variance.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

from reversediff.functions.scipy.special import log_expit, log_of_inverse_boxcox
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.special.ufuncs import beta_log_density, student_log_density

Formula = Callable[..., Value]

# For each class of distribution, its formulas under the names of SciPy's methods.
FORMULAS: dict[type, dict[str, Formula]] = {}

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def _exp_of(formula: Formula) -> Formula:
    return lambda *values: np.exp(formula(*values))


def log_of_tail(tail: Formula, other: Formula) -> Formula:
    def logarithm(*values: Value) -> Value:
        # Near one, a probability has lost the digits that its complement keeps.
        probability = tail(*values)
        return where(probability < 0.5, np.log(probability), np.log1p(-other(*values)))

    return logarithm


def _from_log_tail(tail: str, logarithm: Formula) -> dict[str, Formula]:
    """Both tails, from the logarithm of one."""
    return {
        f"log{tail}": logarithm,
        tail: _exp_of(logarithm),
        "sf" if tail == "cdf" else "cdf": lambda *values: -np.expm1(logarithm(*values)),
    }


def _declare(distribution: Any, **formulas: Formula) -> None:
    """Register formulas, and those that follow from them."""
    density = "pdf" if isinstance(distribution, stats.rv_continuous) else "pmf"
    formulas.setdefault(density, _exp_of(formulas[f"log{density}"]))
    if "cdf" in formulas:
        formulas.setdefault("logcdf", log_of_tail(formulas["cdf"], formulas["sf"]))
        formulas.setdefault("logsf", log_of_tail(formulas["sf"], formulas["cdf"]))
    FORMULAS[type(distribution)] = formulas


def _declare_symmetric(distribution: Any, **formulas: Formula) -> None:
    formulas["sf"] = lambda x, *shapes: formulas["cdf"](-x, *shapes)
    if "logcdf" in formulas:
        formulas["logsf"] = lambda x, *shapes: formulas["logcdf"](-x, *shapes)
    _declare(distribution, **formulas)


def _normal_log_density(x: Value) -> Value:
    return -0.5 * np.square(x) - _LOG_ROOT_TWO_PI


def _normal_log_mass(a: Value, b: Value) -> Value:
    """Of the interval from `a` to `b`, reflected into the left tail, where digits are kept."""
    ends = where(a > 0, -b, a), where(a > 0, -a, b)
    # An infinite end stays where it is, whatever its slope.
    low, high = (special.log_ndtr(where(np.isinf(x), np.sign(x) * np.inf, x)) for x in ends)
    return high + np.log(-np.expm1(where(low == -np.inf, -np.inf, low - high)))


def _extreme_log_density(x: Value, c: Value) -> Value:
    reduced = log_of_inverse_boxcox(x, -c)
    return where(reduced == -np.inf, -np.inf, (c - 1) * reduced - np.exp(-reduced))


def _student_moments(df: Value) -> tuple[Value, Value]:
    variance = where(df > 2, 1 / (1 - 2 / df), where(df > 1, np.inf, np.nan))
    return where(df > 1, 0.0, np.inf), variance


def _weibull_moments(c: Value) -> tuple[Value, Value]:
    mean = special.gamma(1 + 1 / c)
    return mean, special.gamma(1 + 2 / c) - mean * mean


def _laplace_cdf(x: Value) -> Value:
    half = np.exp(where(x < 0, x, -x)) / 2
    return where(x < 0, half, 1 - half)


_declare_symmetric(
    stats.norm,
    logpdf=_normal_log_density,
    cdf=special.ndtr,
    logcdf=special.log_ndtr,
)
_declare_symmetric(
    stats.t,
    logpdf=student_log_density,
    cdf=lambda x, df: special.stdtr(df, x),
    stats=_student_moments,
)
_declare_symmetric(
    stats.cauchy,
    # Beyond this size the square could overflow, and the one beside it is lost anyway.
    logpdf=lambda x: (
        -math.log(math.pi) - where(abs(x) < 1e100, np.log1p(x * x), 2 * np.log(abs(x)))
    ),
    cdf=lambda x: np.arctan2(1.0, -x) / np.pi,
    ppf=lambda q: -1 / np.tan(np.pi * q),
    isf=lambda q: 1 / np.tan(np.pi * q),
)
_declare_symmetric(
    stats.laplace,
    logpdf=lambda x: -abs(x) - math.log(2),
    cdf=_laplace_cdf,
    logcdf=lambda x: where(x < 0, x - math.log(2), np.log1p(-np.exp(-x) / 2)),
)
_declare_symmetric(
    stats.logistic,
    logpdf=lambda x: log_expit(x) + log_expit(-x),
    cdf=special.expit,
    logcdf=log_expit,
)
_declare(stats.expon, logpdf=np.negative, **_from_log_tail("sf", np.negative))
_declare(
    stats.gamma,
    logpdf=lambda x, a: special.xlogy(a - 1, x) - x - special.gammaln(a),
    cdf=lambda x, a: special.gammainc(a, x),
    sf=lambda x, a: special.gammaincc(a, x),
)
_declare(
    stats.beta,
    logpdf=beta_log_density,
    cdf=lambda x, a, b: special.betainc(a, b, x),
    sf=lambda x, a, b: special.betaincc(a, b, x),
    ppf=lambda q, a, b: special.betaincinv(a, b, q),
    isf=lambda q, a, b: special.betainccinv(a, b, q),
)
_declare(
    stats.lognorm,
    logpdf=lambda x, s: _normal_log_density(np.log(x) / s) - np.log(x) - np.log(s),
    cdf=lambda x, s: special.ndtr(np.log(x) / s),
    sf=lambda x, s: special.ndtr(-np.log(x) / s),
    logcdf=lambda x, s: special.log_ndtr(np.log(x) / s),
    logsf=lambda x, s: special.log_ndtr(-np.log(x) / s),
    stats=lambda s: (np.exp(s * s / 2), np.exp(s * s) * np.expm1(s * s)),
)
_declare(
    stats.weibull_min,
    logpdf=lambda x, c: np.log(c) + special.xlogy(c - 1, x) - x**c,
    **_from_log_tail("sf", lambda x, c: -(x**c)),
    stats=_weibull_moments,
)
_declare(
    stats.fisk,
    logpdf=lambda x, c: np.log(c) + special.xlogy(c - 1, x) + 2 * log_expit(-c * np.log(x)),
    **_from_log_tail("sf", lambda x, c: log_expit(-c * np.log(x))),
)
_declare(
    stats.genpareto,
    logpdf=lambda x, c: -(1 + c) * log_of_inverse_boxcox(x, c),
    **_from_log_tail("sf", lambda x, c: -log_of_inverse_boxcox(x, c)),
)
_declare(
    stats.genextreme,
    logpdf=_extreme_log_density,
    **_from_log_tail("cdf", lambda x, c: -np.exp(-log_of_inverse_boxcox(x, -c))),
)
_declare(
    stats.skewnorm,
    logpdf=lambda x, a: math.log(2) + _normal_log_density(x) + special.log_ndtr(a * x),
)
_declare(
    stats.truncnorm,
    logpdf=lambda x, a, b: _normal_log_density(x) - _normal_log_mass(a, b),
    cdf=lambda x, a, b: np.exp(_normal_log_mass(a, x) - _normal_log_mass(a, b)),
    sf=lambda x, a, b: np.exp(_normal_log_mass(x, b) - _normal_log_mass(a, b)),
)


# A mass that vanishes at the edge of a parameter's range still has a slope there, which the
# exponential of its logarithm would lose. So at the edge each is written as a plain product.


def _poisson_log_mass(k: Value, mu: Value) -> Value:
    return special.xlogy(k, mu) - special.gammaln(k + 1) - mu


def _poisson_mass(k: Value, mu: Value) -> Value:
    at_edge = mu**k * np.exp(-mu) * special.rgamma(k + 1)
    return where(mu == 0, at_edge, np.exp(_poisson_log_mass(k, mu)))


def _trials(log_ways: Formula, outcomes: Formula) -> dict[str, Formula]:
    """The masses of `ways * p**successes * (1 - p)**failures`."""

    def log_mass(k: Value, n: Value, p: Value) -> Value:
        successes, failures = outcomes(k, n)
        return log_ways(k, n) + special.xlogy(successes, p) + special.xlog1py(failures, -p)

    def mass(k: Value, n: Value, p: Value) -> Value:
        successes, failures = outcomes(k, n)
        ways = np.exp(np.minimum(log_ways(k, n), 700))
        at_edge = ways * p**successes * (1 - p) ** failures
        return where((p == 0) | (p == 1), at_edge, np.exp(log_mass(k, n, p)))

    return {"logpmf": log_mass, "pmf": mass}


_declare(
    stats.poisson,
    logpmf=_poisson_log_mass,
    pmf=_poisson_mass,
    cdf=lambda k, mu: special.gammaincc(k + 1, mu),
    sf=lambda k, mu: special.gammainc(k + 1, mu),
    stats=lambda mu: (mu, mu),
)
_declare(
    stats.bernoulli,
    logpmf=lambda k, p: where(k == 0, np.log1p(-p), np.log(p)),
    pmf=lambda k, p: where(k == 0, 1 - p, p),
    cdf=lambda k, p: 1 - p,
    sf=lambda k, p: p,
)
_declare(
    stats.binom,
    **_trials(
        lambda k, n: special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1),
        lambda k, n: (k, n - k),
    ),
    cdf=lambda k, n, p: special.betaincc(k + 1, n - k, p),
    sf=lambda k, n, p: special.betainc(k + 1, n - k, p),
)
_declare(
    stats.nbinom,
    **_trials(
        lambda k, n: special.gammaln(n + k) - special.gammaln(k + 1) - special.gammaln(n),
        lambda k, n: (n, k),
    ),
    cdf=lambda k, n, p: special.betainc(n, k + 1, p),
    sf=lambda k, n, p: special.betaincc(n, k + 1, p),
    stats=lambda n, p: (n * (1 - p) / p, n * (1 - p) / (p * p)),
)
