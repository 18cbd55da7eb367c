"""Elementary functions as `math` computes them, and as `**` does on scalars.

NumPy's loops may differ in the last bit: with AVX-512, `np.power(27.0, 1 / 3)` is just under 3, and
`27.0 ** (1 / 3)` is 3. Both are recorded as one primitive, and the site says which was meant.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from reversediff.primitives import ufuncs  # noqa: F401  (defines the primitives)
from reversediff.primitives.core import FLOAT, PRIMITIVES, DType, Primitive, Value
from reversediff.primitives.elementwise import Elementwise, where


def _in_doubles(*dtypes: Any) -> tuple[DType, ...]:
    return (FLOAT,) * (len(dtypes) + 1)


def _on_each(function: Callable[..., float], *operands: Value) -> Value:
    return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), FLOAT)[()]


class Libm(Elementwise):
    """A function of `math`. It has the name of the like ufunc, and no derivative.

    Attributes:
        symbol: Its name in `math`.
        is_in_c: Whether `math` calls the C function of that name. Otherwise only Python has it.
    """

    def __init__(self, ufunc: np.ufunc, symbol: str, *, is_in_c: bool) -> None:
        super().__init__(self._evaluate, resolve=_in_doubles, builtin=False)
        self.name, self.ufunc, self.symbol, self.is_in_c = ufunc.__name__, ufunc, symbol, is_in_c
        self._function = getattr(math, symbol)

    def of_numbers(self, *operands: float) -> float:
        try:
            return float(self._function(*operands))
        except (ValueError, OverflowError):
            return float(self.ufunc(*operands, dtype=FLOAT))

    def _evaluate(self, *operands: Value) -> Value:
        if self.ufunc is np.power:
            return np.float_power(*operands)
        return _on_each(self.of_numbers, *operands)


# By the primitive that is recorded for each.
LIBM: dict[Primitive, Libm] = {}


def declare_in_math(ufunc: np.ufunc, symbol: str, *, is_in_c: bool = True) -> None:
    LIBM[PRIMITIVES[ufunc.__name__]] = Libm(ufunc, symbol, is_in_c=is_in_c)


_SYMBOLS = """exp exp2 expm1 log log2 log10 log1p pow cbrt sin cos tan sinh cosh tanh
    asin acos atan atan2 asinh acosh atanh"""
for _symbol in _SYMBOLS.split():
    declare_in_math(getattr(np, _symbol), _symbol)


def _of_first(x: Value, *others_and_out: Value) -> tuple[int | None, ...]:
    return 1, *[None] * (len(others_and_out) - 1)


def _valued(x: Value, value: Value) -> Value:
    return value


# Has the derivative of its first operand, and the bits of its second.
valued = Elementwise(_valued, _of_first, resolve=lambda x, value: (x, x, x))


def _as_math_hypot(length: Value, *parts: Value) -> Value:
    return _on_each(math.hypot, *parts)


# Says that `math.hypot` was asked for this length. It rounds just once, however many the parts.
as_math_hypot = Elementwise(_as_math_hypot, _of_first, resolve=_in_doubles, builtin=False)
as_math_hypot.is_marker = True


def rounded_once(length: Value, *parts: Value) -> Value:
    """The length after one step of Newton's method, whose residual has twice the precision.

    That is `math.hypot`'s, except midway between two floats, where Python's versions differ too.
    """
    # Scaled so, no square or its error leaves the range.
    unit = where(length > 2.0**400, 2.0**600, where(length < 2.0**-400, 2.0**-600, FLOAT.type(1)))
    guess = length / unit
    total, errors = (-x for x in _exact_square(guess))
    for part in parts:
        square, error = _exact_square(part / unit)
        new = total + square
        taken = new - total
        total, errors = new, errors + error + ((total - (new - taken)) + (square - taken))
    better = (guess + (total + errors) / (2 * guess)) * unit
    return where(np.isnan(better), length, better)


def _exact_square(x: Value) -> tuple[Value, Value]:
    """The rounded square and its error, by Dekker's split into halves of 26 bits."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    low, square = x - high, x * x
    return square, ((high * high - square) + 2 * high * low) + low * low
