"""Elementwise functions that are more, or less, than one primitive."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from reversediff.functions.arguments import as_doubles
from reversediff.functions.numpy.shaping import fresh
from reversediff.operands.coercion import as_array
from reversediff.primitives import ufuncs  # noqa: F401  (declares the primitives used here)
from reversediff.primitives.composite import held
from reversediff.primitives.core import PRIMITIVES, DType, Shape, Value, is_float
from reversediff.primitives.elementwise import (
    Elementwise,
    as_dtype,
    elementwise,
    piecewise_constant,
    where,
)
from reversediff.primitives.libm import valued
from reversediff.primitives.registry import implements
from reversediff.tape.columns import ELEMENT_MASK
from reversediff.tracked.base import Recorded, Tracked, present, snapshot
from reversediff.tracked.libm import by_libm


def with_smooth_square(result: Value, square: Callable[[], Value]) -> Value:
    """Note how to square `result`, whose kink at zero its square does not have."""
    if isinstance(recorded := snapshot(result), Recorded):
        recorded.tape.squares[recorded.reference] = square
    return result


def for_square(x: Value) -> Value:
    """A snapshot of `x`, to be kept until the recording ends in case a square needs it.

    If the tape drops its values then so does this, or a loop would keep one for every step.
    Zeros stand in, and `square` supplies the value of what is computed from them.
    """
    if not isinstance(x := snapshot(x), Recorded):
        return x
    is_dropped = x.shape and not x.tape.keeps_values
    primal = _zeros(x.shape, x.dtype) if is_dropped else x.primal
    return Recorded(x.tape, x.reference, primal)


@lru_cache(maxsize=256)
def _zeros(shape: Shape, dtype: DType) -> Value:
    return np.broadcast_to(dtype.type(0), shape)


def root_of_squares(squares: Value) -> Value:
    """The square root that ends a norm: it has no slope at zero, and a smooth square."""
    # Selecting the zero keeps the square root's infinite slope out of the gradient.
    result = where(squares == 0, 0, np.sqrt(squares))
    kept = for_square(squares)
    return with_smooth_square(result, lambda: kept)


def _as_float_for(ufunc: np.ufunc, x: Value) -> Value:
    """`x` in the precision that a ufunc of floats would compute it in."""
    return as_dtype(x, ufunc.resolve_dtypes((x.dtype, *(None,) * ufunc.nout))[0])


@implements(np.absolute)
def absolute(x: Value) -> Value:
    kept = for_square(x := snapshot(x))
    return with_smooth_square(PRIMITIVES["absolute"](x), lambda: np.square(kept))


@implements(np.square)
def square(x: Value) -> Value:
    if isinstance(x, Tracked) and isinstance(recorded := x._snapshot(), Recorded):
        tape, element = recorded.tape, recorded.reference & ELEMENT_MASK
        if smooth := tape.squares.get(recorded.reference - element):
            reference = snapshot(smooth()).reference + element
            primal = tape.value_of(reference) if tape.keeps_values else np.square(recorded.primal)
            return present(Recorded(tape, reference, primal))
        x = recorded
    return PRIMITIVES["square"](x)


@implements(np.power)
def power(x: Value, y: Value) -> Value:
    is_known = type(y) in (int, float) or issubclass(type(y), np.generic)
    if is_known and y in (1, 2) and is_float(x := as_array(x)):
        if isinstance(y, np.generic):
            x = as_dtype(x, np.result_type(x.dtype, y))
        return square(x) if y == 2 else positive(x)
    is_whole = isinstance(y, Tracked) and y.dtype.kind == "i" and not is_float(as_array(x))
    # The function may catch this error, so it is raised behind a guard.
    if is_whole and np.any(y < 0):
        raise ValueError("Integers to negative integer powers are not allowed.")
    return PRIMITIVES["power"](x, y)


@implements(np.float_power)
def float_power(x: Value, y: Value) -> Value:
    x, y = as_doubles(x), as_doubles(y)
    return by_libm(np.power, power(x, y), x, y)


@implements(np.positive, np.conjugate)
def positive(x: Value) -> Value:
    return fresh(x)


implements(np.fabs)(lambda x: absolute(_as_float_for(np.fabs, x)))
implements(np.deg2rad, np.radians)(lambda x: _as_float_for(np.radians, x) * (math.pi / 180))
implements(np.rad2deg, np.degrees)(lambda x: _as_float_for(np.degrees, x) * (180 / math.pi))
piecewise_constant(np.bitwise_count)


@implements(np.divmod)
def divmod_(x: Value, y: Value) -> tuple[Value, Value]:
    return np.floor_divide(x, y), np.remainder(x, y)


@implements(np.modf)
def modf(x: Value) -> tuple[Value, Value]:
    x = _as_float_for(np.modf, x)
    fraction = where(np.isinf(x), 0, x - (whole := np.trunc(x)))
    # Even a fraction of zero has the sign of `x`.
    return valued(fraction, np.copysign(held(fraction), held(x))), whole


@elementwise(np.ldexp)
def ldexp_partials(x: Value, exponent: Value, out: Value) -> Value:
    return np.exp2(exponent), None


def _binary_exponent(x: Value) -> Value:
    return np.frexp(x)[1]


binary_exponent = Elementwise(_binary_exponent, resolve=lambda x: (x, np.dtype(np.intc)))


@implements(np.frexp)
def frexp(x: Value) -> tuple[Value, Value]:
    x = _as_float_for(np.frexp, x)
    exponent = binary_exponent(x)
    return np.ldexp(x, -exponent), exponent
