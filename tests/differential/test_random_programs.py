"""Plain NumPy, the one-call gradient and every executor must agree on random programs.

RANDOM_PROGRAMS and RANDOM_SEED in the environment ask for a longer or a different run.
"""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, assume, given, seed, settings
from hypothesis import strategies as st

import reversediff as rd
from reversediff.derivatives.matrices import directions
from reversediff.native import executor
from reversediff.native.schedule import nests, strips, traffic
from reversediff.passes.rewrites import core
from reversediff.primitives.core import PRIMITIVES
from tests.differential.programs import large_program, random_program
from tests.support import EXECUTORS, assert_close

pytestmark = pytest.mark.filterwarnings("ignore::reversediff.ReverseDiffWarning")


def check(program, rng):
    f = program.function()
    recorded, point, direction = rng.uniform(-1, 1, (3, program.size)).astype(program.dtype)
    rounding, tolerance = (1e-7, 1e-3) if program.is_single else (1e-15, 1e-9)
    with np.errstate(all="ignore"):
        value, slope = f(point.copy()), program.slope(point, direction)
        nudged = program.nudged(10 * rounding)
        drift = abs(nudged.function()(point.copy()) - value)
        drift += abs(nudged.slope(point, direction) - slope)
    # A chaotic recurrence magnifies rounding past any tolerance, in plain NumPy too.
    assume(abs(value) < 1e5 and abs(slope) < 1e5 and drift < tolerance)
    once = rd.gradient(f, point)
    tolerance *= 1 + np.abs(once).sum()
    assert abs(once @ direction - slope) <= tolerance, "one call"
    tape = rd.GradientTape(f, recorded)
    for name, move in EXECUTORS.items():
        got, gradient = move(tape).value_and_gradient(point)
        assert abs(got - value) <= tolerance * (1 + abs(value)), name
        assert np.abs(gradient - once).max() <= tolerance, name


def check_higher_order(program, rng):
    """Forward mode, batching and sparsity, against the gradient that `check` vouches for."""
    assume(not program.is_single)
    f = program.function()
    recorded, point, direction = rng.uniform(-1, 1, (3, program.size))
    gradient = rd.GradientTape(f, point, compile=False).gradient
    slopes = [
        (gradient(point + step * direction) - gradient(point - step * direction)) / (2 * step)
        for step in (1e-6, 3e-7)
    ]
    assume(np.abs(slopes).max() < 1e4 and np.abs(slopes[0] - slopes[1]).max() < 1e-6)
    forward = rd.JacobianTape(f, recorded, mode="forward", compile=False).jacobian(point)
    assert_close(forward, gradient(point))
    dense = rd.HessianTape(f, recorded, compile=True).hessian(point)
    assert_close(dense @ direction, slopes[0], 1e-5)
    assert_close(rd.hessian(f, point, sparse=True).toarray(), dense)


def search(count, check=check, phases=tuple(Phase), grow=random_program):
    @seed(int(os.environ.get("RANDOM_SEED", "0")))
    @settings(
        max_examples=count,
        deadline=None,
        database=None,
        phases=phases,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=True).map(grow))
    def agree(program):
        check(program, np.random.default_rng(len(program.source)))

    agree()


def test_random_programs_agree_everywhere():
    search(int(os.environ.get("RANDOM_PROGRAMS", "150")))


def test_random_programs_agree_to_second_order():
    search(int(os.environ.get("RANDOM_PROGRAMS", "40")), check_higher_order)


def test_large_random_programs_agree_everywhere():
    search(int(os.environ.get("RANDOM_PROGRAMS", "150")) // 25, grow=large_program)


def compile_as_if_large(monkeypatch, threads_above):
    """With these thresholds, small programs are tiled, staged, cut into strips and shared."""
    thresholds = {
        strips: {"_FEWEST_ITERATIONS": 8, "_SHORTEST_RUN": 1, "_STRIP_ELEMENTS": 16},
        nests: {"_FEWEST_TILED_ITERATIONS": 8, "_TILED_SHARE": 1.0},
        traffic: {"_TRANSPOSING": 0},
        directions: {"_FEWEST_INNERMOST": 2, "_SWEPT_AT_ONCE": 4000},
    }
    thresholds[strips] |= {
        "CACHED_ELEMENTS": 8,
        "_WORTH_THREADS": threads_above,
        "_MOST_COPIED": 99,
    }
    thresholds[executor] = {"thread_count": lambda: 3}
    for module, values in thresholds.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)


@pytest.mark.parametrize("threads_above", [0, 1e9], ids=["shared", "serial"])
def test_random_programs_agree_when_compiled_as_if_large(threads_above, monkeypatch):
    compile_as_if_large(monkeypatch, threads_above)
    count = int(os.environ.get("RANDOM_PROGRAMS", "40"))
    search(count)
    search(count // 3, check_higher_order)


def test_a_broken_rule_is_found(monkeypatch):
    monkeypatch.setattr(PRIMITIVES["cos"], "partials", lambda x, out: np.sin(x))
    with pytest.raises(AssertionError, match="one call"):
        search(100, phases=[Phase.generate])


def test_a_broken_pass_is_found(monkeypatch):
    monkeypatch.setitem(core.REWRITES, PRIMITIVES["subtract"], lambda x, y: x + y)
    with pytest.raises(AssertionError, match="numpy"):
        search(100, phases=[Phase.generate])
