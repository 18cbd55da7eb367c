"""Eigenvalue, singular value and QR decompositions, and the pseudo-inverse."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from reversediff.errors import MissingRuleError
from reversediff.loading import load_whole
from reversediff.primitives.core import Primitive, Spec, Value, filled
from reversediff.primitives.elementwise import scale, where
from reversediff.primitives.linalg.basic import (
    matmul,
    solve_triangular,
    stacked,
    triangle,
    unless_idle,
)
from reversediff.primitives.linalg.gaps import SPECTRA, Spectrum, inverses, inverses_off_diagonal


def symmetric(a: Value, *, lower: bool) -> Value:
    """The symmetric matrix that one triangle of `a` stands for."""
    mask = np.tri(a.shape[-1], dtype=bool)
    return where(mask if lower else mask.T, a, a.mT)


def _sum_of(terms: Sequence[Value]) -> Value:
    return sum(terms[1:], terms[0])


def _unless_all_idle(result: Value, by_values: Value, *by_matrices: Value) -> Value:
    """`unless_idle` for a factorisation, any of whose adjoints may be None."""
    parts = [None if by_values is None else by_values[..., None], *by_matrices]
    sizes = [np.sum(abs(part), (-2, -1), keepdims=True) for part in parts if part is not None]
    return unless_idle(result, _sum_of(sizes))


def _eigh(
    a: Value, *, lower: bool, driver: str | None = None, subset: tuple[int, int] | None = None
) -> tuple[Value, Value]:
    if driver is None:
        values, vectors = np.linalg.eigh(a, "L" if lower else "U")
        return values, vectors
    eigh = load_whole("scipy.linalg").eigh
    options = {"lower": lower, "driver": driver, "check_finite": False}
    values, vectors = eigh(a, **options)
    if subset is not None:
        chosen = eigh(a, subset_by_index=subset, **options)[1]
        vectors[..., subset[0] : subset[1] + 1] = chosen
    return values, vectors


# The operand is symmetric. The parameters name the routine that the user's call would have run,
# SciPy's if there is a driver, because each gives the vectors different signs.
eigh = stacked(
    Primitive("eigh", _eigh, lambda a, **_: [Spec(a.shape[:-1], a.dtype), a], raises=(LinAlgError,))
)


@eigh.define_vjp
def _eigh_vjp(adjoints: Sequence[Value], out: Value, *_: Any, **params: Any) -> tuple[Value]:
    (by_values, by_vectors), (values, vectors) = adjoints, out
    terms = [] if by_values is None else [vectors * by_values[..., None, :]]
    if by_vectors is not None:
        row = values[..., None, :]
        turns = scale(matmul(vectors.mT, by_vectors), inverses_off_diagonal(row - row.mT, values))
        terms.append(matmul(vectors, turns))
    return (_unless_all_idle(matmul(_sum_of(terms), vectors.mT), by_values, by_vectors),)


def _infer_svd(a: Spec) -> list[Spec]:
    *stack, rows, columns = a.shape
    size = min(rows, columns)
    shapes = (rows, size), (size,), (size, columns)
    return [Spec((*stack, *shape), a.dtype) for shape in shapes]


def _svd(a: Value) -> tuple[Value, ...]:
    return tuple(np.linalg.svd(a, full_matrices=False))


svd = stacked(Primitive("svd", _svd, _infer_svd, raises=(LinAlgError,)))


def _pull_singular_vectors(adjoint: Value, u: Value, s: Value) -> Value:
    """What the adjoint of `u` gives to `a = u @ diag(s) @ vh`, short of a last factor `vh`."""
    row = s[..., None, :]
    overlap = matmul(u.mT, adjoint)
    apart, together = (inverses_off_diagonal(x, s) for x in (row - row.mT, row + row.mT))
    turns = scale(overlap, apart * together)
    pulled = matmul(u, (turns + turns.mT) * row)
    if u.shape[-2] == u.shape[-1]:
        return pulled
    return pulled + scale(adjoint - matmul(u, overlap), inverses(row, s))


@svd.define_vjp
def _svd_vjp(adjoints: Sequence[Value], out: Value, *_: Any) -> tuple[Value]:
    (by_u, by_s, by_vh), (u, s, vh) = adjoints, out
    terms = [] if by_s is None else [matmul(u * by_s[..., None, :], vh)]
    if by_u is not None:
        terms.append(matmul(_pull_singular_vectors(by_u, u, s), vh))
    if by_vh is not None:
        terms.append(matmul(u, _pull_singular_vectors(by_vh.mT, vh.mT, s).mT))
    return (_unless_all_idle(_sum_of(terms), by_s, by_u, by_vh),)


def _infer_qr(a: Spec) -> list[Spec]:
    return [a, Spec((*a.shape[:-2], a.shape[-1], a.shape[-1]), a.dtype)]


# The reduced factors of a matrix with at least as many rows as columns.
qr = stacked(Primitive("qr", lambda a: tuple(np.linalg.qr(a)), _infer_qr))


@qr.define_vjp
def _qr_vjp(adjoints: Sequence[Value], out: Value, *_: Any) -> tuple[Value]:
    (by_q, by_r), (q, r) = adjoints, out
    terms = [] if by_r is None else [matmul(r, triangle(by_r, lower=False).mT)]
    if by_q is not None:
        terms.append(-matmul(by_q.mT, q))
    pulled = matmul(q, symmetric(_sum_of(terms), lower=True))
    pulled = pulled if by_q is None else pulled + by_q
    # Dependent columns leave the factors without a derivative, but `qr` raises nothing for them.
    singular = np.eye(r.shape[-1], dtype=bool) & (r == 0)
    result = solve_triangular(where(singular, np.nan, r), pulled.mT, lower=False).mT
    return (_unless_all_idle(result, None, by_q, by_r),)


def _completion(a: Value, *, of: str) -> Value:
    if of == "qr":
        return np.linalg.qr(a, "complete").Q[..., a.shape[-1] :]
    u, s, vh = np.linalg.svd(a)
    return (u if a.shape[-2] > a.shape[-1] else vh.mT)[..., s.shape[-1] :]


def _infer_completion(a: Spec, *, of: str) -> Spec:
    *stack, rows, columns = a.shape
    return Spec((*stack, max(rows, columns), abs(rows - columns)), a.dtype)


# The columns with which LAPACK makes the longer factor of "qr" or "svd" square, held constant.
completion = stacked(Primitive("completion", _completion, _infer_completion))


def _refuse_nonzero(adjoint: Value, *, message: str) -> Value:
    if (abs(adjoint) > 0).any():
        raise MissingRuleError(message)
    return adjoint


refuse_nonzero = stacked(Primitive("refuse_nonzero", _refuse_nonzero, lambda x, *, message: x))
refuse_nonzero.define_transpose(lambda adjoint, *_, message: (None,))

# Passes on `value`, which depends on `source` by no known rule. It is an error only if a
# derivative needs it. Forward mode cannot know that in advance, and gives it NaN.
without_rule = stacked(
    Primitive(
        "without_rule", lambda value, source, *, message: value, lambda value, source, **_: value
    )
)


@without_rule.define_vjp
def _without_rule_vjp(
    adjoint: Value, out: Value, operands: Sequence[Value], wanted: Sequence[bool], *, message: str
) -> tuple[None, Value]:
    zero = np.sum(refuse_nonzero(adjoint, message=message))
    return None, np.broadcast_to(zero, operands[1].shape)


@without_rule.define_jvp
def _without_rule_jvp(tangents: Sequence[Value], out: Value, *_: Any, message: str) -> Value:
    return filled(out.shape, np.nan, out.dtype)


def _pinv(a: Value, *, rtol: float) -> Value:
    return np.linalg.pinv(a, rtol)


def _infer_pinv(a: Spec, *, rtol: float) -> Spec:
    return Spec((*a.shape[:-2], a.shape[-1], a.shape[-2]), a.dtype)


# The singular values that `rtol` cuts off must be mere rounding errors.
pinv = stacked(Primitive("pinv", _pinv, _infer_pinv, raises=(LinAlgError,)))


@pinv.define_vjp
def _pinv_vjp(
    adjoint: Value, out: Value, operands: Sequence[Value], *_: Any, rtol: float
) -> tuple[Value]:
    """Golub and Pereyra's formula for constant rank, ordered to form no large square matrix."""
    (a,) = operands
    if a.shape[-2] < a.shape[-1]:
        return (_pinv_vjp(adjoint.mT, out.mT, [a.mT], rtol=rtol)[0].mT,)
    off_range = matmul(adjoint.mT, matmul(out, out.mT))
    off_range = off_range - matmul(a, matmul(out, off_range))
    inner = matmul(out, adjoint.mT)
    off_domain = inner - matmul(inner, matmul(out, a))
    return (off_range + matmul(out.mT, off_domain - inner.mT),)


SPECTRA.update({eigh: Spectrum(0), svd: Spectrum(1, is_singular=True)})
