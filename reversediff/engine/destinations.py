"""Handing results over, and checking and filling `out=`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reversediff.operands.wrappers import refuse_unknown_subclass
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
        refuse_unknown_subclass(type(array))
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


def direct_target(array: Value, spec: Spec, inputs: Sequence[Value]) -> Array | None:
    """`array`, if an executor can write straight into it."""
    is_plain = type(array) is np.ndarray and array.dtype == spec.dtype and array.flags.carray
    return array if is_plain and not any(np.may_share_memory(array, x) for x in inputs) else None


def unboxed(outputs: Sequence[Value]) -> list[Value]:
    """The outputs with a scalar for each array that has no axes."""
    return [x[()] if type(x) is np.ndarray and not x.shape else x for x in outputs]
