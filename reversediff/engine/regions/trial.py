"""Running a traced region once, for its true results and to see whether it holds."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

from reversediff.engine.regions.building import build
from reversediff.engine.regions.instruction import Graphs
from reversediff.engine.regions.notes import DELICATE, Failure, Overflow, Trips, Whole
from reversediff.engine.regions.policy import capacity_for
from reversediff.errors import NoRegion
from reversediff.graph.loops import spread
from reversediff.graph.nodes import Graph
from reversediff.primitives.core import Value
from reversediff.recording.regions.speculation import LoopSpan
from reversediff.recording.regions.tracing import Trace
from reversediff.tracked.base import Recorded, peek


class Trial:
    """Each property runs only as much as it needs."""

    def __init__(self, trace: Trace, graphs: Graphs) -> None:
        self._graphs, self._count = graphs, len(trace.results.numbers)
        self._graph, self._operands, notes = build(trace, is_trial=True)
        self._notes = dict(zip(notes, self._graph.outputs[self._count :], strict=True))
        self._varying = spread(self._graph, [isinstance(x, Recorded) for x in self._operands])

    @property
    def decides(self) -> bool:
        """Whether any test depends on the inputs, so that unrolling would take guards."""
        return self._notes.get(Whole.DECISIONS) in self._varying

    @property
    def has_capacities(self) -> bool:
        return any(type(note) is Overflow for note in self._notes)

    @property
    def idle_bytes(self) -> float:
        """What its costly arms compute for nothing."""
        note = self._notes.get(Whole.IDLE_BYTES)
        return 0 if note is None else float(self._run([note])[0])

    @cached_property
    def _outcome(self) -> tuple[list[Value], dict[Hashable, Value], Value]:
        notes = [note for note in self._notes if type(note) is not Whole]
        nodes = [*self._graph.outputs[: self._count], *map(self._notes.__getitem__, notes)]
        *found, alarm = self._run(nodes)
        return found[: self._count], dict(zip(notes, found[self._count :], strict=True)), alarm

    def _run(self, nodes: list[Any]) -> tuple[Value, ...]:
        run = self._graphs.runner(
            Graph(self._graph.inputs, nodes, self._graph.effects), self._operands
        )
        return run(*map(peek, self._operands))

    @property
    def results(self) -> list[Value]:
        return self._outcome[0]

    @property
    def alarm(self) -> Value:
        return self._outcome[2]

    @property
    def too_short(self) -> list[LoopSpan]:
        return [x.span for x, found in self._outcome[1].items() if type(x) is Overflow and found]

    @property
    def is_delicate(self) -> bool:
        """Whether a derivative that the function takes has met a tie or a pole."""
        failures = (x for x, found in self._outcome[1].items() if type(x) is Failure and found)
        return any(failure.reason == DELICATE for failure in failures)

    def check(self) -> None:
        for note, found in self._outcome[1].items():
            if type(note) is Failure and found:
                raise NoRegion(note.reason, note.site)

    def capacities(self, known: dict[Hashable, int]) -> dict[Hashable, int]:
        """For each loop that has one, a capacity that would have served."""
        needed: dict[Hashable, int] = {}
        for note, found in self._outcome[1].items():
            if type(note) is Trips:
                name, trips = note.span.name, int(found)
                has_grown = trips > known.get(name, 0) and self._notes[note] in self._varying
                enough = capacity_for(trips) if has_grown else max(trips, known.get(name, 1))
                needed[name] = max(needed.get(name, 0), enough)
        return needed
