"""`scipy.special` in its tails and at its edges, against mpmath."""

import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import reversediff as rd
from tests.support import assert_close, central_differences

pytestmark = pytest.mark.filterwarnings("error")


def exact(f, point, orders):
    with mp.workdps(60):
        return float(mp.diff(f, [mp.mpf(x) for x in point], orders))


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


TAILS = {
    "log_ndtr": (log_ndtr, [-1e3, -40, -5.1, -4.9, 0, 8, 30]),
    "expit": (lambda x: 1 / (1 + mp.exp(-x)), [-40, 0.5, 40]),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), [-40, 0, 40]),
    "erfcx": (lambda x: mp.exp(x * x) * mp.erfc(x), [-5, 20, 51, 1e6]),
    "rgamma": (mp.rgamma, [-3, -1, 0, 0.4, 1, 20]),
    "exprel": (lambda x: mp.hyp1f1(1, 2, x), [0, 1e-9, 0.099, 0.101, -30]),
    "j1": (lambda x: mp.besselj(1, x), [0, 1e-3, -0.999, 1, 50]),
    "i1": (lambda x: mp.besseli(1, x), [0, -1e-3, 0.999, -1, 50]),
    "i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [1e-9, -1e-3, 0.999, -1, 50]),
    "ellipk": (mp.ellipk, [0, -2, 0.99]),
}


@pytest.mark.parametrize("name", TAILS)
def test_two_derivatives_keep_their_digits(name, executor):
    reference, points = TAILS[name]
    function = getattr(special, name)
    tape = executor(rd.HessianTape(lambda x: np.sum(function(x)), np.full(len(points), 0.3)))
    _, gradient, hessian = tape.value_gradient_and_hessian(np.array(points, float))
    assert_allclose(gradient, [exact(reference, [x], [1]) for x in points], rtol=1e-11)
    assert_allclose(np.diag(hessian), [exact(reference, [x], [2]) for x in points], 1e-8, 1e-50)


def test_the_slope_of_i1_overflows_with_it(executor):
    tape = executor(rd.GradientTape(lambda x: special.i1(x[0]), np.ones(1)))
    for x in -800.0, 800.0:
        assert tape.gradient(np.array([x]))[0] == np.inf


def test_logistic_functions_saturate_without_nan(executor):
    def f(x):
        return np.sum(special.expit(x) + special.log_expit(x))

    tape = executor(rd.HessianTape(f, np.ones(2)))
    value, gradient, hessian = tape.value_gradient_and_hessian(np.array([-800.0, 800]))
    assert value == -799
    assert_array_equal(gradient, [1, 0])
    assert_array_equal(hessian, np.zeros((2, 2)))


def check_to_second_order(function, reference, point, tolerance):
    units = np.eye(len(point), dtype=int)
    tape = rd.HessianTape(lambda p: function(*p), np.array(point, float))
    _, gradient, hessian = tape.value_gradient_and_hessian(np.array(point, float))
    assert_allclose(gradient, [exact(reference, point, i.tolist()) for i in units], tolerance)
    second = [exact(reference, point, (units[0] + i).tolist()) for i in units]
    assert_allclose(hessian[0], second, 100 * tolerance, 1e-15 * np.max(np.abs(second)))


@pytest.mark.parametrize(
    "point", [(1e-3, 1e-5), (0.01, 0.5), (0.5, 0.5), (3, 1e-4), (2, 200), (40, 5), (3e3, 2990)]
)
def test_incomplete_gamma_in_its_shape(point):
    a, x = point
    if x < a:
        check_to_second_order(
            special.gammainc, lambda a, x: mp.gammainc(a, 0, x, regularized=True), point, 1e-10
        )
    else:
        check_to_second_order(
            special.gammaincc, lambda a, x: mp.gammainc(a, x, regularized=True), point, 1e-10
        )


@pytest.mark.parametrize(
    "point", [(0.01, 0.02, 0.9), (0.01, 5, 1e-4), (2, 3, 1e-9), (30, 0.1, 0.999), (400, 300, 0.55)]
)
def test_incomplete_beta_in_its_shapes(point):
    def reference(a, b, x):
        return mp.betainc(a, b, 0, x, regularized=True)

    check_to_second_order(special.betainc, reference, point, 1e-9)


@pytest.mark.parametrize("point", [(3, 0), (0.5, -20), (200, 1.5)])
def test_student_in_its_degrees_of_freedom(point):
    def reference(df, t):
        height = mp.gammaprod([(df + 1) / 2], [df / 2]) / mp.sqrt(mp.pi * df)
        return 0.5 + t * height * mp.hyp2f1(0.5, (df + 1) / 2, 1.5, -t * t / df)

    gradient = rd.gradient(lambda p: special.stdtr(*p), np.array(point, float))
    assert_allclose(gradient, [exact(reference, point, k) for k in ([1, 0], [0, 1])], 1e-7, 1e-15)
    mixed = rd.hessian(lambda p: special.stdtr(*p), np.array(point, float))[0, 1]
    assert_allclose(mixed, exact(reference, point, [1, 1]), 1e-6)


def test_incomplete_functions_are_flat_in_their_shapes_at_the_ends():
    def f(a):
        return np.sum(special.gammainc(a, [0, np.inf]) + special.betainc(a, a + 1, [0, 1]))

    assert rd.gradient(f, 2.0) == rd.hessian(f, 2.0) == 0


def test_logsumexp_ignores_terms_of_no_weight(executor):
    def f(a):
        rows = special.logsumexp(a, axis=1)
        return special.logsumexp(rows) + special.logsumexp(a[0] + [0, 0, 900], b=[1, 1, 0])

    tape = executor(rd.HessianTape(f, np.ones((2, 3))))
    a = np.array([[1000, -np.inf, 1000], [-np.inf] * 3])
    value, gradient, hessian = tape.value_gradient_and_hessian(a)
    assert_close(value, 2000 + np.log(2), 1e-15)
    assert_close(gradient, [[1.5, 0, 0.5], [0, 0, 0]], 1e-12)
    assert_close(hessian[0, 0], [[0.25, 0, -0.25], [0, 0, 0]], 1e-12)


@pytest.mark.parametrize(
    "name", ["gammaincc", "gammaincinv", "gammainccinv", "betaincc", "betaincinv", "stdtrit"]
)
def test_scalars_are_differentiated_in_every_argument(name):
    function = getattr(special, name)
    point = np.array([2.0, 1.5, 0.3][-function.nin :])
    assert_close(
        rd.gradient(lambda p: function(*p), point),
        central_differences(lambda p: function(*p), point),
    )


def test_xlogy_with_a_zero_factor():
    y = np.array([0.0, 2.0])
    assert_array_equal(rd.gradient(lambda y: np.sum(special.xlogy([0, 1], y)), y), [0, 0.5])
    assert_array_equal(rd.hessian(lambda p: special.xlogy(*p), y), [[0, 0.5], [0.5, 0]])


def test_boxcox_is_smooth_through_a_zero_exponent():
    def f(p):
        return special.boxcox(p[0], p[1]) + special.inv_boxcox(p[0], p[1])

    assert_close(rd.gradient(f, [2.0, 0.0]), central_differences(f, [2.0, 0.0]))


@pytest.mark.parametrize("name", ["hyp0f1", "zeta"])
def test_an_argument_with_no_rule_is_refused_at_the_users_line(name):
    function = getattr(special, name)
    with pytest.raises(rd.MissingRuleError, match=r"function\(v, 2.0\)"):
        rd.gradient(lambda v: function(v, 2.0), 1.5)


def test_an_argument_with_no_rule_can_be_held_constant():
    def f(p):
        return special.hyp0f1(rd.stop_gradient(p[0]), p[1])

    for gradient in rd.gradient(f, [1.5, 2.0]), rd.GradientTape(f, 2).gradient([1.5, 2.0]):
        assert_close(gradient, [0, special.hyp0f1(2.5, 2.0) / 1.5], 1e-14)


def test_scipy_is_loaded_only_by_the_user():
    script = (
        "import sys, reversediff as rd; assert 'scipy' not in sys.modules;"
        "from scipy.special import expit; assert rd.gradient(expit, 0.0) == 0.25;"
        "assert 'scipy.stats' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_riemanns_zeta_is_defined_below_one(executor):
    tape = executor(rd.GradientTape(lambda x, s: x * special.zeta(s), 1.0, args=(2.0,)))
    assert_allclose(tape.gradient(1.0, 0.5), float(mp.zeta(0.5)), 1e-13)


def test_logsumexp_keeps_a_tiny_term(executor):
    tape = executor(rd.GradientTape(special.logsumexp, np.array([1.0, 2.0])))
    assert_allclose(tape.value(np.array([0.0, -50.0])), np.exp(-50), 1e-13)


def test_gammaln_has_a_curvature_far_below_zero():
    # By reflection it is (pi / sin(pi * x)) ** 2, less a term of the order of 1 / x.
    assert_close(rd.hessian(special.gammaln, -1e13 - 0.25), 2 * np.pi**2)
