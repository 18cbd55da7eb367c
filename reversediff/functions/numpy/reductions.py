"""Totals, products and extremes, whole or running."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from reversediff.functions.arguments import with_axis, with_length
from reversediff.functions.numpy.joining import concatenate
from reversediff.functions.numpy.selecting import as_mask
from reversediff.functions.numpy.shaping import broadcast_to, fresh, moveaxis
from reversediff.operands.coercion import as_array
from reversediff.primitives import elementwise, products
from reversediff.primitives.core import INDEX, Primitive, Shape, Value, filled
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.reductions import (
    Reduction,
    cumsum,
    keep_axes,
    reduce_max,
    reduce_min,
    reduce_sum,
)
from reversediff.primitives.registry import implements

Combine = Callable[[Value, Value], Value]


def axes_of(a: Value, axis: Any) -> Shape:
    # NumPy lets a scalar be reduced along the first or last axis, which it lacks.
    ndim = len(a.shape)
    if axis is None or (not ndim and axis in (0, -1)):
        return tuple(range(ndim))
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


def reduced(primitive: Primitive, a: Value, axis: Any, keepdims: bool) -> Value:
    axes = axes_of(a, axis)
    result = primitive(a, axes=axes) if axes else fresh(a)
    return keep_axes(result, a.shape, axes) if keepdims else result


def for_totals(a: Any, dtype: Any) -> Value:
    """`a` in the dtype that NumPy would accumulate it in."""
    a = as_array(a)
    if dtype is not None:
        return a.astype(dtype, copy=False)
    kind = a.dtype.kind
    return a if kind == "f" else as_dtype(a, np.dtype(np.uint64) if kind == "u" else INDEX)


def in_dtype_of(a: Value, value: Any) -> Value:
    return as_dtype(as_array(value), a.dtype)


def masked(a: Value, mask: Any, neutral: Any) -> Value:
    """`a` with `neutral` in place of the elements that a `where=` argument leaves out."""
    if mask is True:
        return a
    return elementwise.where(broadcast_to(as_mask(mask), a.shape), a, in_dtype_of(a, neutral))


def along_first_axis(a: Value, axis: Any) -> Value:
    """`a` with the given axes merged into a first one."""
    axes = axes_of(a, axis)
    others = [axis for axis in range(a.ndim) if axis not in axes]
    length = math.prod(a.shape[axis] for axis in axes)
    return a.transpose([*axes, *others]).reshape(length, *(a.shape[axis] for axis in others))


def led_by(initial: Any, rows: Value) -> Value:
    """`rows` after a first one that holds a reduction's `initial=`."""
    return concatenate([broadcast_to(in_dtype_of(rows, initial), (1, *rows.shape[1:])), rows])


def fold(combine: Combine, rows: Value) -> Value:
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


def scan(combine: Combine, a: Value, axis: int) -> Value:
    """The running results of an associative operation, each pass doubling how far they reach."""
    rows, reach = moveaxis(a, axis, 0), 1
    while reach < rows.shape[0]:
        rows = concatenate([rows[:reach], combine(rows[:-reach], rows[reach:])])
        reach *= 2
    return moveaxis(rows, 0, axis).copy()


@implements(np.sum)
def sum_(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Value:
    total = reduced(reduce_sum, masked(for_totals(a, dtype), where, 0), axis, keepdims)
    return total if initial is None else total + in_dtype_of(total, initial)


@implements(np.prod)
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Value:
    a = masked(for_totals(a, dtype), where, 1)
    rows = along_first_axis(a, axis)
    if initial is not None:
        rows = led_by(initial, rows)
    result = (
        products.product(rows, axes=(0,)) if rows.size else np.ones(rows.shape[1:], a.dtype)[()]
    )
    return keep_axes(result, a.shape, axes_of(a, axis)) if keepdims else result


def _extreme(primitive: Reduction) -> Callable[..., Value]:
    def extreme(
        a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Value:
        a = as_array(a)
        if initial is None:
            if where is not True:
                raise ValueError(f"{primitive.name} has no identity, so where= needs initial=")
            return reduced(primitive, a, axis, keepdims)
        rows = along_first_axis(masked(a, where, initial), axis)
        result = primitive(led_by(initial, rows), axes=(0,))
        return keep_axes(result, a.shape, axes_of(a, axis)) if keepdims else result

    return extreme


max_ = implements(np.max, np.amax)(_extreme(reduce_max))
min_ = implements(np.min, np.amin)(_extreme(reduce_min))


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
    a = as_array(a)
    return max_(a, axis, keepdims=keepdims) - min_(a, axis, keepdims=keepdims)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
    return sum_(as_mask(a), axis, keepdims=keepdims)


@implements(np.any)
def any_(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Value:
    return sum_(as_mask(a), axis, keepdims=keepdims, where=where) > 0


@implements(np.all)
def all_(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Value:
    return sum_(~as_mask(a), axis, keepdims=keepdims, where=where) == 0


def _position_of(extreme: Primitive) -> Callable[..., Value]:
    def position(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Value:
        a = as_array(a)
        rows = along_first_axis(a, axis)
        length = rows.shape[0]
        winners = (rows == extreme(rows, axes=(0,))) | (rows != rows)
        order = np.arange(length).reshape((length,) + (1,) * (rows.ndim - 1))
        first = reduce_min(elementwise.where(winners, order, length - 1), axes=(0,))
        return keep_axes(first, a.shape, axes_of(a, axis)) if keepdims else first

    return position


implements(np.argmax)(_position_of(reduce_max))
implements(np.argmin)(_position_of(reduce_min))


@implements(np.cumsum)
def cumsum_(a: Any, axis: int | None = None, dtype: Any = None) -> Value:
    a, axis = with_axis(for_totals(a, dtype), axis)
    return cumsum(a, axis=axis)


@implements(np.cumprod)
def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Value:
    a, axis = with_axis(for_totals(a, dtype), axis)
    return products.cumprod(a, axis=axis) if a.size else fresh(a)


def _cumulative(accumulate: Callable[..., Value], identity: int) -> Callable[..., Value]:
    def cumulative(
        x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
    ) -> Value:
        if axis is None and np.ndim(x) > 1:
            raise ValueError("an array with several axes needs axis=")
        x, axis = with_axis(x, axis)
        result = accumulate(x, axis, dtype)
        if not include_initial:
            return result
        first = filled(with_length(x.shape, axis, 1), identity, result.dtype)
        return concatenate([first, result], axis)

    return cumulative


implements(np.cumulative_sum)(_cumulative(cumsum_, 0))
implements(np.cumulative_prod)(_cumulative(cumprod, 1))
