"""`numpy.linalg`, beyond the solves and products in core.py."""

import numpy as np
from numpy import linalg

from tests.cases import Case, real, uniform


def joined(*results):
    return np.concatenate([np.ravel(result) for result in results])


def spread(*shape):
    """Draws matrices whose singular values and eigenvalues lie well apart."""
    diagonal = np.eye(*shape[-2:]) * 2 * np.arange(1, shape[-1] + 1)
    return lambda rng: rng.uniform(0.1, 0.6, shape) + diagonal


def norms(orders, **options):
    return lambda x: joined(*(linalg.norm(x, order, **options) for order in orders))


def rank_two(u, v):
    return np.outer([u, 1, -1, 2], [v, 2, 1]) + np.outer([1, 0, 2, 0], [0, 1, 1])


def array_api_names(a, v):
    return joined(
        *(linalg.matmul(a, linalg.matrix_transpose(a)), linalg.tensordot(a, a), linalg.trace(a)),
        *(linalg.diagonal(a), linalg.outer(v, v), linalg.cross(v, v**2), linalg.vecdot(v, v)),
    )


CASES = {
    "inv": Case(linalg.inv, spread(2, 2, 2)),
    "det": Case(lambda a: joined(*(linalg.det(a[:, :n, :n]) for n in (1, 2, 3))), real(2, 3, 3)),
    "det of four rows": Case(linalg.det, real(2, 4, 4)),
    "det of a singular matrix": Case(
        lambda a: linalg.det(a * np.array([[1.0], [0], [1]])) + linalg.det(a), real(3, 3)
    ),
    "upper cholesky": Case(lambda a: linalg.cholesky(a, upper=True), spread(2, 2, 2)),
    "vector norms": Case(norms([None, 0, 1, 3, -1.5, np.inf, -np.inf], axis=0), real(3, 2)),
    "matrix norms": Case(
        norms(["fro", "nuc", 2, -2, 1, -1, np.inf, -np.inf], axis=(2, 0), keepdims=True),
        real(2, 2, 3),
    ),
    "eigh": Case(lambda a: joined(*linalg.eigh(a)), spread(2, 3, 3)),
    "eigh of the upper triangle": Case(
        lambda a: joined(linalg.eigh(a, "U").eigenvectors, linalg.eigvalsh(a, "U")), spread(3, 3)
    ),
    "svd": Case(lambda a: joined(*linalg.svd(a, full_matrices=False)), spread(2, 4, 2)),
    "full svd": Case(lambda a: joined(*linalg.svd(a), linalg.svdvals(a)), spread(2, 3)),
    "part of a full svd": Case(
        lambda a: np.where([1, 1, 0, 0], linalg.svd(a).U, 0) ** 2, spread(4, 2)
    ),
    "hermitian svd": Case(lambda a: joined(*linalg.svd(-a, hermitian=True)), spread(2, 2)),
    "qr": Case(lambda a: joined(*linalg.qr(a)), spread(2, 3, 2)),
    "wide and complete qr": Case(
        lambda a: joined(linalg.qr(a, "r"), *linalg.qr(a.T, "complete")), spread(2, 3)
    ),
    "pinv": Case(lambda a: joined(linalg.pinv(a), linalg.pinv(a.mT)), spread(2, 3, 2)),
    "pinv of deficient rank": Case(
        lambda u, v: linalg.pinv(rank_two(u, v), rtol=1e-10), real(), uniform(1, 2)
    ),
    "pinv with a large cut-off": Case(lambda a: linalg.pinv(a, 0.5), spread(3, 3)),
    "lstsq": Case(lambda a, b: joined(*linalg.lstsq(a, b)), spread(4, 2), real(4)),
    "underdetermined lstsq": Case(lambda a, b: linalg.lstsq(a, b)[0], spread(2, 3), real(2, 2)),
    "matrix_power": Case(
        lambda a: joined(*(linalg.matrix_power(a / 3, n) for n in (0, 1, 5, -2))), spread(2, 2, 2)
    ),
    "multi_dot": Case(lambda a, v: linalg.multi_dot([a, a.T, a, v]), real(2, 3), real(3)),
    "cond and rank": Case(
        lambda a: joined(linalg.cond(a), linalg.cond(a, 1), linalg.matrix_rank(a)), spread(2, 2)
    ),
    "array API names": Case(array_api_names, real(2, 2, 2), real(3)),
    "tensor equations": Case(
        lambda a, b: joined(linalg.tensorinv(a[None]), linalg.tensorsolve(a[..., None], b)),
        spread(2, 2),
        real(2),
    ),
}
