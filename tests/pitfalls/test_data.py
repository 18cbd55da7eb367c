"""Data that is not differentiated."""

import numpy as np

import reversediff as rd
from tests.pitfalls.support import arr, close


def test_array_args_take_new_values(record):
    """Stale data: array args, and whatever is computed from them alone, are frozen."""

    def f(w, X, y):
        return 0.5 * np.sum((X @ w - (y - y.mean())) ** 2)

    tape = record(f, arr([1, 1]), args=(np.zeros((3, 2)), np.ones(3)))
    w, X, y = arr([2, -1]), arr([[1, 2], [3, 4], [0, 1]]), arr([1, 2, 6])
    close(tape.gradient(w, X, y), [11, 12])
    close(rd.gradient(f, w, args=(X, y)), [11, 12])


def test_closed_over_array_is_followed(record):
    """Stale data: the tape keeps a closed-over array as it was."""
    weights = arr([1, 2, 3])

    def f(x):
        return np.sum(weights * x**2)

    tape = record(f, np.ones(3))
    weights[:] = 100
    value, grad = tape.value_and_gradient(arr([1, 2, 3]))
    close(value, 1400)
    close(grad, [200, 400, 600])
    close(rd.gradient(f, arr([1, 2, 3])), [200, 400, 600])
