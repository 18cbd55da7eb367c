"""Products with constant `scipy.sparse` matrices."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from reversediff.operands.coercion import as_array, as_operand, promoted
from reversediff.operands.wrappers import ADAPTERS, Adapter, Call, Keywords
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


@implements(sparse.csr_array.__matmul__)
def product(left: Any, right: Any) -> Value:
    """The matrix product of a sparse matrix and a dense one, in either order."""
    if sparse.issparse(left):
        return _sparse_times_dense(left, as_array(right))
    return _sparse_times_dense(right.T, as_array(left).T).T


@implements(sparse.csr_array.dot, sparse.coo_array.dot)
def dot(self: Any, other: Any) -> Value:
    return product(self, other)


class Combination:
    """A sum of sparse constants with tracked factors, as in `(A + weight * B) @ x`."""

    __array_ufunc__ = None

    def __init__(self, terms: Iterable[tuple[Value, Any]]) -> None:
        self._terms = list(terms)
        self.shape = self._terms[0][1].shape

    @property
    def T(self) -> "Combination":
        return Combination((factor, matrix.T) for factor, matrix in self._terms)

    def toarray(self) -> Value:
        return sum(factor * matrix.toarray() for factor, matrix in self._terms)

    def __add__(self, other: Any) -> "Combination":
        other = multiple(1, other) if sparse.issparse(other) else other
        if not isinstance(other, Combination):
            raise unsupported("A tracked sparse matrix", "it is added to something not sparse")
        if other.shape != self.shape:
            raise ValueError(f"cannot add matrices of shapes {self.shape} and {other.shape}")
        return Combination(self._terms + other._terms)

    def __mul__(self, other: Any) -> "Combination":
        if (other := as_operand(other)) is NotImplemented or np.ndim(other):
            raise unsupported("A tracked sparse matrix", "`*` takes a number; products need `@`")
        return Combination((factor * other, matrix) for factor, matrix in self._terms)

    def __matmul__(self, other: Any) -> Value:
        if sparse.issparse(other):
            return Combination((factor, matrix @ other) for factor, matrix in self._terms)
        return sum(factor * product(matrix, other) for factor, matrix in self._terms)

    def __rmatmul__(self, other: Any) -> Value:
        return (self.T @ (other if sparse.issparse(other) else as_array(other)).T).T

    def __neg__(self) -> "Combination":
        return self * -1

    def __sub__(self, other: Any) -> Value:
        return self + -other

    def __rsub__(self, other: Any) -> Value:
        return -self + other

    def __truediv__(self, other: Any) -> Value:
        return self * (1 / other)

    __radd__, __rmul__, dot = __add__, __mul__, __matmul__


def multiple(factor: Value, matrix: Any) -> Combination:
    # Multiplying copies both, so later writes to either go unseen, as they would in SciPy.
    return Combination([(factor * 1, matrix * 1)])


class SparseConstants(Adapter):
    def owns(self, kind: type) -> bool:
        return issubclass(kind, sparse.sparray | sparse.spmatrix)

    def as_array(self, value: Any) -> Value:
        raise _not_covered(f"A {type(value).__name__} in place of an array")

    def operate(self, left: Any, name: str, right: Any) -> Any:
        matrix, other = (left, right) if sparse.issparse(left) else (right, left)
        name, other = name.removeprefix("i"), as_operand(other)
        if other is NotImplemented:
            return NotImplemented
        # The older `spmatrix` classes take `*` for the matrix product, as `np.matrix` does.
        if name == "matmul" or (name == "mul" and sparse.isspmatrix(matrix) and other.shape):
            return product(left, right)
        if not other.shape and (name == "mul" or (name == "truediv" and left is matrix)):
            return multiple(other if name == "mul" else 1 / other, matrix)
        raise _not_covered(name)

    def function(self, function: Any, args: Sequence[Any], kwargs: Keywords, proceed: Call) -> Any:
        return proceed(function, args, kwargs)


def _not_covered(what: str) -> Exception:
    return unsupported(what, "of sparse constants, only matrix products are covered")


ADAPTERS.append(SparseConstants())
