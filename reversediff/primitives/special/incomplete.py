"""Derivatives of the incomplete gamma and beta functions in their shape parameters.

These have no closed form, so the density's own derivative is integrated. The variable `u` is
`log(x)` for the gamma function and `logit(x)` for the beta. In it both densities are smooth and
log-concave over the whole line, and one fixed quadrature serves all parameters and orders.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from reversediff.primitives.core import DType, Rule, Value
from reversediff.primitives.elementwise import Elementwise, scale
from reversediff.primitives.special.polygamma import polygamma

# How many times to differentiate in each shape parameter.
Orders = tuple[int, ...]

# The trapezoid rule after the substitution `exp(t - exp(-t))`, for integrals from 0 to infinity.
_STEP = 1 / 16
_GRID = np.arange(-3.5, 40, _STEP)
_NODES = np.exp(_GRID - np.exp(-_GRID))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_GRID))

# Bounds the memory of the quadrature, which takes a row of nodes for each element.
_BLOCK = 512


class Family:
    """Densities in `u` whose logarithm is linear in the shapes, but for a normalising term."""

    name: str

    def log_density(self, orders: Orders, u: Value, *shapes: Value) -> Value:
        """The logarithm of the density, differentiated in the shapes."""
        raise NotImplementedError

    def slope_and_bend(self, u: Value, *shapes: Value) -> tuple[Value, Value]:
        """The first and minus the second derivative in `u` of the density's logarithm."""
        raise NotImplementedError

    def density(self, orders: Orders, u: Value, *shapes: Value) -> Value:
        """The density, differentiated in the shapes by Leibniz's rule on `f' = f * log(f)'`."""
        logarithm = functools.cache(lambda orders: self.log_density(orders, u, *shapes))

        @functools.cache
        def ratio(orders: Orders) -> Value:
            if not any(orders):
                return 1
            first = next(k for k, order in enumerate(orders) if order)
            rest = _stepped(orders, first, -1)
            return sum(
                math.prod(map(math.comb, rest, taken))
                * logarithm(_stepped(taken, first, 1))
                * ratio(tuple(n - k for n, k in zip(rest, taken, strict=True)))
                for taken in itertools.product(*(range(n + 1) for n in rest))
            )

        return scale(np.exp(logarithm((0,) * len(orders))), ratio(orders))

    def _integrate(self, orders: Orders, u: Value, *shapes: Value) -> Value:
        # Over the whole line the derivative integrates to zero, so either tail gives the answer.
        # The one away from the mode falls steadily, and keeps its digits however small it is.
        slope, bend = self.slope_and_bend(u, *shapes)
        step = np.where(slope > 0, -1, 1) / np.maximum(abs(slope) + np.sqrt(bend), 1)
        # A shape below one is the rate at which a tail decays, so it sets how far to go.
        count = np.searchsorted(
            _NODES, 100 / np.min(shapes, where=np.greater(shapes, 0), initial=1)
        )
        values = self.density(orders, u + step * _NODES[:count], *shapes)
        return np.where(np.isinf(u), 0, -step * (values @ _WEIGHTS[:count, None]))[:, 0]

    @functools.cache  # noqa: B019  (the two families live for ever)
    def derivative(self, *orders: int) -> Elementwise:
        """The distribution function of `(u, *shapes)`, differentiated in the shapes."""

        def evaluate(*operands: Value) -> Value:
            arrays = np.broadcast_arrays(*operands)
            columns = np.array(arrays, float).reshape(len(arrays), -1, 1)
            blocks = np.split(columns, range(_BLOCK, arrays[0].size, _BLOCK), axis=1)
            with np.errstate(all="ignore"):
                result = np.concatenate([self._integrate(orders, *block) for block in blocks])
            return result.reshape(arrays[0].shape).astype(np.result_type(*operands))[()]

        def partials(*values: Value) -> Sequence[Value]:
            operands = values[:-1]
            higher: list[Rule] = [
                self.derivative(*_stepped(orders, k, 1)) for k in range(len(orders))
            ]
            by_u: Rule = functools.partial(self.density, orders)
            return tuple(functools.partial(function, *operands) for function in (by_u, *higher))

        evaluate.__name__ = f"{self.name}_derivative_{'_'.join(map(str, orders))}"
        return Elementwise(evaluate, partials, resolve=_widest, builtin=False)


def _widest(*dtypes: Any) -> tuple[DType, ...]:
    return (np.result_type(*dtypes),) * (len(dtypes) + 1)


def _stepped(orders: Orders, position: int, step: int) -> Orders:
    return tuple(order + step * (k == position) for k, order in enumerate(orders))


class _Gamma(Family):
    name = "gammainc"

    def log_density(self, orders: Orders, u: Value, *shapes: Value) -> Value:
        (order,), (a,) = orders, shapes
        if not order:
            return a * u - np.exp(u) - special.gammaln(a)
        return u - special.psi(a) if order == 1 else -polygamma(order - 1, a)

    def slope_and_bend(self, u: Value, *shapes: Value) -> tuple[Value, Value]:
        return shapes[0] - np.exp(u), np.exp(u)


class _Beta(Family):
    name = "betainc"

    def log_density(self, orders: Orders, u: Value, *shapes: Value) -> Value:
        (a, b), total = shapes, sum(orders)
        if not total:
            return a * special.log_expit(u) + b * special.log_expit(-u) - special.betaln(a, b)
        result = polygamma(total - 1, a + b)
        if all(orders):
            return result
        result = result - polygamma(total - 1, a if orders[0] else b)
        return result + special.log_expit(u if orders[0] else -u) if total == 1 else result

    def slope_and_bend(self, u: Value, *shapes: Value) -> tuple[Value, Value]:
        (a, b), x, rest = shapes, special.expit(u), special.expit(-u)
        return a * rest - b * x, (a + b) * x * rest


GAMMA, BETA = _Gamma(), _Beta()
