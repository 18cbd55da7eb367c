"""The limit of a function and its derivatives as a step shrinks to nothing."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from reversediff.primitives.core import Array

Sample = Callable[[float], Sequence[Array]]

_FIRST_STEP, _LAST_STEP = 0.25, 2.0**-45
_HIGHEST_DEGREE = 9

# A sample that differs from a limit by this share of its size is beyond doubt another number.
_CLEAR = 0.05

# Shares by which a step is lengthened. Evenly spaced ones would round alike.
_BESIDE = np.log([1, 2, 5, 11, 29, 67]) / 150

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


class _Entry(NamedTuple):
    """A weighted sum of samples."""

    values: list[Array]
    weights: dict[float, float]

    def beyond(self, coarse: "_Entry", ratio: float) -> "_Entry":
        """Remove a term that shrinks by `ratio` from `coarse` to this entry."""
        gain = ratio / (1 - ratio)
        weights = {
            h: (1 + gain) * self.weights.get(h, 0) - gain * coarse.weights.get(h, 0)
            for h in coarse.weights | self.weights
        }
        pairs = zip(self.values, coarse.values, strict=True)
        return _Entry([a + gain * (a - b) for a, b in pairs], weights)


def extrapolate(
    sample: Sample, expected: Array, eps: float, power: int = 1, first: float = _FIRST_STEP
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

    Steps that are too long for the function's scale mostly miss `expected`, and count for nothing.

    Args:
        power: 2 if the samples are even in the step, as the mean of two opposite sides is.
    """
    best: list[Limit] = []
    row: list[_Entry] = []
    samples: list[_Entry] = []
    floors: list[Array] = []
    allowed: Array | None = None
    idle = 0
    for step in first / 2.0 ** np.arange(np.log2(first / _LAST_STEP) + 1):
        above, row = row, [_Entry([np.asarray(x, float) for x in sample(step)], {step: 1.0})]
        if not np.isfinite(row[0].values[0]).all():
            row, samples = [], []
            continue
        if allowed is None:
            size = np.abs(expected) + np.minimum(np.abs(row[0].values[0]), 1)
            allowed = tolerance(eps) * _floored(size, 0)
        idle += bool(best)
        for degree, coarse in enumerate(above[:_HIGHEST_DEGREE], 1):
            row.append(row[-1].beyond(coarse, 2.0 ** (-power * degree)))
        samples = [*samples[-3:], row[0]]
        entries = list(zip(row[1:], above, strict=False))
        if fractional := _fractional(samples):
            # It suits the last array alone, so the others must first have all but arrived.
            entries, idle = entries + fractional * bool(step < eps**0.6), 0
        for entry, coarse in entries:
            if (np.abs(entry.values[0] - expected) <= allowed).all():
                floors = floors or [1e-3 * np.nan_to_num(abs(x), posinf=0) for x in row[0].values]
                sizes = [abs(x) + floor for x, floor in zip(row[0].values, floors, strict=True)]
                found = _limits(entry, coarse.values, sizes, eps)
                idle *= bool(best) and found[-1].doubt > 0.7 * best[-1].doubt
                pairs = zip(best or found, found, strict=True)
                best = [min(pair, key=lambda x: x.doubt) for pair in pairs]
        if best and (best[-1].doubt < eps or idle >= _PATIENCE[is_found(best[-1], eps)]):
            break
    return [x if is_found(x, eps) else x._replace(value=x.value * np.nan) for x in best] or None


def _fractional(samples: list[_Entry]) -> list[tuple[_Entry, _Entry]]:
    """Aitken's estimate and the one before it, if the error goes as a power of the step below 1."""
    changes = [np.linalg.norm(b.values[-1] - a.values[-1]) for a, b in pairwise(samples)]
    ratios = [float(b / a) for a, b in pairwise(changes)]
    if len(ratios) < 2 or not all(0.52 < ratio < 0.98 for ratio in ratios):
        return []
    return [(samples[3].beyond(samples[2], ratios[1]), samples[2].beyond(samples[1], ratios[0]))]


def _limits(entry: _Entry, coarse: list[Array], sizes: list[Array], eps: float) -> list[Limit]:
    limits, noise = [], 0.0
    for value, other, least in zip(entry.values, coarse, sizes, strict=True):
        error = np.nan_to_num(np.abs(value - other), nan=np.inf, posinf=np.inf)
        size = _floored(np.abs(value) + least, noise)
        # A derivative that is zero all around is known no better than the one before it.
        noise = eps**0.25 * np.max(size, initial=0)
        doubt = np.nan_to_num(error / size, nan=np.inf, posinf=np.inf)
        # Estimates of a zero may agree by luck, far below the rounding of their samples.
        error = error + np.nan_to_num(eps**0.5 * (np.abs(value) + least), posinf=0)
        limits.append(Limit(value, error, float(np.max(doubt, initial=0)), entry.weights))
    return limits


def nearest_limits(
    sample: Sample, expected: Array, eps: float, power: int = 1, first: float = _FIRST_STEP
) -> list[Limit] | None:
    """As `extrapolate`, but not misled by a function whose own scale is far below the steps.

    From afar `x * tanh(1e4 * x)` looks like `abs(x)`, and comes up to the right value.
    """
    limits = extrapolate(sample, expected, eps, power, first)
    for step, gap in _departures(sample, limits, eps) if limits else ():
        nearer = nearest_limits(sample, expected, eps, power, step)
        # A slight departure may be rounding after all.
        if nearer and (gap > _CLEAR or nearer[-1].doubt < 100 * eps**0.5):
            return nearer
    return limits


def finest_limits(
    sample: Sample, expected: Array, eps: float, power: int = 1
) -> list[Limit] | None:
    """As `nearest_limits`, with longer steps if the function allows, which lose fewer digits."""
    limits = nearest_limits(sample, expected, eps, power)
    for first in _FIRST_STEP * 32.0 ** np.arange(1, 3):
        if not limits or limits[-1].doubt < eps**0.6 or max(limits[-1].weights) < first / 64:
            break
        further = nearest_limits(sample, expected, eps, power, first)
        if further and further[-1].doubt < limits[-1].doubt:
            limits = further
    return limits


def _departures(sample: Sample, limits: list[Limit], eps: float) -> Iterator[tuple[float, float]]:
    """Shorter steps at which the samples leave the limits, other than by rounding, and how far."""
    step = min(min(limit.weights) for limit in limits)
    if not (sought := [k for k, limit in enumerate(limits) if k and is_found(limit, eps)]):
        return
    target = np.concatenate([limits[k].value for k in sought], axis=None)
    scale = np.concatenate([_floored(limits[k].error / eps**0.5, 0) for k in sought], axis=None)

    def laid_flat(step: float) -> Array:
        found = sample(step)
        return np.concatenate([found[k] for k in sought], axis=None)

    last, least = np.inf, 10 * eps ** (1 / 3)
    while least < 1 and (step := step / 4) > eps**0.75:
        here = laid_flat(step)
        gaps = abs(here - target) / (abs(here) + scale)
        gap, before = float(np.max(gaps, initial=0)), last
        if (last := gap) <= max(0.9 * before, eps ** (1 / 3)):
            continue
        worst = np.argmax(gaps)
        beside = np.array([laid_flat(step * (1 + x))[worst] for x in _BESIDE]) - target[worst]
        is_flat = gap > _CLEAR and np.ptp(beside) <= eps**0.5 * abs(beside[0])
        if is_flat or _is_smooth(beside):
            if gap > least:
                yield step, gap
                least = _CLEAR if gap < _CLEAR else np.inf
        elif np.max(scale) > np.finfo(float).tiny ** 0.5:
            # That is rounding, unless the longer steps had only underflowed.
            return


def _is_smooth(beside: Array) -> bool:
    """Whether samples at the steps `_BESIDE` one lie on a parabola, as rounding errors do not."""
    basis = np.linalg.qr(np.vander(_BESIDE, 3)).Q
    return bool(np.max(abs(beside - basis @ (beside @ basis))) < np.ptp(beside) / 300)


def _floored(size: Array, least: float) -> Array:
    largest = np.max(size, initial=0, where=np.isfinite(size))
    floored: Array = size + 1e-3 * largest + least + np.finfo(float).tiny
    return floored


def tolerance(eps: float) -> float:
    """The relative difference below which two sides, or a side and its tie, agree."""
    return float(8 * eps**0.5)


def is_found(limit: Limit, eps: float) -> bool:
    return bool(limit.doubt < eps ** (1 / 3))


def differ(a: Limit, b: Limit, eps: float, *, clearly: bool = True) -> Array:
    """Which elements differ by more than their errors allow. One with no limit always does.

    Args:
        clearly: Allow for errors that are underestimated, or that spill from larger elements.
    """
    size = np.abs(a.value) + np.abs(b.value)
    allowed = (100 if clearly else 4) * (a.error + b.error) + tolerance(eps) * size
    if clearly:
        allowed = allowed + 1e-3 * np.max(allowed, initial=0, where=np.isfinite(allowed))
    is_near = np.isfinite(size) & (np.abs(a.value - b.value) <= allowed)
    is_exact = not a.doubt and not b.doubt
    is_alike = (a.value == b.value) | (is_exact & np.isnan(a.value) & np.isnan(b.value))
    return np.asarray(~(is_near | is_alike))
