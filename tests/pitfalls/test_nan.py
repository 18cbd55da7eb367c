"""NaN where the derivative is finite."""

import math

import numpy as np
import pytest
from scipy import special

import reversediff as rd
from tests.pitfalls.support import arr, check, close

# Plain NumPy itself warns on several of these functions, as on a log in an unused branch.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_where_ignores_unused_branch(record):
    """NaN from an unused branch: it takes the log of zero and of a negative number."""
    check(
        record,
        lambda x: np.sum(np.where(x > 0.5, x * np.log(x), 3 * x)),
        ([1, math.e, 0.25], [1, 2, 3]),
        ([-1, 0, math.e], [3, 3, 2]),
    )


def test_where_ignores_unused_branch_in_hessian(record):
    """NaN from an unused branch: it comes back in the second derivative."""

    def f(x):
        return np.sum(np.where(x > 1, np.sqrt(x), x**3))

    x, want = arr([4, -2, 0]), np.diag([-1 / 32, -12, 0])
    close(rd.hessian(f, x), want)
    close(record(f, arr([0.5, 2, 3]), rd.HessianTape).hessian(x), want)


def test_prod_with_zeros(record):
    """NaN at zero: the derivative of a product is found by dividing."""
    check(
        record,
        lambda x: np.prod(x),
        ([2, 3, 5], [15, 10, 6]),
        ([7, 0, 5], [0, 35, 0]),
        ([0, 0, 5], [0, 0, 0]),
    )


def test_powers_at_zero(record):
    """NaN at zero: x**0, x**1 and x**2, with scalar and with array exponents."""
    check(record, lambda x: np.sum(x**0 + x**1 + x**2), ([1, 2], [3, 5]), ([0, -3], [1, -5]))

    def cubic(x):
        return np.sum(arr([5, -2, 3, 7]) * x[0] ** np.arange(4))

    check(record, cubic, ([2], [94]), ([0], [-2]))
    close(rd.hessian(cubic, arr([0])), [[6]])
    close(record(cubic, arr([2]), rd.HessianTape).hessian(arr([0])), [[6]])


def test_norm_at_zero(record):
    """NaN at zero: the norm, and its square, at the origin."""
    check(record, lambda x: np.linalg.norm(x), ([3, -4], [0.6, -0.8]), ([0, 0], [0, 0]))
    check(record, lambda x: np.linalg.norm(x) ** 2 + x[1], ([0, 0], [0, 1]), ([3, 4], [6, 9]))


def test_ties_and_kinks(record):
    """Ties: the derivative is doubled, lost, or given to one side."""

    def f(x):
        return np.maximum(x[0], x[1]) + 10 * np.minimum(x[1], x[2])

    check(record, f, ([1, 2, 3], [0, 11, 0]), ([2, 2, 2], [0.5, 5.5, 5]))
    check(record, lambda x: np.max(x), ([1, 2, 3], [0, 0, 1]), ([5, 5, 1], [0.5, 0.5, 0]))
    check(record, lambda x: np.sum(np.abs(x)), ([1, 1, -1], [1, 1, -1]), ([0, -2, 3], [0, -1, 1]))


def test_saturating_functions(record):
    """Overflow: tanh, logaddexp and expit far out in their tails."""
    mild, far = [0, 0, 0], [-800, 0, 800]
    check(record, lambda x: np.sum(np.tanh(x)), (mild, [1, 1, 1]), (far, [0, 1, 0]))
    check(record, lambda x: np.sum(np.logaddexp(0, x)), (mild, [0.5] * 3), (far, [0, 0.5, 1]))

    check(record, lambda x: np.sum(special.expit(x)), (mild, [0.25] * 3), (far, [0, 0.25, 0]))


def test_logsumexp_far_from_zero(record):
    """Overflow: log-sum-exp with every entry huge or hugely negative."""

    def f(x):
        top = np.max(x)
        return top + np.log(np.sum(np.exp(x - top)))

    check(
        record,
        f,
        ([0, math.log(2), math.log(5)], [0.125, 0.25, 0.625]),
        ([800, 800, -800], [0.5, 0.5, 0]),
        ([-800, -800 + math.log(3), -1600], [0.25, 0.75, 0]),
    )

    check(record, special.logsumexp, ([0, 0, 0], [1 / 3] * 3), ([800, -800, 800], [0.5, 0, 0.5]))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_interpolation_beside_infinite_values(record):
    knots, table = np.arange(7.0), arr([np.inf, 1, 3, np.inf, np.inf, -np.inf, 2])
    tape = record(lambda x: np.interp(x, knots, table), np.zeros(16), rd.JacobianTape)
    x = np.append(np.arange(-0.5, 7, 0.5), np.nan)
    np.testing.assert_array_equal(tape.value(x), np.interp(x, knots, table))
    close(rd.gradient(lambda x: np.interp(x, knots, table), 1.5), 2)


def test_lengths_from_the_math_module(record):
    far = ([3e200, 4e200], [0.6, 0.8])
    check(record, lambda x: math.dist(x, [0, 0]), ([3, 4], [0.6, 0.8]), far, ([0, 0], [0, 0]))
    tape = record(lambda x: math.hypot(*x) ** 2, np.ones(2), rd.HessianTape)
    close(tape.hessian(np.zeros(2)), 2 * np.eye(2))


@pytest.mark.parametrize("ufunc", [np.logaddexp, np.logaddexp2])
def test_logaddexp_of_huge_and_infinite_operands(record, ufunc):
    """Rounding: the result no longer shows how the operands differ."""
    check(
        record,
        lambda x: ufunc(x[0], x[1]),
        ([0, 0], [0.5, 0.5]),
        ([1e17, 1e17], [0.5, 0.5]),
        ([0, np.inf], [0, 1]),
        ([0, -np.inf], [1, 0]),
        ([-np.inf, -np.inf], [0.5, 0.5]),
    )
    curvature = (1 if ufunc is np.logaddexp else math.log(2)) / 4
    hessian = rd.hessian(lambda x: ufunc(x[0], x[1]), np.ones(2))
    close(hessian, curvature * np.array([[1, -1], [-1, 1]]))


def test_builtin_extremes_pass_over_a_second_nan(record):
    def f(x):
        return max(x[0], x[1]) + 10 * min(x[0], x[1])

    check(record, f, ([1, 2], [10, 1]), ([2, 2], [5.5, 5.5]))
    tape, x = record(f, arr([1, 2])), arr([3, np.nan])
    close(rd.gradient(f, x), [11, 0])
    close(tape.gradient(x), [11, 0])
    close(tape.value_and_gradient(x)[0], 33)
    assert np.isnan(tape.value_and_gradient(x[::-1].copy())[0])
