"""One-call gradients of long scalar loops, and what a first gradient has to import."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reversediff as rd
from reversediff.derivatives.eager import sweep
from reversediff.primitives.core import PRIMITIVES

# Enough steps that the scalar instructions are swept as a chain.
STEPS = sweep._WORTH_CHAINING
X = np.linspace(0.2, 0.9, 24)


def complex_step(f, x):
    return np.array([f(x + 1e-30j * step).imag / 1e-30 for step in np.eye(len(x))])


def recurrence(x):
    state = x[0]
    for t in range(STEPS):
        state = np.sin(state * x[t % 24]) + 2.0 / (1 + state**2) - x[t % 5] ** state
    return state


def scalars_between_arrays(x):
    u, total = x[:2], 0.0
    for t in range(STEPS):
        gain = np.sum(u * x[2:4]) * 0.1
        u = np.array([u[1] - gain * u[0], np.tanh(u[0]) * x[t % 24]]) * (1 + gain * gain)
        total += gain / 3
    return total + u @ u


def elements_of_results(x):
    grid = np.outer(x[:6], np.exp(x[6:12])).T
    out = np.zeros(STEPS, x.dtype)
    for t in range(1, STEPS):
        out[t] = 0.5 * out[t - 1] + grid[t % 6, t // 6 % 6] * grid[1, 2]
    return np.sum(out**2) + np.sum(grid)


def ends_in_an_element(x):
    return (recurrence(x) * x)[3]


@pytest.mark.parametrize(
    "f", [recurrence, scalars_between_arrays, elements_of_results, ends_in_an_element]
)
def test_long_loops_match_the_complex_step(f):
    assert_allclose(rd.gradient(f, X), complex_step(f, X), rtol=1e-10, atol=1e-14)


UFUNCS = [
    primitive.evaluate
    for primitive in PRIMITIVES.values()
    if primitive.evaluate is getattr(np, primitive.name, None)
    and primitive.vjp is not None
    and primitive.name not in ("ldexp", "nextafter")
]


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_every_ufunc_in_a_long_loop_matches_differences(ufunc):
    x = np.array([0.7, 0.3])[: ufunc.nin] + (ufunc is np.arccosh)

    def f(x):
        return sum(ufunc(*x) for _ in range(STEPS)) / STEPS

    steps = 1e-6 * np.eye(len(x))
    expected = [(ufunc(*(x + step)) - ufunc(*(x - step))) / 2e-6 for step in steps]
    assert_allclose(rd.gradient(f, x), expected, rtol=1e-7, atol=1e-9)


def test_a_zero_adjoint_silences_infinite_and_nan_partials_in_a_long_loop():
    def f(x):
        total = 0.0
        for _ in range(STEPS):
            np.log(x[0])
            total += np.where(x[1] > 0, np.sqrt(x[1]), x[1]) + 0.0 * np.sqrt(x[0])
        return total

    with np.errstate(all="ignore"):
        assert_array_equal(rd.gradient(f, np.array([0.0, -1.0])), [0, STEPS])


def test_a_zero_adjoint_silences_infinite_data_that_a_scalar_or_a_matrix_meets():
    data = np.array([2.0, np.inf, np.nan])

    def f(x):
        rows = np.outer(data, [1.0, 3.0]) @ x
        return np.sum(np.where(np.isfinite(data), x[0] * data + rows, 0))

    with np.errstate(all="ignore"):
        assert_array_equal(rd.gradient(f, np.ones(2)), [4, 6])


def power_by_steps(x, y):
    product = y
    for _ in range(STEPS):
        product = product * x
    return product


def test_scalar_inputs_of_a_long_loop():
    assert rd.gradient(power_by_steps, (1.0, 3.0)) == (3.0 * STEPS, 1.0)


def test_a_long_loop_nests_through_its_input_a_closure_or_the_seed():
    def slope(x, y):
        return rd.gradient(lambda x: power_by_steps(x, y), x)

    assert rd.gradient(lambda x: slope(x, 1.0), 1.0) == STEPS * (STEPS - 1)
    assert rd.gradient(lambda y: slope(1.0, y), 0.0) == STEPS
    _, pullback = rd.vjp(lambda x: power_by_steps(x, 1.0), 1.0)
    assert rd.gradient(pullback, 0.0) == STEPS
    assert (pullback(1.0), pullback(2.0)) == (STEPS, 2 * STEPS)


FIRST_GRADIENTS = """
import sys
import numpy as np
import reversediff as rd

def f(x):
    return np.sum(np.sin(x) ** 2) + x[0] * x[1]

x = np.ones(3)
assert np.allclose(rd.gradient(f, x), rd.GradientTape(f, x).gradient(x))
print(*sorted({"numba", "llvmlite", "scipy", "pandas", "dask"} & set(sys.modules)))
"""


def test_first_gradients_load_no_slow_library():
    root = Path(rd.__file__).parents[1]
    loaded = subprocess.check_output([sys.executable, "-c", FIRST_GRADIENTS], cwd=root, text=True)
    assert loaded.split() == []
