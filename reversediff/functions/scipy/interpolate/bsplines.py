"""B-splines: their basis, `BSpline`, and fitting one to values."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import interpolate

from reversediff.functions.arguments import as_doubles, known
from reversediff.functions.scipy.checks import require
from reversediff.functions.scipy.interpolate.objects import (
    Interpolant,
    at_axis,
    kept,
    linear_in,
    methods_of,
)
from reversediff.functions.scipy.interpolate.pieces import (
    as_extrapolation,
    over_periods,
    within_period,
)
from reversediff.functions.scipy.tables import (
    Stencil,
    blended,
    rows_at,
    segment_of,
    solve_rows,
    spread,
)
from reversediff.primitives.composite import held
from reversediff.primitives.core import Array, Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.movement import scatter_add
from reversediff.primitives.registry import implements, unsupported

# The order of the derivative that each of these ends holds at zero.
NAMED_ENDS = {"clamped": 1, "natural": 2}


class Basis(NamedTuple):
    """The B-splines of degree `k` on the knots `t`."""

    t: Value
    k: int

    @property
    def size(self) -> int:
        return len(self.t) - self.k - 1

    @property
    def ends(self) -> tuple[Value, Value]:
        return self.t[self.k], self.t[self.size]

    def first_at(self, x: Value) -> Value:
        """The first of the k + 1 that are not zero at each point."""
        return segment_of(self.t[self.k : self.size + 1], x)

    def stencil(self, x: Value, nu: int = 0, first: Value = None) -> Stencil:
        """Their values or derivatives, by the recurrence of Cox and de Boor."""
        t, k = self
        first = self.first_at(x) if first is None else first
        rows = [first + j if j else first for j in range(k + 1)]
        knots = [rows_at(t[j:], first) for j in range(1, 2 * k + 1)]
        weights = [np.full(x.shape, float(nu <= k))[()]]
        for degree in range(1, k + 1):
            # Knots that coincide are the ends of a spline that is zero.
            spans = held(t[degree:] - t[:-degree])
            inverses = where(spans > 0, 1 / where(spans > 0, t[degree:] - t[:-degree], 1), 0)
            raised: list[Value] = [0.0]
            for j, weight in enumerate(weights):
                share = weight * rows_at(inverses[k - degree + j + 1 :], first)
                if degree > k - nu:
                    down, up = -degree * share, degree * share
                else:
                    down, up = share * (knots[k + j] - x), share * (x - knots[k - degree + j])
                raised[j:] = raised[j] + down if j else down, up
            weights = raised
        if nu >= k:
            weights = [where(np.isnan(x), np.nan, weight) for weight in weights]
        return Stencil(rows, weights)

    def at(self, c: Value, x: Value, nu: int = 0) -> Value:
        return blended(c, [self.stencil(x, nu)])

    def rows(self, x: Value, nu: int = 0) -> tuple[Value, Array]:
        """The entries and the columns of the matrix that takes coefficients to values."""
        first = known(self._replace(t=held(self.t)).first_at(held(x)))
        columns, entries = self.stencil(x, nu, first)
        return np.stack(entries, axis=1), np.stack(columns, axis=1)


def differentiated(basis: Basis, c: Value, nu: int) -> tuple[Value, Value, int]:
    """A derivative, or an integral for a negative order. `c` is padded to the knots' length."""
    t, k = basis
    require(nu <= k, f"the order of a derivative ({nu}) cannot pass that of the spline ({k})")
    c, extra = c[: basis.size], c.ndim - 1
    for _ in range(nu):
        require((spans := t[k + 1 : -1] - t[1 : -k - 1]) > 0, "the spline has repeated knots")
        t, c, k = t[1:-1], np.diff(c, axis=0) * k / spread(spans, extra), k - 1
    for _ in range(-nu):
        areas = np.cumsum(c * spread(t[k + 1 :] - t[: -k - 1], extra), axis=0) / (k + 1)
        t, c, k = np.pad(t, 1, "edge"), np.pad(areas, [(1, 0)] + [(0, 0)] * extra), k + 1
    return t, np.pad(c, [(0, k + 1)] + [(0, 0)] * extra, "edge" if nu < 0 else "constant"), k


def integral(basis: Basis, c: Value, a: Any, b: Any, extrapolate: Any) -> Value:
    """Unless it is extrapolated, a spline counts as zero outside its ends."""
    t, totals, k = differentiated(basis, c, -1)

    def between(a: Value, b: Value) -> Value:
        return Basis(t, k).at(totals, b) - Basis(t, k).at(totals, a)

    a, b = as_doubles(a), as_doubles(b)
    if extrapolate == "periodic":
        return over_periods(between, a, b, *basis.ends)
    return between(a, b) if extrapolate else between(*(clamped(x, *basis.ends) for x in (a, b)))


def clamped(x: Value, low: Value, high: Value) -> Value:
    """As `np.clip`, but on a bound the derivative is that from inside."""
    return where(x < low, low, where(x > high, high, x))


@methods_of(interpolate.BSpline, "__call__", "integrate")
class Spline(Interpolant):
    _FIELDS = "t", "c", "k", "extrapolate", "axis"
    _VALUES = ("c",)

    def _built(self, *fields: Any) -> Any:
        return interpolate.BSpline.construct_fast(*fields)

    @property
    def tck(self) -> tuple[Value, Value, int]:
        return self.t, self.c, self.k

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Value:
        x, c, basis = as_doubles(x), as_doubles(self.c), Basis(as_doubles(self.t), self.k)
        require(operator.index(nu) >= 0, "the order of a derivative cannot be negative")
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        first, last = basis.ends
        if extrapolate == "periodic":
            x, extrapolate = within_period(x, first, last), False
        values = basis.at(c, x, nu)
        if not extrapolate:
            values = where(spread((x >= first) & (x <= last), c.ndim - 1), values, np.nan)
        return at_axis(values, x.ndim, self.axis)

    def derivative(self, nu: int = 1) -> "Spline":
        tck = differentiated(Basis(self.t, self.k), self.c, nu)
        return Spline(interpolate.BSpline, *tck, self.extrapolate, self.axis)

    def antiderivative(self, nu: int = 1) -> "Spline":
        tck = differentiated(Basis(self.t, self.k), self.c, -nu)
        extrapolate = self.extrapolate != "periodic" and self.extrapolate
        return Spline(interpolate.BSpline, *tck, extrapolate, self.axis)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Value:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        return integral(Basis(as_doubles(self.t), self.k), as_doubles(self.c), a, b, extrapolate)


@linear_in(interpolate.BSpline, "c")
def bspline(t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> Spline:
    basis, c = Basis(t := as_doubles(t), operator.index(k)), as_doubles(c)
    c = np.moveaxis(c, axis := normalize_axis_index(axis, c.ndim), 0)
    require(t.ndim == 1 and 0 <= k < basis.size, f"degree {k} needs at least {2 * k + 2} knots")
    require(len(c) >= basis.size, "the knots, the coefficients and the degree are inconsistent")
    is_sorted = np.isfinite(t).all() & np.all(held(np.diff(t)) >= 0) & (t[k] < t[basis.size])
    require(is_sorted, "the knots must be finite and in order, and the inner ones not all equal")
    return Spline(
        interpolate.BSpline, kept(t), kept(c), basis.k, as_extrapolation(extrapolate, False), axis
    )


@implements(vars(interpolate.BSpline)["construct_fast"].__func__)
def construct_fast(
    cls: type, t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0
) -> Spline:
    if cls is not interpolate.BSpline:
        raise unsupported(f"{cls.__name__}.construct_fast", "a subclass is not honoured")
    return Spline(cls, as_doubles(t), as_doubles(c), k, extrapolate, axis)


def with_ends(x: Value, inner: Value, k: int) -> Value:
    """Knots that start and end with the first and last of `x`, k + 1 times."""
    return np.concatenate([np.repeat(x[:1], k + 1), inner, np.repeat(x[-1:], k + 1)])


def interpolating(x: Value, y: Value, k: int) -> tuple[Basis, Value]:
    """The spline through the values along the first axis, with no knots next to its ends."""
    require(len(x) > k, f"a spline of degree {k} needs at least {k + 1} points")
    if k < 2:
        return Basis(np.pad(x, (k, 1), "edge"), k), kept(y)
    skipped = (k + 1) // 2
    inner = x if k % 2 else (x[1:] + x[:-1]) / 2
    basis = Basis(with_ends(x, inner[skipped:-skipped], k), k)
    return basis, solve_rows(*basis.rows(x), y)


def _periodic(x: Value, y: Value, k: int) -> tuple[Basis, Value]:
    require(abs(y[0] - y[-1]) <= 1e-15 + 1e-5 * abs(y[-1]), "the first and last values differ")
    if k < 2:
        return interpolating(x, y, k)
    if (count := len(x) - 1) < k:
        raise unsupported("scipy.interpolate.make_interp_spline", "a period has too few points")
    inner = x if k % 2 else np.concatenate([x[:1], (x[:-2] + x[1:-1]) / 2, x[-1:]])
    period = x[-1] - x[0]
    basis = Basis(
        np.concatenate([inner[-k - 1 : -1] - period, inner, inner[1 : k + 1] + period]), k
    )
    entries, columns = basis.rows(x[:-1])
    c = solve_rows(entries, columns % count, y[:-1], is_cyclic=True)
    return basis, rows_at(c, np.arange(basis.size) % count)


def _conditions(end: Any, shape: Sequence[int]) -> list[tuple[int, Value]]:
    if isinstance(end, str):
        require(end in NAMED_ENDS, f"unknown boundary condition {end!r}")
        end = [(NAMED_ENDS[end], np.zeros(shape))]
    pairs = () if end is None else end
    return [(int(nu), as_doubles(value).reshape(1, *shape)) for nu, value in pairs]


def sampled(x: Any, y: Any, axis: int, check_finite: bool) -> tuple[Value, Value, int]:
    """The points, the values with their axis first, and where that axis was."""
    x, y = as_doubles(x), as_doubles(y)
    y = np.moveaxis(y, axis := normalize_axis_index(axis, y.ndim), 0)
    require(x.shape == y.shape[:1], f"x has shape {x.shape}, but y has {len(y)} values")
    if check_finite:
        require(np.isfinite(x).all() & np.isfinite(y).all(), "x and y must be finite")
    return x, y, axis


@linear_in(interpolate.make_interp_spline, "y")
def make_interp_spline(
    x: Any,
    y: Any,
    k: int = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Spline:
    (x, y, axis), k = sampled(x, y, axis, check_finite), operator.index(k)
    require(x[1:] > x[:-1], "x must be a strictly increasing sequence")
    require(k >= 0, "the degree cannot be negative")
    name = bc_type if isinstance(bc_type, str | None) else ""
    if name == "periodic":
        if t is not None:
            raise NotImplementedError("the knots of a periodic spline cannot be given")
        basis, c = _periodic(x, y, k)
        return Spline(interpolate.BSpline, basis.t, c, k, k < 2 or "periodic", axis)
    ends = (None, None) if name in (None, "not-a-knot") else (name, name) if name else bc_type
    left, right = (_conditions(end, y.shape[1:]) for end in ends)
    if t is None and not left and not right:
        basis, c = interpolating(x, y, k)
        return Spline(interpolate.BSpline, basis.t, c, k, True, axis)
    require(k > 0 and all(0 <= nu <= k for nu, _ in left + right), "bad boundary conditions")
    basis = Basis(with_ends(x, x[1:-1], k) if t is None else kept(t), k)
    require(basis.size == len(x) + len(left) + len(right), "the knots do not match the conditions")
    require(held(np.diff(basis.t)) >= 0, "the knots must be in order")
    require(held(x[0] - basis.t[k]) >= 0 and held(basis.t[-k] - x[-1]) >= 0, "x is out of bounds")
    groups = [(x[:1], *end) for end in left] + [(x, 0, y)] + [(x[-1:], *end) for end in right]
    parts = [(*basis.rows(points, nu), values) for points, nu, values in groups]
    c = solve_rows(*map(np.concatenate, zip(*parts, strict=True)))
    return Spline(interpolate.BSpline, basis.t, c, k, True, axis)


def least_squares(basis: Basis, x: Value, y: Value, w: Any) -> Value:
    """The coefficients that fit the values best, by a dense QR factorisation."""
    require(len(x) >= basis.size > basis.k, "there are too few points or too few knots")
    is_inside = (held(x - basis.ends[0]) >= 0) & (held(basis.ends[1] - x) >= 0)
    require(is_inside, "x must lie between the ends of the knots")
    (rows, weights), shape = basis.stencil(x), (len(x), basis.size)
    places = np.stack(rows) + np.arange(len(x)) * basis.size
    design, values = scatter_add(np.zeros(shape), places, np.stack(weights)), y.reshape(len(y), -1)
    if w is not None:
        require((w := as_doubles(w)).shape == x.shape, "w must have one weight for each point")
        design, values = design * w[:, None], values * w[:, None]
    q, r = np.linalg.qr(design)
    return np.linalg.solve(r, q.T @ values).reshape(basis.size, *y.shape[1:])


@linear_in(interpolate.make_lsq_spline, "y")
def make_lsq_spline(
    x: Any,
    y: Any,
    t: Any,
    k: int = 3,
    w: Any = None,
    axis: int = 0,
    check_finite: bool = True,
    *,
    method: str = "qr",
) -> Spline:
    (x, y, axis), basis = sampled(x, y, axis, check_finite), Basis(kept(t), operator.index(k))
    require(method in ("qr", "norm-eq"), f"unknown method {method!r}")
    require(np.all(x[1:] >= x[:-1]) & np.all(held(np.diff(basis.t)) >= 0), "x and t must be sorted")
    return Spline(interpolate.BSpline, basis.t, least_squares(basis, x, y, w), basis.k, True, axis)
