"""The direct solvers of `scipy.sparse.linalg`."""

import hashlib
import warnings
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from scipy.sparse import csc_array, linalg

from reversediff.functions.wrappers.sparse.dense import not_covered
from reversediff.functions.wrappers.sparse.matrix import Sparse, is_sparse, moved
from reversediff.operands.coercion import as_array
from reversediff.primitives.core import FLOAT, Array, DType, Value
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.linalg.sparse import SparseSystem, factorise, sparse_solve
from reversediff.primitives.registry import implements, unsupported

# Equal patterns are one object, so that the solves in a loop are alike and share their factors.
_systems: WeakValueDictionary[Hashable, SparseSystem] = WeakValueDictionary()


class _Given(NamedTuple):
    """Factors that SciPy has made of a plain matrix."""

    factors: Any
    dtype: DType

    def solve(self, entries: Array, b: Array, transposed: bool) -> Array:
        x = self.factors.solve(np.asarray(b, self.dtype), "T" if transposed else "N")
        return np.asarray(x, FLOAT)


class Factors:
    """Stands for a `SuperLU`."""

    def __init__(self, system: Any, entries: Value, size: int, dtype: DType) -> None:
        self._system, self._entries, self._dtype, self.shape = system, entries, dtype, (size, size)

    def solve(self, rhs: Any, trans: str = "N") -> Value:
        if trans not in ("N", "T", "H"):
            raise ValueError("trans must be N, T, or H")
        if (b := as_array(rhs)).ndim not in (1, 2) or len(b) != self.shape[0]:
            raise ValueError(f"a right-hand side of shape {b.shape} does not suit {self.shape}")
        x = sparse_solve(
            self._entries, as_dtype(b, FLOAT), system=self._system, transposed=trans != "N"
        )
        return as_dtype(x, np.result_type(self._dtype, b.dtype, np.float32))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(linalg.SuperLU, name):
            raise AttributeError(name)
        raise not_covered(f"the .{name} of its factors has no rule")


def _factors_of(matrix: Any, **options: Any) -> Factors:
    own = Sparse.of(matrix if is_sparse(matrix) else moved(csc_array, matrix))._canonical()
    if own.shape[0] != own.shape[1]:
        raise ValueError(f"matrix must be square (has shape {own.shape})")
    rows, columns, entries = own._triplets()
    key = own.shape, hashlib.sha1(np.append(rows, columns).data).digest(), repr(options)
    system = _systems.setdefault(key, SparseSystem(rows, columns, own.shape[0], **options))
    return Factors(system, as_dtype(entries, FLOAT).copy(), own.shape[0], own.dtype)


@implements(linalg.splu)
def splu(
    A: Any,
    permc_spec: str | None = None,
    diag_pivot_thresh: float | None = None,
    relax: int | None = None,
    panel_size: int | None = None,
    options: dict[str, Any] | None = None,
) -> Factors:
    if options and "ColPerm" in options:
        raise unsupported("splu", "ColPerm among the options is not honoured; use permc_spec=")
    tuning = {"diag_pivot_thresh": diag_pivot_thresh, "relax": relax, "panel_size": panel_size}
    factors = _factors_of(A, permc_spec=permc_spec, options=dict(options or {}), **tuning)
    factorise(factors._entries, system=factors._system)
    return factors


@implements(linalg.factorized)
def factorized(A: Any) -> Callable[[Any], Value]:
    return splu(A).solve


@implements(linalg.spsolve)
def spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Value:
    if is_sparse(b) and b.shape[1:] not in ((), (1,)):
        raise unsupported("spsolve", "a sparse b of several columns has no rule; use b.toarray()")
    b = as_array(b.toarray() if is_sparse(b) else b)
    factors = _factors_of(A, permc_spec=permc_spec)
    try:
        factorise(factors._entries, system=factors._system)
    except RuntimeError:
        warnings.warn("Matrix is exactly singular", linalg.MatrixRankWarning, stacklevel=2)
    return factors.solve(b[:, 0] if b.shape[1:] == (1,) else b)


@implements(linalg.SuperLU.solve)
def solve_by_given(self: Any, rhs: Any, trans: str = "N") -> Value:
    dtype = as_array(self.solve(np.zeros(self.shape[0], np.float32))).dtype
    return Factors(_Given(self, dtype), np.zeros(1), self.shape[0], dtype).solve(rhs, trans)
