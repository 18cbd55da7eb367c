"""Python loops of many forms are rolled up, and stay right to second order."""

import numpy as np
import pytest

import reversediff as rd
from reversediff.graph.loops import all_nodes
from tests.support import assert_close, assert_hessian_is_right, central_differences

DATA = np.cos(np.arange(60.0))


def autoregression(x):
    y = np.zeros(60)
    for t in range(3, 60):
        y[t] = np.tanh(x[:3] @ y[t - 3 : t]) + x[3] * DATA[t]
    return np.sum(y**2)


def two_steps_back(x):
    a, b = x[0], x[1]
    for t in range(60):
        a, b = b, np.sin(a * x[2] + b) + DATA[t]
    return a * b


def nested_stencil(x):
    u = list(x[0] * DATA[:40])
    for _ in range(30):
        inner = [u[j] + 0.2 * np.sin(x[1]) * (u[j - 1] - 2 * u[j] + u[j + 1]) for j in range(1, 39)]
        u = [x[2], *inner, x[3]]
    return sum(v**2 for v in u)


def independent_recurrences(x):
    total = 0.0
    for subject in range(20):
        level = x[0] * DATA[subject]
        for t in range(25):
            level = level + 0.1 * np.sin(x[1] * level + DATA[t])
            total += (level - x[2]) ** 2
    return total


def wide_rows(x):
    history = np.zeros((40, 30))
    history[0] = x[0] * DATA[:30]
    for t in range(39):
        history[t + 1] = np.sin(history[t][::-1] * x[1]) + x[2] * history[t]
    return np.sum(history**2)


def scattered_reads(x):
    y = np.sin(x[0] * DATA) + x[1]
    return sum(y[t * t % 60] * y[7 * t % 60] for t in range(60))


def every_pair(x):
    y = x[0] * DATA[:30] + np.sin(x[1] * DATA[30:])
    total = 0.0
    for i in range(30):
        for j in range(i):
            total += np.exp(-((y[i] - y[j]) ** 2))
    return total


def guarded(x):
    level = x[0]
    for t in range(60):
        if abs(level) > 100:
            raise OverflowError
        level = np.cos(level * x[1]) * 0.5 + DATA[t]
    return level


def backwards_with_a_computed_index(x):
    y = x[0] * DATA[:20]
    for t in range(30, 0, -1):
        y[np.argmax(y)] *= 0.5 + 0.1 * np.sin(x[1] * t)
    return y @ y


def one_element_at_a_time(x):
    y = 0.1 * x[0] * DATA[:20] + 0.05 * x[1]
    for t in range(30):
        y[(t + 1) % 20] *= np.sum(y)
    return y @ DATA[:20]


def branches_on_data(x):
    total = 0.0
    for t, outcome in enumerate(np.sin(np.arange(300.0) ** 2)):
        chance = 1 / (1 + np.exp(x[0] + x[t % 4] * outcome))
        if outcome > 0.2:
            total += np.log(chance)
        else:
            total += np.log(1 - chance) * x[1]
    return total


def recurrent_layer(x):
    weights, h = np.sin(np.outer(DATA[:9], x[0] + DATA[9:18] * x[1])), DATA[:9]
    for t in range(30):
        h = np.tanh(0.4 * weights @ h + x[2] * DATA[t]) + 0.1 * x[3] * (h @ weights)
    return h @ h


def leapfrog(x, steps=31):
    old, u = x[0] * DATA[:40], x[1] * DATA[20:]
    for _ in range(steps):
        new = np.zeros(40)
        new[1:-1] = 2 * u[1:-1] - old[1:-1] + x[2] ** 2 * np.diff(u, 2)
        old, u = u, new
    return np.sum(np.sin(0.1 * u + x[3] * old[::-1] / 10))


def leapfrog_for_even_steps(x):
    return leapfrog(x, 32)


def plate_with_substeps(x):
    u = np.sin(x[0] * DATA[:56]).reshape(7, 8)
    for _ in range(9):
        for _ in range(7):
            u[1:-1, 1:-1] += 0.1 * x[1] * (u[2:, 1:-1] + u[1:-1, :-2] - 2 * np.sin(u[1:-1, 1:-1]))
        u[:, 2:5] = np.cos(u[:, 3:6] * x[2])
    return np.sum(u**2)


LOOPS = [
    *(autoregression, two_steps_back, nested_stencil, independent_recurrences, wide_rows),
    *(scattered_reads, every_pair, guarded, backwards_with_a_computed_index),
    *(one_element_at_a_time, branches_on_data, recurrent_layer, leapfrog, leapfrog_for_even_steps),
    plate_with_substeps,
]
RECORDED, POINT = np.array([0.3, -0.2, 0.4, 0.1]), np.array([0.5, 0.3, -0.4, 0.7])
each_loop = pytest.mark.parametrize("f", LOOPS)


@each_loop
def test_loop_is_rolled(f, without_regions):
    tape = rd.GradientTape(f, RECORDED)
    assert 3 * len(list(all_nodes(tape._path.graph))) < tape.stats.instructions


@each_loop
def test_gradient(f, executor):
    tape = executor(rd.GradientTape(f, RECORDED))
    assert_close(tape.gradient(POINT), central_differences(f, POINT, 1e-5))
    assert tape.stats.recordings == 1


@each_loop
@pytest.mark.parametrize("compile", [False, True], ids=["uncompiled", "compiled"])
def test_hessian(f, compile):
    assert_hessian_is_right(f, RECORDED, POINT, 1e-5, compile=compile)
