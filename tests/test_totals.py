"""Sums keep the digits that the plain function keeps, and so do their derivatives."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import reversediff as rd

# Adding a quarter to one of these is exact, but adding it to a sum of them is not.
LARGE = 2.0**50 + 8 * np.arange(200)


def in_pairs(x):
    total = 0.0
    for large in LARGE:
        total += large + x[0]
        total -= large
    return total


def alternating(x):
    total = 0.0
    for term in np.stack([LARGE + x[0], -LARGE], axis=1).ravel():
        total += term
    return total


def cancelling_its_start(x):
    total = x[0] * 0 - 2.0**60
    for weight in [2.0**64, *[1.0] * 199]:
        total += weight * x[0] ** 2
    return total


def nested(x):
    total = 0.0
    for row in LARGE.reshape(10, 20):
        total += 2.0**49
        for large in row:
            total -= large - x[0]
            total += large
        total -= 2.0**49
    return total


def of_arrays(x):
    total = np.zeros(3)
    for large in LARGE:
        total = total + (large + x * [1, 0, 0]) - large
    return total[0]


def in_bins(x):
    totals = [0.0] * 7
    for k, large in enumerate(LARGE):
        if k * k % 11 > 2:
            totals[k * k % 7] += large + x[0]
            totals[k % 7] += x[0]
            totals[k * k % 7] -= large
    return sum(totals)


def by_bincount(x):
    terms = np.stack([LARGE + x[0], -LARGE], axis=1).ravel()
    return np.sum(np.bincount(np.arange(400) // 200, weights=terms))


def by_add_at(x):
    totals = np.zeros(2)
    np.add.at(totals, np.zeros((200, 2), int), np.stack([LARGE + x[0], -LARGE], axis=1))
    return totals[0]


def by_the_builtin(x):
    return sum(np.stack([LARGE + x[0], -LARGE], axis=1).ravel(), x[0])


@pytest.mark.parametrize(
    ("total", "slope"),
    [
        *((total, 200) for total in (in_pairs, alternating, nested, of_arrays)),
        *((total, 200) for total in (by_bincount, by_add_at)),
        (in_bins, 2 * sum(k * k % 11 > 2 for k in range(200))),
        (by_the_builtin, 201),
    ],
)
def test_terms_that_cancel_in_a_loop_still_do(total, slope, executor):
    x = np.array([0.25])
    assert total(x) == 0.25 * slope
    tape = executor(rd.GradientTape(lambda x: total(x) ** 2, np.array([0.5])))
    value, gradient = tape.value_and_gradient(x)
    assert (value, gradient[0]) == ((0.25 * slope) ** 2, 0.5 * slope**2)


def test_a_term_cancels_the_start_of_its_total(executor):
    tape = executor(rd.GradientTape(cancelling_its_start, np.array([0.5])))
    assert tape.value(np.array([0.25])) == 199 / 16


def test_fsum_is_exact(executor):
    def f(x):
        return math.fsum([1e20, x[0], -1e20, x[1]]) ** 2

    x = np.array([1.0, 2.0])
    assert rd.gradient(f, x).tolist() == [6, 6]
    assert executor(rd.GradientTape(f, 2 * x)).gradient(x).tolist() == [6, 6]
    assert rd.hessian(f, x).tolist() == [[2, 2], [2, 2]]


def test_fsum_overflows_as_it_does_in_python(executor):
    def f(x):
        try:
            return math.fsum(x)
        except OverflowError:
            return -x[0]

    tape = executor(rd.GradientTape(f, np.ones(2)))
    assert tape.gradient(np.full(2, 1e308)).tolist() == [-1, 0]


ROWS = 300_000
GROUPS, TARGETS = np.arange(ROWS) % 3, np.full((ROWS, 3), 0.3, np.float32)
SINGLE_LOSSES = {
    "gather": lambda w: np.mean((w[GROUPS] - TARGETS[:, 0]) ** 2),
    "broadcast": lambda w: np.mean((w - TARGETS) ** 2),
    "view": lambda w: np.mean((np.broadcast_to(w, TARGETS.shape) - TARGETS) ** 2),
    "product": lambda w: np.mean((TARGETS @ w - 0.2) ** 2) / 0.9,
    "einsum": lambda w: np.einsum("ij->j", (w - TARGETS) ** 2).sum() / TARGETS.size,
}


@pytest.mark.parametrize("name", SINGLE_LOSSES)
def test_many_terms_of_an_adjoint_in_single_precision(name, executor):
    f, w = SINGLE_LOSSES[name], np.ones(3, np.float32)
    for gradient in rd.gradient(f, w), executor(rd.GradientTape(f, 2 * w)).gradient(w):
        assert gradient.dtype == np.float32
        assert_allclose(gradient, 1.4 / 3, rtol=2e-5)


def test_fsum_rounds_once(executor, rng):
    tape = executor(rd.GradientTape(math.fsum, np.ones(30)))
    halfway = np.pad([1, 2.0**-53], (0, 28))
    points = [*rng.normal(size=(50, 30)) * 10.0 ** rng.integers(-20, 20, (50, 30)), halfway]
    points += [halfway + np.eye(30)[2] * 2.0**-200, halfway - np.pad([np.inf], (29, 0))]
    assert [tape.value(x) for x in points] == list(map(math.fsum, points))
