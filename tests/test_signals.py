"""What a signal's handler raises must reach the caller, wherever it strikes."""

import functools
import gc
import signal
import sys

import numpy as np
import pytest
from llvmlite.binding import ffi

import reversediff as rd
from reversediff.native.llvm import jit

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")


def time_out(number, frame):
    raise TimeoutError


class Deadline:
    def __call__(self, *received):
        raise TimeoutError


@pytest.fixture
def on_alarm():
    earlier = signal.getsignal(signal.SIGALRM)
    yield functools.partial(signal.signal, signal.SIGALRM)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, earlier)


def long_then_calls_back(x):
    for _ in range(20):
        x = x + 0.01 * np.cos(x)
    return np.sum(np.linalg.pinv(x[:12].reshape(4, 3)) ** 3) + x.sum()


@pytest.mark.parametrize("route", ["single", "batch", "numba"])
def test_ctrl_c_on_the_way_to_a_callback_reaches_the_caller(route, on_alarm, rng):
    points = rng.normal(size=(2, 6000))
    tape = rd.GradientTape(long_then_calls_back, points[0], compile=True)
    values_at = {
        "single": lambda: [tape.value_and_gradient(x)[0] for x in points],
        "batch": lambda: tape.batch(points)[0],
        "numba": lambda: [tape.native(x, np.empty(6000)) for x in points],
    }[route]
    expected = list(map(long_then_calls_back, points))
    values_at()
    gc.collect()  # Python drops what is raised in a finaliser, and numba's compiler leaves some.
    on_alarm(signal.default_int_handler)
    for trial in range(10):
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.002 + 3e-4 * trial)
            for _ in range(200):
                assert np.allclose(values_at(), expected, rtol=1e-10, atol=0)
    assert tape.stats.recordings == 1


def test_freeing_a_tape_runs_no_llvm_where_ctrl_c_could_strike():
    tape = rd.GradientTape(np.sum, np.ones(2), compile=True)
    gc.collect()
    seen = set()
    sys.setprofile(lambda frame, *_: seen.add(frame.f_globals["__name__"].partition(".")[0]))
    try:
        del tape
        gc.collect()
    finally:
        sys.setprofile(None)
    assert "llvmlite" not in seen
    assert jit._unused
    later = rd.GradientTape(np.prod, np.ones(2), compile=True)
    assert later.stats.compiled and not jit._unused


def test_compiling_after_ctrl_c_has_left_llvms_lock_held():
    ffi.lib._lock.__enter__()
    assert rd.GradientTape(np.prod, np.ones(2), compile=True).gradient([2, 3]).tolist() == [3, 2]


def test_a_batch_runs_no_code_that_drops_ctrl_c(rng):
    """NumPy ignores errors in an enum's attributes, and so do a thread's weak references."""
    points = rng.normal(size=(2, 6000))
    tape = rd.GradientTape(long_then_calls_back, points[0], compile=True)
    tape.batch(points)
    seen = set()
    sys.setprofile(lambda frame, *_: seen.add((frame.f_globals["__name__"], frame.f_code.co_name)))
    try:
        tape.batch(points)
    finally:
        sys.setprofile(None)
    assert not seen & {("enum", "__getattr__"), ("_weakrefset", "_remove"), ("threading", "wait")}


@pytest.mark.parametrize("handler", [time_out, Deadline(), functools.partial(time_out)])
@pytest.mark.parametrize("wrap", [lambda f: f, rd.subtape], ids=["bare", "subtape"])
def test_a_timeout_is_not_taken_for_the_error_of_a_primitive(handler, wrap, on_alarm, executor):
    alarms = []

    @rd.primitive
    def double(x):
        if alarms:
            signal.raise_signal(alarms.pop())
        return 2 * x

    double.vjp(lambda adjoint, out, x: (2 * adjoint,))
    step = wrap(lambda x: double(x))

    def f(x):
        return np.sum(step(step(x)) * x)

    on_alarm(handler)
    tape = executor(rd.GradientTape(f, 2))
    for run in tape.gradient, functools.partial(rd.gradient, f):
        alarms.append(signal.SIGALRM)
        with pytest.raises(TimeoutError):
            run(np.ones(2))
        assert run(np.ones(2)).tolist() == [8, 8]
