"""Adaptive Gauss-Kronrod quadrature of a vector, with QUADPACK's points and estimate of error.

It does not extrapolate, and so declines the singular integrands that need it.
"""

from typing import Any

import numba
import numpy as np

from reversediff.native.executor import Native
from reversediff.primitives.core import Array
from reversediff.solvers.kernels.calling import (
    CALLBACK,
    DECLINED,
    DONE,
    TABLE,
    address_of,
    context_for,
    floats,
    kernel,
    new_frame,
    part,
    pointer,
    run,
    words,
)

_CONTEXT = np.dtype(
    CALLBACK
    + [(name, np.int64) for name in ("size", "limit", "is_derivative")]
    + [(name, np.float64) for name in ("absolute", "relative", "narrowest")]
)


def _rule(added: tuple[float, ...], weights: tuple[float, ...]) -> Array:
    """Rows of points, of Gauss's weights and of Kronrod's.

    Args:
        added: The points that Kronrod adds, from the end of the panel to its middle.
        weights: His for all the points, likewise.
    """
    rule = np.zeros((3, 2 * len(weights) - 1))
    rule[:2, 1::2] = np.polynomial.legendre.leggauss(len(weights) - 1)
    rule[0, ::2], rule[2] = np.unique(np.r_[added, np.negative(added)]), weights + weights[-2::-1]
    return rule


# fmt: off
_FINITE = _rule(
    (0.9956571630258081, 0.9301574913557082, 0.7808177265864169, 0.5627571346686047,
     0.2943928627014602, 0.0),
    (0.011694638867371874, 0.032558162307964725, 0.054755896574351995, 0.07503967481091996,
     0.0931254545836976, 0.10938715880229764, 0.12349197626206584, 0.13470921731147334,
     0.14277593857706009, 0.14773910490133849, 0.1494455540029169),
)
_INFINITE = _rule(
    (0.9914553711208126, 0.8648644233597691, 0.5860872354676911, 0.20778495500789848),
    (0.022935322010529224, 0.06309209262997856, 0.10479001032225019, 0.14065325971552592,
     0.1690047266392679, 0.19035057806478542, 0.20443294007529889, 0.20948214108472782),
)
# fmt: on

_ROUNDING = 50 * np.finfo(float).eps

# Panels close in to this share of the range only at its ends, or at a jump.
_NARROWEST = 1e-5

# What is kept of each panel, for each element.
_SUM, _ERROR, _MAGNITUDE = range(3)


# The last rows of the working array: the callback's result, and its argument.
_VALUE, _POINT, _ROWS = 21, 22, 23


@part
def _sums(rule: Any, values: Any) -> Any:
    total, coarse, magnitude, spread = 0.0, 0.0, 0.0, 0.0
    for k in range(rule.shape[1]):
        total += rule[2, k] * values[k]
        coarse += rule[1, k] * values[k]
        magnitude += rule[2, k] * abs(values[k])
    for k in range(rule.shape[1]):
        spread += rule[2, k] * abs(values[k] - total / 2)
    ratio = min(1.0, 200 * abs(total - coarse) / spread) if spread > 0 else 0.0
    return total, max(spread * ratio * np.sqrt(ratio), _ROUNDING * magnitude), magnitude


@part
def _panel(frame: Any, work: Any, a: Any, b: Any, span: Any, kept: Any) -> Any:
    """An infinite range is taken from (0, 1], with both ways folded into one if it has two."""
    is_finite, half = np.isfinite(a) and np.isfinite(b), (span[1] - span[0]) / 2
    rule, origin = (
        _FINITE if is_finite else _INFINITE,
        a if a > -np.inf else b if b < np.inf else 0.0,
    )
    for k in range(rule.shape[1]):
        u = span[0] + half + half * rule[0, k]
        for i in range(work.shape[1]):
            work[k, i] = 0
        for way in range(-1 if a == -np.inf else 1, 2 if is_finite or b == np.inf else 0, 2):
            work[_POINT, 0] = u if is_finite else origin + way * (1 - u) / u
            outcome = run(frame)
            if outcome != DONE:
                return outcome
            for i in range(work.shape[1]):
                work[k, i] += work[_VALUE, i] * (half if is_finite else half / u / u)
    for i in range(work.shape[1]):
        kept[_SUM, i], kept[_ERROR, i], kept[_MAGNITUDE, i] = _sums(rule, work[:, i])
        if not np.isfinite(kept[_MAGNITUDE, i]):
            return DECLINED
    return DONE


@part
def _worst(context: Any, panels: Any, value: Any) -> Any:
    """The panel to halve, or -1 if all is well, and the largest error. It fills in `value`."""
    worst, excess, largest = -1, 1.0, 0.0
    for i in range(context.size):
        total, error, magnitude, own = 0.0, 0.0, 0.0, 0
        for k in range(len(panels)):
            total += panels[k, _SUM, i]
            error += panels[k, _ERROR, i]
            magnitude += panels[k, _MAGNITUDE, i]
            own = k if panels[k, _ERROR, i] > panels[own, _ERROR, i] else own
        size = magnitude if context.is_derivative else abs(total)
        allowed = max(context.absolute, context.relative * size)
        # QUADPACK trusts no single panel whose two rules disagree entirely.
        allowed = min(allowed, 0.1 * magnitude) if len(panels) == 1 else allowed
        if error > excess * allowed:
            worst, excess = own, error / allowed
        value[i], largest = total, max(largest, error)
    return worst, largest


@part
def _integrate(context: Any, table: Any, frame: Any, work: Any, spans: Any, panels: Any) -> Any:
    edges = floats(table[0], 2)
    a, b, value = min(edges[0], edges[1]), max(edges[0], edges[1]), floats(table[-2], context.size)
    if not a < b:
        return DECLINED
    frame[TABLE] = address_of(work[_POINT])
    frame[TABLE + 1 + context.captured] = address_of(work[_VALUE])
    spans[0, 0], spans[0, 1] = (a, b) if np.isfinite(b - a) else (0.0, 1.0)
    outcome = _panel(frame, work, a, b, spans[0], panels[0])
    if outcome != DONE:
        return outcome
    count, first, last = 1, spans[0, 0], spans[0, 1]
    worst, error = _worst(context, panels[:1], value)
    while worst >= 0:
        is_narrow = spans[worst, 1] - spans[worst, 0] < context.narrowest * (last - first)
        is_inside = first < spans[worst, 0] and spans[worst, 1] < last
        if count >= context.limit or (is_narrow and is_inside):
            return DECLINED
        middle = (spans[worst, 0] + spans[worst, 1]) / 2
        spans[count, 0], spans[count, 1], spans[worst, 1] = middle, spans[worst, 1], middle
        for k in worst, count:
            outcome = _panel(frame, work, a, b, spans[k], panels[k])
            if outcome != DONE:
                return outcome
        count += 1
        worst, error = _worst(context, panels[:count], value)
    for i in range(context.size):
        value[i] *= np.sign(edges[1] - edges[0])
    floats(table[-1], 1)[0] = error
    return DONE


@kernel()
def _routine(address: Any, operands: Any) -> Any:
    context = numba.carray(pointer(address), 1, _CONTEXT)[0]
    table, frame = words(operands, context.captured + 3), new_frame(context, 1, operands + 8)
    spans, panels = np.empty((context.limit, 2)), np.empty((context.limit, 3, context.size))
    return _integrate(context, table, frame, np.empty((_ROWS, context.size)), spans, panels)


def routine_for(
    callback: Native,
    absolute: float,
    relative: float,
    limit: int,
    *,
    is_derivative: bool,
    declines_jumps: bool,
) -> tuple[int, Array] | None:
    """Its operands are the two limits as a vector, and then what the callback closes over."""
    fields = {"absolute": absolute, "relative": relative, "is_derivative": is_derivative}
    fields |= {"size": callback.specs[-1].size, "limit": max(min(limit, 400), 1)}
    fields |= {"narrowest": _NARROWEST * declines_jumps}
    return None if _routine is None else (_routine, context_for(callback, 1, 1, _CONTEXT, **fields))
