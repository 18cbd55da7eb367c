"""What only compiled code does: threads, BLAS and LAPACK on larger operands, and its memory."""

import functools
import os

import numpy as np
import pytest
import scipy.linalg

import reversediff as rd
from reversediff.native import executor
from reversediff.native.ir.expressions import Buffer, Pool
from reversediff.native.ir.indices import Axis, Index
from reversediff.native.ir.statements import Kernel, Repeat, Store
from reversediff.native.lower import blas
from reversediff.native.schedule.arena import plan_arena
from reversediff.primitives.core import FLOAT
from tests.support import assert_close

GROUPS = np.arange(400_003) * 7 % 50
SORTED = np.sort(GROUPS[:3000])
GRID = np.linspace(0, 1, 701)
TABLE = np.sin(np.arange(7200.0)).reshape(80, 90) / 90
SHIFTED = scipy.linalg.toeplitz(np.cos(np.arange(12.0)), np.cos(np.arange(40.0) ** 2))
TRIANGLE = TABLE[:40, :40] + np.eye(40)
TALL = np.sin(np.arange(16 * 96 * 12 * 8.0)).reshape(-1, 12) / 40


def spread(x, size):
    return np.sin(x[:, None] * np.arange(size) + x[::-1, None]) + 3 * size * np.eye(len(x), size)


LARGE = {
    "stencil": (lambda x: np.sum(np.tanh(x[1:] - x[:-1]) * x[1:]), 400_003),
    "groups": (lambda x: np.sum(np.exp(x[GROUPS] * np.cos(np.arange(GROUPS.size)))), 50),
    "table": (lambda x: np.sum(np.max(np.sin(x[:, None] * GRID), axis=0) ** 2), 603),
    "layers by strips": (
        lambda x: np.sum(np.sin(np.tanh(np.sin(TALL @ spread(x, 12)) @ spread(x, 12).T / 99) @ x)),
        12,
    ),
    "product of views": (
        lambda x: np.sum(np.sin(spread(x, 40)[1:, ::-1].T @ spread(x, 30)[1:])),
        30,
    ),
    "stacked products": (
        lambda x: np.sum(np.sin(spread(x, 40).reshape(2, 20, 40) @ spread(x, 40))),
        40,
    ),
    "stacked solves": (
        lambda x: np.sum(np.linalg.solve(np.stack([spread(x, 9), spread(-x, 9)]), x)),
        9,
    ),
    "many right-hand sides": (
        lambda x: np.sum(np.sin(np.linalg.solve(spread(x, 9)[::-1], spread(x, 50)))),
        9,
    ),
    "stacked inverses": (
        lambda x: np.sum(
            np.sin(
                np.linalg.inv(np.stack([spread(x, 7)[::-1]] * 2) + TABLE[:5, :2, None, None] * x)
            )
        ),
        7,
    ),
    "wide triangular": (
        lambda x: np.sum(np.sin(scipy.linalg.solve_triangular(spread(x, 9), spread(x, 50)))),
        9,
    ),
    "shared factors": (
        lambda x: np.linalg.slogdet(a := spread(x, 25)[::-1])[1] + x @ np.linalg.solve(a.T, x),
        25,
    ),
    "determinants": (
        lambda x: sum(np.linalg.det(spread(x[:n], n)[::-1] / n / 3) for n in (3, 4, 7)),
        7,
    ),
    "triangular": (lambda x: np.sum(scipy.linalg.solve_triangular(spread(x, 9), x)), 9),
    "pivoting": (lambda x: np.multiply(*np.linalg.slogdet(spread(x, 7)[::-1])), 7),
    "tiny pivoting": (lambda x: np.sum(np.linalg.solve(spread(x, 4)[::-1], x)), 4),
    "product by BLAS": (lambda x: np.sum(np.sin(spread(x, 70)[1:].T @ spread(x, 60)[1:])), 50),
    "stacked products by BLAS": (
        lambda x: np.sum(
            np.sin(spread(x, 120).reshape(2, 60, 60)[:, 3:].mT @ spread(x, 55)[3:] / 99)
        ),
        60,
    ),
    "constant and its transpose": (
        lambda x: np.sum(np.sin(TABLE @ spread(x, 30)).T @ TABLE[:, ::-1] @ x),
        90,
    ),
    "rows": (lambda x: np.sum(np.sin(x.reshape(50, 9)[GROUPS[:500]] * x[:9])), 450),
    "columns": (lambda x: np.sum(np.sin(x.reshape(9, 50)[:, GROUPS[:500]]) * GRID[:500]), 450),
    "rows and columns": (
        lambda x: np.sum(spread(x, 50)[np.ix_(GROUPS[:21], SORTED[::99])] ** 2),
        50,
    ),
    "a long column from a view": (
        lambda x: np.sum(np.sin(x.reshape(10, 10)[:, :5].ravel()[GROUPS[:9001, None]])),
        100,
    ),
    "sorted groups": (lambda x: np.sum(np.sin(x[5:][SORTED] * np.cos(np.arange(3000)))), 60),
    "sorted rows": (lambda x: np.sum(np.sin(x.reshape(50, 3)[SORTED] * x[:3])), 150),
    "joined columns": (
        lambda x: np.sum(np.sin(np.diff(np.hstack([spread(x, 6), spread(-x, 7)]), axis=1))),
        30,
    ),
    "shifted rows": (
        lambda x: np.sum(
            np.sin(SHIFTED * x + (SHIFTED @ x)[:, None]).T @ np.cos(SHIFTED[:, ::-1] * x)
        ),
        40,
    ),
    "shifted rows in a loop": (
        lambda x: np.sum(functools.reduce(lambda y, row: np.sin(y[::-1] + row * x), SHIFTED, x)),
        40,
    ),
    "short running sums": (
        lambda x: np.sum(np.sin(np.cumsum(np.cumsum(spread(x, 8)[:, ::-1], axis=1)[:9], axis=0))),
        60,
    ),
    "constant triangle and its transpose": (
        lambda x: np.sum(
            np.sin(scipy.linalg.solve_triangular(TRIANGLE, x, lower=True))
            * scipy.linalg.solve_triangular(TRIANGLE.T, x)
        ),
        40,
    ),
    "heavy and short": (lambda x: np.sum(functools.reduce(np.power, [2 + x] + [x * x] * 14)), 3001),
    "integers": (lambda x: np.sum(x * ((9 * x).astype(int) // -2 + (9 * x).astype(int) % 4)), 40),
}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("f", "size"), LARGE.values(), ids=list(LARGE))
def test_agrees_with_numpy(f, size, dtype, rng, monkeypatch):
    monkeypatch.setattr(blas, "_LARGEST_OWN_PRODUCT", 0)
    recorded, point = rng.uniform(-1, 1, (2, size)).astype(dtype)
    value, gradient = rd.GradientTape(f, recorded, compile=True).value_and_gradient(point)
    tolerance = 1e-10 if dtype is np.float64 else 1e-4
    assert_close(value, f(point), tolerance)
    assert_close(gradient, rd.gradient(f, point), tolerance)


@pytest.mark.parametrize("seed", range(16))
def test_products_of_any_shape(seed):
    """Small whole numbers make every order of summing exact."""
    rng = np.random.default_rng(seed)
    rows, inner, columns = rng.choice([1, 2, 5, 7, 12, 13, 23, 37, 301, 1003], 3)
    a, b, weights = (
        rng.integers(-3, 4, s) * 1.0 for s in ((rows, inner), (inner, columns), (rows, columns))
    )
    tape = rd.GradientTape(lambda a, b: np.sum(weights * (a @ b)), (a + 1, b + 1), compile=True)
    value, (by_a, by_b) = tape.value_and_gradient((a, b))
    assert value == np.sum(weights * (a @ b))
    assert np.array_equal(by_a, weights @ b.T) and np.array_equal(by_b, a.T @ weights)


@pytest.mark.parametrize("shape", [(4, 300, 5), (3, 19, 14), (1, 5000, 7), (9, 40_000, 6)])
def test_thin_products_leave_nothing_of_the_last_call(shape, rng):
    """Their results are not cleared first, in a loop or out of one."""
    stack, rows, inner = shape
    a = rng.integers(-2, 3, shape) * 1.0

    def f(b):
        total = a @ b
        for _ in range(30 * (rows < 1000)):
            total = a @ total[:, :inner] % 5
        return total.sum(axis=1)

    recorded, *points = rng.integers(-2, 3, (3, stack, inner, 12)) * 1.0
    tape = rd.JacobianTape(f, recorded.shape, compile=True)
    for point in recorded, *points:
        assert np.array_equal(tape.value(point), f(point))


@pytest.mark.parametrize(
    "name", ["stencil", "groups", "table", "layers by strips", "heavy and short"]
)
def test_bits_do_not_depend_on_the_threads(name, rng, monkeypatch):
    f, size = LARGE[name]
    x, results = rng.uniform(-1, 1, size), []
    for threads in (1, 3):
        monkeypatch.setattr(executor, "thread_count", lambda threads=threads: threads)
        results.append(np.append(*rd.GradientTape(f, x, compile=True).value_and_gradient(x)))
    assert np.array_equal(*results)


def test_thread_settings_are_respected(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert executor.thread_count() == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fork_after_threads_have_run(rng):
    f, size = LARGE["stencil"]
    x = rng.uniform(-1, 1, size)
    tape = rd.GradientTape(f, x, compile=True)
    want = tape.gradient(x)
    if (child := os.fork()) == 0:
        os._exit(int(not np.array_equal(tape.gradient(x), want)))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("size", [2, 9])
@pytest.mark.parametrize("factorise", [np.linalg.inv, np.linalg.cholesky])
def test_a_failed_factorisation_raises(factorise, size):
    tape = rd.GradientTape(lambda x: factorise(np.diag(x)).sum(), np.ones(size), compile=True)
    with pytest.raises(np.linalg.LinAlgError):
        tape.gradient(np.arange(size, dtype=float))
    assert np.isfinite(tape.gradient(np.full(size, 2.0))).all()


@pytest.mark.parametrize("bad", [40, -41, 2**62, -(2**63)])
def test_an_index_out_of_range_raises(bad):
    x, index = np.ones(40), np.arange(30)
    tape = rd.GradientTape(lambda x, i: np.sum(x[i] ** 2), x, (index,), compile=True)
    with pytest.raises(IndexError):
        tape.gradient(x, np.append(index[1:], bad))
    assert_close(tape.gradient(x, index - 30), 2.0 * (np.arange(40) >= 10))


@pytest.mark.parametrize(("g", "arrays"), [(np.square, 0), (np.exp, 1), (np.tanh, 2)])
def test_a_stencil_stores_only_what_is_costly_to_compute_again(g, arrays):
    """The slope of tanh takes an exponential of its own, which keeps its digits in the tails."""
    x = np.ones(400_003)
    tape = rd.GradientTape(lambda x: np.sum(g(x[1:] - x[:-1]) * x[1:]), x, compile=True)
    assert tape.stats.bytes <= x.nbytes * (arrays + 0.1)


@pytest.mark.parametrize("is_parallel", [False, True])
def test_buffers_share_memory_only_if_no_other_thread_is_using_it(is_parallel):
    zero, buffers = Pool().constant(0, FLOAT), [Buffer(1000, FLOAT), Buffer(1000, FLOAT)]
    body = [Kernel([axis := Axis(1000)], [Store(b, Index.of(axis), zero)]) for b in buffers]
    assert plan_arena([Repeat(Axis(4), body, is_parallel)]).size == 8000 * (1 + is_parallel)
