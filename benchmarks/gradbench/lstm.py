"""The gradient of the loss of stacked LSTM cells with diagonal weights, which predict bits."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.gradbench.problem import Ports, Problem, compiled_gradient


def logistic(x):
    return 1 / (1 + np.exp(-x))


def loss(layers, outer, start, text):
    entering, leaving, offset = outer
    hidden, memory = list(start[:, 0]), list(start[:, 1])
    score = 0.0
    for current, following in zip(text[:-1], text[1:], strict=True):  # noqa: RUF007
        signal = current * entering
        for k, (weight, bias) in enumerate(layers):
            keep = logistic(signal * weight[0] + bias[0])
            admit = logistic(hidden[k] * weight[1] + bias[1])
            show = logistic(signal * weight[2] + bias[2])
            news = np.tanh(hidden[k] * weight[3] + bias[3])
            memory[k] = memory[k] * keep + admit * news
            signal = hidden[k] = show * np.tanh(memory[k])
        logits = signal * leaving + offset
        score += np.sum(following * (logits - np.log(np.sum(np.exp(logits)) + 2)))
    return -score / text[1:].size


def ports(jax: Any) -> Ports:
    """These finish one layer before the next, which takes two of its gates out of the loop."""
    jnp, logistic = jax.numpy, jax.nn.sigmoid

    def layer(scan, weight, bias, start, signals):
        def step(state, gates):
            (hidden, memory), (keep, show) = state, gates
            admit = logistic(hidden * weight[1] + bias[1])
            memory = memory * keep + admit * jnp.tanh(hidden * weight[3] + bias[3])
            hidden = show * jnp.tanh(memory)
            return (hidden, memory), hidden

        gates = tuple(logistic(signals * weight[k] + bias[k]) for k in (0, 2))
        return scan(step, tuple(start), gates)[1]

    def objective(scan, x, start, text):
        layers, (entering, leaving, offset) = x
        signals = text[:-1] * entering
        for (weight, bias), state in zip(layers, start, strict=True):
            signals = layer(scan, weight, bias, state, signals)
        logits = signals * leaving + offset
        return -jnp.mean(text[1:] * (logits - jnp.log(jnp.exp(logits).sum(1, keepdims=True) + 2)))

    scans = {
        "scan": jax.lax.scan,
        "recompute": lambda step, *rest: jax.lax.scan(jax.checkpoint(step), *rest),
        "unroll": partial(jax.lax.scan, unroll=2),
    }
    return {name: jax.grad(partial(objective, scan)) for name, scan in scans.items()}


def lstm(rng: np.random.Generator, depth: int, length: int, bits: int = 14) -> Problem:
    x = rng.random((depth, 2, 4, bits)), rng.random((3, bits))
    data = rng.random((depth, 2, bits)), rng.integers(2, size=(length, bits)).astype(float)
    record = partial(compiled_gradient, loss, x, *data)
    return Problem(lambda x: loss(*x, *data), x, record, ports, data)
