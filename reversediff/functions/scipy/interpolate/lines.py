"""`interp1d`, and the one polynomial interpolator whose own code will not do."""

import operator
from typing import Any, ClassVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import interpolate

from reversediff.functions.arguments import inexact
from reversediff.functions.scipy.checks import require
from reversediff.functions.scipy.interpolate.bsplines import Spline, make_interp_spline
from reversediff.functions.scipy.interpolate.objects import (
    Interpolant,
    at_axis,
    linear_in,
    methods_of,
)
from reversediff.functions.scipy.tables import rows_at, segment_of, spread
from reversediff.operands.coercion import as_array
from reversediff.primitives.composite import held
from reversediff.primitives.core import FLOAT, INDEX, Value
from reversediff.primitives.elementwise import as_dtype, where
from reversediff.primitives.registry import implements, unsupported

_DEGREES = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3}
_STEPS = "nearest", "nearest-up", "previous", "next"
_BY_NUMPY = interpolate.interp1d._call_linear_np


def _extrapolates(fill_value: Any) -> bool:
    return isinstance(fill_value, str) and fill_value == "extrapolate"


def _settled(kind: str, x: Value, y: Value, fill_value: Any) -> tuple[Any, Value, Value]:
    """What SciPy works out once, and keeps whatever is changed later."""
    is_double = {x.dtype, y.dtype} <= {FLOAT, INDEX}
    by_numpy = kind == "linear" and is_double and y.ndim == 1 and not _extrapolates(fill_value)
    middles = shifted = None
    if kind in ("previous", "next"):
        shifted = np.nextafter(held(x), np.inf if kind == "next" else -np.inf)
    elif kind in _STEPS:
        middles = held(x[1:] / 2.0 + x[:-1] / 2.0)
    return _BY_NUMPY if by_numpy else None, middles, shifted


def _step_at(line: Any, x: Value) -> Value:
    """Which sample holds at each point."""
    if len(line.x) == 1:
        return np.zeros(x.shape, INDEX)[()]
    kind = line._kind
    if kind in ("previous", "next"):
        edges = line._x_shift[1:] if kind == "previous" else line._x_shift[:-1]
    else:
        edges = line.x_bds
    side = "left" if kind in ("nearest", "previous") else "right"
    return np.searchsorted(edges, x, side)  # type: ignore[call-overload]


def _unbounded(line: Any, x: Value, y: Value) -> Value:
    """The values with the points' axes first, before any is filled in."""
    knots, extra = line.x, y.ndim - 1
    if line._kind in _STEPS:
        return rows_at(y, _step_at(line, x))
    if line._kind == "spline":
        values = Spline.__call__(line._spline, x).reshape(x.shape + y.shape[1:])
        # One NaN among the samples spoils all of a smooth spline.
        is_spoilt = np.isnan(y).any() | np.isnan(knots).any()
        return where(is_spoilt, np.nan, values) if line._spline.k > 1 else values
    if np.isnan(knots).any():
        raise unsupported("scipy.interpolate.interp1d", "one of its x is NaN")
    if line._call is _BY_NUMPY:
        return np.interp(x, knots, y)
    if len(knots) == 1:
        return np.full(x.shape + y.shape[1:], np.nan)
    segment = segment_of(knots, x, "left")
    slope = rows_at(np.diff(y, axis=0), segment) / spread(rows_at(np.diff(knots), segment), extra)
    return slope * spread(x - rows_at(knots, segment), extra) + rows_at(y, segment)


# Its `__call__` is that of the polynomial interpolators too, so that is followed.
@methods_of(interpolate.interp1d, "_evaluate")
class Line(Interpolant):
    _FIELDS: ClassVar[tuple[str, ...]] = (
        "x",
        "y",
        "axis",
        "bounds_error",
        "fill_value",
        "_kind",
        "_spline",
    )
    _FIELDS += "_call", "x_bds", "_x_shift"
    _VALUES = "y", "fill_value", "_spline"

    def _built(self, *fields: Any) -> Any:
        x, y, axis, bounds_error, fill_value, kind, spline, *_ = fields
        kind = kind if spline is None else spline.k
        return interpolate.interp1d(x, y, kind, axis, True, bounds_error, fill_value, True)

    def __call__(self, x: Any) -> Value:
        x = inexact(x)
        return at_axis(self._evaluate(x), x.ndim, self.axis)

    def _evaluate(self, x: Value) -> Value:
        """The points' axes come first."""
        y = np.moveaxis(self.y, self.axis, 0)
        if hasattr(self, "_y") and self._call is not _BY_NUMPY:
            y = self._y.reshape(y.shape)  # SciPy then reads this, even if `y` has been replaced.
        values, fill = _unbounded(self, x, y), self.fill_value
        if not _extrapolates(fill):
            outside = x < self.x[0], x > self.x[-1]
            if self.bounds_error:
                require(~(outside[0] | outside[1]), "a value in x_new is outside the range of x")
            else:
                fills = fill if isinstance(fill, tuple) and len(fill) == 2 else (fill, fill)
                for is_beyond, value in zip(outside, fills, strict=True):
                    value = as_dtype(as_array(np.nan if value is None else value), values.dtype)
                    value = np.broadcast_to(value, y.shape[1:] or (1,)).reshape(y.shape[1:])
                    values = where(spread(is_beyond, y.ndim - 1), value, values)
        return values


@linear_in(interpolate.interp1d, "y", "fill_value")
def interp1d(
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: int = -1,
    copy: bool = True,
    bounds_error: bool | None = None,
    fill_value: Any = np.nan,
    assume_sorted: bool = False,
) -> Line:
    x, y, spline = as_array(x), inexact(y), None
    axis = normalize_axis_index(axis, y.ndim)
    require(x.size and x.shape == (y.shape[axis],), "x and y must be equal in length")
    if not assume_sorted:
        order = np.argsort(x, kind="stable")
        x, y = rows_at(x, order), np.moveaxis(rows_at(np.moveaxis(y, axis, 0), order), 0, axis)
    elif copy:
        x, y = x.copy(), y.copy()
    if kind in _DEGREES or not isinstance(kind, str):
        degree = operator.index(_DEGREES.get(kind, kind))
        spline = make_interp_spline(x, np.moveaxis(y, axis, 0), degree, check_finite=False)
        kind = "spline"
    elif kind != "linear" and kind not in _STEPS:
        raise NotImplementedError(f"{kind} is unsupported")
    settled = _settled(kind, x, y, fill_value)
    if _extrapolates(fill_value):
        require(not bounds_error, "cannot extrapolate and raise at the same time")
        bounds_error = False
        if kind == "previous":
            fill_value = np.nan, np.take(y, -1, axis)
        elif kind == "next":
            fill_value = np.take(y, 0, axis), np.nan
    raises = bounds_error is None or bounds_error
    line = Line(interpolate.interp1d, x, y, axis, raises, fill_value, kind, spline, *settled)
    vars(line)["_y"] = np.moveaxis(y, axis, 0)
    return line


@implements(interpolate.BarycentricInterpolator._evaluate)
def barycentric(self: Any, x: Value) -> Value:
    """SciPy's formula times the distance to the nearest node.

    Next to a node, both of its sums are huge, and the derivative of their ratio loses every digit.
    """
    if not x.size:
        return np.zeros((0, self.r))
    distances = x[:, None] - self.xi
    is_nearest = np.argmin(abs(held(distances)), axis=1)[:, None] == np.arange(len(self.xi))
    least = np.sum(where(is_nearest, distances, 0), axis=1, keepdims=True)
    weights = self.wi * where(is_nearest, 1, least / where(is_nearest, 1, distances))
    return weights @ self.yi / np.sum(weights, axis=1, keepdims=True)
