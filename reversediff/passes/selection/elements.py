"""Some elements of a node, computed from only those that they need of its operands.

    exp(a[:, None] - b)[i, chosen[i]]       becomes       exp(a[i] - b[chosen[i]])

The elements are given as a *choice*: a view of the node with one more axis in front, along which
an index picks. So a choice from a result becomes one from an operand as any view of a view does.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from reversediff.graph.loops import all_nodes
from reversediff.graph.nodes import Graph, Node, builder
from reversediff.passes.rewrites.core import MULTIPLY, apply, broadcast, reshaped, viewed
from reversediff.passes.rounding import Flow, is_exact, is_step
from reversediff.primitives.core import INDEX, PRIMITIVES, Shape, Update, Value
from reversediff.primitives.elementwise import Elementwise
from reversediff.primitives.layout import Layout, c_strides
from reversediff.primitives.linalg.basic import matmul
from reversediff.primitives.movement import gather, pack, window
from reversediff.primitives.reductions import Reduction

_ADD = PRIMITIVES["add"]

# The search recurses, and a stencil asks for ever more choices from each node further back.
_DEEPEST, _MOST_CHOICES = 64, 16

# A join is taken apart along an axis of at most this length.
_MOST_JOINED = 8

# What a gathered or scattered element is worth, in elementwise steps.
_MOVING = 2


class Choice(NamedTuple):
    """The elements `view[index[at], *at]`, for each place `at` in `shape`.

    Attributes:
        index: Integers with the axes of `shape`, of length one wherever they do not vary.
    """

    view: Layout
    index: Value

    @property
    def shape(self) -> Shape:
        """Its axes, of length one wherever the same element would only repeat."""
        step, *strides = self.view.strides
        axes = zip(self.view.shape[1:], strides, self.index.shape, strict=True)
        return tuple(n if stride or (step and varying > 1) else 1 for n, stride, varying in axes)

    def through(self, inner: Layout) -> "Choice | None":
        view = self.view.through(inner)
        return view and self._replace(view=view)

    def extended(self, lengths: Shape, strides: Shape) -> "Choice":
        """With further axes at the end."""
        offset, shape, own = self.view
        index = reshaped(self.index, self.index.shape + (1,) * len(lengths))
        return Choice(Layout(offset, shape + lengths, own + strides), index)

    def positions(self) -> Value:
        """Each even step is added apart, so that an executor can see a row as a run."""
        offset, _, (step, *strides) = self.view
        found = apply(_ADD, apply(MULTIPLY, self.index, INDEX.type(step)), INDEX.type(offset))
        for axis, (length, stride) in enumerate(zip(self.shape, strides, strict=True)):
            if stride and length > 1:
                steps = (stride * np.arange(length)).reshape(-1, *[1] * (len(strides) - axis - 1))
                found = apply(_ADD, found, steps)
        return found

    def of(self, value: Value) -> Value:
        if self.view.strides[0]:
            return apply(gather, value, self.positions())
        return viewed(value, Layout(self.view.offset, self.shape, self.view.strides[1:]))


class Selector:
    """Takes choices from the nodes of a graph while that graph is being rebuilt.

    Args:
        values: What each node so far has become.
        may_enter: Whether a node may be computed anew, rather than chosen from.
    """

    def __init__(
        self, graph: Graph, values: Mapping[Node, Value], may_enter: Callable[[Node], bool]
    ) -> None:
        flow = Flow(graph)
        self._values, self._may_enter = values, may_enter
        # What feeds a comparison must keep its bits.
        self._fragile = flow.upstream(filter(is_step, flow.nodes))
        self._known: dict[tuple[Node, Layout, int], tuple[Value, Value]] = {}
        self._choices: Counter[Node] = Counter()

    def take(self, node: Node, choice: Choice, depth: int = 0) -> Value:
        """The chosen elements, in a shape that broadcasts to that of the choice."""
        value = self._values[node]
        if not node.shape:
            return value
        if (key := (node, choice.view, id(choice.index))) not in self._known:
            self._choices[node] += 1
            is_open = depth < _DEEPEST and self._choices[node] <= _MOST_CHOICES
            found = self._anew(node, choice, depth + 1) if is_open else None
            # The index is kept so that its identity stays its own.
            self._known[key] = choice.of(value) if found is None else found, choice.index
        return self._known[key][0]

    def take_broadcast(self, node: Node, shape: Shape, choice: Choice, depth: int = 0) -> Value:
        """As `take`, from the node stretched to `shape`. None if no view of it is that choice."""
        inner = choice.through(Layout.contiguous(node.shape).broadcast(shape))
        return None if inner is None else self.take(node, inner, depth)

    def _anew(self, node: Node, choice: Choice, depth: int) -> Value:
        primitive = node.primitive
        if primitive is window and node.operands[1].is_constant:
            offset = int(node.operands[1].params["value"])
            inner = choice.through(Layout(offset, node.shape, node.params["strides"]))
            return None if inner is None else self.take(node.operands[0], inner, depth)
        if not (choice.view.strides[0] and self._is_worth_entering(node, choice)):
            return None
        if isinstance(primitive, Elementwise):
            parts = [self.take_broadcast(x, node.shape, choice, depth) for x in node.operands]
            return None if any(part is None for part in parts) else _like(node, parts)
        if isinstance(primitive, Reduction):
            return self._reduction(node, choice, depth)
        if primitive is matmul:
            return self._product(node, choice, depth)
        return self._join(node, choice, depth) if primitive is pack else None

    def _is_worth_entering(self, node: Node, choice: Choice) -> bool:
        primitive = node.primitive
        is_plain = (primitive.is_builtin or bool(primitive.library)) and not primitive.raises
        is_safe = node not in self._fragile or primitive is pack or is_exact(node)
        is_full = all(not x.has_several_results and x.size for x in node.operands)
        is_fewer = is_full and math.prod(choice.shape) < node.size
        return is_plain and is_safe and is_fewer and self._may_enter(node)

    def _along(
        self, x: Node, outer: Layout, axes: Shape, choice: Choice, depth: int
    ) -> Value | None:
        """The choice from the view `outer` of `x`, with all of these axes of `x` at the end."""
        if (inner := choice.through(outer)) is None:
            return None
        lengths = tuple(x.shape[axis] for axis in axes)
        inner = inner.extended(lengths, tuple(c_strides(x.shape)[axis] for axis in axes))
        return broadcast(self.take(x, inner, depth), inner.shape)

    def _reduction(self, node: Node, choice: Choice, depth: int) -> Value:
        (x,), axes = node.operands, node.params["axes"]
        kept = Layout.contiguous(x.shape).transposed([k for k in range(x.ndim) if k not in axes])
        if (terms := self._along(x, kept, axes, choice, depth)) is None:
            return None
        return _like(node, [terms], axes=tuple(range(terms.ndim - len(axes), terms.ndim)))

    def _product(self, node: Node, choice: Choice, depth: int) -> Value:
        a, b = node.operands
        rows = Layout.contiguous(a.shape)._replace(shape=(*a.shape[:-1], 1))
        columns = Layout.contiguous(b.shape)._replace(shape=(*b.shape[:-2], 1, b.shape[-1]))
        left = self._along(a, rows.broadcast(node.shape), (a.ndim - 1,), choice, depth)
        right = self._along(b, columns.broadcast(node.shape), (b.ndim - 2,), choice, depth)
        return None if left is None or right is None else _contracted(left, right)

    def _join(self, node: Node, choice: Choice, depth: int) -> Value:
        if (whole := self._within_a_part(node, choice, depth)) is not None:
            return whole
        offset, shape, strides = choice.view
        axis = max(range(len(shape)), key=lambda k: abs(strides[k]) * (shape[k] > 1))
        if not axis or shape[axis] > _MOST_JOINED or choice.index.shape[axis - 1] > 1:
            return None
        one = Layout(offset, (*shape[:axis], 1, *shape[axis + 1 :]), strides)
        starts = (offset + k * strides[axis] for k in range(shape[axis]))
        slices = [choice._replace(view=one._replace(offset=start)) for start in starts]
        parts = [self._within_a_part(node, each, depth) for each in slices]
        if any(part is None for part in parts):
            return None
        each = slices[0].shape
        joined = apply(pack, *(broadcast(part, each) for part in parts), shape=(len(parts), *each))
        steps = list(c_strides(each))
        steps[axis - 1] = math.prod(each)
        return viewed(joined, Layout(0, choice.shape, tuple(steps)))

    def _within_a_part(self, node: Node, choice: Choice, depth: int) -> Value:
        low, high = choice.view.bounds()
        starts = itertools.accumulate((part.size for part in node.operands), initial=0)
        for part, start in zip(node.operands, starts, strict=False):
            if start <= low and high < start + part.size:
                view = choice.view._replace(offset=choice.view.offset - start)
                return self.take(part, choice._replace(view=view), depth)
        return None


def _like(node: Node, operands: Sequence[Value], **params: object) -> Value:
    """What a node does, on other operands but from the same line of source."""
    current = builder()
    outer, current.site = current.site, node.site
    result = apply(node.primitive, *operands, **(node.params | params))
    current.site = outer
    return result


def _contracted(left: Value, right: Value) -> Value:
    """The sum of their product along the last axis, as a product of matrices."""
    shape = np.broadcast_shapes(left.shape[:-1], right.shape[:-1])
    rows = [k for k in range(len(shape)) if right.shape[k] == 1]
    columns = [k for k in range(len(shape)) if left.shape[k] == 1 and k not in rows]
    stack = [k for k in range(len(shape)) if k not in rows and k not in columns]

    def grouped(x: Value, *groups: list[int]) -> Value:
        moved = viewed(x, Layout.contiguous(x.shape).transposed([*itertools.chain(*groups)]))
        return reshaped(moved, tuple(math.prod(x.shape[k] for k in group) for group in groups))

    inner = [len(shape)]
    a, b = grouped(left, stack, rows, inner), grouped(right, stack, inner, columns)
    if not stack:
        a, b = reshaped(a, a.shape[1:]), reshaped(b, b.shape[1:])
    order = [*stack, *rows, *columns]
    found = Layout.contiguous(tuple(shape[k] for k in order))
    return viewed(apply(matmul, a, b), found.transposed(np.argsort(order).tolist()))


def work_of(graph: Graph) -> float:
    """Roughly how many elementwise steps a graph is worth."""
    return sum(repeats * _work(node) for node, repeats in all_nodes(graph))


def _work(node: Node) -> float:
    primitive = node.primitive
    if node.is_constant or node.has_several_results or primitive is window:
        return 0
    if primitive is matmul:
        return node.size * (1 + node.operands[0].shape[-1] / 2)
    if isinstance(primitive, Update):
        return _MOVING * node.operands[2].size
    if isinstance(primitive, Reduction):
        return node.operands[0].size
    # Sums of positions are folded into addresses.
    return node.size * (_MOVING if primitive is gather else node.dtype != INDEX)
