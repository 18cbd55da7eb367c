"""The derivatives of distribution functions that take a quadrature.

Those in the shape parameters have no closed form, so the density's own derivative is integrated.
Those of the logarithm of a small tail have one, but it subtracts the square of a slope from a
curvature, and both may overflow. They are found as cumulants under the tail instead.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from reversediff.primitives.composite import Composite, held
from reversediff.primitives.core import DType, Rule, Value
from reversediff.primitives.elementwise import Elementwise, scale, where
from reversediff.primitives.special.families import Family, Orders

Derivatives = Callable[[Orders], Value]

# Bounds the memory of the quadrature, which takes a row of nodes for each element.
_BLOCK = 512
# A tail below this is far. Nearer in, the closed form loses few digits and costs less.
_FAR = 1e-15
_LOG_OF_LEAST_NORMAL = math.log(np.finfo(float).tiny)


def _stepped(orders: Orders, position: int, step: int) -> Orders:
    return tuple(order + step * (k == position) for k, order in enumerate(orders))


def _leibniz(orders: Orders) -> Iterator[tuple[int, Orders, Orders]]:
    """The terms of a derivative of `f`, from `f' = log(f)' * f`: a count and each factor's orders.

    The last term is the one with all the orders on the logarithm.
    """
    first = next(k for k, order in enumerate(orders) if order)
    rest = _stepped(orders, first, -1)
    for taken in itertools.product(*(range(n + 1) for n in rest)):
        left = tuple(n - k for n, k in zip(rest, taken, strict=True))
        yield math.prod(map(math.comb, rest, taken)), _stepped(taken, first, 1), left


def _ratios(of_logarithm: Derivatives) -> Derivatives:
    """From the derivatives of `log(f)`, those of `f` over `f`."""
    of_logarithm = cache(of_logarithm)

    @cache
    def ratio(orders: Orders) -> Value:
        if not any(orders):
            return 1
        return sum(n * of_logarithm(taken) * ratio(left) for n, taken, left in _leibniz(orders))

    return ratio


def _of_logarithm(ratio: Derivatives, orders: Orders) -> Value:
    """The inverse of `_ratios`."""
    *terms, _ = _leibniz(orders)
    return ratio(orders) - sum(n * _of_logarithm(ratio, k) * ratio(left) for n, k, left in terms)


@cache
def _quadrature(step: float) -> tuple[Value, Value]:
    """The trapezoid rule after the substitution `exp(t - exp(-t))`, for integrals from 0 up."""
    grid = np.arange(-3.5, 40, step)
    nodes = np.exp(grid - np.exp(-grid))
    return nodes, step * nodes * (1 + np.exp(-grid))


def _outwards(family: Family, u: Value, *shapes: Value) -> tuple[Value, Value]:
    """Nodes and signed weights for an integral from a column of `u`, away from the mode.

    That way the density falls steadily, so the integral keeps its digits however small it is.
    """
    slope, curvature = (family.slope(k, (0,) * len(shapes), u, *shapes) for k in (0, 1))
    step = np.where(slope > 0, -1, 1) / np.maximum(abs(slope) + np.sqrt(-curvature), 1)
    # A shape below one is the rate at which a tail decays, so it sets how far to go. A small
    # one also makes a long plateau, whose far edge needs closer nodes.
    least = np.min(shapes, where=np.greater(shapes, 0), initial=1)
    nodes, weights = _quadrature(1 / 16 if least > 0.05 else 1 / 64)
    count = np.searchsorted(nodes, 100 / least)
    return u + step * nodes[:count], step * weights[:count]


def _total(terms: Value) -> Value:
    return np.sum(terms, axis=1, keepdims=True)


def _widest(*dtypes: Any) -> tuple[DType, ...]:
    return (np.result_type(*dtypes),) * (len(dtypes) + 1)


def by_columns(name: str, orders: Orders, function: Rule, partials: Rule) -> Elementwise:
    """The primitive for a `function` of columns of doubles."""

    def evaluate(*operands: Value) -> Value:
        arrays = np.broadcast_arrays(*operands)
        columns = np.array(arrays, float).reshape(len(arrays), -1, 1)
        blocks = np.split(columns, range(_BLOCK, arrays[0].size, _BLOCK), axis=1)
        with np.errstate(all="ignore"):
            result = np.concatenate([function(*block) for block in blocks])
        return result.reshape(arrays[0].shape).astype(np.result_type(*operands))[()]

    evaluate.__name__ = f"{name}_derivative_{'_'.join(map(str, orders))}"
    return Elementwise(evaluate, partials, resolve=_widest, builtin=False)


def _next_orders(derivative: Rule, orders: Orders, operands: Sequence[Value]) -> list[Value]:
    return [partial(derivative(*_stepped(orders, k, 1)), *operands) for k in range(len(orders))]


@cache
def by_shapes(family: Family, *orders: int) -> Elementwise:
    """The distribution function of `(x, *shapes)`, differentiated in the shapes."""

    def integrate(x: Value, *shapes: Value) -> Value:
        # Over the whole line the derivative integrates to zero, so either tail gives the answer.
        u = family.variable(x)
        at, weights = _outwards(family, u, *shapes)
        ratio = _ratios(lambda orders: family.score(orders, at, *shapes))(orders)
        total = _total(weights * scale(np.exp(family.log_density(at, *shapes)), ratio))
        is_flat = np.isinf(u) | np.isinf(shapes).any(axis=0)
        return np.where(is_flat, 0, -family.direction(x) * total)

    def by_x(*operands: Value) -> Value:
        ratio = _ratios(lambda orders: family.score_at(orders, *operands))(orders)
        return scale(family.density(*operands), ratio)

    def partials(*values: Value) -> Sequence[Value]:
        operands = values[:-1]
        return partial(by_x, *operands), *_next_orders(partial(by_shapes, family), orders, operands)

    return by_columns(family.name, orders, integrate, partials)


def _cumulant(family: Family, orders: Orders, u: Value, *shapes: Value) -> Value:
    """The logarithm of the tail beyond `u`, differentiated in `u` and the shapes.

    The nodes move with `u`, so it is one more parameter of the integrand `f`. The first derivative
    is then the mean of `log(f)'` under the tail, and the second is the mean of `log(f)''` plus the
    variance of `log(f)'`.
    """
    at, weights = _outwards(family, u, *shapes)
    weights = weights * np.exp(family.log_density(at, *shapes) - family.log_density(u, *shapes))
    weights /= _total(weights)

    def mean(values: Value) -> Value:
        return _total(np.where(weights > 0, weights * values, 0))

    def score(orders: Orders) -> Value:
        if orders[0]:
            return family.slope(orders[0] - 1, orders[1:], at, *shapes)
        return family.score(orders[1:], at, *shapes)

    def centred(orders: Orders) -> Value:
        if sum(orders) > 1:
            return score(orders)
        values = score(orders) if orders[0] else family.statistic(orders[1:], at, *shapes)
        return values - mean(values)

    if sum(orders) == 1:
        return mean(score(orders))
    ratio = _ratios(centred)
    return _of_logarithm(lambda orders: mean(ratio(orders)), orders)


def _hazard(family: Family, known: Value, u: Value, *shapes: Value) -> Value:
    """The slope in `u` of a tail's logarithm, which is `known`."""
    slope, *higher = (family.slope(k, (0,) * len(shapes), u, *shapes) for k in range(4))
    quotient = np.sign(slope) * np.exp(family.log_density(u, *shapes) - known)
    # A subnormal tail has lost its digits, but that far out a few integrations by parts suffice.
    a, b, c = (term / slope**k for k, term in enumerate(higher, 2))
    series = slope / (1 + a + (3 * a * a - b) + (15 * a * a * a - 10 * a * b + c))
    return where(known == 0, 0, where(known < _LOG_OF_LEAST_NORMAL, series, quotient))


@cache
def _log_far_tail(family: Family, *orders: int) -> Elementwise:
    """A derivative of the logarithm of a tail, as a function of `(known, u, *shapes)`.

    `known` is that logarithm, with no derivative. Where it is zero, so is every result.
    """

    def integrate(known: Value, *columns: Value) -> Value:
        result, is_far = np.zeros_like(known), known[:, 0] != 0
        if is_far.any():
            result[is_far] = _cumulant(family, orders, *(column[is_far] for column in columns))
        return result

    def partials(*values: Value) -> Sequence[Value]:
        return None, *_next_orders(partial(_log_far_tail, family), orders, values[:-1])

    if not any(orders):
        return Composite(lambda known, *_: known, partials)
    if orders[0] == sum(orders) == 1:
        return Composite(lambda *operands: _hazard(family, *operands), partials)
    return by_columns(f"log_{family.name}", orders, integrate, partials)


def log_far_tail(
    family: Family, side: int, p: Value, x: Value, *shapes: Value
) -> tuple[Value, Value]:
    """Where a tail `p` is far, and its logarithm there, which is zero elsewhere.

    `p` is the mass above `x` if `side` is 1, and below it if `side` is -1.
    """
    is_small = (held(p) > 0) & (held(p) < _FAR)
    # The points that are not far stay clear of the variable's poles.
    x = where(is_small, x, 0.75)
    u = family.variable(x)
    slope = family.slope(0, (0,) * len(shapes), *map(held, (u, *shapes)))
    is_far = is_small & (side * family.direction(held(x)) * slope < 0)
    known = np.log(where(is_far, held(p), 1))
    return is_far, _log_far_tail(family, *[0] * (1 + len(shapes)))(known, u, *shapes)
