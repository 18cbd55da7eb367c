"""Cutting a Hessian into a block for each pair of inputs.

A program gives the matrix whole, since k inputs would otherwise make k² outputs to compile.
"""

from collections.abc import Sequence

import numpy as np

from reversediff.derivatives.matrices.directions import spans
from reversediff.engine.sparse_blocks import sparse_blocks
from reversediff.graph.nodes import Graph, trace
from reversediff.primitives.core import FLOAT, INDEX, Spec, Value
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.movement import gather


def dense_hessian_blocks(matrix: Value, inputs: Sequence[Spec]) -> list[Value]:
    """Views of the matrix, row by row. A block is as precise as the better of its two inputs."""
    if len(inputs) == 1:
        return [matrix]
    blocks, places = [], list(zip(inputs, spans(inputs), strict=True))
    for y, rows in places:
        for x, columns in places:
            if shape := y.shape + x.shape:
                block = matrix[rows, columns].reshape(shape)
            else:
                block = matrix[rows.start, columns.start]
            is_narrower = matrix.dtype not in (y.dtype, x.dtype)
            blocks.append(as_dtype(block, max(y.dtype, x.dtype)) if is_narrower else block)
    return blocks


def sparse_hessian_blocks(matrix: Value, inputs: Sequence[Spec]) -> list[Value]:
    """The same for a `csr_array`, as the `data`, `indices` and `indptr` of each block in turn."""
    parts: list[Value] = []
    places = list(zip(inputs, spans(inputs), strict=True))
    for y, rows in places:
        band = matrix[rows]
        for x, columns in places:
            block = band[:, columns]
            parts += as_dtype(block.data, max(y.dtype, x.dtype)), block.indices, block.indptr
    return parts


def with_hessian_blocks(graph: Graph, count: int, *, sparse: bool) -> Graph:
    """A Hessian's graph, with the blocks for its last outputs in place of the whole matrix."""
    specs = graph.input_specs[:count]

    def dense_outputs(*inputs: Value) -> list[Value]:
        *others, matrix = graph(*inputs)
        return [*others, *dense_hessian_blocks(matrix, specs)]

    def sparse_outputs(*inputs: Value) -> list[Value]:
        *others, data, indices, indptr = graph(*inputs)
        # Cutting up a matrix of positions tells where each block finds its entries.
        numbered = np.arange(data.size, dtype=float), indices, indptr
        (matrix,) = sparse_blocks(numbered, [sum(spec.size for spec in specs)])
        parts = sparse_hessian_blocks(matrix, [spec._replace(dtype=FLOAT) for spec in specs])
        dtypes = (max(y.dtype, x.dtype) for y in specs for x in specs)
        parts[::3] = map(as_dtype, (gather(data, at.astype(INDEX)) for at in parts[::3]), dtypes)
        return [*others, *parts]

    if count == 1:
        return graph
    return trace(sparse_outputs if sparse else dense_outputs, graph.input_specs)
