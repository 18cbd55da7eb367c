"""Tails, edges of a support, and rules that could cancel. Each oracle is a closed form.

At the edge of a support the slope is the one from inside.
"""

import math

import mpmath as mp
import numpy as np
import pytest
import scipy
from scipy import special, stats

import reversediff as rd
from tests.pitfalls.support import arr

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EDGE_OF_ARGUS = 1 / (math.sqrt(2 * math.pi) * (special.ndtr(1) - stats.norm.pdf(1) - 0.5))


def zero_inflated(weight):
    return np.logaddexp(np.log(weight), np.log1p(-weight) - 2)


def argus_slope(x):
    rest = 1 - x * x
    return EDGE_OF_ARGUS * math.exp(-rest / 2) * (1 - 2 * x * x + x * x * rest) / math.sqrt(rest)


def von_mises_information(kappa):
    zeroth, first, second = special.iv([0, 1, 2], kappa)
    return (1 + second / zeroth) / 2 - (first / zeroth) ** 2


# A function, its slope, and points. A tape is recorded at the first.
SLOPES = {
    "von Mises": (
        lambda kappa: stats.vonmises.logpdf(0.4, kappa),
        lambda kappa: math.cos(0.4) - special.i1(kappa) / special.i0(kappa),
        [2, 0],
    ),
    "gamma": (lambda x: stats.gamma.pdf(x, 2), lambda x: (1 - x) * math.exp(-x), [3, 0]),
    "chi2": (lambda x: stats.chi2.pdf(x, 4), lambda x: (2 - x) * math.exp(-x / 2) / 8, [3, 0]),
    "rayleigh": (stats.rayleigh.pdf, lambda x: (1 - x * x) * math.exp(-x * x / 2), [2, 0]),
    "argus": (lambda x: stats.argus.pdf(x, 1), argus_slope, [0.3, 0]),
    "kappa3": (lambda x: stats.kappa3.cdf(x, 1), lambda x: (1 + x) ** -2, [2, 0]),
    "folded Cauchy": (
        lambda x: stats.foldcauchy.sf(x, 4.716467345583189),
        lambda x: -stats.foldcauchy.pdf(x, 4.716467345583189),
        [2, 0],
    ),
    "Burr": (lambda x: stats.burr.pdf(x, 1, 1), lambda x: -2 / (1 + x) ** 3, [2, 0]),
    "extreme value": (lambda x: stats.genextreme.pdf(x, 1), lambda x: math.exp(x - 1), [0.2, 1]),
    "flat kappa4": (lambda x: stats.kappa4.pdf(x, 1, 1) * x, lambda x: 1, [0.2, 0, 1]),
    "flat Pareto": (lambda x: stats.genpareto.logpdf(x, -1) + x, lambda x: 1, [0.2, 0, 1]),
    "von Mises entropy": (
        lambda kappa: stats.vonmises.entropy(kappa) + kappa,
        lambda kappa: 1 - kappa * von_mises_information(kappa),
        [2, 0],
    ),
    "Gibrat": (stats.gibrat.logpdf, lambda x: -(1 + math.log(x)) / x, [2, 1e-9]),
    "multinomial": (
        lambda q: stats.multinomial.pmf([1, 2], 3, np.array([q, 1 - q])),
        lambda q: 3 * (1 - q) * (1 - 3 * q),
        [0.2, 0],
    ),
    "zero inflation": (
        zero_inflated,
        lambda w: (1 - math.exp(-2)) / (w + (1 - w) * math.exp(-2)),
        [0.3, 0],
    ),
    "tanh": (np.tanh, lambda x: math.cosh(x) ** -2, [1, 15, 18, -21]),
    "softmax": (
        lambda a: special.softmax(np.array([a, 0]))[0],
        lambda a: special.expit(a) * special.expit(-a),
        [-1, 39],
    ),
    "Student": (
        lambda w: stats.t.logpdf(1.5, 1 / w),
        lambda w: (1.5**4 - 2 * 1.5**2 - 1) / 4 + w * (1.5**4 / 2 - 1.5**6 / 3),
        [1e-6, 1e-8, 1e-10],
    ),
    "betaln": (lambda s: special.betaln(np.exp(s), 2.5), lambda s: -2.5, [25, 32, 37]),
    "counts near Poisson's": (
        lambda n: stats.nbinom.logpmf(arr([0, 1, 3]), n, 1 - 2.0**-40).sum(),
        lambda n: 2 / n + 1 / (n + 1) + 1 / (n + 2) + 3 * math.log1p(-(2.0**-40)),
        [2, 400, 1100, 1e11],
    ),
    "huge binom": (lambda s: np.log(special.binom(np.exp(s), 4)), lambda s: 4, [28, 36]),
    "whole binom": (
        lambda d: special.binom(d, np.arange(4)) @ arr([1, 2, 3, 4]),
        lambda d: 2 * d * d - d + 11 / 6,
        [0.4, 1, 0],
    ),
    "truncnorm": (
        lambda x: stats.truncnorm.logsf(x, 0, np.inf),
        lambda x: -math.sqrt(2 / math.pi) / special.erfcx(x / math.sqrt(2)),
        [1, 45],
    ),
    "spherical": (
        lambda x: special.spherical_jn(1, x),
        lambda x: special.spherical_jn(1, x, derivative=True),
        [0.8, 0],
    ),
}


def gompertz_curvature(rate):
    u = math.exp(-rate)
    return u * (u - 1) * math.exp(-u)


def norm_curvature(x):
    size = np.linalg.norm([x, 1.02], 20)
    return 19 / size * ((x / size) ** 18 - (x / size) ** 38)


# Likewise, with the second derivative.
CURVATURES = {
    "narrow von Mises": (
        lambda width: stats.vonmises.logpdf(0.0, width**-2),
        lambda width: width**-2 - 0.25,
        [1e-3, 1e-4],
    ),
    "norm of stresses": (
        lambda x: np.linalg.norm(3e8 * np.array([x, 1.02]), 20) / 3e8,
        norm_curvature,
        [0.9, 1],
    ),
    "binomial tail": (
        lambda q: stats.binom.cdf(1, 5, q),
        lambda q: -20 * (1 - q) ** 2 * (1 - 4 * q),
        [0.3, 0],
    ),
    "Gompertz": (
        lambda rate: np.exp(-np.exp(-rate * arr([1, -800]))).sum(),
        gompertz_curvature,
        [0.5, 1],
    ),
    "log of a large number": (lambda t: np.log(1e200 * t), lambda t: -(t**-2), [1, 2]),
}


@pytest.mark.parametrize("name", SLOPES)
def test_a_slope(name, record):
    if name == "Gibrat" and scipy.__version__ < "1.16":
        pytest.skip("its formula converts to a plain array there, and so is refused")
    f, slope, points = SLOPES[name]
    tape = record(f, float(points[0]))
    for x in map(float, points):
        np.testing.assert_allclose([rd.gradient(f, x), tape.gradient(x)], slope(x), 1e-9)


@pytest.mark.parametrize("name", CURVATURES)
def test_a_curvature(name, record):
    f, curvature, points = CURVATURES[name]
    tape = record(f, float(points[0]), rd.HessianTape)
    for x in map(float, points):
        found = [rd.hessian(f, x), tape.hessian(x), rd.grad(rd.grad(f))(x)]
        np.testing.assert_allclose(found, curvature(x), 1e-9)


@pytest.mark.parametrize(
    "law",
    [
        *(stats.genextreme(c) for c in (-1, 0, 0.5, 1, 2)),
        *(stats.genpareto(c) for c in (-1, -0.5, 0, 1)),
        *(stats.kappa4(h, k) for h, k in [(1, 1), (0.3, 1), (1, 0), (0, 0.5)]),
        *(stats.skewnorm(0), stats.burr(1, 1), stats.burr(2, 3), stats.beta(1, 1)),
    ],
    ids=lambda law: f"{law.dist.name}{law.args}",
)
def test_a_density_at_the_ends_of_its_support_is_scipys(law):
    ends = arr(law.support())
    np.testing.assert_allclose(rd.vjp(law.pdf, ends)[0], law.pdf(ends), atol=1e-15)


def test_the_hessian_of_a_mass_that_vanishes_on_the_bound_of_its_probability(record):
    def mass(p):
        return stats.nbinom.pmf(2, *p)  # n (n + 1) / 2 * p ** n * (1 - p) ** 2

    found = record(mass, arr([2, 0.5]), rd.HessianTape).hessian(arr([3, 1]))
    np.testing.assert_allclose(found, [[0, 0], [0, 12]], 1e-9)
    nested = rd.gradient(lambda p: rd.gradient(mass, p)[1], arr([3, 1]))
    np.testing.assert_allclose(nested, [0, 12], 1e-9)


def test_a_tail_close_to_the_far_edge_is_no_pole(record):
    def log_tail(x):
        return stats.beta.logsf(x, 2, 2)  # 2 log(1 - x) + log(1 + 2 x)

    x = 1 - 2.0**-30
    found = record(log_tail, 0.3, rd.HessianTape).hessian(x)
    np.testing.assert_allclose(found, -2 / (1 - x) ** 2 - 4 / (1 + 2 * x) ** 2, 1e-9)


@pytest.mark.parametrize("beside", [np.square, lambda x: np.sqrt(x) ** 2], ids=["smooth", "pole"])
def test_a_quantile_in_the_tail_keeps_its_digits_beside_the_median(beside, record):
    def f(p):
        return stats.t.ppf(p[:2], p[2]).sum() + beside(p[3])

    found = record(f, arr([0.2, 0.3, 2, 1]), rd.HessianTape).hessian(arr([0.999, 0.5, 1, 0]))
    tangent = math.tan(math.pi * 0.499)
    np.testing.assert_allclose(found[0, 0], 2 * math.pi**2 * tangent * (1 + tangent**2), 1e-10)


def test_a_nested_derivative_beside_a_pole_uses_the_rules_and_not_their_formulas():
    def f(p):
        return special.poch(*p) + np.sqrt(arr([0, 1]) * p[1]).sum()

    z, m = -2.5, 2.0
    step = special.psi(z + m) - special.psi(z)
    mixed = special.poch(z, m) * (step * special.psi(z + m) + special.polygamma(1, z + m))
    np.testing.assert_allclose(rd.gradient(lambda p: rd.gradient(f, p)[0], arr([z, m])), [2, mixed])


# The logarithm of a tail, a point far out, and its first three derivatives there.
FAR_TAILS = {
    # 3 log(x) - log(6), to within x.
    "gamma, below": (lambda x: stats.gamma.logcdf(x, 3), 1e-100, (3e100, -3e200, 6e300)),
    # log(1 + x) - x
    "gamma, above": (lambda x: stats.gamma.logsf(x, 2), 600, (1 / 601 - 1, -(601**-2), None)),
    "poisson": (lambda x: stats.poisson.logcdf(1, x), 600, (1 / 601 - 1, -(601**-2), None)),
    # 2 log(x) + log(3 - 2 x)
    "beta": (lambda x: stats.beta.logcdf(x, 2, 2), 1e-100, (2e100, -2e200, 4e300)),
    "binomial": (lambda x: stats.binom.logsf(2, 46, x), 1e-100, (3e100, -3e200, 6e300)),
    # 200 log(x), and 1000 log(1 - x), where the probability is subnormal.
    "beta, subnormal": (lambda x: stats.beta.logcdf(x, 200, 1), 0.025, (8e3, -3.2e5, 2.56e7)),
    "binomial, subnormal": (
        lambda x: stats.binom.logcdf(0, 1000, x),
        0.52,
        (-1000 / 0.48, -1000 / 0.48**2, None),
    ),
    # n log(x), whose curvature is a tiny part of the square of its slope.
    "no failures": (
        lambda x: stats.nbinom.logcdf(0, 1e10, x),
        1 - 2.0**-30,
        (1e10 / (1 - 2.0**-30), -1e10 / (1 - 2.0**-30) ** 2, None),
    ),
    # A constant less 7 log(x), to within 1 / x².
    "Student": (lambda x: stats.t.logsf(x, 7), 1e40, (-7e-40, 7e-80, -14e-120)),
    "Student, below": (lambda x: stats.t.logcdf(-x, 7), 1e40, (-7e-40, 7e-80, -14e-120)),
}


@pytest.mark.parametrize("name", FAR_TAILS)
def test_the_logarithm_of_a_far_tail_has_its_higher_derivatives(name, record):
    f, x, (first, second, third) = FAR_TAILS[name]
    tape = record(f, 0.4, rd.HessianTape)
    np.testing.assert_allclose([tape.gradient(x), tape.hessian(x)], [first, second], 1e-9)
    if third:
        np.testing.assert_allclose(record(rd.grad(f), 0.4, rd.HessianTape).hessian(x), third, 1e-9)


def test_the_logarithm_of_a_far_tail_has_its_derivatives_in_the_shape(record):
    def f(p):
        return stats.gamma.logcdf(*p)  # a log(x) - gammaln(a + 1), to within x

    found = record(f, arr([1, 2]), rd.HessianTape).hessian(arr([1e-100, 3]))
    np.testing.assert_allclose(found, [[-3e200, 1e100], [1e100, -special.polygamma(1, 4)]], 1e-12)


def test_a_tiny_shape_does_not_round_a_mixed_derivative_away(record):
    def f(p):
        return stats.gamma.logsf(*p)

    def hazard(a):
        return mp.mpf(30) ** (a - 1) * mp.exp(-30) / mp.gammainc(a, 30)

    found = record(f, arr([1, 2]), rd.HessianTape).hessian(arr([30, 1e-17]))
    np.testing.assert_allclose(found[0, 1], -float(mp.diff(hazard, 1e-17)), 1e-9)


def test_students_tail_with_hardly_any_degrees_of_freedom(record):
    def tail(df):
        return mp.betainc(df / 2, 0.5, 0, df / (df + 4), regularized=True) / 2

    with mp.workdps(60):
        want = float(mp.diff(tail, mp.mpf(1e-7)))
    found = record(lambda df: special.stdtr(df, -2.0), 3.0).gradient(1e-7)
    np.testing.assert_allclose(found, want, 1e-9)


def test_a_nested_derivative_of_a_quantile_in_a_heavy_tail():
    def slope(df):
        return rd.gradient(lambda p: special.stdtrit(df, p), 1e-100)

    def exact(df):
        # The tail is `c * abs(t) ** -df`, to within 1 / t².
        c = df ** (df / 2 - 1) / mp.beta(df / 2, 0.5)
        return (c / 1e-100) ** (1 / df) / df / 1e-100

    np.testing.assert_allclose(rd.gradient(slope, 1.0), float(mp.diff(exact, 1)), 1e-9)


def test_the_far_tail_of_an_extreme_value(record):
    def f(p):
        return stats.genextreme.logsf(*p)  # log(1 - c x) / c, to within exp(-x)

    found = record(f, arr([1, 0.1]), rd.HessianTape).hessian(arr([700, 0]))
    np.testing.assert_allclose(found, [[0, -700], [-700, -2 * 700**3 / 3]], 1e-9, 1e-12)


def test_the_slope_of_a_far_tail_needs_no_python():
    tape = rd.compile(rd.GradientTape(lambda x: stats.gamma.logsf(x, 2).sum(), arr([1, 2])))
    np.testing.assert_allclose(tape.gradient(arr([1, 600])), [-1 / 2, -600 / 601], 1e-12)
    (program,) = tape._path.programs.values()
    assert not program.executor()[0].returns_to_python
