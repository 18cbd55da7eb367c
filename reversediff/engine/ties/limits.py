"""The limit of a function and its derivatives as a step shrinks to nothing."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from reversediff.primitives.core import Array

_FIRST_STEP = 0.25
_MOST_STEPS = 44
_HIGHEST_DEGREE = 9

# How many steps without progress end the search, with a limit in hand and without one.
_PATIENCE = {True: 2, False: 8}


class Limit(NamedTuple):
    """An estimate, as a weighted sum of samples.

    Attributes:
        error: A bound for each element.
        doubt: The largest error, relative to the size of its element.
        weights: By step.
    """

    value: Array
    error: Array
    doubt: float
    weights: dict[float, float]


def extrapolate(
    sample: Callable[[float], Sequence[Array]], expected: Array, eps: float, power: int = 1
) -> list[Limit] | None:
    """The limit of each array in `sample(step)`, or None unless the first one's is `expected`.

    The value of one that does not converge is NaN.

    A formula with a removable singularity loses digits as it nears it, so this takes long steps
    and extrapolates, by Ridders' method. Each column of the table removes one more power of the
    step, and the entry that differs least from its neighbours wins. For `expm1(h) / h`:

        h = 1/4     1.136102
        h = 1/8     1.065188   0.994274
        h = 1/16    1.031911   0.998635   1.000089
        h = 1/32    1.015789   0.999667   1.000011   0.999999

    Steps that are too long for the function's scale miss `expected`, and so count for nothing.

    Args:
        power: 2 if the samples are even in the step, as the mean of two opposite sides is.
    """
    best: list[Limit] = []
    row: list[tuple[list[Array], dict[float, float]]] = []
    allowed: Array | None = None
    idle = 0
    for step in _FIRST_STEP / 2.0 ** np.arange(_MOST_STEPS):
        above, row = row, [([np.asarray(x, float) for x in sample(step)], {step: 1.0})]
        if not np.isfinite(row[0][0][0]).all():
            row = []
            continue
        if allowed is None:
            size = np.abs(expected) + np.minimum(np.abs(row[0][0][0]), 1)
            allowed = tolerance(eps) * _floored(size, 0)
        idle += bool(best)
        for degree, (coarse, coarse_weights) in enumerate(above[:_HIGHEST_DEGREE], 1):
            (fine, fine_weights), gain = row[-1], 1 / (2.0 ** (power * degree) - 1)
            values = [a + gain * (a - b) for a, b in zip(fine, coarse, strict=True)]
            weights = {
                h: (1 + gain) * fine_weights.get(h, 0) - gain * coarse_weights.get(h, 0)
                for h in coarse_weights | fine_weights
            }
            row.append((values, weights))
            if not (np.abs(values[0] - expected) <= allowed).all():
                continue
            found = _limits(values, coarse, row[0][0], weights, eps)
            idle *= bool(best) and found[-1].doubt > 0.7 * best[-1].doubt
            best = [min(pair, key=lambda x: x.doubt) for pair in zip(best or found, found)]  # noqa: B905
        if best and (best[-1].doubt < eps or idle >= _PATIENCE[is_found(best[-1], eps)]):
            break
    return [x if is_found(x, eps) else x._replace(value=x.value * np.nan) for x in best] or None


def _limits(
    values: list[Array],
    coarse: list[Array],
    samples: list[Array],
    weights: dict[float, float],
    eps: float,
) -> list[Limit]:
    limits, noise = [], 0.0
    for value, other, sample in zip(values, coarse, samples, strict=True):
        error = np.nan_to_num(np.abs(value - other), nan=np.inf, posinf=np.inf)
        size = _floored(np.abs(value) + np.abs(sample), noise)
        # A derivative that is zero all around is known no better than the one before it.
        noise = eps**0.25 * np.max(size, initial=0)
        doubt = np.nan_to_num(error / size, nan=np.inf, posinf=np.inf)
        limits.append(Limit(value, error, float(np.max(doubt, initial=0)), weights))
    return limits


def _floored(size: Array, least: float) -> Array:
    largest = np.max(size, initial=0, where=np.isfinite(size))
    floored: Array = size + 1e-3 * largest + least + np.finfo(float).tiny
    return floored


def tolerance(eps: float) -> float:
    """The relative difference below which two sides, or a side and its tie, agree."""
    return float(8 * eps**0.5)


def is_found(limit: Limit, eps: float) -> bool:
    return bool(limit.doubt < eps ** (1 / 3))
