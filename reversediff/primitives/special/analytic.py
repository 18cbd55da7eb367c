"""Special functions of a complex number. Importing this loads SciPy.

Each is SciPy's own, as two real primitives whose partials follow from one complex slope.
"""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from scipy import special

from reversediff.primitives.complex.analytic import exp, shifted
from reversediff.primitives.complex.pairs import Pair, assembled
from reversediff.primitives.composite import in_common_float
from reversediff.primitives.core import Rule, Value
from reversediff.primitives.elementwise import Elementwise
from reversediff.primitives.special.bessel import NEIGHBOURS
from reversediff.primitives.special.densities import ERF_SLOPE
from reversediff.primitives.special.faddeeva import faddeeva

# Takes some real parameters, which have no derivative, and then the point.
Function = Callable[..., Pair]


def _analytic(name: str, plain: Rule, slope: Function) -> Function:
    def part(which: str) -> Elementwise:
        def evaluate(*operands: Value) -> Value:
            *parameters, x, y = operands
            result = getattr(plain(*parameters, assembled(x, y)), which)
            return np.array(result, np.result_type(*operands))[()]

        def partials(*values: Value) -> Value:
            *parameters, x, y, _ = values
            re, im = slope(*parameters, Pair(x, y))
            return *[None] * len(parameters), *((re, -im) if which == "real" else (im, re))

        evaluate.__name__ = f"{name}_{which}"
        return Elementwise(evaluate, partials, resolve=in_common_float, builtin=False)

    real, imag = part("real"), part("imag")
    return lambda *args: Pair(real(*args[:-1], *args[-1]), imag(*args[:-1], *args[-1]))


def wofz(z: Pair) -> Pair:
    width = z.re.dtype.type(1)
    return Pair(faddeeva(0, "real")(*z, width), faddeeva(0, "imag")(*z, width))


def _lambert_slope(k: Value, tol: Value, z: Pair) -> Pair:
    w = lambertw(k, tol, z)
    return exp(-w) / shifted(w, 1)


def _lambertw(k: Value, tol: Value, z: Value) -> Value:
    return special.lambertw(z, k.astype(int), tol)


lambertw: Function = _analytic("lambertw", _lambertw, _lambert_slope)


def _polygamma(order: int, z: Value) -> Value:
    """The recurrence carries `z` to the right, where the asymptotic series holds."""
    z = np.where(z.real > -1e4, z, np.nan).astype(complex)
    total = np.zeros_like(z)
    while (is_left := z.real < 20 + order).any():
        total += np.where(is_left, z ** (-order - 1), 0)
        z = z + is_left
    for k, number in enumerate(special.bernoulli(16)):
        # The first of Bernoulli's numbers counts with the other sign.
        weight = (-1) ** k * number * math.comb(k + order - 1, k) / order
        total += weight * (1 / z) ** (k + order)
    return (-1) ** (order + 1) * math.factorial(order) * total


@cache
def polygamma(order: int) -> Function:
    plain = np.errstate(all="ignore")(partial(_polygamma, order)) if order else special.psi
    return _analytic(f"polygamma_{order}", plain, lambda z: polygamma(order + 1)(z))


def _of(name: str, *args: Value) -> Pair:
    return FUNCTIONS[name](*args)


def _bessel_slope(name: str, v: Value, z: Pair) -> Pair:
    below, above, own = NEIGHBOURS.get(name, NEIGHBOURS["jv"])
    slope = _of(name, v - 1, z).scaled(below / 2) + _of(name, v + 1, z).scaled(above / 2)
    return slope + _of(name, v, z) if own else slope


_SLOPES: dict[str, Function] = {
    "erf": lambda z: exp(-z * z).scaled(ERF_SLOPE),
    "erfc": lambda z: exp(-z * z).scaled(-ERF_SLOPE),
    "erfi": lambda z: exp(z * z).scaled(ERF_SLOPE),
    "ndtr": lambda z: exp((z * z).scaled(-0.5)).scaled(1 / math.sqrt(2 * math.pi)),
    "dawsn": lambda z: shifted((z * _of("dawsn", z)).scaled(-2), 1),
    "gamma": lambda z: _of("gamma", z) * polygamma(0)(z),
    "loggamma": polygamma(0),
    "exp1": lambda z: -exp(-z) / z,
    "expi": lambda z: exp(z) / z,
    "wrightomega": lambda z: _of("wrightomega", z) / shifted(_of("wrightomega", z), 1),
    **{
        name: partial(_bessel_slope, name)
        for name in ("jv", "yv", "iv", "kv", "kve", "hankel1", "hankel2")
    },
}

FUNCTIONS: dict[str, Function] = {
    **{name: _analytic(name, getattr(special, name), slope) for name, slope in _SLOPES.items()},
    "psi": polygamma(0),
    "wofz": wofz,
    "erfcx": lambda z: wofz(z.turned(1)),
}
