"""Ufuncs and the other functions of each element."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from reversediff.functions.complex.values import (
    RULES,
    Complex,
    as_value,
    complex_dtype,
    for_complex,
    is_complex,
    is_traced,
    joined,
    pairs_of,
    parts_of,
)
from reversediff.functions.numpy.ufuncs import for_square, with_smooth_square
from reversediff.primitives.complex import analytic
from reversediff.primitives.complex.pairs import Pair, chosen
from reversediff.primitives.core import Value
from reversediff.primitives.elementwise import where
from reversediff.primitives.registry import implements


def modulus(z: Pair) -> Value:
    x, y = map(for_square, z)
    return with_smooth_square(np.hypot(*z), lambda: x * x + y * y)


def _sign(z: Pair) -> Pair:
    length = np.hypot(*z)
    return z.scaled(1 / where(length == 0, 1, length))


def _is_before(a: Pair, b: Pair) -> Value:
    """NumPy orders complex numbers as a dictionary orders words."""
    return ((a.re < b.re) & (a.im == a.im) & (b.im == b.im)) | ((a.re == b.re) & (a.im < b.im))


def _are_equal(a: Pair, b: Pair) -> Value:
    return (a.re == b.re) & (a.im == b.im)


def _is_nan(z: Pair) -> Value:
    return np.isnan(z.re) | np.isnan(z.im)


def _is_nonzero(z: Pair) -> Value:
    return (z.re != 0) | (z.im != 0)


_FORMULAS: dict[Any, Callable[..., Any]] = {
    **analytic.FUNCTIONS,
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.power: analytic.power,
    np.negative: operator.neg,
    np.positive: lambda z: z,
    np.conjugate: Pair.conj,
    np.square: lambda z: z * z,
    np.reciprocal: Pair.inverse,
    np.absolute: modulus,
    np.sign: _sign,
    np.rint: lambda z: z.map(np.rint),
    np.equal: _are_equal,
    np.not_equal: lambda a, b: ~_are_equal(a, b),
    np.less: _is_before,
    np.greater: lambda a, b: _is_before(b, a),
    np.less_equal: lambda a, b: _is_before(a, b) | _are_equal(a, b),
    np.greater_equal: lambda a, b: _is_before(b, a) | _are_equal(a, b),
    np.maximum: lambda a, b: chosen(_is_before(b, a) | _is_nan(a), a, b),
    np.minimum: lambda a, b: chosen(_is_before(a, b) | _is_nan(a), a, b),
    np.isnan: _is_nan,
    np.isinf: lambda z: np.isinf(z.re) | np.isinf(z.im),
    np.isfinite: lambda z: np.isfinite(z.re) & np.isfinite(z.im),
    np.logical_not: lambda z: ~_is_nonzero(z),
    np.logical_and: lambda a, b: _is_nonzero(a) & _is_nonzero(b),
    np.logical_or: lambda a, b: _is_nonzero(a) | _is_nonzero(b),
}


def applied(formula: Callable[..., Any], *operands: Any) -> Any:
    result = formula(*pairs_of(*operands))
    return joined(result) if type(result) is Pair else result


RULES.update({ufunc: partial(applied, formula) for ufunc, formula in _FORMULAS.items()})
RULES[np.float_power] = lambda z, w: np.power(as_value(z).astype(complex), w)
RULES[np.real] = lambda val: (val if isinstance(val, Complex) else as_value(val)).real
RULES[np.imag] = lambda val: (val if isinstance(val, Complex) else as_value(val)).imag
RULES[np.isreal] = lambda x: as_value(x).imag == 0
RULES[np.iscomplex] = lambda x: as_value(x).imag != 0
for_complex(np.round, np.around)(lambda a, decimals=0: joined(parts_of(a).map(np.round, decimals)))


@for_complex(np.angle)
def angle(z: Any, deg: bool = False) -> Value:
    re, im = parts_of(z)
    return np.degrees(np.arctan2(im, re)) if deg else np.arctan2(im, re)


@for_complex(np.sinc)
def sinc(x: Any) -> Any:
    """Near zero the quotient loses its derivatives, which the series keeps."""
    is_small = np.abs(y := np.pi * as_value(x)) < 0.1
    far, square, series = np.where(is_small, 1, y), np.where(is_small, y, 0) ** 2, 1
    for k in range(12, 0, -2):
        series = 1 - square * series / (k * (k + 1))
    return np.where(is_small, series, np.sin(far) / far)[()]


@for_complex(np.nan_to_num)
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    return joined(parts_of(x).map(np.nan_to_num, nan=nan, posinf=posinf, neginf=neginf))


@for_complex(np.real_if_close)
def real_if_close(a: Any, tol: Any = 100) -> Any:
    a = np.asarray(a) if not isinstance(a, Complex | list | tuple) else RULES[np.asarray](a)
    tolerance = np.finfo(a.dtype).eps * tol if tol > 1 else tol
    return a.real if np.all(abs(a.imag) < tolerance) else a


@for_complex(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Value:
    x, y = pairs_of(a, b)
    with np.errstate(invalid="ignore"):
        is_near = np.isclose(np.hypot(*(x - y)), 0, 0, atol + rtol * np.hypot(*y))
    is_close = (is_near & _FORMULAS[np.isfinite](y)) | _are_equal(x, y)
    return is_close | (_is_nan(x) & _is_nan(y)) if equal_nan else is_close


RULES[np.allclose] = lambda *args, **kwargs: bool(np.all(isclose(*args, **kwargs)))


@for_complex(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    if a1 is None or a2 is None or np.shape(a1) != np.shape(a2):
        return False
    a, b = pairs_of(a1, a2)
    return bool(np.all(_are_equal(a, b) | (_is_nan(a) & _is_nan(b) & equal_nan)))


def _widened(x: Any, needs_complex: Callable[[Value], Value]) -> Any:
    """`numpy.emath` turns to complex numbers if any element needs them."""
    x = as_value(x)
    if is_complex(x) or not np.any(needs_complex(x)):
        return x
    return x.astype(complex_dtype(x.dtype))


def _by_emath(name: str, needs_complex: Callable[[Value], Value]) -> None:
    def rule(x: Any) -> Any:
        return getattr(np, name)(_widened(x, needs_complex))

    for_complex(getattr(np.emath, name))(implements(getattr(np.emath, name))(rule))


for _name in ("sqrt", "log", "log2", "log10"):
    _by_emath(_name, lambda x: x < 0)
for _name in ("arcsin", "arccos", "arctanh"):
    _by_emath(_name, lambda x: np.abs(x) > 1)


@for_complex(np.emath.power)
@implements(np.emath.power)
def power(x: Any, p: Any) -> Any:
    p = as_value(p)
    is_negative_int = p.dtype.kind == "i" and not is_traced(p) and np.any(p < 0)
    return np.power(_widened(x, lambda x: x < 0), p * 1.0 if is_negative_int else p)
