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
    + [(name, np.float64) for name in ("absolute", "relative")]
)

# From the end of the panel to its middle: the points that Kronrod adds, and all the weights.
_ADDED = (0.9956571630258081, 0.9301574913557082, 0.7808177265864169, 0.5627571346686047,
          0.2943928627014602, 0.0)  # fmt: skip
_HALF = (0.011694638867371874, 0.032558162307964725, 0.054755896574351995, 0.07503967481091996,
         0.0931254545836976, 0.10938715880229764, 0.12349197626206584, 0.13470921731147334,
         0.14277593857706009, 0.14773910490133849, 0.1494455540029169)  # fmt: skip
_POINTS, _GAUSS, _KRONROD = np.zeros(21), np.zeros(21), np.array(_HALF + _HALF[-2::-1])
_POINTS[1::2], _GAUSS[1::2] = np.polynomial.legendre.leggauss(10)
_POINTS[::2] = [-x for x in _ADDED] + list(_ADDED[-2::-1])

_ROUNDING = 50 * np.finfo(float).eps

# What is kept of each panel, for each element.
_SUM, _ERROR, _MAGNITUDE = range(3)


@part
def _mapped(u: Any, a: Any, b: Any) -> Any:
    """The point that `u` stands for, and its weight. An infinite range is taken from (-1, 1)."""
    if np.isfinite(a) and np.isfinite(b):
        return u, 1.0
    origin = a if np.isfinite(a) else b if np.isfinite(b) else 0.0
    return origin + np.copysign(1 / abs(u) - 1, u), 1 / u**2


@part
def _sums(values: Any) -> Any:
    total, coarse, magnitude, spread = 0.0, 0.0, 0.0, 0.0
    for k in range(len(_POINTS)):
        total += _KRONROD[k] * values[k]
        coarse += _GAUSS[k] * values[k]
        magnitude += _KRONROD[k] * abs(values[k])
    for k in range(len(_POINTS)):
        spread += _KRONROD[k] * abs(values[k] - total / 2)
    ratio = min(1.0, 200 * abs(total - coarse) / spread) if spread > 0 else 0.0
    return total, max(spread * ratio * np.sqrt(ratio), _ROUNDING * magnitude), magnitude


@part
def _panel(context: Any, frame: Any, work: Any, a: Any, b: Any, span: Any, kept: Any) -> Any:
    """`work` has a row of values for each point, and then the point itself."""
    half, count, size = (span[1] - span[0]) / 2, len(_POINTS), context.size
    for k in range(count):
        work[count, 0], weight = _mapped(span[0] + half + half * _POINTS[k], a, b)
        frame[TABLE + 1 + context.captured] = address_of(work) + 8 * k * size
        outcome = run(frame)
        if outcome != DONE:
            return outcome
        for i in range(size):
            work[k, i] *= weight * half
    for i in range(size):
        kept[_SUM, i], kept[_ERROR, i], kept[_MAGNITUDE, i] = _sums(work[:, i])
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
    frame[TABLE] = address_of(work) + 8 * 21 * context.size
    spans[0, 0], spans[0, 1] = a, b
    if np.isinf(a) or np.isinf(b):
        spans[0, 0], spans[0, 1] = -1.0 * np.isinf(a), 1.0 * np.isinf(b)
    count, worst, error = 1, 0, 0.0
    if not (np.isinf(a) and np.isinf(b)):
        outcome = _panel(context, frame, work, a, b, spans[0], panels[0])
        if outcome != DONE:
            return outcome
        worst, error = _worst(context, panels[:1], value)
    while worst >= 0:
        if count >= context.limit:
            return DECLINED
        middle = (spans[worst, 0] + spans[worst, 1]) / 2
        spans[count, 0], spans[count, 1], spans[worst, 1] = middle, spans[worst, 1], middle
        for k in worst, count:
            outcome = _panel(context, frame, work, a, b, spans[k], panels[k])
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
    return _integrate(context, table, frame, np.empty((22, context.size)), spans, panels)


def routine_for(
    callback: Native, absolute: float, relative: float, limit: int, *, is_derivative: bool
) -> tuple[int, Array] | None:
    """Its operands are the two limits as a vector, and then what the callback closes over."""
    fields = {"absolute": absolute, "relative": relative, "is_derivative": is_derivative}
    fields |= {"size": callback.specs[-1].size, "limit": max(min(limit, 400), 1)}
    return None if _routine is None else (_routine, context_for(callback, 1, 1, _CONTEXT, **fields))
