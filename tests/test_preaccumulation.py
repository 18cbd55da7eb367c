"""Dense matrices whose partials were multiplied together before the directions met them."""

import math
import os
import random

import numpy as np
import pytest

import reversediff as rd
from reversediff.derivatives.matrices import assembly
from reversediff.graph.loops import all_nodes
from reversediff.passes.preaccumulate import dense
from tests.support import assert_close, central_differences

DATA = np.sin(np.arange(600.0) ** 2).reshape(120, 5)
ENDS = (np.arange(800).reshape(2, 400) ** 2 // 7) % 20


def mixture(x):
    z = (DATA[:, None, :] - x[:15].reshape(3, 5)) / np.exp(x[15:])
    return -np.sum(np.log(np.exp(-0.5 * np.sum(z**2, axis=-1)) @ [0.2, 0.3, 0.5]))


def all_pairs(x):
    return np.sum(np.log(np.sum(np.cos(x[:, None] - x) ** 2, axis=1)))


def edges(x):
    loads = np.zeros(20)
    np.add.at(loads, ENDS[0], np.tanh(x[ENDS[0]] * x[ENDS[1]]))
    return np.sum(np.sin(loads / 10))


def peaks(x):
    t, (centres, widths) = np.linspace(-1, 1, 200)[:, None], x.reshape(2, 10)
    return np.sum(np.tanh(np.sum(np.exp(-np.exp(widths) * (t - centres) ** 2), axis=1) / 10))


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setattr(dense, "_WORTH_IT", math.inf)


def largest(graph):
    return max(node.size for node, _ in all_nodes(graph) if not node.has_several_results)


@pytest.mark.parametrize("f", [mixture, all_pairs, edges, peaks])
def test_the_hessian_is_right_and_needs_smaller_arrays(f, executor, rng):
    recorded, point = rng.uniform(-1, 1, (2, 20))
    tape = executor(rd.HessianTape(f, recorded))
    hessian = tape.hessian(point)
    assert_close(hessian, central_differences(lambda x: rd.gradient(f, x), point))
    assert (hessian == hessian.T).all()
    assert all(program.is_unchecked for program in tape._path.programs.values())
    plain = assembly.hessian(tape._path.graph, 1)
    assert 2 * largest(dense.preaccumulated(plain)) < largest(plain)


@pytest.mark.parametrize("start", [0, 3])
def test_a_matrix_times_a_function_of_the_inputs_takes_no_product(start, executor, rng):
    matrix = rng.normal(size=(50, 30 - start))

    def f(x):
        return np.sin(matrix @ np.exp(x[start:]))

    recorded, point = rng.uniform(-1, 1, (2, 30))
    tape = executor(rd.JacobianTape(f, recorded))
    assert_close(tape.jacobian(point), central_differences(f, point))
    graph = dense.preaccumulated(assembly.jacobian(tape._path.graph, 1))
    assert all(node.size == 50 for node in graph.nodes if node.primitive.name == "matmul")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_unused_arm_stays_out(always, executor):
    def f(x):
        gaps = x[:, None] - x
        return np.sum(np.sum(np.where(gaps > 0, np.sqrt(gaps), 0), axis=0) ** 2)

    point = np.array([0.3, 2.0, -1.0, 1.1])
    hessian = executor(rd.HessianTape(f, np.arange(4.0))).hessian(point)
    assert_close(hessian, central_differences(lambda x: rd.gradient(f, x), point))


def test_partials_whose_product_overflows(always, executor):
    """Each direction is tiny by the time that it meets the two huge partials."""

    def f(x):
        return np.cumsum(x * 1e-300)[-1] * (1e200 * x[0]) * 1e200

    jacobian = executor(rd.JacobianTape(f, np.ones(4), mode="forward")).jacobian(np.ones(4))
    assert_close(jacobian / 1e100, [5, 1, 1, 1])


def softened_forces(x, others):
    gaps = x[:, None] - others
    return np.sum(gaps / (gaps * gaps + 1e-12) ** 1.5, axis=1)


def curve(x):
    t = np.arange(30.0)
    return x[0] * t + x[1] * t**2 + x[2] * np.sin(t)


def tiny_partials(x):
    return np.sum(np.cumsum(x * 1e300)[:, None] * np.cos(x) * 1e-200 * (1e-200 * x[0]), axis=0)


DELICATE = {
    "self terms": lambda x: softened_forces(x, x),
    "periodic images": lambda x: softened_forces(x, np.concatenate([x - 50, x, x + 50])),
    "few parameters": lambda x: softened_forces(curve(x), curve(x)) * x[3:].sum(),
    "underflow": tiny_partials,
}


@pytest.mark.parametrize("f", DELICATE.values(), ids=list(DELICATE))
@pytest.mark.parametrize("mode", ["auto", "forward"])
def test_no_digits_are_lost_to_regrouping(f, mode, executor):
    point = 1 + 2 * np.arange(20.0)
    exact = np.array([f(point + 1e-100j * unit).imag * 1e100 for unit in np.eye(20)]).T
    jacobian = executor(rd.JacobianTape(f, 1.1 * point, mode=mode)).jacobian(point)
    assert_close(jacobian / abs(exact).max(), exact / abs(exact).max(), 1e-11)


@pytest.mark.parametrize("softening", [1e-3, 1e-6, 1e-12])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_hessian_of_a_softened_potential(softening, dtype, executor):
    def potential(x):
        return np.sum(1 / np.sqrt((x[:, None] - x) ** 2 + softening))

    point = 2 * np.arange(20.0)
    squares = (point[:, None] - point) ** 2
    pairs = (4 * squares - 2 * softening) / (squares + softening) ** 2.5 * (1 - np.eye(20))
    hessian = executor(rd.HessianTape(potential, 1.1 * point.astype(dtype))).hessian(
        point.astype(dtype)
    )
    assert_close(hessian, np.diag(pairs.sum(1)) - pairs, 1e-10 if dtype is np.float64 else 1e-4)


def random_function(seed):
    """Broadcasts, views, gathers, sums and products of every kind, in any order."""
    steps = random.Random(seed).randint(4, 12)

    def f(x):
        draw, rng = random.Random(seed), np.random.default_rng(seed)
        pool = [x, x[:3, None], x[3:, None, None], x[1], x[:6].reshape(3, 2, 1, 1)]

        def partner(a):
            fitting = [b for b in pool if np.size(a) * np.size(b) <= 4000 and fit(a, b)]
            return draw.choice([*fitting, rng.normal(size=np.shape(a)), rng.normal()])

        def scattered(a):
            totals = np.zeros(draw.choice([2, 7])) + draw.choice([0, x[0]])
            np.add.at(totals, rng.integers(len(totals), size=a.shape), a)
            return totals

        moves = [
            lambda a: a + partner(a),
            lambda a: partner(a) - a,
            lambda a: a * partner(a),
            lambda a: a / (2 + np.cos(partner(a))),
            lambda a: np.sin(a),
            lambda a: np.where(rng.uniform(size=a.shape) < 0.5, a, draw.choice([0, partner(a)])),
            lambda a: a.sum(tuple(k for k in range(a.ndim) if draw.random() < 0.5)) / 3,
            lambda a: a.transpose(rng.permutation(a.ndim)),
            lambda a: a.ravel()[rng.integers(a.size, size=draw.choice([(7,), (30,), (3, 7)]))],
            lambda a: a[..., ::-1] if a.ndim else a,
            lambda a: a[..., None] * rng.normal(size=draw.choice([1, 7])),
            lambda a: a @ np.cos(x[0] * rng.normal(size=a.shape[-1])) if a.ndim else a,
            lambda a: rng.normal(size=a.shape[-2]) @ a if a.ndim > 1 else a,
            lambda a: rng.normal(size=(9, a.size)) @ a.ravel() / 3,
            scattered,
        ]
        for _ in range(steps):
            pool.append(draw.choice(moves)(draw.choice(pool[-3:] if draw.random() < 0.8 else pool)))
        return np.concatenate([np.tanh(a).ravel()[:5] for a in pool[-3:]])

    return f


def fit(a, b):
    pairs = zip(np.shape(a)[::-1], np.shape(b)[::-1], strict=False)
    return all(m == n or 1 in (m, n) for m, n in pairs)


@pytest.mark.filterwarnings("ignore:(?s).*draws random numbers")
@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_PROGRAMS", "25"))))
def test_random_arrangements(seed, always, executor, rng, monkeypatch):
    # The check would put a wrong rule right, and so hide it.
    monkeypatch.setattr(dense, "_agree", lambda *arguments: np.True_)
    f, (recorded, point) = random_function(seed), rng.uniform(-1, 1, (2, 7))
    slopes = central_differences(f, point, 1e-4)
    for mode in "forward", "reverse":
        assert_close(executor(rd.JacobianTape(f, recorded, mode=mode)).jacobian(point), slopes)

    def total(x):
        return np.sum(f(x) ** 2)

    curvature = central_differences(lambda x: rd.gradient(total, x), point, 1e-4)
    assert_close(executor(rd.HessianTape(total, recorded)).hessian(point), curvature)
