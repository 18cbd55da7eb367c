"""Sparse matrices with tracked entries, against SciPy's own on plain ones."""

import numpy as np
import pytest
from scipy import integrate, sparse
from scipy.sparse import linalg

import reversediff as rd
from tests.solvers.support import (
    POINT,
    RECORDED,
    check_one_call,
    check_replays,
    each,
    names_this_line,
)
from tests.support import assert_close, central_differences

N = 5
ROWS, COLUMNS = np.r_[:N, 0, 3, 3, 1, 4], np.r_[:N, 2, 1, 1, 0, 2]
WEIGHTS = np.r_[np.full(N, 6.0), 1, -2, 0.5, 1.5, -1]
LOAD = np.cos(np.arange(N))
STIFFNESS = sparse.diags([-1, 2.5, -1], [-1, 0, 1], (N, N), "csc")
FACTORS = linalg.splu(STIFFNESS)


def matrix(p, kind=sparse.coo_matrix):
    return kind((WEIGHTS * p[0] + WEIGHTS**2 * p[1] / 9, (ROWS, COLUMNS)), shape=(N, N))


def definite(p):
    return p[0] * STIFFNESS + sparse.diags(p[1] * np.arange(1.0, N + 1))


def assembled(p):
    built = sparse.lil_matrix((N, N))
    for i in range(N - 1):
        built[i, i] += p[0] * (i + 1)
        built[i, i + 1] -= p[1] ** 2
    built[0, :] = p[1]
    built.setdiag(p[0] * LOAD[1:], -1)
    return built


def scaled_in_place(p):
    own = matrix(p, sparse.csr_array)
    transposed, copy = own.T, own.copy()
    own.data *= p[1]
    own *= p[0]
    return transposed + copy * own.nnz


def sharing_its_entries(p):
    entries = p[0] * LOAD
    built = sparse.csr_array((entries, np.arange(N), np.arange(N + 1)))
    entries[1] = p[1]
    return built


def written_under_its_transpose(p):
    a = matrix(p, sparse.csr_matrix)
    transposed = a.T
    a[0, 0] = 9 * p[1]
    return transposed


def by_elements(p):
    a = sparse.lil_matrix((N, N))
    for k in range(N - 1):
        a[np.ix_([k, k + 1], [k, k + 1])] += p[k % 2] * np.array([[1.0, -1], [-1, 1]])
    return a


def with_a_row_cleared(p):
    a = matrix(p, sparse.csr_array)
    a.data[a.indptr[0] : a.indptr[1]] = 0
    a[0, 0] = 1
    return a


MATRICES = {
    "triplets with repeats": matrix,
    "converted and sliced": lambda p: matrix(p).tocsr()[1:4, ::2].T.tocsc(),
    "rows picked": lambda p: matrix(p, sparse.csr_array)[[3, 0, 3]],
    "from dense": lambda p: sparse.csc_matrix(np.outer(LOAD, p - RECORDED)),
    "sums": lambda p: 2 * matrix(p).T - STIFFNESS + sum([matrix(p) / p[0], -STIFFNESS * p[1]]),
    "products": lambda p: matrix(p) * STIFFNESS @ matrix(p, sparse.csc_matrix),
    "entry by entry": lambda p: (
        matrix(p, sparse.csr_array) * definite(p) + STIFFNESS.multiply(p[0] * LOAD)
    ),
    "powers": lambda p: matrix(p).power(2) + abs(matrix(p)),
    "diagonals": lambda p: sparse.diags(
        [p[0] * LOAD[1:], 2.0, p[1] * LOAD[2:]], [-1, 0, 2], (N, N)
    ),
    "constant diagonals": lambda p: sparse.diags_array(
        [p[0], -2, p[1]], offsets=[-1, 0, 1], shape=(N, N)
    ),
    "a Laplacian": lambda p: sparse.diags(np.asarray(matrix(p).sum(axis=1)).ravel()) - matrix(p),
    "blocks": lambda p: sparse.bmat([[matrix(p), None], [STIFFNESS, sparse.triu(matrix(p))]]),
    "kron": lambda p: sparse.kron(sparse.eye(2), matrix(p), "csr"),
    "assembled": assembled,
    "scaled in place": scaled_in_place,
    "sharing its entries": sharing_its_entries,
    "written under its transpose": written_under_its_transpose,
    "by elements": by_elements,
    "with a row cleared": with_a_row_cleared,
    "a product of diagonals": lambda p: sparse.diags(p[0] * LOAD) @ sparse.diags(p[1] + LOAD),
}


@pytest.mark.parametrize("make", MATRICES.values(), ids=list(MATRICES))
def test_a_matrix_has_scipys_class_and_entries(make):
    def f(p):
        made = make(p)
        assert type(made) is expected and sparse.issparse(made)
        return made.toarray()

    expected = type(make(POINT))
    tape = rd.JacobianTape(f, RECORDED)
    assert_close(tape.value(POINT), f(POINT), 1e-12)
    assert_close(tape.jacobian(POINT), central_differences(f, POINT))
    assert tape.stats.recordings == 1


def test_what_is_read_from_a_matrix(executor):
    def f(p):
        old, new = matrix(p), matrix(p, sparse.csr_array)
        vectors = LOAD @ old, new @ LOAD, old.sum(0).A1, new.mean(1), new.diagonal(), old.data[-N:]
        return np.concatenate(
            [*vectors, [new[3, 1], new[0, 1], old.trace(), np.asarray(old.todense())[0, 2]]]
        )

    tape = executor(rd.JacobianTape(f, RECORDED))
    assert_close(tape.value(POINT), f(POINT), 1e-12)
    assert_close(tape.jacobian(POINT), central_differences(f, POINT))


def stepped(p):
    step, u = linalg.factorized(definite(p).tocsc()), LOAD
    for _ in range(12):
        u = step(u + 1)
    return u @ u


def by_iterating(method, **options):
    return lambda p: np.sum(method(definite(p), p[0] * LOAD, rtol=1e-12, **options)[0] ** 2)


def dense(p):
    return np.sum(np.linalg.solve(definite(p).toarray(), p[0] * LOAD) ** 2)


def matrix_free(p):
    operator = linalg.LinearOperator((N, N), lambda v: definite(p) @ v, dtype=float)
    return np.sum(linalg.cg(operator, p[0] * LOAD, rtol=1e-12)[0] ** 2)


def in_an_equation(p):
    rates = -definite(p)
    return integrate.solve_ivp(lambda t, y: rates @ y, (0, 1), LOAD, rtol=1e-10, atol=1e-12).y[
        0, -1
    ]


SOLVES = {
    "spsolve": (
        lambda p: linalg.spsolve(matrix(p).tocsc(), p[0] * LOAD) @ LOAD,
        lambda p: np.linalg.solve(matrix(p).toarray(), p[0] * LOAD) @ LOAD,
    ),
    "splu, transposed": (
        lambda p: np.sum(linalg.splu(matrix(p).tocsc()).solve(np.outer(LOAD, p), "T") ** 2),
        lambda p: np.sum(np.linalg.solve(matrix(p).toarray().T, np.outer(LOAD, p)) ** 2),
    ),
    "factors from outside": (
        lambda p: np.sum(FACTORS.solve(p[0] * LOAD + p[1]) ** 2),
        lambda p: np.sum(np.linalg.solve(STIFFNESS.toarray(), p[0] * LOAD + p[1]) ** 2),
    ),
    "factorized": (stepped, stepped),
    "cg": (by_iterating(linalg.cg), dense),
    "minres": (by_iterating(linalg.minres), dense),
    "preconditioned": (
        by_iterating(linalg.gmres, M=linalg.LinearOperator((N, N), FACTORS.solve)),
        dense,
    ),
    "gmres": (
        lambda p: linalg.gmres(matrix(p), LOAD, rtol=1e-12)[0][1],
        lambda p: np.linalg.solve(matrix(p).toarray(), LOAD)[1],
    ),
    "matrix-free": (matrix_free, dense),
    "in an equation": (in_an_equation, lambda p: (linalg.expm(-definite(p).tocsc()) @ LOAD)[0]),
}


@each(SOLVES)
def test_replays(f, exact):
    check_replays(f, exact)


@each(SOLVES)
def test_both_modes_and_second_order(f, exact):
    check_one_call(f, exact)


def test_a_singular_matrix_fails_as_in_scipy(executor):
    def diagonal(p):
        return sparse.diags(p, format="csc")

    tape = executor(rd.GradientTape(lambda p: linalg.splu(diagonal(p)).solve(RECORDED)[0], POINT))
    with pytest.raises(RuntimeError, match="singular"):
        tape.gradient(np.array([1.0, 0]))
    tape = executor(rd.GradientTape(lambda p: linalg.spsolve(diagonal(p), RECORDED)[0], POINT))
    with pytest.warns(linalg.MatrixRankWarning):
        assert np.isnan(tape.value(np.array([1.0, 0])))


def test_iterations_that_stop_short_have_no_derivative():
    with names_this_line(rd.ConvergenceError, "did not converge"):
        rd.gradient(by_iterating(linalg.cg, maxiter=2), POINT)


@pytest.mark.parametrize(
    "use",
    [lambda a: (a + a).data[0], lambda a: a.max(), lambda a: (a.sum(0) * a.sum(1))[0, 0]],
    ids=["storage", "no rule", "np.matrix"],
)
def test_what_would_mislead_is_refused(use):
    with names_this_line(rd.MissingRuleError):
        rd.gradient(lambda p: use(matrix(p)), POINT)
