"""`numpy.fft`. SciPy's functions of the same names take the same arguments first."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from reversediff.functions.complex.values import (
    RULES,
    as_value,
    is_complex,
    joined,
    real_dtype,
    whole_parts,
)
from reversediff.functions.numpy.shaping import along
from reversediff.primitives.complex import fourier
from reversediff.primitives.complex.pairs import Pair
from reversediff.primitives.core import Value
from reversediff.primitives.registry import IMPLEMENTATIONS, load_after

load_after("scipy.fft", "reversediff.functions.complex.scipy_fft")

_OPPOSITES = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


def opposite(norm: str | None) -> str:
    """What does for an inverse transform as `norm` does for a forward one."""
    if norm not in _OPPOSITES:
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    return _OPPOSITES[norm]


def factor_for(norm: str | None, length: int) -> float:
    """That of a forward transform."""
    return {"forward": 1.0, "ortho": 1 / math.sqrt(length), "backward": 1 / length}[opposite(norm)]


def resized(x: Value, axis: int, length: int) -> Value:
    """Cut short or padded with zeros, along a non-negative axis."""
    if length < 1:
        raise ValueError(f"Invalid number of FFT data points ({length}) specified.")
    if length <= x.shape[axis]:
        return x[along(axis, slice(length))]
    return np.pad(x, [(0, length - n if k == axis else 0) for k, n in enumerate(x.shape)])


def _transformed(kinds: Sequence[Any], a: Any, lengths: Any, axes: Any, norm: str | None) -> Any:
    """One transform for each axis, in this order. A length of None is the usual one."""
    a = as_value(a)
    if not kinds:
        return a
    if is_complex(a) and not kinds[0].takes_complex:
        raise TypeError("this transform takes real numbers")
    parts = whole_parts(a, real_dtype(a))
    x = np.stack(tuple(parts), -1) if kinds[0].takes_complex else parts.re
    factor = 1.0
    for kind, length, given in zip(kinds, lengths, axes, strict=True):
        axis = normalize_axis_index(given, a.ndim)
        is_half = kind is fourier.irfft
        if length is None:
            length = 2 * (x.shape[axis] - 1) if is_half else x.shape[axis]
        length = operator.index(length)
        x = resized(x, axis, length // 2 + 1 if is_half and length > 0 else length)
        x = kind(x, axis=axis - a.ndim, length=length)
        factor *= factor_for(opposite(norm) if kind.name[0] == "i" else norm, length)
    x = x if factor == 1 else x * factor
    return joined(Pair(x[..., 0], x[..., 1])) if kinds[-1].gives_complex else x


def axes_for(a: Any, s: Any, axes: Any) -> tuple[list[Any], list[int]]:
    """The length and the number of each axis that a transform of many is to take."""
    s = None if s is None else np.atleast_1d(s).tolist()
    if axes is None:
        axes = range(-(np.ndim(a) if s is None else len(s)), 0)
    axes = list(map(operator.index, np.atleast_1d(axes)))
    if s is not None and len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    given = zip(s or [None] * len(axes), axes, strict=True)
    return [np.shape(a)[axis] if n == -1 else n for n, axis in given], axes


def _of_many(name: str, a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    if name in ("hfft", "ihfft"):
        swapped = partial(_of_many, "irfft" if name == "hfft" else "rfft")
        result = swapped(np.conj(as_value(a)) if name == "hfft" else a, s, axes, opposite(norm))
        return result if name == "hfft" else np.conj(result)
    lengths, axes = axes_for(a, s, axes)
    last, others = getattr(fourier, name), fourier.ifft if name[0] == "i" else fourier.fft
    kinds, order = [others] * (len(axes) - 1) + [last] * bool(axes), 1 if name == "irfft" else -1
    return _transformed(kinds[::order], a, lengths[::order], axes[::order], norm)


def _of_one(name: str, a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    if n is not None and n < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}) specified.")
    return _of_many(name, a, None if n is None else [n], [axis], norm)


def _of_two(name: str, a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
    return _of_many(name, a, s, axes, norm)


TRANSFORMS: dict[str, Callable[..., Any]] = {
    name + suffix: partial(rule, name)
    for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
    for suffix, rule in (("", _of_one), ("2", _of_two), ("n", _of_many))
}


def _shifted(sign: int, x: Any, axes: Any = None) -> Any:
    x = as_value(x)
    axes = (
        tuple(range(x.ndim))
        if axes is None
        else np.index_exp[axes]
        if np.ndim(axes) == 0
        else tuple(axes)
    )
    return np.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes)


SHIFTS = {"fftshift": partial(_shifted, 1), "ifftshift": partial(_shifted, -1)}

for _name, _rule in (TRANSFORMS | SHIFTS).items():
    if (_function := getattr(np.fft, _name, None)) is not None:
        IMPLEMENTATIONS[_function] = RULES[_function] = _rule
