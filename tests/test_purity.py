"""Functions that do not do the same thing twice are caught, and those that do are left alone."""

import random

import numpy as np
import pytest

import reversediff as rd
from tests.support import assert_close

pytestmark = pytest.mark.filterwarnings("error::reversediff.ReverseDiffWarning")

X = np.array([1.0, 2.0, 3.0])


@pytest.mark.parametrize(
    "change",
    [
        lambda state: state.update(scale=3.0),
        lambda state: state.update(data=np.ones(3)),
        lambda state: state["data"].fill(5),
        lambda state: state.update(index=1),
        lambda state: state.update(function=np.cos),
    ],
)
def test_a_change_before_the_branch_is_caught_at_its_line(executor, change):
    state = {"scale": 2.0, "data": X.copy(), "index": 0, "function": np.sin}

    def f(x):
        y = state["scale"] * state["function"](x @ (2 * state["data"])) + x[state["index"]]
        return y if x[0] > 0 else -y

    tape = executor(rd.GradientTape(f, X))
    first = tape.gradient(X)
    change(state)
    with pytest.raises(rd.ImpureFunctionError, match=r"test_purity.py:\d+: y = state(.|\n)*reset"):
        tape.gradient(-X)
    assert_close(tape.gradient(X), first)
    tape.reset()
    assert_close(tape.gradient(-X), rd.gradient(f, -X))


@pytest.mark.parametrize("size", [3, 300])
def test_an_array_changed_in_place_is_caught_after_the_branch(executor, size):
    table = np.ones((size, 4))

    def f(x):
        return np.sum(table[:, 1:] @ x) if x[0] > 0 else np.sum(table[:, 1:] @ x**2)

    tape = executor(rd.GradientTape(f, X))
    table[-1, -1] = 2
    with pytest.raises(rd.ImpureFunctionError, match=rf"shape \({size}, 3\)"):
        tape.gradient(-X)


def test_rows_read_in_a_loop_are_watched_and_no_others():
    table = np.ones((6, 3))

    def f(x):
        x = x if x[0] > 0 else x * x if x[1] > 0 else x * x * x
        return sum(np.sum(x * row[::-1]) for row in table[1:5])

    tape = rd.GradientTape(f, X)
    table[[0, 5]] = 7
    assert_close(tape.gradient(X * [-1, 1, 1]), 8 * X * [-1, 1, 1])
    table[3, 0] = 7
    with pytest.raises(rd.ImpureFunctionError):
        tape.gradient(-X)


def test_a_change_is_caught_when_a_new_signature_records():
    weights = np.ones(3)
    tape = rd.GradientTape(lambda x, n: weights @ x**n, X, (2,))
    weights[0] = 2
    with pytest.raises(rd.ImpureFunctionError):
        tape.gradient(X, 3)


def test_scratch_space_and_counters_are_not_impurity():
    scratch, calls = np.zeros(3), np.zeros(1)

    def f(x):
        calls[0] += 1
        scratch[:] = 2.0 if x[0] > 1 else 3.0 if x[0] > 0 else 4.0
        total = scratch @ x
        scratch[:] = np.nan
        return total

    tape = rd.GradientTape(f, 2 * X)
    assert_close([tape.gradient(x)[0] for x in (X, -X, 2 * X)], [3, 4, 2])


def test_an_array_left_empty_is_not_impurity():
    def f(x):
        y = np.empty(40)
        y[:3] = x
        y[3:] = 1
        return y @ y if x[0] > 0 else np.sum(y)

    tape = rd.GradientTape(f, X)
    np.full(40, 7.0)
    assert_close(tape.gradient(-X), np.ones(3))


def test_guarded_values_are_not_impurity():
    def f(x):
        held = rd.value(x)
        return np.sum(x[x > 0]) * int(x[1]) + held @ x

    tape = rd.GradientTape(f, X)
    for x in (X + 0.25, 2 * X, X * [-1, 1, 1]):
        assert_close(tape.gradient(x), (x > 0) * int(x[1]) + x)


GENERATOR, LEGACY, PYTHON = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.normal(),
        lambda: GENERATOR.normal(),
        lambda: np.random.default_rng().random(),
        lambda: LEGACY.rand(),
        lambda: random.random(),
        lambda: PYTHON.gauss(0, 1),
        lambda: next(iter(np.random.rand, None)),
    ],
)
def test_drawing_random_numbers_warns_and_is_caught_at_the_next_recording(draw):
    def f(x):
        y = draw() * x[0]
        return y if x[1] > 0 else -y

    rd.gradient(f, X)
    with pytest.warns(rd.ReverseDiffWarning, match="random numbers") as caught:
        tape = rd.GradientTape(f, X)
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(rd.ImpureFunctionError):
        tape.gradient(-X)


@pytest.mark.parametrize("change", [1.0, 1e-7])
def test_verify_catches_a_change_that_needs_no_new_recording(executor, change):
    state = {"scale": 1.0}
    tape = executor(rd.GradientTape(lambda x: state["scale"] * np.sum(x**2), X, verify=True))
    assert_close(tape.gradient(X), 2 * X)
    state["scale"] += change
    for method in (tape.value, tape.gradient):
        with pytest.raises(rd.ImpureFunctionError, match=r"but its tape gives 14\.0"):
            method(X)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_verify_allows_for_rounding_nan_and_a_function_that_writes_to_x(executor, rng):
    def f(x):
        x *= 3
        return np.sum((x + 0.1) ** 5) - np.sum((x[::-1] + 0.1) ** 5) + 0 * np.sqrt(x[0])

    tape = executor(rd.GradientTape(f, 100, verify=True))
    for dtype in (np.float64, np.float32):
        x = rng.uniform(size=100).astype(dtype)
        before = x.copy()
        assert abs(tape.value(x)) < 0.01
        assert np.array_equal(x, before)
    assert np.isnan(tape.value(-x))
