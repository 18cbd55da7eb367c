"""The builtins and their kin that intercepted code swaps whatever they are given."""

import copy
import functools
import inspect
import itertools
import logging
import math
import sys
from collections.abc import Callable
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from reversediff.functions.python.numbers import as_float
from reversediff.operands.coercion import contains_traced
from reversediff.primitives.core import Value
from reversediff.primitives.registry import IMPLEMENTATIONS, call_implementation
from reversediff.recording.interception import introspection
from reversediff.recording.interception.libraries import call_library, call_sum
from reversediff.recording.interception.operators import Follow, class_attribute, is_users, owner
from reversediff.tracked.base import Tracked, refuse_conversion
from reversediff.tracked.leftovers import current_leftovers
from reversediff.tracked.plain import mapped, shown

Function = Callable[..., Any]

# Listing these spares loops the search for a stand-in.
_NEEDING_NO_HELP = (len, range, abs, int, list, tuple, zip, enumerate, pow, round)
_CONSUMERS = (max, min, sorted, math.fsum)

# Compiled functions that call what they are given, and which of their arguments that is.
_CALLING_BACK = {
    map: 0,
    filter: 0,
    functools.reduce: 0,
    itertools.starmap: 0,
    itertools.accumulate: 1,
}
_MAPPING: dict[Any, int] = {np.apply_along_axis: 0, np.apply_over_axes: 0, np.piecewise: 2}


def stand_ins(follow: Follow, follow_code: Callable[[CodeType], CodeType]) -> dict[Any, Function]:
    """Each callable, with what to call in its place."""
    of_scalars = {f for f in vars(math).values() if callable(f) and f in IMPLEMENTATIONS}
    return {
        **{f: f for f in _NEEDING_NO_HELP},
        **{f: _on_tracked(f) for f in of_scalars - {math.dist} | {sum, any, all}},
        **{f: _consuming(follow, f) for f in _CONSUMERS},
        **{f: _calling_back(follow, f, n) for f, n in _CALLING_BACK.items()},
        **{f: _calling_back(follow, partial(_map_over_array, f), n) for f, n in _MAPPING.items()},
        float: partial(_float, follow),
        type: introspection.type_of,
        isinstance: introspection.is_instance,
        hasattr: introspection.has_attribute,
        getattr: lambda a, name, /, *default: getattr(owner(a, name, follow), name, *default),
        eval: _running(follow_code, eval),
        exec: _running(follow_code, exec),
        np.sum: call_sum,
        np.fromiter: _from_iterator,
        logging.Logger.makeRecord: _make_record,
    }


def _calling_back(follow: Follow, function: Any, position: int) -> Function:
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        given = list(args)
        if position < len(given):
            callback = given[position]
            is_several = type(callback) in (list, tuple)
            given[position] = list(map(follow, callback)) if is_several else follow(callback)
        return function(*given, **kwargs)

    return stand_in


def _map_over_array(function: Function, /, *args: Any, **kwargs: Any) -> Value:
    callbacks = args[_MAPPING[function] : _MAPPING[function] + 1]
    if _closes_over_traced(callbacks):
        return call_implementation(function, args, kwargs)
    return call_library(None, function, *args, **kwargs)


def call_vectorized(follow: Follow, vectorized: Any, /, *args: Any, **kwargs: Any) -> Value:
    if not contains_traced((args, kwargs)) and not _closes_over_traced(vectorized.pyfunc):
        return vectorized(*args, **kwargs)
    followed = copy.copy(vectorized)
    followed.pyfunc = follow(vectorized.pyfunc)
    return call_implementation(np.vectorize.__call__, (followed, *args), kwargs, "numpy.vectorize")


def _closes_over_traced(callback: Any) -> bool:
    if type(callback) in (list, tuple):
        return any(map(_closes_over_traced, callback))
    if type(callback) is partial:
        bound = callback.args, callback.keywords
        return contains_traced(bound) or _closes_over_traced(callback.func)
    if type(callback) is not FunctionType:
        return False
    cells = dict(inspect.getclosurevars(callback).nonlocals)
    return contains_traced((cells, callback.__defaults__))


def _consuming(follow: Follow, function: Any) -> Function:
    """A stand-in for a function of an iterable, whose items cannot be seen until it is run."""

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("key") is not None:
            kwargs["key"] = follow(kwargs["key"])
        if len(args) == 1 and not isinstance(args[0], Tracked | list | tuple):
            args = (list(args[0]),)
        is_tracked = contains_traced(args)
        return (IMPLEMENTATIONS[function] if is_tracked else function)(*args, **kwargs)

    return stand_in


def _from_iterator(iter: Any, dtype: Any, count: int = -1, **options: Any) -> Value:
    items = list(itertools.islice(iter, count if count >= 0 else None))
    return call_library(None, np.fromiter, items, dtype, count, **options)


def _make_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
    """Handlers format a record in code of their own, perhaps after the recording has ended."""
    return logging.Logger.makeRecord(*mapped(shown, args), **kwargs)


def _on_tracked(function: Any) -> Function:
    """A stand-in that costs little, for functions of scalars that loops call again and again."""
    ours = IMPLEMENTATIONS[function]

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        for argument in args:
            if isinstance(argument, Tracked):
                return ours(*args, **kwargs)
        return function(*args, **kwargs)

    return stand_in


def _float(follow: Follow, x: Any = 0.0, /) -> Value:
    if isinstance(x, Tracked):
        return as_float(x)
    method = class_attribute(type(x), "__float__")
    return follow(method)(x) if is_users(method) else float(x)


def _running(follow_code: Callable[[CodeType], CodeType], run: Function) -> Function:
    """A stand-in for `eval` or `exec`, which take their namespaces from the caller's frame."""

    def stand_in(source: Any, globals: Any = None, locals: Any = None, **options: Any) -> Any:
        if globals is None:
            frame = sys._getframe(1)
            globals, locals = frame.f_globals, frame.f_locals if locals is None else locals
        if isinstance(source, str):
            leftovers = current_leftovers.get()
            if leftovers and any(text in source for text in leftovers.printed):
                refuse_conversion("piece of source code")
            source = _compiled(source, run.__name__)
        code = follow_code(source) if isinstance(source, CodeType) else source
        return run(code, globals, locals, **options)

    return stand_in


@functools.lru_cache(maxsize=256)
def _compiled(source: str, mode: str) -> CodeType:
    return compile(source.lstrip(" \t") if mode == "eval" else source, "<string>", mode)
