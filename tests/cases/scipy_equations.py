"""Matrix equations, and the functions and solvers for special matrices."""

import numpy as np
from scipy import linalg

from tests.cases import Case, positive, real, uniform, unit
from tests.cases.linalg import joined, spread


def riccati(solver, *, is_general):
    def f(a, b, q, r, e, s):
        more = (np.eye(2) + e, s) if is_general else ()
        return solver(a, b + np.eye(2), q @ q.T, r @ r.T, *more, balanced=not is_general)

    small = uniform(-0.2, 0.2, 2, 2)
    return Case(f, unit(2, 2), small, spread(2, 2), spread(2, 2), small, small)


def lyapunov(a, q):
    return joined(
        linalg.solve_continuous_lyapunov(a, q),
        *(linalg.solve_discrete_lyapunov(a / 8, q, method) for method in (None, "bilinear")),
    )


def functions(a, t):
    names = "cosm", "sinm", "tanm", "coshm", "sinhm", "tanhm"
    return joined(
        *(getattr(linalg, name)(a / 5) for name in names),
        linalg.fractional_matrix_power(a, t),
        linalg.fractional_matrix_power(a, -2),
        *linalg.expm_frechet(a / 5, a.T),
    )


def structured(d, e, b):
    bands = np.array([d + 4, np.append(e, 0), [e[0] / 2, 0, 0]])
    diagonal = d + np.arange(0, 9, 3)
    return joined(
        linalg.solveh_banded(bands, b, lower=True),
        linalg.solveh_banded(bands[::-1], b),
        linalg.solve_toeplitz((d + np.array([5, 0, 0]), b), b),
        *linalg.eigh_tridiagonal(diagonal, e),
        linalg.eigvalsh_tridiagonal(diagonal, e, "i", (0, 1)),
    )


CASES = {
    "sylvester": Case(linalg.solve_sylvester, spread(2, 2), spread(3, 3), real(2, 3)),
    "general continuous riccati": riccati(linalg.solve_continuous_are, is_general=True),
    "general discrete riccati": riccati(linalg.solve_discrete_are, is_general=True),
    "polar": Case(
        lambda a: joined(
            *linalg.polar(a), *linalg.polar(a.T, "left"), *linalg.orthogonal_procrustes(a, a * a)
        ),
        spread(3, 2),
    ),
}

COMPOSED = {
    "lyapunov": Case(lyapunov, spread(2, 2), real(2, 2)),
    "continuous riccati": riccati(linalg.solve_continuous_are, is_general=False),
    "discrete riccati": riccati(linalg.solve_discrete_are, is_general=False),
    "lu": Case(
        lambda a: joined(*linalg.lu(a[[1, 2, 0]]), *linalg.lu(a[[2, 0, 1]], permute_l=True)),
        spread(3, 3),
    ),
    "other pencils": Case(
        lambda a, b: joined(*(part for k in (2, 3) for part in linalg.eigh(a, b, type=k))),
        spread(2, 2),
        spread(2, 2),
    ),
    "functions": Case(functions, spread(2, 2), unit()),
    "structured": Case(structured, positive(3), unit(2), real(3)),
}
