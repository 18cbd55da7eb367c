"""Sums and products of sparse matrices, of which any may be plain."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from reversediff.functions.wrappers.sparse.dense import as_dense, not_covered
from reversediff.functions.wrappers.sparse.matrix import (
    METHODS,
    Sparse,
    Storing,
    Triplets,
    is_sparse,
    moved,
    taken,
)
from reversediff.operands.coercion import as_array, promoted
from reversediff.operands.wrappers import python_operator
from reversediff.primitives.core import INDEX, R, Value
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.movement import gather, scatter_add, sparse_product
from reversediff.primitives.registry import implements, unsupported
from reversediff.tracked.base import peek

_CLASSES = [
    getattr(sparse, f"{x}_array") for x in ("csr", "csc", "coo", "dia", "lil", "dok", "bsr")
]


def method(*names: str) -> Callable[[R], R]:
    def register(function: R) -> R:
        METHODS.update(dict.fromkeys(names, function))
        return function

    return register


def outline(x: Any) -> Any:
    """Something nearly empty that SciPy treats alike, for the class and shape of a result."""
    if is_sparse(x):
        # It cannot multiply two diagonal matrices that are wholly empty.
        corner = np.zeros(int(all(x.shape)), INDEX)
        lone = sparse.coo_array((np.ones(len(corner), x.dtype), (corner,) * x.ndim), x.shape)
        return (x._kind if type(x) is Sparse else type(x))(lone)
    return np.ones(x.shape, x.dtype)[()] if hasattr(x, "shape") else peek(as_array(x)) * 0 + 1


def _like(expected: Any, triplets: Triplets) -> Sparse:
    return Sparse.summed(type(expected), expected.shape, triplets)


def combined(name: str, left: Any, right: Any) -> Any:
    """A binary operator."""
    left, right = (
        x if is_sparse(x) or type(x) in (int, float) else as_array(x) for x in (left, right)
    )
    matrix, other = (left, right) if is_sparse(left) else (right, left)
    is_number, is_old = (
        not is_sparse(other) and not np.ndim(other),
        sparse.isspmatrix(outline(matrix)),
    )
    # The older classes take `*` for the matrix product, as `np.matrix` does.
    if name == "matmul" or (name == "mul" and is_old and not is_number):
        return product(left, right)
    if is_number and (name == "mul" or (name == "truediv" and left is matrix)):
        return Sparse.of(matrix)._with_entries(
            lambda x: x * (other if name == "mul" else 1 / other)
        )
    if name == "mul":
        return multiply(matrix, other)
    if name == "pow" and left is matrix and is_number and not is_old:
        return power(matrix, other)
    if name not in ("add", "sub"):
        raise not_covered(f"the operator {name} has no rule here")
    if type(other) is int and not other:  # As `sum` starts.
        return matrix.copy() if left is matrix or name == "add" else -matrix
    function = python_operator(name)
    expected = function(outline(left), outline(right))
    if not is_sparse(other):
        dense = function(*(Sparse.of(x).toarray() if x is matrix else x for x in (left, right)))
        return as_dense(dense, isinstance(expected, np.matrix))
    a, b = Sparse.of(left)._triplets(), Sparse.of(right)._triplets()
    entries = np.concatenate(promoted([a.entries, b.entries if name == "add" else -b.entries]))
    return _like(
        expected, Triplets(np.append(a.rows, b.rows), np.append(a.columns, b.columns), entries)
    )


@implements(sparse.csr_array.__matmul__)
def product(left: Any, right: Any) -> Any:
    """The matrix product of a sparse matrix and any other, in either order."""
    if not is_sparse(left):
        return _times_dense(right.T, as_array(left).T).T
    if not is_sparse(right):
        return _times_dense(left, as_array(right))
    expected = outline(left) @ outline(right)
    a, b = Sparse.of(left)._canonical()._triplets(), Sparse.of(right)._canonical()._triplets()
    # Each entry of the one meets a run of the other's, once those are in the order of their rows.
    order = np.argsort(b.rows, kind="stable")
    starts = np.searchsorted(b.rows[order], np.arange(right.shape[0] + 1))
    counts = np.diff(starts)[a.columns]
    first = np.repeat(np.arange(len(counts)), counts)
    second = order[np.arange(len(first)) + (starts[a.columns] - np.cumsum(counts) + counts)[first]]
    entries = taken(a.entries, first) * taken(b.entries, second)
    return _like(expected, Triplets(a.rows[first], b.columns[second], entries))


def _times_dense(matrix: Any, dense: Value) -> Value:
    if matrix.ndim > 2 or dense.ndim > 2 or not dense.ndim:
        raise unsupported("A sparse product", "an operand is neither a vector nor a matrix")
    if matrix.shape[-1] != dense.shape[0]:
        raise ValueError(f"matmul: shapes {matrix.shape} and {dense.shape} do not match")
    if matrix.ndim == 1:
        return _times_dense(matrix.reshape(1, -1), dense)[0]
    rows, columns, entries = Sparse.of(matrix)._triplets()
    entries, dense = promoted((entries, dense))
    return sparse_product(rows, columns, entries, dense, matrix.shape[0])


@method("dot")
@implements(*(kind.dot for kind in _CLASSES))
def dot(self: Any, other: Any) -> Any:
    return combined("matmul" if is_sparse(other) or np.ndim(other) else "mul", self, other)


@method("multiply")
@implements(*(kind.multiply for kind in _CLASSES))
def multiply(self: Any, other: Any) -> Any:
    if not is_sparse(other) and not np.ndim(other):
        return combined("mul", self, other)
    other = other if is_sparse(other) else as_array(other)
    expected, (rows, columns, entries) = (
        outline(self).multiply(outline(other)),
        Sparse.of(self)._triplets(),
    )
    if expected.shape != self.shape or not sparse.issparse(expected):
        raise not_covered("it is broadcast")
    if is_sparse(other) and other.shape == self.shape:
        theirs = Sparse.of(other)._canonical()
        numbers = sparse.csr_array(theirs._layout)[rows, columns] if len(rows) else rows
        kept = np.flatnonzero(numbers)
        factors = taken(theirs._entries, numbers[kept].astype(INDEX) - 1)
        return _like(expected, Triplets(rows[kept], columns[kept], taken(entries, kept) * factors))
    dense = Sparse.of(other).toarray() if is_sparse(other) else other
    positions = np.broadcast_to(np.arange(dense.size).reshape(dense.shape), self.shape)[
        rows, columns
    ]
    return _like(expected, Triplets(rows, columns, entries * gather(dense, positions)))


@implements(sparse.kron)
def kron(A: Any, B: Any, format: str | None = None) -> Any:
    if not (is_sparse(A) and is_sparse(B)):
        old = sparse.isspmatrix(outline(A if is_sparse(A) else B)) or not (
            is_sparse(A) or is_sparse(B)
        )
        kind = sparse.coo_matrix if old else sparse.coo_array
        A, B = (x if is_sparse(x) else moved(kind, x) for x in (A, B))
    expected = sparse.kron(outline(A), outline(B), format or "csr")
    a, b = Sparse.of(A)._triplets(), Sparse.of(B)._triplets()
    rows, columns = (np.add.outer(a[k] * B.shape[k], b[k]).ravel() for k in (0, 1))
    return _like(expected, Triplets(rows, columns, np.outer(a.entries, b.entries).reshape(-1)))


@method("power")
def power(self: Sparse, n: Any) -> Sparse:
    outline(self).power(peek(n))
    return Sparse.of(self)._tidied()._with_entries(lambda x: x**n)


@method("astype")
def astype(self: Sparse, dtype: Any, casting: str = "unsafe", copy: bool = True) -> Sparse:
    if not copy and self.dtype == dtype:
        return self
    return (self if self.dtype == dtype else self._tidied())._with_entries(
        lambda x: x.astype(dtype)
    )


@method("sum")
def sum_(self: Sparse, axis: int | None = None, dtype: Any = None, out: None = None) -> Any:
    if out is not None:
        raise not_covered("out= is not honoured")
    expected, triplets = outline(self).sum(axis, dtype), self._triplets()
    entries = as_dtype(triplets.entries, expected.dtype)
    if not expected.shape:
        return np.sum(entries)
    totals = scatter_add(
        np.zeros(expected.size, expected.dtype), triplets[1 - (axis or 0) % 2], entries
    )
    return as_dense(totals.reshape(expected.shape), isinstance(expected, np.matrix))


@method("mean")
def mean(self: Sparse, axis: int | None = None, dtype: Any = None, out: None = None) -> Any:
    count = self.shape[0] * self.shape[1] if axis is None else self.shape[axis]
    return sum_(combined("truediv", self, count), axis, dtype, out)


@method("trace")
def trace(self: Sparse, offset: int = 0) -> Value:
    return np.sum(self.diagonal(offset))


@method("todense")
def todense(self: Sparse) -> Any:
    return moved(operator.methodcaller("todense"), self)


@method("setdiag")
def setdiag(self: Sparse, values: Any, k: int = 0) -> None:
    self._edit(lambda matrix, numbers: matrix.setdiag(numbers, k), values)


@method("sum_duplicates", "sort_indices")
def tidy(self: Sparse) -> None:
    if not self._is_tidy():
        self._become(self._tidied())


@method("eliminate_zeros")
def eliminate_zeros(self: Sparse) -> None:
    self._storing = min(self._storing, Storing.WITHOUT_ZEROS)
