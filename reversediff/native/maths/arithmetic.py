"""The floating-point steps that the vector functions are made of."""

from collections.abc import Sequence
from typing import Any

from reversediff.native.ir.expressions import Expr
from reversediff.primitives.core import FLOAT, INDEX

# Adding this rounds to a whole number, which then sits in the low bits of the sum.
_ROUNDER = 1.5 * 2**52


def fma(a: Expr, b: Any, c: Any) -> Expr:
    return a.apply("fma", b, c)


def bits_of(x: Expr) -> Expr:
    return x.apply("bitcast", dtype=INDEX)


def from_bits(bits: Expr) -> Expr:
    return bits.apply("bitcast", dtype=FLOAT)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Estrin's scheme, whose chain of dependent steps is much shorter than Horner's."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [x.apply("muladd", high, low) for low, high in pairs] + terms[len(terms) & ~1 :]
        x = x * x
    return terms[0]


def clamped(x: Expr, low: float, high: float) -> Expr:
    x = (x < low).select(low, x)
    return (x > high).select(high, x)


def nearest_multiple(x: Expr, unit: float) -> tuple[Expr, Expr]:
    """The whole number nearest to `x / unit`: as a float, and in the low bits of an integer."""
    shifted = fma(x, 1 / unit, _ROUNDER)
    return shifted.apply("sub", _ROUNDER), bits_of(shifted)


def exact_sum(large: Expr, small: Expr) -> tuple[Expr, Expr]:
    """The rounded sum and its error. `large` must be 0, or no less in exponent than `small`."""
    total = large.apply("add", small)
    return total, large.apply("sub", total).apply("add", small)


def exact_product(a: Expr, b: Any) -> tuple[Expr, Expr]:
    """The rounded product and its error."""
    product = a * b
    return product, fma(a, b, -product)


def rescued(quick: Expr, is_hard: Expr, symbol: str | int, *args: Expr) -> Expr:
    """`quick`, except in the rare lanes that are hard. For those, a C function is called."""
    return quick.pool.make("rescue", FLOAT, (is_hard, quick, *args), symbol)
