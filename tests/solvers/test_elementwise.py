"""`scipy.optimize.elementwise` against closed forms."""

import numpy as np
import pytest

import reversediff as rd
from tests.support import assert_close, central_differences

elementwise = pytest.importorskip("scipy.optimize.elementwise")

LEVELS = np.array([[0.5, 2.0, 3.0], [1.0, 8.0, 30.0]])


def roots(p):
    found = elementwise.find_root(lambda x, c: x ** p[0] - c, (0.0, 50.0), args=(p[1] * LEVELS,))
    assert np.all(found.success)
    return np.sum(found.x)


def bracketed(p):
    def excess(x, c):
        return x ** p[0] - c

    ends = elementwise.bracket_root(excess, p[1], xmin=0.0, args=(p[1] * LEVELS,)).bracket
    return np.sum(elementwise.find_root(excess, ends, args=(p[1] * LEVELS,)).x)


def minima(p):
    def cost(x, c):
        return np.exp(p[0] * x) - c * x

    ends = elementwise.bracket_minimum(cost, 0.0, args=(p[1] * LEVELS,)).bracket
    found = elementwise.find_minimum(cost, ends, args=(p[1] * LEVELS,))
    return np.sum(found.x + found.f_x)


def exact_minima(p):
    x = np.log(p[1] * LEVELS / p[0]) / p[0]
    return np.sum(x + p[1] * LEVELS * (1 / p[0] - x))


def one_root(p):
    return elementwise.find_root(lambda x: np.exp(p[0] * x) - p[1], (-5, 5)).x


def exact_roots(p):
    return np.sum((p[1] * LEVELS) ** (1 / p[0]))


@pytest.mark.parametrize(
    ("f", "exact"),
    [
        (roots, exact_roots),
        (bracketed, exact_roots),
        (minima, exact_minima),
        (one_root, lambda p: np.log(p[1]) / p[0]),
    ],
)
def test_a_replay_elsewhere(f, exact):
    tape, p = rd.GradientTape(f, np.array([2.0, 1.5])), np.array([2.5, 1.1])
    value, gradient = tape.value_and_gradient(p)
    assert_close(value, exact(p), 1e-6)
    assert_close(gradient, central_differences(exact, p), 1e-6)
    assert tape.stats.recordings == 1


def test_second_order(executor):
    p = np.array([2.5, 1.1])
    slopes = central_differences(lambda p: central_differences(exact_roots, p), p)
    assert_close(executor(rd.HessianTape(roots, p + 0.1)).hessian(p), slopes, 1e-6)


def test_an_element_that_is_not_solved_has_no_derivative():
    with pytest.raises(rd.ConvergenceError, match="find_root"):
        rd.gradient(
            lambda p: elementwise.find_root(lambda x, c: x - c, (0, 5), args=(p,)).x.sum(),
            np.array([1.0, 9.0]),
        )
