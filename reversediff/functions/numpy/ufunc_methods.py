"""What every ufunc can do beyond being called: reduce, accumulate, outer and at."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from reversediff.functions.arguments import as_indices, known
from reversediff.functions.numpy.joining import stack
from reversediff.functions.numpy.missing import nanmax, nanmin
from reversediff.functions.numpy.reductions import (
    along_first_axis,
    axes_of,
    cumprod,
    cumsum_,
    fold,
    in_dtype_of,
    led_by,
    masked,
    max_,
    min_,
    prod,
    scan,
    sum_,
)
from reversediff.functions.numpy.shaping import broadcast_to, fresh, index, moveaxis
from reversediff.operands.coercion import as_array
from reversediff.operands.indexing import View, locate
from reversediff.primitives.core import Value, filled
from reversediff.primitives.movement import scatter_add
from reversediff.primitives.reductions import keep_axes
from reversediff.primitives.registry import implements, unsupported
from reversediff.tracked.array import TrackedArray

_REDUCTIONS: dict[np.ufunc, Callable[..., Value]] = {
    np.maximum: max_,
    np.minimum: min_,
    np.fmax: nanmax,
    np.fmin: nanmin,
}
_TOTALS: dict[np.ufunc, Callable[..., Value]] = {np.add: sum_, np.multiply: prod}


def _is_reorderable(ufunc: np.ufunc) -> bool:
    """Of NumPy's ufuncs, those with an identity are associative and commutative."""
    return ufunc.identity is not None or ufunc in _REDUCTIONS


def _in_working_dtype(ufunc: np.ufunc, array: Any, dtype: Any) -> Value:
    a = as_array(array)
    return a.astype(ufunc.reduce(np.ones(1, a.dtype), dtype=dtype).dtype, copy=False)


@implements(np.ufunc.reduce)
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Value:
    a = _in_working_dtype(ufunc, array, dtype)
    options = {"keepdims": keepdims, "initial": initial, "where": where}
    if ufunc in _TOTALS:
        return _TOTALS[ufunc](a, axis, a.dtype, **options)
    if ufunc in _REDUCTIONS:
        return _REDUCTIONS[ufunc](a, axis, **options)
    axes, is_reorderable = axes_of(a, axis), _is_reorderable(ufunc)
    if not is_reorderable and len(axes) > 1:
        raise ValueError(f"{ufunc.__name__} depends on the order, so it reduces only one axis")
    if not is_reorderable and where is not True:
        raise unsupported(f"numpy.{ufunc.__name__}.reduce", "where= is not honoured")
    rows = along_first_axis(masked(a, where, ufunc.identity), axis)
    # Even one element meets the identity, which in `hypot` takes its sign away.
    if initial is None and rows.shape[0] <= (ufunc.identity is not None):
        initial = ufunc.reduce(np.empty(0, a.dtype))
    if initial is not None:
        rows = led_by(initial, rows)
    result = fold(ufunc, rows) if is_reorderable else fresh(functools.reduce(ufunc, rows))
    return keep_axes(result, a.shape, axes) if keepdims else result


@implements(np.ufunc.accumulate)
def accumulate(ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None) -> Value:
    a = _in_working_dtype(ufunc, array, dtype)
    if not a.ndim:
        raise TypeError("cannot accumulate on a scalar")
    axis = normalize_axis_index(axis, a.ndim)
    if ufunc is np.add:
        return cumsum_(a, axis, a.dtype)
    if ufunc is np.multiply:
        return cumprod(a, axis, a.dtype)
    if _is_reorderable(ufunc) or not a.size:
        return scan(ufunc, a, axis)
    return stack(list(itertools.accumulate(moveaxis(a, axis, 0), ufunc)), axis)


@implements(np.ufunc.reduceat)
def reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Value:
    rows = moveaxis(_in_working_dtype(ufunc, array, dtype), axis, 0)
    starts = known(as_indices(indices))
    if ((starts < 0) | (starts >= len(rows))).any():
        raise IndexError(f"an index is out of bounds for an axis with size {len(rows)}")
    # A segment that would be empty stands for its first element.
    lengths = np.maximum(np.diff(starts, append=len(rows)), 1)
    if ufunc is not np.add and starts.size:
        segments = (rows[start : start + n] for start, n in zip(starts, lengths, strict=True))
        return stack([reduce(ufunc, segment, 0, rows.dtype) for segment in segments], axis)
    owners = np.repeat(np.arange(starts.size), lengths)
    members = np.arange(owners.size) + (starts - np.cumsum(lengths) + lengths)[owners]
    totals = filled((starts.size, *rows.shape[1:]), 0, rows.dtype)
    positions = np.arange(totals.size).reshape(totals.shape)[owners]
    return moveaxis(scatter_add(totals, positions, rows[members]), 0, axis).copy()


@implements(np.ufunc.outer)
def outer(ufunc: np.ufunc, a: Any, b: Any, /, *, dtype: Any = None) -> Value:
    a, b = as_array(a), as_array(b)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b, dtype=dtype)


@implements(np.ufunc.at)
def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    operands = [] if b is None else [as_array(b)]
    is_sum = ufunc in (np.add, np.subtract) and np.can_cast(operands[0].dtype, a.dtype, "same_kind")
    if is_sum and type(a) is TrackedArray:
        found = locate(a._layout, indices)
        if not isinstance(found, View):
            a._check_writeable()
            values = in_dtype_of(a, operands[0])
            a._update_at(scatter_add, found, values if ufunc is np.add else -values)
            return
    positions = known(index(np.arange(a.size).reshape(a.shape), indices))
    operands = [broadcast_to(operand, positions.shape).reshape(-1) for operand in operands]
    positions = positions.reshape(-1)
    # Each round applies the earliest of the updates that each element still awaits.
    waiting = np.arange(positions.size)
    while waiting.size:
        targets, earliest = np.unique(positions[waiting], return_index=True)
        updated = ufunc(a.flat[targets], *(operand[waiting[earliest]] for operand in operands))
        a.flat[targets] = updated
        waiting = np.delete(waiting, earliest)
