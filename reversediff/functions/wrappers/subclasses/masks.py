"""Arithmetic on masked arrays, each of which is a pair: its data, and its mask or None.

The mask may be tracked, as after `log`, so that other points need no new recording. The data
under it are NumPy's too, since `.data` and `np.asarray` show them.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.ma import core

from reversediff.functions.numpy.shaping import fresh
from reversediff.functions.numpy.ufuncs import root_of_squares
from reversediff.operands.coercion import as_array
from reversediff.operands.wrappers import OPERATORS
from reversediff.primitives.core import Value

_DOMAINS: dict[Any, Any] = vars(core)["ufunc_domain"]
_FILLS: dict[Any, Any] = vars(core)["ufunc_fills"]

# The operators that a masked array defines for itself. It leaves the others to ufuncs.
OWN_OPERATORS = frozenset({"add", "sub", "mul", "truediv", "floordiv", "pow"})


def _where(condition: Value, a: Value, b: Value) -> Value:
    return fresh(np.where(condition, a, b))


class Pair(NamedTuple):
    data: Value
    mask: Value = None

    @property
    def full_mask(self) -> Value:
        return np.zeros(np.shape(self.data), bool) if self.mask is None else self.mask

    def filled(self, value: Any) -> Value:
        return self.data if self.mask is None else _where(self.mask, value, self.data)

    def unmasked(self, axis: Any = None, keepdims: bool = False) -> Value:
        return np.sum(~self.full_mask, axis, keepdims=keepdims)


def union(shape: tuple[int, ...], *masks: Value) -> Value:
    present = [mask for mask in masks if mask is not None]
    return np.broadcast_to(reduce(np.logical_or, present), shape).copy() if present else None


def has_domain(ufunc: Any) -> bool:
    return _DOMAINS.get(ufunc) is not None


def _outside(ufunc: Any, data: Sequence[Value]) -> Value:
    """Where the operands are out of the domain that NumPy gives the ufunc, if it gives one."""
    if (domain := _DOMAINS.get(ufunc)) is None:
        return None
    if len(data) == 1:
        return domain(data[0])
    return np.abs(data[0]) * np.finfo(float).tiny >= np.abs(data[1])


def operated(name: str, a: Pair, b: Pair, *, is_in_place: bool = False) -> Pair:
    """One of `OWN_OPERATORS`. A quotient or a power that is not finite is masked."""
    with np.errstate(all="ignore"):
        result = OPERATORS[name](a.data, b.data)
        outside = _outside(OPERATORS[name], (a.data, b.data))
    is_checked = name in ("truediv", "floordiv", "pow") and not is_in_place
    invalid = ~np.isfinite(result) if is_checked else None
    mask = union(result.shape, a.mask, b.mask, outside, invalid)
    return Pair(result if mask is None else _where(mask, a.data, result), mask)


def applied(ufunc: Any, operands: Sequence[Pair], fill: Any, **options: Any) -> Pair:
    data = [operand.data for operand in operands]
    result, outside = ufunc(*data, **options), _outside(ufunc, data)
    if outside is not None:
        outside = union(result.shape, outside, operands[0].mask if len(operands) == 1 else None)
        fill = _FILLS.get(ufunc, fill)
        result = _where(outside, fill[-1] if type(fill) is tuple else fill, result)
    return Pair(result, union(result.shape, outside, *(operand.mask for operand in operands)))


def _all_masked(a: Pair, axis: Any, keepdims: bool) -> Value:
    return None if a.mask is None else np.all(a.mask, axis, keepdims=keepdims)


def _skipping(function: Any, neutral: Any) -> Callable[..., Pair]:
    def reduction(a: Pair, axis: Any = None, *, keepdims: bool = False) -> Pair:
        data = function(a.filled(neutral), axis, keepdims=keepdims)
        return Pair(data, _all_masked(a, axis, keepdims))

    return reduction


def _running(function: Any, neutral: int) -> Callable[..., Pair]:
    def scan(a: Pair, axis: Any = None) -> Pair:
        data = function(a.filled(neutral), axis)
        return Pair(data, None if a.mask is None else a.mask.reshape(data.shape).copy())

    return scan


def _extreme(function: Any, neutral_of: Any) -> Callable[..., Pair]:
    def extreme(a: Pair, axis: Any = None, *, keepdims: bool = False) -> Pair:
        result = _skipping(function, neutral_of(a.data.dtype))(a, axis, keepdims=keepdims)
        if function in (np.argmin, np.argmax):
            return Pair(result.data)
        return Pair(result.filled(np.ma.default_fill_value(a.data.dtype)), result.mask)

    return extreme


_sum = _skipping(np.sum, False)


def _quotient(total: Pair, count: Value) -> Pair:
    if not np.ndim(total.data):  # NumPy divides plain numbers here, and so masks no NaN.
        return Pair(total.data / np.maximum(count, 1), total.mask)
    return operated("truediv", total, Pair(count))


def _mean(a: Pair, axis: Any = None, *, keepdims: bool = False) -> Pair:
    if a.mask is None:
        return Pair(np.mean(a.data, axis, keepdims=keepdims))
    return _quotient(_sum(a, axis, keepdims=keepdims), a.unmasked(axis, keepdims))


def _anom(a: Pair, axis: Any = None) -> Pair:
    return operated("sub", a, _mean(a, axis, keepdims=axis is not None))


def _var(a: Pair, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Pair:
    if a.mask is None:
        return Pair(np.var(a.data, axis, ddof=ddof, keepdims=keepdims))
    deviations = operated("sub", a, _mean(a, axis, keepdims=True))
    total = _sum(operated("mul", deviations, deviations), axis, keepdims=keepdims)
    result = operated("truediv", total, Pair(count := a.unmasked(axis, keepdims) - ddof))
    if not np.ndim(result.data):
        return result
    return Pair(result.data, _all_masked(a, axis, keepdims) | (count <= 0))


def _std(a: Pair, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Pair:
    variance = _var(a, axis, ddof=ddof, keepdims=keepdims)
    mask = union(variance.data.shape, variance.mask, ~np.isfinite(variance.data), variance.data < 0)
    return Pair(_where(mask, variance.data, root_of_squares(variance.data)), mask)


def _count(a: Pair, axis: Any = None, *, keepdims: bool = False) -> Pair:
    return Pair(a.unmasked(axis, keepdims))


def _ptp(a: Pair, axis: Any = None, *, keepdims: bool = False) -> Pair:
    ends = (METHODS[name](a, axis, keepdims=keepdims) for name in ("max", "min"))
    return operated("sub", *ends)


def median(a: Pair, axis: Any = None, *, keepdims: bool = False) -> Pair:
    has_gaps = np.any(np.isnan(a.filled(0)), axis, keepdims=keepdims)
    middle = np.nanmedian(a.filled(np.nan), axis, keepdims=keepdims)
    return Pair(_where(has_gaps, np.nan, middle), _all_masked(a, axis, keepdims))


def dot(a: Pair, b: Pair) -> Pair:
    terms = np.dot(*(as_array(~x.full_mask).astype(float) for x in (a, b)))
    return Pair(np.dot(a.filled(0), b.filled(0)), terms == 0)


METHODS: dict[str, Callable[..., Pair]] = {
    "sum": _sum,
    "prod": _skipping(np.prod, True),
    "any": _skipping(np.any, False),
    "all": _skipping(np.all, True),
    "cumsum": _running(np.cumsum, False),
    "cumprod": _running(np.cumprod, True),
    "min": _extreme(np.min, np.ma.minimum_fill_value),
    "max": _extreme(np.max, np.ma.maximum_fill_value),
    "argmin": _extreme(np.argmin, np.ma.minimum_fill_value),
    "argmax": _extreme(np.argmax, np.ma.maximum_fill_value),
    "count": _count,
    "mean": _mean,
    "anom": _anom,
    "var": _var,
    "std": _std,
    "ptp": _ptp,
}
