"""The partial derivatives of Bessel functions. Importing this loads SciPy.

The recurrences are those in neighbouring orders, since the ones that divide by x fail at zero.
Order 1 does divide, with a series near zero, because a general order costs ten times as much.
"""

import math

import numpy as np
from scipy import special

from reversediff.primitives.composite import either, held, polynomial
from reversediff.primitives.core import Rule, Value
from reversediff.primitives.elementwise import Elementwise, elementwise, scale, where
from reversediff.primitives.special.polygamma import no_partial

# I1(x) / x in powers of x**2, with terms to spare for its derivatives up to |x| = 1.
_SERIES = [0.5 / (4**k * math.factorial(k) * math.factorial(k + 1)) for k in range(12)]


def _over_x(value: Value, x: Value, sign: int, *, is_scaled: bool = False) -> Value:
    """`value / x`, where that value is I1(x) if `sign` is 1, and J1(x) if it is -1."""
    is_near = abs(held(x)) < 1
    near = where(is_near, x, 0)
    series = polynomial(sign * near * near, _SERIES)
    series = series * np.exp(-np.abs(near)) if is_scaled else series
    return where(is_near, series, value / where(is_near, 1, x))


def _scaled_slope(kind: str, v: Value, x: Value, out: Value, recurrence: Value) -> Value:
    """The slope of `ive` or `kve`. Far out, the terms of its `recurrence` cancel.

    Hankel's expansion, `sum(a[k] * x ** (-k - 1 / 2))`, is differentiated there instead.
    """

    def expansion() -> Value:
        sign, term = (
            (-1, 1 / math.sqrt(2 * math.pi)) if kind == "i" else (1, math.sqrt(math.pi / 2))
        )
        slopes = [term / 2]
        for k in range(1, 7 if type(v) is int else 18):
            term = term * sign * (4 * v * v - (2 * k - 1) ** 2) / (8 * k)
            slopes.append((k + 0.5) * term)
        w = 1 / where(is_far, np.sign(held(x)) * x, 1)
        size = polynomial(w, slopes) * w * np.sqrt(w)
        return where((held(x) < 0) == (held(out) < 0), -size, size)

    is_far = abs(held(x)) > 100 + v * v / 2
    return either(is_far, expansion, lambda: recurrence)


@elementwise(special.j0)
def j0_partial(x: Value, out: Value) -> Value:
    return -special.j1(x)


@elementwise(special.j1)
def j1_partial(x: Value, out: Value) -> Value:
    return special.j0(x) - _over_x(out, x, -1)


@elementwise(special.jv)
def jv_partials(v: Value, x: Value, out: Value) -> Value:
    return no_partial(v), (special.jv(v - 1, x) - special.jv(v + 1, x)) / 2


@elementwise(special.y0)
def y0_partial(x: Value, out: Value) -> Value:
    return -special.y1(x)


@elementwise(special.y1)
def y1_partial(x: Value, out: Value) -> Value:
    return special.y0(x) - out / x


@elementwise(special.yv)
def yv_partials(v: Value, x: Value, out: Value) -> Value:
    return no_partial(v), (special.yv(v - 1, x) - special.yv(v + 1, x)) / 2


@elementwise(special.i0)
def i0_partial(x: Value, out: Value) -> Value:
    return special.i1(x)


@elementwise(special.i1)
def i1_partial(x: Value, out: Value) -> Value:
    # Past overflow the slope is infinite, not a difference of infinities.
    return special.i0(x) - _over_x(where(np.isinf(out), 0, out), x, 1)


@elementwise(special.iv)
def iv_partials(v: Value, x: Value, out: Value) -> Value:
    return no_partial(v), (special.iv(v - 1, x) + special.iv(v + 1, x)) / 2


@elementwise(special.i0e)
def i0e_partial(x: Value, out: Value) -> Value:
    return _scaled_slope("i", 0, x, out, special.i1e(x) - np.sign(x) * out)


@elementwise(special.i1e)
def i1e_partial(x: Value, out: Value) -> Value:
    slope = special.i0e(x) - _over_x(out, x, 1, is_scaled=True) - np.sign(x) * out
    return _scaled_slope("i", 1, x, out, slope)


@elementwise(special.ive)
def ive_partials(v: Value, x: Value, out: Value) -> Value:
    slope = (special.ive(v - 1, x) + special.ive(v + 1, x)) / 2 - np.sign(x) * out
    return no_partial(v), _scaled_slope("i", v, x, out, slope)


@elementwise(special.k0)
def k0_partial(x: Value, out: Value) -> Value:
    return -special.k1(x)


@elementwise(special.k1)
def k1_partial(x: Value, out: Value) -> Value:
    return -special.k0(x) - out / x


@elementwise(special.kv)
def kv_partials(v: Value, x: Value, out: Value) -> Value:
    return no_partial(v), -(special.kv(v - 1, x) + special.kv(v + 1, x)) / 2


@elementwise(special.k0e)
def k0e_partial(x: Value, out: Value) -> Value:
    return _scaled_slope("k", 0, x, out, out - special.k1e(x))


@elementwise(special.k1e)
def k1e_partial(x: Value, out: Value) -> Value:
    return _scaled_slope("k", 1, x, out, out - special.k0e(x) - out / x)


@elementwise(special.kve)
def kve_partials(v: Value, x: Value, out: Value) -> Value:
    slope = out - (special.kve(v - 1, x) + special.kve(v + 1, x)) / 2
    return no_partial(v), _scaled_slope("k", v, x, out, slope)


class Spherical(Elementwise):
    """A spherical Bessel function of `(n, x)`, with the signs of its neighbours in its slope."""

    def __init__(self, function: Rule, below: int, above: int) -> None:
        def evaluate(n: Value, x: Value) -> Value:
            return function(n.astype(int), x).astype(x.dtype)

        evaluate.__name__ = function.__name__
        super().__init__(
            evaluate,
            lambda n, x, out: (None, self.slope(n, x)),
            resolve=lambda n, x: (n, x, x),
            builtin=False,
        )
        self._signs = below, above

    def slope(self, n: Value, x: Value) -> Value:
        below, above = self._signs
        # At an order of zero the neighbour below has no weight, though it may be infinite.
        lower = scale(n, self(abs(n - 1), x))
        return (below * lower + above * (n + 1) * self(n + 1, x)) / (2 * n + 1)


SPHERICAL = {
    function: Spherical(function, *signs)
    for function, signs in {
        special.spherical_jn: (1, -1),
        special.spherical_yn: (1, -1),
        special.spherical_in: (1, 1),
        special.spherical_kn: (-1, -1),
    }.items()
}
