"""Turning what users hold (lists, object arrays, tables) into operands for primitives."""

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

from reversediff.errors import MissingRuleError, at_user_line
from reversediff.operands.wrappers import NotRealError, Wrapper, adapter_of
from reversediff.primitives.core import Shape, Traced, Value
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.movement import pack

_NUMBERS = frozenset({float, int, bool, np.float64, np.int64})


class MeetsComplex(NotRealError):
    """Real code has met something complex. A caller that can take that starts again."""

    @classmethod
    def of(cls, dtype: Any) -> "MeetsComplex":
        return cls(at_user_line(f"expected real numbers, got {dtype}"))


class NoComplexRule(MissingRuleError):
    """A function has a rule only for real numbers. Its own Python code may serve instead."""


class _Complex:
    """`functions/complex` puts its adapter here, to which all such calls go."""

    adapter: Any


COMPLEX = _Complex()


def require_real(dtype: Any) -> None:
    if dtype is not None and np.dtype(dtype).kind == "c":
        raise MeetsComplex.of(np.dtype(dtype))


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
    if (adapter := adapter_of(value)) is not None:
        return as_operand(adapter.as_array(value))
    if has_own_ufuncs(value) and not isinstance(value, np.ndarray):
        return NotImplemented
    if isinstance(value, bool | complex | range) or hasattr(value, "__array__"):
        return _real_array(np.asarray(value))
    if isinstance(value, numbers.Real):
        return float(value)
    return NotImplemented


def has_own_ufuncs(value: Any) -> bool:
    """Whether this is another library's array, such as xarray's, and so more than its numbers."""
    kind = type(value)
    is_array = getattr(kind, "__array_ufunc__", None) is not None
    return is_array and kind is not np.ndarray and not issubclass(kind, Traced)


def checked_operand(value: Any) -> Value:
    """`as_operand`, where no other object can be left to do the work."""
    if (operand := as_operand(value)) is NotImplemented:
        raise NotRealError(at_user_line(f"expected plain numbers, got a {type(value).__name__}"))
    return operand


def as_array(value: Any) -> Value:
    """`value` as something with a shape and a dtype, which may be a scalar."""
    operand = checked_operand(value)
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
    if isinstance(value, (Traced, Wrapper)):
        return True
    if isinstance(value, (list, tuple)):
        is_data = len(value) > 4 and _NUMBERS.issuperset(map(type, value))
        return not is_data and any(map(contains_traced, value))
    if type(value) is np.ndarray:
        return value.dtype.hasobject and any(map(contains_traced, value.flat))
    return type(value) is dict and any(map(contains_traced, value.values()))


def _real_array(array: Value) -> Value:
    dtype = array.dtype
    if dtype.kind in "fiub":
        return array if dtype.isnative else array.astype(dtype.newbyteorder("="))
    if dtype.kind == "O":
        return _assemble(array.tolist()) if array.ndim else as_array(array[()])
    require_real(dtype)
    raise NotRealError(at_user_line(f"expected real numbers, got {dtype}"))


def _assemble(nested: Any) -> Value:
    if nested and all(isinstance(item, Traced) and not item.shape for item in nested):  # type: ignore[attr-defined]
        dtypes = {item.dtype for item in nested}
        return pack(*(nested if len(dtypes) == 1 else promoted(nested)), shape=(len(nested),))
    if not contains_traced(nested):
        array = np.asarray(nested)
        if array.dtype.hasobject and any(isinstance(x, complex) for x in array.flat):
            require_real(complex)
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
