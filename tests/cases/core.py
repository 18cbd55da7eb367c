"""The reductions and the linear algebra that are primitives."""

import math

import numpy as np

from tests.cases import Case, real


def shifted(a):
    return a + 5 * np.eye(a.shape[-1])


CASES = {
    "sum": Case(lambda a: np.sum(a**2, axis=(0, 2)), real(2, 3, 2)),
    "builtin sum": Case(lambda a: sum(a**3 - a) ** 2, real(20, 2)),
    "fsum": Case(lambda v: math.fsum(v**3) ** 2, real(5)),
    "libm": Case(lambda v: np.floor(math.exp(v[0]) / 100) + math.exp(v[0]) ** v[1], real(2)),
    "max": Case(lambda a: np.max(a, axis=1) ** 2, real(2, 3)),
    "min": Case(lambda a: np.min(a) * a, real(2, 3)),
    "cumsum of a reversed view": Case(lambda a: np.cumsum(a[::-1], axis=0) ** 2, real(3, 2)),
    "sort": Case(lambda a: np.sort(a, axis=1) ** 2, real(2, 4)),
    "matrix product": Case(np.matmul, real(2, 3), real(3, 2)),
    "stacked product": Case(np.matmul, real(2, 1, 2, 2), real(3, 2, 1)),
    "vector products": Case(lambda a, v: (v @ a) @ (a @ v), real(3, 3), real(3)),
    "large product": Case(lambda v: np.sin(v[:, None] * np.arange(30)).T @ np.cos(v), real(9)),
    "solve": Case(lambda a, b: np.linalg.solve(shifted(a), b), real(3, 3), real(3)),
    "large solve": Case(lambda v: np.linalg.solve(shifted(np.sin(v[:, None] - v)), v), real(7)),
    "stacked solve": Case(lambda a, b: np.linalg.solve(shifted(a), b), real(2, 2, 2), real(2, 1)),
    "cholesky": Case(lambda a: np.linalg.cholesky(shifted(a)), real(3, 3)),
    "large cholesky": Case(lambda v: np.linalg.cholesky(shifted(np.cos(v[:, None] - v))), real(7)),
    "slogdet": Case(lambda a: np.multiply(*np.linalg.slogdet(-shifted(a))), real(3, 3)),
    "large slogdet": Case(lambda v: np.linalg.slogdet(shifted(np.sin(v[:, None] * v)))[1], real(7)),
}
