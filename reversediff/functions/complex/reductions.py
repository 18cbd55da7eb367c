"""Reductions and orderings that are not linear."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from reversediff.functions.complex.values import (
    RULES,
    as_value,
    for_complex,
    joined,
    whole_parts,
)
from reversediff.primitives.complex.pairs import Pair
from reversediff.primitives.core import Value
from reversediff.primitives.registry import unsupported


def _reduced(
    reduce: Callable[[Any], Any], a: Any, axis: Any = None, *, keepdims: bool = False
) -> Any:
    """`reduce` takes an array whose first axis is all of those to be reduced."""
    a = as_value(a)
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
    moved = np.moveaxis(a, axes, range(len(axes)))
    length = int(np.prod(moved.shape[: len(axes)]))
    result = reduce(moved.reshape(length, *moved.shape[len(axes) :]))
    return np.expand_dims(result, axes) if keepdims else result


def _product(a: Any) -> Any:
    if not len(a):
        return np.ones(a.shape[1:], a.dtype)[()]
    while (half := len(a) // 2) > 0:
        a = np.concatenate([a[:half] * a[half : 2 * half], a[2 * half :]])
    return a[0].copy()


@for_complex(np.cumprod)
def cumprod(a: Any, axis: int | None = None) -> Any:
    """Each round doubles the number of factors that an element holds."""
    a = np.ravel(a) if axis is None else np.moveaxis(as_value(a), axis, 0)
    reach = 1
    while reach < len(a):
        a, reach = np.concatenate([a[:reach], a[reach:] * a[:-reach]]), 2 * reach
    return np.moveaxis(a, 0, axis or 0).copy()


@for_complex(np.var)
def var(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Value:
    re, im = whole_parts(a).map(np.var, axis, ddof=ddof, keepdims=keepdims)
    return re + im


@for_complex(np.std)
def std(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Value:
    return np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims))


def _of_truths(function: Any, a: Any, *args: Any, **kwargs: Any) -> Value:
    return function(as_value(a) != 0, *args, **kwargs)


for _function in (np.any, np.all, np.nonzero, np.flatnonzero, np.count_nonzero, np.argwhere):
    RULES[_function] = partial(_of_truths, _function)


@for_complex(np.argsort)
def argsort(a: Any, axis: int | None = -1, kind: Any = None) -> Value:
    re, im = whole_parts(np.ravel(a) if axis is None else a)
    axis = -1 if axis is None else axis
    first = np.argsort(im, axis, kind="stable")
    second = np.argsort(np.take_along_axis(re, first, axis), axis, kind="stable")
    return np.take_along_axis(first, second, axis)


@for_complex(np.sort)
def sort(a: Any, axis: int | None = -1, kind: Any = None) -> Any:
    a = np.ravel(a) if axis is None else as_value(a)
    axis = -1 if axis is None else axis
    return joined(whole_parts(a).map(np.take_along_axis, argsort(a, axis), axis))


def _extreme(sign: int, a: Any) -> Value:
    """The first place of the greatest, or for -1 of the least."""
    re, im = whole_parts(a).scaled(sign)
    is_best = re == np.max(re, 0)
    return np.argmax(np.where(np.isnan(re + im), np.nan, np.where(is_best, im, -np.inf)), 0)


def _at_extreme(sign: int, a: Any) -> Any:
    best: Pair = whole_parts(a).map(np.take_along_axis, np.expand_dims(_extreme(sign, a), 0), 0)
    return joined(best[0])


RULES[np.prod] = partial(_reduced, _product)
RULES[np.argmax], RULES[np.argmin] = (partial(_reduced, partial(_extreme, k)) for k in (1, -1))
RULES[np.max] = RULES[np.amax] = partial(_reduced, partial(_at_extreme, 1))
RULES[np.min] = RULES[np.amin] = partial(_reduced, partial(_at_extreme, -1))


def _method(
    functions: dict[np.ufunc, Any], ufunc: np.ufunc, a: Any, axis: Any = 0, **how: Any
) -> Any:
    if ufunc not in functions:
        raise unsupported(f"This method of numpy.{ufunc.__name__}", "it is given complex numbers")
    return functions[ufunc](a, axis, **{name: x for name, x in how.items() if x is not None})


RULES[np.ufunc.reduce] = partial(_method, {np.add: np.sum, np.multiply: np.prod})
RULES[np.ufunc.accumulate] = partial(_method, {np.add: np.cumsum, np.multiply: np.cumprod})


@for_complex(np.ufunc.outer)
def outer(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    a, b = as_value(a), as_value(b)
    return ufunc(a.reshape(*a.shape, *[1] * b.ndim), b)


@for_complex(np.ufunc.at)
def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any) -> None:
    if ufunc not in (np.add, np.subtract):
        raise unsupported(f"numpy.{ufunc.__name__}.at", "it is given complex numbers")
    for target, values in zip((a.real, a.imag), whole_parts(as_value(b).copy()), strict=True):
        ufunc.at(target, indices, values)
