"""What a function reads besides its arguments. A tape answers as the plain function would now."""

import copy
import pickle
import types
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import reversediff as rd
from tests.pitfalls.support import arr, close
from tests.support import assert_close, central_differences

pytestmark = pytest.mark.filterwarnings("error::reversediff.ReverseDiffWarning")

X = arr([1, 2, 3])
penalty = 1.0


def shrink(x):
    return x @ x


def ridge(x):
    return penalty * shrink(x)


def test_a_global_that_keeps_changing_becomes_an_input(record, monkeypatch):
    tape = record(ridge, X)
    for value in np.linspace(1, 5, 50).tolist():
        monkeypatch.setitem(globals(), "penalty", value)
        close(tape.gradient(X), 2 * value * X)
    assert tape.stats.recordings == 2


def test_a_helper_is_defined_again(record, monkeypatch):
    tape = record(ridge, X)
    close(tape.gradient(X), 2 * X)
    monkeypatch.setitem(globals(), "shrink", lambda x: np.sum(x**3))
    close(tape.gradient(X), 3 * X**2)
    monkeypatch.setattr(shrink, "__code__", (lambda x: np.sum(x)).__code__)
    close(tape.gradient(X), np.ones(3))


def test_a_cell_and_a_default(record):
    def f(x, weights=arr([1, 1, 1])):  # noqa: B008
        return scale * weights @ x

    scale = 1
    tape = record(f, X)
    scale = 2
    close(tape.gradient(X), [2, 2, 2])
    f.__defaults__[0][1] = 5
    close(tape.gradient(X), [2, 10, 2])
    f.__defaults__ = (X,)
    close(tape.gradient(X), 2 * X)


def first_row_of_a_batch(tape):
    return lambda x: tape.batch([x, x])[1][0]


ROUTES = {
    "pickle": lambda f: pickle.loads(pickle.dumps(rd.GradientTape(f, X))).gradient,
    "copy": lambda f: copy.copy(rd.GradientTape(f, X)).gradient,
    "deep copy": lambda f: copy.deepcopy(rd.GradientTape(f, X)).gradient,
    "Jacobian": lambda f: rd.JacobianTape(f, X, compile=True).jacobian,
    "Hessian": lambda f: lambda x, t=rd.HessianTape(f, X, compile=True): t.hessian(x) @ x,  # noqa: B008
    "batch": lambda f: first_row_of_a_batch(rd.GradientTape(f, X, compile=True)),
    "compiled function": lambda f: rd.compile(rd.grad(f)),
    "subtape": lambda f: rd.GradientTape(rd.subtape(f), X).gradient,
    "checkpoint": lambda f: rd.GradientTape(rd.checkpoint(f), X).gradient,
}


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_to_a_replay_sees_a_change(route, monkeypatch):
    gradient = ROUTES[route](ridge)
    for value in (1.0, 1.0, 10.0, 3.0):
        monkeypatch.setitem(globals(), "penalty", value)
        close(gradient(X), 2 * value * X)


def test_native_is_a_snapshot_of_when_it_was_taken(monkeypatch):
    tape, out = rd.GradientTape(ridge, X, compile=True), np.empty(3)
    first = tape.native
    monkeypatch.setitem(globals(), "penalty", 10.0)
    with pytest.raises(rd.ReverseDiffError, match="prepare"):
        tape.native  # noqa: B018
    second = tape.prepare(X).native
    assert (first(X, out), second(X, out)) == (14, 140)


CHANGES = {
    "float": lambda state: state.update(scale=0.3),
    "new array": lambda state: state.update(data=np.ones(3)),
    "in place": lambda state: state["data"].fill(0.5),
    "int": lambda state: state.update(index=1),
    "function": lambda state: state.update(function=np.cos),
    "new key": lambda state: state.update(shift=4.0),
}


@pytest.mark.parametrize("change", CHANGES)
def test_every_path_sees_a_change(record, change):
    state = {"scale": 2.0, "data": X / 10, "index": 0, "function": np.sin}

    def f(x):
        y = state["scale"] * state["function"](x @ (2 * state["data"])) + x[state["index"]]
        return y if x[0] > 0 else state.get("shift", 1.0) * -y

    tape = record(f, X)
    tape.gradient(-X)
    CHANGES[change](state)
    for x in (X, -X):
        assert_close(tape.gradient(x), central_differences(f, x))


def test_a_change_and_a_new_setting_at_once(record):
    weights = np.ones(3)
    tape = record(lambda x, n: weights @ x**n, X, args=(2,))
    weights[0] = 2
    close(tape.gradient(X, 3), [6, 12, 27])
    close(tape.gradient(X, 2), [4, 4, 6])


@pytest.mark.parametrize("rows", [3, 100_000])
def test_one_element_of_an_array_that_plain_numpy_has_reduced(record, rows):
    table = np.zeros((rows, 4))
    tape = record(lambda x: x @ table[:, 1:].max(axis=0), X)
    close(tape.gradient(X), [0, 0, 0])
    table[rows // 2, 2] = 5
    close(tape.gradient(X), [0, 5, 0])


def test_rows_that_are_read_in_a_loop(record):
    table = np.ones((6, 3))
    tape = record(lambda x: sum(np.sum(x * row[::-1]) for row in table[1:5]), X)
    table[3, 0] = 7
    close(tape.gradient(X), [4, 4, 10])


def test_a_buffer_refilled_for_each_minibatch(record, rng):
    batch = np.zeros((8, 3))
    tape = record(lambda w: np.sum((batch @ w) ** 2), X)
    for _ in range(20):
        batch[:] = rng.normal(size=(8, 3))
        close(tape.gradient(X), 2 * batch.T @ batch @ X)
    assert tape.stats.recordings == 2


def test_a_frame_and_a_sparse_matrix_changed_in_place(record):
    frame, matrix = pd.DataFrame({"a": [1.0, 1, 1]}), sparse.eye_array(3, format="csr")
    tape = record(lambda x: np.sum(frame["a"] * (matrix @ x)), X)
    frame.loc[0, "a"] = 2
    close(tape.gradient(X), [2, 1, 1])
    matrix.data[2] = 3
    close(tape.gradient(X), [2, 1, 3])


def test_an_estimator_that_swaps_its_data(record):
    class Mean:
        def loss(self, centre):
            return np.sum((self.data - centre) ** 2)

    model = Mean()
    model.data = X
    tape = record(model.loss, 0.0)
    for resample in ([1, 1, 3], [2, 3, 3, 3], [2, 2, 3]):
        model.data = arr(resample)
        close(tape.gradient(0.0), -2.0 * sum(resample))


def test_a_compiled_update_reads_the_grad_of_a_param():
    w = rd.Param([1.0, 2.0])
    updated = rd.compile(lambda rate: w - rate * w.grad)
    for _ in range(3):
        rd.zero_grad(w)
        rd.differentiate(lambda: w @ w).backward()
        w.value = updated(0.25)
    close(w.value, [0.125, 0.25])


# Changes between the calls of a subtape, within one recording.


@dataclass(slots=True)
class Slotted:
    rate: float = 1.0


@pytest.mark.parametrize(
    "make",
    [Slotted, lambda: type("Settings", (), {}), lambda: types.ModuleType("settings")],
    ids=["slot", "class", "module"],
)
def test_a_subtape_reads_an_attribute_that_changes(record, make):
    settings = make()
    step = rd.subtape(lambda u: u * settings.rate)

    def f(x):
        for rate in (1.0, 2.0, 3.0, 4.0):
            settings.rate = rate
            x = step(x)
        return x.sum()

    close(rd.gradient(f, X), [24, 24, 24])
    close(record(f, X).gradient(X), [24, 24, 24])


def test_a_subtape_sees_a_large_array_change(record):
    table = np.ones(10_000)
    step = rd.subtape(lambda v: v * table[7])

    def f(x):
        table[7] = 1.0
        first = step(x[0])
        table[7] = 4.0
        return first + step(x[1])

    close(rd.gradient(f, X), [1, 4, 0])
    close(record(f, X).gradient(X), [1, 4, 0])


def test_a_subtape_that_closes_over_a_tracked_value_before_a_branch(record):
    def f(x):
        rate, u = x[0], x[1:]
        step = rd.subtape(lambda u: u * rate)
        for _ in range(3):
            u = step(u)
        return u[0] if u[0] > 0 else -2 * u[0]

    tape = record(f, 2)
    close(tape.gradient(arr([2, 1])), [12, 8])
    close(tape.gradient(arr([2, -1])), [24, -16])
