"""Statistical models of the size that samplers and optimisers call millions of times."""

import numpy as np

from benchmarks.further.program import Program, in_both, seeded


def negative_binomial(n=2000, d=12):
    rng = seeded("negative_binomial")
    X, counts = rng.normal(size=(n, d)), rng.poisson(3, n)

    def nll(k, x):
        mean, r = k.np.exp(X @ x[:d]), k.np.exp(x[d])
        terms = r * k.np.log(r / (r + mean)) + counts * k.np.log(mean / (r + mean))
        return -k.np.sum(k.special.gammaln(counts + r) - k.special.gammaln(r) + terms)

    return in_both(nll, 0.1 * rng.normal(size=d + 1))


def softmax_regression(n=2000, d=12, classes=6):
    rng = seeded("softmax_regression")
    X, labels = rng.normal(size=(n, d)), rng.integers(classes, size=n)

    def nll(k, x):
        z = X @ x.reshape(d, classes)
        return k.np.sum(k.special.logsumexp(z, axis=1) - z[np.arange(n), labels])

    return in_both(nll, 0.3 * rng.normal(size=d * classes))


def stochastic_volatility(n=2000):
    rng = seeded("stochastic_volatility")
    squares = rng.normal(size=n) ** 2

    def nll(k, x):
        h = x[3:]
        shocks = h[1:] - x[0] - x[1] * (h[:-1] - x[0])
        return k.np.sum(h + squares * k.np.exp(-h)) + k.np.sum(shocks**2) / x[2] ** 2

    return in_both(nll, rng.uniform(0.2, 0.6, n + 3))


def proportional_hazards(n=2000, d=12):
    rng = seeded("proportional_hazards")
    X, died = rng.normal(size=(n, d)), 1.0 * (rng.uniform(size=n) < 0.7)

    def nll(k, x):
        risk = X @ x
        return -k.np.sum(died * (risk - k.np.log(k.np.cumsum(k.np.exp(risk)[::-1])[::-1])))

    return in_both(nll, 0.1 * rng.normal(size=d))


def weibull(n=5000, d=5):
    rng = seeded("weibull")
    X, times, died = rng.normal(size=(n, d)), rng.weibull(1.5, n), rng.uniform(size=n) < 0.7

    def nll(k, x):
        shape, scale = k.np.exp(x[0]), k.np.exp(X @ x[1:])
        hazard = shape / scale * (times / scale) ** (shape - 1)
        return k.np.sum((times / scale) ** shape - died * k.np.log(hazard))

    return in_both(nll, 0.2 * rng.normal(size=d + 1))


def probit(n=5000, d=10):
    rng = seeded("probit")
    X, y = rng.normal(size=(n, d)), 1.0 * (rng.uniform(size=n) < 0.5)

    def nll(k, x):
        p = 0.5 * (1 + k.special.erf(X @ x / np.sqrt(2)))
        return -k.np.sum(y * k.np.log(p) + (1 - y) * k.np.log1p(-p))

    return in_both(nll, 0.2 * rng.normal(size=d))


def beta_regression(n=2000, d=6):
    rng = seeded("beta_regression")
    X, y = rng.normal(size=(n, d)), rng.beta(2, 3, n)

    def nll(k, x):
        mean, precision, gammaln = k.special.expit(X @ x[1:]), k.np.exp(x[0]), k.special.gammaln
        a, b = mean * precision, (1 - mean) * precision
        return k.np.sum(gammaln(a) + gammaln(b) - gammaln(a + b) - a * np.log(y) - b * np.log1p(-y))

    return in_both(nll, np.r_[1.5, 0.3 * rng.normal(size=d)])


def item_response(people=200, items=30):
    rng = seeded("item_response")
    right = 1.0 * (rng.uniform(size=(people, items)) < 0.6)

    def nll(k, x):
        ability, difficulty, slope = x[:people], x[people:-items], k.np.exp(x[-items:])
        z = slope * (ability[:, None] - difficulty)
        return k.np.sum(k.np.logaddexp(0, z) - right * z) + 0.5 * x @ x

    return in_both(nll, 0.5 * rng.normal(size=people + 2 * items))


def robust_regression(n=3000, d=8):
    rng = seeded("robust_regression")
    X, y = rng.normal(size=(n, d)), rng.standard_t(3, n)

    def nll(k, x):
        nu, z = k.np.exp(x[0]), (y - X @ x[2:]) * k.np.exp(-x[1])
        norm = k.special.gammaln((nu + 1) / 2) - k.special.gammaln(nu / 2) - 0.5 * k.np.log(nu)
        return (nu + 1) / 2 * k.np.sum(k.np.log1p(z**2 / nu)) - n * (norm - x[1])

    return in_both(nll, 0.3 * rng.normal(size=d + 2))


def league(teams=40, games=3000):
    rng = seeded("league")
    (home, away), goals = rng.integers(teams, size=(2, games)), rng.poisson(1.4, games)

    def nll(k, x):
        log_rate = x[-1] + x[:teams][home] - x[teams:-1][away]
        return k.np.sum(k.np.exp(log_rate) - goals * log_rate) + 0.5 * x @ x

    return in_both(nll, 0.2 * rng.normal(size=2 * teams + 1))


def gaussian_process(n=100):
    rng = seeded("gaussian_process")
    t, y = rng.uniform(0, 10, n), rng.normal(size=n)

    def nll(k, x):
        size, length, noise = k.np.exp(x)
        K = size * k.np.exp(-0.5 * (t[:, None] - t) ** 2 / length**2) + noise * np.eye(n)
        L = k.np.linalg.cholesky(K)
        white = k.linalg.solve_triangular(L, y, lower=True)
        return 0.5 * white @ white + k.np.sum(k.np.log(k.np.diag(L)))

    return in_both(nll, np.array([0.1, -0.2, -1.0]))


def factor_analysis(n=500, d=20, factors=3):
    rng = seeded("factor_analysis")
    sample = np.cov(rng.normal(size=(d, n)))

    def nll(k, x):
        loadings = x[d:].reshape(d, factors)
        model = loadings @ loadings.T + k.np.diag(k.np.exp(x[:d]))
        return k.np.linalg.slogdet(model)[1] + k.np.trace(k.np.linalg.solve(model, sample))

    return in_both(nll, 0.3 * rng.normal(size=d * (factors + 1)))


def spectrum(n=2000, peaks=6):
    rng = seeded("spectrum")
    grid, y = np.linspace(0, 10, n), rng.uniform(size=n)

    def misfit(k, x):
        height, centre, width = x.reshape(3, peaks, 1)
        model = k.np.sum(height * k.np.exp(-0.5 * ((grid - 5 * centre) / width) ** 2), axis=0)
        return k.np.sum((model - y) ** 2)

    return in_both(misfit, rng.uniform(0.3, 1.5, 3 * peaks))


def ordered_logit(n=2000, d=12, levels=5):
    from scipy import special

    rng = seeded("ordered_logit")
    X, y = rng.normal(size=(n, d)), rng.integers(levels, size=n)
    upper, lower = np.eye(levels)[y][:, :-1], np.eye(levels)[y][:, 1:]

    def f(x):
        cuts = np.cumsum(np.concatenate([x[d : d + 1], np.exp(x[d + 1 :])]))
        cdf = special.expit(cuts - (X @ x[:d])[:, None])
        cdf = np.hstack([np.zeros((n, 1)), cdf, np.ones((n, 1))])
        return -np.log(np.diff(cdf, axis=1)[np.arange(n), y]).sum()

    def port(k, x):
        cuts, eta = k.np.cumsum(k.np.hstack([x[d], k.np.exp(x[d + 1 :])])), X @ x[:d]
        high = k.np.where(y == levels - 1, 1.0, k.special.expit(upper @ cuts - eta))
        low = k.np.where(y == 0, 0.0, k.special.expit(lower @ cuts - eta))
        return -k.np.log(high - low).sum()

    return Program(f, np.r_[0.2 * rng.normal(size=d), -1.5, np.full(levels - 2, 0.1)], port)


PROGRAMS = [
    *(negative_binomial, softmax_regression, stochastic_volatility, proportional_hazards, weibull),
    *(probit, beta_regression, item_response, robust_regression, league, gaussian_process),
    *(factor_analysis, spectrum, ordered_logit),
]
