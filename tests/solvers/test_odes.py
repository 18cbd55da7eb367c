"""Initial value problems, against closed forms."""

import tracemalloc

import numpy as np
import pytest
from scipy import integrate, linalg, optimize

import reversediff as rd
from tests.solvers.support import (
    POINT,
    RECORDED,
    check_one_call,
    check_replays,
    each,
    names_this_line,
)
from tests.support import assert_close, central_differences

TIMES = np.array([0.4, 1.1, 2.0])
TIGHT = {"rtol": 1e-9, "atol": 1e-11}
MANY = np.linspace(0.5, 1.5, 20)


def logistic(t, y, rate):
    return rate * y * (1 - y)


def solve(*args, **options):
    return integrate.solve_ivp(*args, **TIGHT | options)


def grown(p, times=TIMES):
    return np.sum(1 / (1 + (1 / p[1] - 1) * np.exp(-p[0] * np.asarray(times))))


def by_method(method, **options):
    return lambda p: np.sum(
        solve(logistic, (0, 3), p[1:], method, TIMES, args=(p[0],), **options).y
    )


def event(function, **attributes):
    vars(function).update(attributes)
    return function


def falling(p):
    ground = event(lambda t, y: y[0] + p[1], terminal=True)
    run = solve(lambda t, y: [y[1], -p[0]], (0, 9), [p[1], 1], events=[ground, lambda t, y: y[1]])
    return run.t[-1] * run.y[1, -1] + run.t_events[1][0] + run.y_events[1][0, 0]


def fallen(p):
    speed = np.sqrt(1 + 4 * p[0] * p[1])
    return -speed * (1 + speed) / p[0] + 1.5 / p[0] + p[1]


def many(method, start=0):
    """Too many parameters for sensitivities."""

    def f(p):
        rates, span = MANY * p[0], (start * p[1], 3)
        return np.sum(
            solve(lambda t, y: -rates * y, span, MANY * p[1], method, TIMES * p[0]).y ** 2
        )

    def exact(p):
        return np.sum(
            (MANY * p[1] * np.exp(-np.outer(TIMES * p[0] - start * p[1], MANY * p[0]))) ** 2
        )

    return f, exact


def switched(rates):
    """They decay until the first has fallen to `p[1]`, and then stay."""

    def f(p):
        k = rates * p[0]
        run = solve(lambda t, y: -k * y if y[0] > p[1] else 0 * y, (0, 3), np.ones(len(rates)))
        return np.sum(run.y[:, -1] ** 2) * p[0]

    return f, lambda p: np.sum(p[1] ** (2 * rates / rates[0])) * p[0]


CASES = {
    "RK45": (by_method("RK45"), grown),
    "BDF": (by_method("BDF", jac=lambda t, y, rate: [rate * (1 - 2 * y)]), grown),
    "odeint, by its times too": (
        lambda p: np.sum(
            integrate.odeint(
                lambda y, t: logistic(t, y, 1), p[1], p[0] * (1 + np.r_[0, TIMES]), **TIGHT
            )[1:]
        ),
        grown,
    ),
    "backwards, with no t_eval": (
        lambda p: solve(logistic, (p[0], 0), [p[1]], args=(2,)).y[0][-1],
        lambda p: grown(p, -2),
    ),
    "dense output": (
        lambda p: np.sum(
            solve(logistic, (0, 3), [p[1]], args=(p[0],), dense_output=True).sol([2, p[1]])
        ),
        lambda p: grown(p, [2, p[1]]),
    ),
    "events": (falling, fallen),
    "a moving switch in time": (
        lambda p: solve(lambda t, y: (t < p[1]) - p[0] * y, (0, 2), [0]).y[0, -1],
        lambda p: np.expm1(p[0] * p[1]) * np.exp(-2 * p[0]) / p[0],
    ),
    "a moving kink": (
        lambda p: solve(lambda t, y: [-p[0] * max(y[0], p[1])], (0, 2), [1]).y[0, -1],
        lambda p: p[1] * (1 - 2 * p[0] - np.log(p[1])),
    ),
    "a switch in the state": switched(MANY[:2]),
    "an adjoint": many("RK45", start=0.1),
    "an adjoint across a switch": switched(MANY),
    "shooting": (
        lambda p: optimize.brentq(
            lambda v: (
                integrate.odeint(lambda y, t: [y[1], -p[0] * y[0]], [0, v], [0, 1], **TIGHT)[1, 0]
                - p[1]
            ),
            0,
            3,
        ),
        lambda p: p[1] * np.sqrt(p[0]) / np.sin(np.sqrt(p[0])),
    ),
}


@each(CASES)
def test_replays(f, exact):
    check_replays(f, exact, 2e-6)


@each(CASES)
def test_both_modes_and_second_order(f, exact):
    check_one_call(f, exact, 2e-6)


@pytest.mark.parametrize("method", ["RK23", "DOP853", "Radau", "LSODA"])
def test_the_other_methods(method):
    check_replays(by_method(method, vectorized=True), grown, 1e-6)


@pytest.mark.parametrize("method", ["LSODA", "Radau"])
def test_an_adjoint_by_an_implicit_method(method):
    f, exact = many(method)
    assert_close(rd.gradient(f, POINT), central_differences(exact, POINT), 1e-6)


@pytest.mark.parametrize("method", ["BDF", "LSODA"])
def test_a_stiff_system_in_native_code(method):
    def matrix(p):
        return np.array([[-1e6 * p[0], 1], [1e6 * p[0], -1 - p[1]]])

    def f(p):
        rates = matrix(p)
        return solve(lambda t, y: rates @ y, (0, 2), [1, 0], method, rtol=1e-8).y[1, -1]

    gradient = rd.GradientTape(f, RECORDED, compile=True).gradient(POINT)
    assert_close(
        gradient, central_differences(lambda p: linalg.expm(2 * matrix(p))[1, 0], POINT, 0.03), 1e-6
    )


def test_native_code_takes_the_steps_of_rk45():
    f = by_method("RK45", rtol=1e-3, atol=1e-6, max_step=0.7)
    assert_close(rd.GradientTape(f, RECORDED, compile=True).value(POINT), f(POINT), 1e-13)


def test_verify_allows_for_the_tolerance():
    f = by_method("BDF", rtol=1e-3)
    assert_close(
        rd.GradientTape(f, RECORDED, compile=True, verify=True).value(POINT), f(POINT), 1e-2
    )


@pytest.mark.parametrize("size", [1, 20])
def test_a_state_at_rest_has_its_sensitivities_under_control(size, executor):
    def f(y0):
        return np.sum(integrate.solve_ivp(lambda t, y: -0.5 * y, (0, 10), y0, rtol=1e-8).y[:, -1])

    gradient = executor(rd.GradientTape(f, np.ones(size))).gradient(np.zeros(size))
    assert_close(gradient * np.exp(5), np.ones(size), 1e-3)


@pytest.mark.parametrize("by_odeint", [False, True])
def test_an_adjoint_steps_over_no_window_of_time(by_odeint, executor):
    """The controls are zero, so the solution itself shows nothing of where each one acts."""
    count, rate = 50, 0.04

    def f(controls):
        def rates(t, y):
            return controls[min(int(t), count - 1)] - rate * y

        if by_odeint:
            return integrate.odeint(rates, np.ones(20), [0, count], tfirst=True)[-1, 0]
        return integrate.solve_ivp(rates, (0, count), np.ones(20)).y[0, -1]

    tape = executor(rd.GradientTape(f, np.ones(count)))
    exact = np.diff(np.exp(rate * np.arange(-count, 1))) / rate
    assert_close(tape.gradient(np.zeros(count)), exact, 1e-6)


def test_a_pulse_of_no_height_has_a_slope(executor):
    def f(p):
        def rates(t, y):
            return p[1] * (15 < t < 17) - p[0] * y

        return integrate.solve_ivp(rates, (0, 20), [1.0], **TIGHT).y[0, -1]

    tape = executor(rd.GradientTape(f, np.array([0.2, 0.0])))
    exact = [-20 * np.exp(-2), 10 * (np.exp(-0.3) - np.exp(-0.5))]
    assert_close(tape.gradient(np.array([0.1, 0.0])), exact, 1e-6)


def test_an_adjoints_memory_grows_more_slowly_than_its_steps():
    def peak(end):
        def f(k):
            run = solve(lambda t, y: k * np.cos(t) - y, (0, end), np.zeros(200), max_step=0.01)
            return np.sum(run.y[:, -1])

        tape = rd.GradientTape(f, np.ones(200), compile=True)
        tape.gradient(np.ones(200))
        tracemalloc.start()
        gradient, most = tape.gradient(np.ones(200)), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert_close(gradient, np.full(200, (np.cos(end) + np.sin(end) - np.exp(-end)) / 2))
        return most

    assert peak(40) < 1.5 * peak(5)


def test_a_failed_solve_has_its_status_and_no_derivative(executor):
    def run(p):
        return integrate.solve_ivp(lambda t, y: y * y, (0, 1), p, t_eval=[0.1], rtol=1e-8)

    tape = executor(
        rd.GradientTape(lambda p: run(p).y[0, 0] if run(p).success else 7 * p[0], np.array([0.5]))
    )
    assert_close(tape.gradient(np.array([0.8])), [1 / 0.92**2], 1e-5)
    assert_close(tape.gradient(np.array([2.0])), [7])
    with names_this_line(rd.ConvergenceError, "did not converge"):
        rd.gradient(lambda p: run(p).y[0, 0], np.array([2.0]))


def test_times_that_leave_the_span_raise_as_in_scipy(executor):
    tape = executor(rd.GradientTape(many("RK45")[0], RECORDED))
    with pytest.raises(ValueError, match="not within"):
        tape.value(np.array([2.0, 1.0]))


def test_another_number_of_events_is_recorded():
    def f(p):
        run = solve(
            lambda t, y: [y[1], -(p[0] ** 2) * y[0]], (0, 5), [1, 0], events=lambda t, y: y[0]
        )
        return np.sum(run.t_events[0])

    tape = rd.GradientTape(f, np.ones(1))
    assert_close(tape.gradient(np.array([2.0])), [-4.5 * np.pi / 4])


def test_the_steps_between_have_values_but_no_derivative():
    def f(p):
        return np.mean(integrate.solve_ivp(logistic, (0, 3), p[1:], args=(p[0],)).y)

    assert_close(rd.GradientTape(f, RECORDED).value(9 * POINT), f(9 * POINT))
    with names_this_line(rd.ConvergenceError, "t_eval"):
        rd.gradient(f, POINT)


def test_sliding_along_a_switch_is_an_error():
    def f(p):
        return integrate.solve_ivp(
            lambda t, y: [-p[0] * np.sign(y[0])], (0, 1), p[1:], atol=1e-3
        ).y[0, -1]

    with names_this_line(rd.ConvergenceError, "slides"):
        rd.gradient(f, POINT)


def test_an_unsettled_solution_is_an_error():
    def f(p):
        return integrate.solve_ivp(
            lambda t, y: [y[1], -np.sin(y[0])], (0, 300), [0, p[0]], "RK23", rtol=0.01 / 30
        ).y[0, -1]

    with names_this_line(rd.ConvergenceError, "Tighten"):
        rd.gradient(f, np.array([1.99]))


def test_a_solution_that_is_kept_is_plain_afterwards():
    kept = []

    def f(p):
        kept.append(run := solve(logistic, (0, 3), p[1:], args=(p[0],), dense_output=True))
        return run.y[0, -1]

    rd.gradient(f, POINT)
    assert_close(kept[0].sol(2.0)[0], grown(POINT, 2))
    assert_close(np.asarray(kept[0].y)[0], [grown(POINT, t) for t in kept[0].t])
    assert kept[0].nfev > 0
