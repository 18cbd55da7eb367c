"""Convolution and correlation in any dimension."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy import signal

from reversediff.functions.numpy.convolution import correlated
from reversediff.functions.scipy.checks import require
from reversediff.operands.coercion import as_array, promoted
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.registry import implements

_BOUNDARIES = {
    **dict.fromkeys(("fill", "pad"), "constant"),
    **dict.fromkeys(("wrap", "circular"), "wrap"),
    **dict.fromkeys(("symm", "symmetric"), "symmetric"),
}


def _kept(mode: str, a: Value, b: Value, axes: Iterable[int]) -> dict[int, range]:
    """The part of the full convolution that a mode keeps, along each of these axes."""
    require(mode in ("full", "same", "valid"), f"mode cannot be {mode!r}")
    pairs = {axis: (a.shape[axis], b.shape[axis]) for axis in axes}
    if mode == "full":
        return {axis: range(n + m - 1) for axis, (n, m) in pairs.items()}
    if mode == "same":
        return {axis: range((m - 1) // 2, (m - 1) // 2 + n) for axis, (n, m) in pairs.items()}
    is_nested = all(n >= m for n, m in pairs.values()) or all(n <= m for n, m in pairs.values())
    require(is_nested, "for mode 'valid', one must be at least as large as the other on every axis")
    return {axis: range(min(pair) - 1, max(pair)) for axis, pair in pairs.items()}


def convolved(a: Value, b: Value, kept: Sequence[range]) -> Value:
    """Part of the full convolution of two arrays of one dtype and rank."""
    data, kernel = (a, b) if a.size >= b.size else (b, a)
    triples = list(zip(kept, data.shape, kernel.shape, strict=True))
    read = tuple(slice(max(part.start - m + 1, 0), part.stop) for part, _, m in triples)
    margins = [(max(m - 1 - part.start, 0), max(part.stop - n, 0)) for part, n, m in triples]
    return correlated(data[read], np.flip(kernel), margins)


@implements(signal.convolve)
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Value:
    a, b = promoted((in1, in2))
    require(a.ndim == b.ndim, "in1 and in2 should have the same dimensionality")
    require(method in ("auto", "direct", "fft"), f"method cannot be {method!r}")
    require(a.size and b.size, "in1 and in2 cannot be empty")
    if not a.ndim:
        return a * b
    return convolved(a, b, list(_kept(mode, a, b, range(a.ndim)).values()))


@implements(signal.correlate)
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Value:
    return convolve(in1, np.flip(as_array(in2)), mode, method)


def _planar(in1: Any, in2: Any, mode: str, boundary: str, fillvalue: Any, shift: int) -> Value:
    """The convolution of two matrices. `shift` moves the centre of a kernel of even length."""
    a, b = promoted((in1, in2))
    require(a.ndim == b.ndim == 2, "the inputs must both be 2-D arrays")
    require(boundary in _BOUNDARIES, f"boundary cannot be {boundary!r}")
    kept, fill = list(_kept(mode, a, b, (0, 1)).values()), as_array(fillvalue).reshape(())
    if mode == "valid":
        return convolved(a, b, kept)
    befores = [m - 1 if mode == "full" else (m - shift) // 2 for m in b.shape]
    margins = [
        (k, k if mode == "full" else m - 1 - k) for k, m in zip(befores, b.shape, strict=True)
    ]
    way: Any = _BOUNDARIES[boundary]
    options = {"constant_values": as_dtype(fill, a.dtype)} if way == "constant" else {}
    return correlated(np.pad(a, margins, way, **options), np.flip(b))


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
