"""Primitives that move elements. All address their base by flat position in C order.

A window is a strided view. Its offset is an operand rather than a parameter, so that the
iterations of a loop over rows are alike. Positions are in range by construction.
"""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from reversediff.primitives.core import (
    FLOAT,
    INDEX,
    Deposit,
    Primitive,
    Shape,
    Spec,
    Traced,
    Update,
    Value,
    batch_size,
    filled,
    with_batch_axis,
    zeros_like,
)
from reversediff.primitives.elementwise import where
from reversediff.primitives.layout import Layout
from reversediff.primitives.reductions import careful_sum, is_long_for


def strided(base: Value, offset: int, shape: Shape, strides: Shape) -> Value:
    """A NumPy view of a C-contiguous array."""
    if 0 in shape:
        return np.empty(shape, base.dtype)
    size = base.itemsize
    return np.ndarray(shape, base.dtype, base, offset * size, _in_bytes(strides, size))


@lru_cache(maxsize=1024)
def _in_bytes(strides: Shape, itemsize: int) -> Shape:
    return tuple(stride * itemsize for stride in strides)


def _window(base: Value, offset: Value, *, shape: Shape, strides: Shape) -> Value:
    if not shape:
        return base.flat[offset]
    if base.flags.c_contiguous and type(base) is np.ndarray:
        return strided(base, int(offset), shape, strides)
    layout = Layout(int(offset), shape, strides)
    if not base.flags.c_contiguous and layout.size:
        # Looking through a transposed or broadcast base saves copying it.
        steps = tuple(stride // base.itemsize for stride in base.strides)
        if inner := layout.through(Layout(0, base.shape, steps)):
            start = base[(*(slice(i, None) for i in np.unravel_index(offset, base.shape)),)]
            in_bytes = [stride * base.itemsize for stride in inner.strides]
            return np.lib.stride_tricks.as_strided(start, shape, in_bytes)
    return strided(np.ascontiguousarray(base), *layout)


def _write_window(base: Value, offset: Value, values: Value, *, strides: Shape) -> None:
    strided(base, int(offset), values.shape, strides)[...] = values


def _add_window(base: Value, offset: Value, values: Value, *, strides: Shape) -> None:
    view = strided(base, int(offset), values.shape, strides)
    np.add(view, values, out=view)


def _gather(base: Value, positions: Value) -> Value:
    return base.take(positions)


def _scatter(base: Value, positions: Value, values: Value) -> None:
    base.put(positions, values)


def _scatter_add(base: Value, positions: Value, values: Value) -> None:
    np.add.at(base.reshape(-1), positions.ravel(), values.ravel())


def _pack(*parts: Value, shape: Shape) -> Value:
    if any(part.shape for part in parts):
        return np.concatenate(parts, axis=None).reshape(shape)
    return np.array(parts).reshape(shape)[()]


window = Primitive("window", _window, lambda base, _, *, shape, strides: Spec(shape, base.dtype))
gather = Primitive("gather", _gather, lambda base, positions: Spec(positions.shape, base.dtype))

# In an update the values have the base's dtype and the shape of the window or positions.
# A window that is written never repeats an element. Of repeated positions, the last wins.
write_window = Update("write_window", _write_window)
add_window = Update("add_window", _add_window, accumulates=True)
scatter = Update("scatter", _scatter)
scatter_add = Update("scatter_add", _scatter_add, accumulates=True)

# Lays operands of one dtype end to end.
pack = Primitive("pack", _pack, lambda *parts, shape: Spec(shape, parts[0].dtype))


def view(base: Value, layout: Layout) -> Value:
    if layout.shape == base.shape and layout.covers(base.size):
        return base
    return window(base, INDEX.type(layout.offset), shape=layout.shape, strides=layout.strides)


def take_positions(base: Value, positions: Value) -> Value:
    """Gather, or take a window if the positions are known to be evenly spaced."""
    if not isinstance(positions, Traced) and (layout := Layout.fitting(np.asarray(positions))):
        return view(base, layout)
    return gather(base, positions)


@window.define_transpose
def _window_transpose(
    adjoint: Value,
    out: Value,
    operands: Sequence[Value],
    wanted: Sequence[bool],
    *,
    shape: Shape,
    strides: Shape,
) -> tuple[Value, None]:
    base, offset = operands
    repeated, layout, order, overlaps = _undoing(shape, strides, base.size)
    if repeated:
        adjoint = careful_sum(adjoint, repeated)
    if 0 in layout.shape:
        return None, None
    if order is not None:
        return adjoint.transpose(order).reshape(base.shape), None
    if overlaps:
        return _added_at(offset + layout.positions(), adjoint, base), None
    return Deposit(add_window, (offset, adjoint), {"strides": layout.strides}), None


class _Undoing(NamedTuple):
    """How the adjoint of a window goes back to its base.

    Attributes:
        repeated: The broadcast axes, which are summed first.
        layout: The window without them.
        order: The order of its axes in which it is the whole base, if there is one.
        overlaps: Whether it may still hold an element twice.
    """

    repeated: Shape
    layout: Layout
    order: Shape | None
    overlaps: bool


@lru_cache(maxsize=1024)
def _undoing(shape: Shape, strides: Shape, base_size: int) -> _Undoing:
    repeated = tuple(axis for axis, n in enumerate(shape) if n > 1 and not strides[axis])
    kept = [axis for axis in range(len(shape)) if axis not in repeated]
    layout = Layout(0, shape, strides).transposed(kept)
    order = tuple(sorted(range(len(kept)), key=lambda axis: -layout.strides[axis]))
    is_whole = layout.transposed(order).covers(base_size)
    return _Undoing(repeated, layout, order if is_whole else None, layout.repeats)


@add_window.define_transpose
def _add_window_transpose(
    adjoint: Value, out: Value, operands: Sequence[Value], wanted: Sequence[bool], *, strides: Shape
) -> tuple[Value, ...]:
    _, offset, values = operands
    part = window(adjoint, offset, shape=values.shape, strides=strides) if wanted[2] else None
    return adjoint, None, part


@write_window.define_transpose
def _write_window_transpose(
    adjoint: Value, out: Value, operands: Sequence[Value], wanted: Sequence[bool], *, strides: Shape
) -> tuple[Value, ...]:
    _, offset, values = operands
    part = _add_window_transpose(adjoint, out, operands, wanted, strides=strides)[2]
    rest = write_window(adjoint, offset, zeros_like(values), strides=strides) if wanted[0] else None
    return rest, None, part


@gather.define_transpose
def _gather_transpose(
    adjoint: Value, out: Value, operands: Sequence[Value], wanted: Sequence[bool]
) -> tuple[Value, None]:
    return _added_at(operands[1], adjoint, operands[0]), None


def _added_at(positions: Value, adjoint: Value, base: Value) -> Value:
    """A contribution to the adjoint of `base`, in which many terms may meet at one position."""
    # This costs a pass over the whole base, which is worth more the more terms may meet.
    if is_long_for(adjoint.dtype, positions.size) and 64 * base.size <= positions.size**2:
        return scatter_add(filled(base.shape, 0, FLOAT), positions, adjoint.astype(FLOAT))
    return Deposit(scatter_add, (positions, adjoint), {})


@scatter_add.define_transpose
def _scatter_add_transpose(
    adjoint: Value, out: Value, operands: Sequence[Value], wanted: Sequence[bool]
) -> tuple[Value, ...]:
    return adjoint, None, gather(adjoint, operands[1]) if wanted[2] else None


@scatter.define_transpose
def _scatter_transpose(
    adjoint: Value, out: Value, operands: Sequence[Value], wanted: Sequence[bool]
) -> tuple[Value, ...]:
    base, positions, values = operands
    part = gather(adjoint, positions) if wanted[2] else None
    distinct = not isinstance(positions, Traced) and np.unique(positions).size == positions.size
    if part is not None and positions.size > 1 and not distinct:
        # A value that a later one overwrote had no effect.
        order = np.arange(positions.size).reshape(positions.shape)
        survivors = gather(scatter(filled(base.shape, 0, INDEX), positions, order), positions)
        part = where(survivors == order, part, 0)
    return scatter(adjoint, positions, zeros_like(values)) if wanted[0] else None, None, part


@pack.define_transpose
def _pack_transpose(
    adjoint: Value, out: Value, operands: Sequence[Value], wanted: Sequence[bool], *, shape: Shape
) -> list[Value]:
    if type(adjoint) is np.ndarray and not any(part.shape for part in operands):
        return [x if flag else None for x, flag in zip(adjoint.flat, wanted, strict=True)]
    starts = itertools.accumulate((part.size for part in operands), initial=0)
    return [
        view(adjoint, Layout.contiguous(part.shape, start)) if flag else None
        for part, start, flag in zip(operands, starts, wanted, strict=False)
    ]


def _row_starts(base: Value, ndim: int) -> Value:
    """Where each member of a batch starts, shaped to broadcast against `ndim` more axes."""
    return (np.arange(base.shape[0]) * math.prod(base.shape[1:])).reshape((-1,) + (1,) * ndim)


def _window_positions(offsets: Value, shape: Shape, strides: Shape) -> Value:
    return offsets.reshape((-1,) + (1,) * len(shape)) + Layout(0, shape, strides).positions()


@window.define_batch
def _window_batch(
    operands: Sequence[Value], batched: Sequence[bool], *, shape: Shape, strides: Shape
) -> Value:
    base, offset = operands
    size, step = batch_size(operands, batched), math.prod(base.shape[1:]) if batched[0] else 0
    if batched[1]:
        spacing = None if isinstance(offset, Traced) else Layout.fitting(offset)
        if spacing is None:
            return _gather_batch((base, _window_positions(offset, shape, strides)), batched)
        offset, step = offset[0], step + spacing.strides[0]
    return window(base, offset, shape=(size, *shape), strides=(step, *strides))


@gather.define_batch
def _gather_batch(operands: Sequence[Value], batched: Sequence[bool]) -> Value:
    base, positions = operands
    if batched[0]:
        positions = positions + _row_starts(base, positions.ndim - batched[1])
    return gather(base, positions)


def _define_update_batches(by_window: Update, by_positions: Update) -> None:
    def spread(operands: Sequence[Value], batched: Sequence[bool]) -> tuple[Value, Value]:
        size = batch_size(operands, batched)
        return (
            with_batch_axis(operands[0], batched[0], size),
            with_batch_axis(operands[2], batched[2], size),
        )

    @by_positions.define_batch
    def batch_positions(operands: Sequence[Value], batched: Sequence[bool]) -> Value:
        base, values = spread(operands, batched)
        return by_positions(base, operands[1] + _row_starts(base, values.ndim - 1), values)

    @by_window.define_batch
    def batch_window(
        operands: Sequence[Value], batched: Sequence[bool], *, strides: Shape
    ) -> Value:
        base, values = spread(operands, batched)
        if batched[1]:
            positions = _window_positions(operands[1], values.shape[1:], strides)
            return batch_positions((base, positions, values), (True,) * 3)
        return by_window(base, operands[1], values, strides=(math.prod(base.shape[1:]), *strides))


_define_update_batches(write_window, scatter)
_define_update_batches(add_window, scatter_add)


@pack.define_batch
def _pack_batch(operands: Sequence[Value], batched: Sequence[bool], **params: Any) -> Value:
    size, shape = batch_size(operands, batched), params["shape"]
    # With the batch axis last, the parts still lie end to end.
    parts = [
        np.moveaxis(with_batch_axis(part, flag, size), 0, -1)
        for part, flag in zip(operands, batched, strict=True)
    ]
    return np.moveaxis(pack(*parts, shape=(*shape, size)), -1, 0)


def sparse_product(rows: Value, columns: Value, entries: Value, x: Value, height: int) -> Value:
    """The product of a matrix, given as triplets, and a dense vector or matrix."""
    width = x.shape[1] if x.ndim == 2 else 1
    targets, sources = (k[:, None] * width + np.arange(width) for k in (rows, columns))
    terms = entries[:, None] * gather(x, sources)
    return scatter_add(np.zeros((height, *x.shape[1:]), terms.dtype), targets, terms)
