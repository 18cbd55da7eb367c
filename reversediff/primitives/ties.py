"""Where NumPy's functions pass from one smooth piece to another.

A step can hide a first derivative. A kink cannot, since its convention is the mean of its two
slopes, and kinks that cancel do so in the mean as well. It can hide a second derivative.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from reversediff.primitives import ufuncs  # noqa: F401  (declares the primitives used here)
from reversediff.primitives.core import BOOL, PRIMITIVES, DType, Shape, Tie, Traced, Value, is_float
from reversediff.primitives.elementwise import where
from reversediff.primitives.linalg.basic import det_sign
from reversediff.primitives.reductions import keep_axes, reduce_sum

# Compared with an exact zero, a number this small is a tolerance: `if abs(p) < 1e-9`.
_TOLERANCE = 2e-5

# The order of a tie that misleads only along with another.
NEVER = 3


def _declare(tie: Tie, *names: str) -> None:
    for name in names:
        PRIMITIVES[name].tie = tie


def _are_equal(x: Value, y: Value, out: Value) -> Value:
    return x == y


def _is_zero(x: Value, *rest: Value) -> Value:
    return x == 0


def _result(*values: Value, **params: Any) -> Value:
    return values[-1]


def _constant(choice: Value, *operands: Value, **params: Any) -> Value:
    return choice


def _is_within_tolerance(moving: Sequence[bool], x: Value, y: Value) -> Value:
    if all(moving):
        # The tolerance is a relative one: `abs(a - b) < 1e-9 * a`.
        return ((x == 0) != (y == 0)) & (abs(x + y) < _TOLERANCE)
    value, bound = (x, y) if moving[0] else (y, x)
    if not (is_float(value) and is_float(bound)):
        return np.False_
    # It may be spelt beside 1, as in `cosine > 1 - 1e-9`.
    whole = np.rint(np.minimum(np.maximum(bound, -1), 1))
    is_small = (bound != whole) & (abs(bound - whole) < _TOLERANCE)
    if not isinstance(bound, Traced) and not is_small.any():
        return np.False_
    return (abs(value - whole) <= 4 * np.finfo(value.dtype).eps * abs(whole)) & is_small


def _has_zero(*values: Value) -> Value:
    return reduce(np.logical_or, [x == 0 for x in values if is_float(x)])


def _is_false(x: Value, out: Value, *, dtype: DType) -> Value:
    return ~out if dtype == BOOL else np.False_


_declare(Tie(1, _are_equal, _result, _constant), "equal", "not_equal")
_declare(
    Tie(1, _are_equal, _result, _constant, _is_within_tolerance),
    *("less", "less_equal", "greater", "greater_equal"),
)
_declare(
    Tie(1, _has_zero, _result, _constant),
    *("logical_and", "logical_or", "logical_xor", "logical_not"),
)
_declare(
    Tie(
        1,
        _is_false,
        _result,
        lambda choice, x, *, dtype: choice if dtype == BOOL else x.astype(dtype),
    ),
    "convert",
)
_declare(Tie(1, _is_zero, _result, _constant), "sign", "signbit")
# Elsewhere these mostly find missing data, and a masked 0 / 0 is put right as a pole.
_declare(Tie(1, _result, _result, _constant, needs_branch=True), "isnan", "isinf")
_declare(Tie(1, lambda x, out: ~out, _result, _constant, needs_branch=True), "isfinite")
_declare(Tie(1, np.equal, _result, _constant), "ceil")
det_sign.tie = Tie(1, lambda a, out: out == 0, _result, _constant)
_declare(Tie(NEVER, np.equal, _result, _constant), "floor", "trunc")


def _sign(x: Value, *rest: Value) -> Value:
    return np.sign(x)


def _step(sign: Value, x: Value, at_zero: Value) -> Value:
    return where(sign == 0, at_zero, (1 + sign) / 2)


def _signed(sign: Value, x: Value, *rest: Value) -> Value:
    return sign * x


def _change_of_sign(x: Value, y: Value, out: Value) -> Value:
    return np.sign(x) * np.sign(out)


_declare(Tie(1, _is_zero, _sign, _step), "heaviside")
_declare(Tie(1, _has_zero, _change_of_sign, _signed), "copysign")
_declare(Tie(2, _is_zero, _sign, _signed), "absolute")


def _winner(x: Value, y: Value, out: Value) -> Value:
    return where(x == y, 0, where((x == out) | (np.isnan(x) & np.isnan(out)), 1, -1))


def _won(winner: Value, x: Value, y: Value) -> Value:
    return where(winner > 0, x, where(winner < 0, y, x / 2 + y / 2))


_declare(Tie(2, _are_equal, _winner, _won), "maximum", "minimum", "fmax", "fmin")


def _winners(x: Value, out: Value, *, axes: Shape) -> Value:
    return x == keep_axes(out, x.shape, axes)


def _joint_winners(x: Value, out: Value, *, axes: Shape) -> Value:
    winners = _winners(x, out, axes=axes)
    return winners & keep_axes(reduce_sum(winners.astype(x.dtype), axes=axes) > 1, x.shape, axes)


def _mean_of_winners(winners: Value, x: Value, *, axes: Shape) -> Value:
    count = reduce_sum(winners.astype(x.dtype), axes=axes)
    return reduce_sum(where(winners, x, 0), axes=axes) / count


_declare(Tie(2, _joint_winners, _winners, _mean_of_winners), "max", "min")


def _is_origin(*values: Value) -> Value:
    return values[-1] == 0


def _root(is_origin: Value, x: Value) -> Value:
    return where(is_origin, 0, np.sqrt(x))


_declare(Tie(2, _is_origin, None, _root), "sqrt")
_declare(Tie(2, _is_origin, None, lambda is_origin, x, y: _root(is_origin, x * x + y * y)), "hypot")
