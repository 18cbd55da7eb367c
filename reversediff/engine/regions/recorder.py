"""Trying each region that a recording comes to, and keeping those that hold and are worth it."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

from reversediff.engine.programs import logger
from reversediff.engine.regions import policy
from reversediff.engine.regions.adoption import as_one_instruction, step_by_step
from reversediff.engine.regions.instruction import Graphs
from reversediff.engine.regions.policy import Habits, NotWorthIt, cost_of, is_cheap
from reversediff.engine.regions.trial import Trial
from reversediff.errors import NoRegion
from reversediff.primitives.core import Value
from reversediff.recording.regions.entries import Arrival, Entry
from reversediff.recording.regions.flow import Block, Ending
from reversediff.recording.regions.heap import Held
from reversediff.recording.regions.tracing import Trace
from reversediff.recording.regions.walk import as_refusal
from reversediff.tape.columns import Tape
from reversediff.tape.numpy_state import raises_float_errors
from reversediff.tracked.real import TrackedReal

# How many times a loop may be unlike what it was before, and a branch be merged, in a recording.
_MOST_VARIANTS, _MOST_MERGES = 4, 4096


class Regions:
    """Those of one recording.

    Attributes:
        declined: The entries that are not to be tried again.
        trace: The region that is being recorded, if any.
        is_used: Whether the function has been given anything that a region made.
        doubt: Why the recording may then differ from one with no regions, if it may.
    """

    tape: Tape

    def __init__(self, habits: Habits) -> None:
        self.declined: set[Entry] = set()
        self.trace: Trace | None = None
        self.is_used = False
        self.doubt: NoRegion | None = None
        self._habits = habits
        self._graphs = Graphs(may_compile=habits.may_compile)
        self._held = Held()
        self._reasons: dict[Block, str] = {}
        self._tries: Counter[Entry] = Counter()
        self._variants: Counter[Entry] = Counter()

    def wants(self, entry: Entry, top: Any, *, is_named: bool) -> bool:
        """A quick test, given the top of the stack and whether anything else holds that."""
        if not entry.is_loop and (type(top) is not TrackedReal or top.tape is not self.tape):
            return False
        is_for = entry.is_loop and entry.block.ending is Ending.HAS_ITEM
        is_off = self.tape.raising or raises_float_errors() or self._tries[entry] >= _MOST_MERGES
        if is_off or (is_for and policy.is_plainly_short(entry, top, self._habits, self.tape)):
            self.declined.add(entry)
        elif is_for and is_named:
            self._decline(entry, NoRegion("goes through an iterator that has a name", entry.site))
        elif self._variants[entry] >= _MOST_VARIANTS:
            self._decline(entry, NoRegion("is different each time that it is reached", entry.site))
        return entry not in self.declined

    def enter(self, arrival: Arrival) -> list[Any] | None:
        """The values that the frame has at the region's end, or None if it must run by itself."""
        entry, graphs = arrival.entry, len(self._graphs)
        self.trace = trace = Trace(self.tape, arrival, self._held)
        self._tries[entry] += 1
        try:
            true = self._adopt(entry, trace)
        except BaseException as error:
            trace.take_back()
            if not isinstance(error, NoRegion | Exception):
                raise
            self._decline(entry, as_refusal(error, entry.site))
            return None
        finally:
            self.trace = None
        self.is_used = True
        self._variants[entry] += len(self._graphs) > graphs
        self._reasons.pop(entry.block, None)
        return trace.finish(true)

    def _adopt(self, entry: Entry, trace: Trace) -> list[Value]:
        """Put a region on the tape, and give its true results."""
        habits = self._habits
        trace.record(habits.capacities)
        policy.check_size(entry, trace.region)
        if not trace.loops:
            if not trace.has_arms:
                raise NotWorthIt
            return step_by_step(trace)
        trial = Trial(trace, self._graphs)
        if not (trial.decides or trial.has_capacities):
            self._check_worth(trace)
            policy.check_idle(entry, trace.region, trial.idle_bytes)
        tried = dict(habits.capacities)
        while short := trial.too_short:
            policy.check_growth(short[0], trace.region, habits)
            tried |= {span.name: policy.GROWTH * span.length for span in short}
            trace.record(tried)
            trial = Trial(trace, self._graphs)
        if trial.is_delicate:
            trace.has_ties = True
            trial = Trial(trace, self._graphs)
        trial.check()
        needed: dict[Hashable, int] = trial.capacities(habits.capacities)
        habits.capacities = habits.capacities | needed
        if any(span.length != needed.get(span.name, span.length) for span in trace.loops):
            trace.record(habits.capacities)
            # Only a stack's shape depends on a capacity.
            trial = Trial(trace, self._graphs) if any(x.stacked for x in trace.loops) else trial
        if not trial.decides:
            self._check_worth(trace)
        return as_one_instruction(trace, self._graphs, entry.site, trial.results, trial.alarm)

    def _check_worth(self, trace: Trace) -> None:
        if is_cheap(cost_of(trace.region).instructions, self.tape):
            raise NotWorthIt

    def _decline(self, entry: Entry, reason: NoRegion) -> None:
        self.declined.add(entry)
        if type(reason) is not NotWorthIt and entry.block not in self._reasons:
            kind = "loop" if entry.is_loop else "branch"
            text = f"{reason}\nSo the {kind} at line {entry.site.lineno} is recorded as it runs."
            logger.debug("%s", self._reasons.setdefault(entry.block, text))

    def check(self) -> None:
        """At the end of the call."""
        if self.doubt is not None:
            raise self.doubt
        self._held.check()

    def finish(self, obstacle: str) -> tuple[str, ...]:
        """What kept code from being regions. `obstacle` is why the recording cannot be replayed."""
        habits = self._habits
        if obstacle and self._tries:
            # It may be that only an idle arm read what the function changes.
            habits.obstacle, habits.was_unfit = obstacle if habits.was_unfit else None, True
        return (habits.obstacle,) if habits.obstacle else tuple(self._reasons.values())
