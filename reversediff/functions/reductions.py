"""Sums, extremes and the statistics built on them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from reversediff.primitives.coercion import as_array
from reversediff.primitives.core import INDEX, Primitive, Shape, Value
from reversediff.primitives.elementwise import as_dtype, where
from reversediff.primitives.reductions import (
    argsort,
    cumsum,
    keep_axes,
    reduce_max,
    reduce_min,
    reduce_sum,
)
from reversediff.primitives.registry import implements


def axes_of(a: Value, axis: Any) -> Shape:
    return tuple(range(a.ndim) if axis is None else sorted(normalize_axis_tuple(axis, a.ndim)))


def reduced(primitive: Primitive, a: Value, axis: Any, keepdims: bool) -> Value:
    axes = axes_of(a, axis)
    result = primitive(a, axes=axes) if axes else a.copy()
    return keep_axes(result, a.shape, axes) if keepdims else result


def for_totals(a: Any, dtype: Any) -> Value:
    """`a` in the dtype that NumPy would accumulate it in."""
    a = as_array(a)
    return as_dtype(a, np.dtype(dtype or (INDEX if a.dtype.kind in "ib" else a.dtype)))


@implements(np.sum)
def sum_(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
    return reduced(reduce_sum, for_totals(a, dtype), axis, keepdims)


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
    a = as_array(a)
    count = math.prod(a.shape[axis] for axis in axes_of(a, axis))
    return sum_(a, axis, dtype, keepdims=keepdims) / count


@implements(np.max, np.amax)
def max_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
    return reduced(reduce_max, as_array(a), axis, keepdims)


@implements(np.min, np.amin)
def min_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
    return reduced(reduce_min, as_array(a), axis, keepdims)


@implements(np.any)
def any_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
    return sum_(as_array(a).astype(bool, copy=False), axis, keepdims=keepdims) > 0


@implements(np.all)
def all_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
    return sum_(~as_array(a).astype(bool, copy=False), axis, keepdims=keepdims) == 0


def along_first_axis(a: Value, axis: Any) -> Value:
    """`a` with the given axes merged into a first one."""
    axes = axes_of(a, axis)
    others = [axis for axis in range(a.ndim) if axis not in axes]
    length = math.prod(a.shape[axis] for axis in axes)
    return a.transpose([*axes, *others]).reshape(length, *(a.shape[axis] for axis in others))


def fold(combine: Callable[[Value, Value], Value], rows: Value) -> Value:
    """Reduce a non-empty first axis by halving it, in a logarithmic number of instructions."""
    spare = []
    while (length := rows.shape[0]) > 1:
        if length % 2:
            spare.append(rows[-1])
        rows = combine(rows[: length // 2], rows[length // 2 : length // 2 * 2])
    result = rows[0].copy()
    for row in spare:
        result = combine(result, row)
    return result


@implements(np.prod)
def prod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
    # Products of pairs need no division, so zeros are differentiated like any other factor.
    a = for_totals(a, dtype)
    rows = along_first_axis(a, axis)
    result = fold(np.multiply, rows) if rows.shape[0] else np.ones(rows.shape[1:], a.dtype)[()]
    return keep_axes(result, a.shape, axes_of(a, axis)) if keepdims else result


def _position_of(extreme: Primitive) -> Callable[..., Value]:
    def position(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Value:
        a = as_array(a)
        rows = along_first_axis(a, axis)
        length = rows.shape[0]
        winners = (rows == extreme(rows, axes=(0,))) | (rows != rows)
        order = np.arange(length).reshape((length,) + (1,) * (rows.ndim - 1))
        first = reduce_min(where(winners, order, length - 1), axes=(0,))
        return keep_axes(first, a.shape, axes_of(a, axis)) if keepdims else first

    return position


implements(np.argmax)(_position_of(reduce_max))
implements(np.argmin)(_position_of(reduce_min))


@implements(np.cumsum)
def cumsum_(a: Any, axis: int | None = None, dtype: Any = None) -> Value:
    a = for_totals(a, dtype)
    a = a.reshape(-1) if axis is None else a
    return cumsum(a, axis=normalize_axis_index(axis or 0, a.ndim))


@implements(np.argsort)
def argsort_(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Value:
    # Every kind allows the stable order.
    a = as_array(a).reshape(-1) if axis is None else as_array(a)
    return argsort(a, axis=normalize_axis_index(axis or 0, a.ndim))


@implements(np.sort)
def sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Value:
    a = as_array(a).reshape(-1) if axis is None else as_array(a)
    return np.take_along_axis(a, argsort_(a, axis or 0), axis or 0)
