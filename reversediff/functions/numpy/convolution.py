"""Convolution and correlation of vectors, and the sliding product that other modules share."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from reversediff.functions.numpy.shaping import along
from reversediff.operands.coercion import promoted
from reversediff.primitives.core import Rule, Shape, Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.registry import implements

# A kernel up to this long is applied as a sum of shifted slices, which fuses into one loop.
_SHORT_KERNEL = 16
_SHORTEST_BLOCK = 16

Margins = Sequence[tuple[int, int]]


def _vectors(a: Any, v: Any) -> list[Value]:
    vectors = promoted((a, v))
    if any(x.ndim != 1 or not x.size for x in vectors):
        raise ValueError("expected two vectors, neither of them empty")
    return vectors


def _by_blocks(signal: Value, kernel: Value, counts: Shape) -> Value:
    """Every full overlap, as blocks of the signal's rows times banded matrices of the kernel's.

    For n results and a row of m weights, the blocks hold about n numbers. Windows would hold mn.
    """
    *rows, length = kernel.shape
    block = min(math.isqrt(math.prod(counts)), counts[-1], max(2 * length, _SHORTEST_BLOCK))
    width, last = length + block - 1, kernel.ndim - 1
    padded = np.pad(signal, [(0, 0)] * last + [(0, -counts[-1] % block)])
    blocks = sliding_window_view(padded, (*rows, width))[along(last, slice(None, None, block))]
    padded = np.pad(kernel, [(0, 0)] * last + [(block - 1, block - 1)])
    band = np.moveaxis(sliding_window_view(padded, width, -1), -2, 0)[::-1].reshape(block, -1)
    product = blocks.reshape(-1, band.shape[1]) @ band.T
    return product.reshape(*counts[:-1], -1)[..., : counts[-1]].copy()


def correlated(
    signal: Value, kernel: Value, margins: Margins | None = None, times: Rule = operator.mul
) -> Value:
    """The kernel's product with each window of the signal. The two have one dtype and rank.

    Args:
        margins: How many zeros lie before and after the signal, on each axis.
        times: The product of a weight and a sample. It matters only where one is not finite.
    """
    widths = margins or [(0, 0)] * signal.ndim
    is_padded = any(map(any, widths))
    padded = np.pad(signal, widths) if is_padded else signal
    counts = tuple(n - m + 1 for n, m in zip(padded.shape, kernel.shape, strict=True))
    # Zeros that were added as padding must not turn an infinite factor into NaN.
    if kernel.size > _SHORT_KERNEL and np.isfinite(signal).all() & np.isfinite(kernel).all():
        longest = max(range(kernel.ndim), key=lambda axis: (kernel.shape[axis], axis))
        padded, kernel = (np.moveaxis(x, longest, -1) for x in (padded, kernel))
        counts = (*counts[:longest], *counts[longest + 1 :], counts[longest])
        return np.moveaxis(_by_blocks(padded, kernel, counts), -1, longest)
    is_finite = not is_padded or bool(np.isfinite(kernel).all())
    is_real = None if is_finite else np.pad(np.ones(signal.shape, bool), widths)

    def term(at: Shape) -> Value:
        shifted = tuple(slice(k, k + count) for k, count in zip(at, counts, strict=True))
        product = times(padded[shifted], kernel[at])
        return product if is_real is None else where(is_real[shifted], product, 0)

    return reduce(operator.add, map(term, np.ndindex(kernel.shape)))


def _slide(signal: Value, kernel: Value, mode: Any) -> Value:
    """The correlation of a signal with a kernel that is no longer."""
    reach = kernel.size - 1
    margins = {"valid": (0, 0), "same": (reach - reach // 2, reach // 2), "full": (reach, reach)}
    if mode not in margins:
        raise ValueError(f"mode must be 'valid', 'same' or 'full', not {mode!r}")
    return correlated(signal, kernel, [margins[mode]])


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Value:
    a, v = _vectors(a, v)
    return _slide(a, v, mode) if a.size >= v.size else _slide(v, a, mode)[::-1].copy()


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Value:
    signal, kernel = sorted(_vectors(*np.atleast_1d(a, v)), key=lambda x: -x.size)
    return _slide(signal, kernel[::-1], mode)
