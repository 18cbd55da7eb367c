"""The linear filters. Like SciPy's, they compute in double precision."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import ndimage

from reversediff.functions.arguments import as_doubles, known, with_length
from reversediff.functions.complex.lifting import linear
from reversediff.functions.numpy.convolution import correlated
from reversediff.functions.scipy import checks
from reversediff.functions.scipy.complex_products import lift_product
from reversediff.functions.scipy.ndimage.arguments import (
    axes_of,
    delivered,
    extended,
    for_each,
    refuse_in_place,
    require,
)
from reversediff.primitives.composite import held
from reversediff.primitives.core import FLOAT, INDEX, Value
from reversediff.primitives.elementwise import as_dtype, scale, stop_gradient, where
from reversediff.primitives.registry import implements, unsupported


def _margins(length: int, origin: Any, *, is_flipped: bool = False) -> tuple[int, int]:
    before = length // 2 + operator.index(origin)
    checks.require(0 <= before < length, f"an origin of {origin} lies outside the weights")
    return (length - 1 - before, before) if is_flipped else (before, length - 1 - before)


def _on_one_axis(x: Value, axis: int, margins: tuple[int, int], mode: str, cval: Any) -> Value:
    return extended(x, [margins if k == axis else (0, 0) for k in range(x.ndim)], mode, cval)


def _along(
    x: Any, weights: Any, axis: int, mode: str, cval: Any, origin: Any = 0, is_flipped: bool = False
) -> Value:
    x, weights = as_doubles(x), as_doubles(weights)
    require(weights.ndim == 1 and weights.size, "no filter weights given")
    axis = normalize_axis_index(axis, x.ndim)
    padded = _on_one_axis(
        x, axis, _margins(len(weights), origin, is_flipped=is_flipped), mode, cval
    )
    weights = weights[::-1] if is_flipped else weights
    return correlated(padded, weights.reshape(with_length((1,) * x.ndim, axis, -1)))


def _define_pair(one_axis: Any, any_axes: Any, *, is_flipped: bool) -> Any:
    @implements(any_axes)
    def on_any_axes(
        input: Any,
        weights: Any,
        output: Any = None,
        mode: str = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> Value:
        refuse_in_place(weights, output)
        x, weights = as_doubles(input), as_doubles(weights)
        if list(axes := axes_of(x, axes)) != sorted(axes):
            raise unsupported(f"scipy.ndimage.{any_axes.__name__}", "the axes are not in order")
        require(weights.ndim == len(axes) and weights.size, "the weights have an incorrect shape")
        weights = np.expand_dims(weights, [k for k in range(x.ndim) if k not in axes])
        origins = dict(zip(axes, for_each(origin, len(axes)), strict=True))
        margins = [
            _margins(length, origins.get(k, 0), is_flipped=is_flipped)
            for k, length in enumerate(weights.shape)
        ]
        # SciPy leaves out the weights that are all but zero, and so any NaN that they would meet.
        weights = weights - stop_gradient(where(abs(held(weights)) > 2.0**-52, 0, weights))
        weights = np.flip(weights) if is_flipped else weights
        result = correlated(extended(x, margins, mode, cval), weights, times=scale)
        return delivered(result, input, output)

    @implements(one_axis)
    def on_one_axis(
        input: Any,
        weights: Any,
        axis: int = -1,
        output: Any = None,
        mode: str = "reflect",
        cval: Any = 0.0,
        origin: int = 0,
    ) -> Value:
        refuse_in_place(weights, output)
        return delivered(
            _along(input, weights, axis, mode, cval, origin, is_flipped), input, output
        )

    lift_product(any_axes, conjugates=not is_flipped)
    return on_one_axis


_define_pair(ndimage.correlate1d, ndimage.correlate, is_flipped=False)
convolve1d = _define_pair(ndimage.convolve1d, ndimage.convolve, is_flipped=True)


def _gaussian_weights(sigma: Any, order: int, truncate: Any, radius: Any) -> Value:
    """The radius follows from `sigma` unless it is given, and a path is held to it."""
    sigma = as_doubles(sigma)
    if radius is None:
        radius = int(known(as_dtype(truncate * sigma + 0.5, INDEX)))
    checks.require(operator.index(radius) >= 0 and order >= 0, "radius or order is negative")
    x, precision = np.arange(-radius, radius + 1.0), 1 / (sigma * sigma)
    bell = np.exp(-0.5 * precision * x**2)
    earlier, weights = 0.0, bell / np.sum(bell)
    for n in range(order):  # The recurrence of Hermite's polynomials.
        earlier, weights = weights, (x * weights - n * earlier) * precision
    return weights


@implements(ndimage.gaussian_filter1d)
def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Value:
    if as_doubles(sigma) == 0:
        raise unsupported("scipy.ndimage.gaussian_filter1d", "sigma is zero")
    weights = _gaussian_weights(sigma, order, truncate, radius)
    return delivered(_along(input, weights, axis, mode, cval), input, output)


@implements(ndimage.gaussian_filter)
def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Value:
    axes = axes_of(x := as_doubles(input), axes)
    settings = (for_each(setting, len(axes)) for setting in (sigma, order, mode, radius))
    for axis, width, nu, way, reach in zip(axes, *settings, strict=True):
        if width > 1e-15:
            x = _along(x, _gaussian_weights(width, nu, truncate, reach), axis, way, cval)
    return delivered(x, input, output)


def _gaussian_slopes(
    given: Any, output: Any, sigma: Any, order: int, mode: Any, cval: Any, **options: Any
) -> list[Value]:
    """The derivatives of this order along each axis, of the smoothed array."""
    if len(axes := range((x := as_doubles(given)).ndim)) > 1:
        refuse_in_place(given, output)
    return [
        gaussian_filter(x, sigma, [order * (k == axis) for k in axes], FLOAT, way, cval, **options)
        for axis, way in zip(axes, for_each(mode, len(axes)), strict=True)
    ]


@implements(ndimage.gaussian_laplace)
def gaussian_laplace(
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    truncate: Any = 4.0,
    radius: Any = None,
) -> Value:
    bends = _gaussian_slopes(input, output, sigma, 2, mode, cval, truncate=truncate, radius=radius)
    return delivered(reduce(operator.add, bends), input, output)


@implements(ndimage.gaussian_gradient_magnitude)
def gaussian_gradient_magnitude(
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    truncate: Any = 4.0,
    radius: Any = None,
) -> Value:
    slopes = _gaussian_slopes(input, output, sigma, 1, mode, cval, truncate=truncate, radius=radius)
    return delivered(np.linalg.norm(np.stack(slopes), axis=0), input, output)


def _running_mean(x: Value, size: int, axis: int, mode: str, cval: Any, origin: Any) -> Value:
    require(size >= 1, "incorrect filter size")
    x = np.moveaxis(x, axis, -1)
    padded = _on_one_axis(x, x.ndim - 1, _margins(size, origin), mode, cval)
    if np.isfinite(padded).all():
        totals = correlated(padded, np.ones(with_length((1,) * x.ndim, x.ndim - 1, size)))
    else:
        # SciPy keeps a running total, which never recovers from a NaN.
        first = np.sum(padded[..., :size], axis=-1, keepdims=True)
        totals = np.cumsum(
            np.concatenate([first, padded[..., size:] - padded[..., :-size]], -1), -1
        )
    return np.moveaxis(totals / size, -1, axis)


@implements(ndimage.uniform_filter1d)
def uniform_filter1d(
    input: Any,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Value:
    result = _running_mean(as_doubles(input), operator.index(size), axis, mode, cval, origin)
    return delivered(result, input, output)


@implements(ndimage.uniform_filter)
def uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Value:
    axes = axes_of(x := as_doubles(input), axes)
    settings = (for_each(setting, len(axes)) for setting in (size, mode, origin))
    for axis, length, way, shift in zip(axes, *settings, strict=True):
        if length > 1:
            x = _running_mean(x, int(length), axis, way, cval, shift)
    return delivered(x, input, output)


linear(ndimage.uniform_filter1d, "input", "cval")
linear(ndimage.uniform_filter, "input", "cval")


@implements(ndimage.laplace)
def laplace(
    input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Value:
    if len(axes := axes_of(x := as_doubles(input), axes)) > 1:
        refuse_in_place(input, output)
    pairs = zip(axes, for_each(mode, len(axes)), strict=True)
    bends = [_along(x, [1, -2, 1], axis, way, cval) for axis, way in pairs]
    return delivered(reduce(operator.add, bends or [x]), input, output)


def _define_edges(function: Any, smoothing: Sequence[int]) -> None:
    @implements(function)
    def edges(
        input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
    ) -> Value:
        modes = for_each(mode, (x := as_doubles(input)).ndim)
        x = _along(x, [-1, 0, 1], axis := normalize_axis_index(axis, x.ndim), modes[axis], cval)
        for other in range(x.ndim):
            x = x if other == axis else _along(x, smoothing, other, modes[other], cval)
        return delivered(x, input, output)


_define_edges(ndimage.sobel, (1, 2, 1))
_define_edges(ndimage.prewitt, (1, 1, 1))
