"""Sweeping only the winners of a minimum or a maximum.

The rule of an extremum gives `where(winners, share, 0)`, and the sweep multiplies and sums all
those zeros. If each row has one winner, such a value is held as its *rows*, the winners' elements
alone. Its partials are then computed only there, and a sum of it is a scatter.

With a tie, or a NaN, some row has more than one winner or none. The checksum is then NaN, and the
caller must run the graph in full.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from reversediff.graph.nodes import Graph, Node, ancestors, reapply, trace
from reversediff.passes.rewrites.core import (
    MULTIPLY,
    apply,
    broadcast,
    is_scalar,
    layout_of,
    reshaped,
    viewed,
)
from reversediff.passes.selection.elements import Choice, Selector, work_of
from reversediff.passes.unchecked import unchecked
from reversediff.primitives.core import (
    FLOAT,
    INDEX,
    PRIMITIVES,
    Primitive,
    Shape,
    Value,
    by_primitive,
    filled,
    is_float,
)
from reversediff.primitives.elementwise import Elementwise, as_dtype, convert, scale, silence, where
from reversediff.primitives.guards import guard
from reversediff.primitives.layout import Layout, c_strides
from reversediff.primitives.linalg.basic import matmul
from reversediff.primitives.movement import scatter_add
from reversediff.primitives.reductions import (
    careful_sum,
    is_long_for,
    reduce_max,
    reduce_min,
    reduce_sum,
)

# An extremum counts if it is of this many elements, in rows of this length.
_FEWEST_ELEMENTS, _SHORTEST_ROW = 2048, 6

# The work that there may be, against the full sweep's. The search for winners is counted as
# several steps, though it is one pass, so even an equal count is a gain.
_MOST_WORK = 1.05

# A distance between two sets has a term for the winners on each side.
_MOST_TERMS = 4

_LINEAR: dict[Primitive, Shape] = by_primitive(
    {"add": (0, 1), "subtract": (0, 1), "negative": (0,), "convert": (0,)}
) | {where: (1, 2), silence: (1,)}
_AND, _OR = PRIMITIVES["bitwise_and"], PRIMITIVES["bitwise_or"]


class _Contest(NamedTuple):
    """An extremum along one axis.

    Attributes:
        equal: Where an element equals it.
        winners: The same, and where an element is NaN.
    """

    equal: Node
    winners: Node
    axis: int


class _Sparse(NamedTuple):
    """An array of this shape that is zero but at `index` along `axis`, where it is `rows`.

    Those two have all its axes, with length one along `axis` and wherever they do not vary.
    """

    contest: _Contest
    shape: Shape
    axis: int
    index: Value
    rows: Value

    def choice(self, strides: Shape) -> Choice:
        """Its own elements that may not be zero, in an array laid out with these strides."""
        lengths = tuple(1 if k == self.axis else n for k, n in enumerate(self.shape))
        others = tuple(stride * (n > 1) for n, stride in zip(lengths, strides, strict=True))
        view = Layout(0, (self.shape[self.axis], *lengths), (strides[self.axis], *others))
        return Choice(view, self.index)

    def seen_as(self, view: Layout) -> "_Sparse | None":
        """A view of it, if that only reorders its axes and adds others."""
        own = enumerate(zip(self.shape, c_strides(self.shape), strict=True))
        axes = {(n, stride): k for k, (n, stride) in own if n > 1}
        pairs = list(zip(view.shape, view.strides, strict=True))
        if view.offset or sorted(x for x in pairs if x[0] > 1 and x[1]) != sorted(axes):
            return None
        sources = [axes.get(pair) for pair in pairs]

        def moved(x: Value) -> Value:
            shape = tuple(1 if k is None else x.shape[k] for k in sources)
            steps = tuple(0 if k is None else c_strides(x.shape)[k] for k in sources)
            return viewed(x, Layout(0, shape, steps))

        axis = sources.index(self.axis)
        return _Sparse(self.contest, view.shape, axis, moved(self.index), moved(self.rows))

    def summed(self, axes: Shape) -> tuple[Value, "_Sparse | None"]:
        """The sum along some axes, and its own sparse form if it has one."""
        lengths = tuple(1 if k == self.axis else n for k, n in enumerate(self.shape))
        kept = [k for k in range(len(lengths)) if k not in axes]
        shape, rows = tuple(self.shape[k] for k in kept), broadcast(self.rows, lengths)
        if self.axis in axes:
            return careful_sum(rows, axes), None
        alike = tuple(k for k in axes if self.index.shape[k] == 1)
        lengths = tuple(1 if k in alike else n for k, n in enumerate(lengths))
        rows = reshaped(careful_sum(rows, alike), lengths) if alike else rows
        strides = dict(zip(kept, c_strides(shape), strict=True))
        places = self.choice(tuple(strides.get(k, 0) for k in range(len(lengths)))).positions()
        dtype = FLOAT if is_long_for(rows.dtype, self.index.size) else rows.dtype
        total = scatter_add(filled(shape, 0, dtype), places, as_dtype(rows, dtype))
        total = as_dtype(total, rows.dtype)
        if alike != axes:
            return total, None
        index, rows = (reshaped(x, tuple(x.shape[k] for k in kept)) for x in (self.index, rows))
        return total, _Sparse(self.contest, shape, kept.index(self.axis), index, rows)


def unchecked_by_winners(graph: Graph, primal_outputs: int) -> Graph | None:
    """As `unchecked`, with a checksum that is also NaN at a tie. None if it saves nothing.

    Without this, the gradient of `kmeans` takes twice as long.
    """
    if not (contests := list(filter(None, map(_contest_of, graph.nodes)))):
        return None
    # A first try shows which of them lead to a sum. A tie in another must do no harm.
    first = _Sweep(graph, primal_outputs, contests)
    trace(first.outputs, graph.input_specs)
    if not (contests := [contest for contest in contests if contest in first.used]):
        return None
    narrow = trace(_Sweep(graph, primal_outputs, contests).outputs, graph.input_specs)
    if work_of(narrow) >= _MOST_WORK * work_of(graph):
        return None
    found = unchecked(narrow, primal_outputs)
    *results, _, checksum = found.outputs
    return Graph(found.inputs, [*results, checksum], found.effects)


def _contest_of(node: Node) -> _Contest | None:
    """What `(x == extremum(x)) | isnan(x)` is made of, if the node is that."""
    if node.primitive is not _OR or node.size < _FEWEST_ELEMENTS:
        return None
    equal, is_nan = node.operands
    if equal.primitive is not PRIMITIVES["equal"] or is_nan.primitive is not PRIMITIVES["isnan"]:
        return None
    x, seen = equal.operands
    best, view = layout_of(seen) or (seen, Layout.contiguous(seen.shape))
    if type(best) is not Node or best.primitive not in (reduce_max, reduce_min):
        return None
    if best.operands[0] is not x or is_nan.operands[0] is not x or node.shape != x.shape:
        return None
    axes = [k for k in best.params["axes"] if x.shape[k] > 1]
    if len(axes) != 1 or x.shape[axes[0]] < _SHORTEST_ROW:
        return None
    return _Contest(equal, node, axes[0]) if _is_by_rows(view, x.shape, axes[0]) else None


def _is_by_rows(view: Layout, shape: Shape, axis: int) -> bool:
    """Whether a view lays one number for each row beside the rows, which run along `axis`."""
    padded = (1,) * (len(shape) - len(view.shape)) + view.shape
    wanted = (*shape[:axis], 1, *shape[axis + 1 :])
    return padded == wanted and view.is_contiguous and not view.offset


class _Sweep:
    """Rebuilds a graph, supposing that each of these contests has one winner in each row.

    Attributes:
        used: The contests for which that has saved a sum.
    """

    def __init__(self, graph: Graph, primal_outputs: int, contests: Collection[_Contest]) -> None:
        self._graph = graph
        self._contests = {contest.winners: contest for contest in contests}
        # The function and its guards suppose nothing.
        roots = [*graph.outputs[:primal_outputs], *graph.effects]
        self._primal = set(ancestors(roots, lambda node: False))
        self._values: dict[Node, Value] = {}
        # The nodes that are sums of sparse arrays.
        self._terms: dict[Node, list[_Sparse]] = {}
        self._selector = Selector(graph, self._values, lambda node: True)
        self.used: set[_Contest] = set()

    def outputs(self, *inputs: Value) -> list[Value]:
        """The graph's, and then a number that is NaN unless the supposition holds."""
        results = self._graph(*inputs, visit=self._visit)
        wrong = (where(self._count(x) == 1, 0.0, np.nan) for x in self._contests.values())
        return [*results, sum(map(np.sum, wrong), FLOAT.type(0))]

    def _count(self, contest: _Contest) -> Value:
        equal = self._values[contest.equal]
        return reduce_sum(as_dtype(equal, FLOAT), axes=(contest.axis,))

    def _index(self, contest: _Contest) -> Value:
        equal, axis = self._values[contest.equal], contest.axis
        length, *after = equal.shape[axis:]
        places = np.arange(length, dtype=FLOAT).reshape(-1, *[1] * len(after))
        # Even at a tie it must stay in range.
        place = np.minimum(reduce_sum(where(equal, places, 0.0), axes=(axis,)), length - 1)
        return reshaped(as_dtype(place, INDEX), (*equal.shape[:axis], 1, *after))

    def _visit(self, node: Node, operands: list[Value]) -> Value:
        self._values.update(zip(node.operands, operands, strict=True))
        if node.primitive is guard:
            return self._guard(node, operands)
        if node not in self._primal and (found := self._cheaper(node)) is not None:
            return found
        if isinstance(node.primitive, Elementwise):
            return apply(node.primitive, *operands, **node.params)
        return reapply(node, operands)

    def _guard(self, node: Node, operands: list[Value]) -> Value:
        """A guard against ties, `equal & is_tied`, need look only at the counts."""
        (condition,) = node.operands
        if condition.primitive is _AND and not node.params["expected"]:
            equal, rest = condition.operands
            for contest in self._contests.values():
                beside = Layout.contiguous(rest.shape)
                if equal is contest.equal and _is_by_rows(beside, equal.shape, contest.axis):
                    is_met = reshaped(self._count(contest) > 0, rest.shape) & self._values[rest]
                    return guard(is_met, expected=False)
        return reapply(node, operands)

    def _cheaper(self, node: Node) -> Value:
        """Note a node's sparse terms, and give any value for it that is cheaper than its own."""
        primitive = node.primitive
        if node in self._contests:
            return self._values[self._contests[node].equal]
        if primitive is reduce_sum and self._is_count(node):
            return filled(node.shape, 1, node.dtype)
        if primitive is where and node.operands[0] in self._contests:
            self._note(node, [self._shares(node, self._contests[node.operands[0]])])
        elif self._terms.keys().isdisjoint(node.operands) or node.has_several_results:
            return None
        elif primitive is reduce_sum:
            return self._total(node, self._terms[node.operands[0]], node.params["axes"])
        elif primitive is matmul:
            return self._product(node)
        elif isinstance(primitive, Elementwise) and is_float(node):
            self._note(node, self._elementwise(node))
        elif found := layout_of(node):
            self._note(node, [term.seen_as(found[1]) for term in self._terms[node.operands[0]]])
        return None

    def _note(self, node: Node, terms: Sequence[_Sparse | None]) -> None:
        merged: dict[tuple[int, int], _Sparse] = {}
        for term in terms:
            if term is None:
                return
            other = merged.get(key := (term.axis, id(term.index)))
            merged[key] = term._replace(rows=term.rows + other.rows) if other else term
        if 0 < len(merged) <= _MOST_TERMS:
            self._terms[node] = list(merged.values())

    def _is_count(self, node: Node) -> bool:
        (terms,) = node.operands
        contest = self._contests.get(terms.operands[0]) if terms.primitive is convert else None
        return contest is not None and node.params["axes"] == (contest.axis,)

    def _shares(self, node: Node, contest: _Contest) -> _Sparse | None:
        winners, shares, rest = node.operands
        if not self._is_zero(rest) or not is_float(node):
            return None
        index = self._index(contest)
        mask = _Sparse(contest, winners.shape, contest.axis, index, index)
        found = mask.seen_as(Layout.contiguous(winners.shape).broadcast(node.shape))
        if found is None:
            return None
        return found._replace(rows=as_dtype(self._taken(shares, found), node.dtype))

    def _taken(self, x: Node, like: _Sparse, view: Layout | None = None) -> Value:
        """What a node, or a view of it, holds at the places where `like` may not be zero."""
        strides = (view or Layout.contiguous(x.shape)).broadcast(like.shape).strides
        found = self._selector.take(x, like.choice(strides))
        return reshaped(found, (1,) * (len(like.shape) - found.ndim) + found.shape)

    def _elementwise(self, node: Node) -> list[_Sparse | None]:
        linear, operands = self._linear_operands(node), node.operands
        if not all(operands[k] in self._terms or self._is_zero(operands[k]) for k in linear):
            return []

        def through(own: int, term: _Sparse) -> _Sparse | None:
            stretched = term.seen_as(Layout.contiguous(term.shape).broadcast(node.shape))
            if stretched is None:
                return None
            parts = [
                x.dtype.type(0) if k in linear else self._taken(x, stretched)
                for k, x in enumerate(operands)
            ]
            parts[own] = stretched.rows
            return stretched._replace(rows=apply(node.primitive, *parts, **node.params))

        return [through(k, term) for k in linear for term in self._terms.get(operands[k], ())]

    def _is_zero(self, node: Node) -> bool:
        return is_scalar(self._values[node], 0)

    def _linear_operands(self, node: Node) -> Shape:
        """Those that it is linear in, and is zero where they all are, whatever the rest hold."""
        if node.primitive not in (scale, MULTIPLY):
            return _LINEAR.get(node.primitive, ())
        own = int(node.operands[0] not in self._terms)
        other = self._values[node.operands[1 - own]]
        is_finite = type(other) is not Node and np.isfinite(other).all()
        return (own,) if node.primitive is scale or is_finite else ()

    def _total(self, node: Node, terms: Sequence[_Sparse], axes: Shape) -> Value:
        self.used.update(term.contest for term in terms)
        totals, sparse = zip(*(term.summed(axes) for term in terms), strict=True)
        self._note(node, sparse)
        return sum(totals[1:], totals[0])

    def _product(self, node: Node) -> Value:
        """A matrix product, as the sum of `a[..., :, :, None] * b[..., None, :, :]`."""
        a, b = node.operands
        views = [
            Layout.contiguous((*a.shape, 1)),
            Layout.contiguous((*b.shape[:-2], 1, *b.shape[-2:])),
        ]
        shape, own = (*node.shape[:-1], a.shape[-1], node.shape[-1]), int(a not in self._terms)
        terms = []
        for factor in self._terms[node.operands[own]]:
            if (term := factor.seen_as(views[own].broadcast(shape))) is None:
                return None
            other = self._taken(node.operands[1 - own], term, views[1 - own])
            terms.append(term._replace(rows=apply(MULTIPLY, term.rows, other)))
        return self._total(node, terms, (len(shape) - 2,))
