"""`scipy.stats`: every method of a distribution, in the point and in each parameter."""

import numpy as np
from scipy import stats

from tests.cases import Case, positive, real, uniform, unit
from tests.cases.linalg import joined, spread

CUMULATIVE = "cdf", "sf", "logcdf", "logsf"
COUNTS = np.array([0, 1, 3])
POINTS = np.array([[0.5, -1], [1, 0.3]])


def continuous(distribution, methods=("pdf", "logpdf", *CUMULATIVE)):
    def f(z, loc, scale, *shapes):
        x = np.array([1.0, 2.0]) + z
        return joined(*(getattr(distribution, m)(x, *shapes, loc, scale=scale) for m in methods))

    shapes = [positive()] * distribution.numargs
    return Case(f, unit(2), uniform(-0.5, 0.5), uniform(4, 5), *shapes)


def discrete(distribution, fixed, *draws):
    def f(*shapes):
        methods = "pmf", "logpmf", *CUMULATIVE
        return joined(*(getattr(distribution, m)(*fixed, *shapes) for m in methods))

    return Case(f, *draws)


def frozen(x, a, scale):
    tracked, plain = stats.gamma(a, scale=scale), stats.t(3, 1, 2)
    return joined(tracked.logpdf([1, 2]), tracked.cdf(x), plain.logsf(x), stats.poisson(a).pmf(2))


def extremes(x, c):
    frozen = stats.genextreme(np.array([[0], [1]]) * c)
    return joined(frozen.logpdf(x), frozen.cdf(x), frozen.logsf(x))


def truncated(x, loc, scale):
    low, high = (np.array([[[0.95], [-1]], [[3], [np.inf]]]) - loc) / scale
    frozen = stats.truncnorm(low, high, loc, scale)
    return joined(frozen.logpdf(x), frozen.cdf(x), frozen.logsf(x))


def moments(a, scale):
    shapes = {"gamma": a, "t": a + 2, "lognorm": a / 2, "weibull_min": a + 1}
    frozen = [getattr(stats, name)(shape, 1, scale) for name, shape in shapes.items()]
    frozen += [stats.poisson(a), stats.nbinom(a, scale / 3)]
    return joined(*([d.mean(), d.var(), d.std()] for d in frozen), stats.norm.entropy(a, scale))


def quantiles(q, a, scale):
    return joined(
        stats.norm.ppf(q, a, scale),
        stats.gamma.isf(q, a),
        stats.beta.ppf(q, a, scale),
        stats.cauchy(scale=scale).ppf(q),
    )


def multivariate_normal(x, mean, cov):
    normal = stats.multivariate_normal
    return joined(
        normal.logpdf(POINTS, mean, cov),
        normal.pdf(x, cov=cov) * 100,
        normal(mean, cov[0, 0]).logpdf(POINTS),
        normal(POINTS[0], [1, 2]).logpdf(x),
        normal.logpdf(x, mean[0], cov[1, 1]),
        normal(cov=cov).entropy(),
    )


NAMES = "norm t gamma beta expon lognorm weibull_min cauchy laplace logistic fisk genpareto"

CASES = {
    **{name: continuous(getattr(stats, name)) for name in NAMES.split()},
    "by SciPy's own formulas": continuous(stats.invgamma, ("logpdf", "cdf")),
    "skewnorm": continuous(stats.skewnorm, ["logpdf"]),
    "genextreme": Case(extremes, unit(2), uniform(-0.3, 0.3)),
    "truncnorm": Case(truncated, uniform(1, 2), unit(), positive()),
    "moments": Case(moments, positive(), positive()),
    "poisson": discrete(stats.poisson, [COUNTS], positive()),
    "bernoulli": discrete(stats.bernoulli, [0], unit(2)),
    "binom": discrete(stats.binom, [COUNTS, 5], unit()),
    "nbinom": discrete(stats.nbinom, [COUNTS], positive(), unit()),
    "frozen": Case(frozen, positive(2), positive(), positive()),
    "quantiles": Case(quantiles, uniform(0.3, 0.7, 2), positive(), positive()),
    "multivariate_normal": Case(multivariate_normal, real(2), real(2), spread(2, 2)),
    "multinomial": Case(lambda w: stats.multinomial.pmf(COUNTS, [4, 5], w / w.sum()), positive(3)),
    "dirichlet": Case(lambda x, a: stats.dirichlet.logpdf(x / 2, a), unit(2, 2), positive(3)),
}


def implied(name, *draws, methods=("logpdf", "logcdf", "sf", "ppf")):
    """SciPy has no formulas in NumPy for these."""
    return Case(
        lambda x, *shapes: joined(*(getattr(getattr(stats, name), m)(x, *shapes) for m in methods)),
        uniform(0.2, 0.8, 2),
        *draws,
    )


CASES["implied on the whole line"] = implied("skewnorm", real(), methods=["cdf"])

COMPOSED = {
    "implied by a density": implied("rice", positive()),
    "implied by a tail": implied("invgauss", positive(), methods=["ppf", "isf"]),
    "implied moments": Case(
        lambda a, b: joined(
            stats.truncnorm.mean(-a, b), stats.genextreme.std(a / 9), stats.rice.entropy(b, scale=a)
        ),
        positive(),
        positive(),
    ),
    "implied by masses": Case(
        lambda a, b: joined(
            stats.betabinom.sf([-1, 0, 3, 9], 5, a, b), a * stats.poisson.ppf(1e-3, b)
        ),
        positive(),
        positive(),
    ),
}
