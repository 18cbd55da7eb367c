"""The two nodes by which a graph recomputes a block in its reverse sweep.

A checkpointed block is inlined like any other code, and its results then pass through a `marker`.
Reverse mode stops at the marker, whose rule applies the block again to inputs that have passed a
`barrier`. Nothing inside the first copy is then needed later, so nothing there is stored.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from reversediff.graph.loops import Loop, all_nodes, scan
from reversediff.graph.nodes import Graph, Node, reapply, throughout, trace
from reversediff.primitives.composite import Composite
from reversediff.primitives.core import Primitive, Spec, Value, spec_of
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


def in_segments(loop: Loop, specs: Sequence[Spec]) -> Graph:
    """A loop as one over checkpointed segments, so that its reverse sweep stores far less.

    27 steps become 5 segments of 5 steps, and then 2 more. The forward sweep keeps the state at
    the start of each segment, and the reverse sweep keeps the steps of one segment at a time.
    """
    size = math.isqrt(loop.length)
    count, rest = divmod(loop.length, size)
    # The steps that are left over run last, in either direction.
    split = rest if loop.reverse else count * size
    main, last = (slice(split), slice(split, None))[:: -1 if loop.reverse else 1]

    def whole(*operands: Value) -> list[Value]:
        first, sequences, captured = loop.split_inputs(operands)

        def segment(state: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
            inputs = [*state, *rows, *captured]
            body = trace(lambda *x: replace(loop, length=size).run(x), list(map(spec_of, inputs)))
            return loop.split_outputs(marker(*body(*inputs), *inputs, body=body))

        grouped = [x[main].reshape(count, size, *x.shape[1:]) for x in sequences]
        state, stacks = scan(segment, first, grouped, count, reverse=loop.reverse)
        stacks = [x.reshape(count * size, *x.shape[2:]) for x in stacks]
        if rest:
            inputs = [*state, *(x[last] for x in sequences), *captured]
            state, more = loop.split_outputs(replace(loop, length=rest).run(inputs))
            pairs = zip(stacks, more, strict=True)
            stacks = [np.concatenate(pair[:: -1 if loop.reverse else 1]) for pair in pairs]
        return [*state, *stacks]

    return trace(whole, specs)


def without_markers(graph: Graph) -> Graph:
    """A graph that will not be differentiated again, without the nodes that only guide that.

    A marker is dropped, and a Composite gives way to its formula.
    """

    def visit(node: Node, operands: list[Value]) -> Value:
        if isinstance(node.primitive, Composite):
            return node.primitive.expand(*operands)
        if node.primitive.is_marker:
            return operands[0]
        return tuple(operands) if node.primitive is marker else reapply(node, operands)

    primitives = (node.primitive for node, _ in all_nodes(graph))
    if not any(x is marker or x.is_marker or isinstance(x, Composite) for x in primitives):
        return graph
    with np.errstate(all="ignore"):
        # A formula may use other Composites.
        return without_markers(graph.rebuilt(throughout(visit)))
