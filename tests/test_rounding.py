"""A replay computes what the plain function does, wherever quicker arithmetic would show."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reversediff as rd

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def replayed_value(executor, f, recorded, point):
    return executor(rd.JacobianTape(f, recorded, compile=False)).value(point)


@pytest.mark.parametrize("states", [5, 8, 12])
def test_value_iteration_finds_its_winners(states, executor):
    rewards = np.cos(np.arange(states**2) ** 2).reshape(states, states)

    def total_value(discount):
        values = np.zeros(states)
        for _ in range(30):
            values = np.max(rewards + discount[0] * values, axis=1)
        return values.sum()

    values, slope = np.zeros((2, states))
    for _ in range(30):
        best = np.argmax(rewards + 0.9 * values, axis=1)
        slope = values[best] + 0.9 * slope[best]
        values = rewards[np.arange(states), best] + 0.9 * values[best]
    tape = executor(rd.GradientTape(total_value, np.array([0.5])))
    assert_allclose(tape.gradient(np.array([0.9])), [slope.sum()], rtol=1e-12)


def test_a_product_is_rounded_before_it_is_added(executor):
    def branching(x):
        rest = 1 - 10 * x[0]
        return x[0] if rest == 0 else np.log(abs(rest))

    tape = executor(rd.GradientTape(branching, np.array([0.2])))
    value, gradient = tape.value_and_gradient(np.array([0.1]))
    assert (value, gradient[0]) == (0.1, 1)
    for size in (1, 50):
        at_the_edge = np.full(size, 0.1)
        root = replayed_value(executor, lambda x: np.sqrt(1 - 10 * x), at_the_edge / 2, at_the_edge)
        assert_array_equal(root, 0)


def test_a_negative_power_keeps_its_slope_in_single_precision(executor):
    r = np.array([100], np.float32)
    tape = executor(rd.GradientTape(lambda r: np.sum(1e24 * r**-12), r / 2))
    assert_allclose(tape.gradient(r), [-0.12], rtol=1e-5)


def test_a_half_power_has_its_curvature_at_zero(executor):
    tape = executor(rd.HessianTape(lambda x: np.sum(x**2.5), np.ones(2)))
    assert_allclose(tape.hessian(np.array([0.0, 4.0])), [[0, 0], [0, 7.5]], equal_nan=False)


@pytest.mark.parametrize("exponent", [-16, -3, -2.5, -1.5, -1, -0.5, 0.5, 1.5, 3, 7.5])
def test_a_small_power_has_the_range_of_numpys(exponent, executor):
    def f(x):
        return np.power(x, exponent)

    x = np.array([0, -0.0, -2, 5e-324, 1e-200, 1e-19, 0.1, 2e19, 1e103, 1e200, np.inf, np.nan])
    with np.errstate(all="ignore"):
        want = np.float_power(x, exponent)
    assert_allclose(replayed_value(executor, f, np.ones(12), x), want, rtol=1e-13, atol=1e-320)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [4, 8])
def test_a_few_columns_of_a_tall_matrix_are_negated(width, dtype, executor):
    x = np.tile(np.arange(width, dtype=dtype), (3000, 1))
    assert_array_equal(replayed_value(executor, lambda x: -x[:, :2], 0 * x, x), -x[:, :2])
