"""Faddeeva's function and its derivatives, as `primitives/special/faddeeva.py` defines them.

`w(z)` is the integral of `i / pi * exp(-t**2) / (z - t)`. The trapezoid rule gives it to rounding
once the pole's residue is allowed for (Matta and Reichel, 1971). Of two grids, the one that keeps
further from the pole is used (Al Azah and Chandler-Wilde, 2021). Both the sum and the residue are
differentiated as they stand, so the orders share most of their work.
"""

import math
from collections import Counter
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

from reversediff.native.ir.expressions import Expr, combined
from reversediff.native.maths.arithmetic import clamped
from reversediff.native.maths.exponentials import exp
from reversediff.native.maths.trigonometry import cos, sin

_STEP, _NODES = 0.5, 14
_TURN = 2 * math.pi / _STEP


@dataclass(frozen=True)
class _Complex:
    real: Expr
    imag: Expr

    def __add__(self, other: "_Complex") -> "_Complex":
        return _Complex(self.real + other.real, self.imag + other.imag)

    def __mul__(self, other: "_Complex | Expr | float") -> "_Complex":
        if not isinstance(other, _Complex):
            return _Complex(self.real * other, self.imag * other)
        return _Complex(
            self.real.apply("muladd", other.real, -(self.imag * other.imag)),
            self.real.apply("muladd", other.imag, self.imag * other.real),
        )

    def times_i(self) -> "_Complex":
        return _Complex(-self.imag, self.real)

    def inverse(self) -> "_Complex":
        square = self.real.apply("muladd", self.real, self.imag * self.imag)
        return _Complex(self.real, -self.imag) * (square.like(1) / square)


def _polar(size: Expr, angle: Expr) -> _Complex:
    return _Complex(cos(angle), sin(angle)) * size


def _sum_over_nodes(order: int, z: _Complex, width: Expr, is_whole: Expr) -> _Complex:
    """The nodes go in pairs, so this is a derivative of `z * sum(a / (z**2 - t**2))`."""
    square = _Complex((z.real - z.imag) * (z.real + z.imag), z.real * z.imag * 2)
    sums = [_Complex(width.like(0), width.like(0))] * (order + 1)
    for k in reversed(range(_NODES)):
        whole, half = (k * _STEP) ** 2, ((k + 0.5) * _STEP) ** 2
        node = is_whole.select(width.like(-whole), -half)
        weight = is_whole.select(width.like(math.exp(-whole) / (1 if k else 2)), math.exp(-half))
        pole = _Complex(node.apply("muladd", width * width, square.real), square.imag).inverse()
        term = pole * weight
        for j in range(order + 1):
            sums[j], term = sums[j] + term, term * pole
    # The coefficient of each `z ** power * sums[j]`.
    terms = Counter({(1, 0): 1})
    for _ in range(order):
        before, terms = terms, Counter()
        for (power, j), coefficient in before.items():
            terms[power + 1, j + 1] -= 2 * (j + 1) * coefficient
            if power:
                terms[power - 1, j] += power * coefficient
    parts = (reduce(_Complex.__mul__, [z] * n, sums[j] * c) for (n, j), c in terms.items())
    return reduce(add, parts).times_i() * (2 * _STEP / math.pi)


def _residue(order: int, z: _Complex, from_whole: Expr, is_whole: Expr) -> _Complex:
    """A derivative of `2 * exp(-z**2) * q`, with `q = 1 / (1 ∓ exp(-2 pi i z / step))`."""
    x, y = z.real, z.imag
    size = exp(y * _TURN)
    wave = _polar(is_whole.select(-size, size), from_whole * -_TURN)
    q = [_Complex(wave.real + 1, wave.imag).inverse()]
    rest = [q[0] * wave]
    gaussian = [_polar(exp((y - x) * (y + x)) * 2, x * y * -2)]
    for n in range(order):
        q.append(_of_product(n, q, rest).times_i() * _TURN)
        rest.append(q[-1] * -1)
        lower = z * gaussian[n]
        gaussian.append((lower + gaussian[n - 1] * n if n else lower) * -2)
    return _of_product(order, gaussian, q)


def _of_product(order: int, first: list[_Complex], second: list[_Complex]) -> _Complex:
    terms = (first[k] * second[order - k] * math.comb(order, k) for k in range(order + 1))
    total: _Complex = reduce(add, terms)
    return total


def _part(order: int, part: str, x: Expr, y: Expr, width: Expr) -> Expr:
    across, up = x / width, y / width
    has_residue = (up < _TURN / 2) & ((across - up) * (across + up) < 745)
    across, up = has_residue.select(across, 0), has_residue.select(up, 0)
    from_whole = across - (across * (1 / _STEP)).apply("rint") * _STEP
    is_whole = abs(from_whole) > _STEP / 4
    residue: Expr = getattr(_residue(order, _Complex(across, up), from_whole, is_whole), part)
    # In units of the largest of the three, no square is out of range.
    size = combined("max", combined("max", abs(x), abs(y)), abs(width))
    unit = x.like(1) / size
    z = _Complex(clamped(x, -1e308, 1e308), clamped(y, -1e308, 1e308)) * unit
    total: Expr = getattr(_sum_over_nodes(order, z, width * unit, is_whole), part)
    for _ in range(order + 1):
        total, residue = total * unit, residue / width
    return size.eq(math.inf).select(0, total) + has_residue.select(residue, 0)


# Second derivatives in the width take the fourth order.
PARTS = {
    f"faddeeva_{part}_{order}": partial(_part, order, part)
    for order in range(5)
    for part in ("real", "imag")
}
