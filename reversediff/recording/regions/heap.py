"""A region's writes to arrays, attributes, items and cells, and the aliases that it creates.

Arms run one after another on the same objects, so each write keeps the old value wherever its arm
is idle. Nothing may be written that the function did not make, since a replay would not write it.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import CellType
from typing import Any

import numpy as np

from reversediff.errors import NoRegion
from reversediff.primitives.core import Value
from reversediff.recording.assumptions.reads import State
from reversediff.recording.assumptions.undo import fields_of
from reversediff.recording.leftovers import Attribute, note_stored
from reversediff.recording.regions.conditions import Condition
from reversediff.recording.regions.forms import UNBOUND, Form, form_of
from reversediff.recording.regions.speculation import Speculation
from reversediff.tape.contents import lasting_copy, same_bits
from reversediff.tracked.array import TrackedArray, as_tracked_array
from reversediff.tracked.storage import Borrowed, Storage, whole_layout


@dataclass(frozen=True, eq=False)
class Place:
    """Somewhere that a value can be put. A loop carries the places that its body changes."""

    holder: Any
    key: Any = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[Any, ...]:
        return type(self), id(self.holder), self.key

    def get(self) -> Any:
        holder = self.holder
        return (
            holder[self.key] if type(holder) is list else fields_of(holder).get(self.key, UNBOUND)
        )

    def put(self, value: Any) -> None:
        holder, key = self.holder, "cell_contents" if type(self.holder) is CellType else self.key
        if type(holder) in (list, dict):
            note_stored(holder, key, value)
            holder.__delitem__(key) if value is UNBOUND else holder.__setitem__(key, value)
        elif value is UNBOUND:
            object.__delattr__(holder, key)
        else:
            note_stored(holder, Attribute(key), value)
            object.__setattr__(holder, key, value)

    def set(self, heap: "Heap", value: Any) -> None:
        old = self.get()
        heap.region.on_undo(lambda: self.put(old))
        self.put(value)
        heap.note_write(self)


class Contents(Place):
    """Those of a storage."""

    def get(self) -> Any:
        storage = self.holder
        return as_tracked_array(storage.read(whole_layout(storage.version.shape)))

    def set(self, heap: "Heap", value: Any) -> None:
        heap.before_write(self.holder)
        self.holder.replace(value._snapshot())


class Held:
    """What a recording's regions have held, with a copy of each to show that it has not changed."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[Any, Any]] = {}

    def __contains__(self, holder: Any) -> bool:
        return id(holder) in self._copies

    def add(self, holders: Iterable[Any]) -> None:
        self._copies |= {id(x): (x, _contents(x)) for x in holders if x not in self}

    def check(self) -> None:
        copies, self._copies = self._copies, {}
        for holder, then in copies.values():
            if type(holder) is np.ndarray:
                is_same = same_bits(holder, then)
            else:
                is_same = list(map(id, _contents(holder))) == list(map(id, then))
            if not is_same:
                raise NoRegion("changes an array or a list that a branch or a loop gave two names")


def _contents(holder: Any) -> Any:
    if type(holder) is np.ndarray:
        return lasting_copy(holder)
    return [*holder, *holder.values()] if type(holder) is dict else list(holder)


class Heap:
    """What one region does to objects.

    Attributes:
        written: The places that have been changed, in order.
        outdated: The storages that a write may have reached under another name, in order.
        held: Plain arrays and containers that may have two names, and so must not change.
    """

    def __init__(self, region: Speculation, earlier: Held) -> None:
        self.region = region
        self.written: list[Place] = []
        self.outdated: list[Storage] = []
        self.held: dict[int, Any] = {}
        self._earlier = earlier
        self._iterated: list[Any] = []
        self._births: dict[int, tuple[Any, Condition, int]] = {}

    def note_write(self, place: Place) -> None:
        self.written.append(place)
        self.region.on_undo(self.written.pop)

    def note_birth(self, holder: Any) -> None:
        self._births[id(holder)] = holder, self.region.active, len(self.region.loops)

    def birth(self, holder: Any) -> tuple[Condition, int]:
        """When it exists, and in how many loops. Any other object may as well always have."""
        return self._births.get(id(holder), (holder, True, 0))[1:]

    def mask_for(self, holder: Any) -> Condition:
        return self.region.simplest(self.region.active, self.birth(holder)[0])

    def hold(self, holder: Any) -> None:
        self.held[id(holder)] = holder

    @contextmanager
    def iterating(self, sources: Sequence[Any]) -> Iterator[None]:
        self._iterated += sources
        try:
            yield
        finally:
            del self._iterated[len(self._iterated) - len(sources) :]

    def check_writable(self, holder: Any, key: Hashable = None) -> None:
        is_held = id(holder) in self.held or holder in self._earlier
        if is_held or any(holder is x for x in self._iterated):
            raise NoRegion("changes a container that is being iterated over, or that has two names")
        for watcher in self.region.tape.watchers:
            reads = watcher.reads
            is_older = id(holder) in reads.known or (
                type(holder) is CellType and id(holder) not in reads.fresh
            )
            if is_older and reads.slots.get((id(holder), key)) is not State.WRITTEN:
                raise NoRegion("changes an object that is older than the call")

    def store(self, place: Place, value: Any) -> None:
        self.check_writable(place.holder, place.key)
        place.set(self, self.merged([(self.mask_for(place.holder), value), (True, place.get())]))

    def before_write(self, storage: Storage) -> None:
        if storage.has_unknown_order:
            raise NoRegion("writes into a transposed array")
        self._track(storage)
        self.region.keep(storage)
        self.outdate(storage.twins)
        self.note_write(Contents(storage))

    def outdate(self, storages: Iterable[Storage]) -> None:
        for storage in storages:
            self.region.keep(storage)
            storage.outdate()
            self.outdated.append(storage)
            self.region.on_undo(self.outdated.pop)

    def track_twins(self, storage: Storage) -> None:
        for twin in storage.twins:
            self._track(twin)

    def _track(self, storage: Storage) -> None:
        """A plain array could be changed where no region would see it."""
        if storage.is_plain:
            storage._refuse_if_aliased()
            self.region.keep(storage)
            storage.replace(self.region.recorded(storage.version))

    def merged(self, cases: Sequence[tuple[Condition, Any]], form: Form | None = None) -> Any:
        """The value of the first case whose condition holds, or else of the last."""
        cases = [case for case in cases[:-1] if case[0] is not False] + [cases[-1]]
        if len(cases) == 1 or cases[0][0] is True:
            return cases[0][1]
        form = form or form_of([value for _, value in cases])
        result = form.build(iter(self.selected(cases, form)))
        for _, value in cases:
            self.may_be(form, result, value)
        return result

    def selected(self, cases: Sequence[tuple[Condition, Any]], form: Form) -> list[Value]:
        leaves = form.leaves(cases[-1][1])
        for condition, value in reversed(cases[:-1]):
            pairs = zip(form.leaves(value), leaves, strict=True)
            leaves = [self.region.select(condition, *pair) for pair in pairs]
        return leaves

    def may_be(self, form: Form, new: Any, old: Any) -> None:
        """Where we have built `new`, the plain function may have the very objects of `old`."""
        for mine, theirs in zip(form.shared(new), form.shared(old), strict=True):
            if type(theirs) is TrackedArray and type(theirs._storage) is not Borrowed:
                self.region.link(mine._storage, theirs._storage)
                self.track_twins(mine._storage)
                mine._is_writeable &= theirs._is_writeable
            elif type(mine) is TrackedArray:
                mine._is_writeable = False
                is_view = type(theirs) is TrackedArray
                if is_view or type(theirs) is np.ndarray:
                    self.hold(theirs._storage.version if is_view else theirs)
            else:
                self.hold(mine)
                self.hold(theirs)
