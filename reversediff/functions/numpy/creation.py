"""Making arrays out of tracked values, or in their likeness."""

from collections.abc import Iterator
from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from reversediff.functions.arguments import finite
from reversediff.functions.numpy.joining import with_ndim
from reversediff.operands.coercion import as_array, require_real
from reversediff.operands.operand import as_order, as_shape
from reversediff.primitives.core import Value
from reversediff.primitives.registry import IMPLEMENTATIONS, implements, unsupported
from reversediff.tracked.array import TrackedArray, as_tracked_array
from reversediff.tracked.base import Tracked, snapshot
from reversediff.tracked.real import TrackedReal


def _check_device(device: str | None) -> None:
    if device not in (None, "cpu"):
        raise ValueError(f'the only device is "cpu", not {device!r}')


@implements(np.full)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: str | None = None
) -> Value:
    _check_device(device)
    require_real(dtype)
    fill = as_array(fill_value)
    contents = np.broadcast_to(fill if dtype is None else fill.astype(dtype), as_shape(shape))
    return as_tracked_array(snapshot(contents))._in_order(order)


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: str | None = None,
) -> Value:
    require_real(dtype)
    a, fill = as_array(a), as_array(fill_value)
    shape = a.shape if shape is None else as_shape(shape)
    dtype = np.dtype(a.dtype if dtype is None else dtype)
    if dtype.kind not in "fiub" and not isinstance(fill, Tracked):
        return np.full(shape, fill, dtype)
    if isinstance(a, Tracked) or isinstance(fill, Tracked):
        result = full(shape, fill, dtype, order, device=device)
        return _in_order_of(a, result) if as_order(order) in ("K", "A") else result
    return np.broadcast_to(fill.astype(dtype), shape)


def _in_order_of(a: Value, result: Value) -> Value:
    if type(a) is not TrackedArray or a.ndim < 2 or a.ndim != result.ndim:
        return result
    if a._storage.has_unknown_order:
        result._storage.keep_unknown_order()
        return result
    axes = np.argsort([-abs(step) for step in a._layout.strides], kind="stable")
    is_usual = 0 in a._layout.strides or (axes[1:] > axes[:-1]).all()
    return result if is_usual else result.transpose(axes).copy().transpose(np.argsort(axes))


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Any, *args: Any, **options: Any) -> Value:
    return full_like(a, 0, *args, **options)


@implements(np.ones_like)
def ones_like(a: Any, *args: Any, **options: Any) -> Value:
    return full_like(a, 1, *args, **options)


@implements(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Value:
    if dtype is not None and np.dtype(dtype).hasobject and isinstance(object, list | tuple):
        return np.array(object, dtype, order=order, ndmin=ndmin)
    if isinstance(copy, Enum):  # SciPy's array API layer passes NumPy's private `_CopyMode`.
        copy = {"ALWAYS": True, "NEVER": False}.get(copy.name)
    require_real(dtype)
    source = result = as_array(object)
    if dtype is not None:
        result = result.astype(dtype, copy=False)
    if isinstance(result, Tracked) and type(result) is not TrackedArray:
        result = as_tracked_array(snapshot(result))
    if copy and result is source and not isinstance(object, list | tuple):
        result = result.copy(order or "K")
    elif type(result) is TrackedArray:
        result = result._in_order(order)
    if copy is False and result is not object:
        raise ValueError("unable to avoid a copy while creating an array as requested")
    return with_ndim(result, ndmin)


@implements(np.asarray, np.asanyarray)
def asarray(
    a: Any,
    dtype: Any = None,
    order: str | None = None,
    *,
    device: str | None = None,
    copy: bool | None = None,
) -> Value:
    _check_device(device)
    return array(a, dtype, copy=copy, order=order)


@implements(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: Any = None, order: str | None = None) -> Value:
    return finite(asarray(a, dtype, order))


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Value:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> Value:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.copy)
def copy(a: Any, order: str = "K", subok: bool = False) -> Value:
    return array(a, order=order)


@implements(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: int = -1) -> Value:
    if len(iter) < count:
        raise ValueError(f"iterator too short: expected {count} but it had only {len(iter)} items")
    return array(list(iter)[: count if count >= 0 else None], dtype)


@implements(np.ndenumerate)
def ndenumerate(arr: Any) -> Iterator[tuple[Any, Value]]:
    array = asarray(arr)
    return zip(np.ndindex(array.shape), array.flat, strict=True)


@implements(np.nditer)
def nditer(op: Any, flags: Any = None) -> Any:
    if type(op) is np.ndarray:  # It holds tracked values as objects.
        return np.nditer(op, flags)
    if flags and set(flags) - {"refs_ok", "zerosize_ok"}:
        raise unsupported("numpy.nditer", f"flags={flags}")
    array = None if isinstance(op, list | tuple) else asarray(op)
    if array is None or not array._layout.is_contiguous or array._storage.has_unknown_order:
        raise unsupported("numpy.nditer", "its order depends on the layout in memory")
    return iter(array.flat)


def _converted(kind: type, x: Any) -> Value:
    result = as_array(x).astype(kind, copy=False)
    if type(result) is TrackedReal:
        # A new object, so that it no longer passes for a Python float.
        return TrackedReal(result.tape, result.reference, result.primal)
    return result if result.shape else result[()]


for _kind in (np.float64, np.float32, np.int64, np.int32, np.bool_):
    IMPLEMENTATIONS[_kind] = partial(_converted, _kind)
