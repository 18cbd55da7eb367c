"""What a call may read of its arguments, beyond what hooks will go on to see."""

import builtins
import functools
import itertools
import logging
import operator
from collections.abc import Sequence
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

import numpy as np

from reversediff.primitives.registry import IMPLEMENTATIONS
from reversediff.recording.assumptions.outside import reads_outside
from reversediff.recording.assumptions.reads import Depth
from reversediff.recording.assumptions.sorts import Sort, sort_of
from reversediff.recording.assumptions.walks import INERT
from reversediff.recording.assumptions.watcher import Watcher
from reversediff.recording.interception.following import Home, home_of
from reversediff.recording.interception.operators import class_attribute, is_users
from reversediff.tracked.array import TrackedArray

_CACHED = type(functools.cache(len))
_DATA = INERT | {TrackedArray, np.ndarray}

# These pass objects on or display them, and run nothing but their implicit methods.
_ITERATING = range, zip, enumerate, reversed, list, tuple, dict, iter, next, itertools.chain
_ASKING = len, sum, any, all, abs, isinstance, issubclass, type, super, callable, print, partial
_PASSING = frozenset(map(id, _ITERATING + _ASKING))
# And these follow a function that they are given.
_CALLING_BACK = frozenset(
    map(id, (map, filter, sorted, min, max, functools.reduce, itertools.starmap))
)
_KEEPING = frozenset({"append", "extend", "insert", "appendleft"})


def note_call(watcher: Watcher, callee: Any, arguments: Sequence[Any], *, by_name: bool) -> None:
    """`arguments` has the values of the keywords too, if `by_name` says that there are any."""
    while (kind := type(callee)) is MethodType or kind is partial:
        if kind is MethodType:
            _note_seeding(watcher, callee, arguments)
            callee, arguments = callee.__func__, (callee.__self__, *arguments)
        else:
            by_name = by_name or bool(callee.keywords)
            callee, arguments = callee.func, (*callee.args, *arguments, *callee.keywords.values())
    if id(callee) in _PASSING or is_followed(callee):
        return None
    if kind is BuiltinMethodType and _note_builtin(watcher, callee, arguments):
        return None
    if kind is _CACHED and not by_name:
        return watcher.cached_call(callee, arguments)
    is_class = isinstance(callee, type)
    if is_class and home_of(callee.__module__) is Home.USER:
        return watcher.construct(callee, arguments)
    if not is_class and is_users(class_attribute(kind, "__call__")):
        watcher.special_method(kind, "__call__")
        return watcher.walks.assume(callee, Depth.DATA)
    objects = [value for value in arguments if type(value) not in _DATA]
    if id(callee) in _CALLING_BACK and all(map(_runs_with_hooks, filter(callable, objects))):
        return None
    if is_ours(callee):
        watcher.walks.assume(callee, Depth.DATA)
        return watcher.taken_apart(objects)
    if not objects or not isinstance(objects[0], logging.Logger | logging.LoggerAdapter):
        _note_library(watcher, callee, arguments, objects)
    return None


def _note_library(watcher: Watcher, callee: Any, arguments: Any, objects: Sequence[Any]) -> None:
    if reads_outside(callee, arguments):
        watcher.reads.rule_out("reads the time, a file or random numbers with no seed")
    if type(callee) is FunctionType and is_users(vars(callee).get("__wrapped__")):
        return  # A decorator's wrapper, which is followed.
    if type(callee) is np.ufunc:
        primitive = IMPLEMENTATIONS.get(callee)
        if not getattr(primitive, "is_builtin", True):
            watcher.assume_at_end(primitive.partials)  # type: ignore[union-attr]
    else:
        watcher.walks.assume(callee, Depth.NAMED)
    for value in objects:
        if sort_of(value) is Sort.GENERATOR and getattr(callee, "__module__", "") == "copy":
            watcher.reads.rule_out("copies a random generator")
        watcher.walks.assume(value, Depth.WHOLE)


def _note_builtin(watcher: Watcher, callee: Any, arguments: Sequence[Any]) -> bool:
    """Whether that accounts for all that it does."""
    owner, name = callee.__self__, callee.__name__
    if owner is builtins and len(arguments) > 1 and type(arguments[1]) is str:
        if name in ("getattr", "hasattr"):
            watcher.attribute_without_input(arguments[0], arguments[1])
            return True
        if name == "setattr":
            watcher.wrote(arguments[0], arguments[1])
            return True
    if callee is operator.is_ or callee is operator.is_not:
        watcher.copies.compared(*arguments)
    _note_seeding(watcher, callee, arguments)
    return name in _KEEPING and type(owner) is list


def _note_seeding(watcher: Watcher, method: Any, arguments: Sequence[Any]) -> None:
    is_seeding = getattr(method, "__name__", None) == "seed" and bool(arguments)
    if is_seeding and arguments[0] is not None and sort_of(method.__self__) is Sort.GENERATOR:
        watcher.draws.reseed(method.__self__)


def is_followed(callee: Any) -> bool:
    """Whether this is a function that will run with the hooks that watch."""
    if type(callee) is not FunctionType or callee in IMPLEMENTATIONS:
        return False
    module = callee.__globals__.get("__name__")
    return home_of(module) is Home.USER and not str(module).startswith("logging")


def _runs_with_hooks(callee: Any) -> bool:
    while type(callee) in (MethodType, partial):
        callee = callee.__func__ if type(callee) is MethodType else callee.func
    return is_followed(callee) or type(callee) is np.ufunc or callee in (float, int, abs, len)


def is_ours(callee: Any) -> bool:
    is_function = type(callee) in (FunctionType, type)
    module = str(callee.__module__) if is_function else ""
    return module.partition(".")[0] == "reversediff" or sort_of(callee) is Sort.OURS
