"""Sorting, searching and sets. Orders are data, so a replay follows them with no guard."""

from typing import Any

import numpy as np

from reversediff.functions.arguments import as_indices, with_axis
from reversediff.functions.numpy.joining import concatenate
from reversediff.functions.numpy.selecting import take, take_along_axis
from reversediff.operands.coercion import as_array, promoted
from reversediff.operands.indexing import flat_nonzero
from reversediff.primitives.core import INDEX, Value, filled
from reversediff.primitives.elementwise import as_dtype, where
from reversediff.primitives.movement import gather
from reversediff.primitives.reductions import argsort
from reversediff.primitives.registry import implements, unsupported

# Up to this many comparisons, making them all is cheaper than the steps of a binary search.
_FEW_COMPARISONS = 256


@implements(np.argsort)
def argsort_(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Value:
    # Every kind allows the stable order, so NumPy need only check that it is one.
    np.argsort((), kind=kind, stable=stable)
    a, axis = with_axis(a, axis)
    return argsort(a, axis=axis)


@implements(np.sort)
def sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Value:
    a, axis = with_axis(a, axis)
    return take_along_axis(a, argsort_(a, axis, kind, stable=stable), axis)


@implements(np.argpartition)
def argpartition(a: Any, kth: Any, axis: int | None = -1, kind: Any = "introselect") -> Value:
    # A sorted array is partitioned at every place, so NumPy need only check the kind.
    np.argpartition([0], 0, kind=kind)
    a, axis = with_axis(a, axis)
    kth, length = as_indices(kth), a.shape[axis]
    if a.size and np.any((kth < -length) | (kth >= length)):
        raise ValueError(f"kth is out of bounds for an axis with size {length}")
    return argsort(a, axis=axis)


@implements(np.partition)
def partition(a: Any, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Value:
    a, axis = with_axis(a, axis)
    return take_along_axis(a, argpartition(a, kth, axis, kind), axis)


@implements(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> Value:
    first, *others = map(as_array, keys)
    order = argsort_(first, axis)
    for key in others:
        order = take_along_axis(order, argsort_(take_along_axis(key, order, axis), axis), axis)
    return order


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Value:
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    a, v = promoted((a, v))
    if a.ndim != 1:
        raise ValueError(f"expected one sorted axis, got shape {a.shape}")
    a = a if sorter is None else take(a, sorter)

    def precedes(entry: Value, value: Value) -> Value:
        # NaN sorts after everything else.
        if side == "left":
            return ~(entry >= value) & (entry == entry)
        return (entry <= value) | (value != value)

    if a.size <= 2 or a.size * v.size <= _FEW_COMPARISONS:
        return np.sum(precedes(a.reshape(a.shape + (1,) * v.ndim), v), 0)
    # The answer lies in `[low, low + length]`, and the lengths do not depend on the values.
    low, length = filled(v.shape, 0, INDEX), a.size
    while length > 1:
        middle = low + length // 2
        low = where(precedes(gather(a, middle), v), middle, low)
        length -= length // 2
    return low + as_dtype(precedes(gather(a, low), v), INDEX)


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Value:
    bins, side = as_array(bins), "left" if right else "right"
    if np.all(bins[1:] >= bins[:-1]):
        return searchsorted(bins, x, side)
    if np.all(bins[1:] <= bins[:-1]):
        return bins.size - searchsorted(bins[::-1], x, side)
    raise ValueError("bins must be monotonically increasing or decreasing")


@implements(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Value:
    a = as_array(ar)
    if axis is not None and (a.ndim, axis) not in ((1, 0), (1, -1)):
        raise unsupported("numpy.unique", "axis= is honoured only for a vector")
    order = argsort_(a, None)
    ordered = take(a, order)
    earlier, later = ordered[:-1], ordered[1:]
    differs = (earlier != later) & (earlier == earlier) if equal_nan else earlier != later
    is_new = concatenate([np.ones(min(a.size, 1), bool), differs])
    starts = flat_nonzero(is_new)
    results = [take(ordered, starts)]
    if return_index:
        results.append(take(order, starts))
    if return_inverse:
        results.append(take(np.cumsum(is_new) - 1, argsort_(order)).reshape(a.shape))
    if return_counts:
        results.append(np.diff(starts, append=a.size))
    return tuple(results) if len(results) > 1 else results[0]


def _unique_with(function: Any, *extras: bool) -> None:
    named = type(function(np.zeros(0)))
    implements(function)(lambda x: named(*unique(x, *extras, equal_nan=False)))


implements(np.unique_values)(lambda x: unique(x, equal_nan=False))
_unique_with(np.unique_all, True, True, True)
_unique_with(np.unique_inverse, False, True, False)
_unique_with(np.unique_counts, False, False, True)


@implements(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Value:
    element, candidates = as_array(element), sort(test_elements, None)
    if not candidates.size:
        return np.full(element.shape, bool(invert))
    nearest = take(candidates, searchsorted(candidates, element), mode="clip")
    return nearest != element if invert else nearest == element


@implements(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Value:
    return unique(concatenate([ar1, ar2], None))


@implements(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any) -> Value:
    values = unique(ar1)
    return take(values, flat_nonzero(isin(values, ar2, invert=True)))


@implements(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any) -> Value:
    ar1, ar2 = promoted((ar1, ar2))
    values = unique(ar1)
    return take(values, flat_nonzero(isin(values, ar2)))
