"""QR by reflections, and singular values and eigenvalues by rotations."""

import numpy as np

from reversediff.graph.loops import scan
from reversediff.native.lower.tiny_linalg import CANCELLED
from reversediff.portable.substitutes.slices import (
    at,
    diagonal,
    length,
    outer,
    with_rows,
)
from reversediff.portable.substitutes.sorting import argsort
from reversediff.primitives.composite import nonzero
from reversediff.primitives.core import Array, Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.guards import guard
from reversediff.primitives.linalg.basic import triangle

_Values = list[Value]

_EPSILON = np.finfo(float).eps


def qr(a: Value) -> tuple[Value, Value]:
    """Rounding alone gives a direction to a column that depends on those before it."""
    q, r = _householder(a)
    guard(abs(diagonal(r)) < length(r, -2)[..., 0, :] * CANCELLED, expected=False)
    return q, r


def _householder(a: Value) -> tuple[Value, Value]:
    """Each of Householder's reflections is the one that LAPACK picks, so the signs are its too."""
    (height, width), index = a.shape[-2:], np.arange(a.shape[-2])

    def reflected(x: Value, normal: Value, weight: Value) -> Value:
        return x - outer(normal * weight, np.sum(normal[..., None] * x, -2))

    def factorise(carried: _Values, rows: _Values) -> tuple[_Values, _Values]:
        (r,), (k,) = carried, rows
        column = at(r, k, -1)
        lead, tail = at(column, k, -1)[..., None], where(index > k, column, 0)
        size = length(tail, -1)
        image = -np.copysign(np.hypot(lead, size), lead)
        normal = where(index == k, 1, tail / nonzero(lead - image))
        weight = where(size == 0, 0, (image - lead) / image)
        return [reflected(r, normal, weight)], [normal, weight]

    def gather_up(carried: _Values, rows: _Values) -> tuple[_Values, _Values]:
        return [reflected(*carried, *rows)], []

    (r,), reflections = scan(factorise, [a], [index[:width]], width)
    identity = np.broadcast_to(np.eye(height, width), a.shape)
    (q,), _ = scan(gather_up, [identity], reflections, width, reverse=True)
    return q, triangle(r[..., :width, :], lower=False)


def svd(a: Value) -> tuple[Value, Value, Value]:
    """The vectors may have other signs than LAPACK's, as may those of `eigh`."""
    if a.shape[-2] < a.shape[-1]:
        u, s, vh = svd(a.mT)
        return vh.mT, s, u.mT
    unit = _unit(a)
    # The triangle is smaller, and takes fewer sweeps if the singular values are far apart.
    q, r = _householder(a / unit)
    rows, turns = _orthogonalised(r)
    sizes = length(rows, -1)
    order = argsort(-sizes[..., 0], axis=a.ndim - 2)
    turns, s, rows = (with_rows(x, order) for x in (turns, sizes * unit, rows))
    # A row of zeros needs a direction too, or second derivatives would miss it.
    v, lengths = _householder(rows.mT)
    return q @ turns.mT, s[..., 0], where(diagonal(lengths)[..., None] < 0, -v.mT, v.mT)


def eigh(a: Value, **routine: object) -> tuple[Value, Value]:
    """Shifted until it is definite, a symmetric matrix has its eigenvectors for singular ones."""
    scaled = a / (unit := _unit(a))
    shift = 2 * np.max(np.sum(abs(scaled), -1, keepdims=True), -2, keepdims=True)
    vectors = _orthogonalised(scaled + shift * np.eye(a.shape[-1]))[1]
    values = np.sum((vectors @ scaled) * vectors, -1, keepdims=True) * unit
    order = argsort(values[..., 0], axis=a.ndim - 2)
    return with_rows(values, order)[..., 0], with_rows(vectors, order).mT


def pinv(a: Value, *, rtol: float) -> Value:
    u, s, vh = svd(a)
    return (vh.mT * where(s > rtol * s[..., :1], 1 / s, 0)[..., None, :]) @ u.mT


def _unit(a: Value) -> Value:
    return nonzero(np.max(abs(a), (-2, -1), keepdims=True))


def _orthogonalised(a: Value) -> tuple[Value, Value]:
    """`turns @ a`, whose rows are orthogonal, and the orthogonal `turns`, by Jacobi's method.

    Each step rotates disjoint pairs of rows. A guard fails if the sweeps were too few.
    """
    count, width = a.shape[-2:]
    index, rounds = np.arange(count), _round_robin(count)

    def rotate(carried: _Values, rows: _Values) -> tuple[_Values, _Values]:
        (own,), (partners,) = carried, rows
        other = with_rows(own, partners)
        x, y = own[..., :width], other[..., :width]
        overlap, own_square, other_square = (np.sum(z, -1) for z in (x * y, x * x, y * y))
        # Both rows of a pair find the same angle, but for its sign.
        side = np.sign(partners - index).astype(float)
        half_gap = (other_square - own_square) * side / 2
        run = half_gap + np.copysign(np.hypot(half_gap, overlap), where(half_gap < 0, -1.0, 1.0))
        tangent = (side * overlap / nonzero(run))[..., None]
        return [(own - tangent * other) / np.sqrt(1 + tangent * tangent)], []

    def sweep(carried: _Values, _: _Values) -> tuple[_Values, _Values]:
        return scan(rotate, carried, [rounds], len(rounds))

    identity = np.broadcast_to(np.eye(count), (*a.shape[:-1], count))
    (both,), _ = scan(sweep, [np.concatenate([a, identity], -1)], [], 6 + 2 * count.bit_length())
    rows = both[..., :width]
    overlaps = rows @ rows.mT
    # What is left of a row that depends on the others is noise, and need not be orthogonal.
    sizes = np.sqrt(diagonal(overlaps))
    allowed = 8 * width * _EPSILON * (outer(sizes, sizes) + _EPSILON)
    guard((abs(overlaps) <= allowed) | np.eye(count, dtype=bool) & (allowed > 0), expected=True)
    return rows, both[..., width:]


def _round_robin(count: int) -> Array:
    """For each round, every row's partner. Each pair meets once, and a spare row meets itself."""
    index = np.arange(count)
    return (index[:, None] - index) % count
