"""Linear algebra at singular and degenerate matrices, and its agreement with the originals."""

import itertools

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

import reversediff as rd
from tests.cases.linalg import joined
from tests.support import assert_close, central_differences

SINGULAR = {
    "rank 2": np.arange(9.0).reshape(3, 3),
    "rank 1": np.outer([1.0, 2, 3], [2, 0, 1]),
    "zero": np.zeros((3, 3)),
    "rank 3 of 4": np.diag([1.0, 2, 0, 3])[::-1],
}


def leibniz_determinant(a):
    total = 0
    for order in itertools.permutations(range(len(a))):
        inversions = sum(i > j for i, j in itertools.combinations(order, 2))
        total = total + (-1) ** inversions * np.prod(a[range(len(a)), order])
    return total


@pytest.mark.parametrize("a", SINGULAR.values(), ids=list(SINGULAR))
def test_det_has_every_derivative_at_a_singular_matrix(a, executor, rng):
    tape = executor(rd.HessianTape(np.linalg.det, rng.normal(size=a.shape)))
    assert_close(tape.gradient(a), central_differences(leibniz_determinant, a))
    assert_close(tape.hessian(a), rd.hessian(leibniz_determinant, a), 1e-12)


@pytest.mark.parametrize("size", [2, 4, 5, 9])
@pytest.mark.parametrize("gap", [0, 1e-13, 1e-9, 1e-4])
def test_gradient_of_det_where_only_rounding_keeps_it_from_zero(size, gap, executor, rng):
    def cofactor(a, i, j):
        return (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(a, i, 0), j, 1))

    tape = executor(rd.GradientTape(np.linalg.det, np.eye(size)))
    for left, right, noise in rng.normal(size=(10, 3, size, size)):
        a = left[:, 1:] @ right[1:] + gap * noise
        want = [[cofactor(a, i, j) for j in range(size)] for i in range(size)]
        assert_close(tape.gradient(a), want, 1e-9)


@pytest.mark.parametrize("a", SINGULAR.values(), ids=list(SINGULAR))
def test_third_derivative_of_det_at_a_singular_matrix(a, rng):
    direction = rng.normal(size=a.shape)

    def third(det):
        return rd.gradient(lambda t: rd.hessian(lambda s: det(a + s * direction), t), 0.0)

    assert_close(third(np.linalg.det), third(leibniz_determinant), 1e-9)


def test_repeated_eigenvalues_have_a_gradient(executor, rng):
    def f(a):
        return np.sum(np.exp(np.linalg.eigvalsh(a))) + np.sum(np.linalg.svdvals(a) ** 2)

    tape = executor(rd.GradientTape(f, rng.normal(size=(3, 3))))
    assert_close(tape.gradient(np.eye(3)), (np.e + 2) * np.eye(3))


def test_a_simple_eigenvector_ignores_the_repeats_beside_it():
    def f(a):
        return np.linalg.eigh(a).eigenvectors[:, -1] ** 2 @ [1, 2, 3]

    a = np.eye(3) + np.outer([1, 2, 2], [1, 2, 2])
    assert_close(rd.gradient(f, a), central_differences(f, a))


def test_a_smooth_function_of_a_repeated_eigenvalues_vectors():
    def corner_of_root(a):
        values, vectors = np.linalg.eigh(a)
        return (vectors * np.sqrt(values) @ vectors.T)[1, 0]

    assert_close(rd.gradient(corner_of_root, np.eye(2)), [[0, 0], [0.5, 0]], 1e-9)


@pytest.mark.parametrize(
    "factorise", [np.linalg.svd, lambda a: np.linalg.qr(a, "complete")], ids=["svd", "qr"]
)
def test_arbitrary_vectors_of_a_full_basis_are_refused(factorise, executor, rng):
    def f(a):
        return np.sum(factorise(a)[0] ** 3)

    a = rng.normal(size=(4, 2))
    with pytest.raises(rd.MissingRuleError, match=r"return np.sum\(|lambda a"):
        executor(rd.GradientTape(f, a)).gradient(a)


@pytest.mark.parametrize("order", [None, 1, 2, 3, np.inf, "fro", "nuc"])
def test_a_norm_has_no_slope_at_zero(order):
    zero = np.zeros(3 if order == 3 else (3, 2))
    assert_close(rd.gradient(lambda x: np.linalg.norm(x, order), zero), zero, 0)


@pytest.mark.parametrize("shape", [(3, 3), (9, 2), (2, 9), (5, 4), (2, 4, 6), (60, 30), (1, 1)])
def test_factors_have_the_signs_and_shapes_of_the_originals(shape, rng):
    def f(a):
        gram = a.mT @ a + np.diag(np.arange(shape[-1]) + 1.0)
        factors = *np.linalg.svd(a), *np.linalg.qr(a, "complete"), *np.linalg.eigh(gram, "U")
        if a.ndim == 2:
            factors += *scipy.linalg.qr(a), *scipy.linalg.svd(a), *scipy.linalg.eigh(gram)
        shapes.append([factor.shape for factor in factors])
        return joined(*factors)

    shapes, a = [], rng.normal(size=shape)
    assert_close(rd.vjp(f, a)[0], f(a), 1e-10)
    assert shapes[0] == shapes[-1]


@pytest.mark.parametrize(
    "structure", ["diagonal", "tridiagonal", "upper triangular", "lower triangular", "her", "pos"]
)
@pytest.mark.parametrize("transposed", [False, True])
def test_solve_reads_the_entries_that_its_structure_implies(structure, transposed, rng):
    if structure not in ("her", "pos") and scipy.__version__ < "1.15":
        pytest.skip("SciPy does not know this structure yet")

    def f(a):
        return scipy.linalg.solve(a, [1, 2, 3], assume_a=structure, transposed=transposed)

    a = rng.uniform(size=(3, 3)) + 3 * np.eye(3)
    assert_close(rd.jacobian(f, a), central_differences(f, a))


def test_lstsq_follows_a_change_of_rank(executor, rng):
    def f(a):
        x, residuals, rank, _ = np.linalg.lstsq(a, np.arange(4.0))
        return joined(x, rank, len(residuals), np.sum(residuals))

    tape = executor(rd.JacobianTape(f, rng.normal(size=(4, 2))))
    for a in np.outer([1.0, 2, 0, 1], [1, 2]), rng.normal(size=(4, 2)):
        assert_close(tape.value(a), f(a))


def test_errors_that_depend_on_values_are_raised_again(executor):
    tape = executor(rd.GradientTape(lambda a: np.sum(scipy.linalg.cholesky(a)), np.eye(2)))
    with pytest.raises(np.linalg.LinAlgError):
        tape.gradient(-np.eye(2))
    with pytest.raises(ValueError, match="infs or NaNs"):
        tape.gradient(np.diag([1, np.inf]))


def test_expm_is_accurate_for_a_large_adjoint(rng):
    a, weights = rng.normal(size=(2, 4, 4))
    gradient = rd.gradient(lambda a: 1e150 * np.sum(weights * scipy.linalg.expm(a)), a)
    assert_close(gradient / 1e150, scipy.linalg.expm_frechet(a.T, weights)[1], 1e-12)


def test_a_complex_root_is_refused():
    with pytest.raises(rd.MissingRuleError, match="complex"):
        rd.gradient(lambda a: np.sum(scipy.linalg.sqrtm(a)), -np.eye(2))


def test_a_keyword_that_is_not_honoured_is_refused():
    with pytest.raises(rd.MissingRuleError, match="pivoting"):
        rd.gradient(lambda a: np.sum(scipy.linalg.qr(a, pivoting=True)[1]), np.eye(2))


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "dia", "bsr", "lil", "dok"])
def test_sparse_products_in_every_format(form, rng):
    dense = np.array([[0, 2.0, 0], [0, 0, 0], [1, 0, -3], [0, 4, 0]])
    matrix = scipy.sparse.coo_array(dense).asformat(form)
    assert_close(rd.jacobian(lambda x: matrix @ x, rng.normal(size=3)), dense)
    assert_close(rd.jacobian(lambda x: matrix.T.dot(x), rng.normal(size=4)), dense.T)
    assert_close(rd.jacobian(lambda x: x @ matrix, rng.normal(size=4)), dense.T)


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csr_matrix])
def test_sparse_constants_with_tracked_factors(kind, executor, rng):
    a, b = kind(np.tri(3, k=-1)), kind(np.diag([1.0, 0, 2]))

    def f(x):
        matrix = a - 2 * (x[0] * b + a / x[1]).T / 3
        return joined(matrix @ x, x @ (b @ matrix @ a), np.ones(3) @ matrix, matrix.toarray())

    tape, point = executor(rd.JacobianTape(f, np.ones(3))), rng.uniform(1, 2, 3)
    assert_close(tape.jacobian(point), central_differences(f, point))


def test_float32_stays_float32(rng):
    def f(a):
        results = (
            *(np.linalg.det(a), np.linalg.pinv(a), np.linalg.norm(a, 3, axis=0)),
            *(*np.linalg.eigh(a), *np.linalg.svd(a), *np.linalg.qr(a), scipy.linalg.expm(a)),
        )
        return np.sum(joined(*results) ** 3)

    a = (rng.uniform(size=(3, 3)) + np.diag([1, 2, 3])).astype(np.float32) / 2
    value, gradient = rd.GradientTape(f, a).value_and_gradient(a)
    assert value.dtype == gradient.dtype == np.float32
    assert_close(gradient, central_differences(f, a, 1e-5), 1e-4)


def test_lstsq_gives_scipys_residues_at_deficient_rank(executor):
    def residues(x):
        return scipy.linalg.lstsq(np.outer(x, [1, 0]), np.ones((4, 2)))[1]

    x = np.array([0.7, 1.3, 0.9, 1.6])
    found = executor(rd.JacobianTape(residues, 2 * x)).value(x)
    assert np.array_equal(found, residues(x), equal_nan=True)


@pytest.mark.parametrize(
    ("function", "slope"),
    [(scipy.linalg.sqrtm, lambda x: 0.5 / np.sqrt(x)), (scipy.linalg.logm, np.reciprocal)],
    ids=["sqrtm", "logm"],
)
@pytest.mark.filterwarnings("error::reversediff.ReverseDiffWarning")
def test_the_jacobian_of_a_matrix_function(function, slope, executor):
    x = np.array([0.7, 1.3, 0.9])
    tape = executor(rd.JacobianTape(lambda x: np.diag(function(np.diag(x))), 2 * x))
    assert_close(tape.jacobian(x), np.diag(slope(x)))


def test_a_singular_matrix_has_no_fractional_power():
    tape = rd.JacobianTape(
        lambda d: scipy.linalg.fractional_matrix_power(np.diag(d), 0.1), np.ones(2)
    )
    with pytest.raises(rd.MissingRuleError, match="singular"):
        tape.value(np.array([2.0, 0]))


def test_an_oblong_matrix_of_low_rank_has_no_polar_factor():
    with pytest.raises(rd.MissingRuleError, match="full rank"):
        rd.jacobian(lambda v: scipy.linalg.polar(np.outer(v, [1, 2, 3, 4]))[0], np.ones(3))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("p", [None, -2, 1])
def test_the_condition_of_a_zero_matrix(p, executor):
    tape = executor(rd.GradientTape(lambda a: np.linalg.cond(a, p), np.diag([1.0, 2.0])))
    assert tape.value(np.zeros((2, 2))) == np.linalg.cond(np.zeros((2, 2)), p) == np.inf
