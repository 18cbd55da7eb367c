"""The arithmetic of complex numbers, on plain values, tracked ones and nodes alike.

Terms that are known to be zero are still computed, as NumPy computes them. The sign of a zero
decides on which side of a branch cut a number lies.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from reversediff.primitives.composite import held
from reversediff.primitives.core import Traced, Value, zeros_like
from reversediff.primitives.elementwise import where


class Pair:
    """`re + 1j * im`. The parts have one dtype, and shapes that broadcast."""

    __slots__ = ("im", "re")
    __array_ufunc__ = None

    def __init__(self, re: Value, im: Value = None) -> None:
        self.re, self.im = re, re.dtype.type(0) if im is None else im

    def __iter__(self) -> Iterator[Value]:
        return iter((self.re, self.im))

    def map(self, function: Callable[..., Value], *args: Any, **kwargs: Any) -> "Pair":
        return Pair(function(self.re, *args, **kwargs), function(self.im, *args, **kwargs))

    def scaled(self, factor: Value) -> "Pair":
        return Pair(self.re * factor, self.im * factor)

    def conj(self) -> "Pair":
        return Pair(self.re, -self.im)

    def turned(self, quarters: int) -> "Pair":
        """Times i for 1, or -i for -1, exactly."""
        return Pair(-self.im, self.re) if quarters > 0 else Pair(self.im, -self.re)

    @property
    def H(self) -> "Pair":
        return Pair(self.re.mT, -self.im.mT)

    def __getitem__(self, key: Any) -> "Pair":
        return Pair(self.re[key], self.im[key])

    def __neg__(self) -> "Pair":
        return Pair(-self.re, -self.im)

    def __add__(self, other: "Pair") -> "Pair":
        return Pair(self.re + other.re, self.im + other.im)

    def __sub__(self, other: "Pair") -> "Pair":
        return Pair(self.re - other.re, self.im - other.im)

    def __mul__(self, other: "Pair") -> "Pair":
        (a, b), (c, d) = self, other
        return Pair(a * c - b * d, a * d + b * c)

    def __matmul__(self, other: "Pair") -> "Pair":
        (a, b), (c, d) = self, other
        return Pair(a @ c - b @ d, a @ d + b @ c)

    def __truediv__(self, other: "Pair") -> "Pair":
        """By Smith's method, which squares nothing and so stays in range."""
        (a, b), (c, d) = self, other
        is_wide = abs(held(c)) >= abs(held(d)) if isinstance(d, Traced) or d.any() else np.True_
        large, small = _ordered(is_wide, c, d)
        first, second = _ordered(is_wide, a, b)
        ratio = small / large
        inverse = 1 / (large + small * ratio)
        across = first * ratio
        im = _ordered(is_wide, second - across, across - second)[0]
        return Pair((first + second * ratio) * inverse, im * inverse)

    def inverse(self) -> "Pair":
        return Pair(self.re.dtype.type(1)) / self


def _ordered(condition: Value, a: Value, b: Value) -> tuple[Value, Value]:
    """The two as they are where `condition` holds, and swapped elsewhere."""
    if type(condition) is np.bool_:
        return (a, b) if condition else (b, a)
    return where(condition, a, b), where(condition, b, a)


def chosen(condition: Value, a: Pair, b: Pair) -> Pair:
    return Pair(where(condition, a.re, b.re), where(condition, a.im, b.im))


def or_zeros(adjoints: Sequence[Value], outs: Sequence[Value]) -> Pair:
    """The adjoint of a pair of results, one of which may be unused."""
    return Pair(*(zeros_like(y) if x is None else x for x, y in zip(adjoints, outs, strict=True)))


def assembled(re: Value, im: Value) -> Any:
    """Plain parts as one of NumPy's values. `re + 1j * im` would spoil infinities and zeros."""
    z = np.empty(np.broadcast_shapes(re.shape, im.shape), np.result_type(re.dtype, np.complex64))
    z.real, z.imag = re, im
    return z[()]
