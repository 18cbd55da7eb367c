"""Convolution and correlation in any dimension."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import fft, signal

from reversediff.functions.arguments import ghost
from reversediff.functions.numpy.convolution import correlated
from reversediff.functions.numpy.repeating import pad
from reversediff.functions.scipy.checks import require
from reversediff.functions.scipy.complex_products import lift_product
from reversediff.operands.coercion import as_array, promoted
from reversediff.primitives.core import Value, is_float
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.registry import implements, unsupported

_BOUNDARIES = {
    **dict.fromkeys(("fill", "pad"), "constant"),
    **dict.fromkeys(("wrap", "circular"), "wrap"),
    **dict.fromkeys(("symm", "symmetric"), "symmetric"),
}


def _kept(mode: str, a: Value, b: Value) -> list[range]:
    """The part of the full convolution that a mode keeps, along each axis."""
    require(mode in ("full", "same", "valid"), f"mode cannot be {mode!r}")
    pairs = list(zip(a.shape, b.shape, strict=True))
    if mode == "full":
        return [range(n + m - 1) for n, m in pairs]
    if mode == "same":
        return [range((m - 1) // 2, (m - 1) // 2 + n) for n, m in pairs]
    is_nested = all(n >= m for n, m in pairs) or all(n <= m for n, m in pairs)
    require(is_nested, "for mode 'valid', one must be at least as large as the other on every axis")
    return [range(min(pair) - 1, max(pair)) for pair in pairs]


def convolved(a: Value, b: Value, kept: Sequence[range]) -> Value:
    """Part of the full convolution of two arrays of one dtype and rank."""
    data, kernel = (a, b) if a.size >= b.size else (b, a)
    triples = list(zip(kept, data.shape, kernel.shape, strict=True))
    read = tuple(slice(max(part.start - m + 1, 0), part.stop) for part, _, m in triples)
    margins = [(max(m - 1 - part.start, 0), max(part.stop - n, 0)) for part, n, m in triples]
    return correlated(data[read], np.flip(kernel), margins)


def _suits_fft(a: Value, b: Value, mode: str, method: str) -> bool:
    """It is SciPy's choice, since by the FFT one NaN spoils every result."""
    return method == "fft" or signal.choose_conv_method(ghost(a), ghost(b), mode) == "fft"


def _by_fft(a: Value, b: Value, kept: Sequence[range]) -> Value:
    axes = [axis for axis in range(a.ndim) if min(a.shape[axis], b.shape[axis]) > 1]
    lengths = [fft.next_fast_len(a.shape[axis] + b.shape[axis] - 1, real=True) for axis in axes]
    if axes:
        full = np.fft.irfftn(
            np.fft.rfftn(a, lengths, axes) * np.fft.rfftn(b, lengths, axes), lengths, axes
        )
    return (full if axes else a * b)[tuple(slice(part.start, part.stop) for part in kept)].copy()


@implements(signal.convolve)
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Value:
    a, b = promoted((in1, in2))
    require(a.ndim == b.ndim, "in1 and in2 should have the same dimensionality")
    require(method in ("auto", "direct", "fft"), f"method cannot be {method!r}")
    require(a.size and b.size, "in1 and in2 cannot be empty")
    if not a.ndim:
        return a * b
    kept = _kept(mode, a, b)
    is_by_fft = is_float(a) and method != "direct" and _suits_fft(a, b, mode, method)
    return (_by_fft if is_by_fft else convolved)(a, b, kept)


@implements(signal.correlate)
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Value:
    return convolve(in1, np.flip(as_array(in2)), mode, method)


@implements(signal.upfirdn)
def upfirdn(
    h: Any,
    x: Any,
    up: int = 1,
    down: int = 1,
    axis: int = -1,
    mode: str = "constant",
    cval: Any = 0,
) -> Value:
    if mode != "constant" or cval != 0:
        raise unsupported("scipy.signal.upfirdn", "only zeros are honoured beyond the signal")
    h, x = promoted((h, np.moveaxis(as_array(x), axis, -1), np.float32(0)))[:2]
    require(
        h.ndim == 1 and h.size and min(up, down) >= 1, "h must be a vector, and the rates positive"
    )
    spaced = np.pad(x[..., None], [(0, 0)] * x.ndim + [(0, up - 1)]).reshape(*x.shape[:-1], -1)
    kept = [*map(range, x.shape[:-1]), range((x.shape[-1] - 1) * up + len(h))]
    full = convolved(spaced, h.reshape((1,) * (x.ndim - 1) + h.shape), kept)
    return np.moveaxis(full[..., ::down], -1, axis).copy()


def _planar(in1: Any, in2: Any, mode: str, boundary: str, fillvalue: Any, shift: int) -> Value:
    """The convolution of two matrices. `shift` moves the centre of a kernel of even length."""
    a, b = promoted((in1, in2))
    require(a.ndim == b.ndim == 2, "the inputs must both be 2-D arrays")
    require(boundary in _BOUNDARIES, f"boundary cannot be {boundary!r}")
    kept, fill = _kept(mode, a, b), as_array(fillvalue).reshape(())
    if mode == "valid":
        return convolved(a, b, kept)
    befores = [m - 1 if mode == "full" else (m - shift) // 2 for m in b.shape]
    margins = [
        (k, k if mode == "full" else m - 1 - k) for k, m in zip(befores, b.shape, strict=True)
    ]
    way: Any = _BOUNDARIES[boundary]
    options = {"constant_values": as_dtype(fill, a.dtype)} if way == "constant" else {}
    return correlated(pad(a, margins, way, **options), np.flip(b))


@implements(signal.convolve2d)
def convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Value:
    return _planar(in1, in2, mode, boundary, fillvalue, shift=0)


@implements(signal.correlate2d)
def correlate2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Value:
    return _planar(in1, np.flip(as_array(in2)), mode, boundary, fillvalue, shift=1)


lift_product(signal.convolve)
lift_product(signal.convolve2d)
lift_product(signal.correlate, conjugates=True)
lift_product(signal.correlate2d, conjugates=True)
