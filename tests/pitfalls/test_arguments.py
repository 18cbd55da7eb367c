"""Arguments reach a recorded function as they would reach the plain one."""

import array
import collections
import enum

import numpy as np
import pytest

import reversediff as rd
from tests.pitfalls.support import arr, close

X = arr([2, 3])


@pytest.mark.parametrize(
    "make", [tuple, list, collections.deque, lambda values: array.array("d", values)]
)
def test_any_sequence_of_floats_serves_for_a_vector(record, make):
    tape = record(lambda x: x @ x, X)
    for values in ([1.0, 2.0], [3.0, 5.0]):
        close(tape.gradient(make(values)), 2 * arr(values))


def test_a_write_to_an_array_shows_under_its_other_name(record):
    def f(x, scratch, same):
        scratch[0] = 5.0
        return same[0] * x[0]

    tape, data = record(f, 2), np.ones(1)
    close(tape.gradient(X, np.ones(1), np.ones(1)), [1, 0])
    close(tape.gradient(X, data, data), [5, 0])
    close(tape.gradient(X, np.ones(1), np.ones(1)), [1, 0])


def test_one_array_passed_twice(record):
    def covariance_sum(p, a, b):
        kernel = p[0] * np.exp(-((a[:, None] - b) ** 2))
        return np.sum(kernel + p[1] * np.eye(len(a)) if a is b else kernel)

    tape, points = record(covariance_sum, 2), np.zeros(3)
    close(tape.gradient(X, points, points.copy()), [9, 0])
    close(tape.gradient(X, points, points), [9, 3])


def test_a_float_as_a_sentinel(record):
    def norm(x, order):
        return np.max(x) if order is np.inf else np.sum(x**order) ** (1 / order)

    tape = record(norm, 2)
    close(tape.gradient(X, 1.0), [1, 1])
    close(tape.gradient(X, np.inf), [0, 1])


def test_an_enum_of_floats(record):
    class Rate(float, enum.Enum):
        LOW = 0.1
        HIGH = 0.2

    tape = record(lambda x, rate: x @ x if rate is Rate.LOW else rate * np.sum(x), 2)
    close(tape.gradient(X, Rate.LOW), [4, 6])
    close(tape.gradient(X, Rate.HIGH), [0.2, 0.2])


def test_a_python_float_after_a_numpy_one(record):
    """NumPy's truth values are or-ed where Python's add up."""
    tape = record(lambda x, level: x[0] * ((level > 0) + (level > 1)), 2)
    close(tape.gradient(X, np.float64(2)), [1, 0])
    close(tape.gradient(X, 2.0), [2, 0])


def test_a_defaultdict_with_another_default(record):
    tape = record(lambda x, weights: x[0] * weights["a"] + x[1] * weights["b"], 2)
    close(tape.gradient(X, collections.defaultdict(lambda: 2.0, a=1.0)), [1, 2])
    close(tape.gradient(X, collections.defaultdict(lambda: 3.0, a=1.0)), [1, 3])


def test_an_attribute_that_an_argument_takes_from_its_class(record):
    class Settings:
        weight = 2.0

    tape, settings = record(lambda x, held: held.weight * x[0], 2), Settings()
    close(tape.gradient(X, settings), [2, 0])
    Settings.weight = 3.0
    close(tape.gradient(X, settings), [3, 0])
    settings.weight = 4.0
    close(tape.gradient(X, settings), [4, 0])


def test_a_compiled_step_finds_the_params_of_the_model_that_it_is_given():
    @rd.compile
    def gradients(model, x):
        run = rd.differentiate(lambda: np.sum(model["w"] ** 2 * x))
        return [run.grad(w) for w in rd.params(model)]

    close(gradients({"w": rd.Param([1.0, 2.0])}, X), [[4, 12]])
    close(gradients({"w": rd.Param([5.0, 7.0])}, X), [[20, 42]])
