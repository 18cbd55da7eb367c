"""Lists that a region appends to or indexes with a varying number."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from reversediff.errors import NoRegion
from reversediff.operands.coercion import as_array
from reversediff.primitives.core import Value
from reversediff.primitives.layout import Layout
from reversediff.primitives.movement import pack
from reversediff.recording.leftovers import Tail, note_stored
from reversediff.recording.regions.conditions import Condition
from reversediff.recording.regions.forms import (
    ARRAYS,
    Array,
    Form,
    Mismatch,
    Nest,
    Number,
    Same,
    form_of,
    is_number,
    keys_of,
    rebuilt,
)
from reversediff.recording.regions.heap import Heap, Place
from reversediff.recording.regions.ragged import as_indexable, is_varying, require
from reversediff.recording.regions.speculation import LoopSpan
from reversediff.tracked.array import TrackedArray, as_tracked_array
from reversediff.tracked.base import peek, snapshot
from reversediff.tracked.real import as_numpy, as_python_number

# How far back from its end a growing list can be read.
_REACH = 16


class Items(NamedTuple):
    """What is to be appended if `condition` holds.

    Attributes:
        example: The item, or one of them.
        columns: For several items, a row for each in every leaf.
        mask: Which of those rows count, unless all do.
    """

    condition: Condition
    example: Any
    form: Form | None = None
    columns: Sequence[Value] = ()
    mask: Value = None


class Growth:
    """The end of a list, which takes the list's place until its new items are known.

    Attributes:
        end: Its length, and its last few items.
    """

    def __init__(self, items: list[Any]) -> None:
        self.items = items
        self.end = len(items), tuple(items[-_REACH:])
        self.added: tuple[Items, ...] = ()


class Lists:
    def __init__(self, heap: Heap) -> None:
        self.heap, self.region = heap, heap.region
        self._growths: dict[int, Growth] = {}
        self._tables: dict[int, tuple[list[Any], Form, list[Value]]] = {}

    @property
    def growing(self) -> list[Growth]:
        return [growth for growth in self._growths.values() if growth.added]

    def growth(self, items: Any) -> Growth | None:
        """That of a list whose items are not all in it."""
        growth = self._growths.get(id(items))
        return growth if growth and (growth.added or is_varying(growth.end[0])) else None

    def append(self, items: list[Any], item: Any) -> None:
        heap, region = self.heap, self.region
        heap.check_writable(items)
        mask = heap.mask_for(items)
        if mask is True and heap.birth(items)[1] == len(region.loops) and not self.growth(items):
            self._extend(items, [item])
            return
        growth = self._growths.setdefault(id(items), Growth(items))
        if not self.growth(items):
            growth.end = Growth(items).end
        length, last = growth.end
        longer = as_python_number(as_numpy(length) + np.int64(1)), (*last, item)[1:]
        Place(growth, "end").set(heap, heap.merged([(mask, longer), (True, growth.end)]))
        self._add(growth, Items(region.active, self._frozen(item)))

    def store(self, items: list[Any], key: Any, value: Any) -> None:
        if type(key) not in (int, np.int64) or id(items) in self._growths:
            raise NoRegion("assigns to a list at an index that varies, or while appending to it")
        self.heap.store(Place(items, range(len(items))[key]), value)

    def _frozen(self, item: Any) -> Any:
        """A copy, which is no longer to be read if the item is changed."""
        form = form_of([item], is_new=True)
        copy = form.build(iter(form.leaves(item)))
        self.heap.may_be(form, copy, item)
        return copy

    def _add(self, growth: Growth, new: Items) -> None:
        added, conditions = growth.added, self.region.conditions
        is_single = added and added[-1].condition and not (added[-1].form or new.form)
        if is_single and conditions.both(added[-1].condition, new.condition) is False:
            # The two arms of a branch each give the one item.
            *rest, old = added
            either = conditions.either(old.condition, new.condition)
            cases = [
                (self.region.simplest(new.condition, either), new.example),
                (True, old.example),
            ]
            added, new = tuple(rest), Items(either, self.heap.merged(cases))
        self.replace_added(growth, (*added, new))

    def replace_added(self, growth: Growth, added: tuple[Items, ...]) -> None:
        old, growth.added = growth.added, added
        self.region.on_undo(lambda: setattr(growth, "added", old))

    def _extend(self, items: list[Any], more: Sequence[Any]) -> None:
        length = len(items)
        self.region.on_undo(lambda: items.__delitem__(slice(length, None)))
        note_stored(items, Tail(length), more)
        items += more
        self.heap.note_write(Whole(items))

    # Loops.

    def set_aside(self) -> dict[Growth, tuple[Items, ...]]:
        """On entering a loop, what was added before it."""
        earlier = {growth: growth.added for growth in self.growing}
        for growth in earlier:
            self.replace_added(growth, (Items(False, None),))
        return earlier

    def stacked(self, span: LoopSpan, entered: Condition) -> list[tuple[Growth, Items]]:
        """At the end of a loop's body, what all the iterations add."""
        found = []
        for growth in self.growing:
            if not (added := [x for x in growth.added if x.condition is not False]):
                continue
            form = form_of([x.example for x in added], is_new=True)
            if any(x.form not in (None, form) for x in added):
                raise Mismatch("appends unlike items to one list")
            blocks = [x.columns if x.form else form.leaves(x.example) for x in added]
            columns = [
                self._stack(span, parts, leaf.shape)
                for leaf, *parts in zip(form.leaves(added[0].example), *blocks, strict=True)
            ]
            masks = [self._mask(x, entered) for x in added]
            is_sure = all(map(_is_all, masks))
            mask = None if is_sure else self._stack(span, masks, ())
            if not columns:
                raise NoRegion("appends something other than numbers to a list", span.site)
            found.append((growth, Items(entered, added[0].example, form, columns, mask)))
        return found

    def _mask(self, items: Items, entered: Condition) -> Value:
        mask = self.region.truth(self.region.simplest(items.condition, entered))
        if items.mask is not None:
            return items.mask & mask
        return np.broadcast_to(mask, len(items.columns[0])) if items.form else mask

    def _stack(self, span: LoopSpan, parts: Sequence[Value], shape: tuple[int, ...]) -> Value:
        count = sum(part.size for part in parts) // max(int(np.prod(shape)), 1)
        block = parts[0] if len(parts) == 1 else pack(*parts, shape=(count, *shape))
        row = self.region.recorded(block)
        example = np.reshape(peek(row), (count, *shape))[0]
        stack = self.region.variable(np.broadcast_to(example, (span.length * count, *shape)))
        span.stacked.append((row, stack))
        return as_tracked_array(stack)

    def after_loop(
        self, earlier: dict[Growth, tuple[Items, ...]], found: Sequence[tuple[Growth, Items]]
    ) -> None:
        for growth, added in earlier.items():
            self.replace_added(growth, added)
        for growth, items in found:
            self._add(growth, items)
            for array in items.form.shared(items.example) if items.form else ():
                if type(array) is TrackedArray:
                    self.heap.track_twins(array._storage)
            condition, depth = self.heap.birth(growth.items)
            is_sure = (
                self.region.simplest(items.condition, condition) is True and items.mask is None
            )
            if is_sure and len(growth.added) == 1 and depth == len(self.region.loops):
                self._extend(growth.items, rows_of(items, self.heap))
                self.replace_added(growth, ())
                Place(growth, "end").set(self.heap, Growth(growth.items).end)

    # Reading.

    def item(self, items: Sequence[Any], key: Any) -> Any:
        if (growth := self.growth(items)) is None:
            return self._looked_up(items, key) if is_varying(key) else items[key]
        length, last = growth.end
        if not is_number(key) or as_array(key).dtype.kind != "i":
            raise NoRegion("slices a list while appending to it")
        if not is_varying(key) and 0 <= key < len(items):
            return items[key]
        back = -int(peek(key)) if peek(key) < 0 else int(peek(length) - peek(key))
        if not 0 < back <= len(last):
            raise Unsettled("reads too far back in a list that it appends to")
        require(as_numpy(key) == (-back if peek(key) < 0 else as_numpy(length) - back))
        return last[-back]

    def _looked_up(self, items: Sequence[Any], key: Value) -> Any:
        if key.dtype.kind not in "iu":
            raise NoRegion("indexes a list with something other than an integer")
        known = self._tables.get(id(items))
        if known is None or len(known[0]) != len(items) or any(map(_is_not, known[0], items)):
            form = _form_of_rows(items)
            known = self._tables[id(items)] = list(items), form, list(_columns(form, items))
            self.region.on_undo(lambda: self._tables.pop(id(items), None))
        _, form, columns = known
        row = form.build(as_indexable(column)[as_numpy(key)] for column in columns)
        if next(form.shared(row), None) is not None:
            for item in items:
                self.heap.may_be(form, row, item)
        return row


class Whole(Place):
    """A list that has become longer."""

    def get(self) -> Any:
        return self.holder


class Unsettled(Mismatch):
    """It may succeed once the loop's first iteration has been made apart."""


def _is_not(a: Any, b: Any) -> bool:
    return a is not b


def _is_all(mask: Value) -> bool:
    return isinstance(mask, np.ndarray | np.generic) and bool(mask.all())


def _form_of_rows(items: Sequence[Any]) -> Form:
    if not items or not (is_number(first := items[0]) or type(first) in ARRAYS or keys_of(first)):
        raise NoRegion("looks up objects in a list, at an index that varies")
    return form_of(items, is_new=True)


def _columns(form: Form, items: Sequence[Any]) -> Iterator[Value]:
    if isinstance(form, Nest):
        for key, part in zip(form.keys, form.parts, strict=True):
            yield from _columns(part, [item[key] for item in items])
    elif isinstance(form, Number | Array):
        yield as_array(list(items)).astype(form.leaves(items[0])[0].dtype)
    elif not isinstance(form, Same):
        raise NoRegion("looks up slices of varying length in a list")


def rows_of(items: Items, heap: Heap) -> list[Any]:
    """Each of several items. Their numbers and arrays are views, so this records nothing."""
    assert items.form is not None
    form = items.form
    rows = _rows(form, iter(items.columns), len(items.columns[0]), items.example)
    if any(type(x) in (list, dict) for x in form.shared(items.example)):
        # The plain function may have one container in several places.
        for container in (x for row in rows for x in form.shared(row) if type(x) in (list, dict)):
            heap.hold(container)
    return rows


def _rows(form: Form, columns: Iterator[Value], count: int, example: Any) -> list[Any]:
    if isinstance(form, Same):
        return [form.value] * count
    if isinstance(form, Nest):
        pairs = zip(form.keys, form.parts, strict=True)
        parts = [_rows(part, columns, count, example[key]) for key, part in pairs]
        return [rebuilt(form.kind, form.keys, [part[k] for part in parts]) for k in range(count)]
    column = next(columns)
    if isinstance(form, Number):
        return list(map(form.typed, column))
    if not isinstance(form, Array):
        raise NoRegion("appends slices of varying length to a list")
    storage = as_tracked_array(snapshot(column))._storage
    storage.may_be(example._storage)
    shape, size = form.spec.shape, form.spec.size
    layouts = (Layout.contiguous(shape, k * size) for k in range(count))
    return [TrackedArray(storage, layout, None, False) for layout in layouts]
