"""Sweeping many directions together, with one forward pass."""

import itertools
from collections.abc import Sequence

import numpy as np

from reversediff.bounds import Limits, current_limits
from reversediff.derivatives.batch import batch
from reversediff.derivatives.matrices.index_sets import Ints
from reversediff.errors import TapeLimitError
from reversediff.graph.loops import LOOP, all_nodes, scan, spread
from reversediff.graph.nodes import Graph, Node
from reversediff.primitives.core import FLOAT, Spec, Value, pick
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.movement import gather, scatter_add

# Directions are swept together for as long as no intermediate exceeds this many elements.
_SWEPT_AT_ONCE = 1 << 20

# Sweep fewer directions at once so that a loop's stacks fit the cache, but no fewer than 16.
_STACKED_AT_ONCE, _FEWEST_AT_ONCE = 1 << 19, 16

# With this many directions, they become the vector axis. Arrays with a long last axis vectorise
# already, so they need more directions to gain from that.
_FEWEST_INNERMOST, _FEWEST_BESIDE_A_LONG_AXIS, _LONG_AXIS = 8, 24, 128
_LANES = 4


def spans(parts: Sequence[Spec | Node]) -> list[slice]:
    """Where each array lies when they are laid end to end."""
    bounds = itertools.accumulate((part.size for part in parts), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(bounds)))


def count_of(colours: Ints) -> int:
    return int(colours.max(initial=-1)) + 1


def working_bytes() -> int:
    """The bound on compressed forms. Lowering the limit on dense results does not lower it."""
    return max(current_limits().dense_bytes, Limits().dense_bytes)


def sweep_directions(
    primal: Graph, product: Graph, inputs: Sequence[Value], colours: Ints
) -> tuple[list[Value], Value]:
    """The outputs of `primal`, and a matrix with a row of products for each colour.

    `product` extends `primal` with vectors for inputs and derivatives for outputs, both taken
    as laid end to end. The vector for a colour is 1 wherever `colours` has it, and 0 elsewhere.
    """
    vectors, shared = product.inputs[len(inputs) :], len(primal.outputs)
    derivatives = Graph(product.inputs, product.outputs[shared:])
    directions, length = count_of(colours), sum(node.size for node in derivatives.outputs)
    if not directions or not length:
        return primal(*inputs), np.zeros((directions, length), FLOAT)
    _check_size(directions, length, derivatives.outputs[0].dtype.itemsize)
    chunks, width, innermost = _plan(derivatives, vectors, directions)

    def sweep(graph: Graph, numbers: Value) -> list[Value]:
        seeds = [
            as_dtype(numbers[:, None] == colours[span], v.dtype).reshape(numbers.shape + v.shape)
            for v, span in zip(vectors, spans(vectors), strict=True)
        ]
        flags = [False] * len(inputs) + [True] * len(seeds)
        return batch(
            graph,
            [*inputs, *seeds],
            flags,
            numbers.shape[0],
            innermost=innermost,
            are_directions=True,
        )

    if chunks == 1:
        stacks = sweep(product, np.arange(width))
        return [stack[0] for stack in stacks[:shared]], _side_by_side(stacks[shared:])[:directions]

    def step(_: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        return [], [_side_by_side(sweep(derivatives, rows[0]))]

    # The guards among the primal nodes must come first. What the chunks share is hoisted.
    outputs = primal(*inputs)
    (matrix,) = scan(step, [], [np.arange(chunks * width).reshape(chunks, width)], chunks)[1]
    return outputs, matrix.reshape(chunks * width, length)[:directions]


def _plan(graph: Graph, vectors: Sequence[Node], directions: int) -> tuple[int, int, bool]:
    """How many chunks to sweep, their width, and whether directions are to be the last axis."""
    batched = spread(graph, [any(node is v for v in vectors) for node in graph.inputs])
    outer = set(graph.nodes)
    computed = (n for n, _ in all_nodes(graph) if not n.has_several_results and not n.is_constant)
    swept = [node for node in (*computed, *vectors) if node in batched or node not in outer]
    stacked = sum(
        n.size for n in batched if n.primitive is pick and n.operands[0].primitive is LOOP
    )
    most = _SWEPT_AT_ONCE // max(*(node.size for node in swept), 1)
    most = min(most, max(_STACKED_AT_ONCE // max(stacked, 1), _FEWEST_AT_ONCE))
    chunks = -(-directions // max(most, 1))
    width = -(-directions // chunks)
    is_regular = not any(node.primitive in (LOOP, gather, scatter_add) for node in batched)
    largest = max(swept, key=lambda node: node.size)
    is_long = [0, *(length for length in largest.shape if length > _LANES)][-1] >= _LONG_AXIS
    if width < (_FEWEST_BESIDE_A_LONG_AXIS if is_regular and is_long else _FEWEST_INNERMOST):
        return chunks, width, False
    width = -(-width // _LANES) * _LANES
    return -(-directions // width), width, True


def _side_by_side(stacks: Sequence[Value]) -> Value:
    rows = [stack.reshape(stack.shape[0], stack.size // stack.shape[0]) for stack in stacks]
    return rows[0] if len(rows) == 1 else np.concatenate(rows, axis=1)


def _check_size(directions: int, length: int, itemsize: int) -> None:
    if (size := directions * length * itemsize) > (limit := working_bytes()):
        raise TapeLimitError(
            f"this matrix needs {directions:,} sweeps of {length:,} numbers, which is {size:,} "
            f"bytes, and the limit is {limit:,}.\n"
            "Use mode='auto' or products with vectors, or raise it with limits(dense_bytes=...)."
        )
