"""The two nodes by which a graph recomputes a block in its reverse sweep.

A checkpointed block is inlined like any other code, and its results then pass through a `marker`.
Reverse mode stops at the marker, whose rule applies the block again to inputs that have passed a
`barrier`. Nothing inside the first copy is then needed later, so nothing there is stored.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reversediff.graph.loops import all_nodes
from reversediff.graph.nodes import Graph, Node, reapply, throughout
from reversediff.primitives.core import Primitive, Value
from reversediff.primitives.elementwise import Elementwise

# Its operands are the results of `body`, which it returns, and then that body's inputs.
marker = Primitive(
    "checkpoint",
    lambda *operands, body: operands[: len(body.outputs)],
    lambda *specs, body: list(specs[: len(body.outputs)]),
    builtin=False,
)


@marker.define_jvp
def _marker_jvp(tangents: Sequence[Value], *_: Any, body: Graph) -> Sequence[Value]:
    return tangents[: len(body.outputs)]


def _barrier(x: Value, after: Value) -> Value:
    return x


# Returns its first operand as a new node, so that what follows is not merged with the forward
# sweep. The second, a scalar, only makes it wait.
barrier = Elementwise(
    _barrier, lambda x, after, out: (1, None), resolve=lambda x, after: (x, after, x), builtin=False
)


@barrier.define_batch
def _barrier_batch(operands: Sequence[Value], batched: Sequence[bool]) -> Value:
    x, after = operands
    behind = barrier(x, after[0] if batched[1] else after)
    return behind if batched[0] else np.broadcast_to(behind, (*after.shape, *x.shape))


def without_markers(graph: Graph) -> Graph:
    """A graph that will not be differentiated again, with no step spent on markers."""

    def visit(node: Node, operands: list[Value]) -> Value:
        return tuple(operands) if node.primitive is marker else reapply(node, operands)

    if not any(node.primitive is marker for node, _ in all_nodes(graph)):
        return graph
    return graph.rebuilt(throughout(visit))
