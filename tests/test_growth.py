"""Long loops, long chains and deep nests must cost what they need, or meet a stated limit."""

import gc
import itertools
import re
import tracemalloc

import numpy as np
import pytest
import scipy.linalg
from scipy import sparse

import reversediff as rd
from reversediff import bounds
from reversediff.graph.loops import all_nodes
from reversediff.native.llvm import jit
from reversediff.native.llvm.long_blocks import LONGEST_BLOCK
from tests.support import assert_close, central_differences

N = 10_000


def traced_bytes(work):
    """What `work` leaves allocated, and its peak, with no help from the collector."""
    gc.disable()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()


BAND = sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(N, N)).tocsr()


def nearly_ones(k):
    weights = np.linspace(1, 1, N)
    weights[1 + k % 3] = 0.5
    return weights


STEPS = {
    "sparse matrix": lambda u, k: u + 0.1 * (BAND @ u),
    "transposed sparse matrix": lambda u, k: u + 0.1 * (u @ BAND),
    "constants that differ in one place": lambda u, k: u * nearly_ones(k),
    "abs": lambda u, k: 0.5 * u if np.max(np.abs(u)) < 1e9 else u,
    "abs of an element": lambda u, k: 0.5 * u if abs(u[0]) < 1e9 else u,
    "norms": lambda u, k: 0.5 * u if np.linalg.norm(u[:, None], axis=1)[0] < 1e9 else u,
    "scaled norm": lambda u, k: 0.5 * u if scipy.linalg.norm(u) < 1e9 else u,
}


@pytest.mark.parametrize("name", STEPS)
def test_a_recording_keeps_no_array_for_each_step(name):
    def peak(steps):
        def f(u):
            for k in range(steps):
                u = STEPS[name](u, k)
            return u.sum()

        return traced_bytes(lambda: rd.GradientTape(f, np.ones(N), compile=False))[1]

    peak(2)
    assert peak(106) - peak(6) < 100 * 8 * N / 4


def test_steps_that_choose_among_a_few_sparse_matrices(executor, rng):
    matrices = [0.1 * BAND, (0.2 * BAND)[::-1]]
    choices, u = rng.integers(0, 2, 40), rng.normal(size=N)

    def f(u):
        for k in choices:
            u = u + matrices[k] @ u
        return u[:2]

    expected = np.eye(2, N)
    for k in choices[::-1]:
        expected = expected + expected @ matrices[k]
    tape = executor(rd.JacobianTape(f, np.ones(N), mode="reverse"))
    assert_close(tape.jacobian(u), expected)
    constants = [node for node, _ in all_nodes(tape._path.graph) if node.is_constant]
    assert max(node.size for node in constants) <= 2 * BAND.nnz


def test_constants_that_look_alike_are_told_apart(executor):
    def f(u):
        for k in range(7):
            u = u * nearly_ones(k)
        return u.sum()

    found = executor(rd.GradientTape(f, N)).gradient(np.ones(N))
    assert found[:5].tolist() == [1, 0.125, 0.25, 0.25, 1]


@pytest.mark.parametrize(
    "length", [np.abs, lambda x: np.linalg.norm(x[:, None], axis=1), scipy.linalg.norm]
)
def test_a_branch_may_test_a_square_whose_argument_was_dropped(length, executor):
    def f(x):
        total = np.sum(length(x) ** 2) + np.ravel(length(x))[0] ** 2 * 0
        return 3 * total if total > 10 else total

    tape = executor(rd.HessianTape(f, np.array([0.0, -4.0])))
    assert_close(tape.hessian(np.array([0.0, -5.0])), 6 * np.eye(2))
    assert tape.stats.recordings == 1
    assert_close(tape.hessian(np.zeros(2)), 2 * np.eye(2))


def forced(u):
    for k in range(20):
        u = u + np.sin(u) * np.linspace(0, k, N)
    return u.sum()


W = rd.Param(np.ones(N))
RUNS = {
    "differentiate": lambda x: rd.differentiate(forced, W).backward(),
    "gradient": lambda x: rd.gradient(forced, x),
    "vjp": lambda x: rd.vjp(forced, x)[1](1.0),
    "jvp": lambda x: rd.jvp(forced, x, x),
    "hvp": lambda x: rd.hvp(forced, x, x),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_is_freed_without_the_collector(name):
    x = np.ones(N)
    RUNS[name](x)
    assert traced_bytes(lambda: RUNS[name](x))[0] < x.nbytes


@pytest.mark.parametrize("steps", [16, 27])
def test_a_loop_in_segments_has_the_same_derivatives(steps, executor, rng):
    data = rng.normal(size=(steps, 130))

    def f(x):
        u, total, seen = np.ones(130) * x[0], 0.0, []
        for row in data:
            u = np.sin(u * x[1]) + row * x[2]
            total = total + np.sum(u**2)
            seen.append(u[3])
        return total + np.array(seen) @ np.arange(steps)

    x = np.array([0.3, 0.8, 0.2])
    with rd.limits(dense_bytes=1000):
        tape = executor(rd.HessianTape(f, x + 0.1))
        _, gradient, hessian = tape.value_gradient_and_hessian(x)
        third = rd.jacobian(lambda x: rd.hvp(f, x, np.ones(3)), x) if steps == 27 else None
    assert_close(gradient, central_differences(f, x))
    assert_close(hessian, rd.hessian(f, x), 1e-11)
    if third is not None:
        assert_close(third, rd.jacobian(lambda x: rd.hvp(f, x, np.ones(3)), x), 1e-11)


def decayed(u):
    for _ in range(400):
        u = u - 1e-3 * u * u
    return np.sum(u)


def test_a_long_history_is_recomputed_rather_than_stored(executor):
    u = np.ones(N)
    with rd.limits(dense_bytes=2**20):
        tape = executor(rd.GradientTape(decayed, u))
        found = tape.gradient(u)
    assert_close(found[:1], central_differences(decayed, u[:1]))
    assert tape.stats.bytes < 100 * u.nbytes


def test_a_program_too_large_for_the_machine_is_refused(executor, monkeypatch):
    monkeypatch.setattr(bounds, "_installed_memory", lambda: 2**20)
    with pytest.raises(rd.TapeLimitError, match=r"(?s)test_growth.py.*checkpoint"):
        executor(rd.GradientTape(decayed, N)).gradient(np.ones(N))


def test_a_long_chain_of_views_compiles(rng):
    turns = rng.integers(0, 3, 400)

    def f(x):
        y = np.exp(x)
        for turn in turns:
            y = y.T.reshape(6, 7) if turn else y[::-1].reshape(7, 6).T
        return y[2, 3]

    x = rng.normal(size=(6, 7))
    expected = np.where(np.exp(x) == f(x), f(x), 0)
    assert_close(rd.GradientTape(f, x, compile=True).gradient(x), expected)


@pytest.mark.parametrize(
    "wrap", [rd.subtape, rd.checkpoint, lambda f: lambda x: rd.gradient(lambda y: f(x) * y, 1.0)]
)
def test_nesting_works_until_a_stated_limit(wrap):
    def nested(depth):
        f = np.sin
        for _ in range(depth):
            f = wrap(lambda x, f=f: f(x) + x)
        return f

    assert rd.gradient(nested(30), 0.0) == 31
    with pytest.raises(rd.TapeLimitError, match="setrecursionlimit"):
        rd.gradient(nested(300), 0.0)


def neighbours(p):
    leaves = list(p.values())
    return sum(np.sum(a) ** 2 * np.sum(b) for a, b in itertools.pairwise(leaves))


@pytest.mark.parametrize("sparse", [False, True])
def test_a_hessian_is_one_matrix_however_many_inputs_there_are(sparse, executor):
    shapes = [(), (2,), (0,), (1, 2)] * 3
    x = {k: np.full(shape, k, "fd"[k % 3 == 0]) for k, shape in enumerate(shapes)}
    tape = executor(
        rd.HessianTape(neighbours, {k: 2 * leaf for k, leaf in x.items()}, sparse=sparse)
    )
    found = tape.hessian(x)
    for i, j in itertools.product(x, x):
        entry = (
            2 * np.sum(x.get(i + 1, 0)) if i == j else 2 * np.sum(x[min(i, j)]) * (abs(i - j) == 1)
        )
        shape = (x[i].size, x[j].size) if sparse else shapes[i] + shapes[j]
        block = found[i][j].toarray() if sparse else found[i][j]
        assert_close(block, np.full(shape, entry))
        assert block.dtype == np.result_type(x[i], x[j])
    (program,) = tape._path.programs.values()
    assert len(program.output_specs) == 1 + len(x) + (3 if sparse else 1)


def test_long_straight_code_is_compiled_in_short_blocks(monkeypatch):
    texts, parse = [], jit.llvm.parse_assembly
    monkeypatch.setattr(jit.llvm, "parse_assembly", lambda *a: texts.append(a[0]) or parse(*a))
    x = {k: np.float64(k) for k in range(150)}
    found = rd.GradientTape(neighbours, x, compile=True).gradient(x)
    assert list(found.values())[1:-1] == [2 * k * (k + 1) + (k - 1) ** 2 for k in range(1, 149)]
    lengths = [block.count("\n") for block in re.split("[:{]\n", max(texts, key=len))]
    assert sum(lengths) > 3 * LONGEST_BLOCK and max(lengths) < LONGEST_BLOCK + 10


def test_all_recordings_share_one_copy_of_data_that_has_not_changed():
    data, settings, tapes = np.linspace(0, 1, 1_000_000), {"power": 2}, []

    def f(x):
        return np.sum(x[0] * data) ** settings["power"]

    def record_five():
        tape = rd.GradientTape(f, (1,), compile=False)
        for settings["power"] in range(2, 7):
            tape._cache.record(tape._call(np.ones(1), ()), 1)
        tapes.append(tape)

    assert traced_bytes(record_five)[0] < 1.5 * data.nbytes
