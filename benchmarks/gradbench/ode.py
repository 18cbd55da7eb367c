"""The gradient of the last of a chain of quantities, each of which drives the next.

The chain is solved by the classical Runge-Kutta method, from rest.
"""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.gradbench.problem import Ports, Problem, compiled_gradient

DURATION = 2.0


def advanced(slopes, y, h):
    k1 = slopes(y)
    k2 = slopes(y + h / 2 * k1)
    k3 = slopes(y + h / 2 * k2)
    k4 = slopes(y + h * k3)
    return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def last(rates, steps):
    def slopes(y):
        return np.concatenate([rates[:1], rates[1:] * y[:-1]])

    y = np.zeros(len(rates))
    for _ in range(steps):
        y = advanced(slopes, y, DURATION / steps)
    return y[-1]


def ports(steps: int, jax: Any) -> Ports:
    jnp = jax.numpy

    def joined(rates, y):
        return jnp.concatenate([rates[:1], rates[1:] * y[:-1]])

    def padded(rates, y):
        return rates * jax.lax.pad(y, 1.0, [(1, -1, 0)])

    def solved(slopes, wrap, rates):
        step = wrap(lambda y, _: (advanced(partial(slopes, rates), y, DURATION / steps), None))
        return jax.lax.scan(step, jnp.zeros_like(rates), length=steps)[0][-1]

    wraps = {"scan": lambda step: step, "recompute": partial(jax.checkpoint, prevent_cse=False)}
    return {
        f"{slopes.__name__} {name}": jax.grad(partial(solved, slopes, wrap))
        for slopes in (joined, padded)
        for name, wrap in wraps.items()
    }


def ode(rng: np.random.Generator, n: int, steps: int) -> Problem:
    """The rates grow along the chain, so that no quantity within reach of the start underflows."""
    x = rng.uniform(0.5, 1, n) * np.arange(1, n + 1) / DURATION
    f = partial(last, steps=steps)
    return Problem(f, x, partial(compiled_gradient, f, x), partial(ports, steps))
