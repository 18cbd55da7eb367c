"""The drop-ins for SciPy's solvers, method by method."""

import inspect
import math
import subprocess
import sys

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.sparse
from scipy.optimize import (
    SR1,
    LinearConstraint,
    NonlinearConstraint,
    rosen_der,
    rosen_hess,
    rosen_hess_prod,
)

import reversediff as rd
from reversediff.integrate import solve_ivp
from reversediff.optimize import curve_fit, least_squares, minimize, root
from tests.support import assert_close

# SciPy warns about each derivative that a method does not use.
pytestmark = pytest.mark.filterwarnings("error")

START = np.array([1.3, 0.7, 0.8, 1.9])
TIMES = np.linspace(0, 4, 30)
COUNTS = 2.5 * np.exp(-1.3 * TIMES) + 0.05 * np.cos(7 * TIMES)


def rosenbrock(x, stiffness=100.0):
    return np.sum(stiffness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def decay(t, a, k):
    return a * np.exp(-k * t)


def decay_jacobian(t, a, k):
    return np.column_stack([np.exp(-k * t), -a * t * np.exp(-k * t)])


def chain(x):
    return (3 - x) * x + 1 - np.concatenate([[0], x[:-1]]) - 2 * np.concatenate([x[1:], [0]])


@pytest.mark.parametrize("ours", [minimize, least_squares, curve_fit, root, solve_ivp])
def test_signatures_are_scipys(ours):
    module = scipy.integrate if ours is solve_ivp else scipy.optimize
    assert inspect.signature(ours) == inspect.signature(getattr(module, ours.__name__))


BY_HAND = {
    **{name: {} for name in ("Nelder-Mead", "Powell", "COBYLA", "COBYQA")},
    **{name: {"jac": rosen_der} for name in (None, "CG", "BFGS", "L-BFGS-B", "TNC", "SLSQP")},
    **{name: {"jac": rosen_der, "hess": rosen_hess} for name in ("dogleg", "trust-exact")},
    **{
        name: {"jac": rosen_der, "hessp": rosen_hess_prod}
        for name in ("Newton-CG", "trust-ncg", "trust-krylov", "trust-constr")
    },
}


@pytest.mark.parametrize("method", BY_HAND)
def test_minimize_steps_as_it_does_with_derivatives_by_hand(method):
    settings = {"method": method, "options": {"maxfun" if method == "TNC" else "maxiter": 8}}
    start = np.array([1.1, 1.1, 1.2, 1.5])
    expected = scipy.optimize.minimize(rosenbrock, start, **BY_HAND[method], **settings)
    got = minimize(rosenbrock, start, (100.0,), **settings)
    assert_close(got.x, expected.x)
    assert (got.nfev, got.get("nhev")) == (expected.nfev, expected.get("nhev"))


@pytest.mark.parametrize("name", ["jac", "hess", "hessp"])
def test_a_derivative_that_is_passed_is_used(name):
    calls, by_hand = [], {"jac": rosen_der, "hess": rosen_hess, "hessp": rosen_hess_prod}[name]
    given = {name: lambda *args: calls.append(args) or by_hand(*args)}
    assert_close(minimize(rosenbrock, START, method="trust-ncg", **given).x, np.ones(4), 1e-4)
    assert calls


def test_a_function_that_returns_its_gradient_gets_only_a_hessian():
    def both(x):
        return math.cosh(x[0] - 2), np.array([math.sinh(x[0] - 2)])

    assert_close(minimize(both, 0, jac=True, method="trust-exact").hess, [[1]], 1e-6)


def test_asking_for_differences_records_nothing():
    seen = set()

    def f(x):
        seen.add(rd.is_tracked(x))
        return x - 1

    minimize(lambda x: np.sum(f(x) ** 4), START, jac="3-point", method="trust-constr", tol=1e-2)
    least_squares(f, START, "2-point")
    assert seen == {False}


def test_args_that_a_callback_changes_are_read_afresh():
    target = np.zeros(4)

    def move(x):
        target[:] = 1

    fit = minimize(lambda x, c: np.sum(np.cosh(x - c)), START, (target,), "BFGS", callback=move)
    assert_close(fit.jac, np.sinh(fit.x - 1))


DISC = {"type": "ineq", "fun": lambda x, r: r**2 - x @ x, "args": (2.0,)}
CONSTRAINTS = {
    "dictionary": DISC,
    "with its own jac": DISC | {"jac": lambda x, r: -2 * x},
    "nonlinear": NonlinearConstraint(lambda x: [x[0] ** 2 + x[1] ** 2], 4, 4),
    "mixed": (LinearConstraint([[1, 0]], -9, 9), DISC),
}


@pytest.mark.parametrize("method", [None, "trust-constr"])
@pytest.mark.parametrize("constraints", CONSTRAINTS.values(), ids=list(CONSTRAINTS))
def test_constraints(constraints, method):
    fit = minimize(lambda x: 3 * x[0] + 4 * x[1], [-1, -1], method=method, constraints=constraints)
    assert_close(fit.x, [-1.2, -1.6], 1e-3)
    if method:
        assert_close(np.abs(fit.jac[-1][0]), 2 * np.abs(fit.x), 1e-14)
        assert fit.constr_nhev[-1] > 0
    assert "jac" not in DISC and CONSTRAINTS["nonlinear"].jac == "2-point"


def test_a_constraints_own_hessian_strategy_is_kept():
    circle = NonlinearConstraint(lambda x: x @ x, 4, 4, hess=SR1())
    fit = minimize(lambda x: x[0] + x[1], [-1, -2], method="trust-constr", constraints=circle)
    assert fit.constr_nhev == [0]


def test_large_constraint_jacobians_are_sparse():
    pairs = NonlinearConstraint(lambda x: x[::2] * x[1::2], 4, 4)
    fit = minimize(lambda x: x @ x, np.full(600, 3.0), method="trust-constr", constraints=pairs)
    assert fit.jac[0].nnz == 600
    assert_close(fit.x, np.full(600, 2.0), 1e-6)


@pytest.mark.parametrize("method", ["trf", "dogbox", "lm"])
def test_least_squares_with_args_and_kwargs(method):
    def residuals(p, t, *, y):
        return decay(t, *p) - y

    fit = least_squares(residuals, [1, 1], method=method, args=(TIMES,), kwargs={"y": COUNTS})
    assert fit.success
    assert_close(fit.jac, decay_jacobian(TIMES, *fit.x), 1e-14)


def test_least_squares_is_sparse_where_that_suits():
    fit = least_squares(chain, -np.ones(4000))
    assert fit.jac.nnz == 3 * 4000 - 2 and fit.cost < 1e-15
    assert scipy.sparse.issparse(least_squares(chain, -np.ones(9), jac_sparsity=np.eye(9)).jac)
    with rd.limits(dense_bytes=1000):
        assert scipy.sparse.issparse(least_squares(chain, -np.ones(500), max_nfev=1).jac)
    assert type(least_squares(chain, -np.ones(500), max_nfev=1).jac) is np.ndarray


SIGMAS = {"none": None, "vector": 1 + TIMES, "matrix": np.eye(30) + 0.3, "scalar": 0.5}


@pytest.mark.parametrize("method", ["lm", "trf", "dogbox"])
@pytest.mark.parametrize("sigma", SIGMAS.values(), ids=list(SIGMAS))
def test_curve_fit(sigma, method):
    settings = {"method": method, "absolute_sigma": True}
    spelt_out = np.full(30, sigma) if type(sigma) is float else sigma
    expected = scipy.optimize.curve_fit(
        decay, TIMES, COUNTS, sigma=spelt_out, jac=decay_jacobian, **settings
    )
    got = curve_fit(decay, list(TIMES), COUNTS, sigma=sigma, **settings)
    assert_close(got[0], expected[0], 1e-11)
    assert_close(got[1], expected[1], 1e-11)


def test_curve_fit_with_gaps_and_a_constant_model():
    y = np.array([1, np.nan, 2, 6])
    assert_close(curve_fit(lambda t, c: c, np.arange(4), y, nan_policy="omit")[0], [3])
    assert_close(curve_fit(lambda t, c: c, None, y[2:])[0], [4])


def test_a_small_curve_fit_loads_no_compiler():
    script = """
import sys, numpy as np, reversediff
assert "scipy" not in sys.modules
from reversediff.optimize import curve_fit
t = np.linspace(0, 4, 1000)
curve_fit(lambda t, a, k, c: a * np.exp(-k * t) + c, t, 3 * np.exp(-2 * t) + np.cos(9 * t))
assert not {"numba", "llvmlite"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=rd.__path__[0] + "/..")


@pytest.mark.parametrize("method", ["hybr", "lm", "broyden1", "krylov", "df-sane"])
def test_root(method):
    def equations(x, c):
        return [x[0] + 0.5 * (x[0] - x[1]) ** 3 - c, 0.1 * (x[1] - x[0]) ** 3 + x[1]]

    found = root(equations, [0, 0], 1.0, method)
    if method in ("hybr", "lm"):
        assert found.njev > 0
        assert_close(equations(found.x, 1), [0, 0])
    else:
        assert np.array_equal(found.x, scipy.optimize.root(equations, [0, 0], 1.0, method).x)


def oscillator(t, y, mu):
    return [y[1], mu * (1 - y[0] ** 2) * y[1] - y[0] * (1 + t)]


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("method", ["Radau", "BDF", "LSODA", scipy.integrate.Radau, "RK45"])
def test_solve_ivp_steps_as_it_does_with_a_jacobian_by_hand(method, vectorized):
    def jacobian(t, y, mu):
        return np.array([[0, 1], [-2 * mu * y[0] * y[1] - 1 - t, mu * (1 - y[0] ** 2)]])

    problem = oscillator, (0, 3), [2, 0], method
    by_hand = {} if method == "RK45" else {"jac": jacobian}
    expected = scipy.integrate.solve_ivp(*problem, args=(100,), **by_hand)
    got = solve_ivp(*problem, vectorized=vectorized, args=(100,))
    assert (got.nfev, got.njev) == (expected.nfev, expected.njev)
    assert_close(got.y, expected.y)


@pytest.mark.parametrize(
    "options", [{"method": "BDF"}, {"method": "LSODA", "lband": 1, "uband": 1}], ids=str
)
def test_a_large_stiff_system_forms_no_dense_matrix(options):
    with rd.limits(dense_bytes=1000):
        solution = solve_ivp(lambda t, y: -1e3 * chain(y), (0, 5), -np.ones(600), **options)
    assert solution.njev > 0 and solution.nfev < 500
    assert_close(chain(solution.y[:, -1]), np.zeros(600), 1e-4)


def test_a_complex_system_is_left_to_scipy_with_a_warning():
    with pytest.warns(rd.ReverseDiffWarning, match="complex"):
        solution = solve_ivp(lambda t, y: 1j * y, (0, np.pi), [1 + 0j], "BDF", rtol=1e-6)
    assert abs(solution.y[0, -1] + 1) < 1e-3
