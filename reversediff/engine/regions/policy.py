"""When a region is worth more than unrolling and guards, and how long its loops should be."""

import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from reversediff.bounds import current_limits
from reversediff.errors import NoRegion
from reversediff.recording.regions.entries import Entry
from reversediff.recording.regions.flow import Ending
from reversediff.recording.regions.loops import SHORT
from reversediff.recording.regions.speculation import Event, LoopSpan, Speculation
from reversediff.tape.columns import DROPPED_PER_HELD, Tape

# A loop of fewer instructions than this is unrolled sooner than its region would be run.
WORTH_ROLLING = 1000

# A longer body holds some unrolled loop, which only the re-rolling of a whole tape would find.
_LONGEST_BODY = 4000

# In bytes of results. A branch whose arms do more than this keeps a path for each.
_HEAVIEST_BRANCH = 1 << 18

# By how much a capacity grows when it proves too small.
GROWTH = 8

# Native code makes about this many steps in the time that recording makes one.
_NATIVE_STEPS = 50


@dataclass
class Habits:
    """What a tape has learnt about its function.

    Attributes:
        merges: Whether a call has left a recorded path, so that branches are worth merging.
        capacities: By a loop's name, how many iterations to allow it. They only grow.
        obstacle: Why the function is recorded with no regions at all, if it is.
        was_unfit: Whether a recording that tried a region could not be replayed.
    """

    may_compile: bool
    merges: bool = False
    capacities: dict[Hashable, int] = field(default_factory=dict)
    obstacle: str | None = None
    was_unfit: bool = False


class NotWorthIt(NoRegion):
    def __init__(self) -> None:
        super().__init__("is short")


def capacity_for(trips: int) -> int:
    """With room to spare, since a call that needs more must be recorded again."""
    return trips + trips // 4 + 1


def is_cheap(instructions: int, tape: Tape) -> bool:
    """Whether unrolling this many costs less than a region, and fits."""
    return instructions < min(WORTH_ROLLING, (tape.limit - len(tape)) // 2)


def is_plainly_short(entry: Entry, iterator: Any, habits: Habits, tape: Tape) -> bool:
    """Whether a `for` can be seen not to be worth tracing."""
    is_builtin = type(iterator).__module__ == "builtins"
    count, loop = operator.length_hint(iterator, -1) if is_builtin else -1, entry.block.loop
    if count < 0 or (habits.merges and any(block.ending is Ending.TRUTH for block in loop)):
        return not count
    names = [item.name for block in loop for item in entry.outline.flow.body(block)]
    is_straight = len(loop) == 2 and "CALL" not in names
    return count <= SHORT or (is_straight and is_cheap(count * len(names), tape))


class Cost(NamedTuple):
    """What a region would come to if it were unrolled, with all its arms."""

    instructions: int
    bytes: int


def cost_of(region: Speculation) -> Cost:
    kinds = region.tape.kinds

    def between(start: int, end: int, events: Sequence[Event]) -> Cost:
        count, size = end - start, sum(kind.bytes for kind in kinds[start:end])
        for span in (event for event in events if type(event) is LoopSpan):
            once = between(span.position, span.end, ())
            body = between(span.position, span.end, span.events)
            count += span.length * body.instructions - once.instructions
            size += span.length * body.bytes - once.bytes
        return Cost(count, size)

    return between(region.start.tape.instructions, len(kinds), region.events)


def check_size(entry: Entry, region: Speculation) -> None:
    if not entry.is_loop and cost_of(region).bytes > _HEAVIEST_BRANCH:
        raise NoRegion("has arms too costly to run both", entry.site)
    if len(region.tape) - region.start.tape.instructions > _LONGEST_BODY:
        raise NoRegion("holds too many steps to be one body", entry.site)


def check_idle(entry: Entry, region: Speculation, idle_bytes: float) -> None:
    """For a loop whose tests are on its data alone, and so need no guards if it is unrolled."""
    cost = cost_of(region)
    if idle_bytes > 0.75 * cost.bytes and cost.instructions < current_limits().instructions:
        raise NoRegion("has a costly arm that it seldom takes", entry.site)


def check_growth(span: LoopSpan, region: Speculation, habits: Habits) -> None:
    """An endless loop is given up in about the time that unrolling it would take."""
    instructions, size = (GROWTH * part for part in cost_of(region))
    steps = current_limits().instructions * (_NATIVE_STEPS if habits.may_compile else 1)
    if instructions > steps or size > DROPPED_PER_HELD * region.start.tape.bytes_left:
        raise NoRegion("does not end, or takes very long to", span.site)
