"""The logarithm of the gamma function, and its first two derivatives. These load SciPy."""

import math

import numpy as np

from reversediff.loading import load_whole
from reversediff.native.ir.expressions import Expr
from reversediff.native.maths.arithmetic import fma, polynomial, rescued
from reversediff.native.maths.exponentials import is_positive_normal, log_of_normal
from reversediff.native.maths.trigonometry import sin
from reversediff.native.symbols import special_function

# B(2), B(4) and so on. From `_ASYMPTOTIC` up, the series in them are good to the last bit.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)
_ASYMPTOTIC = 9

_ROOT_OF_PSI = 1.4616321449683623


def _or_scipy(quick: Expr, is_easy: Expr, name: str, x: Expr) -> Expr:
    address = special_function(name, 1)
    assert address is not None, "a function is lowered only if SciPy exports it"
    return rescued(quick, ~is_easy, address, x)


def gammaln(x: Expr) -> Expr:
    return _or_scipy(gammaln_of_normal(x), is_positive_normal(x), "gammaln", x)


def gammaln_of_normal(x: Expr) -> Expr:
    zetac = load_whole("scipy.special").zetac
    # A small argument is stepped to within a half of 2, where the Taylor series is quick.
    whole = x.apply("rint")
    t = x - whole
    series = [1 - np.euler_gamma, *((-1) ** k * zetac(k) / k for k in range(2, 27))]
    steps_down = x.like(1)
    for k in range(2, _ASYMPTOTIC):
        steps_down = steps_down * (whole > k).select(t + k, 1)
    steps = (whole < 2).select((whole < 1).select(fma(x, x, x), x), steps_down)
    is_large = x >= _ASYMPTOTIC
    logarithm = log_of_normal(is_large.select(x, steps))
    near = fma(t, polynomial(t, series), (whole < 2).select(-logarithm, logarithm))

    r = x.like(1) / x
    terms = [b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1)]
    tail = fma(r, polynomial(r * r, terms), (math.log(2 * math.pi) - 1) / 2)
    return is_large.select(fma(x - 0.5, logarithm - 1, tail), near)


def _stepped_up(x: Expr, exponent: int) -> tuple[Expr, Expr]:
    """A positive x moved up to the asymptotic range, and the sum of 1 / x**exponent on the way."""
    # Adding the terms as fractions takes one division in all.
    above, below = x.like(0), x.like(1)
    for k in reversed(range(_ASYMPTOTIC)):
        term = x + k if exponent == 1 else (x + k) * (x + k)
        above, below = fma(above, term, below), below * term
    is_large = x >= _ASYMPTOTIC
    return is_large.select(x, x + _ASYMPTOTIC), is_large.select(0, above / below)


def psi(x: Expr) -> Expr:
    # Near the root, the series would keep too few digits.
    is_easy = is_positive_normal(x) & (abs(x - _ROOT_OF_PSI) > 0.01)
    return _or_scipy(psi_of_positive(x), is_easy, "psi", x)


def psi_of_positive(x: Expr) -> Expr:
    far, passed = _stepped_up(x, 1)
    r = x.like(1) / far
    series = polynomial(r * r, [b / (2 * n) for n, b in enumerate(_BERNOULLI, 1)])
    return log_of_normal(far) - fma(r, fma(r, series, 0.5), passed)


def trigamma(x: Expr) -> Expr:
    is_reflected = x < 0
    far, passed = _stepped_up(is_reflected.select(-x + 1, x), 2)
    r = x.like(1) / far
    value = passed + fma(r * r, fma(r, polynomial(r * r, _BERNOULLI), 0.5), r)
    root = x.like(math.pi) / sin((x - x.apply("rint")) * math.pi)
    # At minus infinity the sine is NaN, and SciPy gives infinity as at the other poles.
    reflected = (x > -math.inf).select(fma(root, root, -value), -x)
    return is_reflected.select(reflected, value)
