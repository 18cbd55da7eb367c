"""Calls into NumPy, SciPy, pandas and compiled extensions from intercepted code."""

import weakref
from collections.abc import Callable
from sys import _getframe
from types import FunctionType
from typing import Any

import numpy as np

from reversediff.errors import LostDerivativeError, MissingRuleError
from reversediff.functions.complex.values import Complex
from reversediff.operands.coercion import COMPLEX, NoComplexRule, contains_traced
from reversediff.operands.out_argument import call_with_out, lost_write
from reversediff.operands.wrappers import (
    Wrapper,
    adapter_for_package,
    adapter_of,
    refuse_unknown_subclass,
)
from reversediff.primitives.core import Traced, Value
from reversediff.primitives.registry import (
    IMPLEMENTATIONS,
    find_implementation,
    missing_rule,
    public_name,
)
from reversediff.recording.interception.indices import call_for_indices
from reversediff.recording.interception.integers import (
    SIGNED,
    among_integers,
    check_arguments,
    is_closed,
)
from reversediff.recording.interception.python_numbers import adapted
from reversediff.recording.interception.takeover import taken_over
from reversediff.recording.leftovers import current_leftovers
from reversediff.recording.structures.reach import attributes_of, reachable
from reversediff.tracked.array import TrackedArray, adopted, as_tracked_array
from reversediff.tracked.base import Recorded, current_tape
from reversediff.tracked.plain import (
    DECLINED,
    call_on_guarded,
    call_on_untracked,
    has_derivative,
    is_tracked,
)
from reversediff.tracked.real import TrackedReal, as_numpy
from reversediff.tracked.shortcut import record_total

DISPATCHER = type(np.sum)

# What these give is often filled in afterwards, so it comes out untracked.
_ALLOCATORS = frozenset(
    {np.zeros, np.ones, np.empty, np.full, np.eye, np.identity, np.copy, np.tile, np.diag}
    | {np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.repeat, np.ndarray}
    | {np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.fromiter, np.concatenate}
    | {np.ndarray.copy, np.ndarray.astype, np.ndarray.flatten}
)
_ALWAYS_NEW = frozenset(
    {np.zeros, np.ones, np.empty, np.full, np.eye, np.copy, np.ndarray.copy}
    | {np.zeros_like, np.ones_like, np.empty_like, np.full_like}
)

WRITERS = frozenset(
    map(id, (np.copyto, np.put, np.put_along_axis, np.putmask, np.place, np.fill_diagonal))
)

_FOR_WANT_OF_A_RULE = (
    *(LostDerivativeError, MissingRuleError),
    *(TypeError, AttributeError, NotImplementedError),
)


def call_ufunc(ufunc: Any, /, *args: Any, **kwargs: Any) -> Value:
    """NumPy's dispatch finds tracked operands by itself, unless they lie in lists."""
    if (tape := current_tape.get()) is not None and tape.has_python_numbers and is_closed(ufunc):
        args = among_integers(args)
    elif ufunc in SIGNED:
        check_arguments(ufunc, args, kwargs)
    if len(args) == 1 and type(args[0]) in (TrackedReal, TrackedArray) and not kwargs:
        return args[0].__array_ufunc__(ufunc, "__call__", args[0])
    _refuse_absorbing(args)
    if kwargs and _needs_taking_over(kwargs.get("out"), args):
        held = 1 + sum(x is kwargs["out"] for x in args)
        if (copy := taken_over(weakref.ref(kwargs["out"]), held)) is not None:
            args = tuple(copy if x is kwargs["out"] else x for x in args)
            kwargs["out"] = copy
    return ufunc(*map(_assembled, adapted(args) if len(args) == 2 else args), **kwargs)


def call_ufunc_method(method: Any, /, *args: Any, **kwargs: Any) -> Value:
    _refuse_absorbing(args)
    if method.__name__ != "at":
        return method(*map(_assembled, args), **kwargs)
    if _needs_taking_over(args[0], args[2:]):
        if (copy := taken_over(weakref.ref(args[0]), 1)) is None:
            raise lost_write()
        args = copy, *args[1:]
    return method(*args[:2], *map(_assembled, args[2:]))


def call_writer(function: Any, /, *args: Any, **kwargs: Any) -> Value:
    """One of `WRITERS`, which change their first argument."""
    if args and _needs_taking_over(args[0], args[1:]):
        if (copy := taken_over(weakref.ref(args[0]), 1)) is None:
            raise lost_write()
        args = copy, *args[1:]
    return call_library(None, function, *args, **kwargs)


def _needs_taking_over(target: Any, values: Any) -> bool:
    return type(target) is np.ndarray and not target.dtype.hasobject and has_derivative(values)


def _refuse_absorbing(operands: tuple[Any, ...]) -> None:
    """NumPy may ask a subclass before us, which could take a tracked value for a bare array."""
    for operand in operands:
        if (
            isinstance(operand, np.ndarray)
            and type(operand) is not np.ndarray
            and is_tracked(operands)
        ):
            refuse_unknown_subclass(type(operand))


def _assembled(value: Any) -> Any:
    is_nested = type(value) in (list, tuple, np.ndarray) and contains_traced(value)
    return COMPLEX.adapter.as_value(value) if is_nested else value


def call_array_method(method: Any, /, *args: Any, **kwargs: Any) -> Value:
    """A method of a plain array, as in `data.copy()` or `X.dot(w)`."""
    array, name = method.__self__, method.__name__
    if not contains_traced((array, args, kwargs)):
        result = method(*args, **kwargs)
        return _allocated(getattr(np.ndarray, name, None), result, (array,))
    if contains_traced(array):
        is_numeric = name in ("astype", "mean", "std", "var", "max", "min", "round", "clip")
        return getattr(_assembled(array) if is_numeric else array, name)(*args, **kwargs)
    if name in ("dot", "take", "clip", "searchsorted", "repeat", "choose"):
        return call_library(None, getattr(np, name), array, *args, **kwargs)
    return method(*args, **kwargs)


def call_library(
    follow: Callable[[Any], Any] | None, function: Any, /, *args: Any, **kwargs: Any
) -> Value:
    """Call the stand-in for `function` if it is given anything tracked, or else the original."""
    first = args[0] if args else None
    if not _is_surely_tracked(first) and (follow is None or not _holds_traced(function, args)):
        if not contains_traced(args) and not contains_traced(kwargs):
            if adapter_of(first) and _calls_back_to_tracked((*args, *kwargs.values())):
                return _without_stand_in(follow, function, args, kwargs)
            return _allocated(function, function(*args, **kwargs), args)
        if (result := call_on_untracked(function, args, kwargs)) is not DECLINED:
            return result
        if type(function) is DISPATCHER and _dispatches_itself(first):
            return function(*args, **kwargs)
    if function not in IMPLEMENTATIONS and find_implementation(function) is None:
        return _without_stand_in(follow, function, args, kwargs)
    check_arguments(function, args, kwargs)
    if function is np.where or function is np.clip:
        args = adapted(args)
    try:
        result = call_with_out(function, args, kwargs)
    except NoComplexRule:
        if follow is None or not isinstance(
            getattr(function, "_implementation", function), FunctionType
        ):
            raise
        return _without_stand_in(follow, function, args, kwargs)
    except MissingRuleError:
        if (result := call_on_guarded(function, args, kwargs)) is DECLINED:
            raise
    # A stand-in may hand an argument back, where NumPy would have converted it.
    return as_numpy(result) if result is first and function is not np.real else result


def call_sum(*args: Any, **kwargs: Any) -> Value:
    """`np.sum`, which ends the body of many a loop."""
    is_total = len(args) == 1 and not kwargs and type(args[0]) is TrackedArray
    total = record_total(args[0], _getframe(1)) if is_total else None
    return call_library(None, np.sum, *args, **kwargs) if total is None else total


def _is_surely_tracked(value: Any) -> bool:
    """A quick test that settles the commonest calls."""
    if type(value) is TrackedArray:
        return not value._is_untracked
    return type(value[0] if type(value) is list and value else value) is TrackedReal


def _calls_back_to_tracked(arguments: tuple[Any, ...]) -> bool:
    """As in `frame.apply(lambda row: x[0] * row.mass, axis=1)`."""
    return any(True for _ in reachable(list(filter(callable, arguments)), Recorded))


def _dispatches_itself(value: Any) -> bool:
    """Params and tables have their own answers to NumPy's functions."""
    return isinstance(value, Traced | Wrapper) and not isinstance(value, TrackedArray | Complex)


def _holds_traced(function: Any, args: tuple[Any, ...]) -> bool:
    """Whether `function` is for an object that was built from tracked values."""
    if type(function) is not FunctionType or not args:
        return False
    if "." not in function.__qualname__ and not type(args[0]).__module__.startswith("scipy."):
        return False
    peers = (x for x in args if type(x) is type(args[0]))
    return any(contains_traced(attributes_of(x)) for x in peers)


def _allocated(function: Any, result: Any, args: tuple[Any, ...]) -> Value:
    if type(result) is not np.ndarray or function not in _ALLOCATORS:
        return result
    if args and result is args[0]:
        return result
    if function in (np.empty, np.empty_like) and result.dtype.kind in "fiubc":
        result.fill(0)  # Or two recordings would disagree about their constants.
    if result.dtype.char in "FD" and result.flags.owndata and current_tape.get() is not None:
        return COMPLEX.adapter.as_wrapper(result)
    if function in _ALWAYS_NEW and result.dtype.kind == "f" and not result.flags.c_contiguous:
        return as_tracked_array(result.T).T
    return adopted(result)


def _without_stand_in(
    follow: Callable[[Any], Any] | None, function: Any, args: Any, kwargs: dict[str, Any]
) -> Value:
    """Follow the function into its Python code, or give it plain values if that loses nothing."""
    _refuse_absorbing(args)
    adapter = adapter_for_package(public_name(function).partition(".")[0])
    if adapter and (result := adapter.call(function, args, kwargs)) is not NotImplemented:
        return result
    leftovers = current_leftovers.get()
    refusal, failure = leftovers and leftovers.refusal, None
    if follow is not None and adapter is None:
        try:
            return follow(function)(*args, **kwargs)
        except _FOR_WANT_OF_A_RULE as error:
            failure = error
    # Run plainly, it would only fail again in compiled code, which may not survive a refusal.
    is_hopeless = failure and has_derivative(list(reachable((args, kwargs), Recorded)))
    if is_hopeless or (result := call_on_guarded(function, args, kwargs)) is DECLINED:
        name = _name_of(function, args)
        if (result := call_for_indices(name, function, args, kwargs)) is DECLINED:
            raise missing_rule(name) from failure
    if leftovers is not None:
        leftovers.refusal = refusal or None
    return _allocated(function, result, args)


def _name_of(function: Any, args: Any) -> str:
    """A method goes by the class of its object, and not by the one that defines it."""
    name = getattr(function, "__name__", "")
    is_method = args and getattr(type(args[0]), name, None) is function
    return f"{public_name(type(args[0]))}.{name}" if is_method else public_name(function)
