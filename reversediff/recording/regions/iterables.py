"""What a `for` runs over, as a count and a function from a position to an item."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from reversediff.errors import NoRegion
from reversediff.primitives.core import INDEX, Value
from reversediff.primitives.elementwise import as_dtype
from reversediff.recording.regions.forms import ARRAYS, keys_of
from reversediff.recording.regions.lists import Lists
from reversediff.recording.regions.ragged import Ragged, as_indexable, is_varying, require
from reversediff.tracked.array import TrackedArray
from reversediff.tracked.real import as_numpy, as_python_number


@dataclass(eq=False)
class Rows:
    """Stands for a range, a `zip` and the like.

    Attributes:
        count: A plain int, or a tracked one.
        sources: The lists that it reads, which must not change meanwhile.
        is_iterator: Whether going through it uses it up.
    """

    count: Value
    item: Callable[[Value], Any]
    sources: tuple[Any, ...] = ()
    is_iterator: bool = False
    is_used: bool = False

    def __iter__(self) -> Iterator[Any]:
        if is_varying(self.count):
            raise NoRegion("makes a list or a sum of a varying number of items")
        yield from map(self.item, range(self.count))

    def skipping(self, count: int) -> "Rows":
        rest = np.maximum(self.count - count, 0)
        item = self.item
        return (
            replace(self, count=_integer(rest), item=lambda k: item(k + count)) if count else self
        )


def _integer(value: Value) -> Value:
    return as_numpy(value) if is_varying(value) else int(value)


def as_rows(lists: Lists, value: Any) -> Rows:
    kind = type(value)
    if kind is Rows:
        if value.is_used:
            raise NoRegion("goes through one iterator twice")
        value.is_used = value.is_iterator
        return Rows(value.count, value.item, value.sources)
    if kind is range:
        return Rows(len(value), partial(_term, value.start, value.step))
    if kind is Ragged:
        return Rows(value.length, lambda k: value.base[value.start + k])
    if kind in ARRAYS and value.dtype.kind in "fiub":
        return Rows(len(value), lambda k: (as_indexable(value) if is_varying(k) else value)[k])
    if kind is dict:
        lists.heap.hold(value)
        value = tuple(value)
    if (keys_of(value) is None and kind is not str) or lists.growth(value):
        raise NoRegion(f"goes through a {kind.__name__}")
    return Rows(len(value), partial(lists.item, value), (value,))


def _term(start: Value, step: int, k: Value) -> Value:
    return as_python_number(start + step * k if step != 1 else start + k)


def _bound(value: Any) -> Value:
    if is_varying(value) and value.dtype.kind in "iu":
        return as_dtype(as_numpy(value), INDEX)
    return range(value).stop


def make_range(lists: Lists, *args: Any) -> Rows | range:
    if not any(map(is_varying, args)):
        return range(*args)
    start, stop, step = map(_bound, (0, *args, 1)[:3] if len(args) == 1 else (*args, 1)[:3])
    if is_varying(step) or not step or len(args) > 3:
        raise NoRegion("has a range whose step varies")
    span = stop - start if step > 0 else start - stop
    count = span if abs(step) == 1 else (span + abs(step) - 1) // abs(step)
    return Rows(np.maximum(count, 0), partial(_term, start, step))


def make_zip(lists: Lists, *args: Any, strict: bool = False) -> Rows:
    parts = [as_rows(lists, arg) for arg in args]
    for part in parts[1:] if strict else ():
        require(part.count == parts[0].count)
    count = _integer(reduce(np.minimum, [part.count for part in parts]))
    sources = tuple(source for part in parts for source in part.sources)
    return Rows(count, lambda k: tuple([part.item(k) for part in parts]), sources, True)


def make_enumerate(lists: Lists, iterable: Any, start: Any = 0) -> Rows:
    rows, first = as_rows(lists, iterable), _bound(start)
    return Rows(rows.count, lambda k: (_term(first, 1, k), rows.item(k)), rows.sources, True)


def make_reversed(lists: Lists, sequence: Any, /) -> Rows:
    if type(sequence) is Rows and sequence.is_iterator:
        raise TypeError("an iterator is not reversible")
    rows = as_rows(lists, sequence)
    return Rows(rows.count, lambda k: rows.item(rows.count - 1 - k), rows.sources, True)


MAKERS: dict[Any, Callable[..., Any]] = {
    range: make_range,
    zip: make_zip,
    enumerate: make_enumerate,
    reversed: make_reversed,
}

# Each says what it has left by how it would be pickled.
_SEQUENCES: tuple[Any, ...] = [], (), range(0), np.zeros(0)
_OVER_SEQUENCES = frozenset(type(iter(x)) for x in _SEQUENCES)
_BACKWARDS = frozenset(type(reversed(x)) for x in _SEQUENCES[:2])


def remaining(lists: Lists, iterator: Any) -> Rows:
    """What is left of an iterator that Python made, and that nothing but a `for` holds."""
    kind = type(iterator)
    if kind not in (*_OVER_SEQUENCES, *_BACKWARDS, zip, enumerate, map):
        raise NoRegion(f"goes through a {kind.__name__}")
    parts, state = _pickled(iterator)
    if kind in _OVER_SEQUENCES:
        return as_rows(lists, parts[0]).skipping(state or 0)
    if kind in _BACKWARDS:
        left = 0 if state is None else state + 1
        return make_reversed(lists, parts[0]).skipping(len(parts[0]) - left)
    other = None if kind is zip else parts.pop(0 if kind is map else 1)
    if max(map(sys.getrefcount, parts), default=0) > _UNSHARED:
        raise NoRegion("goes through an iterator that has a name")
    rows = [remaining(lists, part) for part in parts]
    if kind is zip:
        return make_zip(lists, *rows, strict=bool(state))
    if kind is enumerate:
        return make_enumerate(lists, rows[0], other)
    # This is how a TrackedArray iterates.
    if getattr(other, "__func__", None) is not TrackedArray.__getitem__:
        raise NoRegion("goes through a map")
    array, (indices,) = getattr(other, "__self__"), rows  # noqa: B009
    return Rows(indices.count, lambda k: array[as_numpy(indices.item(k))])


def _pickled(iterator: Any) -> tuple[list[Any], Any]:
    _, parts, *state = iterator.__reduce__()
    return list(parts), state[0] if state else None


def _when_unshared() -> int:
    pairs = enumerate(range(1))
    parts, _ = _pickled(pairs)
    return max(map(sys.getrefcount, parts[:1])) - 1


_UNSHARED = _when_unshared()
