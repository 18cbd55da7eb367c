"""Tracked scalars, with a short cut for the float64 arithmetic that Python loops are made of."""

import numbers
import operator
from collections.abc import Callable
from functools import cache
from sys import _getframe
from threading import get_ident
from typing import Any

import numpy as np
from numpy import float64

from reversediff.errors import NoRegion
from reversediff.operands.indexing import View
from reversediff.operands.operand import Method, Operand
from reversediff.primitives import ufuncs  # noqa: F401  (declares the primitives used here)
from reversediff.primitives.core import BOOL, FLOAT, INDEX, PRIMITIVES, Spec, Value
from reversediff.primitives.elementwise import Elementwise, stop_gradient
from reversediff.primitives.guards import guard
from reversediff.primitives.registry import IMPLEMENTATIONS
from reversediff.tape.columns import ELEMENT_BITS, ELEMENT_MASK, Kind, Tape
from reversediff.tracked.base import Recorded, guarded_value, holds, peek, plain_value, seen_class
from reversediff.tracked.libm import by_libm

_SCALAR = Spec((), FLOAT)
_TRUTH = Spec((), BOOL)
_GUARDS = [Kind(guard, {"expected": outcome}, [_TRUTH], _TRUTH) for outcome in (False, True)]
_CONSTANTS = frozenset({float, float64, int})
PYTHON_NUMBERS = frozenset[type]({float, int, bool})
_new = object.__new__

# Up to this power, a float holds the powers of ten exactly.
_MOST_DIGITS = 22


@cache
def _kind_of(primitive: Elementwise, arity: int) -> Kind:
    specs = [_SCALAR] * arity
    return Kind(primitive, {}, specs, primitive.infer(*specs))


def _scalar_kind(name: str, arity: int) -> Kind:
    return _kind_of(PRIMITIVES[name], arity)


def _append(tape: Tape, kind: Kind, primal: Value) -> "TrackedReal":
    """Finish an instruction whose operands are already on the tape."""
    frame = _getframe(2)
    kinds = tape.kinds
    result = _new(TrackedReal)
    result.tape = tape
    result.reference = (number := len(kinds)) << ELEMENT_BITS
    result.primal = primal
    result.origin = None
    result._is_python = False
    kinds.append(kind)
    site = tape.recent_sites.get(frame.f_lasti)
    tape.sites.append(
        site if site is not None and site.code is frame.f_code else tape.site_at(frame)
    )
    tape.values.append(primal)
    if number >= tape.limit:
        raise tape.too_long()
    return result


def _arithmetic(name: str, compute: Callable[[Any, Any], Any], general: Method) -> Method:
    kind = _scalar_kind(name, 2)

    def method(self: "TrackedReal", other: Any) -> Value:
        tape, x, other_type = self.tape, self.primal, type(other)
        if tape.writer != get_ident() or type(x) is not float64:
            return general(self, other)
        if other_type is TrackedReal and other.tape is tape and type(other.primal) is float64:
            primal, second = compute(x, other.primal), other.reference
        elif other_type is float or other_type is float64 or other_type is int:
            primal, second = compute(x, other), tape.add_number(other)
        else:
            return general(self, other)
        tape.operands.fromlist([self.reference, second])
        return _append(tape, kind, primal)

    return method


def _reflected(name: str, compute: Callable[[Any, Any], Any], general: Method) -> Method:
    kind = _scalar_kind(name, 2)

    def method(self: "TrackedReal", other: Any) -> Value:
        tape, y = self.tape, self.primal
        if tape.writer != get_ident() or type(y) is not float64 or type(other) not in _CONSTANTS:
            return general(self, other)
        primal = compute(other, y)
        tape.operands.fromlist([tape.add_number(other), self.reference])
        return _append(tape, kind, primal)

    return method


@cache
def _binary_ufunc(primitive: Elementwise) -> Method:
    """The short cut for a ufunc of two floats, which gives NotImplemented where it has none."""
    takes_floats = any(
        types.startswith("dd->") for types in getattr(primitive.evaluate, "types", ())
    )
    if not takes_floats or not primitive.is_builtin:
        return _decline
    return _arithmetic(primitive.name, lambda x, y: primitive.evaluate(x, float64(y)), _decline)


def _decline(*operands: Value) -> Value:
    return NotImplemented


def _as_operator(result: Value, base: Any, exponent: Any) -> Value:
    """Beside any array, `**` is NumPy's own."""
    are_scalars = all(
        isinstance(x, (TrackedReal, int, float, np.generic)) for x in (base, exponent, result)
    )
    return by_libm(np.power, result, base, exponent) if are_scalars else result


_power = _arithmetic("power", operator.pow, Operand.__pow__)
_reflected_power = _reflected("power", operator.pow, Operand.__rpow__)
_SQUARE = _scalar_kind("square", 1)
_NEGATIVE = _scalar_kind("negative", 1)


class TrackedReal(Recorded):
    """A number whose arithmetic is recorded.

    Attributes:
        origin: The TrackedArray that it was read from, if it was.
        index: Its flat position in `origin`, in C order.
    """

    # `_is_python` says that the plain function would hold one of Python's numbers, not NumPy's.
    # `_choose` is set where it would hold one of several objects, as after `max`, and finds which.
    # `_may_be_int` is set on a float that a region has merged with an int.
    __slots__ = ("_choose", "_is_python", "_may_be_int", "_position", "origin")
    shape = ()
    _choose: Callable[[], Value]
    _may_be_int: bool
    __match_args__ = ("real",)  # So that `case float(v)` binds the number itself.
    __class__ = property(seen_class)
    ndim = 0
    size = 1

    def __init__(
        self, tape: Tape, reference: int, primal: Value, origin: Any = None, position: int = 0
    ) -> None:
        self.tape = tape
        self.reference = reference
        self.primal = primal
        self.origin = origin
        self._position = position
        self._is_python = False

    def _plain_type(self) -> type:
        if type(x := chosen(self)) is not TrackedReal:
            return type(x)
        kind: type = x.dtype.type
        if not x._is_python:
            return kind
        x.tape.note_python_number()
        refuse_if_mixed(x)
        return type(kind(0).item())

    @property
    def index(self) -> int | None:
        return None if self.origin is None else self.origin._flat_index(self._position)

    __add__ = _arithmetic("add", operator.add, Operand.__add__)
    __sub__ = _arithmetic("subtract", operator.sub, Operand.__sub__)
    __mul__ = _arithmetic("multiply", operator.mul, Operand.__mul__)
    __truediv__ = _arithmetic("divide", operator.truediv, Operand.__truediv__)
    __radd__ = _reflected("add", operator.add, Operand.__radd__)
    __rsub__ = _reflected("subtract", operator.sub, Operand.__rsub__)
    __rmul__ = _reflected("multiply", operator.mul, Operand.__rmul__)
    __rtruediv__ = _reflected("divide", operator.truediv, Operand.__rtruediv__)
    __lt__ = _arithmetic("less", operator.lt, Operand.__lt__)
    __le__ = _arithmetic("less_equal", operator.le, Operand.__le__)
    __gt__ = _arithmetic("greater", operator.gt, Operand.__gt__)
    __ge__ = _arithmetic("greater_equal", operator.ge, Operand.__ge__)
    __eq__ = _arithmetic("equal", operator.eq, Operand.__eq__)
    __ne__ = _arithmetic("not_equal", operator.ne, Operand.__ne__)

    def __bool__(self) -> bool:
        tape, truth = self.tape, self.primal
        if tape.writer != get_ident() or type(truth) is not np.bool_:
            return Recorded.__bool__(self)
        outcome = bool(truth)
        tape.operands.append(self.reference)
        _append(tape, _GUARDS[outcome], np.True_)
        return outcome

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Value:
        tape, x, primitive = self.tape, self.primal, IMPLEMENTATIONS.get(ufunc)
        if method == "__call__" and not kwargs and type(x) is float64:
            if len(inputs) == 2 and type(inputs[0]) is float64 and ufunc in _REFLECTIONS:
                return _REFLECTIONS[ufunc](self, inputs[0])
            if len(inputs) == 2 and inputs[0] is self and type(primitive) is Elementwise:
                if (result := _binary_ufunc(primitive)(self, inputs[1])) is not NotImplemented:
                    return result
            elif len(inputs) == 1 and type(primitive) is Elementwise and tape.writer == get_ident():
                kind, primal = _kind_of(primitive, 1), primitive.evaluate(x)
                tape.operands.append(self.reference)
                return _append(tape, kind, primal)
        return Recorded.__array_ufunc__(self, ufunc, method, *inputs, **kwargs)

    def __neg__(self) -> Value:
        tape, x = self.tape, self.primal
        if self._is_python:
            return python_result(-_counted(self), self)
        if tape.writer != get_ident() or type(x) is not float64 or is_undecided(self):
            return self._as_undecided(Operand.__neg__(self), operator.neg)
        tape.operands.append(self.reference)
        return _append(tape, _NEGATIVE, -x)

    def __pos__(self) -> Value:
        if self._is_python:
            return python_result(_counted(self), self)
        return self._as_undecided(Operand.__pos__(self), operator.pos)

    def __abs__(self) -> Value:
        if self._is_python:
            return python_result(abs(_counted(self)), self)
        return self._as_undecided(Operand.__abs__(self), abs)

    def _as_undecided(self, result: Value, compute: Callable[[Any], Value]) -> Value:
        is_open = is_undecided(self) and result is not self
        return undecided(result, lambda: compute(chosen(self))) if is_open else result

    def __invert__(self) -> Value:
        if is_undecided(self):
            return ~chosen(self)
        return as_python_number(~_counted(self)) if self._is_python else Operand.__invert__(self)

    def __pow__(self, exponent: Any) -> Value:
        tape, x = self.tape, self.primal
        if type(exponent) not in _CONSTANTS or exponent not in (1, 2):
            return _as_operator(_power(self, exponent), self, exponent)
        has_kink = tape.squares and self.reference & ~ELEMENT_MASK in tape.squares
        if exponent == 1 or has_kink or tape.writer != get_ident() or type(x) is not float64:
            return Operand.__pow__(self, exponent)
        primal = x * x
        tape.operands.append(self.reference)
        return _append(tape, _SQUARE, primal)

    def __rpow__(self, base: Any) -> Value:
        return _as_operator(_reflected_power(self, base), base, self)

    def _viewed(self, selection: View) -> Value:
        return Recorded._viewed(self, selection) if selection.layout.shape else as_numpy(self)

    def __hash__(self) -> int:
        # A cache keyed by this value would hand back results with no link to it.
        return hash(plain_value(self, "dictionary key").item())

    def as_integer_ratio(self) -> tuple[int, int]:
        return float(plain_value(self, "fraction")).as_integer_ratio()

    def __round__(self: Value, ndigits: int | None = None) -> Value:
        if ndigits is None:
            return int(np.rint(self))
        if not self._is_python:
            return np.round(self, ndigits)
        self.tape.note_python_number()
        return python_result(_round_decimal(self, ndigits), self)

    def __trunc__(self) -> int:
        return int(self)

    def __floor__(self) -> int:
        return int(np.floor(self))

    def __ceil__(self) -> int:
        return int(np.ceil(self))

    def item(self) -> Value:
        return as_python_float(self) if self.dtype.kind == "f" else as_python_number(self)

    tolist = item

    def is_integer(self) -> bool:
        return bool(self == np.rint(self))

    @property
    def flat(self) -> Value:
        return self.reshape(1).flat


numbers.Real.register(TrackedReal)

# NumPy's scalars hand their operators to `__array_ufunc__`, not to the reflected methods.
_REFLECTIONS = {
    np.add: TrackedReal.__radd__,
    np.subtract: TrackedReal.__rsub__,
    np.multiply: TrackedReal.__rmul__,
    np.divide: TrackedReal.__rtruediv__,
}


def is_python(value: Any) -> bool:
    """Whether `value` is a Python number, or stands for one."""
    return value._is_python if type(value) is TrackedReal else type(value) in PYTHON_NUMBERS


def possible_types(x: Any) -> frozenset[type]:
    """The types that the plain function might hold in place of `x`, if there are several.

    A region takes `0` on one arm and an np.float64 on the other for a Python float. Python's
    numbers raise in more places than NumPy's do, so that reading is the cautious one.
    """
    if type(x) is not TrackedReal or not x._is_python or not (types := x.tape.mixed_types):
        return frozenset()
    kinds = {"b": "b", "i": "i", "f": "fi"}[x.dtype.kind]
    possible = frozenset(kind for kind in types if np.dtype(kind).kind in kinds)
    return possible if type(x.dtype.type(0).item()) in possible else frozenset()


def refuse_if_mixed(x: Any) -> None:
    if len(possible_types(x)) > 1:
        raise NoRegion("depends on the type of a number that a branch or a loop gave")


def as_python_float(x: Value) -> Value:
    """A scalar in double precision, which `type` will report to be a float."""
    if not isinstance(x, TrackedReal):
        return float(x)
    x = x if x.primal.dtype == FLOAT else x.astype(FLOAT)
    return as_python_number(as_numpy(x) if x.tape.mixed_types else x)


def as_python_number(x: Value) -> Value:
    """A scalar that acts as the float, int or bool that `item` would give."""
    if type(x) is not TrackedReal:  # Its recording had ended.
        return x.item() if isinstance(x, np.generic) else x
    if x._is_python:
        return x
    if (dtype := x.primal.dtype) is not FLOAT and dtype.kind in "iu" and dtype != INDEX:
        return as_python_number(x.astype(INDEX))
    result = _new(TrackedReal)
    result.tape, result.reference, result.primal = x.tape, x.reference, x.primal
    result.origin, result._is_python = None, True
    x.tape.note_python_number()
    return result


def may_be_int(x: Any) -> bool:
    """Whether `x` is a float, in whose place the plain function might hold an int."""
    return type(x) is TrackedReal and getattr(x, "_may_be_int", False)


def doubted(x: TrackedReal) -> TrackedReal:
    """`x`, as a float that may be an int."""
    x._may_be_int = x.dtype.kind == "f"
    return x


def python_result(result: Value, *operands: Any) -> Value:
    """That of an operation on Python's numbers, which gives an int if all of them are."""
    result = as_python_number(result)
    if type(result) is not TrackedReal or not result.tape.mixed_types:
        return result
    floats = [x for x in operands if np.result_type(peek(x)).kind == "f"]
    return doubted(result) if floats and all(map(may_be_int, floats)) else result


def as_numpy(x: Value) -> Value:
    """`x`, as one of NumPy's scalars if it stands for one of Python's."""
    is_number = type(x) is TrackedReal and x._is_python
    return TrackedReal(x.tape, x.reference, x.primal) if is_number else x


def fits(values: Value, dtype: np.dtype[Any]) -> bool:
    """Whether numbers lie in the range of a dtype, if it is one of integers."""
    if dtype.kind not in "iu" or np.can_cast(values.dtype, dtype):
        return True
    low, high = np.iinfo(dtype).min, min(np.iinfo(dtype).max, np.iinfo(INDEX).max)
    values = as_numpy(values)
    values = np.trunc(stop_gradient(values)) if values.dtype.kind == "f" else values
    return holds(np.all((values >= np.int64(low)) & (values <= np.int64(high))))


def _counted(x: TrackedReal) -> Value:
    """A Python number as NumPy's, fit for arithmetic."""
    if x.dtype != BOOL:
        return as_numpy(x)
    refuse_if_mixed(x)
    return x.astype(INDEX)


def chosen(x: Value) -> Value:
    """The very object that `x` stands for. If it is one of several, guards hold replays to it."""
    while type(x) is TrackedReal and (choose := getattr(x, "_choose", None)) is not None:
        x = choose()
    return x


def is_undecided(x: Any) -> bool:
    """Whether `x` acts as NumPy's number, where the plain function may hold one of Python's."""
    return type(x) is TrackedReal and x.reference in x.tape.undecided and hasattr(x, "_choose")


def undecided(x: Value, choose: Callable[[], Value]) -> Value:
    """`x`, as a number whose type only `choose` can tell."""
    if type(x) is TrackedReal and not x._is_python:
        x._choose = choose
        x.tape.undecided.add(x.reference)
    return x


def _round_decimal(x: Value, digits: int) -> Value:
    """Python rounds the exact value of a float, where NumPy rounds its product by a power of ten.

    They differ only if that product lands on a half: 2.675 is a little less than it looks, but
    100 times it is 267.5. There Python itself is asked, and replays are held to the point.
    """
    digits = operator.index(digits)
    if x.dtype == FLOAT and abs(digits) <= _MOST_DIGITS:
        unit, x = 10.0 ** abs(digits), as_numpy(x)
        with np.errstate(over="ignore"):
            scaled = x * unit if digits >= 0 else x / unit
        if (abs(scaled) < 2.0**52) & (np.floor(scaled) + 0.5 != scaled):
            whole = np.rint(scaled)
            return as_python_number(whole / unit if digits >= 0 else whole * unit)
    return round(guarded_value(x).item(), digits)
