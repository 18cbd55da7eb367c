"""A derivative that is taken inside a loop is part of its region, and is recorded once."""

import math
import random
from types import SimpleNamespace

import numpy as np
import pytest

import reversediff as rd
from tests.differential.programs import random_program
from tests.regions.support import DATA, POINTS, X, check, check_one_recording
from tests.support import EXECUTORS, assert_close, central_differences


def energy(z, x):
    return np.sum((z - x) ** 2 + 0.1 * np.cos(z * x))


def force(z, x):
    return 2 * (z - x) - 0.1 * x * np.sin(z * x)


def curvature(z, x):
    return 2 - 0.1 * x * x * np.cos(z * x)


SLOPE = rd.grad(energy)
COMPILED = rd.compile(SLOPE)

# Each step of an iteration, and the same with its derivatives worked out by hand.
STEPS = {
    "gradient": (lambda z, x: rd.gradient(lambda y: energy(y, x), z), force),
    "args": (lambda z, x: rd.gradient(energy, z, (x,)), force),
    "a function in args": (lambda z, x: rd.gradient(lambda y, g: g(y, x), z, (energy,)), force),
    "compiled": (lambda z, x: COMPILED(z, x), force),
    "grad": (lambda z, x: rd.grad(energy)(z, x), force),
    "older grad": (lambda z, x: SLOPE(z, x=x), force),
    "aux": (
        lambda z, x: rd.value_and_grad(lambda y: (energy(y, x), y), has_aux=True)(z)[0][1] - x,
        lambda z, x: z - x,
    ),
    "several": (
        lambda z, x: rd.gradient(lambda a, b: energy(a * b, x), (z, 1.0))[0],
        force,
    ),
    "jvp": (
        lambda z, x: rd.jvp(lambda y: force(y, x), z, z - x)[1],
        lambda z, x: curvature(z, x) * (z - x),
    ),
    "hvp": (lambda z, x: rd.hvp(energy, z, z - x, (x,)), lambda z, x: curvature(z, x) * (z - x)),
    "jacobian": (
        lambda z, x: rd.jacobian(force, z, (x,)) @ (z - x),
        lambda z, x: curvature(z, x) * (z - x),
    ),
    "hessian": (
        lambda z, x: np.linalg.solve(rd.hessian(energy, z, (x,)), SLOPE(z, x)),
        lambda z, x: force(z, x) / curvature(z, x),
    ),
    "confusion": (
        lambda z, x: rd.gradient(lambda a: a @ rd.gradient(lambda b: np.sum(a * b * z), a), z) - x,
        lambda z, x: 2 * z * z - x,
    ),
}


def iterated(step):
    def f(x):
        z = np.zeros(4)
        for _ in range(6):
            z = z - 0.05 * step(z, x)
        return np.sum(np.sin(z))

    return f


def check_against(f, by_hand, executors=("numpy",)):
    tape = rd.GradientTape(f, X, compile=False)
    for name in executors:
        check(tape := EXECUTORS[name](tape), by_hand)
    assert tape.stats.recordings == 1 and tape.stats.instructions < 12


@pytest.mark.parametrize("name", STEPS)
def test_each_kind_of_derivative(name):
    check_against(*map(iterated, STEPS[name]))


def test_on_every_executor_and_to_second_order():
    f, by_hand = map(iterated, STEPS["gradient"])
    check_against(f, by_hand, EXECUTORS)
    slopes = central_differences(rd.grad(by_hand), POINTS[0])
    assert_close(rd.HessianTape(f, X, compile=False).hessian(POINTS[0]), slopes)


def descend(slope, z):
    while np.sum((step := 0.3 * slope(z)) ** 2) > 1e-22:
        z = z - step
    return z


def test_descent_to_convergence():
    def f(x):
        return np.sum(descend(lambda z: SLOPE(z, x), np.ones(4)) ** 3)

    tape = rd.GradientTape(f, X, compile=False)
    check(tape, lambda x: np.sum(descend(lambda z: force(z, x), np.ones(4)) ** 3))
    assert tape.stats.recordings == 1 and tape.stats.instructions < 30


def test_a_function_with_loops_and_branches_of_its_own():
    def inner(y, x):
        total = 0.0
        for a in DATA[1:9]:
            total = 0.5 * total + (np.sin(y) * a if y > a else y * y * x[1])
        while total < 2:
            total = total + 0.7 + 0.1 * np.cos(y)
        return total

    def f(x):
        y = x[0]
        for a in DATA[:6]:
            if a < x[2]:
                y = y - 0.3 * rd.gradient(inner, y, (x,)) * x[3]
        return y

    check_one_recording(f)


def box_cox(p):
    return np.log(3.0) if p == 0 else (3.0**p - 1) / p


@pytest.mark.parametrize(
    ("inner", "slope"),
    [(box_cox, np.log(3) ** 2 / 2), (lambda p: np.sqrt(p * p) ** 2 + p, 1)],
    ids=["tie", "pole"],
)
def test_a_replay_that_meets_a_tie_or_a_pole_takes_care(inner, slope):
    def f(x):
        total = 0.0
        for t in range(5):
            total += rd.gradient(inner, x[0] - t) * (t == 2)
        return total

    tape = rd.GradientTape(f, X, compile=False)
    assert tape.stats.instructions < 12
    assert_close(tape.value(np.full(4, 2.0)), slope, 1e-6)


def test_a_tie_that_holds_nearby_leaves_the_region_standing():
    def f(x):
        total = 0.0
        for t in range(5):
            total += rd.gradient(lambda p: max(p * p, p * p) * p, x[0] - t)
        return total

    tape = rd.GradientTape(f, X, compile=False)
    assert_close(tape.value(np.full(4, 2.5)), 3 * np.sum((2.5 - np.arange(5)) ** 2))
    assert tape.stats.instructions < 12 and tape.stats.recordings == 1


def test_a_value_that_outlives_its_derivative_is_still_refused():
    def f(x):
        total, kept = 0.0, [0.0]

        def inner(y):
            kept[0] = y * y
            return y

        for t in range(6):
            total += rd.gradient(inner, x[0] * t) * kept[0]
        return total

    with pytest.raises(rd.LostDerivativeError):
        rd.GradientTape(f, X).gradient(X)


@pytest.mark.parametrize("wrap", [lambda f: f, rd.compile], ids=["plain", "compiled"])
def test_what_the_inner_function_reads_is_assumed(wrap):
    settings, model = {"rate": 2.0}, SimpleNamespace(scale=1.0)
    slope = wrap(rd.grad(lambda z, m: m.scale * settings["rate"] * np.sum(z * z)))
    tape = rd.GradientTape(iterated(lambda z, x: slope(z, model) - x), X, compile=False)
    assert tape.stats.instructions < 12
    settings["rate"] = 3.0
    check(tape, iterated(lambda z, x: 6 * z - x))
    model.scale = 0.5
    check(tape, iterated(lambda z, x: 3 * z - x))


def test_a_result_that_the_loop_is_still_appending_to():
    def f(x):
        seen, total = [x[1]], 0.0
        for t in range(7):
            seen.append(x[0] * t)
            total += np.sum(rd.jvp(lambda _: seen, x, x)[0])
        return total

    check(rd.GradientTape(f, X, compile=False), f)


def counter_in_aux(x, t):
    (_, count), slope = rd.value_and_grad(lambda y: (y * y, t), has_aux=True)(x[0])
    return slope * (3 if isinstance(count, int) else 5)


def counter_as_point(x, t):
    return x[0] * rd.gradient(lambda y: np.sum(y * y * np.float32([0.1, 0.7])), t)


@pytest.mark.parametrize("term", [counter_in_aux, counter_as_point])
def test_a_counter_is_taken_as_a_plain_int_would_be(term):
    def f(x):
        total = 0.0
        for t in range(7):
            total += term(x, t)
        return total

    check_one_recording(f)


def test_a_function_that_counts_its_calls_is_called_each_time():
    calls = []

    def inner(z):
        calls.append(None)
        return z @ z

    rd.GradientTape(iterated(lambda z, x: rd.gradient(inner, z) - x), X, compile=False)
    assert len(calls) == 6


def test_a_search_that_continues_in_an_endless_while_is_one_loop():
    def f(x):
        z, rate, run = np.ones(4), 0.01, 0
        while True:
            if run == 2:
                rate, run = min(2 * rate, 0.3), 0
                continue
            step = rate * SLOPE(z, x)
            if step @ step < 1e-22:
                break
            z, run = z - step, run + 1
        return z @ z

    tape = rd.GradientTape(f, X, compile=False)
    check(tape, lambda x: np.sum(descend(lambda z: force(z, x), np.ones(4)) ** 2))
    assert not [line for line in tape.source().splitlines() if line.startswith(" " * 8 + "for ")]


@pytest.mark.filterwarnings("ignore::reversediff.ReverseDiffWarning")
@pytest.mark.parametrize("seed", [0, 14, 20, 84, 139])
def test_a_random_program_agrees_with_its_nested_tapes(seed):
    program = random_program(random.Random(seed))
    inner = program.function()
    # The usual one asks for `np.finfo`, which no region may call.
    inner.__globals__["weights"] = lambda shape: np.cos(np.arange(math.prod(shape))).reshape(shape)

    def f(z):
        for _ in range(5):
            z = z - 0.02 * np.tanh(rd.gradient(inner, z))
        return np.sum(np.sin(z))

    recorded, point = np.random.default_rng(seed).uniform(-1, 1, (2, program.size))
    tape = rd.GradientTape(f, recorded, compile=False)
    assert_close(tape.gradient(point), rd.gradient(f, point))
    assert tape.stats.instructions < 12
