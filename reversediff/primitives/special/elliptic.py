"""Elliptic integrals and Jacobi's amplitude. Importing this loads SciPy.

The usual formulas for their slopes divide by `m`, or by a difference of arguments. So each is
written in Carlson's way instead, as an integral whose derivatives only raise its exponents.
"""

import math
from functools import cache, partial

import numpy as np
from scipy import special

from reversediff.primitives.composite import Composite, either, held
from reversediff.primitives.core import Rule, Value
from reversediff.primitives.elementwise import Elementwise, elementwise, scale, where
from reversediff.primitives.special.incomplete import by_columns
from reversediff.primitives.special.transcendental import result_of


def _raised(exponents: tuple[float, ...], *operands: Value) -> list[Rule]:
    """The partials of `carlson(*exponents)`."""

    def by(k: int) -> Value:
        higher = (b + (j == k) for j, b in enumerate(exponents))
        return -exponents[k] * carlson(*higher)(*operands)

    return [partial(by, k) for k in range(len(exponents))]


def _integrate(exponents: tuple[float, ...], *columns: Value) -> Value:
    """The trapezoid rule in `log(t)`. A pole on the path is passed by, for its principal value."""
    sizes = np.log(np.abs(columns))
    sizes = sizes[np.isfinite(sizes)]
    is_turned = bool(np.any(np.less(columns, 0)))
    step = 0.2 if is_turned else 0.35
    reach = 80 if np.any(np.equal(columns, 0)) else 40
    ends = np.min(sizes, initial=0) - reach, np.max(sizes, initial=0) + 40 / (sum(exponents) - 1)
    logs = step * np.arange(max(ends[0], -740) // step, min(ends[1], 709) // step)
    logs = logs + 0.5j * np.pi if is_turned else logs
    pairs = list(zip(exponents, columns, strict=True))
    terms = np.exp(logs - sum(b * np.log(np.exp(logs) + x) for b, x in pairs))
    total = step * np.sum(terms.real, axis=1, keepdims=True)
    total = np.where(sum(b * (x == 0) for b, x in pairs) >= 1, np.inf, total)
    return np.where(sum((x < 0) * (b % 1) for b, x in pairs) > 0, np.nan, total)


@cache
def carlson(*exponents: float) -> Rule:
    """The integral from 0 up of the product of each `(t + operand) ** -exponent`."""
    if sorted(exponents) == [0.5, 0.5, 1.5]:
        k = exponents.index(1.5)
        return lambda *x: 2 / 3 * special.elliprd(*x[:k], *x[k + 1 :], x[k])
    return by_columns(
        "carlson",
        tuple(int(2 * b) for b in exponents),
        partial(_integrate, exponents),
        lambda *values: _raised(exponents, *values[:-1]),
    )


def _declare(ufunc: np.ufunc, factor: float, *exponents: float) -> None:
    def partials(*values: Value) -> Value:
        return [lambda by=by: factor * by() for by in _raised(exponents, *values[:-1])]

    elementwise(ufunc)(partials)


_declare(special.elliprc, 0.5, 0.5, 1)
_declare(special.elliprf, 0.5, 0.5, 0.5, 0.5)
_declare(special.elliprd, 1.5, 0.5, 0.5, 1.5)
_declare(special.elliprj, 1.5, 0.5, 0.5, 0.5, 1)


@elementwise(special.elliprg)
def elliprg_partials(x: Value, y: Value, z: Value, out: Value) -> Value:
    def by(last: Value, *others: Value) -> Value:
        # Both terms are positive, since the function is a mean over a sphere.
        first, second = (scale(a, special.elliprd(last, b, a)) for a, b in (others, others[::-1]))
        is_alone = (held(others[0]) == 0) & (held(others[1]) == 0)
        return where(is_alone, out / (2 * where(is_alone, last, 1)), (first + second) / 12)

    return partial(by, x, y, z), partial(by, y, z, x), partial(by, z, x, y)


@elementwise(special.ellipkm1)
def ellipkm1_partial(p: Value, out: Value) -> Value:
    return special.elliprd(0.0, 1.0, p) / -6


def _radicand(angle: Value, m: Value) -> Value:
    """`1 - m * sin(angle) ** 2`, which keeps its digits as `m` nears 1."""
    return np.square(np.cos(angle)) + (1 - m) * np.square(np.sin(angle))


@cache
def _legendre(n: int, b: float) -> Composite:
    """The integral of `sin ** (2 n) * radicand ** -b`, as a function of its end and `m`."""
    integral = carlson(0.5, b, n + 1 - b)

    def legendre_integral(angle: Value, m: Value) -> Value:
        turns = np.rint(angle / math.pi)
        sine = np.sin(angle) * (1 - 2 * (turns % 2))
        one = np.ones((), m.dtype)[()]
        part = (
            sine ** (2 * n + 1) / 2 * integral(np.square(np.cos(angle)), _radicand(angle, m), one)
        )
        return either(
            turns != 0, lambda: part + turns * integral(0 * one, 1 - m, one), lambda: part
        )

    return Composite(legendre_integral, partial(_legendre_partials, n, b))


def _legendre_partials(n: int, b: float, angle: Value, m: Value, out: Value) -> Value:
    def by_angle() -> Value:
        power = _radicand(angle, m) ** -b
        return np.sin(angle) ** (2 * n) * power if n else power

    return by_angle, lambda: b * _legendre(n + 1, b + 1)(angle, m)


elementwise(special.ellipkinc)(partial(_legendre_partials, 0, 0.5))
elementwise(special.ellipeinc)(partial(_legendre_partials, 0, -0.5))


def _amplitude_partials(u: Value, m: Value, out: Value) -> Value:
    root = np.sqrt(_radicand(out, m))
    return root, lambda: -root / 2 * _legendre(1, 1.5)(out, m)


amplitude: Elementwise = result_of(special.ellipj, 3, _amplitude_partials)


def jacobi_functions(u: Value, m: Value) -> tuple[Value, ...]:
    angle = amplitude(u, m)
    return np.sin(angle), np.cos(angle), np.sqrt(_radicand(angle, m)), angle
