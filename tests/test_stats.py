"""`scipy.stats` outside its supports and parameter ranges, and its agreement with SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import reversediff as rd
from tests.support import assert_close, central_differences

POINTS = np.array([-np.inf, -30, -1, 0, 0.25, 0.5, 1, 2, 3, 5, 6, 30, np.inf, np.nan])
CUMULATIVE = "cdf", "sf", "logcdf", "logsf"
SHAPES = {
    **dict.fromkeys(["norm", "expon", "cauchy", "laplace", "logistic", "uniform"], ()),
    **dict.fromkeys(["t", "gamma", "lognorm", "weibull_min", "poisson"], (2.5,)),
    "beta": (2.0, 0.5),
    "bernoulli": (0.3,),
    "binom": (5.0, 0.3),
    "nbinom": (2.5, 0.3),
}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("name", SHAPES)
def test_values_match_scipy_everywhere(name):
    distribution = getattr(stats, name)
    is_discrete = isinstance(distribution, stats.rv_discrete)
    densities = ("pmf", "logpmf") if is_discrete else ("pdf", "logpdf")

    def f(x, parameters):
        return np.stack([getattr(distribution, m)(x, *parameters) for m in densities + CUMULATIVE])

    valid = np.array([*SHAPES[name], 0.0, 1.0][: -1 if is_discrete else None])
    tape = rd.JacobianTape(f, (np.ones(POINTS.size), valid))
    for parameters in valid, valid + np.eye(valid.size)[len(SHAPES[name])], -valid, 0 * valid:
        got, want = tape.value((POINTS, parameters)), f(POINTS, parameters)
        # SciPy's own densities at infinity are NaN or zero as its formulas happen to fall.
        got[:2, np.isinf(POINTS)] = want[:2, np.isinf(POINTS)]
        # Its discrete `logcdf` alone forgets, above the support, that a parameter is invalid.
        want[4, np.isnan(want[2])] = np.nan
        assert_allclose(got, want, rtol=1e-11, atol=1e-15)


@pytest.mark.parametrize("name", ["gamma", "lognorm", "weibull_min"])
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_points_outside_the_support_have_no_slope(name, mode, executor):
    def f(p):
        frozen, x = getattr(stats, name)(*p), np.array([-1.0, 2.0])
        return np.concatenate([frozen.pdf(x), frozen.cdf(x), frozen.logsf(x), [frozen.sf(np.inf)]])

    tape = executor(rd.JacobianTape(f, np.array([1.0, -3.0, 1.0]), mode=mode))
    point = np.array([0.7, 0.5, 2.0])
    assert_close(tape.jacobian(point), central_differences(f, point))
    assert tape.stats.recordings == 1


def test_infinite_cut_points_have_no_slope():
    def f(p):
        cuts = stats.norm.cdf([-np.inf, 0.0, np.inf], loc=p[0], scale=p[1])
        return np.sum(np.log(cuts[1:] - cuts[:-1]) * [1, 2])

    point = np.array([0.3, 1.5])
    slopes = central_differences(lambda p: rd.gradient(f, p), point)
    assert_close(rd.gradient(f, point), central_differences(f, point))
    assert_close(rd.HessianTape(f, point).hessian(point), slopes)


def test_masses_have_slopes_at_the_edge_of_their_parameters():
    counts = np.arange(3)
    assert_close(rd.jacobian(lambda mu: stats.poisson.pmf(counts, mu), 0.0), [-1, 1, 0])
    assert_close(rd.jacobian(lambda p: stats.binom.pmf(counts, 2, p), 1.0), [0, -2, 2])
    assert_array_equal(rd.gradient(lambda mu: stats.poisson.logpmf(0, mu), 0.0), -1)


def test_far_tails_keep_their_slopes():
    assert_close(rd.gradient(stats.norm.logcdf, -40.0), 40.02496884720726, 1e-13)
    assert_close(rd.gradient(stats.logistic.logsf, 800.0), -1, 1e-13)
    assert_close(rd.gradient(lambda x: stats.gamma.logsf(x, 2), 300.0), -300 / 301, 1e-12)


def test_data_in_args_needs_one_recording(executor, rng):
    def f(p, counts, times):
        return np.sum(stats.nbinom.logpmf(counts, p[0], p[1]) + stats.gamma.logpdf(x=times, a=p[0]))

    def draw():
        return rng.uniform(0.2, 0.8, 2), rng.poisson(3, 5), rng.uniform(1, 2, 5)

    p, *data = draw()
    tape = executor(rd.GradientTape(f, p, args=tuple(data)))
    p, *data = draw()
    assert_close(tape.gradient(p, *data), central_differences(lambda p: f(p, *data), p, 1e-4))
    assert tape.stats.recordings == 1


def test_methods_with_no_rule_serve_parameters_with_no_derivative():
    def f(x, s):
        normal = stats.multivariate_normal([s], 2.0)
        return x * (stats.ncx2(2, s).cdf(1.0) + stats.poisson(s).ppf(0.3) + normal.cdf(0.0))

    assert_close(rd.GradientTape(f, 1.0, args=(1.5,)).gradient(1.0, 4.0), f(1.0, 4.0))
    with pytest.raises(rd.MissingRuleError, match=r"multivariate_normal\.cdf"):
        rd.gradient(lambda s: stats.multivariate_normal([s], 2.0).cdf(0.0), 1.0)


def test_a_subclass_is_differentiated_through_its_own_formulas():
    class Doubled(type(stats.expon)):
        def _logpdf(self, x):
            return np.log(2) - 2 * x

    doubled = Doubled(a=0.0)
    assert rd.gradient(doubled.logpdf, 1.0) == -2


def test_a_distribution_out_of_reach_is_refused():
    with pytest.raises(rd.MissingRuleError, match="ncf"):
        rd.gradient(lambda df: stats.ncf.cdf(1.0, df, 4.0, 2.0), 3.0)


@pytest.mark.parametrize("shape", [(), (3,), (1, 3), (4, 3), (2, 1, 3)])
def test_multivariate_normal_keeps_scipys_shapes(shape, rng):
    def f(mean):
        return stats.multivariate_normal.logpdf(x, mean, 2.0)

    x = rng.normal(size=shape)
    for mean in [np.ones(3)] + [np.ones(1)] * (len(shape) < 2):
        assert_close(rd.vjp(f, mean)[0], f(mean), 1e-13)


def test_multivariate_normal_raises_what_scipy_raises(executor):
    def f(variances):
        return stats.multivariate_normal.logpdf([1, 2], [0, 0], variances)

    tape = executor(rd.GradientTape(f, np.ones(2)))
    assert_close(tape.value(np.array([1, 3e-10])), f([1, 3e-10]), 1e-13)
    for variances in [1, 1e-12], [1, 0], [1, -1]:
        with pytest.raises(ValueError) as expected:
            f(variances)
        with pytest.raises(ValueError) as raised:
            tape.value(np.array(variances, float))
        assert raised.type is expected.type


def test_multivariate_normal_with_a_singular_covariance(rng):
    def f(root):
        x = root @ [1.0, -2.0]
        return stats.multivariate_normal(cov=root @ root.T, allow_singular=True).logpdf(x)

    root = rng.normal(size=(4, 2))
    assert_close(rd.vjp(f, root)[0], f(root), 1e-10)
    assert_close(rd.gradient(f, root), central_differences(f, root, 1e-4))


SPREADS = np.array([1.0, 1e-12])
TURN = np.array([[0.6, 0.8], [-0.8, 0.6]])
COVARIANCES = {
    "diagonal": lambda d: stats.Covariance.from_diagonal(d),
    "precision": lambda d: stats.Covariance.from_precision(np.diag(1 / d)),
    "cholesky": lambda d: stats.Covariance.from_cholesky(np.diag(np.sqrt(d)) + np.eye(2, k=1)),
    "eigenvalues": lambda d: stats.Covariance.from_eigendecomposition((d, np.eye(2))),
}


@pytest.mark.parametrize("make", COVARIANCES.values(), ids=list(COVARIANCES))
def test_a_covariance_object_is_not_judged_singular_again(make, executor):
    normal, x = stats.multivariate_normal(np.zeros(2), make(SPREADS)), np.array([0.5, 1e-6])
    value, gradient = executor(rd.GradientTape(normal.logpdf, 2 * x)).value_and_gradient(x)
    assert_allclose(value, normal.logpdf(x))
    assert_allclose(gradient, -x / SPREADS)


@pytest.mark.parametrize("make", COVARIANCES.values(), ids=list(COVARIANCES))
def test_a_covariance_object_made_of_tracked_values(make):
    def f(p):
        return stats.multivariate_normal.logpdf(TURN, p[:2], make(p[2:])).sum()

    p = np.array([0.1, -0.2, 0.7, 1.5])
    assert_allclose(rd.GradientTape(f, 2 * p).gradient(p), central_differences(f, p), 1e-6)


@pytest.mark.parametrize(
    "cov",
    [
        stats.Covariance.from_diagonal([2.0, 0]),
        stats.Covariance.from_eigendecomposition(([2.0, 0], np.eye(2))),
        np.diag([2.0, 0]),
    ],
)
def test_a_singular_covariance_object_keeps_its_support(cov):
    normal = stats.multivariate_normal(np.zeros(2), cov, allow_singular=True)
    points = np.array([[0.5, 0], [0.5, 1]])
    tape = rd.JacobianTape(lambda s: normal.logpdf(s[0] * points), np.ones(1))
    assert_allclose(tape.value(np.array([2.0])), normal.logpdf(2 * points))
    assert_allclose(tape.jacobian(np.array([2.0])), [[-0.25], [0]])


def test_quantiles_of_genpareto_reach_the_ends_of_its_support(executor):
    tape = executor(rd.JacobianTape(lambda c: stats.genpareto.ppf(np.array([0, 0.5, 1]), c), 0.3))
    assert_allclose(tape.value(0.7), [0, (2**0.7 - 1) / 0.7, np.inf])
    assert_allclose(tape.value(-0.5), [0, (1 - 2**-0.5) / 0.5, 2])


class Bump(stats.rv_continuous):
    """All that it gives is a density: the gamma's."""

    def _pdf(self, x, a):
        return np.exp((a - 1) * np.log(x) - x - special.gammaln(a))


@pytest.mark.parametrize("method", ["cdf", "isf"])
def test_a_density_implies_the_slopes_of_the_rest(method):
    def hessian(distribution):
        tape = rd.HessianTape(lambda p: getattr(distribution, method)(*p), np.array([0.5, 2.0]))
        return tape.value_gradient_and_hessian(np.array([0.9, 0.7]))

    for got, want in zip(hessian(Bump(a=0)), hessian(stats.gamma), strict=True):
        assert_close(got, want, 1e-7)


def test_a_density_that_does_not_add_up_implies_nothing():
    class Stepped(stats.rv_continuous):
        def _pdf(self, x, c):
            return np.where(x < c, 0.2 / c, 0.8 / (1 - c))

    tape = rd.GradientTape(lambda c: Stepped(a=0, b=1).cdf(0.6, c), 0.5)
    assert_close(tape.value(0.5), 0.36)
    with pytest.raises(rd.ConvergenceError, match="jump"):
        tape.gradient(0.5)


class Tilted(stats.rv_continuous):
    """At 1 it is uniform, and anywhere else it jumps."""

    def _pdf(self, x, a):
        return np.where(x < 0.25, 3 * a - 2, 2 - a)


class Unscaled(stats.rv_continuous):
    """Only at 1 does it add up to one."""

    def _pdf(self, x, a):
        return np.exp(-a * x)


class Excessive(stats.rv_discrete):
    """SciPy clips its sum to one."""

    def _pmf(self, k, a):
        return (a / 2) ** k


@pytest.mark.parametrize(
    "f",
    [
        lambda a: Tilted(a=0, b=1).cdf(0.4, a),
        lambda a: Tilted(momtype=0, a=0, b=1).mean(a),
        lambda a: Unscaled(a=0).cdf(2, a),
        lambda a: Excessive(a=0).cdf(3, a),
    ],
)
def test_a_fault_that_shows_only_in_the_slope_implies_nothing(f):
    with pytest.raises(rd.ConvergenceError):
        rd.gradient(f, 1.0)


@pytest.mark.parametrize("family", [stats.yulesimon, stats.logser, stats.planck, stats.geom])
def test_a_tail_between_two_counts_is_scipys(family):
    def f(a):
        return np.stack([family.sf(2.5, a), family.logcdf(2.5, a)])

    assert_close(rd.JacobianTape(f, 0.5).value(0.6), f(0.6))


def test_the_mass_at_zero_is_not_the_first_of_the_discrete_laplace():
    tape = rd.GradientTape(lambda a: stats.dlaplace.logcdf(0, a), 0.8)
    assert_close(tape.value_and_gradient(0.8), (special.log_expit(0.8), special.expit(-0.8)))


def test_an_implied_quantile_has_three_derivatives_and_refuses_a_fourth():
    def derivative(order, q):
        if not order:
            return stats.foldnorm.ppf(q, 0.0)
        return rd.gradient(lambda q: derivative(order - 1, q), q)

    x = stats.halfnorm.ppf(0.4)
    assert_close(derivative(3, 0.4), (1 + 2 * x * x) / stats.halfnorm.pdf(x) ** 3, 1e-10)
    with pytest.raises(rd.MissingRuleError, match="so high an order"):
        derivative(4, 0.4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("skew", [-4.0, -2.0, -1.0, 2.0])
def test_pearson3_on_the_edge_of_its_support(skew):
    tape = rd.GradientTape(lambda x: stats.pearson3.logpdf(x, skew), 0.1)
    assert tape.value(-2 / skew) == pytest.approx(stats.pearson3.logpdf(-2 / skew, skew))
    if abs(skew) == 2:
        assert tape.gradient(-2 / skew) == pytest.approx(-2 / skew)
