"""Fitting polynomials to a signal: locally, or to take out a trend."""

import itertools
import operator
from typing import Any

import numpy as np
from scipy import signal

from reversediff.functions.arguments import as_indices, inexact, known
from reversediff.functions.scipy.checks import require
from reversediff.functions.scipy.ndimage.filters import convolve1d
from reversediff.operands.coercion import as_array
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.registry import implements


@implements(signal.savgol_filter)
def savgol_filter(
    x: Any,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: Any = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: Any = 0.0,
) -> Value:
    require(mode in ("mirror", "constant", "nearest", "interp", "wrap"), f"mode cannot be {mode!r}")
    x = np.moveaxis(inexact(x), axis, -1)
    fit = [operator.index(n) for n in (window_length, polyorder, deriv)]
    way = "constant" if mode == "interp" else mode
    y = convolve1d(x, signal.savgol_coeffs(*fit), mode=way, cval=cval)
    if mode == "interp" and (half := (length := fit[0]) // 2):
        require(length <= x.shape[-1], "in mode 'interp', the window cannot be longer than x")
        # Each end is one polynomial, which is linear in the samples of one window.
        weights = signal.savgol_filter(np.eye(length), *fit)
        first, last = x[..., :length] @ weights[:, :half], x[..., -length:] @ weights[:, -half:]
        y = np.concatenate([first, y[..., half:-half], last], axis=-1)
    return np.moveaxis(as_dtype(y / as_array(delta) ** deriv if deriv else y, x.dtype), -1, axis)


def _less_line(x: Value) -> Value:
    centred = x - np.mean(x, axis=-1, keepdims=True)
    times = np.arange(x.shape[-1], dtype=x.dtype) - (x.shape[-1] - 1) / 2
    if len(times) == 1:
        return centred
    return centred - np.sum(centred * (times / (times @ times)), axis=-1, keepdims=True) * times


@implements(signal.detrend)
def detrend(data: Any, axis: int = -1, type: str = "linear", bp: Any = 0) -> Value:
    require(type in ("linear", "l", "constant", "c"), "the trend must be 'linear' or 'constant'")
    x = inexact(data)
    if type in ("constant", "c"):
        return x - np.mean(x, axis, keepdims=True)
    x = np.moveaxis(x, axis, -1)
    breaks = np.union1d(as_indices(known(bp)), [0, x.shape[-1]])
    require(breaks[0] == 0 and breaks[-1] == x.shape[-1], "the breakpoints must lie in the data")
    parts = [_less_line(x[..., start:stop]) for start, stop in itertools.pairwise(breaks)]
    return np.moveaxis(np.concatenate(parts, axis=-1), -1, axis)
