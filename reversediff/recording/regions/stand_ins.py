"""Builtins that give a tracked int or truth value in a region, where others need a guard."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from reversediff.operands.coercion import as_array
from reversediff.primitives.core import INDEX, Value
from reversediff.primitives.elementwise import as_dtype
from reversediff.recording.interception.python_numbers import EXACT_INTEGERS
from reversediff.tracked.base import holds
from reversediff.tracked.real import TrackedReal, as_numpy, as_python_number, is_python

# What a stand-in gives when its arguments are not those that it is for.
USUAL: Any = object()


def _whole(rounded: np.ufunc, x: Any = None, /, *rest: Any, **options: Any) -> Value:
    if type(x) is not TrackedReal or rest or options or x.dtype.kind == "u":
        return USUAL
    x = as_numpy(x)
    if x.dtype.kind == "f" and not holds(abs(x := rounded(x)) < float(EXACT_INTEGERS)):
        return USUAL
    return as_python_number(as_dtype(x, INDEX))


def truth(x: Any) -> Value:
    if type(x) is not TrackedReal:
        return bool(x)
    return as_python_number(x if x.dtype == bool else as_numpy(x) != 0)


def _test(test: Callable[[Value], Value], x: Any = None, /, *rest: Any) -> Value:
    return truth(test(as_numpy(x))) if type(x) is TrackedReal and not rest else USUAL


def _quantified(test: Callable[[Value], Value], items: Any, /) -> Value:
    if type(items) in (list, tuple) and all(np.ndim(x) == 0 for x in items) and items:
        return truth(test(as_array([truth(x) for x in items])))
    return truth(test(items)) if np.ndim(items) == 1 else USUAL


def _extreme(of_two: np.ufunc, *args: Any, **options: Any) -> Value:
    """Integers have no NaN to allow for."""
    if len(args) < 2 or options or TrackedReal not in map(type, args):
        return USUAL
    if not all(type(x) is int or getattr(x, "dtype", None) == INDEX for x in args):
        return USUAL
    best = reduce(of_two, map(as_numpy, args))
    return as_python_number(best) if all(map(is_python, args)) else best


INTEGERS: dict[Any, Callable[..., Value]] = {
    int: partial(_whole, np.trunc),
    round: partial(_whole, np.rint),
    math.trunc: partial(_whole, np.trunc),
    math.floor: partial(_whole, np.floor),
    math.ceil: partial(_whole, np.ceil),
}

STAND_INS = INTEGERS | {
    bool: partial(_test, lambda x: x),
    math.isnan: partial(_test, np.isnan),
    math.isinf: partial(_test, np.isinf),
    math.isfinite: partial(_test, np.isfinite),
    any: partial(_quantified, np.any),
    all: partial(_quantified, np.all),
    max: partial(_extreme, np.maximum),
    min: partial(_extreme, np.minimum),
}
