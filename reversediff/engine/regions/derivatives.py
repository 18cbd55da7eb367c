"""Differentiating part of a region's graph, for a derivative that the function takes itself.

At a tie or a pole the rules alone may be wrong. The region does not stand there, so such a call is
recorded as it runs, with the care that any other derivative gets.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from reversediff.derivatives import products
from reversediff.engine.programs import optimise
from reversediff.engine.singular.detection import (
    counted,
    has_poles,
    may_be_singular,
    singular_elements,
    total,
)
from reversediff.engine.ties.guards import hidden, order_of, with_broken_ties
from reversediff.graph.loops import LOOP
from reversediff.graph.nodes import Graph, Node, ancestors, builder, reapply, trace
from reversediff.passes.indexing import with_rows
from reversediff.passes.simplify import simplify
from reversediff.primitives.core import FLOAT, Value


class Derived(NamedTuple):
    """A function's outputs and derivatives, and whether those need more care than rules take."""

    outputs: list[Value]
    derivatives: list[Value]
    is_delicate: Value


def made_from(variables: Sequence[Node], roots: Sequence[Node]) -> set[Node]:
    """The variables, and those of the roots and their ancestors that depend on them."""
    found, birth = set(variables), min(node.serial for node in variables)
    for node in ancestors(roots, lambda node: node.serial < birth):
        if not found.isdisjoint(node.operands):
            found.add(node)
    return found


def cut_out(
    variables: Sequence[Node],
    outputs: Sequence[Node],
    effects: Sequence[Node],
    own: Collection[Node],
) -> Graph:
    """The graph of the `own` nodes. What they read from around them makes its further inputs."""
    reached = ancestors([*outputs, *effects], lambda node: node not in own)
    captured = [node for node in reached if node not in own and not node.is_constant]
    return Graph([*variables, *captured], outputs, effects)


def derived(
    function: Graph,
    product: Callable[[Graph, int], Graph],
    point: Sequence[Value],
    vectors: Sequence[Value],
    *,
    nudges: bool,
) -> Derived:
    """Apply a product of a graph that `cut_out` gave, with `point` for its variables."""
    count, size = len(point), len(function.outputs)
    plain = optimise(with_rows(function))
    primal = simplify(with_broken_ties(plain, count, order_of(product), nudges=nudges))
    inputs = [*point, *function.inputs[count:], *vectors]
    product = _slope if product is products.gradient and _suits_forward(primal, count) else product
    graph = simplify(product(primal, count))
    found, poles = (
        counted(graph, inputs, reapply, _poles) if may_be_singular(graph) else (graph(*inputs), {})
    )
    found = list(map(builder().node, found))
    return Derived(found[:size], found[size + 1 :], found[size] | (total(poles) > 0))


def _suits_forward(graph: Graph, count: int) -> bool:
    """By one number, forward mode spares a loop its stacks and its reverse.

    Without this, the benchmark `particle` takes 1.45 times as long.
    """
    is_single = count == 1 and graph.inputs[0].size == 1
    has_loop = any(node.primitive is LOOP for node in graph.nodes)
    return is_single and has_loop and graph.inputs[0].dtype == graph.outputs[0].dtype == FLOAT


def _slope(graph: Graph, count: int) -> Graph:
    def outputs(x: Value, *others: Value) -> list[Value]:
        *results, slope = products.jvp(graph, count)(x, *others, np.ones(x.shape)[()])
        return [*results, slope.reshape(x.shape)]

    return trace(outputs, graph.input_specs)


def _poles(node: Node, operands: Sequence[Value], out: Value) -> Value:
    if not has_poles(node.primitive):
        return None
    return singular_elements(node, hidden(tuple(operands)), hidden(out))
