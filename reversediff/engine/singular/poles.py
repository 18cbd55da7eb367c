"""Derivatives at a pole that is not structural, as their limit from the points nearby.

    exp(log(x)) at 0                        1, from the one side that lies in the domain
    sqrt(x) * sqrt(y) at (0, 1)             (inf, 0)
    sqrt(x * x) at 0                        0, the mean of two sides, as for `abs`
    sqrt(x) * sqrt(y) at (0, 0)             none, since it depends on the direction

Only the elements that change beside the point are sought. The others stay as the rules gave them.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reversediff.engine.singular.trends import heading
from reversediff.engine.ties.limits import tolerance
from reversediff.engine.ties.nudges import scale_of
from reversediff.primitives.core import Array

# Gives the function's value and then its derivatives, laid flat, and how many poles they met.
Sample = Callable[[Sequence[Array]], tuple[Array, float]]

_LONGEST_STEP = 0.05

# With a power of 2, rounding errors would keep a steady ratio too.
_RATIO = 2.7


class _Side(NamedTuple):
    """A direction into the domain, the steps to take along it, and the sample at the shortest."""

    direction: list[Array]
    steps: Array
    nearest: Array


class Approaches:
    """The ways up to one point.

    Args:
        own: What the rules give at the point itself.
        size: How many of its elements are the function's value.
        is_value_sure: False if the value holds derivatives too, and so may be as wrong as they.
    """

    def __init__(
        self,
        sample: Sample,
        point: Sequence[Array],
        own: Array,
        size: int,
        eps: float,
        *,
        is_value_sure: bool,
    ) -> None:
        self._sample, self._point, self._own, self._eps = sample, point, own, eps
        self._is_value = (np.arange(own.size) < size) & np.isfinite(own)
        self._is_open = np.arange(own.size) >= size * is_value_sure
        self._is_value_sure = is_value_sure
        self._steps = _LONGEST_STEP / _RATIO ** np.arange(
            int(np.log(_LONGEST_STEP / eps**0.8) / np.log(_RATIO)) + 3
        )
        self._largest = float(np.max(np.abs(own), initial=0, where=np.isfinite(own)))

    def limit(self) -> tuple[Array, Array]:
        """The derivatives, and which of them have no limit. Those are as the rules gave them."""
        own, random = self._own, np.random.default_rng(0)
        lines = [self._sides(random) for _ in range(1 + (sum(x.size for x in self._point) > 1))]
        if not all(lines):
            return own, self._is_open
        is_sought = self._is_open & np.logical_or.reduce(
            [self._has_changed(side.nearest) for sides in lines for side in sides]
        )
        if not is_sought.any():
            return own, is_sought
        found = [np.array([self._along(side, is_sought) for side in sides]) for sides in lines]
        is_kink = any(not self._agree(sides[0], sides[-1]).all() for sides in found)
        first, last = (sides.mean(0) for sides in (found[0], found[-1]))
        is_found = self._agree(first, last)
        if is_kink:
            # The conventions for a kink are finite.
            is_found &= np.isfinite(first[0])
        is_wrong = is_found & ~self._agree(first, np.array([own[is_sought], 0 * first[1]]), 1e-4)
        result, is_lost = own.copy(), np.zeros(own.shape, bool)
        result[is_sought] = np.where(is_wrong, first[0], own[is_sought])
        has_limits = ~np.isnan(np.concatenate(found)[:, 0]).any(0)
        is_lost[is_sought] = ~is_found & ~(is_kink & has_limits)
        return result, is_lost

    def _at(self, direction: Sequence[Array], step: float) -> tuple[Array, float]:
        pairs = zip(self._point, direction, strict=True)
        return self._sample([(x + step * d).astype(x.dtype) for x, d in pairs])

    def _sides(self, random: np.random.Generator) -> list[_Side]:
        """One or both of two opposite directions, or none if no way into the domain is found."""
        lengths = [random.uniform(0.5, 1, x.shape) * scale_of(x, 0) for x in self._point]
        for needs_continuity in (True, False)[: 2 - self._is_value_sure]:
            for direction in self._directions(lengths):
                sides = [self._side(direction), self._side([-d for d in direction])]
                if sides := [side for side in sides if self._is_inside(side, needs_continuity)]:
                    return sides
        return []

    def _side(self, direction: list[Array]) -> _Side:
        """The shortest steps may round back onto the pole, as under `arccos(cos(x))`."""
        longer = self._steps[: len(self._steps) // 2]
        (nearest, poles), (near, fewer) = (
            self._at(direction, h[-1]) for h in (self._steps, longer)
        )
        return _Side(direction, *((longer, near) if fewer < poles else (self._steps, nearest)))

    def _directions(self, lengths: list[Array]) -> Iterator[list[Array]]:
        """All upwards. Then zeros up and the rest down, as on a simplex, and then zeros alone."""
        for rest in (1, -1e3, 0):
            pairs = zip(self._point, lengths, strict=True)
            yield [np.where(x == 0, d, rest * d) / max(abs(rest), 1) for x, d in pairs]

    def _is_inside(self, side: _Side, needs_continuity: bool) -> bool:
        value = self._own[self._is_value]
        gap = np.abs(side.nearest[self._is_value] - value)
        if not needs_continuity or not np.isfinite(gap).all():
            return bool(np.isfinite(gap).all())
        is_near = gap <= tolerance(self._eps) * np.abs(value)
        if is_near.all():
            return True
        # A root comes up to its value slowly, but a jump does not at all.
        further = np.abs(self._at(side.direction, side.steps[-4])[0][self._is_value] - value)
        return bool(np.all(is_near | (gap <= 0.97 * further)))

    def _has_changed(self, nearest: Array) -> Array:
        own = self._own
        allowed = self._eps**0.6 * np.abs(own) + self._eps**0.75 * self._largest
        is_near = np.isfinite(own) & (np.abs(nearest - own) <= allowed)
        has_changed: Array = ~(is_near | (nearest == own) | np.isnan(nearest))
        return has_changed

    def _along(self, side: _Side, is_sought: Array) -> tuple[Array, Array]:
        furthest = self._at(side.direction, side.steps[0])[0]
        between = [self._at(side.direction, step)[0][is_sought] for step in side.steps[1:-1]]
        samples = np.array([furthest[is_sought], *between, side.nearest[is_sought]])
        size = np.max(np.abs(furthest), initial=self._largest, where=np.isfinite(furthest))
        return heading(samples, 1e-3 * size, self._eps)

    def _agree(self, first: Array, second: Array, strictness: float = 1) -> Array:
        """Each is a row of limits above a row of their errors."""
        allowed = 4 * (first[1] + second[1]) + strictness * tolerance(self._eps) * np.abs(first[0])
        is_near = np.isfinite(first[0]) & (np.abs(first[0] - second[0]) <= allowed)
        agree: Array = is_near | (first[0] == second[0])
        return agree
