"""Steps on whole numbers that the host leaves to NumPy."""

import numpy as np

from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.guards import guard

_EXPONENT_BITS = 6


def power(base: Value, exponent: Value) -> Value:
    """By squaring. From 64 up, only the powers of 0 and of 1 or -1 do not overflow."""
    guard((exponent < 0) | (exponent >= 2**_EXPONENT_BITS), expected=False)
    result = np.ones((), base.dtype)
    for bit in range(_EXPONENT_BITS):
        result = where(exponent & 2**bit != 0, result * base, result)
        base = base * base
    return result


def left_shift(x: Value, count: Value) -> Value:
    return x * power(np.array(2, x.dtype), count)


def right_shift(x: Value, count: Value) -> Value:
    guard(count > 62, expected=False)
    return x // power(np.array(2, x.dtype), count)
