"""The reductions that pass over NaN."""

from collections.abc import Callable
from typing import Any

import numpy as np

from reversediff.functions.numpy.reductions import cumprod, cumsum_, masked, max_, min_, prod, sum_
from reversediff.functions.numpy.selecting import as_mask
from reversediff.functions.numpy.statistics import mean, var
from reversediff.functions.numpy.ufuncs import root_of_squares
from reversediff.operands.coercion import as_array
from reversediff.primitives import elementwise
from reversediff.primitives.core import Value, is_float
from reversediff.primitives.registry import implements


def _filled(a: Any, neutral: float) -> Value:
    a = as_array(a)
    return masked(a, a == a, neutral) if is_float(a) else a


def _present(a: Value, mask: Any) -> Value:
    return a == a if mask is True else (a == a) & as_mask(mask)


def _total(reduce: Callable[..., Value], identity: int) -> Callable[..., Value]:
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Value:
        a = _filled(a, identity)
        return reduce(a, axis, dtype, keepdims=keepdims, initial=initial, where=where)

    return total


implements(np.nansum)(_total(sum_, 0))
implements(np.nanprod)(_total(prod, 1))
implements(np.nancumsum)(lambda a, axis=None, dtype=None: cumsum_(_filled(a, 0), axis, dtype))
implements(np.nancumprod)(lambda a, axis=None, dtype=None: cumprod(_filled(a, 1), axis, dtype))


@implements(np.nanmean)
def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Value:
    a = as_array(a)
    return mean(a, axis, dtype, keepdims=keepdims, where=_present(a, where))


def _spread(finish: Callable[[Value], Value]) -> Callable[..., Value]:
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        ddof: Any = 0,
        keepdims: bool = False,
        where: Any = True,
    ) -> Value:
        a = as_array(a)
        present = _present(a, where)
        variance = var(_filled(a, 0), axis, dtype, ddof=ddof, keepdims=keepdims, where=present)
        is_defined = sum_(present, axis, keepdims=keepdims) > ddof
        return finish(elementwise.where(is_defined, variance, np.nan))

    return spread


implements(np.nanvar)(_spread(lambda variance: variance))
implements(np.nanstd)(_spread(root_of_squares))


def _extreme(reduce: Callable[..., Value], neutral: float) -> Callable[..., Value]:
    def extreme(
        a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Value:
        a = as_array(a)
        result = reduce(_filled(a, neutral), axis, keepdims=keepdims, initial=initial, where=where)
        if initial is not None or not is_float(a):
            return result
        return elementwise.where(np.any(a == a, axis, keepdims=keepdims), result, np.nan)

    return extreme


def _position(find: Callable[..., Value], neutral: float) -> Callable[..., Value]:
    def position(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Value:
        a = as_array(a)
        if not np.all(np.any(a == a, axis)):
            raise ValueError("a slice holds nothing but NaN")
        return find(_filled(a, neutral), axis, keepdims=keepdims)

    return position


nanmax = implements(np.nanmax)(_extreme(max_, -np.inf))
nanmin = implements(np.nanmin)(_extreme(min_, np.inf))
implements(np.nanargmax)(_position(np.argmax, -np.inf))
implements(np.nanargmin)(_position(np.argmin, np.inf))
