"""Derivatives of the gamma, beta and Student distribution functions in their shape parameters.

These have no closed form, so the density's own derivative is integrated. Each family has a
variable `u`, such as `log(x)` for the gamma, in which its density is smooth and log-concave over
the whole line. So one quadrature serves all parameters and orders.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from reversediff.primitives.composite import held
from reversediff.primitives.core import DType, Rule, Value
from reversediff.primitives.elementwise import Elementwise, scale, where
from reversediff.primitives.special import densities
from reversediff.primitives.special.polygamma import polygamma, polygamma_step

# How many times to differentiate in each shape parameter.
Orders = tuple[int, ...]

# Bounds the memory of the quadrature, which takes a row of nodes for each element.
_BLOCK = 512


@functools.cache
def _quadrature(step: float) -> tuple[Value, Value]:
    """The trapezoid rule after the substitution `exp(t - exp(-t))`, for integrals from 0 up."""
    grid = np.arange(-3.5, 40, step)
    nodes = np.exp(grid - np.exp(-grid))
    return nodes, step * nodes * (1 + np.exp(-grid))


class Family:
    """Distributions of `x` that differ in their shapes."""

    name: str
    density: Rule

    def variable(self, x: Value, *shapes: Value) -> Value:
        """The `u` at `x`."""
        raise NotImplementedError

    def log_density(self, u: Value, *shapes: Value) -> Value:
        """The logarithm of the density of `u`."""
        raise NotImplementedError

    def score(self, orders: Orders, u: Value, *shapes: Value) -> Value:
        """The logarithm of the density of `x`, differentiated in the shapes at least once."""
        raise NotImplementedError

    def slope_and_bend(self, u: Value, *shapes: Value) -> tuple[Value, Value]:
        """The first and minus the second derivative of `log_density` in `u`."""
        raise NotImplementedError

    def _ratio(self, orders: Orders, u: Value, *shapes: Value) -> Value:
        """A derivative of the density over the density, by Leibniz's rule on `f' = f * log(f)'`."""
        score = functools.cache(lambda orders: self.score(orders, u, *shapes))

        @functools.cache
        def ratio(orders: Orders) -> Value:
            if not any(orders):
                return 1
            first = next(k for k, order in enumerate(orders) if order)
            rest = _stepped(orders, first, -1)
            return sum(
                math.prod(map(math.comb, rest, taken))
                * score(_stepped(taken, first, 1))
                * ratio(tuple(n - k for n, k in zip(rest, taken, strict=True)))
                for taken in itertools.product(*(range(n + 1) for n in rest))
            )

        return ratio(orders)

    def _density_derivative(self, orders: Orders, x: Value, *shapes: Value) -> Value:
        ratio = self._ratio(orders, self.variable(x, *shapes), *shapes)
        return scale(self.density(x, *shapes), ratio)

    def _integrate(self, orders: Orders, x: Value, *shapes: Value) -> Value:
        # Over the whole line the derivative integrates to zero, so either tail gives the answer.
        # The one away from the mode falls steadily, and keeps its digits however small it is.
        u = self.variable(x, *shapes)
        slope, bend = self.slope_and_bend(u, *shapes)
        step = np.where(slope > 0, -1, 1) / np.maximum(abs(slope) + np.sqrt(bend), 1)
        # A shape below one is the rate at which a tail decays, so it sets how far to go. A small
        # one also makes a long plateau, whose far edge needs closer nodes.
        least = np.min(shapes, where=np.greater(shapes, 0), initial=1)
        nodes, weights = _quadrature(1 / 16 if least > 0.05 else 1 / 64)
        count = np.searchsorted(nodes, 100 / least)
        at = u + step * nodes[:count]
        values = scale(np.exp(self.log_density(at, *shapes)), self._ratio(orders, at, *shapes))
        return np.where(np.isinf(u), 0, -step * (values @ weights[:count, None]))

    @functools.cache  # noqa: B019  (the two families live for ever)
    def derivative(self, *orders: int) -> Elementwise:
        """The distribution function of `(x, *shapes)`, differentiated in the shapes."""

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
            by_x: Rule = functools.partial(self._density_derivative, orders)
            return tuple(functools.partial(function, *operands) for function in (by_x, *higher))

        evaluate.__name__ = f"{self.name}_derivative_{'_'.join(map(str, orders))}"
        return Elementwise(evaluate, partials, resolve=_widest, builtin=False)


def _widest(*dtypes: Any) -> tuple[DType, ...]:
    return (np.result_type(*dtypes),) * (len(dtypes) + 1)


def _stepped(orders: Orders, position: int, step: int) -> Orders:
    return tuple(order + step * (k == position) for k, order in enumerate(orders))


class _Gamma(Family):
    name = "gammainc"
    density = staticmethod(densities.gamma_density)

    def variable(self, x: Value, *shapes: Value) -> Value:
        return np.log(x)

    def log_density(self, u: Value, *shapes: Value) -> Value:
        (a,), x = shapes, np.exp(u)
        plain = a * u - x - special.gammaln(a)
        return plain + densities.gamma_correction(plain, x, a)

    def score(self, orders: Orders, u: Value, *shapes: Value) -> Value:
        (order,), (a,) = orders, shapes
        return u - special.psi(a) if order == 1 else -polygamma(order - 1, a)

    def slope_and_bend(self, u: Value, *shapes: Value) -> tuple[Value, Value]:
        return shapes[0] - np.exp(u), np.exp(u)


class _Beta(Family):
    name = "betainc"
    density = staticmethod(densities.beta_density)

    def variable(self, x: Value, *shapes: Value) -> Value:
        return special.logit(x)

    def log_density(self, u: Value, *shapes: Value) -> Value:
        (a, b), log_x, log_rest = shapes, special.log_expit(u), special.log_expit(-u)
        plain = a * log_x + b * log_rest - special.betaln(a, b)
        return plain + densities.beta_correction(plain, log_x, log_rest, a, b)

    def score(self, orders: Orders, u: Value, *shapes: Value) -> Value:
        (a, b), total = shapes, sum(orders)
        if all(orders):
            return polygamma(total - 1, a + b)
        result = polygamma_step(total - 1)(*((a, b) if orders[0] else (b, a)))
        return result + special.log_expit(u if orders[0] else -u) if total == 1 else result

    def slope_and_bend(self, u: Value, *shapes: Value) -> tuple[Value, Value]:
        (a, b), x, rest = shapes, special.expit(u), special.expit(-u)
        return a * rest - b * x, (a + b) * x * rest


class _Student(Family):
    name = "stdtr"
    density = staticmethod(densities.student_density)

    def variable(self, x: Value, *shapes: Value) -> Value:
        return 2 * np.arcsinh(x / np.sqrt(shapes[0]))

    def log_density(self, u: Value, *shapes: Value) -> Value:
        (df,) = shapes
        peak = densities.student_log_density(0)(0.0, df) + np.log(df / 4) / 2
        return peak - df / 2 * self._log_of_spread(u)

    def score(self, orders: Orders, u: Value, *shapes: Value) -> Value:
        share = np.square(np.tanh(u / 2))
        return densities.student_by_df(orders[0], share, self._log_of_spread(u), shapes[0])

    def slope_and_bend(self, u: Value, *shapes: Value) -> tuple[Value, Value]:
        return -shapes[0] / 2 * np.tanh(u / 2), shapes[0] / 4 / np.cosh(u / 2) ** 2

    def _integrate(self, orders: Orders, x: Value, *shapes: Value) -> Value:
        # Half the line also integrates to zero, so close to the centre a tail would keep no
        # digits. The short way from there takes Gauss's rule, whose two points are mirror images.
        from_centre = x * self._density_derivative(orders, x / math.sqrt(3), *shapes)
        is_central = x * x < 1e-6 * np.minimum(shapes[0], 1)
        result = np.where(is_central, from_centre, super()._integrate(orders, x, *shapes))
        return np.where(np.isinf(shapes[0]), 0, result)

    @staticmethod
    def _log_of_spread(u: Value) -> Value:
        """`log1p(x * x / df)`, however large `x` is."""
        far = np.sign(held(u)) * u - math.log(4)
        return where(abs(held(u)) < 100, np.log1p(np.square(np.sinh(u / 2))), far)


GAMMA, BETA, STUDENT = _Gamma(), _Beta(), _Student()
