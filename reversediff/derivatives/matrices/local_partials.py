"""Forward mode for many rows at once, each with respect to just the few inputs that it reads.

A group of rows is followed back through the graph, to find which elements of each node it needs.
A derivative is then a few *slots*, each of which names one input element for each row:

    y = w * sin(x[g])       slot        partial
                            x at g      w * cos(x[g])
                            w in order  sin(x[g])

This is the chain rule as a coloured sweep applies it, without the directions that are zero.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from reversediff.derivatives.matrices.index_sets import Ints
from reversediff.graph.nodes import Node
from reversediff.primitives.core import PRIMITIVES, Array, Shape, Traced, Value, compact
from reversediff.primitives.elementwise import Elementwise, as_dtype, scale, silence, where
from reversediff.primitives.layout import Layout, c_strides, narrowed
from reversediff.primitives.linalg.basic import matmul
from reversediff.primitives.movement import (
    add_window,
    gather,
    pack,
    scatter,
    scatter_add,
    take_positions,
    window,
    write_window,
)
from reversediff.primitives.reductions import reduce_sum

_PRODUCTS = (PRIMITIVES["multiply"], scale)
_UPDATES = (write_window, add_window, scatter, scatter_add)

# Each term of a sum, and each partial, has code of its own.
_MOST_TERMS, _MOST_PARTIALS = 12, 2000

# Rows that share a value along an axis this short are taken apart, so that it is found once.
_SHORT_AXIS = 4

# Each node on the way back takes up to five of Python's frames.
_DEEPEST = 80


class Unsuited(Exception):
    """Coloured sweeps would do better."""


class Unlike(Exception):
    """The rows of a group go different ways. Those with equal `labels` belong together."""

    def __init__(self, labels: Array) -> None:
        self.labels = labels


class Places:
    """A flat position for each row of a group, with a length of one along axes where it repeats.

    Equal ones are one object.
    """

    def __init__(self, positions: Ints) -> None:
        self.positions = positions

    @cached_property
    def distinct(self) -> tuple[Ints, Ints]:
        """The positions without repeats, and which of those each one is."""
        is_used = np.bincount(self.positions.ravel()) > 0
        return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[self.positions]


class Partial(NamedTuple):
    """A partial for each row, and the rows in whose pattern it is. In the others it is zero."""

    value: Value
    present: Array | np.bool


Slot: TypeAlias = tuple[Node, Places]
Partials: TypeAlias = dict[Slot, Partial]


def has_local_rule(node: Node) -> bool:
    """Whether each element of a node comes from a few elements that are known beforehand."""
    primitive = node.primitive
    if isinstance(primitive, Elementwise):
        is_ours = primitive.is_builtin or bool(primitive.library)
        return is_ours and primitive.jvp is not None and primitive is not silence
    if primitive in (window, gather, *_UPDATES):
        return node.operands[1].is_constant
    if primitive is reduce_sum:
        return node.operands[0].size <= _MOST_TERMS * node.size
    return primitive is pack or (primitive is matmul and node.operands[0].shape[-1] <= _MOST_TERMS)


class LocalPartials:
    """The partials of a graph's nodes, written as further nodes beside their `values`.

    The slots that are present are exactly the pattern that `sparsity` finds.

    Args:
        moving: The differentiated `inputs`, and the nodes that their derivatives reach.
        budget: How many positions may be followed, and how many partials computed.
    """

    def __init__(
        self, values: dict[Node, Value], inputs: set[Node], moving: set[Node], budget: int
    ) -> None:
        self._values = values
        self._inputs = inputs
        self._moving = moving
        self._budget = budget
        self._followed = self._computed = self._steps = self._depth = 0
        self._places: dict[tuple[Shape, bytes], Places] = {}
        self._found: dict[tuple[Node, Places], Partials] = {}
        self._pieces: dict[tuple[Node, Places], Value] = {}
        self._writers: dict[Node, Ints] = {}
        self._moves: dict[tuple[Places, Layout], Places] = {}

    def places(self, positions: Ints) -> Places:
        positions = narrowed(np.asarray(positions, np.int64))
        positions = positions.reshape(()) if positions.size == 1 else positions
        return self._places.setdefault((positions.shape, positions.tobytes()), Places(positions))

    def of(self, node: Node, at: Places) -> Partials:
        """The partials of these elements of a node."""
        if node not in self._moving:
            return {}
        if (node, at) not in self._found:
            self._followed += at.positions.size
            if self._followed > self._budget or self._depth > _DEEPEST:
                raise Unsuited
            if len(self._found) > _MOST_PARTIALS:
                raise Unsuited
            self._depth += 1
            try:
                self._found[node, at] = self._through(node, at)
            finally:
                self._depth -= 1
        return self._found[node, at]

    def _through(self, node: Node, at: Places) -> Partials:
        primitive, operands = node.primitive, node.operands
        if node in self._inputs:
            return {(node, at): Partial(node.dtype.type(1), np.True_)}
        if primitive is window:
            layout = Layout(int(self._values[operands[1]]), node.shape, node.params["strides"])
            return self.of(operands[0], self._moved(at, layout))
        if primitive is gather:
            return self.of(operands[0], self.places(self._values[operands[1]].take(at.positions)))
        if 2 * node.size <= at.positions.size:
            return self._shared(node, at)
        if primitive is pack:
            starts = np.cumsum([0, *(part.size for part in operands)])
            which = _alike(np.searchsorted(starts, at.positions, "right") - 1)
            return self.of(operands[which], self.places(at.positions - starts[which]))
        if primitive in _UPDATES:
            return self._updated(node, at)
        if primitive is reduce_sum:
            return self._total(node, self._summands(node, at))
        if primitive is matmul:
            return self._total(node, self._products(node, at))
        self._require_unshared(node, at)
        spread = [Layout.contiguous(x.shape).broadcast(node.shape) for x in operands]
        return self._elementwise(node, at, [self._moved(at, layout) for layout in spread])

    def _moved(self, at: Places, layout: Layout) -> Places:
        """Where these elements of a view lie in its base."""
        if layout.is_contiguous and not layout.offset:
            return at
        if (at, layout) not in self._moves:
            positions = np.full(at.positions.shape, layout.offset)
            for axis, stride in enumerate(layout.strides):
                if stride and layout.shape[axis] > 1:
                    positions += stride * _coordinate(at, layout.shape, axis)
            self._moves[at, layout] = self.places(positions)
        return self._moves[at, layout]

    def _piece(self, node: Node, at: Places) -> Value:
        if (node, at) not in self._pieces:
            self._pieces[node, at] = take_positions(self._values[node], at.positions)
        return self._pieces[node, at]

    def _require_unshared(self, node: Node, at: Places) -> None:
        shapes = [(1,) * (node.ndim - x.ndim) + x.shape for x in node.operands if x in self._moving]
        for axis, length in enumerate(node.shape):
            if 1 < length <= _SHORT_AXIS and any(shape[axis] == 1 for shape in shapes):
                _alike(_coordinate(at, node.shape, axis))

    def _shared(self, node: Node, at: Places) -> Partials:
        """Elements that many rows read are differentiated once, and their partials gathered."""
        distinct, which = at.distinct

        def spread(value: Value) -> Value:
            return gather(value, which) if value.shape else value

        try:
            found = self.of(node, self.places(distinct))
        except Unlike as unlike:
            raise Unlike(spread(unlike.labels)) from None
        return {
            (x, self.places(spread(columns.positions))): Partial(spread(value), spread(present))
            for (x, columns), (value, present) in found.items()
        }

    def _elementwise(self, node: Node, at: Places, places: list[Places]) -> Partials:
        primitive, pairs = node.primitive, list(zip(node.operands, places, strict=True))
        assert primitive.jvp is not None
        operands = [self._piece(*pair) for pair in pairs]
        found = [{} if primitive is where and not k else self.of(*x) for k, x in enumerate(pairs)]
        if primitive in _PRODUCTS:
            found = [_times(found[0], operands[1]), _times(found[1], operands[0])]
        elif primitive is where and not isinstance(condition := operands[0], Traced):
            found = [{}, _times(found[1], condition), _times(found[2], condition == 0)]
        rule = partial(primitive.jvp, **node.params)
        return self._chained(node, found, lambda t: rule(t, self._piece(node, at), operands))

    def _summands(self, node: Node, at: Places) -> Iterator[Partials]:
        (x,), axes = node.operands, node.params["axes"]
        whole = Layout.contiguous(x.shape)
        kept = whole.transposed([axis for axis in range(x.ndim) if axis not in axes])
        for offset in whole.transposed(axes).positions().ravel().tolist():
            yield self.of(x, self._moved(at, kept._replace(offset=offset)))

    def _products(self, node: Node, at: Places) -> Iterator[Partials]:
        a, b = node.operands
        for axis, shared in (node.ndim - 1, a), (node.ndim - 2, b):
            if node.shape[axis] <= _SHORT_AXIS and shared in self._moving:
                _alike(_coordinate(at, node.shape, axis))
        for k in range(a.shape[-1]):
            column = Layout(k, (*a.shape[:-1], 1), c_strides(a.shape))
            row = Layout(k * b.shape[-1], (*b.shape[:-2], 1, b.shape[-1]), c_strides(b.shape))
            left, right = (self._moved(at, part.broadcast(node.shape)) for part in (column, row))
            for own, other in ((a, left), (b, right)), ((b, right), (a, left)):
                factor = self._piece(*other)
                found = _times(self.of(*own), factor)
                yield self._chained(node, [found], partial(_scaled, factor))

    def _updated(self, node: Node, at: Places) -> Partials:
        base, place, values = node.operands
        adds = node.primitive in (add_window, scatter_add)
        if node not in self._writers:
            self._followed += node.size
            targets = self._values[place]
            if node.params:
                targets = Layout(int(targets), values.shape, node.params["strides"]).positions()
            writers = self._writers[node] = np.full(node.size, -1)
            writers.put(targets, np.arange(values.size))
            if adds and np.count_nonzero(writers >= 0) < values.size:
                raise Unsuited
        sources = self._writers[node].take(at.positions)
        if not _alike(sources >= 0):
            return self.of(base, at)
        written = self.of(values, self.places(sources))
        return self._total(node, [self.of(base, at), written]) if adds else written

    def _total(self, node: Node, terms: Iterable[Partials]) -> Partials:
        def added(tangents: list[Value]) -> Value:
            first, *rest = (t for t in tangents if t is not None)
            return sum(rest, first)

        return self._chained(node, list(terms), added)

    def _chained(
        self, node: Node, operands: list[Partials], rule: Callable[[list[Value]], Value]
    ) -> Partials:
        """Apply a forward rule to one slot at a time."""
        result: Partials = {}
        for slot in dict.fromkeys(slot for found in operands for slot in found):
            tangent = rule([found[slot].value if slot in found else None for found in operands])
            if tangent is None:
                tangent = node.dtype.type(0)
            elif type(tangent) is Node:
                self._steps += 1
                self._computed += tangent.size
            else:
                core = compact(np.asarray(tangent))
                tangent = core.flat[0] if core.size == 1 else core
            present: Value = np.False_
            for found in operands:
                present = present | found[slot].present if slot in found else present
            result[slot] = Partial(as_dtype(tangent, node.dtype), _condensed(present))
        if self._steps > _MOST_PARTIALS or self._computed > self._budget:
            raise Unsuited
        return result


def _coordinate(at: Places, shape: Shape, axis: int) -> Value:
    positions: Value = at.positions // c_strides(shape)[axis]
    return positions - positions // shape[axis] * shape[axis] if axis else positions


def _alike(labels: Value) -> int:
    """The label that all the rows must share."""
    if labels.min() != labels.max():
        raise Unlike(labels)
    return int(labels.min())


def _condensed(present: Value) -> Value:
    return np.True_ if present.all() else present


def _times(found: Partials, factor: Value) -> Partials:
    """A constant factor takes an entry out of the pattern wherever it is zero."""
    if isinstance(factor, Traced) or not found or (kept := factor != 0).all():
        return found
    narrowed = {slot: Partial(value, present & kept) for slot, (value, present) in found.items()}
    return {slot: own for slot, own in narrowed.items() if own.present.any()}


def _scaled(factor: Value, tangents: list[Value]) -> Value:
    return scale(tangents[0], factor)
