"""Means, spreads, correlations and histograms."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from reversediff.functions.arguments import as_indices, inexact
from reversediff.functions.numpy.joining import concatenate
from reversediff.functions.numpy.reductions import axes_of, sum_
from reversediff.functions.numpy.selecting import as_mask
from reversediff.functions.numpy.shaping import broadcast_to, fresh
from reversediff.functions.numpy.sorting import searchsorted
from reversediff.functions.numpy.ufuncs import root_of_squares
from reversediff.operands.coercion import as_array, promoted
from reversediff.primitives import elementwise
from reversediff.primitives.core import FLOAT, INDEX, Value, filled
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.guards import checked_index
from reversediff.primitives.movement import scatter_add
from reversediff.primitives.registry import implements, unsupported


def _count(a: Value, axis: Any, keepdims: bool, mask: Any) -> Value:
    if mask is True:
        return math.prod(a.shape[axis] for axis in axes_of(a, axis))
    return sum_(broadcast_to(as_mask(mask), a.shape), axis, keepdims=keepdims)


def _divided(total: Value, count: Value) -> Value:
    return as_dtype(total / count, total.dtype)


@implements(np.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Value:
    a = inexact(a)
    total = sum_(a, axis, dtype, keepdims=keepdims, where=where)
    return _divided(total, _count(a, axis, keepdims, where))


@implements(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Value:
    if correction is not None and ddof:
        raise ValueError("give either ddof or correction, not both")
    a = inexact(a)
    centre = np.mean(a, axis, dtype, keepdims=True, where=where) if mean is None else as_array(mean)
    total = sum_(np.square(a - centre), axis, dtype, keepdims=keepdims, where=where)
    freedom = _count(a, axis, keepdims, where) - (ddof if correction is None else correction)
    return _divided(total, max(freedom, 0) if type(freedom) is int else np.maximum(freedom, 0))


@implements(np.std)
def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Value:
    options = {"keepdims": keepdims, "where": where, "mean": mean, "correction": correction}
    return root_of_squares(var(a, axis, dtype, ddof=ddof, **options))


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Value:
    a = as_array(a)
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        total = result.dtype.type(_count(a, axis, keepdims, True))
    else:
        a, weights = promoted((inexact(a), _aligned_weights(as_array(weights), a, axis)))
        total = sum_(weights, axis, keepdims=keepdims)
        if np.any(total == 0):
            raise ZeroDivisionError("the weights sum to zero")
        result = sum_(a * weights, axis, keepdims=keepdims) / total
    return (result, fresh(broadcast_to(total, result.shape))) if returned else result


def _aligned_weights(weights: Value, a: Value, axis: Any) -> Value:
    if weights.shape == a.shape:
        return weights
    if axis is None:
        raise TypeError("weights with another shape than the array's need axis=")
    axes = normalize_axis_tuple(axis, a.ndim)
    if weights.shape != tuple(a.shape[axis] for axis in axes):
        raise ValueError(f"weights of shape {weights.shape} do not fit axes {axes} of {a.shape}")
    spread = [length if axis in axes else 1 for axis, length in enumerate(a.shape)]
    return weights.transpose(np.argsort(axes).tolist()).reshape(spread)


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Value:
    def variables(a: Value) -> Value:
        if a.ndim > 2:
            raise ValueError(f"expected at most two axes, got shape {a.shape}")
        return a.reshape(1, a.size) if a.ndim < 2 else a if rowvar else a.T

    rows = concatenate([variables(as_array(a)) for a in (m, y) if a is not None])
    rows = rows.astype(dtype or FLOAT, copy=False)
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        weighted = centred = rows - mean(rows, 1, keepdims=True)
        freedom = max(rows.shape[1] - ddof, 0)
    else:
        counts, trust = (1.0 if w is None else inexact(w) for w in (fweights, aweights))
        if np.any((counts < 0) | (trust < 0)):
            raise ValueError("weights cannot be negative")
        if np.any(counts != np.rint(counts)):
            raise TypeError("fweights must be whole numbers")
        weights = counts * trust
        centred = rows - average(rows, 1, weights, keepdims=True)
        weighted, total = centred * weights, np.sum(weights)
        freedom = np.maximum(total - ddof * np.sum(weights * trust) / total, 0)
    return np.squeeze(centred @ weighted.T / freedom)


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Value:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    spread = np.sqrt(np.diagonal(covariance))
    ratio = covariance / spread[:, None] / spread
    # Only rounding takes a correlation beyond one.
    return elementwise.where(np.abs(ratio) > 1, np.sign(ratio), ratio)


def _tally(bins: Value, weights: Value, length: int) -> Value:
    """The total weight in each bin."""
    # A guard has shown the bins to be in range, but native code runs on past one that fails.
    bins = checked_index(bins, length=length)
    return scatter_add(filled((length,), 0, weights.dtype), bins, weights)


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Value:
    bins = as_indices(x)
    weights = filled(bins.shape, 1, INDEX) if weights is None else as_array(weights).astype(FLOAT)
    if bins.ndim != 1 or weights.shape != bins.shape:
        raise ValueError(f"expected two vectors alike, got {bins.shape} and {weights.shape}")
    if operator.index(minlength) < 0 or np.any(bins < 0):
        raise ValueError("bincount takes no negative numbers")
    return _tally(bins, weights, int(np.max(bins + 1, initial=minlength)))


def _even_edges(a: Value, count: int, limits: Any) -> Value:
    if limits is None:
        limits = (np.min(a), np.max(a)) if a.size else (0, 1)
    low, high = map(inexact, limits)
    if count < 1 or not np.isfinite(high - low) & (low <= high):
        raise ValueError("a histogram needs at least one bin, and a finite range that increases")
    margin = as_dtype(low == high, low.dtype) / 2
    return np.linspace(low - margin, high + margin, count + 1, dtype=inexact(a).dtype)


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Value, Value]:
    if isinstance(bins, str):
        raise unsupported("numpy.histogram", f"bins={bins!r} is not honoured")
    a = as_array(a)
    weights = filled(a.shape, 1, INDEX) if weights is None else as_array(weights)
    if weights.shape != a.shape:
        raise ValueError("the weights must have the array's shape")
    edges = as_array(bins) if np.ndim(bins) else _even_edges(a, operator.index(bins), range)
    if np.any(edges[1:] < edges[:-1]):
        raise ValueError("the bins must increase")
    # The last bin holds its upper edge, and one more at each end catches what lies outside.
    places = searchsorted(edges, a, "right") - as_dtype(a == edges[-1], INDEX)
    totals = _tally(places, weights, edges.size + 1)[1:-1]
    return (totals / np.diff(edges).astype(FLOAT) / np.sum(totals) if density else totals), edges
