"""An entry must refuse whatever differs from the call that it was written for."""

import pickle
import sys
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import reversediff as rd
from tests.pitfalls.support import in_threads
from tests.support import assert_close, central_differences

X, A = np.array([1.0, 2.0, 3.0]), np.arange(9.0).reshape(3, 3)


def warmed(call):
    for _ in range(12):
        call()


def unaligned(array):
    moved = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), 1)
    moved[...] = array
    return moved


LIKE = {
    "swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "unaligned": unaligned,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "unpickled": lambda a: pickle.loads(pickle.dumps(a)),
    "float32": lambda a: a.astype(np.float32),
    "int": lambda a: a.astype(int),
}


@pytest.mark.parametrize("like", LIKE.values(), ids=list(LIKE))
def test_the_same_numbers_laid_out_otherwise(like):
    data = SimpleNamespace(matrix=A.copy())
    tape = rd.GradientTape(lambda x, a: x @ (a + data.matrix) @ x, X, (A,), compile=True)
    for x, a, data.matrix in (like(X), A, A), (X, like(A), A), (X, A, like(A)), (X, A, like(A.T)):
        expected = (a + data.matrix + a.T + data.matrix.T) @ x
        warmed(lambda x=x, a=a, expected=expected: assert_close(tape.gradient(x, a), expected))


def test_the_same_bytes_with_another_meaning():
    data = SimpleNamespace(matrix=A.copy())
    tape = rd.GradientTape(lambda x: np.sum(data.matrix[:1] * x[0]), X, compile=True)
    for change in np.transpose, np.ravel, lambda a: a.view(np.int64), lambda a: a.reshape(1, 9):
        tape.reset()
        data.matrix = A.copy()
        warmed(lambda: tape.gradient(X))
        data.matrix = change(data.matrix)
        assert_close(tape.gradient(X)[0], float(np.sum(data.matrix[:1])))


def changing_function():
    """A function that reads a global function, a global array, and a number in a cell."""
    names = {"bend": np.sin, "weights": X.copy(), "total": np.sum}
    exec("def make(rate): return lambda x: total(bend(rate * x) * weights)", names)
    return names["make"](0.5)


CHANGES = {
    "a global": lambda f: f.__globals__.update(bend=np.cos),
    "an element": lambda f: f.__globals__["weights"].put(2, 7.0),
    "a list for an array": lambda f: f.__globals__.update(weights=[3.0, 1.0, 2.0]),
    "an equal array with gaps": lambda f: f.__globals__.update(weights=LIKE["strided"](X)),
    "a cell": lambda f: setattr(f.__closure__[0], "cell_contents", 0.75),
    "an equal number": lambda f: setattr(f.__closure__[0], "cell_contents", float("0.5")),
    "the code": lambda f: setattr(f, "__code__", (lambda k: lambda x: k * x @ x)(0).__code__),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=list(CHANGES))
def test_a_change_to_what_the_function_reads(change):
    tape = rd.GradientTape(f := changing_function(), X, compile=True)
    warmed(lambda: tape.gradient(X))
    change(f)
    assert_close(tape.gradient(X), central_differences(f, X))


def test_a_name_that_has_gone():
    for remove in (
        lambda f: f.__globals__.pop("weights"),
        lambda f: delattr(f.__closure__[0], "cell_contents"),
    ):
        tape = rd.GradientTape(f := changing_function(), X, compile=True)
        warmed(partial(tape.gradient, X))
        remove(f)
        with pytest.raises(NameError):
            tape.gradient(X)


def test_out_may_be_an_input_or_overlap_one():
    tape = rd.GradientTape(lambda x, a: x @ a @ x, X, (A,), compile=True)
    warmed(lambda: tape.gradient(X, A, out=np.empty(3)))
    expected, x, a, both = (A + A.T) @ X, X.copy(), A.copy(), np.append(X, 0)
    assert_close(tape.gradient(x, A, out=x), expected)
    warmed(lambda: tape.gradient(X, A, out=np.empty(3)))
    assert_close(tape.gradient(X, a, out=a[0]), expected)
    warmed(lambda: tape.gradient(X, A, out=np.empty(3)))
    assert_close(tape.gradient(both[:3], A, out=both[1:]), expected)


def test_an_unfit_out_or_v_is_refused():
    tape = rd.HessianTape(lambda x: np.sum(x**3), X, compile=True)
    warmed(lambda: (tape.gradient(X, out=np.empty(3)), tape.hvp(X, X)))
    for out in np.empty(4), np.empty(3, int), np.broadcast_to(0.0, 3), 0.0:
        with pytest.raises((TypeError, ValueError)):
            tape.gradient(X, out=out)
    for v in None, X[:2], 1.0:
        with pytest.raises((TypeError, ValueError)):
            tape.hvp(X, v)
    assert_close(tape.hvp(X, (1.0, 0, 0)), [6, 0, 0])


@dataclass
class Line:
    slope: float
    power: int
    options: object


def test_settings_are_tested_and_passed_through():
    fast = rd.compile(rd.grad(lambda m, k=1: k * m.options.scale * m.slope**m.power))
    for power, scale, k in (2, 1.0, 1), (3, 1.0, 1), (3, 2.0, 1), (3, 2.0, True), (3, 5.0, 2):
        for slope in range(12):
            options = SimpleNamespace(scale=scale)
            found = fast(Line(float(slope), power, options), k=k)
            assert found.options is options and found.power == power
            assert found.slope == k * scale * power * slope ** (power - 1)


def test_each_kind_of_result_is_new_and_right():
    def f(x):
        flags = {"above": x[0] > 0, "large": x[0] > 5, "always": np.True_, "name": "fit"}
        return x.astype(np.float32).sum(), np.argmax(x), x, x, np.zeros(2), 1.5, flags

    def g(x):
        return f(x)[:-1]

    for function in f, g:
        fast, kept = rd.compile(function), []
        for step in range(-4, 12):
            kept.append((fast(X * step), function(X * step)))
        for found, expected in kept:
            np.testing.assert_equal(found, expected)
            assert np.asarray(found[0]).dtype == np.float32


def test_a_labelled_gradient_beside_an_aux():
    fast = rd.compile(
        rd.value_and_grad(lambda s: ((s**2).sum(), {"first": s.iloc[0]}), has_aux=True)
    )
    for step in range(1, 14):
        (_, aux), gradient = fast(pd.Series(step * X))
        assert_close(np.asarray(gradient), 2 * step * X)
        assert aux["first"] == step


def test_empty_inputs():
    tape = rd.GradientTape(lambda x, y: np.sum(x) + y @ y, (np.empty(0), X), compile=True)
    warmed(lambda: assert_close(tape.gradient((np.empty(0), X))[1], 2 * X))


def test_threads_share_an_entry():
    weights = np.linspace(1, 2, 300_000)
    tape = rd.GradientTape(lambda x: np.sum(np.sin(x[0] * weights)), np.ones(1), compile=True)
    warmed(lambda: tape.gradient(np.ones(1)))

    def work(k):
        for _ in range(10):
            assert_close(
                tape.gradient(np.full(1, k + 0.5)), [weights @ np.cos((k + 0.5) * weights)]
            )

    in_threads(work)


def test_reference_counts_are_kept():
    tape = rd.GradientTape(lambda x: x @ A @ x, X, compile=True)
    warmed(lambda: tape.gradient(X))
    entry, short = tape._cache.entries["gradient"], X[:2].copy()
    before = [sys.getrefcount(x) for x in (None, True, X)]
    for _ in range(1000):
        assert entry(X, (), None) is not None and entry(short, (), None) is None
    assert np.allclose([sys.getrefcount(x) for x in (None, True, X)], before, rtol=0, atol=100)
