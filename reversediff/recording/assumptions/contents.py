"""Copying what an object holds, and comparing it exactly with that copy later."""

import copyreg
import gc
import weakref
from collections import deque
from collections.abc import Callable, Iterator, MappingView, Sequence
from contextvars import ContextVar
from decimal import Decimal
from functools import partial
from itertools import chain
from operator import is_
from types import MappingProxyType
from typing import Any

import numpy as np

from reversediff.operands.wrappers import Wrapper
from reversediff.recording.interception.following import CACHED
from reversediff.recording.structures.atoms import SCALAR_TYPES, same_atom
from reversediff.tape.contents import lasting_copy, same_bits
from reversediff.tracked.array import TrackedArray
from reversediff.tracked.base import Recorded, current_enclosure, peek

_DEEPEST = 20
_MANY = 8

# A Decimal must be met by itself, since it brings in the context.
_PLAIN = SCALAR_TYPES - {Decimal}


class NotData(Exception):
    """It holds an object that a copy cannot stand for."""


def copy_of_data(value: Any, is_excluded: Callable[[Any], bool], depth: int = 0) -> Any:
    """A deep copy of lists, tuples and dicts of numbers, strings and arrays."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if depth > _DEEPEST or (depth and is_excluded(value)):
        raise NotData
    if kind is np.ndarray and not value.dtype.hasobject:
        return lasting_copy(value)
    if kind is dict and SCALAR_TYPES.issuperset(map(type, value)):
        items = copy_of_data(list(value.values()), is_excluded, depth + 1)
        return dict(zip(value, items, strict=True))
    if kind is not list and kind is not tuple:
        raise NotData
    if _PLAIN.issuperset(map(type, value)):
        return value[:]
    return kind([copy_of_data(item, is_excluded, depth + 1) for item in value])


def same(value: Any, copy: Any) -> bool:
    """Whether `value` still is as `copy_of_data` found it, to the bit."""
    kind = type(copy)
    if value is copy or type(value) is not kind:
        return value is copy
    if kind is np.ndarray:
        # The copy has the same order in memory, but none of the gaps.
        return same_bits(value, copy) and (
            value.strides == copy.strides or np.empty_like(value).strides == copy.strides
        )
    if kind is dict:
        return same([*value, *value.values()], [*copy, *copy.values()])
    if kind is list or kind is tuple:
        is_alike = len(value) == len(copy)
        return is_alike and (all(map(is_, value, copy)) or _same_items(value, copy))
    return same_atom(value, copy)


def _same_items(items: Sequence[Any], copies: Sequence[Any]) -> bool:
    """Many rows or records are compared end to end, with no call for each."""
    kinds = set(map(type, copies))
    if len(copies) < _MANY or len(kinds) > 1 or not kinds <= {list, tuple, dict}:
        return all(map(same, items, copies))
    if set(map(type, items)) != kinds or [*map(len, items)] != [*map(len, copies)]:
        return False
    views: Any = (iter, dict.values) if dict in kinds else (iter,)
    return all(same(*([*chain(*map(view, x))] for x in (items, copies))) for view in views)


def parts_of(value: Any) -> list[Any]:
    """What an object holds beside its attributes, or all of it if it says so for pickling.

    Raises:
        Exception: Of any kind, if there is no telling.
    """
    if isinstance(value, dict | MappingProxyType):
        factory = getattr(type(value), "default_factory", None) and value.default_factory  # type: ignore[union-attr]
        return [[*value.keys()], [*value.values()], factory]
    if isinstance(value, list | tuple | set | frozenset | deque | MappingView):
        return list(value)  # type: ignore[arg-type]
    if isinstance(value, np.ndarray):
        return [value.shape, np.asarray(value).ravel().tolist()]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if type(value) is CACHED:
        # Only the garbage collector is shown its keys and results.
        held = [x for x in gc.get_referents(value) if x is not vars(value)]
        return [x for x in held if not callable(x) and type(x) is not object]
    if isinstance(value, weakref.ref):
        return [value()]
    if isinstance(value, ContextVar):
        # NumPy's own holds its error settings, which a tape deals with apart.
        return [] if value.name.startswith("numpy.") else [value.get(None)]
    if isinstance(value, memoryview):
        return [value.tobytes()]
    if isinstance(value, Iterator):
        raise NotData
    reduce = copyreg.dispatch_table.get(type(value))
    reduced: Any = reduce(value) if reduce else value.__reduce_ex__(4)
    if type(reduced) is str:
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced[1:5]]


def is_buffer(value: Any) -> bool:
    """Whether a solver's callback has filled it. The next call may fill it again, not read it."""
    if type(value) is not TrackedArray:
        return False
    parts = value._storage.version, *value._storage.writes.values()
    return any(isinstance(x, Recorded) and x.tape.is_sample for x in parts)


def tracked_state(value: Any) -> Any:
    """The contents, told without holding a plain array, which would count as a view of it."""
    if isinstance(value, Wrapper):
        return [tracked_state(array) for array in value._arrays()]
    if type(value) is TrackedArray:
        if current_enclosure.get() and is_buffer(value):
            return value._layout, peek(value).tobytes()
        storage = value._storage
        parts = storage.version, *storage.writes.values()
        return value._layout, *storage.writes, *map(tracked_state, parts)
    if isinstance(value, Recorded):
        return value.tape.level, value.reference
    return value.tobytes() if isinstance(value, np.ndarray | np.generic) else None
