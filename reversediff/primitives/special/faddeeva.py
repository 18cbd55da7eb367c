"""Faddeeva's function `w`, and its derivatives, as real functions of `(x, y, width)`.

They are the parts of `w(z / width) / width` at `z = x + iy`. That is a pole at zero, blurred by a
Gaussian, so it is smooth through a width of zero and obeys the heat equation. Every partial is
then one of its own derivatives in `z`, and none is a difference of near equals.
"""

import math
from functools import cache

import numpy as np

from reversediff.loading import load_whole
from reversediff.primitives.composite import in_common_float
from reversediff.primitives.core import Array, Value
from reversediff.primitives.elementwise import Elementwise

# From this many widths out, the asymptotic series is right to rounding with this many terms.
_FAR, _TERMS = 7, 28


def _by_recurrence(order: int, z: Array, first: Array, source: complex) -> Array:
    """A derivative of the solution of `f' = source - 2 z f` that has the value `first`."""
    before, current = np.full_like(z, -source / 2), first
    for n in range(order):
        before, current = current, -2 * (z * current + max(n, 1) * before)
    return current


def _far(order: int, z: Array, width: Array) -> Array:
    inverse = np.where(np.isinf(z), 0, 1 / z)
    terms = [math.factorial(order + 2 * k) / (4**k * math.factorial(k)) for k in range(_TERMS)]
    series = np.polyval(terms[::-1], np.square(width * inverse))
    result: Array = 1j / math.sqrt(math.pi) * (-inverse) ** order * inverse * series
    # The series lacks the Gaussian, which is all of the real part on the real axis.
    x, y = z.real / width, z.imag / width
    if (has_gaussian := (y < 1e-2) & (x * x - y * y < 745)).any():
        at = (x + 1j * y)[has_gaussian]
        gaussian = np.where(at.imag > -1e-2, 1, 2) * np.exp(-at * at)
        gaussian = _by_recurrence(order, at, gaussian, 0)
        result[has_gaussian] += gaussian / width[has_gaussian] ** (order + 1)
    return result


def _derivative(order: int, x: Array, y: Array, width: Array) -> Array:
    z, at = np.empty(x.shape, complex), np.empty(x.shape, complex)
    z.real, z.imag, at.real, at.imag = x, y, x / width, y / width
    is_near = abs(at) < (_FAR if order else 1e100)
    at, result = at[is_near], np.empty_like(z)
    near = _by_recurrence(order, at, load_whole("scipy.special").wofz(at), 2j / math.sqrt(math.pi))
    result[is_near] = near / width[is_near] ** (order + 1)
    if not is_near.all():
        result[~is_near] = _far(order, z[~is_near], width[~is_near])
    return result


class Faddeeva(Elementwise):
    """One part of one derivative. A back end knows them by this class."""


@cache
def faddeeva(order: int, part: str) -> Faddeeva:
    """The `"real"` or the `"imag"` part of a derivative in `z`."""

    @np.errstate(all="ignore")
    def evaluate(*operands: Value) -> Value:
        arrays = np.broadcast_arrays(*operands)
        result = _derivative(order, *(np.ravel(x).astype(float) for x in arrays))
        dtype = np.result_type(*operands, 0.0)
        return getattr(result, part).astype(dtype).reshape(arrays[0].shape)[()]

    def partials(x: Value, y: Value, width: Value, out: Value) -> Value:
        def by_y() -> Value:
            other = faddeeva(order + 1, "imag" if part == "real" else "real")(x, y, width)
            return -other if part == "real" else other

        return (
            lambda: faddeeva(order + 1, part)(x, y, width),
            by_y,
            lambda: width / 2 * faddeeva(order + 2, part)(x, y, width),
        )

    evaluate.__name__ = f"faddeeva_{part}_{order}"
    return Faddeeva(evaluate, partials, resolve=in_common_float, builtin=False)
