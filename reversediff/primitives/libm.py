"""Elementary functions as the C library computes them, for `math` and for `**` on scalars.

NumPy's loops may differ in the last bit: with AVX-512, `np.power(27.0, 1 / 3)` is just under 3, and
`27.0 ** (1 / 3)` is 3. Both are recorded as one primitive, and the site says which was meant.
"""

import math
from typing import Any

import numpy as np

from reversediff.primitives import ufuncs  # noqa: F401  (defines the primitives)
from reversediff.primitives.core import FLOAT, PRIMITIVES, Primitive, Value
from reversediff.primitives.elementwise import Elementwise


class Libm(Elementwise):
    """It has the name of NumPy's function, and no derivative. `symbol` is its name in C."""

    def __init__(self, ufunc: np.ufunc, symbol: str) -> None:
        super().__init__(self._evaluate, resolve=lambda *x: (FLOAT,) * (len(x) + 1), builtin=False)
        self.name, self.ufunc, self.symbol = ufunc.__name__, ufunc, symbol
        self.function = getattr(math, symbol)

    def _evaluate(self, *operands: Value) -> Value:
        if self.ufunc is np.power:
            return np.float_power(*operands)
        # Where the result is not finite, `math` would raise.
        found = np.array(self.ufunc(*operands, dtype=FLOAT))
        is_finite = np.isfinite(found)
        chosen = (np.broadcast_to(x, found.shape)[is_finite].tolist() for x in operands)
        found[is_finite] = list(map(self.function, *chosen))
        return found[()]


def _libm(symbol: str) -> tuple[Primitive, Libm]:
    ufunc: Any = getattr(np, symbol)
    return PRIMITIVES[ufunc.__name__], Libm(ufunc, symbol)


_SYMBOLS = """exp exp2 expm1 log log2 log10 log1p pow cbrt sin cos tan sinh cosh tanh
    asin acos atan atan2 asinh acosh atanh"""
LIBM = dict(map(_libm, _SYMBOLS.split()))


def _valued(x: Value, value: Value) -> Value:
    return value


# Has the derivative of its first operand, and the bits of its second.
valued = Elementwise(_valued, lambda x, value, out: (1, None), resolve=lambda x, value: (x, x, x))
