"""The floating-point steps that the vector functions are made of."""

from collections.abc import Sequence
from functools import reduce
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


def unfused(a: Expr, b: Expr, c: Expr) -> Expr:
    """`a * b + c` with about one rounding, for a processor that cannot fuse them.

    The C library does this a hundred times more slowly. Here the errors of the product (Dekker)
    and of the sum (Knuth) are found exactly, and added last. With two digits for 26 bits:

        1.234 * 5.678 - 7    a = 1.2 + 0.034, b = 5.7 - 0.022, and their product rounds to 7.007
        its error            (1.2 * 5.7 - 7.007) - 1.2 * 0.022 + 0.034 * 5.7 - 0.034 * 0.022
        result               (7.007 - 7) - 0.000348 = 0.006652
    """

    def total(*terms: Expr) -> Expr:
        return reduce(lambda x, y: x.apply("add", y), terms)

    def halves(x: Expr) -> tuple[Expr, Expr]:
        high = from_bits((bits_of(x) + 2**26) & -(2**27))
        return high, total(x, -high)

    product, (a_high, a_low), (b_high, b_low) = a * b, halves(a), halves(b)
    product_error = total(-product, a_high * b_high, a_high * b_low, a_low * b_high, a_low * b_low)
    rough = total(product, c)
    from_c = total(rough, -product)
    sum_error = total(total(product, -total(rough, -from_c)), total(c, -from_c))
    error = total(sum_error, product_error)
    # An infinite term makes the error NaN, and adding a zero one would lose the sign of -0.
    return (abs(error) > 0).select(total(rough, error), rough)


def rescued(quick: Expr, is_hard: Expr, symbol: str | int, *args: Expr) -> Expr:
    """`quick`, except in the rare lanes that are hard. For those, a C function is called."""
    return quick.pool.make("rescue", FLOAT, (is_hard, quick, *args), symbol)
