"""Tables on a rectilinear grid: `RegularGridInterpolator` and `interpn`."""

import operator
from functools import reduce
from typing import Any

import numpy as np
from scipy import interpolate

from reversediff.functions.arguments import as_doubles, inexact
from reversediff.functions.scipy.checks import require
from reversediff.functions.scipy.interpolate.bsplines import Basis, bspline
from reversediff.functions.scipy.interpolate.fitpack import through_grid
from reversediff.functions.scipy.interpolate.objects import Interpolant, kept, linear_in, methods_of
from reversediff.functions.scipy.tables import Stencil, blended, rows_at, segment_of, spread
from reversediff.operands.coercion import as_array
from reversediff.primitives.core import INDEX, Value
from reversediff.primitives.elementwise import as_dtype, where
from reversediff.primitives.registry import unsupported

_DEGREES = {"slinear": 1, "cubic": 3, "quintic": 5}


def _check_method(method: str) -> None:
    if method in ("pchip", "splinef2d"):
        raise unsupported("scipy.interpolate.RegularGridInterpolator", f"method={method!r}")
    is_known = method in ("linear", "nearest") or method.removesuffix("_legacy") in _DEGREES
    require(is_known, f"method {method!r} is not defined")


def coordinates(xi: Any, ndim: int) -> list[Value]:
    """One array for each axis, from a tuple of those or from points along a last axis."""
    if isinstance(xi, tuple) and len(xi) != 1:
        columns = list(np.broadcast_arrays(*map(as_doubles, xi)))
    else:
        points = as_doubles(xi[0] if isinstance(xi, tuple) else xi)
        points = points.reshape(-1, ndim) if points.ndim == 1 else points
        require(points.ndim, "the points must be an array")
        columns = [points[..., axis] for axis in range(points.shape[-1])]
    require(len(columns) == ndim, f"the points have {len(columns)} dimensions, the grid has {ndim}")
    return columns


def _cell(knots: Value, x: Value) -> tuple[Value, Value]:
    """The interval of each point, and the fraction of it that lies before the point."""
    segment = segment_of(knots, x)
    if len(knots) == 1:
        return segment, np.zeros(x.shape)[()]
    return segment, (x - rows_at(knots, segment)) / rows_at(np.diff(knots), segment)


def _fitted(grid: list[Value], values: Value, method: str) -> "Tensor":
    degrees = (_DEGREES[method.removesuffix("_legacy")],) * len(grid)
    bases, c = through_grid(grid, as_doubles(values).copy(), degrees)
    return Tensor(interpolate.NdBSpline, tuple(basis.t for basis in bases), c, degrees, True)


def _unbounded(table: Any, points: list[Value], method: str, nu: Any) -> Value:
    grid, values = [as_doubles(knots) for knots in table.grid], as_array(table.values)
    require(nu is None or method in _DEGREES, f"method {method!r} gives no derivatives")
    if method in ("linear", "nearest"):
        cells = list(map(_cell, grid, points))
        if method == "nearest":
            place: Value = 0
            for knots, (segment, share) in zip(grid, cells, strict=True):
                place = place * len(knots) + segment + as_dtype(share > 0.5, INDEX)
            return rows_at(values, place, len(grid))
        stencils = [
            Stencil([segment, segment + int(len(knots) > 1)], [1 - share, share])
            for knots, (segment, share) in zip(grid, cells, strict=True)
        ]
        return blended(values, stencils)
    # The one that was fitted at the start does not see later changes to the grid or the values.
    if method != table.method or (spline := getattr(table, "_spline", None)) is None:
        spline = _fitted(grid, values, method)
    bases, c = list(map(Basis, spline.t, map(int, spline.k))), spline.c
    triples = zip(bases, points, [0] * len(grid) if nu is None else nu, strict=True)
    return blended(c, [basis.stencil(x, order) for basis, x, order in triples])


@methods_of(interpolate.RegularGridInterpolator, "__call__")
class Table(Interpolant):
    _FIELDS = "grid", "values", "method", "bounds_error", "fill_value", "_spline"
    _VALUES = "values", "fill_value", "_spline"

    def _built(self, *fields: Any) -> Any:
        return interpolate.RegularGridInterpolator(*fields[:-1])

    def __call__(self, xi: Any, method: str | None = None, *, nu: Any = None) -> Value:
        _check_method(method := method or self.method)
        points = coordinates(xi, len(self.grid))
        pairs = zip(self.grid, points, strict=True)
        is_inside = reduce(operator.and_, ((x >= at[0]) & (x <= at[-1]) for at, x in pairs))
        require(not self.bounds_error or is_inside, "one of the requested xi is out of bounds")
        values = _unbounded(self, points, method, nu)
        if self.bounds_error:
            return values
        extra = values.ndim - is_inside.ndim
        if self.fill_value is not None:
            fill = as_dtype(as_array(self.fill_value), values.dtype)
            values = where(spread(is_inside, extra), values, fill)
        return where(spread(reduce(operator.or_, map(np.isnan, points)), extra), np.nan, values)


@linear_in(interpolate.RegularGridInterpolator, "values", "fill_value")
def regular_grid(
    points: Any,
    values: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> Table:
    _check_method(method)
    grid, values = [as_doubles(knots) for knots in points], inexact(values)
    shapes = [(n,) for n in values.shape[: len(grid)]]
    require([x.shape for x in grid] == shapes, f"the grid does not match a shape of {values.shape}")
    for axis, knots in enumerate(grid):
        if not np.all(knots[1:] > knots[:-1]):
            require(knots[1:] < knots[:-1], f"the points of dimension {axis} must be in order")
            grid[axis], values = knots[::-1], np.flip(values, axis)
    spline = _fitted(grid, values, method) if method in _DEGREES else None
    kind = interpolate.RegularGridInterpolator
    return Table(kind, tuple(map(kept, grid)), values, method, bounds_error, fill_value, spline)


@linear_in(interpolate.interpn, "values", "fill_value")
def interpn(
    points: Any,
    values: Any,
    xi: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> Value:
    table = regular_grid(points, values, method, bounds_error, fill_value)
    result = table(xi)
    # SciPy takes a tuple of numbers for a list of one point.
    return (
        result if result.ndim > table.values.ndim - len(table.grid) else np.expand_dims(result, 0)
    )


@methods_of(interpolate.NdBSpline, "__call__")
class Tensor(Interpolant):
    _FIELDS = "t", "c", "k", "extrapolate"
    _VALUES = ("c",)

    def _built(self, *fields: Any) -> Any:
        return interpolate.NdBSpline(*fields[:3], extrapolate=fields[3])

    def __call__(self, xi: Any, *, nu: Any = None, extrapolate: Any = None) -> Value:
        bases, xi = list(map(Basis, self.t, map(int, self.k))), as_doubles(xi)
        require(xi.shape[-1:] == (len(bases),), f"the points must have {len(bases)} dimensions")
        orders = [0] * len(bases) if nu is None else list(map(int, nu))
        require(len(orders) == len(bases) and min(orders) >= 0, f"nu cannot be {nu!r}")
        points = [xi[..., axis] for axis in range(len(bases))]
        values = blended(as_doubles(self.c), list(map(Basis.stencil, bases, points, orders)))
        if not (self.extrapolate if extrapolate is None else extrapolate):
            for basis, x in zip(bases, points, strict=True):
                is_inside = (x >= basis.ends[0]) & (x <= basis.ends[1])
                values = where(spread(is_inside, values.ndim - x.ndim), values, np.nan)
        return values


@linear_in(interpolate.NdBSpline, "c")
def nd_bspline(t: Any, c: Any, k: Any, *, extrapolate: Any = None) -> Tensor:
    degrees, c = tuple(np.broadcast_to(k, len(t)).tolist()), kept(c)
    bases = [
        Basis(bspline(knots, np.zeros(len(knots)), n).t, n)
        for knots, n in zip(t, degrees, strict=True)
    ]
    require(c.shape[: len(t)] == tuple(x.size for x in bases), "the knots do not match c")
    knots = tuple(basis.t.copy() for basis in bases)
    return Tensor(interpolate.NdBSpline, knots, c, degrees, extrapolate is None or extrapolate)
