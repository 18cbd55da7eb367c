"""Making a try into a loop: what it carries, what it leaves behind, and the ways out of it.

A loop that can end early runs for a fixed *capacity*. Once it has ended its iterations are idle
and keep every variable as it was, and a guard demands that it does end.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reversediff.errors import NoRegion
from reversediff.primitives.core import INDEX, Value
from reversediff.recording.regions.bodies import Body
from reversediff.recording.regions.conditions import Condition
from reversediff.recording.regions.forms import Form, Number, form_of
from reversediff.recording.regions.heap import Contents, Place
from reversediff.recording.regions.ragged import is_varying
from reversediff.recording.regions.speculation import Finish
from reversediff.recording.regions.walk import Arrivals, Edge, extend
from reversediff.tracked.base import peek, present


def close(body: Body, previous: Body | None) -> Arrivals:
    """`previous` is the try before. What the two have in common is older than the loop."""
    if body.span.length * INDEX.itemsize > body.start.tape.bytes_left:
        raise NoRegion("has more iterations than there is room to count", body.loop.site)
    _refuse_aliases(body, previous)
    return _Closing(body).run()


def _refuse_aliases(body: Body, previous: Body | None) -> None:
    """An array is carried by its contents or by its variable, so a write must reach only one."""
    written = [key.holder for key in body.guess.forms if type(key) is Contents]
    passed = body.passed_on
    is_tangled = not set(written).isdisjoint(passed)
    is_tangled |= previous is not None and not body.outdated.isdisjoint(previous.outdated)
    if body.guess.overwritten:
        assert previous is not None
        count = len(body.storages(body.guess.forms, body.current))
        is_tangled |= not body.is_definite or len(set(passed)) < count
        is_tangled |= any(x.twins or x in previous.passed_on for x in passed)
    if is_tangled:
        raise NoRegion("writes into an array that may have another name", body.loop.site)
    for storage in written:
        body.loop.walker.heap.outdate(storage.twins)


class _Closing:
    def __init__(self, body: Body) -> None:
        self.body, self.span, self.entered = body, body.span, body.entry.condition
        self.region, self.heap = body.loop.walker.region, body.loop.walker.heap

    def run(self) -> Arrivals:
        body, region, span = self.body, self.region, self.span
        lists, forms = body.loop.walker.sandbox.lists, body.guess.forms | self._late_variables()
        last = {key: self._carry(key, form) for key, form in forms.items()}
        alive, taken = self._carry_exits()
        appended = lists.stacked(span, self.entered)

        span.end, span.events = len(region.tape), region.events[body.start.events :]
        region.undo(body.start)
        region.events[body.start.events :] = [span]
        region.possible = body.start.possible
        region.switch(self.entered)
        results = {key: self._result(key, form, last[key]) for key, form in forms.items()}
        for storage in body.storages(body.guess.overwritten, body.first):
            self.heap.outdate([storage, *storage.twins])
        for key, value in results.items():
            if isinstance(key, Place):
                key.set(self.heap, value)
        lists.after_loop(body.appended_before, appended)
        return self._ways_out(body.entry.state | results, alive, taken)

    def _late_variables(self) -> dict[Any, Form]:
        """No iteration reads these, so any first value will do."""
        body, region, forms = self.body, self.region, {}
        for key in filter(
            body.is_late, dict.fromkeys(k for edge in body.edges for k in edge.state)
        ):
            body.next[key] = values = body.next_values(key)
            forms[key] = form = body.form(key, values, is_new=True)
            body.first_leaves[key] = [region.recorded(peek(x)) for x in form.leaves(values[0])]
            body.leaves[key] = list(map(region.variable, body.first_leaves[key]))
        return forms

    def _carry(self, key: Any, form: Form) -> list[Value]:
        """This gives the leaves of the last value."""
        body = self.body
        following = list(map(present, body.leaves[key]))
        if isinstance(key, Place):
            pairs = zip(form.leaves(body.next[key][0]), following, strict=True)
            following = [x if x.shape == like.shape else x.reshape(like.shape) for x, like in pairs]
        else:
            groups: dict[int, list[Edge]] = {}
            for edge in (edge for edge in body.edges if key in edge.state):
                groups.setdefault(id(edge.state[key]), []).append(edge)
            for group in groups.values():
                pairs = zip(form.leaves(group[0].state[key]), following, strict=True)
                following = [self.region.select(self._when(group), *pair) for pair in pairs]
        return list(map(self._carried, body.leaves[key], body.first_leaves[key], following))

    def _when(self, edges: Sequence[Edge]) -> Condition:
        union = self.region.conditions.any(edge.condition for edge in edges)
        return self.region.simplest(union, self.entered)

    def _carried(self, variable: Value, first: Value, following: Value) -> Value:
        variable, first, following = map(self.region.recorded, (variable, first, following))
        last = self.region.variable(following)
        self.span.carried.append((variable, first, following, last))
        return last

    def _carry_exits(self) -> tuple[Condition, list[Condition]]:
        """After the loop: whether no iteration left it, and whether one took each way out."""
        body, region = self.body, self.region
        if not body.guess.can_leave:
            return True, []
        leaving = region.truth(self._when([x for edges in body.exits.values() for x in edges]))
        self.span.going_on = region.recorded(body.alive & ~leaving)
        flags = [self._carried(body.alive, np.True_, self.span.going_on)]
        for edges in list(body.exits.values())[:-1]:
            flag = present(region.variable(np.False_))
            flags.append(self._carried(flag, np.False_, flag | region.truth(self._when(edges))))
        alive, *taken = (region.conditions.of(present(flag)) for flag in flags)
        return alive, taken

    def _result(self, key: Any, form: Form, leaves: list[Value]) -> Any:
        body = self.body
        sources = [] if type(key) is Contents else list(body.next[key])
        if sources and not body.is_definite and key in body.first:
            sources.append(body.first[key])
        if type(form) is Number and type(own := form_of(sources, is_new=True)) is Number:
            # A first value such as a plain 0.0 is long gone, and its type with it.
            form = own if body.is_definite and own.dtype == form.dtype else form
        result = form.build(iter(leaves))
        for source in () if key in body.guess.overwritten else sources:
            self.heap.may_be(form, result, source)
        return result

    def _ways_out(
        self, state: dict[Any, Any], alive: Condition, taken: list[Condition]
    ) -> Arrivals:
        region, conditions, loop = self.region, self.region.conditions, self.body.loop
        arrivals, rest = Arrivals(list), self.entered
        unfinished = unbroken = conditions.both(rest, alive)
        if loop.rows is not None:
            is_cut = loop.rows.count > self.span.length
            is_cut = region.test(is_cut) if is_varying(is_cut) else is_cut
            unfinished, rest = conditions.both(unbroken, is_cut), conditions.unless(rest, unbroken)
            extend(arrivals, loop.walker.along(loop.header, 1, Edge(unbroken, state)))
        for (block, edges), flag in zip(self.body.exits.items(), [*taken, True], strict=False):
            own = {key: state[key] for key in edges[0].state}
            arrivals[block].append(Edge(conditions.both(rest, flag), own))
            rest = conditions.unless(rest, flag)
        if not arrivals:
            raise NoRegion("never ends", loop.site)
        region.events.append(Finish(len(region.tape), self.span, region.simplest(unfinished)))
        return arrivals
