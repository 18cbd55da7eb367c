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


RATES = np.random.default_rng(0).uniform(0.5, 1, 100)


def test_a_checkpoint_repeats_its_loop_to_the_bit(executor):
    @rd.checkpoint
    def resting(x):
        s = x[0]
        for rate in RATES:
            s = (s - x[1]) * rate * 1.9 * 1.1 * 1.2 * 1.3 + x[1]
        return s * s * x[2]

    tape = executor(rd.GradientTape(lambda x: resting(x), np.ones(3)))
    assert_close(tape.gradient(np.array([0.3, 0.3, 3]))[2], 0.09)


def test_a_checkpoint_whose_loop_stops_a_gradient(executor):
    def block(x):
        s = x[0]
        for rate in RATES:
            s = (((rd.stop_gradient(s) * 0.9 + rate * x[1]) * 0.8 + 0.1) * rate + s * 0.1) * 0.9
        return s * s * x[2]

    x = np.array([1.0, 2, 3])
    tape = executor(rd.GradientTape(lambda x: rd.checkpoint(block)(x), x + 1))
    assert_close(tape.gradient(x)[2], block(x) / 3)


def test_a_step_that_would_overflow_from_a_unit_adjoint(executor):
    def f(x):
        s = x[0]
        for rate in RATES:
            s = s * x[1] * x[1] * rate * x[2] * x[2] * 1.1 * rate
        return s * 1e-100

    slope = executor(rd.GradientTape(f, np.ones(3))).gradient(np.array([1e100, 1e-160, 1e160]))[0]
    assert_close(slope * 1e100 / np.prod(1.1 * RATES**2), 1)


def test_a_checkpoint_repeats_its_arrays_to_the_bit(executor):
    y = np.linspace(1, 2, 300)
    block = rd.checkpoint(lambda x: np.sum(np.arctan2(-x + y, -y) ** 2))
    assert_close(executor(rd.GradientTape(lambda x: block(x), y + 1)).gradient(y), 2 * np.pi / y)
