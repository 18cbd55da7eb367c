"""Elementary functions as the C library computes them, for `math` and for `**` on scalars.

NumPy's loops may differ in the last bit: with AVX-512, `np.power(27.0, 1 / 3)` is just under 3, and
`27.0 ** (1 / 3)` is 3. Both are recorded as one primitive, and the site says which was meant.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reversediff.primitives import ufuncs  # noqa: F401  (defines the primitives)
from reversediff.primitives.core import FLOAT, PRIMITIVES, DType, Primitive, Value
from reversediff.primitives.elementwise import Elementwise


def in_doubles(*dtypes: Any) -> tuple[DType, ...]:
    return (FLOAT,) * (len(dtypes) + 1)


def on_each(function: Callable[..., float], operands: Sequence[Value]) -> Value:
    """A function of Python's floats, as if it were a ufunc."""
    if not any(map(np.ndim, operands)):
        return FLOAT.type(function(*operands))
    arrays = np.broadcast_arrays(*operands)
    found = map(function, *(x.ravel().tolist() for x in arrays))
    return np.fromiter(found, FLOAT).reshape(arrays[0].shape)


class Libm(Elementwise):
    """It has the name of the like ufunc, and no derivative. `symbol` is its name in C."""

    def __init__(self, ufunc: np.ufunc, symbol: str) -> None:
        super().__init__(self._evaluate, resolve=in_doubles, builtin=False)
        self.name, self.ufunc, self.symbol = ufunc.__name__, ufunc, symbol
        self._function = getattr(math, symbol)

    def of_numbers(self, *operands: float) -> float:
        try:
            return float(self._function(*operands))
        except (ValueError, OverflowError):
            return float(self.ufunc(*operands, dtype=FLOAT))

    def _evaluate(self, *operands: Value) -> Value:
        if self.ufunc is np.power:
            return np.float_power(*operands)
        return on_each(self.of_numbers, operands)


# By the primitive that is recorded for each.
LIBM: dict[Primitive, Libm] = {}


def declare_in_c(ufunc: np.ufunc, symbol: str) -> None:
    LIBM[PRIMITIVES[ufunc.__name__]] = Libm(ufunc, symbol)


def in_c(ufunc: np.ufunc, *operands: Value) -> Value:
    return LIBM[PRIMITIVES[ufunc.__name__]](*operands)


_SYMBOLS = """exp exp2 expm1 log log2 log10 log1p pow cbrt sin cos tan sinh cosh tanh
    asin acos atan atan2 asinh acosh atanh"""
for _symbol in _SYMBOLS.split():
    declare_in_c(getattr(np, _symbol), _symbol)


def of_first(x: Value, *others_and_out: Value) -> tuple[int | None, ...]:
    return 1, *[None] * (len(others_and_out) - 1)


def _valued(x: Value, value: Value) -> Value:
    return value


# Has the derivative of its first operand, and the bits of its second.
valued = Elementwise(_valued, of_first, resolve=lambda x, value: (x, x, x))
