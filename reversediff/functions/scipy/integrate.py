"""The rules of `scipy.integrate` for sampled values."""

from typing import Any

import numpy as np
from scipy import integrate

from reversediff.functions.arguments import inexact
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.registry import implements


def _samples(y: Any, x: Any, dx: Any, axis: int) -> tuple[Value, Value]:
    """The values and the widths of the intervals between them, both along the last axis."""
    y = np.moveaxis(inexact(y), axis, -1)
    if x is None:
        return y, np.broadcast_to(np.full(1, 1, y.dtype) * dx, max(y.shape[-1] - 1, 0))
    x = inexact(x)
    x = x if x.ndim == 1 else np.moveaxis(x, axis, -1)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError("If given, length of x along axis must be the same as y.")
    return y, x[..., 1:] - x[..., :-1]


def _trapezoids(y: Value, widths: Value) -> Value:
    return widths * (y[..., 1:] + y[..., :-1]) / 2


@implements(integrate.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Value:
    return np.sum(_trapezoids(*_samples(y, x, dx, axis)), axis=-1)


@implements(integrate.cumulative_trapezoid)
def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Value:
    if initial not in (None, 0):
        raise ValueError("`initial` must be `None` or `0`.")
    totals = np.cumsum(_trapezoids(*_samples(y, x, dx, axis)), axis=-1)
    if initial is not None:
        totals = np.concatenate([np.zeros((*totals.shape[:-1], 1), totals.dtype), totals], axis=-1)
    return np.moveaxis(totals, -1, axis)


@np.errstate(all="ignore")
def _ratio(a: Value, b: Value) -> Value:
    # SciPy drops the terms that an interval of no width would make infinite.
    return where(b == 0, 0, a / b)


@implements(integrate.simpson)
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Value:
    y, widths = _samples(y, x, dx, axis)
    count = y.shape[-1] - 1
    if count < 2:
        return np.sum(_trapezoids(y, widths), axis=-1)
    end = count - count % 2
    left, right = widths[..., 0:end:2], widths[..., 1:end:2]
    span = left + right
    parabolas = (
        y[..., 0:end:2] * (2 - _ratio(right, left))
        + y[..., 1:end:2] * _ratio(span * span, left * right)
        + y[..., 2 : end + 1 : 2] * (2 - _ratio(left, right))
    )
    total = np.sum(span * parabolas, axis=-1)
    if count % 2:
        # An interval left over lies under the parabola through the last three points.
        left, right = widths[..., -2], widths[..., -1]
        total = total + (
            y[..., -1] * _ratio(right * (2 * right + 3 * left), left + right)
            + y[..., -2] * _ratio(right * (right + 3 * left), left)
            - y[..., -3] * _ratio(right**3, left * (left + right))
        )
    return total / 6
