"""`LinearNDInterpolator` and `griddata`. The sites of their values can have no derivative."""

from typing import Any

import numpy as np
from scipy import interpolate, spatial

from reversediff.functions.arguments import as_doubles, known
from reversediff.functions.scipy.checks import require
from reversediff.functions.scipy.interpolate.grids import coordinates
from reversediff.functions.scipy.interpolate.lines import interp1d
from reversediff.functions.scipy.interpolate.objects import Interpolant, kept, linear_in, methods_of
from reversediff.functions.scipy.tables import Stencil, blended, rows_at, spread
from reversediff.operands.coercion import as_array
from reversediff.primitives.core import INDEX, Primitive, Rule, Spec, Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.linalg.basic import stacked
from reversediff.primitives.registry import unsupported


def _search(points: Value, *, find: Rule) -> Value:
    found = np.reshape(find(points.reshape(-1, points.shape[-1])), points.shape[:-1])
    return found.astype(INDEX)[()]


# The number that one of SciPy's searches gives to each point. Replays search again.
search = stacked(
    Primitive(
        "search",
        _search,
        lambda points, **_: Spec(points.shape[:-1], INDEX),
        raises=(ValueError,),
        builtin=False,
    )
)


def _points(xi: Any, ndim: int) -> Value:
    return np.stack(coordinates(xi, ndim), axis=-1)


def _sites(points: Any, rescale: bool = False) -> Any:
    if rescale:
        raise unsupported("scipy.interpolate", "rescale=True is not honoured for scattered sites")
    if isinstance(points, tuple):
        points = _points(points, len(points))
    sites = np.array(known(points), float)
    return sites.reshape(-1, 1) if sites.ndim == 1 else sites


@methods_of(interpolate.LinearNDInterpolator, "__call__")
class Mesh(Interpolant):
    _FIELDS = "tri", "values", "fill_value", "values_shape", "scale"
    _VALUES = "values", "fill_value"

    def _built(self, *fields: Any) -> Any:
        tri, values, fill_value, shape, _ = fields
        return interpolate.LinearNDInterpolator(tri, values.reshape(-1, *shape), fill_value)

    def __call__(self, *args: Any) -> Value:
        if self.scale is not None:
            raise unsupported("scipy.interpolate.LinearNDInterpolator", "it is rescaled")
        ndim = self.tri.ndim
        points = _points(args, ndim)
        found = search(points, find=self.tri.find_simplex)
        simplex = np.maximum(found, 0)
        # Each simplex has a matrix and an origin, which give the shares of all corners but one.
        transform = rows_at(self.tri.transform, simplex)
        offsets = np.expand_dims(points - transform[..., ndim, :], -2)
        shares = np.sum(transform[..., :ndim, :] * offsets, axis=-1)
        corners = rows_at(self.tri.simplices.astype(INDEX), simplex)
        weights = [*(shares[..., k] for k in range(ndim)), 1 - np.sum(shares, axis=-1)]
        table = self.values.reshape(-1, *self.values_shape)
        values = blended(table, [Stencil([corners[..., k] for k in range(ndim + 1)], weights)])
        return where(spread(found < 0, table.ndim - 1), as_doubles(self.fill_value), values)


@linear_in(interpolate.LinearNDInterpolator, "values", "fill_value")
def linear_nd(points: Any, values: Any, fill_value: Any = np.nan, rescale: bool = False) -> Mesh:
    is_meshed = isinstance(points, spatial.Delaunay) and not rescale
    tri = points if is_meshed else spatial.Delaunay(_sites(points, rescale))
    require(len(values := kept(values)) == tri.npoints, "there must be a value for each site")
    fields = tri, values.reshape(len(values), -1), fill_value, values.shape[1:], None
    return Mesh(interpolate.LinearNDInterpolator, *fields)


@linear_in(interpolate.griddata, "values", "fill_value")
def griddata(
    points: Any,
    values: Any,
    xi: Any,
    method: str = "linear",
    fill_value: Any = np.nan,
    rescale: bool = False,
) -> Value:
    require(method in ("nearest", "linear", "cubic"), f"unknown method {method!r}")
    if (sites := _sites(points, rescale)).shape[-1] == 1:
        fill = "extrapolate" if method == "nearest" else fill_value
        line = interp1d(sites.ravel(), values, method, 0, bounds_error=False, fill_value=fill)
        return line(xi[0] if isinstance(xi, tuple) else xi)
    if method == "cubic":
        raise unsupported("scipy.interpolate.griddata", "method='cubic' is not honoured")
    if method == "linear":
        return linear_nd(sites, values, fill_value)(*xi if isinstance(xi, tuple) else [xi])
    require(len(values := as_array(values)) == len(sites), "there must be a value for each site")
    tree = spatial.cKDTree(sites)
    return rows_at(as_doubles(values), search(_points(xi, tree.m), find=lambda x: tree.query(x)[1]))
