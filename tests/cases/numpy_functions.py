"""NumPy's composed functions. A row gives several results for a 2×3 matrix and a 4-vector."""

import numpy as np
from numpy import polynomial
from numpy.lib.stride_tricks import sliding_window_view

from tests.cases import Case, real

MASK = np.array([[True, False, True], [True, True, False]])
KNOTS = np.array([-1.5, -0.5, 0.25, 1.0])
CUBE = np.cos(np.arange(12.0)).reshape(2, 3, 2)
GRID = np.linspace(-2, 2, 90)


def holed(a):
    return np.where(MASK, a, np.nan)


def written(write, a, *args, **kwargs):
    target = a * a
    write(target, *args, **kwargs)
    return target


ROWS = {
    "angles": lambda a, v: (np.deg2rad(v), np.degrees(v), np.fabs(v), np.angle(v), np.fix(v)),
    "parts of a float": lambda a, v: (*np.modf(v), *np.frexp(v), np.ldexp(v, [1, -2, 3, 0])),
    "bit counts": lambda a, v: (v * np.bitwise_count((3 * v).astype(int)),),
    "powers": lambda a, v: (
        *(np.array([2.0, 3.0]) ** a.T, [1, 2, 3] ** np.abs(a), v ** np.arange(4)),
        np.power(v, np.int64(2)),
        *(np.float_power(v, 3), v ** (v > 0).astype(int), (-1) ** np.argmax(v) * v),
    ),
    "clip and round": lambda a, v: (
        *(np.clip(v, -1, 1), v.clip(max=0), np.clip(KNOTS, v[0], None), KNOTS.clip(v, v + 1)),
        *(v * np.round(v, 1), np.around(20 * v, -1), np.nan_to_num(holed(a), nan=2)),
    ),
    "sinc": lambda a, v: (np.sinc(v), np.sinc(v / 30), np.sinc(v - v), np.i0(v)),
    "real branches": lambda a, v: (np.emath.sqrt(v * v + 1), np.real(v), np.imag(v)),
    "reduce": lambda a, v: (
        *(np.add.reduce(a), np.multiply.reduce(a, None), np.maximum.reduce(a, 1, keepdims=True)),
        *(np.logaddexp.reduce(a, 1), np.subtract.reduce(v, initial=1), np.fmin.reduce(holed(a))),
        *(np.logical_and.reduce(a > 0), np.hypot.reduce(v[:0] * 1.0)),
    ),
    "accumulate": lambda a, v: (
        *(np.add.accumulate(a, 1), np.maximum.accumulate(v), np.subtract.accumulate(a, 1)),
        *(np.cumprod(a), np.cumulative_prod(a, axis=1, include_initial=True), np.cumulative_sum(v)),
    ),
    "outer and reduceat": lambda a, v: (
        *(np.subtract.outer(v, a), np.multiply.outer(KNOTS, v[0])),
        *(np.add.reduceat(a, [0, 2, 1], 1), np.maximum.reduceat(v, [0, 3])),
    ),
    "at": lambda a, v: (
        written(np.add.at, v, [0, 2, 0], a[0]),
        written(np.subtract.at, a, (0, np.argmax(a, 1)), v[0]),
        written(np.multiply.at, v, [1, 1, 3], a[1]),
        written(np.add.at, a, (0, slice(2)), v[:2]),
    ),
    "where and initial": lambda a, v: (
        *(np.sum(a, 1, where=MASK, initial=2), np.prod(a, 0, where=a > 0, initial=2)),
        *(np.max(a, 1, where=MASK, initial=0), np.min(v[:0], initial=3), np.mean(a, where=MASK)),
        *(np.any(a > 1, 0, where=MASK), np.all(a > -1, 1), np.count_nonzero(a > 0, 0)),
    ),
    "spreads": lambda a, v: (np.var(a, 1), v.std(ddof=1), np.ptp(a, 0), np.var(a, where=MASK)),
    "averages": lambda a, v: (
        *np.average(a, 1, v[:3] ** 2 + 1, returned=True),
        *(np.average(KNOTS, weights=v * v + 1), np.average(a, 0, keepdims=True)),
    ),
    "covariances": lambda a, v: (
        *(np.cov(a), np.cov(a, rowvar=False, bias=True), np.cov(v), np.corrcoef(v, KNOTS)),
        np.cov(a, fweights=[1, 2, 3], aweights=v[:3] ** 2 + 1),
    ),
    "medians": lambda a, v: (
        np.median(v),
        np.median(a, 1, keepdims=True),
        np.nanmedian(holed(a), 0),
    ),
    "quantiles": lambda a, v: (
        *(np.quantile(a, [0, 0.3, 1], 1), np.percentile(v, 40, method="hazen", keepdims=True)),
        *(np.quantile(KNOTS, 1 / (1 + v[0] ** 2)), np.nanpercentile(holed(a), [10, 75], 0)),
        np.quantile(v, 0.4, method="higher"),
    ),
    "totals without NaN": lambda a, v: tuple(
        f(holed(a), 1) for f in (np.nansum, np.nanprod, np.nancumsum, np.nancumprod, np.nanmean)
    ),
    "spreads without NaN": lambda a, v: tuple(
        f(holed(a), 1) for f in (np.nanvar, np.nanstd, np.nanmax, np.nanargmin)
    ),
    "bins": lambda a, v: (
        *(np.bincount([0, 3, 0, 1], v), np.bincount(np.argmax(a, 0), a[0], minlength=3)),
        *(*np.histogram(v, 2, weights=v * v), np.histogram(a, [-9, 0.5, 9], density=True)[0]),
    ),
    "searches": lambda a, v: (
        *(v * np.searchsorted(GRID, v), np.searchsorted(np.sort(v), a, "right")),
        *(np.digitize(v, KNOTS), np.digitize(v, KNOTS[::-1], right=True), np.isin(a, a[0])),
    ),
    "orders": lambda a, v: (
        *(np.partition(v, 2)[2], v[np.argpartition(v, 1)[1]], np.lexsort((v, v > 0))),
        *np.unique(np.append(v, v[1]), True, True, True),
        *(*np.unique_counts(a), np.sum(np.unique_values(v))),
    ),
    "sets": lambda a, v: (np.union1d(v, a), np.setdiff1d(v, v[:1]), np.intersect1d(v, v[1:])),
    "views": lambda a, v: (
        *(np.fliplr(a), np.flipud(a), np.rot90(a), np.rot90(a, -1), np.rollaxis(a[None], 2)),
        *(*np.atleast_2d(v, v[0]), np.atleast_3d(v), np.matrix_transpose(a), *np.unstack(a)),
        *(*np.broadcast_arrays(a, v[0]), sliding_window_view(v, 2), sliding_window_view(a, 2, 1)),
    ),
    "stacks": lambda a, v: (
        *(np.hstack([v, v[0], 1]), np.hstack([a, a]), np.vstack([a, v[1:]]), np.dstack([a, a])),
        *(np.column_stack([a, v[:2]]), np.stack([v, KNOTS], -1), np.append(a, v)),
        np.block([[a, a[:, :1]], [v]]),
    ),
    "subscripts": lambda a, v: (
        *(np.r_[v, 1, v[0], 0:3], np.c_[v, KNOTS], np.c_[a, v[:2]], np.r_["0,2", v, v * v]),
    ),
    "splits": lambda a, v: (
        *(*np.split(v, 2), *np.array_split(v, 3), *np.hsplit(a, [1]), *np.vsplit(a, 2)),
        *np.dsplit(a[None], 3),
    ),
    "insert and delete": lambda a, v: (
        *(np.insert(v, 1, a[0]), np.insert(a, 1, v[:2], 1), np.insert(KNOTS, [3, 0], v[0])),
        *(np.delete(a, 1, 1), np.delete(v, [0, -1]), np.delete(v, np.argmax(v))),
    ),
    "repeats": lambda a, v: (
        *(np.tile(a, 2), np.tile(v, (2, 1)), np.repeat(a, 2, 1), v.repeat([1, 0, 2, 1])),
        *(np.resize(v, (2, 3)), np.roll(a, 1), np.roll(a, (1, -1), (0, 1))),
        *(*np.meshgrid(v, a[0]), *np.meshgrid(v, KNOTS, indexing="ij", sparse=True)),
    ),
    "pad": lambda a, v: (
        *(np.pad(a, 1), np.pad(v, (1, 2), constant_values=(3, 4)), np.pad(a, ((0, 1), (2, 0)))),
        *(
            np.pad(a, 1, "edge"),
            np.pad(v, 5, "reflect"),
            np.pad(v, 1, "wrap"),
            np.pad(a, 1, "mean"),
        ),
    ),
    "selections": lambda a, v: (
        *(np.select([v < -1, v < 1], [v * v, 2], -v), np.take(v, [5, -1], mode="wrap")),
        *(np.choose([0, 1, 1, 0], [v, v[0]]), np.compress(v[:3] > 0, a, 1), np.extract(a > 0, a)),
        *(np.argwhere(a > 0), np.flatnonzero(v > 0), a[np.unravel_index(np.argmax(a), a.shape)]),
        *(a[np.ix_([1], np.argsort(a[0]))], np.trim_zeros(np.pad(v, 1))),
        np.ravel_multi_index((np.argmax(a, 0), [0, 1, 2]), a.shape),
    ),
    "writes": lambda a, v: (
        *(written(np.fill_diagonal, a, v[:2]), written(np.put, a, [0, 5, 2], v[:2])),
        *(written(np.copyto, a, v[:3], where=a > 0), written(np.putmask, a, a > 0, v)),
        written(np.place, a, a > 0, v[:2]),
        written(np.put_along_axis, a, np.argmax(a, 1, keepdims=True), v[0], 1),
    ),
    "triangles": lambda a, v: (
        *(np.tril(a), np.triu(a, 1), np.trace(a), a.trace(1), np.diag(v, -1), np.diag(a, 1)),
        *(np.diagflat(a[:, 0], 1), a[np.triu_indices_from(a)]),
    ),
    "predicates": lambda a, v: (
        *(v * np.isclose(v, KNOTS, atol=1), np.allclose(v, v), np.array_equal(v, a)),
        *(np.array_equiv(a, a[0]), np.isposinf(v), np.iscomplexobj(v), np.isreal(v)),
    ),
    "grids": lambda a, v: (
        *(np.linspace(v[0], v[1], 4), *np.linspace(a[0], 1, 3, False, True, axis=1)),
        *(np.logspace(0, v[0] / 4, 3), np.geomspace(1, v[0] ** 2 + 1, 3)),
    ),
    "differences": lambda a, v: (
        *(np.diff(v, 2), np.diff(a, axis=0, prepend=0), np.ediff1d(v, v[0]), np.unwrap(3 * v)),
        *(np.trapezoid(a), np.trapezoid(KNOTS, v), np.trapezoid(a, dx=v[0], axis=0)),
    ),
    "gradient": lambda a, v: (
        *(*np.gradient(a, 0.5), np.gradient(v, KNOTS), np.gradient(v, edge_order=2)),
        np.gradient(v, np.cumsum(v * v + 1), edge_order=2),
    ),
    "interp": lambda a, v: (
        *(np.interp(a, KNOTS, v), np.interp(v[0], GRID, np.sin(GRID)), np.interp(v, [0], [1])),
        *(np.interp(KNOTS, np.cumsum(v * v + 0.5) - 2, v, 7, v[0]),),
        np.interp(v, KNOTS, v, period=2.2),
    ),
    "convolve": lambda a, v: (
        *(np.convolve(v, a[0]), np.convolve(v[:2], v, "same"), np.correlate(v, a[0])),
        *(np.correlate(v[:2], v, "same"), np.correlate(a[0], v, "full")),
        np.convolve(np.tile(v, 5), np.tile(a[0], 6), "valid"),
        np.correlate(np.tile(v, 5), np.tile(a[0], 6), "same"),
    ),
    "polynomials": lambda a, v: (
        *(np.polyval(v, a), np.polyval([1, 2, 3], v), np.poly1d([1, 2])(v), np.vander(v, 3)),
        *(np.polyadd(v, a[0]), np.polysub(a[0], v), np.polymul(v, a[0]), np.poly(v)),
        *(np.polyder(v, 2), np.polyint(v, k=2), np.polyfit(KNOTS, v, 2)),
    ),
    "series": lambda a, v: (
        *(polynomial.polynomial.polyval(v, a), polynomial.polynomial.polyval(KNOTS, v)),
        *(polynomial.chebyshev.chebval(a[0], v), polynomial.legendre.legval(a[0], v)),
        *(polynomial.hermite.hermval(a[0], v), polynomial.hermite_e.hermeval(a[0], v)),
        polynomial.laguerre.lagval(a[0], v),
    ),
    "dot": lambda a, v: (
        *(np.dot(a, CUBE), np.dot(CUBE, a), np.dot(v[0], a), np.vdot(a, a), np.inner(a, a)),
        *(np.outer(a, v), np.vecdot(a, v[1:]), np.tensordot(a, CUBE), np.tensordot(v, v, 0)),
        np.tensordot(CUBE, a, ([2, 1], [0, 1])),
    ),
    "kron and cross": lambda a, v: (np.kron(a, v), np.cross(a, v[1:]), np.cross(a.T, v[1:], 0)),
    "einsum of one": lambda a, v: (
        *(np.einsum("ji", a), np.einsum("ij->", a), np.einsum("ii", a[:, 1:])),
        *(np.einsum("ii->i", a[:, 1:]), np.einsum(a, [..., 0], [0, ...])),
    ),
    "einsum of several": lambda a, v: (
        *(np.einsum("ij,kj", a, a), np.einsum("ij,ij->i", a, a), np.einsum("i,j->ji", v, a[0])),
        *(np.einsum("iji,ij->j", CUBE, a), np.einsum("...j,...jk->...k", a, CUBE)),
        *(np.einsum("i,ij,j", v[:2], a, v[1:]), np.einsum("ij,ij,->j", a, a[:1], v[0])),
    ),
    "mapping": lambda a, v: (
        *(np.apply_along_axis(lambda r: np.outer(r, r), 0, a), np.apply_over_axes(np.sum, a, [1])),
        np.piecewise(v, [v < -1, v > 1], [lambda x: x * x, 3, np.negative]),
        np.vectorize(lambda x, y: x * y if x > 0 else y - x)(a, v[0]),
    ),
}


def flattened(row):
    return lambda a, v: np.concatenate([np.ravel(result) for result in row(a, v)])


CASES = {title: Case(flattened(row), real(2, 3), real(4)) for title, row in ROWS.items()}
