"""Frames whose tracked columns are arrays of their own, beside plain columns of any kind."""

from typing import Any

import numpy as np

from reversediff.functions.wrappers.pandas.labelled import Labelled, has_views, not_covered, pin
from reversediff.functions.wrappers.pandas.sharing import TABLES
from reversediff.functions.wrappers.pandas.table import Table, dtypes_of, is_numeric, stacked
from reversediff.primitives.core import Value
from reversediff.tracked.array import TrackedArray
from reversediff.tracked.base import peek
from reversediff.tracked.plain import as_guarded


class Columns(Labelled):
    """A DataFrame whose columns have distinct labels.

    Args:
        source: A plain frame with the labels and the other columns. It is never changed.
        numeric: The arrays that take the place of some of its columns.
        rows, others: For an argument, tracked hashes of the index and of the other columns.
    """

    def __init__(
        self, source: Any, numeric: dict[Any, Value], rows: Value = None, others: Value = None
    ) -> None:
        self._source, self._numeric, self._rows, self._others = source, numeric, rows, others
        TABLES[id(self)] = self

    shape = property(lambda self: self._source.shape)
    columns = property(lambda self: self._source.columns)

    @property
    def index(self) -> Any:
        pin(self._rows)
        return self._source.index

    @property
    def _is_all_numbers(self) -> bool:
        return bool(self.shape[1]) and all(map(is_numeric, dtypes_of(self._source)))

    def _arrays(self) -> list[Value]:
        return list(self._numeric.values())

    def _as_table(self) -> Table:
        if not self._is_all_numbers:
            raise not_covered("some of its columns are not numbers")
        columns = [
            self._numeric[name] if name in self._numeric else column.to_numpy()
            for name, column in self._source.items()
        ]
        table = stacked(columns, self._source.axes, self._rows)
        if has_views() and not table._dtypes and type(table._array) is TrackedArray:
            # pandas may hold them as one block, of which its slices and its values are views.
            table._array._storage.may_span([x._storage for x in columns if type(x) is TrackedArray])
        return table

    def _example(self) -> Any:
        return self._holding({name: np.array(peek(x)) for name, x in self._numeric.items()})

    def _as_plain(self) -> Any:
        self._pin()
        return self._holding({name: np.array(as_guarded(x)) for name, x in self._numeric.items()})

    def _holding(self, columns: dict[Any, Any]) -> Any:
        table = self._source.copy(deep=False)
        for name, column in columns.items():
            table.isetitem(table.columns.get_loc(name), column)
        return table

    def _pin(self) -> None:
        pin(self._rows)
        pin(self._others)

    def _with(self, source: Any, arrays: dict[Any, Value] | None = None) -> "Columns":
        """A frame with the same rows, and with the columns that `source` has. It copies none."""
        arrays = self._numeric | (arrays or {})
        kept = {name: x for name in source.columns if (x := arrays.get(name)) is not None}
        return Columns(source, kept, self._rows, self._others)

    def _column(self, name: Any) -> Any:
        if name not in self._numeric:
            self._pin()
            for array in self._arrays() if has_views() else ():
                peek(array)  # This refuses if there was a write to a block that holds both.
            return self._source[name]
        column = Table(self._numeric[name], [self._source.index], self._rows, name)
        return self._viewed_by(column, name)

    def _copy(self) -> "Columns":
        return self._with(self._source.copy(), {k: x.copy() for k, x in self._numeric.items()})


def as_columns(frame: Any) -> Columns:
    """A plain or traced DataFrame as a Columns."""
    if type(frame) is Columns:
        return frame
    if not frame.columns.is_unique:
        raise not_covered("two of its columns have one label")
    if type(frame) is not Table:
        return Columns(frame.copy(deep=False), {})
    dtypes = frame._dtypes or [frame._array.dtype] * frame.shape[1]
    arrays = [
        frame._array[:, number].astype(dtype, copy=False) for number, dtype in enumerate(dtypes)
    ]
    return Columns(frame._example(), dict(zip(frame.columns, arrays, strict=True)), frame._digest)


def is_name(key: Any, frame: Any) -> bool:
    """Whether `key` is the label of one of its columns."""
    return type(key) in (str, int, np.str_) and frame.columns.nlevels == 1 and key in frame.columns
