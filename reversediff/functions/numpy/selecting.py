"""Picking elements by position or by condition."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reversediff.functions.arguments import as_indices, with_axis
from reversediff.functions.numpy.joining import stack
from reversediff.functions.numpy.shaping import along, broadcast_arrays, fresh, index
from reversediff.operands.coercion import as_array, checked_operand
from reversediff.operands.indexing import flat_nonzero
from reversediff.operands.operand import as_order, as_shape
from reversediff.primitives.core import BOOL, INDEX, Shape, Value
from reversediff.primitives.elementwise import as_dtype, where
from reversediff.primitives.layout import c_strides
from reversediff.primitives.registry import implements, unsupported


def as_mask(condition: Any) -> Value:
    condition = as_array(condition)
    return condition if condition.dtype == BOOL else condition != 0


def within(indices: Any, length: int, mode: str) -> Value:
    """Indices brought into range as `mode` says. With "raise", indexing will check them."""
    indices = as_indices(indices)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode == "clip":
        return np.clip(indices, 0, length - 1)
    return indices % length if mode == "wrap" else indices


def _require_in_range(indices: Value, length: int) -> None:
    if np.any((indices < 0) | (indices >= length)):
        raise ValueError(f"an index is negative, or not below {length}")


@implements(np.where)
def where_(condition: Any, x: Any = None, y: Any = None, /) -> Value:
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ValueError("either both or neither of x and y should be given")
    return where(as_mask(condition), checked_operand(x), checked_operand(y))


@implements(np.select)
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Value:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select needs as many choices as conditions, and at least one")
    result, choices = checked_operand(default), [checked_operand(choice) for choice in choicelist]
    dtype = np.result_type(*(getattr(x, "dtype", x) for x in (result, *choices)))
    result = as_dtype(as_array(result), dtype)
    for condition, choice in zip(reversed(list(condlist)), reversed(choices), strict=True):
        if (condition := as_array(condition)).dtype != BOOL:
            raise TypeError(f"the conditions must be boolean, not {condition.dtype}")
        result = where(condition, choice, result)
    return result


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Value:
    a, axis = with_axis(a, axis)
    if 0 in a.shape[:axis]:
        # With no row to take from, NumPy checks no index.
        return a.reshape(np.take(np.empty(a.shape), np.zeros(np.shape(indices), int), axis).shape)
    return fresh(index(a, along(axis, within(indices, a.shape[axis], mode))))


def key_along_axis(shape: Shape, indices: Any, axis: int) -> tuple[Value, ...]:
    """The index that takes `indices` along one axis and keeps its place along the others."""
    if (indices := as_array(indices)).ndim != len(shape):
        raise ValueError("the indices and the array must have the same number of axes")
    key: list[Any] = list(np.indices(shape, sparse=True))
    key[axis] = indices
    return tuple(key)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Value:
    arr, axis = with_axis(arr, axis)
    return index(arr, key_along_axis(arr.shape, indices, axis))


@implements(np.choose)
def choose(a: Any, choices: Any, *, mode: str = "raise") -> Value:
    which = within(a, len(choices), mode)
    if mode == "raise":
        _require_in_range(which, len(choices))
    which, *options = broadcast_arrays(which, *choices)
    return fresh(index(stack(options), (which, *np.indices(which.shape, sparse=True))))


@implements(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None) -> Value:
    if (mask := as_mask(condition)).ndim != 1:
        raise ValueError("the condition must have one axis")
    return take(a, flat_nonzero(mask), axis)


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Value:
    return flat_nonzero(as_mask(a))


def _coordinates(flat: Value, shape: Shape) -> tuple[Value, ...]:
    if len(shape) == 1:
        return (flat,)
    pairs = zip(c_strides(shape), shape, strict=True)
    return tuple(flat // stride % length for stride, length in pairs)


@implements(np.nonzero)
def nonzero(a: Any) -> tuple[Value, ...]:
    if not (a := as_array(a)).ndim:
        raise ValueError("nonzero needs an array with at least one axis")
    return _coordinates(flatnonzero(a), a.shape)


implements(np.extract)(lambda condition, arr: take(arr, flatnonzero(condition)))
implements(np.argwhere)(lambda a: stack(nonzero(np.atleast_1d(a)), 1)[:, : np.ndim(a)])


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Value, ...]:
    flat, shape = fresh(as_indices(indices)), as_shape(shape)
    _require_in_range(flat, int(np.prod(shape)))
    if as_order(order) == "F":
        return _coordinates(flat, shape[::-1])[::-1]
    return _coordinates(flat, shape)


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise") -> Value:
    flat: Value = INDEX.type(0)
    for indices, length in zip(multi_index, as_shape(dims), strict=True):
        indices = within(indices, length, mode)
        if mode == "raise":
            _require_in_range(indices, length)
        flat = flat * length + indices
    return flat


@implements(np.ix_)
def ix_(*args: Any) -> tuple[Value, ...]:
    arrays = [as_array(sequence) for sequence in args]
    if any(a.ndim != 1 for a in arrays):
        raise ValueError("each index must have one axis")
    arrays = [flat_nonzero(a) if a.dtype == BOOL or not a.size else a for a in arrays]
    return tuple(np.meshgrid(*arrays, indexing="ij", sparse=True, copy=False))


@implements(np.trim_zeros)
def trim_zeros(filt: Any, trim: Any = "fb") -> Value:
    if (a := as_array(filt)).ndim != 1:
        raise unsupported("numpy.trim_zeros", "the array must have one axis")
    np.trim_zeros(np.zeros(1), trim)  # NumPy checks the letters.
    seen = np.cumsum(a != 0)
    if not a.size or not seen[-1]:
        return filt[:0]
    start = int(np.sum(seen == 0)) if "f" in trim.lower() else 0
    stop = int(np.sum(seen < seen[-1])) + 1 if "b" in trim.lower() else None
    return filt[start:stop]
