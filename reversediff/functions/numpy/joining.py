"""Joining arrays, and splitting them into views."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from reversediff.functions.arguments import cast, known, with_axis, with_length
from reversediff.functions.numpy.shaping import along, broadcast_to, index, moveaxis
from reversediff.operands.coercion import as_array, checked_operand, promoted
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.movement import pack
from reversediff.primitives.registry import implements, unsupported


@implements(np.concatenate)
def concatenate(
    arrays: Sequence[Any], /, axis: int | None = 0, *, dtype: Any = None, casting: str = "same_kind"
) -> Value:
    parts = promoted([cast(as_array(part), dtype, casting) for part in arrays])
    if axis is None:
        return pack(*parts, shape=(sum(part.size for part in parts),))
    if len({part.ndim for part in parts}) > 1 or not parts[0].ndim:
        raise ValueError("the arrays must all have the same number of axes, and at least one")
    axis = normalize_axis_index(axis, parts[0].ndim)
    parts = [moveaxis(part, axis, 0) if axis else part for part in parts]
    if len({part.shape[1:] for part in parts}) > 1:
        raise ValueError("the arrays must have the same shape, except along the joining axis")
    joined = pack(*parts, shape=(sum(part.shape[0] for part in parts), *parts[0].shape[1:]))
    return moveaxis(joined, 0, axis).copy() if axis else joined


@implements(np.stack)
def stack(
    arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None, casting: str = "same_kind"
) -> Value:
    stacked = cast(as_array(list(arrays)), dtype, casting)
    return moveaxis(stacked, 0, axis).copy() if axis else stacked


@implements(np.vstack)
def vstack(tup: Sequence[Any], *, dtype: Any = None, casting: str = "same_kind") -> Value:
    parts = [np.atleast_2d(as_array(part)) for part in tup]
    return concatenate(parts, 0, dtype=dtype, casting=casting)


@implements(np.hstack)
def hstack(tup: Sequence[Any], *, dtype: Any = None, casting: str = "same_kind") -> Value:
    parts = [as_array(part) for part in tup]
    axis = 1 if any(part.ndim > 1 for part in parts) else None
    return concatenate(parts, axis, dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Sequence[Any]) -> Value:
    return concatenate([np.atleast_3d(as_array(part)) for part in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Sequence[Any]) -> Value:
    parts = map(as_array, tup)
    return concatenate([part if part.ndim > 1 else part.reshape(part.size, 1) for part in parts], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Value:
    return concatenate([arr, values], axis)


def with_ndim(a: Value, ndim: int) -> Value:
    """`a` with leading axes of length one added, until it has at least `ndim`."""
    return a.reshape((1,) * (ndim - a.ndim) + a.shape) if a.ndim < ndim else a


@implements(np.block)
def block(arrays: Any) -> Value:
    def leaves(item: Any, depth: int) -> list[tuple[int, int]]:
        if isinstance(item, tuple):
            raise TypeError("np.block arranges its blocks in lists, not tuples")
        if isinstance(item, list):
            return [leaf for child in item for leaf in leaves(child, depth + 1)]
        return [(depth, as_array(item).ndim)]

    def assemble(item: Any, depth: int) -> Value:
        if not depth:
            return with_ndim(as_array(item), ndim)
        return concatenate([assemble(child, depth - 1) for child in item], -depth)

    depths, ndims = zip(*leaves(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise ValueError("np.block needs all its blocks at the same depth")
    ndim = max(*depths, *ndims)
    return assemble(arrays, depths[0]).copy()


@implements(type(np.r_).__getitem__)
def concatenate_subscript(concatenator: Any, key: Any) -> Value:
    """`np.r_[key]` and `np.c_[key]`."""
    items = list(key) if type(key) is tuple else [key]
    axis, ndim, placement = concatenator.axis, concatenator.ndmin, concatenator.trans1d
    if isinstance(items[0], str):
        if items[0] in ("r", "c"):
            raise unsupported("numpy.r_", "its result would be a matrix")
        given = [int(field) for field in items.pop(0).split(",")]
        axis, ndim, placement = given + [axis, ndim, placement][len(given) :]

    def shaped(a: Value) -> Value:
        added = max(ndim - a.ndim, 0)
        before = placement if placement >= 0 else placement + added + 1
        return a.reshape((1,) * before + a.shape + (1,) * (added - before)) if added else a

    parts = [checked_operand(np.r_[item] if type(item) is slice else item) for item in items]
    dtype = np.result_type(*(getattr(part, "dtype", part) for part in parts))
    return concatenate([shaped(as_dtype(as_array(part), dtype)) for part in parts], axis)


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Value:
    arr, axis = with_axis(arr, axis)
    values, length = with_ndim(as_dtype(as_array(values), arr.dtype), arr.ndim), arr.shape[axis]
    places = np.arange(length)[obj] if type(obj) is slice else known(obj)
    places = np.flatnonzero(places) if places.dtype == bool else places
    if not places.ndim:
        values = moveaxis(values, 0, axis)
    count = values.shape[axis] if places.size == 1 else places.size
    values = broadcast_to(values, with_length(arr.shape, axis, count))
    order = np.insert(np.arange(length), places.tolist(), length + np.arange(count))
    return index(concatenate([arr, values], axis), along(axis, order))


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Value:
    arr, axis = with_axis(arr, axis)
    length = arr.shape[axis]
    if type(obj) is not slice and not (obj := as_array(obj)).ndim and obj.dtype.kind == "i":
        # One computed place, such as an argmax, needs no guard.
        kept = np.arange(length - 1)
        return index(arr, along(axis, kept + (kept >= index(np.arange(length), obj))))
    places = obj if type(obj) is slice else known(obj).tolist()
    return index(arr, along(axis, np.delete(np.arange(length), places)))


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    ary = as_array(ary)
    axis = normalize_axis_index(axis, ary.ndim)
    division = known(indices_or_sections)
    if division.ndim:
        cuts = [0, *map(operator.index, division), ary.shape[axis]]
    else:
        pieces = np.array_split(np.broadcast_to(0, ary.shape[axis]), int(division))
        cuts = list(itertools.accumulate(map(len, pieces), initial=0))
    return [ary[along(axis, slice(start, end))] for start, end in itertools.pairwise(cuts)]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    ary, division = as_array(ary), known(indices_or_sections)
    if not division.ndim and ary.shape[axis] % division.item():
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, division, axis)


@implements(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> list[Value]:
    return split(ary, indices_or_sections, int(as_array(ary).ndim > 1))


@implements(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> list[Value]:
    if as_array(ary).ndim < 2:
        raise ValueError("vsplit needs an array with at least two axes")
    return split(ary, indices_or_sections, 0)


@implements(np.dsplit)
def dsplit(ary: Any, indices_or_sections: Any) -> list[Value]:
    if as_array(ary).ndim < 3:
        raise ValueError("dsplit needs an array with at least three axes")
    return split(ary, indices_or_sections, 2)


@implements(np.unstack)
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Value, ...]:
    return tuple(moveaxis(x, axis, 0))
