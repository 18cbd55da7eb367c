"""Random functions with many results, each of which reads a few inputs."""

import numpy as np

import reversediff as rd
from reversediff.derivatives.matrices import row_blocks
from reversediff.native.schedule import fusion, overwriting
from tests.support import assert_close

ROWS, WIDTH = 6, 3
SIZE = ROWS * WIDTH


def prefer_row_blocks(monkeypatch):
    monkeypatch.setattr(row_blocks, "_FEWEST_ROWS_EACH", 1)
    monkeypatch.setattr(row_blocks, "_SHORTEST_STRIPE", 2)
    monkeypatch.setattr(row_blocks, "_MOST_SWEEPS", 100)
    monkeypatch.setattr(overwriting, "_FEWEST_ELEMENTS", 2)
    monkeypatch.setattr(fusion, "_MOST_STORES", 4)


def complex_step(f, x):
    return np.array([f(x + 1e-30j * unit).imag.ravel() for unit in np.eye(x.size)]).T * 1e30


def _step(rng):
    """A function of two arrays of the one shape."""
    rows, few = rng.integers(ROWS, size=ROWS), rng.integers(2, size=ROWS)
    mask, k = rng.random((ROWS, WIDTH)) < 0.6, int(rng.integers(WIDTH))
    matrix = rng.integers(3, size=(WIDTH, WIDTH)) / 2

    def written(a, b):
        out = a.copy()
        out[rows[:3], k] = b[:3, 0]
        return out

    def added(a, b):
        out = a.copy()
        out[1:, k:] += b[:-1, k:]
        return out

    steps = [
        lambda a, b: a * b,
        lambda a, b: np.sin(a) - b,
        lambda a, b: a / (2 + b[:, k, None] ** 2),
        lambda a, b: a[rows] * b,
        lambda a, b: np.cos(a[:2])[few] * b,
        lambda a, b: a * b[k, k] + b[k],
        lambda a, b: np.sum(a * a, axis=1, keepdims=True) * b,
        lambda a, b: np.roll(a, 1, k % 2) + b[::-1],
        lambda a, b: np.where(mask, a, b),
        lambda a, b: np.where(a.real > 0, a * a, b),
        lambda a, b: a * mask + b,
        lambda a, b: a @ matrix,
        lambda a, b: (a.reshape(2, 3, 3) @ b.reshape(2, 3, 3)).reshape(a.shape) / 3,
        lambda a, b: a.T.reshape(b.shape),
        lambda a, b: np.stack([a[:, 1], b[:, k], np.ones(ROWS)], axis=1),
        written,
        added,
    ]
    return steps[rng.integers(len(steps))]


def row_program(rng):
    steps = [(_step(rng), rng.integers(k + 2)) for k in range(rng.integers(1, 5))]

    def f(x):
        arrays = list(x.reshape(2, ROWS, WIDTH))
        for step, other in steps:
            arrays.append(step(arrays[-1], arrays[other]))
        return arrays[-1]

    return f


def check_rows(f, rng, compile):
    """Against the complex step and the searched pattern. Says whether row blocks were used."""
    recorded, point = rng.uniform(-1, 1, (2, 2 * SIZE))
    tape = rd.JacobianTape(f, recorded, sparse=True, compile=compile)
    got, pattern = tape.jacobian(point), tape.sparsity
    assert_close(got.toarray(), complex_step(f, point), 1e-12)
    assert np.array_equal(got.indices, pattern.indices)
    assert np.array_equal(got.indptr, pattern.indptr)
    return row_blocks.by_row_blocks(tape._path.graph, 1) is not None
