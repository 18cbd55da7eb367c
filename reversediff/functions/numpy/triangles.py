"""Diagonals and triangles of matrices."""

from typing import Any

import numpy as np

from reversediff.functions.arguments import ghost
from reversediff.functions.numpy.joining import concatenate
from reversediff.functions.numpy.shaping import moveaxis, read_only, restrided
from reversediff.operands.coercion import as_array
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.registry import implements


def diagonal_view(a: Value, offset: int, axis1: int, axis2: int) -> Value:
    """A diagonal, as the last axis of a view that can be written through."""
    if type(a) is np.ndarray:
        return a.diagonal(offset, axis1, axis2)
    a = moveaxis(a, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    _, shape, strides = a._layout
    return restrided(a, (*shape[:-2], min(shape[-2:])), (*strides[:-2], sum(strides[-2:])))


@implements(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return read_only(diagonal_view(as_array(a), offset, axis1, axis2))


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Value:
    return np.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Value:
    v = as_array(v)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError(f"expected one or two axes, got shape {v.shape}")
    padded = concatenate([v, np.zeros(abs(k), v.dtype)]) if k else v
    on_diagonal = np.eye(padded.size, k=k, dtype=bool)
    return where(on_diagonal, padded[:, None] if k > 0 else padded, v.dtype.type(0))


@implements(np.diagflat)
def diagflat(v: Any, k: int = 0) -> Value:
    return diag(as_array(v).reshape(-1), k)


@implements(np.tril)
def tril(m: Any, k: int = 0) -> Value:
    m = as_array(m)
    return where(np.tril(np.ones(m.shape[-2:], bool), k), m, m.dtype.type(0))


@implements(np.triu)
def triu(m: Any, k: int = 0) -> Value:
    m = as_array(m)
    return where(np.triu(np.ones(m.shape[-2:], bool), k), m, m.dtype.type(0))


implements(np.diag_indices_from)(lambda arr: np.diag_indices_from(ghost(arr)))
implements(np.tril_indices_from)(lambda arr, k=0: np.tril_indices_from(ghost(arr), k))
implements(np.triu_indices_from)(lambda arr, k=0: np.triu_indices_from(ghost(arr), k))
