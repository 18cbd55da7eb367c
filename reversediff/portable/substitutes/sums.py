"""Sums in NumPy's own order, for those on whose last bit a decision may turn."""

import math

import numpy as np

from reversediff.portable.substitutes.slices import reordered
from reversediff.primitives.core import Shape, Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.reductions import ordered_sum

# NumPy halves a run until it is this short, and then keeps so many running totals.
_LONGEST_BLOCK, _TOTALS = 128, 8


def sum_as_numpy(x: Value, *, axes: Shape) -> Value:
    """Each run of the last axes is added up in pairs, and the runs are added in order."""
    kept = [axis for axis, n in enumerate(x.shape) if axis not in axes and n > 1]
    shape = x.shape[: kept[-1] + 1] if kept else ()
    runs = _pairwise(x.reshape(*shape, math.prod(x.shape[len(shape) :])))
    runs = runs.transpose(*kept, *(axis for axis in range(len(shape)) if axis not in kept))
    result = [n for axis, n in enumerate(x.shape) if axis not in axes]
    return _in_order(runs.reshape(*result, -1))


def _in_order(x: Value, axis: int = -1) -> Value:
    return ordered_sum(x, axes=(x.ndim + axis,))


def _pairwise(x: Value) -> Value:
    if (count := x.shape[-1]) < _TOTALS:
        return _in_order(x)
    blocks = [range(count)]
    while max(map(len, blocks)) > _LONGEST_BLOCK:
        blocks = [half for block in blocks for half in _halves(block)]
    starts, stops = np.array([(block.start, block.stop) for block in blocks]).T[..., None]
    rests = stops - (stops - starts) % _TOTALS

    def between(first: Value, end: Value) -> Value:
        places = first + np.arange(np.max(end - first))
        return where(places < end, reordered(x[..., None, :], np.minimum(places, count - 1)), 0)

    totals = between(starts, rests).reshape(*x.shape[:-1], len(blocks), -1, _TOTALS)
    totals = _by_halves(_in_order(totals, -2))
    if count % _TOTALS:
        totals = _in_order(np.concatenate([totals[..., None], between(rests, stops)], -1))
    return _by_halves(totals)


def _halves(block: range) -> tuple[range, range]:
    """A short block is paired with an empty one, so that all lie at one depth."""
    half = len(block) // 2
    middle = half - half % _TOTALS if len(block) > _LONGEST_BLOCK else len(block)
    return block[:middle], block[middle:]


def _by_halves(x: Value) -> Value:
    while x.shape[-1] > 1:
        x = x[..., ::2] + x[..., 1::2]
    return x[..., 0]
