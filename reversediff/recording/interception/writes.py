"""Hooks on assignments: tracked values into plain arrays, and traced ones into lasting places.

A plain array cannot hold a tracked value. Its variable can be given an untracked copy in its place
if nothing else refers to it. Otherwise every alias must get that copy too: see `takeover`.
"""

import bisect
import heapq
import operator
import sys
import weakref
from collections import OrderedDict, defaultdict, deque
from functools import partial
from inspect import CO_OPTIMIZED
from typing import Any

import numpy as np

from reversediff.errors import ReverseDiffError
from reversediff.operands.coercion import COMPLEX, contains_traced
from reversediff.operands.out_argument import lost_write
from reversediff.operands.wrappers import Wrapper, adapter_of, refuse_unknown_subclass
from reversediff.recording.interception.operators import (
    AttributeDetour,
    Detour,
    Follow,
    class_attribute,
    is_users,
)
from reversediff.recording.interception.signals import is_signal, note_signal
from reversediff.recording.interception.takeover import taken_over
from reversediff.recording.leftovers import WHOLE, Attribute, Tail, current_leftovers, note_stored
from reversediff.tracked.array import TrackedArray, as_tracked_array
from reversediff.tracked.base import current_tape
from reversediff.tracked.plain import as_guarded, has_derivative, is_tracked, mapped
from reversediff.tracked.real import TrackedReal

# Who holds an array that a hook is shown, if it has no alias: the variable that it came from, the
# stack of the user's frame, the hook's argument, and `getrefcount`'s own.
_SOLE_REFERENCES = 4 if sys.version_info < (3, 14) else 3

# Of those, the stack's and the argument's.
_IN_A_HOOK = 2

CONTAINERS = frozenset({list, dict, deque, defaultdict, OrderedDict})
_STORING = frozenset({"update", "setdefault", "insert", "appendleft", "__setitem__"})
INSERTING = frozenset(
    {heapq.heappush, heapq.heappushpop, heapq.heapreplace, bisect.insort_left, bisect.insort_right}
)

_NUMBERS = frozenset({TrackedReal, TrackedArray, float, int, np.float64})
_SIMPLE = CONTAINERS | {TrackedArray, np.ndarray}


def accumulator(a: Any, b: Any) -> Any:
    if type(a) is list:
        note_stored(a, Tail(len(a)), b)
        return a
    if type(a) is not np.ndarray:
        if type(a) in _NUMBERS or isinstance(a, Wrapper) or not adapter_of(a) or not is_tracked(b):
            return a
        refuse_unknown_subclass(type(a))
        # The operator would go to a copy that holds tracked values, which no alias would see.
        is_shared = _in_snapshots(a) + _SOLE_REFERENCES < sys.getrefcount(a)
        return _with_plain_values(a, b) if is_shared else a
    if a.dtype.hasobject or not is_tracked(b):
        return a
    references = sys.getrefcount(a)
    if references > _SOLE_REFERENCES:
        references = -_in_snapshots(a) + sys.getrefcount(a)
    # What a subscript has just made is held by no variable, and is about to be assigned back.
    is_temporary = references < _SOLE_REFERENCES and a.flags.writeable
    if is_temporary or (references == _SOLE_REFERENCES and owns_memory(a)):
        return untracked_copy(a)
    if has_derivative(b) and (copy := taken_over(weakref.ref(a), _IN_A_HOOK)) is not None:
        return copy
    return _with_plain_values(a, b)


def local_target(a: Any, key: Any, value: Any) -> Any:
    is_candidate = type(a) is np.ndarray and a.dtype.kind in "fiubc" and is_tracked((key, value))
    is_foreign = type(a) not in _SIMPLE and not isinstance(a, Wrapper) and adapter_of(a) is not None
    if not is_candidate and not (is_foreign and is_tracked(value)):
        return a
    if (references := sys.getrefcount(a)) > _SOLE_REFERENCES:
        references = -_in_snapshots(a) + sys.getrefcount(a)
    if is_foreign and (adapter := adapter_of(a)):
        return adapter.as_wrapper(a) if references == _SOLE_REFERENCES else a
    return untracked_copy(a) if references == _SOLE_REFERENCES and owns_memory(a) else a


def untracked_copy(a: Any) -> Any:
    if a.dtype.kind == "c":
        return COMPLEX.adapter.as_wrapper(a)
    return as_tracked_array(a.T).T if a.flags.fnc else as_tracked_array(a)


def _in_snapshots(a: Any) -> int:
    """How often `a` lies in the `f_locals` of the hook's frame and the user's, which is no alias.

    Before Python 3.13 that is a dict, which a debugger or `locals()` leaves filled. Reading it
    fills it, so call this before counting references.
    """
    if sys.version_info >= (3, 13):
        return 0
    frames = [sys._getframe(1), sys._getframe(2)]
    functions = [frame for frame in frames if frame.f_code.co_flags & CO_OPTIMIZED]
    return [id(value) for frame in functions for value in frame.f_locals.values()].count(id(a))


def target(a: Any, key: Any, value: Any, follow: Follow) -> Any:
    kind = type(a)
    if kind is TrackedArray or current_tape.get() is None:
        return a
    if kind in CONTAINERS:
        note_stored(a, key if type(key) is not slice else WHOLE, value)
    elif kind is np.ndarray:
        if a.dtype.kind in "fc" and has_derivative(value):
            if (copy := taken_over(weakref.ref(a), _IN_A_HOOK)) is None:
                raise lost_write()
            return copy
        if a.dtype.hasobject:
            note_stored(a, WHOLE, value)
        if contains_traced(key):
            return Detour(lambda _, key, value: operator.setitem(a, mapped(as_guarded, key), value))
    elif (
        (adapter := adapter_of(a)) and not isinstance(a, Wrapper) and contains_traced((key, value))
    ):
        if is_tracked(value) and (holder := adapter.holder(a)) is not None:
            _note_taken_over(holder)
            return Detour(lambda _, key, value: adapter.assign(a, key, value))
        if has_derivative(value):
            refuse_unknown_subclass(kind)
            raise lost_write()
        return Detour(lambda _, *rest: operator.setitem(a, *mapped(as_guarded, rest)))
    elif is_users(method := class_attribute(kind, "__setitem__")):
        return Detour(lambda _, key, value: follow(method)(a, key, value))
    elif isinstance(a, dict | list):
        note_stored(a, WHOLE, value)
    return a


def _note_taken_over(holder: Any) -> None:
    """A plain object is about to become a wrapper, until the recording ends."""
    note_stored(holder, WHOLE, holder)
    for watcher in tape.watchers if (tape := current_tape.get()) is not None else ():
        if id(holder) in watcher.reads.known:
            watcher.reads.rule_out("writes tracked values into a table that outlives the call")


def owns_memory(a: Any) -> bool:
    """Whether no other array or buffer can see this one's elements."""
    if not (a.flags.writeable and a.flags.forc and a.dtype.isnative) or current_tape.get() is None:
        return False
    if a.base is None:
        return bool(a.flags.owndata)
    # The two references are the view's and the call's.
    return type(a.base) is np.ndarray and a.base.flags.owndata and sys.getrefcount(a.base) == 2


def _with_plain_values(a: Any, b: Any) -> Any:
    if has_derivative(b):
        raise lost_write()
    return Detour(lambda name, b: getattr(operator, f"__{name}__")(a, mapped(as_guarded, b)))


def attribute_target(a: Any, value: Any, name: str, follow: Follow) -> Any:
    if current_tape.get() is None:
        return a
    if is_users(custom := class_attribute(type(a), "__setattr__")):
        note_stored(a, WHOLE, value)
        return AttributeDetour(partial(follow(custom), a, name))
    if custom is object.__setattr__ and (setter := _setter_of(a, name, follow)) is not None:
        return AttributeDetour(setter)
    note_stored(a, Attribute(name), value)
    return a


def _setter_of(a: Any, name: str, follow: Follow) -> Any:
    """What a property or another descriptor of the user's does with a new value, with hooks."""
    found = class_attribute(type(a), name)
    if is_users(method := class_attribute(type(found), "__set__")):
        return partial(follow(method), found, a)
    return (
        partial(follow(found.fset), a)
        if isinstance(found, property) and is_users(found.fset)
        else None
    )


def global_value(value: Any, name: str) -> None:
    note_stored(sys._getframe(1).f_globals, name, value)


def cell_value(cell: Any, value: Any) -> None:
    note_stored(cell, Attribute("cell_contents"), value)


def container_method(method: Any) -> Any:
    """What a method of a list or a dict is given may be left there."""
    container, name = method.__self__, method.__name__
    if name in ("append", "extend"):
        note_stored(container, Tail(len(container)) if type(container) is list else WHOLE, method)
    elif name in _STORING:
        note_stored(container, WHOLE, method)
    return method


def insert(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call one of `INSERTING`."""
    if args:
        note_stored(args[0], WHOLE, function)
    return function(*args, **kwargs)


def set_attribute(follow: Follow, a: Any, name: str, value: Any, /) -> None:
    setattr(attribute_target(a, value, name, follow), name, value)


def set_directly(follow: Follow, a: Any, name: str, value: Any, /) -> None:
    """`object.__setattr__`, by which a frozen dataclass fills itself in."""
    if (setter := _setter_of(a, name, follow)) is not None:
        setter(value)
    else:
        note_stored(a, Attribute(name), value)
        object.__setattr__(a, name, value)


def caught(error: BaseException) -> None:
    if isinstance(error, ReverseDiffError) and (leftovers := current_leftovers.get()):
        leftovers.refusal = error
    if is_signal(error):
        note_signal()
