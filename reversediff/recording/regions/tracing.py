"""Recording one region, from the state of the frame that has come to it."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

from reversediff.errors import NoRegion
from reversediff.primitives.core import Value
from reversediff.recording.assumptions import Observer
from reversediff.recording.assumptions import hooks as watch
from reversediff.recording.interception.writes import untracked_copy
from reversediff.recording.regions.entries import Arrival
from reversediff.recording.regions.flow import Ending
from reversediff.recording.regions.forms import UNBOUND
from reversediff.recording.regions.heap import Heap, Held
from reversediff.recording.regions.iterables import remaining
from reversediff.recording.regions.loops import run_loop
from reversediff.recording.regions.outline import outline_of
from reversediff.recording.regions.results import Results
from reversediff.recording.regions.sandbox import Sandbox, current_sandbox
from reversediff.recording.regions.speculation import (
    Event,
    LoopSpan,
    Refusal,
    Speculation,
    Switch,
)
from reversediff.recording.regions.walk import Arrivals, Edge, Frame, State, Walker
from reversediff.sites import Site
from reversediff.tape.columns import Tape


class Trace:
    """The latest try at a region. It stays on the tape until it is finished or taken back."""

    region: Speculation
    results: Results

    # Whether a derivative inside has met a tie, which only a nudge can show to be harmless.
    has_ties = False

    def __init__(self, tape: Tape, arrival: Arrival, held: Held) -> None:
        self._tape, self._arrival, self._held = tape, arrival, held
        self._state, self._mixed_types = dict(arrival.state), tape.mixed_types
        self.region = Speculation(tape)
        for cell in arrival.cells[: len(arrival.entry.outline.code.co_cellvars)]:
            watch.made(cell)

    def record(self, capacities: Mapping[Hashable, int]) -> None:
        """Try the region, with loops of these capacities."""
        while True:
            self.take_back()
            self.region = Speculation(self._tape)
            self._sandbox = Sandbox(Heap(self.region, self._held))
            self._walker = Walker(self._sandbox, run_loop, capacities)
            try:
                self._record()
            except NoRegion:
                if not self._has_swapped():
                    raise
            else:
                if not self._has_swapped():
                    return

    def _has_swapped(self) -> bool:
        """Give a copy that can be written to each variable whose plain array the region wrote."""
        state, written = self._state, self._sandbox.plain_targets
        names = [name for name in self._arrival.sole_arrays if id(state[name]) in written]
        state.update((name, untracked_copy(state[name])) for name in names)
        return bool(names)

    def _record(self) -> None:
        token = current_sandbox.set(self._sandbox)
        try:
            with self.region.running():
                state = self._walk().state
                values = [state[key] for key in self._arrival.entry.results]
                self.results = Results(self._sandbox, values, self._state.values())
        finally:
            current_sandbox.reset(token)

    def _walk(self) -> Edge:
        entry, walker = self._arrival.entry, self._walker
        block, state = entry.block, self._state
        if entry.is_loop:
            live: State = {name: state.get(name, UNBOUND) for name in sorted(block.live)}
            live.update((k, state.get(k)) for k in range(len(block.stack)))
            if block.ending is Ending.HAS_ITEM:
                top = len(block.stack) - 1
                live[top] = remaining(self._sandbox.lists, live[top])
            pending = Arrivals(list, {block: [Edge(True, live)]})
        else:
            pending = walker.hand_on(block, Edge(True, state))
        frame = Frame(entry.outline, self._arrival.globals, self._arrival.cells)
        arrivals = walker.walk(frame, pending, entry.blocks)
        edges = arrivals.pop(entry.end, [])
        for edge in (edge for others in arrivals.values() for edge in others):
            self.region.refuse(edge.condition, NoRegion("returns from inside a loop", entry.site))
        return walker.only(edges, 0)

    def follow(self, observer: Observer, function: FunctionType) -> Callable[..., Any]:
        """What to call in place of one of the user's functions."""
        if not (outline := outline_of(function.__code__)).is_plain:
            raise NoRegion(f"calls {function.__name__}, which is a generator or looks at its frame")
        binder = FunctionType(outline.binder, function.__globals__, None, function.__defaults__)
        binder.__kwdefaults__ = function.__kwdefaults__
        observer.with_defaults(binder, function)
        return lambda *args, **kwargs: self._walker.call(function, outline, binder(*args, **kwargs))

    @property
    def loops(self) -> list[LoopSpan]:
        return list(_loops_in(self.region.events))

    @property
    def has_arms(self) -> bool:
        return any(type(x) is Switch and x.active is not True for x in self.region.events)

    def refusal_at(self, site: Site | None) -> NoRegion | None:
        reasons = (event.reason for event in self.region.events if type(event) is Refusal)
        return next((reason for reason in reasons if reason.site is site), None)

    def take_back(self) -> None:
        self.region.roll_back(self.region.start)
        self._tape.mixed_types = self._mixed_types

    def cut(self) -> Tape:
        """Take its instructions off the tape, but leave what it did to objects."""
        self._tape.cut(self.region.start.tape)
        return self._tape

    def finish(self, true: Sequence[Value]) -> list[Any]:
        """Given its true results, the values that the frame is to go on with."""
        if not self.results.has_python_numbers:
            self._tape.mixed_types = self._mixed_types
        values = self.results.replaced(true)
        self._held.add(self._sandbox.heap.held.values())
        return values


def _loops_in(events: Sequence[Event]) -> Iterator[LoopSpan]:
    for event in events:
        if type(event) is LoopSpan:
            yield from (event, *_loops_in(event.events))
