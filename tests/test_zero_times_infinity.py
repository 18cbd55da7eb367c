"""Smooth functions whose chain rule multiplies a zero by an infinity, in every mode and order."""

import numpy as np
import pytest
from scipy import linalg, special, stats

import reversediff as rd
from tests.support import assert_close, central_differences

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

RECORDED, POINT = np.array([1.2, 0.9]), np.array([0.7, 1.6])
DOSES = np.array([0, 0.5, 2])
SITES = np.array([[0, 1], [2, 0.5], [1, 1]])
LAGS = np.array([[0, 0], [1, 2.0]])


def exponential_kernel(p):
    scaled = SITES / p
    return np.exp(-np.sqrt(((scaled[:, None] - scaled) ** 2).sum(axis=-1))).sum()


def ordered_probit(p):
    edges = np.array([-np.inf, 0, np.inf])
    return np.log(np.diff(special.ndtr((edges - p[0]) / p[1]))) @ [1, 2]


def decay_in_a_loop(p):
    total = 0.0
    for t in np.arange(80) % 4:
        total = 0.5 * total + np.exp(-p[0] / t) + np.sqrt(p[1] * t)
    return total


def unused(routine):
    """A function whose unused arm applies `routine` to a matrix of NaN."""

    def f(p):
        a = np.array([[2, 0.5], [0.5, 1]]) * np.sqrt(-p[0])
        return np.where(p[1] > 0, p[0] ** 3 * p[1] ** 2, np.sum(routine(a) ** 2))

    return f


SMOOTH = {
    "a distance matrix's diagonal": exponential_kernel,
    "a row of zeros": lambda p: np.sqrt(LAGS @ p).sum(),
    "a column of zeros": lambda p: np.sqrt(np.outer(p, p) @ LAGS.T).sum(),
    "a masked class": lambda p: special.entr(special.softmax([p[0], p[1], p[0] - np.inf])).sum(),
    "an empty bin": lambda p: stats.entropy(np.array([p[0], 0, p[1]])),
    "a gamma curve from zero": lambda p: stats.gamma.pdf(DOSES, 2 + p[0], scale=p[1]).sum(),
    "an overflow": lambda p: np.exp(-p[1] * np.exp(-p[0] * np.array([1, -1200]))).sum(),
    "infinite edges": ordered_probit,
    "the log of a dose of zero": lambda p: special.expit(p[0] * np.log(DOSES / p[1])).sum(),
    "dividing by a dose of zero": lambda p: np.sum(1 / (1 + (p[0] / DOSES) ** p[1])),
    "a power of a dose of zero": lambda p: np.sum((DOSES / p[0]) ** (p[1] / 4)),
    "a zero base": lambda p: np.power(0.0, p[0]) + p[0] * p[1] ** 2,
    "the loser of a maximum": lambda p: np.sqrt(np.maximum(p - 1.4, 0)).sum(),
    "a loop": decay_in_a_loop,
    "an unused product": unused(lambda a: a @ a),
    "an unused inverse": unused(np.linalg.inv),
    "an unused solve": unused(lambda a: np.linalg.solve(a, a[0])),
    "an unused cholesky": unused(np.linalg.cholesky),
    "an unused determinant": unused(np.linalg.det),
    "an unused log-determinant": unused(lambda a: np.linalg.slogdet(a)[1]),
    "an unused qr": unused(lambda a: np.linalg.qr(a)[0]),
    "an unused eigh": unused(lambda a: np.linalg.eigh(a)[1] * np.linalg.eigvalsh(a)),
    "an unused exponential": unused(linalg.expm),
}


def differences(f):
    """The gradient and Hessian at `POINT`, from plain calls alone."""
    slopes = central_differences(f, POINT)
    return slopes, central_differences(lambda p: central_differences(f, p), POINT)


@pytest.mark.parametrize("name", SMOOTH)
def test_every_mode_agrees(name):
    f = SMOOTH[name]
    gradient, hessian = differences(f)
    assert_close(rd.gradient(f, POINT), gradient)
    assert_close(rd.jvp(f, POINT, RECORDED)[1], gradient @ RECORDED)
    assert_close(rd.hessian(f, POINT), hessian, 1e-6)
    assert_close(rd.grad(lambda p: rd.grad(f)(p) @ RECORDED)(POINT), hessian @ RECORDED, 1e-6)
    assert_close(rd.grad(lambda p: rd.jvp(f, p, RECORDED)[1])(POINT), hessian @ RECORDED, 1e-6)
    third = central_differences(lambda p: rd.hessian(f, p)[0, 1], POINT)
    assert_close(rd.grad(lambda p: rd.hessian(f, p)[0, 1])(POINT), third, 1e-5)


def test_a_replay_agrees(executor):
    def f(p):
        return sum(case(p) for name, case in SMOOTH.items() if "unused" not in name)

    gradient, hessian = differences(f)
    assert_close(executor(rd.GradientTape(f, RECORDED)).gradient(POINT), gradient)
    assert_close(executor(rd.HessianTape(f, RECORDED)).hessian(POINT), hessian, 1e-6)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_the_jacobian_of_a_curve_that_starts_at_zero(mode, executor):
    def f(p):
        return np.exp(-p[0] / DOSES) + p[1] / (1 + (p[0] / DOSES) ** p[1])

    tape = executor(rd.JacobianTape(f, RECORDED, mode=mode))
    assert_close(tape.jacobian(POINT), central_differences(f, POINT))


def test_in_some_iterations_of_a_compiled_while():
    def f(p):
        level, count = p[0], 0
        while level < 500:
            level = level + np.minimum(level * (0.01 if count % 4 else np.inf), p[1])
            count += 1
        return level

    tape, direction = rd.JacobianTape(f, RECORDED, compile=True), np.array([1.0, 2.0])
    assert_close(tape.jvp(POINT, direction)[1], central_differences(f, POINT, 1e-4) @ direction)
