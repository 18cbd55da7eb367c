"""`numpy.linalg`."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.linalg._linalg import EighResult, QRResult, SlogdetResult, SVDResult

from reversediff.functions.arguments import inexact
from reversediff.functions.numpy.norms import matrix_norm, vector_norm
from reversediff.operands.coercion import as_array, promoted
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import as_dtype, where
from reversediff.primitives.linalg import basic, factorisations, matrix_functions
from reversediff.primitives.linalg.factorisations import symmetric
from reversediff.primitives.registry import implements, unsupported

_UNSET: Any = object()


def matrices(a: Any) -> Value:
    a = inexact(a)
    if a.ndim < 2:
        raise LinAlgError(f"expected matrices, got shape {a.shape}")
    return a


def square_matrices(a: Any) -> Value:
    a = inexact(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"expected square matrices, got shape {a.shape}")
    return a


def solved(solver: Any, a: Any, b: Any, **params: Any) -> Value:
    """Apply a solver of matrix equations to a right-hand side that may be a vector."""
    a, b = promoted((square_matrices(a), b))
    if not b.ndim or b.shape[-2 if b.ndim > 1 else 0] != a.shape[-1]:
        raise ValueError(f"solve: shapes {a.shape} and {b.shape} do not match")
    return solver(a, b[:, None], **params)[..., 0] if b.ndim == 1 else solver(a, b, **params)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Value:
    return solved(basic.solve, a, b)


@implements(np.linalg.inv)
def inv(a: Any) -> Value:
    a = square_matrices(a)
    return basic.solve(a, np.eye(a.shape[-1], dtype=a.dtype))


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Value:
    a = square_matrices(a)
    return basic.cholesky(a.mT).mT if upper else basic.cholesky(a)


@implements(np.linalg.det)
def det(a: Any) -> Value:
    a = square_matrices(a)
    # Beyond two rows, expanding by minors would be less accurate than elimination.
    if a.shape[-1] == 2:
        return a[..., 0, 0] * a[..., 1, 1] - a[..., 0, 1] * a[..., 1, 0]
    return matrix_functions.det(a) if a.shape[-1] > 2 else np.prod(a, axis=(-2, -1))


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> SlogdetResult:
    a = square_matrices(a)
    return SlogdetResult(basic.det_sign(a), basic.log_abs_det(a))


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> EighResult:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    lower = UPLO.upper() == "L"
    return EighResult(*factorisations.eigh(symmetric(square_matrices(a), lower=lower), lower=lower))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Value:
    return eigh(a, UPLO).eigenvalues


def _completed(basis: Value, a: Value, of: str) -> Value:
    """The orthonormal columns `basis`, from a factorisation of `a`, made square."""
    missing = basis.shape[-2] - basis.shape[-1]
    if not missing:
        return basis
    extra = factorisations.completion(a, of=of)
    if missing == 1:
        # One column is fixed by the others, and projecting it again makes it follow them.
        extra = extra - basis @ (basis.mT @ extra)
        extra = extra / vector_norm(extra, axis=-2, keepdims=True)
    else:
        refusal = unsupported(of, "the result depends on the arbitrary vectors of a full basis")
        extra = factorisations.without_rule(extra, a, message=str(refusal))
    return np.concatenate([basis, extra], axis=-1)


def _hermitian_svd(a: Any) -> SVDResult:
    values, vectors = eigh(a)
    order = np.argsort(abs(values), axis=-1)[..., ::-1]
    values = np.take_along_axis(values, order, -1)
    u = np.take_along_axis(vectors, order[..., None, :], -1)
    return SVDResult(u, abs(values), where(values[..., None, :] < 0, -u, u).mT)


@implements(np.linalg.svd)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Value:
    a = matrices(a)
    u, s, vh = _hermitian_svd(a) if hermitian else factorisations.svd(a)
    if not compute_uv:
        return s
    if full_matrices:
        u, vh = _completed(u, a, "svd"), _completed(vh.mT, a, "svd").mT
    return SVDResult(u, s, vh)


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Value:
    return svd(x, compute_uv=False)


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Value:
    if mode not in ("reduced", "complete", "r"):
        raise unsupported("qr", f"mode={mode!r}")
    a = matrices(a)
    *stack, rows, columns = a.shape
    q, r = factorisations.qr(a[..., :rows])
    if columns > rows:
        r = np.concatenate([r, q.mT @ a[..., rows:]], axis=-1)
    elif mode == "complete" and rows > columns:
        q = _completed(q, a, "qr")
        r = np.concatenate([r, np.zeros((*stack, rows - columns, columns), a.dtype)], axis=-2)
    return r if mode == "r" else QRResult(q, r)


def rounding_level(a: Value) -> float:
    """The size, relative to the largest, below which a singular value of `a` is noise."""
    return float(max(a.shape[-2:]) * np.finfo(a.dtype).eps)


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> Value:
    a = symmetric(square_matrices(a), lower=True) if hermitian else matrices(a)
    if rcond is not None and rtol is not _UNSET:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if rcond is None:
        rcond = 1e-15 if rtol is _UNSET else rounding_level(a) if rtol is None else rtol
    if np.ndim(rcond):
        raise unsupported("pinv", "an array of cut-offs")
    rcond, noise = float(rcond), 8 * rounding_level(a)
    if rcond > noise:
        # What is cut off may be large enough to matter, so its removal is differentiated too.
        u, s, vh = factorisations.svd(a)
        cut = ((s <= rcond * s[..., :1]) & (s > noise * s[..., :1]))[..., None, :]
        a = a - where(cut, u * s[..., None, :], 0) @ where(cut.mT, vh, 0)
    return factorisations.pinv(a, rtol=rcond)


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Value:
    a = inexact(A)
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    if a.ndim < 2:
        return np.any(a != 0).astype(int)
    s = svd(a, compute_uv=False, hermitian=hermitian)
    if tol is None:
        tol = s[..., 0] * (rounding_level(a) if rtol is None else rtol)
    return np.sum(s > np.expand_dims(tol, -1), axis=-1)


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Value, ...]:
    a, b = promoted((matrices(a), b))
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise LinAlgError(f"lstsq: shapes {a.shape} and {b.shape} do not match")
    if rcond is None or not 0 < rcond < 1:
        rcond = rounding_level(a) if rcond is None else np.finfo(a.dtype).eps / 2
    s = svdvals(a)
    rank = as_dtype(np.sum(s > rcond * s[0]), np.dtype(np.int32))
    x = pinv(a, rcond) @ b
    if a.shape[0] > a.shape[1] and rank == a.shape[1]:
        return x, np.sum(np.square(b - a @ x), axis=0).reshape(-1), rank, s
    return x, np.empty(0, a.dtype), rank, s


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Value:
    if p in (None, 2, -2):
        s = svdvals(x)
        is_zero = s[..., 0] == 0
        largest = where(is_zero, 1, s[..., 0])
        return where(is_zero, np.inf, s[..., -1] / largest) if p == -2 else largest / s[..., -1]
    x = square_matrices(x)
    singular = basic.det_sign(x) == 0
    invertible = where(singular.reshape(*singular.shape, 1, 1), np.eye(x.shape[-1], dtype=bool), x)
    return where(singular, np.inf, matrix_norm(x, ord=p) * matrix_norm(inv(invertible), ord=p))


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Value:
    square_matrices(a)
    a, n = as_array(a), operator.index(n)
    if n == 0:
        return np.full_like(a, np.eye(a.shape[-1]))
    squares = [inv(a) if n < 0 else a]
    while 1 << len(squares) <= abs(n):
        squares.append(squares[-1] @ squares[-1])
    return functools.reduce(np.matmul, (x for bit, x in enumerate(squares) if abs(n) >> bit & 1))


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any]) -> Value:
    factors = [as_array(factor) for factor in arrays]
    if len(factors) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(factors) == 2:
        return np.dot(*factors)
    if any(x.ndim != 2 for x in factors[1:-1]) or {factors[0].ndim, factors[-1].ndim} - {1, 2}:
        raise LinAlgError("multi_dot takes matrices, with at most a vector at each end")
    sizes = [math.prod(factors[0].shape[:-1]), *(x.shape[0] for x in factors[1:])]
    sizes.append(math.prod(factors[-1].shape[1:]))

    @functools.cache
    def cheapest(start: int, end: int) -> tuple[int, int]:
        """The least cost of multiplying `factors[start:end]`, and where to split them for it."""
        costs = (
            (cheapest(start, k)[0] + cheapest(k, end)[0] + sizes[start] * sizes[k] * sizes[end], k)
            for k in range(start + 1, end)
        )
        return min(costs, default=(0, start))

    def product(start: int, end: int) -> Value:
        split = cheapest(start, end)[1]
        return factors[start] if split == start else product(start, split) @ product(split, end)

    return product(0, len(factors))


@implements(np.linalg.tensorinv)
def tensorinv(a: Any, ind: int = 2) -> Value:
    a = as_array(a)
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    return inv(a.reshape(math.prod(a.shape[ind:]), -1)).reshape(a.shape[ind:] + a.shape[:ind])


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any) -> Value:
    a, b = as_array(a), as_array(b)
    return solve(a.reshape(b.size, -1), b.ravel()).reshape(a.shape[b.ndim :])


# The array API's spellings of functions in NumPy's main namespace.
implements(np.linalg.matmul)(lambda x1, x2, /: np.matmul(x1, x2))
implements(np.linalg.outer)(lambda x1, x2, /: np.outer(x1, x2))
implements(np.linalg.cross)(lambda x1, x2, /, *, axis=-1: np.cross(x1, x2, axis=axis))
implements(np.linalg.vecdot)(
    lambda x1, x2, /, *, axis=-1: np.vecdot(np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1))
)
implements(np.linalg.tensordot)(lambda x1, x2, /, *, axes=2: np.tensordot(x1, x2, axes))
implements(np.linalg.trace)(lambda x, /, *, offset=0: np.trace(x, offset, -2, -1))
implements(np.linalg.diagonal)(lambda x, /, *, offset=0: np.diagonal(x, offset, -2, -1))
implements(np.linalg.matrix_transpose)(lambda x, /: np.swapaxes(x, -2, -1))
