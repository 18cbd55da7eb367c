"""Telling a tie that matters from one that does not, by reading it again a little way off.

All of this runs on plain arrays for a fresh recording, and on nodes for a replay's guards.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from reversediff.primitives.core import Array, Tie, Value
from reversediff.primitives.elementwise import where


class Reading(NamedTuple):
    """What one instruction with a Tie found, element by element.

    Attributes:
        met: Whether it is at the tie, exactly or by a tolerance.
        near: Whether only by a tolerance.
        choice: The piece that holds.
    """

    order: int
    met: Value
    near: Value
    choice: Value


def read(
    tie: Tie, operands: Sequence[Value], out: Value, params: dict[str, Any], moving: Sequence[bool]
) -> Reading:
    exact = tie.meets(*operands, out, **params)
    near = tie.nears(moving, *operands) if tie.nears else np.False_
    choice = tie.choose(*operands, out, **params) if tie.choose else exact
    return Reading(tie.order, exact if near is np.False_ else exact | near, near, choice)


class Nudge(NamedTuple):
    """A small step away from a point, in proportion to each of its numbers.

    Attributes:
        direction: An array for each differentiated input.
        is_wide: Whether it is long enough to leave a tolerance such as that of `np.isclose`.
            Otherwise it is short, so as to cross nothing else.
    """

    direction: tuple[Array, ...]
    is_wide: bool

    @staticmethod
    def generic(point: Sequence[Value], is_wide: bool) -> "Nudge":
        """Upwards, and in no pattern, so that only a structural tie survives it."""
        random = np.random.default_rng(0)
        draws = [np.asarray(random.uniform(0.5, 1, x.shape), x.dtype) for x in point]
        return Nudge(tuple(draws), is_wide)

    def times(self, factors: Iterable[Value]) -> "Nudge":
        pairs = zip(self.direction, factors, strict=True)
        return Nudge(tuple(np.asarray(d * factor, d.dtype) for d, factor in pairs), self.is_wide)

    def scaled(self, factor: float) -> "Nudge":
        return self.times([factor] * len(self.direction))

    def __neg__(self) -> "Nudge":
        return self.scaled(-1)

    def applied(self, point: Sequence[Value]) -> list[Value]:
        moved = []
        for x, direction in zip(point, self.direction, strict=True):
            eps = float(np.finfo(x.dtype).eps)
            # The square of even the short step outlasts rounding, as in `cos(x) == 1`.
            length, least = (eps**0.2, 1e-3) if self.is_wide else (4 * eps**0.5, 0)
            moved.append(x + length * direction * scale_of(x, least))
        return moved


def scale_of(x: Value, least: float) -> Value:
    """The size of each number, but 1 for one that has none."""
    size = np.maximum(abs(x), least) if least else abs(x)
    return where((x != 0) & (size < np.inf), size, x.dtype.type(1))


def broken(here: Reading, there: Reading) -> Value:
    """Where a tie does not survive a nudge. One that does is structural, as a zero diagonal is."""
    if here.near is np.False_:
        return here.met & ~there.met
    return where(here.near, here.choice != there.choice, here.met & ~(there.met & ~there.near))


def changed(here: Reading, there: Reading) -> Value:
    """Where a nudge takes a tie to another piece.

    If it takes none, the code at the tie is also the code on that side, and gives its slope.
    """
    return here.met & (here.choice != there.choice)


def anywhere(masks: Iterable[Value]) -> Value:
    return reduce(np.logical_or, map(np.any, masks), np.False_)
