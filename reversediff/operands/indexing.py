"""NumPy's indexing rules, as a map from a layout and a key to the positions selected."""

import operator
from typing import Any, NamedTuple

import numpy as np

from reversediff.operands.coercion import as_array
from reversediff.primitives.core import INDEX, Traced, Value, filled
from reversediff.primitives.elementwise import as_dtype, where
from reversediff.primitives.guards import checked_index
from reversediff.primitives.layout import Layout
from reversediff.primitives.movement import gather, scatter
from reversediff.primitives.reductions import cumsum

_EVERYTHING = slice(None)
_BASIC = frozenset({int, slice, type(None)})
_VALID = "only integers, slices, ellipsis, None and integer or boolean arrays are valid indices"


class View(NamedTuple):
    """The outcome of basic indexing. `shift` adds to the offset when an index is traced."""

    layout: Layout
    shift: Value = None
    is_scalar: bool = False


def element_position(layout: Layout, key: Any) -> int | None:
    """Where one element lies, if `key` is a plain integer in range for every axis."""
    position, shape, strides = layout
    indices = key if type(key) is tuple else (key,)
    if len(indices) != len(shape):
        return None
    for axis, index in enumerate(indices):
        if type(index) is np.int64:
            index = int(index)
        length = shape[axis]
        if type(index) is not int or not -length <= index < length:
            return None
        position += index % length * strides[axis]
    return position


def locate(layout: Layout, key: Any) -> View | Value:
    """A View for a basic key, or an array of positions for an advanced one."""
    given = key if type(key) is tuple else (key,)
    if _BASIC.issuperset(map(type, given)) and len(given) - given.count(None) <= len(layout.shape):
        rest = layout.sliced(given)
        return View(rest, None, not rest.shape)
    if type(key) is np.ndarray and key.dtype == INDEX and key.ndim and len(layout.shape) == 1:
        offsets = _offsets(key, layout, 0)[0]
        return offsets + layout.offset if layout.offset else offsets
    items = list(map(_normalise, given))
    has_ellipsis = any(item is Ellipsis for item in items)
    basic: list[Any] = []
    arrays: list[tuple[Value, bool]] = []
    slots: list[int] = []
    axis = 0
    unnamed = len(layout.shape) - sum(map(_axes_taken, items))
    if unnamed < 0:
        raise IndexError(f"too many indices for an array of shape {layout.shape}")
    if sum(item is Ellipsis for item in items) > 1:
        raise IndexError("an index can only have a single ellipsis")
    new_axes_before = None
    for slot, item in enumerate(items):
        taken = unnamed if item is Ellipsis else _axes_taken(item)
        if item is Ellipsis:
            basic += [_EVERYTHING] * taken
        elif item is None or type(item) is slice:
            basic.append(item)
        else:
            # Beside an array, NumPy counts an integer as advanced too.
            slots.append(slot)
            if new_axes_before is None:
                new_axes_before = len(basic)
            if type(item) is int:
                basic.append(item)
            else:
                arrays.append(_offsets(item, layout, axis))
                basic += [_PINNED] * taken
        axis += taken
    rest = _apply_basic(layout, basic)
    if not arrays:
        return View(rest, None, not rest.shape and not has_ellipsis)
    shapes = [offsets.shape for offsets, _ in arrays]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(f"index arrays of shapes {shapes} do not broadcast") from None
    offsets = sum((offsets for offsets, _ in arrays[1:]), arrays[0][0])
    if not any(forces_copy for _, forces_copy in arrays):
        return View(rest, offsets, not rest.shape and not has_ellipsis)
    if not rest.shape:
        return offsets + rest.offset if rest.offset else offsets
    before = (new_axes_before or 0) if slots[-1] - slots[0] == len(slots) - 1 else 0
    after = len(rest.shape) - before
    spread = (*rest.shape[:before], *(1,) * len(shape), *rest.shape[before:])
    return offsets.reshape(shape + (1,) * after) + rest.positions().reshape(spread)


def flat_nonzero(mask: Value) -> Value:
    """The positions of a mask's true elements. Of a traced mask, only the count is guarded."""
    if not isinstance(mask, Traced):
        return np.flatnonzero(mask)
    flat: Value = as_array(mask).reshape(-1)
    if not flat.size:
        return np.zeros(0, INDEX)
    ranks = cumsum(as_dtype(flat, INDEX), axis=0)
    count = int(ranks[-1])
    slots = checked_index(where(flat, ranks - 1, count), length=count + 1)
    return scatter(filled((count + 1,), 0, INDEX), slots, np.arange(flat.size))[:count]


# Marks an axis that an array indexes, and so leaves the layout even if it is empty.
_PINNED = object()


def _apply_basic(layout: Layout, basic: list[Any]) -> Layout:
    pairs = zip((item for item in basic if item is not None), layout.shape, strict=False)
    shape = tuple(1 if item is _PINNED else length for item, length in pairs)
    layout = layout._replace(shape=shape + layout.shape[len(shape) :])
    return layout.sliced([0 if item is _PINNED else item for item in basic])


def _normalise(item: Any) -> Any:
    if item is None or item is Ellipsis or type(item) in (int, slice):
        return item
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, float | str):
        raise IndexError(_VALID)
    if hasattr(item, "__index__") and not hasattr(item, "dtype") and type(item) is not bool:
        return operator.index(item)
    array = as_array(item)
    if not array.size and isinstance(item, list | tuple):
        return array.astype(INDEX)
    if array.dtype.kind == "f":
        raise IndexError(_VALID)
    return array


def _axes_taken(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return int(item.ndim) if hasattr(item, "dtype") and item.dtype == bool else 1


def _offsets(index: Value, layout: Layout, axis: int) -> tuple[Value, bool]:
    """What an index array adds to the positions, and whether it forces a copy."""
    if index.dtype != bool:
        checked = checked_index(as_dtype(index, INDEX), length=layout.shape[axis])
        stride = layout.strides[axis]
        forces_copy = index.ndim or not isinstance(index, Traced)
        return (checked if stride == 1 else checked * stride), bool(forces_copy)
    axes = slice(axis, axis + index.ndim)
    masked = Layout(0, layout.shape[axes], layout.strides[axes])
    if index.shape != masked.shape:
        raise IndexError(f"a mask of shape {index.shape} does not match the axes {masked.shape}")
    chosen = flat_nonzero(index)
    return (chosen if masked.is_contiguous else gather(masked.positions(), chosen)), True
