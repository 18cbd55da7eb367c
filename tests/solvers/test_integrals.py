"""Integrals, against closed forms."""

import math

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import reversediff as rd
from tests.solvers.support import (
    POINT,
    RECORDED,
    check_one_call,
    check_replays,
    each,
    names_this_line,
)
from tests.support import assert_close, central_differences

RATES = np.linspace(1, 2, 70)


def quad(*args, **options):
    return integrate.quad(*args, epsabs=1e-11, epsrel=1e-11, limit=200, **options)[0]


def decayed(p, rates=1):
    return -np.expm1(-p[0] * p[1] * rates) / (p[0] * rates)


def tail(p):
    return math.sqrt(math.pi / p[0]) / 2 * special.erfc(p[1] * math.sqrt(p[0]))


CASES = {
    "a parameter and a limit": (lambda p: quad(lambda t: math.exp(-p[0] * t), 0, p[1]), decayed),
    "backwards": (lambda p: -quad(lambda t, k: np.exp(-k * t), p[1], 0, args=p[0]), decayed),
    "to infinity": (lambda p: quad(lambda t: np.exp(-p[0] * t * t), p[1], np.inf), tail),
    "from infinity": (lambda p: quad(lambda t: np.exp(-p[0] * t * t), -np.inf, -p[1]), tail),
    "the whole line": (
        lambda p: quad(lambda t: t * np.exp(-p[0] * (t - p[1]) ** 2), -np.inf, np.inf),
        lambda p: p[1] * np.sqrt(np.pi / p[0]),
    ),
    "a singular end": (
        lambda p: quad(lambda t: p[0] * t ** (p[1] - 1), 0, 1),
        lambda p: p[0] / p[1],
    ),
    "a moving jump": (
        lambda p: quad(lambda t: p[0] * t if t < p[1] ** 2 else 3.0, 0, 2),
        lambda p: p[0] * p[1] ** 4 / 2 + 3 * (2 - p[1] ** 2),
    ),
    "a moving kink": (
        lambda p: quad(lambda t: p[0] * abs(t - p[1]), 0, 2, points=[p[1]]),
        lambda p: p[0] * (p[1] ** 2 + (2 - p[1]) ** 2) / 2,
    ),
    "a jump at the limit": (
        lambda p: quad(lambda t: p[0] * t if t < p[1] else 0.0, 0, p[1]),
        lambda p: p[0] * p[1] ** 2 / 2,
    ),
    "stairs": (
        lambda p: quad(lambda t: math.floor(t * p[0]) * t * p[1], 0, 2),
        lambda p: p[1] * (4 - 2.5 / p[0] ** 2),
    ),
    "the edge of a distribution": (
        lambda p: quad(
            lambda t: t * stats.uniform.pdf(t, p[1], p[0]), 0, 3, points=[p[1], p[0] + p[1]]
        ),
        lambda p: p[1] + p[0] / 2,
    ),
    "quad_vec": (
        lambda p: np.sum(integrate.quad_vec(lambda t: np.exp(-p[0] * t * RATES), 0, p[1])[0] ** 2),
        lambda p: np.sum(decayed(p, RATES) ** 2),
    ),
    "fixed_quad": (
        lambda p: integrate.fixed_quad(lambda t: np.exp(-p[0] * t), 0, p[1], n=8)[0],
        decayed,
    ),
    "dblquad": (
        lambda p: integrate.dblquad(
            lambda y, x, k: k * x * y * y, 0, p[1], 0, lambda x: p[0] * x, (p[0],)
        )[0],
        lambda p: p[0] ** 4 * p[1] ** 5 / 15,
    ),
}


@each(CASES)
def test_replays(f, exact):
    check_replays(f, exact)


@each(CASES)
def test_both_modes_and_second_order(f, exact):
    check_one_call(f, exact)


HIDDEN_EDGES = {
    "a steep sigmoid": (lambda t, edge: special.expit((edge - t) / 1e-4), 1),
    "a ratio": (lambda t, edge: abs(t - edge) / (t - edge), -2),
    "a truth value": (lambda t, edge: 1.0 if max(t - edge, 0) else 0.0, -1),
    "an equality": (lambda t, edge: 1.0 * (np.maximum(t, edge) == t), -1),
    "the nearest": (lambda t, edge: np.argmin(abs(t - np.array([0.1, edge]))) * 1.0, -0.5),
    "an inner root": (lambda t, edge: optimize.brentq(lambda z: z - 1 - (t > edge), 0, 5), -1),
}


@pytest.mark.parametrize(("integrand", "slope"), HIDDEN_EDGES.values(), ids=list(HIDDEN_EDGES))
def test_an_edge_that_no_comparison_shows(integrand, slope, executor):
    tape = executor(rd.GradientTape(lambda p: quad(integrand, 0, 1, args=p[1]), RECORDED))
    assert_close(tape.gradient(POINT), [0, slope], 1e-6)


def test_a_jump_that_cannot_be_followed_is_an_error(executor):
    def by_a_bound(t, edge):
        return optimize.minimize_scalar(
            lambda z: z * (t - edge), bounds=(0, 1), options={"xatol": 1e-12}
        ).x

    def f(p):
        return integrate.quad(by_a_bound, 0, 1, args=p[1])[0]

    tape = executor(rd.GradientTape(f, RECORDED))
    assert_close(tape.value(POINT), POINT[1], 1e-6)
    with names_this_line(rd.ConvergenceError, "0.66"):
        tape.gradient(POINT)


def test_a_kink_that_cannot_be_followed_has_no_second_derivative():
    def f(p):
        return quad(lambda t: np.linalg.norm(np.array([t - p[1], 0])), 0, 1)

    assert_close(rd.gradient(f, POINT), [0, 2 * POINT[1] - 1])
    with names_this_line(rd.ConvergenceError, "Split"):
        rd.hessian(f, POINT)


def test_an_edge_in_an_infinite_range(executor):
    """The number of electrons in a cold metal, by their chemical potential."""

    def f(p):
        return integrate.quad(lambda e: np.sqrt(e) * special.expit((p - e) / 0.025), 0, np.inf)[0]

    tape = executor(rd.GradientTape(f, np.float64(1)))
    for potential in np.arange(3.0, 12, 2):
        assert_close(tape.gradient(potential), np.sqrt(potential), 1e-3)


def test_tplquad_takes_its_variables_in_scipys_order():
    def f(p):
        bounds = 0, p[1], 0, lambda x: x, 0, lambda x, y: x + 2 * y
        return integrate.tplquad(lambda z, y, x: p[0] * y * y * z, *bounds)[0]

    assert_close(
        rd.gradient(f, POINT), central_differences(lambda p: p[0] * p[1] ** 6 * 32 / 180, POINT)
    )


@pytest.mark.parametrize("compile", [False, True])
def test_a_derivative_has_its_own_error_control(compile):
    """The integrand is zero, and its slope is tiny and narrow."""

    def f(p):
        return integrate.quad(lambda t: p[0] * 1e-20 / (1e-4 + t * t), -1, 1)[0]

    (slope,) = rd.GradientTape(f, np.ones(1), compile=compile).gradient(np.zeros(1))
    assert_close(1e20 * slope, 200 * math.atan(100))


def test_equal_limits_may_part(executor):
    tape = executor(rd.GradientTape(CASES["a parameter and a limit"][0], np.array([1.0, 0])))
    assert_close(tape.gradient(np.array([1.0, 0])), [0, 1])
    assert_close(tape.gradient(POINT), central_differences(decayed, POINT))


def test_a_divergent_integral_warns_and_has_no_derivative(executor):
    def f(p):
        return integrate.quad(lambda t: t ** -p[0], 0, 1)[0]

    tape = executor(rd.GradientTape(f, np.array([0.5])))
    with pytest.warns(integrate.IntegrationWarning), names_this_line(rd.ConvergenceError):
        tape.gradient(np.array([1.0]))
    assert_close(tape.gradient(np.array([0.75])), [16])


def test_a_divergent_derivative_is_an_error():
    with names_this_line(rd.ConvergenceError):
        rd.gradient(lambda p: integrate.quad(lambda t: (p[0] - t) ** -0.5, 0, p[0])[0], POINT)


def test_the_estimate_of_error_may_be_tested_but_not_differentiated():
    def both(p):
        return integrate.quad(lambda t: np.exp(-p[0] * t), 0, p[1])

    check_replays(lambda p: both(p)[0] if both(p)[1] < 1e-6 else 0, decayed)
    with names_this_line(rd.ConvergenceError, "estimates"):
        rd.GradientTape(lambda p: sum(both(p)), RECORDED, compile=True).gradient(POINT)


def test_a_report_is_never_stale():
    def f(p):
        value, _, report = integrate.quad(lambda t: np.cos(p[0] * t), 0, 1, full_output=True)
        return value * report["neval"]

    tape = rd.GradientTape(f, RECORDED)
    assert_close(tape.value(50 * POINT), f(50 * POINT))


def test_a_weight_is_refused_by_name():
    with names_this_line(rd.MissingRuleError, "weight="):
        rd.gradient(lambda p: integrate.quad(lambda t: p[0], 0, 1, weight="cos", wvar=2)[0], POINT)
