"""The record of a region so far: what is on the tape, when it runs, and how to take it back."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from reversediff.errors import NoRegion
from reversediff.graph.nodes import Graph
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import where
from reversediff.recording.regions.conditions import Condition, Conditions, Decision, as_mask
from reversediff.recording.regions.quiet import warnings_as_errors
from reversediff.sites import Site
from reversediff.tape.columns import ELEMENT_BITS, Mark, Tape
from reversediff.tracked.base import Recorded, current_tape, peek, present, snapshot
from reversediff.tracked.real import as_numpy
from reversediff.tracked.storage import Storage


class Switch(NamedTuple):
    """From this instruction on, the plain function runs only where `active` holds."""

    position: int
    active: Condition


class Refusal(NamedTuple):
    """An arm that could not be recorded. The region stands only if it never runs."""

    position: int
    active: Condition
    reason: NoRegion


@dataclass(eq=False)
class LoopSpan:
    """Instructions that are a loop's body. Its variables and results are leaves of the tape.

    Attributes:
        name: The same for this loop in every recording.
        carried: For each variable, its leaf, its first value, its next value and its last.
        stacked: For each row that an iteration gives, that value and the stack of them all.
        running: True in the iterations that the plain function makes, unless it makes all.
        going_on: True after an iteration that did not leave the loop, if one can.
    """

    position: int
    name: Hashable
    site: Site
    length: int
    counter: Value
    end: int = 0
    events: list["Event"] = field(default_factory=list)
    carried: list[tuple[Value, Value, Value, Value]] = field(default_factory=list)
    stacked: list[tuple[Value, Value]] = field(default_factory=list)
    running: Condition = True
    going_on: Value = None


class Finish(NamedTuple):
    """The end of a loop, which is `unfinished` if its capacity was too small."""

    position: int
    span: LoopSpan
    unfinished: Condition


class Opening(NamedTuple):
    """The start of a function that is differentiated by `variables`, which stand for `point`."""

    position: int
    point: list[Value]
    variables: list[Value]


class Closing(NamedTuple):
    """Its end. `outputs` are variables for what the product gives: results, then derivatives."""

    position: int
    results: Sequence[Value]
    product: Callable[[Graph, int], Graph]
    vectors: Sequence[Value]
    outputs: list[Value]


Event: TypeAlias = Switch | Refusal | LoopSpan | Finish | Opening | Closing


class Checkpoint(NamedTuple):
    tape: Mark
    events: int
    undo: int
    links: int
    active: Condition
    possible: Condition


class Speculation:
    """Code runs here that the plain function might not reach, so all that it does can be undone.

    Attributes:
        active: When the plain function runs the code that is running now.
        possible: Rules out the arms that were refused, since no replay gets past those.
        outside: By reference, the values from before the region that it has used.
        loops: The open loops, outermost first.
        variables: The numbers of the leaves that stand for what a loop or a derivative defines.
        functions: By id, those that it has defined, which hold its values and its hooks.
        storages: Those that it has changed.
    """

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.conditions = Conditions()
        self.events: list[Event] = []
        self.active: Condition = True
        self.possible: Condition = True
        self.outside: dict[int, Value] = {}
        self.loops: list[LoopSpan] = []
        self.variables: set[int] = set()
        self.functions: dict[int, Any] = {}
        self.storages: list[Storage] = []
        self._undo: list[Callable[[], Any]] = []
        self._unlink: list[Callable[[], None]] = []
        self._tests: dict[int, Condition] = {}
        self.start = self.checkpoint()

    @contextmanager
    def running(self) -> Iterator[None]:
        tape, before = self.tape, (self.tape.writer, self.tape.keeps_values)
        # With no short cuts, every operand is noted.
        tape.speculation, tape.writer, tape.keeps_values = self, None, True
        try:
            with np.errstate(all="ignore"), warnings_as_errors():
                yield
        finally:
            tape.speculation, (tape.writer, tape.keeps_values) = None, before

    # Undoing.

    def checkpoint(self) -> Checkpoint:
        counts = len(self.events), len(self._undo), len(self._unlink)
        return Checkpoint(self.tape.mark(), *counts, self.active, self.possible)

    def roll_back(self, checkpoint: Checkpoint) -> None:
        self.undo(checkpoint)
        while len(self._unlink) > checkpoint.links:
            self._unlink.pop()()
        self.tape.cut(checkpoint.tape)
        del self.events[checkpoint.events :]
        self.active, self.possible = checkpoint.active, checkpoint.possible

    def undo(self, checkpoint: Checkpoint) -> None:
        """Take back the changes to objects, but not the instructions."""
        while len(self._undo) > checkpoint.undo:
            self._undo.pop()()

    def on_undo(self, action: Callable[[], Any]) -> None:
        self._undo.append(action)

    def keep(self, storage: Storage) -> None:
        """Before a storage changes."""
        self.on_undo(storage.restorer())
        self.storages.append(storage)
        self.on_undo(self.storages.pop)

    def link(self, a: Storage, b: Storage) -> None:
        """The plain function may have one array for both. That outlasts `undo`."""
        self._unlink.append(a.may_be(b))

    # Values.

    def is_inside(self, reference: int) -> bool:
        number = reference >> ELEMENT_BITS
        return number >= self.start.tape.instructions or number in self.variables

    def has_made(self, value: Value) -> bool:
        is_ours = isinstance(value, Recorded) and value.tape is self.tape
        return is_ours and self.is_inside(value.reference)

    def note(self, values: Iterable[Value]) -> None:
        for value in values:
            if not isinstance(value, Recorded):
                continue
            if value.tape is not self.tape:
                raise NoRegion("uses a value of another tape")
            if not self.is_inside(value.reference):
                self.outside[value.reference] = value

    def recorded(self, value: Value) -> Value:
        """A snapshot that has a reference, even if it is a constant."""
        if not isinstance(contents := snapshot(value), Recorded):
            reference = self.tape.add_constant(contents)
            contents = Recorded(self.tape, reference, self.tape.value_of(reference))
        self.note([contents])
        return contents

    def variable(self, example: Value) -> Value:
        """A snapshot that a loop or a derivative will define."""
        primal = peek(example)
        reference = self.tape.add_leaf(primal)
        self.variables.add(reference >> ELEMENT_BITS)
        return Recorded(self.tape, reference, primal)

    # Conditions.

    def test(self, value: Value) -> Condition:
        """The condition that a tracked scalar is true."""
        if (reference := snapshot(value).reference) not in self._tests:
            truth = as_numpy(value) if value.dtype == bool else as_numpy(value) != 0
            self._tests[reference] = self.conditions.of(present(self.recorded(truth)))
            self.on_undo(lambda: self._tests.pop(reference))
        return self._tests[reference]

    def simplest(self, condition: Condition, known: Condition = True) -> Condition:
        return self.conditions.given(condition, self.conditions.both(known, self.possible))

    def truth(self, condition: Condition) -> Value:
        return as_mask(condition) if isinstance(condition, Decision) else np.bool_(condition)

    def select(self, condition: Condition, yes: Value, no: Value) -> Value:
        if not isinstance(condition, Decision) or yes is no:
            return yes if condition else no
        if condition.yes is False and condition.no is True:
            return where(condition.test, no, yes)
        return where(as_mask(condition), yes, no)

    def switch(self, active: Condition) -> None:
        self.active = active
        self.events.append(Switch(len(self.tape), self.simplest(active)))

    def refuse(self, active: Condition, reason: NoRegion) -> None:
        self.events.append(Refusal(len(self.tape), self.simplest(active), reason))
        self.possible = self.conditions.unless(self.possible, active)

    def first_refusal(self, start: int) -> NoRegion:
        reasons = (event.reason for event in self.events[start:] if type(event) is Refusal)
        return next(reasons, None) or NoRegion("never ends")

    def is_possible(self, condition: Condition) -> bool:
        return self.conditions.both(condition, self.possible) is not False


def speculation() -> Speculation:
    """That of the region which is being recorded."""
    tape = current_tape.get()
    assert tape is not None and tape.speculation is not None
    found: Speculation = tape.speculation
    return found
