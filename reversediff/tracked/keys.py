"""What `tobytes()` gives for an array with a derivative: a key to a cache, and no more.

Real bytes would find a result that another call left, which has no link to this array. So a key
that has been hashed equals only itself: such a cache misses, and the result is computed again. The
tape notes that miss, since it is harmless only if the value is the same. Until a key is hashed,
`==` compares the numbers, as it would for the arrays.
"""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from reversediff.errors import LostDerivativeError, NoRegion, ReverseDiffError, at_user_line
from reversediff.primitives.core import Value
from reversediff.primitives.registry import unsupported
from reversediff.tape.columns import Tape
from reversediff.tracked.base import Recorded, current_tape, held_value, peek, present, snapshot


class BytesKey:
    def __init__(self, contents: bytes) -> None:
        self._contents, self._is_hashed = contents, False

    def __hash__(self) -> int:
        if not self._is_hashed and (entry := _entry_of(self)):
            # A lookup passes over other keys with no guard.
            held_value(entry.value)
        self._is_hashed = True
        return hash(self._contents)

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        theirs = other._contents if type(other) is BytesKey else other
        if not isinstance(theirs, bytes) or len(theirs) != len(self):
            return False
        if any(type(x) is BytesKey and x._is_hashed and _entry_of(x) for x in (self, other)):
            if theirs == self._contents:
                _note_miss()
            return False
        if (mine := _numbers_of(self)) is None:
            if (mine := _numbers_of(other)) is None:
                return self._contents == theirs
            other, theirs = self, self._contents
        if (numbers := _numbers_of(other)) is None:
            numbers = np.frombuffer(theirs, mine.dtype)
        is_alike = np.array_equal(mine, numbers, equal_nan=True)
        return bool(is_alike and np.array_equal(np.signbit(mine), np.signbit(numbers)))

    def __len__(self) -> int:
        return len(self._contents)

    def __repr__(self) -> str:
        return f"<the bytes of a tracked array, {id(self):x}>"


class _Entry(NamedTuple):
    key: BytesKey
    identity: Hashable
    value: Value
    refusal: ReverseDiffError


def key_of(array: Value, tape: Tape) -> BytesKey:
    if tape.speculation is not None:
        raise NoRegion("takes the bytes of an array")
    value, storage, contents = snapshot(array), array._storage, peek(array).tobytes()
    parts = storage.version, array._shift, *storage.writes.values()
    identity = array._layout, *storage.writes, *map(_identity, parts)
    entry: _Entry | None = tape.keys.get(contents)
    if entry is None:
        refusal = unsupported("tobytes", "its result is read, and not just used as a key")
        entry = tape.keys[contents] = _Entry(BytesKey(contents), identity, value, refusal)
        # A lookup tells two keys apart with no guard, so replays are held to their numbers.
        if len(tape.keys) == 2:
            held_value(next(iter(tape.keys.values())).value)
        if len(tape.keys) >= 2:
            held_value(value)
    if entry.identity != identity:
        raise LostDerivativeError(
            at_user_line(
                "Another tracked array had these same bytes, so a cache would give its result for",
                "this one, with the wrong derivative. Turn the cache off while differentiating.",
            )
        )
    return entry.key


def refusal_behind(error: Exception, tape: Tape) -> ReverseDiffError | None:
    """Our own error, if this one says that a key was taken for real bytes."""
    is_ours = type(error) in (TypeError, AttributeError) and BytesKey.__name__ in str(error)
    return next(reversed(tape.keys.values())).refusal if is_ours and tape.keys else None


def _tapes() -> Iterator[Tape]:
    tape = current_tape.get()
    while tape is not None:
        yield tape
        tape = tape.outer


def _entry_of(key: BytesKey) -> _Entry | None:
    """None unless it is a key of a recording in progress."""
    entries = (tape.keys.get(key._contents) for tape in _tapes())
    return next((entry for entry in entries if entry and entry.key is key), None)


def _numbers_of(key: object) -> Value:
    """The flat array that such a key stands for, or else None."""
    entry = _entry_of(key) if type(key) is BytesKey else None
    return np.ravel(present(entry.value)) if entry else None


def _note_miss() -> None:
    *_, outermost = _tapes()
    outermost.missed_key = at_user_line(
        "This looks up the bytes of a tracked array, and what it finds changes the result.",
        "Only a cache can be passed over for a derivative. Look up rd.value(x).tobytes() instead.",
    )


def _identity(part: Any) -> Hashable:
    if isinstance(part, Recorded):
        return part.tape.level, part.reference
    return None if part is None else part.tobytes()
