"""What the user's function leaves behind it, to be dealt with when the recording ends."""

import contextlib
import sys
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from contextvars import ContextVar
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from reversediff.errors import ReverseDiffError
from reversediff.operands.wrappers import Wrapper
from reversediff.primitives.layout import Layout
from reversediff.recording.structures.atoms import SCALAR_TYPES
from reversediff.recording.structures.reach import attributes_of
from reversediff.tape.columns import Tape
from reversediff.tracked.array import TrackedArray
from reversediff.tracked.base import Recorded, peek
from reversediff.tracked.keys import BytesKey, refusal_behind
from reversediff.tracked.real import TrackedReal
from reversediff.tracked.text import Texts, current_texts

# Keys of `note_stored`, beside those of a dict and the indices of a list.
WHOLE = object()


class Attribute(NamedTuple):
    name: str


class Tail(NamedTuple):
    """The items of a list from `start` on."""

    start: int


_FIRST_PRUNING = 64


class Leftovers:
    """What the function of the outermost recording in this thread has left so far.

    Attributes:
        refusal: One of our errors that the function caught, perhaps by `except Exception`.
        originals: Each tracked copy that it was given, with the plain data that this stood for.
        taken_over: Those that it wrote into, whose numbers belong in the plain arrays.
    """

    def __init__(self) -> None:
        self.refusal: ReverseDiffError | None = None
        self.originals: list[tuple[Any, Any]] = []
        self.taken_over: list[tuple[Any, Any]] = []
        self._stores: dict[int, tuple[Any, dict[Hashable, Any]]] = {}
        self._room = _FIRST_PRUNING

    def note(self, holder: Any, key: Any) -> None:
        if (store := self._stores.get(id(holder))) is None:
            if len(self._stores) >= self._room:
                self.prune()
            store = self._stores[id(holder)] = holder, {}
        if type(key) is Tail:
            store[1].setdefault(Tail, key)
        elif type(key) in (str, Attribute) or (type(key) is int and isinstance(holder, dict)):
            store[1][key] = key
        else:
            store[1][WHOLE] = WHOLE

    def prune(self) -> None:
        """Let go of the holders that the function has let go of."""
        unheld = sys.getrefcount(([],)[0]) + 1
        self._stores = {k: s for k, s in self._stores.items() if sys.getrefcount(s[0]) > unheld}
        self._room = 2 * len(self._stores) + _FIRST_PRUNING

    def restore(self) -> None:
        """Put plain values in the place of the tracked ones whose recordings have ended."""
        self.prune()
        for copy, plain in self.taken_over:
            plain[...] = peek(copy)
        restorer = _Restorer(self.originals)
        for holder, keys in self._stores.values():
            for key in keys.values():
                restorer.at(holder, key)


current_leftovers: ContextVar[Leftovers | None] = ContextVar("current_leftovers", default=None)


def note_stored(holder: Any, key: Any, value: Any) -> None:
    """`value` is about to be stored where it may outlive the recording."""
    if type(value) not in SCALAR_TYPES and (leftovers := current_leftovers.get()) is not None:
        leftovers.note(holder, key)


@contextlib.contextmanager
def tidied(tape: Tape) -> Iterator[None]:
    """Around a recording: close it, restore the values it left, raise a refusal it swallowed."""
    outer = current_leftovers.get()
    leftovers = outer or Leftovers()
    earlier, leftovers.refusal = leftovers.refusal, None
    token = current_leftovers.set(leftovers)
    texts_token = current_texts.set(texts := current_texts.get() or Texts())
    try:
        yield
        texts.examine_loose()
    except Exception as error:
        if (buried := _refusal_under(error) or refusal_behind(error, tape)) is None:
            raise
        leftovers.refusal = buried
    finally:
        tape.close()
        current_leftovers.reset(token)
        current_texts.reset(texts_token)
        refusal, leftovers.refusal = leftovers.refusal, earlier
        if outer is None:
            leftovers.restore()
    if refusal is not None:
        # Run plainly, the function would not have taken the path through its handler.
        raise refusal


def _refusal_under(error: BaseException) -> ReverseDiffError | None:
    """Compiled code that fails to convert a tracked value may raise its own error from ours."""
    seen: set[int] = set()
    while not isinstance(error, ReverseDiffError):
        if error.__cause__ is None or id(error) in seen:
            return None
        seen.add(id(error))
        error = error.__cause__
    return error if seen else None


class _Restorer:
    """Restores each value once, so that two names for one array stay so.

    After `self.last = (2 * x, self.data)`, with `data` taken as an input, the tuple is made again.
    It holds a plain copy of `2 * x`, and the user's own `data` rather than a copy of that.
    """

    def __init__(self, originals: list[tuple[Any, Any]]) -> None:
        self._done = {id(pair[0]): pair for pair in originals}
        self._arrays = {id(x._storage): data for x, data in originals if type(x) is TrackedArray}

    def at(self, holder: Any, key: Any) -> None:
        # It may have been deleted since, or be nested too deep to follow.
        with contextlib.suppress(LookupError, AttributeError, ValueError, RecursionError):
            if key is WHOLE:
                self._inside(holder)
            elif type(key) is Tail:
                self._items(holder, range(key.start, len(holder)))
            elif type(key) is Attribute:
                self._attribute(holder, key.name)
            else:
                self._items(holder, [key])

    def _plain(self, value: Any) -> Any:
        if type(value) in SCALAR_TYPES:
            return value
        if (done := self._done.get(id(value))) is None:
            self._done[id(value)] = value, value
            done = self._done[id(value)] = value, self._restored(value)
        return done[1]

    def _restored(self, value: Any) -> Any:
        kind = type(value)
        if kind is BytesKey:
            return value._contents
        if kind is TrackedArray and value._is_untracked:
            return value._plain_view()
        is_view = kind is TrackedArray and id(value._storage) in self._arrays
        if is_view and (view := _view_like(value, self._arrays[id(value._storage)])) is not None:
            return view
        if kind in (TrackedReal, TrackedArray) and _has_ended(value):
            plain = peek(value)
            return plain.item() if getattr(value, "_is_python", False) else plain.copy()
        if issubclass(kind, Wrapper) and all(map(_has_ended, value._arrays())):
            return value._left_over()
        if issubclass(kind, tuple):
            items = [self._plain(item) for item in value]
            if any(new is not old for new, old in zip(items, value, strict=True)):
                return tuple.__new__(kind, items)
        elif issubclass(kind, dict | list | deque | SimpleNamespace | np.ndarray):
            # Any other object was filled in by Python code, whose stores are noted.
            self._inside(value)
        elif kind is FunctionType:
            for cell in value.__closure__ or ():
                self.at(cell, Attribute("cell_contents"))
            value.__defaults__ = self._plain(value.__defaults__)
        elif kind is partial:
            self._inside(value.keywords)
            if (args := self._plain(value.args)) is not value.args:
                return partial(value.func, *args, **value.keywords)
        return value

    def _inside(self, holder: Any) -> None:
        if isinstance(holder, Wrapper):
            self._plain(holder)
        elif isinstance(holder, dict):
            self._items(holder, list(holder))
        elif isinstance(holder, list | deque):
            self._items(holder, range(len(holder)))
        elif isinstance(holder, np.ndarray):
            self._items(holder, np.ndindex(holder.shape) if holder.dtype == object else ())
        else:
            for name in attributes_of(holder):
                self._attribute(holder, name)

    def _items(self, holder: Any, keys: Iterable[Any]) -> None:
        # A subclass's own methods have already had their say.
        base: Any = next(x for x in (dict, list, deque, np.ndarray) if isinstance(holder, x))
        for key in keys:
            if (new := self._plain(old := base.__getitem__(holder, key))) is not old:
                base.__setitem__(holder, key, new)

    def _attribute(self, holder: Any, name: str) -> None:
        base: Any = type if isinstance(holder, type) else object
        if (new := self._plain(old := base.__getattribute__(holder, name))) is not old:
            base.__setattr__(holder, name, new)


def _view_like(view: Any, original: Any) -> Any:
    """The same view of the original as this is of its copy, if there is one."""
    if type(original) is not np.ndarray or view._shift is not None or not view.size:
        return None
    indices = np.unravel_index(view._layout.positions(), original.shape or (1,))
    offsets = sum(map(np.multiply, indices, original.strides or (0,)))
    if (layout := Layout.fitting(np.asarray(offsets))) is None:
        return None
    start: Any = *(slice(index.flat[0], None) for index in indices[: original.ndim]), ...
    return np.lib.stride_tricks.as_strided(original[start], layout.shape, layout.strides)


def _has_ended(value: Any) -> bool:
    """Whether none of it belongs to an open tape, such as one that the user keeps by hand."""
    parts = [value]
    if type(value) is TrackedArray:
        parts = [value._storage.version, *value._storage.writes.values()]
    return not any(isinstance(part, Recorded) and part.tape.is_open for part in parts)
