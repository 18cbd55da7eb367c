"""Models whose exact slopes are not those that a solver needs: caches, stairs and kinks."""

import functools

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose

import reversediff as rd
from reversediff.integrate import solve_ivp
from reversediff.optimize import curve_fit, least_squares, minimize
from tests.test_drop_in_corners import SOLVERS, TIMES, equations

pytestmark = pytest.mark.filterwarnings("ignore::scipy.optimize.OptimizeWarning")

# Caches


def keeping_its_last_run(key, is_same):
    last = {}

    def model(x):
        if not last or not is_same(last["key"], key(x)):
            last.update(key=key(x), result=equations(x))
        return last["result"]

    return model


def memoised():
    run = functools.cache(lambda *x: equations(x))
    return lambda x: run(*x)


CACHES = {
    "equal": lambda: keeping_its_last_run(np.copy, np.array_equal),
    "close": lambda: keeping_its_last_run(np.copy, lambda a, b: np.linalg.norm(a - b) < 1e-13),
    "bytes": lambda: keeping_its_last_run(lambda x: x.tobytes(), bytes.__eq__),
    "functools": memoised,
}


@pytest.mark.filterwarnings("ignore::reversediff.ReverseDiffWarning")
@pytest.mark.parametrize("cache", CACHES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_model_that_keeps_its_results(solver, cache):
    assert_allclose(SOLVERS[solver](rd.optimize, CACHES[cache]()), [2, 3], 1e-4)


@pytest.mark.filterwarnings("ignore::reversediff.ReverseDiffWarning")
def test_an_objective_and_a_constraint_that_share_one_run():
    class Beam:
        design = None

        def run(self, design):
            if self.design is None or not np.array_equal(design, self.design):
                self.design, self.mass = design.copy(), design[0] + 4 * design[1]
                self.stiffness = design[0] * design[1]
            return self

    beam = Beam()
    stiff_enough = {"type": "ineq", "fun": lambda d: beam.run(d).stiffness - 1}
    fit = minimize(lambda d: beam.run(d).mass, [3.0, 3.0], constraints=stiff_enough)
    assert_allclose(fit.x, [2, 0.5], 1e-3)


# Stairs


def bisected(target):
    low, high = -10.0, 11.0
    while high - low > 1e-11:
        middle = (low + high) / 2
        low, high = (low, middle) if middle > target else (middle, high)
    return low


STAIRS = {
    "rounded": lambda x: np.round(equations(x), 13),
    "partly rounded": lambda x: equations([x[0], 0.9 * np.round(x[1], 12) + 0.1 * x[1]]),
    "bisected": lambda x: equations([x[0], bisected(x[1])]),
}


@pytest.mark.filterwarnings("ignore::reversediff.ReverseDiffWarning")
@pytest.mark.parametrize("stairs", STAIRS)
@pytest.mark.parametrize("solver", SOLVERS)
def test_fine_stairs_are_climbed_as_scipy_climbs_them(solver, stairs):
    assert_allclose(SOLVERS[solver](rd.optimize, STAIRS[stairs]), [2, 3], 1e-3)


@pytest.mark.parametrize("sign", [1, -1])
def test_stairs_with_many_unknowns(sign, monkeypatch):
    monkeypatch.setattr("reversediff.drop_ins.solving._MOST_RETRIED", 0)
    fit = minimize(lambda x: np.sum((np.round(x, 12) - 5 * sign) ** 4), [1, 2], (), "L-BFGS-B")
    assert_allclose(fit.x, [5 * sign] * 2, 0.01)


@pytest.mark.parametrize("options", [{"sigma": 1 + TIMES}, {"loss": "huber", "method": "trf"}])
def test_a_second_curve_fit_is_returned_in_the_form_asked_for(options):
    problem = (lambda t, a: np.round(a, 12) ** 3 * t), TIMES, 8 * TIMES + np.cos(9 * TIMES)
    for full_output in False, True:
        expected = scipy.optimize.curve_fit(*problem, full_output=full_output, **options)
        found = curve_fit(*problem, full_output=full_output, **options)
        assert type(found) is tuple and len(found) == len(expected)
        assert_allclose([found[0], found[1][0]], [expected[0], expected[1][0]], 1e-3)


@pytest.mark.parametrize("method", ["BDF", "Radau", "LSODA"])
def test_stiff_rates_that_are_rounded(method):
    problem = (lambda t, y: 1e4 * (np.cos(t) - np.round(y, 13))), (0, 3), [0.5], method
    with pytest.warns(rd.ReverseDiffWarning, match="rounded"):
        found = solve_ivp(*problem)
    assert np.array_equal(found.y, scipy.integrate.solve_ivp(*problem).y)


@pytest.mark.filterwarnings("error")
def test_a_jump_in_the_rates_is_no_slope():
    friction = solve_ivp(lambda t, y: [y[1], -y[0] - 0.1 * np.sign(y[1])], (0, 3), [1, 0], "Radau")
    assert_allclose(friction.y[0, -1], 0.1 + 0.9 * np.cos(3), 0.01)


# Kinks


def test_a_kink_where_two_variables_meet():
    """The exact gradient is zero at the start, though no column of the Jacobian is."""
    fit = least_squares(lambda x: [abs(x[0] - 2 * x[1]) - 1, 2 * x[0] + x[1] - 5], [2, 1])
    assert_allclose(fit.fun, 0, atol=1e-6)


@pytest.mark.parametrize(
    ("cost", "start"),
    [
        (lambda x: np.sum(abs(x - 2)), [2, 2]),
        (lambda x: 1e9 * np.sum((x - 2) ** 2), [1, 3]),
        (lambda x: np.sum((x - 2) ** 2 + 1e7) - 2e7, [1, 3]),
    ],
    ids=["kink", "curvature", "noise"],
)
def test_a_true_minimum_is_not_solved_for_twice(cost, start):
    seen = []
    fit = minimize(cost, start, method="L-BFGS-B", callback=seen.append)
    assert_allclose(fit.x, [2, 2], 1e-4)
    assert len(seen) == fit.nit and fit.nfev == fit.njev


@pytest.mark.parametrize("term", [np.square, np.sqrt], ids=["flat", "infinite"])
def test_a_sparse_start_takes_a_few_differences_for_all_its_columns(term):
    size, runs = 3000, []

    def residuals(x):
        runs.append(None)
        return term(x) + term(np.roll(x, 1)) / 2 - 1.5

    pattern = sum(scipy.sparse.eye(size, k=k) for k in (0, -1, size - 1))
    fit = least_squares(residuals, np.zeros(size), jac_sparsity=pattern)
    assert_allclose(abs(fit.x), 1, 1e-4)
    assert len(runs) < 300
