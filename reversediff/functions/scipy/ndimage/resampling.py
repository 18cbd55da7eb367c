"""Reading an array between its samples, by the values and by the coordinates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage, special

import reversediff.functions.scipy.special  # noqa: F401  (registers the ufuncs used here)
from reversediff.functions.arguments import as_doubles, known
from reversediff.functions.scipy.ndimage.arguments import (
    check_mode,
    delivered,
    extended,
    for_each,
    refuse_in_place,
    require,
)
from reversediff.functions.scipy.tables import Stencil, blended, solve_rows, spread
from reversediff.operands.coercion import as_array
from reversediff.primitives.core import FLOAT, INDEX, Value
from reversediff.primitives.elementwise import as_dtype, where
from reversediff.primitives.registry import implements, unsupported

# SciPy adds this margin before it fits a spline, in the modes for which it has no exact fit.
_MARGIN = 12
# Up to this length, SciPy's own fit is taken as a matrix. It is not exact for a short axis.
_LONGEST_DENSE_FIT = 64
_FARTHEST = 2.0**52


def _folded(rows: Value, length: int, mode: str) -> Value:
    """The coefficients that stand at these rows, some of which are beyond the array."""
    if mode == "grid-wrap" or length == 1:
        return rows % length
    if mode in ("reflect", "grid-mirror"):
        return np.minimum(rows % (2 * length), ~rows % (2 * length))
    return np.minimum(rows % (2 * length - 2), -rows % (2 * length - 2))


def _weights(share: Value, order: int) -> list[Value]:
    """The B-splines on the integers that are not zero at `share`, between 0 and 1."""
    weights: list[Value] = [np.ones(share.shape)[()]]
    for degree in range(1, order + 1):
        rises = [w * (share + (degree - 1 - j)) / degree for j, w in enumerate(weights)]
        falls = [w * (j + 1 - share) / degree for j, w in enumerate(weights)]
        weights = [falls[0], *map(np.add, rises, falls[1:]), rises[-1]]
    return weights


def _fitted(x: Value, order: int, axis: int, mode: str) -> Value:
    """The coefficients of the spline through the values along one axis."""
    check_mode(mode)
    x = np.moveaxis(x, axis, 0)
    if (length := len(x)) <= _LONGEST_DENSE_FIT:
        matrix = ndimage.spline_filter1d(np.eye(length), order, 0, mode=mode)
        return np.moveaxis(np.tensordot(matrix, x, 1), 0, axis)
    rows = np.arange(length)[:, None] - order // 2 + np.arange(order // 2 * 2 + 1)
    columns = _folded(rows, length, "reflect" if mode == "nearest" else mode)
    entries = _weights(np.float64(0 if order % 2 else 0.5), order)[: rows.shape[1]]
    c = solve_rows(np.tile(entries, (length, 1)), columns, x, is_cyclic=mode == "grid-wrap")
    return np.moveaxis(c, 0, axis)


@implements(ndimage.spline_filter1d)
def spline_filter1d(
    input: Any, order: int = 3, axis: int = -1, output: Any = FLOAT, mode: str = "mirror"
) -> Value:
    require(0 <= order <= 5, "spline order not supported")
    x = as_doubles(input)
    return delivered(_fitted(x, order, axis, mode) if order > 1 else x, input, output)


@implements(ndimage.spline_filter)
def spline_filter(input: Any, order: int = 3, output: Any = FLOAT, mode: str = "mirror") -> Value:
    require(2 <= order <= 5, "spline order not supported")
    x = as_doubles(input)
    for axis in range(x.ndim):
        x = _fitted(x, order, axis, mode)
    return delivered(x, input, output)


class _Spline(NamedTuple):
    """How an array is read. It has been given `margin` more samples on every side."""

    order: int
    mode: str
    cval: Value
    margin: int

    def _brought_in(self, x: Value, length: int) -> Value:
        """Coordinates beyond the array, as those in it that the mode takes for them."""
        last = length - 1
        if self.mode == "wrap" and last:
            return where(x < 0, last - -x % last, where(x > last, x % last, x))
        if self.order or self.mode not in ("mirror", "reflect", "grid-mirror") or not last:
            return x
        # Folding the rows would do, but halfway between two SciPy takes the later after folding.
        if self.mode == "mirror":
            wrapped = abs(x) % (2 * last)
            return where(wrapped >= where(x < 0, last, length), 2 * last - wrapped, wrapped)
        x = where(x < 0, -x - 1, x)
        x = where(x > last, x % (2 * length), x)
        return where(x >= length, 2 * length - 1 - x, x)

    def _stencil(self, x: Value, length: int) -> Stencil:
        x = self._brought_in(x + self.margin if self.margin else x, length)
        start = np.floor(moved := x if self.order % 2 else x + 0.5)
        if self.mode == "constant" and self.order % 2 and length > 1:
            start = np.minimum(start, length - 2)  # The last sample has only an inner side.
        first = as_dtype(where(abs(start) < _FARTHEST, start, 0), INDEX) - self.order // 2
        rows = [first + j for j in range(self.order + 1)]
        if self.mode == "grid-constant":
            rows = [np.clip(row + 1, 0, length + 1) for row in rows]
        elif self.mode == "nearest":
            rows = [np.clip(row, 0, length - 1) for row in rows]
        else:
            rows = [_folded(row, length, self.mode) for row in rows]
        return Stencil(rows, _weights(moved - start, self.order))

    def at(self, c: Value, points: Sequence[Value]) -> Value:
        """The values, given coordinates on each of the first axes of the coefficients."""
        if not all(np.all(abs(x) < _FARTHEST) for x in points):
            raise unsupported("scipy.ndimage", "a coordinate is not finite")
        lengths, extra = c.shape[: len(points)], c.ndim - len(points)
        if self.mode == "grid-constant":
            c = extended(c, [(1, 1)] * len(points) + [(0, 0)] * extra, self.mode, self.cval)
        values = blended(c, list(map(self._stencil, points, lengths)))
        if self.mode == "constant":
            for x, length in zip(points, lengths, strict=True):
                values = where(spread((x < 0) | (x > length - 1), extra), self.cval, values)
        return values

    def on_grid(self, c: Value, points: Sequence[Value]) -> Value:
        """The values at every combination of the coordinates, taken one axis at a time."""
        # The filling waits, since a later axis would turn an infinite one into NaN.
        unfilled, lengths = self._replace(cval=0.0) if self.mode == "constant" else self, c.shape
        for axis, x in enumerate(points):
            c = np.moveaxis(unfilled.at(np.moveaxis(c, axis, 0), [x]), 0, axis)
        if self.mode == "constant":
            for axis, x in enumerate(points):
                is_beyond = (x < 0) | (x > lengths[axis] - 1)
                c = where(spread(is_beyond, c.ndim - 1 - axis), self.cval, c)
        return c


def _prepared(
    given: Any, output: Any, order: int, mode: str, cval: Any, prefilter: bool
) -> tuple[_Spline, Value]:
    require(0 <= order <= 5, "spline order not supported")
    require((c := as_doubles(given)).ndim and c.size, "the input cannot be empty or a scalar")
    check_mode(mode)
    margin = 0
    if prefilter and order > 1:
        if mode in ("nearest", "grid-constant"):
            c = extended(c, [(margin := _MARGIN, _MARGIN)] * c.ndim, mode, cval)
        c = spline_filter(c, order, mode=mode)
    else:
        refuse_in_place(given, output)
    return _Spline(order, mode, as_doubles(cval), margin), c


@implements(ndimage.map_coordinates)
def map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Value:
    (spline, c), points = (
        _prepared(input, output, order, mode, cval, prefilter),
        as_doubles(coordinates),
    )
    require(points.ndim > 1 and len(points) == c.ndim, "invalid shape for coordinate array")
    refuse_in_place(coordinates, output)
    return delivered(spline.at(c, list(points)), input, output)


@implements(ndimage.shift)
def shift(
    input: Any,
    shift: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Value:
    spline, c = _prepared(input, output, order, mode, cval, prefilter)
    pairs = zip(as_array(input).shape, for_each(shift, c.ndim), strict=True)
    points = [np.arange(float(length)) - as_doubles(by) for length, by in pairs]
    return delivered(spline.on_grid(c, points), input, output)


@implements(ndimage.zoom)
def zoom(
    input: Any,
    zoom: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Value:
    x = as_array(input)
    factors = known(for_each(zoom, x.ndim))
    if prefilter and (factors == 1).all():
        return delivered(x, x, output)
    spline, c = _prepared(x, output, order, mode, cval, prefilter)
    points = []
    for length, factor in zip(x.shape, factors.tolist(), strict=True):
        steps = np.arange(count := round(length * factor), dtype=FLOAT)
        if grid_mode:
            points.append((steps + 0.5) * (length / max(count, 1)) - 0.5)
        else:
            points.append(steps * ((length - 1) / max(count - 1, 1)))
    return delivered(spline.on_grid(c, points), x, output)


@implements(ndimage.affine_transform)
def affine_transform(
    input: Any,
    matrix: Any,
    offset: Any = 0.0,
    output_shape: Any = None,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Value:
    (spline, c), matrix = _prepared(input, output, order, mode, cval, prefilter), as_doubles(matrix)
    if output_shape is None:
        is_array = isinstance(getattr(output, "shape", None), tuple) and output.shape
        output_shape = (output if is_array else as_array(input)).shape
    if matrix.shape in ((c.ndim, c.ndim + 1), (c.ndim + 1, c.ndim + 1)):
        if len(matrix) > c.ndim and not np.all(matrix[-1] == np.eye(c.ndim + 1)[-1]):
            raise ValueError("the last row of a homogeneous matrix must be 0, ..., 0, 1")
        matrix, offset = matrix[: c.ndim, :-1], matrix[: c.ndim, -1]
    require(
        matrix.shape in ((c.ndim,), (c.ndim, len(output_shape))), "the matrix has a wrong shape"
    )
    steps, offsets = np.indices(output_shape, FLOAT, sparse=True), for_each(offset, c.ndim)
    points = []
    # The sums are in SciPy's order, since rounding decides whether a point on the edge is inside.
    for axis, (row, start) in enumerate(zip(matrix, map(as_doubles, offsets), strict=True)):
        if matrix.ndim == 1:
            points.append((steps[axis].ravel() + start / row) * row)
        else:
            points.append(sum((step * row[k] for k, step in enumerate(steps)), start))
    return delivered((spline.on_grid if matrix.ndim == 1 else spline.at)(c, points), input, output)


@implements(ndimage.rotate)
def rotate(
    input: Any,
    angle: Any,
    axes: Any = (1, 0),
    reshape: bool = True,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Value:
    if (x := as_array(input)).ndim != 2 or sorted(k + 2 * (k < 0) for k in axes) != [0, 1]:
        raise unsupported("scipy.ndimage.rotate", "only a matrix can be rotated")
    cosine, sine = special.cosdg(as_doubles(angle)), special.sindg(as_doubles(angle))
    matrix, shape = as_doubles([[cosine, sine], [-sine, cosine]]), np.array(x.shape)
    turned = known(as_dtype(abs(matrix) @ shape + 0.5, INDEX)) if reshape else shape
    offset = (shape - 1) / 2 - matrix @ ((turned - 1) / 2)
    return affine_transform(x, matrix, offset, tuple(turned), output, order, mode, cval, prefilter)
