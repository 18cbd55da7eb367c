"""Recording a function for replay: with its assumptions, and with changing data as inputs."""

from collections.abc import Collection
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from reversediff.engine.calls import Call, Function, ResultRule, as_graph
from reversediff.engine.path import Path
from reversediff.engine.programs import optimise
from reversediff.engine.regions.observer import RegionObserver
from reversediff.engine.regions.policy import Habits
from reversediff.engine.writes import Writes
from reversediff.errors import ImpureFunctionError, NoRegion, TapeLimitError, raise_if_from_signal
from reversediff.primitives.core import Value
from reversediff.recording.assumptions import Assumptions, Footprint, NotACopy, Place
from reversediff.recording.recorder import Recording, record_call
from reversediff.recording.regions.walk import as_refusal
from reversediff.sites import user_site
from reversediff.tape.columns import Purpose
from reversediff.tracked.base import current_tape, peek


class Observation(NamedTuple):
    """A recording, whose inputs are in the order of a path's.

    Attributes:
        assumptions: None if it stands for the call that made it, and no other.
        obstacle: Then, the line that is to blame and what it does.
        writes: What it leaves in the arrays of `args`, if it writes to any.
        unrolled: What kept loops and branches from being regions.
        is_fit: False if not even its own call may use it, as at a tie.
    """

    recording: Recording
    assumptions: Assumptions | None
    obstacle: str
    writes: Writes | None
    footprint: Footprint
    unrolled: tuple[str, ...]
    is_fit: bool = True

    def inputs(self, call: Call) -> list[Value]:
        """As a path would give them for the call that was recorded."""
        tape, more = self.recording.tape, self.recording.inputs[len(call.leaves) :]
        return [*call.leaves, *(peek(tape.value_of(reference)) for reference in more)]


class Variables:
    """The places in a function's data whose arrays and floats have been seen to change.

    Later recordings take them as inputs, so that a further change costs nothing. A place is known
    by its route from the function, which is the same in every recording. For
    `lambda x: model.rate * x`:

        record at rate = 0.5      assumes that model.rate is 0.5
        call at rate = 0.6        that fails, so record again with model.rate as an input
        call at rate = 0.7        assumes only that it is a float, and replays
    """

    def __init__(self) -> None:
        self._changed: frozenset[int] = frozenset()
        self._unfit: frozenset[int] = frozenset()

    def learn(self, path: Path, call: Call, *, keeps_indices: bool) -> None:
        """Note what has changed since `path` was recorded."""
        failed, _ = path.assumptions.changes(call.objects)
        if keeps_indices:
            failed = [place for place in failed if place not in path.assumptions.indices]
        self.expect(failed)

    def expect(self, places: Collection[Place]) -> None:
        self._changed |= {place.variable for place in places if place.variable is not None}

    def observe(self, f: Function, rule: ResultRule, call: Call, habits: Habits) -> Observation:
        return self._observe(f, rule, call, habits, self._changed - self._unfit)

    def _observe(
        self, f: Function, rule: ResultRule, call: Call, habits: Habits, wanted: Collection[int]
    ) -> Observation:
        observer = RegionObserver(wanted, habits)
        try:
            return _observe(f, rule, call, observer)
        except (Exception, NotACopy, NoRegion) as error:
            raise_if_from_signal(error)
            # A region may leave a value that only nearly stands for the plain function's.
            is_doubtful = observer.regions.is_used and not isinstance(error, TapeLimitError)
            if (
                (taken := observer.reads.assumptions.inputs)
                or is_doubtful
                or type(error) is NotACopy
            ):
                observer.undo()
            if not (taken or is_doubtful):
                raise
            if is_doubtful and observer.reads.finish().changes(call.objects)[0]:
                raise _unrepeatable(error) from None
            reason = str(as_refusal(error, user_site())) if is_doubtful else None
        if reason is not None:
            observation = self._observe(f, rule, call, replace(habits, obstacle=reason), wanted)
            habits.obstacle = reason
            return observation
        # The function may need the plain objects. If it fails with those too, that is its answer.
        observation = self._observe(f, rule, call, habits, ())
        self._unfit |= {place.route for place, _ in taken}
        return observation


def _unrepeatable(error: BaseException) -> BaseException:
    if not isinstance(error, NoRegion):
        return error
    return ImpureFunctionError(
        f"{error}\nSo the function must run again, but it has changed something that it also reads."
    )


def _observe(f: Function, rule: ResultRule, call: Call, observer: RegionObserver) -> Observation:
    found: list[Assumptions | None] = []

    def run(leaves: list[Value]) -> list[Value]:
        x, args = call.arguments(leaves)
        tape = current_tape.get()
        assert tape is not None
        tape.has_python_numbers = False  # Merely to be given one changes nothing.
        observer.copies.args(args, call.leaves[call.count :], leaves[call.count :])
        if any(type(item.value) is Decimal for form in call.structures for item in form.settings()):
            observer.reads.decimal_context()
        results = rule(observer.call(f, call.objects, *x, *args))
        observer.copies.check()
        observer.regions.check()
        found.append(observer.finish())
        results += [leaves[call.count + index] for index in observer.copies.written]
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
    recording, writes = _with_last(recording, observer.copies.inputs), None
    if written := [call.count + index for index in observer.copies.written]:
        outputs, count = recording.outputs, len(recording.outputs) - len(written)
        graph = optimise(as_graph(recording._replace(outputs=outputs[count:]))[0])
        writes = Writes(written, graph, observer.reads.objects())
        recording = recording._replace(outputs=outputs[:count])
    obstacle = observer.reads.obstacle
    reason = "" if obstacle is None else f"{obstacle[0]!r}\nThe function {obstacle[1]}."
    footprint, unrolled = Footprint.of(observer.reads), observer.regions.finish(reason)
    return Observation(recording, found[0], reason, writes, footprint, unrolled)


def _with_last(recording: Recording, last: Collection[int]) -> Recording:
    moved = set(last)
    return recording._replace(inputs=[*(x for x in recording.inputs if x not in moved), *last])
