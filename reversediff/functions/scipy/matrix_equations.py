"""The matrix equations of `scipy.linalg`, and its functions and solvers for special matrices."""

import operator
from typing import Any

import numpy as np
import scipy.linalg

from reversediff.functions.arguments import as_doubles, inexact, known
from reversediff.functions.scipy import linalg
from reversediff.functions.scipy.linalg import checked, square
from reversediff.operands.coercion import promoted
from reversediff.primitives.composite import held
from reversediff.primitives.core import BOOL, Primitive, Rule, Spec, Value
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.linalg import basic, matrix_functions
from reversediff.primitives.linalg.equations import (
    lyapunov,
    nearest_orthogonal,
    riccati,
    sylvester,
)
from reversediff.primitives.registry import implements, unsupported
from reversediff.tracked.base import carries_derivative


def _equation(a: Any, b: Any, q: Any) -> list[Value]:
    q = inexact(q)
    a, b, q = promoted((square(a, True), square(b, True), np.atleast_2d(q)))
    if q.shape[-2:] != (a.shape[-1], b.shape[-1]):
        raise ValueError(f"a right side of shape {q.shape} does not match {a.shape} and {b.shape}")
    return [a, b, q]


@implements(scipy.linalg.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Value:
    return sylvester(*_equation(a, b, q))


@implements(scipy.linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Any, q: Any) -> Value:
    a, _, q = _equation(a, a, checked(q, True))
    return sylvester(a, a.mT, q)


@implements(scipy.linalg.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: Any, q: Any, method: str | None = None) -> Value:
    a, _, q = map(as_doubles, _equation(a, a, checked(q, True)))
    size = a.shape[-1]
    method = ("direct" if size < 10 else "bilinear") if method is None else method.lower()
    if method == "bilinear":
        return lyapunov((np.eye(size) - a) / 2, np.eye(size) + a, q)
    if method != "direct":
        raise ValueError(f"Unknown solver {method}")
    pairs = a[..., :, None, :, None] * a[..., None, :, None, :]
    system = np.eye(size * size) - pairs.reshape(*a.shape[:-2], size * size, size * size)
    solution = basic.solve(system, q.reshape(*q.shape[:-2], size * size, 1))
    return solution.reshape(*solution.shape[:-2], size, size)


def _riccati_solver(name: str, *, is_discrete: bool) -> Rule:
    def solve(
        a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: bool = True
    ) -> Value:
        is_general = e is not None or s is not None
        a, b, q, r = (np.atleast_2d(as_doubles(x)) for x in (a, b, q, r))
        e = np.eye(len(a)) if e is None else np.atleast_2d(as_doubles(e))
        s = np.zeros(b.shape) if s is None else np.atleast_2d(as_doubles(s))
        if any(x.ndim > 2 for x in (a, b, q, r, e, s)):
            raise unsupported(name, "a stack of matrices")
        options = {"is_discrete": is_discrete, "is_general": is_general, "balanced": bool(balanced)}
        return riccati(a, b, q, r, e, s, **options)

    return solve


for _name in ("solve_continuous_are", "solve_discrete_are"):
    implements(getattr(scipy.linalg, _name))(
        _riccati_solver(_name, is_discrete="discrete" in _name)
    )


@implements(scipy.linalg.polar)
def polar(a: Any, side: str = "right") -> tuple[Value, Value]:
    if side not in ("right", "left"):
        raise ValueError("`side` must be either 'right' or 'left'")
    if (a := checked(a, True)).ndim < 2:
        raise ValueError("`a` must be a 2-D array.")
    rows, columns = a.shape[-2:]
    if rows == columns:
        u = nearest_orthogonal(a, is_proper=False)
    else:
        if np.any(np.linalg.matrix_rank(held(a)) < min(rows, columns)):
            raise unsupported("polar", "an oblong matrix that lacks full rank has many factors")
        q, r = np.linalg.qr(a if rows > columns else a.mT)
        u = q @ nearest_orthogonal(r, is_proper=False)
        u = u if rows > columns else u.mT
    return u, u.mT @ a if side == "right" else a @ u.mT


@implements(scipy.linalg.orthogonal_procrustes)
def orthogonal_procrustes(A: Any, B: Any, check_finite: bool = True) -> tuple[Value, Value]:
    a, b = promoted((checked(A, check_finite), checked(B, check_finite)))
    if a.ndim < 2 or a.shape != b.shape:
        raise ValueError(f"expected matrices of one shape, got {a.shape} and {b.shape}")
    overlap = a.mT @ b
    turn = nearest_orthogonal(overlap, is_proper=False)
    return turn, np.sum(turn * overlap, (-2, -1))


def _cosine_and_sine(a: Any, sign: int) -> tuple[Value, Value]:
    """The circular functions of a matrix if `sign` is -1, and the hyperbolic ones if it is 1."""
    a = square(a, False)
    size, zero = a.shape[-1], np.zeros(a.shape, a.dtype)
    rows = np.concatenate([zero, a], -1), np.concatenate([sign * a, zero], -1)
    both = linalg.expm(np.concatenate(rows, -2))[..., :size, :]
    return both[..., :size].copy(), both[..., size:].copy()


def _trigonometry(sign: int) -> dict[str, Rule]:
    return {
        "cos": lambda A: _cosine_and_sine(A, sign)[0],
        "sin": lambda A: _cosine_and_sine(A, sign)[1],
        "tan": lambda A: basic.solve(*_cosine_and_sine(A, sign)),
    }


for _suffix, _sign in {"m": -1, "hm": 1}.items():
    for _name, _rule in _trigonometry(_sign).items():
        implements(getattr(scipy.linalg, _name + _suffix))(_rule)


@implements(scipy.linalg.fractional_matrix_power)
def fractional_matrix_power(A: Any, t: Any) -> Value:
    a = square(A, True)
    if not carries_derivative(t) and (whole := known(t)) % 1 == 0:
        return np.linalg.matrix_power(a, int(whole))
    # The logarithm would take 1e-20 for an eigenvalue of zero, and a root of that is not small.
    if np.any(np.linalg.slogdet(held(a))[0] == 0):
        raise unsupported("fractional_matrix_power", "the matrix is singular")
    return linalg.expm(t * matrix_functions.logm(a))


@implements(scipy.linalg.expm_frechet)
def expm_frechet(
    A: Any, E: Any, method: str | None = None, compute_expm: bool = True, check_finite: bool = True
) -> Value:
    a, e = (as_doubles(square(x, check_finite)) for x in (A, E))
    if a.shape != e.shape or method not in (None, "SPS", "blockEnlarge"):
        raise ValueError("expected matrices of one shape, and the method SPS or blockEnlarge")
    exponential = matrix_functions.expm
    assert exponential.jvp is not None
    slope = exponential.jvp((e,), None, (a,))
    return (exponential(a), slope) if compute_expm else slope


def _toeplitz(c_or_cr: Any) -> Value:
    return linalg.toeplitz(*c_or_cr) if isinstance(c_or_cr, tuple) else linalg.toeplitz(c_or_cr)


@implements(scipy.linalg.solve_toeplitz)
def solve_toeplitz(c_or_cr: Any, b: Any, check_finite: bool = True) -> Value:
    b = as_doubles(b)
    columns = b.reshape(len(b), -1)
    if b.ndim > 2:
        raise unsupported("solve_toeplitz", "a stack of matrices")
    matrix = as_doubles(_toeplitz(c_or_cr))
    return linalg.solve(matrix, columns, check_finite=check_finite).reshape(b.shape)


@implements(scipy.linalg.solveh_banded)
def solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Value:
    if (ab := checked(ab, check_finite)).ndim != 2:
        raise unsupported("solveh_banded", "a stack of matrices")
    if not _is_definite(held(ab), lower=bool(lower)):
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    width, step = len(ab) - 1, 1 if lower else -1
    given = [ab[k if lower else width - k] for k in range(width + 1)]
    mirrored = [np.roll(given[k], step * k) for k in range(width, 0, -1)]
    bands = np.stack((mirrored + given)[::step])
    return linalg.solve_banded((width, width), bands, b, check_finite=check_finite)


def _factorises(ab: Value, *, lower: bool) -> Value:
    try:
        scipy.linalg.cholesky_banded(ab, lower=lower, check_finite=False)
    except np.linalg.LinAlgError:
        return np.False_
    return np.True_


_is_definite = Primitive("is_definite", _factorises, lambda ab, **_: Spec((), BOOL), builtin=False)


def _tridiagonal_vectors(d: Value, e: Value, **options: Any) -> Value:
    if not np.isfinite(d).all() or not np.isfinite(e).all():
        return np.full(_infer_vectors(d, e, **options).shape, np.nan, d.dtype)
    return scipy.linalg.eigh_tridiagonal(d, e, **options)[1].astype(d.dtype)


def _infer_vectors(d: Spec, e: Spec, *, select_range: Any, **_: Any) -> Spec:
    count = d.shape[0] if select_range is None else select_range[1] - select_range[0] + 1
    return Spec((d.shape[0], count), d.dtype)


# SciPy's own eigenvectors, from which ours take their signs.
_vectors = Primitive("tridiagonal_vectors", _tridiagonal_vectors, _infer_vectors, builtin=False)


@implements(scipy.linalg.eigh_tridiagonal)
def eigh_tridiagonal(
    d: Any,
    e: Any,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: Any = None,
    check_finite: bool = True,
) -> Value:
    d, e = promoted((checked(d, check_finite), checked(e, check_finite)))
    if d.ndim != 1 or select not in ("a", "i"):
        raise unsupported("eigh_tridiagonal", "a stack, or a selection other than 'a' and 'i'")
    if e.shape != (d.size - 1,):
        raise ValueError(f"d ({d.size}) must have one more element than e ({e.size})")
    subset = tuple(map(operator.index, select_range)) if select == "i" else None
    found = linalg.eigh(
        np.diag(d) + np.diag(e, -1),
        eigvals_only=eigvals_only,
        check_finite=False,
        subset_by_index=subset,
    )
    if eigvals_only:
        return found
    theirs = _vectors(held(d), held(e), select=select, select_range=subset)
    is_alike = np.sum(held(found[1]) * theirs, axis=0) > 0
    return found[0], found[1] * (2 * as_dtype(is_alike, d.dtype) - 1)


@implements(scipy.linalg.eigvalsh_tridiagonal)
def eigvalsh_tridiagonal(
    d: Any, e: Any, select: str = "a", select_range: Any = None, check_finite: bool = True
) -> Value:
    return eigh_tridiagonal(d, e, True, select, select_range, check_finite)
