"""Parts of a stack of matrices, at positions that are known only at run time."""

import math

import numpy as np

from reversediff.primitives.composite import nonzero
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.layout import c_strides
from reversediff.primitives.movement import gather, window


def at(x: Value, k: Value, axis: int) -> Value:
    """`x.take(k, axis)`, for a `k` that is sure to be in range."""
    shape, strides = list(x.shape), list(c_strides(x.shape))
    shape.pop(axis)
    step = strides.pop(axis)
    return window(x, k * step, shape=tuple(shape), strides=tuple(strides))


def reordered(x: Value, order: Value) -> Value:
    """Each vector along the last axis, in its own order or in one that they share."""
    return gather(x, _starts(x, 1) + order)


def with_rows(a: Value, order: Value) -> Value:
    """Likewise for the rows of each matrix."""
    width = a.shape[-1]
    return gather(a, (_starts(a, 2) + order * width)[..., None] + np.arange(width))


def _starts(x: Value, axes: int) -> Value:
    stack = x.shape[:-axes]
    return np.arange(math.prod(stack)).reshape(*stack, 1) * math.prod(x.shape[-axes:])


def diagonal(a: Value) -> Value:
    return np.diagonal(a, 0, -2, -1)


def outer(column: Value, row: Value) -> Value:
    return column[..., :, None] * row[..., None, :]


def place_of_largest(sizes: Value) -> Value:
    """The first such place along the last axis, which is kept. With a NaN it is the last."""
    index = np.arange(sizes.shape[-1])
    is_largest = sizes == np.max(sizes, -1, keepdims=True)
    return np.min(where(is_largest, index, index[-1]), -1, keepdims=True)


def length(x: Value, axis: int) -> Value:
    """The norm along an axis, which is kept. No square overflows or vanishes."""
    unit = nonzero(np.max(abs(x), axis, keepdims=True))
    return unit * np.sqrt(np.sum(np.square(x / unit), axis, keepdims=True))
