"""The averages and spreads of the `statistics` module, whose exact fractions cannot be tracked."""

import statistics
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from reversediff.operands.coercion import as_array
from reversediff.primitives.core import Value
from reversediff.primitives.registry import IMPLEMENTATIONS
from reversediff.tracked.real import as_python_float, is_python


def _summary(
    compute: Callable[..., Value], fewest: int, gives_float: bool = False, **options: int
) -> Callable[..., Value]:
    def stand_in(data: Iterable[Any]) -> Value:
        values = as_array(data)
        if len(values) < fewest:
            raise statistics.StatisticsError(f"this needs at least {fewest} data points")
        result = compute(values, **options)
        is_float = gives_float or (type(data) in (list, tuple) and all(map(is_python, data)))
        return as_python_float(result) if is_float else result

    return stand_in


def _median(values: Value) -> Value:
    # Where Python's sort leaves a NaN depends on every comparison that it makes.
    return statistics.median(list(values)) if np.isnan(values).any() else np.median(values)


IMPLEMENTATIONS.update(
    {
        statistics.mean: _summary(np.mean, 1),
        statistics.fmean: _summary(np.mean, 1, gives_float=True),
        statistics.median: _summary(_median, 1),
        statistics.pvariance: _summary(np.var, 1),
        statistics.pstdev: _summary(np.std, 1),
        statistics.variance: _summary(np.var, 2, ddof=1),
        statistics.stdev: _summary(np.std, 2, ddof=1),
    }
)
