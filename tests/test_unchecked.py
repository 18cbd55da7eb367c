"""Plain products of derivatives must never show, whatever they would have spoilt."""

import numpy as np

import reversediff as rd
from tests.support import assert_close


def root_slope(x):
    with np.errstate(all="ignore"):
        return rd.gradient(lambda y: np.sum(np.where(y > 0, np.sqrt(y), 0)), x)


def test_a_zero_adjoint_meets_an_overflow(executor):
    def f(x):
        with np.errstate(over="ignore"):
            return 1 / (1 + x[0] * np.exp(x[1]))

    tape = executor(rd.GradientTape(f, np.ones(2)))
    assert_close(tape.gradient(np.array([1.0, 800])), [0, 0])
    assert_close(tape.gradient(np.array([1.0, 0])), [-0.25, -0.25])


def test_the_value_of_a_function_that_takes_a_gradient(executor):
    tape = executor(rd.GradientTape(lambda x: np.sum(root_slope(x)), np.ones(2)))
    assert_close(tape.value(np.array([4.0, -1])), 0.25)


def test_a_selection_by_an_inner_gradient(executor):
    def f(x):
        return np.sum(np.where(root_slope(x) < 0.1, 3 * x, x))

    assert_close(executor(rd.GradientTape(f, np.ones(2))).gradient(np.array([4.0, -1])), [1, 3])


def test_a_users_rule_sees_no_stray_nan(executor):
    @rd.primitive
    def double(x):
        return 2 * x

    @double.vjp
    def double_vjp(adjoint, out, x):
        return (2 * np.asarray_chkfinite(adjoint),)

    def f(x):
        with np.errstate(all="ignore"):
            return np.sum(np.where(x > 0, np.sqrt(double(x)), 0))

    assert_close(executor(rd.GradientTape(f, np.ones(2))).gradient(np.array([2.0, -1])), [0.5, 0])
