"""What the wrappers around a user's function have in common."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from reversediff.engine.calls import Function
from reversediff.graph.nodes import building
from reversediff.operands.coercion import as_operand, contains_traced
from reversediff.primitives.core import Traced, Value
from reversediff.recording.structures.trees import Structure, flatten
from reversediff.tape.columns import Tape
from reversediff.tracked.base import Recorded, current_tape
from reversediff.tracked.enclosures import sealed_off


def array_leaf(value: Any, is_named: bool = False) -> Value:
    """Arrays and tracked values. Python's own numbers are left as settings."""
    if type(value) is np.ndarray and value.dtype.hasobject:
        return as_operand(value) if contains_traced(value) else None
    is_numpy = type(value) is np.ndarray or isinstance(value, np.floating)
    is_numeric = is_numpy and value.dtype.kind in "fiub"
    return as_operand(value) if is_numeric or isinstance(value, Traced) else None


def _array_or_float_leaf(value: Any, is_named: bool) -> Value:
    return np.float64(value) if type(value) is float else array_leaf(value)


def is_narrow_float(value: Value) -> bool:
    return bool(value.dtype.kind == "f" and value.dtype.itemsize < 8)


def split_arguments(arguments: Any) -> tuple[list[Value], Structure]:
    """The operands among a call's arguments. Floats count, so that calls in a loop are alike."""
    leaves, structure = flatten(arguments, _array_or_float_leaf)
    # As an operand, a Python float would no longer adapt to float32.
    return (
        flatten(arguments, array_leaf) if any(map(is_narrow_float, leaves)) else (leaves, structure)
    )


def recording_tape(snapshots: Iterable[Value]) -> Tape | None:
    """The tape of the function being recorded, or else the one that a user tracks by hand."""
    if (tape := current_tape.get()) is not None:
        return tape
    return next((x.tape for x in snapshots if isinstance(x, Recorded)), None)


def identity(function: Any) -> Hashable:
    """The same for the methods and lambdas that each pass of a loop makes anew."""
    if type(function) is MethodType:
        return id(function.__self__), identity(function.__func__)
    if type(function) is FunctionType and not function.__kwdefaults__:
        parts = *(function.__closure__ or ()), *(function.__defaults__ or ())
        return id(function.__code__), id(function.__globals__), *map(id, parts)
    return id(function)


def wrong_result(rule: Function, role: str, expected: str, got: object) -> ValueError:
    """The error for a user's rule that returned the wrong thing, which names its line."""
    code = getattr(rule, "__code__", None)
    place = f"{code.co_filename}:{code.co_firstlineno}: " if code else ""
    name = getattr(rule, "__name__", rule)
    return ValueError(f"{place}{name}, {role}, must return {expected}, but returned {got}")


@contextmanager
def sealed() -> Iterator[None]:
    """Run the user's code as if nothing were being recorded, out of reach of existing tapes."""
    with sealed_off(), building(None):
        yield
