"""The gamma, beta and Student densities, which are the slopes of SciPy's incomplete functions."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import special

from reversediff.primitives.composite import Composite, composite, either, held, polynomial
from reversediff.primitives.core import Traced, Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.special.polygamma import polygamma

ERF_SLOPE = 2 / math.sqrt(math.pi)
LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def with_power(
    x: Value,
    exponent: Value,
    log_power: Value,
    log_rest: Value,
    axis: int | None = None,
    correction: Value = 0.0,
) -> Value:
    """`x ** exponent * exp(log_rest)`, where `log_power` is the logarithm of the power.

    If there is an `axis`, the powers are multiplied together along it. A `correction` is added to
    the logarithm last, so that large terms do not round it away.

    One exponential stays in range, but it loses the slopes at zero. There `exp(log(x))` is flat,
    and nearby its curvature is a difference of huge terms. So near zero the power stays a power.
    """
    is_near = (held(x) == 0) | ((held(x) < 0.01) & (abs(held(exponent)) <= 4))
    if not isinstance(is_near, Traced) and not np.any(is_near):
        return np.exp(
            (log_power if axis is None else np.sum(log_power, axis)) + log_rest + correction
        )
    power = where(is_near, x, 1) ** where(is_near, exponent, 1)
    log_power = where(is_near, 0, log_power)
    if axis is not None:
        power, log_power = np.prod(power, axis), np.sum(log_power, axis)
    # A rest that overflowed would make NaN of the zero.
    logarithm = log_power + log_rest + correction
    return power * np.exp(where((held(power) == 0) & (held(logarithm) > 700), 700, logarithm))


# With a shape of a million, the terms of a log density are so large that their sum has lost nine
# digits. Measured from the peak, as in Loader's saddle point method, it loses none. The slopes
# of the plain sum are sound, so the better value comes as a correction with no derivative.
_LARGE_SHAPE = 100
STIRLING_SERIES = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680


def _from_peak(a: Value, x: Value, log_x: Value) -> Value:
    """`a log(x) - x - gammaln(a)`."""
    gap = x - a
    is_close = abs(gap) < a / 2
    fall = a * where(is_close, np.log1p(where(is_close, gap, 0) / a), np.log(x / a)) - gap
    stirling = np.log(a) / 2 - LOG_ROOT_TWO_PI - polynomial(1 / (a * a), STIRLING_SERIES) / a
    return where(a > 30, fall + stirling, a * log_x - x - special.gammaln(a))


def _correction(size: Value, better: Callable[[], Value], plain: Value) -> Value:
    def error() -> Value:
        difference = better() - plain
        return where(np.isfinite(held(difference)), difference, 0)

    return either(size > _LARGE_SHAPE, error, lambda: 0.0)


@composite(None)
def gamma_correction(plain: Value, x: Value, a: Value) -> Value:
    """What to add to `plain` to make it the log density of `log(x)`."""
    return _correction(a, lambda: _from_peak(a, x, np.log(x)), plain)


@composite(None)
def beta_correction(plain: Value, log_x: Value, log_rest: Value, a: Value, b: Value) -> Value:
    """What to add to `plain` to make it the log density of `logit(x)`. The rest is `1 - x`."""
    n = a + b

    def part(shape: Value, log_share: Value) -> Value:
        return _from_peak(shape, n * np.exp(log_share), np.log(n) + log_share)

    return _correction(
        n, lambda: part(a, log_x) + part(b, log_rest) - _from_peak(n, n, np.log(n)), plain
    )


def gamma_density(x: Value, a: Value) -> Value:
    log_x = _log_above_zero(x)
    log_power, log_rest = (a - 1) * log_x, -x - special.gammaln(a)
    correction = gamma_correction(log_power + log_rest + log_x, x, a)
    return where(
        held(x) == np.inf, 0, with_power(x, a - 1, log_power, log_rest, correction=correction)
    )


def beta_density(x: Value, a: Value, b: Value) -> Value:
    # The end that is nearer comes first. Above a half, `1 - x` is exact.
    is_low = held(x) < 0.5
    x, a, b = where(is_low, x, 1 - x), where(is_low, a, b), where(is_low, b, a)
    logs = _log_above_zero(x), np.log1p(-x)
    log_power, log_rest = (a - 1) * logs[0], (b - 1) * logs[1] - special.betaln(a, b)
    correction = beta_correction(log_power + log_rest + logs[0] + logs[1], *logs, a, b)
    return with_power(x, a - 1, log_power, log_rest, correction=correction)


def _log_above_zero(x: Value) -> Value:
    """At zero `with_power` needs no logarithm, but a correction does."""
    return np.log(where(held(x) == 0, 1e-30, x))


# The logarithm of the constant in Student's density, less the normal's, by the power of df.
_STUDENT_SERIES = {-1: -1 / 4, -3: 1 / 24, -5: -1 / 20, -7: 17 / 112, -9: -31 / 36}


def student_by_df(order: int, share: Value, logarithm: Value, df: Value) -> Value:
    """A derivative in `df` of the log density, with no terms that cancel as `df` grows.

    `share` is `t² / (df + t²)`, and `logarithm` is `log1p(t² / df)`. The log density is a
    constant, less half of `df * logarithm + logarithm`.
    """
    sign, w = (-1) ** (order - 1), 1 / df
    factor = sign * math.factorial(order - 1)
    terms = [c * math.prod(range(p, p - order, -1)) for p, c in _STUDENT_SERIES.items()]
    halves = polygamma(order - 1, (df + 1) / 2) - polygamma(order - 1, df / 2)
    constant = where(
        held(df) > 40,
        polynomial(w * w, terms) * w ** (order + 1),
        halves / 2**order - factor / 2 * w**order,
    )
    of_logarithm = -factor * share * w**order * polynomial(1 - share, [1] * order)
    if order == 1:
        series = share * share * polynomial(share, [1 / k for k in range(2, 7)])
        of_product = where(held(share) < 1e-3, series, logarithm - share)
    else:
        total = polynomial(1 - share, range(1, order))
        of_product = sign * math.factorial(order - 2) * share * share * w ** (order - 1) * total
    return constant - (of_product + of_logarithm) / 2


@cache
def student_log_density(order: int = 0) -> Composite:
    """The function of `(t, df)` that is the log density, differentiated in `df`."""

    def student_log_density_(t: Value, df: Value) -> Value:
        logarithm = np.log1p(ratio := t * t / df)
        if order:
            share = where(ratio == np.inf, 1, ratio / (1 + ratio))
            return student_by_df(order, share, logarithm, df)
        constant = np.log(special.poch(df / 2, 0.5) / np.sqrt(np.pi * df))
        normal = -t * t / 2 - LOG_ROOT_TWO_PI
        return either(
            np.isinf(held(df)), lambda: normal, lambda: constant - (df + 1) / 2 * logarithm
        )

    def by_t(t: Value, df: Value) -> Value:
        if order:
            return (
                (-1) ** order
                * math.factorial(order)
                * t
                * (t * t - 1)
                / (df + t * t) ** (order + 1)
            )
        w = 1 / df
        return -(1 + w) * t / (1 + w * t * t)

    def partials(t: Value, df: Value, out: Value) -> Value:
        return lambda: by_t(t, df), lambda: student_log_density(order + 1)(t, df)

    return Composite(student_log_density_, partials)


def student_density(t: Value, df: Value) -> Value:
    return np.exp(student_log_density(0)(t, df))
