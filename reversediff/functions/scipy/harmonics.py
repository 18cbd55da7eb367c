"""Associated Legendre functions and spherical harmonics, of whole degree and order."""

import math
from typing import Any

import numpy as np
from scipy import special

from reversediff.functions.arguments import as_doubles, known
from reversediff.functions.complex.values import joined
from reversediff.primitives.complex.pairs import Pair
from reversediff.primitives.composite import held
from reversediff.primitives.core import Array, Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.registry import implements, missing_rule, unsupported
from reversediff.tracked.base import carries_derivative


def _whole(name: str, n: Any, m: Any) -> list[Array]:
    if carries_derivative(n) or carries_derivative(m):
        raise unsupported(name, "the degree and the order have no derivative rule")
    n, m = np.broadcast_arrays(known(n), known(m))
    if np.any(n % 1) or np.any(m % 1) or np.any(n < 0):
        raise unsupported(name, "the degree and the order must be whole, and the degree from 0 up")
    return [n.astype(int), m.astype(int)]


def _over_power_of_sine(n: Array, m: Array, cosine: Value) -> Value:
    """The real factor of a spherical harmonic, less its `sine ** abs(m)`: a polynomial."""
    order = abs(m)
    steps = np.arange(1, np.max(order, initial=0) + 1)
    first = np.sqrt(np.cumprod(np.append(1 / (4 * math.pi), 1 + 0.5 / steps)))[order]
    first = np.where(order > n, 0, np.where(m > 0, (-1.0) ** order, 1) * first)
    before: Value = 0
    current = np.broadcast_to(first, np.broadcast_shapes(first.shape, cosine.shape))
    for step in range(1, np.max(n - order, initial=0) + 1):
        k = order + step
        own = np.sqrt((4 * k * k - 1) / (k * k - m * m))
        lower = own * np.sqrt(((k - 1) ** 2 - m * m) / abs(4 * (k - 1) ** 2 - 1))
        # Each element stops at its own degree.
        is_done = k > n
        factor = np.where(is_done, 0, own) * cosine + is_done
        before, current = current, factor * current - np.where(is_done, 0, lower) * before
    return current


@implements(special.lpmv)
def lpmv(m: Any, v: Any, x: Any) -> Value:
    (n, m), x = _whole("lpmv", v, m), as_doubles(x)
    if np.any(abs(held(x)) > 1) or np.any(abs(m) > n):
        raise unsupported("lpmv", "a point beyond 1, or an order beyond the degree")
    size = np.sqrt(4 * math.pi / (2 * n + 1) * special.poch(n - m + 1, 2 * m))
    return size * _over_power_of_sine(n, m, x) * ((1 - x) * (1 + x)) ** (abs(m) / 2)


def spherical_legendre(n: Any, m: Any, theta: Any) -> Value:
    (n, m), theta = _whole("A spherical harmonic", n, m), as_doubles(theta)
    # SciPy takes the size of the sine. At a pole the slope is the one from inside.
    sine = np.sin(theta)
    sine = where(held(sine) < 0, -sine, sine)
    return _over_power_of_sine(n, m, np.cos(theta)) * sine ** abs(m).astype(float)


def spherical_harmonic(n: Any, m: Any, theta: Any, phi: Any) -> Value:
    size, angle = spherical_legendre(n, m, theta), known(m) * as_doubles(phi)
    return joined(Pair(size * np.cos(angle), size * np.sin(angle)))


# From SciPy 1.15 these are objects of one class.
_BY_NAME = {
    "legendre_p": lambda n, z: np.expand_dims(special.eval_legendre(n, z), 0),
    "sph_legendre_p": lambda *args: np.expand_dims(spherical_legendre(*args), 0),
    "sph_harm_y": spherical_harmonic,
}


def _call(self: Any, *args: Any, diff_n: int = 0) -> Value:
    name = next(name for name, value in vars(special).items() if value is self)
    if name not in _BY_NAME or diff_n:
        raise missing_rule(f"scipy.special.{name}" + (" with diff_n" if diff_n else ""))
    rule: Any = _BY_NAME[name]
    return rule(*args)


if hasattr(special, "sph_harm_y"):
    implements(type(special.sph_harm_y).__call__)(_call)
