"""Stacks of small products, which are stored transposed and summed before they are taken."""

import itertools

import numpy as np
import pytest
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

import reversediff as rd
from reversediff.graph.nodes import trace
from reversediff.native import executor as native
from reversediff.native.lower import arrays
from reversediff.passes.rewrites.matrix_products import is_sum_of_product, sum_of_product
from reversediff.passes.simplify import simplify
from reversediff.primitives.core import spec_of
from reversediff.replay.executor import Replay
from tests.support import assert_close

RNG = np.random.default_rng(0)
POINTS = RNG.normal(size=(203, 7))


def mixture(x):
    factors, centres = x[:, :7], x[:, 7]
    z = np.einsum("kij,nkj->nki", factors, POINTS[:, None] - centres)
    return scipy.special.logsumexp(-np.sum(z * z, axis=2) / 20, axis=1).sum()


def mixture_gradient(x):
    gaps = POINTS[:, None] - x[:, 7]
    z = np.einsum("kij,nkj->nki", x[:, :7], gaps)
    pull = z * scipy.special.softmax(-np.sum(z * z, axis=2) / 20, axis=1)[..., None] / 10
    by_centres = np.einsum("nki,kij->kj", pull, x[:, :7])
    return np.concatenate([-np.einsum("nki,nkj->kij", pull, gaps), by_centres[:, None]], axis=1)


@pytest.mark.parametrize("lanes", [2, 4, 8])
def test_quadratic_forms_at_every_vector_width(lanes, monkeypatch):
    monkeypatch.setattr(native, "vector_lanes", lambda: lanes)
    first, second = RNG.normal(size=(2, 6, 8, 7))
    value, gradient = rd.GradientTape(mixture, first, compile=True).value_and_gradient(second)
    assert_close(value, mixture(second), 1e-13)
    assert_close(gradient, mixture_gradient(second), 1e-12)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 0, 2)])
def test_sums_of_a_product_along_any_axes(order, executor):
    every = [*itertools.combinations(range(3), 1), *itertools.combinations(range(3), 2), None]
    other = RNG.normal(size=(7, 9))

    def sums(x):
        product = -((POINTS * x[:, None]) @ other).transpose(order)
        return np.concatenate([np.ravel(product.sum(axes)) for axes in every])

    first, second = RNG.normal(size=(2, 3, 7))
    value, jacobian = executor(rd.JacobianTape(sums, first)).value_and_jacobian(second)
    assert_close(value, sums(second), 1e-13)
    assert_close(jacobian.reshape(-1, 21).T, list(map(sums, np.eye(21).reshape(21, 3, 7))), 1e-13)


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)])
def test_a_rule_may_sum_before_it_multiplies(axes):
    a, b = RNG.normal(size=(3, 203, 7)), RNG.normal(size=(3, 7, 9))
    graph = simplify(trace(lambda x, y: [-(x @ y).transpose(2, 0, 1)], [spec_of(a), spec_of(b)]))
    assert is_sum_of_product(graph.outputs[0], axes) == (axes != (1,))
    summed = trace(lambda *xs: [sum_of_product(graph(*xs)[0], axes=axes)], graph.input_specs)
    Replay(summed, use_kernels=False).run([a, b], [out := np.empty(summed.outputs[0].shape)])
    assert_close(out, -(a @ b).transpose(2, 0, 1).sum(axes), 1e-13)


def test_overlapping_windows_of_a_product_are_not_its_rows():
    def windows(x, y):
        return [sliding_window_view((x @ y).ravel(), 256)[::128][:32]]

    specs = [spec_of(np.empty(shape)) for shape in [(64, 7), (7, 128)]]
    assert not is_sum_of_product(simplify(trace(windows, specs)).outputs[0], (1,))


@pytest.mark.parametrize("wrap", [lambda f: f, rd.checkpoint], ids=["plain", "checkpoint"])
def test_differences_taken_by_a_product_keep_their_digits(wrap):
    times, steps = 1.7e9 + RNG.uniform(0, 0.01, (700, 7)), np.diff(np.eye(7))
    f = wrap(lambda x: np.sum((x @ steps).sum(axis=0) ** 2))
    value, gradient = rd.GradientTape(f, times + 1, compile=False).value_and_gradient(times)
    totals = np.diff(times).sum(axis=0)
    assert_close(value, totals @ totals, 1e-13)
    assert_close(gradient[0], steps @ (2 * totals), 1e-13)


def test_a_sum_does_not_hide_a_nan_in_a_product():
    x = RNG.normal(size=(7, 30))
    tape = rd.JacobianTape(lambda x: (POINTS @ x).sum(axis=0), x, compile=False)
    x[0, 0] = np.inf
    assert np.isnan(tape.value(x)[0])


def test_a_long_chain_may_end_in_a_transposed_sum():
    def f(x):
        for k in range(arrays._DEEPEST_RECIPE + 1):
            x = x + k if k % 2 else x * (1.01 + k / 100)
        return x.T.sum(axis=1)

    x = RNG.normal(size=(70, 66))
    graph = simplify(trace(lambda x: [f(x)], [spec_of(x)]))
    native.Native(graph).run([x], [out := np.empty(66)])
    assert_close(out, f(x), 1e-13)
