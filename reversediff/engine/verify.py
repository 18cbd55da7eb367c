"""Checking a replay against the plain function."""

import numpy as np

from reversediff.engine.calls import Call, Function, ResultRule, as_graph
from reversediff.engine.path import interpret
from reversediff.engine.paths import Outcome
from reversediff.engine.programs import optimise
from reversediff.engine.ties.function import Subject
from reversediff.errors import ImpureFunctionError, at_user_line
from reversediff.graph.loops import all_nodes
from reversediff.tape.contents import agree


def verify_replay(f: Function, rule: ResultRule, call: Call, outcome: Outcome) -> None:
    """Raise unless the plain function gives the value that a path did."""
    if outcome.path is None:
        return
    # The replay's own writes into `args` are still to come.
    plain, replayed = call if outcome.writes else Call(call.x, call.args), outcome.outputs[0]
    expected = np.asarray(rule(plain.invoke(f, [leaf.copy() for leaf in plain.leaves]))[0])
    if agree(replayed, expected, 0.75):
        return
    has_solvers = any(node.primitive.is_approximate for node, _ in all_nodes(outcome.path.graph))
    if has_solvers or agree(replayed, expected, 0.25, least_size=1):
        # Cancellation magnifies rounding, and a solver has its tolerance. Two recordings of one
        # function err alike.
        graph, inputs = as_graph(Subject.of(call, f, rule).record(keeps_values=False))
        old = interpret(outcome.path.graph, outcome.inputs)[0]
        if agree(old, interpret(optimise(graph), inputs)[0], 0.75):
            return
    raise ImpureFunctionError(
        at_user_line(
            f"The function gives {expected} here, but its tape gives {replayed}.",
            "It may read something hidden from Python, such as a variable in compiled code.",
            "Pass that in args, or call the tape's reset() after it changes.",
        )
    )
