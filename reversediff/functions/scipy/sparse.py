"""Products with constant `scipy.sparse` matrices."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from reversediff.primitives.coercion import as_array, promoted
from reversediff.primitives.core import INDEX, Value
from reversediff.primitives.movement import gather, scatter_add
from reversediff.primitives.registry import implements, unsupported


def _sparse_times_dense(matrix: Any, dense: Value) -> Value:
    if matrix.ndim > 2 or dense.ndim > 2 or not dense.ndim:
        raise unsupported("A sparse product", "an operand is neither a vector nor a matrix")
    if matrix.shape[-1] != dense.shape[0]:
        raise ValueError(f"matmul: shapes {matrix.shape} and {dense.shape} do not match")
    entries = sparse.coo_array(matrix).reshape(math.prod(matrix.shape[:-1]), matrix.shape[-1])
    weights, dense = promoted((entries.data, dense))
    width = math.prod(dense.shape[1:])
    targets, sources = (k.astype(INDEX)[:, None] * width + np.arange(width) for k in entries.coords)
    result = np.zeros(matrix.shape[:-1] + dense.shape[1:], dense.dtype)
    return scatter_add(result[()], targets, weights[:, None] * gather(dense, sources))


@implements("sparse_product", sparse.csr_array.__matmul__)
def product(left: Any, right: Any) -> Value:
    """The matrix product of a sparse matrix and a dense one, in either order."""
    if sparse.issparse(left):
        return _sparse_times_dense(left, as_array(right))
    return _sparse_times_dense(right.T, as_array(left).T).T


@implements(sparse.csr_array.dot, sparse.coo_array.dot)
def dot(self: Any, other: Any) -> Value:
    return product(self, other)
