"""The averages and spreads of the `statistics` module, whose exact fractions cannot be tracked."""

import statistics
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from reversediff.operands.coercion import as_array
from reversediff.primitives.core import Value
from reversediff.primitives.registry import IMPLEMENTATIONS


def _summary(compute: Callable[..., Value], fewest: int, **options: int) -> Callable[..., Value]:
    def stand_in(data: Iterable[Any]) -> Value:
        values = as_array(data)
        if len(values) < fewest:
            raise statistics.StatisticsError(f"this needs at least {fewest} data points")
        return compute(values, **options)

    return stand_in


IMPLEMENTATIONS.update(
    {
        statistics.mean: _summary(np.mean, 1),
        statistics.fmean: _summary(np.mean, 1),
        statistics.median: _summary(np.median, 1),
        statistics.pvariance: _summary(np.var, 1),
        statistics.pstdev: _summary(np.std, 1),
        statistics.variance: _summary(np.var, 2, ddof=1),
        statistics.stdev: _summary(np.std, 2, ddof=1),
    }
)
