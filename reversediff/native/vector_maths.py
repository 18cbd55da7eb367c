"""Elementary functions of float64 as plain arithmetic, so that they vectorise.

Each reduces its argument to a short interval and sums a Taylor series there, until the next
term is below 1e-17. All stay within 2 ulp, and treat NaN, infinities and subnormals as libm does.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reversediff.native.expressions import Expr
from reversediff.primitives.core import FLOAT, INDEX

# Constants in parts: each is the rounding error of those before it.
_LN2 = (0.6931471805599453, 2.3190468138462996e-17)
_HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)

# Adding this rounds to a whole number, which then sits in the low bits of the sum.
_ROUNDER = 1.5 * 2**52
_MANTISSA_BITS = 52
_BIAS = 1023

# Beyond this, three parts of π/2 no longer reduce every argument accurately.
_LARGEST_ANGLE = 2.0**20


def _fma(a: Expr, b: Any, c: Any) -> Expr:
    return a.apply("fma", b, c)


def _bits(x: Expr) -> Expr:
    return x.apply("bitcast", dtype=INDEX)


def _from_bits(bits: Expr) -> Expr:
    return bits.apply("bitcast", dtype=FLOAT)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Estrin's scheme, whose chain of dependent steps is much shorter than Horner's."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [x.apply("muladd", high, low) for low, high in pairs] + terms[len(terms) & ~1 :]
        x = x * x
    return terms[0]


def _clamped(x: Expr, low: float, high: float) -> Expr:
    x = (x < low).select(low, x)
    return (x > high).select(high, x)


def _nearest_multiple(x: Expr, unit: float) -> tuple[Expr, Expr]:
    """The whole number nearest to `x / unit`: as a float, and in the low bits of an integer."""
    shifted = _fma(x, 1 / unit, _ROUNDER)
    return shifted.apply("sub", _ROUNDER), _bits(shifted)


def _power_of_two(low_bits: Expr) -> Expr:
    return _from_bits((low_bits + _BIAS).apply("shl", _MANTISSA_BITS))


def _exp_tail(r: Expr) -> Expr:
    """(e**r - 1 - r) / r**2 for |r| up to ln(2) / 2."""
    return _polynomial(r, [1 / math.factorial(n) for n in range(2, 14)])


def exp(x: Expr) -> Expr:
    x = _clamped(x, -746, 710)
    k, low_bits = _nearest_multiple(x, _LN2[0])
    r = _fma(k, -_LN2[1], _fma(k, -_LN2[0], x))
    value = _fma(r * r, _exp_tail(r), r).apply("add", 1)
    # Scaling in two steps reaches the subnormals and infinity.
    half = low_bits.apply("lshr", 1)
    return (value * _power_of_two(half)) * _power_of_two(low_bits - half)


def _half_expm1(x: Expr) -> tuple[Expr, Expr]:
    """(e**x - 1) / 2 as a large part and a small one. Halving keeps the scale finite."""
    k, low_bits = _nearest_multiple(x, _LN2[0])
    r = _fma(k, -_LN2[0], x)
    error = k * -_LN2[1]
    tail = (r * r) * _exp_tail(r)
    scale = _power_of_two(low_bits - 1)
    return _fma(scale, r, scale - 0.5), scale * _fma(error, (r + 1).apply("add", tail), tail)


def expm1(x: Expr) -> Expr:
    large, small = _half_expm1(_clamped(x, -60, 710))
    return (abs(x) < 2.0**-54).select(x, (small + large) * 2)


def tanh(x: Expr) -> Expr:
    size = abs(x)
    large, small = _half_expm1((size > 20).select(20, size) * 2)
    # t / (t + 1), with the rounding errors of t, of t + 1 and of the division put back.
    t = large.apply("add", small)
    t_error = (large - t).apply("add", small)
    d = t + 1
    d_error = (t > 1).select((t - d) + 1, (d.like(1) - d) + t) + t_error
    inverse = d.like(1) / d
    q = t * inverse
    result = _fma(_fma(-q, d_error, _fma(-q, d, t) + t_error), inverse, q)
    return (size < 2.0**-28).select(x, result.apply("copysign", x))


def _log_of_normal(x: Expr, exponent_shift: Any, correction: Any) -> Expr:
    """log(x) + exponent_shift * log(2) + correction, for a positive normal x."""
    # Measuring from sqrt(1/2) leaves a mantissa between that and sqrt(2).
    pivot = int(np.float64(math.sqrt(0.5)).view(np.int64))
    shifted = _bits(x) + ((_BIAS << _MANTISSA_BITS) - pivot)
    exponent = _from_bits(shifted.apply("lshr", _MANTISSA_BITS) | np.float64(2**52).view(np.int64))
    k = exponent - (2**52 + _BIAS) + exponent_shift
    f = _from_bits((shifted & (2**_MANTISSA_BITS - 1)) + pivot) - 1
    # log(1 + f) = 2 atanh(s), arranged so that the exact f leads.
    s = f / (f + 2)
    z = s * s
    half_square = (f * 0.5) * f
    series = _fma(z, _polynomial(z, [2 / (2 * n + 3) for n in range(10)]), half_square)
    small = _fma(s, series, _fma(k, _LN2[1], correction)).apply("sub", half_square)
    return _fma(k, _LN2[0], f + small)


def _with_log_limits(x: Expr, result: Expr) -> Expr:
    edge = x.eq(0).select(-np.inf, (x < 0).select(np.nan, x))
    return ((x > 0) & (x < np.inf)).select(result, edge)


def log(x: Expr) -> Expr:
    is_subnormal = x < np.finfo(float).tiny
    normal = is_subnormal.select(x * 2.0**54, x)
    return _with_log_limits(x, _log_of_normal(normal, is_subnormal.select(x.like(-54), 0), 0))


def log1p(x: Expr) -> Expr:
    u = x.apply("add", 1)
    lost = (x > 1).select(u.like(1) - (u - x), x.apply("sub", u - 1))
    return x.eq(0).select(x, _with_log_limits(u, _log_of_normal(u, 0, lost / u)))


def logaddexp(x: Expr, y: Expr) -> Expr:
    # Equal infinities have no difference.
    small = exp(x.eq(y).select(0, -abs(x - y)))
    u = small.apply("add", 1)
    softened = _log_of_normal(u, 0, small.apply("sub", u - 1) / u)
    return (x > y).select(x, y) + softened


def expit(x: Expr) -> Expr:
    small = exp(-abs(x))
    return (x < 0).select(small, 1) / small.apply("add", 1)


def _sine(x: Expr, quarter_turns: int, name: str) -> Expr:
    k, low_bits = _nearest_multiple(x, _HALF_PI[0])
    rough = _fma(k, -_HALF_PI[0], x)
    # Near a zero the terms cancel, so each rounding error is recovered exactly.
    step = k * _HALF_PI[1]
    r = rough.apply("sub", step)
    moved = r - rough
    error = (rough - (r - moved)) - step.apply("add", moved) - _fma(k, _HALF_PI[1], -step)
    error = _fma(k, -_HALF_PI[2], error)
    z = r * r
    odd = _polynomial(z, [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 9)])
    even = _polynomial(z, [(-1) ** n / math.factorial(2 * n) for n in range(2, 10)])
    sine = r.apply("add", _fma(r * z, odd, error))
    cosine = _fma(z, _fma(z, even, -0.5), -(r * error)).apply("add", 1)
    quadrant = low_bits + quarter_turns
    value = (quadrant & 1).eq(0).select(sine, cosine)
    value = _from_bits(_bits(value) ^ (quadrant & 2).apply("shl", 62))
    return x.pool.make("rescue", FLOAT, (abs(x) > _LARGEST_ANGLE, value, x), name)


def sin(x: Expr) -> Expr:
    return x.eq(0).select(x, _sine(x, 0, "sin"))


def cos(x: Expr) -> Expr:
    return _sine(x, 1, "cos")


DEFINITIONS: dict[str, Callable[..., Expr]] = {
    f.__name__: f for f in (exp, expm1, log, log1p, tanh, sin, cos, logaddexp, expit)
}


def elementary(name: str, x: Expr, *others: Expr) -> Expr:
    """One of the DEFINITIONS, as a call. Only kernels that run long expand it in place."""
    doubles = (other.cast(FLOAT) for other in others)
    return x.cast(FLOAT).apply("elementary", *doubles, detail=name).cast(x.dtype)


def expanded(expr: Expr) -> Expr:
    return DEFINITIONS[expr.detail](*expr.args) if expr.op == "elementary" else expr
