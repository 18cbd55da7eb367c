"""Dense Jacobians and Hessians, and products with vectors."""

import tracemalloc
from itertools import permutations
from typing import NamedTuple

import numpy as np
import pytest

import reversediff as rd
from reversediff.derivatives.matrices import directions
from tests.support import assert_close, central_differences

MODES = ["auto", "forward", "reverse"]


def recurrence(x):
    state, states = x[0], []
    for t in range(1, len(x)):
        state = np.tanh(state * x[t]) + 0.5 * state
        states.append(state)
    return np.array(states)


def coupled(x):
    return np.sum(recurrence(x) ** 2) + np.sum(x) ** 3 / 50


def hessian_by_differences(f, x):
    return central_differences(lambda y: central_differences(f, y, 1e-2), x, 1e-2)


@pytest.mark.parametrize("mode", MODES)
def test_jacobian_has_the_result_shape_then_the_input_shape(mode, executor, rng):
    def f(a):
        return np.sin(a @ a.T)[:, :, None] * a[0]

    tape = executor(rd.JacobianTape(f, rng.normal(size=(2, 3)), mode=mode))
    point = rng.normal(size=(2, 3))
    assert_close(tape.jacobian(point), central_differences(f, point))


@pytest.mark.parametrize("mode", MODES)
def test_several_inputs_give_a_block_each(mode, executor, rng):
    tape = rd.JacobianTape(lambda a, b, c: a * b @ c, ((2, 3), (), (3,)), mode=mode)
    a, b, c = rng.normal(size=(2, 3)), 1.5, rng.normal(size=3)
    by_a, by_b, by_c = executor(tape).jacobian((a, b, c))
    assert_close(by_a, np.eye(2)[:, :, None] * b * c)
    assert_close(by_b, a @ c)
    assert_close(by_c, a * b)


def test_hessian_blocks_nest_as_the_input_does(executor):
    class Point(NamedTuple):
        w: np.ndarray
        s: float
        power: int

    def f(p):
        return np.sum(p.w**p.power) * p.s**2

    tape = executor(rd.HessianTape(f, Point(np.ones(2), 1.0, 3)))
    value, gradient, blocks = tape.value_gradient_and_hessian(Point(np.array([1.0, 2.0]), 3.0, 3))
    assert (value, gradient.s, blocks.s.s) == (81, 54, 18)
    assert_close(blocks.w.w, np.diag([54, 108]))
    assert_close(blocks.w.s, [18, 72])
    assert_close(blocks.s.w, [18, 72])


def test_each_block_keeps_the_precision_of_its_input():
    x = np.ones(2, np.float32), np.ones(3)
    blocks = rd.jacobian(lambda a, b: a * b.sum(), x)
    assert [block.dtype for block in blocks] == [np.float32, np.float64]
    assert rd.hessian(lambda a: np.sum(a**3), x[0]).dtype == np.float32


def test_hessian_through_a_loop_is_exactly_symmetric(executor, rng):
    tape = executor(rd.HessianTape(coupled, rng.normal(size=12)))
    point = rng.uniform(-1, 1, 12)
    hessian = tape.hessian(point)
    assert np.array_equal(hessian, hessian.T)
    assert_close(hessian, hessian_by_differences(coupled, point), 1e-5)


def test_products_agree_with_the_matrix(executor, rng):
    x, v, seed = rng.normal(size=12), rng.normal(size=12), rng.normal(size=11)
    tape, matrix = (
        executor(rd.JacobianTape(recurrence, 12)),
        central_differences(recurrence, x, 1e-4),
    )
    for value, product in tape.jvp(x, v), rd.jvp(recurrence, x, v):
        assert_close(value, recurrence(x))
        assert_close(product, matrix @ v)
    assert_close(tape.vjp(x, seed)[1], seed @ matrix)
    pullback = rd.vjp(recurrence, x)[1]
    assert_close(pullback(seed), seed @ matrix)
    assert_close(pullback(2 * seed), 2 * seed @ matrix)
    expected = rd.hessian(coupled, x) @ v
    assert_close(executor(rd.HessianTape(coupled, 12)).hvp(x, v), expected)
    assert_close(rd.hvp(coupled, x, v), expected)


def test_a_pullback_keeps_the_point_it_was_made_at():
    x, data = np.array([1.0, 2.0]), np.array([3.0, 4.0])
    value, pullback = rd.vjp(lambda x: np.exp(x * data), x)
    expected = value * data
    x[:] = data[:] = value[:] = 0
    assert_close(pullback(np.ones(2)), expected)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_directions_swept_in_uneven_chunks(mode, executor, rng, monkeypatch):
    monkeypatch.setattr(directions, "_SWEPT_AT_ONCE", 50)

    def f(x):
        return recurrence(x) if x[0] > 0 else -recurrence(x)

    tape = executor(rd.JacobianTape(f, np.ones(11), mode=mode))
    for first in 0.5, -0.5:
        point = np.append(first, rng.normal(size=10))
        value, jacobian = tape.value_and_jacobian(point)
        assert_close(value, f(point))
        assert_close(jacobian, central_differences(f, point, 1e-4))


def test_args_are_read_afresh_and_out_is_filled(executor):
    tape = executor(rd.JacobianTape(lambda x, w: w * x**2, np.ones(2), args=(np.ones(2),)))
    out = np.empty((2, 2), order="F")
    assert rd.jacobian_(out, tape, np.array([1.0, 2.0]), np.array([3.0, 4.0])) is out
    assert_close(out, np.diag([6, 16]))
    tape = executor(rd.HessianTape(lambda x, w: x[0] ** 2 * x[1] * w, 2))
    assert rd.hessian_(out, tape, [1, 2], 3.0) is out
    assert_close(out, [[12, 6], [6, 0]])


def test_repeated_calls_still_check_every_input(executor):
    def f(x, scale=1):
        return scale * np.sum(x**3) if x[0] > 0 else np.sum(np.where(x > 0, np.sqrt(x), x**2))

    tape, x = executor(rd.HessianTape(f, np.ones(2))), np.array([1.0, 2.0])
    earlier = [tape.hessian(x) for _ in range(50)]
    assert not np.shares_memory(earlier[-1], earlier[-2])
    assert_close(tape.hessian(x[::-1]), np.diag([12, 6]))
    assert_close(tape.hessian(x, 2), np.diag([12, 24]))
    assert_close(tape.hessian(x), np.diag([6, 12]))
    with pytest.raises(ValueError, match="shape"):
        tape.hessian(np.ones(3))
    with np.errstate(invalid="ignore"):
        assert_close(tape.hessian(np.array([-1.0, 4.0])), np.diag([2, -1 / 32]))


def test_repeated_products_still_check_the_vector(executor):
    tape, x = executor(rd.HessianTape(lambda x: np.sum(x**3), 2)), np.array([1.0, 2.0])
    for k in range(50):
        assert_close(tape.hvp(x, k * x), [6 * k, 24 * k])
    for v in [2, 1], np.array([2, 1]), x[::-1]:
        assert_close(tape.hvp(x, v), [12, 12])
    with pytest.raises(ValueError, match="v of shape"):
        tape.hvp(x, np.ones(3))


def test_a_warm_tape_still_raises_floating_point_errors(executor):
    tape = executor(rd.JacobianTape(np.exp, np.ones(1)))
    for _ in range(50):
        tape.jacobian(np.ones(1))
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        tape.jacobian(np.array([1e4]))


def test_the_input_may_lie_within_out(executor):
    tape, out = executor(rd.JacobianTape(lambda x: x * x[::-1] ** 2, 2)), np.empty((2, 2))
    for _ in range(50):
        out[1] = 1, 2
        assert_close(tape.jacobian(out[1], out=out), [[4, 4], [4, 1]])


@pytest.mark.parametrize("shape", [(0,), (3,)])
def test_empty_inputs_and_results(shape):
    assert rd.jacobian(lambda x: x[:0], np.ones(shape)).shape == (0, *shape)
    assert_close(rd.jacobian(lambda x: np.ones(2), np.ones(shape)), np.zeros((2, *shape)))
    assert_close(rd.hessian(np.sum, np.ones(shape)), np.zeros(shape * 2))


DERIVATIVES = {
    "gradient": rd.gradient,
    "forward": lambda f, x: rd.jvp(f, x, 1.0)[1],
    "reverse": lambda f, x: rd.vjp(f, x)[1](1.0),
    "jacobian": rd.jacobian,
    "tape": lambda f, x: rd.JacobianTape(f, ()).jacobian(x),
}


@pytest.mark.parametrize("outer", DERIVATIVES)
@pytest.mark.parametrize("inner", DERIVATIVES)
def test_nested_closures_keep_their_perturbations_apart(outer, inner):
    outer, inner = DERIVATIVES[outer], DERIVATIVES[inner]
    assert outer(lambda x: 3 * x * inner(lambda y: x + y, 1.0), 1.0) == 3
    assert outer(lambda x: x * inner(lambda y: x * y, 1.0), 1.0) == 2
    assert outer(lambda x: inner(lambda y: x * y**2 if y > 0 else y, x), 3.0) == 12


@pytest.mark.parametrize("order", list(permutations(["gradient", "forward", "jacobian"])))
def test_third_derivative_through_a_loop_in_any_mix_of_modes(order):
    def f(x):
        total = 1.0
        for _ in range(10):
            total = total * x
        return total

    first, second, third = (DERIVATIVES[name] for name in order)
    assert_close(third(lambda a: second(lambda b: first(f, b), a), 1.1), 720 * 1.1**7)


def test_tape_of_a_function_that_takes_a_hessian(executor, rng):
    def laplacian(x):
        hessian = rd.hessian(lambda y: np.sum(y**4) * x[0], x)
        return sum(hessian[i, i] for i in range(20))

    tape = executor(rd.GradientTape(laplacian, np.ones(20)))
    x = rng.normal(size=20)
    assert_close(tape.gradient(x), central_differences(lambda x: 12 * x[0] * x @ x, x))


def test_a_matrix_over_the_limit_is_refused_before_it_is_built():
    x = np.ones(200_000)
    tracemalloc.start()
    with pytest.raises(rd.TapeLimitError, match="sparse=True"):
        rd.hessian(lambda x: np.sum(x**3), x)
    with pytest.raises(rd.TapeLimitError, match="320,000,000,000 bytes"):
        rd.JacobianTape(np.sin, x).jacobian(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * x.nbytes


def test_the_limit_leaves_products_and_sparse_matrices_alone(executor):
    x = np.ones(100)
    with rd.limits(dense_bytes=1000):
        tape = executor(rd.HessianTape(lambda x: np.sum(x**3), x))
        assert_close(tape.hvp(x, x), 6 * x)
        assert rd.jacobian(np.sin, x, sparse=True).nnz == 100
        with pytest.raises(rd.TapeLimitError):
            tape.hessian(x)
    assert_close(tape.hessian(x), 6 * np.eye(100))


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="mode"):
        rd.JacobianTape(np.sin, 3, mode="sideways")
    with pytest.raises(ValueError, match=r"v of shape \(3,\), got shape \(2,\)"):
        rd.JacobianTape(np.sin, 3).jvp(np.ones(3), np.ones(2))
    with pytest.raises(ValueError, match="one number"):
        rd.hessian(np.sin, np.ones(3))
    with pytest.raises(ValueError, match=r"out of shape \(3, 3\)"):
        rd.jacobian(np.sin, np.ones(3), out=np.empty(9))


@pytest.mark.parametrize("exponent", [-600, -400, 400, 600])
def test_the_hessian_of_the_log_of_an_extreme_density(exponent, executor):
    def f(x):
        return np.log(np.exp(exponent + x @ x))

    x, v = np.array([0.3, -1.2]), np.array([1.0, 2.0])
    tape = executor(rd.HessianTape(f, np.ones(2)))
    assert_close(tape.hessian(x), 2 * np.eye(2), 1e-12)
    assert_close(tape.hvp(x, v), 2 * v, 1e-12)
