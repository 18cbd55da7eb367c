"""A saddle point, by a gradient descent whose objective runs a gradient ascent."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.gradbench.descent import argmin, compiled, jax_argmin
from benchmarks.gradbench.problem import Ports, Problem


def payoff(x, y):
    return (x[0] ** 2 + x[1] ** 2) - (y[0] ** 2 + y[1] ** 2)


def saddle_point(start):
    def reply(x):
        return argmin(lambda y: -payoff(x, y), start)

    x = argmin(lambda x: payoff(x, reply(x)), start)
    return np.concatenate([x, reply(x)])


def ports(jax: Any) -> Ports:
    def solve(inner, start):
        def reply(x):
            return jax_argmin(jax, inner, lambda y: -payoff(x, y), start)

        x = jax_argmin(jax, jax.jacfwd, lambda x: payoff(x, reply(x)), start)
        return jax.numpy.concatenate([x, reply(x)])

    return {"reverse": partial(solve, jax.grad), "forward": partial(solve, jax.jacfwd)}


def saddle(rng: np.random.Generator) -> Problem:
    start = np.ones(2)
    return Problem(saddle_point, start, partial(compiled, saddle_point, start), ports)
