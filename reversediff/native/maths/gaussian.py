"""The error function, and the distribution function of the normal."""

import math

from reversediff.native.ir.expressions import Expr
from reversediff.native.maths.arithmetic import clamped, exact_product, fma, polynomial
from reversediff.native.maths.exponentials import exp, log

# (1 + 2 x) erfcx(x) in powers of (x - 4) / (x + 4), as Shepherd and Laframboise (1981) suggest.
# This is `mpmath.chebyfit` with 24 terms on [-1, 1], which is within 5e-17 for all x ≥ 0.
_SCALED_TAIL = (
    *(1.2329951186255526, -0.1396211168405625, 0.015379652102610162, 0.0680970542546862),
    *(-0.10103906603585294, 0.09373283499865172, -0.06633036582050367, 0.0371675155318432),
    *(-0.01619773397992426, 0.005031970032548695, -0.0007577737141838885),
    *(-0.00019925700412184815, 0.0001506231178516207, -2.439811794207995e-05),
    *(-1.1225140354449658e-05, 5.707239573693257e-06, 2.980596055322769e-07),
    *(-8.218020654813044e-07, 7.111912428010423e-08, 1.0683442926744586e-07),
    *(-1.6357383982124768e-08, -1.2544825403855518e-08, 1.5712153638319064e-09),
    9.655408225482863e-10,
)


def _scaled_tail(size: Expr) -> Expr:
    """e**(size**2) erfc(size), where `size` is not negative."""
    t = size.like(1) - size.like(8) / size.apply("add", 4)
    return polynomial(t, _SCALED_TAIL) * 0.5 / size.apply("add", 0.5)


def _exp_of_square(x: Expr, factor: float) -> Expr:
    """e**(factor x**2) for a power of two as the factor, with nothing lost in squaring."""
    x = clamped(x, -40, 40)
    return exp(*exact_product(x * factor, x))


def erfc(x: Expr) -> Expr:
    tail = _scaled_tail(abs(x)) * _exp_of_square(x, -1)
    return x.eq(0).select(1, (x < 0).select(x.like(2) - tail, tail))


def erf(x: Expr) -> Expr:
    scale = 2 / math.sqrt(math.pi)
    series = [scale * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(16)]
    far = x.like(1) - _scaled_tail(abs(x)) * _exp_of_square(x, -1)
    return (abs(x) < 0.75).select(x * polynomial(x * x, series), far.apply("copysign", x))


def erfcx(x: Expr) -> Expr:
    tail = _scaled_tail(abs(x))
    return (x < 0).select(fma(_exp_of_square(x, 1), 2, -tail), tail)


def _normal_tail(x: Expr) -> tuple[Expr, Expr]:
    """The probability of lying beyond |x| on one side: times e**(x**2 / 2), and as it is."""
    scaled = _scaled_tail(abs(x) * math.sqrt(0.5)) * 0.5
    return scaled, scaled * _exp_of_square(x, -0.5)


def ndtr(x: Expr) -> Expr:
    _, tail = _normal_tail(x)
    return x.eq(0).select(0.5, (x < 0).select(tail, x.like(1) - tail))


def log_ndtr(x: Expr) -> Expr:
    scaled, tail = _normal_tail(x)
    rest = x.like(1).apply("sub", tail)
    # One logarithm serves both sides. On the right, what `rest` lost to rounding is put back.
    right = (x.like(1) - rest).apply("sub", tail) / rest
    return log((x < 0).select(scaled, rest)) + (x < 0).select((x * -0.5) * x, right)
