"""A Series, or a DataFrame of numbers, as one array with labels."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from reversediff.functions.wrappers.pandas.labelled import Labelled, is_table, not_covered, pin
from reversediff.functions.wrappers.pandas.sharing import TABLES, view_at
from reversediff.operands.coercion import as_array, contains_traced
from reversediff.operands.wrappers import refuse_unknown_subclass
from reversediff.primitives.core import INDEX, Value
from reversediff.primitives.movement import take_positions
from reversediff.tracked.base import peek
from reversediff.tracked.plain import as_guarded


class Table(Labelled):
    """An array with labels on its one or two axes.

    Args:
        digest: Where the rows' labels come from an argument, a tracked hash of them. Other
            labels then need no new recording, until something looks at them.
        dtypes: Those of the columns, if they differ. `array` then has one that holds them all.
    """

    # Whether the user holds `_array` too, and so must see what is assigned into the table.
    _is_lent = False
    _grid: Value = None

    def __init__(
        self,
        array: Value,
        axes: Sequence[Any],
        digest: Value = None,
        name: Any = None,
        dtypes: Sequence[Any] = (),
    ) -> None:
        if array.shape != tuple(map(len, axes)):
            raise not_covered(f"labels of shape {tuple(map(len, axes))} for shape {array.shape}")
        self._array, self._axes, self._digest, self._name = array, list(axes), digest, name
        self._dtypes = list(dtypes) if len(set(dtypes)) > 1 else []
        TABLES[id(self)] = self

    shape = property(operator.attrgetter("_array.shape"))

    # Where these do not apply, Python goes on to `__getattr__`, which looks for such a column.
    dtype = property(lambda self: self._only_in(1, self._array.dtype))
    columns = property(lambda self: self._only_in(2, self._axes[-1]))
    name = property(
        lambda self: self._only_in(1, self._name), lambda self, name: setattr(self, "_name", name)
    )

    def _only_in(self, ndim: int, value: Any) -> Any:
        if self.ndim != ndim:
            raise AttributeError
        return value

    @property
    def index(self) -> Any:
        pin(self._digest)
        return self._axes[0]

    def _arrays(self) -> list[Value]:
        return [self._array]

    def _as_table(self) -> "Table":
        return self

    def _example(self) -> Any:
        return self._restored(peek(self._array))

    def _as_plain(self) -> Any:
        pin(self._digest)
        return self._restored(as_guarded(self._array))

    def _restored(self, array: Value) -> Any:
        table = self._labelled(np.array(array))
        if self._dtypes:
            for column, dtype in enumerate(self._dtypes):
                table.isetitem(column, array[:, column].astype(dtype))
        return table

    def _labelled(self, array: Value) -> Any:
        if self.ndim == 1:
            return pd.Series(array, self._axes[0], name=self._name, copy=False)
        return pd.DataFrame(array, *self._axes, copy=False)

    def _positions(self) -> Any:
        self._grid = np.arange(self.size).reshape(self.shape)
        return self._labelled(self._grid)

    def _with(self, array: Value) -> "Table":
        """This table with other numbers of the same kinds."""
        return Table(array, self._axes, self._digest, self._name, self._dtypes)

    def _at(self, found: Any, digest: Value = None, fill: Any = np.nan) -> Any:
        """The elements that pandas picked out of `_positions`, with `fill` where it found none."""
        if not is_table(found):
            element = self._array.flat[int(found)]
            return (
                element.astype(self._dtypes[int(found) % self.shape[1]])
                if self._dtypes
                else element
            )
        positions = found.to_numpy(float)
        is_missing = np.isnan(positions)
        positions = np.where(is_missing, 0, positions).astype(INDEX)
        source = self._array if self.size else np.zeros(1, self._array.dtype)
        is_view = self._grid is not None and np.may_share_memory(found.to_numpy(), self._grid)
        if not is_view or (array := view_at(source, positions)) is None:
            array = take_positions(source, positions)
            array = np.where(is_missing, fill, array) if is_missing.any() else array.copy()
        dtypes = []
        if self._dtypes and positions.size:
            columns = (x.reshape(len(x), -1).T for x in (positions % self.shape[1], is_missing))
            for origins, gaps in zip(*columns, strict=True):
                kinds = [self._dtypes[origin] for origin in np.unique(origins)]
                dtypes.append(array.dtype if gaps.any() else np.result_type(*kinds))
            array = array.astype(np.result_type(*dtypes), copy=False)
        result = Table(array, found.axes, digest, found.name if found.ndim == 1 else None, dtypes)
        return self._viewed_by(result) if is_view else result


def shaped_like(example: Any, array: Value, digest: Value = None) -> Any:
    """`array` with the labels and the dtype that pandas gave its own result."""
    if not is_table(example):
        return array
    dtypes = set(dtypes_of(example))
    if len(dtypes) > 1:
        raise not_covered("the columns of its result differ in dtype")
    if dtypes and is_numeric(dtype := dtypes.pop()):
        array = array.astype(dtype, copy=False)
    return Table(array, example.axes, digest, example.name if example.ndim == 1 else None)


def dtypes_of(table: Any) -> list[Any]:
    # `table.dtypes` makes a Series of these, which takes longer than a small model's gradient.
    return table._mgr.get_dtypes().tolist() if table.ndim == 2 else [table.dtype]


def is_numeric(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"


def stacked(columns: Sequence[Value], axes: Sequence[Any], digest: Value = None) -> Table:
    dtypes = [column.dtype for column in columns]
    if np.result_type(*dtypes).kind == "f":
        for column in columns:
            if column.dtype.kind in "iu" and not np.all(np.abs(column.astype(float)) < 2.0**53):
                raise not_covered("it holds floats beside integers too large to become floats")
    return Table(np.stack(columns, axis=1), axes, digest, None, dtypes)


def as_table(value: Any) -> Any:
    """A plain or traced Series or DataFrame as a Table. Anything else stays as it is."""
    if isinstance(value, Labelled):
        return value._as_table()
    if not is_table(value):
        return value
    if value.ndim == 1:
        return Table(numbers_in(value), value.axes, None, value.name)
    if len(dtypes := set(value.dtypes)) <= 1 and all(map(is_numeric, dtypes)):
        return Table(value.to_numpy(), value.axes)
    return stacked([numbers_in(column) for _, column in value.items()], value.axes)


def numbers_in(column: Any) -> Value:
    """A plain Series, Index or extension array as an array."""
    if getattr(column.dtype, "na_value", None) is pd.NA and pd.isna(column).any():
        raise not_covered("it holds pd.NA, which compares otherwise than NaN; use astype(float)")
    refuse_unknown_subclass(type(getattr(column, "values", None)))
    array = np.asarray(column)
    if array.dtype.hasobject and not contains_traced(array):
        array = np.asarray(array.tolist())
    if array.dtype.kind not in "fiub" and not contains_traced(array):
        raise not_covered(f"it holds {column.dtype}, and not real numbers")
    return as_array(array)
