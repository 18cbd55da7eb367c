"""Taking back what a recording did to the user's objects, when the call must be made again."""

import contextlib
from collections import deque
from collections.abc import Hashable
from types import CellType
from typing import Any

from reversediff.recording.assumptions.outside import Draws
from reversediff.recording.structures.reach import attributes_of

_ABSENT = object()


class Undo:
    """What lay in each slot before the function first wrote there, and how long each log was."""

    def __init__(self, draws: Draws) -> None:
        self._draws = draws
        self._slots: dict[tuple[int, Hashable], tuple[Any, Any, Any]] = {}
        self._lengths: dict[int, tuple[Any, int]] = {}

    def keep(self, holder: Any, key: Any) -> None:
        if (id(holder), key) not in self._slots:
            old = holder[key] if type(holder) is list else fields_of(holder).get(key, _ABSENT)
            self._slots[id(holder), key] = holder, key, old

    def keep_length(self, items: list[Any] | deque[Any]) -> None:
        if type(items) is list:
            self._lengths.setdefault(id(items), (items, len(items)))

    def __call__(self) -> None:
        self._draws.rewind()
        for items, length in self._lengths.values():
            del items[length:]
        for holder, key, old in self._slots.values():
            # The write may have failed, or the function may have deleted the slot since.
            with contextlib.suppress(LookupError, AttributeError, TypeError, ValueError):
                _put_back(holder, "cell_contents" if type(holder) is CellType else key, old)


def fields_of(holder: Any) -> Any:
    """A holder's own slots, by their keys."""
    if type(holder) is CellType:
        with contextlib.suppress(ValueError):  # It is still empty.
            return {None: holder.cell_contents}
    if isinstance(holder, dict):
        return holder
    return vars(holder) if isinstance(holder, type) else attributes_of(holder)


def _put_back(holder: Any, key: Any, old: Any) -> None:
    base: Any = type if isinstance(holder, type) else object
    if isinstance(holder, dict | list):
        holder.__delitem__(key) if old is _ABSENT else holder.__setitem__(key, old)
    elif old is _ABSENT:
        base.__delattr__(holder, key)
    else:
        base.__setattr__(holder, key, old)
