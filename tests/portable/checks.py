"""What exported code and devices must agree with."""

import numpy as np

import reversediff as rd
from benchmarks.decisions import DECISIONS
from benchmarks.workloads import WORKLOADS
from tests.differential.checks import expected, require
from tests.portable.cases import CASES, points
from tests.portable.support import Built
from tests.support import assert_close

MODELS = WORKLOADS | DECISIONS
NAMES = [*MODELS, *CASES]


def problem(name, count):
    """A function, a point to record it at, and so many others."""
    if name in CASES:
        x, *others = points(count + 1)
        return CASES[name], x, np.array(others)
    f, x, _ = MODELS[name]()
    return f, x, x * np.random.default_rng(0).uniform(0.98, 1.02, (count, x.size))


def assert_right(name, f, tape, point, value, gradient):
    """The value against the plain function, and the gradient against NumPy's replay."""
    tolerance = 1e-5 if name == "single" else 1e-9
    with np.errstate(all="ignore"):
        assert_close(value, f(point.copy()), tolerance)
    assert_close(gradient, tape.gradient(point), tolerance)


def in_c(tape):
    model = Built(tape.to_c())

    def run(point):
        status, (value,), gradient = model(point)
        return None if status else (value, gradient)

    return run


def check_elsewhere(prepare, program, rng):
    """A random program against its own oracle.

    `prepare(tape)` gives a function from a point to a value and a gradient, or to None.
    """
    f = program.function()
    recorded, direction, *others = rng.uniform(-1, 1, (5, program.size)).astype(program.dtype)
    answers = [expected(program, point, direction) for point in (recorded, *others)]
    run, answered = prepare(rd.GradientTape(f, recorded, compile=False)), 0
    for point, (value, slope, tolerance) in zip((recorded, *others), answers, strict=True):
        if (found := run(point)) is not None:
            tolerance *= 1 + np.abs(found[1]).sum()
            assert abs(found[0] - value) <= tolerance * (1 + abs(value))
            assert abs(found[1] @ direction - slope) <= tolerance
            answered += 1
    require(answered)
