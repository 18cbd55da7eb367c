"""What `tobytes()` gives for an array with a derivative: a key to a cache, and no more.

Real bytes would find a result that another call left, which has no link to this array. A key equals
only another of the same tracked contents, so such a cache misses and the result is computed again.
"""

from collections.abc import Hashable
from typing import Any

from reversediff.errors import LostDerivativeError, NoRegion, at_user_line
from reversediff.primitives.core import Value
from reversediff.tape.columns import Tape
from reversediff.tracked.base import Recorded, peek


class BytesKey:
    def __init__(self, length: int) -> None:
        self._length = length

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"<the bytes of a tracked array, {id(self):x}>"


def key_of(array: Value, tape: Tape) -> BytesKey:
    if tape.speculation is not None:
        raise NoRegion("takes the bytes of an array")
    storage, contents = array._storage, peek(array).tobytes()
    parts = storage.version, array._shift, *storage.writes.values()
    identity = array._layout, *storage.writes, *map(_identity, parts)
    key, first = tape.keys.setdefault(contents, (BytesKey(len(contents)), identity))
    if first != identity:
        raise LostDerivativeError(
            at_user_line(
                "Another tracked array had these same bytes, so a cache would give its result for",
                "this one, with the wrong derivative. Turn the cache off while differentiating.",
            )
        )
    found: BytesKey = key
    return found


def _identity(part: Any) -> Hashable:
    if isinstance(part, Recorded):
        return part.tape.level, part.reference
    return None if part is None else part.tobytes()
