"""The user's functions that replays call in their turn, as they do a primitive.

Such a routine reads its data afresh, so none of that is assumed. But a replay does nothing else
that the recorded function did, so the two must not pass anything to each other behind its back.
"""

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from types import CellType, ModuleType
from typing import Any

from reversediff.recording.assumptions.reads import Depth, State
from reversediff.recording.assumptions.slots import Slots
from reversediff.recording.assumptions.snapshots import Snapshot
from reversediff.recording.assumptions.sorts import Sort
from reversediff.recording.assumptions.undo import fields_of

# A holder's id and a key, which is `_WHOLE` for what is compared with a copy.
Slot = tuple[int, Hashable]

_WHOLE = object()

# A loop may make a new closure at each turn, and its first few stand for the rest.
_MOST_WATCHED = 16


class _Reach:
    """What one routine could read, and what its first call changed of that."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.snapshot = Snapshot(*values)
        self.own: set[Slot] = set()
        known = self.snapshot.reads.known.values()
        holders = [x.get() for x in known if x.sort in (Sort.INSTANCE, Sort.DICT, Sort.NAMESPACE)]
        holders += [x.get() for x in known if type(x.get()) is CellType]
        self._fields = [(x, dict(fields_of(x))) for x in holders if not isinstance(x, ModuleType)]

    def changes(self) -> set[Slot]:
        """By identity where it can be, since a routine may store an equal number again."""
        found: set[Slot] = set()
        for holder, old in self._fields:
            new = dict(fields_of(holder))
            keys = [key for key in {**old, **new} if old.get(key, old) is not new.get(key, new)]
            found.update((id(holder), key) for key in keys)
        failed = set(self.snapshot.assumptions.changes(())[0])
        for key, known in list(self.snapshot.reads.known.items()):
            if known.place in failed and known.sort in (Sort.ARRAY, Sort.SEQUENCE, Sort.OPAQUE):
                found.add((key, _WHOLE))
        return found


class Routines:
    """Those of one recording.

    Attributes:
        replayed_calls: Each function that replays will call, with the objects that it is given.
    """

    def __init__(self, slots: Slots) -> None:
        self._reads, self._walks, self._draws = slots.reads, slots.walks, slots.draws
        self._reaches: list[_Reach] = []
        self._conflict: str | None = None
        self.replayed_calls: dict[Hashable, tuple[Any, Sequence[Any]]] = {}

    def constant(self, function: Any, objects: Sequence[Any]) -> None:
        """A call with nothing tracked among its arguments is made once, like a library's."""
        self._walks.assume(function, Depth.NAMED)
        for value in objects:
            self._walks.assume(value, Depth.WHOLE)

    @contextlib.contextmanager
    def replayed(
        self, key: Hashable, functions: Sequence[Any], objects: Sequence[Any]
    ) -> Iterator[None]:
        """Around the first of some calls that replays will make, with these very objects."""
        self.replayed_calls[key] = functions[0], objects
        made = self._reads.pin_all(values := [*functions, *objects])
        if len(self._reaches) >= _MOST_WATCHED:
            yield
            return
        self._reaches.append(reach := _Reach(values))
        try:
            yield
        finally:
            reach.own = reach.changes()
            drawn = reach.snapshot.draws.drawn_from()
            is_reset = any(id(x) in made or self._draws.is_seeded(x) for x in drawn)
            if is_reset or any(holder in made for holder, _ in reach.own):
                self._conflict = "gives a primitive some state that each call makes anew"

    def conflict(self) -> str | None:
        """At the end of the call, what it did that no graph of it could do again."""
        slots = self._reads.slots
        for reach in self._reaches:
            named = reach.snapshot.reads.slots
            written = (slot for slot, state in slots.items() if state is State.WRITTEN)
            changed = reach.changes().difference(*(x.own for x in self._reaches))
            if any(slot in named or slot[1] is _WHOLE for slot in (*written, *changed)):
                return "sets something for a primitive to read"
            if any(map(self._is_read, reach.own)):
                return "reads something that a primitive sets"
        return self._conflict

    def _is_read(self, slot: Slot) -> bool:
        if slot[1] is not _WHOLE:
            return self._reads.slots.get(slot) is State.READ
        known = self._reads.known.get(slot[0])
        return known is not None and (known.depth is not Depth.TYPE or known.lookups > 0)
