"""Elementwise functions that are more, or less, than one primitive."""

from collections.abc import Callable
from typing import Any

import numpy as np

from reversediff.primitives import ufuncs  # noqa: F401  (declares the primitives used here)
from reversediff.primitives.coercion import as_array, as_operand
from reversediff.primitives.core import PRIMITIVES, Traced, Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.registry import implements
from reversediff.tape.columns import ELEMENT_MASK
from reversediff.tracked.base import Recorded, Tracked, snapshot


def with_smooth_square(result: Value, square: Callable[[], Value]) -> Value:
    """Note how to square `result`, whose kink at zero its square does not have."""
    if isinstance(recorded := snapshot(result), Recorded):
        recorded.tape.squares[recorded.reference] = square
    return result


def frozen(x: Value) -> Value:
    """`x` as it is now, whatever is written to it later."""
    return x.copy() if isinstance(x, Tracked) else x


@implements(np.absolute)
def absolute(x: Value) -> Value:
    kept = frozen(x)
    return with_smooth_square(PRIMITIVES["absolute"](kept), lambda: np.square(kept))


@implements(np.square)
def square(x: Value) -> Value:
    if isinstance(x, Tracked) and isinstance(recorded := x._snapshot(), Recorded):
        element = recorded.reference & ELEMENT_MASK
        if smooth := recorded.tape.squares.get(recorded.reference - element):
            return smooth().flat[element - 1] if element else smooth()
        x = recorded
    return PRIMITIVES["square"](x)


@implements(np.power)
def power(x: Value, y: Value) -> Value:
    is_known = type(y) in (int, float) or (isinstance(y, np.generic) and x.dtype == y.dtype)
    if is_known and x.dtype.kind == "f" and y in (1, 2):
        return square(x) if y == 2 else x.copy()
    return PRIMITIVES["power"](x, y)


@implements(np.positive, np.conjugate)
def positive(x: Value) -> Value:
    return x.copy()


@implements(np.divmod)
def divmod_(x: Value, y: Value) -> tuple[Value, Value]:
    return np.floor_divide(x, y), np.remainder(x, y)


@implements(np.where)
def where_(condition: Any, x: Any = None, y: Any = None, /) -> Value:
    if x is None and y is None:
        return np.nonzero(condition)
    condition = as_array(condition)
    operands = condition if condition.dtype == bool else condition != 0, *map(as_operand, (x, y))
    return where(*operands) if any(isinstance(v, Traced) for v in operands) else np.where(*operands)
