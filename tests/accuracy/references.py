"""The functions that mpmath lacks, or is slow at for large parameters."""

import itertools
from functools import lru_cache, wraps

import mpmath as mp

from tests.accuracy.oracle import require


def remembered(function):
    """A distribution's methods all ask for the same tails."""
    cached = lru_cache(maxsize=20_000)(lambda precision, *args: function(*args))
    return wraps(function)(lambda *args: cached(mp.mp.prec, *args))


def power(x, p):
    require(x > 0 or (x == 0 and p >= 0))
    return mp.exp(p * mp.log(x)) if x else mp.mpf(p == 0)


def exp(x):
    """Without the time that an exponent of millions of digits would take."""
    require(abs(x) < 1e300)
    return mp.exp(x)


def xlogy(x, y):
    return x * mp.log(y) if x else x


def log_beta(a, b):
    with mp.extradps(30):
        return mp.re(mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b))


def boxcox(logarithm, lmbda):
    return mp.expm1(lmbda * logarithm) / lmbda if lmbda else logarithm


def log_of_inverse_boxcox(y, lmbda):
    require(lmbda * y > -1)
    return mp.log1p(lmbda * y) / lmbda if lmbda else y


def _fraction(terms):
    """a1 / (b1 + a2 / (b2 + ...)) by Lentz's method, from the pairs (a, b)."""
    a, b = next(terms)
    c, d = mp.inf, 1 / b
    value = a * d
    for a, b in terms:
        c, d = b + a / c, 1 / (b + a * d)
        value *= (step := c * d)
        if abs(step - 1) < 100 * mp.eps:
            return value
    raise AssertionError("the terms never end")


@remembered
def gamma_tails(a, x):
    """The probabilities below and above x."""
    require(a > 0 and x >= 0)
    if not x:
        return mp.mpf(0), mp.mpf(1)
    with mp.extradps(40):
        height = mp.exp(a * mp.log(x) - x - mp.loggamma(a))
        if x < a + 30 + 5 * mp.sqrt(a):
            lower = height / a * mp.hyp1f1(1, a + 1, x, maxterms=10**6)
            return lower, 1 - lower
        terms = ((k * (a - k) if k else 1, x + 1 + 2 * k - a) for k in itertools.count())
        upper = height * _fraction(terms)
        return 1 - upper, upper


@remembered
def beta_tails(a, b, x, rest=None):
    """The probabilities below and above x, where `rest` is 1 - x."""
    require(a > 0 and b > 0 and 0 <= x <= 1)
    rest = mp.fsub(1, x, exact=True) if rest is None else rest
    if x > 0.5:
        return beta_tails(b, a, rest, x)[::-1]

    def terms():
        yield 1, mp.mpf(1)
        for m in itertools.count():
            yield -(b + m) * (a + b + m) * rest / ((b + 2 * m) * (b + 2 * m + 1)), 1
            yield (m + 1) * (a - m - 1) * rest / ((b + 2 * m + 1) * (b + 2 * m + 2)), 1

    with mp.extradps(80):
        height = power(x, a) * power(rest, b) * mp.exp(-log_beta(a, b))
        if x * (a + b) < a + 60 + 5 * mp.sqrt(a):
            lower = height / a * mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)
            return lower, 1 - lower
        upper = height / b * _fraction(terms())
        return 1 - upper, upper


def student_tails(df, t):
    require(df > 0)
    with mp.extradps(80):
        beyond, within = beta_tails(df / 2, mp.mpf(0.5), df / (df + t * t), t * t / (df + t * t))
    return (beyond / 2, (1 + within) / 2)[:: 1 if t < 0 else -1]


def normal_tails(x):
    require(abs(x) < 1e120)
    return mp.ncdf(x), mp.ncdf(-x)


def log_of_first(tails):
    return mp.log(tails[0]) if tails[0] < 0.5 else mp.log1p(-tails[1])


def inverse(function, guess):
    """The inverse of `function` in its last argument, by secants from SciPy's `guess`."""

    def solve(*args):
        *shapes, target = args
        x = mp.mpf(guess(*map(float, args)))
        require(mp.isfinite(x))
        if (miss := function(*shapes, x) - target) == 0:
            return x
        step = -(x or 1) * mp.mpf(2) ** -60
        for _ in range(20):
            x, last = x + step, miss
            miss = function(*shapes, x) - target
            require(miss != last)
            step *= miss / (last - miss)
            if abs(step) <= abs(x) * mp.eps**0.7:
                return x + step
        return mp.nan

    return solve


def owens_t(h, a):
    """Owen's series, for |a| < 1, and his reflection beyond."""
    if abs(a) > 1:
        below, above = normal_tails(abs(h))
        inner, outer = normal_tails(abs(a * h))
        return mp.sign(a) * (below * outer + above * inner) / 2 - owens_t(a * h, 1 / a)
    half, total, factor = h * h / 2, 0, a
    term = partial = mp.exp(-half)
    for j in itertools.count():
        total += factor * partial / (2 * j + 1)
        if j > half * a * a and abs(factor * partial) <= mp.eps * abs(total):
            return total / (2 * mp.pi)
        term *= half / (j + 1)
        partial, factor = partial + term, -factor * a * a
    raise AssertionError("the terms never end")
