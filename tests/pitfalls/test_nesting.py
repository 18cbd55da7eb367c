"""Derivatives of derivatives."""

import numpy as np
import pytest

import reversediff as rd
from tests.pitfalls.support import arr, check, close


def test_inner_gradient_closes_over_outer_variable():
    """Nesting: the inner and the outer variable are taken for one another."""
    close(rd.gradient(lambda a: a * rd.gradient(lambda b: a * b * b, 3.0), 2.0), 24)
    close(rd.gradient(lambda a: a * rd.gradient(lambda b: b * b * a, 3.0), 2.0), 24)
    close(rd.gradient(lambda a: a * a * rd.gradient(lambda b: a - 4 * b, 7.0), 2.0), -16)
    close(rd.gradient(lambda a: rd.gradient(lambda b: a * b * b, a), 5.0), 20)


def test_tape_of_a_function_that_takes_a_gradient(record):
    """Nesting: an inner gradient is recorded as a constant."""

    def f(x):
        return np.sum(rd.gradient(lambda z: x[0] * np.sum(z**3), x) ** 2)

    check(record, f, ([1, 2], [342, 288]), ([-1, 1], [-72, 36]))
    close(rd.hvp(lambda x: np.sum(x**4) + x[0] * x[1], arr([1, 2]), arr([1, -1])), [11, -47])


@pytest.mark.parametrize("slope", [rd.gradient, lambda f, x: rd.grad(f)(x), rd.hessian])
def test_an_inner_derivative_by_a_python_float_is_numpys(slope, record):
    def f(x):
        found = slope(lambda p: p**3 * x[1], float(x[0]))
        return found * np.float32(1 / 3) * (2 if isinstance(found, np.float64) else 1)

    x = np.array([0.7, 1.3])
    close(record(f, 2 * x).value(x), f(x), 1e-14)
