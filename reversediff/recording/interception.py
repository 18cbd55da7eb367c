"""Swapping the callables that NumPy's dispatch cannot reach, and following calls into Python."""

import weakref
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from reversediff.primitives.coercion import contains_traced
from reversediff.primitives.core import Value
from reversediff.primitives.registry import IMPLEMENTATIONS, call_implementation
from reversediff.recording.rewrite import with_hooked_calls
from reversediff.tracked.array import present
from reversediff.tracked.base import current_tape

_ALLOCATORS = frozenset({np.zeros, np.ones, np.empty, np.full, np.eye, np.identity, np.array})
_NOT_FOLLOWED = frozenset({"reversediff", "numpy", "scipy"})

_rewritten: weakref.WeakKeyDictionary[CodeType, CodeType] = weakref.WeakKeyDictionary()


def intercepted(callee: Any) -> Any:
    """What to call in place of `callee` during a recording."""
    kind = type(callee)
    if kind is MethodType:
        return MethodType(intercepted(callee.__func__), callee.__self__)
    if kind is np.ufunc or kind.__hash__ is None or current_tape.get() is None:
        return callee
    if callee in _ALLOCATORS or callee in IMPLEMENTATIONS:
        return partial(_call_numpy, callee)
    if kind is FunctionType:
        package = callee.__globals__.get("__name__", "").partition(".")[0]
        return callee if package in _NOT_FOLLOWED else _followed(callee)
    return callee


def _call_numpy(function: Any, *args: Any, **kwargs: Any) -> Value:
    if function in (np.array, np.asarray) and contains_traced(args):
        return call_implementation(function, args, kwargs)
    result = function(*args, **kwargs)
    return present(result) if function in _ALLOCATORS else result


def _followed(function: FunctionType) -> FunctionType:
    """A copy with hooked calls that shares the function's globals and closure cells."""
    code = function.__code__
    if code not in _rewritten:
        _rewritten[code] = with_hooked_calls(code, _HOOK)
    copy = FunctionType(
        _rewritten[code], function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


class _Hook:
    __lshift__ = staticmethod(intercepted)


_HOOK = _Hook()
