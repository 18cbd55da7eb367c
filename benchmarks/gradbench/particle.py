"""Placing a charge so that a particle lands at the origin.

A gradient descent moves the charge. Its objective follows the particle by Euler's method until it
lands, and takes the force at each step as the gradient of a potential.
"""

from functools import partial
from typing import Any

import numpy as np

import reversediff as rd
from benchmarks.gradbench.descent import argmin, compiled, jax_argmin
from benchmarks.gradbench.problem import Ports, Problem

STEP, POSITION, VELOCITY = 0.1, (0.0, 8.0), (0.75, 0.0)


def potential(xp, w, x):
    return sum(1 / xp.sqrt((x[0] - 10) ** 2 + (x[1] - height) ** 2) for height in (10 - w[0], 0))


def squared_miss(x, v):
    return (x[0] - x[1] / v[1] * v[0]) ** 2


def miss(w):
    x, v = np.array(POSITION), np.array(VELOCITY)
    while x[1] + STEP * v[1] > 0:
        x, v = x + STEP * v, v - STEP * rd.gradient(lambda x: potential(np, w, x), x)
    return squared_miss(x, v)


def best_place(start):
    return argmin(miss, start)


def ports(jax: Any) -> Ports:
    jnp = jax.numpy

    def miss(inner, w):
        def step(state):
            x, v = state
            return x + STEP * v, v - STEP * inner(partial(potential, jnp, w))(x)

        first = jnp.array(POSITION), jnp.array(VELOCITY)
        return squared_miss(
            *jax.lax.while_loop(lambda s: s[0][1] + STEP * s[1][1] > 0, step, first)
        )

    inners = {"reverse": jax.grad, "forward": jax.jacfwd}
    return {
        name: partial(jax_argmin, jax, jax.jacfwd, partial(miss, inner))
        for name, inner in inners.items()
    }


def particle(rng: np.random.Generator) -> Problem:
    start = np.zeros(1)
    return Problem(best_place, start, partial(compiled, best_place, start), ports)
