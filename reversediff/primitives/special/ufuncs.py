"""The partial derivatives of the ufuncs in `scipy.special`. Importing this loads SciPy."""

import math

import numpy as np
from scipy import special

from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import elementwise, piecewise_constant, scale, where
from reversediff.primitives.special.incomplete import BETA, GAMMA
from reversediff.primitives.special.polygamma import no_partial

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_ROOT_TWO_PI = math.sqrt(2 * math.pi)

piecewise_constant(special.gammasgn)


# The gamma and beta functions.


@elementwise(special.gamma)
def gamma_partial(x: Value, out: Value) -> Value:
    return out * special.psi(x)


@elementwise(special.gammaln)
@elementwise(special.loggamma)
def gammaln_partial(x: Value, out: Value) -> Value:
    return special.psi(x)


@elementwise(special.rgamma)
def rgamma_partial(x: Value, out: Value) -> Value:
    # The function is smooth at its zeros, where psi has poles. The reflection formula avoids them.
    angle = np.pi * x
    reflected = special.gamma(1 - x) * (np.cos(angle) - special.psi(1 - x) * np.sin(angle) / np.pi)
    return where(x < 0.5, reflected, -out * special.psi(x))


@elementwise(special.poch)
def poch_partials(z: Value, m: Value, out: Value) -> Value:
    top = special.psi(z + m)
    return lambda: out * (top - special.psi(z)), lambda: out * top


@elementwise(special.binom)
def binom_partials(n: Value, k: Value, out: Value) -> Value:
    rest = special.psi(n - k + 1)
    return lambda: out * (special.psi(n + 1) - rest), lambda: out * (rest - special.psi(k + 1))


@elementwise(special.betaln)
def betaln_partials(a: Value, b: Value, out: Value) -> Value:
    both = special.psi(a + b)
    return lambda: special.psi(a) - both, lambda: special.psi(b) - both


@elementwise(special.beta)
def beta_partials(a: Value, b: Value, out: Value) -> Value:
    by_a, by_b = betaln_partials(a, b, out)
    return lambda: out * by_a(), lambda: out * by_b()


# Their incomplete forms, and Student's distribution.


def _negated(partials: Value) -> Value:
    return tuple(lambda partial=partial: -partial() for partial in partials)


def _of_inverse(partials: Value) -> Value:
    """From the partials of a function at `out`, those of its inverse in the last argument."""
    *by_shapes, by_x = partials
    inverse = 1 / by_x()
    return *(lambda partial=partial: scale(-partial(), inverse) for partial in by_shapes), inverse


@elementwise(special.gammainc)
def gammainc_partials(a: Value, x: Value, out: Value) -> Value:
    return (
        lambda: GAMMA.derivative(1)(np.log(x), a),
        lambda: where(np.isinf(x), 0, np.exp(special.xlogy(a - 1, x) - x - special.gammaln(a))),
    )


@elementwise(special.gammaincc)
def gammaincc_partials(a: Value, x: Value, out: Value) -> Value:
    return _negated(gammainc_partials(a, x, out))


@elementwise(special.gammaincinv)
def gammaincinv_partials(a: Value, p: Value, out: Value) -> Value:
    return _of_inverse(gammainc_partials(a, out, p))


@elementwise(special.gammainccinv)
def gammainccinv_partials(a: Value, p: Value, out: Value) -> Value:
    return _of_inverse(gammaincc_partials(a, out, p))


def beta_log_density(x: Value, a: Value, b: Value) -> Value:
    return special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b)


@elementwise(special.betainc)
def betainc_partials(a: Value, b: Value, x: Value, out: Value) -> Value:
    return (
        lambda: BETA.derivative(1, 0)(special.logit(x), a, b),
        lambda: BETA.derivative(0, 1)(special.logit(x), a, b),
        lambda: np.exp(beta_log_density(x, a, b)),
    )


@elementwise(special.betaincc)
def betaincc_partials(a: Value, b: Value, x: Value, out: Value) -> Value:
    return _negated(betainc_partials(a, b, x, out))


@elementwise(special.betaincinv)
def betaincinv_partials(a: Value, b: Value, p: Value, out: Value) -> Value:
    return _of_inverse(betainc_partials(a, b, out, p))


@elementwise(special.betainccinv)
def betainccinv_partials(a: Value, b: Value, p: Value, out: Value) -> Value:
    return _of_inverse(betaincc_partials(a, b, out, p))


def student_log_density(t: Value, df: Value) -> Value:
    constant = np.log(special.poch(df / 2, 0.5) / np.sqrt(np.pi * df))
    finite = constant - (df + 1) / 2 * np.log1p(t * t / df)
    return where(np.isinf(df), -t * t / 2 - math.log(_ROOT_TWO_PI), finite)


@elementwise(special.stdtr)
def stdtr_partials(df: Value, t: Value, out: Value) -> Value:
    density = np.exp(student_log_density(t, df))

    def by_df() -> Value:
        # This is the beta distribution with both shapes df / 2, at the logit below.
        at = 2 * np.arcsinh(t / np.sqrt(df)), df / 2, df / 2
        by_shapes = BETA.derivative(1, 0)(*at) + BETA.derivative(0, 1)(*at)
        return where(np.isinf(df), 0, by_shapes - scale(density, t) / df) / 2

    return by_df, lambda: density


@elementwise(special.stdtrit)
def stdtrit_partials(df: Value, p: Value, out: Value) -> Value:
    return _of_inverse(stdtr_partials(df, out, p))


# The error function and the normal distribution.


@elementwise(special.erf)
def erf_partial(x: Value, out: Value) -> Value:
    return _ERF_SLOPE * np.exp(-x * x)


@elementwise(special.erfc)
def erfc_partial(x: Value, out: Value) -> Value:
    return -_ERF_SLOPE * np.exp(-x * x)


@elementwise(special.erfi)
def erfi_partial(x: Value, out: Value) -> Value:
    return _ERF_SLOPE * np.exp(x * x)


def _asymptotic_slope(r: Value) -> Value:
    """The series that erfcx and Dawson's integral share, in `r = ±1 / (2 x²)`."""
    return r * (1 + 3 * r * (1 + 5 * r * (1 + 7 * r * (1 + 9 * r))))


@elementwise(special.erfcx)
def erfcx_partial(x: Value, out: Value) -> Value:
    # Far out, the two terms of the exact formula cancel.
    return where(x > 50, _ERF_SLOPE * _asymptotic_slope(-0.5 / (x * x)), 2 * x * out - _ERF_SLOPE)


@elementwise(special.dawsn)
def dawsn_partial(x: Value, out: Value) -> Value:
    return where(abs(x) > 50, -_asymptotic_slope(0.5 / (x * x)), 1 - 2 * x * out)


@elementwise(special.erfinv)
def erfinv_partial(x: Value, out: Value) -> Value:
    return np.exp(out * out) / _ERF_SLOPE


@elementwise(special.erfcinv)
def erfcinv_partial(x: Value, out: Value) -> Value:
    return -np.exp(out * out) / _ERF_SLOPE


@elementwise(special.ndtr)
def ndtr_partial(x: Value, out: Value) -> Value:
    return np.exp(-0.5 * x * x) / _ROOT_TWO_PI


@elementwise(special.log_ndtr)
def log_ndtr_partial(x: Value, out: Value) -> Value:
    # In the left tail the exponent is a small difference of large numbers.
    tail = (2 / _ROOT_TWO_PI) / special.erfcx(-math.sqrt(0.5) * x)
    return where(x < -5, tail, np.exp(-0.5 * x * x - out) / _ROOT_TWO_PI)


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


@elementwise(special.expit)
def expit_partial(x: Value, out: Value) -> Value:
    # `1 - out` would lose every digit for large x.
    return out * special.expit(-x)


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


@elementwise(special.rel_entr)
def rel_entr_partials(x: Value, y: Value, out: Value) -> Value:
    return lambda: np.log(x / y) + 1, lambda: -scale(x, 1 / y)


@elementwise(special.kl_div)
def kl_div_partials(x: Value, y: Value, out: Value) -> Value:
    return lambda: np.log(x / y), lambda: 1 - scale(x, 1 / y)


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
