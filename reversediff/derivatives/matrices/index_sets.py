"""Sets of input positions, named by integers so that an array of sets is an array of ints."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

Ints: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]

EMPTY = 0

# A reduction's set with more members than this is referred to rather than copied.
_LARGEST_COPIED = 64


class TooManyMembers(Exception):
    """The sets have outgrown their budget."""


def _distinct_pairs(owners: Ints, members: Ints) -> tuple[Ints, Ints]:
    keys = np.sort(owners << 32 | members)
    is_first = np.ones(keys.size, bool)
    is_first[1:] = keys[1:] != keys[:-1]
    keys = keys[is_first]
    return keys >> 32, keys & 0xFFFFFFFF


def _written(buffer: Ints, start: int, values: Any) -> Ints:
    end = start + len(values)
    if end > buffer.size:
        buffer = np.concatenate([buffer[:start], np.empty(end + len(values), buffer.dtype)])
    buffer[start:end] = values
    return buffer


class IndexSets:
    """A growing table of subsets of `range(universe)`. Set `i + 1` is `{i}`.

    A member `universe + s` stands for all of set `s`. That keeps `x - x.mean()` at two members
    for each element, where it would otherwise be dense even if only its sum is wanted.

    Args:
        budget: How many members may be held, or handled in one step.
        is_patient: Whether a union that equals one of its parts is held only once. Otherwise a
            loop whose sets have stopped growing still uses up the budget, and so ends early.
    """

    def __init__(self, universe: int, budget: int, *, is_patient: bool) -> None:
        self._is_patient = is_patient
        self._universe = universe
        self._budget = budget
        self._members: Ints = np.arange(universe)
        self._bounds: Ints = np.concatenate([[0], np.arange(universe + 1)])
        self._count = universe + 1
        self._references: dict[bytes, int] = {}

    def check(self, members: int) -> None:
        if members > self._budget:
            raise TooManyMembers

    def merge(self, first: Ints, second: Ints) -> Ints:
        """The union of two arrays of sets, element by element, with broadcasting."""
        if not first.shape and not second.shape:
            return np.array(self._merge_two(int(first), int(second)))
        low, high = np.minimum(first, second, order="C"), np.maximum(first, second, order="C")
        differ = (low != EMPTY) & (low != high)
        if count := int(np.count_nonzero(differ)):
            groups = np.tile(np.arange(count), 2)
            names = np.concatenate([low[differ], high[differ]])
            high[differ] = self._unions(groups, names, count)
        return high

    def collect(self, groups: Ints, names: Ints, count: int) -> Ints:
        """For each of `count` groups, the union of the sets that are assigned to it."""
        found = self._unions(*_distinct_pairs(groups, names), count)
        for group in np.flatnonzero(self._lengths(found) > _LARGEST_COPIED):
            found[group] = self._reference_to(found[group : group + 1])
        return found

    def pairs(self, names: Ints) -> tuple[Ints, Ints]:
        """Each place in a vector of sets beside each member of the set there, in order."""
        owners, members = self._united(np.arange(names.size), names)
        refers = members >= self._universe
        if not refers.any():
            return owners, members
        return self._united(owners, np.where(refers, members - self._universe, members + 1))

    def as_bits(self, names: Ints) -> list[int]:
        """Each set as an int, in which bit `i` says whether `i` is a member."""
        distinct, which = np.unique(names, return_inverse=True)
        flags = np.zeros((distinct.size, self._universe), bool)
        flags[self.pairs(distinct)] = True
        packed = np.packbits(flags, axis=1, bitorder="little")
        bits = [int.from_bytes(row, "little") for row in map(bytes, packed)]
        return [bits[k] for k in which.ravel().tolist()]

    def from_bits(self, sets: Sequence[int]) -> Ints:
        names = {0: EMPTY}
        for bits in sorted(set(sets) - {0}):
            members = [i for i, digit in enumerate(reversed(f"{bits:b}")) if digit == "1"]
            names[bits] = self._store(members, [len(members)])
        return np.array([names[bits] for bits in sets], np.int64)

    def _merge_two(self, first: int, second: int) -> int:
        """`merge` without its overhead, for the scalars in a long loop."""
        if first == second or EMPTY in (first, second):
            return max(first, second)
        parts = [self._members[self._bounds[s] : self._bounds[s + 1]] for s in (first, second)]
        members = sorted({*parts[0].tolist(), *parts[1].tolist()})
        for name, part in zip((first, second), parts, strict=True):
            if part.size == len(members):
                return name
        return self._store(members, [len(members)])

    def _united(self, groups: Ints, names: Ints) -> tuple[Ints, Ints]:
        starts, lengths = self._bounds[names], self._lengths(names)
        self.check(total := int(lengths.sum()))
        places = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(total)
        return _distinct_pairs(np.repeat(groups, lengths), self._members[places])

    def _reference_to(self, name: Ints) -> int:
        members = self.pairs(name)[1]
        if (key := members.tobytes()) not in self._references:
            whole = self._store(members, [members.size])
            self._references[key] = self._store([self._universe + whole], [1])
        return self._references[key]

    def _lengths(self, names: Ints) -> Ints:
        return self._bounds[names + 1] - self._bounds[names]

    def _unions(self, groups: Ints, names: Ints, count: int) -> Ints:
        owners, members = self._united(groups, names)
        lengths, found = np.bincount(owners, minlength=count), np.full(count, EMPTY)
        if self._is_patient:
            is_whole = self._lengths(names) == lengths[groups]
            np.maximum.at(found, groups[is_whole], names[is_whole])
        is_new = (found == EMPTY) & (lengths > 0)
        first = self._store(members[is_new[owners]], np.cumsum(lengths[is_new]))
        found[is_new] = np.arange(first, self._count)
        return found

    def _store(self, members: Any, ends: Any) -> int:
        """Append the sets that `ends` cuts `members` into, and name the first."""
        first, held = self._count, self._bounds[self._count]
        self.check(held + len(members))
        self._members = _written(self._members, held, members)
        self._bounds = _written(self._bounds, first + 1, held + ends)
        self._count += len(ends)
        return first
