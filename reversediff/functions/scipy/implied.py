"""Methods of a distribution that SciPy computes out of sight, with the slopes that others imply.

The value is always SciPy's own. A tail or a moment takes its slopes from the density's integral,
and a quantile from the tail that it inverts. Each must match that value, or it has no derivative.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from reversediff.functions.arguments import known
from reversediff.operands.coercion import as_array
from reversediff.primitives.composite import Composite, composite, held
from reversediff.primitives.core import FLOAT, Primitive, Spec, Traced, Value
from reversediff.primitives.elementwise import scale, stop_gradient, where
from reversediff.primitives.guards import vouched
from reversediff.primitives.linalg.basic import stacked
from reversediff.primitives.registry import unsupported
from reversediff.tracked.base import carries_derivative

Formula = Callable[..., Value]

_DISAGREES = (
    "The slopes of this distribution's method come from its density, whose integral does"
    " not match SciPy's value. The density may have a kink, a jump or a second peak. Write"
    " the method's formula in NumPy."
)

# The trapezoid rule after the substitution `exp(pi / 2 * sinh(t))`, for integrals from 0 up.
_GRID = np.arange(-61, 59) / 16
_NODES = np.exp(math.pi / 2 * np.sinh(_GRID))
_WEIGHTS = _NODES * np.cosh(_GRID) * math.pi / 32
_MOST_COUNTS = 10**6


def _evaluate(*operands: Value, method: Formula) -> Value:
    with np.errstate(all="ignore"):
        return np.asarray(method(*operands), float)[()]


def _infer(*specs: Spec, method: Formula) -> Spec:
    return Spec(np.broadcast_shapes(*(spec.shape for spec in specs)), FLOAT)


_by_scipy = stacked(Primitive("distribution_method", _evaluate, _infer, builtin=False))


def _fixed(x: Value) -> Value:
    return stop_gradient(x) if isinstance(x, Traced) else x


def by_scipy(method: Formula, *operands: Value) -> Value:
    """A method's plain result, computed afresh on each replay, with no derivative."""
    return _by_scipy(*map(_fixed, operands), method=method)


@cache
def _zero(orders: int) -> Composite:
    """A function that is zero, and refuses to be differentiated more than so many times."""

    def refuse() -> Value:
        raise unsupported("A distribution's tail or quantile", "a derivative of so high an order")

    return Composite(
        lambda x: scale(x, 0.0), lambda x, out: (lambda: _zero(orders - 1)(x)) if orders else refuse
    )


def _checked_partials(value: Value, equal: Value, flags: Value, out: Value) -> Value:
    return None, lambda: vouched(np.float64(1), flags == 0, message=_DISAGREES), None


@composite(_checked_partials)
def _checked(value: Value, equal: Value, flags: Value) -> Value:
    return value


def _with_slopes_of(value: Value, equal: Value, is_wrong: Value, orders: int) -> Value:
    """`value`, with the first `orders` of derivatives of something `equal` to it."""
    return _checked(value, equal + _zero(orders)(equal), where(as_array(is_wrong), 1.0, 0.0))


class Piece(NamedTuple):
    """The ends of the stretch of a density that holds a point, and the cdf at its start."""

    low: Value
    high: Value
    below: Value = 0.0


class Nearby(NamedTuple):
    """A method's value at other shapes. A jump or a lost mass may show only once they move."""

    value: Value
    piece: Piece
    shapes: Sequence[Value]


def nudged(shapes: Sequence[Value]) -> list[Value]:
    """Each moves by another amount, so that no two make up for each other."""
    return [
        x + (abs(x) + 0.1) / (1e3 * math.sqrt(k + 1)) for k, x in enumerate(map(_fixed, shapes))
    ]


def _outwards(
    density: Formula, x: Value, end: Value, side: Value, guess: Value, shapes: Sequence[Value]
) -> tuple[Value, Value, Value]:
    """Nodes, weights and densities from a fixed `x` to an `end`, which may be infinite.

    They lie along a new last axis. The `guess` of the mass sets the scale. A finite end is neared
    exponentially, so a power there decays as a tail does.
    """
    is_finite = np.isfinite(held(end))
    end = where(is_finite, end, x + side)
    length = side * (end - x)
    reach = guess / _fixed(density(x, *shapes))
    is_sure = (guess > 1e-7) & (reach < np.inf)
    reach = where(is_sure, reach, where(is_finite, _fixed(length), 1 + abs(x)) / 10)
    rate = np.minimum(reach / _fixed(length), 1e3)
    x, end, side, length, reach, rate, is_finite, *shapes = (
        np.expand_dims(a, -1) for a in (x, end, side, length, reach, rate, is_finite, *shapes)
    )
    left = length * np.exp(-np.minimum(rate * _NODES, 200))
    nodes = where(is_finite, end - side * left, x + side * reach * _NODES)
    weights = where(is_finite, rate * left, reach) * _WEIGHTS
    is_idle = is_finite & ((held(nodes) == held(end)) | (rate * _NODES > 200))
    heights = density(where(is_idle, x, nodes), *shapes)
    return nodes, weights, where(~is_idle & np.isfinite(held(heights)), heights, 0)


def _is_in(piece: Piece, x: Value) -> Value:
    return (x >= held(piece.low)) & (x <= held(piece.high)) & np.isfinite(x)


def _lesser_tail(
    density: Formula, x: Value, sign: int, value: Value, piece: Piece, shapes: Sequence[Value]
) -> tuple[Value, Value]:
    """The cdf at a fixed point but for a constant, and whether it misses the `value`."""
    share, is_inside = (value if sign > 0 else 1 - value) - piece.below, _is_in(piece, x)
    is_low = share < 0.5
    lesser = where(is_low, share, 1 - share)
    side, end = where(is_low, -1.0, 1.0), where(is_low, piece.low, piece.high)
    _, weights, heights = _outwards(density, x, end, side, lesser, shapes)
    mass = np.sum(weights * heights, axis=-1)
    # SciPy's own quadratures stop at an error of 1.5e-8.
    is_wrong = is_inside & (abs(held(mass) - lesser) > 1e-7 * abs(value) + 2e-8)
    return -side * where(is_inside, mass, 0), is_wrong


def tail_from_density(
    value: Value,
    density: Formula,
    piece: Piece,
    x: Value,
    shapes: Sequence[Value],
    nearby: Nearby | None,
    *,
    sign: int,
) -> Value:
    """The `value` of a cdf if `sign` is 1, or of its complement if it is -1."""
    start = _fixed(x)
    # Gauss's rule on two points gives the first four derivatives in the point.
    step = where(_is_in(piece, start), x - start, 0)
    heights = (density(start + step * (0.5 + k / math.sqrt(12)), *shapes) for k in (-1, 1))
    lower, is_wrong = step * sum(heights) / 2, np.False_
    if any(map(carries_derivative, shapes)):
        mass, is_wrong = _lesser_tail(density, start, sign, value, piece, shapes)
        lower = lower + mass
        if nearby:
            is_wrong = is_wrong | _lesser_tail(density, start, sign, *nearby)[1]
    return _with_slopes_of(value, sign * lower, is_wrong, 4)


def _summary(
    name: str, density: Formula, median: Value, value: Value, piece: Piece, shapes: Sequence[Value]
) -> tuple[Value, Value]:
    """The integral, and whether it misses the `value`."""
    halves = [
        _outwards(density, median, end, np.float64(side), np.float64(0.5), shapes)
        for end, side in ((piece.low, -1), (piece.high, 1))
    ]

    def mean_of(function: Formula) -> Value:
        terms = (w * heights * function(x, heights) for x, w, heights in halves)
        return np.sum(sum(terms), axis=-1)

    centre = np.expand_dims(median, -1)
    if name == "entropy":
        equal, size = mean_of(lambda x, p: -np.log(where(held(p) > 1e-100, p, 1))), 1
    elif name == "mean":
        equal = median + mean_of(lambda x, p: x - centre)
        size = mean_of(lambda x, p: abs(held(x) - centre))
    else:
        size = mean_of(lambda x, p: np.square(x - centre))
        equal = size - np.square(mean_of(lambda x, p: x - centre))
    return equal, abs(held(equal) - value) > 1e-7 * held(size)


def summary_from_density(
    name: str,
    value: Value,
    density: Formula,
    piece: Piece,
    median: Value,
    shapes: Sequence[Value],
    nearby: Nearby | None,
) -> Value:
    """The `value` of a `mean`, a `var` or an `entropy`."""
    equal, is_wrong = _summary(name, density, median, value, piece, shapes)
    if nearby:
        is_wrong = is_wrong | _summary(name, density, median, *nearby)[1]
    return _checked(value, equal, where(is_wrong, 1.0, 0.0))


def tail_from_masses(
    value: Value, mass: Formula, piece: Piece, k: Value, shapes: Sequence[Value], *, sign: int
) -> Value:
    """As `tail_from_density`, for whole numbers. The path is held to the largest of them."""
    if not any(map(carries_derivative, shapes)):
        return value
    low, high = held(piece.low), held(piece.high)
    k = where(is_inside := k < high, np.floor(k), low)
    first, last = known(np.min(low)), known(np.max(k, initial=-np.inf))
    if not last - first < _MOST_COUNTS:
        raise unsupported("A discrete distribution's tail", "it has too many terms to add up")
    k, low, *shapes = (np.expand_dims(a, -1) for a in (k, low, *shapes))
    counts = np.arange(first, max(first, last) + 1)
    is_counted = (counts >= low) & (counts <= k)
    total = np.sum(where(is_counted, mass(where(is_counted, counts, low), *shapes), 0), axis=-1)
    is_wrong = is_inside & (abs(held(total) - (value if sign > 0 else 1 - value)) > 1e-7)
    return _checked(value, sign * total, where(is_wrong, 1.0, 0.0))


def quantile_from_tail(value: Value, tail: Formula, slope: Formula, q: Value) -> Value:
    """The `value` at which `tail` is `q`. Two of Newton's steps from it give three derivatives."""
    x, misses = value, []
    for _ in range(2):
        misses.append(miss := tail(x) - q)
        x = x - (miss - _fixed(miss)) / slope(x)
    return _with_slopes_of(value, x, abs(held(misses[0])) > 1e-6, 3)
