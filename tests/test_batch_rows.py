"""A batch in which each point has data of its own."""

import numpy as np
import pandas as pd
import pytest

import reversediff as rd
from tests.support import assert_close, central_differences


def misfit(x, t, data, scale):
    error = np.sum((x[0] * np.exp(-x[1] * t) - data["y"]) ** 2 * data["weight"]) * scale
    return error if x[0] > 0.5 else np.sqrt(error)


def test_each_point_gets_its_row(executor, rng):
    xs, t, ys, scales = rng.random((9, 2)), np.arange(4.0), rng.random((9, 4)), 1 + rng.random(9)
    tape = executor(rd.GradientTape(misfit, (2,)))
    values, gradients = tape.batch(xs, t, {"weight": 2.0, "y": ys}, list(scales), per_row=(1, -1))
    for x, y, scale, value, gradient in zip(xs, ys, scales, values, gradients, strict=True):
        args = t, {"weight": 2.0, "y": y}, scale
        assert_close(value, misfit(x, *args))
        assert_close(gradient, central_differences(lambda x, args=args: misfit(x, *args), x))
    assert tape.stats.recordings <= 3


def test_rows_of_integers(executor):
    tape = executor(rd.GradientTape(lambda x, picks, power: np.sum(x[picks] ** power), (3,)))
    picks, powers = np.array([[0, 0], [1, 2], [2, 2]]), np.array([2, 3, 2])
    assert tape.batch(np.ones((3, 3)), picks, 2, per_row=[0])[1].tolist() == [
        *([4, 0, 0], [0, 2, 2], [0, 0, 4])
    ]
    assert tape.batch(np.ones((3, 3)), picks, powers, per_row=[0, 1])[1][1].tolist() == [0, 3, 3]


def test_rows_that_an_outer_recording_tracks(executor):
    tape = executor(rd.GradientTape(lambda x, y: np.sum(x**2 * y), (2,)))
    xs = np.arange(6.0).reshape(3, 2)
    assert_close(rd.gradient(lambda ys: tape.batch(xs, ys, per_row=[0])[1].sum(), xs), 2 * xs)


def test_a_write_reaches_its_own_row(executor):
    def counting(x, total):
        total += x
        return np.sum(total)

    totals, xs = np.ones((3, 2)), np.arange(6.0).reshape(3, 2)
    executor(rd.GradientTape(counting, (2,))).batch(xs, totals, per_row=[0])
    assert_close(totals, 1 + xs)


@pytest.mark.parametrize(
    ("data", "per_row", "error", "message"),
    [
        (np.ones((4, 2)), [0], ValueError, r"each of the 3 points, got shape \(4, 2\)"),
        (2.0, [0], ValueError, "each of the 3 points, got float"),
        (np.ones((3, 2)), [1], ValueError, "positions in 1 args"),
        (pd.DataFrame(np.ones((3, 2))), [0], TypeError, "plain arrays"),
    ],
)
def test_data_without_such_rows_is_refused(data, per_row, error, message):
    with pytest.raises(error, match=message):
        rd.GradientTape(np.dot, (2,)).batch(np.ones((3, 2)), data, per_row=per_row)
