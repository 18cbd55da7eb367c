"""The user's function, called again near the point where it met a tie."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reversediff.engine.calls import Call, Function, ResultRule
from reversediff.engine.ties.reruns import Point, Rerun
from reversediff.errors import ReverseDiffError, raise_if_from_signal
from reversediff.primitives.core import Value
from reversediff.primitives.guards import guard
from reversediff.recording.interception.callees import intercepted
from reversediff.recording.recorder import Recording, record_call
from reversediff.sites import Site
from reversediff.tape.columns import Purpose, Tape
from reversediff.tracked.base import current_tape, peek
from reversediff.tracked.param import Param


class Outside(NamedTuple):
    """A point at which the function raises or is not finite, and the last branch it took there."""

    site: Site | None


@dataclass(slots=True)
class Subject:
    """One call of the function.

    Attributes:
        run: Takes the leaves, plain or tracked, and returns a list of results.
        count: How many of the leaves are differentiated.
    """

    run: Callable[[list[Value]], Sequence[Value]]
    leaves: Sequence[Value]
    count: int
    purpose: Purpose = Purpose.ONE_CALL

    @staticmethod
    def of(call: Call, f: Function, rule: ResultRule) -> "Subject":
        return Subject(
            lambda leaves: rule(call.invoke(intercepted(f), leaves)), call.leaves, call.count
        )

    def record(
        self, run: Callable[[list[Value]], Sequence[Value]] | None = None, *, keeps_values: bool
    ) -> Recording:
        flags = [index < self.count for index in range(len(self.leaves))]
        return record_call(
            run or self.run, self.leaves, flags, keeps_values=keeps_values, purpose=self.purpose
        )

    def record_near(self, point: Point) -> Rerun | Outside:
        tapes: list[Tape | None] = []

        def run(leaves: list[Value]) -> Sequence[Value]:
            tapes.append(current_tape.get())
            return self.run(leaves)

        try:
            with self._moved_to(point) as leaves:
                moved = Subject(run, leaves, self.count, self.purpose)
                return Rerun(moved.record(keeps_values=False), len(leaves))
        except ReverseDiffError:
            raise
        except Exception as error:
            raise_if_from_signal(error)
            return Outside(last_branch(tapes[0]) if tapes and tapes[0] else None)

    def call_near(self, point: Point) -> Value:
        """Call the function for what it does to its own state. None if it raises."""
        with self._moved_to(point) as leaves, suppress(Exception):
            return peek(self.run([leaf.copy() for leaf in leaves])[0])
        return None

    @contextmanager
    def _moved_to(self, point: Point) -> Iterator[list[Value]]:
        # A Param's own array is set aside, not written to, since recordings may share it.
        arrays = {key: key._array for key in point if isinstance(key, Param)}
        try:
            for param in arrays:
                param._array = np.array(point[param])
            with np.errstate(all="ignore"):
                yield [
                    _like(leaf, point[key]) if key in point else leaf
                    for key, leaf in enumerate(self.leaves)
                ]
        finally:
            for param, array in arrays.items():
                param._array = array


def _like(leaf: Value, value: Value) -> Value:
    return np.asarray(value) if isinstance(peek(leaf), np.ndarray) else value


def last_branch(tape: Tape) -> Site | None:
    pairs = zip(reversed(tape.kinds), reversed(tape.sites), strict=True)
    return next((site for kind, site in pairs if kind.primitive is guard), None)
