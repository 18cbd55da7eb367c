"""Norms of vectors and matrices. Each has a zero gradient at the origin."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from reversediff.functions.arguments import inexact
from reversediff.functions.numpy.ufuncs import for_square, root_of_squares, with_smooth_square
from reversediff.primitives.core import Shape, Value
from reversediff.primitives.elementwise import as_dtype, stop_gradient, where
from reversediff.primitives.linalg.factorisations import svd
from reversediff.primitives.reductions import keep_axes
from reversediff.primitives.registry import implements


def scaled_length(x: Value) -> Value:
    """The Euclidean norm of a vector whose squares may overflow or vanish."""
    x = inexact(x)
    largest = stop_gradient(np.max(abs(x)))
    unit = where((largest > 0) & (largest < np.inf), largest, 1)
    result = unit * root_of_squares(np.sum(np.square(x / unit)))
    kept = for_square(x)
    return with_smooth_square(result, lambda: np.sum(np.square(kept)))


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Value:
    x = inexact(x)
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    if ord is None or ord == 2:
        return root_of_squares(np.sum(np.square(x), axis, keepdims=keepdims))
    if ord == 0:
        return np.sum(as_dtype(x != 0, x.dtype), axis, keepdims=keepdims)
    if ord == 1:
        return np.sum(abs(x), axis, keepdims=keepdims)
    if abs(ord) == np.inf:
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    total = np.sum(abs(x) ** ord, axis, keepdims=keepdims)
    return where(total == 0, 0, total ** (1 / ord))


def _matrix_norm(x: Value, ord: Any, axes: Shape, keepdims: bool) -> Value:
    if ord in (None, "fro", "f"):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    matrices = np.moveaxis(x, axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        # Singular values are never negative, but `abs` gives a zero one no slope.
        sizes = abs(svd(matrices)[1])
    elif ord in (1, -1, np.inf, -np.inf):
        sizes = np.sum(abs(matrices), axis=-2 if abs(ord) == 1 else -1)
    else:
        raise ValueError("Invalid norm order for matrices.")
    result = (np.sum if ord == "nuc" else np.max if ord > 0 else np.min)(sizes, axis=-1)
    return keep_axes(result, x.shape, axes) if keepdims else result


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Value:
    x = inexact(x)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    return _matrix_norm(x, ord, axes, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Value:
    return norm(x, ord, (-2, -1), keepdims)
