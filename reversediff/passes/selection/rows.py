"""Gathering before computing, where a gather would drop most of what was computed.

    tanh(points @ m)[rows]       becomes       tanh(points[rows] @ m)

This comes before differentiation, so every derivative skips those rows too.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from reversediff.graph.nodes import Graph, Node, reapply, trace, unwrapped
from reversediff.passes.rewrites.core import (
    MULTIPLY,
    broadcast,
    layout_of,
    reshaped,
    unbroadcast,
    viewed,
)
from reversediff.passes.selection.elements import Choice, Selector, work_of
from reversediff.passes.simplify import simplify
from reversediff.primitives.core import INDEX, PRIMITIVES, Array, Shape, Value
from reversediff.primitives.guards import checked_index
from reversediff.primitives.layout import Layout, c_strides, narrowed
from reversediff.primitives.movement import gather, window

# A gather counts if its base has this many elements, and it keeps at most this share of them.
_FEWEST_ELEMENTS, _MOST_KEPT = 256, 0.5

# The share of the graph's work that may be left.
_MOST_WORK = 0.85


def with_rows_selected_first(graph: Graph) -> Graph:
    """Without this, the benchmark `MatchedVertices` takes several times as long."""
    gathers = set(filter(_drops_most, graph.nodes))
    if not gathers or not (dropped := _feeding_only(graph, gathers)):
        return graph

    def outputs(*inputs: Value) -> list[Value]:
        values: dict[Node, Value] = dict(zip(graph.inputs, inputs, strict=True))
        selector = Selector(graph, values, dropped.__contains__)

        def visit(node: Node, operands: list[Value]) -> Value:
            values.update(zip(node.operands, operands, strict=True))
            if node not in gathers or node.operands[0] not in dropped:
                return reapply(node, operands)
            if (choice := _choice_of(operands[1], node.operands[0].shape)) is None:
                return reapply(node, operands)
            return broadcast(selector.take(node.operands[0], choice), node.shape)

        return graph(*inputs, visit=visit)

    found = simplify(trace(outputs, graph.input_specs))
    return found if work_of(found) < _MOST_WORK * work_of(graph) else graph


def _drops_most(node: Node) -> bool:
    if node.primitive is not gather:
        return False
    size = node.operands[0].size
    return size >= _FEWEST_ELEMENTS and 0 < node.size <= _MOST_KEPT * size


def _feeding_only(graph: Graph, gathers: Collection[Node]) -> set[Node]:
    """The computed nodes that nothing needs but by way of the bases of these gathers."""
    found: set[Node] = set()
    kept = {*graph.outputs, *graph.effects}
    for node in reversed(graph.nodes):
        is_unneeded = all(
            user.operands[1] is not node if user in gathers else user in found
            for user in graph.users[node]
        )
        if is_unneeded and node not in kept and not node.is_constant:
            found.add(node)
    return found


def _choice_of(positions: Value, base: Shape) -> Choice | None:
    """Positions as a choice, if they are evenly spaced but for an index along one axis."""
    if type(positions) is not Node:
        return _known_choice(np.asarray(positions), base)
    if (parts := _parts_of(positions)) is None or len(parts.indices) != 1:
        return None
    ((index, length, step),) = parts.indices
    if (even := Layout.fitting(np.broadcast_to(parts.known, positions.shape))) is None:
        return None
    view = Layout(even.offset, (length, *even.shape), (step, *even.strides))
    low, high = view.bounds()
    index = reshaped(index, (1,) * (positions.ndim - index.ndim) + index.shape)
    return Choice(view, index) if low >= 0 and high < np.prod(base) else None


def _known_choice(positions: Array, base: Shape) -> Choice | None:
    # NumPy 2.4 unravels a long array wrongly if its last axis has length one.
    places = [at.reshape(positions.shape) for at in np.unravel_index(positions.ravel(), base)]
    uneven = [axis for axis, at in enumerate(places) if Layout.fitting(at) is None]
    if len(uneven) != 1:
        return None
    index, step = places[uneven[0]], c_strides(base)[uneven[0]]
    even = Layout.fitting(positions - step * index)
    assert even is not None
    index = narrowed(index)
    return Choice(Layout(even.offset, (base[uneven[0]], *even.shape), (step, *even.strides)), index)


class _Parts(NamedTuple):
    """Positions as known numbers plus multiples of indices, each with its bound and its step."""

    known: Value
    indices: list[tuple[Value, int, int]]


def _parts_of(positions: Value) -> _Parts | None:
    if type(positions := unwrapped(positions)) is not Node:
        return _Parts(positions, [])
    primitive = positions.primitive
    if primitive is checked_index:
        return _Parts(INDEX.type(0), [(positions, positions.params["length"], 1)])
    if positions.dtype != INDEX or primitive not in (window, MULTIPLY, PRIMITIVES["add"]):
        return None
    first, second = map(_parts_of, positions.operands)
    if first is None or second is None:
        return None
    if primitive is PRIMITIVES["add"]:
        return _Parts(first.known + second.known, first.indices + second.indices)
    if second.indices or second.known.shape:
        return None
    if primitive is MULTIPLY:
        scaled = [(index, n, step * int(second.known)) for index, n, step in first.indices]
        return _Parts(first.known * second.known, scaled)
    if (found := layout_of(positions)) is None:
        return None
    base, layout = found

    def seen(value: Value) -> Value:
        return unbroadcast(viewed(broadcast(value, base.shape), layout))

    return _Parts(seen(first.known), [(seen(index), n, step) for index, n, step in first.indices])
