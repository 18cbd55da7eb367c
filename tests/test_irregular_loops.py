"""Recurrences whose iterations differ become regions, or else are padded, and stay right."""

import math
import os

import numpy as np
import pytest
import scipy.linalg

import reversediff as rd
from reversediff.graph.loops import all_nodes
from tests.support import assert_close, assert_hessian_is_right, central_differences

STEPS = 300
DATA = np.sin(np.arange(STEPS) ** 2.0)
GAPPY = np.where(np.cos(np.arange(STEPS) ** 3.0) > 0.6, np.nan, DATA)


@pytest.fixture(autouse=True, params=["regions", "padded"])
def route(request):
    if request.param == "padded":
        request.getfixturevalue("without_regions")


def missing_observations(x):
    mean, variance, nll = 0.0, 1.0, 0.0
    for y in GAPPY:
        mean, variance = x[0] * mean + x[3], x[0] ** 2 * variance + x[1] ** 2
        if not np.isnan(y):
            spread = variance + x[2] ** 2
            nll += np.log(spread) + (y - mean) ** 2 / spread
            mean, variance = mean + variance / spread * (y - mean), variance * x[2] ** 2 / spread
    return nll / STEPS


def missing_vectors(x):
    A, mean, P = x.reshape(2, 2), np.zeros(2), np.eye(2)
    for y in GAPPY:
        mean, P = A @ mean, A @ P @ A.T + np.eye(2)
        if not np.isnan(y):
            gain = np.linalg.solve(P + np.eye(2), P).T
            mean, P = mean + gain @ (y - mean), P - gain @ P
    return mean @ P @ mean


def singular_while_idle(x):
    """Wherever the solve is skipped, its matrix is exactly zero."""
    a = np.diag(x[:2] + 2)
    for y in DATA:
        masked = a * float(y > 0)
        if y > 0:
            a = np.linalg.solve(masked, np.diag(x[2:] ** 2 + 1)) + np.eye(2)
        a = 0.5 * (a + masked) + np.eye(2)
    return a.sum()


def undefined_while_idle(x):
    level = x[0]
    for y in DATA:
        shifted = np.tanh(level * x[1]) + 3 * np.sign(y)
        level = np.sqrt(shifted) * x[2] if y > 0 else shifted * x[3]
    return level


def held_between_events(x):
    level, rate = x[0], x[1]
    for y in DATA:
        if y > 0.8:
            rate = np.sin(level * x[2])
        level = 0.9 * level + rate * x[3] + y
    return level


def doses(x):
    def slope(u):
        return np.array([-x[0] * u[0], x[0] * u[0] - x[3] * u[1] / (1 + u[1] ** 2)])

    u, misfit = np.zeros(2), 0.0
    for y in DATA:
        if y > 0.9:
            u[0] += x[1]
        u = u + 0.05 * slope(u + 0.025 * slope(u))
        if y < -0.5:
            misfit += (u[1] - x[2]) ** 2
    return misfit / STEPS


def ragged_rows(x):
    total = 0.0
    for start, y in enumerate(DATA[:200]):
        row = x[0] * y
        for k in range(int(4 * y + 5)):
            row += np.sin(x[k % 4] * DATA[start + k])
        total += row**2
    return total / STEPS


def interleaved_chains(x):
    worth, total = np.zeros(3), 0.0
    for y, arm in zip(DATA, (DATA * 1e3).astype(int) % 7 % 3, strict=True):
        total += np.tanh(x[2] * (worth[1] - worth[0])) + x[3] * worth[2]
        worth[arm] += (x[0] if y > 0 else x[1] ** 2) * (y - worth[arm])
    return total / STEPS


LOOPS = [
    *(missing_observations, missing_vectors, singular_while_idle, undefined_while_idle),
    *(held_between_events, doses, ragged_rows, interleaved_chains),
]
RECORDED, POINT = np.array([0.3, -0.2, 0.4, 0.1]), np.array([0.5, 0.3, -0.4, 0.7])
each_loop = pytest.mark.parametrize("f", LOOPS)


@each_loop
def test_loop_is_rolled(f):
    assert len(list(all_nodes(rd.GradientTape(f, RECORDED)._path.graph))) < STEPS


@each_loop
def test_gradient(f, executor):
    tape = executor(rd.GradientTape(f, RECORDED))
    value, gradient = tape.value_and_gradient(POINT)
    assert_close(value, f(POINT), 1e-12)
    assert_close(gradient, central_differences(f, POINT, 1e-4))
    assert tape.stats.recordings == 1


@each_loop
@pytest.mark.parametrize("compile", [False, True], ids=["uncompiled", "compiled"])
def test_hessian(f, compile):
    assert_hessian_is_right(f, RECORDED, POINT, 1e-4, compile=compile)


@pytest.mark.parametrize("function", [scipy.linalg.sqrtm, scipy.linalg.logm])
def test_a_matrix_function_that_would_be_complex_while_idle(function, executor):
    def f(x):
        level = x[0]
        for y in DATA[:150]:
            a = np.sign(y) * (np.array([[3, 1], [0.5, 2]]) + np.sin(level * x[1]) * np.eye(2))
            level = 0.5 * level + x[2]
            if y > 0:
                level += x[3] * function(a).sum()
        return level

    gradient = executor(rd.GradientTape(f, RECORDED)).gradient(POINT)
    assert_close(gradient, central_differences(f, POINT, 1e-4))


def test_a_users_ufunc_is_never_run_idle(executor):
    root = np.frompyfunc(lambda x: math.sqrt(x), 1, 1)
    rd.elementwise(root)(lambda x, out: 0.5 / out)

    def f(x):
        level = x[0]
        for y in DATA:
            shifted = np.tanh(level * x[1]) + 3 * np.sign(y)
            level = root(shifted) * x[2] if y > 0 else shifted * x[3]
        return level

    gradient = executor(rd.GradientTape(f, RECORDED)).gradient(POINT)
    assert_close(gradient, central_differences(f, POINT, 1e-4))


def test_a_template_with_a_slot_that_no_iteration_takes(executor):
    words = np.random.default_rng(0).choice(["ab", "aaa", "baa"], STEPS)

    def f(x):
        level = x[0]
        for word in words:
            level = level * x[1]
            for letter in word:
                level = np.sin(level) if letter == "a" else np.cos(level)
        return level

    gradient = executor(rd.GradientTape(f, RECORDED)).gradient(POINT)
    assert_close(gradient, central_differences(f, POINT, 1e-4))


def test_idle_arms_add_nothing_to_a_pattern():
    rows = np.split(np.arange(900) * 7 % STEPS, np.flatnonzero(np.sin(np.arange(900) ** 2) > 0.2))

    def f(x):
        return np.array([sum((x[j] ** 2 for j in row), x[0]) for row in rows])

    tape = rd.JacobianTape(f, DATA, sparse=True)
    assert tape.sparsity.nnz == sum(len({0, *row}) for row in rows)
    assert_close(tape.jacobian(DATA + 1).toarray(), rd.jacobian(f, DATA + 1))


STATEMENTS = [
    "{a} = np.sin({b} * x[0]) + 0.3 * {c}",
    "{a} = 0.5 * {a} + y * x[1]",
    "{a}, {b} = {b}, {a}",
    "{a} = x[2] * y",
    "{a} = np.tanh(v[0] * {b}) - 0.2 * v[1]",
    "v = 0.5 * np.cos(v) + np.array([{a}, {b}]) * x[3]",
    "v[1] = 0.4 * ({a} + v[0])",
    "{a} = 0.3 * history[-2] + 0.2 * {b}",
    "history.append({a} * x[0])",
    "total += {a} * {b}",
]


def random_recurrence(rng):
    lines = [
        "def f(x):",
        "  p, q, r, total, v, history = x[0], 1.0, x[1], 0.0, x[2:] * 1, [x[0], 0.5]",
    ]
    lines.append("  for t, y in enumerate(DATA):")
    for statement in [*rng.choice(STATEMENTS, rng.integers(4, 9)), STATEMENTS[-1]]:
        test = rng.choice(
            ["True", f"DATA[t * {rng.integers(1, 9)} % STEPS] > {rng.uniform(-1, 1)}"]
        )
        names = dict(zip("abc", rng.permutation(list("pqr")), strict=True))
        lines.append(f"    if {test}: {statement.format(**names)}")
    lines.append("  return total / STEPS + p + q * r + v[0] * v[1] + x[0]")
    scope = {"np": np, "DATA": DATA, "STEPS": STEPS}
    exec("\n".join(lines), scope)
    return scope["f"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_RECURRENCES", "12"))))
def test_random_recurrence(seed, executor):
    f = random_recurrence(np.random.default_rng(seed))
    value, gradient = executor(rd.GradientTape(f, RECORDED)).value_and_gradient(POINT)
    assert_close(value, f(POINT), 1e-11)
    assert_close(gradient, central_differences(f, POINT, 1e-4))
