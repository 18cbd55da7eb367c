"""Products multiply their factors in NumPy's order, and their rules never divide."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reversediff as rd
from tests.support import assert_close, central_differences

PRODUCTS = {
    "prod": np.prod,
    "down columns": lambda x: np.prod(np.stack([x, x[::-1]], axis=1), axis=0)[0],
    "initial": lambda x: np.prod(x[1:], initial=x[0]),
    "cumprod": lambda x: np.cumprod(x)[-1],
    "accumulate": lambda x: np.multiply.accumulate(x)[-1],
}


@pytest.mark.parametrize("pairs", [2, 20])
@pytest.mark.parametrize("name", PRODUCTS)
def test_large_and_small_factors_in_turn_stay_in_range(name, pairs, executor):
    f, x = PRODUCTS[name], np.tile([2.0**600, 2.0**-600], pairs)
    value, gradient = executor(rd.GradientTape(f, np.ones_like(x))).value_and_gradient(x)
    assert value == f(x) == 1
    assert_array_equal(gradient, 1 / x)
    assert_array_equal(rd.gradient(f, x), 1 / x)


@pytest.mark.parametrize("zeros", [[], [3], [0, 20]])
def test_products_have_their_curvature_at_zeros(zeros, executor, rng):
    def f(x):
        return np.prod(x) + np.sum(np.sin(np.cumprod(x))) + np.prod(x.reshape(3, 7), axis=1)[0]

    x = rng.uniform(0.8, 1.2, 21)
    x[zeros] = 0
    tape = executor(rd.HessianTape(f, np.ones(21)))
    assert_close(rd.gradient(f, x), central_differences(f, x))
    assert_close(tape.hessian(x), central_differences(rd.grad(f), x))


def test_a_long_product_has_numpys_bits(executor, rng):
    x = rng.uniform(0.9, 1.1, 500)
    tape = executor(rd.JacobianTape(np.cumprod, np.ones(500), mode="forward"))
    assert_array_equal(tape.value(x), np.cumprod(x))
    assert_allclose(tape.jacobian(x), np.tril(np.cumprod(x)[:, None] / x), rtol=1e-12)
