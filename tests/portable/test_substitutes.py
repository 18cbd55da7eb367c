"""The substitutes at hard inputs, and among other steps."""

import itertools
from functools import partial

import numpy as np
import pytest
from scipy import linalg, special

import reversediff as rd
from reversediff.portable.substitutes import orthogonal
from reversediff.portable.substitutes.table import _IN_DOUBLE
from reversediff.primitives.guards import GuardFailed
from tests.portable.support import Built
from tests.portable.test_c import X, Y
from tests.support import assert_close, central_differences

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SIZES = [1e-20, 1e-5, 0.25, 0.5, 0.5 + 1e-9, 0.9, 1 - 1e-12, 1, 1.9, 7.3, 12, 24.9, 25, 700, 1e9]
OF_ONE = "logit entr erfinv erfcinv ndtri gammasgn loggamma i0 i1 i0e i1e"
ANY = np.array([0, 1e-300, *SIZES, np.inf, np.nan]) * [[1], [-1]]


@pytest.fixture(autouse=True)
def _special_primitives():
    rd.gradient(special.erf, 1.0)


@pytest.mark.parametrize("name", OF_ONE.split())
def test_functions_of_one_number(name):
    np.testing.assert_allclose(_IN_DOUBLE[name](ANY), getattr(special, name)(ANY), 1e-13)


@pytest.mark.parametrize(
    ("name", "reference", "firsts", "seconds"),
    [
        ("logaddexp2", np.logaddexp2, ANY, ANY),
        ("rel_entr", special.rel_entr, ANY, ANY),
        ("kl_div", special.kl_div, [0, -1, 0.3, 8], [0, -1, 0.4, 70, np.nan]),
        ("betaln", special.betaln, [-2.6, *SIZES[:-1]], [1e-3, 0.5, 3, 40]),
        ("beta", special.beta, [-2.6, -0.4, *SIZES[:-1]], [-1.3, 1e-3, 0.5, 3, 40]),
        ("poch", special.poch, [-2.6, *SIZES], [-0.3, 0, 0.5, 3, 20]),
        ("hurwitz_zeta", special.zeta, [3, 4, 7, 20], [0, *SIZES, np.inf]),
    ],
)
def test_functions_of_two(name, reference, firsts, seconds):
    pairs = np.array([*itertools.product(np.ravel(firsts), np.ravel(seconds))], float).T
    np.testing.assert_allclose(_IN_DOUBLE[name](*pairs), reference(*pairs), 1e-11)


def test_a_beta_function_of_very_unequal_arguments_keeps_its_digits():
    large = np.array([1e7, 1e12, 1e200])
    assert_close(_IN_DOUBLE["betaln"](large, np.ones(3)), -np.log(large), 1e-15)


@pytest.mark.parametrize(
    ("name", "operands"), [("beta", (-1, -2)), ("poch", (-3, 1)), ("hurwitz_zeta", (3, -20.5))]
)
def test_what_is_not_covered_fails_a_guard(name, operands):
    with pytest.raises(GuardFailed):
        _IN_DOUBLE[name](*np.array(operands, float)[:, None])


def test_singular_values_that_are_far_apart(rng):
    turn, sizes = np.linalg.qr(rng.normal(size=(30, 30)))[0], np.logspace(0, -12, 30)
    assert_close(orthogonal.svd(turn * sizes @ turn.T)[1], sizes, 1e-14)


def test_second_derivatives_where_a_singular_value_is_zero():
    def f(a):
        return np.sum(np.linalg.svd(a, compute_uv=False) ** 2)

    model = Built(rd.HessianTape(f, X.reshape(2, 2)).to_c(), "-O0")
    for point in [3, 0, 0, 0], [1, 0, 2, 0], [1, 2, 0, 0]:
        status, _, hessian = model(point)
        assert status == 0
        assert_close(hessian.reshape(4, 4), 2 * np.eye(4), 1e-14)


def with_nothing(x, nothing):
    y = x * x
    y[nothing.astype(int)] = x[:0]
    return x @ y + np.sum(nothing) + x[:0] @ nothing


def of_integers(x, signed, small):
    bits = (signed << small) + (signed >> 1) + (small << 6) + np.isfinite(signed)
    return x @ (bits + signed**small + (small - np.uint8(3)) // 2 + -small % 7)


@pytest.mark.parametrize(
    ("f", "args"),
    [
        (of_integers, (np.array([-5, 3, 7, 0]), np.array([0, 2, 9, 4], np.uint8))),
        (lambda x, counts: np.sum(special.betaln(counts, x * x)), (np.arange(1, 5),)),
        (with_nothing, (np.ones(0),)),
        (lambda x: x @ np.floor(special.logit(x * x / 2) + special.betaln(x * x, 2)), ()),
        (lambda x: linalg.eigvalsh(np.diag(x), np.outer(x, x) + np.eye(4))[0], ()),
    ],
    ids=["integers", "mixed dtypes", "an empty array", "before a step", "values after a solve"],
)
def test_among_other_steps(f, args):
    status, (value,), gradient = Built(rd.GradientTape(f, X, args).to_c())(Y, *args)
    assert status == 0
    assert_close(value, f(Y, *args), 1e-13)
    assert_close(gradient, central_differences(lambda x: f(x, *args), Y, 1e-4))


def test_the_hessian_of_a_log_beta_function():
    def f(x):
        return np.sum(special.betaln(x[:2] ** 2, 30 * x[2:] ** 2))

    slopes = central_differences(partial(central_differences, f), Y)
    assert_close(Built(rd.HessianTape(f, X).to_c(), "-O0")(Y)[2], slopes)
