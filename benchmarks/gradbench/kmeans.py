"""Newton's step for the cost of k-means. The Hessian is diagonal, so one product gives it."""

from functools import partial
from typing import Any

import numpy as np

import reversediff as rd
from benchmarks.gradbench.problem import Derivative, Ports, Problem


def cost(centres, points):
    return np.sum((points[:, None, :] - centres) ** 2, axis=2).min(axis=1).sum()


def ports(jax: Any) -> Ports:
    jnp = jax.numpy

    def scores(centres, points):
        """The squared distances, less a term that is the same for every centre."""
        return jnp.sum(centres * centres, axis=1) - 2 * points @ centres.T

    def direct(centres, points):
        return jnp.sum((points[:, None] - centres) ** 2, axis=2).min(axis=1).sum()

    def expanded(centres, points):
        return scores(centres, points).min(axis=1).sum()

    def nearest(centres, points):
        return jnp.sum((points - centres[scores(centres, points).argmin(axis=1)]) ** 2)

    def step(form, centres, points):
        gradient = jax.grad(partial(form, points=points))
        slopes, curvatures = jax.jvp(gradient, (centres,), (jnp.ones_like(centres),))
        return slopes / curvatures

    return {form.__name__: partial(step, form) for form in (direct, expanded, nearest)}


def kmeans(rng: np.random.Generator, k: int, n: int, d: int) -> Problem:
    """`k` centres, which start at the last of `n` points in `d` dimensions."""
    points = rng.random((n, d))
    centres, ones = points[-k:].copy(), np.ones((k, d))

    def record() -> Derivative:
        tape = rd.HessianTape(cost, centres, (points,), compile=True)
        return lambda x: tape.gradient(x, points) / tape.hvp(x, ones, points)

    return Problem(partial(cost, points=points), centres, record, ports, (points,))
