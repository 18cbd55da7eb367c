"""Comparing derivatives with finite differences."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from reversediff.api.one_call import gradient, jvp
from reversediff.engine.calls import Call, Function, array_result
from reversediff.primitives.core import Value
from reversediff.recording.interception.callees import intercepted
from reversediff.recording.structures.trees import Leaf

_STEP = 1e-4
_TOLERANCE = 1e-6
_ROUNDING = 16 * np.finfo(float).eps

# A scalar function of the arrays in `x`.
Scalar = Callable[..., Value]


def check_gradient(f: Function, x: Any, args: Any = (), *, order: int = 1) -> None:
    """Compare the derivatives of `f(x, *args)` with central differences, in float64.

    Every entry of the gradient is checked, then forward mode in one direction. An array result
    is first summed with fixed random weights. Each higher order checks the gradient of the one
    before it, taken along that direction.

    Raises:
        AssertionError: Naming the entry that disagrees most.
    """
    if not isinstance(order, int) or order < 1:
        raise ValueError(f"expected order to be an int of at least 1, got {order!r}")
    call, rng = Call(x, args), np.random.default_rng(0)
    point = [np.array(leaf, float)[()] for leaf in call.leaves]
    direction = [rng.uniform(0.5, 1.5, leaf.shape) for leaf in point]
    shape = array_result(call.invoke(f, [leaf.copy() for leaf in point]))[0].shape
    weights = rng.uniform(0.5, 1.5, shape) if shape else 1.0

    def weighted(*leaves: Value) -> Value:
        return np.sum(weights * array_result(call.invoke(intercepted(f), leaves))[0])

    scalar: Scalar = weighted
    for level in range(1, order + 1):
        what = "gradient" if level == 1 else f"derivative of order {level}"
        slopes = gradient(scalar, tuple(point))
        _check_entries(scalar, point, slopes, what, _names(call))
        if level == 1:
            _check_forward_mode(scalar, point, slopes, direction)
        scalar = partial(_along, scalar, direction)


def _along(scalar: Scalar, direction: Sequence[Value], *leaves: Value) -> Value:
    slopes = gradient(scalar, leaves)
    return sum(np.sum(slope * step) for slope, step in zip(slopes, direction, strict=True))


def _names(call: Call) -> list[str]:
    """How the user would reach each array in `x`."""
    return [path for path, part in call.structure.walk("x") if type(part) is Leaf]


def _difference(at: Callable[[float], Value], x: float) -> tuple[float, float]:
    """The slope of `at` at `x`, and a bound on its error."""
    estimates = []
    for size in {max(abs(x), 1.0), abs(x) or 1.0}:
        step = _STEP * size
        far_left, left, right, far_right = (at(x + k * step) for k in (-2, -1, 1, 2))
        narrow, wide = (right - left) / (2 * step), (far_right - far_left) / (4 * step)
        error = abs(narrow - wide) + _ROUNDING * max(abs(left), abs(right)) / step
        estimates.append(((4 * narrow - wide) / 3, error if np.isfinite(error) else np.inf))
    return min(estimates, key=lambda estimate: estimate[1])


def _check_entries(
    scalar: Scalar, point: Sequence[Value], slopes: Sequence[Value], what: str, names: list[str]
) -> None:
    def moved(leaf: int, index: tuple[int, ...], value: float) -> Value:
        copies = [np.array(x) for x in point]
        copies[leaf][index] = value
        return scalar(*(x[()] for x in copies))

    with np.errstate(all="ignore"):
        rows = [
            (leaf, index, slopes[leaf][index], *_difference(partial(moved, leaf, index), x[index]))
            for leaf, x in enumerate(point)
            for index in np.ndindex(x.shape)
        ]
        if not rows:
            return
        found, expected, errors = np.array([row[2:] for row in rows]).T
        # A solver inside `f` leaves noise that the small entries must be allowed too.
        typical = np.max(abs(expected), where=np.isfinite(expected), initial=0)
        allowed = _TOLERANCE * (abs(expected) + 0.01 * typical) + errors
        excess = np.where(found == expected, 0, abs(found - expected) / allowed)
    excess[np.isnan(excess) | np.isinf(errors)] = np.inf
    if (wrong := np.count_nonzero(excess > 1)) == 0:
        return
    gaps = np.where(excess > 1, np.nan_to_num(abs(found - expected), nan=np.inf), -1)
    leaf, index, slope, estimate, _ = rows[int(np.argmax(gaps))]
    entry = names[leaf] + (f"[{', '.join(map(str, index))}]" if index else "")
    raise AssertionError(
        f"The {what} at {entry} is {slope:.10g}, but finite differences give {estimate:.10g}. "
        f"That is the worst of the {wrong} wrong entries, out of {len(rows)}."
    )


def _check_forward_mode(
    scalar: Scalar, point: Sequence[Value], slopes: Sequence[Value], direction: Sequence[Value]
) -> None:
    terms = np.concatenate([np.ravel(s * d) for s, d in zip(slopes, direction, strict=True)])
    tangent = jvp(scalar, tuple(point), tuple(direction))[1]
    if not abs(tangent - terms.sum()) <= _TOLERANCE * abs(terms).sum() + _ROUNDING:
        raise AssertionError(
            f"The gradient is right, but forward mode gives {tangent:.10g} in a direction where "
            f"it gives {terms.sum():.10g}. Look at the jvp rules."
        )
