"""Functions known at sample points: grids, differences, integrals and interpolation."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from reversediff.functions.arguments import as_doubles, inexact, with_length
from reversediff.functions.numpy.joining import concatenate
from reversediff.functions.numpy.selecting import take
from reversediff.functions.numpy.shaping import along, broadcast_arrays, broadcast_to, moveaxis
from reversediff.functions.numpy.sorting import searchsorted
from reversediff.operands.coercion import as_array, checked_operand
from reversediff.primitives.core import BOOL, FLOAT, Traced, Value
from reversediff.primitives.elementwise import as_dtype, where
from reversediff.primitives.movement import gather
from reversediff.primitives.registry import implements


def _in_common_precision(*values: Any) -> list[Value]:
    operands = [checked_operand(value) for value in values]
    dtype = np.result_type(*(getattr(x, "dtype", x) for x in operands), 1.0)
    return [as_dtype(as_array(x), dtype) for x in operands]


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Value:
    if (num := operator.index(num)) < 0:
        raise ValueError(f"the number of samples cannot be negative, got {num}")
    start, stop = _in_common_precision(start, stop)
    intervals = num - 1 if endpoint else num
    step = (stop - start) / max(intervals, 1)
    counts = np.arange(num, dtype=step.dtype).reshape((num,) + (1,) * step.ndim)
    samples = counts * step + start
    if endpoint and num > 1:
        samples = where(counts == intervals, stop, samples)
    samples = moveaxis(samples, 0, axis)
    if dtype is not None:
        samples = (np.floor(samples) if np.dtype(dtype).kind in "iu" else samples).astype(dtype)
    return (samples, step if intervals > 0 else np.nan) if retstep else samples


@implements(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Value:
    start, stop = _in_common_precision(start, stop)
    start = broadcast_arrays(start, base)[0]
    samples = moveaxis(
        np.power(checked_operand(base), linspace(start, stop, num, endpoint)), 0, axis
    )
    return samples if dtype is None else samples.astype(dtype)


@implements(np.geomspace)
def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Value:
    start, stop = (as_doubles(end) for end in (start, stop))
    if np.any((start == 0) | (stop == 0)):
        raise ValueError("a geometric sequence cannot include zero")
    samples = start * np.exp(linspace(0, np.log(stop / start), num, endpoint))
    if endpoint and num > 1:
        samples = concatenate([samples[:-1], broadcast_to(stop, (1, *samples.shape[1:]))])
    return moveaxis(samples, 0, axis).astype(dtype or FLOAT, copy=False)


def _neighbours(a: Value, axis: int) -> tuple[Value, Value]:
    return a[along(axis, slice(-1))], a[along(axis, slice(1, None))]


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Value:
    if not n:
        return a
    a = as_array(a)
    if n < 0 or not a.ndim:
        raise ValueError("diff needs an order that is not negative, and at least one axis")
    axis = normalize_axis_index(axis, a.ndim)
    if prepend is not None or append is not None:
        parts = [as_array(part) for part in (prepend, a, append) if part is not None]
        edge = with_length(a.shape, axis, 1)
        a = concatenate([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        earlier, later = _neighbours(a, axis)
        a = later != earlier if a.dtype == BOOL else later - earlier
    return a


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Value:
    steps = diff(as_array(ary).reshape(-1))
    parts = [part for part in (to_begin, steps, to_end) if part is not None]
    return concatenate(parts, None, dtype=steps.dtype)


def _slopes(f: Value, spacing: Value, edge_order: int) -> Value:
    """The derivative along the first axis, from parabolas through neighbouring samples."""
    if f.shape[0] <= edge_order:
        raise ValueError(f"a gradient of edge order {edge_order} needs {edge_order + 1} samples")
    if not spacing.ndim:
        secants = diff(f, axis=0) / spacing
        middle, left, right = (f[2:] - f[:-2]) / (2 * spacing), secants[0], secants[-1]
    elif spacing.shape == f.shape[:1]:
        widths = diff(spacing).reshape((-1,) + (1,) * (f.ndim - 1))
        secants = diff(f, axis=0) / widths
        weighted = widths[1:] * secants[:-1] + widths[:-1] * secants[1:]
        middle, left, right = weighted / (widths[:-1] + widths[1:]), secants[0], secants[-1]
    else:
        raise ValueError("a spacing must be a scalar, or one coordinate for each sample")
    if edge_order == 2:
        # A parabola's secant is the mean of its slopes at the two ends.
        left, right = 2 * left - middle[0], 2 * right - middle[-1]
    return concatenate([np.expand_dims(left, 0), middle, np.expand_dims(right, 0)])


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Value:
    f = inexact(f)
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    spacings = [inexact(spacing) for spacing in varargs or [f.dtype.type(1)]]
    if len(spacings) == 1 and not spacings[0].ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"expected a spacing for each of {len(axes)} axes, got {len(spacings)}")
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, not {edge_order}")
    results = tuple(
        moveaxis(as_dtype(_slopes(moveaxis(f, axis, 0), spacing, edge_order), f.dtype), 0, axis)
        for axis, spacing in zip(axes, spacings, strict=True)
    )
    return results[0] if len(results) == 1 else results


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Value:
    y = as_array(y)
    own_axis = normalize_axis_index(axis, y.ndim)
    if x is None:
        widths = checked_operand(dx)
    elif (x := as_array(x)).ndim == 1:
        widths = diff(x).reshape((max(x.size - 1, 0),) + (1,) * (y.ndim - 1 - own_axis))
    else:
        widths = diff(x, axis=axis)
    earlier, later = _neighbours(y, own_axis)
    return np.sum(widths * (earlier + later), axis) / 2.0


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Value:
    angles = moveaxis(p, axis, 0)
    steps = diff(angles, axis=0, prepend=angles[:1])
    # A step of exactly half a period is left as it is.
    turns = np.sign(steps) * np.ceil(np.abs(steps) / period - 0.5)
    if discont is not None:
        turns = where(np.abs(steps) < discont, 0, turns)
    dtype = np.result_type(angles.dtype, getattr(period, "dtype", period))
    return moveaxis(as_dtype(angles - period * np.cumsum(turns, 0), dtype), 0, axis)


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Value:
    x, xp, fp = (as_doubles(value) for value in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(f"xp and fp must be vectors alike, got shapes {xp.shape} and {fp.shape}")
    if period is not None:
        if period == 0:
            raise ValueError("the period cannot be zero")
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = take(np.argsort(xp), np.arange(-1, xp.size + 1), mode="wrap")
        xp = take(xp, order) + period * np.pad(np.zeros(xp.size), 1, constant_values=(-1, 1))
        fp = take(fp, order)
    widths = diff(xp)
    slopes = diff(fp) / where(widths == 0, 1, widths)
    # The last point starts a segment of its own, so that its value comes out exactly.
    slopes = concatenate([slopes, slopes[-1:]]) if slopes.size else np.zeros(1)
    segment = searchsorted(xp[1:], x, "right")
    slope, run, start = gather(slopes, segment), x - gather(xp, segment), gather(fp, segment)
    inside = slope * run + start
    if isinstance(fp, Traced) or not np.isfinite(fp).all():
        # An infinite value fills the segments beside it, all but their far ends.
        filled = where(run == 0, start, start + gather(concatenate([fp[1:], fp[-1:]]), segment))
        inside = where(np.isfinite(slope) | np.isnan(x), inside, filled)
    result = where(x > xp[-1], fp[-1] if right is None else checked_operand(right), inside)
    return where(x < xp[0], fp[0] if left is None else checked_operand(left), result)
