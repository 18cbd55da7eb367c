"""Putting a region on the tape, in the place of the instructions that traced it."""

from collections.abc import Sequence

import numpy as np

from reversediff.engine.regions.building import build
from reversediff.engine.regions.instruction import Graphs
from reversediff.errors import NoRegion
from reversediff.graph.loops import LOOP, spread
from reversediff.graph.nodes import Builder, Graph, Node
from reversediff.primitives.core import Value
from reversediff.recording.regions.tracing import Trace
from reversediff.sites import Site
from reversediff.tracked.base import Recorded, record


def step_by_step(trace: Trace) -> list[Value]:
    """For a region with no loop, whose masked steps are instructions like any others."""
    (graph, operands, _), tape = build(trace, is_trial=False), trace.cut()

    def visit(node: Node, operands: list[Value]) -> Value:
        if node.primitive is LOOP:
            raise NoRegion("takes a derivative that needs a loop", node.site)
        start = len(tape)
        try:
            result = record(node.primitive, operands, node.params)
        except node.primitive.raises:
            raise trace.refusal_at(node.site) or NoRegion("fails", node.site) from None
        tape.sites[start:] = [node.site or site for site in tape.sites[start:]]
        return result

    with np.errstate(all="ignore"):
        return graph(*operands, visit=visit)


def as_one_instruction(
    trace: Trace, graphs: Graphs, site: Site, values: Sequence[Value], alarm: Value
) -> list[Value]:
    """`values` and `alarm` are from a trial. A value that no input affects is given plain."""
    graph, operands, _ = build(trace, is_trial=False)
    varying = spread(graph, [isinstance(x, Recorded) for x in operands])
    outputs = {node: x for node, x in zip(graph.outputs, values, strict=True) if node in varying}
    # Its guards must run, even if it has nothing to give.
    outputs = outputs or {Builder().node(np.True_): np.True_}
    region = graphs.primitive(Graph(graph.inputs, list(outputs), graph.effects), operands)
    if region.alarm:
        region.alarm.hear(alarm)
    tape, found = trace.cut(), tuple(outputs.values())
    start = len(tape)
    results = record(region, operands, {}, lambda *_: found[0] if region.is_bare else found)
    tape.sites[start:] = [site] * (len(tape) - start)
    recorded = dict(zip(outputs, [results] if region.is_bare else results, strict=True))
    return [recorded.get(node, x) for node, x in zip(graph.outputs, values, strict=True)]
