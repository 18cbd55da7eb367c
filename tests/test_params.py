"""Params, and the gradients that `differentiate` finds for them."""

import copy
import functools
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import reversediff as rd
from tests.support import assert_close

X = np.array([1.0, 2.0, 3.0])


@pytest.fixture
def w():
    return rd.Param(X)


@pytest.mark.parametrize(
    "use",
    [
        lambda a: (2 * a + a**2 - 1j, -a, abs(a), X @ a, a / X, a > 1),
        lambda a: (a[1], a[::-1], a[[0, 0]], a[a > 1], list(a), len(a), 2 in a),
        lambda a: (a.sum(), a.reshape(3, 1).T, a.copy(), a.astype(complex), a.tolist(), a.nbytes),
        lambda a: (np.fft.fft(a), np.concatenate([a, a]), np.asarray(a), np.maximum.reduce(a)),
        lambda a: (a.shape, a.ndim, a.size, str(a), float(a[:1].reshape(()))),
    ],
)
def test_outside_a_recording_a_param_acts_as_its_array(w, use):
    for got, want in zip(use(w), use(X.copy()), strict=True):
        assert type(got) is type(want) and np.array_equal(got, want)
    assert not rd.is_tracked(w)


def test_updates_are_in_place_and_leave_the_first_value_alone(w):
    same = w
    w -= 1
    w *= w
    w[0] = 5
    w[1:][0] = 6
    np.add(w, 1, out=w)
    w.value -= 2
    assert w is same and w.value.tolist() == [4, 5, 3] and X.tolist() == [1, 2, 3]


def test_dtypes():
    assert rd.Param([1, 2]).dtype == np.float64
    single = rd.Param(X.astype(np.float32))
    run = rd.differentiate(lambda: single @ X)
    run.backward()
    assert run.grad(single).dtype == single.grad.dtype == np.float32
    with pytest.raises(TypeError, match="real numbers"):
        rd.Param(X * 1j)


def test_differentiate_finds_params_however_they_are_reached(w):
    b, unused, compared = rd.Param(2.0), rd.Param(X), rd.Param(1.0)
    run = rd.differentiate(lambda m, *, x: np.sum(m["b"] * w * x) + (compared > 0), {"b": b}, x=X)
    assert_close(run.value, 29)
    assert_close(run.grad(w), 2 * X)
    assert_close(run.grad(b), 14)
    assert_close(run.grad(compared), 0)
    assert run.grad(unused) is None
    assert list(map(id, rd.params(run))) == [id(b), id(w), id(compared)]
    run.grad(w)[:] = 0
    assert_close(run.grad(w), 2 * X)
    with pytest.raises(TypeError, match="expected a Param"):
        run.grad(X)


def test_backward_adds_into_one_buffer(w):
    buffer, run = w.grad, rd.differentiate(lambda: w @ w + w[0] + np.sum(w[[1, 1]]))
    assert_close(buffer, np.zeros(3))
    run.backward()
    run.backward(2.0)
    assert_close(w.grad, 3 * (2 * X + [1, 2, 0]))
    rd.zero_grad([w])
    assert w.grad is buffer and not buffer.any()


def test_an_array_value_needs_a_seed(w):
    run = rd.differentiate(lambda: w[:2] * w[2])
    with pytest.raises(ValueError, match="seed"):
        run.backward()
    with pytest.raises(ValueError, match=r"shape \(2,\), got shape \(3,\)"):
        run.backward(X)
    run.backward([1, 10])
    assert_close(w.grad, [3, 30, 21])


@pytest.mark.parametrize(
    "loss",
    [
        lambda w: np.sum(w**3),
        lambda w: np.sum(w[::-1] ** 3),
        lambda w: np.sum(w.reshape(3, 1).T[:, ::-1] ** 3),
        lambda w: np.sum(w[[2, 0, 1]] ** 3),
        lambda w: sum(element * element * element for element in w),
        lambda w: np.sum(rd.gradient(lambda y: np.sum(w * y**3) / 3, w)),
    ],
)
def test_a_run_is_not_changed_by_a_later_update(w, loss):
    run = rd.differentiate(loss, w)
    w *= 10
    assert_close(run.value, 36)
    assert_close(run.grad(w), 3 * X**2)


def test_a_param_cannot_be_changed_while_it_is_recorded(w):
    def assigns():
        w[0] = 1

    for record in (rd.differentiate, lambda f: rd.GradientTape(lambda x: f(), X)):
        with pytest.raises(rd.ReverseDiffError, match=r"w\[0\] = 1\nThis changes a Param"):
            record(assigns)
        with pytest.raises(ValueError, match="read-only"):
            record(lambda: w[:2].fill(0))
        with pytest.raises(rd.ReverseDiffError, match=r"run\.grad"):
            record(lambda: rd.differentiate(np.sum, w).backward())
    assert_close(w.value, X)


def test_a_copy_made_in_a_recording_keeps_the_derivative(w):
    def loss():
        y = copy.deepcopy(w)
        y[0] = y[1] * y[2]
        return np.sum(y)

    assert_close(rd.differentiate(loss).grad(w), [0, 4, 3])
    assert_close(w.value, X)


def test_a_param_is_never_silently_made_plain(w):
    with pytest.raises(rd.LostDerivativeError):
        rd.differentiate(lambda: pickle.loads(pickle.dumps(w))[0])
    with pytest.raises(rd.LostDerivativeError):
        rd.differentiate(lambda: w.__array__()[0])


def test_a_tape_reads_params_afresh(executor, w):
    scale = rd.Param(1.0)
    tape = executor(rd.GradientTape(lambda x: scale * (np.exp(w) @ x if w[0] > 0 else w @ x), X))
    for _ in range(2):
        w *= 0.5
        scale += 1
        assert_close(tape.gradient(X), scale * np.exp(w))
    assert tape.stats.recordings == 1
    w *= -1
    assert_close(tape.gradient(X, out=w.value), -0.75 * X)


def test_the_plain_value_of_a_param_is_guarded(executor, w):
    tape = executor(rd.GradientTape(lambda x: w.value @ x, X))
    w *= 2
    assert_close(tape.gradient(X), 2 * X)


def test_params_in_args_are_read_afresh_and_told_apart(executor):
    first, second = Model(), Model()
    tape = executor(rd.GradientTape(lambda x, model, bare: (model.w * bare) @ x, 3))
    for model in (first, second, first, second):
        assert_close(tape.gradient(X, model, second.w), model.w * second.w)
        model.w *= 2
    assert tape.stats.recordings == 2


def test_a_param_may_be_x(executor, w):
    assert_close(rd.gradient(lambda x: x @ w, w), X)
    assert_close(executor(rd.GradientTape(lambda x: x @ x, w)).gradient(w), 2 * X)


def test_recordings_of_every_kind_nest(executor, w):
    def penalty():
        return np.sum(rd.differentiate(lambda: np.sum(w**3) + w[0] * w[1]).grad(w) ** 2)

    assert_close(rd.differentiate(penalty).grad(w), [86, 322, 972])
    inner = executor(rd.GradientTape(lambda x: np.sum(w**2 * x**2), X))
    assert_close(rd.differentiate(lambda: np.sum(inner.gradient(X))).grad(w), 4 * X**2)
    outer = executor(rd.JacobianTape(lambda x: rd.differentiate(lambda: w**2 @ x).grad(w), X))
    w *= 2
    assert_close(outer.jacobian(X), np.diag(4 * X))


def test_a_few_rows_of_a_large_param_take_little_memory(rng):
    table = rd.Param(np.broadcast_to(X, (300_000, 3)))
    rows = np.array([5, 299_999, 5])
    tracemalloc.start()
    for _ in range(2):
        rd.zero_grad(table)
        rd.differentiate(lambda: np.sum(table[rows] ** 2) + np.sum(table[7])).backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < table.nbytes / 20
    assert_close(table.grad[[5, 7, -1]], [4 * X, np.ones(3), 2 * X])
    assert np.count_nonzero(table.grad) == 9


def test_zero_grad_clears_whatever_was_written_to_a_large_param():
    table = rd.Param(np.ones(600_000))
    for loss in (lambda: table[3], lambda: np.sum(table), lambda: table[4]):
        rd.differentiate(loss).backward()
        table.grad[::1000] += 1
        rd.zero_grad(table)
        assert not table.grad.any()


class Model:
    def __init__(self):
        self.w = rd.Param(X)

    def __call__(self, x):
        return self.w @ x


class Slotted:
    __slots__ = ("__hidden", "unset")

    def __init__(self, value):
        self.__hidden = value


def test_params_searches_any_object_once_and_in_order():
    found = [rd.Param(k) for k in range(6)]
    model, last = Model(), found[5]
    model.w, model.cycle, model.module = found[0], model, np
    model.layers = [{"a": found[1], "tied": found[0]}, Slotted(found[2]), {found[3]}]
    model.hooks = functools.partial(max, key=found[4]), lambda: last
    assert list(map(id, rd.params(model.__call__))) == list(map(id, found))


def test_a_copy_of_a_param_is_another_param(w):
    for twin in (copy.copy(w), copy.deepcopy(w), pickle.loads(pickle.dumps(w))):
        twin += 1
        assert type(twin) is rd.Param
        assert_close(twin - w, np.ones(3))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_tape_reads_the_params_of_its_own_function(clone):
    model = Model()
    twin, tape = clone((model, rd.GradientTape(model, X)))
    twin.w *= 2
    assert_close(tape.gradient(X), 2 * X)


def test_a_param_read_in_a_pool_is_refused(w):
    with ThreadPoolExecutor(1) as pool, pytest.raises(rd.LostDerivativeError, match="thread"):
        rd.differentiate(lambda: np.sum(w) + pool.submit(lambda: np.sum(w**2)).result())
