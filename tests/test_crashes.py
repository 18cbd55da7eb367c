"""Uses that could take the interpreter down with them."""

import gc
import pickle

import numba
import numpy as np
import pytest

import reversediff as rd
from reversediff.native import rows
from tests.processes import run_alone
from tests.support import assert_close, central_differences


def test_bincount_with_more_groups_than_were_recorded(executor):
    tape = executor(rd.GradientTape(lambda x, k: np.sum(np.bincount(k, weights=x) ** 2), 6))
    assert tape.gradient(np.ones(6), np.array([0, 1, 2, 0, 1, 2])).tolist() == [4] * 6
    found = tape.gradient(np.ones(6), np.array([0, 1, 2, 0, 1, 1_000_000]))
    assert found.tolist() == [4, 4, 2, 4, 4, 2]
    with pytest.raises(ValueError, match="negative"):
        tape.gradient(np.ones(6), np.array([0, 1, 2, 0, 1, -(2**40)]))


def test_histogram_with_edges_that_no_longer_increase(executor):
    def f(x, edges):
        return np.sum(np.histogram(np.ones(40), edges, weights=x)[0] ** 2)

    tape = executor(rd.GradientTape(f, 40))
    assert_close(tape.gradient(np.ones(40), np.array([0.0, 2.0, 3.0])), np.full(40, 80))
    with pytest.raises(ValueError, match="increase"):
        tape.gradient(np.ones(40), np.array([3.0, 2.0, 1.0]))


AT_A_COMPUTED_PLACE = {
    "insert": lambda x, k: np.insert(x, k, 5.0),
    "insert several": lambda x, k: np.insert(x, [k, 0], 5.0),
    "repeat": lambda x, k: np.repeat(x, k),
    "roll": lambda x, k: np.roll(x, k),
    "tile": lambda x, k: np.tile(x, k),
    "pad": lambda x, k: np.pad(x, k, "wrap"),
    "split": lambda x, k: np.array_split(x, k)[0],
}


@pytest.mark.parametrize("name", AT_A_COMPUTED_PLACE)
def test_a_computed_integer_may_decide_an_arrangement(name, executor):
    def f(x):
        moved = AT_A_COMPUTED_PLACE[name](x, np.argmax(x))
        return moved @ np.arange(len(moved))

    tape = executor(rd.GradientTape(f, np.array([1.0, 5.0, 3.0])))
    for x in np.array([[1.0, 5.0, 3.0], [1.0, 3.0, 5.0]]):
        assert_close(tape.gradient(x), [f(x + unit) - f(x) for unit in np.eye(3)])


def test_the_loop_over_rows_outlives_its_place_in_the_cache(monkeypatch):
    """Threads that make their first batches at once each compile it, and one copy is kept."""
    uncached = rows._each_row.__wrapped__
    monkeypatch.setattr(rows, "_each_row", lambda: (uncached(), gc.collect())[0])
    tape = rd.GradientTape(lambda x: x @ x, 3, compile=True)
    assert np.all(tape.batch(np.ones((5, 3)))[1] == 2)


def test_a_comprehension_may_run_over_an_iterator_that_can_be_called():
    source = """
        class Batches:
            items = iter([2.0, 3.0])
            __iter__ = lambda self: self
            __call__ = __next__ = lambda self: next(self.items)

        print(rd.gradient(lambda x: sum(x * b for b in Batches()), 1.0))
    """
    assert run_alone(source) == "5.0"


def test_a_thread_may_outlive_the_main_one():
    source = """
        import threading
        from reversediff.engine.programs import Tier

        def work():
            threading.main_thread().join()
            for policy in Tier:
                tape = rd.GradientTape(lambda x: np.linalg.slogdet(np.diag(x))[1], np.ones(6))
                tape._cache = tape._cache.with_compile(policy)
                print(tape.batch(np.ones((2, 6)))[1].sum())

        threading.Thread(target=work).start()
    """
    assert run_alone(source).split() == ["12.0"] * 3


def test_compiled_solvers_are_not_handed_a_derivative_inside_an_object():
    """SciPy's LSODA corrupts memory when its first state cannot be made an array."""
    source = """
        import gc, pytest
        from scipy.integrate import ode, solve_ivp

        def by_function(p):
            return solve_ivp(lambda t, u: -u, (0, 1), [p[0]], method="LSODA").y[0, -1]

        def by_object(p):
            return ode(lambda t, u: -u).set_integrator("lsoda").set_initial_value(p).integrate(1)[0]

        for _ in range(4):
            assert np.allclose(rd.gradient(by_function, np.ones(1)), np.exp(-1), rtol=1e-4)
            with pytest.raises(rd.MissingRuleError, match="scipy.integrate"):
                rd.gradient(by_object, np.ones(1))
            gc.collect()
        print("alive")
    """
    assert run_alone(source) == "alive"


@pytest.fixture(scope="module")
def native():
    return rd.compile(rd.GradientTape(lambda x: x @ x, np.ones(3))).native


def test_native_refuses_an_out_that_it_cannot_fill(native):
    frozen = np.zeros(3)
    frozen.flags.writeable = False
    for out in frozen, np.zeros(3, int):
        with pytest.raises(numba.TypingError, match="writeable array of floats"):
            native(np.ones(3), out)
        assert not out.any()
    with pytest.raises(ValueError, match="shape"):
        native(np.ones(3), np.zeros(2))


def test_native_may_overwrite_its_input(native):
    x = np.arange(3.0)
    assert native(x, x) == 5 and x.tolist() == [0, 2, 4]


def test_native_tries_the_next_path_when_a_primitive_raises():
    def f(x):
        try:
            return np.linalg.svd(np.diag(x), compute_uv=False).sum()
        except np.linalg.LinAlgError:
            return 3 * x[0]

    tape, odd, out = rd.GradientTape(f, np.ones(2), compile=True), np.array([1, np.nan]), np.ones(2)
    for x in odd, np.array([1.0, 2.0]):
        tape.gradient(x)
    assert tape.native(odd, out) == 3 and out.tolist() == [3, 0]


def test_no_address_reaches_another_process(native, tmp_path):
    sent = pickle.dumps(native)
    assert pickle.loads(sent) is native
    source = f"""
        import numba, pickle, warnings
        native = rd.compile(rd.GradientTape(lambda x: x @ x, np.ones(3))).native

        @numba.njit(cache=True)
        def slope(x):
            out = np.empty_like(x)
            native(x, out)
            return out

        print(slope(np.arange(3.0)))
        try:
            pickle.loads({sent!r})
        except rd.ReverseDiffError as error:
            print(error)
    """
    printed = run_alone(source, tmp_path, NUMBA_CACHE_DIR=str(tmp_path))
    assert printed.startswith("[0. 2. 4.]") and "Send the tape instead" in printed
    assert not list(tmp_path.rglob("*.nbc"))


def test_a_masked_loop_whose_mask_divides_by_zero(executor):
    def f(x):
        s, n = x[0], np.int64(2)
        for _ in range(400):
            step = np.sqrt(np.sqrt(np.sqrt(s * s + 1) / x[1] + 2) / x[0] + 3) / (s + 5)
            with np.errstate(divide="ignore"):
                is_due = (n == 0) | (7 // n == 0)
            s, n = np.where(is_due, step, s), np.where(is_due, n + 5 + (step > 3), n - 1)
        return s

    x = np.array([0.3, 2.1])
    assert_close(executor(rd.GradientTape(f, x + 0.1)).gradient(x), central_differences(f, x), 1e-6)
