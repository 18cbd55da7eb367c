"""The sine and the cosine."""

import math

from reversediff.native.ir.expressions import Expr
from reversediff.native.maths.arithmetic import (
    bits_of,
    fma,
    from_bits,
    nearest_multiple,
    polynomial,
    rescued,
)

# Each part is the rounding error of those before it.
_HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)

# Beyond this, three parts of π/2 no longer reduce every argument accurately.
_LARGEST_ANGLE = 2.0**20


def _sine(x: Expr, quarter_turns: int, name: str) -> Expr:
    k, low_bits = nearest_multiple(x, _HALF_PI[0])
    rough = fma(k, -_HALF_PI[0], x)
    # Near a zero the terms cancel, so each rounding error is recovered exactly.
    step = k * _HALF_PI[1]
    r = rough.apply("sub", step)
    moved = r - rough
    error = (rough - (r - moved)) - step.apply("add", moved) - fma(k, _HALF_PI[1], -step)
    error = fma(k, -_HALF_PI[2], error)
    z = r * r
    odd = polynomial(z, [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 9)])
    even = polynomial(z, [(-1) ** n / math.factorial(2 * n) for n in range(2, 10)])
    sine = r.apply("add", fma(r * z, odd, error))
    cosine = fma(z, fma(z, even, -0.5), -(r * error)).apply("add", 1)
    quadrant = low_bits + quarter_turns
    value = (quadrant & 1).eq(0).select(sine, cosine)
    value = from_bits(bits_of(value) ^ (quadrant & 2).apply("shl", 62))
    return rescued(value, abs(x) > _LARGEST_ANGLE, name, x)


def sin(x: Expr) -> Expr:
    return x.eq(0).select(x, _sine(x, 0, "sin"))


def cos(x: Expr) -> Expr:
    return _sine(x, 1, "cos")
