"""The elementary functions of a complex number.

The inverse functions follow Kahan, "Branch cuts for complex elementary functions" (1987). On a cut,
the derivative is that of the side which the sign of the zero selects.
"""

import math
from collections.abc import Callable

import numpy as np

from reversediff.primitives.complex.pairs import Pair, chosen
from reversediff.primitives.composite import Composite, held
from reversediff.primitives.core import Traced, Value
from reversediff.primitives.elementwise import where

Function = Callable[[Pair], Pair]

# NumPy multiplies out the whole powers below this.
_MOST_FACTORS = 100


def holomorphic(slope: Callable[[Pair], Pair]) -> Callable[[Function], Function]:
    """Declare that the decorated formula has this derivative, so only its value matters."""

    def decorate(formula: Function) -> Function:
        def real_partials(x: Value, y: Value, out: Value) -> Value:
            return tuple(slope(Pair(x, y)).conj())

        def imaginary_partials(x: Value, y: Value, out: Value) -> Value:
            return tuple(slope(Pair(x, y)))[::-1]

        def real_part(x: Value, y: Value) -> Value:
            return formula(Pair(x, y)).re

        def imaginary_part(x: Value, y: Value) -> Value:
            return formula(Pair(x, y)).im

        real_part.__name__, imaginary_part.__name__ = (
            f"{formula.__name__}_{part}" for part in ("real", "imag")
        )
        re, im = Composite(real_part, real_partials), Composite(imaginary_part, imaginary_partials)
        return lambda z: Pair(re(*z), im(*z))

    return decorate


def shifted(z: Pair, by: int) -> Pair:
    return Pair(z.re + by, z.im)


def _rotated(function: Function) -> Function:
    """From sinh to sin, for one."""
    return lambda z: function(z.turned(1)).turned(-1)


def exp(z: Pair) -> Pair:
    return Pair(np.cos(z.im), np.sin(z.im)).scaled(np.exp(z.re))


def expm1(z: Pair) -> Pair:
    x, y = z
    return Pair(np.expm1(x) * np.cos(y) - 2 * np.sin(y / 2) ** 2, np.exp(x) * np.sin(y))


@holomorphic(Pair.inverse)
def log(z: Pair) -> Pair:
    return Pair(np.log(np.hypot(*z)), np.arctan2(z.im, z.re))


def cosh(z: Pair) -> Pair:
    return Pair(np.cosh(z.re) * np.cos(z.im), np.sinh(z.re) * np.sin(z.im))


def sinh(z: Pair) -> Pair:
    return Pair(np.sinh(z.re) * np.cos(z.im), np.cosh(z.re) * np.sin(z.im))


def cos(z: Pair) -> Pair:
    return Pair(np.cos(z.re) * np.cosh(z.im), -(np.sin(z.re) * np.sinh(z.im)))


def sin(z: Pair) -> Pair:
    return Pair(np.sin(z.re) * np.cosh(z.im), np.cos(z.re) * np.sinh(z.im))


def _tanh_slope(z: Pair) -> Pair:
    """1 / cosh(z) ** 2, from whichever exponential is the small one."""
    small = exp(chosen(held(z.re) > 0, -z, z))
    half = small / shifted(small * small, 1)
    return (half * half).scaled(4)


@holomorphic(_tanh_slope)
def tanh(z: Pair) -> Pair:
    x, y = z
    fading, cosine = np.exp(-2 * abs(x)), np.cos(y)
    divisor = np.expm1(-2 * abs(x)) ** 2 + 4 * fading * cosine * cosine
    re = np.copysign(np.expm1(-4 * abs(x)), x)
    return Pair(re / divisor, 4 * fading * np.sin(y) * cosine / divisor)


@holomorphic(lambda z: sqrt(z).scaled(2).inverse())
def sqrt(z: Pair) -> Pair:
    x, y = z
    large = np.sqrt(abs(x) / 2 + np.hypot(x, y) / 2)
    small = where(large == 0, 0, abs(y) / (2 * large))
    return Pair(where(x >= 0, large, small), np.copysign(where(x >= 0, small, large), y))


def _roots_about_one(z: Pair) -> tuple[Pair, Pair]:
    return sqrt(shifted(-z, 1)), sqrt(shifted(z, 1))


def _arcsin_slope(z: Pair) -> Pair:
    below, above = _roots_about_one(z)
    return (below * above).inverse()


@holomorphic(_arcsin_slope)
def arcsin(z: Pair) -> Pair:
    below, above = _roots_about_one(z)
    return Pair(np.arctan2(z.re, (below * above).re), np.arcsinh((below.conj() * above).im))


@holomorphic(lambda z: -_arcsin_slope(z))
def arccos(z: Pair) -> Pair:
    below, above = _roots_about_one(z)
    return Pair(2 * np.arctan2(below.re, above.re), np.arcsinh((above.conj() * below).im))


@holomorphic(lambda z: (sqrt(shifted(z, -1)) * sqrt(shifted(z, 1))).inverse())
def arccosh(z: Pair) -> Pair:
    below, above = sqrt(shifted(z, -1)), sqrt(shifted(z, 1))
    return Pair(np.arcsinh((below.conj() * above).re), 2 * np.arctan2(below.im, above.re))


@holomorphic(lambda z: shifted(-z, 1).inverse() * shifted(z, 1).inverse())
def arctanh(z: Pair) -> Pair:
    x, y = z
    distance = np.hypot(1 - abs(x), y)
    re = np.copysign(np.log1p(4 * (abs(x) / distance) / distance), x) / 4
    return Pair(re, np.arctan2(2 * y, (1 - x) * (1 + x) - y * y) / 2)


def power(z: Pair, w: Pair) -> Pair:
    is_known = not any(isinstance(part, Traced) or part.shape for part in w)
    if is_known and w.im == 0 and abs(w.re) < _MOST_FACTORS and w.re == int(w.re):
        result = _whole_power(z, abs(int(w.re)))
        return result.inverse() if w.re < 0 else result
    if is_known and w.im == 0 and w.re == 0.5:
        return sqrt(z)
    one = z.re.dtype.type(1)
    is_origin = (z.re == 0) & (z.im == 0)
    at_origin = where(w.re > 0, 0, where((w.re == 0) & (w.im == 0), one, np.nan))
    return chosen(is_origin, Pair(at_origin), exp(w * log(chosen(is_origin, Pair(one), z))))


def _whole_power(z: Pair, exponent: int) -> Pair:
    if exponent < 2:
        return z if exponent else Pair(np.ones(np.shape(z.re + z.im), z.re.dtype)[()])
    half = _whole_power(z, exponent // 2)
    return half * half * z if exponent % 2 else half * half


FUNCTIONS: dict[np.ufunc, Function] = {
    np.exp: exp,
    np.exp2: lambda z: exp(z.scaled(math.log(2))),
    np.expm1: expm1,
    np.log: log,
    np.log2: lambda z: log(z).scaled(1 / math.log(2)),
    np.log10: lambda z: log(z).scaled(1 / math.log(10)),
    np.log1p: lambda z: log(shifted(z, 1)),
    np.sqrt: sqrt,
    np.sin: sin,
    np.cos: cos,
    np.tan: _rotated(tanh),
    np.sinh: sinh,
    np.cosh: cosh,
    np.tanh: tanh,
    np.arcsin: arcsin,
    np.arccos: arccos,
    np.arctan: _rotated(arctanh),
    np.arcsinh: _rotated(arcsin),
    np.arccosh: arccosh,
    np.arctanh: arctanh,
}
