"""Functions that write into their first argument."""

from typing import Any

import numpy as np

from reversediff.functions.arguments import as_indices, cast
from reversediff.functions.numpy.repeating import resize
from reversediff.functions.numpy.selecting import as_mask, key_along_axis, within
from reversediff.functions.numpy.shaping import index
from reversediff.operands.coercion import as_array, checked_operand
from reversediff.primitives import elementwise
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.registry import implements


def _write_flat(a: Value, positions: Value, values: Value) -> None:
    """Write at positions in C order, starting on the values again if they run out."""
    if values.size:
        values = resize(values, positions.shape) if values.ndim else values
        a.flat[positions] = values


def _write_where(a: Value, mask: Value, values: Value) -> None:
    a[...] = elementwise.where(mask, as_dtype(values, a.dtype), a)


def _mask_for(a: Value, mask: Any) -> Value:
    if (mask := as_mask(mask)).size != a.size:
        raise ValueError("the mask and the array must be the same size")
    return mask.reshape(a.shape)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    if type(source := checked_operand(src)) in (int, float):
        source = np.result_type(dst.dtype, source).type(source)
    source = cast(as_array(source), dst.dtype, casting)
    if where is True:
        dst[...] = source
    else:
        _write_where(dst, as_mask(where), source)


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    _write_flat(a, within(ind, a.size, mode).reshape(-1), as_array(v))


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    if axis is None:
        indices = as_indices(indices)
        _write_flat(arr, indices, np.broadcast_to(as_array(values), indices.shape))
    else:
        arr[key_along_axis(arr.shape, indices, axis)] = values


@implements(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    if (values := as_array(values)).size:
        _write_where(a, _mask_for(a, mask), resize(values, a.shape) if values.ndim else values)


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    mask, values = _mask_for(arr, mask), as_array(vals).reshape(-1)
    if values.size:
        ranks = (np.cumsum(mask) - 1).reshape(mask.shape)
        _write_where(arr, mask, index(values, ranks % values.size))
    elif np.any(mask):
        raise ValueError("there are no values to place")


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    marked = np.zeros(a.shape, bool)
    np.fill_diagonal(marked, True, wrap)
    _write_flat(a, np.flatnonzero(marked), as_array(val))
