"""Reads and writes of variables and items, each of which gives an assumption or an input."""

import builtins
import contextlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection, Hashable, Iterator, Sequence
from enum import Enum, auto
from types import CellType
from typing import Any

import numpy as np

from reversediff.recording.assumptions.claims import Place
from reversediff.recording.assumptions.copies import Copies
from reversediff.recording.assumptions.named import INERT
from reversediff.recording.assumptions.outside import Draws
from reversediff.recording.assumptions.reads import (
    FROM_THE_END,
    Depth,
    Known,
    Reads,
    State,
    route_of,
)
from reversediff.recording.assumptions.sorts import (
    IDENTIFIED,
    Sort,
    sort_of,
)
from reversediff.recording.assumptions.undo import Undo
from reversediff.recording.assumptions.walks import Walks
from reversediff.recording.structures.atoms import SCALAR_TYPES, atom_key
from reversediff.tracked.array import TrackedArray

# Once this many items of a container have been looked up, it is assumed whole.
_MOST_LOOKUPS = 16

# An array with fewer bytes than this is compared whole sooner than a part of it is looked up.
_SMALL_ARRAY = 4096

_MAPPINGS = dict, defaultdict, Counter, OrderedDict
_BUILTINS = frozenset(name for name, x in vars(builtins).items() if sort_of(x) in IDENTIFIED)
_ABSENT = object()


class Use(Enum):
    """What the code is about to do with a value that it loads."""

    VALUE = auto()  # Anything.
    HOLDER = auto()  # Read or write one attribute or item of it.
    TOTAL = auto()  # Add to it, and store the sum back.


class Slots:
    """The methods for reads give a tracked stand-in for the value, or None.

    Args:
        wanted: The routes of the places whose arrays and floats are to be inputs.
        pins: Also assume each object's identity.
    """

    def __init__(self, wanted: Collection[int], *, pins: bool) -> None:
        self.reads, self.draws, self.copies = Reads(pins=pins), Draws(), Copies()
        self.walks, self.undo = Walks(self.reads, self.draws), Undo(self.draws)
        self._wanted = wanted
        self._inputs: dict[tuple[int, Hashable], Any] = {}
        self._taken: dict[int, tuple[Place, Any, Any]] = {}

    def _read(self, holder: Known, key: Hashable, value: Any, use: Use, *step: Any) -> Any:
        reads, slot = self.reads, (id(holder.get()), key)
        if (state := reads.slots.get(slot)) is None:
            # What a subtape adds to, its caller may read, so there only a count will pass.
            if use is Use.TOTAL and type(value) in ((int,) if reads.pins else SCALAR_TYPES):
                reads.slots[slot], holder.is_changed = State.ADDED, True
                return None
            is_wanted = self._wanted and (
                route_of(holder, *step) in self._wanted
                or (id(value) in self._taken and type(value) not in SCALAR_TYPES)
            )
            if is_wanted and self._take(holder, slot, value, step):
                return self._inputs[slot]
            reads.slots[slot] = State.READ
            reads.meet(reads.place(holder, *step, is_variable=True), value)
        elif state is State.ADDED and use is not Use.TOTAL:
            reads.rule_out("changes something that it also reads")
        if (use is not Use.HOLDER or type(value) is TrackedArray) and type(value) not in INERT:
            if use is Use.TOTAL and type(value) is list:
                self._grow(value)
            elif (known := reads.known.get(id(value))) and known.depth is Depth.TYPE:
                self.walks.assume(value, Depth.DATA)
        return None

    def _take(self, holder: Known, slot: Any, value: Any, step: Sequence[Any]) -> bool:
        """Make an input of a slot, if it can be one."""
        if slot in self._inputs:
            return True
        place = self.reads.place(holder, *step, is_variable=True)
        if type(value) not in SCALAR_TYPES and (taken := self._taken.get(id(value))):
            self.reads.test(place, "{0} is {1}", taken[0])
        elif found := self.reads.input(place, value):
            taken = self._taken[id(value)] = place, value, self.copies.input(value, *found)
            for setting in found[1].objects():
                self.walks.assume(setting.value, Depth.DATA)
        else:
            return False
        self._inputs[slot] = taken[2]
        return True

    def compared(self, a: Any, b: Any) -> None:
        """Before `a is b`."""
        self.copies.compared(a, b)
        self.reads.told_apart(a, b)

    def _grow(self, items: list[Any] | deque[Any]) -> None:
        if (known := self.reads.known.get(id(items))) is not None:
            self.undo.keep_length(items)
            if (id(items), FROM_THE_END) in self.reads.slots:
                self.reads.rule_out("appends to a list that it also reads")
            known.is_grown = True

    def variable(self, variables: dict[str, Any], name: str, use: Use) -> Any:
        """A global, which is a builtin for as long as there is none of that name."""
        if (holder := self.reads.known.get(id(variables))) is None:
            return None
        if (value := variables.get(name, _ABSENT)) is _ABSENT:
            self.reads.absent(holder, name, "{1} not in {0}")
            if name in _BUILTINS or (value := vars(builtins).get(name, _ABSENT)) is _ABSENT:
                return None
            holder = self.reads.root(vars(builtins))
        return self._read(holder, name, value, use, "{0}[{1}]", name)

    def cell(self, cell: CellType, value: Any, use: Use) -> Any:
        if id(cell) in self.reads.fresh:
            return None
        return self._read(self.reads.root(cell), None, value, use, "{0}.cell_contents")

    def _layout_of(self, known: Known, array: Any) -> None:
        if not known.lookups and known.depth is Depth.TYPE:
            known.lookups += 1
            test = "type({0}) is {1} and {0}.shape == {2} and {0}.dtype == {3}"
            self.reads.test(known.place, test, np.ndarray, array.shape, array.dtype)

    def item(self, container: Any, key: Any, use: Use) -> Any:
        if type(key) not in INERT and type(key) is not slice:
            self.walks.assume(key, Depth.WHOLE)
        if (known := self.reads.known.get(id(container))) is None:
            return None
        sort = known.sort
        if sort is Sort.INSTANCE:
            return self.walks.assume(container, Depth.DATA)
        if sort is Sort.SEQUENCE and type(key) is int and -len(container) <= key < len(container):
            is_direct, slot = not known.is_grown, key
            if key < 0:
                self.reads.slots[id(container), FROM_THE_END] = State.READ
            if key < 0 and (known.is_changed or known.depth is not Depth.TYPE):
                # It may be a slot that is known by its index from the front.
                self.reads.absent(known, len, "len({0}) == {1}", len(container))
                slot += len(container)
        else:
            is_direct, slot = type(container) in _MAPPINGS and atom_key(key) is not None, key
        if is_direct and (id(container), slot) in self.reads.slots:
            is_there = sort is Sort.SEQUENCE or key in container
            return self._read(known, slot, container[key], use) if is_there else None
        if known.depth is not Depth.TYPE:
            return None
        is_large = sort is Sort.ARRAY and container.nbytes > _SMALL_ARRAY
        if known.lookups < _MOST_LOOKUPS and is_large and _is_basic(key, container):
            self._part_of(known, container, key)
        elif known.lookups >= _MOST_LOOKUPS or not is_direct:
            self.walks.assume(container, Depth.DATA)
        elif sort is not Sort.SEQUENCE and key not in container:
            self.reads.absent(known, key, "{1} not in {0}")
        else:
            # An input is found again at each read, and must not use up the lookups.
            known.lookups += (id(container), slot) not in self._inputs
            if sort is Sort.OPAQUE:
                # Looking up a key that has gone would put it back.
                self.reads.absent(known, (dict, key), "{1} in {0}", key)
            return self._read(known, slot, container[key], use, "{0}[{1}]", key)
        return None

    def _part_of(self, known: Known, array: Any, key: Any) -> None:
        self._layout_of(known, array)
        try:
            part = array[key]
        except IndexError:
            return
        # The parts that are compared must not come to much more than the whole.
        known.lookups += 1 + _MOST_LOOKUPS * part.nbytes // array.nbytes
        steps = self.reads.assumptions.steps
        start = len(steps)
        self.reads.meet(self.reads.place(known, "{0}[{1}]", key), part)
        self.walks.assume(part, Depth.DATA)
        self.reads.parts.append((known, range(start, len(steps))))

    def _overwrite(self, holder: Any, key: Hashable) -> None:
        if self.reads.slots.get((id(holder), key)) is not State.WRITTEN:
            self.undo.keep(holder, key)
        self.reads.wrote(holder, key)
        self._inputs.pop((id(holder), key), None)

    def wrote_item(self, container: Any, key: Any) -> None:
        if (known := self.reads.known.get(id(container))) is None:
            return
        if (type(container) in _MAPPINGS and atom_key(key) is not None) or (
            type(container) is list and type(key) is int and 0 <= key < len(container)
        ):
            self._overwrite(container, key)
        elif known.depth is Depth.TYPE:
            # A buffer passes the test in the second recording, if each call leaves it the same.
            self.walks.assume(container, Depth.DATA)

    @contextlib.contextmanager
    def _without_inputs(self) -> Iterator[None]:
        wanted, self._wanted = self._wanted, ()
        try:
            yield
        finally:
            self._wanted = wanted

    def each(self, items: Any) -> Any:
        """A tuple or dict of arguments, with stand-ins for those that are inputs."""
        if (known := self.reads.known.get(id(items))) is None:
            return items
        is_dict = type(items) is dict
        keys = tuple(items) if is_dict else range(len(items))
        form = ("(*{0},) == {1}", keys) if is_dict else ("len({0}) == {1}", len(keys))
        self.reads.absent(known, len, *form)
        found = [self.item(items, key, Use.VALUE) for key in keys]
        values = [items[key] if x is None else x for key, x in zip(keys, found, strict=True)]
        if all(x is None for x in found):
            return items
        return dict(zip(keys, values, strict=True)) if is_dict else tuple(values)


def _is_basic(key: Any, array: Any) -> bool:
    items = key if type(key) is tuple else (key,)
    is_plain = atom_key(key) is not None and not array.dtype.hasobject and not array.dtype.names
    return is_plain and all(type(item) in (int, slice) for item in items)
