"""Medians and quantiles, with and without the NaNs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from reversediff.functions.arguments import inexact, known
from reversediff.functions.numpy.reductions import along_first_axis, axes_of
from reversediff.functions.numpy.shaping import index
from reversediff.functions.numpy.sorting import sort
from reversediff.operands.coercion import as_array, contains_traced
from reversediff.primitives.core import INDEX, Value
from reversediff.primitives.elementwise import as_dtype, where
from reversediff.primitives.registry import implements, unsupported


class _Ranking:
    """An array sorted along the axes to be reduced, from which values are read by rank.

    Attributes:
        count: How many elements take part: an int, or an array when NaNs are skipped.
    """

    def __init__(self, a: Value, axis: Any, skips_nan: bool) -> None:
        self._shape, self._axes, self._skips_nan = a.shape, axes_of(a, axis), skips_nan
        rows = along_first_axis(a, axis)
        if not rows.shape[0]:
            rows = np.full((1, *rows.shape[1:]), np.nan, inexact(a).dtype)
        self.rows = sort(rows, 0)
        self.count = np.maximum(np.sum(rows == rows, 0), 1) if skips_nan else rows.shape[0]

    def __getitem__(self, ranks: Any) -> Value:
        return index(self.rows, (ranks, *np.indices(self.rows.shape[1:], sparse=True)))

    def finished(self, result: Value, keepdims: bool) -> Value:
        if not self._skips_nan and self.rows.dtype.kind == "f":
            result = where(np.isnan(self.rows[-1]), np.nan, result)
        if not keepdims:
            return result
        kept = [1 if axis in self._axes else n for axis, n in enumerate(self._shape)]
        return result.reshape((*result.shape[: result.ndim - self.rows.ndim + 1], *kept))


def _median(skips_nan: bool) -> Callable[..., Value]:
    def median(
        a: Any, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
    ) -> Value:
        ranked = _Ranking(inexact(a), axis, skips_nan)
        middle = (ranked[(ranked.count - 1) // 2] + ranked[ranked.count // 2]) / 2
        return ranked.finished(middle, keepdims)

    return median


def _quantile(function: Any, whole: int, skips_nan: bool) -> None:
    @implements(function)
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        *,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Value:
        a, levels = as_array(a), as_array(q)
        if not np.all((levels >= 0) & (levels <= whole)):
            raise ValueError(f"q must be between 0 and {whole}")
        like_q = np.zeros(levels.shape, levels.dtype) if contains_traced(q) else q
        sample = np.zeros(int(all(a.shape[k] for k in axes_of(a, axis))), a.dtype)
        dtype = function(sample, like_q, method=method).dtype
        ranked = _Ranking(as_dtype(a, dtype), axis, skips_nan)
        levels = levels.reshape(levels.shape + (1,) * (ranked.rows.ndim - 1))
        if method == "linear":
            rank = levels / whole * (ranked.count - 1)
        elif skips_nan:
            raise unsupported(f"numpy.{function.__name__}", f"method={method!r} is not honoured")
        else:
            # Every method interpolates between neighbours, so the quantile of the ranks says where.
            rank = function(np.arange(float(ranked.count)), known(levels), method=method)
        lower = as_dtype(rank, INDEX)
        below, above = ranked[lower], ranked[np.minimum(lower + 1, ranked.count - 1)]
        between = below + (above - below) * as_dtype(rank - lower, dtype)
        return ranked.finished(where(np.isinf(above) & (rank == lower), below, between), keepdims)


implements(np.median)(_median(skips_nan=False))
implements(np.nanmedian)(_median(skips_nan=True))
_quantile(np.quantile, 1, skips_nan=False)
_quantile(np.percentile, 100, skips_nan=False)
_quantile(np.nanquantile, 1, skips_nan=True)
_quantile(np.nanpercentile, 100, skips_nan=True)
