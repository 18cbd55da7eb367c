"""The gradient of the log posterior of a Gaussian mixture, under a Wishart prior."""

from functools import partial
from typing import Any

import numpy as np
from scipy.special import logsumexp, multigammaln

from benchmarks.gradbench.problem import Ports, Problem, compiled_gradient


def log_posterior(logits, means, log_diagonals, below, points, gamma, m):
    (n, d), k = points.shape, len(logits)
    # Each component's precision is `root.T @ root`. Its lower entries are listed by columns.
    roots = np.zeros((k, d, d))
    columns, rows = np.triu_indices(d, 1)
    roots[:, rows, columns] = below
    roots[:, np.arange(d), np.arange(d)] = np.exp(log_diagonals)
    whitened = np.einsum("kij,nkj->nki", roots, points[:, None, :] - means)
    joint = logits + log_diagonals.sum(axis=1) - 0.5 * np.sum(whitened**2, axis=2)
    fit = logsumexp(joint, axis=1).sum() - n * (d / 2 * np.log(2 * np.pi) + logsumexp(logits))
    freedom = d + m + 1
    constant = k * (freedom * d * np.log(gamma / np.sqrt(2)) - multigammaln(freedom / 2, d))
    return fit + constant - gamma**2 / 2 * np.sum(roots**2) + m * log_diagonals.sum()


def ports(d: int, k: int, n: int, jax: Any) -> Ports:
    """For `gamma = 1` and `m = 0`. The points are columns, and the forms differ in the product."""
    jnp, logsumexp = jax.numpy, jax.nn.logsumexp
    # Where each entry of a root lies among the diagonal, the entries below it and a last zero.
    places = np.full((d, d), d * (d + 1) // 2)
    places[np.diag_indices(d)] = np.arange(d)
    places.T[np.triu_indices(d, 1)] = np.arange(d, d * (d + 1) // 2)

    def batched(roots, means, columns):
        return jnp.sum((roots @ (columns - means[:, :, None])) ** 2, axis=1)

    def one_product(roots, means, columns):
        turned = (roots.reshape(k * d, d) @ columns).reshape(k, d, n)
        return jnp.sum((turned - roots @ means[:, :, None]) ** 2, axis=1)

    def mapped(roots, means, columns):
        def one(component):
            root, mean = component
            return jnp.sum((root @ (columns - mean[:, None])) ** 2, axis=0)

        return jax.lax.map(one, (roots, means))

    def objective(distances, x, points):
        logits, means, log_diagonals, below = x
        roots = jnp.hstack([jnp.exp(log_diagonals), below, jnp.zeros((k, 1))])[:, places]
        joint = (logits + log_diagonals.sum(1))[:, None] - 0.5 * distances(roots, means, points.T)
        return logsumexp(joint, axis=0).sum() - n * logsumexp(logits) - 0.5 * jnp.sum(roots**2)

    forms = {"batched": batched, "one product": one_product, "map": mapped}
    return {name: jax.grad(partial(objective, form)) for name, form in forms.items()}


def gmm(rng: np.random.Generator, d: int, k: int, n: int = 1000) -> Problem:
    """`k` components, and `n` points in `d` dimensions."""
    points, logits, means = rng.normal(size=(n, d)), rng.normal(size=k), rng.uniform(size=(k, d))
    x = logits, means, rng.normal(size=(k, d)), rng.normal(size=(k, d * (d - 1) // 2))
    args = points, 1.0, 0
    return Problem(
        lambda x: log_posterior(*x, *args),
        x,
        partial(compiled_gradient, log_posterior, x, *args),
        partial(ports, d, k, n),
        (points,),
    )
