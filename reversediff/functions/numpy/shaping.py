"""Views: the same elements under another shape or in another order."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from reversediff.functions.arguments import ghost
from reversediff.operands.coercion import as_array
from reversediff.operands.indexing import View, locate
from reversediff.operands.operand import as_shape
from reversediff.primitives.core import Shape, Traced, Value
from reversediff.primitives.layout import Layout
from reversediff.primitives.movement import gather, window
from reversediff.primitives.registry import implements, unsupported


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


def fresh(a: Value) -> Value:
    """A copy of `a` as NumPy returns results: a scalar if it has no axes."""
    return a.copy() if a.ndim else index(a, ())


def restrided(a: Value, shape: Shape, strides: Shape) -> Value:
    """A view that starts where the traced array `a` does."""
    return a._viewed(View(Layout(a._layout.offset, shape, strides)))


def read_only(a: Value) -> Value:
    return broadcast_to(a, a.shape)


implements(np.shape)(lambda a: as_array(a).shape)
implements(np.ndim)(lambda a: as_array(a).ndim)
implements(np.size)(lambda a, axis=None: np.size(ghost(as_array(a)), axis))
implements(np.ravel)(lambda a, order="C": as_array(a).ravel(order))
implements(np.transpose)(lambda a, axes=None: as_array(a).transpose(axes))


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Value:
    a = as_array(a)
    result = a.reshape(shape, order=order)
    if copy is False and a.ndim and a.size and not np.shares_memory(a, result):
        raise ValueError("this reshape cannot avoid a copy")
    return result.copy() if copy else result


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Value:
    array, shape = as_array(array), as_shape(shape)
    return array._broadcast(shape) if hasattr(array, "_layout") else np.broadcast_to(array, shape)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Value, ...]:
    arrays = [as_array(value) for value in args]
    shape = np.broadcast_shapes(*(a.shape for a in arrays))
    return tuple(a if a.shape == shape != () else broadcast_to(a, shape) for a in arrays)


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
    return a.reshape(ghost(a).squeeze(axis).shape)


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Value:
    a = as_array(a)
    return a.reshape(np.expand_dims(ghost(a), axis).shape)


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Value:
    m = as_array(m)
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return index(m, tuple(slice(None, None, -1 if k in axes else 1) for k in range(m.ndim)))


implements(np.matrix_transpose)(lambda x: swapaxes(x, -1, -2))
implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.rollaxis)
def rollaxis(a: Any, axis: int, start: int = 0) -> Value:
    a = as_array(a)
    axis, start = normalize_axis_index(axis, a.ndim), start + a.ndim if start < 0 else start
    return moveaxis(a, axis, start - (axis < start))


@implements(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Value:
    m = as_array(m)
    first, second = normalize_axis_tuple(axes, m.ndim)
    for _ in range(k % 4):
        m = swapaxes(flip(m, second), first, second)
    return m[...]


def _at_least(function: Callable[..., Any]) -> None:
    def padded(a: Value) -> Value:
        shape = function(ghost(a)).shape
        return a if shape == a.shape else a.reshape(shape)

    @implements(function)
    def at_least(*arys: Any) -> Value:
        results = tuple(padded(as_array(a)) for a in arys)
        return results[0] if len(results) == 1 else results


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _at_least(_function)


@implements(as_strided)
def with_strides(
    x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Value:
    """The result is read-only, since its elements may overlap."""
    x = as_array(x)
    own, size = x.strides, x.dtype.itemsize  # This refuses an array of unknown order.
    shape = x.shape if shape is None else as_shape(shape)
    steps = (
        own
        if strides is None and shape == x.shape
        else as_shape(() if strides is None else strides)
    )
    if len(steps) != len(shape) or any(step % size for step in steps):
        raise unsupported("as_strided", "it needs a stride of whole elements for each axis")
    layout = Layout(x._layout.offset, shape, tuple(step // size for step in steps))
    (first, last), (least, most) = map(_reach, (layout, x._layout))
    if layout.size and (first < least or last > most):
        raise unsupported("as_strided", "it reaches beyond its array")
    return np.broadcast_to(x._viewed(View(layout)), shape)


def _reach(layout: Layout) -> tuple[int, int]:
    spans = [(n - 1) * step for n, step in zip(layout.shape, layout.strides, strict=True)]
    return sum(min(x, 0) for x in spans), sum(max(x, 0) for x in spans)


@implements(sliding_window_view)
def sliding_windows(
    x: Any, window_shape: Any, axis: Any = None, *, writeable: bool = False
) -> Value:
    # SciPy's spectra ask for `writeable` but only read. A write into the windows still raises.
    x = as_array(x)
    shape = sliding_window_view(ghost(x), window_shape, axis).shape
    axes = range(x.ndim) if axis is None else as_shape(axis)
    strides = x._layout.strides
    return read_only(restrided(x, shape, (*strides, *(strides[axis] for axis in axes))))
