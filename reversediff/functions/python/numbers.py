"""The `math` module and Python's builtins, on tracked values."""

import builtins
import math
import operator
from collections.abc import Callable, Iterable
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from reversediff.functions.numpy.ufuncs import with_smooth_square
from reversediff.loading import load_whole
from reversediff.operands.coercion import as_array, contains_traced
from reversediff.primitives.core import FLOAT, Value
from reversediff.primitives.elementwise import stop_gradient, where
from reversediff.primitives.libm import LIBM, in_c, valued
from reversediff.primitives.python_maths import as_gamma, as_hypot, as_lgamma
from reversediff.primitives.reductions import exact_sum, ordered_sum
from reversediff.primitives.registry import IMPLEMENTATIONS, implements, load_after, unsupported
from reversediff.tracked.array import TrackedArray
from reversediff.tracked.base import Tracked, holds, is_example, peek
from reversediff.tracked.libm import by_libm
from reversediff.tracked.real import (
    TrackedReal,
    as_python_float,
    as_python_number,
    doubted,
    is_python,
    is_undecided,
    may_be_int,
    undecided,
)

load_after("statistics", "reversediff.functions.python.statistics")


@implements(float)
def as_float(x: Any) -> Value:
    if type(x) is not TrackedReal and isinstance(x, Tracked):
        float(np.zeros(x.shape))  # Whichever shapes this version of NumPy refuses.
        x = x.reshape(1)[0]
    return as_python_float(x)


def _double(x: Any) -> Value:
    if type(x) is TrackedReal and type(x.primal) is np.float64:
        return x
    return as_float(x) if isinstance(x, Tracked) else float(x)


def _total(compute: Callable[..., Value]) -> Callable[..., Value]:
    """A stand-in for a function that never raises."""
    return lambda *args: as_python_float(compute(*map(_double, args)))


def _partial(function: Callable[..., float], compute: Callable[..., Value]) -> Callable[..., Value]:
    """A stand-in for a function that raises where NumPy's gives infinity or NaN."""

    def stand_in(*args: Any) -> Value:
        operands = list(map(_double, args))
        values = list(map(peek, operands))
        try:
            is_usual = math.isfinite(function(*values))
        except (ValueError, ArithmeticError):
            is_usual = False
        if is_usual or any(map(is_example, operands)):
            result = compute(*operands)
            holds(np.isfinite(result))
            return as_python_float(result)
        with np.errstate(all="ignore"):
            result = compute(*operands)
        # Between them, these guards settle whether it raises, and what.
        for x in (result, *operands):
            for test in (np.isnan(x), np.isinf(x), x == 0, x < 0):
                bool(test)
        function(*values)
        return as_python_float(result)

    return stand_in


def _special() -> Any:
    # Slow to import, and most functions have no use for it.
    return load_whole("scipy.special")


def _erf(x: Value) -> Value:
    return by_libm(erf := _special().erf, erf(x), x)


def _erfc(x: Value) -> Value:
    """SciPy's is zero from 26.65 up, where that of `math` is not yet."""
    erfc = _special().erfc
    return valued(erfc(x), in_c(erfc, x))


def _gamma(x: Value) -> Value:
    """SciPy's is zero or infinite at the ends of the floats' range, here and in `_lgamma`."""
    point = stop_gradient(x)
    if not holds(np.logical_not((abs(point + 178) < 8) & (point != np.floor(point)))):
        raise unsupported("math.gamma", "its argument is between -186 and -170")
    return as_gamma(_special().gamma(x), x)


def _lgamma(x: Value) -> Value:
    size = abs(stop_gradient(x))
    if not holds(np.logical_not((size > 0) & (size < np.finfo(FLOAT).tiny))):
        raise unsupported("math.lgamma", "its argument is a subnormal number")
    return as_lgamma(_special().gammaln(x), x)


def _length(*parts: Value) -> Value:
    """A norm that does not overflow on the way."""
    if len(parts) == 1:
        return abs(parts[0])
    length = as_hypot(reduce(np.hypot, parts), *parts)
    return with_smooth_square(length, lambda: sum(part * part for part in parts))


def _remainder(x: Value, y: Value) -> Value:
    """From the nearest multiple of `y`, or of two the even one. Every step here is exact."""
    rest = np.fmod(x, y)
    below, above = abs(rest), abs(y) - abs(rest)
    with np.errstate(over="ignore"):
        is_odd = abs(np.fmod(x, np.multiply(2, y))) > abs(y)
    is_past = (below > above) | ((below == above) & is_odd)
    return where(is_past, rest - np.copysign(y, x), rest)


_TOTAL: dict[Any, Any] = {
    math.atan: np.arctan,
    math.atan2: np.arctan2,
    math.asinh: np.arcsinh,
    math.tanh: np.tanh,
    math.fabs: np.absolute,
    math.copysign: np.copysign,
    math.cbrt: np.cbrt,
    math.erf: _erf,
    math.erfc: _erfc,
    math.degrees: lambda x: x * (180 / math.pi),
    math.radians: lambda x: x * (math.pi / 180),
    math.hypot: _length,
}
_PARTIAL: dict[Any, Any] = {
    math.exp: np.exp,
    math.exp2: np.exp2,
    math.expm1: np.expm1,
    math.pow: operator.pow,
    math.log2: np.log2,
    math.log10: np.log10,
    math.log1p: np.log1p,
    math.sqrt: np.sqrt,
    math.sin: np.sin,
    math.cos: np.cos,
    math.tan: np.tan,
    math.sinh: np.sinh,
    math.asin: np.arcsin,
    math.acos: np.arccos,
    math.cosh: np.cosh,
    math.acosh: np.arccosh,
    math.atanh: np.arctanh,
    math.fmod: np.fmod,
    math.gamma: _gamma,
    math.lgamma: _lgamma,
    math.remainder: _remainder,
}


def _as_in_math(ours: Callable[..., Value]) -> Callable[..., Value]:
    if not any(ours is libm.ufunc for libm in LIBM.values()):
        return ours
    return lambda *operands: by_libm(ours, ours(*operands), *operands)


IMPLEMENTATIONS.update({function: _total(_as_in_math(ours)) for function, ours in _TOTAL.items()})
IMPLEMENTATIONS.update(
    {function: _partial(function, _as_in_math(ours)) for function, ours in _PARTIAL.items()}
)

implements(math.isnan)(lambda x: bool(np.isnan(_double(x))))
implements(math.isinf)(lambda x: bool(np.isinf(_double(x))))
implements(math.isfinite)(lambda x: bool(np.isfinite(_double(x))))
implements(math.floor)(lambda x: int(np.floor(_double(x))))
implements(math.ceil)(lambda x: int(np.ceil(_double(x))))
implements(math.trunc)(lambda x: int(_double(x)))

_natural_log = _partial(math.log, _as_in_math(np.log))


@implements(math.log)
def log(x: Any, base: Any = None, /) -> Value:
    if base is None:
        return _natural_log(x)
    numerator, denominator = _natural_log(x), _natural_log(base)
    if not holds(denominator != 0):
        raise ZeroDivisionError("float division by zero")
    return as_python_float(numerator / denominator)


@implements(math.ldexp)
def ldexp(x: Any, exponent: Any, /) -> Value:
    power = operator.index(exponent)
    scaled = _partial(lambda x: math.ldexp(x, power), lambda x: np.ldexp(x, power))
    return scaled(x)


@implements(math.modf)
def modf(x: Any, /) -> tuple[Value, Value]:
    fraction, whole = np.modf(_double(x))
    return as_python_float(fraction), as_python_float(whole)


@implements(math.frexp)
def frexp(x: Any, /) -> tuple[Value, int]:
    exponent = math.frexp(peek(x := _double(x)))[1]
    mantissa = np.ldexp(x, -exponent)
    for test in (abs(mantissa) >= 0.5, abs(mantissa) < 1, x == 0, np.isfinite(x)):
        bool(test)
    return as_python_float(mantissa), exponent


@implements(math.isclose)
def isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    a, b = _double(a), _double(b)
    gap, tolerance = abs(a - b), np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    # Spelt as an exact zero against a tolerance, closeness is known for a tie.
    is_near = np.maximum(gap - tolerance, 0) < np.finfo(FLOAT).smallest_subnormal
    return bool((a == b) | (np.isfinite(gap) & is_near))


@implements(math.dist)
def dist(p: Iterable[Any], q: Iterable[Any], /) -> Value:
    gaps = [_double(a) - _double(b) for a, b in zip(p, q, strict=True)]
    return as_python_float(_length(*gaps))


@implements(math.fsum)
def fsum(items: Any, /) -> Value:
    terms = as_array(items).astype(FLOAT, copy=False)
    if terms.ndim != 1:
        raise TypeError("fsum takes a sequence of numbers")
    return as_float(exact_sum(terms, axes=(0,))) if terms.size else 0.0


@implements(builtins.sum)
def sum_(items: Any, /, start: Any = 0) -> Value:
    if type(items) is not TrackedArray or not items.size or items.dtype.kind != "f":
        return sum(items, start)
    if type(start) is not int or start != 0:
        first = start + items[0]
        if np.shape(first) != items.shape[1:]:
            return sum(items, start)
        items = np.concatenate([np.expand_dims(first, 0), items[1:]])
    return ordered_sum(items, axes=(0,))


def _is_vector(items: Any) -> bool:
    return type(items) is TrackedArray and items.ndim == 1


implements(builtins.any)(lambda items: bool(np.any(items)) if _is_vector(items) else any(items))
implements(builtins.all)(lambda items: bool(np.all(items)) if _is_vector(items) else all(items))


def _as_numbers(items: Any) -> Value:
    """The items as one vector, or None unless they are all numbers and some are tracked."""
    if _is_vector(items):
        return items if items.size else None
    are_numbers = all(isinstance(x, TrackedReal | int | float | np.number) for x in items)
    return as_array(list(items)) if are_numbers and contains_traced(list(items)) else None


def _one_of(items: Any) -> Callable[[Value, Callable[[], Value]], Value]:
    """Types a result that equals the item which `choose` would find by comparing them."""
    are_python, is_doubted = all(map(is_python, items)), any(map(may_be_int, items))
    is_open = any(is_python(x) or is_undecided(x) for x in items)

    def as_item(result: Value, choose: Callable[[], Value]) -> Value:
        if type(result) is not TrackedReal:
            return result
        if are_python:
            result = as_python_number(result)
        elif is_open:
            result = undecided(result, choose)
        result._choose = choose
        return doubted(result) if is_doubted else result

    return as_item


def _extreme(
    builtin: Callable[..., Any], of_all: Any, of_two: Any, skipping_nan: Any, worst: float
) -> Callable[..., Value]:
    """Python keeps its best so far unless an item beats it, so only a first NaN is kept."""

    def of_pair(a: Any, b: Any) -> Value:
        if type(a) is not TrackedReal:
            return skipping_nan(a, b) if a == a else a
        if type(b) is not TrackedReal:
            return of_two(a, b if b == b else worst)
        if type(b.primal) is np.float64:
            # Two ufuncs are recorded and swept far quicker than a `where`.
            return of_two(a, skipping_nan(b, worst))
        return of_two(a, where(np.isnan(b), a, b))

    def stand_in(*args: Any, **options: Any) -> Value:
        items = args[0] if len(args) == 1 else args
        if options.get("key") is not None or (options and len(args) > 1):
            return builtin(*args, **options)
        if len(args) == 2 and {*map(type, args)} <= {TrackedReal, int, float, np.float64}:
            return _one_of(args)(of_pair(*args), partial(builtin, args))
        if (numbers := _as_numbers(items)) is None:
            return builtin(items, **options)
        best = of_all(where(np.isnan(numbers), numbers[0], numbers))
        return best if _is_vector(items) else _one_of(items)(best, partial(builtin, tuple(items)))

    return stand_in


IMPLEMENTATIONS[builtins.max] = _extreme(max, np.max, np.maximum, np.fmax, -math.inf)
IMPLEMENTATIONS[builtins.min] = _extreme(min, np.min, np.minimum, np.fmin, math.inf)


@implements(builtins.sorted)
def sorted_(items: Any, /, *, key: Any = None, reverse: bool = False) -> list[Value]:
    numbers = None if key is not None else _as_numbers(items)
    # Where Python's sort leaves a NaN depends on every comparison that it makes.
    if numbers is None or np.any(np.isnan(numbers)):
        return sorted(items, key=key, reverse=reverse)
    ordered = list(np.sort(numbers)[:: -1 if reverse else 1])
    if _is_vector(items):
        return ordered
    by_comparing = cache(partial(sorted, tuple(items), reverse=reverse))
    as_item = _one_of(items)
    return [as_item(x, partial(_item_at, by_comparing, rank)) for rank, x in enumerate(ordered)]


def _item_at(items: Callable[[], list[Value]], rank: int) -> Value:
    return items()[rank]
