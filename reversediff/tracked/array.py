"""Tracked arrays: their operators, their methods and their answers to NumPy's dispatch."""

import operator
from abc import ABC
from collections.abc import Sequence
from functools import partial
from sys import _getframe
from typing import Any

import numpy as np

from reversediff.errors import MissingRuleError
from reversediff.operands.coercion import COMPLEX, as_operand, contains_traced, has_own_ufuncs
from reversediff.operands.operand import Method, Operand, as_order, as_shape
from reversediff.operands.out_argument import store
from reversediff.operands.wrappers import (
    adapter_for_subclass,
    is_unknown_subclass,
    unknown_subclass,
)
from reversediff.primitives.core import FLOAT, PRIMITIVES, Value
from reversediff.primitives.elementwise import Elementwise
from reversediff.primitives.layout import Layout
from reversediff.primitives.movement import strided
from reversediff.primitives.registry import IMPLEMENTATIONS, missing_rule
from reversediff.tape.numpy_state import address_of
from reversediff.tracked.base import (
    FACES,
    Recorded,
    current_tape,
    plain_value,
    seen_class,
)
from reversediff.tracked.flat import FlatView
from reversediff.tracked.keys import key_of
from reversediff.tracked.plain import DECLINED, call_on_guarded, call_on_untracked, has_derivative
from reversediff.tracked.real import TrackedReal
from reversediff.tracked.shortcut import (
    record_binary,
    record_total,
    record_unary,
    view_contents,
    whole_contents,
)
from reversediff.tracked.storage import Borrowed, Storage, whole_layout
from reversediff.tracked.views import ArrayView

_REFLECTED = frozenset({np.add, np.subtract, np.multiply, np.divide, np.matmul})
_PYTHON_NUMBERS = frozenset({int, float})
_SQUARE = PRIMITIVES["square"]
_SEQUENCE_FLAG = 1 << 5  # Py_TPFLAGS_SEQUENCE


def _in_place(ufunc: np.ufunc) -> Method:
    def method(self: "TrackedArray", other: Any) -> Value:
        if has_own_ufuncs(other):
            # As in NumPy, it decides what comes of this: after `array += series`, a Series.
            return ufunc(self, other, out=self)
        is_plain = self._is_untracked and type(other) is np.ndarray and not other.dtype.hasobject
        if not is_plain and (other := as_operand(other)) is NotImplemented:
            return NotImplemented
        if self._is_untracked and not isinstance(other, Operand):
            ufunc(plain := self._plain_view(), other, out=plain)
            return self
        return store(self, IMPLEMENTATIONS[ufunc](self, other))

    return method


def _operator(name: str, ufunc: np.ufunc, *, reflected: bool = False) -> Method:
    """An operator with two short cuts: for untracked arrays, and for un-nested ones."""
    general, compute = getattr(Operand, f"__{'r' * reflected}{name}__"), getattr(operator, name)
    order = -1 if reflected else 1
    primitive = PRIMITIVES[ufunc.__name__] if name not in ("pow", "matmul") else None

    def method(self: "TrackedArray", other: Any) -> Value:
        if primitive is not None and (first := view_contents(self)) is not None:
            if type(other) is TrackedArray and (second := view_contents(other)) is not None:
                other = second
            result = record_binary(TrackedArray, primitive, first, other, reflected, _getframe(1))
            return general(first, other) if result is None else result
        if self._is_untracked:
            if type(other) is TrackedArray and other._is_untracked:
                other = other._plain_view()
            # NumPy itself then deals with whatever it meets: complex numbers, a sparse matrix.
            if not contains_traced(other):
                return adopted(compute(*(self._plain_view(), other)[::order]))
        return general(self, other)

    return method


def _both_ways(name: str, ufunc: np.ufunc) -> tuple[Method, Method]:
    return _operator(name, ufunc), _operator(name, ufunc, reflected=True)


class TrackedArray(ArrayView):
    """An array whose operations are recorded.

    One that holds nothing tracked yet, such as a fresh `np.zeros`, is *untracked*. It records
    nothing and passes to any code as the plain array that it is.
    """

    __slots__ = ()
    __class__ = property(seen_class)

    def _plain_type(self) -> type:
        return np.ndarray

    def __pow__(self, exponent: Any) -> Value:
        whole = (
            whole_contents(self) if type(exponent) in _PYTHON_NUMBERS and exponent == 2 else None
        )
        if whole is not None and whole.primal.dtype is FLOAT and not whole.tape.squares:
            return record_unary(TrackedArray, _SQUARE, whole, _getframe(1))
        return self._power(exponent)

    _power, __rpow__ = _both_ways("pow", np.power)
    __add__, __radd__ = _both_ways("add", np.add)
    __sub__, __rsub__ = _both_ways("sub", np.subtract)
    __mul__, __rmul__ = _both_ways("mul", np.multiply)
    __truediv__, __rtruediv__ = _both_ways("truediv", np.divide)
    __matmul__, __rmatmul__ = _both_ways("matmul", np.matmul)
    __iadd__, __isub__ = _in_place(np.add), _in_place(np.subtract)
    __imul__, __itruediv__ = _in_place(np.multiply), _in_place(np.divide)
    __ifloordiv__, __imod__ = _in_place(np.floor_divide), _in_place(np.remainder)
    __ipow__, __imatmul__ = _in_place(np.power), _in_place(np.matmul)
    __iand__, __ior__ = _in_place(np.bitwise_and), _in_place(np.bitwise_or)
    __ixor__ = _in_place(np.bitwise_xor)

    def sum(self, *args: Any, **kwargs: Any) -> Value:
        total = None if args or kwargs else record_total(self, _getframe(1))
        return np.sum(self, *args, **kwargs) if total is None else total

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1, kind: Any = None) -> None:
        self[...] = np.sort(self, axis)

    def partition(self, kth: Any, axis: int = -1) -> None:
        self[...] = np.partition(self, kth, axis)

    def compress(self, condition: Any, axis: int | None = None) -> Value:
        return np.compress(condition, self, axis)

    def view(self, dtype: Any = np.ndarray) -> Value:
        if is_unknown_subclass(dtype) and has_derivative(self):
            raise unknown_subclass(dtype)
        if not self._is_untracked and (adapter := adapter_for_subclass(dtype)):
            return adapter.view(self, dtype)
        if dtype is not np.ndarray and np.dtype(dtype).char == self.dtype.char.upper() in "FD":
            return COMPLEX.adapter.function(np.ndarray.view, (self, dtype), {}, None)
        is_same = dtype is np.ndarray or np.dtype(dtype) == self.dtype
        return self[...] if is_same else self._call_plain_method("view", dtype)

    def setflags(self, write: bool | None = None) -> None:
        if write is not None:
            self._is_writeable = write

    def item(self, *index: Any) -> Value:
        if not index and self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        key = as_shape(index[0] if len(index) == 1 else index or 0)
        return (self.flat[key[0]] if len(key) == 1 else self[key]).item()

    def tobytes(self, order: str = "C") -> Any:
        if has_derivative(self) and (tape := current_tape.get()) is not None:
            return key_of(self.T if as_order(order) == "F" else self, tape)
        return self._call_plain_method("tobytes", order)

    def tolist(self) -> Any:
        return [part.tolist() for part in self] if self.shape else self.item()

    @property
    def flat(self) -> FlatView:
        return FlatView(self)

    @flat.setter
    def flat(self, values: Any) -> None:
        self.flat[:] = values

    def _as_own_view(self, plain: Value) -> Value:
        """A plain view of this untracked array's storage as a tracked one, or else None."""
        buffer = self._storage.version
        if plain.base is not buffer or plain.dtype != buffer.dtype:
            return None
        start = plain.__array_interface__["data"][0] - buffer.__array_interface__["data"][0]
        offset, *strides = (n // plain.itemsize for n in (start, *plain.strides))
        layout = Layout(offset, plain.shape, tuple(strides))
        return TrackedArray(self._storage, layout, None, plain.flags.writeable)

    def _adopted(self, plain: Value) -> Value:
        return adopted(plain)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Value:
        if self._is_untracked:
            return np.array(self._plain_view(), dtype, copy=copy)
        if dtype is not None and np.dtype(dtype).hasobject:
            return np.fromiter(self.flat, object, self.size).reshape(self.shape)
        plain = np.array(plain_value(self, "array"), dtype)
        # A write into this copy would never reach the tracked array.
        plain.flags.writeable = bool(copy)
        return plain

    def __array_function__(
        self, function: Any, types: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Value:
        if (
            self._is_untracked
            and (result := call_on_untracked(function, args, kwargs)) is not DECLINED
        ):
            return result
        try:
            return Operand.__array_function__(self, function, types, args, kwargs)
        except MissingRuleError:
            if (result := call_on_guarded(function, args, kwargs)) is DECLINED:
                raise
            return result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Value:
        is_bare = method == "__call__" and not kwargs
        if is_bare and (result := self._quick_ufunc(ufunc, inputs)) is not None:
            return result
        if is_bare and len(inputs) == 2 and inputs[1] is self:
            # NumPy's arrays hand their operators here, not to the reflected methods.
            is_real = type(inputs[0]) is np.ndarray and inputs[0].dtype is FLOAT
            if is_real and ufunc in _REFLECTED and not self._is_untracked:
                return IMPLEMENTATIONS[ufunc](*inputs)
        function = getattr(ufunc, method)
        if (
            self._is_untracked
            and (result := call_on_untracked(function, inputs, kwargs)) is not DECLINED
        ):
            return result
        try:
            return Operand.__array_ufunc__(self, ufunc, method, *inputs, **kwargs)
        except MissingRuleError:
            if (result := call_on_guarded(function, inputs, kwargs)) is DECLINED:
                raise
            return result

    def _quick_ufunc(self, ufunc: np.ufunc, inputs: Sequence[Any]) -> Value:
        primitive = IMPLEMENTATIONS.get(ufunc)
        if type(primitive) is not Elementwise or primitive.raises or len(inputs) > 2:
            return None
        if len(inputs) == 1:
            contents = view_contents(self)
            return (
                None
                if contents is None
                else record_unary(TrackedArray, primitive, contents, _getframe(2))
            )
        is_reflected = inputs[0] is not self
        other = inputs[not is_reflected]
        if type(other) is int:  # Some ufuncs, such as ldexp, need it to stay one.
            return None
        if type(other) is TrackedArray:
            other = whole_contents(other)
        whole = whole_contents(self)
        return (
            None
            if whole is None
            else record_binary(TrackedArray, primitive, whole, other, is_reflected, _getframe(2))
        )

    def _plain_attribute(self, name: str) -> Any:
        if callable(getattr(np.ndarray, name)):
            return partial(self._call_plain_method, name)
        if self._is_untracked:
            return getattr(self._plain_view(), name)
        is_doubtful = self._storage.has_unknown_order or self._is_spaced
        is_known = name in ("strides", "flags") and not is_doubtful
        if is_known or name in ("itemsize", "nbytes", "device"):
            return getattr(strided(np.empty(self._storage.size, self.dtype), *self._layout), name)
        raise missing_rule(f"numpy.ndarray.{name}")

    def _call_plain_method(self, name: str, *args: Any, **kwargs: Any) -> Value:
        for call in (call_on_untracked, call_on_guarded):
            if (result := call(getattr(np.ndarray, name), (self, *args), kwargs)) is not DECLINED:
                return result
        raise missing_rule(f"numpy.ndarray.{name}")


# A `__getattr__` would do, but its mere presence slows the reading of every other attribute.
for _name in dir(np.ndarray):
    if not _name.startswith("_") and not hasattr(TrackedArray, _name):
        setattr(TrackedArray, _name, property(partial(TrackedArray._plain_attribute, name=_name)))


class _MatchesSequences(ABC):  # noqa: B024
    """What is registered here matches `case [a, b]`, though it is no `Sequence`."""

    __abc_tpflags__ = np.ndarray.__flags__ & _SEQUENCE_FLAG


def match_like_ndarray(kind: type) -> None:
    """Let `kind` match sequence patterns if ndarray does, as from NumPy 2.5."""
    _MatchesSequences.register(kind)


match_like_ndarray(TrackedArray)


def as_tracked_array(contents: Value) -> TrackedArray:
    """A new array holding a snapshot. Plain contents are copied, and give an untracked array."""
    return TrackedArray._holding(contents)


def as_twin(source: Value, copy: Value) -> Value:
    """A copy that stands for a view. A write into either then makes the other unusable."""
    if type(source) is TrackedArray and type(copy) is TrackedArray:
        source._storage.may_share_with(copy._storage)
    return copy


def view_of_plain(array: Value) -> TrackedArray | None:
    """A tracked view of a plain array's memory, if that can be addressed as one block."""
    owner = array if array.flags.forc or type(array.base) is not np.ndarray else array.base
    start = address_of(array) - address_of(owner)
    is_block = owner.flags.forc and owner.dtype == array.dtype and array.dtype.isnative
    if not is_block or any(n % array.itemsize for n in (start, *array.strides)):
        return None
    offset, *strides = (n // array.itemsize for n in (start, *array.strides))
    layout = Layout(offset, array.shape, tuple(strides))
    storage = Borrowed(owner if owner.flags.c_contiguous else owner.T)
    return TrackedArray(storage, layout, None, array.flags.writeable)


def adopted(plain: Any) -> Value:
    """During a recording, a float array as an untracked one on the same memory, if possible."""
    if type(plain) is np.ndarray and plain.dtype.kind == "f" and current_tape.get() is not None:
        flags = plain.flags
        if flags.owndata and flags.c_contiguous and flags.writeable and plain.dtype.isnative:
            return TrackedArray(Storage(plain), whole_layout(plain.shape))
    return plain


def _face_of_recorded(result: Recorded) -> Value:
    if shape := result.primal.shape:
        return TrackedArray(Storage(result), whole_layout(shape))
    return TrackedReal(result.tape, result.reference, result.primal)


def _face_of_plain(result: Value) -> Value:
    is_fillable = result.dtype.kind == "f" and current_tape.get() is not None
    return as_tracked_array(result) if is_fillable else result


FACES[Recorded] = FACES[TrackedReal] = _face_of_recorded
FACES[np.ndarray] = _face_of_plain
