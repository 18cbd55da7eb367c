"""Functions that apply the user's own function to the parts of an array."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from reversediff.functions.numpy.joining import stack
from reversediff.functions.numpy.selecting import as_mask
from reversediff.functions.numpy.shaping import broadcast_arrays, index, moveaxis
from reversediff.operands.coercion import as_array
from reversediff.operands.operand import as_shape
from reversediff.primitives.core import Shape, Value
from reversediff.primitives.elementwise import as_dtype, where
from reversediff.primitives.registry import implements, unsupported
from reversediff.tracked.array import as_tracked_array


def _collected(results: list[Any], shape: Shape, dtype: Any = None) -> Value:
    """The results as one array, in the dtype of the first as NumPy has it."""
    if not results:
        raise ValueError("cannot apply a function to the parts of an empty array")
    joined = stack(results).astype(dtype or as_array(results[0]).dtype, copy=False)
    return joined.reshape(shape + joined.shape[1:])


@implements(np.apply_along_axis)
def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any
) -> Value:
    lines = moveaxis(arr, axis, -1)
    axis, others = normalize_axis_index(axis, lines.ndim), lines.shape[:-1]
    # Each is copied at once, since the function may return the same buffer every time.
    results = [as_array(func1d(lines[key], *args, **kwargs)).copy() for key in np.ndindex(others)]
    joined = _collected(results, others)
    added = joined.ndim - len(others)
    return moveaxis(joined, range(-added, 0), range(axis, axis + added))


@implements(np.apply_over_axes)
def apply_over_axes(func: Callable[..., Any], a: Any, axes: Any) -> Value:
    a = as_array(a)
    for axis in as_shape(axes):
        axis = normalize_axis_index(axis, a.ndim)
        result = as_array(func(a, axis))
        a = result if result.ndim == a.ndim else np.expand_dims(result, axis)
    return a


@implements(np.vectorize.__call__)
def call_vectorized(vectorized: Any, /, *args: Any, **kwargs: Any) -> Value:
    if vectorized.signature is not None:
        raise unsupported("numpy.vectorize", "signature= is not honoured")
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    names = [name for name in given if name not in vectorized.excluded]
    arrays = broadcast_arrays(*(given[name] for name in names))
    shape, results = arrays[0].shape, []
    for key in np.ndindex(shape):
        given.update({name: index(a, key) for name, a in zip(names, arrays, strict=True)})
        positional = (given[position] for position in range(len(args)))
        results.append(vectorized.pyfunc(*positional, **{name: given[name] for name in kwargs}))
    dtypes = vectorized.otypes
    if results and type(results[0]) is tuple:
        columns = enumerate(zip(*results, strict=True))
        return tuple(_collected(list(part), shape, dtypes and dtypes[k]) for k, part in columns)
    return _collected(results, shape, dtypes and dtypes[0])


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Value:
    x = as_array(x)
    masks = as_mask(condlist)
    masks = list(masks.reshape(-1, *x.shape) if masks.ndim <= x.ndim else masks)
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(stack(masks), 0))
    if len(funclist) != len(masks):
        raise ValueError(f"{len(masks)} conditions need as many functions, or one more")
    result: Value = as_tracked_array(np.zeros(x.shape, x.dtype))
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            result[...] = where(mask, as_dtype(as_array(piece), x.dtype), result)
            continue
        # A function sees only its own elements, which it may reduce, so their number is guarded.
        positions = np.flatnonzero(mask)
        if positions.size:
            result.flat[positions] = piece(np.take(x, positions), *args, **kw)
    return result
