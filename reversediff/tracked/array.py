"""Tracked arrays, whose views and writes behave as NumPy's do."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from reversediff.primitives.coercion import as_array, as_operand
from reversediff.primitives.core import Shape, Traced, Update, Value
from reversediff.primitives.elementwise import as_dtype, where
from reversediff.primitives.indexing import View, locate
from reversediff.primitives.layout import Layout
from reversediff.primitives.movement import scatter, strided
from reversediff.primitives.operand import Method, as_shape, store
from reversediff.primitives.registry import IMPLEMENTATIONS, missing_rule
from reversediff.tracked.base import Recorded, Tracked, current_tape, peek, plain_value, snapshot
from reversediff.tracked.real import TrackedReal
from reversediff.tracked.storage import Storage


def _in_place(ufunc: np.ufunc) -> Method:
    def method(self: "TrackedArray", other: Any) -> Value:
        if (other := as_operand(other)) is NotImplemented:
            return NotImplemented
        return store(self, IMPLEMENTATIONS[ufunc](self, other))

    return method


class TrackedArray(Tracked):
    """An array whose operations are recorded: a view of a storage that others may share.

    One that holds nothing tracked yet, such as a fresh `np.zeros`, is *blank*. It records
    nothing and passes to any code as the plain array that it is.
    """

    __slots__ = ("_is_writeable", "_layout", "_shift", "_storage", "dtype", "shape")
    __hash__ = None  # type: ignore[assignment]
    _layout: Layout

    def __init__(
        self, storage: Storage, layout: Layout, shift: Value = None, is_writeable: bool = True
    ) -> None:
        self._storage = storage
        self._layout = layout
        self._shift = shift
        self._is_writeable = is_writeable
        self.shape = layout.shape
        self.dtype = storage.dtype

    @property
    def _is_blank(self) -> bool:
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
        return self._storage.element(layout.offset, self, self._flat_index(layout.offset))

    def _flat_index(self, position: int) -> int:
        layout = self._layout
        if layout.is_contiguous:
            return position - layout.offset
        index, remainder = [0] * self.ndim, position - layout.offset
        for axis in sorted(range(self.ndim), key=lambda axis: -abs(layout.strides[axis])):
            if (stride := layout.strides[axis]) and self.shape[axis] > 1:
                # Smaller strides reach less than one step of this one, in either direction.
                reach = sum(
                    (n - 1) * s * (s * stride < 0)
                    for n, s in zip(self.shape, layout.strides, strict=True)
                    if abs(s) < abs(stride)
                )
                index[axis] = (remainder - reach) // stride
                remainder -= index[axis] * stride
        return int(np.ravel_multi_index(index, self.shape, mode="clip"))

    def _gathered(self, positions: Value) -> Value:
        return present(self._storage.gather(self._shifted(positions)))

    def _broadcast(self, shape: Shape) -> Value:
        return TrackedArray(self._storage, self._layout.broadcast(shape), self._shift, False)

    def __getitem__(self, key: Any) -> Value:
        offset, shape, strides = layout = self._layout
        if self._shift is None:
            if type(key) is int and len(shape) == 1 and 0 <= key < shape[0]:
                return self._storage.element(offset + key * strides[0], self, key)
            if shape and (type(key) is slice or (type(key) is int and len(shape) > 1)):
                return TrackedArray(self._storage, layout.sliced((key,)), None, self._is_writeable)
        return self._index(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._check_writeable()
        offset, shape, strides = self._layout
        is_element = type(key) is int and len(shape) == 1 and 0 <= key < shape[0]
        is_ready = type(value) is TrackedReal and value.primal.dtype == self.dtype
        if is_element and is_ready and self._shift is None:
            self._storage.write_element(offset + key * strides[0], value._snapshot())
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
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Value]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    __iadd__, __isub__ = _in_place(np.add), _in_place(np.subtract)
    __imul__, __itruediv__ = _in_place(np.multiply), _in_place(np.divide)
    __ifloordiv__, __imod__ = _in_place(np.floor_divide), _in_place(np.remainder)
    __ipow__, __imatmul__ = _in_place(np.power), _in_place(np.matmul)
    __iand__, __ior__ = _in_place(np.bitwise_and), _in_place(np.bitwise_or)
    __ixor__ = _in_place(np.bitwise_xor)

    def copy(self, order: str = "C") -> Value:
        return as_tracked_array(self._snapshot())

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1, kind: Any = None) -> None:
        self[...] = np.sort(self, axis)

    def view(self) -> Value:
        return self[...]

    def item(self, *index: Any) -> Value:
        if not index and self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        key = as_shape(index[0] if len(index) == 1 else index or 0)
        return (self.flat[key[0]] if len(key) == 1 else self[key]).item()

    def tolist(self) -> Any:
        return [part.tolist() for part in self] if self.shape else self.item()

    @property
    def flat(self) -> "FlatView":
        return FlatView(self)

    def _plain_view(self) -> Value:
        plain = strided(self._storage.version, *self._layout)
        plain.flags.writeable = self._is_writeable
        return plain

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Value:
        if self._is_blank:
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
        if self._is_blank and (result := call_on_blanks(function, args, kwargs)) is not _TRACKED:
            return result
        return super().__array_function__(function, types, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Value:
        function = getattr(ufunc, method)
        if self._is_blank and (result := call_on_blanks(function, inputs, kwargs)) is not _TRACKED:
            return result
        return super().__array_ufunc__(ufunc, method, *inputs, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if self._is_blank:
            return getattr(self._plain_view(), name)
        if name in ("itemsize", "nbytes", "device"):
            return getattr(np.broadcast_to(self.dtype.type(0), self.shape), name)
        raise missing_rule(f"numpy.ndarray.{name}")


class FlatView:
    """The `flat` attribute of a tracked array."""

    def __init__(self, array: TrackedArray) -> None:
        self._array = array

    def __len__(self) -> int:
        return self._array.size

    def __iter__(self) -> Iterator[Value]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Value:
        return self._array.reshape(-1)[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        flat = self._array.flatten()
        flat[key] = value
        self._array[...] = flat.reshape(self._array.shape)


def as_tracked_array(contents: Value) -> TrackedArray:
    """A new array holding a snapshot. Plain contents are copied, and give a blank array."""
    if not isinstance(contents, Recorded):
        contents = np.array(contents, order="C")
    return TrackedArray(Storage(contents), Layout.contiguous(contents.shape))


def present(result: Value) -> Value:
    """A snapshot as the user should see it."""
    if isinstance(result, Recorded):
        if result.primal.shape:
            return TrackedArray(Storage(result), Layout.contiguous(result.primal.shape))
        return TrackedReal(result.tape, result.reference, result.primal)
    if type(result) is tuple:
        return tuple(map(present, result))
    if type(result) is np.ndarray and result.dtype.kind == "f" and current_tape.get() is not None:
        return as_tracked_array(result)
    return result


Tracked._present = present
_TRACKED = object()


def call_on_blanks(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Value:
    """Call `function` on plain arrays if nothing tracked is among its arguments."""
    blanks: list[TrackedArray] = []
    found_tracked = False

    def unwrap(value: Any) -> Any:
        nonlocal found_tracked
        if type(value) in (list, tuple):
            return type(value)(map(unwrap, value))
        if type(value) is TrackedArray and value._is_blank:
            blanks.append(value)
            return value._plain_view()
        found_tracked |= isinstance(value, Traced)
        return value

    def rewrap(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(rewrap, value))
        if type(value) is not np.ndarray:
            return value
        for blank in blanks:
            buffer = blank._storage.version
            if value.base is buffer and value.dtype == buffer.dtype:
                start = value.__array_interface__["data"][0] - buffer.__array_interface__["data"][0]
                offset, *strides = (n // value.itemsize for n in (start, *value.strides))
                layout = Layout(offset, value.shape, tuple(strides))
                return TrackedArray(blank._storage, layout, None, value.flags.writeable)
        return present(value) if value.flags.owndata else value

    plain_args = unwrap(tuple(args))
    plain_kwargs = {name: unwrap(value) for name, value in kwargs.items()}
    return _TRACKED if found_tracked else rewrap(function(*plain_args, **plain_kwargs))
