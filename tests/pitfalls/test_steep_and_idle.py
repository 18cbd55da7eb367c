"""Infinite slopes that lead nowhere, and matrix routines in an arm that is not taken."""

import math

import numpy as np
import pytest
import scipy.linalg

import reversediff as rd
from tests.pitfalls.support import arr, check, close

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

IN_AN_ARM = {
    "power": lambda a: a @ a @ a,
    "solve": lambda a: np.linalg.solve(a, a[0]),
    "cholesky": lambda a: np.linalg.cholesky(a @ a.T + np.eye(2)),
    "qr": lambda a: np.linalg.qr(a).R,
    "expm": scipy.linalg.expm,
}


@pytest.mark.parametrize("routine", IN_AN_ARM.values(), ids=list(IN_AN_ARM))
def test_matrix_routine_in_the_unused_arm(record, routine):
    def f(x):
        a = arr([[1, 2], [3, 4]]) + np.diag(np.log(x))
        return np.where(x[0] > 0, np.sum(routine(a) ** 2), x @ x)

    x = arr([-1, 2])
    close(rd.gradient(f, x), 2 * x)
    close(record(f, arr([1, 2]), rd.HessianTape).hessian(x), 2 * np.eye(2))


def test_root_of_a_clamped_value(record):
    cases = ([1, 4], [0.5, 0.25]), ([-1, 4], [0, 0.25])
    check(record, lambda x: np.sum(np.sqrt(np.maximum(x, 0))), *cases)
    check(record, lambda x: math.sqrt(max(x[0], 0)) + np.clip(x[1], 0, 9) ** 0.5, *cases)


def test_root_of_a_zero_in_the_data(record):
    dose = arr([0, 1])
    check(record, lambda p: np.sum((dose / p[1]) ** p[0]), ([2, 1], [0, -2]), ([0.5, 1], [0, -0.5]))
    check(record, lambda p: sum(np.sqrt(d * p[0]) for d in dose), ([1], [0.5]), ([4], [0.25]))
    doses = [0.0, 1.0] * 1000
    close(rd.gradient(lambda p: sum(np.sqrt(d * p) for d in doses), 4.0), 250)


@pytest.mark.parametrize("size", [1e200, 1e-200])
def test_scipys_norm_neither_overflows_nor_vanishes(size, executor):
    tape = executor(rd.GradientTape(scipy.linalg.norm, np.ones(2)))
    value, gradient = tape.value_and_gradient(size * arr([3, -4]))
    close(value / size, 5)
    close(gradient, [0.6, -0.8])


def test_a_caught_negative_integer_power(executor):
    def f(x, powers):
        try:
            return np.sum(x * 2**powers)
        except ValueError:
            return np.sum(x)

    tape = executor(rd.GradientTape(f, np.ones(2), (np.array([1, 2]),)))
    close(tape.gradient(np.ones(2), np.array([1, -2])), [1, 1])
    close(tape.gradient(np.ones(2), np.array([3, 0])), [8, 1])
