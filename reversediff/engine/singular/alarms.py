"""Noticing ties and poles while evaluating a graph that stands on a tape as one instruction."""

from collections.abc import Sequence

import numpy as np

from reversediff.engine.singular.detection import (
    counted,
    has_poles,
    may_be_steep,
    total,
    with_flags,
)
from reversediff.engine.ties.nudges import read
from reversediff.graph.loops import all_nodes
from reversediff.graph.nodes import Graph, Node, reapply, trace
from reversediff.passes.simplify import simplify
from reversediff.primitives.core import FLOAT, Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.linalg.gaps import SPECTRA


def has_ties_or_poles(graph: Graph) -> bool:
    primitives = (node.primitive for node, _ in all_nodes(graph))
    return any(x.tie or has_poles(x) or x in SPECTRA for x in primitives)


def with_alarm(graph: Graph, moving: Sequence[bool]) -> Graph:
    """`graph` with a last output that is infinite where a first derivative needs care.

    It is positive where only a second derivative does, and otherwise zero.
    """
    flags = {node: found for node, found in with_flags(graph, moving) if any(found)}

    def weight(node: Node, operands: Sequence[Value], out: Value) -> Value:
        if node not in flags:
            return None
        tie, mask = node.primitive.tie, may_be_steep(node.primitive, out)
        weight = None
        if tie and tie.order <= 2:
            met = read(tie, operands, out, node.params, flags[node]).met
            weight = where(np.any(met), FLOAT.type(np.inf if tie.order == 1 else 1), FLOAT.type(0))
        if mask is None:
            return weight
        return where(np.any(mask), FLOAT.type(np.inf), FLOAT.type(0) if weight is None else weight)

    def outputs(*inputs: Value) -> list[Value]:
        results, counts = counted(graph, inputs, reapply, weight)
        return [*results, total(counts)]

    return simplify(trace(outputs, graph.input_specs))
