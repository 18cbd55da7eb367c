"""Guards that stop a replay at a tie, so that the call is differentiated with more care."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from reversediff.derivatives import products
from reversediff.derivatives.matrices.assembly import hessian
from reversediff.derivatives.reverse import passes_derivative
from reversediff.engine.ties.nudges import Nudge, Reading, anywhere, broken, changed, read
from reversediff.graph.loops import LOOP, Loop, all_nodes, scan, spread, spread_through
from reversediff.graph.nodes import Graph, Node, ancestors, reapply, trace
from reversediff.primitives.core import Value, is_float
from reversediff.primitives.elementwise import stop_gradient
from reversediff.primitives.guards import expect_error, guard
from reversediff.primitives.ties import NEVER


class Allowance(NamedTuple):
    """Which ties a replay may pass. It costs a second evaluation of what leads up to them.

    Attributes:
        is_one_sided: Those that `nudge` leaves on the same piece, or else those that survive it.
    """

    nudge: Nudge
    is_one_sided: bool


def order_of(product: Callable[..., Graph]) -> int:
    """The highest order of derivative that a product gives."""
    product = getattr(product, "func", product)
    return 0 if product is products.value else 2 if product in (products.hvp, hessian) else 1


def with_tie_guards(graph: Graph, count: int, order: int, allowance: Allowance | None) -> Graph:
    """`graph`, failing a guard wherever a tie may spoil its derivatives of this order."""
    ties = (node.primitive.tie for node, _ in all_nodes(graph))
    if not any(tie and tie.order <= order for tie in ties):
        return graph
    return trace(lambda *inputs: guarded(graph, inputs, count, order, allowance), graph.input_specs)


def guarded(
    graph: Graph, inputs: Sequence[Value], count: int, order: int, allowance: Allowance | None
) -> list[Value]:
    """Apply `graph` and those guards, to nodes or to tracked values."""
    moving = [index < count for index in range(len(inputs))]
    if allowance is None:
        return _Reader(order, _refuse).run(graph, inputs, moving)[0]
    order = NEVER if allowance.is_one_sided else order
    outputs, here = _Reader(order, _keep).run(graph, inputs, moving)
    nudged = [*allowance.nudge.applied([stop_gradient(x) for x in inputs[:count]]), *inputs[count:]]
    there = _Reader(order, _keep, has_guards=False).run(graph, nudged, moving)[1]
    for pair in zip(here, there, strict=True):
        guard((changed if allowance.is_one_sided else broken)(*pair), expected=False)
        if not allowance.nudge.is_wide:
            # A short nudge would not leave a tolerance, and so cannot vouch for one.
            guard(pair[0].near, expected=False)
    return outputs


def with_broken_ties(graph: Graph, count: int, order: int, *, nudges: bool) -> Graph:
    """`graph` with a last output that says whether it is at a tie which a nudge breaks.

    Unless it `nudges`, any tie counts. The nudge adds a sixth to the benchmark `particle`.
    """
    moving = [index < count for index in range(len(graph.inputs))]
    reader = _Reader(order, _keep, is_hidden=True)

    def outputs(*inputs: Value) -> list[Value]:
        results, here = reader.run(graph, inputs, moving)
        if not here or not nudges:
            return [*results, anywhere(reading.met for reading in here)]
        still = hidden(inputs)
        nudged = Nudge.generic(still[:count], is_wide=True).applied(still[:count])
        there = reader._replace(has_guards=False).run(graph, [*nudged, *still[count:]], moving)[1]
        return [*results, anywhere(map(broken, here, there))]

    return trace(outputs, graph.input_specs)


def hidden(value: Value) -> Value:
    """Nodes that we may test, without an enclosing derivative taking that for a tie."""
    if type(value) is tuple:
        return tuple(map(hidden, value))
    return stop_gradient(value) if type(value) is Node and is_float(value) else value


def _refuse(reading: Reading) -> list[Reading]:
    if reading.met is not np.False_:
        guard(reading.met, expected=False)
    return []


def _keep(reading: Reading) -> list[Reading]:
    return [reading]


class _Reader(NamedTuple):
    """Applies a graph and reads its ties. What `use` gives back for those in a loop is stacked."""

    order: int
    use: Callable[[Reading], list[Reading]]
    has_guards: bool = True
    is_hidden: bool = False

    def run(
        self, graph: Graph, inputs: Sequence[Value], moving: Sequence[bool]
    ) -> tuple[list[Value], list[Reading]]:
        varying = spread(graph, moving, passes_derivative)
        felt = set(ancestors(graph.outputs, _holds_back_slope))
        branches = {node.operands[0] for node in graph.nodes if node.primitive is guard}
        readings: list[Reading] = []

        def visit(node: Node, operands: list[Value]) -> Value:
            flags, tie = [operand in varying for operand in node.operands], node.primitive.tie
            if node.primitive is LOOP:
                return self._run_loop(node.params["loop"], operands, flags, readings)
            if not self.has_guards and node.primitive in (guard, expect_error):
                return np.True_
            out = reapply(node, operands)
            # A kink that only a comparison sees, as in `abs(step) < tolerance`, does no harm.
            is_felt = node in felt or not passes_derivative(node)
            if tie and tie.needs_branch:
                is_felt = node in branches
            if tie and tie.order <= self.order and any(flags) and is_felt:
                *given, found = hidden((*operands, out)) if self.is_hidden else (*operands, out)
                readings.extend(self.use(read(tie, given, found, node.params, flags)))
            return out

        return graph(*inputs, visit=visit), readings

    def _run_loop(
        self, loop: Loop, operands: list[Value], flags: list[bool], readings: list[Reading]
    ) -> tuple[Value, ...]:
        moving = spread_through(loop, flags, passes_derivative)[0]
        first, sequences, captured = loop.split_inputs(operands)
        inside: list[Reading] = []

        def step(carried: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
            outputs, inside[:] = self.run(loop.body, [*carried, *rows, *captured], moving)
            parts = [part for reading in inside for part in np.broadcast_arrays(*reading[1:])]
            return loop.split_outputs([*outputs, *parts])

        last, stacks = scan(step, first, sequences, loop.length, reverse=loop.reverse)
        own = len(stacks) - 3 * len(inside)
        for index, reading in enumerate(inside):
            readings.append(Reading(reading.order, *stacks[own + 3 * index :][:3]))
        return (*last, *stacks[:own])


def _holds_back_slope(node: Node) -> bool:
    return node.primitive is stop_gradient or not (node.has_several_results or is_float(node))
