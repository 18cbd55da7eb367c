"""The gradient of the squared error of a polynomial that is fitted to a step."""

from typing import Any

import numpy as np

from benchmarks.gradbench.problem import Ports, Problem, compiled_gradient


def ports(jax: Any) -> Ports:
    jnp = jax.numpy

    def by_powers(x, t):
        return t[:, None] ** jnp.arange(len(x)) @ x

    def by_horner(x, t):
        return jnp.polyval(x[::-1], t, unroll=len(x))

    def by_terms(x, t):
        total, power = 0.0, jnp.ones_like(t)
        for coefficient in x:
            total, power = total + coefficient * power, power * t
        return total

    def gradient(polynomial):
        return jax.grad(lambda x, t: 0.5 * jnp.sum((jnp.sign(t) - polynomial(x, t)) ** 2))

    return {
        "powers": gradient(by_powers),
        "horner": gradient(by_horner),
        "terms": gradient(by_terms),
    }


def llsq(rng: np.random.Generator, n: int, m: int = 128) -> Problem:
    """`m` coefficients and `n` points."""

    def error(x):
        t = np.linspace(-1, 1, n)
        fitted = sum(x[j] * t**j for j in range(m))
        return 0.5 * np.sum((np.sign(t) - fitted) ** 2)

    x = rng.random(m)
    return Problem(error, x, lambda: compiled_gradient(error, x), ports, (np.linspace(-1, 1, n),))
