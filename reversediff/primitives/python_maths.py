"""The functions that `math` does not leave to the C library, in steps that round as Python's do.

Only their values matter. They stand in where a branch or an index turns on the last bit. An arm
that is not selected stays clear of its poles, or the function would be taken to be at one.
"""

import math

import numpy as np

from reversediff.primitives.composite import Composite, nonzero, polynomial
from reversediff.primitives.core import FLOAT, INDEX, Rule, Value
from reversediff.primitives.elementwise import Elementwise, where
from reversediff.primitives.libm import in_c, in_doubles, of_first, on_each
from reversediff.primitives.movement import gather

# Lanczos's approximation with 13 terms, as a ratio of polynomials. The constant terms come first.
_G = 6.024680040776729583740234375
_ABOVE = (
    *(23531376880.410759688572007, 42919803642.649098768957899, 35711959237.355668049440185),
    *(17921034426.037209699919755, 6039542586.3520280050642916, 1439720407.3117216736632230),
    *(248874557.86205415651146038, 31426415.585400194380614231, 2876370.6289353724412254090),
    *(186056.26539522349504029498, 8071.6720023658162106380029, 210.82427775157934587250973),
    2.5066282746310002701649081,
)
_BELOW = tuple(np.poly(-np.arange(12.0))[::-1].tolist())

# Those that a float holds exactly.
_FACTORIALS = np.array([float(math.factorial(n)) for n in range(23)])

# Below this, the gamma function is a reciprocal.
_TINY = 1e-20


def _lanczos(x: Value) -> Value:
    """A large argument goes by powers of its reciprocal."""
    large = where(is_small := x < 5, 5, x)

    def falling(coefficients: tuple[float, ...]) -> Value:
        total = FLOAT.type(0)
        for coefficient in coefficients:
            total = total / large + coefficient
        return total

    above, below = (where(is_small, polynomial(x, c), falling(c)) for c in (_ABOVE, _BELOW))
    return above / below


def _sine_of_turns(size: Value) -> Value:
    """`sin(pi * size)`, from the nearest multiple of a half. It is 1 in place of 0."""
    rest = size - 2 * np.floor(size / 2)
    halves = np.floor(2 * rest + 0.5)
    angle = math.pi * where(halves == 2, 1 - rest, rest - halves / 2)
    cosine = in_c(np.cos, angle)
    sine = nonzero(in_c(np.sin, angle))
    return where(halves == 1, cosine, where(halves == 3, -cosine, sine))


def _at_special_points(x: Value, rough: Value, found: Value) -> Value:
    """Poles, overflows and NaN are as SciPy has them."""
    return where(np.isfinite(rough) & np.isfinite(x), found, rough)


def gamma(rough: Value, x: Value) -> Value:
    size = where(is_tiny := abs(x) < _TINY, 1, abs(x))
    base = size + (shift := _G - 0.5)
    # What that sum has rounded away changes the result by this share.
    share = where(size > shift, (base - size) - shift, (base - shift) - size) * _G / base
    series, growth = _lanczos(size), in_c(np.exp, base)
    # A power that would overflow is taken in two halves.
    is_halved = size >= 140
    power = in_c(np.power, base, where(is_halved, size / 2 - 0.25, size - 0.5))
    again = where(is_halved, power, 1)
    right, left = series / growth, -math.pi / _sine_of_turns(size) / size * growth / series
    found = where(
        x < 0, (left - share * left) / power / again, (right + share * right) * power * again
    )
    is_listed = (x == np.floor(x)) & (x >= 1) & (x <= len(_FACTORIALS))
    listed = gather(_FACTORIALS, where(is_listed, x - 1, 0).astype(INDEX))
    return _at_special_points(
        x, rough, where(is_listed, listed, where(is_tiny, 1 / nonzero(x), found))
    )


def lgamma(rough: Value, x: Value) -> Value:
    size = nonzero(abs(x))
    log_size = in_c(np.log, size)
    right = in_c(np.log, _lanczos(size)) - _G + (size - 0.5) * (in_c(np.log, size + _G - 0.5) - 1)
    left = math.log(math.pi) - in_c(np.log, abs(_sine_of_turns(size))) - log_size - right
    found = where(size < _TINY, -log_size, where(x < 0, left, right))
    return _at_special_points(x, rough, where((x == 1) | (x == 2), 0, found))


def hypot(rough: Value, *parts: Value) -> Value:
    """One step of Newton's method, whose residual has twice the precision, rounds correctly.

    So does Python, except midway between two floats, where its own versions differ.
    """
    # Scaled so, no square or its error leaves the range.
    scale = where(rough > 2.0**400, 2.0**-600, where(rough < 2.0**-400, 2.0**600, FLOAT.type(1)))
    guess = rough * scale
    total, errors = (-x for x in _exact_square(guess))
    for part in parts:
        square, error = _exact_square(part * scale)
        new = total + square
        taken = new - total
        total, errors = new, errors + error + ((total - (new - taken)) + (square - taken))
    is_ordinary = (guess > 0) & (guess < np.inf)
    step = (total + errors) / where(is_ordinary, 2 * guess, 1)
    return where(is_ordinary, (guess + step) / scale, rough)


def _exact_square(x: Value) -> tuple[Value, Value]:
    """The rounded square and its error, by Dekker's split into halves of 26 bits."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    low, square = x - high, x * x
    return square, ((high * high - square) + 2 * high * low) + low * low


class Asked(Elementwise):
    """A marker, which says that its first operand stands for Python's function of the others.

    Attributes:
        bits: Gives Python's result from the same operands, with no derivative.
    """

    is_marker = True

    def __init__(self, formula: Rule) -> None:
        super().__init__(self._evaluate, of_first, resolve=in_doubles, builtin=False)
        self.name, self.bits = f"math_{formula.__name__}", Composite(formula, None)
        self._function = getattr(math, formula.__name__)

    def _of_numbers(self, rough: float, *operands: float) -> float:
        try:
            return float(self._function(*operands))
        except (ValueError, OverflowError):
            return rough

    def _evaluate(self, *operands: Value) -> Value:
        return on_each(self._of_numbers, operands)


as_gamma, as_lgamma, as_hypot = map(Asked, (gamma, lgamma, hypot))
