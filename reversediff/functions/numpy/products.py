"""Products of vectors, matrices and tensors."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from reversediff.functions.numpy.joining import stack, with_ndim
from reversediff.functions.numpy.shaping import moveaxis
from reversediff.operands.coercion import as_array, promoted
from reversediff.primitives.core import Shape, Value
from reversediff.primitives.layout import Layout
from reversediff.primitives.linalg.basic import matmul
from reversediff.primitives.movement import view
from reversediff.primitives.reductions import reduce_sum
from reversediff.primitives.registry import implements


@implements(np.matmul)
def matmul_(a: Any, b: Any) -> Value:
    a, b = promoted((a, b))
    left, right = a.shape, b.shape
    if not left or not right or left[-1] != right[-2 if len(right) > 1 else 0]:
        raise ValueError(f"matmul: shapes {left} and {right} do not match")
    match len(left), len(right):
        case 1, 1:
            return reduce_sum(a * b, axes=(0,))
        case 1, _:
            return _reshaped_anew(matmul(a[None], b), (*right[:-2], right[-1]))
        case _, 1:
            return _reshaped_anew(matmul(a, b[:, None]), left[:-1])
        case rank, 2 if rank > 2:
            rows = a.reshape(math.prod(left[:-1]), left[-1])
            return matmul(rows, b).reshape(*left[:-1], right[1])
    return matmul(a, b)


def _reshaped_anew(x: Value, shape: Shape) -> Value:
    """An array in its own right, since a tracked view is recorded again at every use."""
    return view(x, Layout.contiguous(shape))


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Value:
    a, b = promoted((a, b))
    if not np.iterable(axes):
        count = operator.index(axes)
        axes = range(-count, 0), range(count)
    a_axes, b_axes = (normalize_axis_tuple(n, x.ndim) for n, x in zip(axes, (a, b), strict=True))
    count = len(a_axes)
    left = moveaxis(a, a_axes, range(-count, 0))
    right = moveaxis(b, b_axes, range(len(b_axes)))
    rows, inner = left.shape[: a.ndim - count], left.shape[a.ndim - count :]
    if inner != right.shape[: len(b_axes)]:
        raise ValueError(f"shapes {a.shape} and {b.shape} differ along the axes to be summed")
    columns, length = right.shape[count:], math.prod(inner)
    left, right = left.reshape(math.prod(rows), length), right.reshape(length, math.prod(columns))
    return matmul(left, right).reshape(rows + columns)


@implements(np.dot)
def dot(a: Any, b: Any) -> Value:
    a, b = promoted((a, b))
    if not a.ndim or not b.ndim:
        return a * b
    return tensordot(a, b, (-1, -2)) if b.ndim > 2 else matmul_(a, b)


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Value:
    return matmul_(as_array(a).reshape(-1), as_array(b).reshape(-1))


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Value:
    a, b = as_array(a), as_array(b)
    return dot(a, b.mT if a.ndim and b.ndim > 1 else b)


@implements(np.outer)
def outer(a: Any, b: Any) -> Value:
    a, b = as_array(a), as_array(b)
    return a.reshape(a.size, 1) * b.reshape(b.size)


@implements(np.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Value:
    a, b = (moveaxis(x, axis, -1) for x in promoted((x1, x2)))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot: vectors of lengths {a.shape[-1]} and {b.shape[-1]} do not match")
    return reduce_sum(a * b, axes=(max(a.ndim, b.ndim) - 1,))


# These two came with NumPy 2.2.
if hasattr(np, "matvec"):
    implements(np.matvec)(lambda x1, x2: matmul_(x1, x2[..., None])[..., 0])
    implements(np.vecmat)(lambda x1, x2: matmul_(x1[..., None, :], x2)[..., 0, :])


@implements(np.kron)
def kron(a: Any, b: Any) -> Value:
    a, b = as_array(a), as_array(b)
    if not a.ndim or not b.ndim:
        return a * b
    a, b = with_ndim(a, b.ndim), with_ndim(b, a.ndim)
    blocks = a.reshape([n for length in a.shape for n in (length, 1)])
    within = b.reshape([n for length in b.shape for n in (1, length)])
    return (blocks * within).reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Value:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = promoted((a, b))
    u, v = list(moveaxis(a, axisa, 0)), list(moveaxis(b, axisb, 0))
    if not {len(u), len(v)} <= {2, 3}:
        raise ValueError("a cross product needs vectors with two or three components")
    if len(u) == len(v) == 2:
        return u[0] * v[1] - u[1] * v[0]
    u, v = (w + [np.zeros(w[0].shape, a.dtype)] * (3 - len(w)) for w in (u, v))
    return stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)
