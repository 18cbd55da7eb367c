"""Which parts of a nested value are its arrays."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reversediff.operands.coercion import COMPLEX, MeetsComplex, as_operand
from reversediff.operands.wrappers import Wrapper, adapter_for_subclass
from reversediff.primitives.core import FLOAT, Shape, Traced, Value
from reversediff.recording.structures.atoms import SCALAR_TYPES
from reversediff.tracked.param import Param
from reversediff.tracked.real import TrackedReal

# Gives the array that an item stands for, or None if it is a container or a setting. Its second
# argument says whether the item is a named field.
LeafRule = Callable[[Any, bool], Value]

_MOST_AXES = 64


def shape_of_numbers(value: Any, depth: int = 0) -> Shape | None:
    """The shape of a number or of lists of them. None if they are ragged, or hold anything else."""
    if type(value) is not list:
        return () if type(value) is TrackedReal or isinstance(value, numbers.Number) else None
    if {float, int}.issuperset(map(type, value)):
        return (len(value),)
    if depth == _MOST_AXES or (first := shape_of_numbers(value[0], depth + 1)) is None:
        return None
    is_even = all(shape_of_numbers(item, depth + 1) == first for item in value[1:])
    return (len(value), *first) if is_even else None


def input_leaf(value: Any, is_named: bool) -> Value:
    """What is differentiated: numbers, sequences of them and arrays, all as floats.

    Complex ones have a further, last axis for their two parts.
    """
    if type(value) is not np.ndarray and not isinstance(value, Traced):
        if is_named and isinstance(value, int):
            return None
        if isinstance(value, Sequence) and not isinstance(value, list | tuple | str | bytes):
            value = list(value)
        if shape_of_numbers(value) is None and not hasattr(value, "__array__"):
            return None
    try:
        array = as_operand(value)
    except MeetsComplex:
        return COMPLEX.adapter.parts(value)
    if array is NotImplemented:
        raise TypeError(f"expected real numbers, got a {type(value).__name__}")
    array = FLOAT.type(array) if type(array) in (int, float) else array
    return array if array.dtype in (np.float32, np.float64) else array.astype(FLOAT)


def is_split(value: Any, leaf: Value) -> bool:
    """Whether an input is complex, and so its leaf has an axis more."""
    return bool(leaf.shape[-1:] == (2,) and leaf.ndim > np.ndim(value))


def vector_leaf(value: Any, is_named: bool) -> Value:
    """Where one array is expected, a tuple of numbers is that array too."""
    return input_leaf(_listed(value), is_named)


def _listed(value: Any) -> Any:
    return list(map(_listed, value)) if isinstance(value, tuple) else value


def argument_leaf(value: Any, is_named: bool) -> Value:
    """What each replay reads anew without differentiating it. A Param sees to that by itself."""
    kind = type(value)
    if kind in SCALAR_TYPES:
        return np.asarray(value)[()] if issubclass(kind, float | np.floating) else None
    if kind is not np.ndarray and issubclass(kind, np.ndarray) and adapter_for_subclass(kind):
        return None  # Its adapter opens it.
    is_numeric = issubclass(kind, np.ndarray) and value.dtype.kind in "fiub"
    is_traced = issubclass(kind, Traced) and not issubclass(kind, Param)
    return as_operand(value) if is_numeric or is_traced else None


def result_leaf(value: Any, is_named: bool) -> Value:
    """What a function returns that may depend on its inputs."""
    if isinstance(value, Wrapper | Param) or (type(value) is np.ndarray and value.dtype.hasobject):
        return as_operand(value)
    return argument_leaf(value, is_named)


def no_leaf(value: Any, is_named: bool) -> Value:
    return None
