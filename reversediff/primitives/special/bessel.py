"""The partial derivatives of Bessel functions. Importing this loads SciPy.

The recurrences are those in neighbouring orders, since the ones that divide by x fail at zero.
Order 1 does divide, with a series near zero, because a general order costs ten times as much.
"""

import math
from fractions import Fraction
from functools import cache

import numpy as np
from scipy import special

from reversediff.primitives.composite import Composite, either, held, polynomial
from reversediff.primitives.core import FLOAT, PRIMITIVES, Rule, Value
from reversediff.primitives.elementwise import Elementwise, as_dtype, elementwise, scale, where

# I1(x) / x in powers of x**2, with terms to spare for its derivatives up to |x| = 1.
_SERIES = [0.5 / (4**k * math.factorial(k) * math.factorial(k + 1)) for k in range(12)]

# The signs, in a slope, of the order below, the order above and the function itself.
NEIGHBOURS = {
    **dict.fromkeys(("jv", "yv"), (1, -1, 0)),
    "iv": (1, 1, 0),
    "ive": (1, 1, -1),
    "kv": (-1, -1, 0),
    "kve": (-1, -1, 1),
}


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


@cache
def _stencil(count: int) -> dict[int, float]:
    """The weights at whole numbers that give a derivative at 0 of the polynomial through them."""
    nodes = range(-8 - count // 2, 9 + count // 2)
    weights = {}
    for node in nodes:
        basis = [Fraction(1)] + [Fraction(0)] * count
        for other in set(nodes) - {node}:
            pairs = zip([Fraction(0), *basis], basis, strict=False)
            basis = [(lower - other * own) / (node - other) for lower, own in pairs]
        weights[node] = float(basis[count] * math.factorial(count))
    return {node: weight for node, weight in weights.items() if weight}


def _in_order(name: str, count: int, function: Rule, v: Value, x: Value) -> Value:
    """A derivative of `function(v, x)` in `v`, by interpolation.

    A Bessel function is entire in its order, and the rate at which it grows or turns is known. At
    steps of a third of that scale, a polynomial of degree 16 follows it to rounding.
    """
    v, x = as_dtype(v, FLOAT), as_dtype(x, FLOAT)
    rate = np.arcsinh((abs(v) + 2) / abs(x)) + 4 / np.sqrt(4 + abs(x))
    if name[0] in "jy":
        rate = rate + np.where(v < 2, np.pi, np.pi / 2)
    elif name[0] == "i":
        # Below order zero, a multiple of K by sin(pi v) joins in, unless it is too small to count.
        rate = rate + np.where((v < 2) & (x < 20 + abs(v)), np.pi, 0)
    step = np.exp2(np.floor(np.log2(0.35 / np.minimum(rate, 1e4))))
    # Measured from the middle, a function that is constant or even gives an exact zero.
    weights, sign = _stencil(count), (-1) ** count
    middle = 2 * function(v, x) if sign > 0 else 0
    terms = (
        weights[k] * (function(v + k * step, x) + sign * function(v - k * step, x) - middle)
        for k in sorted(weights, reverse=True)
        if k > 0
    )
    return sum(terms) / step**count


@cache
def _by_order(name: str, count: int, slopes: int = 0) -> Composite:
    """A Bessel function, differentiated `count` times in its order and `slopes` times in `x`."""

    def function(v: Value, x: Value, slopes: int = slopes) -> Value:
        if not slopes:
            return PRIMITIVES[name](v, x)
        below, above, own = NEIGHBOURS[name]
        lower, upper = (function(v + k, x, slopes - 1) for k in (-1, 1))
        slope = (below * lower + above * upper) / 2
        return slope + own * np.sign(x) * function(v, x, slopes - 1) if own else slope

    def bessel_by_order(v: Value, x: Value) -> Value:
        is_flat = (x == 0) & (v > slopes) & (name[0] in "ij")
        return where(is_flat, 0, _in_order(name, count, function, v, x))

    def partials(v: Value, x: Value, out: Value) -> Value:
        return (
            lambda: _by_order(name, count + 1, slopes)(v, x),
            lambda: _by_order(name, count, slopes + 1)(v, x),
        )

    return Composite(bessel_by_order, partials)


@elementwise(special.j0)
def j0_partial(x: Value, out: Value) -> Value:
    return -special.j1(x)


@elementwise(special.j1)
def j1_partial(x: Value, out: Value) -> Value:
    return special.j0(x) - _over_x(out, x, -1)


@elementwise(special.jv)
def jv_partials(v: Value, x: Value, out: Value) -> Value:
    return lambda: _by_order("jv", 1)(v, x), (special.jv(v - 1, x) - special.jv(v + 1, x)) / 2


@elementwise(special.y0)
def y0_partial(x: Value, out: Value) -> Value:
    return -special.y1(x)


@elementwise(special.y1)
def y1_partial(x: Value, out: Value) -> Value:
    return special.y0(x) - out / x


@elementwise(special.yv)
def yv_partials(v: Value, x: Value, out: Value) -> Value:
    return lambda: _by_order("yv", 1)(v, x), (special.yv(v - 1, x) - special.yv(v + 1, x)) / 2


@elementwise(special.i0)
def i0_partial(x: Value, out: Value) -> Value:
    return special.i1(x)


@elementwise(special.i1)
def i1_partial(x: Value, out: Value) -> Value:
    # Past overflow the slope is infinite, not a difference of infinities.
    return special.i0(x) - _over_x(where(np.isinf(out), 0, out), x, 1)


@elementwise(special.iv)
def iv_partials(v: Value, x: Value, out: Value) -> Value:
    return lambda: _by_order("iv", 1)(v, x), (special.iv(v - 1, x) + special.iv(v + 1, x)) / 2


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
    return lambda: _by_order("ive", 1)(v, x), _scaled_slope("i", v, x, out, slope)


@elementwise(special.k0)
def k0_partial(x: Value, out: Value) -> Value:
    return -special.k1(x)


@elementwise(special.k1)
def k1_partial(x: Value, out: Value) -> Value:
    return -special.k0(x) - out / x


@elementwise(special.kv)
def kv_partials(v: Value, x: Value, out: Value) -> Value:
    return lambda: _by_order("kv", 1)(v, x), -(special.kv(v - 1, x) + special.kv(v + 1, x)) / 2


@elementwise(special.k0e)
def k0e_partial(x: Value, out: Value) -> Value:
    return _scaled_slope("k", 0, x, out, out - special.k1e(x))


@elementwise(special.k1e)
def k1e_partial(x: Value, out: Value) -> Value:
    return _scaled_slope("k", 1, x, out, out - special.k0e(x) - out / x)


@elementwise(special.kve)
def kve_partials(v: Value, x: Value, out: Value) -> Value:
    slope = out - (special.kve(v - 1, x) + special.kve(v + 1, x)) / 2
    return lambda: _by_order("kve", 1)(v, x), _scaled_slope("k", v, x, out, slope)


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
