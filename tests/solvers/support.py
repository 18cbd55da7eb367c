"""Checks of a function that calls a solver, against a closed form in plain NumPy."""

import numpy as np
import pytest

import reversediff as rd
from tests.support import EXECUTORS, assert_close, central_differences

RECORDED, POINT = np.array([1.3, 0.7]), np.array([1.42, 0.66])


def each(cases):
    """Parametrise by a dict of pairs: a function and its closed form."""
    return pytest.mark.parametrize(("f", "exact"), cases.values(), ids=list(cases))


def check_replays(f, exact, tolerance=1e-7, recordings=1):
    """One recording, replayed at a new point on every executor."""
    tape = rd.GradientTape(f, RECORDED)
    for move in EXECUTORS.values():
        value, gradient = (tape := move(tape)).value_and_gradient(POINT)
        assert_close(value, exact(POINT), tolerance)
        assert_close(gradient, central_differences(exact, POINT), tolerance)
        assert tape.stats.recordings <= recordings


def check_one_call(f, exact, tolerance=1e-6):
    """Both modes, and the second order both ways round."""
    gradient = central_differences(exact, POINT)
    hessian = central_differences(lambda p: central_differences(exact, p), POINT)
    assert_close(rd.gradient(f, POINT), gradient, tolerance)
    assert_close(rd.jvp(f, POINT, RECORDED)[1], gradient @ RECORDED, tolerance)
    assert_close(rd.hessian(f, POINT), hessian, 10 * tolerance)
    twice = rd.gradient(lambda p: rd.gradient(f, p) @ RECORDED, POINT)
    assert_close(twice, hessian @ RECORDED, 10 * tolerance)


def names_this_line(kind, *words):
    return pytest.raises(kind, match=r"(?s)tests.solvers.test_\w+\.py:\d+.*" + ".*".join(words))
