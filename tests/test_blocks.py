"""Uncompiled replay of large arrays, which goes a block of rows at a time."""

import math

import numpy as np
import pytest

import reversediff as rd
from reversediff.replay import chains
from tests.cases import all_cases
from tests.pitfalls.support import in_threads
from tests.support import EXECUTORS, assert_close, central_differences

# Enough for three blocks.
SIZE = 402 * 402

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=["numpy", "kernels"])
def uncompiled(request):
    return lambda f, x: EXECUTORS[request.param](rd.GradientTape(f, x))


def stencil(x):
    return np.sum((x[2:] - 2 * x[1:-1] + np.sin(x[:-2])) ** 2)


def against_its_own_reverse(x):
    y = np.sin(2 * x)
    return np.sum(np.cos(y) * y[::-1])


def against_its_own_transpose(x):
    a = np.sin(2 * x.reshape(402, 402))
    return np.sum(np.cos(a) * a.T)


def rows_reversed(x):
    a = np.sin(x.reshape(-1, 3))
    return np.sum(np.cos(a[:, ::-1] * x[:3]) * x.reshape(-1, 3))


def row_sums_along_columns(x):
    a = np.sin(x.reshape(402, 402))
    return np.sum(np.cos(a * np.mean(a * a, axis=1)))


def softmax(x):
    a = np.sin(x.reshape(-1, 6))
    e = np.exp(a - a.max(axis=1, keepdims=True))
    return np.sum((e / e.sum(axis=1, keepdims=True)) ** 2)


def centred(x):
    a = np.sin(x.reshape(-1, 6)) * 2
    return np.sum((a - a.mean(axis=0)) ** 2 * a.max(axis=0) * a.min())


def pairs(width):
    def f(x):
        points = x[: 201 * width].reshape(-1, width)
        gaps = points[:, None, :] - points[:-1]
        return np.sum(np.exp(-np.sum(np.sin(gaps * points[:, None, :]) ** 2, axis=-1)))

    return f


def updated(x):
    u = np.sin(x)
    for _ in range(9):
        u[1:-1] += 0.1 * np.tanh(u[2:] - u[:-2])
    return np.sum(u**2)


def masked(x):
    return np.sum(np.where(np.arange(SIZE) % 2, np.sqrt(np.arange(SIZE) % 2 * (x + 3)), x**2))


FUNCTIONS = [
    *(stencil, against_its_own_reverse, against_its_own_transpose, rows_reversed),
    *(row_sums_along_columns, softmax, centred, pairs(4), pairs(7), updated, masked),
]


@pytest.mark.parametrize("f", FUNCTIONS)
def test_large_arrays(f, uncompiled, rng):
    recorded, x = rng.uniform(-1, 1, (2, SIZE))
    value, gradient = uncompiled(f, recorded).value_and_gradient(x)
    assert_close(value, f(x), 1e-12)
    assert_close(gradient, rd.gradient(f, x), 1e-11)


CASES = all_cases()


@pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))
def test_every_rule_in_tiny_blocks(case, monkeypatch, rng):
    monkeypatch.setattr(chains, "_BLOCK", 3)
    monkeypatch.setattr(chains, "_LARGE", 4)
    tape = EXECUTORS["numpy"](rd.JacobianTape(case.f, case.draw(rng), mode="reverse"))
    point = case.draw(rng)
    assert_close(tape.jacobian(point), central_differences(case.f, point, 1e-4))


def test_out_may_overlap_a_strided_input(uncompiled, rng):
    memory = rng.uniform(-1, 1, 2 * SIZE)
    x, out = memory[::-2], memory[:SIZE]
    expected = rd.gradient(stencil, x)
    assert_close(uncompiled(stencil, x).gradient(x, out=out), expected, 1e-12)


def test_a_late_guard_spoils_neither_out_nor_x(uncompiled):
    tape = uncompiled(lambda x: stencil(x) + math.log(np.sum(2 * x + 1)), np.ones(SIZE))
    x, out = -np.ones(SIZE), np.full(SIZE, 7.0)
    with pytest.raises(ValueError, match=r"domain|positive"):
        tape.gradient(x, out=out)
    assert (x == -1).all() and (out == 7).all()


def test_a_users_primitive_waits_for_the_guard_before_it(uncompiled):
    seen = []
    watched = rd.skip(lambda x: seen.append(float(x)) or x)

    def f(x):
        total = np.sum(np.sin(2 * x))
        return total * watched(x[0]) if total > 0 else total

    tape = uncompiled(f, np.ones(SIZE))
    tape.gradient(-np.ones(SIZE))
    assert set(seen) == {1.0}


def test_threads_have_blocks_of_their_own(uncompiled, rng):
    points = rng.uniform(-1, 1, (4, SIZE))
    tape = uncompiled(stencil, points[0])
    expected = [tape.gradient(x) for x in points]

    def work(k):
        for _ in range(10):
            assert np.array_equal(tape.gradient(points[k]), expected[k])

    in_threads(work)


def test_numpys_buffer_size_is_left_as_it_was(uncompiled):
    before = np.getbufsize()
    uncompiled(stencil, np.ones(SIZE)).gradient(np.ones(SIZE))
    assert np.getbufsize() == before
