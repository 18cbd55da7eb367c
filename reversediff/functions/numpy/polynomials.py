"""Polynomials: `numpy.poly*`, highest power first, and the series of `numpy.polynomial`."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, hermite, hermite_e, laguerre, legendre, polynomial

from reversediff.functions.arguments import inexact
from reversediff.functions.numpy.convolution import convolve
from reversediff.functions.numpy.joining import concatenate, stack
from reversediff.functions.numpy.shaping import broadcast_to, fresh
from reversediff.operands.coercion import as_array, checked_operand, promoted
from reversediff.primitives.core import INDEX, Value
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.registry import implements, unsupported


def _coefficients(p: Any, name: str) -> Value:
    if isinstance(p, np.poly1d):
        raise unsupported(f"numpy.{name}", "its result would be a poly1d")
    return np.atleast_1d(as_array(p))


def _horner(highest_first: Value, x: Value) -> Value:
    dtype = np.result_type(highest_first.dtype, getattr(x, "dtype", x))
    first, *others = list(highest_first) or [dtype.type(0)]
    if not others:
        shape = np.broadcast_shapes(first.shape, np.shape(x))
        return fresh(broadcast_to(as_dtype(first, dtype), shape))
    for coefficient in others:
        first = first * x + coefficient
    return first


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Value:
    return _horner(as_array(p.coeffs if isinstance(p, np.poly1d) else p), as_array(x))


@implements(np.vander)
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Value:
    if (x := as_array(x)).ndim != 1:
        raise ValueError(f"expected a vector, got shape {x.shape}")
    x, count = as_dtype(x, np.promote_types(x.dtype, INDEX)), x.size if N is None else N
    if operator.index(count) < 0:
        raise ValueError("N cannot be negative")
    columns: list[Value] = [np.ones(x.size, x.dtype)]
    while len(columns) < count:
        columns.append(columns[-1] * x)
    return stack(columns if increasing else columns[::-1], 1)[:, :count]


def _aligned(a1: Any, a2: Any, name: str) -> list[Value]:
    pair = promoted(_coefficients(p, name) for p in (a1, a2))
    return [np.pad(p, (max(map(len, pair)) - len(p), 0)) for p in pair]


implements(np.polyadd)(lambda a1, a2: np.add(*_aligned(a1, a2, "polyadd")))
implements(np.polysub)(lambda a1, a2: np.subtract(*_aligned(a1, a2, "polysub")))


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Value:
    def trimmed(p: Value) -> Value:
        while p.size > 1 and p[0] == 0:
            p = p[1:]
        return p

    return convolve(*(trimmed(_coefficients(p, "polymul")) for p in (a1, a2)))


@implements(np.polyder)
def polyder(p: Any, m: int = 1) -> Value:
    if m < 0:
        raise ValueError("the order of a derivative cannot be negative")
    p = _coefficients(p, "polyder")
    for _ in range(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements(np.polyint)
def polyint(p: Any, m: int = 1, k: Any = None) -> Value:
    if m < 0:
        raise ValueError("the order of an integral cannot be negative")
    p, constants = _coefficients(p, "polyint"), as_array(0.0 if k is None else k).reshape(-1)
    for constant in broadcast_to(constants[:m], m):
        p = concatenate([p / np.arange(len(p), 0, -1), constant], None)
    return p


@implements(np.polyfit)
def polyfit(x: Any, y: Any, deg: int, rcond: Any = None, *, w: Any = None) -> Value:
    design, y = vander(inexact(x), int(deg) + 1), inexact(y)
    column = (-1,) + (1,) * (y.ndim - 1)
    if w is not None:
        design, y = design * inexact(w).reshape(-1, 1), y * inexact(w).reshape(column)
    # Columns of one length keep the problem as well conditioned as it can be.
    lengths = np.sqrt(np.sum(design * design, 0))
    rcond = len(design) * np.finfo(design.dtype).eps if rcond is None else rcond
    return np.linalg.lstsq(design / lengths, y, rcond)[0] / lengths.reshape(column)


def _series_operands(x: Any, c: Any, tensor: bool) -> tuple[Value, Value]:
    x, c = checked_operand(x), np.atleast_1d(inexact(c))
    return x, c.reshape(c.shape + (1,) * np.ndim(x)) if tensor and c.ndim > 1 else c


@implements(polynomial.polyval)
def power_series(x: Any, c: Any, tensor: bool = True) -> Value:
    x, c = _series_operands(x, c, tensor)
    return _horner(c[::-1], x)


def _orthogonal_series(function: Any, recurrence: Callable[[int, Value], Value]) -> None:
    """Clenshaw's sum, where `recurrence(k, x)` gives a and b in P[k+1] = a P[k] - b P[k-1]."""

    @implements(function)
    def series(x: Any, c: Any, tensor: bool = True) -> Value:
        x, c = _series_operands(x, c, tensor)
        total, previous = _horner(c[-1:], x), 0
        for k in reversed(range(len(c) - 1)):
            step = recurrence(k, x)[0] * total - recurrence(k + 1, 0)[1] * previous
            total, previous = c[k] + step, total
        return total


_orthogonal_series(chebyshev.chebval, lambda k, x: (2 * x if k else x, 1))
_orthogonal_series(legendre.legval, lambda k, x: ((2 * k + 1) / (k + 1) * x, k / (k + 1)))
_orthogonal_series(hermite.hermval, lambda k, x: (2 * x, 2 * k))
_orthogonal_series(hermite_e.hermeval, lambda k, x: (x, k))
_orthogonal_series(laguerre.lagval, lambda k, x: ((2 * k + 1 - x) / (k + 1), k / (k + 1)))
