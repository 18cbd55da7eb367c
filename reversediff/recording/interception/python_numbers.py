"""The rules of Python's own numbers, for tracked scalars that stand for one.

`float(x)`, `x.item()`, `math.exp(x)` and a float among the inputs are not NumPy's scalars. They
raise where those give infinity, their truth values add up, and they do not widen float32.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from reversediff.errors import NoRegion, at_user_line
from reversediff.operands.wrappers import NotRealError
from reversediff.primitives.core import BOOL, FLOAT, INDEX, Value
from reversediff.primitives.elementwise import as_dtype, stop_gradient
from reversediff.recording.interception.integers import CLOSED, among_integers
from reversediff.tracked.base import holds, is_example, peek
from reversediff.tracked.real import (
    TrackedReal,
    as_python_number,
    chosen,
    is_python,
    is_undecided,
    may_be_int,
    python_result,
    refuse_if_mixed,
    undecided,
)

Binary = Callable[[Any, Any], Value]

# Below this, an integer is the same as a float, an int64 and a Python int.
EXACT_INTEGERS = 2**53

_COUNTING, _DIVIDING = ("add", "sub", "mul"), ("truediv", "floordiv", "mod")

_NARROW = (np.dtype(np.float32), np.dtype(np.float16))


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
    for x in operands:
        refuse_if_mixed(x)
    return tuple(
        as_dtype(x, dtype) if type(x) is TrackedReal and x._is_python and x.dtype != bool else x
        for x in operands
    )


def with_other_dtype(a: Any, name: str, b: Any) -> Value:
    """An operator between one of Python's numbers, and NumPy's that are not doubles."""
    is_closed = name in CLOSED or name[1:] in CLOSED
    operands = among_integers((a, b)) if is_closed else (a, b)
    return getattr(operator, f"__{name}__")(*adapted(operands))


def is_either_way(a: Any, b: Any) -> bool:
    """Whether an operator is Python's or NumPy's as a `max` of the two kinds has gone."""
    if is_undecided(a):
        return is_undecided(b) or is_python(b)
    return is_undecided(b) and is_python(a)


def either_way(operate: Callable[[Any, str, Any], Value], a: Any, name: str, b: Any) -> Value:
    """NumPy's operator serves where the two agree. Elsewhere, guards settle which it is."""

    def exactly() -> Value:
        return operate(chosen(a), name, chosen(b))

    base = name.removeprefix("i")
    if (
        (base in _COUNTING and _is_truth(a) and _is_truth(b))
        or (base in _DIVIDING and not holds(b != 0))
        or (base == "pow" and not _is_float(a) and not _is_float(b) and not holds(b >= 0))
    ):
        return exactly()
    result = getattr(operator, f"__{name}__")(a, b)
    if base == "pow" and not holds(np.isfinite(result)):
        return exactly()
    return result if result is a or result is b else undecided(result, exactly)


class PythonOperand:
    """The left of two Python numbers, whose operators act as Python's, with guards on raising."""

    __slots__ = ("number",)

    def __init__(self, number: Any) -> None:
        self.number = number

    def __divmod__(self, other: Any) -> tuple[Value, Value]:
        return self // other, self % other


def _logic(compute: Binary) -> Binary:
    return lambda left, b: as_python_number(compute(left.number, b))


def _total(compute: Binary) -> Binary:
    return lambda left, b: as_python_number(compute(_counted(left.number), _counted(b)))


def _growing(compute: Binary) -> Binary:
    """Python's integers do not overflow. A region checks its own, where it knows less of them."""

    def method(left: PythonOperand, b: Any) -> Value:
        if _is_truth(left.number) and _is_truth(b):
            refuse_if_mixed(b if type(b) is TrackedReal else left.number)
        a, b = _counted(left.number), _counted(b)
        result = compute(a, b)
        is_sure = result.dtype is FLOAT or result.dtype.kind == "f" or is_example(result)
        if is_sure or abs(compute(a * 1.0, b * 1.0)) < EXACT_INTEGERS:
            return python_result(result, a, b)
        return compute(int(a), int(b))

    return method


def _division(compute: Binary) -> Binary:
    def method(left: PythonOperand, b: Any) -> Value:
        a, b = _counted(left.number), _counted(b)
        if not holds(b != 0):
            compute(_plain(a), _plain(b))
        if compute is operator.truediv:
            return as_python_number(compute(a, b))
        if may_be_int(a) and not holds(abs(stop_gradient(a)) < EXACT_INTEGERS):
            raise NoRegion("divides a number that may be a very large int")
        return python_result(compute(a, b), a, b)

    return method


def _shift(left: PythonOperand, b: Any) -> int:
    return operator.index(_counted(left.number)) << operator.index(_counted(b))


def _power(left: PythonOperand, b: Any) -> Value:
    a, b = _counted(left.number), _counted(b)
    if not _is_float(a) and not _is_float(b):
        if not (is_example(a) or is_example(b)):
            if int(b) < 0:  # NumPy's integers would raise.
                refuse_if_mixed(a)
                refuse_if_mixed(b)
            return int(a) ** int(b)  # Python's integers do not overflow.
        result = np.rint((a * 1.0) ** (b * 1.0))
        holds((b >= 0) & (abs(result) < 2.0**40))
        return as_python_number(result.astype(INDEX))
    with np.errstate(all="ignore"):
        result = a**b
    if not holds(np.isfinite(result)):
        # Between them, these guards settle whether it raises, and what.
        for test in (a == 0, np.isnan(result), np.isfinite(a), np.isfinite(b)):
            bool(test)
        if type(_plain(a) ** _plain(b)) is complex:
            raise NotRealError(
                at_user_line(
                    "A negative Python float to a fractional power is a complex number, which",
                    "cannot be tracked. np.power gives NaN instead.",
                )
            )
    return python_result(result, a, b)


_METHODS: dict[str, Binary] = {"pow": _power, "lshift": _shift}
for _make, _names in (
    (_logic, "and or xor"),
    (_growing, "add sub mul"),
    (_total, "matmul rshift lt le gt ge eq ne"),
    (_division, "truediv floordiv mod"),
):
    _METHODS |= {name: _make(getattr(operator, f"__{name}__")) for name in _names.split()}
for _name, _method in _METHODS.items():
    setattr(PythonOperand, f"__{_name}__", _method)


def _counted(value: Any) -> Any:
    is_truth = type(value) is TrackedReal and value.primal.dtype is BOOL
    return as_dtype(value, INDEX) if is_truth else value


def _is_truth(value: Any) -> bool:
    return type(value) is bool or (type(value) is TrackedReal and value.primal.dtype is BOOL)


def _plain(value: Any) -> Any:
    return peek(value).item() if type(value) is TrackedReal else value


def _is_float(value: Any) -> bool:
    return type(_plain(value)) is float


def identity(value: Any) -> Any:
    """What `is` should see: the object that `max` gave, or that a truth value stands for."""
    if type(value) is not TrackedReal:
        return value
    if type(value := chosen(value)) is not TrackedReal or value.dtype != bool:
        return value
    return bool(value) if value._is_python else np.bool_(bool(value))
