"""Processors, builds of SciPy and states of numba other than the usual ones."""

import ctypes
import sys

import mpmath
import numba
import numpy as np
import pytest
from scipy import special
from scipy.linalg import cython_blas, cython_lapack

import reversediff as rd
from reversediff.engine.programs import Tier
from reversediff.native import host, symbols
from reversediff.native.llvm import jit, maths_library
from reversediff.native.lower import blas
from reversediff.replay import executor, kernels
from tests.processes import run_alone
from tests.support import assert_close, on_tier


@pytest.fixture
def without_fma(monkeypatch):
    """The texts that are compiled for this processor, less its fused multiply-add."""
    features = host.name_and_features()[1]
    if "fma" not in features:
        pytest.skip("only x86 can do without")
    fewer, texts, compile = type(features)(features), [], jit._compile
    fewer.update({name: False for name in features if name.startswith(("fma", "avx"))})
    for module in host, jit:
        monkeypatch.setattr(module, "name_and_features", lambda: ("nehalem", fewer))
    monkeypatch.setattr(jit, "_compile", lambda text: texts.append(text) or compile(text))
    maths_library.routine_address.cache_clear()
    yield texts
    maths_library.routine_address.cache_clear()


@pytest.mark.parametrize(
    ("function", "exact", "low", "high", "ulps"),
    [
        (np.exp, mpmath.exp, -700, 700, 1),
        (np.log, mpmath.log, 0.5, 3, 1),
        (np.tanh, mpmath.tanh, -3, 3, 1),
        (np.sin, mpmath.sin, -1e6, 1e6, 1),
        (lambda x: x**97.3, lambda x: x**97.3, 0.01, 100, 1.5),
        (special.erfc, mpmath.erfc, -2, 26, 5),
    ],
)
def test_functions_keep_their_digits_without_fma(
    without_fma, rng, function, exact, low, high, ulps
):
    x = rng.uniform(low, high, 200)
    x[:5] = np.inf, -np.inf, np.nan, 0, 1e308
    with np.errstate(all="ignore"):
        found = rd.JacobianTape(function, x, compile=True).value(x)
        np.testing.assert_allclose(found[:5], function(x[:5]), rtol=1e-15)
    with mpmath.workdps(40):
        errors = [abs(y - exact(mpmath.mpf(at))) for at, y in zip(x[5:], found[5:], strict=True)]
    assert np.max(np.array(errors, float) / np.spacing(abs(found[5:]))) < ulps
    assert without_fma and not any("llvm.fma." in text for text in without_fma)


_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def with_long_integers(name, kept, called):
    """The capsule that a 64-bit build would export for a routine, in front of the real one."""
    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    signature = symbols._name_of(capsule)
    kinds = signature.removeprefix(b"void (").split(b", ")
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(kinds))
    real = prototype(symbols._pointer_in(capsule, signature))
    # Where the pivots are among the arguments, and where their number is.
    pivots, count = {"dgetrf": (4, 0), "dgetrs": (5, 1), "dlaswp": (5, 4)}.get(name, (None, None))

    def longs(address, length):
        return np.ctypeslib.as_array((ctypes.c_int64 * length).from_address(address))

    @prototype
    def routine(*pointers):
        wide = {
            k: longs(pointer, longs(pointers[count], 1)[0] if k == pivots else 1)
            for k, pointer in enumerate(pointers)
            if kinds[k].startswith(b"int *")
        }
        narrow = {k: numbers.astype(np.int32) for k, numbers in wide.items()}
        real(*(narrow[k].ctypes.data if k in wide else p for k, p in enumerate(pointers)))
        for k, numbers in wide.items():
            numbers[:] = narrow[k]
        called.add(name)

    kept += (
        routine,
        (label := ctypes.create_string_buffer(signature.replace(b"int *", b"int64_t *"))),
    )
    return _new_capsule(routine, label, None)


def test_scipy_may_be_built_with_64_bit_integers(monkeypatch, rng):
    if symbols.fortran_integer() == np.int64:
        pytest.skip("every other test shows it")
    names, kept, called = {"dgemm", "dgetrf", "dgetrs", "dlaswp", "dpotrf", "dtrtrs"}, [], set()
    exports = {name: with_long_integers(name, kept, called) for name in names}

    def f(a):
        factor = np.linalg.cholesky(a @ a.T + np.eye(60))
        many = np.linalg.solve(a[:6, :6], a[:6]).sum()
        return np.linalg.solve(a, factor[-1]).sum() + np.linalg.slogdet(a)[1] + many

    a = rng.normal(size=(60, 60))
    monkeypatch.setattr(blas, "_LARGEST_OWN_PRODUCT", 0)
    try:
        monkeypatch.setattr(symbols, "_exports", lambda module: exports)
        symbols.fortran_integer.cache_clear()
        symbols.linear_algebra_routine.cache_clear()
        assert_close(rd.GradientTape(f, a + 1, compile=True).gradient(a), rd.gradient(f, a))
    finally:
        symbols.fortran_integer.cache_clear()
        symbols.linear_algebra_routine.cache_clear()
    assert called == names


def doubled(x):
    return 2 * x


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_damaged_numba_cache_is_mended(pattern, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    load = kernels._kernel("(float64,)")
    load(doubled)
    (file,) = tmp_path.rglob(pattern)
    file.write_bytes(file.read_bytes()[:20])
    assert load(doubled)(1.5) == 3
    assert load(doubled).stats.cache_hits


def test_a_numba_cache_that_cannot_be_written_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    load = kernels._kernel("(float64,)")
    load(doubled)
    (index,) = tmp_path.rglob("*.nbi")
    index.unlink()
    index.mkdir()
    assert load(doubled)(1.5) == 3


def test_replays_go_on_if_numba_cannot_be_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.setattr(executor, "_kernel_binder", executor._kernel_binder.__wrapped__)
    tape = on_tier(Tier.KERNELS)(rd.GradientTape(lambda x: x[0] * x[1], 2))
    assert tape.gradient(np.array([2.0, 3.0])).tolist() == [3, 2]


def test_numba_may_be_switched_off():
    source = """
        from reversediff.engine.programs import Tier
        from tests.support import on_tier

        tape, x = rd.GradientTape(lambda x: x[0] * x[1], 2), np.array([2.0, 3.0])
        print(on_tier(Tier.KERNELS)(tape).gradient(x), rd.compile(tape).native(x, x), x)
    """
    assert run_alone(source, NUMBA_DISABLE_JIT="1") == "[3. 2.] 6.0 [3. 2.]"
