"""Sorts, `eigh`, `svd` and `qr` in native code, against NumPy and SciPy themselves."""

from functools import partial

import numpy as np
import pytest
import scipy.linalg

import reversediff as rd
from reversediff.functions.scipy import linalg as followed
from reversediff.graph.nodes import trace
from reversediff.native.executor import Native
from reversediff.native.ir.statements import Callback, nested
from reversediff.native.lower import decompositions
from reversediff.native.lower.lowering import lower
from reversediff.primitives.core import Spec
from reversediff.primitives.guards import GuardFailed
from tests.pitfalls.support import peak_bytes
from tests.support import assert_close, central_differences


def natively(f, *examples):
    """`f` as native code that has no callback."""
    graph = trace(f, [Spec(x.shape, x.dtype) for x in examples])
    assert not any(isinstance(each, Callback) for each in nested(lower(graph).statements))
    native = Native(graph)

    def run(*inputs):
        outputs = [np.empty(*node.spec) for node in graph.outputs]
        native.run(inputs, outputs)
        return outputs

    return run


def argsorts(*arrays):
    return [np.argsort(x, axis, kind="stable") for x in arrays for axis in range(x.ndim)]


@pytest.mark.parametrize("shape", [(1,), (2, 5), (24, 25, 3), (30_000,)])
def test_a_sort_has_numpys_order(shape, rng):
    size = np.prod(shape)
    odd = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, -5e-324, 1.0, -1e308]
    patterns = rng.integers(-(2**63), 2**63, size)
    run = natively(argsorts, np.zeros(shape))
    for values in (
        rng.normal(size=size),
        rng.choice(odd, size),
        np.arange(size) / 3,
        np.arange(size) / -3,
        -(np.arange(size) // 3.0),
        patterns.view(float),
        # Crowds within crowds, which are dealt as often as any can be.
        (patterns >> rng.integers(64, size=size)).view(float),
    ):
        x = values.reshape(shape)
        np.testing.assert_equal(run(x), argsorts(x))


def test_a_sort_takes_every_kind_of_number(rng):
    patterns = rng.integers(2**64, size=200, dtype=np.uint64)
    kinds = np.uint64, np.int64, np.uint8, np.int16, np.float32
    arrays = [*map(patterns.view, kinds), patterns % 3 == 0]
    np.testing.assert_equal(natively(argsorts, *arrays)(*arrays), argsorts(*arrays))


def every_factor(square, tall, wide):
    svd = partial(np.linalg.svd, full_matrices=False)
    results = [np.linalg.eigh(square), np.linalg.eigh(square, "U"), svd(square), svd(tall)]
    results += [svd(wide), np.linalg.qr(square), np.linalg.qr(tall), np.linalg.qr(wide)]
    return [factor for result in results for factor in result]


def by_every_driver(a):
    options = [{"driver": name} for name in ("ev", "evd", "evr", "evx")] + [{"lower": False}]
    options += [{"driver": name, "subset_by_index": (1, 2)} for name in ("evr", "evx")]
    linalg = scipy.linalg if isinstance(a, np.ndarray) else followed
    return [factor for each in options for factor in linalg.eigh(a, check_finite=False, **each)]


@pytest.mark.parametrize(
    ("f", "shapes", "dtype"),
    [
        (every_factor, [(1, 1), (3, 2), (1, 4)], np.float64),
        (every_factor, [(40, 40), (90, 35), (2, 1, 30, 33)], np.float64),
        (every_factor, [(2, 3, 4, 4), (5, 9, 2), (3, 7)], np.float32),
        (by_every_driver, [(40, 40)], np.float64),
        (by_every_driver, [(4, 4)], np.float32),
    ],
)
def test_factors_have_the_signs_of_the_originals(f, shapes, dtype, rng):
    arrays = [rng.normal(size=shape).astype(dtype) for shape in shapes]
    for got, want in zip(natively(f, *arrays)(*arrays), f(*arrays), strict=True):
        assert got.dtype == want.dtype
        assert_close(got, want, 1000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("values_of", [np.linalg.eigvalsh, np.linalg.svdvals])
def test_a_matrix_that_is_not_finite_fails_a_guard(values_of, rng, capfd):
    a = rng.normal(size=(2, 3, 3))
    run = natively(lambda a: [values_of(a)], a)
    for bad in np.nan, np.inf:
        with pytest.raises(GuardFailed):
            run(np.where(a == a[1, 2, 0], bad, a))
    assert_close(run(a)[0], values_of(a))
    assert capfd.readouterr() == ("", "")


def test_numpy_decides_what_nan_gives(rng):
    a = rng.normal(size=(3, 3))
    tape = rd.GradientTape(lambda a: np.linalg.svdvals(a)[0], a, compile=True)
    with pytest.raises(np.linalg.LinAlgError):
        tape.gradient(a * np.nan)
    run = natively(lambda a: list(np.linalg.qr(a)), a)
    a[1, 2] = np.nan
    np.testing.assert_allclose(run(a), np.linalg.qr(a))


def test_a_lapack_with_other_signs_is_not_used(monkeypatch):
    monkeypatch.setattr(decompositions, "_has_numpys_signs", lambda: False)
    graph = trace(lambda a: list(np.linalg.qr(a)), [Spec((2, 2), np.dtype(float))])
    assert Native(graph).returns_to_python


def test_a_gradient_neither_returns_to_python_nor_allocates(rng):
    data = rng.normal(size=(60, 60))

    def f(x):
        a = data + x[0] * data.T + x[1] * data**2
        total = np.sort(a, axis=0)[7] @ data[0] + np.linalg.qr(a).Q[3] @ data[1]
        total += np.linalg.svd(a).Vh[0] @ data[2]
        state = np.sin(a[0, :3])
        for _ in range(12):
            state = np.sort(np.linalg.eigh(a[:3, :3] + 0.2 * np.diag(state))[1][:, 0] ** 2)
        return total + state[0]

    tape, x, out = rd.GradientTape(f, np.ones(2), compile=True), np.array([0.3, 0.2]), np.empty(2)
    assert_close(tape.gradient(x), central_differences(f, x, 1e-6), 1e-6)
    assert tape.stats.recordings == 1
    assert not any(p.executor()[0].returns_to_python for p in tape._path.programs.values())
    tape.gradient(x, out=out)
    assert peak_bytes(lambda: tape.gradient(x, out=out)) < data.nbytes / 4
