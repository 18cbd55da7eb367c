"""Recording one call of a callback, with the tracked values that it reaches as further inputs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from reversediff.engine.calls import as_graph
from reversediff.engine.regions.observer import RegionObserver
from reversediff.engine.regions.policy import Habits
from reversediff.errors import ImpureFunctionError, NoRegion, at_user_line, raise_if_from_signal
from reversediff.graph.nodes import Graph, Node, ancestors
from reversediff.operands.coercion import as_array
from reversediff.primitives.core import BOOL, FLOAT, Value
from reversediff.primitives.elementwise import as_dtype, stop_gradient
from reversediff.primitives.guards import guard
from reversediff.primitives.registry import unsupported
from reversediff.recording.assumptions.tallies import may_be_read
from reversediff.recording.assumptions.walks import INERT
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


def capture(invocation: Invocation, own: Values, habits: Habits) -> tuple[Graph, list[Value]]:
    """The graph of the path that this call takes, and the values of its inputs after `own`."""
    outer = current_tape.get()
    assert outer is not None
    # A first call may fill a cache or a buffer, and then a second changes nothing.
    tries = 2
    while tries:
        observer = RegionObserver((), habits, outer.watchers[0] if outer.watchers else None)
        try:
            graph, values = _record(invocation, own, observer, outer)
        except (Exception, NoRegion) as error:
            raise_if_from_signal(error)
            observer.undo()
            if not observer.regions.is_used:
                raise
            habits.obstacle = str(error)
            continue
        if observer.reads.obstacle is None:
            return _with_tests_hoisted(graph, len(own), values)
        observer.undo()
        tries -= 1
    assert observer.reads.obstacle is not None
    raise ImpureFunctionError(
        at_user_line(
            f"A function that this solver calls {observer.reads.obstacle[1]}.",
            "The solver's result has a derivative only if that function depends on nothing but",
            "its arguments and its data. Let it create any array that it fills, and keep no state.",
        )
    )


def _record(
    invocation: Invocation, own: Values, observer: RegionObserver, outer: Tape
) -> tuple[Graph, list[Recorded]]:
    function, args, kwargs, arrange, finish = invocation
    enclosure = Enclosure(lifter := _Lifter())
    objects = [x for x in (*args, *kwargs.values()) if type(x) not in INERT]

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
        observer.finish()
        if may_be_read(observer.reads, observer.entered):
            observer.reads.rule_out("stores something that the code around the solver may read")
        return [result]

    with enclosure.shut():
        recording = record_call(
            run, own, [True] * len(own), keeps_values=False, watchers=observer.chain
        )
    assert not recording.captured
    return as_graph(recording)[0], lifter.values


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
