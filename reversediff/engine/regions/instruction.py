"""A region with loops as one primitive, and the running of its graphs."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from reversediff.derivatives import products
from reversediff.engine.extending.called_graph import CalledGraph
from reversediff.engine.programs import Policy, Program, optimise
from reversediff.engine.singular.alarms import with_alarm
from reversediff.graph.nodes import Graph
from reversediff.graph.signatures import signature
from reversediff.primitives.core import Value
from reversediff.tracked.base import carries_derivative

T = TypeVar("T")
Run = Callable[..., tuple[Value, ...]]


def _runner(graph: Graph, moving: Sequence[bool], policy: Policy) -> Run:
    """Gives the outputs and then the alarm, on whichever executor has become worth its cost."""
    program = Program(products.value, with_alarm(optimise(graph), moving), 0, policy)
    return lambda *operands: tuple([x if x.ndim else x[()] for x in program.run(operands)])


class Region(CalledGraph):
    """A tape takes its results from a trial, so only the search for ties ever evaluates it."""

    def __init__(self, graph: Graph, moving: Sequence[bool], policy: Policy) -> None:
        super().__init__("region", graph)
        self._moving, self._policy = moving, policy

    @cached_property
    def _function(self) -> Run:
        run = _runner(self.body, self._moving, self._policy)
        return run if self.alarm else lambda *operands: run(*operands)[:-1]


class Graphs:
    """Those of one recording. A loop that is reached again shares its program and its primitive.

    So the instructions are alike, and a Python loop around it can still be rolled up.
    """

    def __init__(self, *, may_compile: bool) -> None:
        self._policy: Policy = "auto" if may_compile else False
        self._known: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self._known)

    def runner(self, graph: Graph, operands: Sequence[Value]) -> Run:
        return self._shared(_runner, graph, operands)

    def primitive(self, graph: Graph, operands: Sequence[Value]) -> Region:
        return self._shared(Region, graph, operands)

    def _shared(self, make: Callable[..., T], graph: Graph, operands: Sequence[Value]) -> T:
        moving = tuple(map(carries_derivative, operands))
        if (key := (make, moving, signature(graph))) not in self._known:
            self._known[key] = make(graph, moving, self._policy)
        found: T = self._known[key]
        return found
