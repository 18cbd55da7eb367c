"""Derivatives at a point where a rule's slope is infinite, but the function's need not be."""

import math

import numpy as np
import pytest
from scipy import special

import reversediff as rd
from tests.support import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

AXIS = np.array([1.0, 2.0, 3.0])


def squared_angle(x):
    turned = AXIS + x[0] * np.array([3, 0, -1])
    cosine = turned @ AXIS / np.linalg.norm(turned) / np.linalg.norm(AXIS)
    return np.arccos(np.clip(cosine, -1, 1)) ** 2


def mixture(x):
    return special.logsumexp(np.log(np.array([x[0], 1 - x[0]])) + np.array([math.log(3), 0]))


# A function of one number, and its first two derivatives at zero.
AT_ZERO = {
    "square of a root": (lambda x: np.sqrt(x[0]) ** 2, 1, 0),
    "cosine of a root": (lambda x: np.cos(np.sqrt(x[0])), -1 / 2, 1 / 12),
    "mixture": (mixture, 2, -4),
    "resistors": (lambda x: 1 / (1 / x[0] + 1), 1, -2),
    "angle": (squared_angle, 0, 10 / 7),
    "masked quotient": (lambda x: np.nan_to_num((np.exp(x[0]) - 1) / x[0], nan=1), 1 / 2, 1 / 3),
    "masked versine": (
        lambda x: np.nan_to_num((1 - np.cos(x[0])) / x[0] ** 2, nan=0.5),
        0,
        -1 / 12,
    ),
}


@pytest.mark.parametrize("name", AT_ZERO)
def test_every_mode_takes_the_limit(name):
    (f, slope, curvature), x = AT_ZERO[name], np.zeros(1)
    assert_close(rd.gradient(f, x), [slope])
    assert_close(rd.jvp(f, x, np.ones(1))[1], slope)
    assert_close(rd.hessian(f, x), [[curvature]], 1e-6)
    assert_close(rd.jacobian(rd.grad(f), x), [[curvature]], 1e-6)


@pytest.mark.parametrize("name", ["mixture", "masked quotient"])
def test_a_replay_that_lands_on_a_pole(name, executor):
    (f, slope, _), x = AT_ZERO[name], np.array([[0.5], [0], [0.5]])
    forward = executor(rd.JacobianTape(lambda x: f(x) * AXIS, x[0], mode="forward"))
    assert_close(forward.jacobian(x[1])[:, 0], slope * AXIS)
    slopes = executor(rd.GradientTape(f, x[0])).batch(x)[1]
    assert_close(slopes[1], [slope])
    assert_close(slopes[2], slopes[0])


def test_a_slope_that_is_infinite_stays_so():
    assert rd.gradient(lambda x: np.sqrt(x).sum(), np.array([0.0, 1])).tolist() == [np.inf, 0.5]


@pytest.mark.parametrize("exponent", [0.02, 0.05, 0.2])
def test_a_small_power_of_zero_does_not_depend_on_its_exponent(exponent, executor):
    def f(p):
        return -np.expm1(-(p[0] ** p[1]))

    tape, x = executor(rd.HessianTape(f, np.ones(2))), np.array([0, exponent])
    assert list(tape.gradient(x)) == [np.inf, 0] and tape.hessian(x)[1, 1] == 0


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_input_beside_a_pole_is_not_taken_to_be_on_it(executor):
    x = np.array([1 - 1e-15, 2.0, 0.5])
    tape = executor(rd.GradientTape(lambda x: np.sum(np.arcsin(x)), np.full(3, 0.3)))
    np.testing.assert_allclose(tape.gradient(x)[0], ((1 - x[0]) * (1 + x[0])) ** -0.5, 1e-6)
