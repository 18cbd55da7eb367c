"""Checks of what a tape makes of loops and branches, against the plain function."""

import numpy as np

import reversediff as rd
from tests.support import assert_close, central_differences

DATA = np.sin(np.arange(200) ** 2.0)
X = np.array([0.31, -0.23, 0.47, 0.13])
POINTS = [X * [1.3, -0.7, 0.6, 2.1], X * [-1.1, 1.9, -0.8, 0.4], X * [2.3, 2.9, 1.7, -3.1]]


def check(tape, f, points=POINTS):
    for point in points:
        value, gradient = tape.value_and_gradient(point)
        assert_close(value, f(point.copy()), 1e-11)
        assert_close(gradient, central_differences(f, point, 1e-6), 1e-6)


def check_one_recording(f, move=lambda tape: tape, most=60):
    """Once a tape has met each point, its last recording alone must serve them all."""
    tape = rd.GradientTape(f, X, compile=False)
    for point in POINTS:
        tape._cache.paths = tape._cache.paths[:1]
        tape.value(point)
    tape._cache.paths = tape._cache.paths[:1]
    recordings, tape = tape.stats.recordings, move(tape)
    check(tape, f, [*POINTS, X])
    assert tape._path.unrolled == ()
    assert tape.stats.recordings == recordings and tape.stats.instructions < most
    return tape
