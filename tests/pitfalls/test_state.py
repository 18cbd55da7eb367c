"""Functions that write as well as read: counters, scratch space, caches and random generators."""

import ctypes
import random

import numpy as np
import pytest
from scipy import stats

import reversediff as rd
from reversediff.optimize import least_squares, minimize
from tests.pitfalls.support import arr, close

pytestmark = pytest.mark.filterwarnings("error::reversediff.ReverseDiffWarning")

X = arr([1, 2, 3])


class Model:
    def __init__(self):
        self.weights, self.calls, self.history = arr([1, 1, 2]), 0, []

    def loss(self, x):
        self.calls += 1
        self.prediction = self.weights * x
        total = np.sum((self.prediction - 3) ** 2)
        self.history.append({"loss": total})
        return total


def test_what_the_function_only_writes_is_no_change(record):
    model = Model()
    tape = record(model.loss, X)
    for _ in range(5):
        model.loss(2 * X)
        close(tape.gradient(X), [-4, -2, 12])
    assert tape.stats.recordings == 1


@pytest.mark.parametrize("differentiate", [rd.gradient, rd.GradientTape])
def test_no_tracked_value_is_left_in_the_model(differentiate):
    model = Model()
    differentiate(model.loss, X)
    assert type(model.prediction) is np.ndarray and model.prediction.tolist() == [1, 2, 6]
    assert type(model.history[0]["loss"]) is np.float64 and model.history == [{"loss": 14}]


def test_a_fit_leaves_the_model_at_its_solution():
    minimize((model := Model()).loss, X)
    assert type(model.prediction) is np.ndarray
    close(model.prediction, [3, 3, 3], 1e-5)


def test_a_weight_that_decays_at_each_call(record):
    state = {"weight": 1.0}

    def annealed(x):
        state["weight"] *= 0.5
        return state["weight"] * x @ x

    tape = record(annealed, X)
    state["weight"] = 8.0
    close([tape.gradient(X) for _ in range(4)], [8 * X, 4 * X, 2 * X, X])


def test_scratch_space_and_a_counter_in_arrays(record):
    scratch, calls = np.zeros(3), np.zeros(1)

    def f(x):
        calls[0] += 1
        scratch[:] = 2.0 if x[0] > 1 else 3.0 if x[0] > 0 else 4.0
        total = scratch @ x
        scratch[:] = np.nan
        return total

    tape = record(f, 2 * X)
    close([tape.gradient(x)[0] for x in (X, -X, 2 * X)], [3, 4, 2])


# Caches of the last point.


class Beam:
    design = None

    def run(self, design):
        if self.design is None or not np.array_equal(design, self.design):
            self.design, self.mass = design.copy(), design[0] + 4 * design[1]
            self.stiffness = design[0] * design[1]
        return self


def test_a_result_cached_by_an_earlier_plain_call(record):
    beam = Beam()

    def f(design):
        return beam.run(design).stiffness

    f(X)
    close(rd.gradient(f, X), [2, 1, 0])
    tape = record(f, X)
    for x in (X, 2 * X, 2 * X):
        f(x)
        close(tape.gradient(x), [x[1], x[0], 0])


def test_an_objective_and_a_constraint_share_one_run():
    beam = Beam()
    stiff = {"type": "ineq", "fun": lambda d: beam.run(d).stiffness - 1}
    fit = minimize(lambda d: beam.run(d).mass, [3.0, 3.0], method="SLSQP", constraints=stiff)
    close(fit.x, [2, 0.5], 1e-3)


def test_least_squares_of_a_model_that_keeps_its_last_result():
    beam = Beam()
    fit = least_squares(lambda d: np.array([beam.run(d).mass - 14, beam.stiffness - 6]), [1, 2.0])
    close(fit.x, [2, 3], 1e-6)


# Random numbers.

DRAWS = {
    "generator": (np.random.default_rng, lambda rng: rng.normal(size=3)),
    "dropout": (np.random.default_rng, lambda rng: (rng.random(3) < 0.7) / 0.7 + rng.random()),
    "scipy": (np.random.default_rng, lambda rng: stats.norm.rvs(size=3, random_state=rng)),
    "legacy": (np.random.RandomState, lambda rng: rng.rand(3)),
    "python": (random.Random, lambda rng: rng.gauss(0, 1) * X),
}


@pytest.mark.parametrize(("make", "draw"), DRAWS.values(), ids=list(DRAWS))
def test_each_call_takes_the_generators_next_numbers(record, make, draw):
    rng, twin = make(0), make(0)
    tape = record(lambda x: x @ draw(rng), 3)
    for _ in range(5):
        close(tape.gradient(X), draw(twin))


UNSEEDED = {
    "numpy": lambda: np.random.normal(),
    "python": lambda: random.random(),
    "new generator": lambda: np.random.default_rng().random(),
    "out of sight": lambda: next(iter(np.random.rand, None)),
}


@pytest.mark.parametrize("draw", UNSEEDED)
def test_no_draw_is_repeated(record, draw):
    tape = record(lambda x: UNSEEDED[draw]() * x, 1.0)
    assert len({tape.gradient(1.0) for _ in range(5)}) == 5


def test_a_generator_seeded_inside_the_function_is_a_constant(record):
    tape = record(lambda x: x @ np.random.default_rng(3).normal(size=3), X)
    for _ in range(5):
        close(tape.gradient(X), np.random.default_rng(3).normal(size=3))
    assert tape.stats.recordings == 1


def test_a_function_that_runs_at_every_call_is_named_once(rng):
    tape = rd.GradientTape(lambda x: rng.normal() * x, 1.0)
    with pytest.warns(rd.ReverseDiffWarning, match="draws random numbers") as caught:
        for _ in range(100):
            tape.gradient(1.0)
    assert len(caught) == 1


def test_a_second_run_at_a_tie_must_give_the_first_ones_value():
    state = {"calls": 0}

    def f(x):
        state["calls"] += 1
        return (1 + 1e-7 * state["calls"]) * (np.sin(x) / x if x != 0 else 1 + 0 * x)

    with pytest.raises(rd.ImpureFunctionError, match="gives another value"):
        rd.GradientTape(f, 1.0).gradient(0.0)


# verify=True


@pytest.mark.parametrize("change", [1.0, 1e-7])
def test_verify_catches_a_change_that_python_cannot_see(record, change):
    hidden = ctypes.c_double(1.0)
    address = ctypes.addressof(hidden)
    tape = record(lambda x: ctypes.c_double.from_address(address).value * (x @ x), X, verify=True)
    close(tape.gradient(X), 2 * X)
    hidden.value += change
    for method in (tape.value, tape.gradient):
        with pytest.raises(rd.ImpureFunctionError, match=r"but its tape gives 14\.0"):
            method(X)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_verify_allows_for_rounding_nan_and_a_function_that_writes_to_x(record, rng):
    def f(x):
        x *= 3
        return np.sum((x + 0.1) ** 5) - np.sum((x[::-1] + 0.1) ** 5) + 0 * np.sqrt(x[0])

    tape = record(f, 100, verify=True)
    for dtype in (np.float64, np.float32):
        x = rng.uniform(size=100).astype(dtype)
        before = x.copy()
        assert abs(tape.value(x)) < 0.01
        assert np.array_equal(x, before)
    assert np.isnan(tape.value(-x))
