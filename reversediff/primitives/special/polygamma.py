"""The derivatives of the logarithm of the gamma function. Importing this loads SciPy."""

import math
from functools import cache

import numpy as np
from scipy import special

from reversediff.primitives.composite import Composite, either, held
from reversediff.primitives.core import Traced, Value
from reversediff.primitives.elementwise import Elementwise, elementwise, where
from reversediff.primitives.registry import unsupported


def _hurwitz_zeta(s: Value, q: Value) -> Value:
    return special.zeta(s, q)


def no_partial(parameter: Value) -> Value:
    """The partial in a parameter that has no rule, which is an error to ask for.

    A sweep over plain values asks for every partial, even behind `stop_gradient`. It gets none,
    since a parameter that carries a derivative was refused when it was recorded.
    """

    def refuse() -> Value:
        raise unsupported("A special function", "only its last argument has a derivative rule")

    return refuse if isinstance(parameter, Traced) else None


def _resolve_floats(*dtypes: Value) -> Value:
    """The dtypes in which SciPy computes a function of two real numbers."""
    return special.beta.resolve_dtypes((*dtypes, None))


hurwitz_zeta: Elementwise = Elementwise(
    _hurwitz_zeta,
    lambda s, q, out: (no_partial(s), lambda: -s * hurwitz_zeta(s + 1, q)),
    resolve=_resolve_floats,
)


def _riemann_zeta(s: Value) -> Value:
    return special.zeta(s)


riemann_zeta = Elementwise(
    _riemann_zeta,
    lambda s, out: no_partial(s),
    resolve=lambda s: _resolve_floats(s, s)[1:],
    builtin=False,
)


def polygamma(order: int, x: Value) -> Value:
    if not order:
        return special.psi(x)
    return (-1.0) ** (order + 1) * math.factorial(order) * hurwitz_zeta(order + 1.0, x)


@elementwise(special.psi)
def psi_partial(x: Value, out: Value) -> Value:
    return hurwitz_zeta(2.0, x)


def to_pole(x: Value) -> Value:
    """The distance to the nearest pole of the gamma function, with no derivative."""
    x = held(x)
    return abs(x - where(x < 0, np.rint(x), 0))


@cache
def polygamma_step(order: int) -> Composite:
    """The function `polygamma(order, x + h) - polygamma(order, x)` of `(x, h)`.

    Over a short step the two would cancel, so the next polygamma is integrated, by Gauss's rule
    on two points. A whole step from one pole to another is finite, as its reflection shows.
    """

    def polygamma_difference(x: Value, h: Value) -> Value:
        is_reflected = (x < 0.5) & (x + h < 0.5) & (h == np.rint(h))
        x, h = where(is_reflected, 1 - x, x), where(is_reflected, -h, h)
        is_short = abs(h) < 3e-3 * to_pole(x)

        def integral() -> Value:
            # SciPy is slow at this function, except for huge arguments.
            middle, reach = where(is_short, x + h / 2, 1e30), h / math.sqrt(12)
            return (
                h
                / 2
                * (polygamma(order + 1, middle - reach) + polygamma(order + 1, middle + reach))
            )

        step = either(is_short, integral, lambda: polygamma(order, x + h) - polygamma(order, x))
        return where(is_reflected, -step, step) if order % 2 else step

    def partials(x: Value, h: Value, out: Value) -> Value:
        return lambda: polygamma_step(order + 1)(x, h), lambda: polygamma(order + 1, x + h)

    return Composite(polygamma_difference, partials)
