"""The partial derivatives of NumPy's ufuncs."""

import math
from collections.abc import Sequence

import numpy as np

from reversediff.primitives.composite import composite, held
from reversediff.primitives.core import PRIMITIVES, Traced, Value
from reversediff.primitives.elementwise import (
    Factors,
    as_dtype,
    elementwise,
    piecewise_constant,
    scale,
    where,
)

piecewise_constant(
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.left_shift, np.right_shift),
    *(np.isnan, np.isinf, np.isfinite, np.signbit, np.sign, np.spacing, np.gcd, np.lcm),
    *(np.floor, np.ceil, np.trunc, np.rint, np.floor_divide),
)


@elementwise(np.add)
def add_partials(x: Value, y: Value, out: Value) -> Value:
    return 1, 1


@elementwise(np.subtract)
def subtract_partials(x: Value, y: Value, out: Value) -> Value:
    return 1, -1


@elementwise(np.multiply)
def multiply_partials(x: Value, y: Value, out: Value) -> Value:
    return y, x


@elementwise(np.divide)
def divide_partials(x: Value, y: Value, out: Value) -> Value:
    inverse = 1 / y
    return inverse, lambda: Factors(-out, inverse)


@PRIMITIVES["divide"].define_jvp
def _divide_jvp(tangents: Sequence[Value], out: Value, operands: Sequence[Value]) -> Value:
    """Both terms share one product with `1 / y`."""
    (dx, dy), y = tangents, as_dtype(operands[1], out.dtype)
    if dy is not None:
        dx = scale(dy, -out) if dx is None else dx - scale(dy, out)
    return np.broadcast_to(scale(dx, 1 / y), out.shape)


@elementwise(np.negative)
def negative_partial(x: Value, out: Value) -> Value:
    return -1


@elementwise(np.reciprocal)
def reciprocal_partial(x: Value, out: Value) -> Value:
    return Factors(-out, out)


@elementwise(np.square)
def square_partial(x: Value, out: Value) -> Value:
    return 2 * x


@elementwise(np.power)
def power_partials(x: Value, y: Value, out: Value) -> Value:
    def by_base() -> Value:
        # Below an exponent of zero, `x ** (y - 1)` leaves the range before `out` does.
        if not isinstance(y, Traced) and not y.shape:
            return Factors(y * out, 1 / x) if y < 0 else y * x ** float(y - 1) if y else None
        # At a zero exponent the slope is zero, though the power beside it may be infinite.
        is_below = held(y) < 0
        return Factors(scale(y, where(is_below, out, x ** (y - 1))), 1 / where(is_below, x, 1))

    # Likewise at a zero base, where the logarithm is infinite.
    return by_base, lambda: scale(out, np.log(x))


@elementwise(np.sqrt)
def sqrt_partial(x: Value, out: Value) -> Value:
    return 0.5 / out


@elementwise(np.cbrt)
def cbrt_partial(x: Value, out: Value) -> Value:
    return 1 / (3 * out * out)


def _cosine_partials(x: Value, y: Value, length: Value, out: Value) -> Value:
    sine = _cosine(y, x, length)
    return sine * sine / length, -sine * out / length, None


@composite(_cosine_partials)
def _cosine(x: Value, y: Value, length: Value) -> Value:
    return x / length


@elementwise(np.hypot)
def hypot_partials(x: Value, y: Value, out: Value) -> Value:
    # Like any norm, it has a zero gradient at the origin.
    length = where(out == 0, 1, out)
    return lambda: _cosine(x, y, length), lambda: _cosine(y, x, length)


@elementwise(np.absolute)
def absolute_partial(x: Value, out: Value) -> Value:
    return np.sign(x)


@elementwise(np.copysign)
def copysign_partials(x: Value, y: Value, out: Value) -> Value:
    return np.sign(x) * np.sign(out), None


@elementwise(np.heaviside)
def heaviside_partials(x: Value, y: Value, out: Value) -> Value:
    return None, (x == 0).astype(out.dtype)


@elementwise(np.nextafter)
def nextafter_partials(x: Value, y: Value, out: Value) -> Value:
    return 1, None


@elementwise(np.remainder)
@elementwise(np.fmod)
def remainder_partials(x: Value, y: Value, out: Value) -> Value:
    return 1, lambda: np.rint((out - x) / y)


@elementwise(np.maximum)
@elementwise(np.minimum)
@elementwise(np.fmax)
@elementwise(np.fmin)
def extremum_partials(x: Value, y: Value, out: Value) -> Value:
    half = out.dtype.type(0.5)
    share = where(x == y, half, x == out)
    return share, lambda: 1 - share


@elementwise(np.exp)
def exp_partial(x: Value, out: Value) -> Value:
    return out


@elementwise(np.exp2)
def exp2_partial(x: Value, out: Value) -> Value:
    return math.log(2) * out


@elementwise(np.expm1)
def expm1_partial(x: Value, out: Value) -> Value:
    # `out + 1` would lose every digit for very negative x.
    return np.exp(x)


@elementwise(np.log)
def log_partial(x: Value, out: Value) -> Value:
    return 1 / x


@elementwise(np.log2)
def log2_partial(x: Value, out: Value) -> Value:
    return (1 / math.log(2)) / x


@elementwise(np.log10)
def log10_partial(x: Value, out: Value) -> Value:
    return (1 / math.log(10)) / x


@elementwise(np.log1p)
def log1p_partial(x: Value, out: Value) -> Value:
    return 1 / (1 + x)


def _shares(x: Value, y: Value, exp: np.ufunc) -> Value:
    """The parts of `exp(x) + exp(y)` that are due to each, as fractions."""
    # `exp(x - out)` would be simpler, but `out` has rounded away the difference of large operands.
    gap = where((x == y) & np.isinf(x), 0, x - y)
    x_leads = gap > 0
    lesser = exp(where(x_leads, -gap, gap))
    total = 1 + lesser
    return lambda: where(x_leads, 1, lesser) / total, lambda: where(x_leads, lesser, 1) / total


@elementwise(np.logaddexp)
def logaddexp_partials(x: Value, y: Value, out: Value) -> Value:
    return _shares(x, y, np.exp)


@elementwise(np.logaddexp2)
def logaddexp2_partials(x: Value, y: Value, out: Value) -> Value:
    return _shares(x, y, np.exp2)


@elementwise(np.sin)
def sin_partial(x: Value, out: Value) -> Value:
    return np.cos(x)


@elementwise(np.cos)
def cos_partial(x: Value, out: Value) -> Value:
    return -np.sin(x)


@elementwise(np.tan)
def tan_partial(x: Value, out: Value) -> Value:
    return 1 + out * out


@composite(lambda x, out: -2 * x)
def _one_less_square(x: Value) -> Value:
    return (1 - x) * (1 + x)


@elementwise(np.arcsin)
def arcsin_partial(x: Value, out: Value) -> Value:
    return 1 / np.sqrt(_one_less_square(x))


@elementwise(np.arccos)
def arccos_partial(x: Value, out: Value) -> Value:
    return -1 / np.sqrt(_one_less_square(x))


@elementwise(np.arctan)
def arctan_partial(x: Value, out: Value) -> Value:
    # Where the square could overflow, the one beside it is lost anyway.
    is_huge = abs(held(x)) > np.finfo(out.dtype).max ** 0.125
    return Factors(1 / where(is_huge, x, 1), 1 / where(is_huge, x, 1 + x * x))


@elementwise(np.arctan2)
def arctan2_partials(y: Value, x: Value, out: Value) -> Value:
    radius = np.hypot(x, y)
    inverse = 1 / radius
    return (
        lambda: Factors(_cosine(x, y, radius), inverse),
        lambda: Factors(-_cosine(y, x, radius), inverse),
    )


@elementwise(np.sinh)
def sinh_partial(x: Value, out: Value) -> Value:
    return np.cosh(x)


@elementwise(np.cosh)
def cosh_partial(x: Value, out: Value) -> Value:
    return np.sinh(x)


@elementwise(np.tanh)
@composite(lambda x, value, out: (-2 * value * out, None))
def tanh_slope(x: Value, value: Value) -> Value:
    # `1 - value**2` would lose every digit for large x.
    return np.square(np.exp(-abs(x)) * (1 + abs(value)))


@elementwise(np.arcsinh)
def arcsinh_partial(x: Value, out: Value) -> Value:
    return 1 / np.hypot(x, 1)


@elementwise(np.arccosh)
def arccosh_partial(x: Value, out: Value) -> Value:
    return 1 / (np.sqrt(x - 1) * np.sqrt(x + 1))


@elementwise(np.arctanh)
def arctanh_partial(x: Value, out: Value) -> Value:
    return 1 / _one_less_square(x)
