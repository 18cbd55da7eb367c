"""Reading the arguments that many of NumPy's functions have in common."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from reversediff.operands.coercion import as_array, require_real
from reversediff.primitives.core import FLOAT, INDEX, Shape, Value, is_float
from reversediff.primitives.elementwise import as_dtype
from reversediff.tracked.base import plain_value
from reversediff.tracked.real import TrackedReal


def inexact(a: Any) -> Value:
    """`a` as floats: its own kind if it has one, otherwise float64."""
    a = as_array(a)
    return a if is_float(a) else as_dtype(a, FLOAT)


def as_doubles(a: Any) -> Value:
    return as_dtype(as_array(a), FLOAT)


def finite(a: Value) -> Value:
    """A real or complex array, checked as `check_finite` does."""
    if not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")
    return a


def as_indices(indices: Any) -> Value:
    indices = as_array(indices)
    if indices.size and is_float(indices):
        raise TypeError(f"expected integers, got {indices.dtype}")
    return as_dtype(indices, INDEX)


def known(setting: Any) -> Any:
    """The plain value of an argument that decides a shape. If it was tracked, this guards it."""
    setting = as_array(setting)
    return np.asarray(
        plain_value(setting, "array") if isinstance(setting, TrackedReal) else setting
    )


def ghost(a: Value) -> Any:
    """A plain array with the shape and dtype of `a`, on which NumPy can answer for both."""
    return np.broadcast_to(a.dtype.type(0), a.shape)


def with_axis(a: Any, axis: int | None) -> tuple[Value, int]:
    """An array and a non-negative axis, where no axis means the flattened array."""
    a = as_array(a)
    a = a.reshape(-1) if axis is None or not a.ndim else a
    return a, normalize_axis_index(axis or 0, a.ndim)


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    """`shape` with another length along one non-negative axis."""
    return (*shape[:axis], length, *shape[axis + 1 :])


def cast(a: Value, dtype: Any, casting: Any) -> Value:
    """`a` in `dtype`, if one is given and the `casting` rule allows it."""
    require_real(dtype := a.dtype if dtype is None else dtype)
    if not np.can_cast(a.dtype, dtype, casting):
        raise TypeError(f"cannot cast from {a.dtype} to {np.dtype(dtype)} by the rule {casting!r}")
    return a if a.dtype == dtype else a.astype(dtype)
