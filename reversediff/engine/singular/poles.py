"""Derivatives at a pole that is not structural, as their limit from the points nearby.

    exp(log(x)) at 0                        1, from the one side that lies in the domain
    sqrt(x) * sqrt(y) at (0, 1)             (inf, 0)
    sqrt(x * x) at 0                        0, the mean of two sides, as for `abs`
    sqrt(x) * sqrt(y) at (0, 0)             none, since it depends on the direction

Only the elements that change beside the point are sought. The others stay as the rules gave them.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from reversediff.engine.singular.trends import heading
from reversediff.engine.ties.limits import differ, finest_limits, nearest_limits, tolerance
from reversediff.engine.ties.nudges import scale_of
from reversediff.primitives.core import Array

# Gives the function's value and then its derivatives, laid flat, and how many poles they met.
Sample = Callable[[Sequence[Array]], tuple[Array, float]]

_LONGEST_STEP, _FEWEST_STEPS = 0.05, 8

# With a power of 2, rounding errors would keep a steady ratio too.
_RATIO = 2.7

# The search for a way into the domain gives up after this many tries.
_MOST_BLOCKS = 2000


class _Side(NamedTuple):
    """A direction into the domain, the steps to take along it, and the sample at the shortest."""

    direction: list[Array]
    steps: Array
    nearest: Array
    poles: float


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
        found, is_lost = self._limit(1)
        if not any(np.any(x == 0) for x in self._point):
            return found, is_lost
        # A zero has no size of its own, and the function's scale may be that of an atom.
        if is_lost.any():
            finer = (self._limit(self._eps**power) for power in (0.6, 1.2, 1.8))
            found, is_lost = next((x for x in finer if not x[1].any()), (found, is_lost))
        if (np.isfinite(self._own) & (is_lost | (found != self._own))).any():
            is_slow = self._comes_slowly()
            return np.where(is_slow, self._own, found), is_lost & ~is_slow
        return found, is_lost

    def _comes_slowly(self) -> Array:
        """Whether steps from zero, down to the end of the floats, come up to what the rules gave.

        `x ** 0.05 * log(x)` is still growing at 1e-8, on its way to 0. A formula that has lost its
        digits this near gives a huge number or an exact one, and so does not pass.
        """
        gaps = []
        for power in (0.3, 0.6, 0.9):
            near = [np.where(x == 0, np.finfo(x.dtype).tiny ** power, x) for x in self._point]
            gaps.append(np.abs(self._sample(near)[0] - self._own))
        far, middle, last = gaps
        return np.isfinite(far) & (far > 2 * middle) & (middle > 2 * last) & (last > 0)  # type: ignore[no-any-return]

    def quotient_limit(self) -> Array | None:
        """The derivatives, if three sides clearly agree on them, as they do at a removable 0 / 0.

        Only long steps are taken, since such a formula loses its digits near the point.
        """
        random, value = np.random.default_rng(0), self._own[self._is_value]
        for least in (1, 0):
            first, other = (
                [random.uniform(0.5, 1, x.shape) * scale_of(x, least) for x in self._point]
                for _ in range(2)
            )
            found = []
            for direction in (first, [-d for d in first], other):
                sample = partial(self._parted, direction, self._is_open)
                found += (finest_limits(sample, value, self._eps) or [])[1:]
            if len(found) == 3 and not any(differ(found[0], x, self._eps).any() for x in found):
                result = self._own.copy()
                result[self._is_open] = min(found, key=lambda x: x.doubt).value
                return result
        return None

    def _parted(self, direction: list[Array], wanted: Array, step: float) -> list[Array]:
        found = self._at(direction, step)[0]
        return [found[self._is_value], found[wanted]]

    def _limit(self, unit: float) -> tuple[Array, Array]:
        """As `limit`, with zeros taken to have the size `unit`."""
        own, random = self._own, np.random.default_rng(0)
        sizes = [np.where(x == 0, unit, scale_of(x, 0)) for x in self._point]
        lines = [
            self._sides([random.uniform(0.5, 1, size.shape) * size for size in sizes])
            for _ in range(1 + (sum(x.size for x in sizes) > 1))
        ]
        # Steps that are too short round back onto the pole, and show no change.
        if not all(lines) or (unit < 1 and lines[0][0].poles >= self._sample(self._point)[1]):
            return own, self._is_open
        is_sought = self._is_open & np.logical_or.reduce(
            [self._has_changed(side) for sides in lines for side in sides]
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

    def _sides(self, lengths: list[Array]) -> list[_Side]:
        """One or both of two opposite directions, or none if no way into the domain is found."""
        for needs_continuity in (True, False)[: 2 - self._is_value_sure]:
            for direction in self._directions(lengths):
                sides = [self._side(direction), self._side([-d for d in direction])]
                if sides := [side for side in sides if self._is_inside(side, needs_continuity)]:
                    return sides
        return []

    def _side(self, direction: list[Array]) -> _Side:
        """The shortest steps may round back onto the pole, as under `arccos(cos(x))`."""
        sides: dict[float, _Side] = {}
        for share in (1, 2, 4):
            steps = self._steps[: max(len(self._steps) // share, _FEWEST_STEPS)]
            nearest, poles = self._at(direction, steps[-1])
            sides.setdefault(poles, _Side(direction, steps, nearest, poles))
            if not poles:
                break
        return sides[min(sides)]

    def _directions(self, lengths: list[Array]) -> Iterator[list[Array]]:
        """All upwards. Then zeros up and the rest down, as on a simplex, and then any mixture."""
        yield lengths
        pairs = zip(self._point, lengths, strict=True)
        yield [np.where(x == 0, d / 1e3, -d) for x, d in pairs]
        if any(map(np.any, direction := self._inwards(lengths))):
            yield direction

    def _inwards(self, lengths: list[Array]) -> list[Array]:
        """Send blocks of numbers up, or else down, and split each block that can go neither way."""
        ends = np.cumsum([d.size for d in lengths])
        signs, blocks = np.zeros(ends[-1]), [np.arange(ends[-1])]

        def direction() -> list[Array]:
            pairs = zip(np.split(signs, ends[:-1]), lengths, strict=True)
            return [part.reshape(d.shape) * d for part, d in pairs]

        for block in islice(blocks, _MOST_BLOCKS):
            for sign in (1, -1, 0):
                signs[block] = sign
                if (
                    sign
                    and np.isfinite(self._at(direction(), self._steps[-4])[0][self._is_value]).all()
                ):
                    break
            else:
                blocks.extend(np.array_split(block, 2) if len(block) > 1 else ())
        return direction() if len(blocks) <= _MOST_BLOCKS else []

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
        is_near |= gap <= 0.97 * further
        return bool(is_near.all() or np.all(is_near | self._is_nearing(side)[self._is_value]))

    def _has_changed(self, side: _Side) -> Array:
        own, nearest = self._own, side.nearest
        is_near = np.isfinite(own) & (np.abs(nearest - own) <= self._eps**0.6 * np.abs(own))
        is_same = (is_near | (nearest == own)) & (self._is_nearing(side) | ~np.isfinite(own))
        has_changed: Array = ~(is_same | np.isnan(nearest))
        return has_changed

    def _is_nearing(self, side: _Side) -> Array:
        """Whether long steps come up to what the rules gave.

        The shortest may have lost every digit, as under `(1 - cos(x)) / x**2`.
        """
        far, near = (np.abs(self._at(side.direction, h)[0] - self._own) for h in side.steps[1:5:3])
        is_nearing: Array = ~(near > 0.3 * far + tolerance(self._eps) * np.abs(self._own))
        return is_nearing

    def _along(self, side: _Side, is_sought: Array) -> tuple[Array, Array]:
        furthest = self._at(side.direction, side.steps[0])[0]
        between = [self._at(side.direction, step)[0][is_sought] for step in side.steps[1:-1]]
        samples = np.array([furthest[is_sought], *between, side.nearest[is_sought]])
        size = np.max(np.abs(furthest), initial=self._largest, where=np.isfinite(furthest))
        limit, error = heading(samples, float(size), self._eps)
        is_known = np.isfinite(limit)
        is_sharp = error <= tolerance(self._eps) * np.abs(limit) + self._eps * size
        if not (vague := np.flatnonzero(~(is_known & is_sharp))).size:
            return limit, error

        # A quotient of two zeros loses its digits too soon for that, but goes in whole powers.
        sample = partial(self._parted, side.direction, np.flatnonzero(is_sought)[vague])
        if limits := nearest_limits(sample, self._own[self._is_value], self._eps, 1):
            other, bound = limits[-1][:2]
            is_better = np.isfinite(other) & (~is_known[vague] | (bound < error[vague]))
            limit[vague[is_better]], error[vague[is_better]] = other[is_better], bound[is_better]
        return limit, error

    def _agree(self, first: Array, second: Array, strictness: float = 1) -> Array:
        """Each is a row of limits above a row of their errors."""
        size = np.abs(first[0])
        rounding = 100 * self._eps * np.max(size, initial=0, where=np.isfinite(size))
        allowed = 4 * (first[1] + second[1]) + strictness * (tolerance(self._eps) * size + rounding)
        is_near = np.isfinite(first[0]) & (np.abs(first[0] - second[0]) <= allowed)
        agree: Array = is_near | (first[0] == second[0])
        return agree
