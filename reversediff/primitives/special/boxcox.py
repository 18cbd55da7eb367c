"""The Box-Cox transform and its inverse, which are smooth through an exponent of zero.

Each is an integral, and so are its derivatives in the exponent. Those follow from a recurrence
that divides by the exponent, or close to zero from a series.
"""

import math
from functools import cache

import numpy as np

from reversediff.primitives.composite import Composite, either, polynomial
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import scale, where
from reversediff.primitives.special.densities import with_power


def _off_zero(lmbda: Value) -> Value:
    """At zero the series is selected, and a division by zero beside it would count as a pole."""
    return where(lmbda == 0, 1, lmbda)


@cache
def boxcox(order: int = 0) -> Composite:
    """`(x ** lmbda - 1) / lmbda` of `(x, log(x), lmbda)`, differentiated in `lmbda`.

    It is the integral of `s ** order * exp(lmbda * s)` from 0 to `log(x)`.
    """

    def boxcox_(x: Value, logarithm: Value, lmbda: Value) -> Value:
        z = where(lmbda == 0, 0, lmbda * logarithm)
        divisor = _off_zero(lmbda)
        result = np.expm1(z) / divisor
        for k in range(1, order + 1):
            end = where(z == -np.inf, 0, logarithm**k * np.exp(z))
            result = (end - k * result) / divisor
        terms = [1 / (math.factorial(k) * (order + k + 1)) for k in range(10 if order else 1)]
        is_small = abs(z) < (0.1 if order else 1e-17)
        return either(
            is_small, lambda: logarithm ** (order + 1) * polynomial(z, terms), lambda: result
        )

    def partials(x: Value, logarithm: Value, lmbda: Value, out: Value) -> Value:
        def by_x() -> Value:
            power = with_power(x, lmbda - 1, scale(lmbda - 1, logarithm), 0.0)
            return scale(power, logarithm**order) if order else power

        return by_x, None, lambda: boxcox(order + 1)(x, logarithm, lmbda)

    return Composite(boxcox_, partials)


@cache
def log_of_inverse_boxcox(order: int = 0) -> Composite:
    """`log1p(lmbda * y) / lmbda` of `(y, lmbda)`, differentiated in `lmbda`.

    It is the integral from 0 to `y` of `1 / (1 + lmbda * s)`, so differentiated.
    """

    def integrand(y: Value, lmbda: Value) -> Value:
        inverse = 1 / (1 + scale(lmbda, y))
        return math.factorial(order) * (-y * inverse) ** order * inverse if order else inverse

    def log_of_inverse_boxcox_(y: Value, lmbda: Value) -> Value:
        t = where(lmbda == 0, 0, lmbda * y)
        divisor = _off_zero(lmbda)
        result = np.log1p(t) / divisor
        for k in range(1, order + 1):
            result = (-math.factorial(k - 1) * (-y / (1 + t)) ** k - k * result) / divisor
        terms = [math.perm(order + k, order) / (order + k + 1) for k in range(10 if order else 1)]
        is_small = abs(t) < (0.02 if order else 1e-17)
        return either(is_small, lambda: y * (-y) ** order * polynomial(-t, terms), lambda: result)

    def partials(y: Value, lmbda: Value, out: Value) -> Value:
        return (
            lambda: integrand(y, lmbda),
            lambda: log_of_inverse_boxcox(order + 1)(y, lmbda),
        )

    return Composite(log_of_inverse_boxcox_, partials)
