"""Swapping the callables that NumPy's dispatch cannot reach, and following calls into Python."""

import sys
import weakref
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from reversediff.primitives.coercion import contains_traced
from reversediff.primitives.core import Traced, Value
from reversediff.primitives.operand import store
from reversediff.primitives.registry import call_implementation, find_implementation
from reversediff.recording.rewrite import Hooks, with_hooks
from reversediff.tracked.array import _TRACKED, call_on_blanks, present
from reversediff.tracked.base import current_tape

_ALLOCATORS = frozenset({np.zeros, np.ones, np.empty, np.full, np.eye, np.identity, np.array})
_NOT_FOLLOWED = frozenset({"reversediff", "numpy", "pandas"})

_rewritten: weakref.WeakKeyDictionary[CodeType, CodeType] = weakref.WeakKeyDictionary()


def intercepted(callee: Any) -> Any:
    """What to call in place of `callee` during a recording."""
    kind = type(callee)
    if kind is MethodType:
        return MethodType(intercepted(callee.__func__), callee.__self__)
    if kind is np.ufunc or current_tape.get() is None:
        return callee
    if kind.__hash__ is not None and (callee in _ALLOCATORS or find_implementation(callee)):
        return partial(_call_numpy, callee)
    if kind is FunctionType:
        package = callee.__globals__.get("__name__", "").partition(".")[0]
        if package == "scipy":
            return partial(_call_scipy, callee)
        return callee if package in _NOT_FOLLOWED else _followed(callee)
    if callable(callee) and type(kind.__call__) is FunctionType and not isinstance(callee, type):
        return MethodType(intercepted(kind.__call__), callee)
    return callee


def _call_numpy(function: Any, /, *args: Any, **kwargs: Any) -> Value:
    if not contains_traced((args, kwargs)):
        result = function(*args, **kwargs)
        return present(result) if function in _ALLOCATORS else result
    if (result := call_on_blanks(function, args, kwargs)) is not _TRACKED:
        return result
    out = kwargs.pop("out", None)
    result = call_implementation(function, args, kwargs)
    return result if out is None else store(out, result)


def _call_scipy(function: Any, /, *args: Any, **kwargs: Any) -> Value:
    return (_followed(function) if contains_traced((args, kwargs)) else function)(*args, **kwargs)


def _followed(function: FunctionType) -> FunctionType:
    """A copy with hooked calls that shares the function's globals and closure cells."""
    code = function.__code__
    if code not in _rewritten:
        _rewritten[code] = with_hooks(code, _HOOKS)
    copy = FunctionType(
        _rewritten[code], function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


class _Sparse:
    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix

    def __matmul__(self, other: Value) -> Value:
        return other.__rmatmul__(self.matrix)

    def __mul__(self, other: Value) -> Value:
        return other.__rmul__(self.matrix)


def _operand(left: Any, right: Any) -> Any:
    sparse = sys.modules.get("scipy.sparse")
    return _Sparse(left) if isinstance(right, Traced) and sparse and sparse.issparse(left) else left


def _same(first: Any, *rest: Any) -> Any:
    return first


_HOOKS = Hooks(intercepted, _same, _operand, _same, _same, _same, _same)
