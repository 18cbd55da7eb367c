"""The derivatives of the logarithm of the gamma function. Importing this loads SciPy."""

import math
import operator
from functools import cache

import numpy as np
from scipy import special

from reversediff.primitives.composite import Composite, either, held, polynomial
from reversediff.primitives.core import Traced, Value
from reversediff.primitives.elementwise import Elementwise, elementwise, where
from reversediff.primitives.registry import unsupported


def _hurwitz_zeta(s: Value, q: Value) -> Value:
    # SciPy adds a term for each whole number from q up to zero, which could take hours.
    if not np.count_nonzero(is_far := (q < -1e4)):
        return special.zeta(s, q)
    is_far = is_far & (q > -np.inf) & (s % 1 == 0)
    far = np.where(is_far, q, -0.5)
    part = far - np.floor(far)
    tail = special.zeta(s, 1 - part) - special.zeta(s, 1 - far)
    near = special.zeta(s, np.where(is_far, part, q))
    return np.where(is_far, near + (1 - 2 * (s % 2)) * tail, near).astype(near.dtype)[()]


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


# From values at these nodes, the coefficients of their polynomial's mean between 0 and a point.
_NODES = -1, -0.5, 0, 0.5, 1
_WEIGHTS = (np.linalg.inv(np.vander(_NODES, increasing=True)).T / np.arange(1, 6)).T.tolist()


def _step(order: int, x: Value, h: Value) -> Value:
    """Over a short step the two polygammas would cancel, so the next one is integrated."""
    longest = 3e-3 * to_pole(x)
    is_short = abs(h) < longest

    def by_interpolation() -> Value:
        slopes = [polygamma(order + 1, x + node * longest) for node in _NODES]
        terms = [sum(map(operator.mul, weights, slopes)) for weights in _WEIGHTS]
        return h * polynomial(h * (1 / longest), terms)

    def by_gauss() -> Value:
        # SciPy is slow at this function, except for huge arguments.
        middle, reach = where(is_short, x + h / 2, 1e30), h / math.sqrt(12)
        return h / 2 * (polygamma(order + 1, middle - reach) + polygamma(order + 1, middle + reach))

    # One polynomial serves all the steps that start from the same point.
    integral = by_interpolation if x.size < h.size else by_gauss
    return either(is_short, integral, lambda: polygamma(order, x + h) - polygamma(order, x))


@cache
def polygamma_step(order: int, *, is_positive: bool = False) -> Composite:
    """The function `polygamma(order, x + h) - polygamma(order, x)` of `(x, h)`.

    A whole step from one pole to another is finite, as its reflection shows. If `x` `is_positive`
    that test is saved.
    """

    def polygamma_difference(x: Value, h: Value) -> Value:
        if is_positive:
            return _step(order, x, h)
        is_reflected = (x < 0.5) & (x + h < 0.5) & (h == np.rint(h))
        step = _step(order, where(is_reflected, 1 - x, x), where(is_reflected, -h, h))
        return where(is_reflected, -step, step) if order % 2 else step

    def partials(x: Value, h: Value, out: Value) -> Value:
        higher = polygamma_step(order + 1, is_positive=is_positive)
        return lambda: higher(x, h), lambda: polygamma(order + 1, x + h)

    return Composite(polygamma_difference, partials)
