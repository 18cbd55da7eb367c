"""Recording a function for replay: with its assumptions, and with changing data as inputs."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from reversediff.engine.calls import Call, Function, ResultRule
from reversediff.engine.path import Path
from reversediff.errors import raise_if_from_signal
from reversediff.primitives.core import Value
from reversediff.recording.assumptions import Assumptions, NotACopy, Observer
from reversediff.recording.recorder import Recording, record_call
from reversediff.tape.columns import Purpose


class Observation(NamedTuple):
    """A recording, whose inputs are in the order of a path's.

    Attributes:
        assumptions: None if it stands for the call that made it, and no other.
        obstacle: Then, the line that is to blame and what it does.
        written, has_caught: As for a path.
    """

    recording: Recording
    assumptions: Assumptions | None
    obstacle: str
    written: list[int]
    has_caught: bool


class Variables:
    """The places in a function's data whose arrays and floats have been seen to change.

    Later recordings take them as inputs, so that a further change costs nothing. A place is known
    by its route from the function, which is the same in every recording.
    """

    def __init__(self) -> None:
        self._changed: frozenset[int] = frozenset()
        self._unfit: frozenset[int] = frozenset()

    def learn(self, path: Path, call: Call) -> None:
        """Note what has changed since `path` was recorded."""
        failed, _ = path.assumptions.changes(call.objects)
        self._changed |= {place.variable for place in failed if place.variable is not None}

    def observe(self, f: Function, rule: ResultRule, call: Call) -> Observation:
        observer = Observer(self._changed - self._unfit)
        try:
            return _observe(f, rule, call, observer)
        except (Exception, NotACopy) as error:
            raise_if_from_signal(error)
            if (taken := observer.reads.assumptions.inputs) or type(error) is NotACopy:
                observer.undo()
            if not taken:
                raise
        # The function may need the plain objects. If it fails with those too, that is its answer.
        observation = _observe(f, rule, call, Observer())
        self._unfit |= {place.route for place, _ in taken}
        return observation


def _observe(f: Function, rule: ResultRule, call: Call, observer: Observer) -> Observation:
    found: list[Assumptions | None] = []

    def run(leaves: list[Value]) -> list[Value]:
        x, args = call.arguments(leaves)
        observer.copies.args(args, leaves[call.count :])
        results = rule(observer.call(f, call.objects, *x, *args))
        observer.copies.check()
        found.append(observer.finish())
        return results

    # A path is for calls in which NumPy raises nothing, unless the function itself says so.
    modes = {name: "ignore" for name, mode in np.geterr().items() if mode == "raise"}
    with np.errstate(**modes):  # type: ignore[arg-type]
        recording = record_call(
            run,
            call.leaves,
            [index < call.count for index in range(len(call.leaves))],
            keeps_values=False,
            purpose=Purpose.REPLAY,
            watchers=observer.chain,
        )
    obstacle = observer.reads.obstacle
    return Observation(
        _with_last(recording, observer.copies.inputs),
        found[0],
        "" if obstacle is None else f"{obstacle[0]!r}\nThe function {obstacle[1]}.",
        [call.count + index for index in observer.copies.written],
        observer.has_caught,
    )


def _with_last(recording: Recording, last: Collection[int]) -> Recording:
    moved = set(last)
    return recording._replace(inputs=[*(x for x in recording.inputs if x not in moved), *last])
