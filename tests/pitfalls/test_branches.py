"""Replay at an input where the code goes another way."""

import numpy as np

import reversediff as rd
from tests.pitfalls.support import arr, check, close


def test_branch_flips(record):
    """Stale replay: an if statement goes the other way."""

    def f(x):
        if x[0] > x[1]:
            return x[0] ** 2 * x[1]
        return 3 * x[0] + x[1] ** 3

    check(record, f, ([3, 2], [12, 9]), ([1, 2], [3, 12]), ([5, -1], [-10, 25]))


def test_loop_count_changes(record):
    """Stale replay: a while loop runs fewer times, more times, or never."""

    def f(x):
        y = x[0]
        while y < 10:
            y = y * x[1]
        return y

    check(record, f, ([1, 2], [16, 32]), ([2, 3], [9, 12]), ([0.5, 2], [32, 40]), ([11, 2], [1, 0]))


def test_argmax_as_index(record):
    """Stale replay: an argmax indexes both a plain array and the input."""
    price = arr([1, 10, 100])

    def f(x):
        i = np.argmax(x)
        return price[i] * x[i] ** 2 + x[i - 1]

    check(record, f, ([3, 1, 2], [6, 0, 1]), ([1, 4, 2], [1, 80, 0]), ([0, 1, 2], [0, 1, 400]))


def test_mask_changes_size(record):
    """Stale replay: a boolean mask keeps other elements, more of them, or none."""

    def f(x):
        kept = x[x > 0]
        return np.sum(kept**2) / max(len(kept), 1)

    check(
        record,
        f,
        ([1, -2, 3, -4], [1, 0, 3, 0]),
        ([-1, 2, -3, 4], [0, 2, 0, 4]),
        ([3, 6, -1, 9], [2, 4, 0, 6]),
        ([-1, -2, -3, -4], [0, 0, 0, 0]),
    )


def test_sort_order_changes(record):
    """Stale replay: each row sorts by a new permutation that is not its own inverse."""
    weights = arr([[1, 2, 3], [10, 20, 30]])
    check(
        record,
        lambda x: np.sum(np.sort(x, axis=1) * weights),
        ([[1, 2, 3], [4, 5, 6]], [[1, 2, 3], [10, 20, 30]]),
        ([[3, 1, 2], [5, 6, 4]], [[3, 1, 2], [20, 30, 10]]),
    )


def test_floor_picks_table_cell(record):
    """Stale replay: int(floor(x)) lands in another cell of a lookup table."""
    table = [0.0, 1.0, 4.0, 9.0, 16.0]

    def f(x):
        k = int(np.floor(x[0]))
        t = x[0] - k
        return x[1] * ((1 - t) * table[k] + t * table[k + 1])

    check(record, f, ([0.5, 2], [2, 0.5]), ([2.25, 2], [10, 5.25]), ([3.5, -1], [-7, 12.5]))


def test_jacobian_and_hessian_tapes_follow_branches(record):
    """Stale replay: Jacobian and Hessian tapes keep the recorded branch."""
    tape = record(lambda x: x * x[0] if x[0] > 0 else x[::-1] ** 2, arr([1, 1]), rd.JacobianTape)
    close(tape.jacobian(arr([-1, 3])), [[0, 6], [-2, 0]])
    close(tape.jacobian(arr([2, 3])), [[4, 0], [3, 2]])

    def f(x):
        return x[0] ** 2 * x[1] if x.sum() > 0 else x[0] * x[1] ** 3

    tape = record(f, arr([3, 3]), rd.HessianTape)
    close(tape.hessian(arr([1, -2])), [[0, 12], [12, -12]])
    close(tape.hessian(arr([1, 2])), [[4, 2], [2, 0]])


def test_caught_exception_is_a_branch(record):
    """Stale replay: f catches a failed factorisation whose result it never uses."""

    def f(x):
        try:
            np.linalg.cholesky(np.diag(x))
        except np.linalg.LinAlgError:
            return 100 - np.sum(x)
        return np.sum(x**2)

    check(record, f, ([1, -2], [-1, -1]), ([1, 2], [2, 4]))
    check(record, f, ([3, 2], [6, 4]), ([-3, 2], [-1, -1]))


def test_recorded_at_zero(record):
    """Stale replay: terms that vanish at the recording point are dropped from the tape."""
    check(
        record,
        lambda x: x[0] * x[1] * x[2] + x[0] ** 2 * x[2],
        ([0, 0, 0], [0, 0, 0]),
        ([1, 1, 1], [3, 1, 2]),
        ([2, 3, 5], [35, 10, 10]),
    )
