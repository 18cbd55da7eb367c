"""`numpy.linalg`."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.linalg._linalg import SlogdetResult

from reversediff.functions.ufuncs import frozen, with_smooth_square
from reversediff.primitives import linalg
from reversediff.primitives.coercion import as_array, promoted
from reversediff.primitives.core import FLOAT, Value, is_float
from reversediff.primitives.elementwise import as_dtype, where
from reversediff.primitives.registry import implements


def as_floats(a: Any) -> Value:
    a = as_array(a)
    return a if is_float(a) else as_dtype(a, FLOAT)


def square_matrices(a: Any) -> Value:
    a = as_floats(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"expected square matrices, got shape {a.shape}")
    return a


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Value:
    a, b = promoted((square_matrices(a), b))
    return linalg.solve(a, b[:, None])[..., 0] if b.ndim == 1 else linalg.solve(a, b)


@implements(np.linalg.inv)
def inv(a: Any) -> Value:
    a = square_matrices(a)
    return linalg.solve(a, np.eye(a.shape[-1], dtype=a.dtype))


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Value:
    a = square_matrices(a)
    return linalg.cholesky(a.mT).mT if upper else linalg.cholesky(a)


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> SlogdetResult:
    a = square_matrices(a)
    return SlogdetResult(linalg.det_sign(a), linalg.log_abs_det(a))


@implements(np.linalg.norm)
def norm(x: Any, *, axis: Any = None, keepdims: bool = False) -> Value:
    squares = np.sum(np.square(as_floats(x)), axis, keepdims=keepdims)
    # Selecting the zero keeps the square root's infinite slope out of the gradient.
    result = where(squares == 0, 0, np.sqrt(squares))
    return with_smooth_square(result, lambda: frozen(squares))
