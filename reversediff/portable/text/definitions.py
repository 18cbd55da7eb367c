"""The elementary functions that a language may lack, in terms of what all three have."""

import math
from collections.abc import Callable

from reversediff.native.ir.expressions import Expr
from reversediff.native.maths import DEFINITIONS, elementary
from reversediff.native.maths.arithmetic import rescued
from reversediff.native.maths.exponentials import is_positive_normal
from reversediff.native.maths.gamma import gammaln_of_normal, psi_of_positive


def _gammaln(x: Expr) -> Expr:
    """C's `lgamma` sets a global sign, so it is kept for the rare arguments."""
    rare = rescued(gammaln_of_normal(x), ~is_positive_normal(x), "lgamma", x)
    return x.eq(-math.inf).select(x, rare)


def _psi(x: Expr) -> Expr:
    is_reflected, fraction = x < 0, x - x.apply("rint")
    value = psi_of_positive(is_reflected.select(-x + 1, x))
    cotangent = x.like(math.pi) / (fraction * math.pi).apply("call", detail="tan")
    value = is_reflected.select(fraction.eq(0).select(math.nan, value - cotangent), value)
    return x.eq(math.inf).select(x, value)


def _logaddexp(x: Expr, y: Expr) -> Expr:
    small = elementary("exp", x.eq(y).select(0, -abs(x - y)))
    return (x > y).select(x, y) + elementary("log1p", small)


def _expit(x: Expr) -> Expr:
    small = elementary("exp", -abs(x))
    return (x < 0).select(small, 1) / (small + 1)


PORTABLE: dict[str, Callable[..., Expr]] = DEFINITIONS | {
    "expit": _expit,
    "gammaln": _gammaln,
    "logaddexp": _logaddexp,
    "psi": _psi,
}
