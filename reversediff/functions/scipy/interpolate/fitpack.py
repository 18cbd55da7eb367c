"""FITPACK's splines, as `(t, c, k)` and as objects. Smoothing picks knots, so it is refused."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import interpolate

from reversediff.functions.arguments import as_doubles
from reversediff.functions.scipy.checks import require
from reversediff.functions.scipy.interpolate.bsplines import (
    Basis,
    Spline,
    clamped,
    differentiated,
    integral,
    interpolating,
    least_squares,
    sampled,
    with_ends,
)
from reversediff.functions.scipy.interpolate.crossings import crossings
from reversediff.functions.scipy.interpolate.objects import Interpolant, methods_of
from reversediff.functions.scipy.tables import blended
from reversediff.operands.coercion import as_array
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.registry import implements, unsupported

_OUTSIDE = "extrapolate", "zeros", "raise", "const"
Tck = tuple[Value, Value, int]


def _code_of(ext: Any) -> int:
    require(ext in _OUTSIDE or ext in range(4), f"unknown extrapolation mode {ext!r}")
    return _OUTSIDE.index(ext) if isinstance(ext, str) else int(ext)


def _is_object(tck: Any) -> bool:
    kind, base = type(tck), interpolate.BSpline
    # SciPy's functions call these methods, where ours read the coefficients.
    names = "__call__", "integrate"
    if issubclass(kind, base) and any(getattr(kind, x) is not getattr(base, x) for x in names):
        raise unsupported(kind.__name__, "it replaces a method of BSpline, so call that itself")
    return isinstance(tck, base | Spline)


def _parts(tck: Any) -> tuple[Basis, Value]:
    t, c, k = tck
    return Basis(as_doubles(t), operator.index(k)), as_doubles(c)


def _refuse_smoothing(name: str, s: Any, bounds: Sequence[Any]) -> None:
    if s is None or s != 0:
        raise unsupported(f"scipy.interpolate.{name}", "smoothing is not honoured, only s=0")
    if any(bound is not None for bound in bounds):
        raise unsupported(f"scipy.interpolate.{name}", "bounds are not honoured")


def _fitted(x: Any, y: Any, k: int, w: Any, inner: Any = None, check_finite: bool = False) -> Tck:
    """The spline through the values, or the best one with these inner knots."""
    x, y, _ = sampled(x, y, 0, check_finite)
    require(y.ndim == 1 and 1 <= k <= 5, "y must be a vector, and the degree from 1 to 5")
    require(x[1:] > x[:-1] if inner is None else x[1:] >= x[:-1], "x must be increasing")
    if inner is None:
        require(w is None or as_array(w) > 0, "the weights must be positive")
        basis, c = interpolating(x, y, k)
    else:
        basis = Basis(with_ends(x, as_doubles(inner), k), k)
        require(np.diff(basis.t[k:-k]) > 0, "the inner knots must increase, and lie inside x")
        c = least_squares(basis, x, y, w)
    return basis.t, np.pad(c, (0, k + 1)), k


@implements(interpolate.splrep)
def splrep(
    x: Any,
    y: Any,
    w: Any = None,
    xb: Any = None,
    xe: Any = None,
    k: int = 3,
    task: int = 0,
    s: Any = None,
    t: Any = None,
) -> Tck:
    if task != 0 and (task != -1 or t is None):
        raise unsupported("scipy.interpolate.splrep", f"task={task} is not honoured")
    _refuse_smoothing("splrep", 0 if t is not None or (s is None and w is None) else s, (xb, xe))
    return _fitted(x, y, k, w, t)


@implements(interpolate.splev)
def splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Value:
    if _is_object(tck):
        require(tck.c.ndim == 1 and ext == 0, "a BSpline needs ext=0 and a vector of coefficients")
        return Spline.__call__(tck, x, der, extrapolate=True)
    x, (basis, c) = as_doubles(x), _parts(tck)
    if c.ndim > 1:
        return [splev(x, (basis.t, row, basis.k), der, ext) for row in c]
    require(0 <= der <= basis.k and ext in range(4), f"der={der} or ext={ext} is out of range")
    require(len(c) >= basis.size, "the knots, the coefficients and the degree are inconsistent")
    is_outside = (x < basis.ends[0]) | (x > basis.ends[1])
    require(ext != 2 or ~is_outside, "found an x that is not in the domain")
    # FITPACK extrapolates a derivative, even where it holds the value constant.
    values = basis.at(c, clamped(x, *basis.ends) if ext == 3 and not der else x, der)
    return where(is_outside, 0, values) if ext == 1 else values


@implements(interpolate.splint)
def splint(a: Any, b: Any, tck: Any) -> Value:
    basis, c = _parts(tck.tck if _is_object(tck) else tck)
    if c.ndim > 1:
        require(not _is_object(tck), "a BSpline must have a vector of coefficients")
        return [integral(basis, row, a, b, extrapolate=False) for row in c]
    return integral(basis, c, a, b, extrapolate=False)


@implements(interpolate.sproot)
def sproot(tck: Any, mest: int = 10) -> Value:
    basis, c = _parts(tck.tck if _is_object(tck) else tck)
    if c.ndim > 1:
        raise unsupported("scipy.interpolate.sproot", "it is given more than one curve")
    return crossings(
        lambda t, c: interpolate.sproot((t, c, basis.k), mest),
        (basis.t, c),
        lambda x, nu: basis.at(c, x, nu),
    )


@implements(interpolate.splder)
def splder(tck: Any, n: int = 1) -> Any:
    return tck.derivative(n) if _is_object(tck) else differentiated(*_parts(tck), n)


@implements(interpolate.splantider)
def splantider(tck: Any, n: int = 1) -> Any:
    return tck.antiderivative(n) if _is_object(tck) else differentiated(*_parts(tck), -n)


@methods_of(interpolate.UnivariateSpline, "__call__", "integral", "derivatives")
class Curve(Interpolant):
    _FIELDS = "_eval_args", "ext"

    def _built(self, *fields: Any) -> Any:
        kind: Any = self._plain_type()
        return kind._from_tck(*fields)

    def __call__(self, x: Any, nu: int = 0, ext: Any = None) -> Value:
        if not (x := as_array(x)).size:
            return np.zeros(0)
        return splev(x, self._eval_args, nu, self.ext if ext is None else _code_of(ext))

    def integral(self, a: Any, b: Any) -> Value:
        return splint(a, b, self._eval_args)

    def derivatives(self, x: Any) -> Value:
        orders = range(self._eval_args[2] + 1)
        values = np.stack([splev(x, self._eval_args, nu, ext=2) for nu in orders], axis=-1)
        return list(values) if values.size > len(orders) else values.reshape(-1)

    def derivative(self, n: int = 1) -> "Curve":
        ext = 1 if self.ext == 3 else self.ext
        return Curve(interpolate.UnivariateSpline, splder(self._eval_args, n), ext)

    def antiderivative(self, n: int = 1) -> "Curve":
        return Curve(interpolate.UnivariateSpline, splantider(self._eval_args, n), self.ext)

    def roots(self) -> Value:
        t, _, k = self._eval_args
        if k != 3:
            raise NotImplementedError("finding roots is unsupported for splines that are not cubic")
        return sproot(self._eval_args, 3 * (len(t) - 7))

    def get_knots(self) -> Value:
        t, _, k = self._eval_args
        return t[k : len(t) - k]

    def get_coeffs(self) -> Value:
        t, c, k = self._eval_args
        return c[: len(t) - k - 1]


@implements(interpolate.UnivariateSpline)
def univariate(
    x: Any,
    y: Any,
    w: Any = None,
    bbox: Any = (None, None),
    k: int = 3,
    s: Any = None,
    ext: Any = 0,
    check_finite: bool = False,
) -> Curve:
    _refuse_smoothing("UnivariateSpline", s, bbox)
    return interpolated(x, y, w, bbox, k, ext, check_finite)


@implements(interpolate.InterpolatedUnivariateSpline)
def interpolated(
    x: Any,
    y: Any,
    w: Any = None,
    bbox: Any = (None, None),
    k: int = 3,
    ext: Any = 0,
    check_finite: bool = False,
) -> Curve:
    _refuse_smoothing("InterpolatedUnivariateSpline", 0, bbox)
    tck = _fitted(x, y, k, w, check_finite=check_finite)
    return Curve(interpolate.InterpolatedUnivariateSpline, tck, _code_of(ext))


@implements(interpolate.LSQUnivariateSpline)
def fitted_on_knots(
    x: Any,
    y: Any,
    t: Any,
    w: Any = None,
    bbox: Any = (None, None),
    k: int = 3,
    ext: Any = 0,
    check_finite: bool = False,
) -> Curve:
    _refuse_smoothing("LSQUnivariateSpline", 0, bbox)
    tck = _fitted(x, y, k, w, t, check_finite)
    return Curve(interpolate.LSQUnivariateSpline, tck, _code_of(ext))


def through_grid(grid: Sequence[Value], values: Value, degrees: Sequence[int]) -> tuple[Any, Value]:
    """The bases and the coefficients of the spline through values on a grid."""
    bases: list[Basis] = []
    for axis, (x, k) in enumerate(zip(grid, degrees, strict=True)):
        basis, c = interpolating(x, np.moveaxis(values, axis, 0), k)
        bases, values = [*bases, basis], np.moveaxis(c, 0, axis)
    return bases, values


def _on_surface(tck: Sequence[Any], degrees: Any, points: Any, orders: Any, grid: bool) -> Value:
    bases = [Basis(as_doubles(t), k) for t, k in zip(tck[:2], degrees, strict=True)]
    points = list(map(as_doubles, points))
    if grid:
        require(all(x.ndim < 2 for x in points), "x and y must be vectors when grid is True")
        x, y = (x.reshape(-1) for x in points)
        require(np.all(x[1:] >= x[:-1]) & np.all(y[1:] >= y[:-1]), "x and y must be increasing")
        points = [x[:, None], y[None, :]]
    stencils = []
    for basis, x, nu in zip(bases, points, orders, strict=True):
        require(0 <= nu < basis.k, f"a derivative must be of an order below {basis.k}")
        stencils.append(basis.stencil(clamped(x, *basis.ends), nu))
    return blended(as_doubles(tck[2]).reshape([basis.size for basis in bases]), stencils)


@methods_of(interpolate.BivariateSpline.__base__, "__call__")
@methods_of(interpolate.BivariateSpline, "ev", "integral")
class Surface(Interpolant):
    _FIELDS = "tck", "degrees"

    def _built(self, *fields: Any) -> Any:
        return interpolate.RectBivariateSpline._from_tck((*fields[0], *fields[1]))

    def __call__(self, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Value:
        return _on_surface(self.tck, self.degrees, (x, y), (dx, dy), grid)

    def ev(self, xi: Any, yi: Any, dx: int = 0, dy: int = 0) -> Value:
        if type(self).__call__ not in (Surface.__call__, interpolate.BivariateSpline.__call__):
            raise unsupported(f"{type(self).__name__}.ev", "its class has a __call__ of its own")
        return _on_surface(self.tck, self.degrees, (xi, yi), (dx, dy), grid=False)

    def integral(self, xa: Any, xb: Any, ya: Any, yb: Any) -> Value:
        across, down = map(Basis, map(as_doubles, self.tck[:2]), self.degrees)
        c = as_doubles(self.tck[2]).reshape(across.size, down.size)
        return integral(down, integral(across, c, xa, xb, False), ya, yb, False)

    def get_knots(self) -> tuple[Value, Value]:
        return self.tck[0], self.tck[1]

    def get_coeffs(self) -> Value:
        return self.tck[2]


@implements(interpolate.RectBivariateSpline)
def rect_bivariate(
    x: Any, y: Any, z: Any, bbox: Any = (None,) * 4, kx: int = 3, ky: int = 3, s: Any = 0
) -> Surface:
    _refuse_smoothing("RectBivariateSpline", s, bbox)
    x, y, z = as_doubles(x).reshape(-1), as_doubles(y).reshape(-1), as_doubles(z)
    require(np.all(x[1:] > x[:-1]) & np.all(y[1:] > y[:-1]), "x and y must be strictly increasing")
    require(z.shape == (len(x), len(y)), f"z must have shape {(len(x), len(y))}, not {z.shape}")
    require(1 <= kx <= 5 and 1 <= ky <= 5, "the degrees must be from 1 to 5")
    (across, down), c = through_grid((x, y), z, (kx, ky))
    return Surface(interpolate.RectBivariateSpline, (across.t, down.t, c.flatten()), (kx, ky))


@implements(interpolate.bisplev)
def bisplev(x: Any, y: Any, tck: Any, dx: int = 0, dy: int = 0) -> Value:
    values = _on_surface(tck, tck[3:], (x, y), (dx, dy), grid=True)
    return values if len(values) > 1 else values[0] if values.size > 1 else values[0, 0]
