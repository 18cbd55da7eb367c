"""Indexing, writing and reshaping of tracked arrays, which share memory as NumPy's do."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from reversediff.operands.coercion import as_array, contains_traced
from reversediff.operands.indexing import View, element_position, locate
from reversediff.operands.operand import Operand, as_order
from reversediff.operands.wrappers import adapter_of
from reversediff.primitives.core import Shape, Update, Value
from reversediff.primitives.elementwise import as_dtype, where
from reversediff.primitives.layout import Layout
from reversediff.primitives.movement import scatter, strided
from reversediff.tracked.base import (
    Recorded,
    Tracked,
    peek,
    present,
    snapshot,
)
from reversediff.tracked.real import TrackedReal, fits
from reversediff.tracked.storage import Storage, in_c_order, whole_layout


class ArrayView(Tracked):
    """The part of a `TrackedArray` that is a view of a storage, which others may share."""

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

    @property
    def _is_spaced(self) -> bool:
        return getattr(self._storage, "is_spaced", False) and self.size > 1

    @property
    def _is_contiguous(self) -> bool:
        return self._layout.is_contiguous and not self._is_spaced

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
            return type(self)(self._storage, layout, shift, self._is_writeable)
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
        return type(self)(self._storage, self._layout.broadcast(shape), self._shift, False)

    def __getitem__(self, key: Any) -> Value:
        layout = self._layout
        shape = layout.shape
        if self._shift is None:
            if type(key) is int and len(shape) == 1 and 0 <= key < shape[0]:
                return self._storage.element(layout.offset + key * layout.strides[0], self)
            if shape and (type(key) is slice or (type(key) is int and len(shape) > 1)):
                return type(self)(self._storage, layout.sliced((key,)), None, self._is_writeable)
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
            if value._is_python and not fits(value, self.dtype):
                np.empty(1, self.dtype)[0] = peek(value).item()  # This raises, as NumPy would.
        elif self._is_untracked and not contains_traced((key, value)):
            self._plain_view()[key] = value
            return
        value = as_array(adapter.as_assigned(value) if (adapter := adapter_of(value)) else value)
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
            isinstance(value, ArrayView)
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

    def copy(self, order: str = "C") -> Value:
        if (order := as_order(order)) == "F":
            return self.T.copy().T
        contents = self._snapshot()
        if order != "C" and self._storage.has_unknown_order:
            return self._of_unknown_order(contents)
        return self._holding(in_c_order(contents) if order == "C" else contents)

    @classmethod
    def _holding(cls, contents: Value) -> Self:
        if not isinstance(contents, Recorded):
            contents = np.array(contents, order="C")
        return cls(Storage(contents), whole_layout(contents.shape))

    def _of_unknown_order(self, contents: Value) -> Value:
        copy = self._holding(contents)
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
        copy._storage.keep_unknown_order()
        return copy

    def _in_order(self, order: str | None) -> Value:
        """This array if it lies in that order, or else a copy that does."""
        if (order := as_order(order)) not in ("C", "F"):
            return self
        if self._storage.has_unknown_order:
            self._storage.may_share_with((copy := self.copy(order))._storage)
            return copy
        return self if (self.T if order == "F" else self)._is_contiguous else self.copy(order)

    def astype(
        self,
        dtype: Any,
        order: str = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Value:
        result = Operand.astype(self, dtype, order, casting, subok, copy)
        return result._in_order(order) if isinstance(result, ArrayView) else result

    def _plain_view(self) -> Value:
        plain = strided(self._storage.version, *self._layout)
        plain.flags.writeable = self._is_writeable
        return plain


def _long_axes(shape: Shape) -> list[int]:
    return [length for length in shape if length != 1]
