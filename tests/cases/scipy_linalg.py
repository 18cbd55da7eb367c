"""`scipy.linalg`, sparse products, distances and quadrature."""

import numpy as np
from scipy import integrate, linalg, sparse
from scipy.spatial import distance

from tests.cases import Case, positive, real
from tests.cases.linalg import joined, spread

STRUCTURES = "gen", "sym", "pos"
METRICS = "euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", "correlation"
SPARSE = sparse.csr_array(np.array([[0, 2, 0], [1, 0, -3]]))
REPEATS = sparse.coo_matrix(([1.0, 2.0, 4.0], ([0, 0, 2], [1, 1, 0])), shape=(3, 3))


def solves(a, b):
    return joined(
        linalg.solve(a, b),
        *(linalg.solve(a, b, assume_a=structure) for structure in STRUCTURES),
        linalg.solve(a, b, lower=True, assume_a="pos"),
        linalg.solve(a, b, transposed=True),
    )


def triangular_solves(a, b):
    return joined(
        linalg.solve_triangular(a, b),
        linalg.solve_triangular(a, b[:, 0], trans="T", lower=True),
        linalg.solve_triangular(a, b, unit_diagonal=True),
    )


def cholesky_solves(a, b):
    upper, lower = linalg.cho_factor(a), linalg.cho_factor(a, lower=True)
    return joined(
        upper[0], linalg.cho_solve(upper, b), linalg.cho_solve(lower, b), linalg.cholesky(a)
    )


def lu_solves(a, b):
    factors = linalg.lu_factor(a[[1, 2, 0]])
    return joined(*factors, linalg.lu_solve(factors, b), linalg.lu_solve(factors, b, trans=1))


def special_matrices(c, r):
    return joined(
        linalg.block_diag(c[0], c[:, None] * r, r, np.eye(2)),
        *(linalg.toeplitz(c), linalg.toeplitz(c, r), linalg.hankel(c, r), linalg.circulant(c)),
    )


def quadratures(y, widths):
    x = np.cumsum(widths)
    return joined(
        integrate.trapezoid(y, x),
        integrate.cumulative_trapezoid(y, dx=x[0], axis=0, initial=0),
        *(integrate.simpson(y[:, :n], x=x[:n]) for n in (2, 3, 4)),
        integrate.simpson(y, dx=0.5),
    )


CASES = {
    "solve": Case(solves, spread(2, 2), real(2)),
    "solve_triangular": Case(triangular_solves, spread(3, 3), real(3, 2)),
    "cho_solve": Case(cholesky_solves, spread(2, 2), real(2)),
    "lu_solve": Case(lu_solves, spread(3, 3), real(3)),
    "solve_banded": Case(
        lambda ab, b: linalg.solve_banded((2, 1), ab + np.array([[0], [7], [0], [0]]), b),
        real(4, 4),
        real(4, 2),
    ),
    "expm": Case(linalg.expm, real(2, 2, 2)),
    "logm and sqrtm": Case(lambda a: joined(linalg.logm(a), linalg.sqrtm(a)), spread(2, 2)),
    "inv, det and norm": Case(
        lambda a: joined(linalg.inv(a), linalg.det(a), linalg.norm(a, 1)), spread(3, 3)
    ),
    # Squared, because this driver's signs can flip between neighbouring matrices.
    "eigh": Case(
        lambda a: (
            joined(
                *linalg.eigh(a),
                *linalg.eigh(a, subset_by_index=[0, 1]),
                linalg.eigvalsh(a, lower=False),
            )
            ** 2
        ),
        spread(3, 3),
    ),
    "generalised eigh": Case(
        lambda a, b: joined(*linalg.eigh(a, np.eye(3) + b / 50)), spread(3, 3), real(3, 3)
    ),
    "factorisations": Case(
        lambda a: joined(*linalg.svd(a), linalg.svdvals(a), *linalg.qr(a)), spread(3, 2)
    ),
    "least squares": Case(
        lambda a, b: joined(*linalg.lstsq(a, b), linalg.pinv(a), linalg.pinvh(a[:2])),
        spread(3, 2),
        real(3),
    ),
    "special matrices": Case(special_matrices, real(3), real(2)),
    "sparse products": Case(
        lambda v, m: joined(SPARSE @ v, SPARSE.dot(m), m @ SPARSE, REPEATS * v, v @ REPEATS) ** 2,
        real(3),
        real(3, 2),
    ),
    "cdist": Case(
        lambda a, b: joined(*(distance.cdist(a, b, metric) for metric in METRICS)),
        real(2, 3),
        real(2, 3),
    ),
    "pdist": Case(
        lambda a: joined(
            distance.squareform(distance.pdist(a, "minkowski", p=3)),
            distance.squareform(distance.cdist(a, a)),
            distance.euclidean(a[0], a[1]),
        ),
        real(3, 2),
    ),
    "quadrature": Case(quadratures, real(2, 4), positive(4)),
}
