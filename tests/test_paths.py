"""The cache of paths, the limits, and a tape's life after errors and among threads."""

import gc
import itertools
import sys
import tracemalloc

import numpy as np
import pytest

import reversediff as rd
from tests.pitfalls.support import in_threads, peak_bytes
from tests.support import assert_close

pytestmark = pytest.mark.filterwarnings("error::reversediff.ReverseDiffWarning")

X = np.array([1.0, 2.0, 3.0])


def branchy(x):
    """No region can hold the set, so each pattern of signs is a path."""
    total, signs = 0.0, set()
    for element in x:
        if element > 0:
            signs.add(1)
            total += element * element
        else:
            signs.add(-1)
            total -= element
    return total


def check_branchy(tape, x):
    assert_close(tape.gradient(x), np.where(x > 0, 2 * x, -1))


def unsettle(tape, rng):
    with pytest.warns(rd.ReverseDiffWarning, match=r"if element > 0(.|\n)*signs.add") as caught:
        for _ in range(12):
            check_branchy(tape, rng.normal(size=20))
    assert len(caught) == 1


def test_paths_that_fit_the_cache_are_recorded_once():
    tape = rd.GradientTape(branchy, 4)
    for signs in 3 * list(itertools.product([-1.0, 2.0], repeat=4)):
        check_branchy(tape, np.array(signs))
    assert tape.stats.recordings == 16


def test_the_least_recently_used_path_is_forgotten():
    tape, counts = rd.GradientTape(branchy, 2), []
    with rd.limits(paths=2):
        for x in ([1, 1], [1, -1], [1, 1], [-1, 1], [1, 1], [1, -1]):
            for _ in range(10):
                check_branchy(tape, np.array(x, float))
            counts.append(tape.stats.recordings)
    assert counts == [1, 2, 2, 3, 3, 4]


def test_a_new_path_at_every_call_warns_once_and_builds_no_more(executor, rng):
    tape = executor(rd.GradientTape(branchy, 20))
    with rd.limits(paths=2):
        unsettle(tape, rng)
        paths = tape._cache.paths
        for _ in range(50):
            check_branchy(tape, rng.normal(size=20))
    assert tape._cache.paths == paths and not tape.stats.compiled


def test_memory_stays_flat_while_paths_change(rng):
    tape = rd.GradientTape(branchy, 20)
    with rd.limits(paths=4):
        unsettle(tape, rng)
        tracemalloc.start()
        for x in rng.normal(size=(100, 20)):
            tape.gradient(x)
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert held < 50_000


def test_replays_resume_once_paths_settle(executor, rng):
    tape = executor(rd.GradientTape(branchy, 20))
    points = rng.normal(size=(2, 20))
    with rd.limits(paths=3):
        unsettle(tape, rng)
        for x in 5 * list(points):
            check_branchy(tape, x)
        recordings = tape.stats.recordings
        for x in 20 * list(points):
            check_branchy(tape, 2 * x)
    assert tape.stats.recordings == recordings
    assert tape.stats.compiled == (executor is rd.compile)


def test_an_unsettled_tape_still_gives_every_product(rng):
    tape = rd.HessianTape(branchy, 20)
    with rd.limits(paths=2):
        unsettle(tape, rng)
        x, out = rng.normal(size=20), np.empty((20, 20))
        assert_close(tape.hessian(x, out=out), np.diag(2.0 * (x > 0)))
        assert_close(tape.hvp(-x, x), 2.0 * (x < 0) * x)
        assert_close(tape.value(x), branchy(x))


def test_a_setting_that_always_changes_is_named_as_the_cause():
    tape = rd.GradientTape(lambda x, step: step * np.sum(x), 3)
    with rd.limits(paths=2), pytest.warns(rd.ReverseDiffWarning, match="settings") as caught:
        for step in range(40):
            assert_close(tape.gradient(X, step), np.full(3, step))
    assert len(caught) == 1


def test_errors_in_the_function_do_not_count_as_new_paths():
    tape = rd.GradientTape(lambda x: np.sum(x) if x[0] > 0 else [][0], X)
    for _ in range(40):
        with pytest.raises(IndexError):
            tape.gradient(-X)
    assert_close(tape.gradient(X), np.ones(3))
    assert tape.stats.recordings == 1


def caught_on_arrays(x):
    try:
        with np.errstate(over="raise"):
            np.exp(x)
    except FloatingPointError:
        return -np.sum(x)
    return np.sum(x**2)


def caught_on_scalars(x):
    with np.errstate(all="raise"):
        try:
            x[2] * 1e306
        except FloatingPointError:
            overflows = True
        else:
            overflows = False
    return -np.sum(x) if overflows else np.sum(x**2)


strict_exp = np.errstate(over="raise")(np.exp)


def caught_from_a_decorator(x):
    try:
        strict_exp(x)
    except FloatingPointError:
        return -np.sum(x)
    return np.sum(x**2)


@pytest.mark.parametrize("f", [caught_on_arrays, caught_on_scalars, caught_from_a_decorator])
@pytest.mark.parametrize("first", [X, 1000 * X])
def test_a_caught_floating_point_error_is_a_branch(executor, f, first):
    tape = executor(rd.GradientTape(f, first))
    assert_close(tape.gradient(X), 2 * X)
    assert_close(tape.gradient(1000 * X), -np.ones(3))


def test_the_callers_floating_point_errors_are_raised(executor):
    tape = executor(rd.GradientTape(lambda x: np.sum(np.log(x)), X))
    assert_close(tape.gradient(X), 1 / X)
    with np.errstate(invalid="raise"):
        with pytest.raises(FloatingPointError):
            tape.gradient(-X)
        with pytest.warns(rd.ReverseDiffWarning, match="rules out replays"):
            for _ in range(40):
                assert_close(tape.gradient(X), 1 / X)
    assert np.isnan(tape.value(-X))


@pytest.mark.parametrize("step", [lambda y: y * 1.0, lambda y: y[0] * np.ones(3)])
@pytest.mark.parametrize("start", [rd.gradient, rd.GradientTape])
def test_an_endless_loop_meets_the_instruction_limit(step, start):
    def endless(x):
        while True:
            x = step(x)

    with (
        rd.limits(instructions=500),
        pytest.raises(rd.TapeLimitError, match=r"test_paths.*\n.*500"),
    ):
        start(endless, X)
    assert_close(rd.gradient(np.sum, X), np.ones(3))


def endless_arithmetic(x):
    while True:
        x = np.negative(x)


def endless_constants(x):
    for step in range(10**9):
        x = x + np.full(x.shape, step)


def endless_norms(x):
    while np.linalg.norm(x) > 0:
        x = -x


@pytest.mark.parametrize("f", [endless_arithmetic, endless_constants, endless_norms])
@pytest.mark.parametrize("start", [rd.gradient, rd.GradientTape])
def test_an_endless_loop_over_large_arrays_stops_before_memory_runs_short(monkeypatch, start, f):
    def record():
        with rd.limits(dense_bytes=1), pytest.raises(rd.TapeLimitError, match="bytes of arrays"):
            start(f, np.ones(20_000))

    monkeypatch.setattr("reversediff.tape.columns._ALLOWANCE", 2**22)
    assert peak_bytes(record) < 2**23


def test_limits_are_checked_and_restored():
    with pytest.raises(ValueError, match="paths must be at least 1"), rd.limits(paths=0):
        pass
    with pytest.raises(TypeError, match="a number"), rd.limits(paths="2"):
        pass
    with pytest.raises(KeyError), rd.limits(instructions=1, paths=np.inf):
        raise KeyError
    assert_close(rd.gradient(branchy, X), 2 * X)


class Interruption:
    """Raises KeyboardInterrupt, as Ctrl-C may, at the start of the nth call of a function."""

    def __init__(self, calls):
        self.calls = calls

    def __enter__(self):
        self.previous = sys.getprofile()
        sys.setprofile(self.count)

    def count(self, frame, event, argument):
        self.calls -= event == "call" and "reversediff" in frame.f_globals.get("__name__", "")
        if not self.calls:
            raise KeyboardInterrupt

    def __exit__(self, kind, error, traceback):
        sys.setprofile(self.previous)
        return kind is KeyboardInterrupt


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_tape_survives_ctrl_c_at_any_moment():
    x = X * [1, -1, 1]
    for calls in np.unique(np.geomspace(1, 5000, 60).astype(int)):
        tape = rd.GradientTape(branchy, X)
        with Interruption(calls):
            tape.gradient(x)
            tape.gradient(X)
        check_branchy(tape, x)
        check_branchy(tape, X)
        assert tape.stats.recordings <= 3


def test_threads_record_and_replay_different_paths_of_one_tape(executor):
    tape = executor(rd.GradientTape(branchy, 2))
    points = np.array(list(itertools.product([-1.0, 2.0], repeat=2)))

    def work(k):
        for turn in range(40):
            check_branchy(tape, points[(k + turn) % 4] * (1 + turn))

    in_threads(work)


def test_threads_record_tapes_of_their_own_at_once():
    def work(k):
        for _ in range(5):
            tape = rd.GradientTape(lambda x: k * branchy(x), X)
            assert_close(tape.gradient(-X), np.full(3, -k))

    in_threads(work)
