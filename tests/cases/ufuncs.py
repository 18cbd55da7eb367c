"""NumPy's ufuncs."""

import numpy as np

from tests.cases import Case, positive, real, uniform, unit

ANYWHERE = "negative square absolute exp exp2 expm1 sin cos arctan sinh cosh tanh arcsinh"
ABOVE_ZERO = "reciprocal sqrt cbrt log log2 log10 log1p"
INSIDE_UNIT = "tan arcsin arccos arctanh"
PAIRS = "add subtract multiply hypot copysign maximum minimum fmax fmin logaddexp logaddexp2"
POSITIVE_PAIRS = "divide power arctan2 nextafter"
STEPS = "floor ceil trunc rint sign signbit isnan isinf isfinite spacing logical_not"
COMPARISONS = "less less_equal greater greater_equal equal not_equal heaviside"
LOGIC = "logical_and logical_or logical_xor"
INTEGER_PAIRS = "bitwise_and bitwise_or bitwise_xor left_shift right_shift gcd lcm"


def rows(names, wrap, *draws):
    return {name: Case(wrap(getattr(np, name)), *draws) for name in names.split()}


def itself(ufunc):
    return ufunc


def as_factor(ufunc):
    """A ufunc with no slope still has to be replayed, which its product with x shows."""
    return lambda x, *rest: x * ufunc(x, *rest)


def on_signs(ufunc):
    return lambda x, y: x * ufunc(x > 0, y > 0)


def on_integers(ufunc):
    return lambda x, y: x * ufunc((3 * x).astype(int), (2 * y).astype(int))


CASES = {
    **rows(ANYWHERE, itself, real(5)),
    **rows(ABOVE_ZERO, itself, positive(5)),
    **rows(INSIDE_UNIT, itself, unit(5)),
    **rows(PAIRS, itself, real(2, 1), real(3)),
    **rows(POSITIVE_PAIRS, itself, positive(2, 1), positive(3)),
    **rows(STEPS, as_factor, real(5)),
    **rows(COMPARISONS, as_factor, real(4), real(4)),
    **rows(LOGIC, on_signs, real(4), real(4)),
    **rows(INTEGER_PAIRS, on_integers, positive(3), positive(3)),
    **rows("remainder fmod", itself, uniform(-5, 5, 4), positive(4)),
    **rows("floor_divide", as_factor, uniform(-5, 5, 4), positive(4)),
    "invert": Case(lambda x: x * ~(x > 0), real(4)),
    "arccosh": Case(np.arccosh, uniform(1.5, 3, 4)),
    "logaddexp far apart": Case(lambda x, y: np.logaddexp(x + 800, y) - 800, real(3), real(3)),
    "whole powers": Case(lambda x: x**3 + x**-2 + x**0 + x**7 + 2**x, positive(3)),
    "half powers": Case(lambda x: x**0.5 + x**1.5 + x**-2.5 + x**0.3, positive(3)),
    "scalar arithmetic": Case(lambda a, b: (1 - a) * -b / (a**2 + 2) + 3 / b, real(), positive()),
    "where": Case(lambda x, y: np.where(x > 0, x * y, np.sin(y)), real(2, 3), real(3)),
}
