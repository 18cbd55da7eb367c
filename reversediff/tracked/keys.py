"""What `tobytes()` gives for an array with a derivative: a key to a cache, and no more.

Real bytes would find a result that another call left, which has no link to this array. A key equals
only another of the same tracked contents, so such a cache misses and the result is computed again.
Once there is something to tell it from, replays are held to the numbers that it stands for.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple, NoReturn

from reversediff.errors import LostDerivativeError, NoRegion, at_user_line
from reversediff.primitives.core import Value
from reversediff.tape.columns import Tape
from reversediff.tracked.base import Recorded, current_tape, held_value, peek, snapshot


class BytesKey:
    def __init__(self, contents: bytes) -> None:
        self._contents = contents

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        tape = current_tape.get()
        if isinstance(other, bytes) and tape is not None and self._contents in tape.keys:
            if other == self._contents:
                _refuse("A plain")
            held_value(tape.keys[self._contents].value)
        return self is other

    def __len__(self) -> int:
        return len(self._contents)

    def __repr__(self) -> str:
        return f"<the bytes of a tracked array, {id(self):x}>"


class _Entry(NamedTuple):
    key: BytesKey
    identity: Hashable
    value: Value


def key_of(array: Value, tape: Tape) -> BytesKey:
    if tape.speculation is not None:
        raise NoRegion("takes the bytes of an array")
    value, storage, contents = snapshot(array), array._storage, peek(array).tobytes()
    parts = storage.version, array._shift, *storage.writes.values()
    identity = array._layout, *storage.writes, *map(_identity, parts)
    entry: _Entry | None = tape.keys.get(contents)
    if entry is None:
        entry = tape.keys[contents] = _Entry(BytesKey(contents), identity, value)
        if len(tape.keys) == 2:
            held_value(next(iter(tape.keys.values())).value)
        if len(tape.keys) >= 2:
            held_value(value)
    if entry.identity != identity:
        _refuse("Another tracked")
    return entry.key


def _refuse(which: str) -> NoReturn:
    raise LostDerivativeError(
        at_user_line(
            f"{which} array had these same bytes, so a cache would give its result for",
            "this one, with the wrong derivative. Turn the cache off while differentiating.",
        )
    )


def _identity(part: Any) -> Hashable:
    if isinstance(part, Recorded):
        return part.tape.level, part.reference
    return None if part is None else part.tobytes()
