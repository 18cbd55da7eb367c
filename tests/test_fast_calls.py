"""The routes that keep Python out of the way: direct calls, batches and numba."""

import contextlib
import ctypes
import gc
import operator
import pickle
import signal
import sys
import weakref
from dataclasses import dataclass
from types import SimpleNamespace

import numba
import numpy as np
import pandas as pd
import pytest

import reversediff as rd
from tests.support import assert_close

X = np.array([1.0, 2.0, 3.0])


def forked(x):
    return np.sum(x**3) if x[0] > 0 else np.sum(x**2)


def forked_gradient(xs):
    return np.where(xs[..., :1] > 0, 3 * xs**2, 2 * xs)


def is_direct(tape, x):
    """Whether a call at `x` is served with none of the general way, once one has shown it how."""
    return tape._cache.entries["value_and_gradient"](x, (), None) is not None


@pytest.mark.parametrize(
    "make",
    [
        lambda: rd.compile(rd.GradientTape(forked, X)),
        lambda: rd.GradientTape(forked, X, compile=True),
        lambda: rd.GradientTape(forked, 3).prepare(X),
    ],
)
def test_a_compiled_tape_is_called_directly_and_follows_the_path(make):
    tape = make()
    tape.value_and_gradient(X)
    assert is_direct(tape, X) and not is_direct(tape, -X)
    assert tape.value_and_gradient(X)[0] == 36
    assert_close(tape.gradient(-X), -2 * X)
    assert_close(tape.gradient(X), 3 * X**2)
    assert_close(pickle.loads(pickle.dumps(tape)).gradient(X), 3 * X**2)
    for _ in range(10):
        assert type(tape.value_and_gradient(X)[0]) is float
    assert is_direct(tape, X)
    tape.reset()
    assert not is_direct(tape, X)


def test_an_entry_declines_where_it_would_mislead():
    state = {"scale": 1.0}

    def f(x, power=1):
        return state["scale"] * np.sum(x**power / np.exp(x))

    tape = rd.GradientTape(f, X, compile=True)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        tape.gradient(1000 * X)
    tape.value_and_gradient(X)
    with np.errstate(over="raise"):
        assert not is_direct(tape, X)
    with np.errstate(over="ignore"):
        assert is_direct(tape, X)

    def outer(scale):
        state["scale"] = scale
        return tape.value_and_gradient(X)[0]

    assert_close(rd.gradient(outer, 1.0), np.sum(X / np.exp(X)))
    state["scale"] = 1.0
    for _ in range(10):
        assert_close(tape.gradient(X, 0), -np.exp(-X))
    assert_close(tape.gradient(X), (1 - X) * np.exp(-X))
    verified = rd.GradientTape(f, X, compile=True, verify=True)
    verified.value_and_gradient(X)
    assert not is_direct(verified, X)


def test_rare_changes_of_path_never_add_up_to_a_warning(recwarn):
    tape = rd.GradientTape(lambda x: operator.index(int(x[0])) * x[1], X, compile=True)
    with rd.limits(paths=2):
        for step in np.repeat(np.arange(5), 20):
            assert_close(tape.gradient(X + step), [0, 1 + step, 0])
    assert not recwarn and tape.stats.recordings == 5


@pytest.mark.parametrize("count", [0, 1, 50])
def test_a_batch_follows_each_row_down_its_own_path(executor, rng, count):
    tape, xs = executor(rd.GradientTape(forked, 3)), rng.normal(size=(count, 3))
    for given in (xs, np.asfortranarray(xs)):
        values, gradients = tape.batch(given)
        assert_close(values, list(map(forked, xs)))
        assert_close(gradients, forked_gradient(xs))
    assert tape.stats.recordings == min(count, 2)


def test_a_large_batch_compiles_by_itself_and_runs_few_rows_singly(rng, monkeypatch):
    tape, xs = rd.GradientTape(forked, X), rng.normal(size=(100_000, 3))
    singles, call = [], tape._call
    monkeypatch.setattr(tape, "_call", lambda *arguments: singles.append(1) or call(*arguments))
    assert_close(tape.batch(xs)[1], forked_gradient(xs))
    assert len(singles) == 2


def test_a_batch_takes_structures_args_and_params(executor, rng):
    w = rd.Param(X)

    def f(model, y, scale):
        return scale * np.sum(w * y * model["a"] ** model["power"]) * model["b"]

    tape = executor(rd.GradientTape(f, {"a": X, "b": 1.0, "power": 2}))
    a, b = rng.normal(size=(5, 3)).astype(np.float32), rng.normal(size=5)
    for _ in range(2):
        w *= 2
        values, found = tape.batch({"a": a, "b": b, "power": 2}, X, 0.5)
        assert found["a"].dtype == np.float32 and found["power"] == 2
        assert_close(found["a"], w * X * a * b[:, None], 1e-6)
        assert_close(found["b"], values / b)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_batch_keeps_nan_to_its_own_rows(executor):
    tape = executor(rd.GradientTape(lambda x: np.where(x > 0, np.sqrt(x), x * x), ()))
    values, gradients = tape.batch([4, -1, np.nan, -2, 1])
    np.testing.assert_allclose(values, [2, 1, np.nan, 4, 1])
    np.testing.assert_allclose(gradients, [0.25, -2, np.nan, -4, 0.5])


def test_a_batch_raises_what_a_row_would(executor):
    tape = executor(rd.GradientTape(lambda x: x[x[0].astype(int)], X))
    with pytest.raises(IndexError):
        tape.batch([X, X, 5 * X])
    assert_close(tape.batch([X, 2 * X])[1], np.eye(3)[1:])


def test_a_batch_of_the_wrong_form_is_refused():
    tape = rd.GradientTape(forked, X)
    for xs in (X, 1.0, np.ones((2, 4))):
        with pytest.raises(ValueError, match=r"expected xs of shape \(n, 3\), got shape"):
            tape.batch(xs)
    with pytest.raises(TypeError, match="got a dict"):
        tape.batch({"x": np.ones((2, 3))})
    with pytest.raises(ValueError, match=r"\(2, 3\), \(1, 3\)"):
        rd.GradientTape(np.dot, (X, X)).batch((np.ones((2, 3)), np.ones((1, 3))))


def test_a_batch_with_more_paths_than_the_cache_holds(executor):
    tape = executor(rd.GradientTape(lambda x: operator.index(int(x)) * x, ()))
    with rd.limits(paths=2), pytest.warns(rd.ReverseDiffWarning):
        assert_close(tape.batch(np.arange(20) + 0.5)[1], np.arange(20))


def test_a_batch_is_verified_and_can_be_differentiated():
    hidden = ctypes.c_double(1.0)
    address = ctypes.addressof(hidden)

    def f(x):
        return forked(x) * (ctypes.c_double.from_address(address).value if x[0] < 0 else 1)

    tape = rd.GradientTape(f, X, verify=True)
    xs = np.array([X, -X])
    assert_close(rd.gradient(lambda xs: np.sum(tape.batch(xs)[1]), xs), [6 * X, np.full(3, 2)])
    tape = rd.compile(tape)
    tape.batch(xs)
    hidden.value = 2.0
    with pytest.raises(rd.ImpureFunctionError):
        tape.batch(xs)


def test_native_serves_the_recorded_paths_inside_numba_and_outlives_its_tape():
    tape = rd.compile(rd.GradientTape(forked, X))
    first, out = tape.native, np.empty(3)
    assert tape.native is first
    with pytest.raises(rd.PathChangedError):
        first(-X, out)
    tape.gradient(-X)
    native = tape.native
    del tape
    gc.collect()
    call = numba.njit(lambda x, out: native(x, out))
    for x in (2 * X, -X):
        assert_close(call(x, out), forked(x))
        assert_close(out, forked_gradient(x))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: rd.GradientTape(forked, X), rd.ReverseDiffError, "compile"),
        (lambda: rd.GradientTape(forked, 3, compile=True), rd.ReverseDiffError, "prepare"),
        (lambda: rd.GradientTape(np.dot, X, (X,), compile=True), TypeError, "no args"),
        (lambda: rd.GradientTape(np.dot, (X, X), compile=True), TypeError, "one float64 array"),
        (lambda: rd.GradientTape(np.sin, 1.0, compile=True), TypeError, "one axis"),
        (lambda: rd.GradientTape(rd.Param(X).__matmul__, X, compile=True), TypeError, "Params"),
    ],
)
def test_native_is_refused_where_it_cannot_serve(make, error, message):
    with pytest.raises(error, match=message):
        make().native  # noqa: B018


def test_a_compiled_gradient_function_is_direct_for_its_latest_shape():
    gradient, both = rd.compile(rd.grad(forked)), rd.compile(rd.value_and_grad(forked))
    for x in (X, X[:2].copy(), -X):
        for _ in range(10):
            value, found = both(x)
            assert type(value) is np.float64 and value == forked(x)
            assert_close([found, gradient(x)], [forked_gradient(x)] * 2)
        assert gradient._tape._cache.entries["call"]((x,), {}, None) is not None


def test_a_direct_call_keeps_neither_array():
    tape = rd.HessianTape(forked, X, compile=True)
    x, v, out = X.copy(), X.copy(), np.empty((3, 3))
    for _ in range(3):
        tape.hessian(x, out=out)
    for _ in range(3):
        product = tape.hvp(x, v)
    references = [weakref.ref(array) for array in (x, v, out, product)]
    del x, v, out, product
    assert all(reference() is None for reference in references)


@pytest.mark.parametrize("method", ["hessian", "hvp"])
def test_a_direct_call_may_be_cut_into_at_any_line(method):
    """A tracer stands in for another thread or a signal handler that uses the same tape."""
    tape = rd.HessianTape(forked, X, compile=True)
    found = []

    def diagonal(x):
        return np.diag(tape.hessian(x)) if method == "hessian" else tape.hvp(x, np.ones(3))

    def cut_in(frame, event, argument):
        if frame.f_globals["__name__"] != "reversediff.recording.structures.generated":
            return None
        found.append(diagonal(2 * X))
        return cut_in

    for _ in range(3):
        diagonal(X)
    previous = sys.gettrace()
    sys.settrace(cut_in)
    try:
        interrupted = diagonal(X)
    finally:
        sys.settrace(previous)
    assert_close(interrupted, 6 * X)
    assert len(found) > 8
    assert_close(found, [12 * X] * len(found))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_an_entry_outlasts_ctrl_c():
    tape = rd.GradientTape(forked, X, compile=True)
    tape.value_and_gradient(X)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(200):
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.0005)
                while True:
                    tape.gradient(X)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert is_direct(tape, X)


# Every form of call


@dataclass
class Pair:
    head: float
    tail: np.ndarray
    power: int = 2


def form(name):
    """A function with a vector result, and what makes `x` and `args` from a step's number."""
    param, held = rd.Param(X), SimpleNamespace()

    def with_param(k):
        param.value = X + k
        return (X * k,)

    def with_new_data(k):
        held.data, held.scale = X + k, 0.5 * k
        return (X * k,)

    def with_args(x, data, groups, scale, power, named, nest, options):
        return scale * data * x[groups] ** power + (named == "on") * nest["a"][0] * options.rate * x

    def args(k):
        nest, options = {"a": [X - k]}, SimpleNamespace(rate=2)
        return X * k, X + k, (np.arange(3) + k) % 3, 0.5 * k, 3, "on", nest, options

    return {
        "list": (np.sin, lambda k: ([1.0 * k, 2.0, 3.0],)),
        "tuple": (lambda a, b: a * np.sin(b), lambda k: ((0.5 * k, X * k),)),
        "dict": (lambda p: p["a"] * np.sin(p["b"]), lambda k: ({"a": 0.5 * k, "b": X * k},)),
        "dataclass": (lambda p: p.head * p.tail**p.power, lambda k: (Pair(0.5 * k, X * k),)),
        "args": (with_args, args),
        "frame": (lambda x, d: x**2 * d["y"].to_numpy(), lambda k: (X, pd.DataFrame({"y": X * k}))),
        "Param": (lambda x: param * np.sin(x), with_param),
        "changing data": (lambda x: held.scale * held.data * np.sin(x), with_new_data),
    }[name]


NESTED = ["tuple", "dict", "dataclass"]
FORMS = ["list", *NESTED, "args", "frame", "Param", "changing data"]
METHODS = {
    rd.GradientTape: ["value", "gradient", "value_and_gradient"],
    rd.JacobianTape: ["value", "jacobian", "value_and_jacobian", "jvp", "vjp"],
    rd.HessianTape: ["value", "gradient", "hessian", "value_gradient_and_hessian", "hvp"],
}


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(found, Pair):
        found, expected = vars(found), vars(expected)
    if isinstance(found, dict):
        found, expected = ([*x.keys(), *x.values()] for x in (found, expected))
    if isinstance(found, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(found, str):
        assert found == expected
    else:
        assert_close(found, expected, 1e-12)


def assert_has_entry(tape, call, general, monkeypatch):
    """After some calls, `call` needs none of the general way, and gives what `general` does."""
    for step in range(1, 20):
        call(step)
    with monkeypatch.context() as patch:
        patch.setattr(tape, "_run", lambda *_, **__: pytest.fail("it went the general way"))
        kept = [call(step) for step in (20, 21)]
    assert_same(kept, [general(step) for step in (20, 21)])


def tapes_of(kind, f, x, *args):
    scalar = f if kind is rd.JacobianTape else lambda *inputs: np.sum(f(*inputs) ** 2)
    return [kind(scalar, x, args, compile=compile) for compile in (True, False)]


@pytest.mark.parametrize("kind", METHODS)
@pytest.mark.parametrize("name", FORMS)
def test_each_method_has_an_entry_in_each_form(kind, name, monkeypatch):
    f, arguments = form(name)
    tape, general = tapes_of(kind, f, *arguments(1))
    for method in METHODS[kind]:
        if name in NESTED and method.endswith(("jvp", "hvp", "hessian")):
            continue  # No entry takes a nest for `v`, or cuts a Hessian into blocks.

        def call(step, tape=tape, method=method):
            x, *args = arguments(step)
            v = [X - step] if method in ("jvp", "vjp", "hvp") else []
            return getattr(tape, method)(x, *v, *args)

        assert_has_entry(tape, call, lambda step, call=call: call(step, general), monkeypatch)


@pytest.mark.parametrize("kind", METHODS)
def test_each_method_that_takes_out_has_an_entry_for_it(kind, monkeypatch):
    f, arguments = form("args")
    tape, general = tapes_of(kind, f, *arguments(1))
    for method in METHODS[kind]:
        if method in ("value", "jvp", "vjp", "hvp"):
            continue

        def call(step, tape=tape, method=method):
            out = np.empty(3 if method.endswith("gradient") else (3, 3))
            found = getattr(tape, method)(*arguments(step), out=out)
            assert out is (found[-1] if type(found) is tuple else found)
            return found

        assert_has_entry(tape, call, lambda step, call=call: call(step, general), monkeypatch)


@pytest.mark.parametrize("wrap", [lambda f: f, rd.grad, rd.value_and_grad])
@pytest.mark.parametrize("name", FORMS)
def test_a_compiled_function_has_an_entry_in_each_form(wrap, name, monkeypatch):
    f, arguments = form(name)

    def scalar(x, *args):
        return np.sum((f(*x) if type(x) is tuple else f(x, *args)) ** 2)

    fast = rd.compile(plain := wrap(scalar))
    calls = [lambda step, g=g: g(*arguments(step)) for g in (fast, plain)]
    assert_has_entry(fast._tape, *calls, monkeypatch)
