"""Ties and poles inside a subtape, a checkpoint or a forward map, which a tape cannot see.

Such a primitive raises an alarm as it is evaluated. The recording's graph, in which it is inlined,
then shows whether the tie matters. Only if so is the function recorded again as ordinary code.
"""

from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace

from reversediff.derivatives import products
from reversediff.engine.calls import as_graph
from reversediff.engine.programs import Program, optimise
from reversediff.engine.ties.function import Subject
from reversediff.engine.ties.guards import Allowance, with_tie_guards
from reversediff.engine.ties.nudges import Nudge
from reversediff.graph.nodes import Graph, building
from reversediff.primitives.core import Value
from reversediff.primitives.guards import GuardFailed
from reversediff.recording.recorder import Recording
from reversediff.tracked.base import peek

# While this is set, nothing is recorded as one instruction that can be recorded step by step.
is_opened: ContextVar[bool] = ContextVar("is_opened", default=False)


def opened(subject: Subject) -> Subject:
    def run(leaves: list[Value]) -> Sequence[Value]:
        token = is_opened.set(True)
        try:
            return subject.run(leaves)
        finally:
            is_opened.reset(token)

    return replace(subject, run=run)


def is_alarmed(recording: Recording, order: int) -> bool:
    alarms = (kind.primitive.alarm for kind in set(recording.tape.kinds))
    return not is_opened.get() and any(alarm and alarm.order <= order for alarm in alarms)


def judge_graph(recording: Recording, order: int) -> tuple[bool, Allowance | None]:
    """Whether a tie may spoil the derivatives, and otherwise what a replay must be allowed."""
    graph, inputs = as_graph(recording)
    graph, inputs = optimise(graph), list(map(peek, inputs))
    count = sum(recording.tape.inputs.values())
    nudge = Nudge.generic(inputs[:count], is_wide=True)
    for allowance in (
        None,
        Allowance(nudge._replace(is_wide=False), False),
        Allowance(nudge, False),
        Allowance(nudge, True),
        Allowance(-nudge, True),
    ):
        with suppress(GuardFailed, ArithmeticError, ValueError, IndexError):
            guards = with_tie_guards(graph, count, order, allowance)
            with building(None):
                Program(products.value, Graph(guards.inputs, (), guards.effects), 0, "auto").run(
                    inputs
                )
            return False, allowance
    return True, None
