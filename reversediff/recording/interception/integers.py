"""Where one of Python's numbers, tracked, meets NumPy's integers.

A region holds `0` on one arm and `0.5` on the other as a float that *may be an int*. The values are
equal, but NumPy would make an integer array of the one, and that truncates what is written into it.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from reversediff.errors import NoRegion
from reversediff.operands.coercion import as_array
from reversediff.primitives.core import INDEX, Value
from reversediff.primitives.elementwise import as_dtype, stop_gradient
from reversediff.tracked.base import current_tape, holds
from reversediff.tracked.real import TrackedReal, as_numpy, fits, is_python, may_be_int

# The operators that give an integer for two.
CLOSED = frozenset({"add", "sub", "mul", "floordiv", "mod", "pow", "and", "or", "xor"})
CLOSED |= {"lshift", "rshift"}

# These tell -0.0 from 0.0, which an int does not.
SIGNED = frozenset[Any]({math.atan2, math.copysign, np.arctan2, np.copysign, np.signbit})


@cache
def is_closed(ufunc: np.ufunc) -> bool:
    return any(types.endswith(f"->{INDEX.char}") for types in ufunc.types)


def is_integral(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "iub"


def among_integers(operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """Those of an operation that is closed. Python's ints take the dtype of NumPy's."""
    if not any(type(x) is TrackedReal and x._is_python for x in operands):
        return operands
    require_floats(operands)
    dtypes = [x.dtype for x in operands if not is_python(x) and hasattr(x, "dtype")]
    if not dtypes or (dtype := np.result_type(*dtypes)).kind not in "iu" or dtype == INDEX:
        return operands
    return tuple(
        _narrowed(x, dtype) if type(x) is TrackedReal and x._is_python and x.dtype == INDEX else x
        for x in operands
    )


def _narrowed(number: TrackedReal, dtype: np.dtype[Any]) -> Value:
    """NumPy has its own answer to a plain int that does not fit."""
    return as_dtype(as_numpy(number), dtype) if fits(number, dtype) else int(number)


def require_floats(operands: Iterable[Any]) -> None:
    """Unless some operand is surely a float, one that may be an int must have a fraction."""
    if (tape := current_tape.get()) is None or int not in tape.mixed_types:
        return
    floats = [x for x in _leaves(operands) if _is_float(x)]
    if floats and all(map(may_be_int, floats)):
        values = stop_gradient(as_array(floats))
        if not holds(np.any(values != np.floor(values))):
            raise NoRegion("passes on a number that a branch or a loop left an int or a float")


def check_arguments(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Those of a library's function or a builtin."""
    if (tape := current_tape.get()) is None or int not in tape.mixed_types:
        return
    if function in SIGNED:
        if not all(holds(stop_gradient(x) != 0) for x in args if may_be_int(x)):
            raise NoRegion("takes the sign of a zero that may be an int")
    elif getattr(function, "__name__", "").endswith("_like"):
        require_floats((*args[:1], kwargs.get("dtype")))
    elif getattr(function, "__module__", None) not in ("builtins", "math"):
        require_floats((args, *kwargs.values()))


def _leaves(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        yield from _leaves(item) if type(item) in (list, tuple) else [item]


def _is_float(value: Any) -> bool:
    if value is float or value is np.float64 or type(value) is float:
        return True
    return isinstance(dtype := getattr(value, "dtype", None), np.dtype) and dtype.kind == "f"
