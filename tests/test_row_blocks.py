"""Sparse Jacobians whose rows each read a few inputs, found without colours."""

import numpy as np
import pytest

import reversediff as rd
from reversediff.derivatives.matrices import row_blocks
from tests.differential.rows import check_rows, complex_step, prefer_row_blocks, row_program
from tests.support import assert_close

N = 24
FIRST, SECOND = np.random.default_rng(0).integers(4, size=(2, N))


def projections(x):
    cameras, points = x[:16].reshape(4, 4), x[12:].reshape(4, 3)
    camera = cameras[FIRST]
    angle = np.sqrt(np.sum(camera[:, :3] ** 2, axis=1, keepdims=True))
    seen = np.cross(camera[:, :3] / angle, points[SECOND] + 1) * np.sin(angle) + 3
    return np.concatenate([(seen[:, :2] / seen[:, 2:] * camera[:, 3:]).ravel(), 1 - x**2])


def shared_matrices(x):
    turns = np.exp(x[:16].reshape(4, 2, 2))
    return ((turns @ turns)[FIRST] @ x[16:].reshape(4, 2, 1)[SECOND])[..., 0]


def periodic_grid(x):
    u = x.reshape(4, 6)
    return np.roll(u, 1, 0) * np.roll(u, -1, 1) - 4 * u


def updates(x):
    out = np.zeros(N, x.dtype)
    out[1:-1] = x[2:] * x[:-2]
    out[::2] += np.sin(x[:12])
    out[[3, 5, 3]] = x[:3] ** 2
    return out


SUITED = {
    "projections": projections,
    "shared matrices": shared_matrices,
    "periodic grid": periodic_grid,
    "updates": updates,
    "pairs that may be one": lambda x: x[FIRST] * np.sin(x[SECOND]),
    "masks": lambda x: np.where(FIRST > 1, x**3, x[::-1] ** 2) * SECOND + x[0],
    "linear": lambda x: np.diff(x),
    "constant rows": lambda x: np.concatenate([np.ones(3), x * x]),
}


@pytest.fixture(autouse=True)
def _small_groups(monkeypatch):
    prefer_row_blocks(monkeypatch)


def is_suited(tape):
    return row_blocks.by_row_blocks(tape._path.graph, tape._path.count) is not None


@pytest.mark.parametrize("f", SUITED.values(), ids=list(SUITED))
def test_the_matrix_is_right_and_has_the_tapes_pattern(f, executor, rng):
    recorded, point = rng.uniform(0.1, 0.9, (2, N))
    tape = executor(rd.JacobianTape(f, recorded, sparse=True))
    got, pattern = tape.jacobian(point), tape.sparsity
    assert is_suited(tape)
    assert_close(got.toarray(), complex_step(f, point), 1e-13)
    assert np.array_equal(got.indices, pattern.indices)
    assert np.array_equal(got.indptr, pattern.indptr)


def test_random_programs(rng):
    tiers = [True, *[False] * 7] * 3
    assert sum(check_rows(row_program(rng), rng, compile) for compile in tiers) > len(tiers) / 2


@pytest.mark.parametrize("f", [np.cumsum, lambda x: x - np.sum(x), lambda x: x * np.max(x)])
def test_rows_that_read_much_are_left_to_colours(f):
    assert not is_suited(rd.JacobianTape(f, np.linspace(1, 2, N), sparse=True))


def test_each_input_has_its_own_block_and_precision(executor, rng):
    x = rng.uniform(1, 2, 4).astype(np.float32), rng.uniform(1, 2, N), 2.0
    tape = executor(rd.JacobianTape(lambda a, b, c: a[FIRST] * b**2, x, sparse=True))
    a, b, c = tape.jacobian((x[0] + 1, x[1] + 1, 3.0))
    assert is_suited(tape) and (a.dtype, b.dtype, c.nnz) == (np.float32, np.float64, 0)
    assert_close(a.toarray(), np.eye(4)[FIRST] * (x[1][:, None] + 1) ** 2, 1e-6)
    assert_close(b.toarray(), np.diag(2 * (x[0] + 1)[FIRST] * (x[1] + 1)), 1e-14)


def test_a_huge_factor_on_a_vanishing_difference_loses_nothing(executor):
    def f(x):
        return x[FIRST] + 1e30 * (x[FIRST] - x[SECOND])

    got = executor(rd.JacobianTape(f, 4, sparse=True)).jacobian(np.arange(4.0)).toarray()
    assert np.array_equal(got[FIRST == SECOND], np.eye(4)[FIRST[FIRST == SECOND]])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_poles_and_unused_arms(executor):
    def f(x):
        return np.concatenate([np.sqrt(x[:2]) ** 2, np.where(x[2:] > 0, np.log(x[2:]), -x[2:])])

    tape = executor(rd.JacobianTape(f, np.ones(4), sparse=True))
    assert_close(tape.jacobian([1, 2, -1, 2]).toarray(), np.diag([1, 1, -1, 0.5]))
    assert_close(tape.jacobian([0, 2, -1, 2]).toarray(), np.diag([1, 1, -1, 0.5]), 1e-6)


@pytest.mark.parametrize("mode", ["auto", "reverse"])
def test_a_guard_that_is_tested_late_still_ends_the_path(mode):
    def f(x):
        return x**2 if np.all(x > 0) else x**3

    tape = rd.JacobianTape(f, np.ones(300), sparse=True, mode=mode, compile=True)
    for x in np.linspace(1, 2, 300), np.linspace(-1, 2, 300), np.linspace(2, 3, 300):
        assert_close(tape.jacobian(x).diagonal(), 2 * x if x[0] > 0 else 3 * x**2)


@pytest.mark.parametrize("written", [2, 3])
def test_an_array_is_cleared_unless_all_of_it_is_overwritten(written):
    def f(x):
        out = np.zeros(3 * x.size)
        for k in range(written):
            out[k::3] = x + k
        return out

    x = np.linspace(1, 2, 300)
    tape = rd.JacobianTape(f, x, compile=True)
    assert np.array_equal(tape.jvp(x + 1, x)[0], f(x + 1))


def test_an_array_is_cleared_if_it_is_read_before_it_is_overwritten():
    def f(x):
        out = np.zeros(3 * x.size)
        out[::3] = x
        out[1::3] = np.cumsum(out)[2::3]
        out[2::3] = x**2
        return out

    x = np.linspace(1, 2, 300)
    tape = rd.JacobianTape(f, x, compile=True)
    for point in x + 1, x + 2:
        assert_close(tape.jvp(point, x)[0], f(point), 1e-13)
