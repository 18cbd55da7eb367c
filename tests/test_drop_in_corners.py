"""Problems that SciPy solves by finite differences, and that exact derivatives could spoil."""

import contextlib
import datetime

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.signal
from numpy.testing import assert_allclose
from scipy.optimize import Bounds, NonlinearConstraint

import reversediff as rd
from reversediff.integrate import solve_ivp
from reversediff.optimize import curve_fit, least_squares, minimize, root

# So none of these is solved by giving up on our derivatives, unless it says so.
pytestmark = pytest.mark.filterwarnings(
    "error::reversediff.ReverseDiffWarning", "ignore::RuntimeWarning"
)

BOUNDED = ["L-BFGS-B", "TNC", "SLSQP"]
SECOND_ORDER = ["Newton-CG", "trust-ncg", "trust-krylov", "trust-exact", "dogleg", "trust-constr"]
TIMES = np.linspace(0, 4, 30)


@pytest.fixture
def no_retry(monkeypatch):
    monkeypatch.setattr("reversediff.drop_ins.solving._MOST_RETRIED", 0)


# Slopes that are not finite


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("method", BOUNDED)
def test_minimize_leaves_a_bound_where_the_slope_is_infinite(method, sign, no_retry):
    def cost(x):
        assert sign * x[0] >= 0
        return sign * x[0] - 2 * np.sqrt(sign * x[0]) + (x[1] - 3) ** 2

    bounds = zip(*([[0, None], [None, 9]] if sign > 0 else [[None, None], [0, 9]]), strict=True)
    assert_allclose(minimize(cost, [0, 0], method=method, bounds=bounds).x, [sign, 3], 1e-2)


def test_slsqp_gets_past_a_bound_where_the_slope_is_infinite():
    curves = [
        {"type": "eq", "fun": lambda x: x[1] - 8 * x[0] ** 3},
        {"type": "eq", "fun": lambda x: x[1] - (1 - x[0]) ** 3},
    ]
    bounds = [(-0.5, 1), (0, 8)]
    fit = minimize(lambda x: np.sqrt(x[1]), [8, 0.25], constraints=curves, bounds=bounds)
    assert_allclose(fit.x, [1 / 3, 8 / 27], atol=1e-4)


def test_a_constraint_with_an_infinite_slope(no_retry):
    enough = {"type": "ineq", "fun": lambda x: np.sum(np.sqrt(x)) - 2}
    fit = minimize(np.sum, [0, 0], constraints=enough, bounds=Bounds(0, 9), tol=1e-10)
    assert_allclose(fit.x, [1, 1], 1e-3)


@pytest.mark.parametrize("method", BOUNDED)
def test_the_slope_in_a_variable_that_bounds_fix_is_ignored(method, no_retry):
    bounds = [(0, 0), (0, 3)]
    fit = minimize(lambda x: np.sqrt(x[0]) + (x[1] - 1) ** 2, [0, 0], (), method, bounds=bounds)
    assert_allclose(fit.x, [0, 1], atol=1e-4)


@pytest.mark.parametrize("method", SECOND_ORDER)
def test_a_start_where_the_curvature_is_infinite(method, no_retry):
    fit = minimize(lambda x: np.sum(np.abs(x) ** 1.5 - 1.5 * x), [0, 0], method=method, tol=1e-7)
    assert_allclose(fit.x, [1, 1], 1e-3)


@pytest.mark.parametrize("method", ["lm", "trf", "dogbox"])
def test_curve_fit_takes_a_dose_of_zero(method, no_retry):
    def response(dose, top, middle, slope):
        return top / (1 + (middle / dose) ** slope)

    dose = np.array([0, 0.1, 0.3, 1, 3, 10])
    problem = response, dose, response(dose, 2, 0.8, 1.3) + 0.01 * np.cos(9 * dose)
    found, expected = curve_fit(*problem, method=method), scipy.optimize.curve_fit(*problem)
    assert_allclose(found[0], expected[0], 1e-5)
    assert_allclose(found[1], expected[1], 1e-3)


def test_curve_fit_of_a_term_that_saturates_at_time_zero(no_retry):
    assert_allclose(curve_fit(lambda t, k: np.exp(-k / t), TIMES, np.exp(-3 / TIMES))[0], [3])


@pytest.mark.parametrize("method", ["hybr", "lm"])
def test_root_from_an_infinite_slope(method, no_retry):
    assert_allclose(root(lambda x: np.sqrt(x) - [2, 3], [0, 0], method=method).x, [4, 9])


@pytest.mark.parametrize("start", [0, 1e-30])
@pytest.mark.parametrize(
    "options",
    [
        {"method": "BDF"},
        {"method": "Radau"},
        {"method": "BDF", "jac_sparsity": np.eye(2)},
        {"method": "LSODA", "lband": 0, "uband": 0},
    ],
    ids=str,
)
def test_tanks_fill_from_empty(options, start, no_retry):
    problem = (lambda t, level: [1, 2] - np.sqrt(level)), (0, 3), [start, 1.0]
    expected = scipy.integrate.solve_ivp(*problem, rtol=1e-8).y[:, -1]
    assert_allclose(solve_ivp(*problem, **options).y[:, -1], expected, 1e-2)


@pytest.mark.parametrize("method", ["BDF", "Radau"])
def test_two_tanks_whose_levels_differ_by_rounding(method, no_retry):
    def rates(t, h):
        flow = np.sqrt(abs(h[0] - h[1]))
        return [1 - flow, flow, -h[2]]

    problem = rates, (0, 3), [0.1 + 0.2, 0.3, 1]
    expected = scipy.integrate.solve_ivp(*problem, rtol=1e-8).y[:, -1]
    assert_allclose(solve_ivp(*problem, method).y[:, -1], expected, 1e-2)


# Values that are not finite, kinks and crests


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("method", ["BFGS", "CG", *BOUNDED])
def test_no_success_is_claimed_where_there_is_no_value(method, value):
    problem = (lambda x: value if x[0] <= 0 else x[0] - np.log(x[0])), [-1.0], (), method
    assert minimize(*problem).success <= scipy.optimize.minimize(*problem).success


@pytest.mark.parametrize("method", ["BFGS", "CG", *BOUNDED])
def test_minimize_leaves_a_kink_at_the_start(method, no_retry):
    fit = minimize(lambda x: (abs(x[0]) - 1) ** 2 + (x[1] - 2) ** 2, [0, 0], method=method)
    assert_allclose(fit.x, [1, 2], 1e-3)


def test_a_start_at_the_minimum_keeps_its_exact_slope():
    fit = minimize(lambda x: 1e6 * x[0] ** 2 + abs(x[1]), [0, 0])
    assert fit.success and not fit.jac.any()


@pytest.mark.parametrize("method", ["trf", "lm"])
def test_least_squares_leaves_a_crest_at_the_start(method, no_retry):
    fit = least_squares(lambda x: [x[0] ** 2 - 1, abs(x[1]) - 3], [0, 0], method=method)
    assert_allclose(np.abs(fit.x), [1, 3], 1e-6)


def test_a_failure_is_tried_again_with_differences():
    """At the bound the convention for `abs` gives a slope that neither side has."""
    problem = (lambda x: np.sum((x - [0.2, 0.6]) ** 2 + abs(x))), [0, 0]
    fit = minimize(*problem, bounds=[(0, None)] * 2)
    assert fit.success
    assert_allclose(fit.x, [0, 0.1], atol=1e-5)


@pytest.mark.parametrize("start", [0, 1e-20, 3])
@pytest.mark.parametrize("method", ["L-BFGS-B", "TNC"])
def test_a_cusp_at_a_bound_does_not_pass_for_a_minimum(method, start):
    prices, bounds = np.array([1, 2, 0.5]), [(0, 5)] * 3
    fit = minimize(
        lambda x: np.sum(prices * x - abs(x) ** 0.5), [start] * 3, (), method, bounds=bounds
    )
    assert_allclose(fit.x, 0.25 / prices**2, 1e-2)


def test_nor_does_one_that_a_step_lands_on():
    assert_allclose(
        least_squares(lambda x: np.sqrt(abs(x)) - 0.5, [1], method="lm").cost, 0, atol=1e-12
    )


def test_a_smooth_minimum_on_its_bounds_is_not_doubted():
    seen = []
    fit = minimize(
        lambda x: np.sum(1e3 * (x - [-1, 0, 2]) ** 2),
        [1, 1, 1],
        bounds=[(0, 9)] * 3,
        callback=seen.append,
    )
    assert len(seen) == fit.nit


@pytest.mark.parametrize("error", [StopIteration, ValueError])
def test_a_solve_that_is_told_to_stop_is_not_tried_again(error):
    def stop(intermediate_result):
        seen.append(intermediate_result)
        raise error

    seen = []
    with contextlib.suppress(ValueError):
        minimize(lambda x: np.sum(x**4), [3, 4], callback=stop)
    assert len(seen) == 1


def test_nor_is_one_that_has_spent_its_budget():
    seen = []
    minimize(lambda x: np.sum(x**4), [3, 4], callback=seen.append, options={"maxiter": 2})
    assert len(seen) == 2


def test_a_step_that_is_chosen_asks_for_differences():
    def stairs(x):
        return np.round(x, 2) - 3

    wide = {"eps": 0.02}
    assert_allclose(minimize(lambda x: stairs(x[0]) ** 2, [1], options=wide).x, [3], 0.01)
    assert_allclose(least_squares(stairs, [1], diff_step=0.1).x, [3], 0.01)
    assert_allclose(root(stairs, [1], options=wide).x, [3], 0.01)
    fit = curve_fit(lambda t, a: stairs(a) * t, TIMES, 2 * TIMES, epsfcn=0.01)
    assert_allclose(fit[0], [5], 0.01)


# Forms of the problem


def test_least_squares_solves_a_large_boundary_value_problem(no_retry):
    def residuals(u):
        return np.diff(np.concatenate([[0], u, [0]]), 2) * 501**2 + np.exp(u)

    fit = least_squares(residuals, np.zeros(500), max_nfev=30)
    assert fit.success and fit.x.max() == pytest.approx(0.14054, abs=1e-4)


@pytest.mark.parametrize("container", [np.array, iter, tuple])
def test_constraints_may_come_in_any_iterable(container):
    limits = container([{"type": "ineq", "fun": lambda x, k=k: x[k] - 1} for k in range(2)])
    assert_allclose(minimize(lambda x: x @ x, [2, 3], (), "SLSQP", constraints=limits).x, [1, 1])


@pytest.mark.parametrize("method", BOUNDED)
def test_a_function_in_single_precision(method, no_retry):
    fit = minimize(lambda x: np.sum((x.astype(np.float32) - 1) ** 2), [0, 0], method=method)
    assert_allclose(fit.x, [1, 1], 1e-3)


@pytest.mark.parametrize("sigma", [0.1, [0.1]])
def test_curve_fit_omits_nan_under_a_scalar_sigma(sigma):
    x, y = [0.7, 1, 0.9, np.nan], [1.4, np.nan, 1.8, 3.2]
    assert_allclose(curve_fit(lambda t, a: a * t, x, y, sigma=sigma, nan_policy="omit")[0], [2])


@pytest.mark.parametrize(
    "forcing",
    [
        lambda t: np.exp(1j * t).real,
        lambda t: datetime.timedelta(hours=t).seconds / 3600,
        scipy.signal.square,
    ],
    ids=["phasor", "calendar", "square wave"],
)
def test_solve_ivp_takes_any_forcing_in_time(forcing):
    problem = (lambda t, y: forcing(t) - (1 + t) * 50 * y**3), (0, 4), [1.0], "BDF"
    by_hand = scipy.integrate.solve_ivp(*problem, jac=lambda t, y: [-(1 + t) * 150 * y**2])
    found = solve_ivp(*problem)
    assert found.njev == by_hand.njev > 1
    assert_allclose(found.y, by_hand.y)


def test_lsoda_takes_unequal_bands(no_retry):
    def transport(t, u):
        rate = np.zeros_like(u)
        rate[2:-1] = 1e3 * (u[3:] - 3 * u[2:-1] + u[1:-2] + u[:-3]) + np.exp(u[2:-1])
        return rate

    problem, band = (transport, (0, 1), np.zeros(9), "LSODA"), {"lband": 2, "uband": 1}
    found, expected = solve_ivp(*problem, **band), scipy.integrate.solve_ivp(*problem, **band)
    assert found.njev > 0 and found.nfev < expected.nfev
    assert_allclose(found.y[:, -1], expected.y[:, -1], atol=1e-5)


@pytest.mark.skipif(scipy.__version__ < "1.16", reason="least_squares has no callback")
def test_least_squares_with_a_callback_that_changes_kwargs():
    weights, y = np.ones(3), np.array([0.0, 1.0, 10.0])

    def reweigh(x):
        weights[2] = 0.1

    def residuals(x, weights):
        return weights * (np.exp(x[0]) - y)

    fit = least_squares(residuals, [3.0], kwargs={"weights": weights}, callback=reweigh)
    assert_allclose(fit.jac[:, 0], weights * np.exp(fit.x[0]), 1e-12)


@pytest.mark.parametrize("module", ["optimize", "integrate"])
def test_every_public_name_of_scipys_is_there(module):
    ours, theirs = getattr(rd, module), getattr(scipy, module)
    exec(f"from reversediff.{module} import *", names := {})
    replaced = {name for name in theirs.__all__ if names[name] is not getattr(theirs, name)}
    older = {"fsolve", "leastsq", "basinhopping", "dual_annealing", "shgo", "odeint"}
    assert replaced <= {"minimize", "least_squares", "curve_fit", "root", "solve_ivp", *older}
    assert set(theirs.__all__) <= set(dir(ours)) and not hasattr(ours, "no_such_solver")


# The model's state

# Each is given residuals that are zero at (2, 3), and gives the solution.
SOLVERS = {
    "minimize": lambda o, f: o.minimize(lambda x: np.sum(f(x) ** 2), [1, 1]).x,
    "constraint": lambda o, f: (
        o.minimize(np.sum, [1, 1], constraints=NonlinearConstraint(f, 0, 0)).x
    ),
    "least_squares": lambda o, f: o.least_squares(f, [1, 1]).x,
    "curve_fit": lambda o, f: o.curve_fit(
        lambda t, *p: np.tile(f(np.array(p)), 2), None, np.zeros(4), [1, 1]
    )[0],
    "root": lambda o, f: o.root(f, [1, 1], method="lm").x,
}


def equations(x):
    return np.array([x[0] ** 2 - 4, x[0] * x[1] - 6])


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_model_is_left_at_its_solution(solver):
    state = {}

    def model(x):
        state["x"] = x * 1
        return equations(x)

    solution = SOLVERS[solver](rd.optimize, model)
    assert_allclose(solution, [2, 3], 1e-4)
    assert type(state["x"]) is np.ndarray and np.array_equal(state["x"], solution)


# Functions that cannot be differentiated


def foreign(x):
    return np.frombuffer(x.tobytes())


@pytest.mark.parametrize("beyond", [0, 1.5], ids=["everywhere", "on a later path"])
@pytest.mark.parametrize("solver", SOLVERS)
def test_what_cannot_be_differentiated_gets_scipys_answer_and_one_warning(solver, beyond):
    def model(x):
        return equations(foreign(x) if x[0] > beyond else x)

    with pytest.warns(rd.ReverseDiffWarning) as caught:
        found = SOLVERS[solver](rd.optimize, model)
    (warning,) = [each for each in caught if each.category is rd.ReverseDiffWarning]
    assert f"{__file__}:{foreign.__code__.co_firstlineno + 1}" in str(warning.message)
    assert warning.filename == __file__
    assert np.array_equal(found, SOLVERS[solver](scipy.optimize, model))


@pytest.mark.parametrize("method", ["BDF", "Radau", "LSODA"])
def test_rates_that_cannot_be_differentiated(method):
    problem = (lambda t, y: [1e3, 1] * (np.cos(t) - foreign(y))), (0, 2), [0, 0], method
    with pytest.warns(rd.ReverseDiffWarning) as caught:
        found = solve_ivp(*problem)
    assert len(caught) == 1 and np.array_equal(found.y, scipy.integrate.solve_ivp(*problem).y)


def test_a_given_gradient_is_enough_where_it_is_for_scipy():
    problem = (lambda x: np.sum((foreign(x) - 1) ** 2)), [3.0, 3.0]
    with pytest.warns(rd.ReverseDiffWarning):
        assert_allclose(minimize(*problem, (), "Newton-CG", lambda x: 2 * (x - 1)).x, [1, 1])
    with pytest.raises(rd.MissingRuleError, match=r"test_drop_in_corners.py:\d+"):
        minimize(*problem, method="trust-exact")


def test_the_functions_own_error_is_raised_as_it_is():
    with pytest.raises(KeyError, match="rate") as caught:
        minimize(lambda x: {}["rate"], [1.0])
    assert caught.value.__context__ is None
