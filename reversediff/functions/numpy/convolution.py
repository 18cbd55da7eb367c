"""Convolution and correlation of vectors."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from reversediff.operands.coercion import promoted
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.registry import implements

# A kernel up to this long is applied as a sum of shifted slices, which fuses into one loop.
_SHORT_KERNEL = 16


def _vectors(a: Any, v: Any) -> list[Value]:
    vectors = promoted((a, v))
    if any(x.ndim != 1 or not x.size for x in vectors):
        raise ValueError("expected two vectors, neither of them empty")
    return vectors


def _by_blocks(signal: Value, kernel: Value) -> Value:
    """Every full overlap, as blocks of the signal times a banded matrix of the kernel.

    For n results and m weights, both factors hold about m√n numbers, where windows would hold mn.
    """
    count = signal.size - kernel.size + 1
    block = math.isqrt(count)
    width = kernel.size + block - 1
    rows = sliding_window_view(np.pad(signal, (0, -count % block)), width)[::block]
    band = sliding_window_view(np.pad(kernel, block - 1), width)[::-1]
    return (rows @ band.T).reshape(-1)[:count]


def _slide(signal: Value, kernel: Value, mode: Any) -> Value:
    """The correlation of a signal with a kernel that is no longer."""
    reach = kernel.size - 1
    margins = {"valid": (0, 0), "same": (reach - reach // 2, reach // 2), "full": (reach, reach)}
    if mode not in margins:
        raise ValueError(f"mode must be 'valid', 'same' or 'full', not {mode!r}")
    padded = signal if mode == "valid" else np.pad(signal, margins[mode])
    # Zeros that were added as padding must not turn an infinite factor into NaN.
    if kernel.size > _SHORT_KERNEL and np.isfinite(signal).all() & np.isfinite(kernel).all():
        return _by_blocks(padded, kernel)
    is_real, count = np.pad(np.ones(signal.size, bool), margins[mode]), padded.size - reach
    is_finite = mode == "valid" or bool(np.isfinite(kernel).all())

    def term(k: int) -> Value:
        product = padded[k : k + count] * kernel[k]
        return product if is_finite else where(is_real[k : k + count], product, 0)

    return sum(map(term, range(1, kernel.size)), term(0))


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Value:
    a, v = _vectors(a, v)
    return _slide(a, v, mode) if a.size >= v.size else _slide(v, a, mode)[::-1].copy()


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Value:
    signal, kernel = sorted(_vectors(*np.atleast_1d(a, v)), key=lambda x: -x.size)
    return _slide(signal, kernel[::-1], mode)
