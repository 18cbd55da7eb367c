"""What a recording read of the user's objects, and what it stored there that replays will not."""

from collections.abc import Hashable
from typing import NamedTuple

from reversediff.recording.assumptions.reads import FROM_THE_END, Depth, Reads, State
from reversediff.recording.assumptions.sorts import CONTAINERS

_ANY_ITEM = object()


class Footprint(NamedTuple):
    """Slots, by the holder's id and also by its route, which outlasts a swap of the holder."""

    read: set[tuple[int, Hashable]]
    stored: set[tuple[int, Hashable]]

    @classmethod
    def of(cls, reads: Reads) -> "Footprint":
        read, stored = footprint = cls(set(), set())
        for slot, state in list(reads.slots.items()):
            # A path is kept only if it leaves what it has read as it was.
            (read if state is State.READ or slot in reads.rewritten else stored).add(slot)
        stored.update([(holder, _ANY_ITEM) for holder, _ in stored])
        known = dict(reads.known)
        for holder, each in known.items():
            if each.is_grown:
                stored.update([(holder, _ANY_ITEM), (holder, FROM_THE_END)])
            elif each.sort in CONTAINERS and each.depth > Depth.TYPE and not each.is_changed:
                read.add((holder, _ANY_ITEM))
        for slots in (read, stored):
            slots.update([(known[x].place.route, key) for x, key in slots if x in known])
        return footprint

    def feeds(self, other: "Footprint") -> bool:
        return not self.stored.isdisjoint(other.read)
