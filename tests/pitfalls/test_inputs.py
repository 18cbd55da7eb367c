"""Types, layouts and shapes."""

import math

import numpy as np
import pytest

import reversediff as rd
from tests.pitfalls.support import arr, check, close


def test_integer_inputs(record):
    """Dtype: integer inputs truncate the gradient or later inputs."""

    def f(x):
        return np.sum(np.sqrt(x)) + x[0] ** -1

    for x in ([1, 4], np.array([1, 4]), np.array([1, 4], dtype=np.uint8)):
        grad = rd.gradient(f, x)
        assert grad.dtype == np.float64
        close(grad, [-0.5, 0.25])
    close(record(f, np.array([1, 4])).gradient(arr([0.25, 2.25])), [-15, 1 / 3])


def test_float32_stays_float32(record):
    """Dtype: a reduction turns a float32 gradient into float64."""

    def f(x):
        return np.sum(np.max(x, axis=1) ** 2) + np.mean(x)

    x = np.array([[1, 3], [4, 2]], dtype=np.float32)
    for grad in (rd.gradient(f, x), record(f, x[::-1].copy()).gradient(x)):
        assert grad.dtype == np.float32
        close(grad, [[0.25, 6.25], [8.25, 0.25]], rtol=1e-5)


def test_leaving_numpy_never_drops_a_term(record):
    """Dropped derivative: a value is turned into a plain float on the way."""
    for square in (
        lambda x: float(x[0]) ** 2,
        lambda x: math.pow(x[0], 2),
        lambda x: x[0].item() ** 2,
        lambda x: x.tolist()[0] ** 2,
        lambda x: np.asarray(x, dtype=float)[0] ** 2,
    ):

        def f(x, square=square):
            return square(x) + x[0] * x[1]

        check(record, f, ([1, 1], [3, 1]), ([3, 5], [11, 3]))


def test_memory_layout_of_the_input(record):
    """Layout: Fortran-order, strided or reversed inputs are read in memory order."""

    def f(x):
        return x.reshape(6, order="F") @ np.arange(6.0) + x.ravel() ** 2 @ np.arange(6.0)

    base = arr([[1, 2, 3], [4, 5, 6]])
    want = [[0, 6, 16], [25, 43, 65]]
    layouts = [
        base,
        np.asfortranarray(base),
        np.repeat(base, 2, axis=1)[:, ::2],
        base[::-1, ::-1].copy()[::-1, ::-1],
    ]
    for recorded in layouts[:2]:
        tape = record(f, recorded)
        for x in layouts:
            close(rd.gradient(f, x), want)
            close(tape.gradient(x), want)


def test_nothing_to_record(record):
    """Degenerate case: f returns its input or a constant, or the input is 0-d or empty."""
    close(record(lambda x: x, 1.0).gradient(4.0), 1)
    close(record(lambda x: x, np.ones(2), rd.JacobianTape).jacobian(arr([3, 4])), np.eye(2))
    check(record, lambda x: 7.0, ([1, 2], [0, 0]), ([3, 4], [0, 0]))
    check(record, lambda x: x**3, (1.0, 3), (-2.0, 12))
    check(record, lambda x: np.sum(x**2), ([], []))


def test_wrong_shape_on_replay(record):
    """Wrong shape: an input of another size is truncated or broadcast instead of refused."""
    tape = record(lambda x: np.sum(x**2), np.ones(3))
    for shape in [(2,), (4,), (1,), (), (3, 1)]:
        with pytest.raises(ValueError):
            tape.gradient(np.ones(shape))
    close(tape.gradient(arr([1, 2, 3])), [2, 4, 6])


def test_extended_precision_in_args(record):
    weights = np.array([1, 2, 3], np.longdouble)
    tape = record(lambda x, w: np.sum(x * w * np.sin(w)), np.ones(3), args=(weights,))
    close(tape.gradient(np.ones(3), weights), arr(weights * np.sin(weights)))
