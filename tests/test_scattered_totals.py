"""Running totals of uneven length become one scatter, unless something reads them on the way."""

import math

import numpy as np
import pytest

import reversediff as rd
from reversediff.graph.loops import LOOP, all_nodes
from tests.support import assert_close, central_differences

N = 24
PAIRS = [(i, j) for i in range(N) for j in range(i) if (i * j) % 5]


def rows(x):
    found = []
    for i in range(N):
        row = x[i]
        for j in range(i):
            row = math.sin(x[i] * x[j]) + row
        found.append(row)
    return np.array(found)


def forces(x):
    force = np.zeros(N)
    for i, j in PAIRS:
        pull = math.tanh(x[i] - 2 * x[j])
        force[i] += pull
        force[j] -= pull
    return force


def mixed_terms(x):
    bins = [1.5] * 7
    for i, j in PAIRS:
        bins[i % 7] = bins[i % 7] + x[j] - 0.25 - x[i] * x[j]
    return np.array(bins)


def two_rounds(x):
    return rows(0.1 * forces(x))


def alternating(x):
    found = []
    for i in range(N):
        row = x[i]
        for j in range(i):
            row = math.sin(x[i] * x[j]) - row
        found.append(row)
    return np.array(found)


def read_on_the_way(x):
    bins, seen = [0.0] * 7, 0.0
    for i, j in PAIRS:
        bins[j % 7] += x[i] * x[j]
        seen += math.cos(bins[j % 7])
    return np.array([*bins, seen])


def doubled(x):
    found = []
    for i in range(N):
        row = x[i]
        for j in range(i):
            row = row + (row if j == 3 else x[i] * x[j])
        found.append(row)
    return np.array(found)


SCATTERED = [rows, forces, mixed_terms]


@pytest.mark.parametrize("f", [*SCATTERED, two_rounds, alternating, read_on_the_way, doubled])
def test_values_and_derivatives(f, executor, rng):
    recorded, point = rng.uniform(-1, 1, (2, N))
    value, jacobian = executor(rd.JacobianTape(f, recorded)).value_and_jacobian(point)
    assert_close(value, f(point), 1e-13)
    assert_close(jacobian, central_differences(f, point, 1e-4))


def test_each_total_rounds_as_it_does_in_the_loop(executor):
    def f(x):
        bins = [0.0] * N
        for i, j in PAIRS:
            bins[i] += 1e16 * x[j]
            bins[i] -= 1e16 * x[j]
            bins[i] += x[i] * x[j]
        return np.array(bins)

    point = np.arange(40.0, 40 + N)
    values = executor(rd.JacobianTape(f, np.ones(N))).value(point)
    assert np.array_equal(values, f(point))


@pytest.mark.parametrize("f", SCATTERED)
def test_no_loop_is_left(f, rng, without_regions):
    nodes = [node for node, _ in all_nodes(rd.JacobianTape(f, rng.normal(size=N))._path.graph)]
    assert len(nodes) < 60
    assert not any(node.primitive is LOOP for node in nodes)
