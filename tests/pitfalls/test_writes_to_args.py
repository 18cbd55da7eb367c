"""A function may write into an array among its `args`, and its tape must do the same."""

import numpy as np
import pytest

import reversediff as rd
from tests.pitfalls.support import arr, close

X = arr([1, 2])


def doubling(x, state):
    state *= 2
    return x[0] * state[0]


@pytest.mark.parametrize("verify", [False, True])
def test_state_carries_over_to_the_next_call(record, verify):
    tape, state = record(doubling, X, args=(np.ones(1),), verify=verify), np.ones(1)
    close([tape.gradient(X, state)[0] for _ in range(12)], 2.0 ** np.arange(1, 13))
    close(tape.batch([X] * 3, state)[1][:, 0], 2.0 ** np.arange(13, 16))
    assert state == 2**15 and tape.stats.recordings == 1


def test_scratch_space_is_left_as_the_function_leaves_it(record):
    def f(x, work):
        work[:2] = x**2
        return work @ work

    tape, work = record(f, X, args=(np.zeros(3),)), arr([7, 7, 1])
    close(tape.gradient(2 * X, work), 4 * (2 * X) ** 3)
    close(work, [4, 16, 1])


def test_a_compiled_function_updates_its_argument():
    def step(weights, rate):
        weights -= rate * rd.gradient(lambda w: w @ w, weights)

    fast, weights = rd.compile(step), X.copy()
    for _ in range(3):
        fast(weights, 0.25)
    close(weights, X / 8)


def test_a_read_only_array_is_not_written(record):
    tape = record(doubling, X, args=(np.ones(1),))
    with pytest.raises(ValueError, match="read-only"):
        tape.gradient(X, np.broadcast_to(1.0, 1))


@pytest.mark.parametrize("is_recorded_so", [False, True])
def test_an_argument_that_is_also_closed_over(record, is_recorded_so):
    shared = np.ones(1)

    def f(x, given):
        given[0] = 5.0
        return x[0] * shared[0]

    tape = record(f, X, args=(shared if is_recorded_so else np.ones(1),))
    shared[0] = 1
    close(tape.gradient(X, shared), [5, 0])


def test_an_argument_written_under_another_name(record):
    shared = np.ones(1)

    def f(x, given):
        shared[0] = 5.0
        return x[0] * given[0]

    tape = record(f, (2,))
    close(tape.gradient(X, shared), [5, 0])
