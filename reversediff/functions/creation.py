"""Making arrays. During a recording they come out blank, ready to receive tracked values."""

from typing import Any

import numpy as np

from reversediff.primitives.coercion import as_array
from reversediff.primitives.core import Traced, Value
from reversediff.primitives.operand import as_shape
from reversediff.primitives.registry import implements
from reversediff.tracked.array import TrackedArray, as_tracked_array
from reversediff.tracked.base import Tracked, snapshot


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Value:
    a = as_array(a)
    shape = a.shape if shape is None else as_shape(shape)
    contents = np.broadcast_to(as_array(fill_value).astype(dtype or a.dtype), shape)
    is_recording = isinstance(a, Tracked) or isinstance(contents, Tracked)
    return as_tracked_array(snapshot(contents)) if is_recording else contents


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Value:
    return full_like(a, 0, dtype, shape=shape)


@implements(np.ones_like)
def ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Value:
    return full_like(a, 1, dtype, shape=shape)


@implements(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None) -> Value:
    array = as_array(a)
    array = array if dtype is None else array.astype(dtype, copy=False)
    is_scalar = isinstance(array, Traced) and not isinstance(array, TrackedArray)
    return as_tracked_array(snapshot(array)) if is_scalar and isinstance(array, Tracked) else array


@implements(np.array)
def array(object: Any, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0) -> Value:
    result = asarray(object, dtype)
    result = result.copy() if copy and result is object else result
    padding = (1,) * (ndmin - result.ndim)
    return result.reshape(padding + result.shape) if padding else result


@implements(np.copy)
def copy(a: Any) -> Value:
    return array(a)
