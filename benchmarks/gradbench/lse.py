"""The gradient of the logarithm of a long sum of exponentials, written out in its steps."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.gradbench.problem import Ports, Problem, compiled_gradient


def log_sum_exp(x):
    top = np.max(x)
    return top + np.log(np.sum(np.exp(x - top)))


def ports(jax: Any) -> Ports:
    jnp = jax.numpy

    def shifted(hold, x):
        top = hold(jnp.max(x))
        return top + jnp.log(jnp.sum(jnp.exp(x - top)))

    return {
        "plain": jax.grad(partial(shifted, lambda top: top)),
        "held": jax.grad(partial(shifted, jax.lax.stop_gradient)),
        "library": jax.grad(jax.nn.logsumexp),
    }


def lse(rng: np.random.Generator, n: int) -> Problem:
    x = rng.random(n)
    return Problem(log_sum_exp, x, partial(compiled_gradient, log_sum_exp, x), ports)
