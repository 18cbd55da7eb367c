"""Turning what users hold (lists, object arrays, tables) into operands for primitives."""

import numbers
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from reversediff.errors import MissingRuleError, at_user_line
from reversediff.primitives.core import Shape, Traced, Value
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.movement import pack

_NUMBERS = frozenset({float, int, bool, np.float64, np.int64})


class NotRealError(MissingRuleError, TypeError):
    """Something that NumPy would accept, such as a complex number, where only real arrays do."""


class Labelled:
    """A pandas Series or DataFrame whose numbers are traced."""

    __slots__ = ()
    values: Value

    def _arrays(self) -> list[Value]:
        """The traced arrays that it is made of."""
        raise NotImplementedError

    def _as_pandas(self) -> Any:
        """The plain pandas object, to whose contents and labels replays are then held."""
        raise NotImplementedError


def as_operand(value: Any) -> Value:
    """`value` as something that a primitive accepts, or NotImplemented.

    Python's ints and floats stay as they are, since they adapt to the precision they meet.
    """
    kind = type(value)
    if kind is float or kind is int or isinstance(value, Traced):
        return value
    if kind is np.ndarray or isinstance(value, np.generic):
        return _real_array(value)
    if isinstance(value, list | tuple):
        return _assemble(value)
    if isinstance(value, Labelled):
        return value.values
    # These subclasses change what arithmetic means, so their bare data would mislead.
    if isinstance(value, np.matrix) or (isinstance(value, np.ndarray) and hasattr(value, "mask")):
        raise NotRealError(at_user_line(f"expected a plain array, got a {kind.__name__}"))
    if isinstance(value, bool | complex | range) or hasattr(value, "__array__"):
        return _real_array(np.asarray(value))
    if isinstance(value, numbers.Real):
        return float(value)
    return NotImplemented


def as_array(value: Any) -> Value:
    """`value` as something with a shape and a dtype, which may be a scalar."""
    operand = as_operand(value)
    if operand is NotImplemented:
        raise TypeError(at_user_line(f"expected numbers, got a {type(value).__name__}"))
    return np.asarray(operand)[()] if type(operand) in (int, float) else operand


def promoted(values: Iterable[Any]) -> list[Value]:
    """The values as arrays of their common dtype."""
    arrays = [as_array(value) for value in values]
    if len(dtypes := {array.dtype for array in arrays}) == 1:
        return arrays
    dtype = np.result_type(*dtypes)
    return [as_dtype(array, dtype) for array in arrays]


def contains_traced(value: Any) -> bool:
    """Whether a traced value lies anywhere in nested lists, tuples, dicts or object arrays."""
    if isinstance(value, (Traced, Labelled)):
        return True
    if isinstance(value, (list, tuple)):
        is_data = len(value) > 4 and _NUMBERS.issuperset(map(type, value))
        return not is_data and any(map(contains_traced, value))
    if type(value) is np.ndarray:
        return value.dtype.hasobject and any(map(contains_traced, value.flat))
    return type(value) is dict and any(map(contains_traced, value.values()))


def is_sparse(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(value))


def is_table(value: Any) -> bool:
    """Whether `value` is a pandas Series or DataFrame, plain or traced."""
    return isinstance(value, Labelled) or hasattr(type(value), "iloc")


def _real_array(array: Value) -> Value:
    dtype = array.dtype
    if dtype.kind in "fiub":
        return array if dtype.isnative else array.astype(dtype.newbyteorder("="))
    if dtype.kind == "O":
        return _assemble(array.tolist()) if array.ndim else as_array(array[()])
    raise NotRealError(at_user_line(f"expected real numbers, got {dtype}"))


def _assemble(nested: Any) -> Value:
    if nested and all(isinstance(item, Traced) and not item.shape for item in nested):  # type: ignore[attr-defined]
        dtypes = {item.dtype for item in nested}
        return pack(*(nested if len(dtypes) == 1 else promoted(nested)), shape=(len(nested),))
    if not contains_traced(nested):
        array = np.asarray(nested)
        return _real_array(array.astype(float) if array.dtype.hasobject else array)
    parts: list[Value] = []

    def collect(item: Any) -> Shape:
        if not isinstance(item, list | tuple):
            parts.append(as_array(item))
            return tuple(parts[-1].shape)
        shapes = {collect(child) for child in item} or {()}
        if len(shapes) > 1:
            raise ValueError(f"cannot make one array of elements with shapes {sorted(shapes)}")
        return (len(item), *shapes.pop())

    shape = collect(nested)
    return pack(*promoted(parts), shape=shape)
