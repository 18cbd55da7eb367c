"""Smooth functions of a matrix, spelt with eigenvalues or singular values that repeat."""

import numpy as np
import pytest
from scipy import linalg, stats

import reversediff as rd
from tests.support import assert_close, central_differences

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ORIGIN, EYE = np.zeros(2), np.eye(3)
WEIGHTS = np.array([[1, 2, 0.5], [0.3, -1, 2], [0.7, 0.2, 1.5]])


def general(p):
    return np.array([[p[0], p[1], 0], [0, p[1], p[0]], [p[1], 2 * p[0], -p[1]]])


def symmetric(p):
    return general(p) + general(p).T


def applied(function, matrix):
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * function(values)) @ vectors.T


SMOOTH = {
    "logarithm": lambda p: np.sum(applied(np.log, EYE + symmetric(p)) * WEIGHTS),
    "energy": lambda p: np.sum(np.linalg.eigvalsh(EYE + symmetric(p)) ** 1.5),
    "variance at zero": lambda p: np.var(np.linalg.eigvalsh(symmetric(p))),
    "polar factor": lambda p: np.sum(linalg.polar(EYE + general(p))[0] * WEIGHTS),
    "rank one": lambda p: np.linalg.norm(np.outer(1 + general(p)[2], WEIGHTS[0]), 2),
    "multivariate t": lambda p: stats.multivariate_t.logpdf(WEIGHTS[0], shape=EYE + symmetric(p)),
}


def differences(f):
    return central_differences(lambda p: central_differences(f, p), ORIGIN)


@pytest.mark.parametrize("name", SMOOTH)
def test_every_mode_agrees(name):
    f, direction = SMOOTH[name], np.array([1.0, 2])
    slopes = central_differences(f, ORIGIN)
    assert_close(rd.gradient(f, ORIGIN), slopes)
    assert_close(rd.jvp(f, ORIGIN, direction)[1], slopes @ direction)
    assert_close(rd.hessian(f, ORIGIN), differences(f), 1e-6)


def test_a_replay_that_lands_on_repeated_values(executor):
    def f(p):
        return sum(case(p) for case in SMOOTH.values())

    start = np.array([0.1, 0.05])
    assert_close(
        executor(rd.GradientTape(f, start)).gradient(ORIGIN), central_differences(f, ORIGIN)
    )
    f = SMOOTH["energy"]
    assert_close(executor(rd.HessianTape(f, start)).hessian(ORIGIN), differences(f), 1e-6)


@pytest.mark.parametrize("largest", [1e3, 1e9, 1e12])
def test_a_gap_that_is_narrow_only_beside_a_huge_value(largest):
    def f(matrix):
        logarithm = applied(np.log, (matrix + matrix.T) / 2)
        return logarithm[0, 0] - logarithm[1, 1] + 2 * logarithm[0, 1]

    slopes = rd.gradient(f, np.diag([1, 2, largest]))[:2, :2]
    assert_close(slopes, [[1, np.log(2)], [np.log(2), -0.5]], 1e-6)


def test_a_curvature_with_no_limit_is_refused():
    with pytest.raises(rd.MissingRuleError, match="repeated eigenvalue"):
        rd.hessian(lambda p: np.linalg.eigvalsh(EYE + symmetric(p))[-1], ORIGIN)


@pytest.mark.parametrize("name", ["logarithm", "polar factor"])
def test_an_inner_gradient_replayed_onto_repeated_values(name, executor):
    def f(p):
        return np.sum(rd.gradient(SMOOTH[name], p) ** 2)

    slopes = central_differences(SMOOTH[name], ORIGIN)
    tape = executor(rd.GradientTape(f, np.array([0.1, 0.05])))
    assert_close(tape.value(ORIGIN), slopes @ slopes)
    assert_close(tape.gradient(ORIGIN), 2 * differences(SMOOTH[name]) @ slopes, 1e-6)
