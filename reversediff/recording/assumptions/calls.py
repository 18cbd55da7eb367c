"""What a call may read of its arguments, beyond what hooks will go on to see."""

import builtins
import copy
import functools
import itertools
import logging
import math
import operator
import pickle
from collections import deque
from collections.abc import Sequence
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType
from typing import Any

import numpy as np

from reversediff.primitives.registry import IMPLEMENTATIONS, solver_module
from reversediff.recording.assumptions.named import INERT
from reversediff.recording.assumptions.outside import STATE_READERS, reads_outside
from reversediff.recording.assumptions.reads import Depth
from reversediff.recording.assumptions.sorts import Sort, sort_of
from reversediff.recording.assumptions.watcher import Watcher
from reversediff.recording.interception.following import CACHED, Home, home_of
from reversediff.recording.interception.operators import class_attribute, is_users
from reversediff.recording.structures.reach import held_by
from reversediff.tracked.array import TrackedArray

DATA = INERT | {TrackedArray, np.ndarray}

# The commonest calls in a loop, which read nothing but their numbers.
_ARITHMETIC = frozenset(map(id, (float, int, min, max, *filter(callable, vars(math).values()))))

# These pass objects on or display them, and run nothing but their implicit methods.
_ITERATING = range, zip, enumerate, reversed, list, tuple, dict, iter, next, itertools.chain
_ASKING = len, sum, any, all, abs, type, super, callable, print, partial
_PASSING = frozenset(map(id, _ITERATING + _ASKING))
# And these follow a function that they are given.
_CALLING_BACK = frozenset(
    map(id, (map, filter, sorted, min, max, functools.reduce, itertools.starmap))
)
_COPYING = frozenset(map(id, (copy.copy, copy.deepcopy, pickle.dumps)))
# These would tell a tracked copy from the data that it stands for.
_PHYSICAL = frozenset(map(id, (repr, pickle.dumps, pickle.dump, np.nditer, np.result_type)))
_SEARCHING = frozenset({"sort", "index", "count", "remove"})
_KEEPING = frozenset({"append", "extend", "insert", "appendleft"})


def note_call(watcher: Watcher, callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    if id(callee) in _ARITHMETIC and not kwargs and DATA.issuperset(map(type, args)):
        return None
    while (kind := type(callee)) is MethodType or kind is partial:
        if kind is MethodType:
            _note_generator(watcher, callee, (*args, *kwargs.values()))
            callee, args = callee.__func__, (callee.__self__, *args)
        else:
            callee, args, kwargs = callee.func, (*callee.args, *args), callee.keywords | kwargs
    arguments = (*args, *kwargs.values()) if kwargs else args
    if (callee is isinstance or callee is issubclass) and len(args) == 2:
        return watcher.classified(*args)
    if callee is type and len(args) == 3:
        return watcher.reads.rule_out("makes a class, which may run code that is not followed")
    if is_followed(callee) or (id(callee) in _PASSING and (callee is not iter or len(args) < 2)):
        return None
    if solver_module(callee):
        return None  # Its stand-in says what it reads.
    if id(callee) in _PHYSICAL:
        watcher.copies.inspected(*arguments)
    if kind is BuiltinMethodType and _note_builtin(watcher, callee, args, kwargs):
        return None
    if kind is MethodWrapperType and callee.__objclass__ is object:
        callee, args = getattr(object, callee.__name__), (callee.__self__, *args)
    if callee is object.__setattr__ and len(args) == 3:
        return watcher.wrote(args[0], args[1], is_direct=True)
    if kind is CACHED:
        return watcher.cached_call(callee, args, kwargs)
    is_class = isinstance(callee, type)
    if is_class and home_of(callee.__module__) is Home.USER:
        return watcher.construct(callee, arguments)
    if not is_class and is_users(class_attribute(kind, "__call__")):
        watcher.special_method(kind, "__call__")
        return watcher.walks.assume(callee, Depth.DATA)
    objects = [value for value in arguments if type(value) not in DATA]
    if id(callee) in _CALLING_BACK and all(map(_runs_with_hooks, filter(callable, objects))):
        return None
    if is_ours(callee) and not (kind is FunctionType and callee.__name__ == "params"):
        watcher.walks.assume(callee, Depth.DATA)
        watcher.taken_apart(objects)
        return None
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
    if type(callee) is not np.ufunc or callee.__name__.endswith("(vectorized)"):
        watcher.walks.assume(callee, Depth.NAMED)
    for value in objects:
        watcher.walks.assume(value, Depth.WHOLE)
    if id(callee) in _COPYING and _holds_generator(objects, is_deep=callee is not copy.copy):
        watcher.reads.rule_out("copies a random generator")


def _holds_generator(objects: Sequence[Any], *, is_deep: bool) -> bool:
    pending, seen = list(objects), {}
    while pending and sort_of(pending[-1]) is not Sort.GENERATOR:
        if id(value := pending.pop()) not in seen and is_deep and type(value) is not FunctionType:
            seen[id(value)] = value
            pending += held_by(value)
    return bool(pending)


def _note_builtin(
    watcher: Watcher, callee: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> bool:
    """Whether that accounts for all that it does."""
    owner, name = callee.__self__, callee.__name__
    if owner is builtins and len(args) > 1 and type(args[1]) is str:
        if name in ("getattr", "hasattr"):
            watcher.attribute_without_input(args[0], args[1])
            return True
        if name == "setattr":
            watcher.wrote(args[0], args[1])
            return True
    if callee is id and args and (known := watcher.reads.known.get(id(args[0]))):
        watcher.reads.pin(known)
    if callee is operator.is_ or callee is operator.is_not:
        watcher.compared(*args)
    if name in _SEARCHING and isinstance(owner, list | tuple | deque):
        watcher.walks.assume(owner, Depth.WHOLE)
    _note_generator(watcher, callee, (*args, *kwargs.values()))
    return name in _KEEPING and type(owner) in (list, deque)


def _note_generator(watcher: Watcher, method: Any, arguments: Sequence[Any]) -> None:
    name = getattr(method, "__name__", None)
    if (name == "seed" or name in STATE_READERS) and sort_of(method.__self__) is Sort.GENERATOR:
        if name != "seed":
            watcher.reads.rule_out("reads the state of a random generator")
        elif arguments and arguments[0] is not None:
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
