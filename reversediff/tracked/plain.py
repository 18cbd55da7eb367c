"""Calling code that needs plain arrays, where no derivative is lost by doing so."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from reversediff.operands.coercion import as_array, contains_traced
from reversediff.operands.wrappers import Wrapper
from reversediff.primitives.core import Value
from reversediff.tracked.base import Tracked, carries_derivative, guarded_value, peek

# What the calls below return when the arguments cannot be made plain.
DECLINED = object()


def mapped(convert: Callable[[Any], Any], value: Any) -> Any:
    """Nested lists, tuples and dicts, with each traced value in them converted."""
    kind = type(value)
    if kind in (list, tuple) and contains_traced(value):
        return kind([mapped(convert, item) for item in value])
    if kind is dict and contains_traced(value):
        return {key: mapped(convert, item) for key, item in value.items()}
    return convert(value) if contains_traced(value) else value


def shown(value: Any) -> Value:
    """The plain numbers with no guard, fit only for display."""
    return value._example() if isinstance(value, Wrapper) else peek(as_array(value)).copy()


def traced_in(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, value)
    return found


def is_tracked(value: Any) -> bool:
    """Whether a nested value holds something traced that is not merely an untracked array."""
    return contains_traced(value) and not all(map(is_untracked, traced_in(value)))


def call_on_untracked(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Value:
    """Call `function` on plain arrays if every traced value among its arguments is untracked."""
    arguments = tuple(args), dict(kwargs)
    arrays = traced_in(arguments)
    if not all(map(is_untracked, arrays)):
        return DECLINED
    plain_args, plain_kwargs = mapped(lambda array: array._plain_view(), arguments)
    return _rewrapped(function(*plain_args, **plain_kwargs), args, arrays)


def _rewrapped(result: Any, args: Sequence[Any], arrays: list[Any]) -> Any:
    if type(result) in (list, tuple):
        return type(result)(_rewrapped(item, args, arrays) for item in result)
    if type(result) is not np.ndarray or any(result is given for given in args):
        return result
    for array in arrays:
        if (view := array._as_own_view(result)) is not None:
            return view
    return arrays[0]._adopted(result) if arrays else result


def call_on_guarded(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Value:
    """Call `function` on guarded plain values if none of its arguments has a derivative."""
    arguments = tuple(args), dict(kwargs)
    if has_derivative(arguments):
        return DECLINED
    plain_args, plain_kwargs = mapped(as_guarded, arguments)
    return function(*plain_args, **plain_kwargs)


def has_derivative(value: Any) -> bool:
    """Whether making a nested value plain would drop a derivative."""
    for item in traced_in(value):
        if isinstance(item, Wrapper):
            parts = item._arrays()
        else:
            parts = item.ravel().tolist() if type(item) is np.ndarray else [item]
        if any(isinstance(part, Tracked) and carries_derivative(part) for part in parts):
            return True
    return False


def as_guarded(value: Any) -> Any:
    """The plain form of something with no derivative. Replays are held to its contents."""
    if isinstance(value, Wrapper):
        return value._as_plain()
    value = as_array(value)
    if is_untracked(value):
        return value._plain_view()
    plain = guarded_value(value)
    if type(plain) is np.ndarray:
        # A write into this copy would never reach the tracked array.
        plain.flags.writeable = False
    return plain


def is_untracked(value: Any) -> bool:
    """Whether `value` is a TrackedArray into which nothing tracked has been written."""
    return hasattr(type(value), "_plain_view") and bool(value._is_untracked)
