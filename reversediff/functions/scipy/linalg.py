"""`scipy.linalg`. The `overwrite_` keywords only give a permission, which goes unused."""

from typing import Any

import numpy as np
import scipy.linalg

from reversediff.functions.arguments import finite, inexact
from reversediff.functions.numpy import linalg, norms
from reversediff.functions.numpy.linalg import solved, square_matrices
from reversediff.functions.scipy.checks import require
from reversediff.operands.coercion import as_array, promoted
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.linalg import basic, elimination, factorisations, matrix_functions
from reversediff.primitives.linalg.factorisations import symmetric
from reversediff.primitives.registry import implements, unsupported

# The routine for the standard problem to which each generalised one is reduced.
_REDUCED_DRIVERS = {"gv": "ev", "gvd": "evd", "gvx": "evx"}


def checked(a: Any, check_finite: bool) -> Value:
    return finite(inexact(a)) if check_finite else inexact(a)


def square(a: Any, check_finite: bool) -> Value:
    a = checked(a, check_finite)
    return square_matrices(a.reshape(1, -1) if a.ndim < 2 else a)


def _solve_by_factor(factor: Value, b: Value) -> Value:
    """Solve `factor @ factor.T @ x = b`, reading only the factor's lower triangle."""
    half = basic.solve_triangular(factor, b, lower=True)
    return basic.solve_triangular(factor.mT, half, lower=False)


def _solve_assuming(a: Value, b: Value, *, structure: str | None, lower: bool, flip: bool) -> Value:
    """Solve with `a`, or its transpose, reading only the entries that its structure implies."""
    if structure in ("pos", "positive definite"):
        return _solve_by_factor(basic.cholesky(a if lower else a.mT), b)
    if structure in ("upper triangular", "lower triangular"):
        is_lower = structure == "lower triangular"
        return basic.solve_triangular(a.mT if flip else a, b, lower=is_lower != flip)
    if structure in ("sym", "symmetric", "her", "hermitian"):
        a = symmetric(a, lower=lower)
    elif structure in ("diagonal", "tridiagonal"):
        order = np.arange(a.shape[-1])
        a = where(abs(order - order[:, None]) <= (structure == "tridiagonal"), a, 0)
    elif structure not in (None, "gen", "general", "banded"):
        raise ValueError(f"{structure} is not a recognized matrix structure")
    return basic.solve(a.mT if flip else a, b)


@implements(scipy.linalg.solve)
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Value:
    a, b = square(a, check_finite), checked(b, check_finite)
    b = b if b.ndim else b.reshape(1)
    return solved(_solve_assuming, a, b, structure=assume_a, lower=lower, flip=bool(transposed))


@implements(scipy.linalg.inv)
def inv(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Value:
    a = square(a, check_finite)
    identity = np.eye(a.shape[-1], dtype=a.dtype)
    return _solve_assuming(a, identity, structure=assume_a, lower=lower, flip=False)


@implements(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Value:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    a, b = square(a, check_finite), checked(b, check_finite)
    if unit_diagonal:
        a = elimination.with_unit_diagonal(a)
    if trans not in (0, "N"):
        a, lower = a.mT, not lower
    return solved(basic.solve_triangular, a, b, lower=bool(lower))


@implements(scipy.linalg.cholesky)
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Value:
    return linalg.cholesky(square(a, check_finite), upper=not lower)


def _keeps_other_triangle(overwrite_a: bool) -> bool:
    """LAPACK does. From 1.18 on, SciPy hands it only one triangle unless it may overwrite."""
    return bool(scipy.linalg.cho_factor(np.eye(2) + 1, overwrite_a=overwrite_a)[0][1, 0])


@implements(scipy.linalg.cho_factor)
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Value, Any]:
    a = square(a, check_finite)
    factor = linalg.cholesky(a, upper=not lower)
    if _keeps_other_triangle(overwrite_a):
        mask = np.tri(a.shape[-1], dtype=bool)
        factor = where(mask if lower else mask.T, factor, a)
    return factor, np.full(a.shape[:-2], lower) if a.ndim > 2 else lower


@implements(scipy.linalg.cho_solve)
def cho_solve(
    c_and_lower: tuple[Any, Any], b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Value:
    c, lower = square(c_and_lower[0], check_finite), np.asarray(c_and_lower[1])
    if lower.any() != lower.all():
        raise unsupported("cho_solve", "a stack of both upper and lower factors")
    return solved(_solve_by_factor, c if lower.all() else c.mT, checked(b, check_finite))


def _single(name: str, a: Value, b: Value) -> None:
    if a.ndim != 2 or b.ndim > 2:
        raise unsupported(name, "a stack of matrices")


@implements(scipy.linalg.lu_factor)
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Value:
    a = checked(a, check_finite)
    if a.ndim != 2 or a.shape[0] != a.shape[1]:
        raise unsupported("lu_factor", "the argument is not one square matrix")
    return elimination.lu(a)


@implements(scipy.linalg.lu)
def lu(
    a: Any,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> tuple[Value, ...]:
    factors, pivots = lu_factor(a, check_finite=check_finite)
    lower, upper = np.tril(elimination.with_unit_diagonal(factors)), np.triu(factors)
    rows = np.argsort(elimination.row_order(pivots))
    if permute_l:
        return elimination.take_rows(lower, rows), upper
    if p_indices:
        return rows.astype(np.int32), lower, upper
    return (rows[:, None] == np.arange(len(rows))).astype(factors.dtype), lower, upper


@implements(scipy.linalg.lu_solve)
def lu_solve(
    lu_and_piv: tuple[Any, Any],
    b: Any,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Value:
    require(trans in (0, 1, 2), "trans must be 0, 1 or 2")

    def solver(factors: Value, b: Value) -> Value:
        _single("lu_solve", factors, b)
        order = elimination.row_order(as_array(lu_and_piv[1]))
        unit = elimination.with_unit_diagonal(factors)
        if trans:
            half = basic.solve_triangular(factors.mT, b, lower=True)
            shuffled = basic.solve_triangular(unit.mT, half, lower=False)
            return elimination.take_rows(shuffled, np.argsort(order))
        half = basic.solve_triangular(unit, elimination.take_rows(b, order), lower=True)
        return basic.solve_triangular(factors, half, lower=False)

    return solved(solver, lu_and_piv[0], checked(b, check_finite))


@implements(scipy.linalg.solve_banded)
def solve_banded(
    l_and_u: tuple[int, int],
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Value:
    bands, b = promoted((checked(ab, check_finite), checked(b, check_finite)))
    _single("solve_banded", bands, b)
    if bands.shape != (sum(l_and_u) + 1, len(b)):
        raise ValueError(f"bands of shape {bands.shape} do not match {l_and_u} and {b.shape}")
    columns = b.reshape(len(b), -1)
    return elimination.solve_banded(bands, columns, below=int(l_and_u[0])).reshape(b.shape)


@implements(scipy.linalg.det)
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Value:
    return linalg.det(square(a, check_finite))


@implements(scipy.linalg.expm)
def expm(A: Any) -> Value:
    a = square(A, check_finite=False)
    return matrix_functions.expm(a) if a.shape[-1] > 1 else np.exp(a)


implements(scipy.linalg.logm)(lambda A: matrix_functions.logm(square_matrices(A)))
implements(scipy.linalg.sqrtm)(lambda A: matrix_functions.sqrtm(square_matrices(A)))


@implements(scipy.linalg.norm)
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Value:
    a = checked(a, check_finite)
    if a.ndim == 1 and a.size and ord in (None, 2) and axis is None and not keepdims:
        return norms.scaled_length(a)
    return norms.norm(a, ord, axis, keepdims)


@implements(scipy.linalg.eigh)
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    driver: str | None = None,
) -> Value:
    if type not in (1, 2, 3):
        raise ValueError('"type" keyword only accepts 1, 2, and 3.')
    a = symmetric(square(a, check_finite), lower=lower)
    subset = None if subset_by_index is None else tuple(map(int, subset_by_index))
    if b is not None:
        b = square(b, check_finite)
        a, factor = promoted((a, basic.cholesky(b if lower else b.mT)))
        if type == 1:
            half = basic.solve_triangular(factor, a, lower=True)
            a = basic.solve_triangular(factor, half.mT, lower=True)
        else:
            a = factor.mT @ a @ factor
        driver = _REDUCED_DRIVERS[driver or ("gvx" if subset else "gvd")]
    values, vectors = factorisations.eigh(
        a, lower=bool(lower), driver=driver or "evr", subset=subset
    )
    if subset:
        chosen = slice(subset[0], subset[1] + 1)
        values, vectors = values[..., chosen], vectors[..., chosen]
    if eigvals_only:
        return values
    if b is not None and type == 3:
        vectors = factor @ vectors
    elif b is not None:
        vectors = basic.solve_triangular(factor.mT, vectors, lower=False)
    return values, vectors


@implements(scipy.linalg.eigvalsh)
def eigvalsh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    subset_by_index: Any = None,
    driver: str | None = None,
) -> Value:
    options = {"check_finite": check_finite, "subset_by_index": subset_by_index, "driver": driver}
    return eigh(a, b, lower=lower, eigvals_only=True, **options)


@implements(scipy.linalg.svd)
def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Value:
    if lapack_driver != "gesdd" and (compute_uv or lapack_driver != "gesvd"):
        raise unsupported("svd", f"the signs of the vectors from {lapack_driver!r}")
    return linalg.svd(checked(a, check_finite), full_matrices, compute_uv)


@implements(scipy.linalg.svdvals)
def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Value:
    return linalg.svdvals(checked(a, check_finite))


@implements(scipy.linalg.qr)
def qr(
    a: Any, overwrite_a: bool = False, *, mode: str = "full", check_finite: bool = True
) -> tuple[Value, ...]:
    if mode not in ("full", "economic", "r"):
        raise unsupported("qr", f"mode={mode!r}")
    q, r = linalg.qr(checked(a, check_finite), "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@implements(scipy.linalg.pinv)
def pinv(a: Any, *, rtol: Any = None, check_finite: bool = True) -> Value:
    return linalg.pinv(checked(a, check_finite), rtol=rtol)


@implements(scipy.linalg.pinvh)
def pinvh(a: Any, *, rtol: Any = None, lower: bool = True, check_finite: bool = True) -> Value:
    return linalg.pinv(symmetric(square(a, check_finite), lower=lower), rtol=rtol)


def _has_residues_of_nan() -> bool:
    """At deficient rank, SciPy gives these from 1.18 on, and before that an empty array."""
    return bool(np.size(scipy.linalg.lstsq(np.zeros((2, 1)), np.zeros(2))[1]))


@implements(scipy.linalg.lstsq)
def lstsq(
    a: Any,
    b: Any,
    cond: float | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> tuple[Value, ...]:
    if lapack_driver not in (None, "gelsd", "gelss"):
        raise unsupported("lstsq", f"lapack_driver={lapack_driver!r}")
    a, b = checked(a, check_finite), checked(b, check_finite)
    x, residues, rank, s = linalg.lstsq(a, b, np.finfo(a.dtype).eps if cond is None else cond)
    if not residues.size and a.shape[0] > a.shape[1] and _has_residues_of_nan():
        residues = np.full(b.shape[1:] or 1, np.nan, x.dtype)
    return x, residues[0] if b.ndim == 1 and residues.size else residues, rank, s


@implements(scipy.linalg.block_diag)
def block_diag(*arrs: Any) -> Value:
    blocks = [x.reshape(1, -1) if x.ndim < 2 else x for x in promoted(arrs)]
    stack = np.broadcast_shapes(*(block.shape[:-2] for block in blocks))
    start, width, rows = 0, sum(block.shape[-1] for block in blocks), []
    for block in blocks:
        height, end = block.shape[-2], start + block.shape[-1]
        left, right = (np.zeros((*stack, height, n), block.dtype) for n in (start, width - end))
        middle = np.broadcast_to(block, stack + block.shape[-2:])
        rows.append(np.concatenate([left, middle, right], axis=-1))
        start = end
    return np.concatenate(rows, axis=-2)


def _vector(name: str, x: Any) -> Value:
    if (x := as_array(x)).ndim > 1:
        raise unsupported(name, "a stack of vectors")
    return x.reshape(-1)


@implements(scipy.linalg.toeplitz)
def toeplitz(c: Any, r: Any = None) -> Value:
    c, r = _vector("toeplitz", c), _vector("toeplitz", c if r is None else r)
    positions = r.size - 1 + np.arange(c.size)[:, None] - np.arange(r.size)
    return np.concatenate([r[:0:-1], c])[positions]


@implements(scipy.linalg.hankel)
def hankel(c: Any, r: Any = None) -> Value:
    c = _vector("hankel", c)
    r = np.zeros(c.shape, c.dtype) if r is None else _vector("hankel", r)
    return np.concatenate([c, r[1:]])[np.arange(c.size)[:, None] + np.arange(r.size)]


@implements(scipy.linalg.circulant)
def circulant(c: Any) -> Value:
    c = as_array(c)
    order = np.arange(c.shape[-1])
    return c[..., order[:, None] - order]
