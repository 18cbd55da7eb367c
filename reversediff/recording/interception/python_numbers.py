"""The rules of Python's own numbers, for tracked scalars that stand for one.

`float(x)`, `x.item()`, `math.exp(x)` and a float in `args` are not NumPy's scalars. They raise
where those give infinity, their truth values add up, and they do not widen float32.
"""

import operator
from typing import Any

import numpy as np

from reversediff.primitives.core import FLOAT, INDEX, Value
from reversediff.primitives.elementwise import as_dtype
from reversediff.tracked.base import peek
from reversediff.tracked.real import TrackedReal, as_python_number

_NUMBERS = frozenset({float, int, bool})
_DIVISIONS = frozenset({"truediv", "floordiv", "mod"})
_LOGIC = frozenset({"and", "or", "xor"})
_NARROW = (np.dtype(np.float32), np.dtype(np.float16))


def is_python(value: Any) -> bool:
    """Whether `value` is a Python number, or stands for one."""
    return value._is_python if type(value) is TrackedReal else type(value) in _NUMBERS


def is_narrow(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    return dtype is not FLOAT and isinstance(dtype, np.dtype) and dtype in _NARROW


def adapted(operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """The operands, with tracked Python numbers in the precision of the arrays that they meet."""
    if not any(type(x) is TrackedReal and x._is_python for x in operands):
        return operands
    dtypes = [x.dtype for x in operands if not is_python(x) and hasattr(x, "dtype")]
    if not dtypes or (dtype := np.result_type(*dtypes)) not in _NARROW:
        return operands
    return tuple(
        as_dtype(x, dtype) if type(x) is TrackedReal and x._is_python and x.dtype != bool else x
        for x in operands
    )


def with_narrow_array(a: Any, name: str, b: Any) -> Value:
    return getattr(operator, f"__{name}__")(*adapted((a, b)))


def between_numbers(a: Any, name: str, b: Any) -> Value:
    """`a <name> b` as Python computes it, with guards on whether it raises."""
    name = name.removeprefix("i")
    compute = getattr(operator, f"__{name}__")
    if name not in _LOGIC:
        a, b = _counted(a), _counted(b)
    if name in ("pow", "lshift") and not _is_float(a) and not _is_float(b):
        return compute(int(a), int(b))  # Python's integers do not overflow.
    if name in _DIVISIONS and b == 0:
        compute(_plain(a), _plain(b))
    return as_python_number(_power(a, b) if name == "pow" else compute(a, b))


def _power(a: Any, b: Any) -> Value:
    with np.errstate(all="ignore"):
        result = a**b
    if np.isinf(result):
        # Between them, these guards settle whether it raises, and what.
        for test in (a == 0, np.isinf(a), np.isinf(b)):
            bool(test)
        _plain(a) ** _plain(b)
    return result


def _counted(value: Any) -> Any:
    return as_dtype(value, INDEX) if type(value) is TrackedReal and value.dtype == bool else value


def _plain(value: Any) -> Any:
    return peek(value).item() if type(value) is TrackedReal else value


def _is_float(value: Any) -> bool:
    return type(_plain(value)) is float


def identity(value: Any) -> Any:
    """What `is` should see: for a tracked truth value, the one object that it stands for."""
    if type(value) is not TrackedReal or value.dtype != bool:
        return value
    return bool(value) if value._is_python else np.bool_(bool(value))
