"""Cutting a Hessian into a block for each pair of inputs.

A program gives the matrix whole, since k inputs would otherwise make k² outputs to compile.
"""

from collections.abc import Sequence

from reversediff.derivatives.matrices.directions import spans
from reversediff.primitives.core import Spec, Value
from reversediff.primitives.elementwise import as_dtype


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
