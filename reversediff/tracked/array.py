"""Tracked arrays, whose views and writes behave as NumPy's do."""

import operator
from abc import ABC
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from sys import _getframe
from types import FrameType
from typing import Any

import numpy as np

from reversediff.errors import MissingRuleError
from reversediff.operands.coercion import as_array, as_operand, contains_traced
from reversediff.operands.indexing import View, element_position, locate
from reversediff.operands.operand import Method, Operand, as_shape
from reversediff.operands.out_argument import store
from reversediff.operands.wrappers import is_unknown_subclass, unknown_subclass
from reversediff.primitives.core import FLOAT, PRIMITIVES, Shape, Update, Value
from reversediff.primitives.elementwise import Elementwise, as_dtype, where
from reversediff.primitives.layout import Layout
from reversediff.primitives.movement import scatter, strided
from reversediff.primitives.registry import IMPLEMENTATIONS, missing_rule
from reversediff.tape.columns import ELEMENT_BITS, Kind, Tape
from reversediff.tape.hazards import address_of
from reversediff.tracked.base import Recorded, Tracked, current_tape, peek, plain_value, snapshot
from reversediff.tracked.flat import FlatView
from reversediff.tracked.plain import DECLINED, call_on_guarded, call_on_untracked, has_derivative
from reversediff.tracked.real import TrackedReal
from reversediff.tracked.shortcut import (
    record_binary,
    record_total,
    record_unary,
    view_contents,
    whole_contents,
)
from reversediff.tracked.storage import Storage, in_c_order, whole_layout

_REFLECTED = frozenset({np.add, np.subtract, np.multiply, np.divide, np.matmul})
_PYTHON_NUMBERS = frozenset({int, float})
_SQUARE = PRIMITIVES["square"]
_SEQUENCE_FLAG = 1 << 5  # Py_TPFLAGS_SEQUENCE
_new = object.__new__

# Results this small go uncounted. The limit on instructions bounds what they hold.
_NEGLIGIBLE_BYTES = 512


def _in_place(ufunc: np.ufunc) -> Method:
    def method(self: "TrackedArray", other: Any) -> Value:
        is_plain = (
            self._is_untracked and isinstance(other, np.ndarray) and not other.dtype.hasobject
        )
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
            result = record_binary(primitive, first, other, reflected, _getframe(1))
            return general(first, other) if result is None else result
        if self._is_untracked:
            if type(other) is TrackedArray and other._is_untracked:
                other = other._plain_view()
            # NumPy itself then deals with whatever it meets: complex numbers, a sparse matrix.
            if not contains_traced(other):
                return adopted(compute(*(self._plain_view(), other)[::order]))
        return general(self, other)

    return method


def _long_axes(shape: Shape) -> list[int]:
    return [length for length in shape if length != 1]


def _both_ways(name: str, ufunc: np.ufunc) -> tuple[Method, Method]:
    return _operator(name, ufunc), _operator(name, ufunc, reflected=True)


class TrackedArray(Tracked):
    """An array whose operations are recorded: a view of a storage that others may share.

    One that holds nothing tracked yet, such as a fresh `np.zeros`, is *untracked*. It records
    nothing and passes to any code as the plain array that it is.
    """

    __slots__ = ("_is_writeable", "_layout", "_shift", "_storage", "_whole")
    __hash__ = None  # type: ignore[assignment]
    _layout: Layout

    def __init__(
        self, storage: Storage, layout: Layout, shift: Value = None, is_writeable: bool = True
    ) -> None:
        self._storage = storage
        self._layout = layout
        self._shift = shift
        self._is_writeable = is_writeable
        # A version of the storage that the short cuts have found to be this very view.
        self._whole: Recorded | None = None

    def _set_shape(self, shape: Any) -> None:
        reshaped = self.reshape(shape)
        if reshaped._storage is not self._storage:
            raise AttributeError("this shape cannot be set in place; use .reshape()")
        self._layout, self._whole = reshaped._layout, None

    shape = property(operator.attrgetter("_layout.shape"), _set_shape)
    dtype = property(operator.attrgetter("_storage.dtype"))

    @property
    def _is_untracked(self) -> bool:
        return self._storage.is_plain and self._shift is None

    def _snapshot(self) -> Value:
        return self._storage.read(self._layout, self._shift)

    def _look(self, through: Callable[[Value], Value]) -> Value:
        shift = 0 if self._shift is None else int(peek(self._shift))
        return self._storage.look(
            self._layout._replace(offset=self._layout.offset + shift), through
        )

    def _primal(self) -> Value:
        return self._look(peek)

    @property
    def deriv(self) -> Value:
        return self._look(lambda x: x.deriv if isinstance(x, Tracked) else np.zeros_like(x))

    def _shifted(self, shift: Value) -> Value:
        if shift is None or self._shift is None:
            return self._shift if shift is None else shift
        return shift + self._shift

    def _viewed(self, selection: View) -> Value:
        layout, shift = selection.layout, self._shifted(selection.shift)
        if not selection.is_scalar:
            return TrackedArray(self._storage, layout, shift, self._is_writeable)
        if shift is not None:
            return present(self._storage.read(layout, shift))
        return self._storage.element(layout.offset, self)

    def _flat_index(self, position: int) -> int:
        """The index in C order of the element at this position of the storage."""
        if self._layout.is_contiguous:
            return position - self._layout.offset
        return int(np.argmax(self._layout.positions() == position))

    def _gathered(self, positions: Value) -> Value:
        return present(self._storage.gather(self._shifted(positions)))

    def _broadcast(self, shape: Shape) -> Value:
        return TrackedArray(self._storage, self._layout.broadcast(shape), self._shift, False)

    def __getitem__(self, key: Any) -> Value:
        layout = self._layout
        shape = layout.shape
        if self._shift is None:
            if type(key) is int and len(shape) == 1 and 0 <= key < shape[0]:
                return self._storage.element(layout.offset + key * layout.strides[0], self)
            if shape and (type(key) is slice or (type(key) is int and len(shape) > 1)):
                return TrackedArray(self._storage, layout.sliced((key,)), None, self._is_writeable)
            if (position := element_position(layout, key)) is not None:
                return self._storage.element(position, self)
        return self._index(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._check_writeable()
        shape = self.shape
        if type(value) is TrackedReal:
            position = element_position(self._layout, key)
            if position is not None and self._shift is None and value.primal.dtype == self.dtype:
                self._storage.write_element(position, value._snapshot())
                return
        elif self._is_untracked and not contains_traced((key, value)):
            self._plain_view()[key] = value
            return
        value = as_array(value)
        is_mask = isinstance(key, Tracked) and key.dtype == bool and key.shape == shape
        if is_mask and not value.shape:
            # One value for every selected element needs no guard on how many there are.
            key, value = ..., where(key, as_dtype(value, self.dtype), self)
        found = locate(self._layout, key)
        if not isinstance(found, View):
            self._update_at(scatter, found, value)
        elif not self._is_same_view(value, found):
            values = self._fitted(value, found.layout.shape)
            self._storage.write(found.layout, self._shifted(found.shift), values)

    def _is_same_view(self, value: Value, found: View) -> bool:
        """`y[key] += v` ends by assigning the view to itself."""
        return (
            type(value) is TrackedArray
            and value._storage is self._storage
            and value._layout == found.layout
            and value._shift is None is self._shift is found.shift
        )

    def _update_at(self, update: Update, positions: Value, value: Value) -> None:
        values = self._fitted(value, positions.shape)
        self._storage.update(update, snapshot(self._shifted(positions)), values)

    def _fitted(self, value: Value, shape: Shape) -> Value:
        """A snapshot of `value` with this array's dtype, broadcast as for an assignment."""
        value = as_dtype(value, self.dtype)
        if value.shape != shape:
            if (extra := value.ndim - len(shape)) > 0 and set(value.shape[:extra]) == {1}:
                value = value.reshape(value.shape[extra:])
            value = np.broadcast_to(value, shape)
        values = snapshot(value)
        return values if isinstance(values, Recorded) else values.copy()

    def _check_writeable(self) -> None:
        if not self._is_writeable:
            raise ValueError("assignment destination is read-only")

    def __len__(self) -> int:
        if not self._layout.shape:
            raise TypeError("len() of unsized object")
        return self._layout.shape[0]

    def __iter__(self) -> Iterator[Value]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __pow__(self, exponent: Any) -> Value:
        whole = (
            whole_contents(self) if type(exponent) in _PYTHON_NUMBERS and exponent == 2 else None
        )
        if whole is not None and whole.primal.dtype is FLOAT and not whole.tape.squares:
            return record_unary(_SQUARE, whole, _getframe(1))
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

    def copy(self, order: str = "C") -> Value:
        if order == "F":
            return self.T.copy().T
        contents = self._snapshot()
        if order != "C" and self._storage.has_unknown_order:
            return self._of_unknown_order(contents)
        return as_tracked_array(in_c_order(contents) if order == "C" else contents)

    def _of_unknown_order(self, contents: Value) -> "TrackedArray":
        copy = as_tracked_array(contents)
        copy._storage.keep_unknown_order()
        return copy

    def reshape(self, *shape: Any, order: str = "C") -> Value:
        result = Operand.reshape(self, *shape, order=order)
        is_doubtful = self.ndim > 1 and self._storage.has_unknown_order
        if is_doubtful and _long_axes(result.shape) != _long_axes(self.shape):
            return self._perhaps_a_view(result)
        return result

    def ravel(self, order: str = "C") -> Value:
        result = Operand.ravel(self, order)
        return self._perhaps_a_view(result) if self._storage.has_unknown_order else result

    def _perhaps_a_view(self, result: Value) -> Value:
        copy = result.copy()
        copy._is_writeable = self._is_writeable
        self._storage.may_share_with(copy._storage)
        return copy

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

    def tolist(self) -> Any:
        return [part.tolist() for part in self] if self.shape else self.item()

    @property
    def flat(self) -> FlatView:
        return FlatView(self)

    @flat.setter
    def flat(self, values: Any) -> None:
        self.flat[:] = values

    def _plain_view(self) -> Value:
        plain = strided(self._storage.version, *self._layout)
        plain.flags.writeable = self._is_writeable
        return plain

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
            return None if contents is None else record_unary(primitive, contents, _getframe(2))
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
            else record_binary(primitive, whole, other, is_reflected, _getframe(2))
        )

    def _plain_attribute(self, name: str) -> Any:
        if callable(getattr(np.ndarray, name)):
            return partial(self._call_plain_method, name)
        if self._is_untracked:
            return getattr(self._plain_view(), name)
        is_known = name in ("strides", "flags") and not self._storage.has_unknown_order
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
    if not isinstance(contents, Recorded):
        contents = np.array(contents, order="C")
    return TrackedArray(Storage(contents), whole_layout(contents.shape))


def view_of_plain(array: Value) -> TrackedArray | None:
    """A read-only tracked view of a plain array's memory, if that can be addressed as one block."""
    owner = array if array.flags.forc or type(array.base) is not np.ndarray else array.base
    start = address_of(array) - address_of(owner)
    is_block = owner.flags.forc and owner.dtype == array.dtype and array.dtype.isnative
    if not is_block or any(n % array.itemsize for n in (start, *array.strides)):
        return None
    offset, *strides = (n // array.itemsize for n in (start, *array.strides))
    layout = Layout(offset, array.shape, tuple(strides))
    return TrackedArray(
        Storage(owner if owner.flags.c_contiguous else owner.T), layout, None, False
    )


def adopted(plain: Any) -> Value:
    """During a recording, a float array as an untracked one on the same memory, if possible."""
    if type(plain) is np.ndarray and plain.dtype.kind == "f" and current_tape.get() is not None:
        flags = plain.flags
        if flags.owndata and flags.c_contiguous and flags.writeable and plain.dtype.isnative:
            return TrackedArray(Storage(plain), whole_layout(plain.shape))
    return plain


def present(result: Value) -> Value:
    """A snapshot as the user should see it."""
    if isinstance(result, Recorded):
        if shape := result.primal.shape:
            return TrackedArray(Storage(result), whole_layout(shape))
        return TrackedReal(result.tape, result.reference, result.primal)
    if type(result) is tuple:
        return tuple(map(present, result))
    if type(result) is np.ndarray and result.dtype.kind == "f" and current_tape.get() is not None:
        return as_tracked_array(result)
    return result


def _present_new(
    tape: Tape, kind: Kind, references: list[int], primal: Value, caller: FrameType
) -> Value:
    """`Tape.append` and `present` for a plain result. Further calls would double its cost."""
    kinds, shape = tape.kinds, primal.shape
    if (number := len(kinds)) >= tape.limit:
        raise tape.too_long()
    if kind.bytes > _NEGLIGIBLE_BYTES:
        tape.count_result(kind)
    site = tape.recent_sites.get(caller.f_lasti)
    if site is None or site.code is not caller.f_code:
        site = tape.site_at(caller)
    kinds.append(kind)
    tape.sites.append(site)
    tape.values.append(primal if tape.keeps_values else None)
    tape.operands.fromlist(references)
    if not shape:
        scalar = _new(TrackedReal)
        scalar.tape, scalar.reference, scalar.primal = tape, number << ELEMENT_BITS, primal
        scalar.origin, scalar._is_python = None, False
        return scalar
    version, storage, array = _new(Recorded), _new(Storage), _new(TrackedArray)
    version.tape, version.reference, version.primal = tape, number << ELEMENT_BITS, primal
    storage.version, storage.size, storage.dtype = version, primal.size, primal.dtype
    storage.writes, storage._is_private = {}, False
    array._storage, array._layout, array._whole = storage, whole_layout(shape), version
    array._shift, array._is_writeable = None, True
    return array


Tracked._present, Tracked._present_new = present, _present_new
