"""Roots and minima, against closed forms."""

import math

import numpy as np
import pytest
from scipy import optimize, special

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

TIMES = np.arange(5.0)
LEVELS = np.linspace(1, 2, 80)


def growth(p):
    return lambda rate: math.exp(rate * p[0]) - 2 - p[1]


def rate(p):
    return np.log(2 + p[1]) / p[0]


def crossing(z, p):
    return [z[0] * z[1] - p[0], z[1] - p[1] * z[0] ** 2]


def crossed(p):
    return np.cbrt(p[0] / p[1])


def bowl(z, p):
    return np.sum(np.exp(z) - p * z)


def best_line(p):
    design = np.stack([np.ones(5), TIMES * p[1]], axis=1)
    line, (squares,), *_ = np.linalg.lstsq(design, np.sqrt(TIMES + p[0]))
    return line[1] + squares / 2


def fitted_line(p):
    fit = optimize.least_squares(
        lambda z: z[0] + z[1] * TIMES * p[1] - np.sqrt(TIMES + p[0]), [0, 0]
    )
    return fit.x[1] + fit.cost


def robust_centre(p):
    """The two near points pull as springs, and the far one with a fixed force."""
    points = np.array([p[0], p[0] + 0.1, 9.0])
    return optimize.least_squares(lambda z: z - points, 1, loss="huber", f_scale=p[1]).x[0]


CASES = {
    "brentq": (lambda p: optimize.brentq(growth(p), 0, 5), rate),
    "bisect to a moving end": (lambda p: optimize.bisect(growth(p), 0, 3 * p[0]), rate),
    "toms748": (lambda p: optimize.toms748(growth(p), 0, 5, full_output=True)[1].root, rate),
    "secant": (lambda p: optimize.newton(growth(p), 1.0), rate),
    "newton on an array": (
        lambda p: np.mean(optimize.newton(lambda z: z**3 * p[0] - p[1] * LEVELS, LEVELS)),
        lambda p: np.mean(np.cbrt(p[1] * LEVELS / p[0])),
    ),
    "root_scalar": (lambda p: optimize.root_scalar(growth(p), bracket=[0, 5]).root, rate),
    "root_scalar with its slope": (
        lambda p: (
            optimize.root_scalar(
                lambda z: (z**3 * p[1] - p[0], 3 * z * z * p[1]), x0=1, fprime=True
            ).root
        ),
        crossed,
    ),
    "fsolve": (lambda p: optimize.fsolve(crossing, [1, 1], args=p)[0], crossed),
    "root": (lambda p: optimize.root(crossing, p, args=(p,)).x[0], crossed),
    "fixed_point": (
        lambda p: optimize.fixed_point(lambda z: p[1] * np.exp(-p[0] * z), 0.5),
        lambda p: special.lambertw(p[0] * p[1]).real / p[0],
    ),
    "minimize_scalar": (
        lambda p: optimize.minimize_scalar(lambda z: np.exp(z * p[1]) - p[0] * z).x,
        lambda p: np.log(p[0] / p[1]) / p[1],
    ),
    "minimize": (
        lambda p: optimize.minimize(bowl, [0, 0], p, jac=lambda z, p: np.exp(z) - p, tol=1e-7).fun,
        lambda p: np.sum(p - p * np.log(p)),
    ),
    "one unknown on a moving bound": (
        lambda p: np.prod(
            optimize.minimize(
                lambda z: (bowl(z, p), np.exp(z) - p),
                [0, 0.5],
                jac=True,
                bounds=[(None, None), (p[1] / 3, 1)],
                options={"ftol": 0, "gtol": 1e-8},
            ).x
        ),
        lambda p: np.log(p[0]) * p[1] / 3,
    ),
    "least_squares": (fitted_line, best_line),
    "a robust loss": (robust_centre, lambda p: p[0] + 0.05 + p[1] / 2),
    "a root in a root": (
        lambda p: optimize.brentq(
            lambda a: optimize.ridder(growth([a, p[1]]), 0, 9) - p[0], 0.5, 3
        ),
        rate,
    ),
}


@each(CASES)
def test_replays(f, exact):
    check_replays(f, exact, 1e-6, recordings=2)


@each(CASES)
def test_both_modes_and_second_order(f, exact):
    check_one_call(f, exact)


def test_a_hessian_tape(executor):
    tape = executor(rd.HessianTape(CASES["fsolve"][0], RECORDED))
    slopes = central_differences(lambda p: central_differences(crossed, p), POINT)
    assert_close(tape.hessian(POINT), slopes, 1e-6)


def test_a_loose_tolerance_still_gives_a_close_derivative():
    gradient = rd.gradient(lambda p: optimize.bisect(growth(p), 0, 5, xtol=1e-3), POINT)
    assert_close(gradient, central_differences(rate, POINT), 1e-5)


def test_a_large_sparse_system():
    def f(p):
        def balance(u):
            return np.diff(u, 2, prepend=0, append=0) - p[0] * u + p[1] * LEVELS

        return optimize.root(balance, np.zeros(80), method="krylov", tol=1e-11).x @ LEVELS

    def exact(p):
        matrix = (2 + p[0]) * np.eye(80) - np.eye(80, k=1) - np.eye(80, k=-1)
        return np.linalg.solve(matrix, p[1] * LEVELS) @ LEVELS

    assert_close(rd.gradient(f, POINT), central_differences(exact, POINT))


def test_a_minimum_near_its_bound_is_not_held_there():
    def f(p):
        return optimize.least_squares(lambda z: 1e6 * z - p[0], 1e-5, bounds=(0, 1)).x[0]

    assert_close(1e6 * rd.gradient(f, POINT), [1, 0])


@pytest.mark.parametrize("method", ["BFGS", "trust-exact", "Nelder-Mead"])
def test_our_own_minimize_inside_a_function(method):
    def f(p):
        return np.sum(rd.optimize.minimize(bowl, np.ones(2), (p,), method).x)

    assert_close(rd.gradient(f, POINT), 1 / POINT, 1e-6)


NO_DERIVATIVE = {
    "a jump": lambda p: optimize.brentq(lambda z: z + (1 if z > p[0] else -2), 0, 5),
    "a kink": lambda p: optimize.minimize_scalar(lambda z: abs(z - p[0]) + 0.1 * z * z).x,
    "a step": lambda p: optimize.brentq(lambda z: np.sign(z - p[0]), 0, 5),
    "a plain kink": lambda p: optimize.minimize_scalar(lambda z: abs(z - p[0]), bounds=(0, 9)).fun,
    "a small jump far out": lambda p: optimize.brentq(
        lambda z: z - 1e6 - p[0] - 0.2 + (0.5 if z > 1e6 + p[0] else 0), 1e6, 2e6
    ),
    "a valley": lambda p: optimize.minimize(lambda z: (z[0] + 0.3 * z[1] - p[0]) ** 2, [0, 0]).x[0],
    "stopped at once": lambda p: optimize.minimize(lambda z: 1e-9 * (z[0] - p[0]) ** 2, [0]).x[0],
    "out of iterations": lambda p: optimize.brentq(growth(p), 0, 5, maxiter=9, disp=False),
    "no root": lambda p: optimize.root(lambda z: z * z + p[0], 1).x[0],
    "out of evaluations": lambda p: optimize.minimize(bowl, [0, 0], p, options={"maxiter": 2}).fun,
    "its last gradient": lambda p: optimize.minimize(bowl, [0, 0], p).hess_inv[0, 0],
}


@pytest.mark.parametrize("f", NO_DERIVATIVE.values(), ids=list(NO_DERIVATIVE))
def test_a_doubtful_derivative_is_an_error_but_the_value_is_scipys(f):
    tape = rd.GradientTape(f, RECORDED)
    assert_close(tape.value(POINT), f(POINT), 1e-6)
    for derive in (tape.gradient, lambda p: rd.gradient(f, p), lambda p: rd.jvp(f, p, p)):
        with names_this_line(rd.ConvergenceError):
            derive(POINT)


def test_native_code_refuses_a_jump_too():
    def f(p):
        return optimize.brentq(lambda z: z + (0.5 if z > p[0] else -1), -5, 5)

    tape = rd.GradientTape(f, np.array([3.0]), compile=True)
    assert_close(tape.gradient(np.array([2.0])), [0])
    with names_this_line(rd.ConvergenceError):
        tape.gradient(np.array([0.2]))


def test_a_failure_is_scipys_own_and_may_be_caught(executor):
    def root(p):
        return optimize.brentq(lambda z: z * z - p[0], 0, 2)

    def f(p):
        try:
            return root(p)
        except ValueError:
            return 10 * p[0]

    with pytest.raises(ValueError, match="different signs"):
        executor(rd.GradientTape(root, np.ones(1))).gradient(np.array([9.0]))
    tape = executor(rd.GradientTape(f, np.array([9.0])))
    for p, slope in (9, 10), (1, 0.5), (16, 10), (0.25, 1):
        assert_close(tape.gradient(np.array([p], float)), [slope])


def test_a_status_may_be_branched_on(executor):
    def f(p):
        fit = optimize.root(lambda z: z * z - p[0], 1)
        return fit.x[0] if fit.success else -3 * p[0]

    tape = executor(rd.GradientTape(f, np.array([4.0])))
    for p, slope in (9, 1 / 6), (-1, -3), (1 / 4, 1):
        assert_close(tape.gradient(np.array([p], float)), [slope])


def test_a_warning_is_scipys_own():
    with pytest.warns(RuntimeWarning, match="not making good progress"):
        rd.GradientTape(lambda p: optimize.fsolve(lambda z: z * z + p[0], 1)[0], POINT)


def test_counts_are_those_of_the_call_in_hand(executor):
    def f(p):
        root, report = optimize.brentq(growth(p), 0, 5, full_output=True)
        return root * report.function_calls + report.iterations

    tape = executor(rd.GradientTape(f, RECORDED))
    for p in POINT, 9 * POINT:
        assert_close(tape.value(p), f(p))


@pytest.mark.parametrize(
    "option",
    [{"callback": print}, {"constraints": {"type": "eq", "fun": sum}}],
    ids=lambda x: next(iter(x)),
)
def test_an_option_is_refused_by_name(option):
    with names_this_line(rd.MissingRuleError, f"{next(iter(option))}="):
        rd.gradient(lambda p: optimize.minimize(bowl, [0, 0], p, **option).fun, POINT)
