"""The factorisations of a complex matrix that no real one can stand for.

An adjoint is the pair of those of a real and an imaginary part. Vectors are defined only up to a
phase, and the rules here hold each vector's phase still. `phases_of` then accounts for
the phases that LAPACK chooses.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from reversediff.loading import load_whole
from reversediff.primitives.complex.pairs import Pair, assembled, chosen, or_zeros
from reversediff.primitives.composite import held
from reversediff.primitives.core import Primitive, Spec, Value
from reversediff.primitives.elementwise import scale, stop_gradient, where
from reversediff.primitives.guards import vouched
from reversediff.primitives.linalg.basic import solve, stacked
from reversediff.primitives.linalg.gaps import SPECTRA, Spectrum, inverses, inverses_off_diagonal

_DEFECTIVE = (
    "This matrix lacks a full set of eigenvectors, as at a double root of a polynomial, so its "
    "eigenvalues have no derivative."
)


def embedded(a: Pair) -> Value:
    """The real matrix that acts as `a` does. Each entry becomes [[re, -im], [im, re]]."""
    *stack, rows, columns = a.re.shape
    blocks = np.stack([np.stack([a.re, -a.im], -1), np.stack([a.im, a.re], -1)], -3)
    return blocks.reshape(*stack, 2 * rows, 2 * columns)


def interleaved(b: Pair) -> Value:
    """The columns that an embedded matrix acts on: each row, as two."""
    *stack, rows, columns = b.re.shape
    return np.stack([b.re, b.im], -2).reshape(*stack, 2 * rows, columns)


def from_interleaved(b: Value) -> Pair:
    return Pair(b[..., ::2, :], b[..., 1::2, :])


def solved(a: Pair, b: Pair) -> Pair:
    return from_interleaved(solve(embedded(a), interleaved(b)))


def inverted(a: Pair) -> Pair:
    unit = np.eye(a.re.shape[-1], dtype=a.re.dtype)
    return solved(a, Pair(unit, 0 * unit))


def _if_used(adjoints: Sequence[Value], outs: Sequence[Value]) -> Pair | None:
    return None if all(adjoint is None for adjoint in adjoints) else or_zeros(adjoints, outs)


def _on_diagonal(values: Value) -> Value:
    return where(np.eye(values.shape[-1], dtype=bool), values[..., None, :], 0)


def _total(terms: Sequence[Pair]) -> Pair:
    return sum(terms[1:], terms[0])


def _phase_of_det(re: Value, im: Value) -> Value:
    return np.angle(np.linalg.slogdet(assembled(re, im)).sign)


phase_of_det = stacked(
    Primitive("phase_of_det", _phase_of_det, lambda re, im: Spec(re.shape[:-2], re.dtype))
)


@phase_of_det.define_vjp
def _phase_of_det_vjp(adjoint: Value, out: Value, operands: Sequence[Value], *_: Any) -> Any:
    return tuple(inverted(Pair(*operands)).H.turned(1).scaled(adjoint.reshape(*out.shape, 1, 1)))


def _eig(re: Value, im: Value, *, is_real: bool, for_values: bool) -> tuple[Value, ...]:
    a = re if is_real else assembled(re, im)
    values, vectors = np.linalg.eig(a)
    if for_values:
        # Without vectors, LAPACK may find the values in another order.
        found, values = values, np.linalg.eigvals(a)
        for at in np.ndindex(a.shape[:-2]) if not np.allclose(found, values, 1e-9, 0) else ():
            gaps = abs(values[at][:, None] - found[at])
            order = load_whole("scipy.optimize").linear_sum_assignment(gaps)[1]
            vectors[at] = vectors[at][:, order]
    return tuple(np.array(part) for z in (values, vectors) for part in (z.real, z.imag))


def _infer_eig(re: Spec, im: Spec, **_: Any) -> list[Spec]:
    return [Spec(re.shape[:-1], re.dtype)] * 2 + [re] * 2


eig = stacked(Primitive("eig", _eig, _infer_eig, raises=(LinAlgError,)))


@eig.define_vjp
def _eig_vjp(adjoints: Sequence[Value], out: Value, *_: Any, **params: Any) -> Any:
    """Boeddeker et al. (2017), for vectors of unit length."""
    values, vectors = Pair(*out[:2]), Pair(*out[2:])
    by_values, by_vectors = _if_used(adjoints[:2], out[:2]), _if_used(adjoints[2:], out[2:])
    terms = [] if by_values is None else [by_values.map(_on_diagonal)]
    if by_vectors is not None:
        overlap = vectors.H @ by_vectors
        along = overlap.map(np.diagonal, 0, -2, -1)[..., None, :]
        gaps = values[..., None, :] - values[..., None]
        is_own = np.eye(gaps.re.shape[-1], dtype=bool)
        lengths = np.hypot(where(is_own, 1, gaps.re), gaps.im)
        weights = inverses_off_diagonal(lengths, abs(held(values.re)) + abs(held(values.im)))
        turns = (overlap - (vectors.H @ vectors) * along) * gaps
        terms.append(turns.map(scale, weights).map(scale, weights))
    left = inverted(vectors)
    # Rounding splits a double root by the square root of its own size.
    limit = 0.1 * np.finfo(left.re.dtype).eps ** -0.5
    sizes = np.max(abs(stop_gradient(left.re)) + abs(stop_gradient(left.im)), -1, keepdims=True)
    total = _total(terms)
    is_sound = (sizes < limit) | ((stop_gradient(total.re) == 0) & (stop_gradient(total.im) == 0))
    return tuple(left.H @ total.map(vouched, is_sound, message=_DEFECTIVE) @ vectors.H)


def _eigh(re: Value, im: Value, *, lower: bool, driver: str | None) -> tuple[Value, ...]:
    if driver is None:
        values, vectors = np.linalg.eigh(assembled(re, im), "L" if lower else "U")
    else:
        options = {"lower": lower, "driver": driver, "check_finite": False}
        values, vectors = load_whole("scipy.linalg").eigh(assembled(re, im), **options)
    return values, vectors.real.copy(), vectors.imag.copy()


# The operand is Hermitian.
eigh = stacked(
    Primitive(
        "hermitian_eigh", _eigh, lambda re, im, **_: _infer_eig(re, im)[1:], raises=(LinAlgError,)
    )
)


@eigh.define_vjp
def _eigh_vjp(adjoints: Sequence[Value], out: Value, *_: Any, **params: Any) -> Any:
    values, vectors, by_vectors = out[0], Pair(*out[1:]), _if_used(adjoints[1:], out[1:])
    terms = [] if adjoints[0] is None else [vectors.scaled(adjoints[0][..., None, :])]
    if by_vectors is not None:
        row = values[..., None, :]
        weights = inverses_off_diagonal(row - row.mT, values)
        terms.append(vectors @ (vectors.H @ by_vectors).map(scale, weights))
    return tuple(_total(terms) @ vectors.H)


def _svd(re: Value, im: Value) -> tuple[Value, ...]:
    u, s, vh = np.linalg.svd(assembled(re, im), full_matrices=False)
    return u.real.copy(), u.imag.copy(), s, vh.real.copy(), vh.imag.copy()


def _infer_svd(re: Spec, im: Spec) -> list[Spec]:
    *stack, rows, columns = re.shape
    size = min(rows, columns)
    shapes = (rows, size), (rows, size), (size,), (size, columns), (size, columns)
    return [Spec((*stack, *shape), re.dtype) for shape in shapes]


svd = stacked(Primitive("complex_svd", _svd, _infer_svd, raises=(LinAlgError,)))


SPECTRA.update(
    {eig: Spectrum(0, is_complex=True), eigh: Spectrum(0), svd: Spectrum(2, is_singular=True)}
)


def _pull_singular_vectors(adjoint: Pair, u: Pair, s: Value) -> Pair:
    """What the adjoint of `u` gives to `a = u @ diag(s) @ vh`, short of a last factor `vh`."""
    row, overlap = s[..., None, :], u.H @ adjoint
    apart, together = (inverses_off_diagonal(x, s) for x in (row - row.mT, row + row.mT))
    turns = overlap.map(scale, apart * together)
    # The two sides share the change of phase that keeps each singular value real.
    own = where(np.eye(s.shape[-1], dtype=bool), overlap.im, 0)
    inner = (turns + turns.H).scaled(row)
    pulled = u @ Pair(inner.re, inner.im + scale(own, inverses(row, s)) / 2)
    if u.re.shape[-2] == u.re.shape[-1]:
        return pulled
    return pulled + (adjoint - u @ overlap).map(scale, inverses(row, s))


@svd.define_vjp
def _svd_vjp(adjoints: Sequence[Value], out: Value, *_: Any) -> Any:
    u, s, vh = Pair(*out[:2]), out[2], Pair(*out[3:])
    terms = [] if adjoints[2] is None else [u.scaled(adjoints[2][..., None, :]) @ vh]
    if (by_u := _if_used(adjoints[:2], out[:2])) is not None:
        terms.append(_pull_singular_vectors(by_u, u, s) @ vh)
    if (by_vh := _if_used(adjoints[3:], out[3:])) is not None:
        terms.append(u @ _pull_singular_vectors(by_vh.H, vh.H, s).H)
    return tuple(_total(terms))


def phases_of(vectors: Pair, row: int | None = None) -> Pair:
    """A row of ones, whose derivatives keep real the element that LAPACK made real in each column.

    That is in the given row, or else the largest. If it has all but vanished, LAPACK's choice jumps
    about, and only results that do not depend on it have a derivative.
    """
    one, small = vectors.re.dtype.type(1), np.finfo(vectors.re.dtype).eps ** 0.375
    if row is None:
        sizes = where(held(vectors.im) == 0, abs(held(vectors.re)), 0)
        pivot = vectors.map(np.take_along_axis, np.argmax(sizes, -2, keepdims=True), -2)
    else:
        pivot = vectors[..., row, None, :]
    pivot = chosen(abs(held(pivot.re)) > small, pivot, Pair(one))
    fixed = pivot.map(stop_gradient)
    return (pivot.conj() * fixed).scaled(1 / (np.hypot(*pivot) * np.hypot(*fixed)))


def _completion(re: Value, im: Value) -> tuple[Value, Value]:
    u, s, vh = np.linalg.svd(assembled(re, im))
    extra = (u if re.shape[-2] > re.shape[-1] else vh.conj().mT)[..., s.shape[-1] :]
    return extra.real.copy(), extra.imag.copy()


def _infer_completion(re: Spec, im: Spec) -> list[Spec]:
    *stack, rows, columns = re.shape
    return [Spec((*stack, max(rows, columns), abs(rows - columns)), re.dtype)] * 2


# The columns with which LAPACK makes the longer factor of `svd` square, held constant.
completion = stacked(Primitive("complex_completion", _completion, _infer_completion))
