"""`scipy.fft`: NumPy's transforms, and those by cosines and sines."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.fft
from numpy.lib.array_utils import normalize_axis_index

from reversediff.functions.arguments import inexact
from reversediff.functions.complex import fourier
from reversediff.functions.complex.values import (
    RULES,
    as_value,
    complex_dtype,
    is_complex,
    joined,
    whole_parts,
)
from reversediff.primitives.complex.pairs import Pair
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.registry import IMPLEMENTATIONS

# Each transform is 2 Σ w[n] x[n] wave(π (k + a) (n + b) / (N + c)). These are a, b and c, and the
# places where the weight w is a half.
_FORMS: dict[tuple[str, int], tuple[float, float, int, list[int]]] = {
    ("dct", 1): (0, 0, -1, [0, -1]),
    ("dct", 2): (0, 0.5, 0, []),
    ("dct", 3): (0.5, 0, 0, [0]),
    ("dct", 4): (0.5, 0.5, 0, []),
    ("dst", 1): (1, 1, 1, []),
    ("dst", 2): (1, 0.5, 0, []),
    ("dst", 3): (0.5, 1, 0, [-1]),
    ("dst", 4): (0.5, 0.5, 0, []),
}
_INVERSES = {1: 1, 2: 3, 3: 2, 4: 4}


def _weights(wave: str, kind: int, size: int) -> Value:
    weights = np.ones(size)
    weights[_FORMS[wave, kind][3]] = 0.5
    return weights


def _by_waves(wave: str, kind: int, x: Value, norm: Any, is_orthogonal: bool) -> Value:
    """Along the last axis, as part of a Fourier transform of twice the period."""
    (a, b, c, _), size = _FORMS[wave, kind], x.shape[-1]
    if (period := size + c) < 1:
        raise ValueError("this transform needs at least two points")
    before, after = _weights(wave, kind, size), 2 * fourier.factor_for(norm, 2 * period)
    if is_orthogonal:
        before, after = np.sqrt(before), after * np.sqrt(_weights(wave, _INVERSES[kind], size))
    places, dtype = np.arange(size), complex_dtype(x.dtype)
    turned = x * (before * np.exp(-1j * np.pi * a * places / period)).astype(dtype)
    twists = after * np.exp(-1j * np.pi * (places + a) * b / period)
    sums = np.fft.fft(turned, 2 * period)[..., :size] * twists.astype(dtype)
    return sums.real.copy() if wave == "dct" else -sums.imag


def _of_many(
    name: str,
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
    *,
    orthogonalize: bool | None = None,
) -> Any:
    if is_complex(x := as_value(x)):
        part = partial(_of_many, name, type=type, s=s, axes=axes, norm=norm)
        return joined(whole_parts(x).map(part, orthogonalize=orthogonalize))
    if type not in _INVERSES:
        raise ValueError(f"invalid type of transform: {type}")
    is_orthogonal, x = norm == "ortho" if orthogonalize is None else orthogonalize, inexact(x)
    if name[0] == "i":
        type, norm = _INVERSES[type], fourier.opposite(norm)
    for length, given in zip(*fourier.axes_for(x, s, axes), strict=True):
        axis = normalize_axis_index(given, x.ndim)
        x = x if length is None else fourier.resized(x, axis, length)
        lines = _by_waves(name[-3:], type, np.moveaxis(x, axis, -1), norm, is_orthogonal)
        x = np.moveaxis(lines, -1, axis)
    return x


def _of_one(
    name: str, x: Any, type: int = 2, n: Any = None, axis: int = -1, *args: Any, **kwargs: Any
) -> Any:
    return _of_many(name, x, type, None if n is None else [n], [axis], *args, **kwargs)


def _as_in_scipy(name: str, rule: Callable[..., Any]) -> Callable[..., Any]:
    """Its further options only permit it to save memory and time."""

    def transform(
        x: Any, *args: Any, overwrite_x: bool = False, workers: Any = None, **how: Any
    ) -> Any:
        result = rule(x := as_value(x), *args[:3], **how)
        if is_complex(x) or name.startswith(("r", "ir", "h")):
            return result
        # In bins that are always real, SciPy's zeros have other signs than NumPy's: π or -π.
        noise = np.random.default_rng(0).normal(size=x.shape)
        sample = getattr(scipy.fft, name)(noise, *args[:3], **how).imag
        re, im = whole_parts(result)
        return joined(Pair(re, where(sample == 0, sample.astype(im.dtype), im)))

    return transform


_RULES = {name: _as_in_scipy(name, rule) for name, rule in fourier.TRANSFORMS.items()}
for _name in ("dct", "idct", "dst", "idst"):
    _RULES |= {_name: partial(_of_one, _name), f"{_name}n": partial(_of_many, _name)}
for _name, _rule in (_RULES | fourier.SHIFTS).items():
    IMPLEMENTATIONS[getattr(scipy.fft, _name)] = RULES[getattr(scipy.fft, _name)] = _rule
