"""`scipy.spatial.distance`. A distance has a zero gradient where two points coincide."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import distance

from reversediff.functions.arguments import inexact
from reversediff.functions.numpy.norms import vector_norm
from reversediff.operands.coercion import as_array
from reversediff.primitives.core import FLOAT, Value
from reversediff.primitives.elementwise import as_dtype, where
from reversediff.primitives.registry import implements, unsupported


def _minkowski(u: Value, v: Value, p: float = 2) -> Value:
    return vector_norm(u - v, axis=-1, ord=p)


def _cosine(u: Value, v: Value) -> Value:
    return 1 - np.sum(u * v, axis=-1) / (vector_norm(u, axis=-1) * vector_norm(v, axis=-1))


def _centred(x: Value) -> Value:
    return x - np.mean(x, axis=-1, keepdims=True)


# Each measures along the last axis, and broadcasts the others.
_METRICS: dict[str, Callable[..., Value]] = {
    "euclidean": _minkowski,
    "sqeuclidean": lambda u, v: np.sum(np.square(u - v), axis=-1),
    "cityblock": partial(_minkowski, p=1),
    "chebyshev": partial(_minkowski, p=np.inf),
    "minkowski": _minkowski,
    "cosine": _cosine,
    "correlation": lambda u, v: _cosine(_centred(u), _centred(v)),
}


def _measure(name: str, metric: Any, u: Value, v: Value, p: float | None) -> Value:
    if metric not in _METRICS or (p is not None and metric != "minkowski"):
        raise unsupported(name, f"metric={metric!r}" if p is None else f"{metric!r} with p=")
    return _METRICS[metric](u, v) if p is None else _METRICS[metric](u, v, p)


def _points(x: Any, ndim: int = 2) -> Value:
    if (x := as_array(x)).ndim != ndim:
        raise ValueError(f"expected a {ndim}-dimensional array, got shape {x.shape}")
    return as_dtype(x, FLOAT)


@implements(distance.cdist)
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, p: float | None = None) -> Value:
    a, b = _points(XA), _points(XB)
    if a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must have the same number of columns")
    return _measure("cdist", metric, a[:, None], b, p)


@implements(distance.pdist)
def pdist(X: Any, metric: Any = "euclidean", *, p: float | None = None) -> Value:
    points = _points(X)
    first, second = np.triu_indices(len(points), 1)
    return _measure("pdist", metric, points[first], points[second], p)


@implements(distance.euclidean)
def euclidean(u: Any, v: Any) -> Value:
    return vector_norm(_points(u, 1) - _points(v, 1))


@implements(distance.squareform)
def squareform(X: Any, force: str = "no", checks: bool = True) -> Value:
    x = inexact(X)
    if x.ndim not in {"tomatrix": (1,), "tovector": (2,)}.get(force.lower(), (1, 2)):
        raise ValueError(f"squareform cannot take shape {x.shape} with force={force!r}")
    if x.ndim == 2:
        if x.shape[0] != x.shape[1] or (checks and np.any((x != x.T) | (np.diag(x) != 0))):
            raise ValueError("a distance matrix must be square and symmetric, with a zero diagonal")
        return x[np.triu_indices(len(x), 1)]
    size = math.isqrt(2 * x.size) + 1
    if size * (size - 1) != 2 * x.size:
        raise ValueError(f"{x.size} is not the number of pairs of any number of points")
    if not x.size:
        return np.zeros((1, 1), x.dtype)
    return where(np.eye(size, dtype=bool), 0, x[distance.squareform(np.arange(x.size))])
