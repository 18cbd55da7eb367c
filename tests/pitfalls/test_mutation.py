"""Assignment and aliasing."""

import numpy as np

from tests.pitfalls.support import arr, check, close


def test_filling_an_array_of_zeros(record):
    """Mutation: results are stored in an array that f made with np.zeros."""

    def f(x):
        m = np.zeros((2, 3))
        m[0, :2] = x
        m[1, 2] = x[0] * x[1]
        m[1, 0] = 7.0
        return np.sum(m**2)

    check(record, f, ([1, 2], [10, 8]), ([3, -1], [12, -20]))


def test_overwriting_a_value_the_reverse_pass_needs(record):
    """Mutation: an output is overwritten although its own derivative depends on it."""

    def f(x):
        y = np.exp(x)
        before = np.sum(y * y)
        y[1] = 2.0
        y[0] *= y[2]
        return before + np.sum(y)

    check(record, f, ([0, 0, 0], [3, 2, 4]), (np.log([2, 3, 5]), [18, 18, 65]))


def test_overlapping_slices(record):
    """Mutation: both sides of += overlap, so the right side must be read first."""

    def f(x):
        y = x * x
        y[1:] += y[:-1]
        return y @ arr([1, 10, 100, 1000])

    check(record, f, ([1, 1, 1, 1], [22, 220, 2200, 2000]), ([1, 2, 3, -1], [22, 440, 6600, -2000]))


def test_view_and_base_see_each_other(record):
    """Mutation: writes pass from a base to its view and back, after the view was used."""

    def f(x):
        y = x.copy()
        head = y[:2]
        before = np.sum(head**2)
        y[0] = 3 * x[2]
        head[1] *= 5
        return before + 10 * head[0] + 100 * y[1]

    check(record, f, ([1, 2, 3], [2, 504, 30]), ([-4, 0, 1], [-8, 500, 30]))


def test_function_writes_to_its_argument(record):
    """Mutation: f overwrites its own argument, and the caller's array must survive."""

    def f(x):
        x *= 2
        x[0] = x[1] * x[2]
        return np.sum(x**2)

    check(record, f, ([5, 1, 2], [0, 136, 80]), ([1, -1, 1], [0, -40, 40]))


def test_constant_changes_between_uses(record):
    """Mutation: an ordinary array is used, changed and used again within one call."""

    def f(x):
        weights = np.arange(3.0)
        total = 0.0
        for k in range(3):
            weights[k] = 5.0
            total = total + np.sum(weights * x * x)
        return total

    check(record, f, ([1, 1, 1], [30, 22, 18]), ([2, -1, 3], [60, -22, 54]))


def test_reading_repeated_indices(record):
    """Repeated indices: only one of several reads of an element is counted."""
    index = np.array([0, 2, 0, 0])
    check(
        record,
        lambda x: np.sum(x[index] ** 2 * arr([1, 2, 3, 4])),
        ([1, 1, 1], [16, 0, 4]),
        ([2, 5, -3], [32, 0, -12]),
    )


def test_writing_repeated_indices(record):
    """Repeated indices: = and += keep the last write, while np.add.at keeps them all."""
    index, weights = np.array([1, 1, 0, 1]), arr([1, 10, 100, 1000])

    def assign(x):
        y = np.zeros_like(x)
        y[index] = x * x
        return y @ weights

    def increment(x):
        y = x.copy()
        y[index] += x * x
        return y @ weights

    def accumulate(x):
        y = np.zeros_like(x)
        np.add.at(y, index, x * x)
        return y @ weights

    a, b = [1, 1, 1, 1], [1, 2, 3, 4]
    check(record, assign, (a, [0, 0, 2, 20]), (b, [0, 0, 6, 80]))
    check(record, increment, (a, [1, 10, 102, 1020]), (b, [1, 10, 106, 1080]))
    check(record, accumulate, (a, [20, 20, 2, 20]), (b, [20, 40, 6, 80]))


def test_results_belong_to_the_caller(record):
    """Aliased results: a gradient changes on the next call, or editing it corrupts the tape."""
    tape = record(lambda x: np.sum(x**2), np.ones(2))
    first = tape.gradient(arr([1, 2]))
    out = np.full(2, np.nan)
    tape.gradient(arr([3, 4]), out=out)
    tape.gradient(arr([5, 6]))
    close(first, [2, 4])
    close(out, [6, 8])

    slope = arr([2, 7])
    tape = record(lambda x: slope @ x, np.ones(2))
    tape.gradient(np.ones(2))[:] = -1
    close(tape.gradient(np.ones(2)), [2, 7])
    assert slope.tolist() == [2, 7]
