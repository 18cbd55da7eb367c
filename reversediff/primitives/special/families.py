"""The gamma, beta and Student distributions, in the terms in which their tails are integrated.

Each has a variable `u`, such as `log(x)` for the gamma, whose density is smooth and log-concave
over the whole line. So one quadrature serves all parameters and orders.
"""

import math

import numpy as np
from scipy import special

from reversediff.primitives.core import Rule, Value
from reversediff.primitives.special import densities
from reversediff.primitives.special.polygamma import polygamma, polygamma_step

# How many times to differentiate in each of some arguments.
Orders = tuple[int, ...]


class Family:
    """Distributions of `x` that differ in their shapes."""

    name: str
    density: Rule

    def variable(self, x: Value) -> Value:
        """The `u` at `x`."""
        raise NotImplementedError

    def direction(self, x: Value) -> Value:
        """1 where `u` rises with `x`, and -1 where it falls."""
        return 1

    def log_density(self, u: Value, *shapes: Value) -> Value:
        """The logarithm of the density of `u`."""
        raise NotImplementedError

    def score(self, orders: Orders, u: Value, *shapes: Value) -> Value:
        """`log_density`, differentiated in the shapes at least once."""
        raise NotImplementedError

    def score_at(self, orders: Orders, x: Value, *shapes: Value) -> Value:
        """The same as a function of `x`."""
        return self.score(orders, self.variable(x), *shapes)

    def statistic(self, orders: Orders, u: Value, *shapes: Value) -> Value:
        """A first `score` less any constant, which at a tiny shape would round the rest away."""
        return self.score(orders, u, *shapes)

    def slope(self, order: int, orders: Orders, u: Value, *shapes: Value) -> Value:
        """The slope of `log_density` in `u`, differentiated again in `u` and in the shapes."""
        raise NotImplementedError


def _of_logistic(order: int, m: int, n: int, u: Value) -> Value:
    """A derivative of `expit(u) ** m * expit(-u) ** n`."""
    if not order:
        return special.expit(u) ** m * special.expit(-u) ** n
    return m * _of_logistic(order - 1, m, n + 1, u) - n * _of_logistic(order - 1, m + 1, n, u)


def _softplus(v: Value) -> Value:
    """`-log_expit(-v)`, in NumPy's functions, which are several times as fast over many nodes."""
    return np.maximum(v, 0) + np.log1p(np.exp(-abs(v)))


class _Gamma(Family):
    name = "gammainc"
    density = staticmethod(densities.gamma_density)

    def variable(self, x: Value) -> Value:
        return np.log(x)

    def log_density(self, u: Value, *shapes: Value) -> Value:
        (a,), x = shapes, np.exp(u)
        plain = a * u - x - special.gammaln(a)
        return plain + densities.gamma_correction(plain, x, a)

    def score(self, orders: Orders, u: Value, *shapes: Value) -> Value:
        (order,), (a,) = orders, shapes
        return u - special.psi(a) if order == 1 else -polygamma(order - 1, a)

    def statistic(self, orders: Orders, u: Value, *shapes: Value) -> Value:
        return u

    def slope(self, order: int, orders: Orders, u: Value, *shapes: Value) -> Value:
        if any(orders):
            return float((order, *orders) == (0, 1))
        return -np.exp(u) if order else shapes[0] - np.exp(u)


class _Beta(Family):
    name = "betainc"
    density = staticmethod(densities.beta_density)

    def variable(self, x: Value) -> Value:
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
        return result + self.statistic(orders, u) if total == 1 else result

    def statistic(self, orders: Orders, u: Value, *shapes: Value) -> Value:
        return special.log_expit(u if orders[0] else -u)

    def slope(self, order: int, orders: Orders, u: Value, *shapes: Value) -> Value:
        # The slope is `a * (1 - x) - b * x`, which is linear in the shapes.
        if sum(orders) > 1:
            return 0.0
        a, b = orders if any(orders) else shapes
        return a * _of_logistic(order, 0, 1, u) - b * _of_logistic(order, 1, 0, u)


class _Student(Family):
    """Both halves of the line have the same `u`, and `log_density` is that of one half."""

    name = "stdtr"
    density = staticmethod(densities.student_density)

    def variable(self, x: Value) -> Value:
        return 2 * np.log(abs(x))

    def direction(self, x: Value) -> Value:
        return np.sign(x)

    def log_density(self, u: Value, *shapes: Value) -> Value:
        (df,) = shapes
        v = u - np.log(df)
        level = densities.student_log_density(0)(0.0, df) + np.log(df / 4) / 2
        return level - (_softplus(-v) + df * _softplus(v)) / 2

    def score(self, orders: Orders, u: Value, *shapes: Value) -> Value:
        logarithm = _softplus(u - np.log(shapes[0]))
        return densities.student_by_df(orders[0], -np.expm1(-logarithm), logarithm, *shapes)

    def score_at(self, orders: Orders, x: Value, *shapes: Value) -> Value:
        return densities.student_log_density(orders[0])(x, *shapes)

    def slope(self, order: int, orders: Orders, u: Value, *shapes: Value) -> Value:
        (k,), (df,) = orders, shapes
        v = u - np.log(df)
        if not k:
            return (_of_logistic(order, 0, 1, v) - df * _of_logistic(order, 1, 0, v)) / 2
        terms = _of_logistic(order, 2, k - 1, v) - _of_logistic(order, 1, k, v) / df
        return math.factorial(k) / (-df) ** k * df * terms / 2


GAMMA, BETA, STUDENT = _Gamma(), _Beta(), _Student()
