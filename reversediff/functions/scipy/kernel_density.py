"""`scipy.stats.gaussian_kde`. Only its sums are compiled, so its other methods are followed."""

import math
from typing import Any

import numpy as np
from scipy import stats

from reversediff.functions.arguments import as_doubles
from reversediff.functions.scipy.special import logsumexp
from reversediff.primitives.core import Value
from reversediff.primitives.linalg.basic import solve_triangular
from reversediff.primitives.registry import implements


def _log_kernels(estimate: Any, points: Any) -> Value:
    """The log density of each kernel, along a row for each point."""
    points, size = np.atleast_2d(as_doubles(points)), estimate.d
    if points.shape == (1, size):
        points = points.reshape(size, 1)
    if points.ndim != 2 or len(points) != size:
        raise ValueError(f"points have dimension {len(points)}, dataset has dimension {size}")
    factor = as_doubles(estimate.cho_cov)
    points, centres = (
        solve_triangular(factor, x, lower=True) for x in (points, as_doubles(estimate.dataset))
    )
    squares = sum(np.square(points[k][:, None] - centres[k]) for k in range(size))
    log_volume = np.sum(np.log(np.diagonal(factor))) + size / 2 * math.log(2 * math.pi)
    return -0.5 * squares - log_volume


@implements(stats.gaussian_kde.evaluate)
def evaluate(self: Any, points: Any) -> Value:
    points, weights = as_doubles(points), as_doubles(self.weights)
    return np.exp(_log_kernels(self, points)) @ weights


@implements(stats.gaussian_kde.logpdf)
def logpdf(self: Any, x: Any) -> Value:
    return logsumexp(_log_kernels(self, x), axis=1, b=as_doubles(self.weights))
