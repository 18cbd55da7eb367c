"""The partial derivatives of the ufuncs in `scipy.special`. Importing this loads SciPy."""

import math
import operator
from functools import cache, reduce

import numpy as np
from scipy import special

from reversediff.primitives.composite import composite, either, held, polynomial
from reversediff.primitives.core import Rule, Value
from reversediff.primitives.elementwise import (
    Factors,
    elementwise,
    piecewise_constant,
    scale,
    where,
)
from reversediff.primitives.libm import declare_in_c
from reversediff.primitives.special.densities import ERF_SLOPE, student_log_density
from reversediff.primitives.special.families import BETA, GAMMA, STUDENT
from reversediff.primitives.special.incomplete import by_shapes
from reversediff.primitives.special.polygamma import no_partial, polygamma_step, to_pole

_ROOT_TWO_PI = math.sqrt(2 * math.pi)

piecewise_constant(special.gammasgn)


# The gamma and beta functions.


@elementwise(special.gamma)
def gamma_partial(x: Value, out: Value) -> Value:
    return Factors(out, special.psi(x))


@elementwise(special.gammaln)
@elementwise(special.loggamma)
def gammaln_partial(x: Value, out: Value) -> Value:
    return special.psi(x)


@elementwise(special.rgamma)
def rgamma_partial(x: Value, out: Value) -> Value:
    # The function is smooth at its zeros, where psi has poles. The reflection formula avoids them.
    angle = np.pi * x
    reflected = special.gamma(1 - x) * (np.cos(angle) - special.psi(1 - x) * np.sin(angle) / np.pi)
    return where(held(x) < 0.5, reflected, -out * special.psi(x))


# A ratio of gamma functions is smooth and zero where one of those below, `gamma(c)`, has a pole.
# Its logarithmic slope is infinite there, so nearby the reflection formula is used instead:
#
#     rgamma'(c) = gamma(1 - c) cos(pi c) - psi(1 - c) rgamma(c)


def _is_near_zero(c: Value, *above: Value) -> Value:
    """Whether `c` is near a pole, and far nearer than the arguments `above` the line are."""
    distance = 100 * to_pole(c)
    return reduce(operator.and_, (distance < to_pole(x) for x in above), distance < 1)


def _near_zero(c: Value, reflected_ratio: Value, out: Value) -> Value:
    """The slope through `rgamma(c)`, given the ratio with `gamma(1 - c)` in that factor's place."""
    return reflected_ratio * np.cos(np.pi * c) - out * special.psi(1 - c)


@elementwise(special.poch)
def poch_partials(z: Value, m: Value, out: Value) -> Value:
    def by_m() -> Value:
        return out * special.psi(z + m)

    def near_zero() -> Value:
        c, top = where(is_near, z, 0), where(is_near, z + m, 1)
        return by_m() + _near_zero(c, special.gamma(top) * special.gamma(1 - c), out)

    is_near = _is_near_zero(z, z + m) & (held(z + m) < 170)
    return lambda: either(is_near, near_zero, lambda: out * polygamma_step(0)(z, m)), by_m


@elementwise(special.binom)
def binom_partials(n: Value, k: Value, out: Value) -> Value:
    rest = n - k
    at_rest, at_k = (_is_near_zero(x + 1, n + 1) for x in (rest, k))

    def near_zero() -> Value:
        c = where(at_rest, rest + 1, where(at_k, k + 1, 0))
        return _near_zero(c, special.beta(where(at_rest | at_k, n + 1, 1), 1 - c), out)

    def by_n() -> Value:
        return either(
            at_rest,
            lambda: out * special.psi(n + 1) + near_zero(),
            lambda: -out * polygamma_step(0)(n + 1, -k),
        )

    def by_k_near_zero() -> Value:
        slope = near_zero() + out * special.psi(where(at_k, rest, k) + 1)
        return where(at_k, slope, -slope)

    def by_k_elsewhere() -> Value:
        return out * polygamma_step(0)(k + 1, rest - k)

    return by_n, lambda: either(at_rest | at_k, by_k_near_zero, by_k_elsewhere)


@elementwise(special.betaln)
def betaln_partials(a: Value, b: Value, out: Value) -> Value:
    return lambda: -polygamma_step(0)(a, b), lambda: -polygamma_step(0)(b, a)


@elementwise(special.beta)
def beta_partials(a: Value, b: Value, out: Value) -> Value:
    is_near = _is_near_zero(a + b, a, b)

    def near_zero() -> Value:
        x, y = where(is_near, a, 1), where(is_near, b, -0.5)
        return _near_zero(
            x + y, special.gamma(x) * special.gamma(y) * special.gamma(1 - x - y), out
        )

    def by(x: Value, y: Value) -> Value:
        return either(
            is_near,
            lambda: out * special.psi(x) + near_zero(),
            lambda: -out * polygamma_step(0)(x, y),
        )

    return lambda: by(a, b), lambda: by(b, a)


# Their incomplete forms, and Student's distribution.


def _negated(partials: Value) -> Value:
    return tuple(lambda partial=partial: -partial() for partial in partials)


def _of_inverse(partials: Value) -> Value:
    """From the partials of a function at `out`, those of its inverse in the last argument."""
    *others, by_x = partials
    inverse = 1 / by_x()
    return *(lambda partial=partial: scale(-partial(), inverse) for partial in others), inverse


@elementwise(special.gammainc)
def gammainc_partials(a: Value, x: Value, out: Value) -> Value:
    return lambda: by_shapes(GAMMA, 1)(x, a), lambda: GAMMA.density(x, a)


@elementwise(special.gammaincc)
def gammaincc_partials(a: Value, x: Value, out: Value) -> Value:
    return _negated(gammainc_partials(a, x, out))


@elementwise(special.gammaincinv)
def gammaincinv_partials(a: Value, p: Value, out: Value) -> Value:
    return _of_inverse(gammainc_partials(a, out, p))


@elementwise(special.gammainccinv)
def gammainccinv_partials(a: Value, p: Value, out: Value) -> Value:
    return _of_inverse(gammaincc_partials(a, out, p))


@elementwise(special.betainc)
def betainc_partials(a: Value, b: Value, x: Value, out: Value) -> Value:
    return (
        lambda: by_shapes(BETA, 1, 0)(x, a, b),
        lambda: by_shapes(BETA, 0, 1)(x, a, b),
        lambda: BETA.density(x, a, b),
    )


@elementwise(special.betaincc)
def betaincc_partials(a: Value, b: Value, x: Value, out: Value) -> Value:
    return _negated(betainc_partials(a, b, x, out))


@composite(lambda x, exact, out: (-1, None))
def _one_less(x: Value, exact: Value) -> Value:
    return exact


def _at_quantile(a: Value, b: Value, p: Value, x: Value, mirrored: Rule) -> Value:
    """`betainc_partials` at `x`, where `mirrored(b, a, p)` is `1 - x`.

    Close to one, `x` has rounded away the distance that the partials depend on.
    """
    is_high = held(x) > 1 - 1e-4

    def rest() -> Value:
        # SciPy is slow at this function, except at a probability of zero.
        return _one_less(x, mirrored(held(b), held(a), where(is_high, held(p), 0)))

    at = either(is_high, rest, lambda: x)
    first, second, by_x = betainc_partials(where(is_high, b, a), where(is_high, a, b), at, p)
    first, second = cache(first), cache(second)
    return (
        lambda: either(is_high, lambda: -second(), first),
        lambda: either(is_high, lambda: -first(), second),
        by_x,
    )


@elementwise(special.betaincinv)
def betaincinv_partials(a: Value, b: Value, p: Value, out: Value) -> Value:
    return _of_inverse(_at_quantile(a, b, p, out, special.betainccinv))


@elementwise(special.betainccinv)
def betainccinv_partials(a: Value, b: Value, p: Value, out: Value) -> Value:
    return _of_inverse(_negated(_at_quantile(a, b, p, out, special.betaincinv)))


@elementwise(special.stdtr)
def stdtr_partials(df: Value, t: Value, out: Value) -> Value:
    return lambda: by_shapes(STUDENT, 1)(t, df), lambda: STUDENT.density(t, df)


@elementwise(special.stdtrit)
def stdtrit_partials(df: Value, p: Value, out: Value) -> Value:
    # In a heavy tail the slope of a reciprocal of the density would overflow.
    inverse = np.exp(-student_log_density(0)(out, df))
    return lambda: scale(-by_shapes(STUDENT, 1)(out, df), inverse), inverse


# The error function and the normal distribution.


@elementwise(special.erf)
def erf_partial(x: Value, out: Value) -> Value:
    return ERF_SLOPE * np.exp(-x * x)


@elementwise(special.erfc)
def erfc_partial(x: Value, out: Value) -> Value:
    return -ERF_SLOPE * np.exp(-x * x)


@elementwise(special.erfi)
def erfi_partial(x: Value, out: Value) -> Value:
    return ERF_SLOPE * np.exp(x * x)


def _asymptotic_slope(r: Value) -> Value:
    """The series that erfcx and Dawson's integral share, in `r = ±1 / (2 x²)`."""
    return r * polynomial(r, [math.prod(range(1, 2 * k + 2, 2)) for k in range(10)])


@elementwise(special.erfcx)
def erfcx_partial(x: Value, out: Value) -> Value:
    # Far out, the two terms of the exact formula cancel.
    return either(
        held(x) > 12,
        lambda: ERF_SLOPE * _asymptotic_slope(-0.5 / (x * x)),
        lambda: 2 * x * out - ERF_SLOPE,
    )


@elementwise(special.dawsn)
def dawsn_partial(x: Value, out: Value) -> Value:
    return either(
        abs(held(x)) > 12, lambda: -_asymptotic_slope(0.5 / (x * x)), lambda: 1 - 2 * x * out
    )


@elementwise(special.erfinv)
def erfinv_partial(x: Value, out: Value) -> Value:
    return np.exp(out * out) / ERF_SLOPE


@elementwise(special.erfcinv)
def erfcinv_partial(x: Value, out: Value) -> Value:
    return -np.exp(out * out) / ERF_SLOPE


@elementwise(special.ndtr)
def ndtr_partial(x: Value, out: Value) -> Value:
    return np.exp(-0.5 * x * x) / _ROOT_TWO_PI


@elementwise(special.log_ndtr)
def log_ndtr_partial(x: Value, out: Value) -> Value:
    # In the left tail the exponent is a small difference of large numbers.
    is_far = held(x) < -5
    tail = (2 / _ROOT_TWO_PI) / special.erfcx(-math.sqrt(0.5) * where(is_far, x, -5))
    return where(is_far, tail, np.exp(-0.5 * x * x - out) / _ROOT_TWO_PI)


@elementwise(special.ndtri)
def ndtri_partial(p: Value, out: Value) -> Value:
    return _ROOT_TWO_PI * np.exp(0.5 * out * out)


@elementwise(special.ndtri_exp)
def ndtri_exp_partial(y: Value, out: Value) -> Value:
    return 1 / log_ndtr_partial(out, y)


@elementwise(special.owens_t)
def owens_t_partials(h: Value, a: Value, out: Value) -> Value:
    return (
        lambda: -0.5 * ndtr_partial(h, out) * special.erf(math.sqrt(0.5) * a * h),
        lambda: np.exp(-0.5 * h * h * (1 + a * a)) / (2 * np.pi * (1 + a * a)),
    )


# Logistic functions and entropies.


@composite(lambda x, value, out: (-np.tanh(x / 2) * out, None))
def _expit_slope(x: Value, value: Value) -> Value:
    # `1 - value` would lose every digit for large x.
    return value * special.expit(-x)


elementwise(special.expit)(_expit_slope)


@elementwise(special.logit)
def logit_partial(p: Value, out: Value) -> Value:
    return 1 / (p * (1 - p))


@elementwise(special.xlogy)
def xlogy_partials(x: Value, y: Value, out: Value) -> Value:
    return lambda: np.log(y), lambda: scale(x, 1 / y)


@elementwise(special.xlog1py)
def xlog1py_partials(x: Value, y: Value, out: Value) -> Value:
    return lambda: np.log1p(y), lambda: scale(x, 1 / (1 + y))


@elementwise(special.entr)
def entr_partial(x: Value, out: Value) -> Value:
    return -1 - np.log(x)


@composite(lambda x, y, out: (lambda: 1 / x, lambda: -1 / y))
def _log_of_ratio(x: Value, y: Value) -> Value:
    return np.log(x / y)


@elementwise(special.rel_entr)
def rel_entr_partials(x: Value, y: Value, out: Value) -> Value:
    return lambda: _log_of_ratio(x, y) + 1, lambda: -scale(x, 1 / y)


@elementwise(special.kl_div)
def kl_div_partials(x: Value, y: Value, out: Value) -> Value:
    return lambda: _log_of_ratio(x, y), lambda: 1 - scale(x, 1 / y)


# Exponential and elliptic integrals, and hypergeometric functions.


@elementwise(special.expi)
def expi_partial(x: Value, out: Value) -> Value:
    return np.exp(x) / x


@elementwise(special.exp1)
def exp1_partial(x: Value, out: Value) -> Value:
    return -np.exp(-x) / x


@elementwise(special.hyp1f1)
def hyp1f1_partials(a: Value, b: Value, x: Value, out: Value) -> Value:
    return no_partial(a), no_partial(b), scale(a / b, special.hyp1f1(a + 1, b + 1, x))


@elementwise(special.hyp2f1)
def hyp2f1_partials(a: Value, b: Value, c: Value, x: Value, out: Value) -> Value:
    return *map(no_partial, (a, b, c)), scale(a * b / c, special.hyp2f1(a + 1, b + 1, c + 1, x))


@elementwise(special.ellipk)
def ellipk_partial(m: Value, out: Value) -> Value:
    # The usual formula in K and E divides zero by zero at m = 0.
    return np.pi / 8 * special.hyp2f1(1.5, 1.5, 2.0, m)


@elementwise(special.ellipe)
def ellipe_partial(m: Value, out: Value) -> Value:
    return -np.pi / 8 * special.hyp2f1(0.5, 1.5, 2.0, m)


declare_in_c(special.erf, "erf")
declare_in_c(special.erfc, "erfc")
