"""Spelling a window as the slices, transposes and reshapes that a person would write."""

import math

import numpy as np

from reversediff.primitives.core import Shape
from reversediff.primitives.layout import Layout


def spell_view(base: str, shape: Shape, layout: Layout) -> str | None:
    """An expression for a view of the array named `base`, or None if slicing cannot make it."""
    if not layout.size:
        return f"{base}.ravel()[:0].reshape({layout.shape})"
    axes = list(zip(layout.shape, layout.strides, strict=True))
    if any(length > 1 and not stride for length, stride in axes):
        core = tuple(length if stride else 1 for length, stride in axes)
        while core and core[0] == 1:
            core = core[1:]
        inner = Layout(layout.offset, core, layout.strides[len(axes) - len(core) :])
        text = spell_view(base, shape, inner)
        return text and f"np.broadcast_to({text}, {layout.shape})"
    if layout.shape and layout.covers(math.prod(shape)):
        return base if layout.shape == shape else f"{base}.reshape({layout.shape})"
    moving = [(length, stride) for length, stride in axes if length > 1]
    squeezed = Layout(layout.offset, tuple(n for n, _ in moving), tuple(s for _, s in moving))
    if layout.shape and not moving:
        squeezed = Layout(layout.offset, (1,), (1,))
    flat = flattened(base, shape)
    text = (
        _sliced(base, shape, squeezed)
        or _sliced(flat, (math.prod(shape),), squeezed)
        or _reshaped(flat, math.prod(shape), squeezed)
    )
    return text if text is None or squeezed.shape == layout.shape else _padded(text, layout.shape)


def flattened(base: str, shape: Shape) -> str:
    return base if len(shape) == 1 else f"{base}.ravel()"


def _padded(text: str, shape: Shape) -> str:
    """Put back the axes of length one."""
    if math.prod(shape) == 1:
        return f"{text}.reshape({shape})"
    return f"{text}[{', '.join('None' if length == 1 else ':' for length in shape)}]"


def _sliced(base: str, shape: Shape, layout: Layout) -> str | None:
    """The view, if each of its axes runs along a different axis of the base."""
    start = [int(i) for i in np.unravel_index(layout.offset, shape)] if shape else []
    key, order = [str(i) for i in start], []
    for length, stride in zip(layout.shape, layout.strides, strict=True):
        second = layout.offset + stride
        if not shape or not 0 <= second < math.prod(shape):
            return None
        steps = np.subtract(np.unravel_index(second, shape), start)
        if np.count_nonzero(steps) != 1:
            return None
        axis = int(np.flatnonzero(steps)[0])
        step = int(steps[axis])
        if axis in order or not 0 <= start[axis] + (length - 1) * step < shape[axis]:
            return None
        key[axis] = _slice(start[axis], length, step, shape[axis])
        order.append(axis)
    while key and key[-1] == ":":
        key.pop()
    return _transposed(f"{base}[{', '.join(key)}]" if key else base, order)


def _reshaped(flat: str, size: int, layout: Layout) -> str | None:
    """The view, if it is a stretch of the base with its axes in any order."""
    order = sorted(range(len(layout.shape)), key=lambda axis: -layout.strides[axis])
    stretch = layout.transposed(order)
    if not stretch.is_contiguous:
        return None
    part = flat if layout.size == size else f"{flat}[{_slice(layout.offset, layout.size, 1, size)}]"
    ranks = [order.index(axis) for axis in range(len(order))]
    return _transposed(f"{part}.reshape({stretch.shape})", ranks)


def _transposed(text: str, order: list[int]) -> str:
    axes = [sorted(order).index(axis) for axis in order]
    if axes == sorted(axes):
        return text
    return f"{text}.T" if axes[::-1] == sorted(axes) else f"{text}.transpose({tuple(axes)})"


def _slice(start: int, length: int, step: int, extent: int) -> str:
    last = start + (length - 1) * step
    first = "" if start == (0 if step > 0 else extent - 1) else str(start)
    stop = str(last + (1 if step > 0 else -1)) if 0 <= last + step < extent else ""
    return f"{first}:{stop}" + (f":{step}" if step != 1 else "")
