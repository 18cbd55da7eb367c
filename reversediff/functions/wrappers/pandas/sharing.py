"""Which tables and arrays lie on the same memory.

Where pandas gives a view, the traced table holds a view too, and so follows writes through arrays.
An assignment to a table gives it new memory, which is right only if nothing else should see it.
"""

import gc
import sys
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import numpy as np

from reversediff.primitives.core import Value
from reversediff.primitives.layout import Layout
from reversediff.tracked.array import TrackedArray
from reversediff.tracked.real import TrackedReal
from reversediff.tracked.storage import Storage

# The traced tables, by id, and the storages of theirs that the user has had an array of.
TABLES: "WeakValueDictionary[int, Any]" = WeakValueDictionary()
_LENT: "WeakSet[Storage]" = WeakSet()


def lent(array: Value) -> Value:
    """Another view of an array that passes between a table and the user, to tell theirs apart."""
    if type(array) is not TrackedArray:
        return array
    _LENT.add(array._storage)
    return array[...]


def is_lent(array: Value) -> bool:
    return type(array) is TrackedArray and array._storage in _LENT


def view_at(array: Value, positions: Value) -> Value:
    """The view with the elements at these flat positions, or None if no strides reach them."""
    if type(array) is not TrackedArray or not positions.size:
        return None
    places = array._layout.positions().ravel()[positions]
    start = int(places.flat[0])
    strides = [
        int(np.take(places, 1, axis).flat[0]) - start if length > 1 else 1
        for axis, length in enumerate(places.shape)
    ]
    layout = Layout(start, places.shape, tuple(strides))
    if not np.array_equal(layout.positions(), places):
        return None
    return TrackedArray(array._storage, layout, array._shift, array._is_writeable)


def overlap(a: Value, b: Value) -> bool:
    if type(a) is not TrackedArray or type(b) is not TrackedArray:
        return a is b
    if a._storage is not b._storage:
        return b._storage in a._storage.twins
    is_known = a._shift is b._shift
    return not is_known or bool(np.isin(a._layout.positions(), b._layout.positions()).any())


def _tables() -> list[Any]:
    # One that was plain may be so again.
    return [x for ref in TABLES.valuerefs() if hasattr(type(x := ref()), "_arrays")]


def sharers(table: Any, array: Value) -> list[Any]:
    """The other tables that hold some of the elements of this array of `table`."""
    return [x for x in _tables() if x is not table and any(overlap(array, y) for y in x._arrays())]


def is_shown(array: Value) -> bool:
    """Whether the user still has an array with some of the elements of this array of a table."""
    if not is_lent(array):
        return False
    ours = [x for table in _tables() for x in table._arrays() if type(x) is TrackedArray]
    ids = {id(x) for x in ours if x._storage is array._storage}
    # Each count includes the call's own reference.
    if sys.getrefcount(array._storage) <= 1 + len(ids):
        return False
    views = [x for x in gc.get_referrers(array._storage) if type(x) is TrackedArray]
    for k in range(len(views)):
        if id(views[k]) not in ids and overlap(array, views[k]):
            # An element that was read refers to its array too, but shows no write.
            elements = sum(issubclass(type(x), TrackedReal) for x in gc.get_referrers(views[k]))
            if sys.getrefcount(views[k]) > 2 + elements:
                return True
    return False
