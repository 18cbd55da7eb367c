"""Cheaper equals of arithmetic, reductions and moves."""

import itertools
from collections.abc import Callable

import numpy as np

from reversediff.graph.nodes import unwrapped
from reversediff.passes.rewrites.core import (
    MULTIPLY,
    apply,
    is_scalar,
    layout_of,
    reshaped,
    rewrites,
    viewed,
)
from reversediff.primitives.core import (
    PRIMITIVES,
    Primitive,
    Shape,
    Traced,
    Value,
)
from reversediff.primitives.layout import Layout
from reversediff.primitives.movement import add_window, gather, pack, view, window, write_window


@rewrites("add")
def _add(x: Value, y: Value) -> Value:
    return y if is_scalar(x, 0) else x if is_scalar(y, 0) else None


@rewrites("subtract")
def _subtract(x: Value, y: Value) -> Value:
    return x if is_scalar(y, 0) else None


@rewrites("multiply")
def _multiply(x: Value, y: Value) -> Value:
    for factor, other in ((x, y), (y, x)):
        if is_scalar(factor, 1):
            return other
        if is_scalar(factor, -1):
            return -other
    return None


@rewrites("scale")
def _scale(x: Value, y: Value) -> Value:
    for factor in (x, y):
        if is_scalar(factor, 0):
            return factor
        if not isinstance(factor, Traced) and np.isfinite(factor).all() and factor.all():
            return apply(MULTIPLY, x, y)
    return None


@rewrites("power")
def _power(x: Value, exponent: Value) -> Value:
    """Only those that are exact. Others wait until they have been differentiated."""
    if is_scalar(exponent, 0):
        return x.dtype.type(1)
    return x if is_scalar(exponent, 1) else np.square(x) if is_scalar(exponent, 2) else None


@rewrites("window")
def _window(base: Value, offset: Value, *, shape: Shape, strides: Shape) -> Value:
    inner = layout_of(base)
    if isinstance(offset, Traced):
        if inner and inner[1].is_contiguous:
            shifted = apply(PRIMITIVES["add"], offset, np.int64(inner[1].offset))
            return window(inner[0], shifted, shape=shape, strides=strides)
        return None
    layout = Layout(int(offset), shape, tuple(s * (n > 1) for n, s in zip(shape, strides)))  # noqa: B905
    if inner and (direct := layout.through(inner[1])):
        return viewed(inner[0], direct)
    if base.primitive is pack:
        low, high = layout.bounds()
        starts = itertools.accumulate((part.size for part in base.operands), initial=0)
        for part, start in zip(base.operands, starts, strict=False):
            if start <= low and high < start + part.size:
                return viewed(unwrapped(part), layout._replace(offset=layout.offset - start))
    return view(base, layout)


@rewrites("gather")
def _gather(base: Value, positions: Value) -> Value:
    if isinstance(positions, Traced):
        return None
    if layout := Layout.fitting(np.asarray(positions)):
        return viewed(base, layout)
    if inner := layout_of(base):
        source, (offset, shape, strides) = inner
        # NumPy 2.4 unravels a long array wrongly if its last axis has length one.
        at = np.unravel_index(positions.ravel(), shape or (1,))
        moved: Value = sum(map(np.multiply, at, strides or (0,)), offset)
        return gather(source, moved.reshape(positions.shape))
    return None


def _as_window_update(update: Primitive) -> Callable[..., Value]:
    def rewrite(base: Value, positions: Value, values: Value) -> Value:
        layout = None if isinstance(positions, Traced) else Layout.fitting(np.asarray(positions))
        if layout is None or layout.repeats:
            return None
        return update(base, np.int64(layout.offset), values, strides=layout.strides)

    return rewrite


rewrites("scatter")(_as_window_update(write_window))
rewrites("scatter_add")(_as_window_update(add_window))


@rewrites("pack")
def _pack(*parts: Value, shape: Shape) -> Value:
    filled = [part for part in parts if part.size]
    if len(filled) == 1:
        return reshaped(filled[0], shape)
    views = [layout_of(part) for part in filled]
    elements = [found for found in views if found and found[1].size == 1]
    if len(elements) == len(filled) and len({id(base) for base, _ in elements}) == 1:
        positions = np.array([layout.offset for _, layout in elements]).reshape(shape)
        return apply(gather, elements[0][0], positions)
    return pack(*filled, shape=shape)


@rewrites("sum", "max", "min")
def _reduction(x: Value, *, axes: Shape) -> Value:
    if all(x.shape[axis] == 1 for axis in axes):
        return reshaped(x, tuple(n for axis, n in enumerate(x.shape) if axis not in axes))
    return None
