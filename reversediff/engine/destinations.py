"""Handing results over, and checking and filling `out=`."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from reversediff.operands.wrappers import is_more_than_an_array, unknown_subclass
from reversediff.primitives.core import Array, Shape, Spec, Traced, Value
from reversediff.recording.structures.trees import flatten


def _array_leaf(value: Any, is_named: bool) -> Value:
    return value if isinstance(value, np.ndarray | Traced) else None


def destinations(out: Any, shapes: Sequence[Shape]) -> list[Value]:
    """The arrays in `out`, once they are known to be fit for results of these shapes."""
    arrays = [out] if type(out) is np.ndarray else flatten(out, _array_leaf)[0]
    if len(arrays) != len(shapes):
        raise TypeError(
            f"expected out to hold {len(shapes)} NumPy array(s), "
            f"got a {type(out).__name__} with {len(arrays)}"
        )
    for array, shape in zip(arrays, shapes, strict=True):
        if is_more_than_an_array(type(array)):
            raise unknown_subclass(type(array))
        if array.dtype.kind != "f":
            kind = type(array).__name__
            raise TypeError(f"expected out to be a plain float array, got {kind} of {array.dtype}")
        if array.shape != shape:
            raise ValueError(f"expected out of shape {shape}, got shape {array.shape}")
        if isinstance(array, np.ndarray) and not array.flags.writeable:
            raise ValueError("expected out to be writeable, got a read-only array")
    return arrays


def fill(arrays: Sequence[Value], results: Sequence[Value]) -> None:
    for array, result in zip(arrays, results, strict=True):
        if array is not result:
            array[...] = result


def direct_targets(
    arrays: Sequence[Value], specs: Sequence[Spec], inputs: Sequence[Value]
) -> list[Array | None]:
    """Each of the arrays that an executor can write straight into, and None for the others."""
    spans = sorted(byte_bounds(x) for x in inputs if type(x) is np.ndarray)
    ends = [0, *accumulate((end for _, end in spans), max)]

    def is_fit(array: Value, spec: Spec) -> bool:
        if type(array) is not np.ndarray or array.dtype != spec.dtype or not array.flags.carray:
            return False
        start, end = byte_bounds(array)
        return ends[bisect_left(spans, (end,))] <= start

    return [x if is_fit(x, spec) else None for x, spec in zip(arrays, specs, strict=True)]


def unboxed(outputs: Sequence[Value]) -> list[Value]:
    """The outputs with a scalar for each array that has no axes."""
    return [x[()] if type(x) is np.ndarray and not x.shape else x for x in outputs]
