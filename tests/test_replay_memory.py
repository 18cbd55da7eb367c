"""What a replay allocates and holds, in bytes."""

import numpy as np
import pytest
import scipy.linalg

import reversediff as rd
from benchmarks.workloads import WORKLOADS
from tests.pitfalls.support import peak_bytes
from tests.support import EXECUTORS, assert_close

# Room for Python's objects and NumPy's iterators. Each array below is several times larger.
BOOKKEEPING = 20_000

N = 160
_draw = np.random.default_rng(1)
WEIGHTS = _draw.uniform(0.5, 1.5, (N, N))
PLACES = _draw.integers(N, size=(N, N))


def allocated(tape, x):
    out = np.empty_like(x)

    def calls():
        tape.gradient(x, out=out)
        tape.value_and_gradient(x, out=out)

    calls()
    return peak_bytes(calls)


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_allocates_no_array(name, executor):
    f, x, _ = WORKLOADS[name]()
    assert allocated(executor(rd.GradientTape(f, x)), x) < BOOKKEEPING


def test_a_guard_costs_no_copy_of_the_gradient(executor):
    x = np.ones(N * N)
    tape = rd.GradientTape(lambda x: np.sum(x**2) if x[0] > 0 else x[0], x)
    assert allocated(executor(tape), x) < BOOKKEEPING


def test_rosenbrock_vector_holds_at_most_three_times_its_input(executor):
    f, x, _ = WORKLOADS["rosenbrock_vector"]()
    tape, out = executor(rd.GradientTape(f, x[::-1], compile=False)), np.empty_like(x)
    # Loading numba is no part of this tape's memory.
    executor(rd.GradientTape(f, x[:9])).gradient(x[:9])
    assert peak_bytes(lambda: tape.gradient(x, out=out)) <= 3 * x.nbytes
    assert tape.stats.bytes <= 3 * x.nbytes


def test_arrays_of_nearly_one_size_share_their_memory():
    def f(x):
        for _ in range(8):
            x = np.cumsum(x[1:]) / 1000
        return x[-1]

    x = np.ones(2**14)
    tape = rd.GradientTape(f, x, compile=False)
    assert_close(tape.value(x), f(x))
    assert tape.stats.bytes <= 3.1 * x.nbytes


def square(a):
    return a / N + 2 * np.eye(N)


def small_squares(a):
    return a.reshape(-1, 5, 5) / 5 + 3 * np.eye(5)


def assigned(a):
    b = a * 2
    b[PLACES, PLACES.T] = a.T
    return b


def accumulated(a):
    b = a * 2
    np.add.at(b, (PLACES, PLACES.T), a[0])
    return b


OPERATIONS = {
    "cumsum": lambda a: np.cumsum(a.T, axis=1),
    "gather": lambda a: a[PLACES, PLACES.T],
    "gather at computed places": lambda a: a[0][(a * 9).astype(int) - 20],
    "scatter": assigned,
    "scatter_add": accumulated,
    "reductions": lambda a: a.max(0) * a.min(1) * a.std(0) * a.prod(1) ** (1 / N),
    "sums of short rows": lambda a: a.reshape(-1, 4)[:, 1:].sum(1),
    "where": lambda a: np.where(a > 1, a, a**2),
    "where on numbers": lambda a: np.where(np.floor(a), a, a**2),
    "where around a NaN": lambda a: np.where(a > 1, np.sqrt(a - 1), 0),
    "product around a NaN": lambda a: np.where(WEIGHTS > 1, np.sqrt(a @ a * (WEIGHTS - 1)), 0),
    "strided product": lambda a: a[:, ::-2] @ a[::2],
    "single precision": lambda a: a.astype(np.float32) * WEIGHTS,
    "solve": lambda a: np.linalg.solve(square(a), WEIGHTS),
    "solves": lambda a: np.linalg.solve(small_squares(a), small_squares(a).mT),
    "inverse": lambda a: np.linalg.inv(square(a)),
    "triangular solve": lambda a: scipy.linalg.solve_triangular(square(a), WEIGHTS),
    "determinant": lambda a: np.linalg.det(square(a) / 2),
    "log determinant": lambda a: np.linalg.slogdet(square(a))[1],
    "cholesky": lambda a: np.linalg.cholesky(square(a)),
    "choleskys": lambda a: np.linalg.cholesky(small_squares(a)),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_allocates_no_array(name, executor, rng):
    def f(x):
        return np.sum(OPERATIONS[name](x * WEIGHTS) ** 3)

    recorded, x = rng.uniform(0.9, 1.1, (2, N))
    tape = executor(rd.GradientTape(f, recorded))
    assert allocated(tape, x) < BOOKKEEPING
    assert_close(tape.gradient(x), rd.gradient(f, x), 1e-6)


@pytest.mark.parametrize("tier", ["numpy", "kernels"])
@pytest.mark.parametrize(
    "operation",
    [
        lambda a: np.linalg.solve(a, np.ones(2)),
        lambda a: np.linalg.solve(np.stack([a + 1, a]), np.ones((2, 1))),
        lambda a: scipy.linalg.solve_triangular(a, np.array([1.0, 0.0])),
        lambda a: scipy.linalg.solve_triangular(a.T, np.zeros((2, 3)), lower=True),
        np.linalg.cholesky,
    ],
)
def test_a_singular_matrix_still_raises(operation, tier):
    tape = EXECUTORS[tier](rd.GradientTape(lambda a: np.sum(operation(a)), np.eye(2)))
    tape.gradient(2 * np.eye(2))
    with pytest.raises(np.linalg.LinAlgError):
        tape.gradient(np.diag([1.0, 0.0]))
