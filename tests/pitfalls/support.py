"""Checks that the pitfalls share."""

import gc
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import reversediff as rd


def arr(values):
    return np.array(values, dtype=float)


def close(got, want, rtol=1e-9):
    """The same shape (no broadcasting), real floats, no NaN, the same numbers."""
    assert np.shape(got) == np.shape(want)
    assert np.asarray(got).dtype.kind == "f"
    np.testing.assert_allclose(got, want, rtol=rtol, atol=1e-12, equal_nan=False)


def check(record, f, *cases):
    """Record at the first (x, gradient) pair, then replay all of them there and back."""
    for point, want in cases:
        x = arr(point)
        close(rd.gradient(f, x), want)
        assert np.array_equal(x, point), "the caller's x was changed"
    tape = record(f, arr(cases[0][0]))
    for point, want in cases + cases[::-1]:
        x = arr(point)
        close(tape.gradient(x), want)
        value, grad = tape.value_and_gradient(x)
        close(value, f(arr(point)))
        close(grad, want)
        assert np.array_equal(x, point), "the caller's x was changed"


def right_or_refused(compute, want):
    """Either outcome is sound; a wrong number or an unrelated exception is not."""
    try:
        got = compute()
    except rd.ReverseDiffError:
        return
    close(got, want)


def peak_bytes(work):
    gc.collect()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def in_threads(work, count=4):
    """Run work(0) ... work(count - 1) at once, with the interpreter switching threads eagerly."""
    gate = threading.Barrier(count)

    def run(k):
        gate.wait(timeout=60)
        work(k)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(run, range(count)))
    finally:
        sys.setswitchinterval(interval)
