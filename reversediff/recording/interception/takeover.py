"""Writing tracked values into a plain array that other code can reach.

A plain array cannot become tracked in place. But if every reference to its memory can be found,
each can be given a view of one tracked copy instead. For `self.state[:] = x`:

1. A search from the running frames finds the attribute, and any variable or view besides.
2. Each is swapped in turn, until the reference counts show that none is left.
3. When the recording ends, the array gets the copy's numbers and returns to its places.

A reference that cannot be swapped, as in a tuple or in compiled code, undoes it all.
"""

import ctypes
import gc
import itertools
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from inspect import CO_OPTIMIZED
from types import CellType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from reversediff.primitives.layout import Layout
from reversediff.recording.interception.following import Home, home_of
from reversediff.recording.leftovers import Attribute, current_leftovers, note_stored
from reversediff.recording.structures.reach import attributes_of, held_by
from reversediff.sites import is_library
from reversediff.tape.numpy_state import address_of
from reversediff.tracked.array import TrackedArray, as_tracked_array
from reversediff.tracked.base import Tracked, current_tape

# The search gives up after this many objects.
_MOST_SEARCHED = 50_000

_BARE = np.ndarray, np.generic, float, int, str, Tracked

# To an array. A strong one would be among those that are counted.
Reference: TypeAlias = Callable[[], Any]


class _Slot(NamedTuple):
    """A variable of a frame, an item, or an `Attribute`."""

    holder: Any
    key: Any

    def put(self, value: Any) -> None:
        holder, key = self
        if type(holder) is FrameType:
            _set_variable(holder, key, value)
        elif type(key) is Attribute:
            base: Any = type if isinstance(holder, type) else object
            base.__setattr__(holder, key.name, value)
        else:
            (dict if isinstance(holder, dict) else list).__setitem__(holder, key, value)


def _variables(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13 they are read through a dict, which must not go on holding them."""
    variables = dict(snapshot := frame.f_locals)
    if sys.version_info < (3, 13) and frame.f_code.co_flags & CO_OPTIMIZED:
        # Its holders are the frame, this variable and the call, unless the user has it too.
        if sys.getrefcount(snapshot) == 3:
            snapshot.clear()
    return variables


def _set_variable(frame: FrameType, name: str, value: Any) -> None:
    frame.f_locals[name] = value
    if sys.version_info < (3, 13):
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
        _variables(frame)


def _discarded_by(frame: FrameType) -> list[int]:
    """From Python 3.14, a frame keeps the old value of a variable that was set from outside."""
    return [id(x) for kept in gc.get_referents(frame) if type(kept) is tuple for x in kept]


def _contents(holder: Any, inside: list[FrameType]) -> tuple[list[tuple[Any, Any]], list[Any]]:
    """The keys and values of the slots that can be set, and the other objects that it leads to."""
    if type(holder) is FrameType:
        # A cell that a closure shares is found through that closure, and so is put back later.
        variables, code = _variables(holder), holder.f_code
        shared = {*code.co_freevars, *(() if holder in inside else code.co_cellvars)}
        own = [item for item in variables.items() if item[0] not in shared]
        is_function = code.co_flags & CO_OPTIMIZED
        return own if is_function else [], [*variables.values(), holder.f_globals]
    if isinstance(holder, type | ModuleType):
        name = holder.__module__ if isinstance(holder, type) else holder.__name__
        members = vars(holder).items() if home_of(name) is Home.USER else ()
        return [(Attribute(name), x) for name, x in members], []
    if type(holder) is CellType:
        return [(Attribute("cell_contents"), x) for x in held_by(holder)], []
    slots: list[tuple[Any, Any]] = [(Attribute(k), x) for k, x in attributes_of(holder).items()]
    if isinstance(holder, dict):
        return [*dict.items(holder), *slots], []
    if isinstance(holder, list):
        return [*enumerate(list.__iter__(holder)), *slots], []
    if isinstance(holder, tuple):
        return slots, list(holder)
    is_callable = type(holder) is FunctionType or not slots
    return slots, [*(held_by(holder) if is_callable and callable(holder) else ()), type(holder)]


class _Search:
    """Gives the places that hold the array with this id or a view of it, the nearest first."""

    def __init__(self, memory: int, inside: list[FrameType], outside: list[FrameType]) -> None:
        self._memory, self._inside = memory, inside
        self._pending, self._seen = deque[Any]([*inside, *outside]), set[int]()

    def __iter__(self) -> Iterator[tuple[_Slot, Reference]]:
        while self._pending and len(self._seen) < _MOST_SEARCHED:
            yield from self._visit(self._pending.popleft())

    def _visit(self, holder: Any) -> list[tuple[_Slot, Reference]]:
        slots, others = _contents(holder, self._inside)
        for value in itertools.chain((value for _, value in slots), others):
            if not issubclass(type(value), _BARE) and id(value) not in self._seen:
                self._seen.add(id(value))
                self._pending.append(value)
        return [
            (_Slot(holder, key), weakref.ref(x))
            for key, x in slots
            if type(x) is np.ndarray and self._memory in (id(x), id(x.base))
        ]


class _Group:
    """A block of memory: the array that owns it, the views found so far, and a tracked copy."""

    def __init__(self, owner: Any) -> None:
        # The first is held only as the others are, which shows what that adds to a count.
        self._plain, self._tracked = [np.empty(0)], dict[int, TrackedArray]()
        self._whole = as_tracked_array(owner.T if owner.flags.fnc else owner)
        self.counterpart(weakref.ref(owner))

    def counterpart(self, reference: Reference) -> TrackedArray:
        if id(array := reference()) not in self._tracked:
            self._plain.append(array)
            start = address_of(array) - address_of(self._plain[1])
            offset, *strides = (n // array.itemsize for n in (start, *array.strides))
            layout, storage = Layout(offset, array.shape, tuple(strides)), self._whole._storage
            self._tracked[id(array)] = TrackedArray(storage, layout, None, array.flags.writeable)
        return self._tracked[id(array)]

    def references(self, frames: list[FrameType]) -> int:
        """Apart from this group's own, those of the views to their owner, and discarded ones."""
        discarded = sum(key in self._tracked for frame in frames for key in _discarded_by(frame))
        unheld, *counts = map(sys.getrefcount, self._plain)
        return sum(counts) - unheld * len(counts) - (len(counts) - 1) - discarded

    def keep(self) -> None:
        """Until the recording ends."""
        tape, leftovers, arrays = current_tape.get(), current_leftovers.get(), self._plain[1:]
        assert tape is not None and leftovers is not None
        memory = arrays[0].T if arrays[0].flags.fnc else arrays[0]
        leftovers.originals += [*((self._tracked[id(x)], x) for x in arrays), (self._whole, memory)]
        leftovers.taken_over.append((self._whole, memory))
        for watcher in tape.watchers:
            if any(id(x) in watcher.reads.known for x in arrays):
                watcher.reads.rule_out("writes tracked values into an array that outlives the call")


def _is_fit(array: Any) -> bool:
    """Whether it is made of whole floats in a block that an array owns."""
    owner = array if array.base is None else array.base
    if type(owner) is not np.ndarray or not (owner.flags.owndata and owner.flags.forc):
        return False
    steps = address_of(array) - address_of(owner), *array.strides
    is_whole = owner.dtype == array.dtype and not any(n % array.itemsize for n in steps)
    return is_whole and array.dtype.kind == "f" and array.dtype.isnative and owner.flags.writeable


def _group_of(array: Any) -> tuple[_Group, int]:
    owner = array if array.base is None else array.base
    return _Group(owner), id(owner)


def taken_over(target: Reference, held: int) -> TrackedArray | None:
    """What to write into in place of a plain array, or None if something would miss the write.

    Args:
        held: How many references to it are about to go: those on the stack and in the hook.
    """
    tape = current_tape.get()
    if tape is None or tape.speculation is not None or not _is_fit(target()):
        return None
    if (leftovers := current_leftovers.get()) is not None:
        leftovers.prune()  # Or a list that the function has dropped would still hold the array.
    (group, memory), (inside, outside) = _group_of(target()), _callers(sys._getframe(1))
    result, swapped = group.counterpart(target), list[tuple[_Slot, Reference]]()
    slots = iter(_Search(memory, inside, outside))
    frames = inside + outside
    while not (is_done := group.references(frames) == held) and (found := next(slots, None)):
        if _is_fit(found[1]()):
            found[0].put(group.counterpart(found[1]))
            swapped.append(found)
    for slot, plain in swapped:
        # These frames cannot run until the recording has ended.
        if not is_done or any(slot.holder is frame for frame in outside):
            slot.put(plain())
        elif type(slot.holder) is not FrameType:
            note_stored(*slot, result)
    if not is_done:
        return None
    group.keep()
    return result


def _callers(hook: FrameType) -> tuple[list[FrameType], list[FrameType]]:
    """The frames beyond the hook's: those inside the outermost recording, and the others."""
    frames, frame = [], hook.f_back
    _variables(hook)  # Its own may have been read, and be held twice.
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    starts = [
        k for k, x in enumerate(frames) if x.f_code.co_name == "record_call" and is_library(x)
    ]
    return frames[: max(starts, default=0)], frames[max(starts, default=0) :]
