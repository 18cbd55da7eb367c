"""Functions of each element that are not ufuncs."""

import math
import operator
from typing import Any

import numpy as np
from numpy._core.umath import clip as clip_ufunc  # type: ignore[attr-defined]

from reversediff.functions.arguments import inexact
from reversediff.functions.numpy.shaping import fresh
from reversediff.loading import load_whole
from reversediff.operands.coercion import as_array, checked_operand
from reversediff.primitives.core import Value, is_float
from reversediff.primitives.elementwise import as_dtype, where
from reversediff.primitives.registry import implements

# Below this, the derivatives of sin(x) / x lose digits to cancellation, and its series does not.
_SINC_SERIES_BELOW = 0.25
_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(8))]


@implements(np.clip, clip_ufunc)
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Value:
    if min is not None or max is not None:
        if a_min is not None or a_max is not None:
            raise ValueError("give the bounds as a_min and a_max or as min and max, not both")
        a_min, a_max = min, max
    a = as_array(a)
    a = fresh(a) if a_min is None else np.maximum(a, checked_operand(a_min))
    return a if a_max is None else np.minimum(a, checked_operand(a_max))


@implements(np.round, np.around)
def round_(a: Any, decimals: int = 0) -> Value:
    a, decimals = as_array(a), operator.index(decimals)
    if decimals >= 0 and not is_float(a):
        return fresh(a)
    if not decimals:
        return np.rint(a)
    unit = 10.0 ** abs(decimals)
    return as_dtype(np.rint(a * unit) / unit if decimals > 0 else np.rint(a / unit) * unit, a.dtype)


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Value:
    result = a = as_array(x)
    if is_float(a):
        largest = np.finfo(a.dtype).max
        for is_replaced, replacement in (
            (np.isnan(a), nan),
            (a == np.inf, largest if posinf is None else posinf),
            (a == -np.inf, -largest if neginf is None else neginf),
        ):
            result = where(is_replaced, as_dtype(as_array(replacement), a.dtype), result)
    if copy or not hasattr(a, "__setitem__"):
        return fresh(result)
    a[...] = result
    return a


@implements(np.sinc)
def sinc(x: Any) -> Value:
    angle = math.pi * inexact(x)
    is_small, squared = np.abs(angle) < _SINC_SERIES_BELOW, angle * angle
    squared = where(is_small, squared, 0)
    series: Value = 0
    for coefficient in _SINC_SERIES:
        series = series * squared + coefficient
    return where(is_small, series, np.sin(angle) / where(is_small, 1, angle))


@implements(np.i0)
def i0(x: Any) -> Value:
    return load_whole("scipy.special").i0(inexact(x))


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Value:
    radians = np.arctan2(0, as_array(z))
    return np.degrees(radians) if deg else radians


implements(np.fix)(lambda x: np.trunc(as_array(x)))
implements(np.real)(lambda val: as_array(val))
implements(np.imag)(lambda val: as_array(val).imag)
implements(np.real_if_close)(lambda a, tol=100: as_array(a))
implements(np.astype)(lambda x, dtype, /, *, copy=True: x.astype(dtype, copy=copy))
