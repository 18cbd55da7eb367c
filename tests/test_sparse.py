"""Sparse Jacobians and Hessians: their patterns, their colourings and their values."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import reversediff as rd
from reversediff.derivatives.matrices import assembly, colouring
from reversediff.derivatives.matrices.sparsity import Pattern
from tests.cases import all_cases
from tests.support import assert_close, central_differences

N = 24
BAND = np.eye(N) + 2 * np.eye(N, k=3)
SPARSE_BAND = scipy.sparse.csr_array(BAND)
SHUFFLE = np.random.default_rng(0).integers(N, size=30)


def stencil(x):
    u = x.reshape(4, 6)
    out = np.zeros((4, 6))
    out[1:-1, 1:-1] = u[2:, 1:-1] * u[:-2, 1:-1] + u[1:-1, 2:] - u[1:-1, :-2] ** 3
    out[:, 0] += np.sin(u[:, 1])
    return out


def scalar_loop(x):
    out = np.zeros(N)
    for i in range(1, N - 1):
        out[i] = x[i - 1] * x[i + 1] + np.sin(x[i])
    return out


def recurrence(x):
    state, out = x[0], []
    for t in range(1, N // 2):
        state = np.sin(state) + x[2 * t]
        out.append(state)
    return np.array(out)


def time_steps(x):
    u = x.copy()
    for _ in range(8):
        u[1:] += 0.5 * np.sin(u[:-1])
    return u


def arrow(x):
    return np.concatenate([x[1:] ** 2 * x[0], [np.sum((x - np.mean(x)) ** 4)]])


def block_solves(x):
    blocks = x.reshape(4, 2, 3)
    return np.linalg.solve(blocks[..., :2] + 5 * np.eye(2), blocks[..., 2:])


# In these the structural pattern is exactly the pattern at a random point.
EXACT = {
    "stencil": stencil,
    "scalar loop": scalar_loop,
    "recurrence": recurrence,
    "time steps": time_steps,
    "arrow": arrow,
    "block solves": block_solves,
    "block eigenvalues": lambda x: np.linalg.eigvalsh(x.reshape(6, 2, 2) + np.eye(2)[::-1]),
    "checkpoint": rd.checkpoint(lambda x: x[1:] * np.sin(x[:-1])),
    "sparse matrix": lambda x: SPARSE_BAND @ x**2,
    "index table": lambda x: x[SHUFFLE] * x[SHUFFLE[::-1]],
    "constant matrix": lambda x: BAND @ np.sin(x) + x**2 @ BAND,
    "constant mask": lambda x: np.where(np.arange(N) % 2, x**3, x[::-1] ** 2) * (np.arange(N) > 3),
    "running sums": lambda x: np.cumsum(x.reshape(4, 6) ** 2, axis=1),
    "row sums": lambda x: np.sum(x.reshape(4, 6) ** 3, axis=1),
    "matrix product": lambda x: x[:12].reshape(3, 4) @ x[12:].reshape(4, 3),
    "steps in the value": lambda x: np.floor(x[::-1]) + x**2,
    "constant": lambda x: np.ones(3),
}
each_function = pytest.mark.parametrize("f", EXACT.values(), ids=list(EXACT))


def directions_used(tape):
    kind = assembly.Hessian if isinstance(tape, rd.HessianTape) else assembly.Jacobian
    matrix = kind(tape._path.graph, 1)
    return sum(colours.max() + 1 for _, colours in matrix._compression(matrix.pattern()).sweeps)


@each_function
def test_sparse_jacobian_and_its_pattern(f, executor, rng):
    tape = executor(rd.JacobianTape(f, rng.uniform(0.1, 0.9, N), sparse=True))
    point = rng.uniform(0.1, 0.9, N)
    expected, got = central_differences(f, point).reshape(-1, N), tape.jacobian(point)
    assert isinstance(got, scipy.sparse.csr_array) and got.has_canonical_format
    assert_close(got.toarray(), expected)
    assert tape.sparsity.dtype == bool
    assert np.array_equal(tape.sparsity.toarray(), expected != 0)


@each_function
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_either_mode_alone_gives_the_same_matrix(f, mode, rng):
    point = rng.uniform(0.1, 0.9, N)
    got = rd.JacobianTape(f, N, sparse=True, mode=mode).jacobian(point)
    assert_close(got.toarray(), central_differences(f, point).reshape(-1, N))


@each_function
def test_sparse_hessian_is_exactly_symmetric(f, executor, rng):
    def total(x):
        return np.sum(np.sin(f(x)))

    tape = executor(rd.HessianTape(total, rng.uniform(0.1, 0.9, N), sparse=True))
    point = rng.uniform(0.1, 0.9, N)
    got = tape.hessian(point).toarray()
    assert np.array_equal(got, got.T)
    assert_close(got, central_differences(lambda x: rd.gradient(total, x), point, 1e-4))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("case", all_cases().values(), ids=list(all_cases()))
def test_pattern_of_every_rule_holds_at_another_point(case, rng):
    tape = rd.JacobianTape(case.f, case.draw(rng), sparse=True)
    point = case.draw(rng)
    expected = central_differences(case.f, point, 1e-4).reshape(-1, point.size)
    assert_close(tape.jacobian(point).toarray(), expected)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_pattern_covers_both_arms_of_where(executor):
    def f(x):
        return np.where(x > 0, np.sqrt(x), x[::-1] ** 2)

    tape = executor(rd.JacobianTape(f, np.ones(4), sparse=True))
    assert np.array_equal(tape.sparsity.toarray(), np.eye(4) + np.eye(4)[::-1])
    point = np.array([-1.0, 4, -2, -3])
    assert_close(tape.jacobian(point).toarray(), central_differences(f, point))
    assert tape.stats.recordings == 1


def test_indices_that_arrive_at_run_time_may_reach_anything(executor):
    def f(x, index):
        out = x**2
        out[index] = 3 * x[index[::-1]]
        return out

    x = np.arange(1.0, 6)
    tape = executor(rd.JacobianTape(f, x, args=(np.array([0, 1]),), sparse=True))
    index = np.array([4, 2])
    assert_close(tape.jacobian(x, index).toarray(), central_differences(lambda x: f(x, index), x))


def test_out_is_filled_in_place_until_the_pattern_changes(executor):
    tape = executor(rd.JacobianTape(lambda x: x**2 if x[0] > 0 else x * x[0], 3, sparse=True))
    out = tape.jacobian(np.ones(3))
    data = out.data
    assert rd.jacobian_(out, tape, [1, 2, 3]) is out and out.data is data
    assert_close(out.toarray(), np.diag([2, 4, 6]))
    tape.jacobian([-1, 2, 3], out=out)
    assert_close(out.toarray(), [[-2, 0, 0], [2, -1, 0], [3, 0, -1]])


def test_changing_a_result_leaves_the_tape_alone(executor):
    tape = executor(rd.JacobianTape(np.square, 3, sparse=True))
    tape.jacobian([0, 0, 1]).eliminate_zeros()
    assert_close(tape.jacobian([1, 2, 3]).toarray(), np.diag([2, 4, 6]))


def test_several_inputs_give_sparse_blocks():
    x = {"a": np.array([1.0, 2.0]), "s": 3.0}
    blocks = rd.jacobian(lambda p: p["a"] ** 2 * p["s"], x, sparse=True)
    assert_close(blocks["a"].toarray(), np.diag([6, 12]))
    assert_close(blocks["s"].toarray(), [[1], [4]])
    blocks = rd.hessian(lambda p: np.sum(p["a"] ** 2) * p["s"], x, sparse=True)
    assert_close(blocks["s"]["a"].toarray(), [[2, 4]])
    assert blocks["s"]["s"].nnz == 0


def test_mistakes_are_named():
    x = np.ones(3)
    with pytest.raises(TypeError, match="csr_array"):
        rd.jacobian(np.sin, x, sparse=True, out=np.empty((3, 3)))
    with pytest.raises(ValueError, match=r"shape \(3, 3\)"):
        rd.jacobian(np.sin, x, sparse=True, out=scipy.sparse.csr_array((2, 3)))
    with pytest.raises(rd.LostDerivativeError, match="sparse=False"):
        rd.gradient(lambda x: rd.jacobian(np.sin, x, sparse=True).sum(), x)
    with pytest.raises(rd.ReverseDiffError, match="prepare"):
        rd.HessianTape(np.sum, 3).sparsity  # noqa: B018
    with pytest.raises(rd.TapeLimitError, match="far from sparse"):
        rd.jacobian(lambda x: x / np.sum(x), np.ones(50_000), sparse=True)


def test_a_pattern_that_has_stopped_growing_takes_no_more_room():
    rewards = np.cos(np.arange(1600.0) ** 2).reshape(40, 40)

    def f(x):
        values = x[:40]
        for _ in range(100):
            values = np.mean(np.sin(rewards + values + values[:, None]), axis=1) + values
        return np.concatenate([values, x[40:] ** 2])

    x = np.linspace(0, 1, 50)
    with rd.limits(dense_bytes=1 << 22):
        matrix = rd.jacobian(f, x, sparse=True)
    assert matrix.nnz == 40 * 40 + 10
    assert_close(matrix @ np.cos(x), central_differences(lambda t: f(x + t * np.cos(x)), 0, 1e-5))


def test_a_checkpoint_keeps_a_hessian_sparse():
    block = rd.checkpoint(lambda x: x[1:] * np.sin(x[:-1]))
    assert rd.hessian(lambda x: np.sum(block(x) ** 2), np.ones(50), sparse=True).nnz == 148


def test_a_dense_row_and_column_cost_a_sweep_each():
    x = np.linspace(1, 2, 50_000)
    tape = rd.JacobianTape(arrow, x, sparse=True)
    assert directions_used(tape) == 3
    assert_close(tape.jacobian(x) @ np.cos(x), tape.jvp(x, np.cos(x))[1], 1e-12)


def test_a_long_chain_with_a_hub_needs_four_sweeps():
    def f(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2) + np.sum(np.sin(x * x[7]))

    x = np.linspace(1, 2, 50_000)
    tape = rd.HessianTape(f, x, sparse=True)
    assert directions_used(tape) == 4
    assert_close(tape.hessian(x) @ np.cos(x), tape.hvp(x, np.cos(x)), 1e-12)


@settings(deadline=None, derandomize=True)
@given(arrays(bool, st.tuples(st.integers(1, 9), st.integers(1, 9))))
def test_no_row_has_two_columns_of_one_colour(mask):
    colours = colouring.colour_columns(Pattern(*np.nonzero(mask), mask.shape))
    assert all(len(set(colours[row])) == row.sum() for row in mask)


@settings(deadline=None, derandomize=True, max_examples=40)
@given(arrays(bool, (9, 9)))
def test_any_symmetric_pattern_is_recovered(mask):
    half = mask * np.arange(1.0, 82).reshape(9, 9)
    got = rd.hessian(lambda x: x @ (half @ x), np.ones(9), sparse=True)
    assert np.array_equal(got.toarray(), half + half.T)
    assert got.nnz == np.count_nonzero(mask | mask.T)


def test_a_matrix_stays_sparse_when_its_indices_change():
    order, x = np.arange(4), np.arange(1.0, 5)
    tape = rd.JacobianTape(lambda x: x[order] ** 2, x, sparse=True)
    for _ in range(3):
        order[:] = np.roll(order, 1)
        matrix = tape.jacobian(x)
        assert matrix.nnz == 4 and np.array_equal(matrix.toarray(), np.diag(2 * x)[order])
