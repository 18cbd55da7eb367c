"""Arrays made by repeating, rotating or extending another's elements."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from reversediff.functions.arguments import known, with_axis, with_length
from reversediff.functions.numpy.joining import concatenate, with_ndim
from reversediff.functions.numpy.shaping import along, broadcast_arrays, broadcast_to, index
from reversediff.operands.coercion import as_array, contains_traced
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
    if not flat.size or min(shape, default=0) < 0:  # NumPy raises for the latter.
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
_OPTIONS = {
    **dict.fromkeys(("empty", "edge", "wrap")),
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    **dict.fromkeys(_STATISTIC_MODES, "stat_length"),
    "constant": "constant_values",
    "linear_ramp": "end_values",
}


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Value:
    a = as_array(array)
    if callable(mode):
        raise unsupported("numpy.pad", "a function as the mode is not honoured")
    if mode not in _OPTIONS:
        raise ValueError(f"mode {mode!r} is not supported")
    option = options.pop(_OPTIONS[mode] or "", None)
    if options:
        raise ValueError(f"{', '.join(options)} does not apply to mode {mode!r}")
    if isinstance(pad_width, dict):
        by_axis = {normalize_axis_index(axis, a.ndim): n for axis, n in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(a.ndim)]
    widths = np.broadcast_to(known(pad_width), (a.ndim, 2))
    if (widths < 0).any():
        raise ValueError("pad_width cannot be negative")
    if mode in _STATISTIC_MODES:
        option = np.array(option, object) if not contains_traced(option) else known(option)
        settings = np.broadcast_to(option, widths.shape)
    elif mode not in _COPYING_MODES:
        settings = broadcast_to(as_array(0 if option is None else option), widths.shape)
    for axis, pair in enumerate(map(as_shape, widths)):
        if mode in _COPYING_MODES and (option != "odd" or a.shape[axis] < 2):
            a = index(a, along(axis, np.pad(np.arange(a.shape[axis]), pair, mode)))
            continue
        # Each end is made as the start of the array, read from that end.
        ends = []
        for side, width in enumerate(pair):
            step = along(axis, slice(None, None, -1 if side else 1))
            setting = None if mode in _COPYING_MODES else settings[axis, side]
            if mode in ("constant", "empty"):
                end = as_dtype(setting, a.dtype)
                ends.append(broadcast_to(end, with_length(a.shape, axis, width)))
            else:
                ends.append(_lead_in(a[step], axis, width, mode, setting)[step])
        a = concatenate([ends[0], a, ends[1]], axis)
    return a if a.ndim else a.copy()


def _lead_in(a: Value, axis: int, width: int, mode: str, setting: Any) -> Value:
    """What goes before `a`, in the modes that compute it from the elements."""
    if mode == "linear_ramp":
        return np.linspace(setting, a[along(axis, 0)], width, False, dtype=a.dtype, axis=axis)
    if mode in _STATISTIC_MODES:
        nearest = a[along(axis, slice(None if setting is None else round(setting)))]
        level = _STATISTIC_MODES[mode](nearest, axis, keepdims=True)
        level = as_dtype(level if a.dtype.kind == "f" else np.rint(level), a.dtype)
        return broadcast_to(level, with_length(a.shape, axis, width))
    # An odd reflection turns the array about its first element, as often as it takes.
    turns, skipped = [a], int(mode == "reflect")
    while (missing := width - (len(turns) - 1) * (a.shape[axis] - skipped)) > 0:
        whole = concatenate(turns[:2], axis)
        count = min(missing, a.shape[axis] - skipped)
        mirrored = np.flip(whole[along(axis, slice(skipped, skipped + count))], axis)
        turns.insert(0, 2 * whole[along(axis, slice(1))] - mirrored)
    return concatenate(turns, axis)[along(axis, slice(width))]
