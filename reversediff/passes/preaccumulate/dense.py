"""Deciding whether to combine the partials of a dense matrix, and checking the result.

The chain rule applies each partial to every direction in turn. Combined, they are applied once,
and a sum over data becomes a matrix product. But `c * (u - v)` becomes `c * u - c * v`, which
loses everything else in its sum if `u` is `v` and `c` is huge, as on the diagonal of a softened
pair potential. So each result is checked, and this suits only an unchecked graph.
"""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from reversediff.derivatives.matrices.assembly import DenseMatrix
from reversediff.derivatives.matrices.directions import count_of, spans, sweep_directions
from reversediff.derivatives.matrices.index_sets import Ints
from reversediff.graph.checkpoints import without_markers
from reversediff.graph.loops import all_nodes, spread
from reversediff.graph.nodes import Graph, Node
from reversediff.passes.preaccumulate.combining import with_partials_combined
from reversediff.passes.rewrites.core import layout_of
from reversediff.passes.simplify import simplify
from reversediff.passes.unchecked import UNCHECKED
from reversediff.primitives.core import Value, is_float
from reversediff.primitives.layout import Layout
from reversediff.primitives.linalg.basic import matmul
from reversediff.primitives.movement import window

_FEWEST_DIRECTIONS = 4

# A longer graph is mostly scalars, and the time that it takes to compile is what matters.
_MOST_NODES = 3000

# The share of the work that may be left, for the change to be worth making.
_WORTH_IT = 0.67

# A matrix product does this many multiply-adds in the time of one elementwise operation.
_PRODUCT_GAIN = 2

# The check asks for this share of the digits: eleven in double precision.
_DIGITS_KEPT = 0.7


class _Products(NamedTuple):
    """One product as the chain rule gives it, and with its partials combined."""

    plain: Graph
    combined: Graph


def preaccumulated(matrix: DenseMatrix) -> Graph | None:
    """A graph for the matrix that takes much less work, if one is found. It is equal or NaN."""
    arity = len(matrix.inputs)
    found = {p: _cheaper(p, arity, count_of(colours)) for p, colours in matrix.sweeps}

    def sweep(
        primal: Graph, product: Graph, inputs: Sequence[Value], colours: Ints
    ) -> tuple[list[Value], Value]:
        if (both := found[product]) is None:
            return sweep_directions(primal, product, inputs, colours)
        outputs, rows = sweep_directions(primal, both.combined, inputs, colours)
        agrees = _agree(rows, both.plain, len(outputs), inputs, colours)
        return outputs, rows * np.where(agrees, rows.dtype.type(1), np.nan)

    return simplify(without_markers(matrix.build(sweep))) if any(found.values()) else None


def _cheaper(product: Graph, arity: int, directions: int) -> _Products | None:
    if directions < _FEWEST_DIRECTIONS or len(product.nodes) > _MOST_NODES:
        return None
    plain = simplify(without_markers(product), UNCHECKED)
    flags = [k >= arity for k in range(len(plain.inputs))]
    combined = with_partials_combined(plain, flags, directions)
    (fixed, each), (new_fixed, new_each) = _work(plain, flags), _work(combined, flags)
    before, after = fixed + each * directions, new_fixed + new_each * directions + each
    return _Products(plain, combined) if after < _WORTH_IT * before else None


def _agree(rows: Value, plain: Graph, shared: int, inputs: Sequence[Value], colours: Ints) -> Value:
    """Whether a weighted sum of the rows is what the chain rule gives in that one direction."""
    # No simple relation holds among these weights, so errors in two rows will not cancel.
    weights = 1.5 + 0.5 * np.sin(np.arange(1, rows.shape[0] + 1) ** 2)
    direction, vectors = np.append(weights, 0)[colours], plain.inputs[len(inputs) :]
    seeds = [
        direction[span].reshape(vector.shape).astype(vector.dtype)[()]
        for vector, span in zip(vectors, spans(vectors), strict=True)
    ]
    expected = np.concatenate(plain(*inputs, *seeds)[shared:], axis=None)
    floats = [
        node for node, _ in all_nodes(plain) if not node.has_several_results and is_float(node)
    ]
    precision = max(float(np.finfo(node.dtype).eps) for node in floats if not node.is_constant)
    weighted = rows * weights[:, None]
    allowed = precision**_DIGITS_KEPT * np.sum(np.abs(weighted), axis=0)
    return np.all(np.abs(np.sum(weighted, axis=0) - expected) - allowed <= 0)


def _work(graph: Graph, flags: Sequence[bool]) -> tuple[float, float]:
    """The operations that are done once, and those that are done for each direction."""

    def picks_columns(node: Node) -> bool:
        vector = node.operands[1]
        base, layout = layout_of(vector) or (vector, Layout.contiguous(vector.shape))
        return (
            type(base) is Node and base in seeds and layout.is_contiguous and node.shape[1:] == (1,)
        )

    def own(node: Node) -> float:
        if node.has_several_results or node.primitive is window or not node.operands:
            return 0
        if node.primitive is matmul and not picks_columns(node):
            return node.size * node.operands[0].shape[-1] / _PRODUCT_GAIN
        read = () if node.primitive is matmul else node.operands
        return max(x.size for x in (node, *read) if not x.has_several_results)

    def whole(node: Node) -> float:
        inside = (pair for subgraph in node.subgraphs for pair in all_nodes(*subgraph))
        return own(node) + sum(own(inner) * repeats for inner, repeats in inside)

    moving, seeds = spread(graph, flags), set(compress(graph.inputs, flags))
    fixed = sum(whole(node) for node in graph.nodes if node not in moving)
    return fixed, sum(whole(node) for node in graph.nodes if node in moving)
