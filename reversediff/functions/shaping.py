"""Reshaping, selecting, joining and splitting."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from reversediff.primitives.coercion import as_array, promoted
from reversediff.primitives.core import Traced, Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.indexing import View, flat_nonzero, locate
from reversediff.primitives.layout import Layout
from reversediff.primitives.movement import gather, pack, window
from reversediff.primitives.operand import as_shape
from reversediff.primitives.registry import implements


def index(a: Value, key: Any) -> Value:
    """`a[key]`, even where `a` is a scalar, or is plain while the key is traced."""
    if isinstance(a, Traced):
        return a._index(key)  # type: ignore[attr-defined]
    found = locate(Layout.contiguous(a.shape), key)
    if not isinstance(found, View):
        return gather(a, found)
    if found.shift is None:
        return a[key]
    offset, shape, strides = found.layout
    return window(a, found.shift + offset, shape=shape, strides=strides)


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """The index that applies `key` to one non-negative axis."""
    return (*(slice(None),) * axis, key)


implements(np.shape)(lambda a: as_array(a).shape)
implements(np.ndim)(lambda a: as_array(a).ndim)
implements(np.size)(lambda a, axis=None: as_array(a).size if axis is None else np.shape(a)[axis])
implements(np.reshape)(lambda a, shape, order="C": as_array(a).reshape(shape, order=order))
implements(np.ravel)(lambda a, order="C": as_array(a).ravel(order))
implements(np.transpose)(lambda a, axes=None: as_array(a).transpose(axes))
implements(np.broadcast_to)(lambda array, shape: as_array(array)._broadcast(as_shape(shape)))


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Value:
    a = as_array(a)
    order = list(range(a.ndim))
    first, second = (normalize_axis_index(axis, a.ndim) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return a.transpose(order)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Value:
    a = as_array(a)
    sources, targets = (normalize_axis_tuple(axes, a.ndim) for axes in (source, destination))
    placed = dict(zip(targets, sources, strict=True))
    others = (axis for axis in range(a.ndim) if axis not in sources)
    return a.transpose([placed[k] if k in placed else next(others) for k in range(a.ndim)])


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Value:
    a = as_array(a)
    return a.reshape(np.broadcast_to(0, a.shape).squeeze(axis).shape)


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Value:
    a = as_array(a)
    return a.reshape(np.expand_dims(np.broadcast_to(0, a.shape), axis).shape)


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Value:
    m = as_array(m)
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return index(m, tuple(slice(None, None, -1 if k in axes else 1) for k in range(m.ndim)))


@implements(np.concatenate)
def concatenate(arrays: Sequence[Any], /, axis: int | None = 0) -> Value:
    parts = promoted(arrays)
    if axis is None:
        return pack(*parts, shape=(sum(part.size for part in parts),))
    axis = normalize_axis_index(axis, parts[0].ndim)
    parts = [moveaxis(part, axis, 0) if axis else part for part in parts]
    if len({(part.ndim, part.shape[1:]) for part in parts}) > 1:
        raise ValueError("the arrays must have the same shape, except along the joining axis")
    joined = pack(*parts, shape=(sum(part.shape[0] for part in parts), *parts[0].shape[1:]))
    return moveaxis(joined, 0, axis).copy() if axis else joined


@implements(np.stack)
def stack(arrays: Sequence[Any], axis: int = 0) -> Value:
    return moveaxis(as_array(list(arrays)), 0, axis).copy()


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    ary = as_array(ary)
    axis = normalize_axis_index(axis, ary.ndim)
    if np.ndim(indices_or_sections):
        cuts = [0, *indices_or_sections, ary.shape[axis]]
    else:
        pieces = np.array_split(np.broadcast_to(0, ary.shape[axis]), indices_or_sections)
        cuts = list(itertools.accumulate(map(len, pieces), initial=0))
    return [ary[along(axis, slice(start, end))] for start, end in itertools.pairwise(cuts)]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    if not np.ndim(indices_or_sections) and np.shape(ary)[axis] % indices_or_sections:
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None) -> Value:
    a = as_array(a).reshape(-1) if axis is None else as_array(a)
    return index(a, along(normalize_axis_index(axis or 0, a.ndim), as_array(indices))).copy()


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Value:
    arr = as_array(arr).reshape(-1) if axis is None else as_array(arr)
    key: list[Any] = list(np.indices(arr.shape, sparse=True))
    key[axis or 0] = indices
    return index(arr, tuple(key))


@implements(np.nonzero)
def nonzero(a: Any) -> tuple[Value, ...]:
    a = as_array(a)
    flat = flat_nonzero(a.astype(bool, copy=False))
    strides = Layout.contiguous(a.shape).strides
    if a.ndim == 1:
        return (flat,)
    return tuple(flat // stride % length for stride, length in zip(strides, a.shape, strict=True))


@implements(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    a = moveaxis(a, (axis1, axis2), (-2, -1))
    a = a[..., max(-offset, 0) :, max(offset, 0) :]
    start, shape, strides = a._layout
    layout = Layout(start, (*shape[:-2], min(shape[-2:])), (*strides[:-2], sum(strides[-2:])))
    result = a._viewed(View(layout))
    return result._broadcast(result.shape)


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Value:
    v = as_array(v)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    padded = concatenate([v, np.zeros(abs(k), v.dtype)]) if k else v
    on_diagonal = np.eye(padded.size, k=k, dtype=bool)
    return where(on_diagonal, padded[:, None] if k > 0 else padded, v.dtype.type(0))
