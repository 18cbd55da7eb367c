"""What plain NumPy, the one-call gradient and every executor must agree on."""

import numpy as np
from scipy import optimize

import reversediff as rd
from reversediff.derivatives.matrices import directions
from reversediff.engine import programs
from reversediff.engine.regions import policy
from reversediff.native import executor
from reversediff.native.lower import arrays, short_vectors
from reversediff.native.schedule import cases, groups, layouts, nests, peeling, strips, traffic
from reversediff.passes import factors, linear_recurrences
from reversediff.passes.rewrites import matrix_products
from reversediff.passes.selection import rows, winners
from tests.support import EXECUTORS, assert_close


class Inconclusive(Exception):
    """The oracle is not good enough to judge this program."""


def require(condition):
    if not condition:
        raise Inconclusive


def expected(program, point, direction):
    """The value, the slope and the tolerance, if the oracle can vouch for them."""
    f = program.function()
    rounding, tolerance = (1e-7, 1e-3) if program.is_single else (1e-15, 1e-9)
    with np.errstate(all="ignore"):
        value, slope = f(point.copy()), program.slope(point, direction)
        nudged = program.nudged(10 * rounding)
        drift = abs(nudged.function()(point.copy()) - value)
        drift += abs(nudged.slope(point, direction) - slope)
    # A chaotic recurrence magnifies rounding past any tolerance, in plain NumPy too.
    require(abs(value) < 1e5 and abs(slope) < 1e5 and drift < tolerance)
    return value, slope, tolerance


def check(program, rng):
    f = program.function()
    recorded, point, direction = rng.uniform(-1, 1, (3, program.size)).astype(program.dtype)
    value, slope, tolerance = expected(program, point, direction)
    once = rd.gradient(f, point)
    tolerance *= 1 + np.abs(once).sum()
    assert abs(once @ direction - slope) <= tolerance, "one call"
    tape = rd.GradientTape(f, recorded)
    for name, move in EXECUTORS.items():
        got, gradient = move(tape).value_and_gradient(point)
        assert abs(got - value) <= tolerance * (1 + abs(value)), name
        assert np.abs(gradient - once).max() <= tolerance, name


def check_decisions(program, rng, executors=tuple(EXECUTORS)):
    """One tape at several points, so that it merges its branches and then replays them."""
    f = program.function()
    recorded, direction, *points = rng.uniform(-1, 1, (5, program.size))
    answers = [expected(program, point, direction) for point in points]
    tape = rd.GradientTape(f, recorded, compile=False)
    for name in executors:
        tape = EXECUTORS[name](tape)
        for point, (value, slope, tolerance) in zip(points, answers, strict=True):
            got, gradient = tape.value_and_gradient(point)
            tolerance *= 1 + np.abs(gradient).sum()
            assert abs(got - value) <= tolerance * (1 + abs(value)), name
            assert abs(gradient @ direction - slope) <= tolerance, name
    assert not f.__globals__["marks"]
    return tape


def check_as_callback(program, rng):
    """The same function as a root: of what closes over the input, then of the unknowns."""
    require(not program.is_single)
    f = program.function()
    recorded, point, direction = rng.uniform(-1, 1, (3, program.size))
    value, slope, tolerance = expected(program, point, direction)

    def closing_over(x):
        return optimize.newton(lambda z: z - f(x.copy()), 0.0, lambda z: 1.0)

    def of_unknowns(x):
        return optimize.fixed_point(
            lambda z: np.append(x, f(z[:-1].copy())), np.append(x, 0), method="iteration"
        )[-1]

    for root in closing_over, of_unknowns:
        got, gradient = rd.GradientTape(root, recorded, compile=False).value_and_gradient(point)
        allowed = tolerance * (1 + np.abs(gradient).sum())
        assert abs(got - value) <= allowed * (1 + abs(value)), root.__name__
        assert abs(gradient @ direction - slope) <= allowed, root.__name__


def prefer_regions(monkeypatch):
    """However short a loop is, it is then recorded once."""
    monkeypatch.setattr(policy, "WORTH_ROLLING", 0)


def keep_nan_safe(monkeypatch):
    monkeypatch.setattr(programs, "can_run_unchecked", lambda graph, primal: False)


def check_higher_order(program, rng):
    """Forward mode, batching and sparsity, against the gradient that `check` vouches for."""
    require(not program.is_single)
    f = program.function()
    recorded, point, direction = rng.uniform(-1, 1, (3, program.size))
    gradient = rd.GradientTape(f, point, compile=False).gradient
    slopes = [
        (gradient(point + step * direction) - gradient(point - step * direction)) / (2 * step)
        for step in (1e-6, 3e-7)
    ]
    require(np.abs(slopes).max() < 1e4 and np.abs(slopes[0] - slopes[1]).max() < 1e-6)
    forward = rd.JacobianTape(f, recorded, mode="forward", compile=False).jacobian(point)
    assert_close(forward, gradient(point))
    dense = rd.HessianTape(f, recorded, compile=True).hessian(point)
    assert_close(dense @ direction, slopes[0], 1e-5)
    assert_close(rd.hessian(f, point, sparse=True).toarray(), dense)


def compile_as_if_large(monkeypatch, threads_above):
    """With these thresholds, small programs are tiled, staged, cut into strips and shared."""
    thresholds = {
        strips: {"_FEWEST_ITERATIONS": 8, "_SHORTEST_RUN": 1, "_STRIP_ELEMENTS": 16},
        nests: {"_FEWEST_TILED_ITERATIONS": 8, "_TILED_SHARE": 1.0},
        winners: {"_FEWEST_ELEMENTS": 0, "_SHORTEST_ROW": 2, "_MOST_WORK": 99},
        rows: {"_FEWEST_ELEMENTS": 0, "_MOST_KEPT": 1, "_MOST_WORK": 99},
        traffic: {"_TRANSPOSING": 0},
        arrays: {"_FEWEST_TRANSPOSED": 17},
        matrix_products: {"_FEWEST_SUMMED": 4, "_SHORTEST_SUMMED": 2},
        short_vectors: {"SHORT_AXIS": 2, "_VECTOR_STEP": 0, "_MEETING": 0},
        linear_recurrences: {"_FEWEST_STEPS": 2, "_LARGEST_STATE": 8, "_MOST_TIME": 99},
        cases: {"_FEWEST_ITERATIONS": 0, "_LEAST_SAVED": -1e9, "_MOST_TIME": 99},
        groups: {"_FEWEST_ITERATIONS": 8, "_MOST_TIME": 99},
        factors: {"_FEWEST_ELEMENTS": 0, "_MOST_WORK": 99},
        layouts: {"_FEWEST_ROWS": 2, "_MOST_TIME": 99},
        peeling: {"_FEWEST_ITERATIONS": 2, "_MOST_WORK": 99},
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
