"""The rows for the methods of the distributions in `scipy.stats`.

The arguments are the point, the shapes and the scale. A derivative in `loc` is minus that in the
point, so it needs no argument of its own. Quantiles, whose oracle is slow, hold the scale at one.
"""

from functools import partial

import mpmath as mp
import numpy as np
from scipy import stats

from tests.accuracy import references as ref
from tests.accuracy.functions import DEGREES, GAMMA_POINTS, INSIDE_UNIT, SHAPES, UNIT, signed
from tests.accuracy.oracle import Held, Row, require

LINE = signed(0, 1e-10, 1e-3, 0.3, 1, 2, 12.5, 30, 700, 1e8)
HALF_LINE = [0, 1e-30, 1e-10, 1e-3, 0.3, 1, 2, 12.5, 30, 700, 1e8]
POWERS = [0.05, 0.5, 1, 2, 3, 7.3, 40]
INDICES = signed(0, 1e-10, 1e-3, 0.3, 0.5, 1, 2)
COUNTS = Held([0, 1, 2, 3, 10, 45, 1000])

ROWS = {}


def _from_tails(tails):
    return {
        "cdf": lambda *args: tails(*args)[0],
        "sf": lambda *args: tails(*args)[1],
        "logcdf": lambda *args: ref.log_of_first(tails(*args)),
        "logsf": lambda *args: ref.log_of_first(tails(*args)[::-1]),
    }


def _add(name, method, function, exact, *axes):
    ROWS[f"{name}.{method}"] = Row(function, exact, axes, name=f"{name}.{method}")


def _add_scaled(name, method, exact, *axes, scales=(1,)):
    def function(*args):
        return getattr(getattr(stats, name), method)(*args[:-1], scale=args[-1])

    _add(name, method, function, exact, *axes, scales)


def continuous(name, pdf, tails, points, *shapes, quantiles=True, moments=None, entropy=None):
    def density(x, *rest):
        return pdf(x / rest[-1], *rest[:-1]) / rest[-1]

    def scaled(method, x, *rest):
        return method(x / rest[-1], *rest[:-1])

    def quantile(solve, q, *rest):
        return solve(*rest[:-1], q) * rest[-1]

    _add_scaled(name, "pdf", density, points, *shapes)
    _add_scaled(name, "logpdf", lambda *args: mp.log(density(*args)), points, *shapes)
    methods = _from_tails(tails) if tails else {}
    for method, exact in methods.items():
        _add_scaled(name, method, partial(scaled, exact), points, *shapes)
    for method, tail in {"ppf": "cdf", "isf": "sf"}.items() if tails and quantiles else ():
        guess = getattr(getattr(stats, name), method)
        solve = ref.inverse(
            lambda *args, f=methods[tail]: f(args[-1], *args[:-1]),
            lambda *args, f=guess: f(args[-1], *args[:-1]),
        )
        fewer = [axis[1:-1] if len(axis) > 5 else axis for axis in shapes]
        _add_scaled(name, method, partial(quantile, solve), INSIDE_UNIT, *fewer, scales=Held([1]))
    if moments:
        _add_scaled(name, "mean", lambda *args: moments(*args[:-1])[0] * args[-1], *shapes)
        _add_scaled(name, "var", lambda *args: moments(*args[:-1])[1] * args[-1] ** 2, *shapes)
    if entropy:
        _add_scaled(name, "entropy", lambda *args: entropy(*args[:-1]) + mp.log(args[-1]), *shapes)


def discrete(name, pmf, tails, counts, *shapes, moments):
    methods = {"pmf": pmf, "logpmf": lambda *args: mp.log(pmf(*args)), **_from_tails(tails)}
    for method, exact in methods.items():
        _add(name, method, getattr(getattr(stats, name), method), exact, counts, *shapes)
    for k, method in enumerate(["mean", "var"]):
        function = getattr(getattr(stats, name), method)
        _add(name, method, function, lambda *args, k=k: moments(*args)[k], *shapes)


def _of_log(logarithm):
    """A probability and its complement."""
    return ref.exp(logarithm), -mp.expm1(logarithm)


def _positive(x):
    require(x >= 0)
    return x


def _gamma_pdf(x, a):
    return ref.power(x, a - 1) * ref.exp(-x - mp.loggamma(a))


def _beta_pdf(x, a, b):
    return ref.power(x, a - 1) * ref.power(1 - x, b - 1) * mp.exp(-ref.log_beta(a, b))


def _student_pdf(x, df):
    return mp.exp(-(df + 1) / 2 * mp.log1p(x * x / df) - ref.log_beta(df / 2, 0.5)) / mp.sqrt(df)


def _student_moments(df):
    require(df > 2)
    return 0, df / (df - 2)


def _student_entropy(df):
    step = mp.digamma((df + 1) / 2) - mp.digamma(df / 2)
    return (df + 1) / 2 * step + mp.log(df) / 2 + ref.log_beta(df / 2, 0.5)


def _laplace_tails(x):
    half = mp.exp(-abs(x)) / 2
    return (half, 1 - half)[:: 1 if x < 0 else -1]


def _weibull_moments(c):
    return mp.gamma(1 + 1 / c), mp.gamma(1 + 2 / c) - mp.gamma(1 + 1 / c) ** 2


def _kappa_log_cdf(x, h, k):
    return ref.log_of_inverse_boxcox(-ref.exp(ref.log_of_inverse_boxcox(-x, k)), h)


def _kappa_pdf(x, h, k):
    return ref.exp((1 - k) * ref.log_of_inverse_boxcox(-x, k) + (1 - h) * _kappa_log_cdf(x, h, k))


def _normal_mass(a, b):
    require(a < b)
    return mp.ncdf(b) - mp.ncdf(a) if a < 0 else mp.ncdf(-a) - mp.ncdf(-b)


def _truncated_tails(x, a, b):
    return _normal_mass(a, x) / _normal_mass(a, b), _normal_mass(x, b) / _normal_mass(a, b)


def _truncated_pdf(x, a, b):
    require(a < x < b)
    return mp.npdf(x) / _normal_mass(a, b)


def _von_mises_pdf(x, kappa):
    return mp.exp(_positive(kappa) * mp.cos(x)) / (2 * mp.pi * mp.besseli(0, kappa))


def _von_mises_entropy(kappa):
    level = mp.besseli(0, _positive(kappa))
    return mp.log(2 * mp.pi * level) - kappa * mp.besseli(1, kappa) / level


continuous("norm", mp.npdf, ref.normal_tails, LINE, entropy=lambda: mp.log(2 * mp.pi * mp.e) / 2)
continuous(
    *("t", _student_pdf, lambda x, df: ref.student_tails(df, x), LINE, DEGREES),
    moments=_student_moments,
    entropy=_student_entropy,
)
continuous(
    "cauchy",
    lambda x: 1 / (mp.pi * (1 + x * x)),
    lambda x: (mp.atan2(1, -x) / mp.pi, mp.atan2(1, x) / mp.pi),
    LINE,
)
continuous("laplace", lambda x: mp.exp(-abs(x)) / 2, _laplace_tails, [x for x in LINE if x])
continuous(
    "logistic",
    lambda x: mp.sech(x / 2) ** 2 / 4,
    lambda x: (1 / (1 + mp.exp(-x)), 1 / (1 + mp.exp(x))),
    LINE,
)
continuous("expon", lambda x: mp.exp(-x), lambda x: _of_log(-x)[::-1], HALF_LINE)
continuous(
    *("gamma", _gamma_pdf, lambda x, a: ref.gamma_tails(a, x), GAMMA_POINTS, SHAPES),
    moments=lambda a: (a, a),
    entropy=lambda a: a + mp.loggamma(a) + (1 - a) * mp.digamma(a),
)
continuous(
    *("beta", _beta_pdf, lambda x, a, b: ref.beta_tails(a, b, x), UNIT, SHAPES, SHAPES),
    moments=lambda a, b: (a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))),
)
continuous(
    "lognorm",
    lambda x, s: mp.npdf(mp.log(x) / s) / (s * x) if x else x,
    lambda x, s: ref.normal_tails(mp.log(x) / s) if x else (x, 1 - x),
    *(HALF_LINE, [1e-3, 0.5, 1, 2]),
    moments=lambda s: (mp.exp(s * s / 2), mp.exp(s * s) * mp.expm1(s * s)),
)
continuous(
    "weibull_min",
    lambda x, c: c * ref.power(x, c - 1) * ref.exp(-ref.power(x, c)),
    lambda x, c: _of_log(-ref.power(x, c))[::-1],
    *(HALF_LINE, POWERS),
    moments=_weibull_moments,
    entropy=lambda c: mp.euler * (1 - 1 / c) - mp.log(c) + 1,
)
continuous(
    "fisk",
    lambda x, c: c * ref.power(x, c - 1) / (1 + ref.power(x, c)) ** 2,
    lambda x, c: (ref.power(x, c) / (1 + ref.power(x, c)), 1 / (1 + ref.power(x, c))),
    *(HALF_LINE, POWERS),
)
continuous(
    "burr",
    lambda x, c, d: c * d * ref.power(x, c * d - 1) / (1 + ref.power(x, c)) ** (d + 1),
    *(None, HALF_LINE, POWERS[1:-1], POWERS[1:4]),
)
continuous(
    "genpareto",
    lambda x, c: ref.exp(-(1 + c) * ref.log_of_inverse_boxcox(x, c)),
    lambda x, c: _of_log(-ref.log_of_inverse_boxcox(x, c))[::-1],
    *(HALF_LINE, INDICES),
)
continuous(
    "genextreme",
    lambda x, c: _kappa_pdf(x, 0, c),
    lambda x, c: _of_log(_kappa_log_cdf(x, 0, c)),
    *(LINE, INDICES),
)
continuous(
    *("kappa4", _kappa_pdf, lambda x, h, k: _of_log(_kappa_log_cdf(x, h, k))),
    *(signed(0, 0.3, 1.5, 12.5, 30), *[[-0.5, 0, 1e-10, 0.3, 1]] * 2),
)
continuous(
    "skewnorm",
    lambda x, a: 2 * mp.npdf(x) * mp.ncdf(a * x),
    *(None, LINE, signed(0, 1e-10, 0.3, 1, 40)),
)
continuous(
    *("truncnorm", _truncated_pdf, _truncated_tails),
    *(
        [-45, -1.5, -1e-3, 0, 1e-3, 0.3, 1.5, 12.5, 45],
        [-50, -2, 0, 1, 12, 44],
        [-44, -1, 1e-2, 2, 50],
    ),
)
continuous(
    *("vonmises", _von_mises_pdf, None, [0, 1e-10, 1e-3, 0.4, -1, 3, 7.3]),
    [0, 1e-10, 1e-3, 0.3, 1, 2, 45, 101, 1e4, 1e8],
    entropy=_von_mises_entropy,
)
continuous(
    "rice",
    lambda x, b: x * mp.exp(-(x * x + b * b) / 2) * mp.besseli(0, x * _positive(b)),
    *(None, HALF_LINE[:-1], [0, 1e-10, 0.3, 1, 12.5, 700]),
)


def _trials(ways, successes, failures, p):
    return ways * ref.power(p, successes) * ref.power(1 - p, failures)


def _binomial_tails(k, n, p):
    require(k < n)
    return ref.beta_tails(k + 1, n - k, p)[::-1]


def _probability(p):
    require(0 <= p <= 1)
    return p


def _bernoulli_tails(k, p):
    require(k == 0)
    return 1 - _probability(p), p


discrete(
    "poisson",
    lambda k, mu: _gamma_pdf(mu, k + 1),
    lambda k, mu: ref.gamma_tails(k + 1, mu)[::-1],
    *(Held([*COUNTS, 1e6]), GAMMA_POINTS),
    moments=lambda mu: (_positive(mu), mu),
)
discrete(
    *("bernoulli", lambda k, p: _trials(1, k, 1 - k, p), _bernoulli_tails, Held([0, 1]), UNIT),
    moments=lambda p: (_probability(p), p * (1 - p)),
)
discrete(
    "binom",
    lambda k, n, p: _trials(mp.binomial(n, k), k, _positive(n - k), p),
    *(_binomial_tails, COUNTS, Held([1, 2, 5, 46, 2000, 1e6, 1e10]), UNIT),
    moments=lambda n, p: (n * _probability(p), n * p * (1 - p)),
)
discrete(
    "nbinom",
    lambda k, n, p: _trials(mp.binomial(n + k - 1, k), n, k, p),
    lambda k, n, p: ref.beta_tails(n, k + 1, p),
    *(COUNTS, [*SHAPES, 1e10], UNIT[1:]),
    moments=lambda n, p: (n * (1 - _probability(p)) / p, n * (1 - p) / p**2),
)


# Those that have only a density of ours.


def _noncentral_chi_square(x, df, nc):
    require(nc >= 0)
    return _gamma_pdf(x / 2, df / 2) / 2 * mp.exp(-nc / 2) * mp.hyp0f1(df / 2, nc * x / 4)


def _noncentral_student(x, df, nc):
    with mp.extradps(40):
        y = nc * x * mp.sqrt(2 / (df + x * x))
        odd = y * mp.gammaprod([df / 2 + 1], [(df + 1) / 2]) * mp.hyp1f1(df / 2 + 1, 1.5, y * y / 4)
        even = mp.hyp1f1((df + 1) / 2, 0.5, y * y / 4)
        return _student_pdf(x, df) * mp.exp(-nc * nc / 2) * (even + odd)


def _hyperbolic(x, p, a, b):
    d, r = mp.sqrt(a * a - b * b), mp.hypot(1, x)
    constant = d**p / (mp.sqrt(2 * mp.pi) * mp.besselk(p, d))
    return constant * mp.exp(b * x) * mp.besselk(p - 0.5, a * r) * (r / a) ** (p - 0.5)


def _pearson(x, skew):
    shape = 4 / skew**2
    return abs(2 / skew) * _gamma_pdf(_positive(shape + 2 * x / skew), shape)


def _trapezoid(x, c, d):
    return 2 * min(x / c, 1, (1 - x) / (1 - d)) / (1 + d - c)


def _double_pareto(x, u, s, a, b):
    z = (mp.log(x) - u) / s
    ratios = sum(mp.ncdf(-y) / mp.npdf(y) for y in (a * s - z, b * s + z))
    return a * b / (a + b) * mp.npdf(z) * ratios / x


def _log_scaled(pdf, x, *rest):
    return mp.log(pdf(x / rest[-1], *rest[:-1]) / rest[-1])


_SOME, _INSIDE = [1e-3, 0.3, 2, 12.5], [1e-3, 0.25, 0.6, 0.99]
for name, (pdf, *axes) in {
    "ncx2": (_noncentral_chi_square, _SOME, [0.5, 3, 40], [0, 1e-10, 2, 45]),
    "nct": (_noncentral_student, [-2, 0, *_SOME], [0.5, 3, 40], [-2, 0, 5.1]),
    "genhyperbolic": (_hyperbolic, [-2, *_SOME], [-1.3, 2.2], [1, 7.3], [-0.9, 0.3]),
    "geninvgauss": (
        lambda x, p, b: x ** (p - 1) * mp.exp(-b * (x + 1 / x) / 2) / (2 * mp.besselk(p, b)),
        *(_SOME[1:], [-1.3, 2.2], [0.3, 7.3]),
    ),
    "genhalflogistic": (
        lambda x, c: 2 * (1 - c * x) ** (1 / c - 1) / (1 + (1 - c * x) ** (1 / c)) ** 2,
        *(_INSIDE, [0.1, 0.77]),
    ),
    "pearson3": (_pearson, [-0.3, *_SOME], [-0.7, 0.01, 0.3, 3]),
    "truncpareto": (
        lambda x, b, c: b * x ** (-b - 1) / (1 - c**-b),
        *([1.01, 2], [1e-3, 2], [3, 1e4]),
    ),
    "trapezoid": (_trapezoid, _INSIDE, [0.1, 0.4], [0.5, 0.9]),
    "triang": (lambda x, c: _trapezoid(x, c, c), _INSIDE, [0.1, 0.9]),
    "dpareto_lognorm": (_double_pareto, _SOME, [0.3], [0.5, 2], [1.5], [0.7, 3]),
}.items():
    if hasattr(stats, name):
        _add_scaled(name, "logpdf", lambda *args, f=pdf: _log_scaled(f, *args), *axes)

for name, (pmf, *axes) in {
    "skellam": (
        lambda k, a, b: (
            mp.exp(-a - b) * (a / b) ** (k / 2) * mp.besseli(abs(k), 2 * mp.sqrt(a * b))
        ),
        *(Held([-10, -1, 0, 3]), _SOME, _SOME),
    ),
    "zipf": (lambda k, a: k**-a / mp.zeta(a), Held([1, 2, 45]), [1.001, 2, 7.3]),
    "zipfian": (
        lambda k, a, n: k**-a / sum(mp.mpf(j + 1) ** -a for j in range(int(n))),
        *(Held([1, 3]), _SOME, Held([3, 10])),
    ),
    "dlaplace": (lambda k, a: mp.tanh(a / 2) * mp.exp(-a * abs(k)), Held([-2, 0, 10]), _SOME[:-1]),
}.items():
    _add(name, "logpmf", getattr(stats, name).logpmf, lambda *x, f=pmf: mp.log(f(*x)), *axes)


# The multivariate ones, on the simplex of two parts.


def _multinomial(method, k, p):
    counts = np.stack([k, 5 - k], axis=-1)
    return getattr(stats.multinomial, method)(counts, 5, np.stack([p, 1 - p], axis=-1))


def _dirichlet(method, x, a, b):
    function = getattr(stats.dirichlet, method)
    each = zip(x, a, b, strict=True)
    return np.stack([function(np.stack([x, 1 - x]), np.stack([a, b])) for x, a, b in each])


for method, of in {"pmf": lambda x: x, "logpmf": mp.log}.items():
    _add(
        *("multinomial", method, partial(_multinomial, method)),
        lambda k, p, of=of: of(_trials(mp.binomial(5, k), k, 5 - k, p)),
        *(Held([0, 1, 2, 5]), UNIT),
    )
    method = method.replace("pmf", "pdf")
    _add(
        *("dirichlet", method, partial(_dirichlet, method)),
        lambda x, a, b, of=of: of(_beta_pdf(x, a, b)),
        *([0, 1e-10, 0.3, 1], [1, 2, 3], [1, 7.3]),
    )
