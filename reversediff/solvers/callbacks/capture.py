"""Recording one call of a callback, with the tracked values that it reaches as further inputs."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from reversediff.engine.calls import as_graph
from reversediff.engine.regions.observer import RegionObserver
from reversediff.engine.regions.policy import Habits
from reversediff.errors import ImpureFunctionError, NoRegion, at_user_line, raise_if_from_signal
from reversediff.graph.nodes import Graph, Node, ancestors
from reversediff.graph.signatures import signature
from reversediff.operands.coercion import as_array
from reversediff.primitives.core import BOOL, FLOAT, Array, Value
from reversediff.primitives.elementwise import as_dtype, stop_gradient
from reversediff.primitives.guards import guard
from reversediff.primitives.registry import unsupported
from reversediff.recording.assumptions import Assumptions
from reversediff.recording.assumptions.contents import is_buffer
from reversediff.recording.assumptions.named import INERT
from reversediff.recording.assumptions.tallies import may_be_read
from reversediff.recording.recorder import record_call
from reversediff.solvers.core import Values
from reversediff.solvers.switches import is_switch
from reversediff.tape.columns import Tape
from reversediff.tracked.base import (
    Recorded,
    carries_derivative,
    current_tape,
    peek,
    present,
    snapshot,
)
from reversediff.tracked.enclosures import Enclosure
from reversediff.tracked.real import TrackedReal, doubted, may_be_int


class Invocation(NamedTuple):
    """How a solver calls a function: `finish(function(*arrange(*own), *args, **kwargs))`."""

    function: Any
    args: Sequence[Any] = ()
    kwargs: dict[str, Any] = {}  # noqa: RUF012
    arrange: Callable[..., Sequence[Value]] = lambda *own: own
    finish: Callable[[Any], Any] = lambda result: result


class _Lifter:
    """Makes an input of each outer value that a tape is asked to use."""

    tape: Tape

    def __init__(self) -> None:
        self.values: list[Recorded] = []
        self._inputs: dict[tuple[int, int], int] = {}

    def __call__(self, value: Recorded) -> Recorded:
        primal, key = peek(value), (value.tape.level, value.reference)
        if key not in self._inputs:
            moves = carries_derivative(value)
            self._inputs[key] = self.tape.add_input(primal, differentiated=moves)
            self.values.append(value)
        if type(value) is not TrackedReal:
            return Recorded(self.tape, self._inputs[key], primal)
        lifted = TrackedReal(self.tape, self._inputs[key], primal)
        lifted._is_python = value._is_python
        return doubted(lifted) if may_be_int(value) else lifted


class _Sample(NamedTuple):
    """One recorded call.

    Attributes:
        values: Those of the graph's inputs that come after `own`.
        assumptions: None if it has changed something that it also reads.
    """

    own: Values
    graph: Graph
    values: list[Recorded]
    result: Array
    assumptions: Assumptions | None

    @property
    def form(self) -> Hashable:
        return signature(self.graph), *[(x.tape.level, x.reference) for x in self.values]


class Captures:
    """The recordings of one callback, which are refused if they show that it keeps state.

    A solver's calls of a graph store nothing. So what the function stores on one path must change
    no other, as it would here:

        if t > 1:
            is_on[0] = 1
        return is_on[0] * y     # at t = 0, this gives 0 at first and y later
    """

    def __init__(self, invocation: Invocation) -> None:
        self._invocation = invocation
        self._habits = Habits(may_compile=False, merges=True)
        self._objects = [
            x for x in (*invocation.args, *invocation.kwargs.values()) if type(x) not in INERT
        ]
        self._samples: list[_Sample] = []
        self._has_buffer = False

    def add(self, own: Values) -> tuple[Graph, list[Value]]:
        """The graph of the path that this call takes, and the values of its inputs after `own`."""
        new = self._tries(own)[-1]
        for old in self._samples:
            is_sure = old.assumptions is not None and old.assumptions.holds(self._objects)
            if not is_sure and all(x.form != old.form for x in self._tries(old.own)):
                raise _impure("reads, on one way through it, what it stores on another")
        self._samples.append(new)
        return _with_tests_hoisted(new.graph, len(own), new.values)

    def _tries(self, own: Values) -> list[_Sample]:
        """The first call may fill a cache, and any may fill a buffer. A second changes nothing."""
        first, observer = self._sample(own)
        fills_buffer = any(map(is_buffer, observer.reads.objects()))
        if first.assumptions is not None and not fills_buffer:
            return [first]
        self._has_buffer |= fills_buffer
        if self._has_buffer or not self._samples:
            observer.undo()
            second, observer = self._sample(own)
            if second.assumptions is not None:
                if not np.array_equal(first.result, second.result, equal_nan=True):
                    raise _impure("gives another result when it is called again")
                return [first, second]
        observer.undo()
        assert observer.reads.obstacle is not None
        raise _impure(observer.reads.obstacle[1])

    def _sample(self, own: Values) -> tuple[_Sample, RegionObserver]:
        outer = current_tape.get()
        assert outer is not None
        while True:
            observer = RegionObserver(
                (), self._habits, outer.watchers[0] if outer.watchers else None
            )
            try:
                return _record(self._invocation, self._objects, own, observer, outer), observer
            except (Exception, NoRegion) as error:
                raise_if_from_signal(error)
                observer.undo()
                if not observer.regions.is_used:
                    raise
                self._habits.obstacle = str(error)


def _impure(deed: str) -> ImpureFunctionError:
    return ImpureFunctionError(
        at_user_line(
            f"A function that this solver calls {deed}.",
            "The solver's result has a derivative only if that function depends on nothing but",
            "its arguments and its data. Let it create any array that it fills, and keep no state.",
        )
    )


def _record(
    invocation: Invocation, objects: list[Any], own: Values, observer: RegionObserver, outer: Tape
) -> _Sample:
    function, args, kwargs, arrange, finish = invocation
    enclosure = Enclosure(lifter := _Lifter())
    found: list[tuple[Array, Assumptions | None]] = []

    def run(inputs: list[Value]) -> list[Value]:
        tape = current_tape.get()
        assert tape is not None
        lifter.tape, tape.mixed_types, tape.is_sample = tape, outer.mixed_types, True
        before = list(map(snapshot, inputs))
        result = observer.call(function, objects, *arrange(*inputs), *args, **kwargs)
        for now, then in zip(inputs, before, strict=True):
            if snapshot(now) is not then and not np.all(stop_gradient(now) == stop_gradient(then)):
                raise unsupported("This solver", "its function changes the array that it is given")
        result = as_dtype(as_array(finish(result)), FLOAT)
        observer.regions.check()
        assumptions = observer.finish()
        if may_be_read(observer.reads, observer.entered):
            observer.reads.rule_out("stores something that the code around the solver may read")
        found.append((np.array(peek(result)), None if observer.reads.obstacle else assumptions))
        return [result]

    with enclosure.shut():
        recording = record_call(
            run, own, [True] * len(own), keeps_values=False, watchers=observer.chain
        )
    assert not recording.captured
    return _Sample(own, as_graph(recording)[0], lifter.values, *found[0])


def _with_tests_hoisted(graph: Graph, own: int, values: Values) -> tuple[Graph, list[Value]]:
    """Put the tests and kinks of outer values alone on the outer tape.

    There they are seen by the search for ties, and by any solver around this one. Inputs that are
    then unused go too.
    """
    varying = set(graph.inputs[:own])
    for node in graph.nodes:
        if not varying.isdisjoint(node.operands):
            varying.add(node)

    def is_fixed_test(node: Node) -> bool:
        is_test = not node.has_several_results and (node.dtype == BOOL or is_switch(node))
        return is_test and bool(node.operands) and node not in varying

    guards = {
        node: None for node in graph.effects if node.primitive is guard and node not in varying
    }
    effects = [node for node in graph.effects if node not in guards]
    reached = ancestors((*graph.outputs, *effects), is_fixed_test)
    tests = list(filter(is_fixed_test, reached))
    with np.errstate(all="ignore"):
        found = Graph(graph.inputs[own:], tests, list(guards))(*map(present, values))
    outer = dict(zip((*graph.inputs[own:], *tests), (*values, *map(snapshot, found)), strict=True))
    kept = [node for node in reached if node in outer]
    return Graph([*graph.inputs[:own], *kept], graph.outputs, effects), [outer[x] for x in kept]
