"""Jacobians and Hessians, dense and sparse, as products in the sense of `products`.

A Jacobian gives one block for each differentiated input. A Hessian is one block, which follows the
gradients. A sparse block is three outputs: the `data`, `indices` and `indptr` of compressed rows.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from reversediff.bounds import require_dense
from reversediff.derivatives import products
from reversediff.derivatives.matrices import colouring
from reversediff.derivatives.matrices.directions import (
    count_of,
    spans,
    sweep_directions,
    working_bytes,
)
from reversediff.derivatives.matrices.index_sets import Ints, TooManyMembers
from reversediff.derivatives.matrices.loop_patterns import is_scalar_loop
from reversediff.derivatives.matrices.row_blocks import by_row_blocks
from reversediff.derivatives.matrices.sparsity import Pattern, Search, find_pattern
from reversediff.errors import TapeLimitError
from reversediff.graph.loops import LOOP, all_nodes
from reversediff.graph.nodes import Graph, Node, trace
from reversediff.primitives.core import FLOAT, Spec, Value, filled
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.layout import Layout
from reversediff.primitives.movement import gather, scatter

# A dense matrix is also worth searching for a pattern, if it needs more sweeps than this, and
# for as long as the search takes no more steps, nor integers for each element, than these.
_FEW_DIRECTIONS = 16
_CHEAP_STEPS = 4000
_CHEAP_MEMBERS = 8

# With up to this many inputs, a coarse search takes a loop of scalars at this share of the cost.
_MOST_COARSE_INPUTS, _COARSE_STEP = 1024, 0.01

# A band is unpacked by this many strided copies at most, rather than through tables of positions.
_MOST_STRIPES = 16


class Block(NamedTuple):
    """The part of a matrix that is one output of its graph."""

    rows: slice
    columns: slice
    spec: Spec

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    def part_of(self, pattern: Pattern) -> tuple[Pattern, Ints]:
        """The block's own pattern, and which entries of the whole those are."""
        rows, columns = pattern.rows - self.rows.start, pattern.columns - self.columns.start
        inside = (rows >= 0) & (rows < self.shape[0]) & (columns >= 0) & (columns < self.shape[1])
        return Pattern(rows, columns, self.shape).select(inside), np.flatnonzero(inside)


# Products, each with the colour of every element of its vectors.
Sweeps: TypeAlias = list[tuple[Graph, Ints]]


# Does what `sweep_directions` does.
Sweeper: TypeAlias = Callable[[Graph, Graph, Sequence[Value], Ints], tuple[list[Value], Value]]


class DenseMatrix(Graph):
    """A graph that makes these `sweeps`. A pass may `build` it again with a sweeper of its own."""

    def __init__(self, build: Callable[[Sweeper], Graph], sweeps: Sweeps) -> None:
        graph = build(sweep_directions)
        super().__init__(graph.inputs, graph.outputs, graph.effects)
        self.build = build
        self.sweeps = sweeps


class SparseMatrix(Graph):
    """A graph whose outputs always go to new arrays."""


class Compression(NamedTuple):
    """Coloured sweeps, and where in their results, laid end to end, each non-zero is found."""

    sweeps: Sweeps
    sources: Ints


@dataclass
class Jacobian:
    """The derivative of some of a graph's outputs with respect to its first `count` inputs."""

    graph: Graph
    count: int
    mode: str = "auto"

    @property
    def differentiated(self) -> Sequence[Node]:
        return self.graph.outputs[:1]

    @property
    def shape(self) -> tuple[int, int]:
        inputs = self.graph.inputs[: self.count]
        return sum(node.size for node in self.differentiated), sum(node.size for node in inputs)

    @property
    def blocks(self) -> list[Block]:
        (y,), inputs = self.differentiated, self.graph.inputs[: self.count]
        return [
            Block(slice(0, y.size), columns, Spec(y.shape + x.shape, x.dtype))
            for x, columns in zip(inputs, spans(inputs), strict=True)
        ]

    def pattern(self) -> Pattern:
        limit = working_bytes()
        try:
            # The search holds four arrays of its integers at once.
            budget = limit // 32 + _CHEAP_MEMBERS * self._work[1]
            return self._find_pattern(Search(budget, is_patient=True))
        except TooManyMembers:
            raise TapeLimitError(
                f"finding the pattern of this matrix takes over {limit:,} bytes, the limit, so it "
                "is far from sparse. An index passed in args may reach any element; close over it "
                "instead.\nUse products with vectors, or raise it with limits(dense_bytes=...)."
            ) from None

    def thin_pattern(self, density: float) -> Pattern | None:
        """The pattern, if it is cheap to find and fills no more than this share of the matrix."""
        most = int(math.prod(self.shape) * density)
        budget = min(_CHEAP_MEMBERS * self._work[1], 16 * most + self._coarse_steps)
        try:
            pattern = self._find_pattern(
                Search(budget, is_patient=False, is_coarse=self._coarse_steps > 0)
            )
        except TooManyMembers:
            return None
        return pattern if pattern.rows.size <= most else None

    def dense(self) -> Graph:
        size = sum(block.spec.size * block.spec.dtype.itemsize for block in self.blocks)
        require_dense(size, type(self).__name__, "Ask for sparse=True or for a product")
        if found := self._cheap_compression():
            return DenseMatrix(partial(self._decompressed, *found, _scattered), found[1].sweeps)
        height, width = self.shape
        product, count = (self._reverse, height) if self._goes_back else (self._forward, width)
        colours = np.arange(count)
        return DenseMatrix(partial(self._whole, product, colours), [(product, colours)])

    def sparse(self) -> Graph:
        graph = self._by_row_blocks() or self._by_colours()
        return SparseMatrix(graph.inputs, graph.outputs, graph.effects)

    def _by_row_blocks(self) -> Graph | None:
        return None if self.mode == "reverse" else by_row_blocks(self.graph, self.count)

    def _by_colours(self) -> Graph:
        pattern = self.pattern()
        compression = self._compression(pattern)
        return self._decompressed(pattern, compression, _compressed_rows, sweep_directions)

    @cached_property
    def _forward(self) -> Graph:
        return products.jvp(self.graph, self.count)

    @cached_property
    def _reverse(self) -> Graph:
        return products.vjp(self.graph, self.count)

    @cached_property
    def _work(self) -> tuple[int, int]:
        """How many nodes one run of the graph evaluates, and how many elements it touches."""
        nodes = [pair for pair in all_nodes(self.graph) if not pair[0].has_several_results]
        return sum(n for _, n in nodes), sum(self.shape) + sum(node.size * n for node, n in nodes)

    @cached_property
    def _coarse_steps(self) -> int:
        """How many of those nodes a coarse search would pass quickly."""
        loops = [node.params["loop"] for node in self.graph.nodes if node.primitive is LOOP]
        steps = sum(len(loop.body.nodes) * loop.length for loop in loops if is_scalar_loop(loop))
        return steps if self.shape[1] <= _MOST_COARSE_INPUTS else 0

    def _find_pattern(self, search: Search) -> Pattern:
        return find_pattern(self.graph, self.count, self.differentiated, search)

    @property
    def _goes_back(self) -> bool:
        """Whether a dense matrix is swept in reverse, a row at a time."""
        height, width = self.shape
        is_wide = width > colouring.REVERSE_COST * height
        return self.mode == "reverse" or (self.mode == "auto" and is_wide)

    def _whole(self, product: Graph, colours: Ints, sweep: Sweeper) -> Graph:
        def outputs(*inputs: Value) -> list[Value]:
            primal, rows = sweep(self.graph, product, inputs, colours)
            matrix = self._from_rows(rows)
            parts = [(matrix[block.rows, block.columns], block.spec) for block in self.blocks]
            return [*primal, *(as_dtype(x.reshape(spec.shape), spec.dtype) for x, spec in parts)]

        return trace(outputs, self.graph.input_specs)

    def _from_rows(self, rows: Value) -> Value:
        """The matrix, given a row for each direction."""
        return rows if self._goes_back else rows.T

    def _compression(self, pattern: Pattern) -> Compression:
        forward = np.full(pattern.rows.size, self.mode == "forward")
        if self.mode == "auto":
            forward = colouring.forward_entries(pattern)
        sweeps, sources, start = [], np.empty_like(pattern.rows), 0
        for entries, whole in (forward, pattern), (~forward, pattern.transposed):
            if entries.any():
                part = whole.select(entries)
                colours = colouring.colour_columns(part)
                sweeps.append((self._forward if whole is pattern else self._reverse, colours))
                sources[entries] = start + colours[part.columns] * part.shape[0] + part.rows
                start += count_of(colours) * part.shape[0]
        return Compression(sweeps, sources)

    def _cheap_compression(self) -> tuple[Pattern, Compression] | None:
        """A way to fill the dense matrix with far fewer sweeps, if one is quick to find."""
        height, width = self.shape
        steps = self._work[0] - self._coarse_steps * (1 - _COARSE_STEP)
        if min(height, width) <= _FEW_DIRECTIONS or steps > _CHEAP_STEPS:
            return None
        if (pattern := self.thin_pattern(1 / 4)) is None:
            return None
        compression = self._compression(pattern)
        directions = sum(count_of(colours) for _, colours in compression.sweeps)
        return (pattern, compression) if directions <= min(height, width) / 2 else None

    def _decompressed(
        self,
        pattern: Pattern,
        compression: Compression,
        arrange: Callable[[Value, Ints, Pattern, Spec], Iterator[Value]],
        sweep: Sweeper,
    ) -> Graph:
        def outputs(*inputs: Value) -> list[Value]:
            swept = [sweep(self.graph, p, inputs, c) for p, c in compression.sweeps]
            found = swept[0][0] if swept else self.graph(*inputs)
            parts = [matrix for _, matrix in swept] or [np.empty(0)]
            compressed = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=None)
            for block in self.blocks:
                own, entries = block.part_of(pattern)
                found += arrange(compressed, compression.sources[entries], own, block.spec)
            return found

        return trace(outputs, self.graph.input_specs)


class Hessian(Jacobian):
    """The Jacobian of a scalar graph's gradients, made exactly symmetric."""

    def __init__(self, graph: Graph, count: int) -> None:
        super().__init__(products.gradient(graph, count), count)

    @property
    def differentiated(self) -> Sequence[Node]:
        return self.graph.outputs[len(self.graph.outputs) - self.count :]

    @property
    def blocks(self) -> list[Block]:
        """The whole matrix. Several inputs are laid end to end in it."""
        inputs, everything = self.graph.inputs[: self.count], slice(0, self.shape[0])
        shape = inputs[0].shape * 2 if self.count == 1 else self.shape
        dtype = max((x.dtype for x in inputs), default=FLOAT)
        return [Block(everything, everything, Spec(shape, dtype))]

    @cached_property
    def _forward(self) -> Graph:
        gradients = slice(len(self.graph.outputs) - self.count, None)
        return products.jvp(self.graph, self.count, gradients)

    def _by_row_blocks(self) -> None:
        """The two halves would agree only to rounding."""

    def _find_pattern(self, search: Search) -> Pattern:
        return super()._find_pattern(search).symmetrised()

    def _from_rows(self, rows: Value) -> Value:
        # The two halves agree only to rounding, and their mean is exactly symmetric.
        return (rows + rows.T) * 0.5

    def _compression(self, pattern: Pattern) -> Compression:
        colours = colouring.colour_symmetric(pattern)
        by_row, by_column = colours[pattern.rows], colours[pattern.columns]
        rows = np.where(by_row > by_column, pattern.rows, pattern.columns)
        sources = np.minimum(by_row, by_column) * pattern.shape[0] + rows
        return Compression([(self._forward, colours)], sources)


def _compressed_rows(
    compressed: Value, sources: Ints, pattern: Pattern, spec: Spec
) -> Iterator[Value]:
    yield as_dtype(gather(compressed, sources), spec.dtype)
    yield from pattern.compressed()


def _scattered(compressed: Value, sources: Ints, pattern: Pattern, spec: Spec) -> Iterator[Value]:
    positions = pattern.rows * pattern.shape[1] + pattern.columns
    matrix = filled(spec.shape, 0, spec.dtype)
    for part in _stripes(pattern, sources):
        entries = as_dtype(gather(compressed, sources[part]), spec.dtype)
        matrix = scatter(matrix, positions[part], entries)
    yield matrix


def _stripes(pattern: Pattern, sources: Ints) -> Sequence[Ints | slice]:
    """The entries in a few groups that are each evenly spaced, or failing that in one group.

    The colours of a band recur along each diagonal, with the number of diagonals as their period.
    """
    offsets, diagonals = np.unique(pattern.columns - pattern.rows, return_inverse=True)
    if 0 < (period := offsets.size) ** 2 <= _MOST_STRIPES:
        groups = diagonals * period + pattern.rows % period
        parts = [np.flatnonzero(groups == group) for group in np.unique(groups)]
        if all(Layout.fitting(table[part]) for part in parts for table in (sources, pattern.rows)):
            return parts
    return [slice(None)]


def jacobian(graph: Graph, count: int, *, mode: str = "auto", sparse: bool = False) -> Graph:
    matrix = Jacobian(graph, count, mode)
    return matrix.sparse() if sparse else matrix.dense()


def hessian(graph: Graph, count: int, *, sparse: bool = False) -> Graph:
    matrix = Hessian(graph, count)
    return matrix.sparse() if sparse else matrix.dense()
