"""The gradient descent that particle and saddle share, in plain Python and for JAX.

A step that fails to go down is halved, and ten that succeed in a row double it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import reversediff as rd
from benchmarks.gradbench.problem import Derivative

TOLERANCE = FIRST_RATE = 1e-5
STREAK = 10


def argmin(f, x):
    value, slope = f(x), rd.gradient(f, x)
    rate, streak = FIRST_RATE, 0
    while np.linalg.norm(slope) > TOLERANCE:
        if streak == STREAK:
            rate, streak = 2 * rate, 0
        trial = x - rate * slope
        if np.linalg.norm(trial - x) <= TOLERANCE:
            break
        if (lower := f(trial)) < value:
            x, value, slope, streak = trial, lower, rd.gradient(f, trial), streak + 1
        else:
            rate, streak = rate / 2, 0
    return x


def compiled(solve: Callable[[Any], Any], start: np.ndarray) -> Derivative:
    """The whole search as one tape, of which only the value is wanted."""
    return rd.JacobianTape(solve, start, compile=True).value


def jax_argmin(jax: Any, gradient: Callable[..., Any], f: Callable[..., Any], start: Any) -> Any:
    """`gradient` is `jax.grad` or `jax.jacfwd`. Only the second can go through a `while_loop`."""
    jnp = jax.numpy

    def rate_and_streak(state):
        *_, rate, streak = state
        return jnp.where(streak == STREAK, 2 * rate, rate), streak % STREAK

    def goes_on(state):
        x, _, slope, *_ = state
        move = x - rate_and_streak(state)[0] * slope - x
        return (jnp.linalg.norm(slope) > TOLERANCE) & (jnp.linalg.norm(move) > TOLERANCE)

    def step(state):
        (x, value, slope, *_), (rate, streak) = state, rate_and_streak(state)
        trial = x - rate * slope
        lower = f(trial)
        taken = trial, lower, gradient(f)(trial), rate, streak + 1
        refused = x, value, slope, rate / 2, 0
        return jax.tree.map(lambda a, b: jnp.where(lower < value, a, b), taken, refused)

    first = start, f(start), gradient(f)(start), FIRST_RATE, 0
    return jax.lax.while_loop(goes_on, step, first)[0]
