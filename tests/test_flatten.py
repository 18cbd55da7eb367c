"""Named parameters as one vector."""

import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import reversediff as rd
from tests.support import assert_close, central_differences

START = {"rate": 0.3, "share": 0.5, "cap": -2.0, "effects": np.arange(4.0).reshape(2, 2), "n": 3}
BOUNDS = {"rate": (0, None), "share": (0.25, 1), "cap": (None, -1)}


def density(p):
    return p["n"] * np.log(p["rate"]) - p["share"] ** 2 * p["cap"] + np.sum(np.sin(p["effects"]))


def numbers(p):
    return np.hstack([p["rate"], p["share"], p["cap"], p["effects"].ravel()])


@pytest.mark.parametrize("bounds", [None, BOUNDS])
def test_restore_undoes_flatten(bounds):
    vector, restore = rd.flatten(START, bounds)
    assert vector.shape == (7,)
    assert_close(numbers(restored := restore(vector)), numbers(START), 1e-15)
    assert restored["n"] == 3 and not np.shares_memory(restored["effects"], vector)


def test_the_log_jacobian_is_that_of_restore(rng):
    restore, vector = rd.flatten(START, BOUNDS)[1], rng.normal(size=7)
    jacobian = central_differences(lambda v: numbers(restore(v)), vector)
    assert_close(restore.log_jacobian(vector), np.linalg.slogdet(jacobian)[1])


def test_a_tape_goes_through_restore(executor, rng):
    vector, restore = rd.flatten(START, BOUNDS)

    def f(v):
        return density(restore(v)) + restore.log_jacobian(v)

    tape, point = executor(rd.GradientTape(f, vector)), rng.normal(size=7)
    assert_close(tape.gradient(point), central_differences(f, point))
    assert tape.stats.recordings == 1


@pytest.mark.parametrize("far", [-700.0, -40.0, 0.0, 40.0, 700.0])
def test_the_bounds_hold_far_out(far):
    restore = rd.flatten({"a": 0.2}, {"a": (0.1, 0.3)})[1]
    assert 0.1 <= restore([far])["a"] <= 0.3
    assert_close(rd.gradient(restore.log_jacobian, [far]), [-np.tanh(far / 2)])


def test_names_reach_into_nests_and_series():
    start = {"noise": {"scale": 1.0, "shift": 0.0}, "peak": pd.Series({"width": 2.0, "at": 3.0})}
    vector, restore = rd.flatten(start, {("noise", "scale"): (0, None), "width": (1, None)})
    assert vector.tolist() == [0, 0, 0, 3]
    pd.testing.assert_series_equal(restore(vector)["peak"], start["peak"])
    gradient = rd.gradient(
        lambda v: restore(v)["peak"]["width"] * restore(v)["peak"].iloc[1], vector
    )
    assert gradient.tolist() == [0, 0, 3, 2]


def test_a_series_has_a_series_for_its_gradient(executor):
    tape = executor(rd.GradientTape(lambda p: p["a"] ** 2 * p.b, pd.Series({"a": 1.0, "b": 1.0})))
    for _ in range(3):
        gradient = tape.gradient(pd.Series({"a": 2.0, "b": 3.0}))
        pd.testing.assert_series_equal(gradient, pd.Series({"a": 12.0, "b": 4.0}))


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"rate": (0.5, None)}, "'rate' starts at 0.3"),
        ({"share": (0, 0.5)}, "'share' starts at 0.5"),
        ({"effects": (0, None)}, "'effects' starts at"),
        ({"rates": (0, 1)}, "'rates', which names no float"),
        ({"n": (0, 5)}, "'n', which names no float"),
        ({"rate": (None, 1e20)}, "give None for an open end"),
        ({"rate": (-1e10, 1e10)}, "give None for an open end"),
        ({"rate": 1}, r"\(low, high\)"),
    ],
)
def test_bad_bounds_are_named(bounds, message):
    with pytest.raises(ValueError, match=message):
        rd.flatten(START, bounds)


def test_a_vector_of_another_length_is_refused():
    with pytest.raises(ValueError, match=r"shape \(7,\), got shape \(8,\)"):
        rd.flatten(START)[1](np.zeros(8))


@dataclass
class Spread:
    scale: float

    def __post_init__(self):
        self.variance = self.scale**2


def test_an_attribute_that_would_be_stale_is_withheld():
    restored = rd.flatten(Spread(2.0))[1]([3.0])
    assert restored.scale == 3
    with pytest.raises(rd.LostDerivativeError, match=r"Spread\.variance"):
        restored.variance + 1


def test_a_setting_that_changes_is_followed(executor):
    class Options:
        weight = 2.0

    vector, restore = rd.flatten({"a": 1.0, "options": (options := Options())})
    tape = executor(rd.GradientTape(lambda v: (p := restore(v))["a"] * p["options"].weight, vector))
    assert tape.gradient(vector) == [2]
    options.weight = 5.0
    assert tape.gradient(vector) == [5]


def test_restore_can_be_pickled(rng):
    restore, vector = rd.flatten(START, BOUNDS)[1], rng.normal(size=7)
    assert b"flattening" not in (stored := pickle.dumps(restore))
    assert numbers(pickle.loads(stored)(vector)).tolist() == numbers(restore(vector)).tolist()
