"""Holding a root still where its slope is infinite, so that it passes on no derivative.

A zero in the chain rule is not always a factor. On the diagonal of `sqrt(aa + bb - 2 * ab)` it is a
difference, which reverse mode meets after the infinite slope, as `inf + inf - inf`. That diagonal
is also zero only to rounding. So a root is held wherever its operand is within its own rounding
error of the pole. That is right if the operand stays there for every input nearby. Otherwise it is
put right by a limit, as at any other pole.
"""

from collections.abc import Sequence

import numpy as np

from reversediff.graph.nodes import INPUT, Graph, Node, reapply, throughout, unwrapped
from reversediff.primitives.core import (
    BOOL,
    PRIMITIVES,
    Primitive,
    Value,
    is_float,
    primitives_named,
)
from reversediff.primitives.elementwise import Elementwise, stop_gradient, where
from reversediff.primitives.movement import gather, window

# For each root, the size of operand at which its slope is infinite, and a harmless operand.
_ROOTS = {
    **dict.fromkeys(primitives_named("sqrt cbrt power"), (0, 1)),
    **dict.fromkeys(primitives_named("arcsin arccos"), (1, 0)),
    PRIMITIVES["arccosh"]: (1, 2),
}

_SUMS, _SIGNS = primitives_named("add subtract"), primitives_named("negative absolute")
_EXTREMA = primitives_named("maximum minimum fmax fmin")

# How many steps back a rounding error is followed.
_DEPTH = 6


def _held(mask: Value) -> Value:
    return mask


# Marks the elements of a root that are held, so that they can be counted.
held = Elementwise(_held, resolve=lambda mask: (BOOL, BOOL), builtin=False)


def with_roots_held(graph: Graph) -> Graph:
    """A graph with the same values, whose roots have no derivative at their poles."""

    def visit(node: Node, operands: list[Value]) -> Value:
        out = reapply(node, operands)
        if node.primitive not in _ROOTS or (mask := _at_pole(node.primitive, operands)) is None:
            return out
        harmless = where(mask := held(mask), out.dtype.type(_ROOTS[node.primitive][1]), operands[0])
        return where(mask, stop_gradient(out), reapply(node, [harmless, *operands[1:]]))

    with np.errstate(all="ignore"):
        return graph.rebuilt(throughout(visit))


def _at_pole(primitive: Primitive, operands: Sequence[Value]) -> Value:
    """Where a root is at its pole, or None if it has none that a derivative passes through."""
    x = unwrapped(operands[0])
    exponents = map(unwrapped, operands[1:] if primitive is PRIMITIVES["power"] else ())
    fractions = [(y > 0) & (y != np.floor(y)) for y in exponents]
    if type(x) is not Node or not is_float(x):
        return None
    if any(type(fraction) is not Node and not fraction.any() for fraction in fractions):
        return None
    pole = _ROOTS[primitive][0]
    distance, error = abs(abs(x) - pole), 4 * np.finfo(x.dtype).eps * (_size(x, _DEPTH) + pole)
    is_near = distance == 0 if _is_given(x) else (distance == 0) | (distance < error)
    return is_near & fractions[0] if fractions else is_near


def _is_given(x: Node) -> bool:
    """An input has no rounding error."""
    while x.primitive in (window, gather):
        x = x.operands[0]
    return x.primitive is INPUT and not x.depth


def _size(x: Value, depth: int) -> Value:
    """What the rounding error of `x` is in proportion to: the size of the terms that made it."""
    if type(x) is not Node or not depth or not is_float(x):
        return abs(x)
    primitive, operands = x.primitive, x.operands

    def size(position: int) -> Value:
        return _size(operands[position], depth - 1)

    if primitive in _SUMS:
        return size(0) + size(1)
    if primitive in _SIGNS:
        return size(0)
    if primitive in _EXTREMA:
        return where(operands[0] == x, size(0), size(1))
    if primitive is where:
        return where(operands[0], size(1), size(2))
    if primitive is PRIMITIVES["multiply"]:
        return np.maximum(size(0) * abs(operands[1]), abs(operands[0]) * size(1))
    if primitive is PRIMITIVES["divide"]:
        return size(0) / abs(operands[1])
    return reapply(x, [size(0), *operands[1:]]) if primitive in (window, gather) else abs(x)
