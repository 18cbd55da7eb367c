"""Stacks of small products, which are stored transposed and summed before they are taken."""

import itertools

import numpy as np
import pytest
import scipy.special

import reversediff as rd
from reversediff.native import executor as native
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
