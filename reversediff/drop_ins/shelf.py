"""The tapes of solves that have ended, kept for later solves of the same function.

A tape here records a `partial` of our own, which each solve fills with its function and its
arguments. To the tape those are data like any other, so its assumptions decide what serves again.
"""

import os
import threading
import weakref
from collections.abc import Callable, Hashable
from functools import partial
from types import CodeType, MethodType
from typing import Any, NamedTuple

from reversediff.api.base_tape import BaseTape
from reversediff.engine.calls import Function
from reversediff.engine.path import Path
from reversediff.graph.loops import all_nodes
from reversediff.primitives.core import FLOAT, PRIMITIVES
from reversediff.recording.assumptions import Place
from reversediff.recording.assumptions.holdings import copied_bytes, held_objects

_MOST_TAPES, _MOST_BYTES = 32, 2**26

# A recording that has copied more data than this goes, and the next takes that data as an input.
_MOST_COPIED = 2**18

_IDLE = partial(int)
_WRAPPING = PRIMITIVES["remainder"], PRIMITIVES["fmod"]


class _Traits(NamedTuple):
    """Of a path.

    Attributes:
        is_light: Whether it holds none of the user's objects, and copies of little data.
        bytes: What it holds, apart from its programs.
        large: Where the data is of which it holds a large copy.
    """

    is_smooth: bool
    is_light: bool
    bytes: int
    large: list[Place]


class Loan:
    """A tape, for one solve at a time.

    Attributes:
        key: Says which solves it may serve. With None, it serves no other.
        notes: What its borrowers have found out about the function.
    """

    def __init__(self, key: Hashable, make: Callable[[Function], BaseTape]) -> None:
        self.key, self.bytes, self.notes = key, 0, dict[str, Any]()
        self._call = partial(int)
        self.tape: Any = make(self._call)
        self._traits = weakref.WeakKeyDictionary[Path, _Traits]()

    def aim(self, call: partial[Any]) -> None:
        state = call.func, call.args, call.keywords, None
        self._call.__setstate__(state)  # type: ignore[attr-defined]

    @property
    def is_smooth(self) -> bool:
        """Whether the latest call was a replay in which no step can be a kink or a stair."""
        cache = self.tape._cache
        is_replayed = cache.paths and cache.is_replaying and cache.passing_obstacle is None
        return bool(is_replayed) and self._traits_of(cache.paths[0]).is_smooth

    def give_back(self) -> None:
        cache, self.bytes, dropped, large = self.tape._cache, 0, [], list[Place]()
        self.aim(_IDLE)
        if self.key is None or cache.obstacle is not None:
            return
        for path in cache.paths:
            if (traits := self._traits_of(path)).is_light:
                self.bytes += traits.bytes + path.bytes
            else:
                dropped.append(path)
                # A sparse matrix needs its indices to be constants.
                large += traits.large if not self.tape._sparse else ()
        cache.start_afresh(dropped, large)
        _shelf.put(self)

    def _traits_of(self, path: Path) -> _Traits:
        if (traits := self._traits.get(path)) is not None:
            return traits
        copies = copied_bytes(path.assumptions)
        constants = (node for node, _ in all_nodes(path.graph) if node.is_constant)
        is_alone = not path.writes and all(x is self._call for x in held_objects(path.assumptions))
        traits = self._traits[path] = _Traits(
            is_smooth=_is_smooth(path),
            is_light=is_alone and sum(copies.values()) <= _MOST_COPIED,
            bytes=sum(copies.values()) + sum(x.size * x.dtype.itemsize for x in constants),
            large=[place for place, copied in copies.items() if copied > _MOST_COPIED // 16],
        )
        return traits


def _is_smooth(path: Path) -> bool:
    moving = set(path.graph.inputs[: path.count])
    for node in path.graph.nodes:
        if moving.isdisjoint(node.operands):
            continue
        step = node.primitive
        if not step.is_builtin or step.vjp is None or step.tie or step in _WRAPPING:
            return False
        if node.has_several_results or node.dtype != FLOAT:
            return False
        moving.add(node)
    return True


class _Shelf:
    """The least recently used come first. A key may have several, for solves that overlap."""

    def __init__(self) -> None:
        self._loans: list[Loan] = []
        self._lock = threading.RLock()

    def take(self, key: Hashable) -> Loan | None:
        with self._lock:
            for loan in reversed(self._loans):
                if loan.key == key:
                    self._loans.remove(loan)
                    return loan
        return None

    def put(self, loan: Loan) -> None:
        with self._lock:
            loans = self._loans
            loans += [loan] * (loan.bytes <= _MOST_BYTES)
            while len(loans) > _MOST_TAPES or sum([x.bytes for x in loans]) > _MOST_BYTES:
                del loans[0]

    def renew_lock(self) -> None:
        self._lock = threading.RLock()


_shelf = _Shelf()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _shelf.renew_lock())


def borrow(key: Hashable, make: Callable[[Function], BaseTape]) -> Loan:
    return (None if key is None else _shelf.take(key)) or Loan(key, make)


def origin_of(function: Any) -> Hashable:
    """Where a function was written, which is the same for each closure and each unpickled copy."""
    while type(function) in (partial, MethodType):
        function = function.func if type(function) is partial else function.__func__
    if type(code := getattr(function, "__code__", None)) is CodeType:
        return code.co_filename, code.co_firstlineno, code.co_name, code.co_code
    return type(function).__module__, type(function).__qualname__
