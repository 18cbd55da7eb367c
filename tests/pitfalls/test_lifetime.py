"""Size, lifetime and sharing."""

import copy
import gc
import pickle

import numpy as np
import pytest

import reversediff as rd
from tests.pitfalls.support import arr, check, close, in_threads, peak_bytes, right_or_refused


def test_long_recurrence(record):
    """Depth: 200,000 dependent steps overflow the stack, on the way back or when freed."""
    n = 200_000

    def f(x):
        y, growth = x[0], 1 + x[1] / n
        for _ in range(n):
            y = y * growth
        return y

    tape = record(f, arr([1, 1]))
    growth = 1 - 0.5 / n
    close(tape.gradient(arr([3, -0.5])), [growth**n, 3 * growth ** (n - 1)], rtol=1e-8)
    del tape
    gc.collect()


def test_repeated_calls_do_not_pile_up(record):
    """Memory: each call leaves its intermediate arrays behind."""

    def f(x):
        return np.sum(np.sin(x) * x)

    x = np.linspace(0, 1, 50_000)
    tape = record(f, x)
    close(tape.gradient(x), np.sin(x) + x * np.cos(x))
    rd.gradient(f, x)

    def work():
        for k in range(100):
            tape.gradient(x + k)
            rd.gradient(f, x + k)

    assert peak_bytes(work) < 50 * x.nbytes


def test_one_tape_in_many_threads(record):
    """Threads: concurrent replays share their working buffers."""
    tape = record(lambda x: np.sum(np.sin(x) * x**2), np.ones(2000))

    def work(k):
        x = np.linspace(k, k + 1, 2000)
        want = np.cos(x) * x**2 + 2 * x * np.sin(x)
        for _ in range(50):
            close(tape.gradient(x), want)

    in_threads(work)


def cube_or_square(x):
    return np.sum(x**3) if x[0] > 0 else np.sum(x**2)


def test_pickle_and_deepcopy(record):
    """Copying: a tape cannot be pickled, or its copy cannot take a new branch."""
    tape = record(cube_or_square, np.ones(2))
    for clone in (pickle.loads(pickle.dumps(tape)), copy.deepcopy(tape)):
        close(clone.gradient(arr([2, 3])), [12, 27])
        close(clone.gradient(arr([-2, 3])), [-4, 6])
    close(tape.gradient(arr([1, 2])), [3, 12])


def test_exception_while_recording(record):
    """Failed recording: an exception in f is hidden, or spoils what comes after."""

    def broken(x):
        y = np.zeros(2)
        y[0] = x[0] * x[1]
        raise KeyError("no such setting")

    with pytest.raises(KeyError, match="no such setting"):
        record(broken, arr([1, 2]))
    with pytest.raises(KeyError, match="no such setting"):
        rd.gradient(broken, arr([1, 2]))
    assert type(np.zeros(2)) is np.ndarray and np.zeros(2).dtype == np.float64
    check(record, lambda x: x[0] * x[1] ** 2, ([1, 2], [4, 4]), ([3, 1], [1, 6]))


def test_value_leaked_from_a_finished_recording(record):
    """Leaked value: it must act as a constant or be refused, never join the new tape."""
    kept = []

    def first(x):
        kept.append(x * 3)
        return np.sum(kept[-1])

    close(rd.gradient(first, arr([1, 2])), [3, 3])

    def second(x):
        return np.sum(kept[0] * x**2)

    right_or_refused(lambda: rd.gradient(second, arr([5, 7])), [30, 84])
    right_or_refused(lambda: record(second, np.ones(2)).gradient(arr([5, 7])), [30, 84])
    close(rd.gradient(lambda x: np.sum(x**2), arr([5, 7])), [10, 14])
