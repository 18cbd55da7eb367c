"""Putting a region's true results in the place of the examples that it left in live objects."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from types import BuiltinMethodType, GeneratorType, MethodType
from typing import Any

import numpy as np

from reversediff.errors import NoRegion
from reversediff.operands.indexing import flat_nonzero
from reversediff.primitives.core import Value
from reversediff.recording.leftovers import Tail, note_stored
from reversediff.recording.regions.forms import UNBOUND, always_tracked, keys_of, rebuilt
from reversediff.recording.regions.heap import Heap
from reversediff.recording.regions.iterables import Rows
from reversediff.recording.regions.lists import Growth, Items, rows_of
from reversediff.recording.regions.ragged import Ragged, settled
from reversediff.recording.regions.sandbox import Sandbox
from reversediff.tape.columns import ELEMENT_BITS, ELEMENT_MASK
from reversediff.tracked.array import TrackedArray
from reversediff.tracked.base import Recorded, present
from reversediff.tracked.real import (
    TrackedReal,
    as_python_number,
    doubted,
    may_be_int,
    possible_types,
)
from reversediff.tracked.storage import Storage


class Results:
    """What can still be reached of a region's values, from its variables and from what it wrote.

    Attributes:
        numbers: Those of the instructions and the loops' results that are needed.
    """

    def __init__(self, sandbox: Sandbox, values: Sequence[Any], untouched: Iterable[Any]) -> None:
        self._region, self._heap, self._values = sandbox.region, sandbox.heap, values
        self._places = [
            x
            for x in dict.fromkeys(sandbox.heap.written)
            if not isinstance(x.holder, Growth | Storage)
        ]
        self._appended = [
            (growth.items, items, self._region.truth(self._region.simplest(items.condition)))
            for growth in sandbox.lists.growing
            for items in growth.added
        ]
        self._untouched = {id(x) for x in untouched}
        self.numbers: dict[int, None] = {}
        self.has_python_numbers = False
        self._true: Mapping[int, Value] | None = None
        self._done: dict[int, tuple[Any, Any]] = {}
        self._wholes: dict[int, Storage] = {}
        if any(value is UNBOUND for value in values):
            raise NoRegion("may leave a variable unassigned")
        self._visit_all()

    def replaced(self, true: Sequence[Value]) -> list[Any]:
        """Given a snapshot for each of `numbers`, mend the objects and give the values."""
        self._true, self._done = dict(zip(self.numbers, true, strict=True)), {}
        values, appended = self._visit_all()
        for (items, added, _), (item, columns, mask, is_active) in zip(
            self._appended, appended, strict=True
        ):
            if is_active:
                example = added.example if added.form else item
                _append(
                    items, added._replace(example=example, columns=columns, mask=mask), self._heap
                )
        return values

    def _visit_all(self) -> tuple[list[Any], list[Any]]:
        for storage in self._region.storages:
            self._storage(storage)
        for place in self._places:
            if (new := self._visit(old := place.get())) is not old:
                place.put(new)
        appended = [
            self._visit((None if x.form else x.example, tuple(x.columns), x.mask, is_active))
            for _, x, is_active in self._appended
        ]
        return [self._visit(value) for value in self._values], appended

    def _visit(self, value: Any) -> Any:
        if type(value) in (float, int, np.float64):
            return value
        if id(value) not in self._done:
            self._done[id(value)] = value, value
            self._done[id(value)] = value, self._mended(value)
        return self._done[id(value)][1]

    def _mended(self, value: Any) -> Any:
        kind = type(value)
        if kind is TrackedReal:
            return self._number(value)
        if kind is TrackedArray:
            self._array(value)
        elif kind is Ragged:
            new = Ragged(*map(self._visit, (value.base, value.start, value.length)))
            return value if self._true is None else settled(new)
        elif kind is slice:
            return slice(*map(self._visit, (value.start, value.stop, value.step)))
        elif (keys := keys_of(value)) is not None:
            items = [self._visit(value[key]) for key in keys]
            changes = [(k, x) for k, x in zip(keys, items, strict=True) if x is not value[k]]
            if changes and issubclass(kind, tuple):
                return rebuilt(kind, keys, items)
            for key, item in changes:
                value[key] = item
        elif id(value) not in self._untouched:
            self._check(value)
        return value

    def _number(self, number: TrackedReal) -> Value:
        self.has_python_numbers |= number._is_python and self._region.has_made(number)
        if (new := self._snapshot(number)) is number:
            return number
        new = always_tracked(present(new)) if len(possible_types(number)) > 1 else present(new)
        new = as_python_number(new) if number._is_python else new
        return doubted(new) if may_be_int(number) else new

    def _array(self, array: TrackedArray) -> None:
        self._storage(array._storage)
        array._shift = self._visit(array._shift)
        if isinstance(array._shift, np.integer):
            offset = array._layout.offset + int(array._shift)
            array._layout, array._shift = array._layout._replace(offset=offset), None

    def _check(self, value: Any) -> None:
        if type(value) in (MethodType, BuiltinMethodType):
            self._visit(value.__self__)
        elif type(value) in (Rows, GeneratorType, partial) or id(value) in self._region.functions:
            raise NoRegion(f"leaves a {type(value).__name__} behind it")

    def _storage(self, storage: Storage) -> None:
        if id(storage) in self._done:
            return
        self._done[id(storage)] = storage, storage
        version = self._snapshot(storage.version)
        writes = {position: self._snapshot(x) for position, x in storage.writes.items()}
        if version is not storage.version and not isinstance(version, Recorded):
            version = (
                self._region.recorded(version) if storage.twins else np.array(version, order="C")
            )
        if self._true is not None and (writes or version is not storage.version):
            storage.replace(version)
            storage.writes = {k: present(x) for k, x in writes.items()}

    def _snapshot(self, value: Value) -> Value:
        if not self._region.has_made(value):
            return value
        number, element = value.reference >> ELEMENT_BITS, value.reference & ELEMENT_MASK
        if self._true is None:
            self.numbers[number] = None
            return value
        if not element:
            return self._true[number]
        if number not in self._wholes:
            self._wholes[number] = Storage(self._true[number])
        return self._wholes[number].element(element - 1)


def _append(items: list[Any], added: Items, heap: Heap) -> None:
    note_stored(items, Tail(len(items)), added)
    if added.form is None:
        items.append(added.example)
        return
    if added.mask is not None:
        chosen = flat_nonzero(added.mask)
        added = added._replace(columns=[column[chosen] for column in added.columns])
    items += rows_of(added, heap)
