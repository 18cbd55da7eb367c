"""Arrays made by repeating, rotating or extending another's elements."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from reversediff.functions.arguments import known, with_axis, with_length
from reversediff.functions.numpy.joining import concatenate, with_ndim
from reversediff.functions.numpy.shaping import along, broadcast_arrays, broadcast_to, index
from reversediff.operands.coercion import as_array
from reversediff.operands.operand import as_shape
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.registry import implements, unsupported


@implements(np.tile)
def tile(A: Any, reps: Any) -> Value:
    counts = as_shape(known(reps))
    a = with_ndim(as_array(A), len(counts))
    pairs = list(zip((1,) * (a.ndim - len(counts)) + counts, a.shape, strict=True))
    spaced = a.reshape([n for length in a.shape for n in (1, length)])
    copies = broadcast_to(spaced, [n for pair in pairs for n in pair]).copy()
    return copies.reshape([count * length for count, length in pairs])


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Value:
    (a, axis), counts = with_axis(a, axis), known(repeats)
    if counts.size != 1 or counts.dtype.kind != "i" or counts.item() < 0:
        return index(a, along(axis, np.repeat(np.arange(a.shape[axis]), counts.tolist())))
    count, before, after = counts.item(), a.shape[: axis + 1], a.shape[axis + 1 :]
    copies = broadcast_to(a.reshape(*before, 1, *after), (*before, count, *after)).copy()
    return copies.reshape(with_length(a.shape, axis, a.shape[axis] * count))


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Value:
    flat, shape = as_array(a).reshape(-1), as_shape(new_shape)
    if not flat.size:
        return np.zeros(shape, flat.dtype)
    return flat[np.arange(math.prod(shape)) % flat.size].reshape(shape)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Value:
    a = as_array(a)
    if axis is None:
        return roll(a.reshape(-1), shift, 0).reshape(a.shape)
    steps: Any = np.broadcast(known(shift), axis)
    for step, which in steps:
        which = normalize_axis_index(which, a.ndim)
        cut = -int(step) % max(a.shape[which], 1)
        ends = a[along(which, slice(cut, None))], a[along(which, slice(cut))]
        a = concatenate(ends, which)
    return a


@implements(np.meshgrid)
def meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Value, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grids = tuple(
        x.reshape(with_length((1,) * len(xi), axis, x.size))
        for x, axis in zip(map(as_array, xi), axes, strict=True)
    )
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(grid.copy() for grid in grids) if copy else grids


_COPYING_MODES = ("edge", "wrap", "reflect", "symmetric")
_STATISTIC_MODES: dict[str, Any] = {
    "mean": np.mean,
    "median": np.median,
    "maximum": np.max,
    "minimum": np.min,
}


@implements(np.pad)
def pad(
    array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None
) -> Value:
    a = as_array(array)
    if mode != "constant" and constant_values is not None:
        raise ValueError(f"constant_values does not apply to mode {mode!r}")
    if mode not in ("constant", "empty", *_COPYING_MODES, *_STATISTIC_MODES):
        raise unsupported("numpy.pad", f"mode={mode!r} is not honoured")
    if isinstance(pad_width, dict):
        by_axis = {normalize_axis_index(axis, a.ndim): n for axis, n in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(a.ndim)]
    widths = np.broadcast_to(known(pad_width), (a.ndim, 2))
    if (widths < 0).any():
        raise ValueError("pad_width cannot be negative")
    fill = as_array(0 if constant_values is None else constant_values)
    fills = broadcast_to(as_dtype(fill, a.dtype), widths.shape)
    for axis, pair in enumerate(map(as_shape, widths)):
        if mode in _COPYING_MODES:
            a = index(a, along(axis, np.pad(np.arange(a.shape[axis]), pair, mode)))
            continue
        ends = fills[axis]
        if mode in _STATISTIC_MODES:
            level = _STATISTIC_MODES[mode](a, axis, keepdims=True)
            ends = [as_dtype(level if a.dtype.kind == "f" else np.rint(level), a.dtype)] * 2
        before, after = (
            broadcast_to(end, with_length(a.shape, axis, width))
            for end, width in zip(ends, pair, strict=True)
        )
        a = concatenate([before, a, after], axis)
    return a if a.ndim else a.copy()
