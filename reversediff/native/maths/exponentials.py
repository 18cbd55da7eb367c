"""Exponentials and logarithms, and the functions that are built on them."""

import math
from typing import Any

import numpy as np

from reversediff.native.ir.expressions import Expr
from reversediff.native.maths.arithmetic import (
    bits_of,
    clamped,
    exact_product,
    exact_sum,
    fma,
    from_bits,
    nearest_multiple,
    polynomial,
    rescued,
)

# Constants in two parts, of which the second is the rounding error of the first.
_LN2 = (0.6931471805599453, 2.3190468138462996e-17)
_LOG2_E = (1.4426950408889634, 2.0355273740931033e-17)
_LOG10_E = (0.4342944819032518, 1.098319650216765e-17)
_TWO_THIRDS = (0.6666666666666666, 3.700743415417188e-17)

_MANTISSA_BITS = 52
_BIAS = 1023
_SMALLEST_NORMAL = np.finfo(float).tiny

# Below this in size, an exponential is far from overflow and from the subnormals.
_SAFE_EXPONENT = 700


def _power_of_two(low_bits: Expr) -> Expr:
    return from_bits((low_bits + _BIAS).apply("shl", _MANTISSA_BITS))


def _exp_tail(r: Expr) -> Expr:
    """(e**r - 1 - r) / r**2 for |r| up to ln(2) / 2."""
    return polynomial(r, [1 / math.factorial(n) for n in range(2, 14)])


def exp(x: Expr, error: Any = 0) -> Expr:
    """e**(x + error), where `error` is no more than a few roundings of `x`."""
    x = clamped(x, -746, 710)
    k, low_bits = nearest_multiple(x, _LN2[0])
    r = fma(k, -_LN2[1], fma(k, -_LN2[0], x)) + error
    value = fma(r * r, _exp_tail(r), r).apply("add", 1)
    # Scaling in two steps reaches the subnormals and infinity.
    half = low_bits.apply("lshr", 1)
    return (value * _power_of_two(half)) * _power_of_two(low_bits - half)


def exp2(x: Expr) -> Expr:
    x = clamped(x, -1080, 1030)
    exponent, error = exact_product(x, _LN2[0])
    quick = exp(exponent, fma(x, _LN2[1], error))
    return rescued(quick, abs(exponent) > _SAFE_EXPONENT, "exp2", x)


def _half_expm1(x: Expr) -> tuple[Expr, Expr]:
    """(e**x - 1) / 2 as a large part and a small one. Halving keeps the scale finite."""
    k, low_bits = nearest_multiple(x, _LN2[0])
    r = fma(k, -_LN2[0], x)
    error = k * -_LN2[1]
    tail = (r * r) * _exp_tail(r)
    scale = _power_of_two(low_bits - 1)
    return fma(scale, r, scale - 0.5), scale * fma(error, (r + 1).apply("add", tail), tail)


def expm1(x: Expr) -> Expr:
    large, small = _half_expm1(clamped(x, -60, 710))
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
    result = fma(fma(-q, d_error, fma(-q, d, t) + t_error), inverse, q)
    return (size < 2.0**-28).select(x, result.apply("copysign", x))


def cosh(x: Expr) -> Expr:
    large, small = _half_expm1(abs(x))
    # With t = e**x - 1, this is 1 + t**2 / (2 (t + 1)), whose second term is small if t is.
    half = large.apply("add", small)
    near = fma(half, half / (half + 0.5), 1)
    far = large.apply("add", small + 0.5 + half.like(0.25) / (half + 0.5))
    return rescued((half < 0.25).select(near, far), ~(abs(x) < _SAFE_EXPONENT), "cosh", x)


def sinh(x: Expr) -> Expr:
    size = abs(x)
    large, small = _half_expm1(size)
    half = large.apply("add", small)
    far = large.apply("add", small + half / (half * 2 + 1))
    z = x * x
    near = fma(size * z, polynomial(z, [1 / math.factorial(n) for n in range(3, 21, 2)]), size)
    quick = (size < 1).select(near, far).apply("copysign", x)
    return rescued(quick, ~(size < _SAFE_EXPONENT), "sinh", x)


def _split(x: Expr) -> tuple[Expr, Expr]:
    """`k` and `f` such that a positive normal x is 2**k (1 + f)."""
    # Measuring from sqrt(1/2) leaves a mantissa between that and sqrt(2).
    pivot = int(np.float64(math.sqrt(0.5)).view(np.int64))
    shifted = bits_of(x) + ((_BIAS << _MANTISSA_BITS) - pivot)
    exponent = from_bits(shifted.apply("lshr", _MANTISSA_BITS) | np.float64(2**52).view(np.int64))
    return exponent - (2**52 + _BIAS), from_bits((shifted & (2**_MANTISSA_BITS - 1)) + pivot) - 1


def log_of_normal(x: Expr, exponent_shift: Any = 0, correction: Any = 0) -> Expr:
    """log(x) + exponent_shift * log(2) + correction, for a positive normal x."""
    k, f = _split(x)
    k = k + exponent_shift
    # log(1 + f) = 2 atanh(s), arranged so that the exact f leads.
    s = f / (f + 2)
    z = s * s
    half_square = (f * 0.5) * f
    series = fma(z, polynomial(z, [2 / (2 * n + 3) for n in range(10)]), half_square)
    small = fma(s, series, fma(k, _LN2[1], correction)).apply("sub", half_square)
    return fma(k, _LN2[0], f + small)


def _with_log_limits(x: Expr, result: Expr) -> Expr:
    edge = x.eq(0).select(-np.inf, (x < 0).select(np.nan, x))
    return ((x > 0) & (x < np.inf)).select(result, edge)


def log(x: Expr) -> Expr:
    is_subnormal = x < _SMALLEST_NORMAL
    normal = is_subnormal.select(x * 2.0**54, x)
    return _with_log_limits(x, log_of_normal(normal, is_subnormal.select(x.like(-54), 0)))


def log1p(x: Expr) -> Expr:
    u = x.apply("add", 1)
    lost = (x > 1).select(u.like(1) - (u - x), x.apply("sub", u - 1))
    return x.eq(0).select(x, _with_log_limits(u, log_of_normal(u, 0, lost / u)))


def _long_log(x: Expr) -> tuple[Expr, Expr]:
    """The logarithm of a positive normal x in two parts, good to about 63 bits."""
    k, f = _split(x)
    # 2 atanh(s) = 2 s + s**3 (2/3 + 2/5 s**2 + ...), with each rounding error carried along.
    divisor, divisor_error = exact_sum(f.like(2), f)
    inverse = f.like(1) / divisor
    s = f * inverse
    s_error = fma(-s, divisor_error, fma(-s, divisor, f)) * inverse
    z, z_error = exact_product(s, s)
    cube, cube_error = exact_product(z, s)
    rest = z * polynomial(z, [2 / (2 * n + 5) for n in range(11)])
    factor, factor_error = exact_sum(f.like(_TWO_THIRDS[0]), rest)
    tail, error = exact_product(cube, factor)
    error = fma(
        cube, factor_error + _TWO_THIRDS[1], fma(fma(z_error, s, cube_error), factor, error)
    )
    error = fma(s_error, fma(z, fma(z, 2, 2), 2), error)
    small, small_error = exact_sum(s * 2, tail)
    large, large_error = exact_product(k, _LN2[0])
    total, total_error = exact_sum(large, small)
    return total, (error + small_error) + fma(k, _LN2[1], large_error) + total_error


def is_positive_normal(x: Expr) -> Expr:
    return (x >= _SMALLEST_NORMAL) & (x < np.inf)


def _scaled_log(x: Expr, factor: tuple[float, float], symbol: str) -> Expr:
    total, error = _long_log(x)
    quick = fma(total, factor[0], fma(total, factor[1], error * factor[0]))
    return rescued(quick, ~is_positive_normal(x), symbol, x)


def log2(x: Expr) -> Expr:
    return _scaled_log(x, _LOG2_E, "log2")


def log10(x: Expr) -> Expr:
    return _scaled_log(x, _LOG10_E, "log10")


def power(x: Expr, y: Expr) -> Expr:
    logarithm, log_error = _long_log(abs(x))
    exponent, error = exact_product(logarithm, y)
    size = exp(exponent, fma(log_error, y, error))
    # The bases of a polynomial's terms are as often negative as not.
    is_whole, is_even = (z.eq(z.apply("rint")) for z in (y, y * 0.5))
    is_easy = is_positive_normal(abs(x)) & (abs(exponent) < _SAFE_EXPONENT) & ((x > 0) | is_whole)
    return rescued(is_even.select(size, size.apply("copysign", x)), ~is_easy, "pow", x, y)


def log_of_base(x: Expr) -> Expr:
    """The logarithm by the steps that `power` takes, so that beside one it is free."""
    total, error = _long_log(abs(x))
    return rescued(total.apply("add", error), ~is_positive_normal(x), "log", x)


def logaddexp(x: Expr, y: Expr) -> Expr:
    # Equal infinities have no difference. These are the steps of the rule, so the two share them.
    gap = (x.eq(y) & abs(x).eq(np.inf)).select(0, x - y)
    small = exp((gap > 0).select(-gap, gap))
    u = small.apply("add", 1)
    softened = log_of_normal(u, 0, small.apply("sub", u - 1) / u)
    return (x > y).select(x, y) + softened


def expit(x: Expr) -> Expr:
    small = exp(-abs(x))
    return (x < 0).select(small, 1) / small.apply("add", 1)
