"""Linear algebra with complex numbers, and the eigenvalues of any matrix."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.linalg._linalg import EighResult, EigResult, SlogdetResult, SVDResult

from reversediff.functions.complex.pointwise import modulus
from reversediff.functions.complex.values import (
    RULES,
    as_value,
    for_complex,
    is_complex,
    joined,
    real_dtype,
    whole_parts,
)
from reversediff.functions.numpy.shaping import fresh
from reversediff.primitives.complex import determinant, factorisations
from reversediff.primitives.complex.factorisations import embedded, from_interleaved, phases_of
from reversediff.primitives.complex.pairs import Pair, chosen
from reversediff.primitives.composite import held
from reversediff.primitives.core import DType, Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.linalg.basic import log_abs_det
from reversediff.primitives.linalg.factorisations import without_rule
from reversediff.primitives.registry import implements, load_after, unsupported

load_after("scipy.linalg", "reversediff.functions.complex.scipy_linalg")

# NumPy's `eig` gives real arrays if it can, unless this version always gives complex ones.
_NARROWS = np.linalg.eigvals(np.eye(1)).dtype.kind == "f"


def matrices(a: Any, dtype: DType | None = None, *, is_square: bool = True) -> Pair:
    pair = whole_parts(a, dtype)
    if pair.re.ndim < 2 or (is_square and pair.re.shape[-1] != pair.re.shape[-2]):
        raise LinAlgError(f"expected {'square ' * is_square}matrices, got shape {pair.re.shape}")
    return pair


def by_embedding(function: Callable[..., Value], a: Any, *args: Any, **kwargs: Any) -> Any:
    """A function of a matrix that commutes with putting its real likeness in its place."""
    result = function(embedded(matrices(a, is_square=False)), *args, **kwargs)
    return joined(from_interleaved(result[..., ::2]))


def solved_by(solver: Callable[..., Value], a: Any, b: Any, *, is_square: bool = True) -> Any:
    dtype = real_dtype(a, b)
    matrix, right = matrices(a, dtype, is_square=is_square), whole_parts(b, dtype)
    is_vector = right.re.ndim == 1
    columns = factorisations.interleaved(right[:, None] if is_vector else right)
    result = from_interleaved(solver(embedded(matrix), columns))
    return joined(result[..., 0] if is_vector else result)


RULES[np.linalg.solve] = lambda a, b: solved_by(np.linalg.solve, a, b)
RULES[np.linalg.inv] = lambda a: joined(factorisations.inverted(matrices(a)))
RULES[np.linalg.pinv] = lambda a, rcond=None: by_embedding(np.linalg.pinv, a, rcond)


def hermitian(a: Any, *, lower: bool) -> Pair:
    """The matrix that one triangle of `a` stands for."""
    a = matrices(a)
    below = np.tri(size := a.re.shape[-1], dtype=bool)
    re, im = chosen(below if lower else below.T, a, a.H)
    return Pair(re, where(np.eye(size, dtype=bool), 0, im))


@for_complex(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    factor = from_interleaved(np.linalg.cholesky(embedded(hermitian(a, lower=not upper)))[..., ::2])
    return joined(factor.H if upper else factor)


@for_complex(np.linalg.slogdet)
def slogdet(a: Any) -> SlogdetResult:
    a = matrices(a)
    size, phase = log_abs_det(embedded(a)) / 2, factorisations.phase_of_det(*a)
    is_regular = held(size) != -np.inf
    return SlogdetResult(joined(Pair(np.cos(phase), np.sin(phase)).scaled(is_regular)), size)


@for_complex(np.linalg.det)
def det(a: Any) -> Any:
    """Small matrices go by minors, which native code need not leave."""
    pair = matrices(a)
    if not 0 < pair.re.shape[-1] <= 3:
        return joined(Pair(*determinant.det(*pair)))

    def minor(row: int, columns: list[int]) -> Pair:
        if len(columns) == 1:
            return pair[..., row, columns[0]]
        terms = [
            pair[..., row, k] * minor(row + 1, [j for j in columns if j != k]) for k in columns
        ]
        return functools.reduce(lambda total, term: term - total, terms[::-1])

    return joined(minor(0, list(range(pair.re.shape[-1]))))


def eigen(a: Any, *, for_values: bool = False) -> tuple[Pair, Pair]:
    pair, is_real = matrices(a), not is_complex(as_value(a))
    results = factorisations.eig(*pair, is_real=is_real, for_values=for_values)
    values, vectors = Pair(*results[:2]), Pair(*results[2:])
    if is_real:
        # A real eigenvalue stays real, where its derivative would have rounding errors.
        stays_real = held(values.im) == 0
        values = Pair(values.re, where(stays_real, 0, values.im))
        vectors = Pair(vectors.re, where(stays_real[..., None, :], 0, vectors.im))
    return values, vectors if for_values else vectors * phases_of(vectors)


def _narrowed(a: Any, values: Pair, *others: Pair) -> list[Any]:
    is_real = _NARROWS and not is_complex(as_value(a)) and np.all(held(values.im) == 0)
    return [fresh(z.re) if is_real else joined(z) for z in (values, *others)]


@for_complex(np.linalg.eig)
@implements(np.linalg.eig)
def eig(a: Any) -> EigResult:
    return EigResult(*_narrowed(a, *eigen(a)))


@for_complex(np.linalg.eigvals)
@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Any:
    return _narrowed(a, eigen(a, for_values=True)[0])[0]


def hermitian_eigen(a: Any, *, lower: bool, driver: str | None = None) -> tuple[Value, Any]:
    values, *parts = factorisations.eigh(*hermitian(a, lower=lower), lower=lower, driver=driver)
    return values, joined(Pair(*parts) * phases_of(Pair(*parts), 0 if lower else -1))


@for_complex(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> EighResult:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return EighResult(*hermitian_eigen(a, lower=UPLO.upper() == "L"))


RULES[np.linalg.eigvalsh] = lambda a, UPLO="L": eigh(a, UPLO).eigenvalues


def _completed(basis: Pair, a: Pair) -> Pair:
    """The columns that make a factor square are arbitrary, and so have no derivative."""
    if basis.re.shape[-2] == basis.re.shape[-1]:
        return basis
    refusal = unsupported("svd", "the result depends on the arbitrary vectors of a full basis")
    extra = Pair(*factorisations.completion(*a)).map(
        without_rule, a.re + a.im, message=str(refusal)
    )
    return Pair(*(np.concatenate(parts, -1) for parts in zip(basis, extra, strict=True)))


@for_complex(np.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    a = matrices(a, is_square=False)
    results = factorisations.svd(*a)
    if not compute_uv:
        return results[2]
    u, v = Pair(*results[:2]), Pair(*results[3:]).H
    phases = phases_of(v if a.re.shape[-2] >= a.re.shape[-1] else u, 0)
    u, v = u * phases, v * phases
    if full_matrices:
        u, v = _completed(u, a), _completed(v, a)
    return SVDResult(joined(u), results[2], joined(v.H))


RULES[np.linalg.svdvals] = lambda x, /: svd(x, compute_uv=False)


@for_complex(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Any, ...]:
    a, b = as_value(a), as_value(b)
    rcond = max(a.shape) * np.finfo(real_dtype(a, b)).eps if rcond is None else rcond
    x = solved_by(lambda a, b: np.linalg.lstsq(a, b, rcond)[0], a, b, is_square=False)
    s = np.linalg.svdvals(a)
    rank = np.sum(s > max(rcond, np.finfo(s.dtype).eps / 2) * s[0]).astype(np.int32)
    if a.shape[0] > a.shape[1] and rank == a.shape[1]:
        return x, np.sum(abs(b - a @ x) ** 2, axis=0).reshape(-1), rank, s
    return x, np.empty(0, s.dtype), rank, s


@for_complex(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Value:
    pair = whole_parts(x)
    axes = tuple(range(pair.re.ndim)) if axis is None else np.index_exp[axis]
    if len(axes) == 2 and ord in (2, -2, "nuc"):
        s = np.linalg.svdvals(np.moveaxis(as_value(x), axes, (-2, -1)))
        result = (np.sum if ord == "nuc" else np.max if ord > 0 else np.min)(s, axis=-1)
        return np.expand_dims(result, axes) if keepdims else result
    return np.linalg.norm(modulus(pair), ord, axis, keepdims)


RULES[np.linalg.vector_norm] = lambda x, /, **how: np.linalg.vector_norm(np.abs(x), **how)
RULES[np.linalg.matrix_norm] = lambda x, /, *, keepdims=False, ord="fro": norm(
    x, ord, (-2, -1), keepdims
)


@for_complex(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any]) -> Any:
    return functools.reduce(np.dot, arrays)


@for_complex(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Any:
    if (n := operator.index(n)) == 1 and matrices(a):
        return RULES[np.asarray](a)
    return by_embedding(np.linalg.matrix_power, a, n)


@for_complex(np.poly)
@implements(np.poly)
def poly(seq_of_zeros: Any) -> Any:
    roots = as_value(seq_of_zeros)
    if roots.ndim > 2 or (roots.ndim == 2 and not 0 < roots.shape[0] == roots.shape[1]):
        raise ValueError("input must be 1d or non-empty square 2d array.")
    if not roots.size:
        return 1.0
    is_real = not is_complex(roots)
    roots = joined(eigen(roots, for_values=True)[0]) if roots.ndim == 2 else np.atleast_1d(roots)
    p: Any = np.ones(1, real_dtype(roots))
    for root in roots:
        p = np.pad(p, (0, 1)) - root * np.pad(p, (1, 0))
    is_real = is_real or bool(np.all(np.sort(roots) == np.sort(np.conj(roots))))
    return p.real.copy() if is_real else p
