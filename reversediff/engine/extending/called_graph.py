"""Graphs that a tape calls as one instruction."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from itertools import compress
from typing import Any

import numpy as np

from reversediff.derivatives.adjoints import dense
from reversediff.derivatives.reverse import linearise
from reversediff.engine.singular.alarms import has_ties_or_poles, with_alarm
from reversediff.graph.checkpoints import barrier, marker, without_markers
from reversediff.graph.nodes import Graph, Node, is_building, trace
from reversediff.passes.simplify import simplify
from reversediff.primitives.core import Alarm, Primitive, Spec, Value, interleaved, is_float
from reversediff.printing.source import as_function
from reversediff.replay.unrolled import as_unrolled
from reversediff.tracked.base import current_tape


class CalledGraph(Primitive):
    """A graph as a primitive, which has one result bare and several as a tuple.

    It exists only on tapes: in a graph, it is replaced by its body. A guard in the body that
    fails raises GuardFailed, with nothing recorded.

    Args:
        recomputed: Whether graphs too recompute the body in the reverse sweep, as tapes always do.
        is_watched: False if no tape will hold it, so that it need raise no alarm.
    """

    is_graph = True

    def __init__(
        self, name: str, body: Graph, *, recomputed: bool = False, is_watched: bool = True
    ) -> None:
        super().__init__(name, self._evaluate, self._infer, builtin=False)
        self.body = body
        self.is_bare = len(body.outputs) == 1
        self.vjp = self._vjp
        self.alarm = Alarm() if is_watched and has_ties_or_poles(body) else None
        self._recomputed = recomputed
        self._pullbacks: dict[tuple[bool, ...], CalledGraph] = {}

    def __call__(self, *operands: Value, **params: Any) -> Value:
        if not is_building():
            return super().__call__(*operands)
        outputs: Sequence[Value] = self.body(*operands)
        if self._recomputed and any(type(operand) is Node for operand in operands):
            outputs = marker(*outputs, *operands, body=self.body)
        return outputs[0] if self.is_bare else tuple(outputs)

    @cached_property
    def _function(self) -> Callable[..., tuple[Value, ...]]:
        graph = self.body
        if self.alarm:
            graph = with_alarm(graph, list(map(is_float, graph.inputs)))
        graph = without_markers(graph)
        general = cache(lambda: as_function(graph))
        return as_unrolled(graph, general) or general()

    def _evaluate(self, *operands: Value) -> Value:
        outputs = self._function(*operands)
        if self.alarm:
            self.alarm.hear(outputs[-1])
            outputs = outputs[:-1]
        return outputs[0] if self.is_bare else outputs

    def _infer(self, *specs: Spec) -> Any:
        return self.body.outputs[0].spec if self.is_bare else [x.spec for x in self.body.outputs]

    def _vjp(
        self, adjoint: Value, out: Value, operands: Sequence[Value], wanted: Sequence[bool]
    ) -> list[Value]:
        adjoints = [adjoint] if self.is_bare else adjoint
        seeded = [x is not None for x in adjoints]
        key = (*wanted, *seeded, is_taped := current_tape.get() is not None)
        if (pullback := self._pullbacks.get(key)) is None:
            pullback = self._pullbacks[key] = self._pullback(wanted, seeded, is_taped)
        found = pullback(*operands, *compress(adjoints, seeded))
        return interleaved(wanted, [found] if pullback.is_bare else found)

    def _pullback(
        self, wanted: Sequence[bool], seeded: Sequence[bool], is_taped: bool
    ) -> "CalledGraph":
        """The graph from the operands and the given adjoints to the wanted ones."""
        specs = self.body.input_specs

        def pull(*values: Value) -> list[Value]:
            seeds = interleaved(seeded, values[len(specs) :])
            found = _pulled_back(self.body, values[: len(specs)], wanted, seeds)
            return [dense(*pair) for pair in compress(zip(found, specs, strict=True), wanted)]

        graph = trace(pull, [*specs, *(x.spec for x in compress(self.body.outputs, seeded))])
        return CalledGraph(f"{self.name}'s vjp", simplify(graph), is_watched=is_taped)


def _pulled_back(
    body: Graph, operands: Sequence[Value], wanted: Sequence[bool], seeds: Sequence[Value]
) -> list[Value]:
    # The guards held when these operands went through the body the first time.
    unguarded = Graph(body.inputs, body.outputs)
    return linearise(unguarded, operands, wanted, [seed is not None for seed in seeds])[1](seeds)


@marker.define_vjp
def _recompute(
    adjoints: Sequence[Value],
    out: Value,
    operands: Sequence[Value],
    wanted: Sequence[bool],
    *,
    body: Graph,
) -> list[Value]:
    count = len(body.outputs)
    seeds = [x if x is not None and is_float(x) else None for x in adjoints]
    # Waiting for an adjoint keeps the second copy out of a loop's forward half.
    late = [seed for seed in seeds if type(seed) is Node and seed.size]
    after = late[0].reshape(-1)[0] if late else np.False_
    inputs = [barrier(x, after) if type(x) is Node else x for x in operands[count:]]
    return [*[None] * count, *_pulled_back(body, inputs, wanted[count:], seeds)]
