"""Tiny arrays that stay vectors in a native loop, wherever they meet scalars and products."""

import numpy as np
import pytest

import reversediff as rd
from reversediff.native.lower import lowering
from tests.support import assert_close, central_differences

DATA = np.sin(np.arange(30 * 14) ** 2.0).reshape(30, 14)


def gates(x):
    hidden, cell, total = np.zeros(14), x, 0.0
    for row in DATA:
        hidden, cell = np.tanh(cell) / (1 + np.exp(hidden * x)), 0.5 * cell + row * hidden
        total += np.log(np.sum(np.exp(hidden)))
    return total


def products(x):
    matrix, state = DATA[:7, :7] * x[:7], x[7:]
    for row in DATA:
        state = np.tanh(matrix @ state + 0.1 * (state @ matrix) + row[::2]) / 2
    return state @ state


def among_scalars(x):
    old, new = x[:6], x[6:12]
    for row in DATA:
        mixed = np.sin(old * x[12] + new[::-1] + row[:6]) / (2 + new @ new)
        mixed[2] = mixed[0] * x[13]
        old, new = new, np.where(row[6:12] > 0, np.exp(-mixed), mixed / 2)
    return old @ new


def broadcast(x):
    state = x.reshape(2, 7)
    for row in DATA:
        state = np.cos(state * row[:7] + state[:, :1] / 4).astype(np.float32) + x[0]
    return np.sum(state)


@pytest.mark.parametrize("f", [gates, products, among_scalars, broadcast])
def test_vectors_give_what_numpy_does(f, monkeypatch):
    chosen, choose = set(), lowering.short_vectors
    monkeypatch.setattr(lowering, "short_vectors", lambda x: chosen.update(choose(x)) or choose(x))
    value, gradient = rd.GradientTape(f, DATA[1], compile=True).value_and_gradient(DATA[2])
    tolerance = 1e-4 if f is broadcast else 1e-8
    assert chosen
    assert_close(value, f(DATA[2]), tolerance)
    assert_close(
        gradient, central_differences(f, DATA[2], 1e-2 if f is broadcast else 1e-3), tolerance
    )
