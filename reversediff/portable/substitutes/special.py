"""Special functions of doubles, in terms of those that the printer has."""

import math
from collections.abc import Sequence

import numpy as np

from reversediff.primitives.composite import polynomial
from reversediff.primitives.core import PRIMITIVES, Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.guards import guard

# B(2), B(4) and so on. From `_FAR` up, the series in them are good to the last bit.
_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510
_FAR = 12

_HALF_ROOT_PI = math.sqrt(math.pi) / 2

# Bessel functions change from their power series to Hankel's here. These terms suffice for each.
_HANKEL, _POWER_TERMS, _HANKEL_TERMS = 25, 42, 20


def _gammaln(x: Value) -> Value:
    return PRIMITIVES["gammaln"](x)


# Logistic functions and entropies.


def logit(p: Value) -> Value:
    return where(abs(p - 0.5) < 0.25, 2 * np.arctanh(2 * p - 1), np.log(p / (1 - p)))


def logaddexp2(x: Value, y: Value) -> Value:
    return np.maximum(x, y) + np.log1p(np.exp2(where(x == y, 0, -abs(x - y)))) / math.log(2)


def entr(x: Value) -> Value:
    return where(x < 0, -np.inf, where(x == 0, 0, -x * np.log(x)))


def rel_entr(x: Value, y: Value) -> Value:
    ratio = x / y
    is_in_range = (ratio > np.finfo(float).tiny) & (ratio < np.inf)
    far = where(is_in_range, np.log(ratio), np.log(x) - np.log(y))
    inside = x * where(abs(ratio - 1) < 0.5, np.log1p((x - y) / y), far)
    return _divergence(x, y, inside, 0)


def kl_div(x: Value, y: Value) -> Value:
    return _divergence(x, y, rel_entr(x, y) - x + y, y)


def _divergence(x: Value, y: Value, inside: Value, at_zero: Value) -> Value:
    outside = where((x == 0) & (y >= 0), at_zero, np.inf)
    return where(np.isnan(x) | np.isnan(y) | (x > 0) & (y > 0), inside, outside)


# The gamma function's family.


def _is_pole(x: Value) -> Value:
    return (x <= 0) & (x == np.floor(x))


def gammasgn(x: Value) -> Value:
    sign = where(x < 0, 1 - 2 * (np.floor(x) % 2), np.copysign(1, x))
    return where(np.isnan(x) | (x < 0) & _is_pole(x), np.nan, sign)


def loggamma(x: Value) -> Value:
    return where(x < 0, np.nan, _gammaln(x))


def _log_of_rise(z: Value, m: Value) -> Value:
    """`gammaln(z + m) - gammaln(z)`. Where those would cancel, Stirling's series are subtracted."""

    def tail(x: Value) -> Value:
        terms = [b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1)]
        return polynomial(1 / (x * x), terms) / x

    top = z + m
    far = (z - 0.5) * np.log1p(m / z) + m * (np.log(top) - 1) + (tail(top) - tail(z))
    is_far = (z >= _FAR) & (top >= _FAR) & (m > -z / 2)
    return where(is_far, far, _gammaln(top) - _gammaln(z))


def _unless_indefinite(result: Value, operands: Sequence[Value]) -> Value:
    """Where poles or infinities meet, SciPy may know a limit."""
    guard(np.isnan(result) & ~np.isnan(sum(map(abs, operands))), expected=False)
    return result


def betaln(a: Value, b: Value) -> Value:
    small = np.minimum(a, b)
    return _unless_indefinite(_gammaln(small) - _log_of_rise(np.maximum(a, b), small), (a, b))


def _signed(logarithm: Value, *arguments: Value) -> Value:
    """A ratio of the gamma functions of these arguments. At a pole above the line it is NaN."""
    size = np.exp(logarithm)
    signs = math.prod(where(_is_pole(x), np.nan, gammasgn(x)) for x in arguments)
    return where(size == 0, 0, size * signs)


def beta(a: Value, b: Value) -> Value:
    return _unless_indefinite(_signed(betaln(a, b), a, b, a + b), (a, b))


def poch(z: Value, m: Value) -> Value:
    return _unless_indefinite(where(m == 0, 1, _signed(_log_of_rise(z, m), z, z + m)), (z, m))


def hurwitz_zeta(s: Value, q: Value) -> Value:
    """The first terms, and the rest by the formula of Euler and Maclaurin."""
    guard((q < 0) | (s <= 1), expected=False)
    far = q + _FAR
    factor, rest = s / far, far / (s - 1) + 0.5
    for n, b in enumerate(_BERNOULLI, 1):
        rest = rest + b / math.factorial(2 * n) * factor
        factor = factor * ((s + (2 * n - 1)) * (s + 2 * n) / (far * far))
    first = np.sum((q[..., None] + np.arange(_FAR)) ** -s[..., None], -1)
    return first + where(far == np.inf, 0, rest / far * far ** (1 - s))


# Inverses of the error function.


def _inverse_error(centre: Value, tail: Value) -> Value:
    """By Newton's method. The `tail` is `1 - abs(centre)`, with the digits that this would lose."""
    size, log_tail = abs(centre), np.log(tail)
    is_central, root = size < 0.5, np.sqrt(2 * math.log(2) - 2 * log_tail)
    # Hastings' approximation, which is within 0.003.
    guess = root - polynomial(root, [2.30753, 0.27061]) / polynomial(root, [1, 0.99229, 0.04481])
    z = where(is_central, size * _HALF_ROOT_PI * (1 + math.pi / 12 * size * size), guess / 2**0.5)
    for _ in range(3):
        scaled = PRIMITIVES["erfcx"](z)
        near = (size - PRIMITIVES["erf"](z)) * np.exp(z * z)
        z = z + _HALF_ROOT_PI * where(
            is_central, near, (np.log(scaled) - z * z - log_tail) * scaled
        )
    return np.copysign(where(tail == 0, np.inf, z), centre)


def erfinv(x: Value) -> Value:
    return _inverse_error(x, 1 - abs(x))


def erfcinv(x: Value) -> Value:
    return _inverse_error(1 - x, np.minimum(x, 2 - x))


def ndtri(p: Value) -> Value:
    return math.sqrt(2) * _inverse_error(2 * p - 1, 2 * np.minimum(p, 1 - p))


# Modified Bessel functions.


def bessel(order: int, x: Value, *, is_scaled: bool) -> Value:
    """I of order 0 or 1. If it `is_scaled`, that is by `exp(-abs(x))`."""
    size, counts = abs(x), range(1, _HANKEL_TERMS)
    powers = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(_POWER_TERMS)]
    hankel = np.cumprod([1, *(((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in counts)])
    near = polynomial(x * x / 4, powers) * (size / 2 if order else 1)
    far = polynomial(1 / size, hankel.tolist()) / np.sqrt(2 * math.pi * size)
    near, far = (near * np.exp(-size), far) if is_scaled else (near, far * np.exp(size))
    found = where(size < _HANKEL, near, far)
    return np.copysign(found, x) if order else found
