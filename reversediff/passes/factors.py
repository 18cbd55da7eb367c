"""Taking the constant factors of a derivative out of its large arrays.

The chain rule leaves a constant in most partials. Each is held aside, and the product of them all
is applied where it is cheapest. A sum also gives up a last factor that all its terms share:

    sum(-(0.5 * g) * (2 * z) * w, axis=0)    ->    -w * sum(g * z, axis=0)

Other factors stay in their order, since another order might leave the range of the floats.
Without this, the benchmark `mixture` takes 1.2 times as long.
"""

from typing import NamedTuple

from reversediff.graph.checkpoints import barrier
from reversediff.graph.loops import all_nodes
from reversediff.graph.nodes import Graph, Node, reapply, trace, unwrapped
from reversediff.passes.rewrites.core import MULTIPLY, apply, reshaped
from reversediff.primitives.core import FLOAT, PRIMITIVES, Shape, Value
from reversediff.primitives.elementwise import Elementwise
from reversediff.primitives.movement import window
from reversediff.primitives.reductions import reduce_sum

_ADD, _SUBTRACT, _NEGATIVE = (PRIMITIVES[name] for name in ("add", "subtract", "negative"))

_FEWEST_ELEMENTS = 256
_MOST_WORK = 0.95

# Holding aside a constant of this size narrows the range of the floats by next to nothing.
_LARGEST_FACTOR = 2.0**12


class _Scaled(NamedTuple):
    factor: float
    rest: Value


def with_factors_outside(graph: Graph, exact: set[Node]) -> Graph:
    """The graph, but for the rounding of the nodes that are not `exact`."""
    # A checkpoint's second copy must match its first, and cannot be told from the derivative.
    if any(node.primitive is barrier for node in graph.nodes):
        return graph
    movable = {
        node
        for node in graph.nodes
        if node.primitive in (MULTIPLY, _ADD, _SUBTRACT, _NEGATIVE, window, reduce_sum)
        and node not in exact
        and node.dtype == node.operands[0].dtype == FLOAT
        and max(x.size for x in (node, *node.operands)) >= _FEWEST_ELEMENTS
    }

    def visit(node: Node, operands: list[Value]) -> Value:
        found = _held_aside(node, list(map(_scaled, operands))) if node in movable else None
        if found is None or not 1 / _LARGEST_FACTOR <= abs(found.factor) <= _LARGEST_FACTOR:
            return reapply(node, list(map(_whole, operands)))
        return found

    if not movable:
        return graph
    moved = trace(lambda *x: list(map(_whole, graph(*x, visit=visit))), graph.input_specs)
    return moved if _work(moved) <= _MOST_WORK * _work(graph) else graph


def _scaled(value: Value) -> _Scaled:
    return value if type(value) is _Scaled else _Scaled(1, value)


def _whole(value: Value) -> Value:
    if type(value) is not _Scaled:
        return value
    return apply(MULTIPLY, FLOAT.type(value.factor), value.rest)


def _held_aside(node: Node, operands: list[_Scaled]) -> _Scaled | None:
    (factor, first), (other, last), primitive = operands[0], operands[-1], node.primitive
    if primitive is _NEGATIVE:
        return _Scaled(-factor, first)
    if primitive is window:
        return _Scaled(factor, reapply(node, [first, last]))
    if primitive is reduce_sum:
        return _Scaled(factor, _summed(first, node.params["axes"]))
    if last.dtype != FLOAT:
        return None
    if primitive is MULTIPLY:
        for constant, rest in (first, last), (last, first):
            if type(constant) is not Node and not constant.shape:
                return _Scaled(factor * other * float(constant), rest)
        return _Scaled(factor * other, first * last)
    if abs(factor) != abs(other):
        return None
    return _Scaled(
        factor, first + last if (factor == other) == (primitive is _ADD) else first - last
    )


def _summed(terms: Value, axes: Shape) -> Value:
    if type(terms) is Node and terms.primitive is MULTIPLY:
        for shared, rest in terms.operands, terms.operands[::-1]:
            lengths = (1,) * (terms.ndim - shared.ndim) + shared.shape
            if rest.spec == terms.spec and all(lengths[axis] == 1 for axis in axes):
                kept = tuple(n for axis, n in enumerate(lengths) if axis not in axes)
                return reshaped(unwrapped(shared), kept) * reduce_sum(rest, axes=axes)
    return reduce_sum(terms, axes=axes)


def _work(graph: Graph) -> float:
    return sum(
        repeats * max(x.size for x in (node, *node.operands))
        for node, repeats in all_nodes(graph)
        if isinstance(node.primitive, Elementwise) or node.primitive is reduce_sum
    )
