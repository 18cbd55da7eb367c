"""Failing a guard where a step turns on the last bits of an elementary function.

Elsewhere, such a function is neither NumPy's nor this C library's. That shows when the true result
lies exactly on an edge, as in `floor(exp(log(7)))` or `log10(x) >= 3` at 1000. So its doubt is
followed through plain arithmetic, as far as a rounding to whole numbers or a fixed threshold.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from reversediff.graph.nodes import Graph, Node, reapply, throughout
from reversediff.passes.rounding import COMPARISONS
from reversediff.primitives.core import PRIMITIVES, Value, is_float, primitives_named
from reversediff.primitives.elementwise import convert
from reversediff.primitives.guards import guard
from reversediff.primitives.libm import Libm
from reversediff.primitives.movement import gather, window
from reversediff.primitives.numpy_loops import NumPyLoop

# How many roundings from an edge a value must be. An exponential magnifies its operand's.
_MARGIN = 16


_ARITHMETIC = primitives_named(
    "add subtract multiply divide negative absolute square sqrt reciprocal"
)
_WHOLE = primitives_named("floor ceil trunc")
_QUOTIENTS = primitives_named("floor_divide remainder fmod")


def with_edges_guarded(graph: Graph) -> Graph:
    """Its rounding must have been chosen, which picks out the functions that lead to steps."""
    # With each value, which keeps its id from being reused: where its last bits are in doubt.
    doubts: dict[int, tuple[Value, Value]] = {}

    def visit(node: Node, operands: list[Value]) -> Value:
        primitive, out = node.primitive, reapply(node, operands)
        masks = [doubts[id(x)][1] for x in operands if id(x) in doubts]
        if masks and (near := _near_edge(node, operands)) is not None:
            guard(reduce(np.logical_or, masks) & near, expected=False)
            return out
        if isinstance(primitive, NumPyLoop | Libm):
            # Every library has `exp(0)`, `log(1)` and the like exactly.
            is_plain = reduce(np.logical_or, [(x == 0) | (x == 1) for x in operands])
            masks.append(~is_plain)
        elif masks and primitive in (window, gather):
            masks = [primitive(masks[0], *operands[1:], **node.params)]
        elif primitive not in _ARITHMETIC:
            return out
        if masks and type(out) is Node:
            doubts[id(out)] = out, np.broadcast_to(reduce(np.logical_or, masks), out.shape)
        return out

    return graph.rebuilt(throughout(visit))


def _near_edge(node: Node, operands: Sequence[Value]) -> Value:
    """Where the node's result is about to jump, or None if it is no such step."""
    primitive, x = node.primitive, operands[0]
    if primitive in COMPARISONS and any(type(side) is not Node for side in operands):
        x, edge = sorted(operands, key=lambda side: type(side) is not Node)
    elif primitive in _WHOLE or (primitive is convert and node.dtype.kind in "iu"):
        edge = np.rint(x)
    elif primitive is PRIMITIVES["rint"]:
        edge = np.floor(x) + 0.5
    elif primitive in _QUOTIENTS and is_float(x):
        edge = np.rint(x / operands[1]) * operands[1]
    else:
        return None
    return abs(x - edge) < _MARGIN * np.finfo(x.dtype).eps * abs(x)
