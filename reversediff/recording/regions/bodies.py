"""One try at recording a loop's body, and what it shows about the next try.

What a body changes is found by running it. Each try is taken back, and the next has variables in
place of all that has been seen to change, until a try changes nothing else:

    for t in range(n):              try 1   a = 0.0   b = 0.0     only `a` changes
        a, b = a + x[t], a          try 2   a = ?     b = 0.0     now `b` does
                                    try 3   a = ?     b = ?       this is the body
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reversediff.primitives.core import Value, spec_of
from reversediff.recording.regions.conditions import Condition
from reversediff.recording.regions.flow import Block, Ending
from reversediff.recording.regions.forms import UNBOUND, Array, Form, Mismatch, Same, form_of
from reversediff.recording.regions.heap import Contents, Place
from reversediff.recording.regions.iterables import Rows
from reversediff.recording.regions.lists import Growth, Whole
from reversediff.recording.regions.ragged import is_varying
from reversediff.recording.regions.speculation import LoopSpan
from reversediff.recording.regions.walk import Arrivals, Edge, Frame, Walker
from reversediff.sites import Site
from reversediff.tracked.array import TrackedArray
from reversediff.tracked.base import present
from reversediff.tracked.storage import Storage

# The capacity to try first, and the longest loop that is tried whole instead.
_FIRST_CAPACITY, _TRIED_WHOLE = 16, 64


@dataclass
class Loop:
    """A loop that the walk has come to. A `while` has no rows."""

    walker: Walker
    frame: Frame
    header: Block
    rows: Rows | None

    @property
    def site(self) -> Site:
        return self.frame.outline.site(self.header.start)

    @property
    def count(self) -> int | None:
        """How many iterations there are at most, if that is known."""
        return None if self.rows is None or is_varying(self.rows.count) else self.rows.count

    def iteration(self, edge: Edge, counter: Value) -> Arrivals:
        """Where one iteration leads: back to the header, or out."""
        walker, header = self.walker, self.header
        walker.region.switch(edge.condition)
        if self.rows is None:
            pending = walker.step(self.frame, header, edge)
        else:
            pending = walker.along(header, 0, edge, self.rows.item(counter))
        # A `raise` is a guard, and no way out.
        raising = {x for x in self.frame.outline.flow.blocks if x.ending is Ending.RAISE}
        return walker.walk(self.frame, pending, (header.loop | raising) - {header})


@dataclass
class Guess:
    """What a body does. A *key* is a variable's name, a position on the stack, or a Place.

    Attributes:
        forms: For each key that it changes.
        overwritten: The keys that it gives other arrays, while also writing into those arrays.
    """

    can_leave: bool
    forms: dict[Any, Form] = field(default_factory=dict)
    overwritten: frozenset[Hashable] = frozenset()


class Body:
    """Making one records an iteration.

    Attributes:
        first, current, next: By key, the value before the loop, in this iteration and after it.
            There is a next value for each edge that has the key.
        first_leaves, leaves: The snapshots that the first two are made of.
        edges: Those back to the header, and then those out.
        alive: True until an iteration leaves the loop.
    """

    def __init__(self, loop: Loop, entry: Edge, guess: Guess) -> None:
        self.loop, self.entry, self.guess = loop, entry, guess
        region, heap, forms = loop.walker.region, loop.walker.heap, guess.forms
        region.switch(entry.condition)
        self.first = {k: k.get() if isinstance(k, Place) else entry.state[k] for k in forms}
        self.first_leaves = {
            key: list(map(region.recorded, form.leaves(self.first[key])))
            for key, form in forms.items()
        }
        self.span, self.start = self._span(), region.checkpoint()
        self.appended_before = loop.walker.sandbox.lists.set_aside()
        region.loops.append(self.span)
        region.on_undo(region.loops.pop)

        self.leaves = {key: list(map(region.variable, x)) for key, x in self.first_leaves.items()}
        self.current = {key: form.build(iter(self.leaves[key])) for key, form in forms.items()}
        self.alive = present(region.variable(np.True_))
        state, self.span.running = self._install(), self._running()
        writes, doubts = len(heap.written), len(heap.outdated)
        self.exits = loop.iteration(Edge(self.span.running, state), present(self.span.counter))
        back = self.exits.pop(loop.header, [])
        if not back and not self.exits:
            raise region.first_refusal(self.start.events)
        self.edges = [loop.walker.merged(back)] if back else []
        self.edges += [edge for edges in self.exits.values() for edge in edges]

        region.switch(self.span.running)
        self.written = dict.fromkeys(x for x in heap.written[writes:] if type(x) is not Whole)
        self.outdated = set(heap.outdated[doubts:])
        slots = (place for place in self.written if type(place) is not Contents)
        self.next = {key: self.next_values(key) for key in (*entry.state, *slots, *forms)}

    def _span(self) -> LoopSpan:
        loop, count, region = self.loop, self.loop.count, self.loop.walker.region
        name = loop.frame.outline, loop.header.start
        if count is not None and not self.guess.can_leave:
            length = count
        else:
            usual = count if count is not None and count <= _TRIED_WHOLE else _FIRST_CAPACITY
            length = loop.walker.capacities.get(name, usual)
            length = min(length, count or length)
        return LoopSpan(len(region.tape), name, loop.site, length, region.variable(np.int64(0)))

    def _install(self) -> dict[Any, Any]:
        """Put the variables in their places, and give the state."""
        heap, state = self.loop.walker.heap, dict(self.entry.state)
        for key, form in self.guess.forms.items():
            if type(key) is not Contents:
                heap.may_be(form, self.current[key], self.first[key])
        # A write late in one iteration comes before a read early in the next.
        for storage in self.storages(self.guess.overwritten, self.current):
            heap.before_write(storage)
        for key, value in self.current.items():
            if isinstance(key, Place):
                key.set(heap, value)
            else:
                state[key] = value
        return state

    def _running(self) -> Condition:
        region, rows, running = self.loop.walker.region, self.loop.rows, self.entry.condition
        if rows is not None and is_varying(rows.count):
            has_item = region.test(present(self.span.counter) < rows.count)
            running = region.conditions.both(running, has_item)
        if self.guess.can_leave:
            running = region.conditions.both(running, region.test(self.alive))
        return running

    @property
    def is_definite(self) -> bool:
        """Whether the plain function makes every iteration."""
        return self.span.running is self.entry.condition

    def next_values(self, key: Any) -> list[Any]:
        if isinstance(key, Place):
            return [key.get()]
        return [edge.state[key] for edge in self.edges if key in edge.state]

    def is_late(self, key: Any) -> bool:
        """Whether a variable is first assigned in the loop, and is read only after it."""
        if key not in self.entry.state:
            return not isinstance(key, Place)
        is_sure = bool(self.loop.count) and key not in self.loop.header.successors[0].live
        return is_sure and self.entry.state[key] is UNBOUND

    def storages(self, keys: Iterable[Any], values: dict[Any, Any]) -> list[Storage]:
        """Those of the arrays that these keys hold."""
        held = (key for key in keys if type(key) is not Contents)
        arrays = (x for key in held for x in self.guess.forms[key].shared(values[key]))
        return [x._storage for x in arrays if type(x) is TrackedArray]

    @property
    def passed_on(self) -> list[Storage]:
        """Those that the next iteration finds in its variables. The guess must be right."""
        forms = self.guess.forms
        return [x for key in forms for y in self.next[key] for x in self.storages([key], {key: y})]

    def form(self, key: Any, values: list[Any], *, is_new: bool = False) -> Form:
        is_new |= isinstance(key, Place) and type(key.holder) is Growth
        try:
            return form_of(values, stretches=True, is_new=is_new)
        except Mismatch as mismatch:
            raise Mismatch(mismatch.args[0], self.loop.site) from None

    def better_guess(self) -> Guess:
        """It leaves out any new places."""
        old, forms = self.guess, dict[Any, Form]()
        for key in dict.fromkeys([*self.entry.state, *old.forms]):
            if type(key) is Contents:
                forms[key] = old.forms[key]
            elif not self.is_late(key):
                first = self.first[key] if key in old.forms else self.entry.state[key]
                form = self.form(key, [first, self.current.get(key, first), *self.next[key]])
                if type(form) is not Same or key in old.forms:
                    forms[key] = form
        overwritten = old.overwritten | (self._overwritten() if forms == old.forms else set())
        return Guess(old.can_leave or bool(self.exits), forms, overwritten)

    def _overwritten(self) -> set[Hashable]:
        """With `u, v = v, u`, a write into either array is at some time a write into each."""
        own = {key: self.storages([key], self.current) for key in self.guess.forms}
        written = {key for key in own if any(Contents(x) in self.written for x in own[key])}
        passed = {key for key in own if written and not set(own[key]).isdisjoint(self.passed_on)}
        return written | passed

    @property
    def new_places(self) -> list[Place]:
        """What it wrote and did not carry. Either the body made those, or the guess is wrong."""
        return [place for place in self.written if place not in self.guess.forms]

    def forms_of(self, places: Iterable[Place]) -> dict[Any, Form]:
        """Once this try has been taken back."""
        return {
            x: Array(spec_of(x.holder.version))
            if type(x) is Contents
            else self.form(x, [x.get(), *self.next[x]])
            for x in places
        }
