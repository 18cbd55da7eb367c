"""Tracked values that stand for Python's own numbers, and the ways Python can look at one."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import numpy as np
import pytest

import reversediff as rd
from tests.pitfalls.support import arr, check, close

TESTS = {
    "is": lambda v: (float(v) > 0) is True,
    "is NumPy's": lambda v: (v > 0) is np.True_,
    "is an item": lambda v: (v > 0).item() is not False,
    "truths add": lambda v: (v.item() > 0) + (v.item() > 1) == 2,
    "truths subtract": lambda v: (float(v) > 0) - (float(v) < 0) == 1,
    "large integer": lambda v: (v.astype(int).item() + 8) ** 25 > 10**24,
    "text": lambda v: not f"{v:.1f}".startswith("-"),
    "text as a key": lambda v: {"is True": 1, "is False": 0}[f"is {v > 0}"],
    "sign of zero": lambda v: math.copysign(1, rd.value(0 * v)) > 0,
}


@pytest.mark.parametrize("test", TESTS.values(), ids=list(TESTS))
def test_ways_to_branch(record, test):
    check(record, lambda x: x[0] ** 2 if test(x[0]) else 5 * x[0], ([3], [6]), ([-3], [5]))


RAISING = {
    "divide": (lambda v: 1 / float(v), -1),
    "result of math": (lambda v: 2 / (math.fabs(v) * 2), -1),
    "remainder": (lambda v: 2.5 % -v.item(), -3),
    "negative power": (lambda v: v.item() ** -1, -1),
    "overflow": (lambda v: (2 - v.item()) ** 1024, -1024),
}


@pytest.mark.parametrize(("compute", "slope"), RAISING.values(), ids=list(RAISING))
def test_python_floats_raise(record, compute, slope):
    def f(x):
        try:
            return compute(x[0])
        except ArithmeticError:
            return 7 * x[0] + 1

    check(record, f, ([1], [slope]), ([0], [7]))
    check(record, f, ([0], [7]), ([1], [slope]))


def test_a_float_in_args_raises(record):
    tape = record(lambda x, rate: np.sum(x) * (1 / rate), np.ones(2), args=(2.0,))
    close(tape.gradient(np.ones(2), 4.0), [0.25, 0.25])
    with pytest.raises(ZeroDivisionError):
        tape.gradient(np.ones(2), 0.0)


def test_python_floats_do_not_widen_float32(record):
    def f(x, a):
        y = np.clip(x * (a / 2), -a, a) + float(x[0]) * x[1]
        return np.where(x > 0, np.maximum(y, a), a) * math.sin(x[1])

    x = np.array([1, 2], np.float32)
    value = record(f, x, rd.JacobianTape, args=(2.0,)).value(x, 3.0)
    assert value.dtype == np.float32
    close(value, f(x, 3.0), rtol=1e-6)


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, ThreadPool])
def test_a_param_in_a_pool_is_refused(pool):
    w = rd.Param([1.0, 2.0])
    with pool(1) as workers:

        def loss():
            return sum(workers.map(lambda k: w[k] ** 2, range(2)))

        with pytest.raises(rd.LostDerivativeError, match=r"w\[k\]"):
            rd.differentiate(loss)
        assert loss() == 5


def test_a_param_in_a_thread_is_refused():
    w, errors = rd.Param([1.0, 2.0]), []

    def read():
        try:
            np.sum(w)
        except rd.LostDerivativeError as error:
            errors.append(error)

    def f(x):
        (thread := threading.Thread(target=read)).start()
        thread.join()
        return np.sum(x)

    rd.GradientTape(f, arr([1, 2]))
    assert len(errors) == 1


@pytest.mark.parametrize("kinds", [(float, np.float64), (np.float64, float)])
def test_the_two_kinds_of_float_keep_their_own_arithmetic(record, kinds):
    def narrow(x, shift):
        return np.sum((x + shift) - x.astype(float))

    def guarded(x, scale):
        try:
            return x[0] * min(1 / scale, 7.0)
        except ZeroDivisionError:
            return x[0]

    for f, x, value in (narrow, np.ones(1, np.float32), 1e-9), (guarded, np.ones(1), 0.0):
        tape = record(f, x, args=(kinds[0](0.5),))
        for kind in (*kinds[::-1], *kinds):
            with np.errstate(divide="ignore"):
                close(tape.value(x, kind(value)), f(x, kind(value)))


@pytest.mark.parametrize(
    "use",
    [
        lambda v: (v > 0) + (v > 1),
        lambda v: 1 + isinstance(v, np.floating),
        lambda v: 1 + hasattr(v, "shape"),
        lambda v: round(v, 2),
    ],
)
def test_a_numpy_float_does_not_replay_what_only_pythons_does(record, use):
    tape = record(lambda x, v: x[0] * use(v), np.ones(1), args=(2.675,))
    close(tape.gradient(np.ones(1), np.float64(2.675)), [float(use(np.float64(2.675)))])
