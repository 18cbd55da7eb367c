"""The tracked copies that a function is given in place of its plain data.

A copy stands for its original only while the function just reads it. If it asks which object it
has, or changes it, then the recording is not what the plain function would have done.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from reversediff.operands.wrappers import Wrapper, adapter_of
from reversediff.primitives.core import Value
from reversediff.recording.leftovers import current_leftovers
from reversediff.recording.recorder import track_input
from reversediff.recording.structures.containers import opened
from reversediff.recording.structures.trees import Structure
from reversediff.sites import user_site
from reversediff.tape.columns import Tape
from reversediff.tape.contents import same_bits
from reversediff.tracked.array import TrackedArray
from reversediff.tracked.base import Tracked, snapshot
from reversediff.tracked.enclosures import unsealed
from reversediff.tracked.plain import has_derivative, traced_in
from reversediff.tracked.real import TrackedReal


class NotACopy(BaseException):
    """Ends such a recording. No `except Exception` of the function's may catch it."""

    def __init__(self, deed: str) -> None:
        super().__init__(f"{user_site()!r}\nThis {deed}.")


def _parts(value: Any) -> Iterator[tuple[Any, Hashable]]:
    """A nest's containers, each with its key, and whatever they hold."""
    if isinstance(value, Wrapper):
        yield value, value._plain_type()
        yield from ((array, None) for array in value._arrays())
    elif adapter_of(value) or (parts := opened(value)) is None:
        yield value, None
    else:
        yield value, parts.key
        for item in parts.items:
            yield from _parts(item)


def _paired(copy: Any, original: Any) -> Iterator[tuple[Any, Any]]:
    yield copy, original
    if not isinstance(copy, Wrapper) and (parts := opened(copy)) and (others := opened(original)):
        for pair in zip(parts.items, others.items, strict=True):
            yield from _paired(*pair)


class _Copy:
    def __init__(self, value: Any, originals: Sequence[Value], leaves: Sequence[Value]) -> None:
        self._originals = originals
        self.value, self.leaves, self.parts = value, leaves, list(_parts(value))
        self._versions = [snapshot(leaf) for leaf in leaves]

    @property
    def is_outdated(self) -> bool:
        """Whether the function has changed an original, having reached it some other way."""
        return not all(map(same_bits, self._originals, [x.primal for x in self._versions]))

    @property
    def is_rearranged(self) -> bool:
        pairs = zip_longest(self.parts, _parts(self.value), fillvalue=(self, None))
        return any(old[0] is not new[0] or old[1] != new[1] for old, new in pairs)

    @property
    def written(self) -> list[int]:
        return [
            index
            for index, (leaf, version) in enumerate(zip(self.leaves, self._versions, strict=True))
            if type(leaf) is TrackedArray
            and (leaf._storage.writes or snapshot(leaf) is not version)
        ]


class Copies:
    """Those of one recording.

    Attributes:
        inputs: The references of the inputs that stand for data that the function found itself.
        written: Which arrays of `args` it wrote into, once it has ended.
    """

    tape: Tape | None = None

    def __init__(self) -> None:
        self.inputs: list[int] = []
        self.written: list[int] = []
        self._args: _Copy | None = None
        self._found: list[_Copy] = []
        self._ids: set[int] = set()
        self._doubt: NotACopy | None = None

    def args(
        self, args: tuple[Any, ...], originals: Sequence[Value], leaves: Sequence[Value]
    ) -> None:
        self._args = self._note(args, originals, leaves)

    def input(self, original: Any, leaves: Sequence[Value], structure: Structure) -> Any:
        assert self.tape is not None
        with unsealed():
            tracked = [track_input(self.tape, leaf, differentiated=False) for leaf in leaves]
            self.inputs += [snapshot(leaf).reference for leaf in tracked]
            self._found.append(copy := self._note(structure.filled_with(tracked), leaves, tracked))
        if (leftovers := current_leftovers.get()) is not None:
            leftovers.originals += _paired(copy.value, original)
        return copy.value

    def _note(self, value: Any, originals: Sequence[Value], leaves: Sequence[Value]) -> _Copy:
        copy = _Copy(value, originals, leaves)
        self._ids.update(id(part) for part, key in copy.parts if key or isinstance(part, Tracked))
        return copy

    def compared(self, a: Any, b: Any) -> None:
        """Before `a is b`."""
        is_copy = id(a) in self._ids or id(b) in self._ids
        if is_copy and a is not b and _plain_type(a) is _plain_type(b):
            raise NotACopy("asks whether two arrays, floats or containers are the same object")

    def inspected(self, *values: Any) -> None:
        """Before something that answers otherwise for a copy than for the plain data."""
        if any(x is part for copy in self._found for part, _ in copy.parts for x in values):
            raise NotACopy("looks into how data are stored")

    def looked_up(self, keys: Sequence[Any]) -> None:
        """Before a call through a cache, which a tracked key would go past."""
        if self._found and any(not has_derivative(key) for key in traced_in(keys)):
            raise NotACopy("looks in a cache for data that was taken as an input")

    def caught(self, error: BaseException) -> None:
        """The handler may be one that only a copy would lead to. It must run all the same."""
        if self._found and type(error) in (TypeError, ValueError, AttributeError, BufferError):
            self._doubt = NotACopy("catches an error that plain data might not have raised")

    def check(self) -> None:
        """At the end of the call. The arrays in `args` alone may be written to."""
        if self._doubt is not None:
            raise self._doubt
        if self._args is not None:
            self.written = self._args.written
            if self._args.is_rearranged:
                raise NotACopy("calls a function that changes a container among its args")
            if self._args.is_outdated:
                raise NotACopy("calls a function that changes one of its args under another name")
        for copy in self._found:
            if copy.written or copy.is_rearranged or copy.is_outdated:
                raise NotACopy("calls a function that changes data which was taken as an input")


def _plain_type(value: Any) -> type:
    kind = type(value)
    return (
        float if kind in (TrackedReal, np.float64) else np.ndarray if kind is TrackedArray else kind
    )
