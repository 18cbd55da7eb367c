"""What a solver's callback may do. `through` makes any function the callback of a root finder."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import integrate, optimize

import reversediff as rd
from reversediff.graph.loops import all_nodes
from reversediff.solvers.roots.search import Search
from tests.solvers.support import POINT, RECORDED, check_replays, names_this_line
from tests.support import assert_close, central_differences
from tests.test_idioms import IDIOMS, POINTS

SHARED = None


def through(f):
    return lambda x: optimize.brentq(lambda z: z - f(x), -1e9, 1e9, xtol=1e-14)


@pytest.mark.parametrize("name", list(IDIOMS)[::3])
def test_an_idiom_on_values_that_are_closed_over(name):
    f = IDIOMS[name]
    tape = rd.GradientTape(through(f), POINTS[0], compile=False)
    assert_close(tape.gradient(POINTS[1]), central_differences(f, POINTS[1], 1e-4), 1e-6)


def test_an_array_with_writes_pending_serves_afterwards():
    def f(p):
        weights = np.zeros(40)
        weights[3], weights[7] = p[0], p[1] ** 2
        area = integrate.quad(lambda t: t * weights.sum(), 0, 2)[0]
        weights[3] = 5
        return area * weights.sum()

    check_replays(f, lambda p: 2 * (p[0] + p[1] ** 2) * (5 + p[1] ** 2))


def test_an_array_that_is_overwritten_afterwards_keeps_its_values_for_the_sweep():
    def f(p):
        rates = np.ones(40) * p[0]
        rates[:30] = p[1]
        area = integrate.quad(lambda t: rates[np.array([0, 35])].prod() * t, 0, 2)[0]
        rates[:35] = 9.0
        return area

    assert_close(rd.gradient(f, POINT), 2 * POINT[::-1])


def test_a_tracked_global():
    def f(p):
        global SHARED
        SHARED = p
        return integrate.quad(lambda t: math.exp(SHARED[0] * t), 0, 1)[0]

    assert_close(rd.gradient(f, POINT), central_differences(lambda p: np.expm1(p[0]) / p[0], POINT))


def test_params():
    weight = rd.Param([2.0])
    run = rd.differentiate(lambda: optimize.brentq(lambda z: z * z - weight[0], 0, 9))
    assert_close(run.grad(weight), [0.5 / math.sqrt(2)])


def test_data_that_changes_becomes_an_input(executor):
    model = SimpleNamespace(level=1.0, weights=np.ones(3))

    def f(p):
        return optimize.brentq(lambda z: z * model.level - p[0] * model.weights.sum(), 0, 99)

    tape = executor(rd.GradientTape(f, RECORDED))
    for k in range(2, 8):
        model.level, model.weights[0] = k / 3, k
        assert_close(tape.gradient(POINT), [(k + 2) / (k / 3), 0])
    assert tape.stats.recordings == 2


def test_a_loop_of_closures_over_plain_numbers_rolls_up():
    levels = np.linspace(1, 2, 40)

    def f(p):
        return sum(optimize.brentq(lambda z: z**3 * p[0] - v, 0, 9) for v in levels)  # noqa: B023

    check_replays(f, lambda p: np.sum(np.cbrt(levels / p[0])))
    nodes = [node for node, _ in all_nodes(rd.GradientTape(f, POINT)._path.graph)]
    assert sum(isinstance(node.primitive, Search) for node in nodes) <= 3


def test_paths_that_no_region_can_merge():
    pieces = [lambda t, k: k * t, lambda t, k: k * k, lambda t, k: math.sqrt(t - 2) * 0 + t]

    def f(p):
        return integrate.quad(lambda t: pieces[int(t / p[1])](t, p[0]), 0, 2 * p[1] - 0.1)[0]

    check_replays(f, lambda p: p[0] * p[1] ** 2 / 2 + p[0] ** 2 * (p[1] - 0.1), 1e-6)


def test_a_path_that_is_first_taken_in_a_replay(executor):
    def f(p):
        return integrate.quad(lambda t: [t, 1 / p[0]][bool(t > 2)], 0, p[1])[0]

    tape = executor(rd.GradientTape(f, RECORDED))
    assert_close(tape.gradient(np.array([2.0, 4.0])), [-0.5, 0.5])


def test_a_special_case_of_a_parameter_is_not_taken_for_a_constant():
    def f(p):
        return integrate.quad(lambda t: t if p[0] == 0 else t * np.exp(p[0] * t), 0, 1)[0]

    assert_close(rd.gradient(f, np.zeros(1)), [1 / 3])


def test_many_numbers_are_passed_as_one_array():
    def f(x):
        parts = list(x)
        return integrate.quad(lambda t: sum(a * t**k for k, a in enumerate(parts)), 0, 1)[0]

    assert_close(rd.GradientTape(f, 30).gradient(np.ones(30)), 1 / np.arange(1, 31))


def counting(use):
    def f(p):
        calls = 0

        def integrand(t):
            nonlocal calls
            calls += 1
            return p[0] * (calls if use == "inside" else 1)

        return integrate.quad(integrand, 0, 1)[0] * (calls if use == "outside" else 1)

    return f


def flagging(p):
    model = SimpleNamespace(is_late=False)

    def integrand(t):
        model.is_late = t > 0.9
        return p[0]

    return integrate.quad(integrand, 0, 1)[0] * model.is_late


def noisy(p):
    rng = np.random.default_rng(0)
    return integrate.quad(lambda t: p[0] + 1e-12 * rng.normal(), 0, 1)[0]


@pytest.mark.parametrize("f", [counting("inside"), counting("outside"), flagging, noisy])
def test_state_is_refused(f):
    with names_this_line(rd.ImpureFunctionError):
        rd.gradient(f, POINT)


def test_a_write_into_the_argument_is_refused():
    def doubling(z, p):
        z *= 2
        return z - p

    with names_this_line(rd.MissingRuleError, "changes the array"):
        rd.gradient(lambda p: optimize.fsolve(doubling, np.ones(2), (p,))[0], POINT)


def test_a_buffer_for_the_result_may_be_reused():
    def f(p):
        out = np.zeros(2)

        def residuals(z):
            out[0], out[1] = z[0] - p[0], z[1] ** 3 - z[0]
            return out

        return optimize.fsolve(residuals, [1.0, 1.0])[1]

    assert_close(rd.gradient(f, POINT), [POINT[0] ** (-2 / 3) / 3, 0])


def test_a_count_that_only_others_read_is_allowed():
    calls = [0]

    def f(p):
        def integrand(t):
            calls[0] += 1
            return p[0] * t

        return integrate.quad(integrand, 0, 2)[0]

    assert_close(rd.gradient(f, POINT), [2, 0])


def test_a_solver_with_nothing_to_differentiate_is_scipys():
    def f(p):
        model, seen = SimpleNamespace(unused=p), []

        def integrand(t):
            seen.append(t)
            return float(np.fft.fft([t, hasattr(model, "unused")])[0].real)

        return p[0] * integrate.quad(integrand, 0, 2, weight="cos", wvar=0)[0] * len(seen)

    assert_close(rd.gradient(f, POINT), [f(POINT) / POINT[0], 0])


def test_a_plain_callback_that_changes_is_noticed():
    model = SimpleNamespace(level=2.0)
    tape = rd.GradientTape(lambda p: p[0] * optimize.brentq(lambda z: z - model.level, 0, 9), POINT)
    model.level = 3.0
    assert_close(tape.gradient(POINT), [3, 0])


def test_an_error_in_a_callback_is_its_own(executor):
    tape = executor(
        rd.GradientTape(lambda p: integrate.quad(lambda t: math.sqrt(p[0] - t), 0, 1)[0], POINT)
    )
    with pytest.raises(ValueError, match=r"math domain|nonnegative"):
        tape.gradient(np.array([0.5, 0]))


def test_batches_subtapes_and_numba():
    def f(p):
        return rd.subtape(through(lambda p: p[0] ** 2 * p[1]))(p)

    tape, points, out = (
        rd.GradientTape(f, RECORDED, compile=True),
        np.array([RECORDED, POINT]),
        np.empty(2),
    )
    slopes = np.stack([2 * points.prod(1), points[:, 0] ** 2], axis=1)
    assert_close(tape.batch(points)[1], slopes)
    tape.native(POINT, out)
    assert_close(out, slopes[1])


def latching(make, is_merged=False):
    def f(p):
        state = make()

        def integrand(t):
            if len(state) > 1:
                state[1] = t
            if t > 0.9:
                is_merged or print(end="")
                state[0] = 1.0
            return p[0] * t + state[0]

        return integrate.quad(integrand, 0, 1)[0]

    return f


def lagging(p):
    last = np.zeros(1)

    def integrand(t):
        before, last[0] = last[0], 1.0
        return p[0] * t + before

    return integrate.quad(integrand, 0, 1)[0]


def reporting(p):
    has_passed = np.zeros(1)

    def integrand(t):
        if t > 0.9:
            print(end="")
            has_passed[0] = 1.0
        return p[0] * t

    return integrate.quad(integrand, 0, p[0])[0] + has_passed[0]


@pytest.mark.parametrize(
    "f",
    [
        latching(lambda: np.zeros(1)),
        latching(lambda: np.zeros(1), is_merged=True),
        latching(lambda: np.zeros(2)),
        latching(lambda: {0: 0.0}),
        lagging,
        reporting,
    ],
)
def test_state_that_one_path_keeps_is_refused(f):
    with names_this_line((rd.ImpureFunctionError, rd.LostDerivativeError)):
        rd.gradient(f, np.ones(1))


@pytest.mark.parametrize("starts_idle", [True, False])
def test_a_buffer_that_each_path_fills_in_its_own_way(starts_idle):
    def f(p):
        out = np.zeros(2)

        def rates(y, t):
            if (t < 0.5) == starts_idle:
                out[:] = 0.0
            else:
                out[0], out[1] = -p[0] * y[0], 2.0
            return out

        return integrate.odeint(rates, [1, 0], [0, 1], hmax=0.1)[1, 0]

    assert rd.gradient(f, np.ones(1)) == pytest.approx(-np.exp(-0.5) / 2, rel=1e-5)
