"""The partial derivatives of Bessel functions. Importing this loads SciPy.

The recurrences are those in neighbouring orders, since the ones that divide by x fail at zero.
Order 1 does divide, with a series near zero, because a general order costs ten times as much.
"""

import math

import numpy as np
from scipy import special

from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import elementwise, where
from reversediff.primitives.special.polygamma import no_partial

# I1(x) / x in powers of x**2, with terms to spare for its derivatives up to |x| = 1.
_SERIES = [0.5 / (4**k * math.factorial(k) * math.factorial(k + 1)) for k in range(12)]


def _over_x(value: Value, x: Value, sign: int, *, is_scaled: bool = False) -> Value:
    """`value / x`, where that value is I1(x) if `sign` is 1, and J1(x) if it is -1."""
    is_near = np.abs(x) < 1
    near = where(is_near, x, 0)
    square, series = sign * near * near, _SERIES[-1]
    for coefficient in _SERIES[-2::-1]:
        series = series * square + coefficient
    series = series * np.exp(-np.abs(near)) if is_scaled else series
    return where(is_near, series, value / where(is_near, 1, x))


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
    return special.i1e(x) - np.sign(x) * out


@elementwise(special.i1e)
def i1e_partial(x: Value, out: Value) -> Value:
    return special.i0e(x) - _over_x(out, x, 1, is_scaled=True) - np.sign(x) * out


@elementwise(special.ive)
def ive_partials(v: Value, x: Value, out: Value) -> Value:
    return no_partial(v), (special.ive(v - 1, x) + special.ive(v + 1, x)) / 2 - np.sign(x) * out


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
    return out - special.k1e(x)


@elementwise(special.k1e)
def k1e_partial(x: Value, out: Value) -> Value:
    return out - special.k0e(x) - out / x


@elementwise(special.kve)
def kve_partials(v: Value, x: Value, out: Value) -> Value:
    return no_partial(v), out - (special.kve(v - 1, x) + special.kve(v + 1, x)) / 2
